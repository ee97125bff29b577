"""Functions of the parameters, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from catglm.core import Array
from catglm.inference.hypotheses.wald import estimate_table, without_errors
from catglm.inference.parameters import SLOPES, Parameter, qualified
from catglm.inference.protocol import Component, Fit

# In standard errors: short enough to be exact, long enough to beat rounding.
_STEP = 1e-3


def propagate(fit: Fit, function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return a function's values and standard errors; NaN where it reads a diverging parameter."""
    params, lost = fit.estimate.params, without_errors(fit)
    values = function(params)
    variances = np.zeros(len(values))
    for direction in fit.covariance.root.T * ~lost:
        variances += (
            (function(params + _STEP * direction) - function(params - _STEP * direction))
            / (2 * _STEP)
        ) ** 2
    for position in np.flatnonzero(fit.estimate.diverging):
        moved = params.copy()
        moved[position] += 1e-3 * (1 + abs(moved[position]))
        variances[function(moved) != values] = np.nan
    return values, np.sqrt(variances)


def as_values(result: Any) -> pd.Series:
    """Flatten what a user's function returned into labelled numbers."""
    if isinstance(result, pd.DataFrame):
        return pd.Series(
            result.to_numpy(float).ravel(),
            pd.MultiIndex.from_product(
                [result.index.to_flat_index(), result.columns.to_flat_index()]
            ),
        )
    return pd.Series(np.ravel(result) if isinstance(result, np.ndarray) else result, dtype=float)


def delta_method(
    fit: Fit, function: Callable[[pd.Series], Any], alpha: float = 0.05
) -> pd.DataFrame:
    """Estimate any smooth function of the parameters.

    Parameters
    ----------
    function : callable
        Takes the parameters as a Series, and returns a number, a sequence, a dict or a Series.
        For a value of time: ``lambda b: b["time"] / b["cost"]``.
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for each value.
    """
    names = pd.Index(fit.specification.names)

    def labelled(params: Array) -> pd.Series:
        return as_values(function(pd.Series(params, names)))

    return estimate_table(
        *propagate(fit, lambda params: labelled(params).to_numpy()),
        labelled(fit.estimate.params).index,
        alpha,
    )


def _by_component(fit: Fit, table_of: Callable[[Component], pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(
        [
            table_of(part).rename(lambda name, node=node: qualified(node, name))
            for node, part in fit.components.items()
        ]
    )


def intercepts(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return the intercept of each equation, which structured thresholds only imply.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper`.
    """

    def table_of(part: Component) -> pd.DataFrame:
        predictor = part.likelihood.predictor
        values = propagate(part, lambda params: predictor.intercepts(predictor.split(params)))
        return estimate_table(
            *values, [f"Intercept[{category}]" for category in part.equations[:-1]], alpha
        )

    return _by_component(fit, table_of)


def equation_slopes(
    part: Component, expand_global: bool
) -> Iterator[tuple[Parameter, int, int | None]]:
    """Yield each slope in each equation, as a parameter times a stereotype score (or None)."""
    parameters = part.specification.parameters
    scores = {p.category: position for position, p in enumerate(parameters) if p.effect == "phi"}
    for position, parameter in enumerate(parameters):
        if parameter.effect == "stereotype" or (parameter.effect == "global" and expand_global):
            for category in part.equations[:-1]:
                score = scores.get(category) if parameter.effect == "stereotype" else None
                yield (
                    parameter._replace(name=f"{parameter.name}[{category}]", category=category),
                    position,
                    score,
                )
        elif parameter.effect in SLOPES:
            yield parameter, position, None


def slope_table(
    part: Component, expand_global: bool, alpha: float
) -> tuple[list[Parameter], pd.DataFrame]:
    """Tabulate `equation_slopes`."""
    slopes = list(equation_slopes(part, expand_global))
    first = [slope for _, slope, _ in slopes]
    second = [-1 if score is None else score for *_, score in slopes]
    values = propagate(part, lambda params: params[first] * np.append(params, 1.0)[second])
    return [parameter for parameter, *_ in slopes], estimate_table(
        *values, [parameter.name for parameter, *_ in slopes], alpha
    )


def slopes_by_cut(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return every column's slope in every equation, whether global, local or stereotype.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        The `column` and `category`, then `estimate`, `se`, `z`, `pvalue`, `lower` and `upper`.
    """

    def table_of(part: Component) -> pd.DataFrame:
        parameters, table = slope_table(part, True, alpha)
        table.insert(0, "category", [parameter.category for parameter in parameters])
        table.insert(0, "column", [parameter.column for parameter in parameters])
        return table

    return _by_component(fit, table_of)


def rescaled(fit: Fit, quantile: float = 0.95, alpha: float = 0.05) -> pd.DataFrame:
    """Put the coefficients on the logistic scale, so that fits with different cdfs can be compared.

    The cdf is shifted and stretched until its median and one other quantile are the logistic's.

    Parameters
    ----------
    quantile : float
        The probability at which the cdfs are matched.
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for the intercepts and slopes.
    """
    if not 0 < quantile < 1 or quantile == 0.5:
        raise ValueError(f"quantile must lie between 0 and 1, and not be 0.5; it is {quantile!r}.")

    def table_of(part: Component) -> pd.DataFrame:
        likelihood, parameters = part.likelihood, part.specification.parameters
        predictor = likelihood.predictor
        kept = [p.effect in ("intercept", *SLOPES) for p in parameters]

        def on_logistic_scale(params: Array) -> Array:
            median, matched = likelihood.cdf_at(params).quantile(np.array([0.5, quantile]))
            centered = params.copy()
            predictor.split(centered).intercepts[...] -= predictor.structured(
                np.full(predictor.n_equations, median)
            )
            return centered[kept] * special.logit(quantile) / (matched - median)

        return estimate_table(
            *propagate(part, on_logistic_scale), np.array(part.specification.names)[kept], alpha
        )

    return _by_component(fit, table_of)
