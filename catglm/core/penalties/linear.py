"""The loss of a linear predictor, whose cost follows the columns in use and not their number."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf
from catglm.core.distributions.ratios import Ratio
from catglm.core.distributions.row_information import RowInformation
from catglm.core.penalties.losses import Point, Price
from catglm.core.penalties.metrics import Blocks, Curvature
from catglm.core.predictor.columns import (
    Columns,
    cross,
    dense_part,
    densified,
    squared,
    stack,
    stored_width,
)
from catglm.core.rows import Rows

# Past this share of a sheet's columns, selecting them costs more than it saves.
_MOST_SELECTED = 0.6
# Cumulative curves may overlap by this much, which prediction takes for touching.
_OVERLAP = 1e-9
_STIFFNESS = 1.0
# Rough costs, in multiplications within a matrix product.
_EVALUATION_COST = 8e6
_CALL_COST = 3e5
_DENSE_CELL_COST = 35.0
_SPARSE_CELL_COST = 150.0
_ETA_COST = 700.0
_UPKEEP_COST = 1000.0
# Up to this many dense columns, X'X costs only a few evaluations.
_MOST_POOLED = 600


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


class _Working(NamedTuple):
    """Some columns of each sheet, and the positions of their coordinates among all."""

    sheets: Sequence[Sheet]
    positions: Sequence[Array | slice]
    size: int

    def push(self, theta: Array) -> Array:
        shares = (sheet.push(theta[at]) for sheet, at in zip(self.sheets, self.positions))
        return reduce(operator.iadd, shares)

    def pull(self, values: Array) -> Array:
        pulled = np.zeros(self.size)
        for sheet, at in zip(self.sheets, self.positions):
            pulled[at] = sheet.pull(values)
        return pulled


class LinearLoss:
    """The loss of eta = `offset` + the sheets' shares.

    If `ordered`, an augmented Lagrangian keeps the equations in order at every row.
    """

    def __init__(
        self,
        ratio: Ratio,
        cdf: Cdf,
        rows: Rows,
        sheets: Sequence[Sheet],
        offset: Array | None,
        ordered: bool,
    ) -> None:
        self.ratio, self.cdf, self.rows, self.offset = ratio, cdf, rows, offset
        self.starts = list(accumulate((sheet.size for sheet in sheets), initial=0))
        spans = [slice(*ends) for ends in zip(self.starts, self.starts[1:])]
        self.whole = self._working = _Working(sheets, spans, self.starts[-1])
        n, q = len(rows), rows.n_equations
        self.shares = rows.weighted(np.ones(n)) / rows.counts().sum()
        self._multipliers = np.zeros((q - 1, n)) if ordered else None
        # Where a row's two equations lie in eta; the infinite ends borrow their neighbours'.
        self._pairs = np.stack([rows.y - 1, rows.y]).clip(0, q - 1) * n + np.arange(n)

    def narrow(self, index: Array) -> Array:
        sheets, positions = [], []
        for sheet, start in zip(self.whole.sheets, self.starts):
            width = len(sheet.directions)
            own = index[(index >= start) & (index < start + sheet.size)]
            columns = np.unique((own - start) // width)
            if len(columns) > _MOST_SELECTED * sheet.x.shape[0]:
                columns = np.arange(sheet.x.shape[0])
            elif not len(columns):
                continue
            else:
                sheet = sheet._replace(x=sheet.x[columns])
            sheets.append(sheet)
            positions.append((start + width * columns[:, None] + np.arange(width)).ravel())
        self._working = _Working(sheets, positions, self.whole.size)
        return np.concatenate(positions)

    def _eta(self, theta: Array, columns: _Working) -> Array:
        eta = columns.push(theta)
        return eta if self.offset is None else eta + self.offset

    def _spread(self, paired: Array) -> Array:
        """Lay out values (2, n) over all q equations."""
        shape = self.rows.n_equations, len(self.rows)
        return np.bincount(self._pairs.ravel(), paired.ravel(), np.prod(shape)).reshape(shape)

    def _pressure(self, eta: Array) -> Array | None:
        """Return the force that holds each pair of curves apart, if order is enforced."""
        if self._multipliers is None:
            return None
        return np.maximum(self._multipliers - _STIFFNESS * np.diff(eta, axis=0), 0.0)

    def evaluate(self, theta: Array) -> Point:
        eta, paired = self._eta(theta, self._working), self.ratio.paired
        terms = self.ratio.row_terms(
            self.cdf, eta.take(self._pairs) if paired else eta, self.rows, False
        )
        value, slope = -(terms.loglike @ self.shares), terms.score * -self.shares
        slope = self._spread(slope) if paired else slope
        strain = 0.0
        if (pressure := self._pressure(eta)) is not None:
            value += (strain := float(np.vdot(pressure, pressure)) / (2 * _STIFFNESS))
            slope[:-1] += pressure
            slope[1:] -= pressure
        working = self._working
        gradient = working.pull(slope)
        complete = sum(sheet.size for sheet in working.sheets) == working.size
        return Point(
            theta,
            value if np.isfinite(value + gradient.sum()) else np.inf,
            gradient,
            lambda: gradient if complete else self.whole.pull(slope),
            strain,
        )

    def curvature(self, theta: Array) -> Curvature:
        return _LinearCurvature(self, self._information(self._eta(theta, self.whole)))

    def rough_curvature(self, theta: Array) -> Blocks | None:
        if self._gram is None:
            return None
        rows = self._information(self._eta(theta, self._working))
        directions = np.vstack([sheet.directions for sheet in self.whole.sheets])
        pooled = np.array([_weighed(rows, direction).sum(axis=1) for direction in directions])
        return _PooledCurvature(self._gram, pooled @ directions.T, *self._grid)

    @cached_property
    def _gram(self) -> Array | None:
        """The weighted mean of x x' over the columns of all sheets, if that is cheap."""
        parts = [sheet.x for sheet in self.whole.sheets]
        if sum(map(len, parts)) > _MOST_POOLED:
            return None
        x = stack(parts) * np.sqrt(self.shares)
        return densified(cross(x, x))

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """Each coordinate's column and direction, counted through all the sheets."""
        shapes = np.array([(len(sheet.x), len(sheet.directions)) for sheet in self.whole.sheets])
        firsts = np.cumsum(shapes, axis=0) - shapes
        grids = [np.indices(s).reshape(2, -1) + first[:, None] for s, first in zip(shapes, firsts)]
        return tuple(np.hstack(grids))

    def _information(self, eta: Array) -> RowInformation:
        """Return each row's share of a curvature in eta that is never negative."""
        if not self.ratio.paired:
            rows = self.ratio.expected_information(self.cdf, eta, self.rows)
            left = None if rows.left is None else rows.left * self.shares
            return rows._replace(diagonal=rows.diagonal * self.shares, left=left)
        _, score, pair = self.ratio.row_terms(self.cdf, eta.take(self._pairs), self.rows, True)
        assert pair is not None and pair.band is not None
        own = pair.diagonal if self.cdf.log_concave else np.maximum(pair.diagonal, score * score)
        diagonal, band = self._spread(own * self.shares), self._spread(pair.band * self.shares)
        if (pressure := self._pressure(eta)) is not None:
            springs = _STIFFNESS * (pressure > 0)
            diagonal[:-1] += springs
            diagonal[1:] += springs
            band[:-1] -= springs
        return RowInformation(diagonal, band)

    def settle(self, theta: Array) -> tuple[bool, int]:
        if self._multipliers is None:
            return True, 0
        before, pressure = self._multipliers, self._pressure(self._eta(theta, self._working))
        assert pressure is not None
        settled = bool(np.abs(pressure - before).max() <= _STIFFNESS * _OVERLAP)
        if not settled:
            self._multipliers = pressure
        return settled, int(np.count_nonzero(pressure))

    def price(self, size: int) -> Price:
        n, sheets = len(self.rows), self._working.sheets
        stored = sum(stored_width(sheet.x) for sheet in sheets)
        dense = sum(len(dense_part(sheet.x)) for sheet in sheets)
        row = _DENSE_CELL_COST * dense + _SPARSE_CELL_COST * (stored - dense)
        evaluation = _EVALUATION_COST + n * (row + _ETA_COST * self.rows.n_equations)
        density = stored / sum(len(sheet.x) for sheet in sheets)
        strips = min(size, sum(len(sheet.directions) for sheet in sheets))
        products = size * n * density * (size + 2 * strips * _DENSE_CELL_COST)
        factor = (strips**2 * (_CALL_COST + n) + products + size**3) / 1.5
        return Price(factor / evaluation, _UPKEEP_COST * size**2 / evaluation)


def _weighed(rows: RowInformation, direction: Array) -> Array:
    """Multiply each row's curvature in eta by one direction."""
    return rows.times(np.broadcast_to(direction[:, None], rows.diagonal.shape))


class _PooledCurvature(NamedTuple):
    """The curvature as it would be if every row had the mean curvature in eta."""

    gram: Array
    by_direction: Array
    columns: Array
    directions: Array

    def block(self, rows: Array, columns: Array) -> Array:
        block = self.gram[self.columns[rows]].take(self.columns[columns], axis=1)
        block *= self.by_direction[self.directions[rows]].take(self.directions[columns], axis=1)
        return block


class _Strip(NamedTuple):
    """Coordinates of one sheet and direction: their places in a list, and their columns."""

    places: Array
    direction: Array
    x: Columns


@dataclass(frozen=True, eq=False)
class _LinearCurvature:
    loss: LinearLoss
    rows: RowInformation

    def _strips(self, index: Array) -> Iterator[_Strip]:
        for sheet, start in zip(self.loss.whole.sheets, self.loss.starts):
            places = np.flatnonzero((index >= start) & (index < start + sheet.size))
            columns, directions = np.divmod(index[places] - start, len(sheet.directions))
            for number in np.unique(directions):
                own = directions == number
                yield _Strip(places[own], sheet.directions[number], sheet.x[columns[own]])

    def diagonal(self, index: Array) -> Array:
        parts = [
            squared(sheet.x) @ np.transpose([d @ _weighed(self.rows, d) for d in sheet.directions])
            for sheet in self.loss.whole.sheets
        ]
        return np.concatenate([part.ravel() for part in parts])[index]

    def block(self, rows: Array, columns: Array) -> Array:
        symmetric = rows is columns
        left = list(self._strips(rows))
        right = left if symmetric else list(self._strips(columns))
        down, across = ([0, *accumulate(len(s.places) for s in side)] for side in (left, right))
        block = np.empty((len(rows), len(columns)))
        for i, first in enumerate(left):
            weighed = _weighed(self.rows, first.direction)
            for j in range(i if symmetric else 0, len(right)):
                product = densified(cross(first.x * (right[j].direction @ weighed), right[j].x))
                block[down[i] : down[i + 1], across[j] : across[j + 1]] = product
                if symmetric:
                    block[across[j] : across[j + 1], down[i] : down[i + 1]] = product.T
        back = [np.argsort(np.concatenate([s.places for s in side])) for side in (left, right)]
        return block[back[0]].take(back[1], axis=1)

    def times(self, index: Array, vector: Array) -> Array:
        whole, theta = self.loss.whole, np.zeros(self.loss.whole.size)
        theta[index] = vector
        return whole.pull(self.rows.times(whole.push(theta)))[index]
