"""Variances from a survey's replicate weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.core.rows import add
from catglm.data.sample import REPLICATES, Observations, Provenance, Sample
from catglm.inference.progress import progress_bar
from catglm.inference.variance.estimators import Variance
from catglm.inference.variance.resampling import Refitter
from catglm.inference.variance.sandwich import Contributions, Total, Units, over_blocks
from catglm.inference.variance.uncertainty import ReplicateUncertainty, Uncertainty
from catglm.messages import check_choice

if TYPE_CHECKING:
    from catglm.inference.protocol import Fit

# The scale of each method, from the number of replicates and Fay's coefficient.
_SCALES: dict[str, Callable[[int, float], float]] = {
    "jackknife": lambda count, rho: (count - 1) / count,
    "brr": lambda count, rho: 1 / count,
    "fay": lambda count, rho: 1 / (count * (1 - rho) ** 2),
    "bootstrap": lambda count, rho: 1 / (count - 1),
    "sdr": lambda count, rho: 4 / count,
}
# Whole weights rise with the full-sample weight on a slope of 1, and multipliers on a slope of 0.
_MULTIPLIER_SLOPE = 0.3
_UNEQUAL_WEIGHTS = 0.1
# Columns that differ from a combination of others only by rounding add no df.
_DEPENDENT = 1e-10


def replicate_weights(rows: Observations) -> Array:
    """Return the replicate weights (n, R), each scaled to the total of the rows' own weights."""
    weights, replicates = rows.unit_weights(), np.asarray(rows.table.columns[REPLICATES])
    totals = replicates.sum(axis=0)
    if len(totals) < 2:
        raise ValueError("cov_kwds['weights'] must list two or more columns of replicate weights.")
    if not totals.all():
        raise ValueError(
            f"Replicate {np.argmin(totals) + 1} gives every fitted row a weight of 0, so the rows"
            " lie in too few clusters for a variance."
        )
    typical, relative = replicates.mean(axis=1), weights / weights.mean() - 1
    telling = 0.5 < typical.mean() < 2 and relative.std() > _UNEQUAL_WEIGHTS
    if telling and typical @ relative < _MULTIPLIER_SLOPE * typical.mean() * (relative @ relative):
        raise ValueError(
            "The replicate weights are near 1 and do not follow sampling_weights, so they are"
            " multipliers. Multiply each column by the sampling weight first."
        )
    return replicates * (weights.sum() / totals)


@dataclass(frozen=True)
class Replicated(Variance):
    """`scale` times the sum of squares of the replicates about the full-sample estimate."""

    scale: float | tuple[float, ...] | None = None
    df: float | None = None
    method: str | None = None
    rho: float | None = None

    name = "replicate"
    clustered = True
    columns: ClassVar[Mapping[str, str]] = {"weights": "replicates"}
    settings = ("scale", "df", "method", "rho")

    def __post_init__(self) -> None:
        check_choice("replicate method", self.method, (None, *_SCALES))
        if (self.scale is None) == (self.method is None):
            raise ValueError(
                "cov_type='replicate' needs one of cov_kwds['scale'], from the survey's guide, and"
                " cov_kwds['method']: 'jackknife', 'brr', 'fay', 'bootstrap' or 'sdr'."
            )
        if (self.method == "fay") != (self.rho is not None):
            raise ValueError(
                "method='fay' needs Fay's coefficient as 'rho', and no other takes it."
            )
        if self.rho is not None and not (isinstance(self.rho, Real) and 0 <= self.rho < 1):
            raise ValueError(f"rho must be at least 0 and below 1, not {self.rho!r}.")
        if self.df is not None and not (isinstance(self.df, Real) and self.df > 0):
            raise ValueError(f"cov_kwds['df'] must be a positive number, not {self.df!r}.")

    @classmethod
    def read(cls, settings: Mapping[str, Any], provenance: Provenance) -> Self:
        if not provenance.replicated:
            raise ValueError(
                "cov_type='replicate' needs cov_kwds={'weights': [...]}, the columns of replicate"
                " weights."
            )
        if provenance.weighting != "sampling":
            raise ValueError(
                "Replicate weights need sampling_weights too: the weight of the full sample."
            )
        if "scale" not in settings:
            return cls(**settings)
        scale = np.asarray(settings["scale"])
        numeric = scale.dtype.kind in "iuf" and scale.ndim < 2
        if not (numeric and ((scale >= 0) & (scale < np.inf)).all() and scale.any()):
            raise ValueError(
                "cov_kwds['scale'] must be a positive number, or one for each replicate, not"
                f" {settings['scale']!r}."
            )
        return cls(**{**settings, "scale": tuple(scale.tolist()) if scale.ndim else float(scale)})

    def spreads(self, count: int) -> Array:
        """Return the square root of each replicate's scale."""
        scale = _SCALES[self.method](count, self.rho or 0.0) if self.method else self.scale
        if isinstance(scale, tuple) and len(scale) != count:
            raise ValueError(f"There are {count} replicates, but {len(scale)} values of scale.")
        return np.sqrt(np.full(count, scale, float))

    def _df(self, replicates: Array) -> float:
        """Return the stated df, or the rank of the weights less 1."""
        if self.df is not None:
            return self.df
        values = np.linalg.eigvalsh(replicates.T @ replicates)
        return max(int((values > _DEPENDENT * values[-1]).sum()) - 1, 1)

    def _changes(self, rows: Observations, total: Total) -> Array:
        """Return the scaled change in a total from the full sample to each replicate, (size, R)."""
        changes = replicate_weights(rows) - rows.unit_weights()[:, None]
        parts = over_blocks(
            lambda at: total.contributions(rows.take(at)) @ changes[at], total.blocks(rows)[0]
        )
        return reduce(add, parts) * self.spreads(changes.shape[1])

    def of_total(
        self, sample: Sample, contributions: Contributions, size: int, units: Units | None = None
    ) -> tuple[Array, float]:
        rows = sample.in_memory("A replicate variance")
        root = self._changes(rows, Total(contributions, size, units))
        return root @ root.T, self._df(replicate_weights(rows))

    def of_averages(self, fit: Fit, gradients: Array, deviations: Contributions) -> Array:
        rows = fit.sample.in_memory("A survey average")
        total = Total(deviations, len(gradients))
        return fit.covariance.project(gradients) + self._changes(rows, total)

    def _of(self, fit: Fit) -> Uncertainty:
        estimate = fit.estimate
        if not (fit.options.maxiter and estimate.stationary):
            # Refits would measure the distance to the maximum, which this point is not.
            return super()._of(fit)
        rows = fit.sample.in_memory("A replicate variance")
        replicates = replicate_weights(rows)
        spreads, refitter = self.spreads(replicates.shape[1]), Refitter(fit, rows)
        found = [
            refitter.params(replace(rows, weights=np.ascontiguousarray(weights)))
            for weights in progress_bar(replicates.T, "replicates")
        ]
        root = (np.array(found) - estimate.params).T * spreads
        lost = np.isnan(root).any(axis=1) & ~estimate.diverging & ~estimate.at_limit
        return ReplicateUncertainty(
            Covariance(np.nan_to_num(root)),
            self._df(replicates),
            unseen=estimate.covariance.variances() * lost,
        )

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return f"{covariance.root.shape[1]:,} replicate weights, on {covariance.df:,.10g} df"
