"""The effects of the groups that were fitted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.integration.grouped import GroupedRows
from catglm.core.integration.marginal import Marginal, Modes
from catglm.data.columns import Table
from catglm.models.mixed.terms import Grouping, RandomPart


def _positions(labels: pd.Index, known: pd.Index) -> Array:
    """Find labels among known ones, by value or else by how they are written; -1 if absent."""
    positions = known.get_indexer(labels)
    if (positions < 0).any() and known.inferred_type != labels.inferred_type:
        written = known.astype(str)
        if written.is_unique:
            return np.where(positions < 0, written.get_indexer(labels.astype(str)), positions)
    return positions


@dataclass(frozen=True, eq=False)
class FittedGroups:
    """One factor's groups: their label in each of its expressions, and their working effects.

    The covariance goes on to the effects of the groups that hold them.
    """

    labels: list[pd.Index]
    modes: Modes

    @cached_property
    def _lookup(self) -> tuple[list[pd.Index], pd.MultiIndex, Array]:
        """Each expression's labels; and the combinations of them, with their positions."""
        codes, levels = zip(*(labels.factorize() for labels in self.labels))
        combinations = pd.MultiIndex.from_arrays(codes)
        # A bootstrap sample repeats labels.
        first = np.flatnonzero(~combinations.duplicated())
        return list(levels), combinations[first], np.append(first, -1)

    @cached_property
    def root(self) -> Array:
        """A square root of each group's conditional covariance, (d, d, groups)."""
        values, vectors = np.linalg.eigh(self.modes.covariance.T)
        return (vectors * np.sqrt(np.maximum(values, 0.0))[:, None]).transpose(1, 2, 0)

    def find(self, factor: Grouping, table: Table) -> Array:
        """Return each row's group among these, or -1 if it is new or missing."""
        found, present = np.full(len(table), -1), np.flatnonzero(factor.present(table))
        if len(present):
            given = table.take(present) if len(present) < len(table) else table
            groups, labels = factor.numbered(given)
            levels, combinations, positions = self._lookup
            codes = pd.MultiIndex.from_arrays(list(map(_positions, labels, levels)))
            found[present] = positions[combinations.get_indexer(codes)][groups]
        return found

    def names(self) -> pd.Index:
        """Return one label for each group."""
        first, *others = self.labels
        return first.astype(str).str.cat([o.astype(str) for o in others], ":") if others else first


def find_modes(
    random: RandomPart,
    linked: list[Array],
    marginal: Marginal,
    params: Array,
    table: Table,
    rows: GroupedRows,
) -> list[FittedGroups]:
    """Return each factor's groups in some rows, which are the table's in another order."""
    blocks = rows.blocks(marginal.width)
    with np.errstate(all="ignore"):
        by_block = [marginal.modes(params, block) for block in blocks]
    values, covariance, slopes = (np.concatenate(part, axis=-1) for part in zip(*by_block))
    found = []
    for factor, own, held in zip(random.factors, random.by_factor, linked):
        groups, labels = factor.numbered(table)
        cells = np.zeros(len(labels[0]), np.intp)
        cells[groups[rows.positions[rows.cells.starts]]] = np.arange(len(rows.cells))
        parts = (values[own], covariance[np.ix_(held, held)], slopes[own])
        found.append(FittedGroups(labels, Modes(*(part.take(cells, -1) for part in parts))))
    return found


def joined(parts: list[FittedGroups], to_public: Array) -> FittedGroups:
    """Join one factor's groups from each part, with slopes in the public parameters."""
    labels = [first.append(others) for first, *others in zip(*(part.labels for part in parts))]
    values, covariance, slopes = (
        np.concatenate(p, axis=-1) for p in zip(*(p.modes for p in parts))
    )
    return FittedGroups(labels, Modes(values, covariance, to_public[: slopes.shape[1]].T @ slopes))
