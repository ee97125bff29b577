"""The bootstrap, by rows or by clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.effects.coefficients import as_values
from catglm.inference.hypotheses.wald import critical_value
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit, require_maximum
from catglm.inference.randomness import stream
from catglm.inference.report import Report, Reportable, Section, number
from catglm.inference.variance.estimators import ModelBased
from catglm.inference.variance.sandwich import check_strata, cluster_numbers
from catglm.messages import check_count


@dataclass(frozen=True, repr=False)
class Bootstrap(Reportable):
    """Estimates from resampled data.

    Attributes
    ----------
    estimate : Series
        The values on the original data.
    replicates : DataFrame
        A row for each resample that gave finite estimates.
    n_failed : int
        Resamples that were separated, lost a category or a column, or did not converge.
    """

    estimate: pd.Series
    replicates: pd.DataFrame
    n_failed: int

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of the replicates."""
        return self.replicates.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals, in columns 0 and 1."""
        critical_value(alpha)
        return self.replicates.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return a table to read."""
        table = pd.concat([self.estimate, self.bse, self.conf_int(alpha)], axis=1)
        rows = [["", "estimate", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]]
        rows += [
            [str(name), *map(number, values)] for name, values in zip(table.index, table.to_numpy())
        ]
        note = f"Percentile intervals from {len(self.replicates):,} resamples."
        if self.n_failed:
            note += (
                f" Another {self.n_failed:,} had no finite estimates and are left out, so the"
                " intervals may be too narrow."
            )
        return Report("Bootstrap", [Section("table", rows), Section("notes", [[note]])])


def _resampler(
    rows: Observations, clustered: bool, rng: np.random.Generator
) -> Callable[[], Array]:
    """Return a function that draws new weights for the observations."""
    weights = rows.unit_weights()
    if not clustered and rows.provenance.weighting == "frequency":
        return lambda: rng.multinomial(
            max(round(weights.sum()), 1), weights / weights.sum()
        ).astype(float)
    if not clustered:
        return lambda: (
            weights * np.bincount(rng.integers(len(rows), size=len(rows)), minlength=len(rows))
        )
    numbers, labels = cluster_numbers(rows)
    of_cluster = labels.get_level_values(0)
    reached = np.flatnonzero(of_cluster.isin(of_cluster[numbers]))
    strata = pd.Series(reached).groupby(of_cluster[reached])
    check_strata(strata.size())

    def draw() -> Array:
        # Rao and Wu: drawing one cluster fewer, and scaling up, gives the factor G / (G - 1).
        multiples = np.empty(len(labels))
        for members in strata.indices.values():
            size = len(members)
            multiples[reached[members]] = (
                rng.multinomial(size - 1, np.full(size, 1 / size)) * size / (size - 1)
            )
        return weights * multiples[numbers]

    return draw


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
    require_maximum(fit, "The bootstrap")
    if groups is not None or strata is not None:
        fit = fit.clustered(groups, strata)
    rows = fit.sample.in_memory("The bootstrap")
    clustered = fit.options.variance.clustered
    draw = _resampler(rows, clustered, stream(seed, "bootstrap"))

    def measure(one: Fit) -> pd.Series:
        if statistic is None:
            return pd.Series(one.estimate.params, one.specification.names)
        return as_values(statistic(one.results()))

    estimate, replicates = measure(fit), []
    for _ in progress_bar(range(replications), "bootstrap", progress):
        resample = rows.reweighted(rows.codes, draw())
        if resample.totals.counts.all():
            refitted = fit.refit(sample=resample, variance=ModelBased())
            if (
                refitted.estimate.converged
                and refitted.specification.names == fit.specification.names
            ):
                replicates.append(measure(refitted).to_numpy())
    if len(replicates) < 2:
        raise ValueError(
            "Almost no resample has finite estimates. The data are too sparse for this model; try"
            " penalty='jeffreys'."
        )
    return Bootstrap(
        estimate, pd.DataFrame(replicates, columns=estimate.index), replications - len(replicates)
    )
