"""X transposed, (p, n): a plain array, or dense columns mixed with indexed and sparse ones.

Both kinds take the same operators, so most code need not know which it has: ``b @ x``, ``x @ s``,
``x * weights``, ``x[columns]`` and ``x[:, rows]``. The functions here cover the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.sparse import csc_array, csr_array

from catglm.core import Array

Matrix: TypeAlias = Array | sparse.sparray

# BLAS is slow on the Gram matrix of this few columns, so several are best taken together.
_MOST_PAIRED = 40
_PRODUCTS_AT_ONCE = 2**20
_LOCKED_RESULTS, _LONG_SUM = 500, 8192


@dataclass(frozen=True, eq=False)
class MixedColumns:
    """Columns of which some are stored only where they are not zero.

    Attributes
    ----------
    is_dense : ndarray of bool (p,)
    dense : ndarray (dense columns, n)
    entries : sparse array (cells, n), compressed by observation
        A factor has a cell for each level, and one entry on each row.
    contrast : sparse array (other columns, cells), optional
        The other columns are ``contrast @ entries``, or else `entries` itself.
    """

    is_dense: Array
    dense: Array
    entries: csc_array
    contrast: csr_array | None = None

    # Makes numpy leave ``array @ columns`` and ``array * columns`` to this class.
    __array_priority__ = 100.0

    def __post_init__(self) -> None:
        # Multiples share their indices, so scipy must never have cause to sort those in place.
        if not self.entries.has_canonical_format:
            vars(self)["entries"] = self.entries.copy()
            self.entries.sum_duplicates()

    @classmethod
    def sparse(cls, entries: Matrix, contrast: csr_array | None = None) -> MixedColumns:
        """Hold a sparse matrix (cells, n)."""
        size = (entries if contrast is None else contrast).shape[0]
        dense = np.empty((0, entries.shape[1]))
        return cls(np.zeros(size, bool), dense, csc_array(entries, dtype=float), contrast)

    @classmethod
    def indexed(cls, codes: Array, values: Array, contrast: csr_array) -> MixedColumns:
        """Hold ``contrast[:, codes] * values`` with one index for each row."""
        index = np.int32 if max(len(codes), contrast.shape[1]) < 2**31 else np.intp
        layout = (values, codes.astype(index), np.arange(len(codes) + 1, dtype=index))
        entries = csc_array(layout, shape=(contrast.shape[1], len(codes)))
        if np.bincount(contrast.indices).max(initial=0) <= 1:
            return cls.sparse(contrast.tocsc() @ entries)  # No more entries, and one step fewer.
        return cls.sparse(entries, contrast)

    def __len__(self) -> int:
        return len(self.is_dense)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of columns and of observations."""
        return len(self), self.dense.shape[1]

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """Where the dense columns stand, and where the others do."""
        return np.flatnonzero(self.is_dense), np.flatnonzero(~self.is_dense)

    def coded(self, by_cell: Matrix) -> Matrix:
        """Turn values for each cell into values for each column that is not dense."""
        return by_cell if self.contrast is None else self.contrast @ by_cell

    def _interleaved(self, dense: Array, others: Array) -> Array:
        result = np.empty((len(self), *dense.shape[1:]), np.result_type(dense, others))
        result[self.positions[0]], result[self.positions[1]] = dense, others
        return result

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._interleaved(self.dense, densified(self.coded(self.entries)))

    def others_times(self, values: Array) -> Array:
        """Return ``x @ values`` for the columns that are not dense."""
        return self.coded(self.entries @ values)

    def __matmul__(self, values: Array) -> Array:
        return self._interleaved(self.dense @ values, self.others_times(values))

    def __rmatmul__(self, coefficients: Array) -> Array:
        others = coefficients[..., self.positions[1]].T
        by_cell = others if self.contrast is None else self.contrast.T @ others
        return coefficients[..., self.positions[0]] @ self.dense + (self.entries.T @ by_cell).T

    def weighted_entries(self, weights: Array | float) -> csc_array:
        """Return the entries, each multiplied by its row's weight."""
        old = self.entries
        factors = np.repeat(np.broadcast_to(weights, old.shape[1]), np.diff(old.indptr))
        return csc_array((old.data * factors, old.indices, old.indptr), shape=old.shape)

    def __mul__(self, weights: Array | float) -> MixedColumns:
        return replace(self, dense=self.dense * weights, entries=self.weighted_entries(weights))

    __rmul__ = __mul__

    def __neg__(self) -> MixedColumns:
        return self * -1.0

    def __getitem__(self, index: Any) -> Columns:
        if isinstance(index, tuple):
            return replace(self, dense=self.dense[:, index[1]], entries=self.entries[:, index[1]])
        chosen = np.arange(len(self))[index]
        if not chosen.ndim:
            return np.asarray(self[chosen[None]])[0]
        if np.array_equal(chosen, np.arange(len(self))):
            return self
        is_dense = self.is_dense[chosen]
        dense = self.dense[np.searchsorted(self.positions[0], chosen[is_dense])]
        if is_dense.all():
            return dense
        others = np.searchsorted(self.positions[1], chosen[~is_dense])
        if self.contrast is None:
            return MixedColumns(is_dense, dense, self.entries[others])
        return MixedColumns(is_dense, dense, self.entries, self.contrast[others])

    def take(self, index: Array, axis: int) -> Columns:
        """Select columns (axis 0) or observations, as an array does."""
        return self[:, index] if axis else self[index]

    def rescaled(self, dense: Array, factors: Array) -> MixedColumns:
        """Replace the dense columns, and multiply each of the others by its factor."""
        if self.contrast is not None:
            return replace(self, dense=dense, contrast=sparse.diags_array(factors) @ self.contrast)
        old = self.entries
        layout = (old.data * factors.take(old.indices), old.indices, old.indptr)
        return replace(self, dense=dense, entries=csc_array(layout, shape=old.shape))


Columns = Array | MixedColumns


def densified(matrix: Matrix) -> Array:
    """Return a plain array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _mixed(x: Columns) -> MixedColumns:
    if isinstance(x, MixedColumns):
        return x
    return MixedColumns(np.ones(len(x), bool), x, csc_array((0, x.shape[1])))


def dense_part(x: Columns) -> Array:
    """Return the columns that are stored in full."""
    return x.dense if isinstance(x, MixedColumns) else x


def stored_width(x: Columns) -> int:
    """Count the numbers that are stored for an average row."""
    if isinstance(x, MixedColumns):
        return len(x.dense) + -(-x.entries.nnz // max(x.shape[1], 1))
    return len(x)


def stack(blocks: Sequence[Columns]) -> Columns:
    """Put blocks of columns one after another."""
    if len(blocks) == 1:
        return blocks[0]
    if not any(isinstance(block, MixedColumns) for block in blocks):
        return np.concatenate(blocks)
    held = [block for block in blocks if isinstance(block, MixedColumns)]
    contrast = None
    if any(block.contrast is not None for block in held):
        own = [block.coded(sparse.eye_array(block.entries.shape[0])) for block in held]
        contrast = sparse.block_diag(own, format="csr")
    entries = [block.entries for block in held]
    return MixedColumns(
        np.concatenate([_mixed(block).is_dense for block in blocks]),
        np.concatenate([dense_part(block) for block in blocks]),
        entries[0] if len(held) == 1 else sparse.vstack(entries, format="csc"),
        contrast,
    )


def join_rows(parts: Sequence[Any]) -> Any:
    """Join arrays, or columns with one layout, along the observations."""
    dense = np.concatenate([dense_part(part) for part in parts], axis=-1)
    if not isinstance(parts[0], MixedColumns):
        return dense
    entries = sparse.hstack([part.entries for part in parts], format="csc")
    return replace(parts[0], dense=dense, entries=entries)


@overload
def products(x: Array, values: Array) -> Array: ...
@overload
def products(x: Columns, values: Array) -> Columns: ...
def products(x: Columns, values: Array) -> Columns:
    """Multiply each column by each row of `values` (q, n), giving (p q, n) with q fastest."""
    q, n = values.shape
    if not isinstance(x, MixedColumns):
        return (x[:, None] * values).reshape(len(x) * q, n)
    old = x.entries
    data = old.data[:, None] * np.repeat(values.T, np.diff(old.indptr), axis=0)
    cells = old.indices[:, None] * np.intp(q) + np.arange(q)
    layout = (data.ravel(), cells.ravel(), old.indptr * np.intp(q))
    return MixedColumns(
        np.repeat(x.is_dense, q),
        products(x.dense, values),
        csc_array(layout, shape=(old.shape[0] * q, n)),
        None if x.contrast is None else sparse.kron(x.contrast, sparse.eye_array(q), format="csr"),
    )


def placed(pieces: Sequence[tuple[Matrix, Array, Array]], shape: tuple[int, int]) -> Matrix:
    """Sum matrices into a sparse one. Each comes with the rows and the columns that it goes to."""
    found = [(triplets(piece), rows, columns) for piece, rows, columns in pieces]
    data, row, column = (
        np.concatenate(part)
        for part in zip(*((d, rows[i], columns[j]) for (d, i, j), rows, columns in found))
    )
    return sparse.coo_array((data, (row, column)), shape=shape)


def triplets(matrix: Matrix) -> tuple[Array, Array, Array]:
    """List a matrix's entries: their values, rows and columns."""
    if isinstance(matrix, np.ndarray):
        row, column = np.indices(matrix.shape, np.dtype(np.int32)).reshape(2, -1)
        return matrix.ravel(), row, column
    entries = matrix.tocoo()
    return entries.data, entries.row, entries.col


def _joined(first: MixedColumns, second: MixedColumns, *dense: Array) -> Matrix:
    """Complete a product of mixed columns, given the three corners that have dense columns."""
    both = second.coded(first.coded(first.entries.tocsr() @ second.entries.T).T).T
    places = itertools.product(first.positions, second.positions)
    pieces = [(piece, *place) for piece, place in zip([*dense, both], places)]
    return placed(pieces, (len(first), len(second)))


def inner(first: Array, second: Array) -> Array:
    """Return ``first @ second.T`` for matrices, and let other threads run meanwhile.

    numpy keeps the interpreter's lock for a product with few results, however long its sums. So
    long rows are cut into enough pieces to make many results.
    """
    n, count = first.shape[1], _LOCKED_RESULTS // max(len(first) * len(second), 1) + 1
    if count == 1 or n < _LONG_SUM:
        return first @ second.T
    end = n - n % count
    left, right = (x[:, :end].reshape(len(x), count, end // count) for x in (first, second))
    pieces = left.swapaxes(0, 1) @ right.transpose(1, 2, 0)
    return pieces.sum(axis=0) + first[:, end:] @ second[:, end:].T


def cross(first: Columns, second: Columns) -> Matrix:
    """Return ``first @ second.T``, which is sparse if both are mixed."""
    if not isinstance(second, MixedColumns):
        return first @ second.T if isinstance(first, MixedColumns) else inner(first, second)
    if not isinstance(first, MixedColumns):
        return (second @ first.T).T
    below = first.others_times(second.dense.T)
    above = (below if first is second else second.others_times(first.dense.T)).T
    return _joined(first, second, first.dense @ second.dense.T, above, below)


def gram(x: Columns, weights: Array) -> Matrix:
    """Return ``(x * weights) @ x.T``."""
    if isinstance(x, MixedColumns):
        weighted = replace(x, entries=x.weighted_entries(weights))
        below = weighted.others_times(x.dense.T)
        return _joined(x, weighted, gram(x.dense, weights), below.T, below)
    sign = 1.0 if weights.min(initial=0.0) >= 0 else -1.0
    if sign < 0 and not weights.max() <= 0:
        return cross(x, x * weights)
    rooted = x * np.sqrt(np.abs(weights))
    return sign * inner(rooted, rooted)  # BLAS computes only a triangle of such a product.


def grams(x: Array, weights: Array) -> Array:
    """Return a Gram matrix for each row of weights (s, n), as (p, s, p)."""
    p, n = x.shape
    if p > _MOST_PAIRED:
        return np.stack([gram(x[:, w != 0], w[w != 0]) for w in weights], axis=1)
    # Pairing each column with the next p // 2, round a circle, forms each product just once.
    shifted = sliding_window_view(np.concatenate([x, x[: p // 2]]), p, axis=0).swapaxes(1, 2)
    sums = np.zeros((len(shifted) * p, len(weights)))
    step = _PRODUCTS_AT_ONCE // len(sums)
    for start in range(0, n, step):
        rows = slice(start, start + step)
        pairs = np.multiply(shifted[..., rows], x[:, rows], order="C")
        sums += pairs.reshape(len(sums), -1) @ weights[:, rows].T
    distance, first = np.divmod(np.arange(len(sums)), p)
    result = np.empty((p, len(weights), p))
    result[first, :, (first + distance) % p] = result[(first + distance) % p, :, first] = sums
    return result


def combined(weights: csr_array, x: Columns) -> csr_array:
    """Return ``weights @ x`` as a sparse matrix, at the cost of only the products that occur."""
    if not isinstance(x, MixedColumns):
        return csr_array(weights @ x)
    on_dense, on_others = (weights[:, positions] for positions in x.positions)
    used = np.flatnonzero(np.diff(on_dense.indptr))
    spread = sparse.eye_array(weights.shape[0], format="csc")[:, used]
    by_cell = on_others if x.contrast is None else on_others @ x.contrast
    return by_cell @ x.entries + spread @ csr_array(on_dense[used].toarray() @ x.dense)


def magnitudes(x: Columns) -> Array:
    """Return the largest absolute value in each column that is not dense."""
    x = _mixed(x)
    by_cell = np.zeros(x.entries.shape[0])
    np.maximum.at(by_cell, x.entries.indices, np.abs(x.entries.data))
    if x.contrast is None:
        return by_cell
    return abs(x.contrast * by_cell).max(axis=1).toarray().ravel()


def squared(x: Columns) -> Columns:
    """Square every value."""
    if not isinstance(x, MixedColumns):
        return x * x
    # A row has at most one entry among the cells of a column, so there are no cross terms.
    contrast = None if x.contrast is None else x.contrast.power(2)
    return MixedColumns(x.is_dense, x.dense * x.dense, x.entries.power(2), contrast)


def moments(x: Columns, weights: Array | None = None) -> tuple[Array, Array]:
    """Return each column's weighted sum, and its weighted sum of squares."""
    weights = np.ones(x.shape[1]) if weights is None else weights
    return x @ weights, squared(x) @ weights


def equal(first: Columns, second: Columns) -> bool:
    """Tell whether columns with one layout hold the same values."""
    if isinstance(first, MixedColumns) and (first.entries != _mixed(second).entries).nnz:
        return False
    return np.array_equal(dense_part(first), dense_part(second))
