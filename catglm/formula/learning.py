"""Learn each factor of a formula from the sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from catglm.data.columns import Table
from catglm.data.levels import SeenValues
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Encoder
from catglm.formula.expressions import Program
from catglm.formula.factors import Factor, learn_transforms, sight
from catglm.formula.parser import Expression
from catglm.formula.scope import Scope


def compile_all(expressions: Iterable[Expression], scope: Scope) -> dict[str, Program]:
    """Compile each distinct expression, by its code."""
    return {e.code: Program.compile(e, scope) for e in dict.fromkeys(expressions)}


def _rows_of(part: Observations) -> Table:
    return part.by_row().table


def learn_encoder(
    programs: Mapping[str, Program],
    sample: Sample,
    table_of: Callable[[Observations], Table] = _rows_of,
) -> tuple[Encoder, Sample]:
    """Learn each factor from the sample, which gains a column for each frozen factor."""
    for program in programs.values():
        learn_transforms(
            program,
            lambda teach, state: sample.fold(
                lambda known, part: teach(known, table_of(part)), state
            ),
        )

    def sight_all(part: Observations) -> list[SeenValues]:
        table = table_of(part)
        return [sight(program, table) for program in programs.values()] if len(table) else []

    factors = {code: Factor(program) for code, program in programs.items()}
    for factor, seen_values in zip(factors.values(), zip(*filter(None, sample.map(sight_all)))):
        factor.frozen = not factor.program.is_row_wise([seen.probe for seen in seen_values])
        if factor.frozen:
            rows = sample.in_memory(f"{factor.code}, whose value depends on other rows,")
            if table_of is not _rows_of:
                raise ValueError(
                    f"The value of {factor.code} in one row depends on the other rows. Compute it "
                    "as a column first, or use center() or standardize()."
                )
            values = factor.program.evaluate(table_of(rows))
            sample = rows.assign({factor.code: values[rows.row_numbers()]})
        factor.learn_levels(list(seen_values), max(sample.nobs, sample.totals.n_observations))
    return Encoder(factors), sample
