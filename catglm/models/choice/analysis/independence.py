"""Hausman and McFadden's test of the independence of irrelevant alternatives."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import match_labels
from catglm.data.sample import Observations
from catglm.inference.hypotheses.wald import JointTest, quadratic_test
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit, is_penalized, require_maximum
from catglm.inference.variance.estimators import ModelBased, Sandwich
from catglm.inference.variance.sandwich import square_root
from catglm.messages import FitError, as_list, check_choice
from catglm.models.choice.layout import WideLayout
from catglm.models.choice.specification import ChoiceSpecification

# The two covariances agree to this share in directions where the restricted fit loses nothing.
_NO_DIFFERENCE = 1e-8


def _refit(fit: Any, sample: Observations, reference: Any) -> Any:
    position = sample.response.categories.index(reference)
    declared = replace(fit.model.declared, response=sample.response, reference=position)
    return fit.model.pending_on(declared, sample).solve(replace(fit.options, variance=ModelBased()))


def _influence(fit: Any, positions: list[int], block: Observations) -> Array:
    root = fit.estimate.covariance.root
    return root[positions] @ root.T @ fit.specification.row_scores(fit.estimate.params, block)


def _gap_influence(
    full: Any, part: Any, names: list[str], group_of: Array, block: Observations
) -> Array:
    """Return what each observation adds to the difference between the two sets of estimates."""
    at_full, at_part = ([fit.specification.names.index(n) for n in names] for fit in (full, part))
    gap, kept = -_influence(full, at_full, block), np.flatnonzero(group_of[block.codes] >= 0)
    if len(kept):
        rows = replace(block.take(kept), codes=group_of[block.codes[kept]])
        gap[:, kept] += _influence(part, at_part, rows)
    return gap


def _classic(gap: Array, full: Array, part: Array) -> JointTest:
    scale = np.sqrt(part.diagonal())
    values, vectors = np.linalg.eigh((part - full) / scale / scale[:, None])
    kept = np.abs(values) > _NO_DIFFERENCE
    statistic = float((((gap / scale) @ vectors)[kept] ** 2 / values[kept]).sum())
    indefinite = "the difference of the covariances is not positive"
    return JointTest(statistic, int(kept.sum()), note=indefinite * bool((values[kept] < 0).any()))


def _test(fit: Any, dropped: list[Any], method: str | None) -> JointTest:
    rows, specification = fit.sample.in_memory("hausman_mcfadden"), fit.specification
    labels = specification.response.categories
    kept = np.setdiff1d(np.arange(len(labels)), match_labels(dropped, labels))
    if len(kept) < 2:
        raise ValueError("drop must leave at least two alternatives.")
    group_of = np.full(len(labels), -1)
    group_of[kept] = np.arange(len(kept))
    response = replace(rows.response, categories=tuple(labels[at] for at in kept))
    reference = specification.equations[-1]
    full = fit
    if reference not in response.categories:
        full = _refit(fit, rows, reference := response.categories[-1])
    fewer = rows.regroup(group_of, response)
    if not len(fewer):
        raise FitError("no case chose any of the other alternatives")
    part = _refit(fit, fewer, reference)
    if not part.estimate.converged:
        raise FitError("the fit to the other alternatives has no maximum")
    # A coefficient that takes over an aliased one's work no longer estimates the same thing.
    changed = part.specification.relation or {}
    names = [
        n for n in part.specification.names if n in full.specification.names and n not in changed
    ]
    if not names:
        raise FitError("the two fits share no parameter")
    at = [[one.specification.names.index(name) for name in names] for one in (full, part)]
    gap = part.estimate.params[at[1]] - full.estimate.params[at[0]]
    note = ""
    if method != "robust":
        roots = (one.estimate.covariance.root[own] for one, own in zip((full, part), at))
        classic = _classic(gap, *(root @ root.T for root in roots))
        if method == "classic" or not classic.note:
            return classic
        note = f"robust, since {classic.note}"
    variance = fit.options.variance if fit.options.variance.robust else Sandwich()
    matrix, df = variance.of_total(
        rows, partial(_gap_influence, full, part, names, group_of), len(names)
    )
    test = quadratic_test(gap, square_root(matrix), df)
    return test._replace(note=test.note or note)


def hausman_mcfadden(fit: Fit, drop: Any = None, *, method: str | None = None) -> pd.DataFrame:
    """Test a conditional logit's independence of irrelevant alternatives.

    If it holds, a fit without some alternatives, and without the cases that chose them, estimates
    the same coefficients.

    Parameters
    ----------
    drop : label or list, optional
        The alternatives to leave out together; by default each one in turn.
    method : {"classic", "robust"}, optional
        The classic test takes the difference of the two covariances. The robust one takes a
        sandwich of both fits' scores. It is the default under robust errors, and wherever that
        difference is not positive definite.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue` by what was left out, and a `note` column if needed.
    """
    specification, robust = fit.specification, fit.options.variance.robust
    assert isinstance(specification, ChoiceSpecification)
    check_choice("method", method, (None, "classic", "robust"))
    method = method or ("robust" if robust else None)
    specification.require_utilities("The Hausman-McFadden test")
    require_maximum(fit, "The Hausman-McFadden test")
    if specification.further_parameters() or specification.outcome == "ranks" or is_penalized(fit):
        raise ValueError(
            "The Hausman-McFadden test is for a plain conditional logit of first choices. Test"
            " nests or random coefficients against it with lr_test()."
        )
    if robust and method == "classic":
        raise ValueError("The classic test assumes independent cases. Use method='robust'.")
    labels = specification.response.categories
    if not isinstance(specification.layout, WideLayout) or len(labels) < 3:
        raise ValueError("The Hausman-McFadden test needs three or more alternatives that recur.")
    sets = [[label] for label in labels] if drop is None else [as_list(drop)]
    for label in sets[0]:
        if match_labels([label], labels)[0] < 0:
            check_choice("alternative", label, labels)
    tests = {}
    for dropped in progress_bar(sets, "Hausman-McFadden"):
        try:
            test = _test(fit, dropped, method)
        except FitError as error:
            test = JointTest(np.nan, 0, note=str(error))
        tests[", ".join(map(str, dropped))] = (test.statistic, test.df, test.pvalue, test.note)
    table = pd.DataFrame(
        tests.values(), pd.Index(tests, name="dropped"), ["statistic", "df", "pvalue", "note"]
    )
    return table if table["note"].any() else table.drop(columns="note")
