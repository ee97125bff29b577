"""How groups lie to one another, and the linear algebra of the curvature that each layout gives.

A *cell* holds rows that share every group, and so see the same D effects: those of the factor
with most groups first. Vectors are (D, cells), with an effect repeated in every cell of its group.
The curvature H of all effects is the sum of one (D, D) *front* for each cell. A *unit* is a set of
cells that shares no group with any other.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from catglm.core import Array
from catglm.core.integration.groups import Groups
from catglm.core.predictor.columns import densified

# A matrix with a larger share of nonzero entries is multiplied faster as a dense one.
_DENSE_SHARE = 0.04
_CHUNK_NUMBERS = 2**22


def product(first: Array, second: Array) -> Array:
    """Multiply in each cell: (i, j, cells) by (j, ..., cells)."""
    return np.einsum("ijc,j...c->i...c", first, second)


def sandwich(outer: Array, inner: Array) -> Array:
    """Return ``outer @ inner @ outer.T`` in each cell."""
    return np.einsum("ijc,kjc->ikc", product(outer, inner), outer)


class Curvature(Protocol):
    """A factorized H.

    Attributes
    ----------
    log_volume : ndarray (units,)
        -log|H| / 2. It is not finite where H is not positive definite.
    """

    log_volume: Array

    def solve(self, parts: Array) -> Array:
        """Return H^-1 g, where g is the sum of each cell's part, (D, ..., cells)."""

    def form(self, parts: Array) -> Array:
        """Return G' H^-1 G, (k, k), where G is the sum of each cell's part, (D, k, cells)."""

    def covariance(self) -> Array:
        """Return each cell's entries of H^-1, (D, D, cells)."""


class Layout(Protocol):
    """The groups of some cells."""

    @property
    def units(self) -> Groups:
        """The cells of each unit."""

    @property
    def shares(self) -> Array:
        """One over the number of cells that see each effect, (D, cells)."""

    def pooled(self, parts: Array) -> Array:
        """Replace each cell's part, (D, cells), by the sum over the effect's group."""

    def factorize(self, fronts: Array) -> Curvature:
        """Factorize the sum of the fronts, (D, D, cells)."""


@dataclass(frozen=True, eq=False)
class Nested:
    """Factors that each lie within the next, or a single one.

    Attributes
    ----------
    sizes : tuple of int
        The number of effects of each factor.
    levels : tuple of Groups
        The cells of each factor's groups.
    """

    sizes: tuple[int, ...]
    levels: tuple[Groups, ...]

    @classmethod
    def of(cls, sizes: tuple[int, ...], codes: Array) -> Nested:
        """Lay out cells from their groups, (factors, cells), which are sorted."""
        return cls(sizes, tuple(map(Groups.of, codes)))

    @property
    def units(self) -> Groups:
        return self.levels[-1]

    @cached_property
    def effects(self) -> list[slice]:
        """Where each factor's effects are among the D."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @cached_property
    def children(self) -> list[Groups]:
        """For each factor, which groups of the one before are in each of its own."""
        inner = (Groups(np.searchsorted(a.bounds, b.bounds)) for a, b in pairwise(self.levels))
        return [self.levels[0], *inner]

    @cached_property
    def shares(self) -> Array:
        return np.repeat([level.spread(1 / level.sizes) for level in self.levels], self.sizes, 0)

    def pooled(self, parts: Array) -> Array:
        return np.concatenate(
            [level.spread(level.sum(parts[own])) for level, own in zip(self.levels, self.effects)]
        )

    def factorize(self, fronts: Array) -> NestedCurvature:
        """Eliminate the effects one by one from the inside, which fills in nothing."""
        steps = []
        for size, level, children in zip(self.sizes, self.levels, self.children):
            fronts = children.sum(fronts)
            for _ in range(size):
                multipliers = fronts[0, 1:] / fronts[0, 0]
                steps.append((level.spread(fronts[0, 0] ** -0.5), level.spread(multipliers)))
                fronts = fronts[1:, 1:] - multipliers[:, None] * fronts[0, 1:]
        root = np.zeros((len(steps), *self.shares.shape))
        for i, (spread, multipliers) in reversed(list(enumerate(steps))):
            root[i, i] = spread
            root[i, i + 1 :] = -(multipliers[:, None] * root[i + 1 :, i + 1 :]).sum(axis=0)
        return NestedCurvature(self, root)


class NestedCurvature:
    """H^-1 = C C', for an upper triangular C. `root` has each cell's entries of C."""

    def __init__(self, layout: Nested, root: Array) -> None:
        self.layout, self.root = layout, root
        self.log_volume = layout.units.sum((layout.shares * np.log(root.diagonal().T)).sum(axis=0))

    def whitened(self, parts: Array) -> Array:
        """Return C'g, where g is the sum of each cell's part, (D, ..., cells)."""
        return self.layout.pooled(product(self.root.swapaxes(0, 1), parts))

    def solve(self, parts: Array) -> Array:
        return product(self.root, self.whitened(parts))

    def form(self, parts: Array) -> Array:
        whitened = self.whitened(parts)
        return (whitened * self.layout.shares[:, None] @ whitened.swapaxes(1, 2)).sum(axis=0)

    def covariance(self) -> Array:
        return np.einsum("ijc,kjc->ikc", self.root, self.root)


@dataclass(frozen=True, eq=False)
class Crossed:
    """Any factors. The first one's effects are eliminated by group, and the rest together.

    Attributes
    ----------
    first : Groups
        The cells of each group of the first factor, which has `size` effects.
    positions : ndarray (D - size, cells)
        Where each cell's other effects are among all of those.
    """

    size: int
    first: Groups
    positions: Array
    units: Groups

    @classmethod
    def of(cls, sizes: tuple[int, ...], codes: Array, units: Groups) -> Crossed:
        """Lay out cells from their groups, (factors, cells), of which the first are sorted."""
        positions, start = [], 0
        for size, own in zip(sizes[1:], codes[1:]):
            labels, numbers = np.unique(own, return_inverse=True)
            positions.append(start + numbers * size + np.arange(size)[:, None])
            start += size * len(labels)
        return cls(sizes[0], Groups.of(codes[0]), np.concatenate(positions), units)

    @cached_property
    def counts(self) -> Array:
        """The number of cells that see each of the other effects."""
        return np.bincount(self.positions.ravel())

    @cached_property
    def shares(self) -> Array:
        own = np.tile(self.first.spread(self.first.sizes), (self.size, 1))
        return 1 / np.concatenate([own, self.counts[self.positions]])

    @cached_property
    def alone(self) -> Nested:
        """The first factor without the others, with a cell for each group."""
        return Nested((self.size,), (Groups(np.arange(len(self.first) + 1)),))

    @cached_property
    def own_positions(self) -> Array:
        """Where each cell's effects of the first factor are among all of those, (size, cells)."""
        return self.first.spread(np.arange(len(self.first) * self.size).reshape(-1, self.size).T)

    @cached_property
    def coupled(self) -> Array:
        """The flat position of each cell's entries in the matrix of first by other effects."""
        return self.own_positions[:, None] * len(self.counts) + self.positions

    @cached_property
    def paired(self) -> Array:
        """The flat position of each cell's entries in the matrix of the other effects."""
        return self.positions[:, None] * len(self.counts) + self.positions

    def coupling(self, entries: Array) -> Array | sparse.csr_array:
        """Add up each cell's entries of the matrix of first by other effects."""
        shape, flat = (len(self.first) * self.size, len(self.counts)), self.coupled.ravel()
        if len(flat) > _DENSE_SHARE * shape[0] * shape[1]:
            return np.bincount(flat, entries.ravel(), shape[0] * shape[1]).reshape(shape)
        return sparse.csr_array((entries.ravel(), np.divmod(flat, shape[1])), shape=shape)

    def pooled(self, parts: Array) -> Array:
        others = np.bincount(self.positions.ravel(), parts[self.size :].ravel())[self.positions]
        return np.concatenate([self.first.spread(self.first.sum(parts[: self.size])), others])

    def factorize(self, fronts: Array) -> CrossedCurvature:
        return CrossedCurvature(self, fronts)


class CrossedCurvature:
    """H = [[I, B], [B', S + B'B]] once the first factor's effects are whitened, with S dense."""

    def __init__(self, layout: Crossed, fronts: Array) -> None:
        self.layout, first, d, m = layout, layout.first, layout.size, len(layout.counts)
        self.own = layout.alone.factorize(first.sum(fronts[:d, :d]))
        self.root = first.spread(self.own.root)
        self.entries = product(self.root.swapaxes(0, 1), fronts[:d, d:])
        self.coupling = layout.coupling(self.entries)
        schur = np.bincount(layout.paired.ravel(), fronts[d:, d:].ravel(), m * m).reshape(m, m)
        schur -= densified(self.coupling.T @ self.coupling)
        self.cholesky, failed = lapack.dpotrf(schur.T, overwrite_a=True)
        logs = np.log(self.cholesky.diagonal()) / layout.counts
        by_cell = first.spread(self.own.log_volume / first.sizes) - logs[layout.positions].sum(0)
        self.log_volume = layout.units.sum(by_cell) + (np.nan if failed else 0.0)

    def _eliminated(self, parts: Array) -> tuple[Array, Array, Array]:
        """Return the first factor's whitened sums, what is left of the others', and S^-1 of it."""
        layout, d = self.layout, self.layout.size
        own = self.own.whitened(layout.first.sum(parts[:d])).transpose(2, 0, 1)
        own = own.reshape(-1, parts.shape[1])
        sums = [np.bincount(layout.positions.ravel(), p.ravel()) for p in parts[d:].swapaxes(0, 1)]
        left = np.transpose(sums) - self.coupling.T @ own
        return own, left, lapack.dpotrs(self.cholesky, left)[0]

    def solve(self, parts: Array) -> Array:
        own, _, others = self._eliminated(parts.reshape(len(parts), -1, parts.shape[-1]))
        own = (own - self.coupling @ others).T.take(self.layout.own_positions, 1).swapaxes(0, 1)
        others = others.T.take(self.layout.positions, 1).swapaxes(0, 1)
        return np.concatenate([product(self.root, own), others]).reshape(parts.shape)

    def form(self, parts: Array) -> Array:
        own, left, others = self._eliminated(parts)
        return own.T @ own + left.T @ others

    def _across(self, inverse: Array) -> Array:
        """Return each cell's entries of B S^-1, which is formed a few rows at a time."""
        layout, d, m = self.layout, self.layout.size, len(inverse)
        step, parts = max(1, _CHUNK_NUMBERS // (d * m)), []
        for start in range(0, len(layout.first), step):
            stop = min(start + step, len(layout.first))
            wanted = layout.coupled[..., slice(*layout.first.bounds[[start, stop]])]
            parts.append(
                (self.coupling[d * start : d * stop] @ inverse).take(wanted - d * start * m)
            )
        return np.concatenate(parts, axis=-1)

    def covariance(self) -> Array:
        layout = self.layout
        inverse = lapack.dpotri(self.cholesky)[0]
        inverse = np.ascontiguousarray(inverse + np.triu(inverse, 1).T)
        across = self._across(inverse)
        own = layout.first.sum(np.einsum("irc,jrc->ijc", across, self.entries))
        own = layout.first.spread(sandwich(self.own.root, own + np.eye(layout.size)[..., None]))
        across = -product(self.root, across)
        return np.concatenate(
            [
                np.concatenate([own, across], axis=1),
                np.concatenate([across.swapaxes(0, 1), inverse.take(layout.paired)], axis=1),
            ]
        )
