"""Clusters within strata: their corrections, their df, and the spread of their totals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.messages import listing

LONELY_RULES = ("fail", "adjust", "average", "certainty")


def _populations(labels: pd.MultiIndex, stratum: Array, sizes: Array, names: pd.Index) -> Array:
    """Return the number of clusters in each stratum's population."""
    fpc = labels.get_level_values(2)
    if not pd.api.types.is_numeric_dtype(fpc):
        raise ValueError(f"fpc must be numbers, but holds {listing(fpc.unique(), 3)}.")
    populations = np.zeros(len(sizes))
    populations[stratum] = fpc
    for wrong, fault in (
        (stratum[populations[stratum] != fpc], "varies within"),
        (np.flatnonzero(populations < sizes), "is below the number of sampled clusters in"),
    ):
        if len(wrong):
            where = (
                f"stratum {listing(names[wrong].unique(), 5)}" if len(names) > 1 else "the sample"
            )
            raise ValueError(
                f"fpc {fault} {where}. It is the number of clusters in the stratum's population:"
                " for a sampling fraction f, pass the number of sampled clusters divided by f."
            )
    return populations


@dataclass(frozen=True, eq=False)
class ClusterDesign:
    """The clusters of the strata that the rows reach.

    Attributes
    ----------
    positions : ndarray
        Which of the sample's clusters these are.
    stratum : ndarray
        Each one's stratum.
    sizes, unsampled : ndarray
        For each stratum, its number of clusters n, and the correction 1 - n / N.
    n_reached : int
        The clusters that hold rows.
    lonely : str
        The rule for a stratum that has one cluster.
    """

    positions: Array
    stratum: Array
    sizes: Array
    unsampled: Array
    n_reached: int
    lonely: str

    @classmethod
    def of(cls, counts: pd.Series, lonely: str) -> ClusterDesign:
        """Check a design, given the number of rows in each cluster of `cluster_numbers`."""
        reached = counts.to_numpy() > 0
        if reached.sum() < 2:
            raise ValueError(
                "Clustered errors need at least two groups, and these rows are all in one."
            )
        strata = counts.index.codes[0]
        positions = np.flatnonzero(np.isin(strata, strata[reached]))
        labels = counts.index[positions]
        stratum, names = pd.factorize(labels.get_level_values(0))
        sizes = np.bincount(stratum)
        unsampled = 1 - sizes / _populations(labels, stratum, sizes, names)
        design = cls(positions, stratum, sizes, unsampled, int(reached.sum()), lonely)
        if (sizes == 1).all():
            raise ValueError(
                "Every stratum has one cluster, so no variance can be estimated. Are groups and"
                " strata the same column, or swapped?"
            )
        if lonely == "fail" and design.alone.any():
            raise ValueError(
                f"Only one cluster is in stratum {listing(names[design.alone], 5)}, so its variance"
                " cannot be estimated. Merge it with a similar stratum, or set"
                " cov_kwds['lonely_psu'] to 'adjust', 'average' or 'certainty'."
            )
        return design

    @property
    def alone(self) -> Array:
        """Mark the strata that have one cluster, and are not a census."""
        return (self.sizes == 1) & (self.unsampled > 0)

    @property
    def df(self) -> int:
        """The clusters that hold rows, less their strata."""
        return max(self.n_reached - len(self.sizes), 1)

    def deviations(self, totals: Array) -> Array:
        """Turn clusters' totals (G, m) into rows whose squares add up to the variance."""
        totals = totals[self.positions]
        members = sparse.csc_array(
            (1 / self.sizes[self.stratum], self.stratum, np.arange(len(totals) + 1))
        )
        means = members @ totals
        factors = self.unsampled * self.sizes / np.maximum(self.sizes - 1, 1)
        if self.lonely == "adjust":
            means[self.alone] = totals.mean(axis=0)
        elif self.lonely == "average":
            factors = factors / (1 - self.alone.mean())
        return (totals - means[self.stratum]) * np.sqrt(factors)[self.stratum, None]
