"""Responses drawn from a fit."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from catglm.inference.effects.prediction import (
    category_index,
    probabilities,
    rows_to_predict,
    warn_of_crossing,
)
from catglm.inference.protocol import Fit
from catglm.inference.randomness import stream
from catglm.messages import check_count


def simulate(
    fit: Fit, new: Any = None, *, draws: int = 1, seed: Any = 0, offset: Any = None
) -> pd.DataFrame:
    """Draw responses from the fitted probabilities.

    Parameters
    ----------
    new : DataFrame, optional
        By default, the rows that were fitted.
    draws : int
        How many responses to draw for each row.
    seed : int or numpy.random.Generator
    offset
        As for `predict`.

    Returns
    -------
    DataFrame
        A Categorical column for each draw. For the fitted rows of grouped counts, new counts with
        the same totals, in columns (draw, category).
    """
    check_count("draws", draws, 1)
    rows = rows_to_predict(fit, new, offset)
    rng = stream(seed, "simulate")
    response = fit.specification.response
    values = rows.spread(
        warn_of_crossing(probabilities(fit.specification, fit.estimate.params, rows.table))
    )
    if new is None and response.kind == "counts":
        totals = fit.sample.in_memory("simulate").by_row().unit_weights().round().astype(int)
        counts = (
            pd.DataFrame(
                rng.multinomial(totals, (values / values.sum(axis=0)).T),
                rows.index,
                category_index(response),
            )
            for _ in range(draws)
        )
        return pd.concat(dict(enumerate(counts)), axis=1)
    below = np.cumsum(values, axis=0)[:-1]
    dtype = pd.CategoricalDtype(category_index(response), response.has_order)
    codes = (
        np.where(np.isnan(values[0]), -1, (below < rng.random(len(rows.index))).sum(axis=0))
        for _ in range(draws)
    )
    return pd.DataFrame(
        {draw: pd.Categorical.from_codes(part, dtype=dtype) for draw, part in enumerate(codes)},
        rows.index,
    )
