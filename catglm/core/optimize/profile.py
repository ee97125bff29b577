"""The profile likelihood of one parameter."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.information import BorderedInformation, DenseInformation, Information
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.objective import Objective, Penalized
from catglm.core.optimize.solver import Settings, maximize
from catglm.core.optimize.verdict import Estimate

# The pull on the parameter, in units of the likelihood's own curvature.
_STIFFNESS = 1e3
_NEARLY_NORMAL = math.log(1e4)


class ProfilePoint(NamedTuple):
    """A value of the parameter, sqrt(2 (llf - profile)) there, and that root's derivative."""

    value: float
    root: float
    slope: float


def _stiffened(information: Information, pull: Array) -> Information:
    """Add pull pull', without forming a dense matrix if the information has a cheaper form."""
    if np.count_nonzero(pull) == 1:
        return information.damped(pull**2)
    if isinstance(information, BorderedInformation):
        intercepts, slopes = np.split(pull, [len(information.diagonal)])
        if not intercepts.any():
            return information._replace(corner=information.corner + np.outer(slopes, slopes))
    return DenseInformation(information.dense() + np.outer(pull, pull))


@dataclass(frozen=True, eq=False)
class _Pulled(Penalized):
    """An objective with one public parameter drawn towards a target by a spring."""

    index: int
    target: float
    stiffness: float

    @property
    def exact_curvature(self) -> bool:
        return self.inner.exact_curvature

    def _gradient(self, params: Array) -> Array:
        """Differentiate the public parameter in the working ones."""
        others = np.arange(self.coordinates.n_apart(params), len(params))
        moved = np.union1d(others, [self.index])
        directions = np.zeros((len(params), len(moved)))
        directions[moved, np.arange(len(moved))] = 1.0
        return directions @ self.coordinates.push(params, directions)[self.index]

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        point, coordinates = self.inner.evaluate(params, information), self.coordinates
        stretch = coordinates.to_public(params)[self.index] - self.target
        gradient, matrix = self._gradient(params), point.information
        if matrix is not None:
            matrix = _stiffened(matrix, math.sqrt(self.stiffness) * gradient)
        score = point.score - self.stiffness * stretch * gradient
        return Evaluation(params, point.value - self.stiffness * stretch**2 / 2, score, matrix)


@dataclass
class Profile:
    """Maximize with the parameter held by a stiff spring.

    Wherever the spring comes to rest is an exact point of the profile. Unlike a fixed value, it
    leaves the start feasible, and it works through the nonlinear map from working parameters.
    """

    objective: Objective
    settings: Settings
    fit: Estimate
    index: int

    def __post_init__(self) -> None:
        self._best = self._latest = self.objective.coordinates.to_working(self.fit.params)
        self.center = float(self.fit.params[self.index])
        self.spread = math.sqrt(self.fit.covariance.variances()[self.index])
        if (limit := self.objective.limit(self._best)) and self.fit.at_limit.any():
            if self.fit.at_limit[self.index]:
                # The likelihood is flat at infinite df, so set out from where it has a slope.
                self._best = self._latest = np.append(self._best[:-1], _NEARLY_NORMAL)
                self.center, self.spread = _NEARLY_NORMAL, 1.0
            else:
                self.objective = limit
                self._best = self._latest = self._best[~self.fit.at_limit]
        if self.fit.diverging[self.index] or not self.spread > 0:
            self.spread = float(self.objective.coordinates.units(self._best)[self.index])

    def _public(self, params: Array) -> float:
        return float(self.objective.coordinates.to_public(params)[self.index])

    def near(self, target: float) -> ProfilePoint:
        """Return the profile at a value very close to `target`."""
        # Aim past the target by as much as a quadratic likelihood would pull back.
        target += (target - self.center) / _STIFFNESS * (not self.fit.diverging[self.index])
        with np.errstate(all="ignore"):
            if abs(self._public(self._latest) - target) > abs(self.center - target):
                self._latest = self._best
            pulled = _Pulled(self.objective, self.index, target, _STIFFNESS / self.spread**2)
            point = maximize(pulled, self._latest, replace(self.settings, tol=1e-7)).point
            self._latest = point.params
            value = self._public(point.params)
        force = _STIFFNESS * (target - value) / self.spread**2
        root = math.sqrt(max(2 * (self.fit.loglike - point.value) - force * (target - value), 0.0))
        return ProfilePoint(float(value), root, force / max(root, 1e-12))

    def limit(self, side: int, critical: float) -> float:
        """Return where the root reaches `critical` on one side, or infinity if it never does."""
        inside, outside = 0.0, math.inf
        distance = critical * self.spread
        reach = 1e3 * self.spread + 10 * abs(self.center)
        for _ in range(100):
            point = self.near(self.center + side * distance)
            if point.root < critical:
                inside = distance
            else:
                outside = distance
            move = (
                (critical - point.root) / (side * point.slope)
                if side * point.slope > 0
                else math.inf
            )
            if abs(critical - point.root) < 1e-3 and math.isfinite(move):
                return point.value + side * move
            if inside > reach:
                return side * math.inf
            distance += move
            if not inside < distance < min(outside, 4 * inside or outside):
                distance = min((inside + outside) / 2, 4 * inside or outside)
        return math.nan
