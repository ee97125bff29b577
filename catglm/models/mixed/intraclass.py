"""The correlation between the latent responses of two observations in one group."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from scipy import special

from catglm.core.distributions.cdfs import AnyCdf, ScipyCdf, Student
from catglm.inference.hypotheses.wald import combination_df, critical_value
from catglm.inference.protocol import Fit
from catglm.models.mixed.specification import MixedSpecification

_VARIANCES = {
    "logistic": math.pi**2 / 3,
    "normal": 1.0,
    "laplace": 2.0,
    "gumbel_min": math.pi**2 / 6,
    "gumbel_max": math.pi**2 / 6,
}


def _variance(cdf: AnyCdf) -> float:
    if isinstance(cdf, ScipyCdf):
        return float(cdf.frozen.var())
    if isinstance(cdf, Student) and cdf.df > 2:
        return cdf.df / (cdf.df - 2)
    return _VARIANCES.get(cdf.name, math.inf)


def obstacle(specification: MixedSpecification) -> str | None:
    """Say why the model has no intraclass correlation, if it has none."""
    if not specification.ratio.paired and len(specification.equations) > 2:
        return f"the {specification.ratio.name} ratio has no single latent response"
    if specification.random.regressors or specification.likelihood.predictor.has("scale"):
        return "with random slopes or scale terms it would differ from row to row"
    if not math.isfinite(_variance(specification.cdf)):
        return f"cdf {specification.cdf.name!r} has no fixed, finite variance"
    return None


def intraclass_correlation(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return the correlation of the latent responses of two observations in the same group.

    Observations that share a group also share the groups that it is nested in.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals, which are symmetric in the logit.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `lower` and `upper`, with a row for each grouping factor.
    """
    specification = fit.specification
    assert isinstance(specification, MixedSpecification)
    if reason := obstacle(specification):
        raise ValueError(f"This model has no intraclass correlation: {reason}.")
    random, sd = specification.random, fit.estimate.params[specification.spread]
    shared = np.array(
        [
            [effect.factor in (factor, *counts.within) for effect in random.effects]
            for factor, counts in enumerate(specification.counts)
        ]
    )
    total = sd @ sd + _variance(specification.cdf)
    share = shared @ sd**2 / total
    gradients = np.zeros((len(share), len(fit.estimate.params)))
    gradients[:, specification.spread] = 2 * sd * (shared - share[:, None]) / total
    errors = np.linalg.norm(fit.covariance.project(gradients), axis=1)
    errors[(share == 0) | fit.estimate.diverging[specification.spread].any()] = np.nan
    margin = critical_value(alpha, combination_df(fit, gradients)) * errors / (share * (1 - share))
    lower, upper = (special.expit(special.logit(share) + side * margin) for side in (-1, 1))
    columns = {"estimate": share, "se": errors, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, [factor.name for factor in random.factors])
