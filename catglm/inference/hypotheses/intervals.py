"""Confidence intervals for the parameters, and the profile likelihood behind one kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.integration.dispersion import correlation_limits, sd_limits
from catglm.inference.hypotheses.wald import critical_value, estimate_table, without_errors
from catglm.inference.parameters import Parameter
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit, require_likelihood, require_maximum
from catglm.messages import DataWarning, Finding, as_list, check_choice, listing

# Intervals for the parameters that have a range, from the estimate and the usual margin.
_WITHIN_RANGE = {"sd": sd_limits, "corr": correlation_limits}


def standard_errors(fit: Fit) -> Array:
    """Return each parameter's standard error, or NaN if it has none."""
    lacking = without_errors(fit)
    if lacking.all():
        return np.full(len(lacking), np.nan)
    lacking |= np.isnan(fit.covariance.parameter_df)
    return np.where(lacking, np.nan, np.sqrt(fit.covariance.variances()))


def summary_frame(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for each parameter.

    With clusters or sampling weights, `z` refers to Student's t on a last column, `df`. A standard
    deviation has no `z` or `pvalue`, since 0 is the end of its range: use `lr_test`.
    """
    specification, df = fit.specification, fit.covariance.parameter_df
    table = estimate_table(
        fit.estimate.params, standard_errors(fit), specification.names, alpha, df
    )
    return kept_in_range(table, specification.parameters)


def kept_in_range(table: pd.DataFrame, parameters: Sequence[Parameter]) -> pd.DataFrame:
    """Change, in place, the rows of an estimate table whose parameters have a limited range."""
    effects, params = np.array([p.effect for p in parameters]), table["estimate"].to_numpy()
    for effect, limits in _WITHIN_RANGE.items():
        if (own := effects == effect).any():
            margins = table["upper"].to_numpy()[own] - params[own]
            table.loc[own, ["lower", "upper"]] = np.column_stack(limits(params[own], margins))
    if "sd" in effects:
        table.loc[effects == "sd", ["z", "pvalue"]] = np.nan
    return table


def error_findings(fit: Fit) -> list[Finding]:
    """Name the parameters that the clusters or the replicates leave without a standard error."""
    if not fit.options.variance.clustered:
        return []
    unseen = np.isnan(fit.covariance.parameter_df) & ~without_errors(fit)
    if not unseen.any():
        return []
    names = listing(np.array(fit.specification.names)[unseen], 8)
    text = (
        f"No standard error is given for {names}: one cluster alone decides each, or some replicate"
        " lacks the rows that do, so their variation cannot be measured. Merge rare levels, or"
        " cluster more finely."
    )
    return [Finding(text, DataWarning)]


def _profile_of(fit: Fit, name: str) -> Any:
    require_likelihood(fit, "A profile likelihood", "conf_int() or bootstrap()")
    check_choice("parameter", name, fit.specification.names)
    require_maximum(fit, "A profile likelihood")
    position = fit.specification.names.index(name)
    for part in fit.components.values():
        if position < len(part.estimate.params):
            break
        position -= len(part.estimate.params)
    return part.profile(position)


def conf_int(
    fit: Fit, alpha: float = 0.05, method: str = "wald", names: Any = None
) -> pd.DataFrame:
    """Return confidence intervals for the parameters.

    Parameters
    ----------
    alpha : float
        One minus the coverage.
    method : {"wald", "profile"}
        Profile likelihood intervals cost a few refits each. They are better in small samples, and
        give a diverging parameter its one finite limit.
    names : str or list of str, optional
        The parameters wanted; by default all.

    Returns
    -------
    DataFrame
        The lower limit in column 0 and the upper in column 1, as in statsmodels.
    """
    check_choice("method", method, ("wald", "profile"))
    critical = critical_value(alpha)
    every = fit.specification.names
    wanted = every if names is None else as_list(names)
    if method == "profile":
        profiles = (
            _profile_of(fit, name) for name in progress_bar(wanted, "profiles", unit="parameters")
        )
        return pd.DataFrame(
            [[profile.limit(side, critical) for side in (-1, 1)] for profile in profiles],
            wanted,
            [0, 1],
        )
    for name in () if names is None else wanted:
        check_choice("parameter", name, every)
    table = summary_frame(fit, alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)
    return table if names is None else table.loc[wanted]


def profile_likelihood(fit: Fit, name: str, points: int = 41, alpha: float = 0.01) -> pd.DataFrame:
    """Return the highest log-likelihood at each of a range of values of one parameter.

    Parameters
    ----------
    name : str
        The parameter.
    points : int
        How many values.
    alpha : float
        The values span the profile interval with this error rate.

    Returns
    -------
    DataFrame
        `value`, `llf`, and `statistic`, the likelihood ratio statistic for that value.
    """
    profile = _profile_of(fit, name)
    limits = np.array([profile.limit(side, critical_value(alpha)) for side in (-1, 1)])
    # On a side with no limit, show enough to see the curve flatten.
    anchor = limits[np.isfinite(limits)].sum()
    limits = np.where(np.isfinite(limits), limits, anchor + np.array([-8, 8]) * profile.spread)
    values, roots, _ = np.array(
        [
            profile.near(value)
            for value in progress_bar(np.linspace(limits[0], limits[1], points), "profile")
        ]
    ).T
    return pd.DataFrame(
        {"value": values, "llf": fit.estimate.loglike - roots**2 / 2, "statistic": roots**2}
    )
