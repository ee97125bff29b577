"""Sums of per-row contributions, by independent unit or by cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from catglm.core import Array
from catglm.core.rows import add, block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Coded, Table
from catglm.data.sample import FPC, GROUPS, STRATA, Observations, Sample
from catglm.inference.progress import progress_bar

S = TypeVar("S")
T = TypeVar("T")
Contributions = Callable[[Observations], Array]
Units = Callable[[Table], Array | None]

# Pivots of a matrix with unit diagonal are rounding error below this.
_NULL = 1e-13
_MANY_BLOCKS = 50


def over_blocks(function: Callable[[S], T], blocks: Sequence[S]) -> Iterator[T]:
    """Map a function over blocks, with a progress bar if they are many."""
    values = map_blocks(function, blocks)
    if len(blocks) < _MANY_BLOCKS:
        return values
    bar = progress_bar(blocks, "standard errors", unit="blocks")
    return (value for value, _ in zip(values, bar, strict=True))


class Total(NamedTuple):
    """A weighted total over the rows, whose variance is wanted.

    Attributes
    ----------
    contributions : callable
        Gives (size, n) values, each for a unit of weight, on a block of whole units.
    units : callable, optional
        `Specification.units`, if a row may not be independent of others.
    """

    contributions: Contributions
    size: int
    units: Units | None = None

    def blocks(self, part: Observations) -> tuple[Sequence[slice | Array], Array | None]:
        """Cut the rows into blocks of whole units. Also return each row's unit."""
        units = None if self.units is None else self.units(part.table)
        slices = block_slices(len(part), self.size)
        if units is None:
            return slices, None
        order = np.argsort(units, kind="stable")
        ordered = units[order]
        cuts = np.unique(np.searchsorted(ordered, ordered[[at.start for at in slices[1:]]]))
        return np.split(order, cuts[cuts > 0]), units

    def sums(self, block: Observations, numbers: Array) -> tuple[Array, Array]:
        """Return the distinct `numbers` of a block, and the weighted total (m, size) of each."""
        local, distinct = pd.factorize(numbers)
        members = sparse.csc_array(
            (block.unit_weights(), local, np.arange(len(block) + 1)), (len(distinct), len(block))
        )
        return distinct, members @ self.contributions(block).T

    def spread(self, block: Observations) -> Array:
        """Return contributions (size, n) whose squares add up to the variance, over lone rows."""
        weights = block.unit_weights()
        # A frequency weight repeats a row; a sampling weight enlarges it.
        sampled = block.provenance.weighting == "sampling"
        return self.contributions(block) * (weights if sampled else np.sqrt(weights))


def _squares(total: Total, part: Observations) -> tuple[Array, int]:
    blocks, units = total.blocks(part)

    def block_squares(rows: slice | Array) -> tuple[Array, int]:
        block = part.take(rows)
        values = total.spread(block) if units is None else total.sums(block, units[rows])[1].T
        return values @ values.T, values.shape[1]

    return reduce(add, over_blocks(block_squares, blocks))


def unit_variance(sample: Sample, total: Total) -> tuple[Array, int]:
    """Estimate the variance of a total over independent units, and count them."""
    return reduce(add, sample.map(partial(_squares, total)))


def cluster_numbers(part: Observations) -> tuple[Array, pd.MultiIndex]:
    """Number the clusters, and give each one's stratum, group and fpc. Groups nest in strata."""
    table = part.clusters()
    numbers = table.group_numbers(table.columns)
    first = np.empty(numbers.max(initial=-1) + 1, np.intp)
    first[numbers] = np.arange(len(table))

    def labels(name: str, default: float) -> Array:
        if name not in table.columns:
            return np.full(len(first), default)
        column = table.columns[name][first]
        if isinstance(column, Coded):
            return np.array(column.levels, object)[column.codes]
        return np.asarray(column)

    return numbers[: len(part)], pd.MultiIndex.from_arrays(
        [labels(STRATA, 0), labels(GROUPS, 0), labels(FPC, np.inf)]
    )


def require_whole_units(units: Array | None, clusters: Array) -> None:
    """Refuse clusters that split a unit, whose rows the model ties together."""
    if units is not None and pd.Series(clusters).groupby(units).nunique().max() > 1:
        raise ValueError(
            "Rows that share a random effect lie in different clusters, so the clusters are not"
            " independent. Cluster by the outermost grouping factor, or by something coarser."
        )


def _cluster_totals(total: Total, part: Observations) -> tuple[pd.DataFrame, pd.Series]:
    numbers, labels = cluster_numbers(part)
    blocks, units = total.blocks(part)
    require_whole_units(units, numbers)
    totals = np.zeros((len(labels), total.size))
    for clusters, sums in over_blocks(lambda at: total.sums(part.take(at), numbers[at]), blocks):
        totals[clusters] += sums
    counts = np.bincount(numbers, minlength=len(labels))
    return pd.DataFrame(totals, labels, copy=False), pd.Series(counts, labels)


def cluster_totals(sample: Sample, total: Total) -> tuple[pd.DataFrame, pd.Series]:
    """Return each cluster's share of a total, and its number of rows, which may be 0."""
    parts = sample.map(partial(_cluster_totals, total))
    if len(parts) == 1:
        return parts[0]
    totals, counts = (pd.concat(each).groupby(level=[0, 1, 2], sort=False) for each in zip(*parts))
    return totals.sum(), counts.sum()


def square_root(matrix: Array) -> Array:
    """Return L with L L' equal to a positive semi-definite matrix, without its null directions."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    if not matrix.diagonal().max(initial=0.0) > 0:
        return matrix[:, :0]
    lower, order, rank, _ = lapack.dpstrf(matrix / scale / scale[:, None], _NULL, lower=True)
    return scale[:, None] * np.tril(lower[:, :rank])[np.argsort(order)]
