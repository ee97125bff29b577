"""Rubin's rules, which combine the analyses of multiply imputed data sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from catglm.core import Array
from catglm.inference.effects.estimates import Estimates


class Combined(NamedTuple):
    """Pooled estimates, and the share of each one's variance that the imputation adds."""

    estimates: Estimates
    added: Array

    @property
    def fmi(self) -> Array:
        """The fraction of missing information."""
        return self.added + (1 - self.added) * 2 / (np.asarray(self.estimates.df) + 3)


def _observed_df(complete: Array | float, added: Array | float) -> Array:
    """Return the df that the observed data have, given those of complete data."""
    return np.asarray(complete * (1 - 2 / (complete + 3)) * (1 - added))


def rubin(parts: Sequence[Estimates], residual_df: float) -> Combined:
    """Pool estimates, with Barnard and Rubin's df. `residual_df` bounds those of complete data."""
    count = len(parts)
    mean = sum(part.values for part in parts) / count
    within = sum(part.errors**2 for part in parts) / count
    complete = sum(np.minimum(part.df, residual_df) for part in parts) / count
    with np.errstate(all="ignore"):
        between = sum((part.values - mean) ** 2 for part in parts) * (1 + 1 / count) / (count - 1)
        # A value that no parameter moves, such as a probability of 1, differs by rounding only.
        added = np.where(within == 0, 0.0, between / (within + between))
        df = 1 / (added**2 / (count - 1) + 1 / _observed_df(complete, added))
    return Combined(Estimates(np.asarray(mean), np.sqrt(within + between), df), added)


class PooledTest(NamedTuple):
    """An F test, with the mean relative increase in variance that the imputation brings."""

    statistic: float
    df: int
    df_denom: float
    pvalue: float
    riv: float


def _denominator_df(size: int, count: int, increase: float, complete: float) -> float:
    """Return Reiter's (2007) df, or where its expansion fails, Barnard and Rubin's like df."""
    t, r = size * (count - 1), np.float64(increase)
    with np.errstate(divide="ignore"):
        if t <= 4:
            large = t * (1 + 1 / size) * (1 + 1 / r) ** 2 / 2
        else:
            large = 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2
            a = r * t / (t - 2)
            # With these, the terms of Reiter's series are each a ratio of two numbers.
            u, v = (_observed_df(complete, 0.0) / (1 + a) - shift for shift in (2, 4))
            if np.isfinite(v) and v > 0:
                series = u / v + 8 * u / v**2 + 4 / v + 4 / (u * v) + 16 * u / v**3 + 8 / v**2
                return float(4 + 1 / (1 / (v * (1 + a)) + a**2 * series / ((t - 4) * (1 + a) ** 2)))
        return float(1 / (1 / large + 1 / _observed_df(complete, r / (1 + r))))


def d1(values: Array, within: Array, covariance_df: float, residual_df: float) -> PooledTest:
    """Test that values (imputations, k) have mean 0, by Li, Raghunathan and Rubin's D1.

    `within` (k, k) is their mean covariance. If it was estimated on `covariance_df` df, as from
    clusters, the statistic has Hotelling's correction.
    """
    count, size = values.shape
    if not size or np.isnan(within).any() or size > covariance_df:
        return PooledTest(np.nan, size, np.nan, np.nan, np.nan)
    scale = np.sqrt(within.diagonal())
    whitened = np.linalg.solve(
        np.linalg.cholesky(within / scale / scale[:, None]), (values / scale).T
    )
    increase = (1 + 1 / count) * whitened.var(axis=1, ddof=1).mean()
    statistic = (
        (whitened.mean(axis=1) ** 2).mean() / (1 + increase) * (1 - (size - 1) / covariance_df)
    )
    df = _denominator_df(size, count, increase, min(covariance_df - size + 1, residual_df))
    tail = (
        special.chdtrc(size, size * statistic)
        if np.isinf(df)
        else special.fdtrc(size, df, statistic)
    )
    return PooledTest(float(statistic), size, df, float(tail), float(increase))
