"""The log-likelihood of independent rows, as an objective."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from catglm.core import Array
from catglm.core.coordinates import Coordinates, Unchanged
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Cdf, Normal, Student, StudentFamily
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.ordering import Ordering
from catglm.core.optimize.search import (
    PILOT_STEPS,
    PILOT_STRIDE,
    Restart,
    height,
    improved,
    with_limits,
)
from catglm.core.optimize.separation import separating_directions
from catglm.core.optimize.solver import Settings, Solution, maximize
from catglm.core.optimize.starts import random_starts, stereotype_starts, without_outliers
from catglm.core.optimize.telling_rows import TYPICAL_ROWS, telling_sample
from catglm.core.predictor.columns import stored_width
from catglm.core.rows import Rows, RowSource

ROWS_PER_PARAMETER = 20
KEPT_CELLS = 2**25
# Scales further apart than exp() of this have fitted a few rows exactly, and given up the others.
WIDEST_LOG_SCALE = 20.0
# The df tried on the way from the normal limit to heavy tails.
NEARLY_NORMAL_DF, STUDENT_GRID = 1000.0, (30.0, 8.0, 3.0, 1.0)


def marginal_loglike(counts: Array) -> float:
    """Return the log-likelihood of the shares that these counts show."""
    return float(counts @ np.log(counts / counts.sum()))


@dataclass(frozen=True, eq=False)
class RowObjective(Objective):
    """A likelihood on its rows.

    Attributes
    ----------
    counts : ndarray (J,)
        The total weight of each category.
    row_weight : float
        The weight of a typical observation.
    """

    likelihood: Likelihood
    source: RowSource
    counts: Array
    row_weight: float = 1.0

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        likelihood, source = self._working
        return likelihood.evaluate(source, params, information)

    @cached_property
    def _working(self) -> tuple[Likelihood, RowSource]:
        """The same sum, with the working columns computed once if there is room to keep them."""
        basis, source = self.likelihood.basis, self.source
        if (
            basis
            and isinstance(source, Rows)
            and stored_width(source.x) * len(source) <= KEPT_CELLS
        ):
            return replace(self.likelihood, basis=None), basis.apply(source)
        return self.likelihood, source

    def null_start(self) -> Array:
        """Return the intercept-only fit, which is exact without offsets or specification."""
        predictor = self.likelihood.predictor
        if not self._has_intercepts:
            return np.zeros(predictor.size)
        shares = np.clip(
            self.likelihood.ratio.values(self.counts / self.counts.sum()), 1e-15, 1 - 1e-15
        )
        intercepts = self.likelihood.cdf_at(np.zeros(predictor.size)).quantile(shares)
        if (offset := self.source.thinned(200).offset) is not None:
            intercepts -= predictor.sign * np.median(offset)
        return predictor.start(intercepts)

    def starts(self, settings: Settings) -> list[Array]:
        if self.likelihood.predictor.has("stereotype"):
            return stereotype_starts(self, settings)
        return [self.null_start()]

    @property
    def n_rows(self) -> int:
        return len(self.source)

    @property
    def unit(self) -> float:
        return min(1.0, self.row_weight)

    @property
    def coordinates(self) -> Coordinates:
        return self.likelihood.basis or Unchanged()

    def constraints(self) -> Ordering | None:
        return Ordering(self.likelihood, self.source) if self.likelihood.can_cross else None

    @property
    def concave(self) -> bool:
        return self.likelihood.concave

    @property
    def multimodal(self) -> bool:
        return not self.likelihood.cdf.log_concave or self.likelihood.predictor.has("stereotype")

    @property
    def floor(self) -> float:
        return marginal_loglike(self.counts) if self._has_intercepts else -np.inf

    @property
    def _has_intercepts(self) -> bool:
        return self.likelihood.predictor.has("intercept")

    @property
    def _has_slopes(self) -> bool:
        predictor = self.likelihood.predictor
        return predictor.n_columns > 0 or predictor.has("attribute")

    def leads(self, best: Array) -> Iterator[Array]:
        return without_outliers(self, best) if self._has_slopes else iter(())

    def restarts(self, best: Array) -> Iterator[Array]:
        return random_starts(self, best) if self._has_slopes else iter(())

    def _sampled(self, size: int, draw: Callable[[int], Rows]) -> RowObjective | None:
        size = max(size, ROWS_PER_PARAMETER * self.likelihood.predictor.size)
        if self.n_rows < 3 * size:
            return None
        rows = draw(size)
        return replace(self, source=rows, counts=rows.counts())

    def pilot(self, size: int) -> RowObjective | None:
        pilot = self._sampled(size, self.source.thinned)
        if pilot is None or not self._has_intercepts:
            return pilot
        seen = np.bincount(pilot.source.thinned(pilot.n_rows).y, minlength=len(self.counts))
        return pilot if seen.min() >= 2 else None

    def sketch(self) -> RowObjective | None:
        if not self._has_slopes:
            return None
        if not self._has_intercepts:
            return self.pilot(TYPICAL_ROWS)  # Its blocks may differ in their equations.
        sketch = self._sampled(TYPICAL_ROWS, partial(telling_sample, self.source))
        return sketch if sketch is not None and sketch.counts.all() else None

    def is_spurious(self, params: Array) -> bool:
        if not self.likelihood.predictor.has("scale"):
            return False
        design = self.likelihood.eta(params, self.source.thinned(TYPICAL_ROWS))[1]
        return bool(np.ptp(np.log(design.shrink)) > WIDEST_LOG_SCALE)

    @property
    def curved_ridges(self) -> bool:
        return self.likelihood.predictor.has("scale")

    def separation(self, params: Array) -> Array | None:
        if not self.likelihood.predictor.linear:
            return None
        return separating_directions(self.likelihood, self.source, params)

    def with_shape_fixed(self, cdf: Cdf) -> RowObjective:
        """Return the objective with this cdf, and without any parameter for its shape."""
        return replace(self, likelihood=self.likelihood.with_cdf(cdf))

    def limit(self, params: Array) -> RowObjective | None:
        at_limit = isinstance(self.likelihood.cdf, StudentFamily) and params[-1] >= NORMAL_LIMIT
        return self.with_shape_fixed(Normal()) if at_limit else None

    def search(self, settings: Settings, restart: Restart) -> Solution:
        if isinstance(self.likelihood.cdf, StudentFamily):
            return self._search_tails(settings, restart)
        return super().search(settings, restart)

    def _walk_tails(self, settings: Settings, restart: Restart) -> tuple[Solution, Array | None]:
        """Walk from the normal limit to heavier tails. Return that limit, and any better stop."""
        normal = self.with_shape_fixed(Normal()).search(settings, restart)
        latest = start = normal.point.params
        df = NEARLY_NORMAL_DF
        value = self.with_shape_fixed(Student(df)).evaluate(start).value
        rough = replace(settings, tol=0.1, maxiter=1 if self.large else 10)
        for heavier in STUDENT_GRID:
            fixed = self.with_shape_fixed(Student(heavier))
            if heavier == STUDENT_GRID[-1] and not self.large:
                point = fixed.search(settings, restart).point
            else:
                point = maximize(fixed, latest, rough).point
            latest = point.params
            if point.value > value:
                start, df, value = latest, heavier, point.value
            elif self.large:
                break
        return normal, np.append(start, math.log(df)) if value > height(normal) + 1e-8 else None

    def _tails_from_pilot(self, settings: Settings) -> Solution | None:
        """Climb from a sample's fit, if the sample shows clearly that the tails are heavy."""
        pilot = self.pilot(self.n_rows // PILOT_STRIDE) if self.large else None
        if pilot is None:
            return None
        loose = replace(settings, tol=1.0, maxiter=PILOT_STEPS)
        if (start := pilot._walk_tails(loose, "never")[1]) is None:
            return None
        rough = maximize(pilot, start, loose)
        if not rough.stationary or rough.point.params[-1] > math.log(STUDENT_GRID[0]):
            return None
        best = maximize(self, rough.point.params, settings, rough.point.information)
        inside = best.stationary and best.point.params[-1] < math.log(NEARLY_NORMAL_DF)
        return best if inside else None

    def _search_tails(self, settings: Settings, restart: Restart) -> Solution:
        """Estimate the df with the rest, from the best of a few fixed df."""
        if (best := self._tails_from_pilot(settings)) is None:
            normal, start = self._walk_tails(settings, restart)
            if start is None:
                return with_limits(normal, np.array([NORMAL_LIMIT]))
            best = maximize(self, start, settings)
        if not self.large or restart == "never":
            return best
        # A large walk makes no restarts, so look for other maxima at the df that it found.
        params = best.point.params
        fixed = self.with_shape_fixed(self.likelihood.cdf_at(params))
        first = best._replace(point=best.point._replace(params=params[:-1]))
        if (other := improved(fixed, first, settings)) is first:
            return best
        return maximize(self, np.append(other.point.params, params[-1]), settings)
