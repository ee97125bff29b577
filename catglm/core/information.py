"""Information matrices and their inverses: dense, or tridiagonal with a dense border."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from catglm.core import Array

# Eigenvalues of a matrix with unit diagonal are rounding error below this.
EIGENVALUE_FLOOR = 1e-14
# This much information about a parameter leaves it no variance.
_RIGID = 1e20


@dataclass(frozen=True, eq=False)
class Covariance:
    """An inverse information, kept as a square root so that variances never cancel.

    It equals ``factor @ factor.T``, plus, in its leading block, the inverse of the tridiagonal
    matrix with `diagonal` and `band`, if those are given. `df` is finite if it was estimated from
    clusters.
    """

    factor: Array
    diagonal: Array | None = None
    band: Array | None = None
    df: float = np.inf

    @cached_property
    def _pivots(self) -> tuple[Array, Array]:
        return lapack.dpttrf(self.diagonal, self.band)[:2]

    def times(self, vector: Array) -> Array:
        """Solve the information's linear system."""
        product = self.factor @ (vector @ self.factor)
        if self.diagonal is not None:
            q = len(self.diagonal)
            product[:q] += lapack.dpttrs(*self._pivots, vector[:q])[0]
        return product

    def variances(self) -> Array:
        """Return the diagonal, in linear time."""
        variances = np.einsum("ij,ij->i", self.factor, self.factor)
        if self.diagonal is not None and self.band is not None:
            backward = lapack.dpttrf(self.diagonal[::-1], self.band[::-1])[0][::-1]
            variances[: len(backward)] += 1 / (self._pivots[0] + backward - self.diagonal)
        return variances

    def project(self, combinations: Array) -> Array:
        """Return a square root of the covariance of combinations (m, k) of the parameters."""
        root = combinations @ self.factor
        if self.diagonal is None:
            return root
        pivots, multipliers = self._pivots
        lower = np.stack([np.ones_like(pivots), np.append(multipliers, 0.0)])
        solved = lapack.dtbtrs(lower, combinations[:, : len(pivots)].T, uplo="L")[0]
        return np.hstack([solved.T / np.sqrt(pivots), root])

    @cached_property
    def root(self) -> Array:
        """A dense square root, (k, r)."""
        return self.factor if self.diagonal is None else self.project(np.eye(len(self.factor)))


class Information(Protocol):
    """A symmetric matrix of second derivatives, in whatever form is cheapest to solve."""

    def dense(self) -> Array:
        """Form the whole matrix."""

    def finite(self) -> bool:
        """Tell whether every entry is a number."""

    def damped(self, amount: float | Array) -> Information:
        """Add to the diagonal: one amount, or one for each parameter."""

    def inverse(self) -> Covariance | None:
        """Invert the matrix, or return None unless it is safely positive definite."""

    def forced_inverse(self) -> Covariance:
        """Invert a positive definite matrix that is near this one, so that steps go uphill."""

    def null_space(self, tolerance: float) -> Array | sparse.sparray:
        """Return directions (k, r) that span the null space of a positive semidefinite matrix.

        `tolerance` bounds the pivots that count as 0, once large diagonal entries are scaled to 1.
        """


def unit_scale(diagonal: Array) -> Array:
    """Return the units in which a matrix has ones on its diagonal, as far as it has any."""
    size = np.abs(diagonal)
    return np.sqrt(np.maximum(size, max(1e-30 * size.max(initial=0.0), 1e-100)))


def positive_root(matrices: Array) -> Array:
    """Return a square root of each inverse (..., k, k), after making every eigenvalue positive."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors / np.sqrt(np.maximum(np.abs(values), EIGENVALUE_FLOOR))[..., None, :]


def held_fixed(information: Information, directions: Array) -> Information:
    """Hold one parameter fixed for each of some flat directions (k, r).

    That leaves the variance of every combination that they do not move.
    """
    pivots = np.argsort(linalg.lu(directions, p_indices=True)[0])[: directions.shape[1]]
    return information.damped(_RIGID * np.isin(np.arange(len(directions)), pivots))


class DenseInformation(NamedTuple):
    """A symmetric matrix."""

    matrix: Array

    def dense(self) -> Array:
        """Return the matrix."""
        return self.matrix

    def finite(self) -> bool:
        """Tell whether every entry is a number."""
        return bool(np.isfinite(self.matrix.sum()))

    def damped(self, amount: float | Array) -> DenseInformation:
        """Add to the diagonal."""
        matrix = self.matrix.copy()
        matrix.flat[:: len(matrix) + 1] += amount
        return DenseInformation(matrix)

    def inverse(self) -> Covariance | None:
        """Invert the matrix, or return None unless it is safely positive definite."""
        if not len(self.matrix):
            return Covariance(self.matrix)
        upper, failed = lapack.dpotrf(self.matrix)
        if failed or not (upper.diagonal() ** 2 > EIGENVALUE_FLOOR * self.matrix.diagonal()).all():
            return None
        return Covariance(lapack.dtrtri(upper)[0])

    def forced_inverse(self) -> Covariance:
        """Invert after making every eigenvalue positive, so that steps go uphill."""
        scale = unit_scale(self.matrix.diagonal())[:, None]
        return Covariance(positive_root(self.matrix / scale / scale.T) / scale)

    def null_space(self, tolerance: float) -> Array:
        """Return directions (k, r) that span the null space, by a pivoted Cholesky factor."""
        scale = np.sqrt(np.maximum(self.matrix.diagonal(), 1.0))
        matrix = self.matrix / scale / scale[:, None]
        null = np.eye(len(matrix))
        if matrix.diagonal().max(initial=0.0) > tolerance:
            upper, order, rank, _ = lapack.dpstrf(matrix, tol=tolerance)
            null = null[:, order[rank:] - 1]
            null[order[:rank] - 1] = -linalg.solve_triangular(
                upper[:rank, :rank], upper[:rank, rank:]
            )
        return null / scale[:, None]


class BorderedInformation(NamedTuple):
    """A tridiagonal block for the intercepts, beside dense blocks for the few slopes."""

    diagonal: Array
    band: Array
    border: Array
    corner: Array

    def dense(self) -> Array:
        """Form the whole matrix."""
        block = np.diag(self.diagonal) + np.diag(self.band, 1) + np.diag(self.band, -1)
        return np.block([[block, self.border], [self.border.T, self.corner]])

    def finite(self) -> bool:
        """Tell whether every entry is a number."""
        return bool(np.isfinite(sum(part.sum() for part in self)))

    def damped(self, amount: float | Array) -> BorderedInformation:
        """Add to the diagonal."""
        q = len(self.diagonal)
        amounts = np.broadcast_to(amount, q + len(self.corner))
        return self._replace(
            diagonal=self.diagonal + amounts[:q], corner=self.corner + np.diag(amounts[q:])
        )

    def inverse(self) -> Covariance | None:
        """Invert through the Schur complement, or return None unless positive definite."""
        pivots, multipliers, failed = lapack.dpttrf(self.diagonal, self.band)
        if failed:
            return None
        solved = (
            lapack.dpttrs(pivots, multipliers, self.border)[0] if self.corner.size else self.border
        )
        slopes = DenseInformation(self.corner - self.border.T @ solved).inverse()
        if slopes is None:
            return None
        factor = np.concatenate([-solved @ slopes.factor, slopes.factor])
        return Covariance(factor, self.diagonal, self.band)

    def forced_inverse(self) -> Covariance:
        """Invert after enlarging the diagonal as much as it takes."""
        for amount in 10.0 ** np.arange(-12, 200):
            if (inverse := self.damped(amount).inverse()) is not None:
                return inverse
        raise FloatingPointError("The information matrix is not finite.")

    def null_space(self, tolerance: float) -> Array | sparse.sparray:
        """Return directions (k, r) that span the null space, if the band is 0."""
        assert not self.band.any()
        empty = self.diagonal < tolerance
        solved = self.border / np.where(empty, np.inf, self.diagonal)[:, None]
        scale = np.sqrt(np.maximum(self.corner.diagonal(), 1.0))[:, None]
        schur = DenseInformation((self.corner - self.border.T @ solved) / scale / scale.T)
        across = schur.null_space(tolerance) / scale
        within = sparse.eye_array(len(empty) + len(across), format="csc")[:, np.flatnonzero(empty)]
        return sparse.hstack([within, sparse.csc_array(np.vstack([-solved @ across, across]))])
