"""Learn each factor of a formula from the sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from catglm.data.columns import Table
from catglm.data.levels import SeenValues
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Encoder
from catglm.formula.expressions import Program
from catglm.formula.factors import Factor, seen_values
from catglm.formula.partitions import PartitionedSample, learn_by_parts


def _rows_of(part: Observations) -> Table:
    return part.by_row().table


def _with_values(programs: Iterable[Program], part: Observations) -> Observations:
    if not len(rows := part.by_row()):
        return part
    values = {p: p.evaluate(rows.table, rows.index) for p in programs}
    repeats = part.row_numbers() if part.grouped else slice(None)
    return part.assign({p.key: column[repeats] for p, column in values.items() if p.source})


def learn_programs(programs: Iterable[Program], sample: Sample) -> Sample:
    """Show each program the whole sample. The sample then keeps the computed values."""
    if not (pending := [program for program in programs if not program.learned]):
        return sample
    if isinstance(sample, PartitionedSample):
        learn_by_parts(pending, sample.parts, _rows_of)
        return sample.extended(partial(_with_values, pending))
    return _with_values(pending, sample.in_memory("Computing terms"))


def learn_encoder(
    programs: Mapping[str, Program],
    sample: Sample,
    table_of: Callable[[Observations], Table] | None = None,
) -> tuple[Encoder, Sample]:
    """Learn each factor from the sample's rows, or from the rows that `table_of` makes of them."""
    if table_of is None:
        sample = learn_programs(programs.values(), sample)

    def seen_in(part: Observations) -> list[SeenValues]:
        rows = part.by_row()
        table, weights = (table_of(part), None) if table_of else (rows.table, rows.weights)
        return [seen_values(p, table, weights) for p in programs.values()] if len(table) else []

    factors = {code: Factor(program) for code, program in programs.items()}
    parts = filter(None, sample.map(seen_in))
    n_observations = max(sample.nobs, sample.totals.n_observations)
    for factor, seen in zip(factors.values(), zip(*parts)):
        if table_of is not None and factor.program.refusal:
            raise ValueError(
                f"The value of {factor.code} in one row depends on other rows. Compute it as a "
                "column first."
            )
        factor.learn_levels(list(seen), n_observations)
    return Encoder(factors), sample
