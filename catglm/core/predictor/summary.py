"""How the columns lie to one another: which are aliased, and what basis to fit them in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse

from catglm.core import Array
from catglm.core.information import DenseInformation
from catglm.core.predictor.basis import Basis, Transform
from catglm.core.predictor.columns import (
    Matrix,
    MixedColumns,
    dense_part,
    gram,
    magnitudes,
    stack,
)
from catglm.core.predictor.eta import Predictor
from catglm.core.predictor.geometry import (
    independent_columns,
    last_dependent,
    merge_triangles,
    triangle_of,
)
from catglm.core.predictor.sparse_information import SparseInformation
from catglm.core.rows import Rows, RowSource

# A column is aliased if what earlier ones leave of it is this small beside its spread, or is
# within rounding of its magnitude.
_SPREAD_TOLERANCE = 1e-9
_ROUNDING_TOLERANCE = 1e-13
_SINGLE_TOLERANCE = 3e-7
# Columns that are not dense are judged by their Gram matrix, so this bounds a squared remainder.
_GRAM_TOLERANCE = 1e-11
# A column that hardly varies has this share of its value as its size.
_CONSTANT_SHARE = 1e-3
_SAMPLE_ROWS, _SHARE = 500, 16
# Columns need no care if their mean squares and variance inflation are within this factor of 1.
# A scale column acts through exp(), so must be nearer its center.
_MODERATE, _MODERATE_FOR_SCALE = 1e4, 10.0
_WIDEST = 256
# A column with less weight than this in a relation has no part in it.
_NOISE = 1e-11
_LEAST_SQUARE = 1e-200


def _gram(center: Array | None, share: int, rows: Rows) -> tuple[Array, Array]:
    """Return the Gram matrix of [1, x] on one row in `share`, and its diagonal on all the rows."""
    x = dense_part(rows.x) if center is None else dense_part(rows.x) - center[:, None]
    some = x[:, : len(rows) // share]
    gram = np.empty((len(x) + 1,) * 2)
    gram[0, 0], gram[1:, 1:] = some.shape[1], some @ some.T
    gram[0, 1:] = gram[1:, 0] = some.sum(axis=1)
    if share == 1:
        return gram, gram.diagonal()
    return gram, np.append(len(rows), x[:, None] @ x[:, :, None])


def _sides(n_columns: int, n_scale: int) -> list[Array]:
    """Number [1, location columns], and [1, scale columns] if there are any, within [1, x]."""
    location = np.arange(1 + n_columns - n_scale)
    return [location, np.r_[0, len(location) : 1 + n_columns]] if n_scale else [location]


def _inflation(gram: Array, squares: Array, side: Array) -> float:
    """Return the largest variance inflation among some columns."""
    inverse = DenseInformation(gram[side[:, None], side]).inverse()
    return np.inf if inverse is None else (inverse.variances() * squares[side]).max()


def _need_no_care(source: RowSource, width: int, sides: list[Array]) -> bool:
    """Tell whether raw columns are of moderate size and far from collinear.

    More rows only add to a Gram matrix, so a share of them is often proof enough.
    """
    n = len(source)
    for share in (_SHARE, 1) if n > _SHARE * _SAMPLE_ROWS else (1,):
        gram, squares = source.total(partial(_gram, None, share), width)
        if not n / _MODERATE < squares.min() <= squares.max() < n * _MODERATE:
            return False
        # The scale's limit is for the columns themselves, not for the bound that a share gives.
        bounds = (_MODERATE, _MODERATE_FOR_SCALE * share)
        if all(_inflation(gram, squares, side) < most for side, most in zip(sides, bounds)):
            return True
    return False


def _triangle(source: RowSource, width: int, sides: list[Array], center: Array) -> Array:
    """Return R of [1, x - center], which need only be right within each side."""
    gram, squares = source.total(partial(_gram, center, 1), width)
    if squares.min() > _LEAST_SQUARE and all(
        _inflation(gram, squares, s) < _MODERATE for s in sides
    ):
        triangle = np.zeros_like(gram)
        for side in sides:
            triangle[side[:, None], side] = np.linalg.cholesky(gram[side[:, None], side]).T
        return triangle
    return source.total(partial(_block_triangle, center), 4 * width, merge_triangles)


def _typical_row(x: Array) -> Array:
    """Return a central row. Unlike a mean, it ignores outliers; unlike a median, it is real."""
    distance = np.abs(x - np.median(x, axis=1, keepdims=True))
    spread = np.maximum(distance.mean(axis=1, keepdims=True), 1e-300)
    return x[:, (distance / spread).sum(axis=0).argmin()]


def _rounding(x: Array) -> Array:
    """Return each column's rounding error, which is larger for measurements in single precision."""
    distinct = (np.diff(np.sort(x, axis=1), axis=1) != 0).sum(axis=1)
    with np.errstate(over="ignore"):
        single = (x == x.astype(np.float32)).all(axis=1) & (x != x.round()).any(axis=1)
    single &= distinct > min(100, 0.8 * x.shape[1])
    return np.where(single, _SINGLE_TOLERANCE, _ROUNDING_TOLERANCE) * np.median(np.abs(x), axis=1)


def _block_triangle(center: Array, rows: Rows) -> Array:
    centered = dense_part(rows.x) - center[:, None]
    return triangle_of(np.concatenate([np.ones((1, len(rows))), centered]).T)


def _whitener(columns: Array) -> Array:
    """Return the lower triangle that turns columns with this R into orthonormal ones."""
    return linalg.lapack.dtrtri(triangle_of(columns))[0].T if columns.size else np.eye(0)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """The geometry of the columns.

    Attributes
    ----------
    dense : ndarray
        The positions of the columns that are stored in full.
    triangle : ndarray, optional
        R of [1, dense columns - center] for the location and for the scale, or
        None if all are dense and need no care.
    sizes : ndarray (p,), optional
        If some columns are not dense, the largest magnitude in each of those, and 1 elsewhere.
    """

    source: RowSource
    n_columns: int
    dense: Array
    center: Array | None = None
    triangle: Array | None = None
    rounding: Array | None = None
    sizes: Array | None = None

    @classmethod
    def of(cls, source: RowSource, n_columns: int, n_scale: int = 0) -> ColumnSummary:
        """Summarize columns of which the last `n_scale` are the scale's."""
        x = source.thinned(_SAMPLE_ROWS).x
        dense = x.positions[0] if isinstance(x, MixedColumns) else np.arange(n_columns)
        width, sizes = min(len(dense), _WIDEST), None
        sides = _sides(len(dense), len(dense) - int(dense.searchsorted(n_columns - n_scale)))
        if isinstance(x, MixedColumns):
            largest = source.total(
                lambda rows: magnitudes(rows.x), width, lambda a, b: np.maximum(a, b)
            )
            sizes = np.ones(n_columns)
            sizes[x.positions[1]] = np.where(largest > 0, largest, 1.0)
        elif _need_no_care(source, width, sides):
            return cls(source, n_columns, dense)
        center = _typical_row(dense_part(x))
        triangle = _triangle(source, width, sides, center)
        triangle /= np.sqrt(len(source))
        return cls(source, n_columns, dense, center, triangle, _rounding(dense_part(x)), sizes)

    def _dense_among(self, columns: slice) -> Array:
        """Number those of `columns` that are dense, counting dense columns only."""
        return np.arange(*np.searchsorted(self.dense, columns.indices(self.n_columns)[:2]))

    def relations(self, columns: slice) -> dict[int, Array]:
        """Find those of `columns` that the intercept and the earlier ones determine.

        Each comes with weights on [1, x] whose sum is 0 on every row, in units of its own size.
        """
        if self.triangle is None or self.rounding is None:
            return {}
        own = self._dense_among(columns)
        centered = self.triangle[1:, 1 + own]
        tolerances = _SPREAD_TOLERANCE * np.hypot.reduce(centered, axis=0) + self.rounding[own]
        kept = own[independent_columns(centered, tolerances)]
        found = self._dense_relations(kept, np.setdiff1d(own, kept)) if len(kept) < len(own) else {}
        positions = np.arange(self.n_columns)[columns]
        if len(own) < len(positions):
            positions = np.union1d(np.setdiff1d(positions, self.dense), self.dense[kept])
            found |= self._mixed_relations(positions, kept)
        return found

    def _uncentered(self, weights: Array, positions: Array) -> Array:
        """Restate weights on [1, some centered columns] as weights on [1, x]."""
        relation = np.zeros(1 + self.n_columns)
        relation[np.append(0, 1 + positions)] = weights
        relation[0] -= relation[1 + self.dense] @ self.center
        return relation

    def _dense_relations(self, kept: Array, aliased: Array) -> dict[int, Array]:
        assert self.triangle is not None and self.center is not None
        basis, upper = np.linalg.qr(self.triangle[:, np.append(0, 1 + kept)])
        targets = self.triangle[:, 1 + aliased]
        slopes = linalg.solve_triangular(upper, basis.T @ targets).T
        sizes = np.hypot(np.hypot.reduce(targets, axis=0), _CONSTANT_SHARE * self.center[aliased])
        slopes *= np.abs(slopes) * np.hypot.reduce(upper, axis=0) > _NOISE * sizes[:, None]
        return {
            int(self.dense[column]): self._uncentered(
                np.append(-own, 1.0) / (size or 1.0), self.dense[np.append(kept, column)]
            )
            for column, own, size in zip(aliased, slopes, sizes)
        }

    def _mixed_relations(self, positions: Array, dense: Array) -> dict[int, Array]:
        """Find the relations among mixed columns, of which the `dense` are independent."""
        assert self.triangle is not None and self.center is not None and self.sizes is not None
        is_dense = np.append(True, np.isin(positions, self.dense))
        triangle = self.triangle[:, np.append(0, 1 + dense)]
        whiten, center = _whitener(triangle), np.append(0.0, self.center[dense])
        factors = 1 / self.sizes[positions[~is_dense[1:]]]

        def squares(rows: Rows) -> Matrix:
            x = stack([np.ones((1, len(rows))), rows.x[positions]])
            assert isinstance(x, MixedColumns)
            x = x.rescaled(whiten @ (x.dense - center[:, None]), factors)
            return gram(x, np.ones(len(rows)))

        width = min(len(dense), _WIDEST)
        total = SparseInformation(sparse.csr_array(self.source.total(squares, width)))
        relations = total.null_space(_GRAM_TOLERANCE).toarray().T
        # Undo the whitening, which mixes columns, but leave each of unit size.
        sizes = np.append(1.0, self.sizes[positions])
        sizes[is_dense] = np.hypot.reduce(triangle, axis=0)
        relations[:, is_dense] = relations[:, is_dense] @ whiten * sizes[is_dense]
        return {
            int(positions[column - 1]): self._uncentered(
                relation * (abs(relation) > _NOISE) / sizes, positions
            )
            for column, relation in last_dependent(relations, first=1).items()
        }

    def basis(self, predictor: Predictor, has_offset: bool) -> Basis | None:
        """Center and whiten the dense columns as far as the model allows, and scale the others."""
        if self.triangle is None or self.center is None:
            return None
        local, stereotype, global_, scale = map(self._dense_among, predictor.spans.values())
        # A column may be centred, or mixed with others, only if their coefficients can absorb it.
        free = predictor.constraint is None
        center = self.center.copy()
        if not free:
            center[local] = center[stereotype] = 0.0
        if has_offset:
            center[scale] = 0.0
        columns = self.triangle[:, 1:] + np.outer(self.triangle[:, 0], self.center - center)
        transform = np.zeros((len(center), len(center)))
        none = local[:0]
        for absorbing, own in (
            (none, local),
            (local, stereotype),
            (local if free else none, global_),
            (none, scale),
        ):
            if len(own):
                both = np.concatenate([absorbing, own])
                transform[np.ix_(own, both)] = _whitener(columns[:, both])[len(absorbing) :]
        every_center = np.zeros(self.n_columns)
        every_center[self.dense] = center
        factors = np.ones(self.n_columns) if self.sizes is None else 1 / self.sizes
        return Basis(predictor, every_center, Transform(self.dense, transform, factors))
