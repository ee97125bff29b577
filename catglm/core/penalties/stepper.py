"""Which metric to step by: a costlier one, once slow steps have cost as much as it does."""

from __future__ import annotations

from collections.abc import Callable

from catglm.core import Array
from catglm.core.penalties.losses import Loss, Point
from catglm.core.penalties.metrics import Diagonal, Factored, Metric, Secants, Spiked
from catglm.core.penalties.norms import Face

# The largest face whose curvature is factored.
MOST_FACTORED = 2_500
# Steps that an alpha needs even with a fresh curvature. Any more go towards buying one.
_NEEDED_STEPS = 2
# A step by a diagonal is cheap and gains little, so it counts as this much of an iteration.
_DIAGONAL_STEP = 0.05
# A diagonal is renewed after this many evaluations beyond those that are needed.
_DIAGONAL_LIFE = 12
# The choice is made afresh when the face has grown by half, and this many more.
_LEAST_ROOM = 40


class Stepper:
    """A metric and its secants. `likely(m)` lists the m coordinates likeliest to be in use."""

    def __init__(self, loss: Loss, likely: Callable[[int], Array]) -> None:
        self._loss, self._likely = loss, likely
        self.secants = Secants()
        self._metric: Metric | None = None
        self._credit = self._age = self._room = 0

    def step(self, point: Point, index: Array, face: Face) -> Array:
        """Return a step downhill on a face, whose coordinates are at `index` among all."""
        if not len(index):
            return face.slope
        metric = self._metric = self._chosen(point, len(index), face.bend is not None)
        metric.focus(index, face)
        free = self.secants.step(metric, index, face)
        step = metric.confine(free)
        return step if face.slope @ step < 0 else free

    def charge(self, number: int, size: int) -> float:
        """Note an alpha's step of this number, and return what it counts as in iterations."""
        if not isinstance(self._metric, Diagonal):
            self._credit += number > _NEEDED_STEPS
            return 1.0
        self._age += number > _NEEDED_STEPS
        self._credit += number > _NEEDED_STEPS + self._loss.price(size).upkeep
        return _DIAGONAL_STEP

    def overshot(self) -> None:
        """Note an evaluation that a poor step wasted."""
        self._credit, self._age = self._credit + 1, self._age + 1

    def forget(self) -> bool:
        """Drop the metric and the secants, and tell whether there were any secants."""
        had_any = bool(self.secants.pairs)
        self.secants, self._metric = Secants(), None
        return had_any

    def _chosen(self, point: Point, size: int, grouped: bool) -> Metric:
        loss, theta, fits = self._loss, point.theta, size <= MOST_FACTORED
        exact = fits and (point.strain or self._credit >= loss.price(size).factor)
        stale = isinstance(self._metric, Diagonal) and self._age >= _DIAGONAL_LIFE
        if self._metric is not None and size <= self._room and not (exact or stale):
            return self._metric
        room = size + size // 2 + _LEAST_ROOM
        self._room, self._age = min(room, MOST_FACTORED) if fits else room, 0
        if exact:
            self._credit, self.secants = 0, Secants() if point.strain else self.secants
            return Factored(loss.curvature(theta), len(theta), self._likely)
        if fits and (rough := loss.rough_curvature(theta)) is not None:
            return Factored(rough, len(theta), self._likely)
        curvature = loss.curvature(theta)
        spikes = curvature.spikes() if self._metric and not grouped else None
        return Spiked(*spikes) if spikes else Diagonal(curvature.diagonal())
