"""Tests by term: whether it is needed, has parallel slopes, or belongs in the scale."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.hypotheses.brant import cut_by_cut
from catglm.inference.hypotheses.likelihood_ratio import caveat
from catglm.inference.hypotheses.wald import (
    combination_root,
    joint_pvalue,
    quadratic_form,
    selector,
)
from catglm.inference.parameters import SLOPES, ModelTerm, positions_by_column
from catglm.inference.protocol import (
    Fit,
    is_penalized,
    likelihood_obstacle,
    require_likelihood,
    require_maximum,
)
from catglm.messages import check_choice

_METHODS = ("lr", "wald", "score")
Changes = Mapping[ModelTerm, str | None]


class _Test(NamedTuple):
    statistic: float
    df: int
    note: str = ""


def _settle(fit: Fit, method: str | None, valid: Sequence[str], robust: str = "wald") -> str:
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


def _hypothesis(large: Fit, terms: Collection[ModelTerm], equal: bool) -> Array:
    """Return combinations that are 0 if each column's coefficients are `equal`, or else all 0."""
    columns = positions_by_column(large.specification.parameters, terms)
    blocks = (np.diff(selector(large, positions), int(equal), axis=0) for positions in columns)
    return np.concatenate([selector(large, []), *blocks])


def _quadratic(values: Array, root: Array, note: str = "") -> _Test:
    statistic, rank = quadratic_form(values, root)
    if np.isnan(statistic):
        return _Test(np.nan, rank, "separated fit; use method='lr'")
    if rank < len(values):
        return _Test(np.nan, len(values), "too few clusters for this many coefficients")
    return _Test(statistic, rank, note)


def _compare(
    fit: Fit,
    method: str,
    smaller: Changes,
    larger: Changes,
    terms: Collection[ModelTerm],
    equal: bool = False,
) -> _Test:
    """Test one revision of the fit against another, in which `terms` are the ones in question."""

    def revised(changes: Changes) -> Fit:
        return fit.refit(changes) if changes else fit

    if method == "lr":
        small, large = revised(smaller), revised(larger)
        statistic = max(2 * (large.estimate.loglike - small.estimate.loglike), 0.0)
        notes = [
            f"{size} fit {text}"
            for size, one in (("smaller", small), ("larger", large))
            if (text := caveat(one))
        ]
        known = small.estimate.stationary and large.estimate.stationary
        return _Test(
            statistic if known else np.nan,
            len(large.estimate.params) - len(small.estimate.params),
            "; ".join(notes),
        )
    if method == "wald":
        large = revised(larger)
        params = large.estimate.params
        doubtful = large.estimate.n_binding or not large.estimate.stationary
        note = f"larger fit {caveat(large)}" if doubtful else ""
    else:
        # The score test is the Wald test of one scoring step away from the smaller fit.
        large = fit.refit(larger, start=revised(smaller), maxiter=0, information="expected")
        note = ""
        params = large.estimate.params + large.estimate.covariance.times(large.score())
    hypothesis = _hypothesis(large, terms, equal)
    return (
        _quadratic(hypothesis @ params, combination_root(large, hypothesis), note)
        if len(hypothesis)
        else _Test(0.0, 0)
    )


def _extension(fit: Fit, method: str, terms: list[ModelTerm], effect: str) -> _Test:
    """Test giving terms another effect. Their margins get it in both models, as coding demands."""
    present = fit.specification.terms
    margins: Changes = {
        other: effect
        for other in present
        if other not in terms
        and other._replace(effect=effect) not in present
        and any(term.contains(other) for term in terms)
    }
    changed = [term._replace(effect=effect) for term in terms]
    return _compare(
        fit,
        method,
        margins,
        {**margins, **dict.fromkeys(terms, effect)},
        changed,
        equal=effect == "local",
    )


def _anova_row(fit: Fit, method: str, term: ModelTerm) -> _Test:
    terms = fit.specification.terms
    above: Changes = {other: None for other in terms if other.contains(term)}
    test = _compare(fit, method, {**above, term: None}, above, [term])
    sharing = [
        other
        for other in terms
        if (other.node, other.effect) == (term.node, "stereotype") and other not in above
    ]
    if sharing == [term] and not test.note:
        return test._replace(note="phi is undefined without it: p is approximate")
    return test


def _table(fit: Fit, method: str, tests: Mapping[str, Callable[[], _Test]]) -> pd.DataFrame:
    rows = []
    for run in tests.values():
        try:
            test = run()
        except ValueError as error:
            test = _Test(np.nan, 0, str(error))
        note = test.note or ("" if test.df else "it adds no parameter to the model")
        rows.append((test.statistic, test.df, joint_pvalue(fit, test.statistic, test.df), note))
    table = pd.DataFrame(
        rows, pd.Index(list(tests), name="term"), ["statistic", "df", "pvalue", "note"]
    )
    table.attrs["method"] = method
    return table if any(table["note"]) else table.drop(columns="note")


def anova(fit: Fit, method: str | None = None) -> pd.DataFrame:
    """Test each term, after all others except the interactions that contain it (type II).

    Parameters
    ----------
    method : {"lr", "wald", "score"}, optional
        By default "lr", or "wald" for clustered, penalized or sampling-weighted fits.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue` by term, and a `note` column if any row needs one.
    """
    method = _settle(fit, method, _METHODS)
    return _table(
        fit,
        method,
        {term.label: partial(_anova_row, fit, method, term) for term in fit.specification.terms},
    )


def parallel_test(fit: Fit, method: str | None = None) -> pd.DataFrame:
    """Test whether each global term, and then all together, needs a slope in each equation.

    Parameters
    ----------
    method : {"lr", "wald", "score", "brant"}, optional
        By default "lr", or "wald" for clustered, penalized or sampling-weighted fits. "score"
        needs no refit. "brant" compares binary fits at each cut of a cumulative model.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue` by term and "overall", and a `note` column if needed.
    """
    method = _settle(fit, method, (*_METHODS, "brant"))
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
    binary_fits = cache(partial(cut_by_cut, fit))
    if method == "brant":
        cumulative = [term for term in terms if fit.components[term.node].likelihood.ratio.paired]
        if not cumulative:
            raise ValueError(
                "Brant's test is for the cumulative ratio. Use method='lr', 'wald' or 'score'."
            )
        terms = cumulative
        binary_fits()

    def test(tested: list[ModelTerm]) -> _Test:
        if method == "brant":
            return _quadratic(*binary_fits().differences(tested))
        return _extension(fit, method, tested, "local")

    return _table(
        fit,
        method,
        {**{term.label: partial(test, [term]) for term in terms}, "overall": partial(test, terms)},
    )


def scale_test(fit: Fit, method: str | None = None) -> pd.DataFrame:
    """Test whether each term that is not yet in the scale belongs there too.

    Parameters
    ----------
    method : {"lr", "wald", "score"}, optional
        By default "lr", or "score" for clustered or sampling-weighted fits. With two categories the
        scale is weakly determined, and the Wald test rejects far too often.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue` by term, and a `note` column if any row needs one.
    """
    if is_penalized(fit):
        raise ValueError("scale_test needs scale terms, which a penalized fit cannot have.")
    method = _settle(fit, method, _METHODS, robust="score")
    terms = fit.specification.terms
    tests = {
        term.label: partial(_extension, fit, method, [term], "scale")
        for term in terms
        if term.effect in SLOPES and term._replace(effect="scale") not in terms
    }
    return _table(fit, method, tests)
