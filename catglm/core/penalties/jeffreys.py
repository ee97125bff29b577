"""The log-likelihood plus half the log determinant of the expected information."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from catglm.core import Array
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.optimize.objective import Penalized
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.search import Restart
from catglm.core.optimize.solver import Settings
from catglm.core.optimize.verdict import Estimate, estimate
from catglm.core.rows import Rows
from catglm.messages import FitError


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


@dataclass(frozen=True, eq=False)
class JeffreysObjective(Penalized):
    """The penalized log-likelihood, with the expected information as its curvature."""

    inner: RowObjective

    @property
    def exact_curvature(self) -> bool:
        return False

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        point, likelihood = self.inner.evaluate(params, "expected"), self.inner.likelihood
        feasible = point.value > -np.inf
        inverse = point.information.inverse() if point.information and feasible else None
        if inverse is None:
            return point._replace(value=-np.inf)
        predictor = likelihood.predictor
        function = partial(_block_gradient, likelihood, params, inverse.root)
        gradient = self.inner.source.total(function, predictor.size * predictor.n_equations)
        return Evaluation(
            params,
            point.value - np.linalg.slogdet(inverse.root)[1],
            point.score + predictor.collect(gradient),
            point.information if information else None,
        )


class Jeffreys:
    """Jeffreys' prior, which is Firth's method for logit models."""

    has_errors: ClassVar[bool] = True

    def keywords(self) -> dict[str, Any]:
        return {"penalty": "jeffreys"}

    def estimate(
        self,
        objective: RowObjective,
        settings: Settings,
        start: Array | None,
        information: str,
        restart: Restart,
    ) -> Estimate:
        if not objective.likelihood.predictor.linear:
            raise FitError(
                "penalty='jeffreys' does not apply with scale or stereotype terms, or with"
                " estimated df. Remove those, or the penalty."
            )
        result = estimate(JeffreysObjective(objective), settings, start, information, restart)
        if result.n_binding:
            raise FitError(
                "penalty='jeffreys' has no maximum here: it grows without limit where two "
                "cumulative curves touch. Make the local terms global, or use another ratio."
            )
        if not (result.stationary or objective.concave) and settings.maxiter >= Settings.maxiter:
            raise FitError(
                "penalty='jeffreys' has no maximum here: with this ratio and cdf the information,"
                " and so the penalty, can grow without limit. Use cdf='logistic', or the cumulative"
                " or sequential ratio."
            )
        return result
