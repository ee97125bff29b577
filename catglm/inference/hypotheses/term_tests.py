"""Tests by term: whether it is needed, has parallel slopes, or belongs in the scale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.hypotheses.brant import cut_by_cut, is_thin
from catglm.inference.hypotheses.comparing import Tester, likelihood_ratio, revised, wald
from catglm.inference.hypotheses.linearity import Curve, curves
from catglm.inference.hypotheses.revisions import Changes, Height, Surface, zero_or_equal
from catglm.inference.hypotheses.trend import allows_trend, trend_scores
from catglm.inference.hypotheses.wald import JointTest, joint_test, require_errors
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
from catglm.inference.variance.resampling import is_regular
from catglm.messages import FitError, check_choice

_METHODS = ("lr", "wald", "score")
# With more categories than this, a slope for each is too slow and weak a default test.
_MANY_CATEGORIES = 20
# Giving a term of more columns than this a new effect is too slow, and often separated, to fit.
_MANY_COLUMNS = 100
_MANY_TERMS = 30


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


def _extension(tester: Tester, effect: str, terms: list[ModelTerm]) -> JointTest:
    """Test giving terms another effect, which their margins have in both models."""
    margins: Changes = dict.fromkeys(_margins(tester.fit, terms, effect), effect)
    if not margins and len(terms) == 1 and (test := tester.scored_in_batch(terms[0], effect)):
        return test
    changed = [term._replace(effect=effect) for term in terms]
    larger = {**margins, **dict.fromkeys(terms, effect)}
    return tester.compare(margins, larger, changed, equal=effect == "local")


def _above(fit: Fit, terms: Collection[ModelTerm]) -> Changes:
    """Drop the interactions that contain any of these terms."""
    present = fit.specification.terms
    return {t: None for t in present if any(map(t.contains, terms)) and t not in terms}


def _term_hypothesis(fit: Fit, term: ModelTerm) -> tuple[Fit, Array]:
    large = revised(fit, _above(fit, [term]))
    return large, zero_or_equal(large.specification.parameters, [term], False)


def _curve_hypothesis(fit: Fit, curve: Curve) -> tuple[Fit, Array]:
    large = revised(fit, _above(fit, curve.terms))
    return large, curve.bends(large)


def _fixed_terms(fit: Fit) -> list[ModelTerm]:
    return [term for term in fit.specification.terms if term.effect != "random"]


def term_hypotheses(fit: Fit, nonlinear: bool) -> dict[str, Callable[[], tuple[Fit, Array]]]:
    """For each row of `anova`, give a function for the larger fit and the combinations tested."""
    return {term.label: partial(_term_hypothesis, fit, term) for term in _fixed_terms(fit)} | {
        curve.label: partial(_curve_hypothesis, fit, curve)
        for curve in (curves(fit) if nonlinear else ())
    }


def _anova_row(tester: Tester, term: ModelTerm) -> JointTest:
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
        return likelihood_ratio(straight, Height.of(large))
    test = wald(large, bends)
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
    tester = Tester(fit, method)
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
    # A Wald test needs a fit and a covariance for each term, or a fit under every replicate too.
    variance = fit.options.variance
    costly = _is_wide(fit, terms) or isinstance(variance, Replicated)
    costly |= variance.robust and len(terms) > _MANY_TERMS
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
        many or thin categories; and "score", which needs no refit, where refits would be slow.
        "brant" compares binary fits at the cuts of a cumulative model. "trend" is a score test
        against slopes that are quadratic in the category's rank.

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
        test = partial(_extension, Tester(fit, method), "local")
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
    terms, tester = fit.specification.terms, Tester(fit, method)
    tests = {
        term.label: partial(_extension, tester, "scale", [term])
        for term in terms
        if term.effect in SLOPES and term._replace(effect="scale") not in terms
    }
    return _table(method, tests)
