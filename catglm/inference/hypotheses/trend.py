"""A score test of parallel slopes against slopes that change smoothly along the categories."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.rows import add, block_slices
from catglm.core.threads import map_blocks
from catglm.data.sample import Observations
from catglm.formula.encoder import Regressor
from catglm.inference.hypotheses.wald import JointTest, quadratic_test
from catglm.inference.parameters import ModelTerm
from catglm.inference.protocol import Fit, is_penalized
from catglm.inference.variance.leverage import influences
from catglm.inference.variance.resampling import is_plain
from catglm.inference.variance.sandwich import square_root

# A slope may be a polynomial of this degree in the share of the responses below its cut.
_DEGREE = 2
_STEP = 1e-6
_MOST_CATEGORIES, _MERGED_CATEGORIES = 500, 100


class _Trend(NamedTuple):
    """A move (k,) of one node's intercepts. Times a column, it is a trend in its slope."""

    move: Array
    regressors: list[Regressor]
    node: str | None


def allows_trend(fit: Fit, terms: Collection[ModelTerm]) -> bool:
    """Tell whether each row's scores for the intercepts show the trends of these terms."""
    likelihoods = [fit.components[node].likelihood for node in {term.node for term in terms}]
    ordinal = all(one.ratio.ordinal and one.predictor.constraint is None for one in likelihoods)
    return ordinal and is_plain(fit) and not is_penalized(fit)


def _trends(fit: Fit, terms: Collection[ModelTerm]) -> list[_Trend]:
    trends, parameters = [], fit.specification.parameters
    for node in dict.fromkeys(term.node for term in terms):
        part = fit.components[node]
        own = np.flatnonzero([p.effect == "intercept" and p.node == node for p in parameters])
        counts = part.sample.totals.counts
        active = part.specification.active
        regressors = [r for r in active if ModelTerm(r.term, r.effect, node) in terms]
        for degree in range(1, min(_DEGREE, len(own) - 1) + 1):
            move = np.zeros(len(parameters))
            move[own] = (2 * counts.cumsum()[:-1] / counts.sum() - 1) ** degree
            trends.append(_Trend(move, regressors, node))
    return trends


def _columns(fit: Fit, trends: list[_Trend], block: Observations) -> list[Array]:
    return [fit.specification.encoder.encode(block.table, trend.regressors) for trend in trends]


def _trend_scores(trends: list[_Trend], columns: list[Array], scores: Array) -> Array:
    """Turn the rows' scores (k, n) into those of the trends' coefficients, (m, n)."""
    return np.concatenate([x * (trend.move @ scores) for trend, x in zip(trends, columns)])


def _derivatives(fit: Fit, trends: list[_Trend], part: Observations) -> tuple[Array, Array, Array]:
    """Return the trends' score, their information with the parameters, and with each other."""
    params, row_scores = fit.estimate.params, fit.specification.row_scores

    def of_block(at: slice) -> tuple[Array, Array, Array]:
        block = part.take(at)
        weights, columns = block.unit_weights(), _columns(fit, trends, block)
        scores, cross, own = row_scores(params, block), [], []
        for trend, x in zip(trends, columns):
            bend = (scores - row_scores(params + _STEP * trend.move, block)) * (weights / _STEP)
            cross.append(x @ bend.T)
            own.append(x @ _trend_scores(trends, columns, bend).T)
        return _trend_scores(trends, columns, scores) @ weights, np.vstack(cross), np.vstack(own)

    return reduce(add, map_blocks(of_block, block_slices(len(part), len(params))))


def _efficient_scores(fit: Fit, trends: list[_Trend], fitted: Array, block: Observations) -> Array:
    scores = fit.specification.row_scores(fit.estimate.params, block)
    return _trend_scores(trends, _columns(fit, trends, block), scores) - fitted @ scores


class TrendScores(NamedTuple):
    """The scores of the trends' coefficients, with their information and their variance."""

    terms: list[ModelTerm]
    score: Array
    information: Array
    variance: Array
    df: float

    def test(self, tested: Collection[ModelTerm], free: Collection[ModelTerm]) -> JointTest:
        """Test some terms' trends, while allowing for those of others."""
        own, other = (np.array([term in some for term in self.terms]) for some in (tested, free))
        adjust, shared = np.eye(len(own))[own], self.information[other]
        adjust[:, other] = -np.linalg.lstsq(shared[:, other], shared[:, own], rcond=None)[0].T
        if not own.any():
            return JointTest(0.0, 0)
        root = square_root(adjust @ self.variance @ adjust.T)
        return quadratic_test(adjust @ self.score, root, self.df)


def _coarsened(fit: Fit) -> Fit:
    """Merge neighbors among very many categories, which leaves a cumulative model true."""
    counts, whole = fit.sample.totals.counts, fit.components.get(None)
    if len(counts) <= _MOST_CATEGORIES or whole is None or not whole.likelihood.ratio.paired:
        return fit
    ranks = (counts.cumsum() - counts) / counts.sum()
    distinct, groups = np.unique((ranks * _MERGED_CATEGORIES).astype(int), return_inverse=True)
    response = replace(fit.sample.response, categories=tuple(distinct.tolist()))
    return fit.refit(sample=fit.sample.regroup(groups, response))


def trend_scores(fit: Fit, terms: Collection[ModelTerm]) -> TrendScores:
    """Score a linear and a quadratic trend in each column of some global terms."""
    if not allows_trend(fit, terms):
        raise ValueError(
            "The trend test needs an ordinal ratio, flexible thresholds, and no penalty or random"
            " effects. Use method='lr', 'wald' or 'score'."
        )
    fit = _coarsened(fit)
    trends = _trends(fit, terms)
    score, cross, own = reduce(add, fit.sample.map(partial(_derivatives, fit, trends)))
    fitted = influences(fit.estimate, cross).T
    information = (own + own.T) / 2 - fitted @ cross.T
    # With thin categories the scores' own spread holds the size, where the information does not.
    efficient = partial(_efficient_scores, fit, trends, fitted)
    variance, df = fit.options.variance.of_total(fit.sample, efficient, len(fitted))
    labels = [ModelTerm(r.term, r.effect, t.node) for t in trends for r in t.regressors]
    return TrendScores(labels, score, information, variance, df)
