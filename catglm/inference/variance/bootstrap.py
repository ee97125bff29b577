"""The bootstrap, by rows or by clusters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.effects.coefficients import as_values
from catglm.inference.hypotheses.wald import critical_value, require_errors
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit, require_maximum
from catglm.inference.randomness import stream
from catglm.inference.report import Report, Reportable, Section, number
from catglm.inference.variance.design import ClusterDesign
from catglm.inference.variance.estimators import Clustered
from catglm.inference.variance.replicates import Replicated, replicate_weights
from catglm.inference.variance.resampling import Refitter
from catglm.inference.variance.sandwich import cluster_numbers
from catglm.messages import check_count

# Parameters that belong to one category, and may have no value in a resample that lacks it.
_OF_A_CATEGORY = ("intercept", "local", "phi")


@dataclass(frozen=True, repr=False)
class Bootstrap(Reportable):
    """Estimates from resampled data.

    Attributes
    ----------
    estimate : Series
        The values on the original data.
    replicates : DataFrame
        A row for each resample that could be fitted. A parameter of a category that the resample
        lacks may be NaN.
    n_failed : int
        Resamples that were separated, lost a column, or did not converge.
    df : float or ndarray
        The df of the clusters; NaN for a parameter that one of them decides.
    """

    estimate: pd.Series
    replicates: pd.DataFrame
    n_failed: int
    df: float | Array = np.inf

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of the replicates."""
        return self.replicates.std() * np.where(np.isnan(self.df), np.nan, 1.0)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals, in columns 0 and 1. With clusters they widen by t / z."""
        widening = critical_value(alpha, self.df) / critical_value(alpha)
        reach = self.replicates.quantile([alpha / 2, 1 - alpha / 2]) - self.estimate
        return (self.estimate + reach * widening).T.set_axis([0, 1], axis=1)

    def _note(self) -> str:
        widened = ", widened by t / z for the clusters' df" * bool(np.isfinite(self.df).any())
        return f"Percentile intervals from {len(self.replicates):,} resamples{widened}."

    def summary(self, alpha: float = 0.05) -> Report:
        """Return a table to read."""
        table = pd.concat([self.estimate, self.bse, self.conf_int(alpha)], axis=1)
        rows = [["", "estimate", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]]
        rows += [
            [str(name), *map(number, values)] for name, values in zip(table.index, table.to_numpy())
        ]
        note = self._note()
        if self.n_failed:
            note += (
                f" Another {self.n_failed:,} had no finite estimates and are left out, so the"
                " intervals may be too narrow."
            )
        return Report("Bootstrap", [Section("table", rows), Section("notes", [[note]])])


@dataclass(frozen=True, repr=False)
class ReplicateSpread(Bootstrap):
    """Estimates under a survey's own replicate weights, which are indexed by their scales."""

    @property
    def bse(self) -> pd.Series:
        """The root of the scaled sum of squares about the estimate."""
        squares = (self.replicates - self.estimate) ** 2
        return np.sqrt(squares.mul(squares.index, axis=0).sum(skipna=False))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return t intervals, in columns 0 and 1."""
        margin = critical_value(alpha, self.df) * self.bse
        return pd.DataFrame({0: self.estimate - margin, 1: self.estimate + margin})

    def _note(self) -> str:
        return f"t intervals from the survey's {len(self.replicates):,} replicate weights."


def _draw_rows(rows: Observations, rng: np.random.Generator) -> Iterator[Array]:
    """Yield weights that resample the observations."""
    weights = rows.unit_weights()
    while True:
        if rows.provenance.weighting == "frequency":
            yield rng.multinomial(max(round(weights.sum()), 1), weights / weights.sum()) * 1.0
        else:
            yield weights * np.bincount(rng.integers(len(rows), size=len(rows)), None, len(rows))


def _draw_clusters(design: ClusterDesign, rng: np.random.Generator) -> Iterator[Array]:
    """Yield how often each cluster is drawn. One fewer than a stratum has gives G / (G - 1)."""
    by_stratum = np.argsort(design.stratum, kind="stable")
    of_draw = np.repeat(np.arange(len(design.sizes)), design.sizes - 1)
    starts = (np.cumsum(design.sizes) - design.sizes)[of_draw]
    while True:
        drawn = by_stratum[starts + rng.integers(design.sizes[of_draw])]
        yield np.bincount(drawn, minlength=len(by_stratum))


def _rescaled(design: ClusterDesign, counts: Array) -> Array:
    """Return Rao and Wu's multiple of each cluster's weight."""
    sizes = design.sizes[design.stratum]
    change = np.where(sizes > 1, counts * sizes / np.maximum(sizes - 1, 1) - 1, 0.0)
    return 1 + np.sqrt(design.unsampled[design.stratum]) * change


def _repeated(fit: Fit, rows: Observations, counts: Array) -> Observations:
    """Repeat rows, giving each copy of a unit its own identity."""
    picks = np.repeat(np.arange(len(rows)), counts)
    copies = np.arange(len(picks)) - (np.cumsum(counts) - counts)[picks]
    order = np.argsort(copies, kind="stable")
    drawn = rows.take(picks[order])
    return replace(drawn, table=fit.specification.copied(drawn.table, copies[order]))


def _resamples(fit: Fit, rows: Observations, rng: np.random.Generator) -> Iterator[Observations]:
    """Yield the rows under new weights, or with whole units repeated."""
    variance, units = fit.options.variance, fit.specification.units(rows.table)
    if isinstance(variance, Replicated):
        yield from (replace(rows, weights=w.copy()) for w in replicate_weights(rows).T)
    elif isinstance(variance, Clustered) or units is not None:
        numbers, design = _cluster_design(fit, rows, units)
        own = np.searchsorted(design.positions, numbers)
        for counts in _draw_clusters(design, rng):
            if units is None:
                yield replace(rows, weights=rows.unit_weights() * _rescaled(design, counts)[own])
            else:
                yield _repeated(fit, rows, (counts + (design.sizes == 1)[design.stratum])[own])
    else:
        yield from (replace(rows, weights=weights) for weights in _draw_rows(rows, rng))


def _cluster_design(
    fit: Fit, rows: Observations, units: Array | None
) -> tuple[Array, ClusterDesign]:
    """Number the rows' clusters, or else their units, and describe how those were sampled."""
    variance = fit.options.variance
    if isinstance(variance, Clustered):
        (numbers, labels), lonely = cluster_numbers(rows), variance.lonely_psu
    else:
        (numbers, distinct), lonely = pd.factorize(units), "fail"
        labels = pd.MultiIndex.from_product([[0], distinct, [np.inf]])
        if len(distinct) < 2:
            raise ValueError(
                "The bootstrap needs independent units, and crossed random effects tie all these"
                " rows together. Use conf_int(method='profile')."
            )
    design = ClusterDesign.of(pd.Series(np.bincount(numbers, None, len(labels)), labels), lonely)
    if design.alone.any() and lonely != "certainty":
        raise ValueError(
            f"The bootstrap cannot resample a stratum of one cluster under lonely_psu={lonely!r}."
            " Merge it with a similar stratum."
        )
    if units is not None and (design.unsampled < 1).any():
        raise ValueError("The bootstrap of groups with random effects takes no fpc. Remove it.")
    return numbers, design


def _measure(
    fit: Fit,
    refitter: Refitter,
    statistic: Callable[[Any], Any] | None,
    resample: Observations,
) -> Array | None:
    """Return the statistic or the parameters on a resample, or None if it has no estimates."""
    if statistic is None and (params := refitter.nearby(resample)) is not None:
        return params
    if (refit := refitter.refit(resample)) is None:
        return None
    excused = [p.effect in _OF_A_CATEGORY for p in fit.specification.parameters]
    if (refit.lost & ~(np.array(excused) & (not resample.totals.counts.all()))).any():
        return None
    if statistic is None:
        return np.where(refit.lost, np.nan, refit.fit.estimate.params)
    return as_values(statistic(refit.fit.results())).to_numpy()


def resampled(
    fit: Fit, statistic: Callable[[Any], Any] | None, replications: int, seed: Any, progress: bool
) -> list[Array | None]:
    """Return the statistic or the parameters on each resample; None where it has no estimates."""
    rows = fit.sample.in_memory("The bootstrap")
    refitter, resamples = Refitter(fit, rows), _resamples(fit, rows, stream(seed, "bootstrap"))
    return [
        _measure(fit, refitter, statistic, next(resamples))
        for _ in progress_bar(range(replications), "bootstrap", progress)
    ]


def bootstrap(
    fit: Fit,
    replications: int = 500,
    *,
    statistic: Callable[[Any], Any] | None = None,
    groups: Any = None,
    strata: Any = None,
    seed: Any = 0,
    progress: bool = True,
) -> Bootstrap:
    """Refit on resampled rows, or on resampled clusters within strata.

    A model with random effects resamples whole groups. A fit with replicate weights uses those in
    place of new resamples.

    Parameters
    ----------
    replications : int
    statistic : callable, optional
        Takes a fit and returns numbers. By default, the parameters.
    groups, strata : str or vector, optional
        Clusters to resample, as in `cov_kwds`. By default, those of a clustered fit.
    seed : int or numpy.random.Generator
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    Bootstrap
    """
    check_count("replications", replications, 2)
    require_errors(fit, "The bootstrap")
    require_maximum(fit, "The bootstrap")
    if groups is not None or strata is not None:
        fit = fit.clustered(groups, strata)
    rows, variance = fit.sample.in_memory("The bootstrap"), fit.options.variance
    if statistic is None:
        estimate = pd.Series(fit.estimate.params, fit.specification.names)
        df: float | Array = fit.covariance.parameter_df
    else:
        estimate, df = as_values(statistic(fit.results())), fit.covariance.least_df
    if (units := fit.specification.units(rows.table)) is not None:
        df = np.minimum(df, len(np.unique(units)) - 1)
    if isinstance(variance, Replicated):
        replications = replicate_weights(rows).shape[1]
    found = resampled(fit, statistic, replications, seed, progress)
    kept = [values for values in found if values is not None]
    if len(kept) < 2:
        raise ValueError(
            "Almost no resample has finite estimates. The data are too sparse for this model; try"
            " penalty='jeffreys'."
        )
    if isinstance(variance, Replicated):
        every = [estimate.to_numpy() * np.nan if values is None else values for values in found]
        scales = pd.Index(variance.spreads(replications) ** 2, name="scale")
        replicates = pd.DataFrame(every, scales, estimate.index)
        return ReplicateSpread(estimate, replicates, replications - len(kept), df)
    replicates = pd.DataFrame(kept, columns=estimate.index)
    return Bootstrap(estimate, replicates, replications - len(kept), df)
