"""Estimates with their errors, and the intervals and p-values that follow from those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse, special

from catglm.core import Array
from catglm.core.rows import block_slices
from catglm.inference.hypotheses.wald import combination_df, critical_value, withheld
from catglm.inference.protocol import Fit

T = TypeVar("T")

# A value that moves faster than this along a direction of separation is left open by the data.
ARBITRARY = 1e-6
# Nearer than this to the top of its range, a value has no digits left for a logit.
_AT_THE_TOP = 1 - 1e-14


class Estimates(NamedTuple):
    """Values, their standard errors, and df that broadcast against them (infinite for z)."""

    values: Array
    errors: Array
    df: Array | float = np.inf

    def reshaped(self, *shape: int) -> Estimates:
        """Return the same estimates in another shape."""
        return Estimates(*(part.reshape(shape) for part in np.broadcast_arrays(*self)))

    def take(self, index: Any) -> Estimates:
        """Index all three arrays alike."""
        return Estimates(*(part[index] for part in np.broadcast_arrays(*self)))

    @staticmethod
    def concatenate(parts: Sequence[Estimates]) -> Estimates:
        """Join estimates along the first axis."""
        arrays = [np.broadcast_arrays(*part) for part in parts] or [(np.empty(0),) * 3]
        return Estimates(*map(np.concatenate, zip(*arrays)))


def combined(results: Sequence[T], rule: Callable[[Sequence[Estimates]], Estimates]) -> T:
    """Return a result like the first, with the estimates that a rule makes of all of theirs."""
    first: Any = results[0]
    others: Sequence[Any] = results
    if hasattr(first, "_tables"):
        tables = {name: combined([r._tables[name] for r in others], rule) for name in first._tables}
        return replace(first, _tables=tables)
    return replace(first, _estimates=rule([result._estimates for result in others]))


def errors_of(fit: Fit, gradients: sparse.csr_array) -> tuple[Array, Array]:
    """Return the standard errors and the df of values with these gradients, (m, k)."""
    errors, df = np.zeros(gradients.shape[0]), np.full(gradients.shape[0], fit.covariance.df, float)
    sizes = np.diff(gradients.indptr)
    # A multiple of one parameter needs no solve, which matters with an intercept for every row.
    starts = gradients.indptr[:-1][sizes == 1]
    if len(starts):
        own = gradients.indices[starts]
        df[sizes == 1] = np.where(withheld(fit), np.nan, fit.covariance.parameter_df)[own]
        errors[sizes == 1] = np.abs(gradients.data[starts]) * fit.covariance.variances()[own] ** 0.5
    several = np.flatnonzero(sizes > 1)
    for block in block_slices(len(several), gradients.shape[1]) if len(several) else ():
        rows = gradients[several[block]].toarray()
        errors[several[block]] = np.linalg.norm(fit.covariance.project(rows), axis=1)
        df[several[block]] = combination_df(fit, rows)
    return np.where(np.isnan(df), np.nan, errors), df


class Scale(Protocol):
    """The scale on which estimates are held, tested and pooled."""

    def natural(self, estimates: Estimates) -> tuple[Array, Array]:
        """Return the values and errors that users see."""

    def limits(self, estimates: Estimates, critical: Array) -> tuple[Array, Array]:
        """Return the limits that lie `critical` errors from each value."""


@dataclass(frozen=True)
class Linked:
    """Estimates held through a link, such as the log of a ratio, whose 0 means no effect."""

    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]

    def natural(self, estimates: Estimates) -> tuple[Array, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.inverse(estimates.values), self.slope(estimates.values) * estimates.errors

    def limits(self, estimates: Estimates, critical: Array) -> tuple[Array, Array]:
        values, margin = estimates.values, critical * estimates.errors
        with np.errstate(over="ignore", invalid="ignore"):
            return self.inverse(values - margin), self.inverse(values + margin)


def _logistic_density(values: Array) -> Array:
    return special.expit(values) * special.expit(-values)


PLAIN = Linked(np.asarray, np.ones_like)
LOG = Linked(np.exp, np.exp)
LOGIT = Linked(special.expit, _logistic_density)


@dataclass(frozen=True)
class Bounded:
    """Estimates held as they are, with limits that are symmetric in the logit of their range."""

    lowest: float = 0.0
    highest: float = 1.0

    def natural(self, estimates: Estimates) -> tuple[Array, Array]:
        return estimates.values, estimates.errors

    def limits(self, estimates: Estimates, critical: Array) -> tuple[Array, Array]:
        values, errors, _ = estimates
        if np.isinf(span := self.highest - self.lowest):
            return PLAIN.limits(estimates, critical)
        with np.errstate(all="ignore"):
            share = np.clip((values - self.lowest) / span, 0.0, 1.0)
            inside = (share > 0) & (share < _AT_THE_TOP)
            margin = np.where(inside, critical * errors / (span * share * (1 - share)), 0 * errors)
            center = special.logit(share)
            lower, upper = (
                self.lowest + span * special.expit(center + m) for m in (-margin, margin)
            )
        return np.minimum(lower, values), np.maximum(upper, values)


def critical_values(alpha: float, df: Array | float) -> Array:
    """Return t's quantiles, computing each once."""
    distinct, places = np.unique(df, return_inverse=True)
    return np.asarray(critical_value(alpha, distinct))[places].reshape(np.shape(df))
