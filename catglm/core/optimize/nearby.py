"""A maximum near a known one, reached on scores alone with the known one's curvature."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from catglm.core import Array

# The log-likelihood and its score.
Slope = Callable[[Array], tuple[float, Array]]

_MOST_STEPS = 14
# Near a maximum the decrement falls faster than this. On a ridge it falls by 1 / e at best.
_SLOWEST_RATE = 0.25


def nearby_maximum(
    slope: Slope, start: Array, solve: Callable[[Array], Array], tol: float, previous: float = 0.0
) -> tuple[Array, float] | None:
    """Return the maximum and its height, or None unless quasi-Newton steps close in on it quickly.

    Parameters
    ----------
    solve : callable
        Multiplies by an approximate inverse information.
    tol : float
        The Newton decrement that may remain.
    previous : float
        The decrement of the step that led to `start`, if there was one.
    """
    params, (value, score) = start, slope(start)
    secants: list[tuple[Array, Array]] = []
    for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
        step = _step(score, solve, secants)
        decrement = float(score @ step)
        rate = decrement / previous if previous else 1.0
        if not decrement or (rate < _SLOWEST_RATE and decrement * rate < tol):
            return params + step, value + decrement / 2
        value, new_score = slope(params := params + step)
        if not np.isfinite(value):
            return None
        if not step @ (score - new_score) > 0:
            return (params, value) if decrement < tol else None
        secants.append((step, score - new_score))
        score, previous = new_score, decrement
    return None


def _step(
    score: Array, solve: Callable[[Array], Array], secants: list[tuple[Array, Array]]
) -> Array:
    """Apply the inverse information, with a BFGS update for each secant."""
    if not secants:
        return solve(score)
    move, change = secants[-1]
    share = move @ score / (move @ change)
    step = _step(score - share * change, solve, secants[:-1])
    return step + (share - change @ step / (move @ change)) * move
