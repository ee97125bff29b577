"""The distribution of the coefficients, and its two sets of parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.information import Covariance
from catglm.core.integration.dispersion import Dispersion

# The sign of exp() in each distribution, or 0 if it has none.
DISTRIBUTIONS = {"normal": 0, "lognormal": 1, "-lognormal": -1}
# A coefficient this large decides every choice, and its square is still finite.
_LARGEST_LOG = 100.0
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Tastes(Coordinates):
    """Coefficients b + L u for standard normal u, of which some then pass through exp().

    The working parameters are b and the entries of L, for columns divided by `spreads`. The public
    ones are b, the sd and the correlations, for the user's columns.

    Attributes
    ----------
    spreads : ndarray (k,)
    random : ndarray (d,)
        The positions of the coefficients that vary.
    signs : ndarray (d,)
        Their values in `DISTRIBUTIONS`.
    """

    spreads: Array
    random: Array
    signs: Array
    dispersion: Dispersion

    @property
    def n_columns(self) -> int:
        """The number of coefficients, k."""
        return len(self.spreads)

    @cached_property
    def lognormal(self) -> Array:
        """The positions of the lognormal coefficients among the random ones."""
        return np.flatnonzero(self.signs)

    def factor(self, params: Array) -> Array:
        """Return L."""
        return self.dispersion.factor(params[self.n_columns :])

    def fixed(self, params: Array) -> Array:
        """Return the k coefficients, with 0 for those that vary."""
        coefficients = params[: self.n_columns].copy()
        coefficients[self.random] = 0.0
        return coefficients

    def drawn(self, params: Array, normals: Array) -> Array:
        """Return the random coefficients, shaped as `normals`: (..., d, R)."""
        coefficients = self.factor(params) @ normals
        coefficients += params[self.random, None]
        for i in self.lognormal:
            own = coefficients[..., i, :]
            own[...] = self.signs[i] * np.exp(np.minimum(own, _LARGEST_LOG))
        return coefficients

    # Each parameter moves one coefficient, at a rate that is one of a few functions of the draw.

    @cached_property
    def columns(self) -> Array:
        """The coefficient that each parameter moves."""
        return np.append(np.arange(self.n_columns), self.random[self.dispersion.entries[0]])

    @cached_property
    def _rate_keys(self) -> tuple[Array, Array]:
        """List the distinct rates as (lognormal coefficient, draw), with -1 for none."""
        through = np.full(self.n_columns, -1)
        through[self.random[self.lognormal]] = self.lognormal
        draw = np.append(np.full(self.n_columns, -1), self.dispersion.entries[1])
        keys = np.column_stack([through[self.columns], draw])
        distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
        return distinct, inverse.ravel()

    @property
    def rate_of(self) -> Array:
        """Each parameter's position among the `rates`."""
        return self._rate_keys[1]

    def rates(self, coefficients: Array, normals: Array) -> Array:
        """Return the distinct derivatives of a coefficient in a parameter, (..., m, R)."""
        keys = self._rate_keys[0]
        rates = np.empty((*normals.shape[:-2], len(keys), normals.shape[-1]))
        for position, (through, draw) in enumerate(keys):
            rates[..., position, :] = 1.0 if draw < 0 else normals[..., draw, :]
            if through >= 0:
                rates[..., position, :] *= coefficients[..., through, :]
        return rates

    # The public parameters.

    @cached_property
    def _rescaling(self) -> tuple[Array, Array]:
        """The factor and the shift from public parameters to those of the scaled columns."""
        factor, shift = self.spreads.copy(), np.zeros(self.n_columns)
        logged = self.random[self.lognormal]
        factor[logged], shift[logged] = 1.0, np.log(self.spreads[logged])
        factor = np.concatenate([factor, factor[self.random], np.ones(len(self.dispersion.pairs))])
        return factor, np.pad(shift, (0, self.dispersion.size))

    def to_public(self, params: Array) -> Array:
        factor, shift = self._rescaling
        means, spread = np.split(params, [self.n_columns])
        return (np.append(means, self.dispersion.to_public(spread)) - shift) / factor

    def to_working(self, params: Array) -> Array:
        factor, shift = self._rescaling
        means, spread = np.split(params * factor + shift, [self.n_columns])
        return np.append(means, self.dispersion.to_working(spread))

    def push(self, params: Array, directions: Array) -> Array:
        means, spread = np.split(directions, [self.n_columns])
        moved = self.dispersion.jacobian(params[self.n_columns :]) @ spread
        return np.concatenate([means, moved]) / self._rescaling[0][:, None]

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        return Covariance(self.push(params, covariance.root))

    def units(self, params: Array) -> Array:
        return 1 / self._rescaling[0]

    def working_jacobian(self, public: Array) -> Array:
        """Differentiate the working parameters (rows) in the public ones."""
        jacobian = np.diag(self._rescaling[0])
        if self.dispersion.pairs:
            own = slice(self.n_columns, None)
            inverse = np.linalg.pinv(self.dispersion.jacobian(self.to_working(public)[own]))
            jacobian[own] = inverse @ jacobian[own]
        return jacobian

    def public_information(self, public: Array, information: Array, score: Array) -> Array:
        """Restate a working information, allowing for the bend of the map times the score."""
        jacobian = self.working_jacobian(public)
        matrix = jacobian.T @ information @ jacobian
        for i in range(self.n_columns, len(public)) if self.dispersion.pairs else ():
            step = _STEP * self.units(public)[i] * np.eye(len(public))[i]
            if np.isfinite([self.to_working(public + side * step) for side in (1, -1)]).all():
                change = self.working_jacobian(public + step) - self.working_jacobian(public - step)
                matrix[i] -= score @ change / (2 * step[i])
        return matrix
