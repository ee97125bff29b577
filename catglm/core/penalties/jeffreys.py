"""The log-likelihood plus half the log determinant of the expected information."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from catglm.core import Array
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.rows import Rows, RowSource


def _block_gradient(likelihood: Likelihood, params: Array, root: Array, rows: Rows) -> Array:
    """Differentiate the penalty through I = E[s s'], with s the score of each possible response.

    With M = Z V Z', the variance of a row's eta, the gradient in eta is E[(s'Ms / 2) s - W M s].
    """
    ratio = likelihood.ratio
    (cdf, eta, design, _) = likelihood.linearize(params, rows)
    q, n = eta.shape
    whitened = (root.T @ likelihood.predictor.collect(design.dense(), axis=1)).transpose(2, 0, 1)
    variance = (whitened @ whitened.swapaxes(1, 2)).transpose(1, 2, 0)
    gradient = np.zeros((q + 2, n))
    for category, probability in enumerate(np.exp(ratio.log_probabilities(cdf, eta, rows))):
        slots = np.arange(category - 1, category + 1) if ratio.paired else np.arange(q)
        inside = slots.clip(0, q - 1)
        terms = ratio.row_terms(cdf, eta[inside], replace(rows, y=np.full(n, category)), True)
        assert terms.information is not None
        spread = np.einsum("jkn,kn->jn", variance[np.ix_(inside, inside)], terms.score)
        part = (terms.score * spread).sum(axis=0) / 2 * terms.score - terms.information.times(
            spread
        )
        gradient[slots + 1] += np.where(probability > 0, probability * part, 0.0)
    return design.pull(rows.weighted(gradient[1:-1]))


def penalized(
    likelihood: Likelihood, source: RowSource, params: Array, information: str | None = None
) -> Evaluation:
    """Evaluate the penalized objective, with the expected information as its curvature."""
    point = likelihood.evaluate(source, params, "expected")
    predictor = likelihood.predictor
    inverse = point.information.inverse() if point.information and point.value > -np.inf else None
    if inverse is None:
        return point._replace(value=-np.inf)
    function = partial(_block_gradient, likelihood, params, inverse.root)
    gradient = predictor.collect(source.total(function, predictor.size * predictor.n_equations))
    value = point.value - np.linalg.slogdet(inverse.root)[1]
    return Evaluation(
        params, value, point.score + gradient, point.information if information else None
    )


class Jeffreys:
    """Jeffreys' prior, which is Firth's method for logit models."""

    def keywords(self) -> dict[str, Any]:
        return {"penalty": "jeffreys"}
