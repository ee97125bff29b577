"""Find aliased columns, and a well-conditioned basis to fit in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.information import Covariance, DenseInformation
from catglm.core.predictor.eta import Predictor
from catglm.core.rows import Rows, RowSource
from catglm.messages import FitError

# A column is aliased if what earlier ones leave of it is this small beside its spread, or is
# within rounding of its magnitude.
_SPREAD_TOLERANCE = 1e-9
_ROUNDING_TOLERANCE = 1e-13
_SINGLE_TOLERANCE = 3e-7
_COMPLEX_STEP = 1e-100


def _gram(rows: Rows) -> Array:
    gram = np.empty((len(rows.x) + 1,) * 2)
    gram[0, 0], gram[1:, 1:] = len(rows), rows.x @ rows.x.T
    gram[0, 1:] = gram[1:, 0] = rows.x.sum(axis=1)
    return gram


def _is_well_conditioned(gram: Array) -> bool:
    """Tell whether raw columns are of moderate size and far from collinear."""
    squares = gram.diagonal()
    if not 1e-4 < squares.min() <= squares.max() < 1e4:
        return False
    inverse = DenseInformation(gram).inverse()
    return inverse is not None and bool((inverse.variances() * squares).max() < 1e4)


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


def triangle_of(matrix: Array) -> Array:
    """Return the square R of a QR factorization."""
    upper = np.linalg.qr(matrix, mode="r")
    return np.pad(upper, ((0, matrix.shape[1] - len(upper)), (0, 0)))


def _block_triangle(center: Array, rows: Rows) -> Array:
    return triangle_of(np.concatenate([np.ones((1, len(rows))), rows.x - center[:, None]]).T)


def merge_triangles(first: Array, second: Array) -> Array:
    """Return the R of two blocks of rows from the R of each."""
    return triangle_of(np.concatenate([first, second]))


def independent_columns(matrix: Array, tolerances: Array) -> list[int]:
    """List the columns of which earlier ones leave more than their tolerance."""
    found = np.zeros((len(matrix), matrix.shape[1]))
    kept: list[int] = []
    for index, column in enumerate(matrix.T):
        span = found[:, : len(kept)]
        for _ in range(2):  # The second pass removes the first one's rounding error.
            column = column - span @ (column @ span)
        if (norm := linalg.norm(column)) > tolerances[index]:
            found[:, len(kept)] = column / norm
            kept.append(index)
    return kept


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """The geometry of the columns: R of [1, x - center], or None if they need no care."""

    n_columns: int
    center: Array | None = None
    triangle: Array | None = None
    rounding: Array | None = None

    @classmethod
    def of(cls, source: RowSource, n_columns: int) -> ColumnSummary:
        """Summarize in one pass, or two if the columns are badly conditioned."""
        width = min(n_columns, 256)
        if _is_well_conditioned(source.total(_gram, width) / len(source)):
            return cls(n_columns)
        x = source.thinned(500).x
        center = _typical_row(x)
        triangle = source.total(partial(_block_triangle, center), 4 * width, merge_triangles)
        return cls(n_columns, center, triangle / np.sqrt(len(source)), _rounding(x))

    def independent(self, columns: slice) -> list[int]:
        """List those of `columns` that the intercept and the earlier ones do not determine."""
        positions = np.arange(self.n_columns)[columns]
        if self.triangle is None or self.rounding is None:
            return positions.tolist()
        centered = self.triangle[1:, 1 + positions]
        tolerances = (
            _SPREAD_TOLERANCE * np.hypot.reduce(centered, axis=0) + self.rounding[positions]
        )
        return positions[independent_columns(centered, tolerances)].tolist()

    def basis(self, predictor: Predictor, has_offset: bool) -> Basis | None:
        """Center and whiten the columns as far as the model allows."""
        if self.triangle is None or self.center is None:
            return None
        local, stereotype, global_, scale = (
            np.arange(self.n_columns)[c] for c in predictor.columns
        )
        # A column may be centred, or mixed with others, only if their coefficients can absorb it.
        free = predictor.constraint is None
        center = self.center.copy()
        if not free:
            center[local] = center[stereotype] = 0.0
        if has_offset:
            center[scale] = 0.0
        columns = self.triangle[:, 1:] + np.outer(self.triangle[:, 0], self.center - center)
        transform = np.zeros((self.n_columns, self.n_columns))
        none = local[:0]
        for absorbing, own in (
            (none, local),
            (local, stereotype),
            (local if free else none, global_),
            (none, scale),
        ):
            if len(own):
                both = np.concatenate([absorbing, own])
                whiten = linalg.lapack.dtrtri(triangle_of(columns[:, both]))[0].T
                transform[np.ix_(own, both)] = whiten[len(absorbing) :]
        return Basis(predictor, center, transform)


@dataclass(frozen=True, eq=False)
class Basis(Coordinates):
    """Working columns ``transform @ (x - center)``, and the map between the two parameter sets."""

    predictor: Predictor
    center: Array
    transform: Array

    def apply(self, rows: Rows) -> Rows:
        """Return the rows with working columns."""
        return replace(rows, x=self.transform @ (rows.x - self.center[:, None]))

    def _convert(self, params: Array, transform: Array, center: Array) -> Array:
        """Restate coefficients of ``transform @ (x - center)`` as coefficients of x."""
        predictor = self.predictor
        old = self.predictor.split(params)
        local, stereotype, global_, scale = predictor.columns
        from_global = old.global_ @ transform[global_]
        from_stereotype = old.stereotype @ transform[stereotype]
        local_slopes = transform[local, local].T @ old.local + from_global[..., local, None]
        scale_slopes = old.scale @ transform[scale, scale]
        shift = (from_global[..., global_] @ center[global_])[..., None]
        if predictor.n_stereotype:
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
        scale = self.predictor.columns[-1]
        exponent = (
            self.predictor.split(params).scale @ self.transform[scale, scale] @ self.center[scale]
        )
        if abs(exponent) > 320:
            raise FitError(
                "The other coefficients refer to the point where every scale term is 0, and that"
                f" is so far from the data that they would be about exp({exponent:.0f}). Center the"
                " scale terms, as in scale='center(year)'."
            )

    def to_working(self, params: Array) -> Array:
        """Return the parameters of the working columns."""
        inverse = linalg.solve_triangular(self.transform, np.eye(len(self.center)), lower=True)
        # Two stages, because undoing the centre in whitened units would lose digits.
        centered = self._convert(params, np.eye(len(self.center)), -self.center)
        return self._convert(centered, inverse, np.zeros_like(self.center))

    def push(self, params: Array, directions: Array) -> Array:
        """Map working directions (k, r) at `params` to public ones. A complex step is exact."""
        if not directions.size:
            return directions
        size = np.maximum(np.abs(directions).max(axis=0), 1e-100)
        moved = params + 1j * _COMPLEX_STEP * (directions / size).T
        return self.to_public(moved).imag.T * (size / _COMPLEX_STEP)

    def units(self, params: Array) -> Array:
        return np.linalg.norm(self.push(params, np.eye(len(params))), axis=1)

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        """Map a working covariance to the public parameters."""
        factor = self.push(params, covariance.factor)
        if covariance.diagonal is None or covariance.band is None:
            return Covariance(factor)
        stretch = self.push(params, np.eye(len(params), 1))[0, 0]
        return Covariance(factor, covariance.diagonal / stretch**2, covariance.band / stretch**2)
