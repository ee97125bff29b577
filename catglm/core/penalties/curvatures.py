"""The curvature of a linear predictor's loss, formed only where it is wanted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.distributions.row_information import RowInformation
from catglm.core.penalties.sheets import Sheets
from catglm.core.predictor.columns import Columns, cross, densified, squared


def _weighed(rows: RowInformation, direction: Array) -> Array:
    """Multiply each row's curvature in eta by one direction."""
    return rows.times(np.broadcast_to(direction[:, None], rows.diagonal.shape))


def _pooled(rows: RowInformation, directions: Array) -> Array:
    """Return the curvature in eta between pairs of directions, summed over the rows."""
    return np.array([_weighed(rows, one).sum(axis=1) for one in directions]) @ directions.T


class PooledCurvature(NamedTuple):
    """The curvature as it would be if every row had the mean curvature in eta."""

    gram: Array
    by_direction: Array
    columns: Array
    directions: Array

    @classmethod
    def of(cls, sheets: Sheets, rows: RowInformation) -> PooledCurvature:
        """Pool the rows, and number each coordinate's column and direction through all sheets."""
        assert sheets.gram is not None
        shapes = np.array([(len(sheet.x), len(sheet.directions)) for sheet in sheets.parts])
        firsts = np.cumsum(shapes, axis=0) - shapes
        grids = [np.indices(s).reshape(2, -1) + first[:, None] for s, first in zip(shapes, firsts)]
        directions = np.vstack([sheet.directions for sheet in sheets.parts])
        return cls(sheets.gram, _pooled(rows, directions), *np.hstack(grids))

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
class SheetCurvature:
    """The exact curvature, from each row's share of that in eta."""

    sheets: Sheets
    rows: RowInformation

    def _strips(self, index: Array) -> Iterator[_Strip]:
        for sheet, _, places, columns, directions in self.sheets.locate(index):
            for number in np.unique(directions):
                own = directions == number
                yield _Strip(places[own], sheet.directions[number], sheet.x[columns[own]])

    def diagonal(self) -> Array:
        parts = [
            squared(sheet.x) @ np.transpose([d @ _weighed(self.rows, d) for d in sheet.directions])
            for sheet in self.sheets.parts
        ]
        return np.concatenate([part.ravel() for part in parts])

    def spikes(self) -> tuple[Array, Array] | None:
        """Give every row the mean curvature along the columns' principal components."""
        if not any(loadings.size for loadings, _ in self.sheets.components):
            return None
        spikes, shares = [], []
        for sheet, (loadings, rest) in zip(self.sheets.parts, self.sheets.components):
            values, vectors = np.linalg.eigh(_pooled(self.rows, sheet.directions))
            spikes.append(np.kron(loadings, vectors * np.sqrt(np.maximum(values, 0.0))))
            shares.append(np.repeat(rest, len(sheet.directions)))
        return self.diagonal() * np.concatenate(shares), linalg.block_diag(*spikes)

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
        whole, theta = self.sheets.whole, np.zeros(self.sheets.whole.size)
        theta[index] = vector
        return whole.pull(self.rows.times(whole.push(theta)))[index]
