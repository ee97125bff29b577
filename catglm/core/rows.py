"""Encoded observations, and sums over blocks of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from catglm.core import Array
from catglm.core.predictor.columns import Columns, MixedColumns, equal, join_rows, stored_width
from catglm.core.threads import map_blocks

T = TypeVar("T")

# Enough rows to hide Python's overhead, few enough numbers to stay in the processor's cache.
_BLOCK_ROWS = 16_384
_BLOCK_NUMBERS = 2**19
# Sparse matrices have more overhead to hide, and sums as large as a factor's levels.
_MIXED_STRETCH = 4
_PAIR = np.array([[0], [1]])
_ROW_FIELDS = ("x", "y", "weights", "offset", "attributes", "available")


def block_slices(n_rows: int, width: int, stretch: int = 1) -> list[slice]:
    """Cut rows into even blocks, for work that holds `width` numbers a row."""
    size = stretch * min(_BLOCK_ROWS, max(1, stretch * _BLOCK_NUMBERS // max(width, 1)))
    if n_rows <= size:
        return [slice(0, n_rows)]
    count = -(-n_rows // size)
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def add(first: Any, second: Any) -> Any:
    """Add two results of one block function: numbers, arrays, None or tuples of them."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return None if first is None else first + second


class RowSource(Protocol):
    """Rows that a function can be summed over, wherever they are kept."""

    def __len__(self) -> int: ...

    def total(
        self, function: Callable[[Rows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        """Combine the function's value on each block, always in the same order."""

    def thinned(self, size: int) -> Rows:
        """Return about `size` rows from all through the data, weighted to stand for the rest."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Observations in memory.

    Attributes
    ----------
    x : Columns (p, n)
        Local, stereotype, global and scale columns, in that order, without an intercept.
    y : ndarray (n,)
        Category numbers, from 0 to `n_equations`.
    weights, offset : ndarray (n,), optional
    attributes : ndarray (a, q, n), optional
        Columns that differ between equations.
    available : ndarray (J, n), optional
        False for the categories that a row cannot take.
    """

    x: Columns
    y: Array
    n_equations: int
    weights: Array | None = None
    offset: Array | None = None
    attributes: Array | None = None
    available: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: slice | Array) -> Rows:
        """Select rows by slice or position."""
        picked = {
            name: values[..., index] if isinstance(index, slice) else values.take(index, axis=-1)
            for name in _ROW_FIELDS
            if (values := getattr(self, name)) is not None
        }
        return Rows(n_equations=self.n_equations, **picked)

    @staticmethod
    def concatenate(parts: Sequence[Rows]) -> Rows:
        """Join rows that have the same columns."""
        joined = {
            name: join_rows([getattr(part, name) for part in parts])
            for name in _ROW_FIELDS
            if getattr(parts[0], name) is not None
        }
        return Rows(n_equations=parts[0].n_equations, **joined)

    def weighted(self, values: Array) -> Array:
        """Multiply by the weights, if there are any."""
        return values if self.weights is None else values * self.weights

    def counts(self) -> Array:
        """Return each category's total weight."""
        return np.bincount(self.y, self.weights, self.n_equations + 1).astype(float)

    @cached_property
    def end_categories(self) -> tuple[Array, Array]:
        """Positions of the rows in the first category, and of those in the last."""
        return (self.y == 0).nonzero()[0], (self.y == self.n_equations).nonzero()[0]

    @cached_property
    def pairs(self) -> Array:
        """The equations on each side of each row's category, (2, n), counted from 1."""
        return self.y + _PAIR

    def blocks(self, width: int) -> list[Rows]:
        """Return views of successive blocks. The last lot is kept, with what it has worked out."""
        # On narrow rows, longer calls spare threads from waiting for the interpreter's lock.
        stretch = 2 if width * _BLOCK_ROWS <= _BLOCK_NUMBERS else 1
        if isinstance(self.x, MixedColumns):
            stretch = _MIXED_STRETCH
        slices = block_slices(len(self), width, stretch)
        if len(slices) == 1:
            return [self]
        blocks = vars(self).get("_blocks", ())
        if len(blocks) != len(slices):
            blocks = vars(self)["_blocks"] = [self.take(part) for part in slices]
        return blocks

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def total(
        self, function: Callable[[Rows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        return reduce(combine, map_blocks(function, self.blocks(width)))

    def thinned(self, size: int) -> Rows:
        if len(self) <= size:
            return self
        # One random row from each stretch: a fixed stride could fall in step with the data.
        stride = len(self) / size
        picks = (np.arange(size) + np.random.default_rng(0).random(size)) * stride
        sample = self.take(picks.astype(np.intp))
        return replace(sample, weights=sample.weighted(np.full(size, stride)))

    def merged(self) -> Rows:
        """Return rows with the same likelihood, fewer if that is cheap to arrange."""
        if len(self) < 4_000 or self.attributes is not None or self.available is not None:
            return self
        # By the birthday problem, a sample this free of repeats means that few rows repeat.
        sample = self.thinned(int(8 * len(self) ** 0.5))
        return self if len(sample) - len(np.unique(sample._keys())) < 100 else self.distinct()

    def _keys(self) -> Array:
        mix = np.random.default_rng(0).random(len(self.x) + 2) + 1
        keys = mix[2:] @ self.x + mix[0] * self.y
        return keys if self.offset is None else keys + mix[1] * self.offset

    def distinct(self) -> Rows:
        """Merge equal rows into one, with the sum of their weights."""
        order = np.argsort(keys := self._keys())
        starts = np.diff(keys[order], prepend=np.nan) != 0
        group = np.empty(len(self), np.intp)
        group[order] = np.cumsum(starts) - 1
        kept = self.take(order[starts])

        def agree(part: slice) -> bool:
            few, many = kept.take(group[part]), self.take(part)
            pairs = [(few.x, many.x), (few.y, many.y), (few.offset, many.offset)]
            return all(equal(a, b) for a, b in pairs if a is not None and b is not None)

        if not all(map(agree, block_slices(len(self), stored_width(self.x)))):
            return self
        return replace(kept, weights=np.bincount(group, self.weights).astype(float))
