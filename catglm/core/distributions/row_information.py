"""Each row's information about eta, in the few shapes that the ratios produce."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from catglm.core import Array


@lru_cache(maxsize=32)
def ones_above(size: int, offset: int) -> Array:
    """Return a matrix whose product sums along equations, far faster than cumsum on that axis."""
    return np.triu(np.ones((size, size)), offset)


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

    def times(self, vectors: Array) -> Array:
        """Multiply each row's W by its vector; `vectors` is (..., equations, n)."""
        product = self.diagonal * vectors
        if self.band is not None:
            same = vectors.ndim < 2  # One value serves every equation.
            product[..., :-1, :] += self.band[:-1] * (vectors if same else vectors[..., 1:, :])
            product[..., 1:, :] += self.band[:-1] * (vectors if same else vectors[..., :-1, :])
        if self.left is not None and self.right is not None:
            later = self.sign * ones_above(len(self.diagonal), 1)
            product += self.left * (later @ (self.right * vectors))
            product += self.right * (later.T @ (self.left * vectors))
        return product
