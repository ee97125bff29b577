"""How well a fit predicts data that hold the response."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from catglm.inference.diagnostics.residuals import Cells, cells_of
from catglm.inference.effects.prediction import category_index, warn_of_crossing
from catglm.inference.protocol import Fit


def _cells(fit: Fit, new: Any, offset: Any) -> Cells:
    rows = (
        fit.sample.in_memory("Scoring the fitted rows")
        if new is None
        else fit.specification.observe(new, offset)
    )
    cells = cells_of(fit, rows)
    warn_of_crossing(cells.probabilities)
    return cells


def prediction_scores(fit: Fit, new: Any = None, *, offset: Any = None) -> pd.Series:
    """Score the predictions. Lower is better, except for accuracy.

    Parameters
    ----------
    new : DataFrame, optional
        Data with the response; by default the fitted rows. Incomplete rows are left out. If the
        fit's weights were a column and `new` has it, the means are weighted.
    offset
        As for `predict`.

    Returns
    -------
    Series
        `log_score` (the mean of -log p), `brier_score`, `accuracy`, and for ordered categories
        `ranked_probability_score` (divided by J - 1, so between 0 and 1).
    """
    _, observed, values = cells = _cells(fit, new, offset)
    weights, total = observed.sum(axis=0), observed.sum()
    scores = {
        "log_score": -special.xlogy(observed, values).sum(),
        "brier_score": (weights * values**2 + observed * (1 - 2 * values)).sum(),
        "accuracy": (
            observed[values.argmax(axis=0), np.arange(len(weights))].sum() + 0 * values.sum()
        ),
    }
    if cells.rows.response.has_order:
        below = np.cumsum(values, axis=0)
        seen = np.cumsum(observed, axis=0)
        scores["ranked_probability_score"] = (weights * below**2 + seen * (1 - 2 * below)).sum() / (
            len(values) - 1
        )
    return pd.Series(scores) / total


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
    rows, observed, values = _cells(fit, new, offset)
    labels = category_index(rows.response)
    predicted = values.argmax(axis=0)
    counts = np.array(
        [np.bincount(predicted, row * ~np.isnan(values[0]), len(labels)) for row in observed]
    )
    return pd.DataFrame(
        counts if (counts % 1).any() else counts.astype(int),
        labels.rename("observed"),
        labels.rename("predicted"),
    )
