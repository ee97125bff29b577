"""Well-conditioned working columns, and the map from their parameters to the user's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.information import Covariance
from catglm.core.predictor.columns import (
    Columns,
    MixedColumns,
)
from catglm.core.predictor.eta import Predictor
from catglm.core.rows import Rows, block_slices
from catglm.core.threads import map_blocks
from catglm.messages import FitError

_COMPLEX_STEP = 1e-100


class Transform(NamedTuple):
    """A matrix (p, p): a lower `triangle` among the `dense` columns, and `factors` elsewhere."""

    dense: Array
    triangle: Array
    factors: Array

    def inverse(self) -> Transform:
        triangle = linalg.solve_triangular(self.triangle, np.eye(len(self.dense)), lower=True)
        return Transform(self.dense, triangle, 1 / self.factors)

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
    transform: Transform

    def _whitened(self, dense: Array) -> Array:
        center, whitened = self.center[self.transform.dense, None], np.empty(dense.shape)

        def fill(rows: slice) -> None:
            np.matmul(self.transform.triangle, dense[:, rows] - center, out=whitened[:, rows])

        list(map_blocks(fill, block_slices(dense.shape[1], len(dense))))
        return whitened

    def apply(self, rows: Rows) -> Rows:
        """Return the rows with working columns."""
        dense, _, factors = self.transform
        x: Columns
        if isinstance(rows.x, MixedColumns) and np.array_equal(rows.x.positions[0], dense):
            x = rows.x.rescaled(self._whitened(rows.x.dense), factors[rows.x.positions[1]])
        elif len(dense) == len(factors):
            x = self._whitened(np.asarray(rows.x))
        else:
            x = np.asarray(rows.x) * factors[:, None]
            x[dense] = self._whitened(x[dense])
        return replace(rows, x=x)

    def _convert(self, params: Array, transform: Transform, center: Array) -> Array:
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
        unchanged = Transform(dense, np.eye(len(dense)), np.ones_like(factors))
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

    def n_apart(self, params: Array) -> int:
        return self.predictor.positions["intercept"].stop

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
