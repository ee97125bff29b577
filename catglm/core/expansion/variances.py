"""The variance of each value on each row, by the delta method, from the pieces' covariances."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from catglm.core import Array
from catglm.core.expansion.arithmetic import Expansion
from catglm.core.expansion.pieces import (
    FEW_EQUATIONS,
    Local,
    Piece,
    Running,
    Shared,
    merged,
    pick,
    span,
)
from catglm.core.information import Covariance
from catglm.core.predictor.columns import Columns, MixedColumns, squared

# A variance this far below the squares that it is summed from has lost too many digits.
_CANCELLED = 1e-9
_SMALLEST_MULTIPLIER = 1e-300


class Propagation:
    """A covariance of the parameters, read only where a derivative needs it."""

    def __init__(self, covariance: Covariance) -> None:
        self.covariance = covariance
        self.factor = covariance.factor
        self.n_banded = 0 if covariance.diagonal is None else len(covariance.diagonal)
        self.diagonal = covariance.variances()
        self._cells: dict[int, tuple[sparse.csr_array, Array]] = {}

    @cached_property
    def _reach(self) -> Array:
        """For each parameter, the last that it or an earlier one is correlated with."""
        size = len(self.factor)
        reach = np.maximum(np.arange(size), self.n_banded - 1)
        used = self.factor != 0
        used = used[:, used.any(axis=0)]
        np.maximum.at(reach, used.argmax(axis=0), size - 1 - used[::-1].argmax(axis=0))
        return np.maximum.accumulate(reach)

    @cached_property
    def _band(self) -> tuple[Array, Array]:
        return lapack.dpttrf(self.covariance.diagonal, self.covariance.band)[:2]

    @cached_property
    def _decay(self) -> tuple[Array, Array, Array]:
        """The banded part's diagonal, and the sign and log of the running product of its ratios."""
        steps = np.append(1.0, -self._band[1])
        own = replace(self.covariance, factor=self.factor[: self.n_banded, :0]).variances()
        logs = np.log(np.maximum(np.abs(steps), _SMALLEST_MULTIPLIER))
        return own, np.cumprod(np.where(steps < 0, -1.0, 1.0)), np.cumsum(logs)

    def entries(self, left: Array, right: Array) -> Array:
        """Return the covariances of parameters (..., a) with parameters (..., b), (..., a, b)."""
        block = self.factor[left] @ self.factor[right].swapaxes(-1, -2)
        if self.n_banded:
            own, signs, logs = self._decay
            first = np.minimum(left[..., None], right[..., None, :])
            last = np.maximum(left[..., None], right[..., None, :])
            inside = last < self.n_banded
            first, last = first[inside], last[inside]
            block[inside] += (
                own[last] * signs[first] * signs[last] * np.exp(logs[last] - logs[first])
            )
        return block

    def times(self, targets: Array, positions: Array, columns: Columns) -> Array:
        """Return the covariance of some parameters with each row's combination, (targets, n)."""
        if len(positions) <= self.factor.shape[1] + 1:
            return self.entries(targets, positions) @ columns
        product = self.factor[targets] @ (self.factor[positions].T @ columns)
        if (banded := targets < self.n_banded).any():
            combinations = _scattered(positions, columns, len(self.factor))[: self.n_banded]
            product[banded] += lapack.dpttrs(*self._band, combinations)[0][targets[banded]]
        return product

    def variances(self, expansion: Expansion) -> Array:
        """Return the variance of every value, (m, n)."""
        variances, sizes = np.zeros((2, *expansion.values.shape))
        for first, second in self._correlated(_sparse_apart(expansion.pieces)):
            at, covariances = self._between(first, second)
            variances[span(at)] += covariances if first is second else 2 * covariances
        for piece in expansion.pieces:
            sizes[span(piece.at)] += self._size(piece)
        doubtful = variances < _CANCELLED * sizes
        # Each round redoes one value of each row that still has one in doubt.
        while len(rows := np.flatnonzero(doubtful.any(axis=0))):
            at = doubtful[:, rows].argmax(axis=0)
            variances[at, rows] = self._exact(expansion, at, rows)
            doubtful[at, rows] = False
        return variances

    def _exact(self, expansion: Expansion, at: Array, rows: Array) -> Array:
        """Return the variance of one value in each of some rows, as a sum of squares."""
        chosen = np.zeros((1, *expansion.values.shape))
        chosen[0, at, rows] = 1.0
        size, n = len(self.factor), expansion.values.shape[1]
        gradients = np.zeros((size, len(rows)))
        for piece in expansion.weighted_sum(chosen).pieces:
            assert isinstance(piece, Shared)
            direction, columns = (
                np.asarray(part[:, rows if part.shape[1] == n else [0]])
                for part in (piece.direction, piece.columns)
            )
            gradients += _scattered(piece.positions, direction * columns, size)
        return np.square(self.covariance.project(gradients.T)).sum(axis=1)

    def _size(self, piece: Piece) -> Array:
        """Return the variance that a piece would have if no parameters were correlated."""
        if isinstance(piece, Running):
            return piece.direction**2 * piece.accumulated(self._size(piece.inner))
        assert isinstance(piece, Shared | Local)
        return piece.direction**2 * (self.diagonal[piece.positions] @ squared(piece.columns))

    def _correlated(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Piece]]:
        """Yield each pair of pieces that share values and have correlated parameters."""
        first = np.array([piece.parameters.min() for piece in pieces])
        last = self._reach[[piece.parameters.max() for piece in pieces]]
        start, stop = (np.array([piece.at[end] for piece in pieces]) for end in (0, -1))
        near = (first[:, None] <= last) & (start[:, None] <= stop)
        for i, j in zip(*np.triu(near & near.T).nonzero()):
            yield pieces[i], pieces[j]

    def _between(self, first: Piece, second: Piece) -> tuple[Array, Array]:
        """Return the values that two pieces share, and their covariance there."""
        first, second = sorted((first, second), key=_simplicity)
        at, own, other = np.intersect1d(first.at, second.at, True, True)
        direction = pick(first.direction, own)
        if isinstance(second, Shared) and isinstance(second.columns, MixedColumns):
            assert isinstance(first, Shared)
            return at, direction * pick(second.direction, other) * self._sparse_pair(first, second)
        if isinstance(first, Shared):
            moves = self.times(second.parameters, first.positions, first.columns)
            return at, direction * pick(second.along(moves), other)
        direction = direction * pick(second.direction, other)
        if isinstance(first, Running):
            assert isinstance(second, Running)
            return at, direction * self._running_pair(first, second)
        assert isinstance(first, Local)
        if isinstance(second, Running):
            return at, direction * self._with_earlier(first, second.inner, 0)
        assert isinstance(second, Local)
        blocks = self.entries(first.positions[own], second.positions[other])
        products = blocks @ np.asarray(second.columns)
        return at, direction * np.einsum("lcn,cn->ln", products, np.asarray(first.columns))

    def _sparse_pair(self, first: Shared, second: Shared) -> Array:
        """Covary two pieces' columns without making them dense."""
        columns = first.columns
        if first is second and isinstance(columns, MixedColumns) and _has_few_cells(columns):
            cells = columns.entries.toarray()
            return np.einsum(
                "gn,gn->n", self._of_cells(first.positions, columns.contrast) @ cells, cells
            )
        if self.n_banded:
            moves = self.times(second.positions, first.positions, first.columns)
            return np.einsum("cn,cn->n", moves, np.asarray(second.columns))
        left = self.factor[first.positions].T @ first.columns
        right = left if first is second else self.factor[second.positions].T @ second.columns
        return np.einsum("rn,rn->n", left, right)

    def _of_cells(self, positions: Array, contrast: sparse.csr_array) -> Array:
        """Return the covariance of the combinations that a contrast's columns are."""
        # Every block of rows has the same contrast. Holding it keeps its id from being reused.
        if id(contrast) not in self._cells:
            root = self.covariance.project(
                _scattered(positions, contrast.toarray(), len(self.factor)).T
            )
            self._cells[id(contrast)] = contrast, root @ root.T
        return self._cells[id(contrast)][1]

    def _with_earlier(self, piece: Local, inner: Local, gap: int) -> Array:
        """Covary each value's columns with the sum of `inner` up to `gap` values before it."""
        own, others = (np.tile(part.at, len(part.columns)) for part in (piece, inner))
        block = self.entries(piece.parameters, inner.parameters) * (others <= own[:, None] - gap)
        return piece.by_value(block @ inner.products(inner.direction))

    def _running_pair(self, first: Running, second: Running) -> Array:
        def one_way(later: Running, earlier: Running, gap: int) -> Array:
            covariances = self._with_earlier(later.inner, earlier.inner, gap)
            return later.accumulated(later.inner.direction * covariances)

        return one_way(first, second, 0) + one_way(second, first, 1)


def _simplicity(piece: Piece) -> tuple[int, int]:
    return (Shared, Local, Running).index(type(piece)), -len(piece.parameters)


def _has_few_cells(columns: MixedColumns) -> bool:
    return not len(columns.dense) and 2 * columns.entries.shape[0] < len(columns)


def _sparse_apart(pieces: Sequence[Piece]) -> list[Piece]:
    """Split the local pieces that have a wide factor in a few equations."""

    def is_wide(piece: Piece) -> TypeGuard[Local]:
        few = len(piece.at) <= FEW_EQUATIONS
        return few and isinstance(piece, Local) and isinstance(piece.columns, MixedColumns)

    return merged(
        part for piece in pieces for part in (piece.split() if is_wide(piece) else [piece])
    )


def _scattered(positions: Array, columns: Columns, size: int) -> Array:
    """Add up columns (c, n) by their parameters, giving (size, n)."""
    count = len(positions)
    adding = sparse.csc_array((np.ones(count), positions, np.arange(count + 1)), (size, count))
    return adding @ np.asarray(columns)
