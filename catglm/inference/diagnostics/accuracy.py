"""How well a fit predicts data that hold the response."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from catglm import limits
from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.diagnostics.cells import Cells, Evidence
from catglm.inference.effects.outcomes import category_index
from catglm.inference.protocol import Fit


def somers_d(predictions: Array, codes: Array, weights: Array) -> float:
    """Return concordant less discordant pairs, as a share of the pairs whose codes differ.

    Two codes first differ at one binary digit, so a sort for each digit counts every pair once.
    """
    if np.isnan(predictions).any():
        return np.nan
    ranks = np.unique(predictions.round(10), return_inverse=True)[1]
    surplus = pairs = 0.0
    for digit in range(int(codes.max()).bit_length()):
        prefix, upper = codes.astype(np.int64) >> (digit + 1), (codes >> digit) & 1
        keys, cell = np.unique(prefix * len(ranks) + ranks, return_inverse=True)
        low, high = (np.bincount(cell, weights * side) for side in (1 - upper, upper))
        group = keys // len(ranks)
        group_low = np.bincount(group, low)
        below = np.cumsum(low) - low - (np.cumsum(group_low) - group_low)[group]
        surplus += float(high @ (2 * below + low - group_low[group]))
        pairs += float(high @ group_low[group])
    return surplus / pairs if pairs else np.nan


def _row_scores(cells: Cells) -> Array:
    """Return each row's mean position, then its totals of the four scores."""
    _, observed, values = cells
    weights = cells.weights
    below, seen = np.cumsum(values, axis=0), np.cumsum(observed, axis=0)

    def squared_error(predicted: Array, counts: Array) -> Array:
        cross = np.einsum("jn,jn->n", predicted, weights * predicted - 2 * counts)
        return cross + counts.sum(axis=0)

    return np.array(
        [
            np.linspace(0, 1, len(values)) @ values,
            -special.xlogy(observed, np.where(observed > 0, values, 1.0)).sum(axis=0),
            squared_error(values, observed),
            observed[values.argmax(axis=0), np.arange(len(weights))] + 0 * below[-1],
            squared_error(below, seen) / (len(values) - 1),
        ]
    )


def scores_of(evidence: Evidence, codes: Array) -> dict[str, float]:
    """Score predictions. `codes` rank the responses, which the model's categories may tie."""
    weights = evidence.observations.unit_weights()
    positions, *totals = evidence.by_row(_row_scores)
    names = ["log_score", "brier_score", "accuracy", "ranked_probability_score"]
    scores = {name: total.sum() / weights.sum() for name, total in zip(names, totals)}
    evidence.warn_of_gaps(np.isnan(positions))
    response = evidence.specification.response
    if not response.has_order:
        del scores["ranked_probability_score"]
    if response.has_order or len(response.categories) == 2:
        scores["somers_d"] = somers_d(positions[evidence.row_of], codes, weights)
    return scores


def total_log_score(fit: Fit, rows: Observations) -> float:
    """Return the weighted sum of -log p on rows, which may hold values that the fit never saw."""
    evidence = Evidence.of(fit, rows)
    specification, coded = evidence.specification, evidence.observations
    # With this many categories no curves can cross, so a row's own category says everything.
    many = len(coded.response.categories) > limits.CATEGORIES_QUADRATIC
    if many and specification.units(rows.table) is None:
        return float(-rows.unit_weights() @ specification.row_loglikes(evidence.params, coded))
    own = evidence.by_observation(lambda values, observed: values[observed])
    return float(-special.xlogy(rows.unit_weights(), own).sum())


def prediction_scores(fit: Fit, new: Any = None, *, offset: Any = None) -> pd.Series:
    """Score the predictions. Lower is better, except for accuracy and Somers' D.

    Parameters
    ----------
    new : DataFrame, optional
        Data with the response; by default the fitted rows. Incomplete rows are left out. If the
        fit's weights were a column and `new` has it, the means are weighted. A continuous
        response may have values that the fit never saw: each is scored as the nearest that it did.
    offset
        As for `predict`.

    Returns
    -------
    Series
        `log_score` (the mean of -log p), `brier_score` and `accuracy`. Ordered categories add
        `ranked_probability_score` (divided by J - 1, so between 0 and 1) and `somers_d`, the rank
        correlation Dxy of the predictions with the response. The c index is (1 + Dxy) / 2.
    """
    evidence, rows = Evidence.read(fit, new, offset)
    return pd.Series(scores_of(evidence, rows.codes))


def confusion_table(fit: Fit, new: Any = None, *, offset: Any = None) -> pd.DataFrame:
    """Count the observed categories (rows) against the most probable ones (columns).

    Parameters
    ----------
    new, offset
        As for `prediction_scores`.

    Returns
    -------
    DataFrame
    """
    labels = category_index(fit.specification.response)
    if len(labels) > limits.CATEGORIES_LINEAR:
        raise ValueError(
            f"A confusion table allows {limits.CATEGORIES_LINEAR:,} categories, and this response"
            f" has {len(labels):,}. Use prediction_scores()."
        )
    evidence, _ = Evidence.read(fit, new, offset)
    likeliest = evidence.by_row(lambda c: c.probabilities.argmax(axis=0) + 0 * c.expected.sum(0))
    evidence.warn_of_gaps(np.isnan(likeliest))
    predicted = likeliest[evidence.row_of]
    rows, kept = evidence.observations, ~np.isnan(predicted)
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (rows.codes[kept], predicted[kept].astype(int)), rows.unit_weights()[kept])
    return pd.DataFrame(
        counts if (counts % 1).any() else counts.astype(int),
        labels.rename("observed"),
        labels.rename("predicted"),
    )
