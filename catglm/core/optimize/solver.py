"""The one solver: scoring steps with step control, under optional linear constraints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance, DenseInformation, Information
from catglm.core.likelihood import Evaluation

Objective = Callable[[Array, str | None], Evaluation]

METHODS = ("auto", "fisher", "newton")
# While steps stay long, a small decrement may mean a flat ridge, so this bound applies.
_SHORT_STEP = 1e-4
_RIDGE_TOLERANCE = 1e-11


class Constraints(Protocol):
    """Limits on where the solver may step."""

    binding: Array

    def step(self, point: Evaluation, free: Array, information: Array) -> Array:
        """Return the `free` step if it is allowed, else the best that is, and set `binding`."""

    def repair(self, params: Array) -> Array:
        """Return a nearby point that is allowed."""


@dataclass(frozen=True)
class Settings:
    """How to iterate.

    Attributes
    ----------
    tol : float
        Stop when the Newton decrement, twice the gain that a step promises, is below this.
    unit : float
        The weight of a typical row, if below 1. It scales the tolerances.
    recycle : bool
        Update the last information by secants for as long as that converges quickly.
    partial_curvature : bool
        The information omits some of the objective's curvature, so secants always add to it.
    """

    method: str = "auto"
    maxiter: int = 200
    tol: float = 1e-10
    unit: float = 1.0
    recycle: bool = False
    partial_curvature: bool = False


class Solution(NamedTuple):
    """Where the solver stopped. It does not claim that this is a maximum."""

    point: Evaluation
    information: str
    inverse: Covariance | None
    iterations: int
    decrement: float
    stationary: bool
    met_curvature: bool
    binding: Array


@dataclass
class _Metric:
    """An inverse information, with limited-memory BFGS updates."""

    information: Information
    inverse: Covariance
    secants: list[tuple[Array, Array]] = field(default_factory=list)

    def learn(self, before: Evaluation, after: Evaluation) -> bool:
        move, change = after.params - before.params, before.score - after.score
        if useful := bool(after.value > -np.inf and move @ change > 0):
            self.secants.append((move, change))
        return useful

    def times(self, score: Array) -> Array:
        shares = []
        for move, change in reversed(self.secants):
            shares.append(move @ score / (move @ change))
            score = score - shares[-1] * change
        step = self.inverse.times(score)
        for (move, change), share in zip(self.secants, reversed(shares)):
            step += (share - change @ step / (move @ change)) * move
        return step


def _reach(point: Evaluation) -> float:
    """Return the longest step worth trying."""
    return 100 * (1 + np.abs(point.params).max())


class _Climb:
    """The moves that the solver chooses between."""

    def __init__(self, objective: Objective, settings: Settings, constraints: Constraints | None):
        self.objective = objective
        self.settings = settings
        self.constraints = constraints
        self.met_curvature = self.struggling = False

    @property
    def constrained(self) -> bool:
        return self.constraints is not None and len(self.constraints.binding) > 0

    def evaluate(self, params: Array, information: str | None) -> Evaluation:
        if self.constraints is not None:
            params = self.constraints.repair(params)
        return self.objective(params, information)

    def invert(self, point: Evaluation, may_score: bool) -> tuple[Covariance, bool]:
        """Return a positive definite metric, and whether it is the point's own information."""
        assert point.information is not None
        if (inverse := point.information.inverse()) is not None:
            return inverse, True
        self.met_curvature = True
        # Expected information is infinite where constraints bind, and slow with many categories.
        if may_score and not self.constrained and isinstance(point.information, DenseInformation):
            expected = self.objective(point.params, "expected")
            if expected.information is not None and expected.value > -np.inf:
                inverse = expected.information.inverse()
        return inverse or point.information.forced_inverse(), False

    def direction(self, point: Evaluation, metric: _Metric) -> Array:
        free = metric.times(point.score)
        # In a flat direction rounding error makes a long step, which would crowd out the others.
        radius = min(_reach(point), length := np.abs(free).max())
        if (self.struggling or length > radius) and radius > 0:
            damped = metric.information.damped(np.abs(point.score).max() / radius)
            free = (damped.inverse() or damped.forced_inverse()).times(point.score)
        if self.constraints is None:
            return free
        return self.constraints.step(point, free, metric.information.dense())

    def backtrack(
        self, point: Evaluation, step: Array, information: str | None
    ) -> tuple[Evaluation | None, bool]:
        """Shorten the step until it gains. Also tell whether the whole step did."""
        promise = point.score @ step
        noise = 4e-15 * abs(point.value)
        length = min(1.0, _reach(point) / max(np.abs(step).max(), 1e-300))
        self.overshoot = point
        for attempt in range(40):
            trial = self.evaluate(point.params + length * step, None if attempt else information)
            if trial.value >= point.value + 1e-4 * length * promise - noise:
                self.struggling = length < 0.1 and not self.struggling
                return trial, length == 1.0
            self.overshoot = trial
            length /= 2 if attempt < 4 else 4
        return None, False

    def extend(self, start: Evaluation, end: Evaluation) -> Evaluation:
        """Double a step while it gains: in a cdf's tail, Newton steps are far too short."""
        for _ in range(20):
            trial = self.evaluate(2 * end.params - start.params, None)
            if not trial.value > end.value + max(self.settings.tol, 1e-8) * self.settings.unit:
                break
            end = trial
        return end


def maximize(
    objective: Objective,
    start: Array,
    settings: Settings,
    constraints: Constraints | None = None,
    guess: Information | None = None,
) -> Solution:
    """Climb from `start`. A `guess` at the information saves computing it at first."""
    climb = _Climb(objective, settings, constraints)
    kind = "expected" if settings.method == "fisher" else "observed"
    tol = settings.tol * settings.unit
    inverse = None if guess is None else guess.inverse()
    metric = None if guess is None or inverse is None else _Metric(guess, inverse)
    point = climb.evaluate(start, kind if metric is None else None)
    history: list[tuple[float, float]] = []
    decrement, stationary, exact, slow = np.inf, False, False, 0
    while point.value > -np.inf:
        if point.information is not None:
            may_score = settings.method == "auto" and slow < 3
            inverse, exact = climb.invert(point, may_score)
            metric = _Metric(
                point.information,
                inverse,
                metric.secants[-20:] if metric and settings.partial_curvature else [],
            )
        assert metric is not None
        step = climb.direction(point, metric)
        previous = decrement
        decrement = abs(float(point.score @ step))
        slow = slow + 1 if decrement > 0.1 * previous else 0
        short = np.abs(step).max() < _SHORT_STEP
        stationary = decrement < (
            tol if short or settings.tol > 1e-6 else _RIDGE_TOLERANCE * settings.unit
        )
        # On a ridge, or at the limit of precision, many steps gain next to nothing.
        stalled = len(history) > 8 and point.value - history[-8][0] < 1e-7 * settings.unit
        stalled = stalled and (not short or decrement > history[-8][1] / 2)
        negligible = decrement < 1e-9 * settings.unit + min(1e-12 * abs(point.value), 1e-4)
        # At a corner the decrement never vanishes, so a stall is all the evidence there is.
        negligible |= settings.partial_curvature and stalled and decrement < 1e-3
        finished = stationary or stalled or len(history) >= settings.maxiter
        if (
            kind == "expected"
            and settings.method == "fisher"
            and (climb.constrained or slow > 30 or stalled)
        ):
            kind = "observed"
        elif finished and point.information is not None:
            stationary |= stalled and negligible
            if stationary and short and exact and not climb.constrained:
                point = point._replace(
                    params=point.params + step, value=point.value + decrement / 2
                )
            break
        # Ask for the information along with the step that is likely to be the last.
        rate = decrement / previous if 0 < previous < np.inf else 0.01
        reuse = settings.recycle and not finished and slow < 2 and decrement * rate > tol
        trial, whole = climb.backtrack(point, step, None if reuse else kind)
        # A rejected step is the only evidence of a corner, such as Laplace's cdf gives a penalty.
        learned = settings.partial_curvature and metric.learn(point, climb.overshoot)
        if trial is None:
            if point.information is not None and not learned:
                stationary = negligible
                break
            trial = point
        elif whole and slow >= 2 and trial.value - point.value > 0.55 * decrement:
            trial = climb.extend(point, trial)
        if trial.information is None and not (reuse and whole):
            trial = objective(trial.params, kind)
        metric.learn(point, trial)
        history.append((point.value, decrement))
        point = trial
    return Solution(
        point,
        kind,
        metric.inverse if exact and metric is not None else None,
        len(history),
        decrement,
        stationary and point.value > -np.inf,
        climb.met_curvature,
        np.empty((0, len(start))) if constraints is None else constraints.binding,
    )
