"""Quadrature rules for a function that looks roughly like the standard normal density."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from catglm.core import Array

# The far-reaching rule is evenly spaced within about this many standard deviations,
_CORE = 3.0
# and ends at _CORE * sinh(_REACH / _CORE), about 80. With fewer points it covers less.
_REACH, _REACH_PER_ROOT_POINT = 12.0, 1.4


@dataclass(frozen=True)
class Rule:
    """Gauss-Hermite quadrature with some points in each dimension. One is Laplace's method.

    A `far_reaching` rule is the trapezoid rule on a stretched axis, for functions with corners,
    heavy tails or several peaks.
    """

    points: int
    far_reaching: bool = False

    def line(self) -> tuple[Array, Array]:
        """Return the nodes, and the logs of their weights for an integral over sqrt(2 pi)."""
        if self.far_reaching:
            reach = min(_REACH, _REACH_PER_ROOT_POINT * math.sqrt(self.points))
            even, spacing = np.linspace(-reach, reach, self.points, retstep=True)
            nodes, logs = _CORE * np.sinh(even / _CORE), np.log(spacing * np.cosh(even / _CORE))
        else:
            nodes, weights = special.roots_hermitenorm(self.points)
            logs = np.log(weights) + nodes**2 / 2
        return nodes, logs - math.log(2 * math.pi) / 2


@lru_cache(maxsize=32)
def grid(rule: Rule, dimensions: int) -> tuple[Array, Array]:
    """Return the product rule's nodes (dimensions, K), last axis fastest, and log weights."""
    nodes, logs = rule.line()
    index = np.indices((rule.points,) * dimensions).reshape(dimensions, -1)
    return nodes[index], logs[index].sum(axis=0)
