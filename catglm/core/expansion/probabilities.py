"""Each ratio's probabilities, as an expansion."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf, CdfTerms
from catglm.core.distributions.ratios import Ratio
from catglm.core.expansion.arithmetic import Expansion
from catglm.core.expansion.pieces import running_sum
from catglm.core.likelihood import Likelihood
from catglm.core.rows import Rows


class _Remembering(Cdf):
    """A cdf that is asked about one array only, first for the values and then for the slopes."""

    def __init__(self, cdf: Cdf) -> None:
        self._cdf = cdf
        self._terms: CdfTerms | None = None
        self._log_odds: tuple[Array, Array | None, Array | None] | None = None

    def terms(self, x: Array) -> CdfTerms:
        self._terms = self._terms or self._cdf.terms(x)
        return self._terms

    def log_odds(self, x: Array) -> tuple[Array, Array | None, Array | None]:
        self._log_odds = self._log_odds or self._cdf.log_odds(x)
        return self._log_odds

    def quantile(self, probability: Array) -> Array:
        return self._cdf.quantile(probability)


def _padded(part: Expansion) -> Expansion:
    """Give the last category, which has no equation, a 0."""
    return part.take(np.append(np.arange(len(part)), -1))


def _before(part: Expansion) -> Expansion:
    """Sum over the equations that come before each category."""
    return part.take(np.arange(-1, len(part))).cumsum()


def _log_odds(cdf: Cdf, eta: Expansion) -> Expansion:
    values, slope, _ = cdf.log_odds(eta.values)
    return eta.chain(values, 1.0 if slope is None else slope)


def _softmax(utility: Expansion, pi: Array) -> Expansion:
    return (utility + utility.weighted_sum(-pi[None])).chain(pi, pi)


def _reference(cdf: Cdf, eta: Expansion, pi: Array) -> Expansion:
    return _softmax(_padded(_log_odds(cdf, eta)), pi)


def _adjacent(cdf: Cdf, eta: Expansion, pi: Array) -> Expansion:
    return _softmax(_before(-_log_odds(cdf, eta)), pi)


def _sequential(cdf: Cdf, eta: Expansion, pi: Array) -> Expansion:
    terms = cdf.terms(eta.values)
    below, above = terms.hazards()
    stop, pass_ = eta.chain(terms.log_cdf, below), eta.chain(terms.log_sf, -above)
    return (_padded(stop) + _before(pass_)).chain(pi, pi)


def _cumulative(cdf: Cdf, eta: Expansion, pi: Array) -> Expansion:
    curves = _padded(eta.chain(eta.values, np.exp(cdf.terms(eta.values).log_pdf)))
    return curves.chain(running_sum(pi)).differences(pi)


_RULES: dict[str, Callable[[Cdf, Expansion, Array], Expansion]] = {
    "reference": _reference,
    "adjacent": _adjacent,
    "sequential": _sequential,
    "cumulative": _cumulative,
}


def expand_ratio(ratio: Ratio, cdf: Cdf, eta: Expansion, rows: Rows) -> Expansion:
    """Return pi (J, n) from eta (q, n)."""
    cdf = _Remembering(cdf)
    return _RULES[ratio.name](cdf, eta, np.exp(ratio.log_probabilities(cdf, eta.values, rows)))


def expand_likelihood(likelihood: Likelihood, params: Array, rows: Rows) -> Expansion:
    """Return one model's probabilities, (J, n)."""
    cdf, eta, design, _ = likelihood.linearize(params, rows)
    expanded = Expansion.of_predictor(eta, design, likelihood.predictor)
    return expand_ratio(likelihood.ratio, cdf, expanded, rows)
