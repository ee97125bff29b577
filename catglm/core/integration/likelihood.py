"""The marginal likelihood for any cdf, and the map to its public parameters.

The parameters are the predictor's, then the dispersion's, and last any shape of the cdf.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.distributions.cdfs import Normal, StudentFamily
from catglm.core.information import Covariance, DenseInformation
from catglm.core.integration.dispersion import Dispersion
from catglm.core.integration.grouped import GroupedRows, GroupedSource
from catglm.core.integration.marginal import Marginal
from catglm.core.integration.rules import Rule
from catglm.core.likelihood import Evaluation, Likelihood

_SHAPE_STEP, _BEND_STEP = 1e-3, 1e-6
_LEAST_SHAPE_INFORMATION = 1e-8


@dataclass(frozen=True, eq=False)
class MixedCoordinates(Coordinates):
    """The map of the first `n_fixed` parameters, beside that of the dispersion."""

    fixed: Coordinates
    n_fixed: int
    dispersion: Dispersion

    @property
    def spread(self) -> slice:
        """Where the dispersion's parameters are."""
        return slice(self.n_fixed, self.n_fixed + self.dispersion.size)

    def _cut(self, values: Array) -> tuple[Array, Array, Array]:
        return values[: self.n_fixed], values[self.spread], values[self.spread.stop :]

    def to_public(self, params: Array) -> Array:
        fixed, own, shape = self._cut(params)
        return np.concatenate([self.fixed.to_public(fixed), self.dispersion.to_public(own), shape])

    def to_working(self, params: Array) -> Array:
        fixed, own, shape = self._cut(params)
        own = self.dispersion.to_working(own)
        return np.concatenate([self.fixed.to_working(fixed), own, shape])

    def push(self, params: Array, directions: Array) -> Array:
        (fixed, own, _), (first, second, shape) = self._cut(params), self._cut(directions)
        second = self.dispersion.jacobian(own) @ second
        return np.concatenate([self.fixed.push(fixed, first), second, shape])

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        return Covariance(self.push(params, covariance.root))

    def check_representable(self, params: Array) -> None:
        self.fixed.check_representable(params[: self.n_fixed])

    def units(self, params: Array) -> Array:
        fixed, _, shape = self._cut(params)
        return np.concatenate([self.fixed.units(fixed), self.dispersion.units, np.ones(len(shape))])

    def bend(self, params: Array, score: Array) -> Array:
        """Return the second derivatives of ``score @ to_public(params)``."""
        identity = np.eye(len(params))
        slopes = [
            [score @ self.push(params + side * move, identity) for move in _BEND_STEP * identity]
            for side in (-1, 1)
        ]
        return np.diff(slopes, axis=0)[0] / (2 * _BEND_STEP)

    def inverse_jacobian(self, params: Array) -> Array:
        """Differentiate working parameters (rows) in public ones, keeping to any limit."""
        fixed, own, shape = self._cut(params)
        forward = self.fixed.push(fixed, np.eye(len(fixed)))
        return linalg.block_diag(
            np.linalg.inv(forward), self.dispersion.inverse_jacobian(own), np.eye(len(shape))
        )


@dataclass(frozen=True, eq=False)
class MixedLikelihood:
    """A likelihood with normal effects in its predictor, and the rule that integrates them."""

    conditional: Likelihood
    dispersion: Dispersion
    rule: Rule

    @property
    def has_shape(self) -> bool:
        """Whether the last parameter is the shape of the cdf."""
        return isinstance(self.conditional.cdf, StudentFamily)

    @cached_property
    def _fixed_shape(self) -> Marginal:
        conditional = self.conditional.with_cdf(Normal()) if self.has_shape else self.conditional
        return Marginal(conditional, self.dispersion, self.rule)

    @cached_property
    def coordinates(self) -> MixedCoordinates:
        """The map to the public parameters."""
        fixed = self._fixed_shape.conditional
        return MixedCoordinates(fixed.basis or Coordinates(), fixed.predictor.size, self.dispersion)

    def at(self, params: Array) -> tuple[Marginal, Array]:
        """Fix any shape of the cdf, and return the other parameters too."""
        if not self.has_shape:
            return self._fixed_shape, params
        conditional = self.conditional.with_cdf(self.conditional.cdf_at(params))
        return replace(self._fixed_shape, conditional=conditional), params[:-1]

    def _beside(self, params: Array, value: Callable[[Marginal, Array], Array]) -> list[Array]:
        """Return a value just below and above the shape, which F has no derivative in."""
        move = _SHAPE_STEP * np.eye(len(params))[-1]
        return [value(*self.at(params + side * move)) for side in (-1, 1)]

    def evaluate(self, source: GroupedSource, params: Array, rough: bool = False) -> Evaluation:
        """Return the log-likelihood and its score, with a `rough` information if asked."""
        marginal, own = self.at(params)
        point = marginal.evaluate(source, own, rough)
        if not self.has_shape:
            return point
        below, above = self._beside(params, lambda m, own: np.array(m.evaluate(source, own).value))
        score, information = np.append(point.score, (above - below) / (2 * _SHAPE_STEP)), None
        if point.information is not None:
            bend = abs(above - 2 * point.value + below) / _SHAPE_STEP**2 + _LEAST_SHAPE_INFORMATION
            information = DenseInformation(linalg.block_diag(point.information.dense(), bend))
        value = point.value if np.isfinite(score[-1]) else -np.inf
        return Evaluation(params, value, score, information)

    def by_row(self, params: Array, rows: GroupedRows) -> Array:
        """Return the log-likelihood above the score, (1 + k, n), to be summed over units."""
        marginal, own = self.at(params)
        values = np.empty((1 + len(params), len(rows)))
        for block in rows.blocks(marginal.width):
            values[: 1 + len(own), block.positions] = marginal.by_row(own, block)
            if self.has_shape:
                below, above = self._beside(params, lambda m, own, b=block: m.by_row(own, b)[0])  # type: ignore[misc]
                values[-1, block.positions] = (above - below) / (2 * _SHAPE_STEP)
        return values
