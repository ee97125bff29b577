"""Rows with their groups, sorted so that each unit and each cell is a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.integration.groups import Groups
from catglm.core.integration.layouts import Crossed, Layout, Nested
from catglm.core.rows import Rows, add
from catglm.core.threads import map_blocks

T = TypeVar("T")

_BLOCK_ROWS, _BLOCK_NUMBERS = 2**15, 2**22
# Separate sets of crossed groups share one dense matrix, so few of them go into a block.
_CROSSED_BLOCK_ROWS = 2**11


def is_nested(codes: Sequence[Array]) -> bool:
    """Tell whether each factor's groups lie within those of the factor with next fewest."""
    for inner, outer in pairwise(sorted(codes, key=np.max, reverse=True)):
        parents = np.zeros(inner.max() + 1, outer.dtype)
        parents[inner] = outer
        if not np.array_equal(parents[inner], outer):
            return False
    return True


def unit_numbers(codes: Sequence[Array]) -> Array:
    """Number the sets of rows that no group links to another set."""
    if is_nested(codes):
        return min(codes, key=np.max)
    from scipy.sparse import csgraph

    ends = np.cumsum([own.max() + 1 for own in codes])
    others = np.concatenate([own + start for own, start in zip(codes[1:], ends)])
    pairs = (np.tile(codes[0], len(codes) - 1), others)
    links = sparse.coo_array((np.ones(len(others), bool), pairs), shape=(ends[-1],) * 2)
    return csgraph.connected_components(links, directed=False)[1][codes[0]]


class GroupedSource(Protocol):
    """Grouped rows that a function can be summed over, wherever they are kept."""

    def __len__(self) -> int: ...

    def total(
        self, function: Callable[[GroupedRows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        """Combine the function's value on each block of whole units."""


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Whole units in memory. Factors run from that with most groups to that with fewest.

    Attributes
    ----------
    loadings : ndarray (d, 1 or q, n)
        What a unit of each effect adds to the predictor, in all equations or in each.
    effects : tuple of ndarray
        Which of the d effects each factor has.
    codes : ndarray (factors, cells)
    cells, units : Groups
        The rows of each cell, and the cells of each unit.
    modes : ndarray (D, cells)
        The last modes that were found, from which the next search starts.
    positions : ndarray (n,)
        Where each row stood before sorting.
    known : ndarray (1 or q, n), optional
        What other effects, which are held fixed, add to the predictor.
    """

    rows: Rows
    loadings: Array
    effects: tuple[Array, ...]
    codes: Array
    cells: Groups
    units: Groups
    nested: bool
    modes: Array
    positions: Array
    known: Array | None = None
    _blocks: dict[int, list[GroupedRows]] = field(default_factory=dict, init=False)
    _layout: list[Layout] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, rows: Rows, loadings: Array, effects: Sequence[Array], codes: Sequence[Array]
    ) -> GroupedRows:
        """Sort rows by their groups, which `codes` number from 0 for each factor."""
        ranking = sorted(range(len(codes)), key=lambda factor: -codes[factor].max(initial=0))
        effects, codes = [effects[f] for f in ranking], [codes[f] for f in ranking]
        nested = not len(rows) or is_nested(codes)
        keys = codes if nested else [*codes[:0:-1], codes[0], unit_numbers(codes)]
        # Short integers are sorted in linear time.
        order = np.lexsort([key.astype(np.min_scalar_type(key.max(initial=0))) for key in keys])
        cells = Groups.of(np.take(codes, order, axis=1))
        if not nested and 2 * len(cells) > len(rows):
            cells = Groups(np.arange(len(rows) + 1))  # So few rows merge that sums cost more.
        firsts = order[cells.starts]
        return cls(
            rows.take(order),
            loadings.take(order, axis=-1),
            tuple(effects),
            np.take(codes, firsts, axis=1),
            cells,
            Groups.of(keys[-1][firsts]),
            nested,
            np.zeros((sum(map(len, effects)), len(cells))),
            order,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def order(self) -> Array:
        """Which of the d effects each of a cell's D is."""
        return np.concatenate(self.effects)

    @property
    def unit_rows(self) -> Groups:
        """The rows of each unit."""
        return Groups(self.cells.bounds[self.units.bounds])

    @property
    def layout(self) -> Layout:
        """The algebra that suits these groups."""
        if not self._layout:
            sizes = tuple(map(len, self.effects))
            if self.nested:
                self._layout.append(Nested.of(sizes, self.codes))
            else:
                self._layout.append(Crossed.of(sizes, self.codes, self.units))
        return self._layout[0]

    def _part(self, rows: slice) -> GroupedRows:
        first, last = np.searchsorted(self.cells.bounds, [rows.start, rows.stop])
        units = slice(*np.searchsorted(self.units.bounds, [first, last + 1]))
        return replace(
            self,
            rows=self.rows.take(rows),
            loadings=self.loadings[..., rows],
            codes=self.codes[:, first:last],
            cells=Groups(self.cells.bounds[first : last + 1] - rows.start),
            units=Groups(self.units.bounds[units] - first),
            modes=self.modes[:, first:last],
            positions=self.positions[rows],
        )

    def blocks(self, width: int) -> list[GroupedRows]:
        """Return views of whole units, for work that holds `width` numbers a row."""
        size = min(_BLOCK_NUMBERS // width, _BLOCK_ROWS if self.nested else _CROSSED_BLOCK_ROWS)
        if size >= len(self) or len(self.units) == 1:
            return [self]
        if size not in self._blocks:
            self._blocks[size] = [self._part(rows) for rows, _ in self.unit_rows.blocks(size)]
        return self._blocks[size]

    def total(
        self, function: Callable[[GroupedRows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        """Combine the function's value on each block of whole units."""
        return reduce(combine, map_blocks(function, self.blocks(width)))

    def merged(self) -> GroupedRows:
        """Return the rows as they are: equal rows in different groups cannot be merged."""
        return self

    def one_at_a_time(self, factor: Array) -> Iterator[GroupedRows]:
        """Yield the rows with each effect alone free, and the others held at `modes`."""
        loadings = np.tensordot(factor[:, self.order].T, self.loadings, axes=1)
        parts = loadings * self.cells.spread(self.modes)[:, None]
        codes = self.cells.spread(self.codes).repeat(list(map(len, self.effects)), axis=0)
        for effect, own, part in zip(self.order, codes, parts):
            alone = GroupedRows.of(self.rows, self.loadings, [np.array([effect])], [own])
            yield replace(alone, known=(parts.sum(axis=0) - part)[:, alone.positions])
