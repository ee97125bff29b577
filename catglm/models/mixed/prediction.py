"""Probabilities given the effects that are known, and averaged over the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.integration.averaging import average, expand_average, principal_axes
from catglm.core.integration.dispersion import Dispersion
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.design import Design
from catglm.core.rows import Rows


@dataclass(frozen=True, eq=False)
class Predicted:
    """A model with a fixed cdf, at one point and on one block of rows.

    Attributes
    ----------
    params : ndarray
        The likelihood's, then the standard deviations and correlations.
    loadings : ndarray (d, r, n)
    effects : ndarray (d, n)
        The working effects where they are known, and 0 elsewhere.
    unknown : ndarray of bool (d, n)
        The effects to average over.
    """

    likelihood: Likelihood
    dispersion: Dispersion
    params: Array
    rows: Rows
    loadings: Array
    effects: Array
    unknown: Array

    @cached_property
    def _fixed(self) -> tuple[Array, Design]:
        return self.likelihood.eta(self.params[: self.likelihood.predictor.size], self.rows)

    @cached_property
    def _working(self) -> Array:
        working = self.dispersion.to_working(self.params[self.likelihood.predictor.size :])
        if not np.isfinite(working).all():
            raise ValueError("No distribution of the random effects has these correlations.")
        return working

    @property
    def _stretch(self) -> Array:
        return self.likelihood.predictor.sign * self._fixed[1].shrink

    @cached_property
    def _shift(self) -> Array:
        return np.einsum("drn,dn->rn", self.loadings, self.effects)

    def eta(self) -> Array:
        """Return the predictors (q, n), with unknown effects at their mean of 0."""
        return self._fixed[0] + self._stretch * self._shift

    def _spread(self, at: Array) -> tuple[Array, Array, Array]:
        """Return some rows' unknown loadings, the effects' axes, and each axis's move in eta."""
        loadings = self.loadings[..., at] * self.unknown[:, None, at]
        standard = np.tensordot(self.dispersion.factor(self._working).T, loadings, axes=1)
        axes = principal_axes(standard)
        return loadings, axes, np.einsum("adn,drn->arn", axes, standard)

    def probabilities(self) -> Array:
        """Return pi, (J, n)."""
        ratio, cdf, eta = self.likelihood.ratio, self.likelihood.cdf_at(self.params), self.eta()
        pi = np.exp(ratio.log_probabilities(cdf, eta, self.rows))
        if len(at := np.flatnonzero(self.unknown.any(axis=0))):
            pi[:, at] = average(ratio, cdf, eta[:, at], self._spread(at)[2] * self._stretch[at])
        return pi

    def _stretched(self, part: Expansion) -> Expansion:
        """Apply the sign and the scale."""
        predictor, stretch = self.likelihood.predictor, self._stretch[None]
        if not predictor.has("scale"):
            return part * stretch
        gradient = -stretch * np.asarray(self._fixed[1].shared[-1].columns)
        positions = range(predictor.size)[predictor.positions["scale"]]
        return part * Expansion.explicit(stretch, gradient[None], positions)

    def expand_eta(self, slopes: Array | None) -> Expansion:
        """Return `eta` with its derivative, given that of the effects, (d, k, n)."""
        shift = Expansion(self._shift)
        if slopes is not None:
            gradient = np.einsum("drn,dkn->rkn", self.loadings, slopes)
            shift = Expansion.explicit(self._shift, gradient, range(slopes.shape[1]))
        fixed = Expansion.of_predictor(*self._fixed, self.likelihood.predictor)
        return fixed + self._stretched(shift)

    def _expand_roots(self) -> list[Expansion]:
        loadings, axes, roots = self._spread(np.arange(len(self.rows)))
        moves = self.dispersion.factor(self.dispersion.inverse_jacobian(self._working).T)
        gradients = np.einsum("aen,tern->artn", axes, np.tensordot(moves, loadings, (1, 0)))
        positions = range(self.likelihood.predictor.size, len(self.params))
        return [
            self._stretched(Expansion.explicit(root, gradient, positions))
            for root, gradient in zip(roots, gradients)
        ]

    def expand(self, slopes: Array | None) -> Expansion:
        """Return `probabilities` with its derivative, given that of the effects."""
        roots = self._expand_roots() if self.unknown.any() else []
        cdf = self.likelihood.cdf_at(self.params)
        return expand_average(self.likelihood.ratio, cdf, self.expand_eta(slopes), roots)
