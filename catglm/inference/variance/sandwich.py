"""Robust covariances: the spread of per-row contributions, by row or by cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.core.rows import add, block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Coded
from catglm.data.sample import GROUPS, STRATA, Observations, Sample
from catglm.messages import listing

Contributions = Callable[[Observations], Array]
_ONE_CLUSTER = "Clustered errors need at least two groups, and these rows are all in one."


def _squares(contributions: Contributions, size: int, part: Observations) -> Array:
    def block_squares(rows: slice) -> Array:
        block = part.take(rows)
        values = contributions(block)
        weights = block.unit_weights()
        # A frequency weight repeats a row; a sampling weight enlarges it.
        values *= weights if part.provenance.weighting == "sampling" else np.sqrt(weights)
        return values @ values.T

    return reduce(add, map_blocks(block_squares, block_slices(len(part), size)))


def cluster_numbers(part: Observations) -> tuple[Array, pd.MultiIndex]:
    """Number the clusters, and give each one's stratum and group. Groups nest in strata."""
    table = part.clusters()
    numbers = table.group_numbers(table.columns)
    first = np.empty(numbers.max(initial=-1) + 1, np.intp)
    first[numbers] = np.arange(len(table))

    def labels(name: str) -> Array:
        column = table.columns.get(name, np.zeros(len(table)))[first]
        if isinstance(column, Coded):
            return np.array(column.levels, object)[column.codes]
        return column

    return numbers[: len(part)], pd.MultiIndex.from_arrays([labels(STRATA), labels(GROUPS)])


def _cluster_totals(contributions: Contributions, size: int, part: Observations) -> pd.DataFrame:
    numbers, labels = cluster_numbers(part)

    def block_totals(rows: slice) -> tuple[Array, Array]:
        block = part.take(rows)
        (local, clusters) = pd.factorize(numbers[rows])
        members = sparse.csc_array(
            (block.unit_weights(), local, np.arange(len(block) + 1)), (len(clusters), len(block))
        )
        return clusters, members @ contributions(block).T

    totals = np.zeros((len(labels), size))
    for clusters, values in map_blocks(block_totals, block_slices(len(part), size)):
        totals[clusters] += values
    return pd.DataFrame(totals, labels, copy=False)


def check_strata(sizes: pd.Series) -> None:
    """Refuse strata that have one cluster, given each stratum's number of clusters."""
    if sizes.sum() < 2:
        raise ValueError(_ONE_CLUSTER)
    if (sizes < 2).any():
        raise ValueError(
            f"Only one cluster is in stratum {listing(sizes.index[sizes < 2].unique(), 5)}, so its "
            "variance cannot be estimated. Merge it with a similar stratum."
        )


def row_variance(sample: Sample, contributions: Contributions, size: int) -> Array:
    """Estimate the variance of a weighted total over independent rows."""
    return reduce(add, sample.map(partial(_squares, contributions, size)))


def cluster_variance(
    sample: Sample, contributions: Contributions, size: int
) -> tuple[Array, float]:
    """Estimate the variance of a weighted total, on the clusters less the strata as df."""
    parts = sample.map(partial(_cluster_totals, contributions, size))
    totals = (
        parts[0] if len(parts) == 1 else pd.concat(parts).groupby(level=[0, 1], sort=False).sum()
    )
    filled = (totals != 0).any(axis=1)
    if filled.sum() == 1:
        raise ValueError(_ONE_CLUSTER)
    # A stratum that the rows never reach says nothing about them.
    totals = totals[filled.groupby(level=0).transform("any") | ~filled.any()]
    strata = totals.groupby(level=0, sort=False)
    check_strata(strata.size())
    sizes = strata[0].transform("size").to_numpy()
    deviations = (totals.to_numpy() - strata.transform("mean").to_numpy()) * np.sqrt(
        sizes / (sizes - 1)
    )[:, None]
    return deviations.T @ deviations, len(totals) - strata.ngroups


def square_root(matrix: Array) -> Array:
    """Return L with L L' equal to a positive semi-definite matrix, without its null directions."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    kept = values > 1e-14 * values.max(initial=0.0)
    return scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])
