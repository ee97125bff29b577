"""The rows that a model is fitted to."""

from __future__ import annotations

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.rows import Rows, RowSource
from catglm.data.cleaning import clean
from catglm.data.columns import Column, Table, concatenate, is_vector
from catglm.data.response import Response

T = TypeVar("T")

# The table's columns for the sampling design. Replicate weights are one column, (n, R).
GROUPS, STRATA, FPC, REPLICATES = "(groups)", "(strata)", "(fpc)", "(replicates)"
CLUSTER_COLUMNS = (STRATA, GROUPS, FPC)
DESIGN_COLUMNS = (*CLUSTER_COLUMNS, REPLICATES)


@dataclass(frozen=True)
class Provenance:
    """How the rows were chosen and weighted. `weighting` is None, "frequency" or "sampling"."""

    weighting: str | None = None
    n_missing: int = 0
    n_zero_weight: int = 0
    clustered: bool = False
    replicated: bool = False


class Totals(NamedTuple):
    """Each category's weight, the number of observations, and the input rows that hold them."""

    counts: Array
    n_observations: int
    n_rows: int

    def plus(self, other: Totals) -> Totals:
        """Add the totals of other rows."""
        return Totals(*map(operator.add, self, other))


class Sample(ABC):
    """Observations, wherever they are kept. Code that must scale goes through these methods."""

    response: Response
    provenance: Provenance

    @abstractmethod
    def map(self, function: Callable[[Observations], T]) -> list[T]:
        """Apply a function to each part of the rows."""

    @abstractmethod
    def transform(
        self, function: Callable[[Observations], Observations], response: Response
    ) -> Sample:
        """Replace each part by the function's value."""

    @abstractmethod
    def source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        """Encode each part, whole, for the likelihood."""

    def row_source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        """Encode rows that are independent of each other, in pieces if that saves memory."""
        return self.source(encode)

    @abstractmethod
    def in_memory(self, purpose: str) -> Observations:
        """Return all the rows, or say why `purpose` cannot have them."""

    def apply(self, function: Callable[[Observations], Any]) -> Any:
        """Compute a frame with a row for each input row."""
        return function(self.in_memory("Predicting the fitted rows"))

    @property
    def rows_at_once(self) -> int:
        """The most rows that are encoded together."""
        return self.totals.n_observations

    def require_rows(self, purpose: str) -> None:  # noqa: B027
        """Raise a ValueError if the rows are gone."""

    @cached_property
    def totals(self) -> Totals:
        """The sizes of the sample."""
        return reduce(Totals.plus, self.map(_totals))

    @property
    def nobs(self) -> float:
        """The sum of frequency weights, or else the number of observations."""
        if self.provenance.weighting != "frequency":
            return self.totals.n_observations
        total = float(self.totals.counts.sum())
        return int(total) if total.is_integer() else total

    def regroup(self, group_of: Array, response: Response) -> Sample:
        """Recode each category as its group, keeping only the rows whose group is not -1."""

        def regrouped(part: Observations) -> Observations:
            codes = group_of.take(part.codes)
            part = replace(part, codes=codes, response=response)
            if group_of.min() >= 0:
                return part
            if part.provenance.clustered:
                part = replace(part, outside=part.clusters(np.flatnonzero(codes < 0)))
            return part.take(np.flatnonzero(codes >= 0))

        return self.transform(regrouped, response)


def _totals(part: Observations) -> Totals:
    counts = np.bincount(part.codes, part.weights, len(part.response.categories)).astype(float)
    return Totals(counts, len(part), len(part.first_of_each_row) if part.grouped else len(part))


@dataclass(frozen=True, eq=False)
class Observations(Sample):
    """A sample in memory, with one response category in each observation.

    Attributes
    ----------
    positions : ndarray, optional
        Each observation's row in the input, whose index is `labels`; None if every row is used.
    grouped : bool
        Whether the input held counts, so that successive observations can share a row.
    outside : Table, optional
        The clusters of rows that were sampled, but are incomplete or not in this domain or
        node. They add nothing to a total, yet they count towards its variance.
    """

    table: Table
    codes: Array
    weights: Array | None
    response: Response
    provenance: Provenance
    labels: pd.Index
    positions: Array | None = None
    grouped: bool = False
    outside: Table | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.table) + self.codes.nbytes

    def map(self, function: Callable[[Observations], T]) -> list[T]:
        return [function(self)]

    def transform(
        self, function: Callable[[Observations], Observations], response: Response
    ) -> Observations:
        return function(self)

    def source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        return encode(self).merged()

    def in_memory(self, purpose: str) -> Observations:
        return self

    def input_rows(self) -> Array:
        """Return each observation's row in the input."""
        return np.arange(len(self)) if self.positions is None else self.positions

    def take(self, index: slice | Array) -> Observations:
        """Select observations by slice or position."""
        if self.positions is not None:
            positions = self.positions[index]
        else:
            positions = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        weights = None if self.weights is None else self.weights[index]
        return replace(
            self,
            table=self.table.take(index),
            codes=self.codes[index],
            weights=weights,
            positions=positions,
        )

    def clusters(self, index: slice | Array = slice(None)) -> Table:
        """Return the strata, groups and fpc of some observations, then those of `outside`."""
        columns = {
            n: self.table.columns[n][index] for n in CLUSTER_COLUMNS if n in self.table.columns
        }
        if self.outside is not None:
            columns = {n: concatenate([c, self.outside.columns[n]]) for n, c in columns.items()}
        return Table(columns, len(next(iter(columns.values()))))

    def column(self, name: str, value: Any) -> Column:
        """Read the argument `name`: a column of the table, or a vector by input or fitted row."""
        if isinstance(value, str):
            if value not in self.table.columns:
                raise ValueError(
                    f"This fit does not hold the column {value!r}. Pass {name} as a vector, such"
                    f" as data[{value!r}]."
                )
            return self.table.columns[value]
        n_rows = len(self.first_of_each_row)
        picks = {len(self.labels): self.input_rows(), n_rows: self.row_numbers()}
        if not is_vector(value) or len(value) not in picks:
            raise ValueError(f"{name} needs a value for each of the {n_rows:,} fitted rows.")
        indexes = (self.labels, self.by_row().index)
        if isinstance(value, pd.Series) and not any(map(value.index.equals, indexes)):
            raise ValueError(
                f"{name} has a different index from the data. Reindex it, or pass its .to_numpy()."
            )
        column, missing = clean(value, name)
        if missing is not None and missing[picks[len(value)]].any():
            raise ValueError(
                f"{name} is missing in some fitted rows. Fill it, or fit without those rows."
            )
        return column[picks[len(value)]]

    def assign(self, columns: dict[str, Column]) -> Observations:
        """Add columns to the table."""
        return replace(self, table=self.table.assign(columns))

    @cached_property
    def first_of_each_row(self) -> Array:
        """The first observation from each input row."""
        return (
            np.flatnonzero(np.diff(self.input_rows(), prepend=-1))
            if self.grouped
            else np.arange(len(self))
        )

    def row_numbers(self) -> Array:
        """Return each observation's position in `by_row`."""
        return np.searchsorted(self.first_of_each_row, np.arange(len(self)), "right") - 1

    def by_row(self) -> Observations:
        """Return one observation for each input row, with the row's whole weight."""
        if not self.grouped or self.weights is None or not len(self):
            return self
        starts = self.first_of_each_row
        return replace(
            self.take(starts), weights=np.add.reduceat(self.weights, starts), grouped=False
        )

    @property
    def index(self) -> pd.Index:
        """Each observation's label in the input."""
        return self.labels if self.positions is None else self.labels.take(self.positions)

    def unit_weights(self) -> Array:
        """Return the weights, as ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def reweighted(self, codes: Array, weights: Array) -> Observations:
        """Return these rows with other responses and frequency weights, leaving out zeros."""
        changed = replace(self, codes=codes, weights=weights, provenance=Provenance("frequency"))
        return changed if weights.all() else changed.take(np.flatnonzero(weights))


@dataclass(frozen=True, eq=False)
class RemovedSample(Sample):
    """What is kept of a sample after `remove_data`."""

    response: Response
    provenance: Provenance
    totals: Totals

    def in_memory(self, purpose: str) -> Observations:
        raise ValueError(
            f"{purpose} needs the training rows, which this result does not hold: they were "
            "removed, or were not saved. Fit the model again, or pass new data where that applies."
        )

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        return self.in_memory("This")

    def require_rows(self, purpose: str) -> None:
        self.in_memory(purpose)

    map = transform = source = _refuse
