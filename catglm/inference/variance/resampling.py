"""Refits under other weights: the one loop of the bootstrap and of replicate weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.likelihood import Likelihood
from catglm.core.optimize.nearby import nearby_maximum
from catglm.core.rows import Rows, block_slices
from catglm.data.sample import REPLICATES, Observations
from catglm.inference.variance.estimators import ModelBased
from catglm.inference.variance.leverage import scores_along
from catglm.messages import FitError

if TYPE_CHECKING:
    from catglm.inference.protocol import Fit

# A row of weight 0 keeps this trace of its weight, if a category or a column would go without it.
_TRACE = 1e-5
# A parameter whose variance grows this much rests on such traces alone.
_INFLATED = 1e3
# The error that is left in a refit, relative to its distance from the full-sample estimate.
_PRECISION = 3e-4
_STORED_SCORES = 2**26
_WITNESSES_PER_PARAMETER = 40
_SINGULAR = 1e-5


class Refit(NamedTuple):
    """A fit to a resample, and the parameters that the resample cannot estimate."""

    fit: Fit
    lost: Array


def is_plain(fit: Fit) -> bool:
    """Tell whether a model is free of random effects and nests."""
    return not any(p.effect in ("sd", "nest") for p in fit.specification.parameters)


def is_regular(fit: Fit) -> bool:
    """Tell whether a fit is at a smooth maximum, from which `nearby_maximum` can set out."""
    estimate = fit.estimate
    penalized = any(part.options.penalty for part in fit.components.values())
    return estimate.converged and not (penalized or estimate.at_limit.any() or estimate.n_binding)


def crosses(models: Iterable[Any], params: Array) -> bool:
    """Tell whether cumulative curves cross at some row of the models that share out `params`."""
    for model in models:
        likelihood, size = model.specification.likelihood, len(model.specification.names)
        own, params = params[:size], params[size:]
        if likelihood.can_cross:
            check = partial(_crosses, likelihood, own[: likelihood.predictor.size])
            if model.source.total(check, likelihood.predictor.n_equations):
                return True
    return False


def _crosses(likelihood: Likelihood, params: Array, rows: Rows) -> bool:
    return bool((np.diff(likelihood.eta(params, rows)[0], axis=0) <= 0).any())


class Refitter:
    """Fits a model to its own rows under other weights, some of which may be 0."""

    def __init__(self, fit: Fit, rows: Observations) -> None:
        self._fit, self._rows = fit, rows

    def params(self, resample: Observations) -> Array:
        """Return the estimates, with NaN for those that the resample does not determine."""
        if (params := self.nearby(resample)) is not None:
            return params
        refit = self.refit(resample)
        if refit is None:
            return np.full(len(self._fit.estimate.params), np.nan)
        return np.where(refit.lost, np.nan, refit.fit.estimate.params)

    def refit(self, resample: Observations) -> Refit | None:
        """Fit in full, with every category and column in place. Return None if that fails."""
        fit, weights = self._fit, resample.unit_weights()
        absent = (resample.totals.counts == 0) & (self._rows.totals.counts > 0)
        try:
            refitted = self._padded(resample, absent[resample.codes])
            if refitted.specification.names != fit.specification.names:
                refitted = self._padded(resample, weights == 0)
        except FitError:
            return None
        estimate = refitted.estimate
        if not estimate.stationary or refitted.specification.names != fit.specification.names:
            return None
        inflated = estimate.covariance.variances() > _INFLATED * self._variances
        return Refit(refitted, estimate.diverging | inflated)

    @cached_property
    def _variances(self) -> Array:
        estimate = self._fit.estimate
        return np.where(estimate.at_limit, np.inf, estimate.covariance.variances())

    def _padded(self, resample: Observations, traced: Array) -> Fit:
        fit, weights = self._fit, resample.unit_weights()
        weights = np.where(traced, _TRACE * weights.mean(), weights)
        columns = {n: c for n, c in resample.table.columns.items() if n != REPLICATES}
        resample = replace(resample, table=replace(resample.table, columns=columns))
        sample = resample.reweighted(resample.codes, weights)
        if not traced.any():
            return fit.refit(sample=sample, variance=ModelBased())
        # The shares of the categories are a better start than intercepts that must close up.
        return fit.model.on(sample).solve(replace(fit.options, variance=ModelBased()))

    @cached_property
    def _scores(self) -> Array | None:
        """The rows' whitened scores, (r, n), if they can take a refit most of its way."""
        fit, rows = self._fit, self._rows
        size = len(fit.estimate.params)
        if not (is_regular(fit) and is_plain(fit)) or size * len(rows) > _STORED_SCORES:
            return None
        if rows.totals.counts.min() < 2:
            return None
        at = fit.specification, fit.estimate.params, fit.estimate.covariance.root
        blocks = block_slices(len(rows), size)
        return np.hstack([scores_along(*at, rows.take(b)).astype(np.float32) for b in blocks])

    @cached_property
    def _witnesses(self) -> Array:
        """Rows that should inform every direction: those with most leverage, and a spread."""
        assert self._scores is not None
        order = np.argsort(-np.einsum("ij,ij->j", self._scores, self._scores))
        count = _WITNESSES_PER_PARAMETER * len(self._scores)
        return np.append(order[:count], order[count :: len(order) // count + 1])

    def nearby(self, resample: Observations) -> Array | None:
        """Return the estimates from a pass or two over the rows, or None if that is not safe."""
        fit, scores, weights = self._fit, self._scores, resample.unit_weights()
        if scores is None:
            return None
        if not weights.all():
            # A score shows nothing of a direction that the resample has lost.
            shown = scores[:, self._witnesses[weights[self._witnesses] > 0]].astype(float)
            values = np.linalg.eigvalsh(shown @ shown.T)
            if not values[0] > _SINGULAR * values[-1]:
                return None
        covariance, model = fit.estimate.covariance, fit.model.of(fit.specification, resample)
        first = (scores @ (weights - self._rows.unit_weights()).astype(np.float32)).astype(float)
        found = nearby_maximum(
            lambda params: model.derivatives(params, None)[:2],
            fit.estimate.params + covariance.root @ first,
            covariance.times,
            _PRECISION**2 * (first @ first),
            first @ first,
        )
        models = [part.model for part in fit.components.values()]
        return None if found is None or crosses(models, found[0]) else found[0]
