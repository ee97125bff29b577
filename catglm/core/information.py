"""Information matrices and their inverses: dense, or tridiagonal with a dense border."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from catglm.core import Array

# Eigenvalues of a matrix with unit diagonal are rounding error below this.
_EIGENVALUE_FLOOR = 1e-14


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


def _scaled_eigen(matrix: Array, reference: Array) -> tuple[Array, Array]:
    """Return eigenvalues that no change of units alters, and directions in the matrix's units."""
    size = np.abs(reference)
    scale = np.sqrt(np.maximum(size, max(1e-30 * size.max(initial=0.0), 1e-100)))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    return values, vectors / scale[:, None]


class DenseInformation(NamedTuple):
    """A symmetric matrix."""

    matrix: Array

    def dense(self) -> Array:
        """Return the matrix."""
        return self.matrix

    def finite(self) -> bool:
        """Tell whether every entry is a number."""
        return bool(np.isfinite(self.matrix.sum()))

    def damped(self, amount: float) -> DenseInformation:
        """Add to the diagonal."""
        return DenseInformation(self.matrix + amount * np.eye(len(self.matrix)))

    def inverse(self) -> Covariance | None:
        """Invert the matrix, or return None unless it is safely positive definite."""
        if not len(self.matrix):
            return Covariance(self.matrix)
        upper, failed = lapack.dpotrf(self.matrix)
        if failed or not (upper.diagonal() ** 2 > _EIGENVALUE_FLOOR * self.matrix.diagonal()).all():
            return None
        return Covariance(lapack.dtrtri(upper)[0])

    def forced_inverse(self) -> Covariance:
        """Invert after making every eigenvalue positive, so that steps go uphill."""
        values, vectors = _scaled_eigen(self.matrix, self.matrix.diagonal())
        return Covariance(vectors / np.sqrt(np.maximum(np.abs(values), _EIGENVALUE_FLOOR)))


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

    def damped(self, amount: float) -> BorderedInformation:
        """Add to the diagonal."""
        return self._replace(
            diagonal=self.diagonal + amount,
            corner=DenseInformation(self.corner).damped(amount).matrix,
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


Information = DenseInformation | BorderedInformation
