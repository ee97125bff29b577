"""The one solver: Newton or scoring steps with a line search, under optional constraints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance, Information
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.stepping import MOST_SECANTS, Metric, Stepper
from catglm.core.optimize.stopping import VISIBLE, Progress

if TYPE_CHECKING:
    from catglm.core.optimize.objective import Objective

METHODS = ("auto", "fisher", "newton")
# After this many slow steps in a row: stop recycling information, and try longer steps; stop
# falling back on the expected information; give up scoring for Newton steps.
SLOW_FOR_SECANTS, SLOW_FOR_FALLBACK, SLOW_FOR_SCORING = 2, 3, 30
# On a quadratic a step gains half its decrement. One that gains this share was too short.
OUTPERFORMING = 0.55
# A Newton step squares the error, and one with this decrement for each row changes only the
# sixth digit of the covariance. So no further pass over many rows need follow it.
LAST_STEP_PER_ROW = 2e-9


@dataclass(frozen=True)
class Settings:
    """How to iterate. `tol` bounds the Newton decrement; by default the objective says how far."""

    method: str = "auto"
    maxiter: int = 200
    tol: float | None = None

    def tolerance(self, objective: Objective) -> float:
        """Return the bound on the decrement."""
        return self.tol or objective.tolerance


class Solution(NamedTuple):
    """Where the solver stopped. It does not claim that this is a maximum.

    Attributes
    ----------
    information : str
        The kind of information that `point` holds. `inverse` is its inverse, if it has one.
    met_curvature : bool
        Whether the information was ever not positive definite.
    binding : ndarray (m, k)
        The gradients of the constraints that hold with equality.
    """

    point: Evaluation
    information: str
    inverse: Covariance | None
    iterations: int
    decrement: float
    stationary: bool
    met_curvature: bool
    binding: Array


class _Climb:
    """One run of the solver."""

    def __init__(self, objective: Objective, settings: Settings, guess: Information | None) -> None:
        self.approximate = not objective.exact_curvature
        self.method = "fisher" if self.approximate else settings.method
        self.kind = "expected" if self.method == "fisher" else "observed"
        # On many rows, secants update the last information for as long as that converges quickly.
        self.recycle = objective.large and self.method == "auto"
        # Constraints are costly, and limit nothing if no step is to be taken.
        self.stepper = Stepper(objective, objective.constraints() if settings.maxiter else None)
        self.progress = Progress(
            settings.tolerance(objective), settings.maxiter, objective.unit, self.approximate
        )
        if self.recycle and settings.tol is None and self.stepper.constraints is None:
            self.progress.last_step = min(LAST_STEP_PER_ROW * objective.n_rows, VISIBLE / 2)
        self.metric: Metric | None = None
        self.exact = False
        if self.recycle and guess is not None and (inverse := guess.inverse()) is not None:
            self.metric = Metric(guess, inverse)

    def propose(self, point: Evaluation) -> Array:
        """Return the step from a point, and record what it promises."""
        if point.information is not None:
            may_score = self.method == "auto" and self.progress.slow < SLOW_FOR_FALLBACK
            inverse, self.exact = self.stepper.invert(point, may_score)
            if not self.exact:
                self.progress.last_step = 0.0
            kept = self.metric.secants[-MOST_SECANTS:] if self.metric and self.approximate else []
            self.metric = Metric(point.information, inverse, kept)
        assert self.metric is not None
        step = self.stepper.direction(point, self.metric)
        self.progress.record(point.value, abs(float(point.score @ step)), np.abs(step).max())
        return step

    @property
    def scoring_fails(self) -> bool:
        """Whether scoring steps should give way to Newton's."""
        return self.kind == "expected" and (
            self.stepper.constrained
            or self.progress.slow > SLOW_FOR_SCORING
            or self.progress.stalled
        )

    def advance(self, point: Evaluation, step: Array) -> Evaluation | None:
        """Return the next point, or None if no step gains and no better metric is to be had."""
        assert self.metric is not None
        progress = self.progress
        slow = progress.slow >= SLOW_FOR_SECANTS
        reuse = self.recycle and not slow and not progress.nearly_finished
        trial, whole, rejected = self.stepper.backtrack(point, step, None if reuse else self.kind)
        # A rejected step is the only evidence of a corner, such as Laplace's cdf gives a penalty.
        learned = self.approximate and self.metric.learn(point, rejected)
        if trial is None:
            if point.information is not None and not learned:
                return None
            trial = point
        elif whole and slow and trial.value - point.value > OUTPERFORMING * progress.decrement:
            trial = self.stepper.extend(point, trial, progress.tol)
        if trial.information is None and not (reuse and whole):
            trial = self.stepper.objective.evaluate(trial.params, self.kind)
        self.metric.learn(point, trial)
        return trial

    def polished(self, point: Evaluation, step: Array) -> Evaluation:
        """Take a last Newton step on trust, since it is too short to change the information."""
        progress = self.progress
        if progress.stationary and progress.short and self.exact and not self.stepper.constrained:
            return point._replace(
                params=point.params + step, value=point.value + progress.decrement / 2
            )
        return point

    def solution(self, point: Evaluation, stationary: bool) -> Solution:
        """Report the end of the climb."""
        constraints = self.stepper.constraints
        return Solution(
            point,
            self.kind,
            self.metric.inverse if self.exact and self.metric else None,
            self.progress.iterations,
            self.progress.decrement,
            stationary,
            self.stepper.met_curvature,
            np.empty((0, len(point.params))) if constraints is None else constraints.binding,
        )


def maximize(
    objective: Objective, start: Array, settings: Settings, guess: Information | None = None
) -> Solution:
    """Climb from `start`. A `guess` at the information saves computing it at first."""
    climb = _Climb(objective, settings, guess)
    point = climb.stepper.evaluate(start, None if climb.metric else climb.kind)
    while point.value > -np.inf:
        step = climb.propose(point)
        if climb.scoring_fails:
            climb.kind = "observed"
        elif climb.progress.finished and point.information is not None:
            return climb.solution(climb.polished(point, step), climb.progress.stationary)
        if (following := climb.advance(point, step)) is None:
            return climb.solution(point, climb.progress.negligible)
        point = following
    return climb.solution(point, stationary=False)
