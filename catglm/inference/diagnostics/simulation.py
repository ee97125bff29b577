"""Responses drawn from a fit."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.diagnostics.cells import each_block
from catglm.inference.effects.curves import Curves
from catglm.inference.effects.outcomes import category_index, outcome_of
from catglm.inference.effects.prediction import (
    INESTIMABLE,
    find_gaps,
    probabilities,
    read_rows,
    warn_of_gaps,
)
from catglm.inference.protocol import Fit
from catglm.inference.randomness import stream
from catglm.messages import check_count


def _inverted(values: Array, uniforms: Array) -> Array:
    """Turn uniform numbers (draws, n) into categories, given pi (J, n); NaN where that is."""
    below = np.cumsum(values[:-1], axis=0)
    return np.array([(below < uniform).sum(axis=0) for uniform in uniforms]) + 0 * values[0]


def simulate(
    fit: Fit, new: Any = None, *, draws: int = 1, seed: Any = 0, offset: Any = None
) -> pd.DataFrame:
    """Draw responses from the fitted probabilities, and any random effects anew for each draw.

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
    specification, rows = read_rows(fit.specification, fit.sample, new, offset)
    rng, response = stream(seed, "simulate"), specification.response
    params, table = fit.estimate.params, rows.table
    shared = specification.units(table) is not None

    def redrawn() -> Array:
        if shared:
            return specification.drawn(params, table, rng)
        return probabilities(specification, params, table)

    if new is None and response.kind == "counts":
        totals = fit.sample.in_memory("simulate").by_row().unit_weights().round().astype(int)
        counts = (
            rng.multinomial(totals, (values / values.sum(axis=0)).T)
            for values in (redrawn() for _ in range(draws))
        )
        frames = (pd.DataFrame(part, rows.index, category_index(response)) for part in counts)
        return pd.concat(dict(enumerate(frames)), axis=1)
    uniforms = rng.random((draws, len(table)))

    def on_block(at: slice) -> Array:
        return _inverted(specification.probabilities(params, table.take(at)), uniforms[:, at])

    if shared:
        codes = np.vstack([_inverted(redrawn(), uniform[None]) for uniform in uniforms])
    elif curves := Curves.of(specification):
        codes = curves.reaching(uniforms, params, table)[0].astype(float)
    else:
        codes = np.hstack(list(each_block(on_block, specification, len(table))))
    _, gaps = find_gaps(
        specification, outcome_of(specification, "prob", {}), table, codes.sum(0)[None]
    )
    warn_of_gaps(gaps)
    codes = np.where(gaps & INESTIMABLE, np.nan, codes)
    codes = np.nan_to_num(rows.spread(codes), nan=-1).astype(np.intp)
    dtype = pd.CategoricalDtype(category_index(response), response.has_order)
    return pd.DataFrame(
        {draw: pd.Categorical.from_codes(part, dtype=dtype) for draw, part in enumerate(codes)},
        rows.index,
    )
