"""Weighted rows to average over, with some variables set to other values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table, match_labels


@dataclass(frozen=True, eq=False)
class Draw:
    """How rows stand for a survey's, whose sampling then adds to the error of their average.

    Attributes
    ----------
    rows : ndarray
        The fitted input rows that are averaged.
    places : ndarray
        The row of the population that stands for each.
    weight : float
        Their total weight.
    """

    rows: Array
    places: Array
    weight: float

    @cached_property
    def _lookup(self) -> pd.Index:
        return pd.Index(self.rows)

    def find(self, rows: Array) -> tuple[Array, Array]:
        """Return which of some input rows are averaged, and their places."""
        found = self._lookup.get_indexer(rows)
        inside = np.flatnonzero(found >= 0)
        return inside, self.places[found[inside]]


@dataclass(frozen=True, eq=False)
class Population:
    """Rows to average over, with weights that sum to 1. `applies` is as in `Specification`."""

    table: Table
    weights: Array
    applies: Mapping[str, Array] = field(default_factory=dict)
    draw: Draw | None = None

    def assign(self, name: str, column: Column) -> Population:
        """Give one variable other values."""
        return replace(self, table=self.table.assign({name: column}))

    def setting(self, name: str, value: Any) -> Population:
        """Give one variable the same value in every row."""
        column, size = self.table.columns[name], len(self.table)
        if np.ndim(value) or pd.isna(value):
            raise ValueError(f"{name} cannot be set to {value!r}. Give one value at a time.")
        if isinstance(column, Coded):
            if (position := match_labels([value], column.levels)[0]) < 0:
                column, position = Coded(column.codes, (value,)), 0
            return self.assign(name, replace(column, codes=np.full(size, position)))
        if column.dtype.kind in "mM":
            return self.assign(name, np.full(size, value, column.dtype))
        if not isinstance(value, Real | np.bool_):
            raise ValueError(f"{name} is a number, so it cannot be set to {value!r}.")
        return self.assign(name, np.full(size, value))

    def own_values(self, name: str) -> tuple[Array, Array]:
        """Return a number's values and weights, leaving out the rows where it has no meaning."""
        mask = self.applies.get(name)
        kept = mask if mask is not None and mask.any() else slice(None)
        weights = self.weights[kept]
        return np.asarray(self.table.columns[name])[kept], weights / weights.sum()

    def quantiles(self, name: str, shares: Any) -> Array:
        """Return observed values of a numeric variable."""
        column, weights = self.own_values(name)
        order = np.argsort(column)
        positions = np.searchsorted(np.cumsum(weights[order]), np.asarray(shares) - 1e-12)
        return column[order[positions.clip(max=len(order) - 1)]]

    def subgroup(self, rows: Array) -> Population:
        """Keep some rows, of a population that has not been merged."""
        share, draw = self.weights[rows].sum(), self.draw
        return Population(
            self.table.take(rows),
            self.weights[rows] / share,
            {name: mask[rows] for name, mask in self.applies.items()},
            draw and Draw(draw.rows[rows], np.arange(len(rows)), draw.weight * share),
        )

    def merged(self, names: Iterable[str]) -> Population:
        """Merge the rows that agree on these variables."""
        groups = self.table.group_numbers(names)
        if groups.max() + 1 == len(groups):
            return self
        first = np.unique(groups, return_index=True)[1]
        return Population(
            self.table.take(first),
            np.bincount(groups, self.weights),
            {name: mask[first] for name, mask in self.applies.items()},
            self.draw and replace(self.draw, places=groups[self.draw.places]),
        )
