"""The log-likelihoods of models that differ from a fit by a few terms."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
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
        scale = {term: None for term in specification.terms if term.effect == "scale"}
        if scale and fit.sample.nobs >= _ROWS_FOR_ONE_SCALE:
            concave = is_plain(fit) and specification.revised(scale).likelihood.concave
        else:
            concave = is_plain(fit) and fit.likelihood.concave
        self._smooth = concave and is_regular(fit) and not specification.aliased
        self._widths = Counter(ModelTerm(r.term, r.effect) for r in specification.active)
        self._batches, self._widened = cache(self._batch), lru_cache(1)(self._widen)

    def height(self, changes: Changes) -> Height:
        """Return the maximum of the model with these changes, which all have one effect."""
        if not changes:
            return Height.of(self._fit)
        found = self._nearby(changes) if self._smooth else None
        return found or Height.of(self._fit.refit(changes))

    def _cost(self, term: ModelTerm, effect: str | None) -> int:
        """Count the parameters that a change adds, or the columns that it drops."""
        return self._widths[term] * (len(self._fit.equations) - 2 if effect == "local" else 1)

    def _nearby(self, changes: Changes) -> Height | None:
        fit, (last, effect) = self._fit, list(changes.items())[-1]
        if sum(self._cost(term, effect) for term in changes) > _MOST_CHANGED:
            return None
        if effect is None:
            return Surface.of(fit).held(zero_or_equal(fit.specification.parameters, changes, False))
        few_rows = effect == "scale" and fit.sample.nobs < _ROWS_FOR_ONE_SCALE
        if few_rows or len(fit.estimate.params) > _MOST_DENSE:
            return None
        # Several terms share one wider model, in which the others' new parameters are held.
        batch = frozenset([*changes, *self._batches(last.effect, effect).get(last, ())])
        surface, holds = self._widened(batch, effect)
        if surface is None:
            return None
        held = [holds[term] for term in sorted(batch) if term not in changes]
        return surface.held(np.vstack([holds[last][:0], *held]))

    def _batch(self, before: str, effect: str) -> dict[ModelTerm, list[ModelTerm]]:
        """For each term that can go from one effect to another, list those that go with it."""
        batches: dict[int, list[ModelTerm]] = defaultdict(list)
        spent, found = 0, {}
        for term in self._widths:
            free = term.effect == before and term._replace(effect=effect) not in self._widths
            if free and (cost := self._cost(term, effect)) <= _MOST_CHANGED:
                found[term] = batches[(spent := spent + cost) // _MOST_CHANGED]
                found[term].append(term)
        return found

    def _widen(
        self, terms: frozenset[ModelTerm], effect: str
    ) -> tuple[Surface | None, dict[ModelTerm, Array]]:
        """Give terms another effect, unless that may alias a column; and say what undoes each."""
        fit = self._fit
        try:
            wider = fit.specification.revised(dict.fromkeys(terms, effect))
            start = wider.start_from(fit.specification, fit.estimate.params)
            assert start is not None  # Nothing is aliased, so the wider model extends the fit.
            model = fit.model.of(wider, fit.sample)
            _, score, information = model.derivatives(start, "observed")
        except FitError:
            return None, {}
        inverse = DenseInformation(information).inverse()
        if inverse is None or (inverse.variances() * information.diagonal()).max() > _ALIASED:
            return None, {}
        undo = partial(zero_or_equal, wider.parameters, equal=effect == "local")
        holds = {term: undo([term._replace(effect=effect)]) for term in terms}
        return Surface(model, [model], start, score, inverse), holds
