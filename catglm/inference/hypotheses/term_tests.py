"""Tests by term: whether it is needed, has parallel slopes, or belongs in the scale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.hypotheses.brant import cut_by_cut, is_thin
from catglm.inference.hypotheses.likelihood_ratio import caveat
from catglm.inference.hypotheses.linearity import Curve, curves
from catglm.inference.hypotheses.revisions import Changes, Height, Revisions, Surface, zero_or_equal
from catglm.inference.hypotheses.trend import allows_trend, trend_scores
from catglm.inference.hypotheses.wald import JointTest, joint_test, require_errors, without_errors
from catglm.inference.parameters import SLOPES, ModelTerm
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import (
    Fit,
    is_penalized,
    likelihood_obstacle,
    require_likelihood,
    require_maximum,
)
from catglm.inference.variance.replicates import Replicated
from catglm.inference.variance.resampling import is_plain, is_regular
from catglm.messages import FitError, check_choice

_METHODS = ("lr", "wald", "score")
# With more categories than this, a slope for each is too slow and weak a default test.
_MANY_CATEGORIES = 20
# Giving a term of more columns than this a new effect is too slow, and often separated, to fit.
_MANY_COLUMNS = 100


def _settle(fit: Fit, method: str | None, valid: Sequence[str], robust: str = "wald") -> str:
    require_errors(fit, "A test by term")
    fit.sample.require_rows("A test by term")
    require_maximum(fit, "A test by term")
    if method is None:
        return robust if likelihood_obstacle(fit) else "lr"
    check_choice("method", method, valid)
    if method == "lr":
        require_likelihood(fit, "A likelihood ratio test", "method='wald'")
    if method == "score" and is_penalized(fit):
        raise ValueError("A score test is not valid for a penalized fit. Use method='wald'.")
    return method


def _revised(fit: Fit, changes: Changes) -> Fit:
    return fit.refit(changes) if changes else fit


def _likelihood_ratio(small: Height, large: Height) -> JointTest:
    notes = [
        f"{size} fit {one.caveat}"
        for size, one in (("smaller", small), ("larger", large))
        if one.caveat
    ]
    statistic = float(np.maximum(2 * (large.loglike - small.loglike), 0.0))
    return JointTest(statistic, large.n_params - small.n_params, note="; ".join(notes))


def _wald(large: Fit, hypothesis: Array) -> JointTest:
    test = joint_test(large, hypothesis @ large.estimate.params, hypothesis)
    doubtful = large.estimate.n_binding or not large.estimate.stationary
    return test._replace(note=test.note or f"larger fit {caveat(large)}") if doubtful else test


class _Tester:
    """Tests revisions of a fit against each other, by one method."""

    def __init__(self, fit: Fit, method: str) -> None:
        self.fit, self.method = fit, method
        self._revisions = {node: Revisions(part) for node, part in fit.components.items()}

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
            return _likelihood_ratio(self._height(smaller), self._height(larger))
        if self.method == "wald":
            large = _revised(fit, larger)
            return _wald(large, zero_or_equal(large.specification.parameters, terms, equal))
        # The score test is the Wald test of one scoring step away from the smaller fit.
        information = "expected" if is_plain(fit) else "observed"
        small = _revised(fit, smaller)
        large = fit.refit(larger, start=small, maxiter=0, information=information)
        score, estimate = large.score(), large.estimate
        step = estimate.covariance.times(score)
        regular = small.estimate.converged and not small.estimate.n_binding
        if regular and not (fit.options.variance.robust or without_errors(large).any()):
            return JointTest(float(score @ step), len(score) - len(small.estimate.params))
        hypothesis = zero_or_equal(large.specification.parameters, terms, equal)
        return joint_test(large, hypothesis @ (estimate.params + step), hypothesis)


def _margins(fit: Fit, terms: list[ModelTerm], effect: str) -> list[ModelTerm]:
    """List the terms within these, which must have their new effect too, as coding demands."""
    present, interactions = fit.specification.terms, [t for t in terms if len(t.factors) > 1]
    return [
        other
        for other in present
        if interactions
        and any(term.contains(other) for term in interactions)
        and other not in terms
        and other._replace(effect=effect) not in present
    ]


def _extension(tester: _Tester, effect: str, terms: list[ModelTerm]) -> JointTest:
    """Test giving terms another effect, which their margins have in both models."""
    margins: Changes = dict.fromkeys(_margins(tester.fit, terms, effect), effect)
    changed = [term._replace(effect=effect) for term in terms]
    larger = {**margins, **dict.fromkeys(terms, effect)}
    return tester.compare(margins, larger, changed, equal=effect == "local")


def _above(fit: Fit, terms: Collection[ModelTerm]) -> Changes:
    """Drop the interactions that contain any of these terms."""
    present = fit.specification.terms
    return {t: None for t in present if any(map(t.contains, terms)) and t not in terms}


def _term_hypothesis(fit: Fit, term: ModelTerm) -> tuple[Fit, Array]:
    large = _revised(fit, _above(fit, [term]))
    return large, zero_or_equal(large.specification.parameters, [term], False)


def _curve_hypothesis(fit: Fit, curve: Curve) -> tuple[Fit, Array]:
    large = _revised(fit, _above(fit, curve.terms))
    return large, curve.bends(large)


def _fixed_terms(fit: Fit) -> list[ModelTerm]:
    return [term for term in fit.specification.terms if term.effect != "random"]


def term_hypotheses(fit: Fit, nonlinear: bool) -> dict[str, Callable[[], tuple[Fit, Array]]]:
    """For each row of `anova`, give a function for the larger fit and the combinations tested."""
    return {term.label: partial(_term_hypothesis, fit, term) for term in _fixed_terms(fit)} | {
        curve.label: partial(_curve_hypothesis, fit, curve)
        for curve in (curves(fit) if nonlinear else ())
    }


def _anova_row(tester: _Tester, term: ModelTerm) -> JointTest:
    terms, above = tester.fit.specification.terms, _above(tester.fit, [term])
    test = tester.compare({**above, term: None}, above, [term])
    sharing = [
        other
        for other in terms
        if (other.node, other.effect) == (term.node, "stereotype") and other not in above
    ]
    if sharing == [term] and not test.note:
        return test._replace(note="phi is undefined without it: p is approximate")
    return test


def _linearity_row(fit: Fit, method: str, curve: Curve) -> JointTest:
    large, bends = _curve_hypothesis(fit, curve)
    if method == "lr" and is_regular(large) and (straight := Surface.of(large).held(bends)):
        return _likelihood_ratio(straight, Height.of(large))
    test = _wald(large, bends)
    return test if method == "wald" else test._replace(note=test.note or "a Wald test")


def _table(method: str, tests: Mapping[str, Callable[[], JointTest]]) -> pd.DataFrame:
    rows = []
    for run in progress_bar(tests.values(), "term tests", unit="terms"):
        try:
            test = run()
        except FitError as error:
            test = JointTest(np.nan, 0, note=str(error))
        note = test.note or ("" if test.df else "it adds no parameter to the model")
        second = test.df_denom if np.isfinite(test.covariance_df) else np.nan
        rows.append((test.statistic, test.df, second, test.pvalue, note))
    table = pd.DataFrame(
        rows, pd.Index(list(tests), name="term"), ["statistic", "df", "df_denom", "pvalue", "note"]
    )
    table.attrs["method"] = method
    empty = {"df_denom": table["df_denom"].isna().all(), "note": not any(table["note"])}
    return table.drop(columns=[name for name in empty if empty[name]])


def anova(fit: Fit, method: str | None = None, *, nonlinear: bool = False) -> pd.DataFrame:
    """Test each term, after all others except the interactions that contain it (type II).

    Parameters
    ----------
    method : {"lr", "wald", "score"}, optional
        By default "lr", or "wald" for clustered, penalized or sampling-weighted fits.
    nonlinear : bool
        Add a row for each spline, polynomial or factor of numbers, which tests it against a line.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue` by term, and a `note` column if any row needs one. For
        clusters and surveys the statistic is Hotelling's, and refers to F on `df` and `df_denom`.
    """
    method = _settle(fit, method, _METHODS)
    tester = _Tester(fit, method)
    tests = {term.label: partial(_anova_row, tester, term) for term in _fixed_terms(fit)}
    if nonlinear:
        tests |= {curve.label: partial(_linearity_row, fit, method, curve) for curve in curves(fit)}
    return _table(method, tests)


def _is_wide(fit: Fit, terms: Collection[ModelTerm]) -> bool:
    widths = Counter(parameter.model_term for parameter in fit.specification.parameters)
    return any(widths[term] > _MANY_COLUMNS for term in terms)


def _parallel_method(fit: Fit, method: str | None, terms: list[ModelTerm]) -> str:
    parts = [fit.components[node] for node in {term.node for term in terms}]
    thin = any(is_thin(part.sample.totals.counts) for part in parts)
    many = thin or any(len(part.equations) > _MANY_CATEGORIES for part in parts)
    if method is None and many and allows_trend(fit, terms):
        method = "trend"
    # A Wald test would fit each larger model again under every replicate.
    costly = _is_wide(fit, terms) or isinstance(fit.options.variance, Replicated)
    if method is None and costly and not is_penalized(fit):
        method = "score"
    method = _settle(fit, method, (*_METHODS, "brant", "trend"))
    if thin and method in _METHODS:
        remedy = "Use method='trend', or merge" if allows_trend(fit, terms) else "Merge"
        raise ValueError(
            "The categories are many, and most have few observations, so a test of a slope"
            f" for each would have the wrong size. {remedy} categories."
        )
    return method


def _on_own_df(
    fit: Fit, run: Callable[[list[ModelTerm]], JointTest], terms: list[ModelTerm]
) -> JointTest:
    """Give a test of some terms' changes the df of their slopes, which few clusters may carry."""
    test = run(terms)
    if not fit.options.variance.clustered:
        return test
    slopes = zero_or_equal(fit.specification.parameters, terms, False)
    plain = joint_test(fit, slopes @ fit.estimate.params, slopes)
    if np.isnan(plain.statistic):
        return test._replace(statistic=np.nan, note=plain.note)
    return test._replace(covariance_df=min(test.covariance_df, plain.covariance_df))


def parallel_test(fit: Fit, method: str | None = None) -> pd.DataFrame:
    """Test whether each global term, and then all together, needs a slope in each equation.

    Parameters
    ----------
    method : {"lr", "wald", "score", "brant", "trend"}, optional
        By default "lr"; "wald" for clustered, penalized or sampling-weighted fits; "trend" for
        many or thin categories; and "score", which needs no refit, under replicate weights or if a
        term has over 100 columns. "brant" compares binary fits at the cuts of a cumulative model.
        "trend" is a score test against slopes that are quadratic in the category's rank.

    Returns
    -------
    DataFrame
        As for `anova`, by term and "overall".
    """
    terms = [
        term
        for term in fit.specification.terms
        if term.effect == "global" and len(fit.components[term.node].equations) > 2
    ]
    if not terms:
        raise ValueError(
            "parallel_test needs a global term and three or more categories; this fit has no"
            " parallel slopes to test."
        )
    method = _parallel_method(fit, method, terms)
    test: Callable[[list[ModelTerm]], JointTest]
    if method == "brant":
        terms = [term for term in terms if fit.components[term.node].likelihood.ratio.paired]
        if not terms:
            raise ValueError(
                "Brant's test is for the cumulative ratio. Use method='lr', 'wald' or 'score'."
            )
        test = partial(_on_own_df, fit, cut_by_cut(fit).test)
    elif method == "trend":
        scores = trend_scores(fit, terms)
        test = partial(
            _on_own_df, fit, lambda some: scores.test(some, _margins(fit, some, "local"))
        )
    else:
        test = partial(_extension, _Tester(fit, method), "local")
    tests = {term.label: partial(test, [term]) for term in terms}
    return _table(method, {**tests, "overall": partial(test, terms)})


def scale_test(fit: Fit, method: str | None = None) -> pd.DataFrame:
    """Test whether each term that is not yet in the scale belongs there too.

    Parameters
    ----------
    method : {"lr", "wald", "score"}, optional
        By default "lr", or "score" for clustered or sampling-weighted fits, or if a term has over
        100 columns. With two categories the Wald test rejects far too often.

    Returns
    -------
    DataFrame
        As for `anova`.
    """
    if is_penalized(fit):
        raise ValueError("scale_test needs scale terms, which a penalized fit cannot have.")
    if method is None and _is_wide(fit, fit.specification.terms):
        method = "score"
    method = _settle(fit, method, _METHODS, robust="score")
    terms, tester = fit.specification.terms, _Tester(fit, method)
    tests = {
        term.label: partial(_extension, tester, "scale", [term])
        for term in terms
        if term.effect in SLOPES and term._replace(effect="scale") not in terms
    }
    return _table(method, tests)
