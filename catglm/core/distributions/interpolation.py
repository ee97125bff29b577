"""A costly smooth function on [0, 1], remembered as short polynomials."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from catglm.core import Array

# Quartics on this many pieces are exact to rounding for the functions that are tabulated.
_PIECES, _DEGREE = 256, 4
_NODES = (1 + np.polynomial.chebyshev.chebpts1(_DEGREE + 1)) / 2
N_NODES = _PIECES * len(_NODES)


class Tabulated:
    """Call `function` once, at `N_NODES` points inside (0, 1), and interpolate from then on."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        values = function((_NODES[:, None] + np.arange(_PIECES)) / _PIECES)
        self._coefficients = np.linalg.solve(np.vander(_NODES), values)

    def __call__(self, t: Array) -> Array:
        """Evaluate at points of [0, 1]."""
        position = t * (_PIECES * np.nextafter(1.0, 0.0))
        piece = position.astype(np.intp)
        position -= piece
        highest, *others = self._coefficients
        values = highest.take(piece, mode="clip")
        for coefficients in others:
            values *= position
            values += coefficients.take(piece, mode="clip")
        return values
