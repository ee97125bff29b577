"""The shapes that a derivative is a sum of. None holds values x parameters x rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from catglm.core import Array
from catglm.core.predictor.columns import Columns, products

# Up to this many equations, one piece for each is cheaper than any form that keeps them together.
FEW_EQUATIONS = 6


class Entries(NamedTuple):
    """Some cells of a matrix of values by parameters. The three arrays broadcast together."""

    at: Array
    positions: Array
    amounts: Array


def pick(values: Array, at: Array) -> Array:
    """Return values[at] for increasing `at`, as a view if it can be."""
    return values[span(at)]


def span(at: Array) -> slice | Array:
    """Turn increasing positions into a slice, if they have no gaps."""
    return slice(at[0], at[-1] + 1) if len(at) and at[-1] - at[0] == len(at) - 1 else at


def _sum_of_products(values: Array, weights: Array, columns: Columns) -> Array:
    """Sum values (L, n) times weights (n,) times columns (c, n) over the rows, giving (L, c)."""
    if columns.shape[1] < len(weights):
        sums = values @ weights if values.shape[1] > 1 else values[:, 0] * weights.sum()
        return sums[:, None] * np.asarray(columns).T
    if values.shape[1] == 1:
        return values * (columns @ weights)
    if len(columns) < len(values):
        return ((columns * weights) @ values.T).T
    return (columns @ (values * weights).T).T


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """One part of the derivative of m values. Any axis of rows may have length 1.

    Attributes
    ----------
    at : ndarray (L,)
        The values that it belongs to, in increasing order.
    direction : ndarray (L, n)
        Its factor in each of them.
    """

    at: Array
    direction: Array

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """The positions of the parameters that it reads."""

    @property
    def key(self) -> Hashable:
        """Equal for pieces that differ in nothing but `at` and `direction`."""
        return id(self)

    @abstractmethod
    def moved(self, start: int) -> Self:
        """Add to every parameter's position."""

    @abstractmethod
    def take(self, index: Array, size: int) -> list[Piece]:
        """Gather among `size` values, where -1 gives nothing."""

    @abstractmethod
    def weighted_sum(self, weights: Array) -> list[Piece]:
        """Contract with weights (g, m, n). Every piece of the result is `Shared`."""

    @abstractmethod
    def cumsum(self, size: int) -> list[Piece]:
        """Take running sums along `size` values."""

    @abstractmethod
    def along(self, moves: Array) -> Array:
        """Return the change (L, n) when each row's `parameters` move by (len(parameters), n)."""

    @abstractmethod
    def total(self, weights: Array) -> Entries:
        """Return the weighted sum over rows."""

    def scaled(self, factor: Array) -> Self:
        """Multiply by an array (m or 1, n or 1)."""
        own = factor if len(factor) == 1 else pick(factor, self.at)
        return replace(self, direction=self.direction * own)

    def laid_out(self, size: int) -> Array:
        """Return the direction of all `size` values."""
        if len(self.at) == size:
            return self.direction
        direction = np.zeros((size, self.direction.shape[1]))
        direction[span(self.at)] = self.direction
        return direction

    def _found(self, index: Array, size: int) -> tuple[Array, Array]:
        """Return where `index` names values of this piece, and their places within it."""
        places = np.full(size + 1, -1)
        places[self.at] = np.arange(len(self.at))
        at = np.flatnonzero(places[index] >= 0)
        return at, places[index[at]]


def _gather(values: Array, places: Array) -> Array:
    return pick(values, places) if (np.diff(places) == 1).all() else values[places]


@dataclass(frozen=True, eq=False)
class Shared(Piece):
    """Parameters that serve every value: direction[l] * columns[c] for parameter positions[c]."""

    columns: Columns
    positions: Array

    @property
    def parameters(self) -> Array:
        return self.positions

    @property
    def key(self) -> Hashable:
        return id(self.columns), self.positions.tobytes()

    def moved(self, start: int) -> Self:
        return replace(self, positions=self.positions + start)

    def take(self, index: Array, size: int) -> list[Piece]:
        at, places = self._found(index, size)
        return [replace(self, at=at, direction=_gather(self.direction, places))] if len(at) else []

    def weighted_sum(self, weights: Array) -> list[Piece]:
        direction = np.einsum("gln,ln->gn", weights[:, span(self.at)], self.direction)
        return [replace(self, at=np.arange(len(weights)), direction=direction)]

    def cumsum(self, size: int) -> list[Piece]:
        sums = running_sum(self.laid_out(size)[self.at[0] :])
        return [replace(self, at=np.arange(self.at[0], size), direction=sums)]

    def along(self, moves: Array) -> Array:
        if moves.shape[1] == 1:
            return self.direction * (moves[:, 0] @ self.columns)
        return self.direction * np.einsum("cn,cn->n", np.asarray(self.columns), moves)

    def total(self, weights: Array) -> Entries:
        amounts = _sum_of_products(self.direction, weights, self.columns)
        return Entries(self.at[:, None], self.positions, amounts)


@dataclass(frozen=True, eq=False)
class Local(Piece):
    """Parameters of each value's own: direction[l] * columns[c] for parameter positions[l, c]."""

    columns: Columns
    positions: Array

    @property
    def parameters(self) -> Array:
        return self.positions.T.ravel()

    @property
    def key(self) -> Hashable:
        return id(self.columns), self.positions.tobytes(), self.at.tobytes()

    def moved(self, start: int) -> Self:
        return replace(self, positions=self.positions + start)

    def take(self, index: Array, size: int) -> list[Piece]:
        at, places = self._found(index, size)
        taken = Local(at, _gather(self.direction, places), self.columns, self.positions[places])
        return [taken] if len(at) > 1 else taken.split()

    def split(self) -> list[Piece]:
        """Return a shared piece for each value."""
        return [
            Shared(self.at[place : place + 1], self.direction[place, None], self.columns, positions)
            for place, positions in enumerate(self.positions)
        ]

    def products(self, factors: Array) -> Columns:
        """Return each of factors (L, n) times each column, in the order of `parameters`."""
        n = max(factors.shape[1], self.columns.shape[1])
        return products(self.columns, np.broadcast_to(factors, (len(factors), n)))

    def by_value(self, values: Array) -> Array:
        """Contract values for each of `parameters` with the columns, giving (L, n)."""
        values = values.reshape(len(self.columns), len(self.at), values.shape[1])
        if values.shape[2] == 1:
            return values[:, :, 0].T @ self.columns
        return np.einsum("cln,cn->ln", values, np.asarray(self.columns))

    def weighted_sum(self, weights: Array) -> list[Piece]:
        if len(self.at) <= max(FEW_EQUATIONS, len(weights)):
            return [piece for part in self.split() for piece in part.weighted_sum(weights)]
        return [
            Shared(
                np.array([g]), np.ones((1, 1)), self.products(own * self.direction), self.parameters
            )
            for g, own in enumerate(weights[:, span(self.at)])
        ]

    def cumsum(self, size: int) -> list[Piece]:
        if len(self.at) <= FEW_EQUATIONS:
            return [piece for part in self.split() for piece in part.cumsum(size)]
        return [Running(np.arange(size), np.ones((size, 1)), self)]

    def along(self, moves: Array) -> Array:
        return self.direction * self.by_value(moves)

    def total(self, weights: Array) -> Entries:
        amounts = _sum_of_products(self.direction, weights, self.columns)
        return Entries(self.at[:, None], self.positions, amounts)


@dataclass(frozen=True, eq=False)
class Running(Piece):
    """direction[j] times the sum of `inner` over the values up to j. It covers every value."""

    inner: Local

    @property
    def parameters(self) -> Array:
        return self.inner.parameters

    def moved(self, start: int) -> Self:
        return replace(self, inner=self.inner.moved(start))

    def take(self, index: Array, size: int) -> list[Piece]:
        if np.array_equal(kept := index[index >= 0], self.at[: len(kept)]):
            inner = self.inner.take(index, size)
            direction = self.direction[index] * (index >= 0)[:, None]
            return [piece.scaled(direction) for part in inner for piece in part.cumsum(len(index))]
        if len(index) <= FEW_EQUATIONS:
            return self.weighted_sum((index[:, None] == self.at)[:, :, None] * 1.0)
        # Running sums do not survive a change of order.
        steps = (piece for part in self.inner.split() for piece in part.cumsum(size))
        return [piece for step in steps for piece in step.scaled(self.direction).take(index, size)]

    def weighted_sum(self, weights: Array) -> list[Piece]:
        later = running_sum((weights * self.direction).swapaxes(0, 1)[::-1])[::-1]
        return self.inner.weighted_sum(later.swapaxes(0, 1))

    def cumsum(self, size: int) -> list[Piece]:
        sums = running_sum(self.direction)
        before = self.inner.scaled(self.direction - sums)
        return [replace(self, direction=sums), *before.cumsum(size)]

    def accumulated(self, values: Array) -> Array:
        """Return the running sums (m, n) of values that belong to the inner piece."""
        return running_sum(replace(self.inner, direction=values).laid_out(len(self.at)))

    def along(self, moves: Array) -> Array:
        return self.direction * self.accumulated(self.inner.along(moves))

    def total(self, weights: Array) -> Entries:
        inner = self.inner
        amounts = _sum_of_products(self.direction, weights, inner.products(inner.direction))
        reached = self.at[:, None] >= np.tile(inner.at, len(inner.columns))
        return Entries(self.at[:, None], self.parameters, amounts * reached)


def running_sum(values: Array) -> Array:
    """Return cumsum along the first axis, where numpy's own is slow if the other axes are long."""
    if values[:1].size < 64:
        return np.cumsum(values, axis=0)
    sums = np.array(values, float, order="C")
    for previous, current in pairwise(sums):
        current += previous
    return sums


def merged(pieces: Iterable[Piece]) -> list[Piece]:
    """Add up like pieces."""
    found: dict[Hashable, Piece] = {}
    for piece in pieces:
        if (other := found.get(key := piece.key)) is None:
            found[key] = piece
        elif np.array_equal(piece.at, other.at):
            found[key] = replace(piece, direction=piece.direction + other.direction)
        else:
            at = np.union1d(piece.at, other.at)
            direction = np.zeros((len(at), max(piece.direction.shape[1], other.direction.shape[1])))
            for part in (piece, other):
                direction[span(at.searchsorted(part.at))] += part.direction
            found[key] = replace(piece, at=at, direction=direction)
    return list(found.values())
