"""Minimize a loss plus alpha times a norm, for one alpha after another.

Each solution starts the next. Steps are quasi-Newton steps on the face that the solution lies on,
and they read only a working set of coordinates; the rest are checked when it has converged.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.penalties.losses import Loss, Point
from catglm.core.penalties.norms import Face, Norm
from catglm.core.penalties.stepper import Stepper
from catglm.messages import FitError

# A lasso is approached by cuts in alpha no deeper than this, each solved roughly.
_DEEPEST_CUT = 0.6
_LEAST_STAGE = 1e-6
_ROUGH = 1e-4
# A tolerance is allowed once more for each batch of this many coordinates.
_BATCH, _MOST_BATCHES = 100, 10
# The first fit has this tolerance, and this kink to keep the penalized coordinates at 0.
_EXACT, _BARRED = 1e-20, 1e100
_SUFFICIENT_GAIN = 1e-4
_ROUNDING = 1e-14
# A step that promises this little and gains nothing has met the limit of precision.
_NEGLIGIBLE = 1e-9
_HALVINGS = 40
_LONGEST_STEP, _TRUSTED_STEP = 10.0, 0.02
# A working set is drawn up for this share of alpha, so that it serves several.
_FORESIGHT = 0.97


class Solution(NamedTuple):
    """The minimum at one alpha. `loss` leaves out the `penalty`, and both are means over rows."""

    alpha: float
    theta: Array
    loss: float
    penalty: float
    converged: bool
    iterations: int
    decrement: float
    n_binding: int


class Descent:
    """A walk down the path. It begins at the fit whose penalized coordinates are all 0."""

    def __init__(self, loss: Loss, norm: Norm, start: Array, maxiter: int) -> None:
        self.loss, self.norm, self.maxiter = loss, norm, maxiter
        self._stepper = Stepper(loss, self._likely)
        self._trail: deque[tuple[float, Array]] = deque(maxlen=2)
        self._smooth, self._entry = norm.kink == 0, np.zeros(len(start))
        free = (norm.kink == 0) & (norm.ridge == 0)
        self._working = loss.narrow(np.flatnonzero(free))
        with np.errstate(all="ignore"):
            self.point = loss.evaluate(start)
            if not np.isfinite(self.point.value):
                raise FitError(
                    "The log-likelihood is not finite at the starting values. Check for an offset"
                    " or weights of extreme size."
                )
            barred = norm._replace(kink=np.where(free, 0.0, _BARRED))
            self._minimize(barred.take(self._working), _EXACT)
            self._survey()
        self._alpha = float(self._entry.max(initial=0.0))

    def solve(self, alpha: float, tol: float) -> Solution:
        """Find the minimum, until a step promises less than `tol` times the objective."""
        with np.errstate(all="ignore"):
            least = max(alpha, _LEAST_STAGE * self._alpha)
            while (stage := _DEEPEST_CUT * self._alpha) > least:
                self._solve(stage, _ROUGH)
            return self._solve(alpha, tol)

    def _survey(self) -> None:
        """Complete the gradient, and find the alpha below which each coordinate leaves 0."""
        self.point = self.point._replace(gradient=self.point.whole_gradient())
        self._entry = self.norm.entries(self.point.gradient)

    def _cover(self, alpha: float) -> bool:
        """Take in every coordinate that would move at `alpha`, and tell whether any was out."""
        outside = (self._entry > alpha) | self._smooth
        outside[self._working] = False
        if missing := bool(outside.any()):
            used = self._smooth | (self.norm.lengths(self.point.theta) > 0)
            likely = self._entry > _FORESIGHT * alpha
            self._working = self.loss.narrow(np.flatnonzero(used | likely))
        return missing

    def _solve(self, alpha: float, tol: float) -> Solution:
        # The strong rule: a gradient seldom changes faster than alpha does.
        self._cover(max(min(2 * alpha - self._alpha, alpha), _FORESIGHT * alpha))
        self._alpha, iterations = min(alpha, self._alpha), 0
        self._leap(alpha)
        for _ in range(self.maxiter + 1):
            found = self._minimize(self.norm.take(self._working).scaled(alpha, alpha), tol)
            iterations += found.iterations
            settled, n_binding = self.loss.settle(found.theta)
            if not settled:
                self.point = self.loss.evaluate(self.point.theta)
            self._survey()
            if (finished := not self._cover(alpha) and settled) or not found.converged:
                break
        self._trail.append((alpha, found.theta))
        return found._replace(
            alpha=alpha,
            converged=found.converged and finished,
            iterations=iterations,
            n_binding=n_binding,
        )

    def _leap(self, alpha: float) -> None:
        """Move to where the last solutions point, if that is better than staying."""
        if len(self._trail) < 2 or not 0 < alpha < self._trail[1][0] < self._trail[0][0]:
            return
        (earlier, before), (later, after) = self._trail
        working, norm = self._working, self.norm.take(self._working).scaled(alpha, alpha)
        before, after = before[working], after[working]
        guess = after + (after - before) * np.log(alpha / later) / np.log(later / earlier)
        guess[(norm.total(guess * after) <= 0) & (norm.kink > 0)] = 0.0
        theta = np.zeros(len(self.point.theta))
        theta[working] = guess
        trial, staying = self.loss.evaluate(theta), norm.value(self.point.theta[working])
        if trial.value + norm.value(guess) < self.point.value + staying:
            self._move(trial)

    def _minimize(self, norm: Norm, tol: float) -> Solution:
        """Minimize over the working set. A short last step is taken on trust, unevaluated."""
        working, spent, iterations = self._working, 0.0, 0
        objective = self.point.value + norm.value(self.point.theta[working])
        while True:
            point = self.point
            face = norm.face(point.theta[working], point.gradient[working])
            index = working[face.places]
            step = self._stepper.step(point, index, face)
            decrement = -float(face.slope @ step)
            allowed = tol * objective * min(1 + len(index) / _BATCH, _MOST_BATCHES)
            if (converged := decrement <= allowed) or spent >= self.maxiter:
                break
            iterations += 1
            spent += self._stepper.charge(iterations, len(index))
            if (found := self._search(index, face, step, objective)) is not None:
                trial, objective = found
                self._move(trial)
            elif not self._stepper.forget():
                converged = decrement <= _NEGLIGIBLE * objective
                break
        theta, loss = point.theta, point.value - point.strain
        if converged and np.abs(step).max(initial=0.0) < _TRUSTED_STEP:
            theta = theta.copy()
            theta[index] = face.moved(step)
            move = theta[index] - face.theta
            loss += point.gradient[index] @ move + (decrement - move @ face.times(move)) / 2
        penalty = face.norm.value(theta[index])
        return Solution(np.nan, theta, loss, penalty, converged, iterations, decrement, 0)

    def _move(self, after: Point) -> None:
        change = np.zeros(len(after.theta))
        change[self._working] = after.gradient[self._working] - self.point.gradient[self._working]
        self._stepper.secants.pairs.append((after.theta - self.point.theta, change))
        self.point = after

    def _likely(self, count: int) -> Array:
        """List the coordinates that are in use or nearest to it."""
        return self._working[np.argsort(-self._entry[self._working])[:count]]

    def _search(
        self, index: Array, face: Face, step: Array, objective: float
    ) -> tuple[Point, float] | None:
        """Shorten the step until it gains enough."""
        reach = _LONGEST_STEP * (1 + np.abs(face.theta).max())
        step = step * min(1.0, reach / np.abs(step).max())
        for _ in range(_HALVINGS):
            moved, theta = face.moved(step), self.point.theta.copy()
            theta[index] = moved
            trial = self.loss.evaluate(theta)
            value = trial.value + face.norm.value(moved)
            promise = min(face.slope @ (moved - face.theta), 0.0)
            if value <= objective * (1 + _ROUNDING) + _SUFFICIENT_GAIN * promise:
                return trial, value
            if -_ROUNDING * objective < promise < 0:
                break
            self._stepper.overshot()
            step = step / 2
        return None
