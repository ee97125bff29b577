"""The penalty as a function of the coordinates, and the smooth face of it that a step moves on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catglm.core import Array

# A coordinate leaves 0 only if its gradient passes its bound by more than rounding error.
_MARGIN = 1e-9


class Norm(NamedTuple):
    """The sum over groups of ``kink * |group|``, plus that over coordinates of ``ridge * t^2 / 2``.

    Every field has a value for each coordinate. Without `groups`, each is a group of its own.
    """

    kink: Array
    ridge: Array
    groups: Array | None = None

    def scaled(self, kink: float, ridge: float) -> Norm:
        """Multiply each of the two sums by a number."""
        return Norm(kink * self.kink, ridge * self.ridge, self.groups)

    def entries(self, gradient: Array) -> Array:
        """Return the multiple of the kinks below which each coordinate would leave 0."""
        return _over(self.lengths(gradient), self.kink)

    def take(self, index: Array) -> Norm:
        """Select whole groups of coordinates."""
        groups = None if self.groups is None else self.groups[index]
        return Norm(self.kink[index], self.ridge[index], groups)

    def total(self, values: Array) -> Array:
        """Give each coordinate the sum over its group."""
        return values if self.groups is None else np.bincount(self.groups, values)[self.groups]

    def lengths(self, values: Array) -> Array:
        """Give each coordinate the length of its group."""
        return np.abs(values) if self.groups is None else np.sqrt(self.total(values * values))

    def value(self, theta: Array) -> float:
        """Evaluate the penalty."""
        unit = _over(theta, self.lengths(theta))
        return float((self.kink * unit + self.ridge * theta / 2) @ theta)

    def face(self, theta: Array, gradient: Array) -> Face:
        """Find the coordinates that are not 0, or that the loss's gradient pulls away from it."""
        length, pull = self.lengths(theta), self.lengths(gradient)
        moving = np.flatnonzero(
            (length > 0) | (pull > (1 + _MARGIN) * self.kink) | (self.kink == 0)
        )
        norm, theta, gradient = self.take(moving), theta[moving], gradient[moving]
        length, pull = length[moving], pull[moving]
        resting = length == 0
        unit = _over(np.where(resting, -gradient, theta), np.where(resting, pull, length))
        unit[norm.kink == 0] = 0.0
        bend = None
        if self.groups is not None:
            # A group that leaves 0 is given the length that a step of unit curvature would.
            bend = _over(norm.kink, np.where(resting, pull - norm.kink, length))
        slope = gradient + norm.kink * unit + norm.ridge * theta
        return Face(moving, norm, theta, unit, slope, bend)


def _over(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


class Face(NamedTuple):
    """Coordinates on which the objective is smooth, for as long as no group passes through 0.

    Attributes
    ----------
    places : ndarray
        Their positions among the coordinates that the face was found in.
    unit : ndarray
        Each group's direction from 0; or 0 where the penalty has no kink.
    slope : ndarray
        The gradient of the loss plus the penalty.
    bend : ndarray, optional
        The penalty's curvature across each group's direction.
    """

    places: Array
    norm: Norm
    theta: Array
    unit: Array
    slope: Array
    bend: Array | None

    def along(self, values: Array) -> Array:
        """Give each coordinate its group's component in the group's own direction."""
        return self.norm.total(self.unit * values)

    def moved(self, step: Array) -> Array:
        """Take a step, stopping at exactly 0 any group that would pass through it."""
        theta = self.theta + step
        theta[self.along(theta) < 0] = 0.0
        return theta

    def times(self, vector: Array) -> Array:
        """Multiply by the penalty's curvature."""
        product = self.norm.ridge * vector
        if self.bend is not None:
            product += self.bend * (vector - self.unit * self.along(vector))
        return product

    def curvature(self) -> Array:
        """Return the penalty's curvature as a matrix."""
        if self.bend is None or self.norm.groups is None:
            return np.diag(self.norm.ridge)
        together = self.norm.groups[:, None] == self.norm.groups
        radial = together * np.outer(self.bend * self.unit, self.unit)
        return np.diag(self.norm.ridge + self.bend) - radial
