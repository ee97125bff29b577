"""The marginal log-likelihood, as the solver and the verdict see it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Cdf, Normal, Student
from catglm.core.information import DenseInformation, Information
from catglm.core.integration.dispersion import Dispersion
from catglm.core.integration.grouped import GroupedSource
from catglm.core.integration.likelihood import MixedCoordinates, MixedLikelihood
from catglm.core.integration.rules import Rule
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.solver import Settings
from catglm.core.optimize.stepping import Constraints

# The score is differenced over this share of each parameter's conditional standard error. Where
# the cdf has a corner, the step must be long enough for many nodes to pass it.
_STEP, _STEP_OVER_CORNERS = 2e-4, 0.3
_SAME_POINT, _SHORT_STEP = 1e-14, 0.03
_TOLERANCE, _LARGE_TOLERANCE = 1e-8, 2e-6
_STARTING_SD, _STARTING_DF, _STARTING_TOLERANCE = 0.8, 8.0, 0.5


@dataclass
class _OnLeading:
    """Constraints on the leading `size` parameters only."""

    inner: Constraints
    size: int
    n_others: int

    def __post_init__(self) -> None:
        self.binding = np.empty((0, self.size + self.n_others))

    def step(self, point: Evaluation, free: Array, information: Array) -> Array:
        own, rest = slice(self.size), slice(self.size, None)
        corner = DenseInformation(information[rest, rest])
        root = (corner.inverse() or corner.forced_inverse()).root
        across, score = information[own, rest] @ root, point.score[rest] @ root
        reduced = Evaluation(
            point.params[own], point.value, point.score[own] - across @ score, None
        )
        step = self.inner.step(reduced, free[own], information[own, own] - across @ across.T)
        self.binding = np.pad(self.inner.binding, ((0, 0), (0, self.n_others)))
        if np.array_equal(step, free[own]):
            return free
        return np.append(step, root @ (score - step @ across))

    def repair(self, params: Array) -> Array:
        return np.append(self.inner.repair(params[: self.size]), params[self.size :])


@dataclass(frozen=True, eq=False)
class MixedObjective(Objective):
    """A likelihood with random effects, on its grouped rows.

    Attributes
    ----------
    plain : RowObjective
        The same rows with the effects at 0.
    exact : bool
        Whether steps use the observed information, which costs a score for each parameter.
    tick : callable
        Called at each pass over the rows.
    """

    plain: RowObjective
    source: GroupedSource
    dispersion: Dispersion
    rule: Rule
    exact: bool = False
    tick: Callable[[], object] = lambda: None
    # Each rule's last point with a rough information. Copies of the objective share them.
    _recent: dict[Rule, Evaluation] = field(default_factory=dict)

    @cached_property
    def likelihood(self) -> MixedLikelihood:
        """The model without its rows."""
        return MixedLikelihood(self.plain.likelihood, self.dispersion, self.rule)

    def _evaluate(self, params: Array, rough: bool = False) -> Evaluation:
        self.tick()
        return self.likelihood.evaluate(self.source, params, rough)

    def _with_rough(self, params: Array) -> Evaluation:
        """Evaluate with a rough information, which a short step leaves as good as it was."""
        last = self._recent.get(self.rule)
        distance = np.inf if last is None else np.abs(params - last.params).max()
        if last is not None and distance < _SAME_POINT:
            return last._replace(params=params)
        point = self._evaluate(params, last is None or not distance < _SHORT_STEP)
        if point.value > -np.inf:
            if last is not None and point.information is None:
                point = point._replace(information=last.information)
            self._recent[self.rule] = point
        return point

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        point = self._with_rough(params) if information else self._evaluate(params)
        if information != "observed" or point.information is None:
            return point
        errors = np.maximum(np.abs(point.information.dense().diagonal()), 1.0) ** -0.5
        if self.likelihood.at(params)[0].cdf.smooth:
            moves = np.diag(steps := _STEP * errors)
            changes = [point.score - self._evaluate(params + move).score for move in moves]
        else:
            moves = np.diag(steps := _STEP_OVER_CORNERS * errors)
            changes = [
                (self._evaluate(params - move).score - self._evaluate(params + move).score) / 2
                for move in moves
            ]
        matrix = np.transpose(changes) / steps
        # A step that leaves the feasible region has no score; its row gives the column instead.
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
        matrix = np.where(np.isnan(matrix), point.information.dense(), (matrix + matrix.T) / 2)
        return point._replace(information=DenseInformation(matrix))

    def curvature(self, params: Array, information: str) -> Information:
        return super().curvature(params, "observed")

    def with_cdf(self, cdf: Cdf) -> MixedObjective:
        """Return the objective with this cdf, and without any parameter for its shape."""
        return replace(self, plain=self.plain.with_shape_fixed(cdf), _recent={})

    @cached_property
    def shapeless(self) -> RowObjective:
        """The rows with the effects at 0, and any shape of the cdf at its start."""
        has_shape = self.likelihood.has_shape
        return self.plain.with_shape_fixed(Student(_STARTING_DF)) if has_shape else self.plain

    def starts(self, settings: Settings) -> list[Array]:
        loose = Settings(tol=_STARTING_TOLERANCE)
        fixed = self.shapeless.search(loose, "unless separated").point.params
        rows, columns = self.dispersion.entries
        shape = [math.log(_STARTING_DF)] * self.likelihood.has_shape
        start = np.concatenate([fixed, _STARTING_SD * (rows == columns), shape])
        start[self.coordinates.spread] /= self.likelihood.at(start)[0].guide.rate
        return [start]

    @property
    def n_rows(self) -> int:
        return len(self.source)

    @property
    def unit(self) -> float:
        return self.plain.unit

    @property
    def tolerance(self) -> float:
        return _LARGE_TOLERANCE if self.large else _TOLERANCE

    @property
    def coordinates(self) -> MixedCoordinates:
        return self.likelihood.coordinates

    @property
    def exact_curvature(self) -> bool:
        return self.exact

    @property
    def _n_others(self) -> int:
        return self.dispersion.size + self.likelihood.has_shape

    def constraints(self) -> Constraints | None:
        # An effect that moves all equations together cannot change their order.
        inner = self.shapeless.constraints()
        return inner and _OnLeading(inner, self.coordinates.n_fixed, self._n_others)

    def limit(self, params: Array) -> MixedObjective | None:
        at_limit = self.likelihood.has_shape and params[-1] >= NORMAL_LIMIT
        return self.with_cdf(Normal()) if at_limit else None

    def separation(self, params: Array) -> Array | None:
        # What raises every row's probability at any effects raises their integral too.
        lost = self.shapeless.separation(params[: self.coordinates.n_fixed])
        return None if lost is None else np.pad(lost, ((0, self._n_others), (0, 0)))
