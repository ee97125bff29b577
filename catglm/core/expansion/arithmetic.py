"""Arithmetic on values together with their derivatives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.expansion.pieces import Piece, Shared, merged, running_sum, span
from catglm.core.expansion.predictor import ONES, predictor_pieces
from catglm.core.predictor.design import Design
from catglm.core.predictor.eta import Predictor


@dataclass(frozen=True, eq=False)
class Expansion:
    """Values (m, n), and their derivative in the parameters as a sum of pieces.

    Arithmetic applies the chain rule, so a model gives its derivative by writing its formula.
    Operands broadcast as arrays do.

    Attributes
    ----------
    sums : Expansion, optional
        The running sums, if the values were made as their differences.
    """

    values: Array
    pieces: Sequence[Piece] = ()
    sums: Expansion | None = None

    # An array on the left of an operator must defer to this class.
    __array_ufunc__ = None

    @classmethod
    def of_predictor(cls, eta: Array, design: Design, predictor: Predictor) -> Expansion:
        """Expand eta (q, n), whose parameters come first."""
        return cls(eta, predictor_pieces(design, predictor))

    @classmethod
    def of_parameters(cls, params: Array, positions: Iterable[int]) -> Expansion:
        """Expand the parameters at these positions, (len(positions), 1)."""
        chosen = np.fromiter(positions, np.intp)
        pieces = [Shared(np.array([i]), ONES, ONES, chosen[i, None]) for i in range(len(chosen))]
        return cls(params[chosen, None], pieces)

    @classmethod
    def explicit(cls, values: Array, gradient: Array, positions: Iterable[int]) -> Expansion:
        """Expand values whose derivative in some parameters is given, (m, len(positions), n)."""
        chosen = np.fromiter(positions, np.intp)
        at = np.arange(len(values))
        if len(chosen) > len(values):
            return cls(values, [Shared(at[j, None], ONES, gradient[j], chosen) for j in at])
        return cls(
            values, [Shared(at, gradient[:, i], ONES, chosen[i, None]) for i in range(len(chosen))]
        )

    @classmethod
    def stack(cls, parts: Sequence[Expansion]) -> Expansion:
        """Join expansions along the axis of values."""
        pieces, start = [], 0
        values = np.concatenate([part.values for part in parts])
        for part in parts:
            index = np.full(len(values), -1)
            index[start : (start := start + len(part))] = np.arange(len(part))
            pieces += part.pieces_at(index)
        return cls(values, merged(pieces))

    def __len__(self) -> int:
        return len(self.values)

    def moved(self, start: int) -> Expansion:
        """Count the parameters from `start`, as for one part of a larger model."""
        return Expansion(self.values, [piece.moved(start) for piece in self.pieces])

    def chain(self, values: Array, slopes: Array | float = 1.0) -> Expansion:
        """Apply a function to each value, given its results and its slopes."""
        pieces = self._widened(len(values))
        if np.ndim(slopes) or slopes != 1.0:
            pieces = [piece.scaled(np.atleast_2d(slopes)) for piece in pieces]
        return Expansion(values, pieces)

    def _widened(self, size: int) -> Sequence[Piece]:
        return self.pieces if size == len(self) else self.pieces_at(np.zeros(size, np.intp))

    def pieces_at(self, index: Array) -> list[Piece]:
        """Return the derivative of `take`."""
        return [taken for piece in self.pieces for taken in piece.take(index, len(self))]

    def take(self, index: Array | slice | Sequence[int]) -> Expansion:
        """Gather values by position, where -1 gives 0."""
        everything = np.arange(len(self))
        index = everything[index] if isinstance(index, slice) else np.asarray(index, np.intp)
        if np.array_equal(index, everything):
            return self
        values = self.values[index]
        values[index < 0] = 0.0
        return Expansion(values, self.pieces_at(index))

    def weighted_sum(self, weights: Array) -> Expansion:
        """Return g sums of the values, with weights (g, m, n or 1) that are held fixed."""
        if self.sums is not None:
            return self.sums.weighted_sum(-np.diff(weights, axis=1, append=0.0))
        pieces = (summed for piece in self.pieces for summed in piece.weighted_sum(weights))
        return Expansion(np.einsum("gmn,mn->gn", weights, self.values), merged(pieces))

    def cumsum(self) -> Expansion:
        """Return the running sums of the values."""
        if self.sums is not None:
            return self.sums
        pieces = (summed for piece in self.pieces for summed in piece.cumsum(len(self)))
        return Expansion(running_sum(self.values), merged(pieces))

    def differences(self, values: Array) -> Expansion:
        """Undo `cumsum`. The caller gives the results, having a more accurate way to them."""
        earlier = Expansion(values, self.pieces_at(np.arange(len(self)) - 1)).chain(values, -1.0)
        return Expansion(values, merged([*self.pieces, *earlier.pieces]), self)

    def __add__(self, other: Expansion | Array | float) -> Expansion:
        if not isinstance(other, Expansion):
            return self.chain(self.values + other)
        values = self.values + other.values
        return Expansion(
            values, merged([*self._widened(len(values)), *other._widened(len(values))])
        )

    def __mul__(self, other: Expansion | Array | float) -> Expansion:
        if not isinstance(other, Expansion):
            return self.chain(self.values * other, other)
        values = self.values * other.values
        parts = (self.chain(values, other.values), other.chain(values, self.values))
        return Expansion(values, merged(piece for part in parts for piece in part.pieces))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expansion:
        return self * -1.0

    def __sub__(self, other: Expansion | Array | float) -> Expansion:
        return self + -other

    def __rsub__(self, other: Array | float) -> Expansion:
        return -self + other

    def __truediv__(self, other: Expansion | Array | float) -> Expansion:
        if isinstance(other, Expansion):
            return self * other.chain(1 / other.values, -1 / other.values**2)
        return self * (1 / other)

    def along(self, move: Array) -> Array:
        """Return the rate of change of the values as the parameters move in a direction (k,)."""
        change = np.zeros(self.values.shape)
        for piece in self.pieces:
            change[span(piece.at)] += piece.along(move[piece.parameters, None])
        return change

    def gradient(self, weights: Array, n_parameters: int) -> sparse.csr_array:
        """Return the derivative of the weighted sum over rows, (m, k)."""
        cells = [np.broadcast_arrays(*piece.total(weights)) for piece in self.pieces]
        at, positions, amounts = (
            np.concatenate([np.empty(0, np.intp), *(cell[i].ravel() for cell in cells)])
            for i in range(3)
        )
        return sparse.csr_array((amounts, (at, positions)), (len(self), n_parameters), float)

    def total(self, weights: Array, n_parameters: int) -> sparse.csr_array:
        """Return the weighted sum over rows beside its gradient, (m, 1 + k)."""
        sums = sparse.csr_array((self.values @ weights)[:, None])
        return sparse.hstack([sums, self.gradient(weights, n_parameters)], "csr")
