"""Probabilities and logsums, averaged over the distribution of the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.core.integration.groups import posterior
from catglm.models.choice.mixed.likelihood import BLOCK_NUMBERS
from catglm.models.choice.mixed.tastes import Tastes


@dataclass(frozen=True, eq=False)
class Mixture:
    """The logit at each of R draws, which are the same for every case.

    Its methods take columns (k, S, n), and offsets (S, n) that are -inf for an empty slot.
    Gradients are in the working parameters.
    """

    tastes: Tastes
    params: Array
    normals: Array

    @cached_property
    def _coefficients(self) -> Array:
        return self.tastes.drawn(self.params, self.normals)

    @cached_property
    def _rates(self) -> Array:
        return self.tastes.rates(self._coefficients, self.normals)[self.tastes.rate_of]

    def _mean(
        self, function: Callable[[Array, Array, Array], Array], columns: Array, offset: Array
    ) -> Array:
        """Apply a function of x (n, S, k), logsums (n, R) and probabilities (n, S, R) by blocks."""
        x, n_slots, n_draws = columns.T.copy(), len(offset), self.normals.shape[1]
        fixed = x @ self.tastes.fixed(self.params) + offset.T
        size, parts = max(1, BLOCK_NUMBERS // (n_slots * n_draws)), []
        for start in range(0, max(len(x), 1), size):
            own = x[start : start + size]
            random = own[..., self.tastes.random].reshape(-1, len(self.normals))
            utilities = np.dot(random, self._coefficients).reshape(-1, n_slots, n_draws)
            utilities += fixed[start : start + size, :, None]
            parts.append(function(own, *posterior(utilities, axis=1)))
        return np.moveaxis(np.concatenate(parts), 0, -1)

    def _mean_columns(self, x: Array, probabilities: Array) -> Array:
        """Differentiate each draw's logsum, (n, P, R)."""
        means = x[..., self.tastes.columns].swapaxes(1, 2).copy() @ probabilities
        means *= self._rates
        return means

    def probabilities(self, columns: Array, offset: Array) -> Array:
        """Return (S, n)."""
        return self._mean(lambda x, logsums, shares: shares.mean(axis=2), columns, offset)

    def probability_gradients(self, columns: Array, offset: Array) -> Array:
        """Return each probability followed by its gradient, (S, 1 + P, n)."""

        def with_gradient(x: Array, logsums: Array, shares: Array) -> Array:
            own = x[..., self.tastes.columns] * (shares @ self._rates.T)
            gradient = own - shares @ self._mean_columns(x, shares).swapaxes(1, 2)
            return np.dstack([shares.sum(axis=2), gradient]) / shares.shape[2]

        return self._mean(with_gradient, columns, offset)

    def logsum_gradients(self, columns: Array, offset: Array) -> Array:
        """Return each logsum followed by its gradient, (1 + P, n)."""

        def with_gradient(x: Array, logsums: Array, shares: Array) -> Array:
            gradient = (x[..., self.tastes.columns] * (shares @ self._rates.T)).sum(axis=1)
            return np.column_stack([logsums.sum(axis=1), gradient]) / shares.shape[2]

        return self._mean(with_gradient, columns, offset)
