"""The one place where data enter: one row mask for the response, terms, weights and clusters."""

from __future__ import annotations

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


def _split(column: Column) -> list[Column]:
    return [column] if isinstance(column, Coded) or column.ndim == 1 else list(column.T)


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


class PartSummary(NamedTuple):
    """What the whole sample needs to know of each part."""

    seen: SeenValues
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
        """Drop incomplete and weightless rows, and give each count an observation."""
        table, missing = scope.read()
        # A gap in these is a fault in the design, and no reason to drop a row.
        gaps = {n: missing.pop(n) for n in (self.fpc, *self.replicates) if n in missing}
        incomplete = any_missing(missing, len(table), self.missing)
        for name, rows in gaps.items():
            if count := (rows & ~incomplete).sum():
                raise ValueError(f"{name.strip('()')} is missing in {count:,} rows. Fill it.")
        missing |= gaps
        unplaced = {n: missing[n] for n in self._cluster_names.values() if n in missing}
        return self.select(table, incomplete, any_missing(unplaced, len(table)), scope.row_labels())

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

    def select(self, table: Table, incomplete: Array, unplaced: Array, labels: pd.Index) -> Cleaned:
        """Keep the rows that are complete and have weight. `unplaced` lack a cluster."""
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
            used.assign(columns | self._clusters(used) | self._replicates(used)),
            outcome,
            weights,
            labels,
            positions,
            len(table) - n_complete,
            n_complete - n_used,
            self._outside(table, incomplete, unplaced),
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
    def summarize(part: Cleaned) -> PartSummary:
        """Summarize one part."""
        outcome = part.outcome
        seen = SeenValues(0, tuple(outcome.present()), outcome.levels if outcome.declared else None)
        weight = len(outcome) if part.weights is None else part.weights.sum()
        return PartSummary(
            seen, outcome.ordered, part.n_missing, part.n_zero_weight, len(outcome), weight
        )

    def settle(
        self, summaries: list[PartSummary]
    ) -> tuple[Response, Provenance, Callable[[Cleaned], Observations]]:
        """Learn the categories from every part. The function then finishes any one part."""
        filled = [summary for summary in summaries if summary.n_observations] or summaries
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
        n_missing, n_zero, n_observations, weight = map(sum, list(zip(*summaries))[2:])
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
