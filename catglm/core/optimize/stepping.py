"""How the solver steps: a metric, a direction, and a length."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from catglm.core import Array
from catglm.core.information import BorderedInformation, Covariance, Information
from catglm.core.likelihood import Evaluation

if TYPE_CHECKING:
    from catglm.core.optimize.objective import Objective

# No step is longer than this many times the size of the parameters.
REACH = 100.0
# A step must gain this share of what it promises, give or take rounding in the value (Armijo).
SUFFICIENT_GAIN = 1e-4
ROUNDING = 4e-15
# A step that fails is halved this many times, and then quartered.
HALVINGS, MOST_TRIALS = 4, 40
# A step that had to be cut to this share is a sign to damp the next.
STRUGGLING = 0.1
MOST_DOUBLINGS, LEAST_EXTRA_GAIN = 20, 1e-8
MOST_SECANTS = 20


class Constraints(Protocol):
    """Limits on where the solver may step."""

    binding: Array

    def step(self, point: Evaluation, free: Array, information: Array) -> Array:
        """Return the `free` step if it is allowed, else the best that is, and set `binding`."""

    def repair(self, params: Array) -> Array:
        """Return a nearby point that is allowed."""


@dataclass
class Metric:
    """An inverse information, with limited-memory BFGS updates."""

    information: Information
    inverse: Covariance
    secants: list[tuple[Array, Array]] = field(default_factory=list)

    def learn(self, before: Evaluation, after: Evaluation) -> bool:
        """Add the secant between two points, if it curves the right way."""
        move, change = after.params - before.params, before.score - after.score
        if useful := bool(after.value > -np.inf and move @ change > 0):
            self.secants.append((move, change))
        return useful

    def times(self, score: Array) -> Array:
        """Turn a score into a step."""
        shares = []
        for move, change in reversed(self.secants):
            shares.append(move @ score / (move @ change))
            score = score - shares[-1] * change
        step = self.inverse.times(score)
        for (move, change), share in zip(self.secants, reversed(shares)):
            step += (share - change @ step / (move @ change)) * move
        return step


def reach(point: Evaluation) -> float:
    """Return the longest step worth trying."""
    return REACH * (1 + np.abs(point.params).max())


class LineSearch(NamedTuple):
    """The point accepted, if any; whether it was the whole step; and the last point rejected."""

    accepted: Evaluation | None
    whole: bool
    rejected: Evaluation


class Stepper:
    """The moves of one climb."""

    def __init__(self, objective: Objective, constraints: Constraints | None = None) -> None:
        self.objective = objective
        self.constraints = constraints
        self.met_curvature = self.struggling = False

    @property
    def constrained(self) -> bool:
        """Whether a constraint held the last step back."""
        return self.constraints is not None and len(self.constraints.binding) > 0

    def evaluate(self, params: Array, information: str | None) -> Evaluation:
        """Evaluate the objective at the nearest point that is allowed."""
        if self.constraints is not None:
            params = self.constraints.repair(params)
        return self.objective.evaluate(params, information)

    def invert(self, point: Evaluation, may_score: bool) -> tuple[Covariance, bool]:
        """Return a positive definite inverse, and whether it is of the point's own information."""
        assert point.information is not None
        if (inverse := point.information.inverse()) is not None:
            return inverse, True
        self.met_curvature = True
        # Expected information is infinite where constraints bind, and slow with many categories.
        if (
            may_score
            and not self.constrained
            and not isinstance(point.information, BorderedInformation)
        ):
            expected = self.objective.evaluate(point.params, "expected")
            if expected.information is not None and expected.value > -np.inf:
                inverse = expected.information.inverse()
        return inverse or point.information.forced_inverse(), False

    def direction(self, point: Evaluation, metric: Metric) -> Array:
        """Return Newton's step, damped if it is wild, and held by any constraints."""
        free = metric.times(point.score)
        # In a flat direction rounding error makes a long step, which would crowd out the others.
        radius = min(reach(point), length := np.abs(free).max())
        if (self.struggling or length > radius) and radius > 0:
            damped = metric.information.damped(np.abs(point.score).max() / radius)
            free = (damped.inverse() or damped.forced_inverse()).times(point.score)
        if self.constraints is None:
            return free
        return self.constraints.step(point, free, metric.information.dense())

    def backtrack(self, point: Evaluation, step: Array, information: str | None) -> LineSearch:
        """Shorten the step until it gains. Only the first trial asks for the information."""
        promise, noise = point.score @ step, ROUNDING * abs(point.value)
        length = min(1.0, reach(point) / max(np.abs(step).max(), 1e-300))
        rejected = point
        for attempt in range(MOST_TRIALS):
            trial = self.evaluate(point.params + length * step, None if attempt else information)
            if trial.value >= point.value + SUFFICIENT_GAIN * length * promise - noise:
                self.struggling = length < STRUGGLING and not self.struggling
                return LineSearch(trial, length == 1.0, rejected)
            rejected = trial
            length /= 2 if attempt < HALVINGS else 4
        return LineSearch(None, False, rejected)

    def extend(self, start: Evaluation, end: Evaluation, tol: float) -> Evaluation:
        """Double a step while it gains: in a cdf's tail, Newton steps are far too short."""
        for _ in range(MOST_DOUBLINGS):
            trial = self.evaluate(2 * end.params - start.params, None)
            if not trial.value > end.value + max(tol, LEAST_EXTRA_GAIN) * self.objective.unit:
                break
            end = trial
        return end
