"""Find aliased columns, and a well-conditioned basis to fit in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.information import Covariance, DenseInformation
from catglm.core.predictor.columns import (
    Columns,
    MixedColumns,
    cross,
    dense_part,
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
from catglm.core.rows import Rows, RowSource, block_slices
from catglm.messages import FitError

# A column is aliased if what earlier ones leave of it is this small beside its spread, or is
# within rounding of its magnitude.
_SPREAD_TOLERANCE = 1e-9
_ROUNDING_TOLERANCE = 1e-13
_SINGLE_TOLERANCE = 3e-7
# Columns that are not dense are judged by their Gram matrix, so this bounds a squared remainder.
_GRAM_TOLERANCE = 1e-11
_COMPLEX_STEP = 1e-100
# A column that hardly varies has this share of its value as its size.
_CONSTANT_SHARE = 1e-3
_SAMPLE_ROWS, _SHARE = 500, 16
_MODERATE = 1e4
_WIDEST = 256


def _gram(share: int, rows: Rows) -> tuple[Array, Array]:
    """Return the Gram matrix of [1, x] on one row in `share`, and its diagonal on all the rows."""
    x = dense_part(rows.x)
    some = x[:, : len(rows) // share]
    gram = np.empty((len(x) + 1,) * 2)
    gram[0, 0], gram[1:, 1:] = some.shape[1], some @ some.T
    gram[0, 1:] = gram[1:, 0] = some.sum(axis=1)
    if share == 1:
        return gram, gram.diagonal()
    return gram, np.append(len(rows), x[:, None] @ x[:, :, None])


def _is_well_conditioned(source: RowSource, width: int) -> bool:
    """Tell whether raw columns are of moderate size and far from collinear.

    More rows only add to a Gram matrix, so a share of them is often proof enough.
    """
    for share in (_SHARE, 1) if len(source) > _SHARE * _SAMPLE_ROWS else (1,):
        gram, squares = source.total(partial(_gram, share), width)
        if (
            not 1 / _MODERATE
            < squares.min() / len(source)
            <= squares.max() / len(source)
            < _MODERATE
        ):
            return False
        inverse = DenseInformation(gram).inverse()
        if inverse is not None and (inverse.variances() * squares).max() < _MODERATE:
            return True
    return False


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
        R of [1, dense columns - center], or None if all are dense and need no care.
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
    def of(cls, source: RowSource, n_columns: int) -> ColumnSummary:
        """Summarize in one pass, or more if the columns are mixed or badly conditioned."""
        x = source.thinned(_SAMPLE_ROWS).x
        dense, sizes = np.arange(n_columns), None
        width = min(len(dense_part(x)), _WIDEST)
        if isinstance(x, MixedColumns):
            dense, sizes = x.positions[0], np.ones(n_columns)
            largest = source.total(
                lambda rows: magnitudes(rows.x), width, lambda a, b: np.fmax(a, b)
            )
            sizes[x.positions[1]] = np.where(largest > 0, largest, 1.0)
        elif _is_well_conditioned(source, width):
            return cls(source, n_columns, dense)
        center = _typical_row(dense_part(x))
        triangle = source.total(partial(_block_triangle, center), 4 * width, merge_triangles)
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

        def gram(rows: Rows) -> sparse.csr_array:
            x = stack([np.ones((1, len(rows))), rows.x[positions]])
            assert isinstance(x, MixedColumns)
            x = x.rescaled(whiten @ (x.dense - center[:, None]), factors)
            return cross(x, x)

        total = SparseInformation(self.source.total(gram, min(len(dense), _WIDEST)))
        relations = total.null_space(_GRAM_TOLERANCE).toarray().T
        # Undo the whitening, which mixes columns, but leave each of unit size.
        sizes = np.append(1.0, self.sizes[positions])
        sizes[is_dense] = np.hypot.reduce(triangle, axis=0)
        relations[:, is_dense] = relations[:, is_dense] @ whiten * sizes[is_dense]
        return {
            int(positions[column - 1]): self._uncentered(relation / sizes, positions)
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
        return Basis(predictor, every_center, _Transform(self.dense, transform, factors))


class _Transform(NamedTuple):
    """A matrix (p, p): a lower `triangle` among the `dense` columns, and `factors` elsewhere."""

    dense: Array
    triangle: Array
    factors: Array

    def inverse(self) -> _Transform:
        triangle = linalg.solve_triangular(self.triangle, np.eye(len(self.dense)), lower=True)
        return _Transform(self.dense, triangle, 1 / self.factors)

    def after(self, slopes: Array, span: slice) -> Array:
        """Multiply slopes (..., span) by their rows of the matrix, giving (..., p)."""
        own = slice(*np.searchsorted(self.dense, (span.start, span.stop)))
        if len(self.dense) == len(self.factors):
            return slopes @ self.triangle[own]
        result = np.zeros((*slopes.shape[:-1], len(self.factors)), slopes.dtype)
        result[..., span] = slopes * self.factors[span]
        result[..., self.dense] = slopes[..., self.dense[own] - span.start] @ self.triangle[own]
        return result


@dataclass(frozen=True, eq=False)
class Basis(Coordinates):
    """Working columns ``transform @ (x - center)``, and the map between the two parameter sets."""

    predictor: Predictor
    center: Array
    transform: _Transform

    def apply(self, rows: Rows) -> Rows:
        """Return the rows with working columns."""
        dense, triangle, factors = self.transform
        x: Columns
        if isinstance(rows.x, MixedColumns):
            whitened = triangle @ (rows.x.dense - self.center[dense, None])
            x = rows.x.rescaled(whitened, factors[rows.x.positions[1]])
        elif len(dense) == len(factors):
            x = triangle @ (rows.x - self.center[:, None])
        else:
            x = rows.x * factors[:, None]
            x[dense] = triangle @ (rows.x[dense] - self.center[dense, None])
        return replace(rows, x=x)

    def _convert(self, params: Array, transform: _Transform, center: Array) -> Array:
        """Restate coefficients of ``transform @ (x - center)`` as coefficients of x."""
        predictor = self.predictor
        old = self.predictor.split(params)
        local, stereotype, global_, scale = predictor.spans.values()
        from_global = transform.after(old.global_, global_)
        from_stereotype = transform.after(old.stereotype, stereotype)
        from_local = transform.after(old.local.swapaxes(-1, -2), local) if local.stop else None
        local_slopes = old.local if from_local is None else from_local[..., local].swapaxes(-1, -2)
        local_slopes = local_slopes + from_global[..., local, None]
        scale_slopes = transform.after(old.scale, scale)[..., scale]
        shift = (from_global[..., global_] @ center[global_])[..., None]
        if predictor.has("stereotype"):
            local_slopes = (
                local_slopes + from_stereotype[..., local, None] * old.scores()[..., None, :]
            )
            shift = (
                shift
                + (from_stereotype[..., stereotype] @ center[stereotype])[..., None] * old.scores()
            )
        shift = shift + center[local] @ local_slopes
        stretch = np.exp(scale_slopes @ center[scale])[..., None]
        return old._replace(
            intercepts=stretch * (old.intercepts - predictor.sign * predictor.structured(shift)),
            attributes=stretch * old.attributes,
            global_=stretch * from_global[..., global_],
            local=stretch[..., None] * local_slopes,
            stereotype=stretch * from_stereotype[..., stereotype],
            scale=scale_slopes,
        ).flat()

    def to_public(self, params: Array) -> Array:
        """Return the parameters of the user's columns."""
        return self._convert(params, self.transform, self.center)

    def check_representable(self, params: Array) -> None:
        """Refuse working parameters whose public values, or their variances, would overflow."""
        slopes = self.predictor.split(params).scale
        exponent = self.transform.after(slopes, self.predictor.spans["scale"]) @ self.center
        if abs(exponent) > 320:
            raise FitError(
                "The other coefficients refer to the point where every scale term is 0, and that"
                f" is so far from the data that they would be about exp({exponent:.0f}). Center the"
                " scale terms, as in scale='center(year)'."
            )

    def to_working(self, params: Array) -> Array:
        """Return the parameters of the working columns."""
        dense, _, factors = self.transform
        unchanged = _Transform(dense, np.eye(len(dense)), np.ones_like(factors))
        # Two stages, because undoing the centre in whitened units would lose digits.
        centered = self._convert(params, unchanged, -self.center)
        return self._convert(centered, self.transform.inverse(), np.zeros_like(self.center))

    def _pushed(self, params: Array, directions: Array) -> Array:
        """Map directions (r, k). Where the map is not linear, a complex step is exact."""
        if self.predictor.linear:
            return self.to_public(directions)
        size = np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-100)
        moved = params + 1j * _COMPLEX_STEP * (directions / size)
        return self.to_public(moved).imag * (size / _COMPLEX_STEP)

    def push(self, params: Array, directions: Array) -> Array:
        pushed = np.empty(directions.shape)
        for part in block_slices(directions.shape[1], 8 * len(params)) if directions.size else ():
            pushed[:, part] = self._pushed(params, directions[:, part].T).T
        return pushed

    def units(self, params: Array) -> Array:
        squares = np.zeros(len(params))
        for part in block_slices(len(params), 8 * len(params)):
            directions = np.eye(part.stop - part.start, len(params), part.start)
            squares += (self._pushed(params, directions) ** 2).sum(axis=0)
        return np.sqrt(squares)

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        """Map a working covariance to the public parameters."""
        factor = self.push(params, covariance.factor)
        if covariance.diagonal is None or covariance.band is None:
            return Covariance(factor)
        stretch = self.push(params, np.eye(len(params), 1))[0, 0]
        return Covariance(factor, covariance.diagonal / stretch**2, covariance.band / stretch**2)
