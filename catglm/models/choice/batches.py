"""Encoded cases of unequal sizes, kept in batches so that none is padded to the largest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from catglm.core import Array
from catglm.core.rows import Rows, add
from catglm.core.threads import map_blocks

T = TypeVar("T")

_FEW_CELLS = 2**18


def joined(parts: Sequence[Rows]) -> Rows:
    """Join rows, putting empty slots before those of the narrower ones."""
    if len(parts) == 1:
        return parts[0]
    q = max(part.n_equations for part in parts)
    if all(part.n_equations == q and part.available is None for part in parts):
        return Rows.concatenate(parts)

    def padded(rows: Rows) -> Rows:
        extra = q - rows.n_equations

        def pad(values: Array | None) -> Array | None:
            if values is None or values.ndim < 2 or not extra:
                return values
            return np.pad(values, [(0, 0)] * (values.ndim - 2) + [(extra, 0), (0, 0)])

        everything = np.ones((rows.n_equations + 1, len(rows)), bool)
        return replace(
            rows,
            y=rows.y + extra,
            n_equations=q,
            offset=pad(rows.offset),
            attributes=pad(rows.attributes),
            available=pad(everything if rows.available is None else rows.available),
        )

    return Rows.concatenate([padded(part) for part in parts])


@dataclass(frozen=True, eq=False)
class Batches:
    """A `RowSource` whose parts differ in their number of slots. Each is one block."""

    parts: Sequence[Rows]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def total(
        self, function: Callable[[Rows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        return reduce(combine, map_blocks(function, self.parts))

    def thinned(self, size: int) -> Rows:
        # The sample is padded to its widest case, so it leaves out any that would swamp the rest.
        cells = max(sum(part.n_equations * len(part) for part in self.parts), _FEW_CELLS)
        narrow = [part for part in self.parts if part.n_equations * min(size, len(self)) <= cells]
        samples = (part.thinned(-(-size * len(part) // len(self))) for part in narrow)
        return joined([replace(s, weights=s.weighted(np.ones(len(s)))) for s in samples])
