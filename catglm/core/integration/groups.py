"""Groups of neighbouring items, and sums over them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from catglm.core import Array


@dataclass(frozen=True, eq=False)
class Groups:
    """Runs of items along the last axis. Group g is ``bounds[g]:bounds[g + 1]``, never empty."""

    bounds: Array

    @classmethod
    def of(cls, codes: Array) -> Groups:
        """Find the runs of equal codes, (n,), or of equal columns of codes, (m, n)."""
        codes = np.atleast_2d(codes)
        edges = np.ones(codes.shape[1] + 1, bool)
        edges[1:-1] = (codes[:, 1:] != codes[:, :-1]).any(axis=0)
        return cls(edges.nonzero()[0])

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def starts(self) -> Array:
        """The position of each group's first item."""
        return self.bounds[:-1]

    @cached_property
    def sizes(self) -> Array:
        """The number of items in each group."""
        return np.diff(self.bounds)

    def sum(self, values: Array) -> Array:
        """Add up within groups: (..., items) to (..., groups)."""
        if len(self) == self.bounds[-1]:
            return values
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        """Give each item its group's value: (..., groups) to (..., items)."""
        return values if len(self) == self.bounds[-1] else values.repeat(self.sizes, axis=-1)

    def blocks(self, size: int) -> list[tuple[slice, Groups]]:
        """Cut into even blocks of whole groups, with about `size` items or one group in each.

        Return each block's items, and its groups counted from its first item.
        """
        total = self.bounds[-1]
        targets = np.linspace(0, total, -(-total // max(size, 1)) + 1)
        cuts = np.unique(np.searchsorted(self.bounds, targets))
        parts = (self.bounds[first : last + 1] for first, last in pairwise(cuts))
        return [(slice(part[0], part[-1]), Groups(part - part[0])) for part in parts]


def posterior(log_terms: Array, axis: int = 0) -> tuple[Array, Array]:
    """Return the log of the sum over nodes of exp(`log_terms`), and each node's share of it."""
    peak = log_terms.max(axis=axis, keepdims=True)
    shares = np.exp(log_terms - peak)
    total = shares.sum(axis=axis, keepdims=True)
    shares /= total
    return (np.log(total) + peak).squeeze(axis), shares
