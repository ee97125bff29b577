"""Likelihood ratio tests between fits, after checking that they are valid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from catglm.core import Array
from catglm.data.columns import match_labels
from catglm.data.sample import Observations
from catglm.inference.hypotheses.nesting import check_same_family, is_nested
from catglm.inference.hypotheses.wald import chi2_pvalue
from catglm.inference.protocol import Fit, fit_of, require_likelihood, require_maximum
from catglm.inference.report import Report, Reportable, Section, pvalue_text

# A statistic below this is 0, to the precision of two integrated likelihoods.
_NO_GAIN = 1e-6


def caveat(fit: Fit) -> str:
    """Say what makes a fit's log-likelihood less than an ordinary maximum, if anything does."""
    estimate = fit.estimate
    if not estimate.stationary:
        return "did not converge"
    if estimate.diverging.any():
        return "is separated: llf is a supremum"
    return "is on a boundary: p is approximate" if estimate.n_binding else ""


def _fingerprints(fit: Fit, order: Array) -> Array:
    """Hash the rows with their responses, and the rows with their weights."""

    def fingerprint(part: Observations) -> Array:
        rows = pd.util.hash_pandas_object(part.index).to_numpy() + np.arange(
            len(part), dtype=np.uint64
        )
        responses = pd.util.hash_array(order[part.codes])
        if (further := fit.specification.further_response(part.table)) is not None:
            responses ^= pd.util.hash_array(further + np.uint64(1))
        hashes = responses, pd.util.hash_array(part.unit_weights())
        return np.array([pd.util.hash_array(rows ^ values).sum() for values in hashes])

    return np.sum(fit.sample.map(fingerprint), axis=0)


def check_same_rows(first: Fit, second: Fit) -> Array:
    """Refuse fits to different data. Return where the second's categories are among the first's."""
    categories = [fit.specification.response.categories for fit in (first, second)]
    order = match_labels(categories[1], categories[0])
    sizes = [fit.sample.totals.n_observations for fit in (first, second)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The fits use different rows: {sizes[0]:,} and {sizes[1]:,}. If values are missing, "
            "drop the incomplete rows once, and fit both models to what is left."
        )
    if len(categories[0]) != len(categories[1]) or (order < 0).any():
        raise ValueError(
            "The fits have different response categories, so their likelihoods cannot be compared."
        )
    for fit in (first, second):
        fit.sample.require_rows("Checking that two fits are comparable")
    rows, weights = _fingerprints(first, np.arange(len(order))) == _fingerprints(second, order)
    if not rows:
        raise ValueError(
            "The fits use different rows or responses. Fit both to the same data, in the same"
            " order."
        )
    if not weights:
        raise ValueError("The fits use different weights. Fit both with the same ones.")
    return order


def _count(fit: Fit, effect: str) -> int:
    return sum(parameter.effect == effect for parameter in fit.specification.parameters)


def _n_new_variances(small: Fit, large: Fit) -> int:
    """Count the variances that the smaller model holds at 0, the end of their range."""
    return max(_count(large, "sd") - _count(small, "sd"), 0)


def _mixture_pvalue(statistic: float, df: float, n_variances: int) -> float:
    """Refer to chi-bar-squared: each tested variance is estimated as 0 half the time."""
    if n_variances and statistic < _NO_GAIN:
        return 1.0
    at_zero = np.arange(n_variances + 1)
    tails = [chi2_pvalue(statistic, df - count) if count < df else 0.0 for count in at_zero]
    return float(special.binom(n_variances, at_zero) @ tails / 2**n_variances)


def _approximations(small: Fit, large: Fit) -> list[str]:
    """Say how the reference distribution of a test departs from chi-squared."""
    notes = []
    if count := _n_new_variances(small, large):
        df = len(large.estimate.params) - len(small.estimate.params)
        notes.append(
            "A variance of 0 is at the end of its range, so the p-value is from a mixture of"
            f" chi-squared on {df - count} to {df} df."
            + " It treats the variances' estimates as independent."
            * (count > 1)
        )
    if any(_count(large, effect) and not _count(small, effect) for effect in ("phi", "shape")):
        notes.append(
            "The p-value is approximate if the smaller model leaves the stereotype scores"
            " undefined, or has Student's df at infinity."
        )
    return notes


@dataclass(frozen=True, repr=False)
class LRTest(Reportable):
    """Likelihood ratio tests between successive models.

    Attributes
    ----------
    table : DataFrame
        A row for each model, smallest first.
    statistic, df, pvalue : float
        The test of the last pair.
    """

    table: pd.DataFrame
    statistic: float
    df: int
    pvalue: float
    notes: list[str]

    def summary(self) -> Report:
        """Return the tests as a report."""
        rows = [["Model", "parameters", "llf", "AIC", "LR", "df", "p-value"]]
        for label, row in self.table.iterrows():
            test = (
                [f"{row.statistic:.4f}", f"{row.df:.0f}", pvalue_text(row.pvalue)]
                if row.df > 0
                else [""] * 3
            )
            rows.append([str(label), str(row.n_params), f"{row.llf:.6f}", f"{row.aic:.3f}", *test])
        models = [[f"Model {label}", text] for label, text in self.table["model"].items()]
        return Report(
            "Likelihood ratio test",
            [
                Section("facts", models),
                Section("table", rows),
                Section("notes", [[note] for note in self.notes]),
            ],
        )


def lr_test(*fits: Any) -> LRTest:
    """Compare nested models by likelihood ratio.

    Parameters
    ----------
    *fits : results
        Two or more fits to the same rows, in any order. Each must be nested in the next larger.

    Returns
    -------
    LRTest
        It prints as a table, and has `statistic`, `df` and `pvalue` for the last pair. A test of a
        random effect's variance refers to a mixture of chi-squared distributions.

    Raises
    ------
    ValueError
        If the rows, weights, ratio or cdf differ, if the models are not nested, or if a fit is
        penalized, clustered, has sampling weights or did not converge.
    """
    usage = "lr_test compares two or more catglm fits, as in lr_test(smaller, larger)."
    if len(fits) < 2:
        raise ValueError(usage)
    ordered = sorted((fit_of(fit, usage) for fit in fits), key=lambda fit: len(fit.estimate.params))
    for fit in ordered:
        require_likelihood(
            fit, "A likelihood ratio test", "wald_test() or anova(method='wald') on the larger fit"
        )
        require_maximum(fit, "A likelihood ratio test")
    # Integrals that are approximated differently would compare the approximations.
    ordered = [reduce(lambda one, other: one.approximated_like(other), ordered, f) for f in ordered]
    notes = [
        f"Model {i} {text}." for i, fit in enumerate(ordered, start=1) if (text := caveat(fit))
    ]
    for small, large in pairwise(ordered):
        order = check_same_rows(small, large)
        check_same_family(small, large)
        if not is_nested(small, large, order):
            raise ValueError(
                f"The models are not nested: {small.specification} is not a special case of "
                f"{large.specification} with fewer parameters. Compare them by AIC or BIC."
            )
        notes += _approximations(small, large)
    table = pd.DataFrame(
        [
            (str(fit.specification), len(fit.estimate.params), fit.estimate.loglike)
            for fit in ordered
        ],
        range(1, len(fits) + 1),
        ["model", "n_params", "llf"],
    )
    table["aic"] = 2 * (table.n_params - table.llf)
    table["statistic"], table["df"] = (2 * table.llf.diff()).clip(lower=0), table.n_params.diff()
    table["pvalue"] = [np.nan] + [
        _mixture_pvalue(statistic, df, _n_new_variances(*pair))
        for statistic, df, pair in zip(table.statistic[1:], table.df[1:], pairwise(ordered))
    ]
    last = table.iloc[-1]
    return LRTest(table, float(last.statistic), int(last.df), float(last.pvalue), notes)
