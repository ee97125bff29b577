"""Goodness-of-fit tests, for grouped and for ungrouped data."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.diagnostics.residuals import Cells, cells_of, deviances, pearson_residuals
from catglm.inference.effects.scenarios import Population, average
from catglm.inference.hypotheses.wald import chi2_pvalue
from catglm.inference.protocol import Fit, is_penalized, likelihood_obstacle, require_maximum
from catglm.messages import check_count

_GROUP = "(fit group)"
# Cochran's rule: the chi-squared approximation needs most expected counts to be this large.
_ENOUGH = 5


def saturated_comparison(fit: Fit) -> tuple[float, float, int, float]:
    """Return the deviance, Pearson's statistic, their df, and the mean expected count in a cell.

    The cells are the rows of grouped counts, or else the distinct covariate patterns.
    """
    observations = fit.sample.in_memory("Goodness of fit")
    specification = fit.specification
    cells = cells_of(fit, observations)
    if observations.grouped:
        observed, expected = cells.observed, cells.expected
    else:
        observed, expected = cells.totals(
            cells.rows.table.group_numbers([*specification.variables, *specification.other_columns])
        )
    df = int((expected > 0).sum()) - expected.shape[1] - len(fit.estimate.params)
    return (
        float(deviances(observed, expected).sum()),
        float((pearson_residuals(observed, expected) ** 2).sum()),
        df,
        float(expected.mean()),
    )


def quantile_groups(values: Array, weights: Array, count: int) -> Array:
    """Number groups of about equal weight, in order of `values`, keeping ties together."""
    _, tie = np.unique(values.round(12), return_inverse=True)
    shares = np.bincount(tie, weights) / weights.sum()
    return np.unique(((np.cumsum(shares) - shares / 2) * count).astype(int), return_inverse=True)[
        1
    ][tie]


def _influence(fit: Fit, n_groups: int, correction: Array, block: Observations) -> Array:
    """Return each observation's part in the cells' O - E, allowing for the estimation."""
    specification = fit.specification
    params = fit.estimate.params
    rows = np.arange(len(block))
    misses = -specification.probabilities(params, block.table)
    misses[block.codes, rows] += 1
    spread = np.zeros((n_groups, *misses.shape))
    spread[np.asarray(block.table.columns[_GROUP]), :, rows] = misses.T
    return spread.reshape(-1, len(block)) - correction @ specification.row_scores(params, block)


def _binned_test(
    fit: Fit, observations: Observations, cells: Cells, count: int
) -> tuple[float, float]:
    """Test O - E within groups of the prediction, with its exact asymptotic covariance."""
    response = observations.response
    weights = cells.rows.unit_weights()
    ranking = (
        np.arange(len(response.categories)) @ cells.probabilities
        if response.has_order
        else cells.probabilities[-1]
    )
    groups = quantile_groups(ranking, weights, count)
    observed, expected = (part.T.ravel() for part in cells.totals(groups))
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    gradient = np.concatenate(
        [
            average(fit, Population(cells.rows.table.take(rows), weights[rows]))[:, 1:]
            for rows in members
        ]
    )
    root = fit.refit(maxiter=0, information="expected").estimate.covariance.root
    explained = gradient @ root
    variance = np.diag(expected) - explained @ explained.T
    size = len(response.categories)
    for group, rows in enumerate(members):
        own = slice(group * size, (group + 1) * size)
        values = cells.probabilities[:, rows]
        variance[own, own] -= (values * weights[rows]) @ values.T
    scale = np.sqrt(np.maximum(expected, 1e-8))
    sizes, directions = np.linalg.eigh(variance / scale / scale[:, None])
    # Directions that the fit has all but used up carry rounding and second-order error only.
    kept = sizes > 1e-2 * max(sizes[-1], 1e-2)
    whiten = (directions[:, kept] / np.sqrt(sizes[kept])).T / scale
    statistic = float(((whiten @ (observed - expected)) ** 2).sum())
    if not fit.options.variance.robust or not kept.any():
        return statistic, int(kept.sum())
    grouped = observations.assign({_GROUP: groups[observations.row_numbers()]})
    influence = partial(_influence, fit, len(members), explained @ root.T)
    robust, df = fit.options.variance.of_total(grouped, influence, len(expected))
    return _rao_scott(statistic, whiten @ robust @ whiten.T, min(df, fit.sample.nobs))


def _rao_scott(statistic: float, effects: Array, df: float) -> tuple[float, float]:
    """Match a chi-squared to the statistic's mean and variance, given its design effects.

    Inverting a robust covariance of this size would need far more clusters than surveys have.
    """
    total = np.trace(effects)
    # Noise in the estimated effects inflates their sum of squares by a known amount.
    squares = ((effects**2).sum() - total**2 / df) * df**2 / max((df - 1) * (df + 2), 1)
    squares = max(squares, total**2 / len(effects))
    return float(statistic * total / squares), float(total**2 / squares)


def goodness_of_fit(fit: Fit, groups: int = 10) -> pd.DataFrame:
    """Test the fit against the data.

    Parameters
    ----------
    groups : int
        The most groups for the binned test.

    Returns
    -------
    DataFrame
        `statistic`, `df` and `pvalue`. Rows "deviance" and "pearson" compare the model with a
        saturated one, and appear when the data are grouped, or when covariate patterns repeat
        enough. Row "binned" suits ungrouped data: like Hosmer and Lemeshow's test it groups the
        rows by their prediction, but it uses the covariance of the counts, so its df are right.
        Under robust errors it has Rao and Scott's second-order correction, and fractional df.
    """
    check_count("groups", groups, 2)
    if is_penalized(fit):
        raise ValueError(
            "Goodness-of-fit tests are not valid for a penalized fit. Look at observed_expected()."
        )
    require_maximum(fit, "A goodness-of-fit test")
    observations = fit.sample.in_memory("Goodness of fit")
    tests: dict[str, tuple[float, float]] = {}
    deviance, pearson, df, typical = saturated_comparison(fit)
    if not likelihood_obstacle(fit) and (observations.grouped or typical >= _ENOUGH):
        tests = {"deviance": (deviance, df), "pearson": (pearson, df)}
    count = int(
        np.clip(fit.sample.nobs // (_ENOUGH * len(observations.response.categories)), 2, groups)
    )
    tests["binned"] = _binned_test(fit, observations, cells_of(fit, observations), count)
    table = pd.DataFrame(
        [(*test, chi2_pvalue(*test)) for test in tests.values()],
        list(tests),
        ["statistic", "df", "pvalue"],
    )
    if (table["df"] <= 0).any():
        table["note"] = np.where(table["df"] > 0, "", "the model is saturated for these cells")
    return table
