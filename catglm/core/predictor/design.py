"""Z, the derivative of eta in the parameters, as an operator on one block of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.distributions.row_information import RowInformation, ones_above
from catglm.core.predictor.columns import (
    Columns,
    Matrix,
    MixedColumns,
    cross,
    densified,
    gram,
    grams,
    placed,
    products,
    stack,
    triplets,
)

# With more equations than this, summing pairs by equation is faster through a sparse matrix.
_FEW_EQUATIONS = 24
_MANY_COLUMNS = 6


class Shared(NamedTuple):
    """Coefficients that serve every equation: Z[j, c] = direction[j] * columns[c].

    A `direction` of None means ones. For coefficients that eta is not linear in, `bend` holds the
    second derivative of eta in the coefficient and in eta itself. They are `scored` if they are
    multiplied by the coefficients of the last local column.
    """

    columns: Columns
    direction: Array | None = None
    bend: Array | float | None = None
    scored: bool = False

    def along(self, values: Array) -> Array:
        """Contract (..., equations, n) with the direction."""
        return np.add.reduce(values if self.direction is None else values * self.direction, -2)


def _summed(values: Array, columns: Columns) -> Array:
    """Sum values (..., n) times each column over rows, giving (..., columns)."""
    totals = densified(
        cross(columns, values.reshape(math.prod(values.shape[:-1]), values.shape[-1]))
    )
    return totals.T.reshape(*values.shape[:-1], len(columns))


def _laid_out(pieces: list[tuple[Matrix, int, int]], shape: tuple[int, int]) -> Matrix:
    """Put each piece at its row and column. The result is sparse if any piece is."""
    if len(pieces) == 1 and pieces[0][0].shape == shape:
        return pieces[0][0]
    if any(sparse.issparse(piece) for piece, _, _ in pieces):
        rows, columns = map(np.arange, shape)
        return placed([(piece, rows[i:], columns[j:]) for piece, i, j in pieces], shape)
    matrix = np.zeros(shape)
    for piece, i, j in pieces:
        matrix[i : i + piece.shape[0], j : j + piece.shape[1]] = piece
    return matrix


def _mirrored(upper: Array) -> Array:
    return np.where(np.less.outer(order := np.arange(len(upper)), order), upper, upper.T)


class InformationParts(NamedTuple):
    """Z'WZ in pieces, with m local columns and r other coefficients.

    A piece is sparse if it pairs mixed columns with mixed columns.

    Attributes
    ----------
    diagonal, band : matrix (m q, m)
        Local by local, within an equation and between it and the next.
    outer : matrix (m q, m q)
        Local by local, valid where the row's equation comes before the column's.
    border : matrix (m q, r)
    corner : matrix (r, r)
        Valid on and above the diagonal.
    """

    diagonal: Matrix
    band: Matrix | None
    outer: Matrix | None
    border: Matrix
    corner: Matrix

    @property
    def sparse(self) -> bool:
        """Whether the whole is better kept sparse."""
        return not (isinstance(self.diagonal, np.ndarray) and isinstance(self.corner, np.ndarray))

    def plus_last(self, amount: float) -> InformationParts:
        """Add to the information about the last coefficient."""
        added = np.append(np.zeros(self.corner.shape[0] - 1), amount)
        diagonal = sparse.diags_array if sparse.issparse(self.corner) else np.diag
        return self._replace(corner=self.corner + diagonal(added))

    def bordered(self) -> tuple[Array, Array, Array, Array]:
        """Return the diagonal, band, border and corner, if the intercepts are the only locals."""
        band = np.zeros(len(self.diagonal) - 1) if self.band is None else self.band[:-1, 0]
        return self.diagonal[:, 0], band, densified(self.border), _mirrored(densified(self.corner))

    def dense_matrix(self) -> Array:
        """Join dense pieces."""
        size, m = self.diagonal.shape
        if not size:
            return _mirrored(self.corner)
        q = size // m
        matrix = np.zeros((size + len(self.corner),) * 2)
        matrix[:size, size:], matrix[size:, size:] = self.border, self.corner
        local, equation = matrix[:size, :size].reshape(m, q, m, q), np.arange(q)
        if self.outer is not None:
            local[...] = self.outer.reshape(m, q, m, q) * ones_above(q, 1)[:, None]
        if self.band is not None:
            local[:, equation[:-1], :, equation[1:]] = self.band.reshape(m, q, m).swapaxes(0, 1)[
                :-1
            ]
        if m > 1:
            local += local.transpose(2, 3, 0, 1)
        local[:, equation, :, equation] = self.diagonal.reshape(m, q, m).swapaxes(0, 1)
        return _mirrored(matrix)

    def sparse_matrix(self) -> Matrix:
        """Join pieces of which some are sparse."""
        size, m = self.diagonal.shape
        q, total = size // max(m, 1) or 1, size + self.corner.shape[0]
        # Each entry off the diagonal is listed once and those on it are halved, before mirroring.
        data, row, column = triplets(self.diagonal)
        entries = [(data / 2, row, column * q + row % q)]
        data, row, column = triplets(self.border)
        entries.append((data, row, size + column))
        data, row, column = triplets(self.corner)
        entries.append((data * (np.sign(column - row) + 1) / 2, size + row, size + column))
        if self.band is not None:
            data, row, column = triplets(self.band)
            entries.append((data * (row % q < q - 1), row, column * q + (row + 1) % q))
        if self.outer is not None:
            data, row, column = triplets(self.outer)
            entries.append((data * (row % q < column % q), row, column))
        data, row, column = map(np.concatenate, zip(*entries))
        used = np.flatnonzero(data)
        half = sparse.csr_array((data[used], (row[used], column[used])), shape=(total, total))
        return half + half.T


@dataclass
class Design:
    """The design of one block. Its coefficients are local (by column), attribute, then shared.

    Attributes
    ----------
    local : Columns (m, n)
        Columns with a coefficient in each equation. The first is the intercepts', if there are any.
    pairs : ndarray (2, n), optional
        If given, each row has two equations only: these, counted from 1. The numbers 0 and q + 1
        stand for the infinite ends.
    """

    n_equations: int
    local: Columns
    attributes: Array | None
    shared: list[Shared]
    pairs: Array | None
    scaled_by: Array | None = None

    @property
    def shrink(self) -> Array:
        """One over each row's scale, (n,)."""
        return np.ones(self.local.shape[1]) if self.scaled_by is None else self.scaled_by

    def _spread(self, values: Array) -> Array:
        """Lay out values over all q equations."""
        if self.pairs is None:
            return values
        n = values.shape[-1]
        spread = np.zeros((self.n_equations + 2) * n)
        spread[self.pairs * n + np.arange(n)] = values
        return spread.reshape(self.n_equations + 2, n)[1:-1]

    def _sparse_spread(self, values: Array) -> MixedColumns:
        assert self.pairs is not None
        n = values.shape[-1]
        entries = (values.T.ravel(), self.pairs.T.ravel(), np.arange(0, 2 * n + 1, 2))
        return MixedColumns.sparse(sparse.csc_array(entries, shape=(self.n_equations + 2, n))[1:-1])

    def _totals(self, values: Array) -> Array:
        """Sum values over rows, giving (..., q)."""
        if self.pairs is None:
            return values.sum(axis=-1)
        return np.bincount(self.pairs.ravel(), values.ravel(), self.n_equations + 2)[1:-1]

    def _shrunk(self, values: Array) -> Array:
        return values if self.scaled_by is None else values * self.scaled_by

    def by_equation(self, values: Array, columns: Columns) -> Array:
        """Sum values * columns over rows, giving (..., columns, q)."""
        if columns is self.local and len(columns) == 1:
            return self._totals(self._shrunk(values))[..., None, :]
        if self.pairs is not None and self.n_equations > _FEW_EQUATIONS:
            return densified(cross(columns, self._sparse_spread(values)))
        return _summed(self._spread(values), columns).swapaxes(-1, -2)

    def pull(self, values: Array) -> Array:
        """Return Z'values, summed over rows: (..., equations, n) to (..., coefficients)."""
        batch = values.shape[:-2]
        parts = [
            self.by_equation(values, self.local).reshape(*batch, len(self.local) * self.n_equations)
        ]
        if self.attributes is not None:
            flat = self.attributes.reshape(len(self.attributes), -1)
            parts.append(values.reshape(*batch, -1) @ flat.T)
        parts += [_summed(part.along(values), part.columns) for part in self.shared]
        return np.concatenate(parts, axis=-1)

    def pull_columns(self, values: Array) -> Columns:
        """Return Z'values for each row, keeping X sparse: (equations, n) to (coefficients, n)."""
        if self.pairs is not None and len(self.local) == 1 and self.n_equations > _FEW_EQUATIONS:
            parts: list[Columns] = [self._sparse_spread(self._shrunk(values))]
        else:
            parts = [products(self.local, self._spread(values))]
        if self.attributes is not None:
            parts.append(np.einsum("jn,ajn->an", values, self.attributes))
        return stack(parts + [part.columns * part.along(values) for part in self.shared])

    def pull_rows(self, values: Array) -> Array:
        """Return Z'values for each row: (..., equations, n) to (..., coefficients, n)."""
        if values.ndim > 2:
            return np.stack([self.pull_rows(one) for one in values])
        return np.asarray(self.pull_columns(values))

    def dense(self) -> Array:
        """Return Z itself, (q, coefficients, n)."""
        q = self.n_equations
        return self.pull_rows(np.broadcast_to(np.eye(q)[:, :, None], (q, q, self.local.shape[1])))

    def _local_by(self, values: Array, columns: Columns) -> Matrix:
        """Sum local * values[j] * columns over rows, giving (m q, columns)."""
        if len(self.local) == 1:
            return self.by_equation(self._shrunk(values), columns).T
        return cross(products(self.local, self._spread(values)), columns)

    def _local_pieces(self, rows: RowInformation) -> tuple[Matrix, Matrix | None, Matrix | None]:
        local, q = self.local, self.n_equations
        if not len(local):
            return np.empty((0, 0)), None, None
        if isinstance(local, np.ndarray) and len(local) >= max(q, _MANY_COLUMNS):
            return self._pieces_by_entry(local, rows)
        band = None if rows.band is None else self._local_by(rows.band, local)
        outer = None
        if rows.left is not None and rows.right is not None:
            left = products(local, rows.left)
            right = left if rows.right is rows.left else products(local, rows.right)
            outer = rows.sign * cross(left, right)
        return self._local_by(rows.diagonal, local), band, outer

    def _pieces_by_entry(
        self, local: Array, rows: RowInformation
    ) -> tuple[Matrix, Matrix | None, Matrix | None]:
        """Take a Gram matrix for each entry of W, which halves the work if there are few."""
        m, q = len(local), self.n_equations
        entries = [self._spread(rows.diagonal)]
        if rows.band is not None:
            entries.append(self._spread(rows.band))
        before, after = np.nonzero(ones_above(q, 1))
        if rows.left is not None and rows.right is not None:
            entries.append(rows.left[before] * rows.right[after])
        sums = grams(local, np.concatenate(entries))
        band = None if rows.band is None else sums[:, q : 2 * q].reshape(m * q, m)
        outer = None
        if rows.left is not None:
            outer = np.zeros((m * q, m * q))
            outer.reshape(m, q, m, q)[:, before, :, after] = rows.sign * sums[:, q:].swapaxes(0, 1)
        return sums[:, :q].reshape(m * q, m), band, outer

    def information(
        self, rows: RowInformation, weights: Array | None, score: Array | None
    ) -> InformationParts:
        """Return Z'WZ, less the bend of eta times `score`, which is already weighted."""
        rows = rows.weighted(weights)
        q, n, size = self.n_equations, self.local.shape[1], len(self.local) * self.n_equations
        border: list[tuple[Matrix, int, int]] = []
        corner: list[tuple[Matrix, int, int]] = []
        stop = first = 0 if self.attributes is None else len(self.attributes)
        if self.attributes is not None:
            weighed = rows.times(self.attributes)
            border.append((_summed(weighed, self.local).T.reshape(size, first), 0, 0))
            corner.append((self.attributes.reshape(first, -1) @ weighed.reshape(first, -1).T, 0, 0))
        for index, part in enumerate(self.shared):
            start, stop = stop, stop + len(part.columns)
            weighed = rows.times(np.ones(n) if part.direction is None else part.direction)
            if score is not None and part.bend is not None:
                weighed -= score * part.bend
            with_local = self._local_by(weighed, part.columns)
            if score is not None and part.scored:
                bend = self.by_equation(self._shrunk(score), part.columns).T
                with_local = with_local - _laid_out([(bend, size - q, 0)], with_local.shape)
            border.append((with_local, 0, start))
            if self.attributes is not None:
                along = (self.attributes * weighed).sum(axis=1)
                corner.append((cross(along, part.columns), 0, start))
            row = first
            for earlier in self.shared[:index]:
                piece = cross(earlier.columns, part.columns * earlier.along(weighed))
                corner.append((piece, row, start))
                row += len(earlier.columns)
            corner.append((gram(part.columns, part.along(weighed)), start, start))
        return InformationParts(
            *self._local_pieces(rows),
            _laid_out(border, (size, stop)),
            _laid_out(corner, (stop, stop)),
        )
