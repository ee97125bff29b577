"""The smooth part of a penalized objective: minus the mean log-likelihood, in the coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.likelihood import Evaluation
from catglm.core.penalties.metrics import Blocks, Curvature


class Point(NamedTuple):
    """Coordinates, with the loss there (inf if infeasible) and its gradient.

    Attributes
    ----------
    gradient : ndarray
        It is 0 outside the working set.
    whole_gradient : callable
        It gives the gradient in every coordinate, at a price.
    strain : float
        The part of the value that enforces constraints. They change the curvature abruptly.
    """

    theta: Array
    value: float
    gradient: Array
    whole_gradient: Callable[[], Array]
    strain: float = 0.0


class Price(NamedTuple):
    """The cost in evaluations of factoring a curvature, and of updating that for an alpha."""

    factor: float
    upkeep: float


class Loss(Protocol):
    """A smooth function of the coordinates, which may be cheaper on a working set of them."""

    def narrow(self, index: Array) -> Array:
        """Take a working set that holds these coordinates, and list it. The rest must stay 0."""

    def evaluate(self, theta: Array) -> Point:
        """Evaluate the loss and its gradient."""

    def curvature(self, theta: Array) -> Curvature:
        """Return the second derivatives, or a stand-in for them that is never negative."""

    def rough_curvature(self, theta: Array) -> Blocks | None:
        """Return an approximation whose blocks cost next to nothing, if there is one."""

    def price(self, size: int) -> Price:
        """Estimate what it costs to step by the curvature of so many coordinates."""

    def settle(self, theta: Array) -> tuple[bool, int]:
        """Tell whether a minimum meets the constraints, and how many bind. If not, tighten them."""


class DenseCurvature(NamedTuple):
    """A curvature that is held whole."""

    matrix: Array

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def spikes(self) -> None:
        return None

    def block(self, rows: Array, columns: Array) -> Array:
        return self.matrix[np.ix_(rows, columns)]

    def times(self, index: Array, vector: Array) -> Array:
        return self.block(index, index) @ vector


@dataclass(frozen=True)
class ObjectiveLoss:
    """The loss of any model that gives its own information.

    `to_params` maps coordinates to its parameters, and `weight` is the total weight of its rows.
    """

    objective: Callable[[Array, str | None], Evaluation]
    information: str
    to_params: sparse.csr_array
    weight: float

    def narrow(self, index: Array) -> Array:
        return np.arange(self.to_params.shape[1])

    def evaluate(self, theta: Array) -> Point:
        found = self.objective(self.to_params @ theta, None)
        gradient = found.score @ self.to_params / -self.weight
        return Point(theta, found.value / -self.weight, gradient, gradient.copy)

    def curvature(self, theta: Array) -> Curvature:
        information = self.objective(self.to_params @ theta, self.information).information
        assert information is not None
        matrix = self.to_params.T @ information.dense() @ self.to_params
        return DenseCurvature(np.nan_to_num(matrix / self.weight, posinf=0.0, neginf=0.0))

    def rough_curvature(self, theta: Array) -> Curvature:
        return self.curvature(theta)

    def price(self, size: int) -> Price:
        return Price(2.0, 0.0)

    def settle(self, theta: Array) -> tuple[bool, int]:
        return True, 0
