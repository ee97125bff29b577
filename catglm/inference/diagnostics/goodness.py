"""Goodness-of-fit tests, for grouped and for ungrouped data."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from catglm import limits
from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.diagnostics.cells import (
    Cells,
    Evidence,
    band_sums,
    category_bands,
    each_block,
    group_sums,
    quantile_groups,
)
from catglm.inference.hypotheses.wald import chi2_pvalue
from catglm.inference.protocol import Fit, is_penalized, likelihood_obstacle, require_maximum
from catglm.messages import check_count

_GROUP, _MISSES = "(fit group)", "(misses)"
# Cochran's rule: the chi-squared approximation needs most expected counts to be this large.
_ENOUGH = 5
# The binned test merges the categories into this many bands, if there are more.
_MOST_BANDS = 10
# Directions that the fit has all but used up carry rounding and second-order error only.
_LEAST_VARIANCE = 1e-2
# How far a statistic's mean (in standard deviations) and variance (as a share) may be from the
# chi-squared's. At either limit a 5% test rejects about 8% of true models.
_MEAN_TOLERANCE = 0.25
_VARIANCE_TOLERANCE = 0.4
# Past this expected count a cell adds what the chi-squared says; below it, counts stay under 64.
_LARGE_CELL, _LARGEST_COUNT = 25, 64


class Saturated(NamedTuple):
    """A model against the saturated one, on the `patterns` of rows and their cells."""

    deviance: float
    pearson: float
    patterns: Evidence


def _require_independent_rows(fit: Fit, observations: Observations, what: str) -> None:
    if fit.specification.units(observations.table) is not None:
        raise ValueError(
            f"{what} treats the rows as independent, and here they share random effects. Compare"
            " the data with simulate(), or look at observed_expected()."
        )


def _by_pattern(fit: Fit, rows: Observations) -> Observations:
    """Turn observations into grouped counts, with a row for each covariate pattern."""
    if rows.grouped:
        return rows
    specification, count = fit.specification, len(rows.response.categories)
    patterns = rows.table.group_numbers([*specification.variables, *specification.other_columns])
    keys = patterns.astype(np.int64) * count + rows.codes
    keys, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(cell, rows.unit_weights())
    return replace(rows.take(first), weights=weights, positions=keys // count, grouped=True)


def saturated_comparison(fit: Fit) -> Saturated:
    """Compare the model with the saturated one, over grouped rows or covariate patterns."""
    observations = fit.sample.in_memory("Goodness of fit")
    _require_independent_rows(fit, observations, "The comparison with a saturated model")
    patterns = Evidence.of(fit, _by_pattern(fit, observations))
    observed = patterns.observations.unit_weights()
    totals = np.bincount(patterns.row_of, observed)[patterns.row_of]
    expected = totals * patterns.by_observation(lambda values, own: values[own])
    # The cells without observations add nothing to either sum, written this way.
    deviance = 2 * special.rel_entr(observed, expected).sum()
    pearson = (observed * (observed / expected - 1)).sum()
    return Saturated(max(float(deviance), 0.0), max(float(pearson), 0.0), patterns)


def _departures(cells: Cells) -> Array:
    """Return the df, the deviance's mean less them, and Pearson's variance less twice them."""
    totals, expected = cells.weights, cells.expected
    possible = (expected > 0).sum(axis=0)
    # Haldane's variance, and the exact mean over each cell's binomial distribution.
    extra = (1 / expected[expected > 0]).sum() - ((possible**2 + 2 * possible - 2) / totals).sum()
    small = (expected > 0) & (expected < _LARGE_CELL) & (cells.probabilities < 1)
    p, mean, size = cells.probabilities[small], expected[small], totals[np.nonzero(small)[1]]
    bias = -(1 - p).sum()
    for count in range(1, min(int(size.max(initial=0)), _LARGEST_COUNT) + 1):
        log_chance = special.xlogy(count, p) + special.xlog1py(size - count, -p)
        chance = special.binom(size, count) * np.exp(log_chance)
        bias += 2 * special.rel_entr(count, mean) @ np.where(size >= count, chance, 0.0)
    return np.array([(possible - 1).sum(), bias, extra])


def _repeats(fit: Fit, rows: Observations) -> bool:
    """Tell whether covariate patterns repeat enough to be treated as grouped counts."""
    n_cells = len(_by_pattern(fit, rows).first_of_each_row) * len(rows.response.categories)
    return fit.sample.nobs >= _ENOUGH * n_cells


def _saturated_tests(fit: Fit) -> dict[str, tuple[float, float, float]]:
    """Return each statistic, its df, and its p-value if the chi-squared distribution holds."""
    deviance, pearson, patterns = saturated_comparison(fit)
    df, bias, extra = np.sum(list(patterns.map(_departures)), axis=0)
    df = int(df) - len(fit.estimate.params)
    tests = {
        "deviance": (deviance, bias**2 <= _MEAN_TOLERANCE**2 * 2 * df),
        "pearson": (pearson, abs(extra) <= _VARIANCE_TOLERANCE * 2 * df),
    }
    return {
        name: (statistic, df, chi2_pvalue(statistic, df) if valid else np.nan)
        for name, (statistic, valid) in tests.items()
    }


def _influence(fit: Fit, correction: Array, block: Observations) -> Array:
    """Return each observation's part in the cells' O - E, allowing for the estimation."""
    groups, misses = (np.asarray(block.table.columns[name]) for name in (_GROUP, _MISSES))
    spread = np.zeros((len(correction) // misses.shape[1], *misses.T.shape))
    spread[groups, :, np.arange(len(block))] = misses
    scores = fit.specification.row_scores(fit.estimate.params, block)
    return spread.reshape(-1, len(block)) - correction @ scores


def _gradient(evidence: Evidence, rows: Array, weights: Array, bands: Array) -> Array:
    """Return the gradient of some rows' expected count in each band."""
    specification, params = evidence.specification, evidence.params

    def on_block(at: slice) -> Array:
        expansion = specification.expand(params, evidence.table.take(rows[at]))
        totals = band_sums(expansion.total(weights[rows[at]], len(params)), bands)
        return sparse.csr_array(totals).toarray()[:, 1:]

    return np.asarray(sum(each_block(on_block, specification, len(rows))))


def _whitener(variance: Array, expected: Array) -> Array:
    """Return the combinations of cells that have unit variance and no covariance."""
    scale = np.sqrt(np.maximum(expected, 1e-8))
    sizes, directions = np.linalg.eigh(variance / scale / scale[:, None])
    kept = sizes > _LEAST_VARIANCE * max(sizes[-1], _LEAST_VARIANCE)
    return (directions[:, kept] / np.sqrt(sizes[kept])).T / scale


def _at_band_edges(evidence: Evidence, bands: Array) -> tuple[Evidence, Array]:
    """Keep a cumulative model's intercepts at the bands' edges, and say where its parameters were.

    That is the same model for the merged categories, at a small part of the cost.
    """
    specification, rows = evidence.specification, evidence.observations
    edges = np.flatnonzero(np.diff(bands, append=-1))
    response = replace(rows.response, categories=tuple(rows.response.categories[j] for j in edges))
    merged = replace(specification, response=response)
    kept = pd.Index(specification.names).get_indexer(merged.names)
    ungrouped = replace(rows, codes=bands[rows.codes], response=response, grouped=False)
    return Evidence(merged, evidence.params[kept], ungrouped), kept


def _binned_test(
    fit: Fit, observations: Observations, most_groups: int
) -> tuple[float, float, float]:
    """Test O - E within groups of the prediction, with its exact asymptotic covariance."""
    evidence, kept = Evidence.of(fit, observations), np.arange(len(fit.estimate.params))
    bands = category_bands(observations.totals.counts, _MOST_BANDS)
    # Only the cumulative ratio allows this many categories. Its expected information would cost
    # J x n, and with so many rows the observed is as good.
    if len(bands) > limits.CATEGORIES_LINEAR and None in fit.components:
        evidence, kept = _at_band_edges(evidence, bands)
        bands, inverse = np.unique(bands), fit.estimate.covariance
    else:
        inverse = fit.refit(maxiter=0, information="expected").estimate.covariance
    weights = evidence.observations.by_row().unit_weights()
    values = evidence.by_row(lambda cells: band_sums(cells.probabilities, bands))
    size = len(values)
    ranking = np.arange(size) @ values if observations.response.has_order else values[-1]
    count = int(np.clip(fit.sample.nobs // (_ENOUGH * size), 2, most_groups))
    groups = quantile_groups(ranking, weights, count)
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    expected = group_sums((values * weights).T, groups, len(members)).ravel()
    cell = groups[evidence.row_of] * size + bands[evidence.observations.codes]
    observed = np.bincount(cell, observations.unit_weights(), len(expected))
    gradient = np.zeros((len(expected), len(fit.estimate.params)))
    gradient[:, kept] = np.vstack([_gradient(evidence, rows, weights, bands) for rows in members])
    correction = np.array([inverse.times(row) for row in gradient])
    within = (values[:, rows] * weights[rows] @ values[:, rows].T for rows in members)
    variance = np.diag(expected) - linalg.block_diag(*within) - correction @ gradient.T
    whiten = _whitener(variance, expected)
    statistic = float(((whiten @ (observed - expected)) ** 2).sum())
    if not fit.options.variance.robust or not len(whiten):
        return statistic, len(whiten), chi2_pvalue(statistic, len(whiten))
    misses = -values[:, evidence.row_of]
    misses[cell % size, np.arange(len(cell))] += 1
    grouped = observations.assign({_GROUP: groups[evidence.row_of], _MISSES: misses.T})
    influence = partial(_influence, fit, correction)
    robust, df = fit.options.variance.of_total(grouped, influence, len(expected))
    statistic, first = _rao_scott(statistic, whiten @ robust @ whiten.T, min(df, fit.sample.nobs))
    if np.isinf(df):
        return statistic, first, chi2_pvalue(statistic, first)
    # Thomas and Rao's F allows for the few clusters behind the correction.
    return statistic, first, float(special.fdtrc(first, first * df, statistic / first))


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
        enough. Each has a p-value only if the counts are large enough for its chi-squared
        distribution to hold. Row "binned" suits any data: like Hosmer and Lemeshow's test it groups
        the rows by their prediction, but it uses the covariance of the counts, so its df are
        right. It merges more than 10 categories into 10 bands.
        Under robust errors it has Rao and Scott's second-order correction, and fractional df.
    """
    check_count("groups", groups, 2)
    if is_penalized(fit):
        raise ValueError(
            "Goodness-of-fit tests are not valid for a penalized fit. Look at observed_expected()."
        )
    require_maximum(fit, "A goodness-of-fit test")
    observations = fit.sample.in_memory("Goodness of fit")
    _require_independent_rows(fit, observations, "A goodness-of-fit test")
    tests = {}
    if not likelihood_obstacle(fit) and (observations.grouped or _repeats(fit, observations)):
        tests = _saturated_tests(fit)
    tests["binned"] = _binned_test(fit, observations, groups)
    table = pd.DataFrame(tests.values(), list(tests), ["statistic", "df", "pvalue"])
    notes = np.select(
        [table["df"] <= 0, table["pvalue"].isna()],
        ["the model is saturated for these cells", "the counts are too small for a p-value"],
        "",
    )
    return table.assign(note=notes) if any(notes) else table
