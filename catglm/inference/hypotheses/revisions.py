"""The log-likelihoods of models that differ from a fit by a few terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance, DenseInformation
from catglm.core.optimize.nearby import nearby_maximum
from catglm.inference.hypotheses.likelihood_ratio import caveat
from catglm.inference.parameters import ModelTerm, Parameter, positions_by_column
from catglm.inference.protocol import Component, Fit
from catglm.inference.variance.resampling import crosses, is_plain, is_regular
from catglm.messages import FitError

Changes = Mapping[ModelTerm, str | None]

_DECREMENT = 1e-10
# A revision of more parameters than this is no longer near the fit.
_MOST_CHANGED = 50
# Past this many parameters, a full fit's sparse or banded algebra is the quicker.
_MOST_DENSE = 1000
# In fewer rows than this, a scale term can have several maxima, which only a full fit compares.
_ROWS_FOR_ONE_SCALE = 1000
# A variance inflated this much may belong to an aliased column.
_ALIASED = 1e8


class Height(NamedTuple):
    """A model's maximum log-likelihood (NaN if it was not reached), its size, and any caveat."""

    loglike: float
    n_params: int
    caveat: str = ""

    @classmethod
    def of(cls, fit: Fit) -> Height:
        """Read a fit."""
        estimate = fit.estimate
        loglike = estimate.loglike if estimate.stationary else np.nan
        return cls(loglike, len(estimate.params), caveat(fit))


class Surface(NamedTuple):
    """A model and those of its nodes, with the score and the curvature at a point."""

    model: Any
    parts: list[Any]
    point: Array
    score: Array
    inverse: Covariance

    @classmethod
    def of(cls, fit: Fit) -> Surface:
        """Describe a fit's own model at its maximum."""
        params = fit.estimate.params
        parts = [part.model for part in fit.components.values()]
        return cls(fit.model, parts, params, np.zeros(len(params)), fit.estimate.covariance)

    def held(self, combinations: Array) -> Height | None:
        """Return the maximum where some combinations (m, k) are 0, if it is close by."""
        times = self.inverse.times
        pulls = np.array([times(row) for row in combinations]).reshape(combinations.shape)
        release = np.linalg.solve(combinations @ pulls.T, combinations)

        def allowed(move: Array) -> Array:
            return move - (release @ move) @ pulls

        start = allowed(self.point + times(self.score))
        found = nearby_maximum(
            lambda params: self.model.derivatives(params, None)[:2],
            start,
            lambda score: allowed(times(score)),
            _DECREMENT,
            max(float(self.score @ (start - self.point)), 0.0),
        )
        if found is None or crosses(self.parts, found[0]):
            return None
        return Height(found[1], len(start) - len(combinations))


def zero_or_equal(
    parameters: Sequence[Parameter], terms: Collection[ModelTerm], equal: bool
) -> Array:
    """Return combinations that are 0 if each column's coefficients are `equal`, or else all 0."""
    rows = [np.zeros((0, len(parameters)))]
    for positions in positions_by_column(parameters, set(terms)):
        picks = np.arange(len(parameters)) == np.array(positions)[:, None]
        rows.append(np.diff(picks * 1.0, int(equal), axis=0))
    return np.concatenate(rows)


class Revisions:
    """The revisions of one component, found without a full fit where there is but one maximum."""

    def __init__(self, fit: Component) -> None:
        self._fit = fit
        specification = fit.specification
        concave = is_plain(fit) and fit.likelihood.concave
        self._smooth = concave and is_regular(fit) and not specification.aliased
        self._widths = Counter(ModelTerm(r.term, r.effect) for r in specification.active)
        self._widened = lru_cache(1)(self._widen)

    def height(self, changes: Changes) -> Height:
        """Return the maximum of the model with these changes, which all have one effect."""
        if not changes:
            return Height.of(self._fit)
        found = self._nearby(changes) if self._smooth else None
        return found or Height.of(self._fit.refit(changes))

    def _nearby(self, changes: Changes) -> Height | None:
        fit, effect = self._fit, next(iter(changes.values()))
        if effect and len(fit.estimate.params) > _MOST_DENSE:
            return None
        cost = len(fit.equations) - 2 if effect == "local" else 1
        if cost * sum(self._widths[term] for term in changes) > _MOST_CHANGED:
            return None
        if effect is None:
            return Surface.of(fit).held(zero_or_equal(fit.specification.parameters, changes, False))
        if effect == "scale" and fit.sample.nobs < _ROWS_FOR_ONE_SCALE:
            return None
        # Several terms share one wider model, in which the others' new parameters are held.
        present, side = self._widths, next(iter(changes)).effect
        terms = [
            t for t in present if t.effect == side and t._replace(effect=effect) not in present
        ]
        batch = dict(
            zip(terms, np.cumsum([self._widths[t] * cost for t in terms]) // _MOST_CHANGED)
        )
        own = max(batch.get(term, 0) for term in changes)
        others = [t for t in terms if batch[t] == own and self._widths[t] * cost <= _MOST_CHANGED]
        if (surface := self._widened(frozenset([*changes, *others]), effect)) is None:
            return None
        held = [term._replace(effect=effect) for term in others if term not in changes]
        parameters = surface.model.specification.parameters
        return surface.held(zero_or_equal(parameters, held, effect == "local"))

    def _widen(self, terms: frozenset[ModelTerm], effect: str) -> Surface | None:
        """Give terms another effect. Return None if that fails, or may alias a column."""
        fit = self._fit
        try:
            wider = fit.specification.revised(dict.fromkeys(terms, effect))
            start = wider.start_from(fit.specification, fit.estimate.params)
            model = fit.model.of(wider, fit.sample)
            _, score, information = model.derivatives(start, "observed")
        except FitError:
            return None
        inverse = DenseInformation(information).inverse()
        if inverse is None or (inverse.variances() * information.diagonal()).max() > _ALIASED:
            return None
        return Surface(model, [model], start, score, inverse)
