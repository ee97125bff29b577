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
from catglm.core.penalties.metrics import Diagonal, Factored, Metric, Secants
from catglm.core.penalties.norms import Face, Norm
from catglm.messages import FitError

# The largest face whose curvature is factored.
MOST_FACTORED = 2_500
# A step with a diagonal curvature is cheap and gains little, so it counts as this much of one.
_DIAGONAL_STEP = 0.05
_DIAGONAL_LIFE = 12
# Evaluations that an alpha needs even with a fresh curvature. Any more go towards buying one.
_NEEDED_EVALUATIONS = 2
_LEAST_ROOM = 40
# A lasso is approached by cuts in alpha no deeper than this, each solved roughly.
_DEEPEST_CUT = 0.6
_LEAST_STAGE = 1e-6
_ROUGH = 1e-4
# A tolerance is allowed once more for each batch of this many coordinates.
_BATCH, _MOST_BATCHES = 100, 10
_EXACT = 1e-20
_BARRED = 1e100
_SUFFICIENT_GAIN = 1e-4
_ROUNDING = 1e-14
# A step that promises this little and gains nothing has met the limit of precision.
_NEGLIGIBLE = 1e-9
_HALVINGS = 40
_LONGEST_STEP = 10.0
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


def _outgrown(size: int) -> int:
    """Return the size of face at which to weigh afresh which metric to use."""
    room = size + size // 2 + _LEAST_ROOM
    return min(room, MOST_FACTORED) if size <= MOST_FACTORED else room


class Descent:
    """A walk down the path. It begins at the fit whose penalized coordinates are all 0."""

    def __init__(self, loss: Loss, norm: Norm, start: Array, maxiter: int) -> None:
        self.loss, self.norm, self.maxiter = loss, norm, maxiter
        self._secants, self._credit, self._room = Secants(), 0.0, 0
        self._metric: Metric | None = None
        self._age = 0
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
                self.point = self.loss.evaluate(found.theta)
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
        """Minimize over the working set. The last step is taken on trust, unevaluated."""
        working, spent, iterations = self._working, 0.0, 0
        objective = self.point.value + norm.value(self.point.theta[working])
        while True:
            point = self.point
            face = norm.face(point.theta[working], point.gradient[working])
            index = working[face.places]
            step = self._step(index, face)
            decrement = -float(face.slope @ step)
            allowed = tol * objective * min(1 + len(index) / _BATCH, _MOST_BATCHES)
            if (converged := decrement <= allowed) or spent >= self.maxiter:
                break
            iterations += 1
            spent += _DIAGONAL_STEP if isinstance(self._metric, Diagonal) else 1
            upkeep = isinstance(self._metric, Diagonal) * self.loss.price(len(index)).upkeep
            self._credit += iterations > _NEEDED_EVALUATIONS + upkeep
            if (found := self._search(index, face, step, objective)) is not None:
                trial, objective = found
                self._move(trial)
            elif self._secants.pairs:
                self._restart()
            else:
                converged = decrement <= _NEGLIGIBLE * objective
                break
        theta, loss = point.theta, point.value - point.strain
        if converged:
            theta = theta.copy()
            theta[index] = face.moved(step)
            move = theta[index] - face.theta
            loss += point.gradient[index] @ move + (decrement - move @ face.times(move)) / 2
        penalty = face.norm.value(theta[index])
        return Solution(np.nan, theta, loss, penalty, converged, iterations, decrement, 0)

    def _restart(self) -> None:
        self._secants.pairs.clear()
        self._metric = None

    def _move(self, after: Point) -> None:
        change = np.zeros(len(after.theta))
        change[self._working] = after.gradient[self._working] - self.point.gradient[self._working]
        self._secants.pairs.append((after.theta - self.point.theta, change))
        self.point = after

    def _likely(self, size: int) -> Array:
        """List the coordinates that are in use or nearest to it, somewhat more than `size`."""
        entry = self._entry[self._working]
        return self._working[np.argsort(-entry)[: size + size // 6 + 16]]

    def _renew(self, size: int) -> Metric:
        """Return the metric, with a fresh curvature if slow steps have cost as much as one."""
        theta, fits = self.point.theta, size <= MOST_FACTORED
        if fits and (self.point.strain or self._credit >= self.loss.price(size).factor):
            if self.point.strain:
                self._restart()
            self._credit, self._room = 0.0, _outgrown(size)
            return Factored(self.loss.curvature(theta), len(theta), self._likely)
        stale = isinstance(self._metric, Diagonal) and self._age >= _DIAGONAL_LIFE
        if self._metric is not None and size <= self._room and not stale:
            return self._metric
        self._room, self._age = _outgrown(size), 0
        if fits and (rough := self.loss.rough_curvature(theta)) is not None:
            return Factored(rough, len(theta), self._likely)
        return Diagonal(self.loss.curvature(theta), len(theta))

    def _step(self, index: Array, face: Face) -> Array:
        metric = self._metric = self._renew(len(index))
        metric.focus(index, face)
        free = self._secants.step(metric, index, face)
        step = metric.confine(free)
        return step if face.slope @ step < 0 else free

    def _search(
        self, index: Array, face: Face, step: Array, objective: float
    ) -> tuple[Point, float] | None:
        """Shorten the step until it gains enough."""
        reach = _LONGEST_STEP * (1 + np.abs(face.theta).max())
        step = step * min(1.0, reach / np.abs(step).max())
        for _ in range(_HALVINGS):
            moved, theta = face.moved(step), self.point.theta.copy()
            theta[index] = moved
            trial, self._age = self.loss.evaluate(theta), self._age + 1
            value = trial.value + face.norm.value(moved)
            promise = min(face.slope @ (moved - face.theta), 0.0)
            if value <= objective * (1 + _ROUNDING) + _SUFFICIENT_GAIN * promise:
                return trial, value
            if -_ROUNDING * objective < promise < 0:
                break
            self._credit += 1
            step = step / 2
        return None
