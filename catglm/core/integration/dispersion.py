"""The covariance of normal effects: fitted as a triangular factor, reported as sd and corr."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from catglm.core import Array

_COMPLEX_STEP = 1e-100
# A pivot of a correlation matrix that is this near 0 is 0.
_SINGULAR = 1e-12
# A standard deviation below this share of its natural size is rounding error.
_NO_SPREAD = 1e-8


@dataclass(frozen=True, eq=False)
class Dispersion:
    """Effects ``mixing @ L @ u`` for standard normal u, and the two ways to describe them.

    The working parameters are the free entries of the lower triangle L, row by row. They have no
    bounds, so a variance of 0 or a correlation of 1 is an ordinary point. The public parameters are
    every standard deviation, then the correlation of each of `pairs`.

    Attributes
    ----------
    sizes : tuple of int
        The effects come in sets of these sizes, correlated within a set and not between sets.
    mixing : ndarray (d, d), optional
        From the effects of well-conditioned columns to those of the user's, set by set.
    """

    sizes: tuple[int, ...]
    mixing: Array | None = None

    @property
    def n_effects(self) -> int:
        """The number of effects, d."""
        return sum(self.sizes)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.entries[0])

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and the column in L of each working parameter."""
        sets = np.repeat(np.arange(len(self.sizes)), self.sizes)
        rows, columns = np.tril(sets[:, None] == sets).nonzero()
        return rows, columns

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The two effects of each correlation."""
        return sorted((int(j), int(i)) for i, j in zip(*self.entries) if i != j)

    def factor(self, working: Array) -> Array:
        """Return L: (..., size) to (..., d, d)."""
        factor = np.zeros((*working.shape[:-1], self.n_effects, self.n_effects), working.dtype)
        factor[(..., *self.entries)] = working
        return factor

    def to_public(self, working: Array) -> Array:
        """Return sd and corr, (..., size). An effect that does not vary has correlations of 0."""
        root = self.factor(working) if self.mixing is None else self.mixing @ self.factor(working)
        covariance = root @ root.swapaxes(-1, -2)
        variances = covariance.diagonal(axis1=-2, axis2=-1)
        varies = variances.real > (_NO_SPREAD * self.units[: self.n_effects]) ** 2
        sd = np.sqrt(np.where(varies, variances, 1.0))
        first, second = np.array(self.pairs, np.intp).reshape(-1, 2).T
        corr = covariance[..., first, second] / (sd[..., first] * sd[..., second])
        return np.concatenate([sd * varies, corr * (varies[..., first] & varies[..., second])], -1)

    def jacobian(self, working: Array) -> Array:
        """Differentiate the public parameters (rows) in the working ones, by a complex step."""
        moved = working + 1j * _COMPLEX_STEP * np.eye(self.size)
        return self.to_public(moved).imag.T / _COMPLEX_STEP

    @cached_property
    def units(self) -> Array:
        """A natural size for each public parameter."""
        mixing = np.eye(self.n_effects) if self.mixing is None else self.mixing
        return np.append(np.linalg.norm(mixing, axis=1), np.ones(len(self.pairs)))

    def inverse_jacobian(self, working: Array) -> Array:
        """Invert `jacobian`. A public parameter that is at a limit moves nothing."""
        scales = np.where(self.at_limit(self.to_public(working)), 0.0, 1 / self.units)
        return np.linalg.pinv(self.jacobian(working) * scales[:, None], _SINGULAR) * scales

    def correlations(self, public: Array) -> Array:
        """Return the correlation matrix, (d, d)."""
        matrix = np.eye(self.n_effects)
        for pair, value in zip(self.pairs, public[self.n_effects :]):
            matrix[pair] = matrix[pair[::-1]] = value
        return matrix

    def to_working(self, public: Array) -> Array:
        """Invert `to_public`. The result is NaN if no distribution has these correlations."""
        root = public[: self.n_effects, None] * _semidefinite_root(self.correlations(public))
        if self.mixing is not None and np.isfinite(root).all():
            root = linalg.qr(np.linalg.solve(self.mixing, root).T, mode="r")[0].T
            root = root * np.where(root.diagonal() < 0, -1.0, 1.0)
        return root[self.entries]

    def at_limit(self, public: Array) -> Array:
        """Mark each sd of 0, the correlations that it leaves undefined, and those of 1 or -1."""
        sd, corr = np.split(public, [self.n_effects])
        undefined = np.array([sd[i] * sd[j] == 0 for i, j in self.pairs], bool)
        return np.concatenate([sd == 0, undefined | (np.abs(corr) > 1 - _SINGULAR)])


def _semidefinite_root(matrix: Array) -> Array:
    """Return the lower Cholesky factor of a correlation matrix that may be singular."""
    root = np.zeros_like(matrix)
    for j in range(len(matrix)):
        left = matrix[j:, j] - root[j:, :j] @ root[j, :j]
        if left[0] > _SINGULAR:
            root[j:, j] = left / np.sqrt(left[0])
        elif left[0] < -np.sqrt(_SINGULAR) or np.abs(left).max() > 10 * np.sqrt(_SINGULAR):
            return np.full_like(matrix, np.nan)
    return root


def sd_limits(sd: Array, margin: Array) -> tuple[Array, Array]:
    """Turn ``sd +- margin`` into the Wald interval of log(sd), which stays positive."""
    with np.errstate(all="ignore"):
        stretch = np.exp(margin / sd)
        return sd / stretch, sd * stretch


def correlation_limits(corr: Array, margin: Array) -> tuple[Array, Array]:
    """Turn ``corr +- margin`` into the Wald interval of Fisher's z, which stays within (-1, 1)."""
    with np.errstate(all="ignore"):
        center, reach = np.arctanh(corr), margin / (1 - corr**2)
        return np.tanh(center - reach), np.tanh(center + reach)
