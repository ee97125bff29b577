"""A likelihood on its rows, and the climb to one local maximum."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf
from catglm.core.information import Information
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.optimize.ordering import Ordering
from catglm.core.optimize.solver import Objective, Settings, Solution, maximize
from catglm.core.penalties.jeffreys import penalized
from catglm.core.rows import RowSource

# From this many rows, a fit to a sample is a cheap start, and information is worth recycling.
LARGE = 12_000


def default_tolerance(n_rows: int) -> float:
    """Return a decrement that leaves 8 good digits in the covariance, or 6 if large."""
    return 1e-16 * max(n_rows, 10) if n_rows < LARGE else min(1e-12 * n_rows, 1e-7)


def marginal_loglike(counts: Array) -> float:
    """Return the log-likelihood of the shares that these counts show."""
    return float(counts @ np.log(counts / counts.sum()))


@dataclass(frozen=True, eq=False)
class Problem:
    """What to maximize, and how. `counts` is the total weight of each category."""

    likelihood: Likelihood
    source: RowSource
    counts: Array
    settings: Settings
    penalty: Any = None

    @property
    def large(self) -> bool:
        """Whether passes over the rows are what a fit's time goes on."""
        return len(self.source) >= LARGE

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        """Evaluate the objective."""
        evaluate = partial(penalized, self.likelihood) if self.penalty else self.likelihood.evaluate
        return evaluate(self.source, params, information)

    def null_start(self) -> Array:
        """Return the intercept-only fit, which is exact without offsets or specification."""
        predictor = self.likelihood.predictor
        params = np.zeros(self.likelihood.predictor.size)
        shares = np.clip(
            self.likelihood.ratio.values(self.counts / self.counts.sum()), 1e-15, 1 - 1e-15
        )
        intercepts = self.likelihood.cdf_at(params).quantile(shares)
        if (offset := self.source.thinned(200).offset) is not None:
            intercepts -= predictor.sign * np.median(offset)
        start = predictor.split(params)
        start.intercepts[:] = predictor.structured(intercepts)
        start.phi[:] = 1.0
        return params

    def climb(
        self,
        start: Array,
        guess: Information | None = None,
        objective: Objective | None = None,
        **changes: Any,
    ) -> Solution:
        """Run the solver from `start`, with any changes to the settings."""
        method = "fisher" if self.penalty else self.settings.method
        recycle = self.large and method == "auto"
        settings = replace(
            self.settings,
            method=method,
            recycle=recycle,
            partial_curvature=bool(self.penalty),
            **changes,
        )
        ordering = Ordering(self.likelihood, self.source) if self.likelihood.can_cross else None
        return maximize(
            objective or self.evaluate, start, settings, ordering, guess if recycle else None
        )

    def with_shape_fixed(self, cdf: Cdf) -> Problem:
        """Return the problem without its last parameter, the shape of the cdf."""
        predictor = replace(self.likelihood.predictor, n_shape=0)
        basis = self.likelihood.basis
        basis = basis and replace(basis, predictor=predictor)
        return replace(self, likelihood=Likelihood(self.likelihood.ratio, cdf, predictor, basis))

    def pilot(self, size: int) -> Problem | None:
        """Return the problem on about `size` rows, or None if they would be a poor guide."""
        size = max(size, 20 * self.likelihood.predictor.size)
        if len(self.source) < 3 * size:
            return None
        rows = self.source.thinned(size)
        if np.bincount(rows.y, minlength=len(self.counts)).min() < 2:
            return None
        settings = replace(self.settings, tol=1e-2 * len(self.source) / size, maxiter=25)
        return replace(self, source=rows, counts=rows.counts(), settings=settings)
