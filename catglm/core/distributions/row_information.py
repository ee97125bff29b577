"""Each row's information about eta, in the few shapes that the ratios produce."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from catglm.core import Array

# Up to this many equations, a product with a triangle of ones is far faster than cumsum.
_FEW_EQUATIONS = 64


@lru_cache(maxsize=32)
def ones_above(size: int, offset: int) -> Array:
    """Return a matrix with ones from the diagonal `offset` upwards."""
    return np.triu(np.ones((size, size)), offset)


def sums_before(values: Array) -> Array:
    """Sum, for each equation of (..., equations, n), the values of those that come before it."""
    if values.shape[-2] <= _FEW_EQUATIONS:
        return ones_above(values.shape[-2], 1).T @ values
    sums = np.zeros(values.shape)
    np.cumsum(values[..., :-1, :], axis=-2, out=sums[..., 1:, :])
    return sums


def sums_after(values: Array) -> Array:
    """Sum, for each equation of (..., equations, n), the values of those that come after it."""
    if values.shape[-2] <= _FEW_EQUATIONS:
        return ones_above(values.shape[-2], 1) @ values
    return sums_before(values[..., ::-1, :])[..., ::-1, :]


class RowInformation(NamedTuple):
    """One symmetric matrix W for each row. Every field is (equations, n).

    Off the diagonal, W is zero; or W[j, j + 1] = band[j]; or W[j, k] = sign * left[j] * right[k]
    for j < k.
    """

    diagonal: Array
    band: Array | None = None
    left: Array | None = None
    right: Array | None = None
    sign: float = 1.0

    def weighted(self, weights: Array | None) -> RowInformation:
        """Multiply each row's W by its weight, which is not negative."""
        if weights is None:
            return self
        band = None if self.band is None else self.band * weights
        left = right = None
        if self.left is not None and self.right is not None:
            left = self.left * (root := np.sqrt(weights))
            right = left if self.right is self.left else self.right * root
        return RowInformation(self.diagonal * weights, band, left, right, self.sign)

    def times(self, vectors: Array) -> Array:
        """Multiply each row's W by its vector; `vectors` is (..., equations, n)."""
        product = self.diagonal * vectors
        if self.band is not None:
            same = vectors.ndim < 2  # One value serves every equation.
            product[..., :-1, :] += self.band[:-1] * (vectors if same else vectors[..., 1:, :])
            product[..., 1:, :] += self.band[:-1] * (vectors if same else vectors[..., :-1, :])
        if self.left is not None and self.right is not None:
            right = self.right * vectors
            left = right if self.left is self.right else self.left * vectors
            outer = sums_after(right) * self.left
            outer += sums_before(left) * self.right
            product = product + outer if self.sign > 0 else product - outer
        return product
