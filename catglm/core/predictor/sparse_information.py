"""Information about a wide model, solved by eliminating its largest factor first."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.information import (
    EIGENVALUE_FLOOR,
    Covariance,
    DenseInformation,
    positive_root,
    unit_scale,
)


class SplitCovariance(Covariance):
    """A covariance whose square root is a few dense columns beside sparse ones."""

    def __init__(self, narrow: Array, blocks: sparse.csr_array) -> None:
        vars(self).update(_narrow=narrow, _blocks=blocks)

    _narrow: Array
    _blocks: sparse.csr_array

    @cached_property
    def factor(self) -> Array:
        """The whole square root, formed only if it is asked for."""
        return np.hstack([self._blocks.toarray(), self._narrow])

    def times(self, vector: Array) -> Array:
        return self._narrow @ (vector @ self._narrow) + self._blocks @ (self._blocks.T @ vector)

    def variances(self) -> Array:
        return np.einsum("ij,ij->i", self._narrow, self._narrow) + self._blocks.power(2).sum(axis=1)


class _Arrow(NamedTuple):
    """A matrix whose rows in `run` meet one another only in small blocks (levels, b, b)."""

    run: slice
    rest: Array
    blocks: Array
    border: Array
    corner: Array

    def embedded(self, blocks: Array) -> sparse.csr_array:
        """Return (k, run), with these blocks along the diagonal of the run."""
        size, b = len(self.border), blocks.shape[1]
        columns = np.arange(size)[:, None] // b * b + np.arange(b)
        ends = (np.arange(size + len(self.rest) + 1) - self.run.start).clip(0, size) * b
        return sparse.csr_array(
            (blocks.ravel(), columns.ravel(), ends), shape=(len(ends) - 1, size)
        )

    def eliminate(self, roots: Array) -> tuple[Array, Array]:
        """Return the Schur complement, and how all parameters (k, rest) follow those in it.

        `roots` are square roots of the inverses of the blocks.
        """
        whitened = roots.swapaxes(1, 2) @ self.border.reshape(*roots.shape[:2], len(self.rest))
        follow = np.zeros((len(self.border) + len(self.rest), len(self.rest)))
        follow[self.run] = -(roots @ whitened).reshape(self.border.shape)
        follow[self.rest, np.arange(len(self.rest))] = 1.0
        whitened = whitened.reshape(self.border.shape)
        return self.corner - whitened.T @ whitened, follow

    def covariance(self, roots: Array, narrow: Array, scale: Array) -> SplitCovariance:
        """Return the inverse of the matrix that this one is in units of `scale`."""
        roots = roots / scale[self.run].reshape(len(roots), -1, 1)
        return SplitCovariance(narrow / scale[:, None], self.embedded(roots))


def _longest_run(entries: sparse.coo_array, within: slice, block: int) -> slice:
    """Find the longest run of whole blocks of parameters that share no entry with one another."""
    row, column = entries.row - within.start, entries.col - within.start
    count = (within.stop - within.start) // block
    inside = (column >= 0) & (row < count * block) & (column // block < row // block)
    last_met = np.full(count, -1, row.dtype)
    np.maximum.at(last_met, row[inside] // block, column[inside] // block)
    starts = np.maximum.accumulate(last_met) + 1
    end = int((np.arange(count) - starts).argmax())
    return slice(within.start + block * int(starts[end]), within.start + block * (end + 1))


@dataclass(frozen=True, eq=False)
class SparseInformation:
    """A sparse symmetric matrix. Its `local` parameters come in blocks, one for each column."""

    matrix: sparse.csr_array
    local: slice | None = None
    block: int = 1

    def dense(self) -> Array:
        """Form the whole matrix."""
        return self.matrix.toarray()

    def finite(self) -> bool:
        """Tell whether every entry is a number."""
        return bool(np.isfinite(self.matrix.data.sum()))

    def damped(self, amount: float | Array) -> SparseInformation:
        """Add to the diagonal."""
        added = sparse.diags_array(np.broadcast_to(amount, self.matrix.shape[0]), format="csr")
        return replace(self, matrix=self.matrix + added)

    def _arrow(self, scale: Array) -> _Arrow:
        """Cut up the matrix, in units of `scale`."""
        entries, size = self.matrix.tocoo(), self.matrix.shape[0]
        options = [(_longest_run(entries, slice(0, size), 1), 1)]
        if self.local is not None and self.local.stop > self.local.start:
            options.append((_longest_run(entries, self.local, self.block), self.block))
        run, b = max(options, key=lambda option: option[0].stop - option[0].start)
        rest = np.r_[: run.start, run.stop : size]
        row, column = entries.row - run.start, entries.col - run.start
        own = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < run.stop - run.start)
        blocks = np.zeros((run.stop - run.start, b))
        blocks[row[own], column[own] % b] = entries.data[own]
        units = scale[run].reshape(-1, b, 1)
        beside = self.matrix[rest].toarray().T / scale[rest] / scale[:, None]
        blocks = blocks.reshape(-1, b, b) / units / units.swapaxes(1, 2)
        return _Arrow(run, rest, blocks, beside[run], beside[rest])

    def inverse(self) -> Covariance | None:
        """Invert through the Schur complement, or return None unless safely positive definite."""
        diagonal = self.matrix.diagonal()
        if not (diagonal > 0).all() or not self.finite():
            return None
        scale = np.sqrt(diagonal)
        arrow = self._arrow(scale)
        try:
            lower = np.linalg.cholesky(arrow.blocks)
        except np.linalg.LinAlgError:
            return None
        roots = np.linalg.inv(lower).swapaxes(1, 2)
        schur, follow = arrow.eliminate(roots)
        inverse = DenseInformation(schur).inverse()
        if inverse is None:
            return None
        # The diagonal of each root holds the reciprocals of the pivots.
        largest = max(np.einsum("...ii->...i", r).max(initial=0) for r in (roots, inverse.factor))
        if largest**2 * EIGENVALUE_FLOOR > 1:
            return None
        return arrow.covariance(roots, follow @ inverse.factor, scale)

    def forced_inverse(self) -> Covariance:
        """Invert after making the eigenvalues of the blocks and of what they leave positive."""
        scale = unit_scale(self.matrix.diagonal())
        arrow = self._arrow(scale)
        roots = positive_root(arrow.blocks)
        schur, follow = arrow.eliminate(roots)
        return arrow.covariance(roots, follow @ positive_root(schur), scale)

    def null_space(self, tolerance: float) -> sparse.csc_array:
        """Return directions (k, r) that span the null space of a positive semidefinite matrix."""
        scale = np.sqrt(np.maximum(self.matrix.diagonal(), 1.0))
        arrow = self._arrow(scale)
        values, vectors = np.linalg.eigh(arrow.blocks)
        null = values < tolerance
        schur, follow = arrow.eliminate(vectors / np.sqrt(np.where(null, np.inf, values))[:, None])
        within = arrow.embedded(vectors).tocsc()[:, np.flatnonzero(null)]
        across = DenseInformation(schur).null_space(tolerance)
        found = sparse.hstack([within, sparse.csc_array(follow @ across)])
        return sparse.csc_array(sparse.diags_array(1 / scale) @ found)
