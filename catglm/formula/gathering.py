"""The one place where data enter: one row mask for the response, terms, weights and clusters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table, as_coded
from catglm.data.levels import SeenValues
from catglm.data.response import Response
from catglm.data.sample import FPC, GROUPS, REPLICATES, STRATA, Observations, Provenance
from catglm.formula.expressions import Program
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
    column = np.asarray(column)
    if not np.isfinite(column).all():
        raise ValueError(f"{name} has infinite values. Correct or drop those rows.")
    if not negative and (column < 0).any():
        raise ValueError(
            f"{name} has negative values, such as {column.min()}. They must be 0 or more."
        )
    return column.astype(float)


def _within(positions: Array | None, rows: Array) -> Array:
    return rows if positions is None else positions[rows]


def _split(column: Column) -> list[Column]:
    single = isinstance(column, Coded) or column.ndim == 1
    return [column] if single else list(np.asarray(column).T)


def any_missing(missing: Mapping[str, Array], n_rows: int, policy: str = "drop") -> Array:
    """Return the rows where any column is missing, or raise if the policy says so."""
    if missing and policy == "raise":
        counts = ", ".join(f"{name.strip('()')} ({mask.sum():,})" for name, mask in missing.items())
        raise ValueError(f"Values are missing in {counts}. Fill them, or pass missing='drop'.")
    return np.logical_or.reduce([np.zeros(n_rows, bool), *missing.values()])


class Cleaned(NamedTuple):
    """The usable rows of one part of the data, before the categories are known.

    `gaps` counts the missing values in each column. The rest is as in `Observations`.
    """

    table: Table
    weights: Array | None
    labels: pd.Index
    positions: Array | None
    outside: Table | None
    n_missing: int
    n_zero_weight: int
    gaps: tuple[tuple[str, int], ...] = ()
    outcome: Coded = Coded(np.empty(0, np.intp), ())


class Tally(NamedTuple):
    """What the whole sample needs to know of each part."""

    seen: SeenValues
    ordered: bool
    gaps: tuple[tuple[str, int], ...]
    n_missing: int
    n_zero_weight: int
    n_observations: int
    weight: float


def _why_empty(tallies: list[Tally], n_missing: int, n_zero_weight: int) -> str:
    gaps = sum((Counter(dict(tally.gaps)) for tally in tallies), Counter[str]())
    if not n_missing:
        return "every row has weight 0." if n_zero_weight else "the data are empty."
    counts = ", ".join(f"{name.strip('()')} ({count:,})" for name, count in gaps.most_common(5))
    others = ", and the others have weight 0" if n_zero_weight else ""
    remedy = f" Values are missing in {counts}. Fill them, or drop the column." if gaps else ""
    return f"{n_missing:,} rows are incomplete{others}.{remedy}"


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
    fpc: str | None = None
    replicates: tuple[str, ...] = ()
    missing: str = "drop"

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))

    @property
    def grouped(self) -> bool:
        """Whether the response is several columns of counts."""
        return len(self.response) > 1

    @property
    def design(self) -> list[str]:
        """The vectors that describe the sampling design."""
        return [*self._cluster_names.values(), *self.replicates]

    @property
    def _cluster_names(self) -> dict[str, str]:
        names = {GROUPS: self.groups, STRATA: self.strata, FPC: self.fpc}
        return {key: name for key, name in names.items() if name}

    def without_design(self) -> Gatherer:
        """Return a gatherer that reads no clusters or replicate weights."""
        return replace(self, groups=None, strata=None, fpc=None, replicates=())

    def _count_labels(self) -> tuple[str, ...]:
        return tuple(
            p.variables[0] if p.source is None else p.expression.code for p in self.response
        )

    def clean(self, scope: Scope) -> Cleaned:
        """Drop incomplete and weightless rows, and read the response."""
        return self.with_outcome(self.usable_rows(scope))

    def select(self, table: Table, incomplete: Array, unplaced: Array, labels: pd.Index) -> Cleaned:
        """Clean a table that is already read. The `unplaced` rows lack their cluster."""
        return self.with_outcome(self._usable(table, incomplete, unplaced, labels))

    def usable_rows(self, scope: Scope) -> Cleaned:
        """Drop incomplete and weightless rows."""
        table, missing = scope.read()
        # A gap in these is a fault in the design, and no reason to drop a row.
        gaps = {n: missing.pop(n) for n in (self.fpc, *self.replicates) if n in missing}
        incomplete = any_missing(missing, len(table), self.missing)
        for name, rows in gaps.items():
            if count := (rows & ~incomplete).sum():
                raise ValueError(f"{name.strip('()')} is missing in {count:,} rows. Fill it.")
        missing |= gaps
        unplaced = {n: missing[n] for n in self._cluster_names.values() if n in missing}
        part = self._usable(
            table, incomplete, any_missing(unplaced, len(table)), scope.row_labels()
        )
        return part._replace(gaps=tuple((name, int(rows.sum())) for name, rows in missing.items()))

    def _clusters(self, table: Table) -> dict[str, Column]:
        return {key: table.columns[name] for key, name in self._cluster_names.items()}

    def _replicates(self, table: Table) -> dict[str, Column]:
        columns = [
            numbers(column, f"The replicate weight {name}", negative=False)
            for name in self.replicates
            for column in _split(table.columns[name])
        ]
        return {REPLICATES: np.column_stack(columns)} if columns else {}

    def _outside(self, table: Table, incomplete: Array, unplaced: Array) -> Table | None:
        """Return the clusters of a survey's rows that are incomplete or have weight 0."""
        sampled = self.weighting == "sampling"
        if not (self.strata or self.fpc or (sampled and self.groups)):
            return None
        left_out = incomplete | (table.columns[str(self.weights)] == 0) if sampled else incomplete
        rows = np.flatnonzero(left_out & ~unplaced)
        return Table(self._clusters(table), len(table)).take(rows) if len(rows) else None

    def _usable(
        self, table: Table, incomplete: Array, unplaced: Array, labels: pd.Index
    ) -> Cleaned:
        positions = np.flatnonzero(~incomplete) if incomplete.any() else None
        n_complete = len(table) if positions is None else len(positions)
        weights = None
        if self.weights is not None:
            column = table.columns[self.weights]
            name = "freq_weights" if self.weighting == "frequency" else "sampling_weights"
            weights = numbers(column if positions is None else column[positions], name, False)
            if not weights.all():
                positions = _within(positions, np.flatnonzero(weights))
                weights = weights[weights > 0]
        used = table if positions is None else table.take(positions)
        columns: dict[str, Column] = {n: numbers(used.columns[n], "offset") for n in self.offsets}
        return Cleaned(
            used.assign(columns | self._clusters(used) | self._replicates(used)),
            weights,
            labels,
            positions,
            self._outside(table, incomplete, unplaced),
            len(table) - n_complete,
            n_complete - len(used),
        )

    def with_outcome(self, part: Cleaned) -> Cleaned:
        """Read the response, giving each count that is not 0 an observation."""
        if not len(part.table):
            return part
        for program in self.response:
            if not program.learned:
                index = part.labels if part.positions is None else part.labels.take(part.positions)
                values = program.learn(part.table, index)
                part = part._replace(table=part.table.assign({program.key: values}))
        columns = [program.evaluate(part.table) for program in self.response]
        if not self.grouped:
            return part._replace(outcome=self._outcome(columns[0]))
        names = [f"The count column {label}" for label in self._count_labels()]
        counts = np.column_stack([numbers(c, name, False) for c, name in zip(columns, names)])
        rows, codes = counts.nonzero()
        return part._replace(
            table=part.table.take(rows),
            weights=counts[rows, codes] * (1.0 if part.weights is None else part.weights[rows]),
            positions=_within(part.positions, rows),
            n_zero_weight=part.n_zero_weight + int((~counts.any(axis=1)).sum()),
            outcome=Coded(codes, self._count_labels(), declared=True),
        )

    def _outcome(self, column: Column) -> Coded:
        program = self.response[0]
        if not isinstance(column, Coded) and column.ndim > 1:
            raise ValueError(
                f"The response {program.expression.code} has several columns. Join count columns"
                " with '+'."
            )
        return as_coded(column)

    @staticmethod
    def summarize(part: Cleaned) -> Tally:
        """Summarize one part."""
        outcome = part.outcome
        weight = len(outcome) if part.weights is None else part.weights.sum()
        sizes = part.n_missing, part.n_zero_weight, len(outcome), weight
        return Tally(SeenValues.of(outcome), outcome.ordered, part.gaps, *sizes)

    def settle(
        self, summaries: list[Tally]
    ) -> tuple[Response, Provenance, Callable[[Cleaned], Observations]]:
        """Learn the categories from every part. The function then finishes any one part."""
        n_missing, n_zero, n_observations, weight = map(sum, list(zip(*summaries))[3:])
        if not n_observations:
            raise ValueError(f"No rows are left to fit: {_why_empty(summaries, n_missing, n_zero)}")
        filled = [summary for summary in summaries if summary.n_observations]
        seen_values = [summary.seen for summary in filled]
        agree = all(
            summary.ordered and summary.seen.declared == seen_values[0].declared
            for summary in filled
        )
        kind = "counts" if self.grouped else "ordered" if agree else None
        first = self.response[0]
        name = (
            " + ".join(self._count_labels())
            if self.grouped or first.source is None
            else first.expression.code
        )
        response = Response.learn(
            name, seen_values, first.levels if self.categories is None else self.categories, kind
        )
        if self.grouped and self.weighting == "sampling":
            raise ValueError(
                "sampling_weights do not apply to grouped counts. Give each sampled unit its own"
                " row."
            )
        weighting = "frequency" if self.grouped else self.weighting
        provenance = Provenance(
            weighting, n_missing, n_zero, bool(self._cluster_names), bool(self.replicates)
        )
        # Sampling weights are scaled to average 1, so that their unit changes nothing.
        factor = n_observations / weight if weighting == "sampling" else 1.0
        return response, provenance, partial(self.finish, response, provenance, factor)

    def whole(self, part: Cleaned) -> Observations:
        """Finish a part that is all the data."""
        *_, finish = self.settle([self.summarize(part)])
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
