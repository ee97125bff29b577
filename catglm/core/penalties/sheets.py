"""The standardized columns of a linear predictor, and working sets of them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.predictor.columns import Columns, cross, dense_part, densified, squared, stack

# Past this share of a sheet's columns, selecting them costs more than it saves.
_MOST_SELECTED = 0.6
# Up to this many columns, X'X costs only a few evaluations.
_MOST_POOLED = 600
# The principal components that are sought: for one direction, and for all of a sheet's together.
_MOST_COMPONENTS, _MOST_SPIKES = 32, 128
# One stands out if it has this many times the variance of the last that was sought.
_STANDING_OUT = 4.0


class Sheet(NamedTuple):
    """Columns `x` (m, n), dense or sparse, with a coordinate for each of `directions` (r, q).

    A unit of the coordinate (i, d), which is number ``i * r + d``, adds
    ``directions[d] * x[i]`` to eta.
    """

    x: Columns
    directions: Array

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.x.shape[0] * len(self.directions)

    def push(self, theta: Array) -> Array:
        """Return the share of eta, (q, n)."""
        grid = theta.reshape(-1, len(self.directions)).T
        if len(grid) < self.directions.shape[1]:
            return self.directions.T @ (grid @ self.x)
        return (self.directions.T @ grid) @ self.x

    def pull(self, values: Array) -> Array:
        """Turn a derivative in eta into one in the coordinates."""
        if len(self.directions) < len(values):
            return (self.x @ (self.directions @ values).T).ravel()
        return (self.x @ values.T @ self.directions.T).ravel()


class Working(NamedTuple):
    """Some columns of each sheet, and the positions of their coordinates among all `size`."""

    sheets: Sequence[Sheet]
    positions: Sequence[Array]
    size: int

    def push(self, theta: Array) -> Array:
        """Return eta, (q, n)."""
        shares = (sheet.push(theta[at]) for sheet, at in zip(self.sheets, self.positions))
        return reduce(operator.iadd, shares)

    def pull(self, values: Array) -> Array:
        """Turn a derivative in eta into one in the coordinates; 0 in those that are left out."""
        pulled = np.zeros(self.size)
        for sheet, at in zip(self.sheets, self.positions):
            pulled[at] = sheet.pull(values)
        return pulled


class Located(NamedTuple):
    """Those of a list of coordinates that are in one sheet."""

    sheet: Sheet
    start: int
    places: Array
    columns: Array
    directions: Array


@dataclass(frozen=True, eq=False)
class Sheets:
    """The sheets in the order of their coordinates, and the rows' `shares` of the weight."""

    parts: Sequence[Sheet]
    shares: Array

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate((sheet.size for sheet in self.parts), initial=0))

    @cached_property
    def whole(self) -> Working:
        """Every column."""
        return Working(
            self.parts, [np.arange(*run) for run in pairwise(self._ends)], self._ends[-1]
        )

    def locate(self, index: Array) -> Iterator[Located]:
        """Find the columns and directions of some coordinates."""
        for sheet, (start, stop) in zip(self.parts, pairwise(self._ends)):
            if (places := np.flatnonzero((index >= start) & (index < stop))).size:
                columns, directions = np.divmod(index[places] - start, len(sheet.directions))
                yield Located(sheet, start, places, columns, directions)

    def holding(self, index: Array) -> Working:
        """Select the columns that these coordinates need."""
        sheets, positions = [], []
        for sheet, start, _, needed, _ in self.locate(index):
            columns, width = np.unique(needed), len(sheet.directions)
            if len(columns) > _MOST_SELECTED * len(sheet.x):
                columns = np.arange(len(sheet.x))
            else:
                sheet = sheet._replace(x=sheet.x[columns])
            sheets.append(sheet)
            positions.append((start + width * columns[:, None] + np.arange(width)).ravel())
        return Working(sheets, positions, self._ends[-1])

    @cached_property
    def gram(self) -> Array | None:
        """The weighted mean of x x' over the columns of all sheets, if that is cheap."""
        if sum(len(sheet.x) for sheet in self.parts) > _MOST_POOLED:
            return None
        x = stack([sheet.x for sheet in self.parts]) * np.sqrt(self.shares)
        return densified(cross(x, x))

    @cached_property
    def components(self) -> list[tuple[Array, Array]]:
        """Each sheet's `_components`."""
        return [
            _components(sheet.x, self.shares, _MOST_SPIKES // len(sheet.directions))
            for sheet in self.parts
        ]


def _components(x: Columns, shares: Array, most: int) -> tuple[Array, Array]:
    """Return the loadings of the principal components that stand out, and what they leave.

    That is the share of each column's mean square. A seeded sketch finds them roughly.
    """
    most = min(most, _MOST_COMPONENTS)
    if len(dense_part(x)) <= most or most < 2:
        return np.empty((len(x), 0)), np.ones(len(x))
    basis = np.random.default_rng(0).normal(size=(len(x), most))
    for _ in range(2):
        scores = np.linalg.qr(((basis.T @ x) * np.sqrt(shares)).T)[0]
        basis = x @ (scores * np.sqrt(shares)[:, None])
    values, vectors = np.linalg.eigh(basis.T @ basis)
    loadings = basis @ vectors[:, values > _STANDING_OUT * values[0]]
    return loadings, 1 - (loadings**2).sum(axis=1) / np.maximum(squared(x) @ shares, 1e-300)
