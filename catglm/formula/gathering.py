"""The one place where data enter: one row mask for the response, terms, weights and clusters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.formula.columns import Coded, Column, Table, as_coded
from catglm.formula.encoder import Encoder
from catglm.formula.expressions import Program
from catglm.formula.factors import Factor, Sighting, learn_transforms, sight
from catglm.formula.parser import Expression
from catglm.formula.response import Response
from catglm.formula.sample import GROUPS, STRATA, Observations, Provenance, Sample
from catglm.formula.scope import Scope
from catglm.messages import check_choice, listing


def numbers(column: Column, name: str, negative: bool = True) -> Array:
    """Check that a column holds finite numbers, and return them as floats."""
    if isinstance(column, Coded) or column.dtype.kind in "mM" or column.ndim > 1:
        if not len(column):
            return np.empty(0)
        raise ValueError(
            f"{name} must be one column of numbers. Convert it, for example with pd.to_numeric."
        )
    if not np.isfinite(column).all():
        raise ValueError(f"{name} has infinite values. Correct or drop those rows.")
    if not negative and (column < 0).any():
        raise ValueError(
            f"{name} has negative values, such as {column.min()}. They must be 0 or more."
        )
    return column.astype(float)


def any_missing(missing: Mapping[str, Array], n_rows: int, policy: str = "drop") -> Array:
    """Return the rows where any column is missing, or raise if the policy says so."""
    if missing and policy == "raise":
        counts = ", ".join(f"{name.strip('()')} ({mask.sum():,})" for name, mask in missing.items())
        raise ValueError(f"Values are missing in {counts}. Fill them, or pass missing='drop'.")
    return np.logical_or.reduce([np.zeros(n_rows, bool), *missing.values()])


class Cleaned(NamedTuple):
    """The usable rows of one part of the data, before the categories are known."""

    table: Table
    outcome: Coded
    weights: Array | None
    labels: pd.Index
    positions: Array | None
    n_missing: int
    n_zero_weight: int
    outside: Table | None


class Glance(NamedTuple):
    """What the whole sample needs to know of each part."""

    sighting: Sighting
    ordered: bool
    n_missing: int
    n_zero_weight: int
    n_observations: int
    weight: float


@dataclass(frozen=True, eq=False)
class Gatherer:
    """What to read from the data. Each string is the key of a vector in the scope."""

    response: list[Program]
    categories: Any = None
    weights: str | None = None
    weighting: str | None = None
    offsets: tuple[str, ...] = ()
    groups: str | None = None
    strata: str | None = None
    missing: str = "drop"

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))

    @property
    def grouped(self) -> bool:
        """Whether the response is several columns of counts."""
        return len(self.response) > 1

    def _count_labels(self) -> tuple[str, ...]:
        return tuple(
            p.variables[0] if p.source is None else p.expression.code for p in self.response
        )

    def clean(self, scope: Scope) -> Cleaned:
        """Drop incomplete and weightless rows, and give each count an observation."""
        table, missing = scope.read()
        incomplete = any_missing(missing, len(table), self.missing)
        unplaced = {n: missing[n] for n in (self.weights, self.groups, self.strata) if n in missing}
        return self.select(table, incomplete, any_missing(unplaced, len(table)), scope.row_labels())

    def _clusters(self, table: Table) -> dict[str, Column]:
        names = {GROUPS: self.groups, STRATA: self.strata}
        return {key: table.columns[name] for key, name in names.items() if name}

    def _outside(self, table: Table, unplaced: Array) -> Table | None:
        """Return the clusters of the rows that a sampling weight of 0 leaves out."""
        if self.weighting != "sampling" or not self.groups:
            return None
        rows = np.flatnonzero((table.columns[str(self.weights)] == 0) & ~unplaced)
        return Table(self._clusters(table), len(table)).take(rows) if len(rows) else None

    def select(self, table: Table, incomplete: Array, unplaced: Array, labels: pd.Index) -> Cleaned:
        """Keep the rows that are complete and have weight. `unplaced` lack a weight or cluster."""
        positions = np.flatnonzero(~incomplete) if incomplete.any() else None
        weights = None
        n_complete = len(table) if positions is None else len(positions)

        def kept(rows: Array) -> Array:
            return rows if positions is None else positions[rows]

        if self.weights is not None:
            column = table.columns[self.weights]
            name = {"frequency": "freq_weights"}.get(self.weighting or "", "sampling_weights")
            weights = numbers(
                column if positions is None else column[positions], name, negative=False
            )
            if not weights.all():
                positions = kept(np.flatnonzero(weights))
                weights = weights[weights > 0]
        used = table if positions is None else table.take(positions)
        if self.grouped and len(used):
            names = [f"The count column {label}" for label in self._count_labels()]
            counts = np.column_stack(
                [numbers(p.evaluate(used), name, False) for p, name in zip(self.response, names)]
            )
            rows, codes = counts.nonzero()
            weights = counts[rows, codes] * (1.0 if weights is None else weights[rows])
            positions = kept(rows)
            used = used.take(rows)
            n_used = int(counts.any(axis=1).sum())
            outcome = Coded(codes, self._count_labels(), declared=True)
        else:
            outcome, n_used = self._outcome(used), len(used)
        columns: dict[str, Column] = {
            name: numbers(used.columns[name], "offset") for name in self.offsets
        }
        return Cleaned(
            used.assign(columns | self._clusters(used)),
            outcome,
            weights,
            labels,
            positions,
            len(table) - n_complete,
            n_complete - n_used,
            self._outside(table, unplaced),
        )

    def _outcome(self, table: Table) -> Coded:
        if not len(table):
            return Coded(np.empty(0, np.intp), ())
        program = self.response[0]
        column = program.evaluate(table)
        if not isinstance(column, Coded) and column.ndim > 1:
            raise ValueError(
                f"The response {program.expression.code} has several columns. Join count columns"
                " with '+'."
            )
        return as_coded(column)

    @staticmethod
    def glance(part: Cleaned) -> Glance:
        """Summarize one part."""
        outcome = part.outcome
        sighting = Sighting(
            0, tuple(outcome.present()), outcome.levels if outcome.declared else None
        )
        weight = len(outcome) if part.weights is None else part.weights.sum()
        return Glance(
            sighting, outcome.ordered, part.n_missing, part.n_zero_weight, len(outcome), weight
        )

    def settle(
        self, glances: list[Glance]
    ) -> tuple[Response, Provenance, Callable[[Cleaned], Observations]]:
        """Learn the categories from every part. The function then finishes any one part."""
        filled = [glance for glance in glances if glance.n_observations] or glances
        sightings = [glance.sighting for glance in filled]
        agree = all(
            glance.ordered and glance.sighting.declared == sightings[0].declared
            for glance in filled
        )
        kind = "counts" if self.grouped else "ordered" if agree else None
        first = self.response[0]
        name = (
            " + ".join(self._count_labels())
            if self.grouped or first.source is None
            else first.expression.code
        )
        response = Response.learn(
            name, sightings, first.levels if self.categories is None else self.categories, kind
        )
        n_missing, n_zero, n_observations, weight = map(sum, list(zip(*glances))[2:])
        if self.grouped and self.weighting == "sampling":
            raise ValueError(
                "sampling_weights do not apply to grouped counts. Give each sampled unit its own"
                " row."
            )
        weighting = "frequency" if self.grouped else self.weighting
        provenance = Provenance(weighting, n_missing, n_zero, bool(self.groups or self.strata))
        # Sampling weights are scaled to average 1, so that their unit changes nothing.
        factor = n_observations / weight if weighting == "sampling" else 1.0
        return response, provenance, partial(self.finish, response, provenance, factor)

    def require_row_wise(self, probe_all: Callable[[Any], list[Table | None]]) -> None:
        """Refuse a response such as pd.qcut(u, 3), which other rows would give another meaning."""
        for program in self.response:
            if program.source and not program.is_row_wise(probe_all(program.probe)):
                raise ValueError(
                    f"The response {program.expression.code} depends on all the rows at once, so it"
                    " cannot be computed by partition or on new data. Make it a column first."
                )

    def whole(self, part: Cleaned) -> Observations:
        """Finish a part that is all the data."""
        *_, finish = self.settle([self.glance(part)])
        return finish(part)

    def finish(
        self, response: Response, provenance: Provenance, factor: float, part: Cleaned
    ) -> Observations:
        """Code one part's responses, and multiply its weights by `factor`."""
        weights = None if part.weights is None else part.weights * factor
        if weights is None and provenance.weighting:
            weights = np.empty(0)
        codes, unknown = part.outcome.recode(response.categories)
        if unknown:
            raise ValueError(
                f"The response has categories that the fit never saw: {listing(unknown)}. Its "
                f"categories are {listing(response.categories)}."
            )
        return Observations(
            part.table,
            codes,
            weights,
            response,
            provenance,
            part.labels,
            part.positions,
            self.grouped,
            part.outside,
        )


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

    def sight_all(part: Observations) -> list[Sighting]:
        table = table_of(part)
        return [sight(program, table) for program in programs.values()] if len(table) else []

    factors = {code: Factor(program) for code, program in programs.items()}
    for factor, sightings in zip(factors.values(), zip(*filter(None, sample.map(sight_all)))):
        factor.frozen = not factor.program.is_row_wise([seen.probe for seen in sightings])
        if factor.frozen:
            rows = sample.in_memory(f"{factor.code}, whose value depends on other rows,")
            if table_of is not _rows_of:
                raise ValueError(
                    f"The value of {factor.code} in one row depends on the other rows. Compute it "
                    "as a column first, or use center() or standardize()."
                )
            values = factor.program.evaluate(table_of(rows))
            sample = rows.assign({factor.code: values[rows.row_numbers()]})
        factor.learn_levels(list(sightings), max(sample.nobs, sample.totals.n_observations))
    return Encoder(factors), sample
