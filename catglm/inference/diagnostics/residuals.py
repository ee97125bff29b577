"""Residuals, and observed against expected counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from catglm.core import Array
from catglm.data.columns import as_coded, as_series
from catglm.data.sample import Observations
from catglm.inference.diagnostics.cells import Cells, Evidence
from catglm.inference.effects.outcomes import category_index
from catglm.inference.protocol import Fit
from catglm.inference.randomness import stream
from catglm.messages import check_choice


def pearson_residuals(observed: Array, expected: Array) -> Array:
    """Return (O - E) / sqrt(E), which is 0 for an impossible category."""
    with np.errstate(all="ignore"):
        return np.where(observed == expected, 0.0, (observed - expected) / np.sqrt(expected))


def deviances(observed: Array, expected: Array) -> Array:
    """Return each column's contribution to the deviance."""
    return np.maximum(2 * special.rel_entr(observed, expected).sum(axis=0), 0.0)


def _deviance_residuals(cells: Cells) -> Array:
    observed, expected = cells.observed, cells.expected
    misses = np.arange(len(observed)) @ (observed - expected)
    return np.copysign(np.sqrt(deviances(observed, expected)), misses)


def surrogate_quantile(fit: Fit) -> Callable[[Array], Array]:
    """Return the quantile function that surrogate residuals follow if the model is right."""
    first, *others = fit.components.values()
    latent = first.likelihood.ratio.paired and not others
    return first.likelihood.cdf_at(first.estimate.params).quantile if latent else special.ndtri


def surrogate_residuals(fit: Fit, observations: Observations, seed: Any) -> pd.Series:
    """Draw one residual for each observation."""
    top, height = Evidence.of(fit, replace(observations, grouped=False)).by_observation(
        lambda values, own: np.array([np.cumsum(values, axis=0)[own], values[own]])
    )
    position = top - stream(seed, "residuals").random(len(observations)) * height
    position = position.clip(1e-300, 1 - 1e-16)
    return pd.Series(surrogate_quantile(fit)(position), observations.index, name="surrogate")


def residuals(fit: Fit, kind: str = "pearson", *, seed: Any = 0) -> pd.DataFrame | pd.Series:
    """Return residuals for the fitted rows.

    Parameters
    ----------
    kind : {"pearson", "response", "deviance", "surrogate"}
        Pearson and response residuals have a column for each category. A deviance residual is
        signed by the direction of the miss if the categories are ordered. A surrogate residual
        is a random draw of the latent error given the response: if the model is right it follows
        the cdf of a cumulative model, and the standard normal for any other. Grouped counts get
        one for each unit.
    seed : int or numpy.random.Generator
        For surrogate residuals.

    Returns
    -------
    DataFrame or Series
    """
    check_choice("kind", kind, ("pearson", "response", "deviance", "surrogate"))
    evidence, observations = Evidence.read(fit)
    if kind == "surrogate":
        if observations.grouped:
            counts = np.ceil(observations.unit_weights()).astype(int)
            observations = observations.take(np.repeat(np.arange(len(counts)), counts))
        return surrogate_residuals(fit, observations, seed)
    evidence.warn_of_gaps()
    index, response = observations.by_row().index, observations.response
    if kind == "deviance":
        values = evidence.by_row(_deviance_residuals)
        return pd.Series(values if response.has_order else np.abs(values), index, name=kind)
    values = evidence.by_row(
        lambda cells: (
            pearson_residuals(cells.observed, cells.expected)
            if kind == "pearson"
            else cells.observed / cells.weights - cells.probabilities
        )
    )
    return pd.DataFrame(values.T, index, category_index(response), copy=False)


def observed_expected(fit: Fit, by: Any = None) -> pd.DataFrame:
    """Compare the observed and the expected count of each category.

    Parameters
    ----------
    by : str or vector, optional
        A variable of the model, or a label for each fitted row, to count within.

    Returns
    -------
    DataFrame
        `observed`, `expected` and the Pearson `residual`, by group and category.
    """
    evidence, observations = Evidence.read(fit)
    evidence.warn_of_gaps()
    index: pd.Index = category_index(observations.response).rename("category")
    groups = np.zeros(len(observations.first_of_each_row), np.intp)
    if by is not None:
        column = as_coded(observations.column("by", by))[observations.first_of_each_row]
        groups, labels = pd.factorize(as_series(column), sort=True)
        index = pd.MultiIndex.from_product(
            [labels, index], names=[by if isinstance(by, str) else "group", "category"]
        )
    observed, expected = (part.ravel() for part in evidence.totals(groups))
    return pd.DataFrame(
        {
            "observed": observed,
            "expected": expected,
            "residual": pearson_residuals(observed, expected),
        },
        index,
    )
