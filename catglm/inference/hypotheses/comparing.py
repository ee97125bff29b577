"""Likelihood ratio, Wald and score tests between revisions of one fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from catglm.core import Array
from catglm.inference.hypotheses.likelihood_ratio import caveat
from catglm.inference.hypotheses.revisions import Changes, Height, Revisions, zero_or_equal
from catglm.inference.hypotheses.wald import JointTest, joint_test, without_errors
from catglm.inference.parameters import ModelTerm
from catglm.inference.protocol import Fit
from catglm.inference.variance.leverage import influences
from catglm.inference.variance.resampling import is_plain, is_regular
from catglm.messages import FitError

# The score tests of this many narrow terms share one larger model, if there are more than that.
_BATCH, _NARROW = 16, 4


def revised(fit: Fit, changes: Changes) -> Fit:
    """Refit with any changes."""
    return fit.refit(changes) if changes else fit


def likelihood_ratio(small: Height, large: Height) -> JointTest:
    """Compare two maxima."""
    notes = [
        f"{size} fit {one.caveat}"
        for size, one in (("smaller", small), ("larger", large))
        if one.caveat
    ]
    statistic = float(np.maximum(2 * (large.loglike - small.loglike), 0.0))
    return JointTest(statistic, large.n_params - small.n_params, note="; ".join(notes))


def wald(large: Fit, hypothesis: Array) -> JointTest:
    """Test that some combinations of a fit's parameters are 0."""
    test = joint_test(large, hypothesis @ large.estimate.params, hypothesis)
    doubtful = large.estimate.n_binding or not large.estimate.stationary
    return test._replace(note=test.note or f"larger fit {caveat(large)}") if doubtful else test


class Tester:
    """Tests revisions of a fit against each other, by one method."""

    def __init__(self, fit: Fit, method: str) -> None:
        self.fit, self.method = fit, method
        self._revisions = {node: Revisions(part) for node, part in fit.components.items()}
        widths = Counter(parameter.model_term for parameter in fit.specification.parameters)
        self._narrow = [
            term
            for term in fit.specification.terms
            if term.effect == "global" and len(term.factors) == 1 and widths[term] <= _NARROW
        ]
        self._scored = lru_cache(1)(self._score_batch)

    def _height(self, changes: Changes) -> Height:
        parts = [
            revisions.height(
                {t._replace(node=None): to for t, to in changes.items() if t.node == node}
            )
            for node, revisions in self._revisions.items()
        ]
        loglikes, sizes, caveats = zip(*parts)
        return Height(sum(loglikes), sum(sizes), next(filter(None, caveats), ""))

    def compare(
        self, smaller: Changes, larger: Changes, terms: Collection[ModelTerm], equal: bool = False
    ) -> JointTest:
        """Test one revision against another, in which `terms` are the ones in question."""
        fit = self.fit
        if self.method == "lr":
            return likelihood_ratio(self._height(smaller), self._height(larger))
        if self.method == "wald":
            large = revised(fit, larger)
            return wald(large, zero_or_equal(large.specification.parameters, terms, equal))
        # The score test is the Wald test of one scoring step away from the smaller fit.
        small = revised(fit, smaller)
        large = self._unmoved(small, larger)
        score, estimate = large.score(), large.estimate
        step = estimate.covariance.times(score)
        regular = small.estimate.converged and not small.estimate.n_binding
        if regular and not (fit.options.variance.robust or without_errors(large).any()):
            return JointTest(float(score @ step), len(score) - len(small.estimate.params))
        hypothesis = zero_or_equal(large.specification.parameters, terms, equal)
        return joint_test(large, hypothesis @ (estimate.params + step), hypothesis)

    def _unmoved(self, small: Fit, larger: Changes) -> Fit:
        """Return a larger model at a smaller one's estimates."""
        information = "expected" if is_plain(self.fit) else "observed"
        return self.fit.refit(larger, start=small, maxiter=0, information=information)

    def scored_in_batch(self, term: ModelTerm, effect: str) -> JointTest | None:
        """Return the score test of a term's new effect, if it can share the work with others."""
        many = len(self._narrow) > _BATCH and term in self._narrow
        if not (self.method == "score" and many and is_regular(self.fit)):
            return None
        return self._scored(self._narrow.index(term) // _BATCH, effect).get(term)

    def _score_batch(self, number: int, effect: str) -> dict[ModelTerm, JointTest]:
        present = set(self.fit.specification.terms)
        terms = self._narrow[number * _BATCH :][:_BATCH]
        terms = [term for term in terms if term._replace(effect=effect) not in present]
        try:
            large = self._unmoved(self.fit, dict.fromkeys(terms, effect))
        except FitError:
            return {}
        if without_errors(large).any() or any(
            part.specification.aliased for part in large.components.values()
        ):
            return {}
        parameters, equal = large.specification.parameters, effect == "local"
        blocks = [zero_or_equal(parameters, [t._replace(effect=effect)], equal) for t in terms]
        new = np.vstack(blocks)
        # These combinations of the scoring step are the new parameters' efficient scores.
        efficient = np.linalg.solve(new @ influences(large.estimate, new), new)
        step = large.estimate.covariance.times(large.score())
        own = np.split(efficient, np.cumsum([len(block) for block in blocks]))
        return {term: joint_test(large, rows @ step, rows) for term, rows in zip(terms, own)}
