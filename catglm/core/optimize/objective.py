"""What the solver climbs and the verdict judges. A penalty wraps it; an integral replaces it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.information import Information
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.search import Restart, global_maximum
from catglm.core.optimize.solver import Settings, Solution
from catglm.core.optimize.stepping import Constraints

# From this many rows, a fit to a sample is a cheap start, and information is worth recycling.
LARGE = 12_000


class Objective(ABC):
    """A function of working parameters, each of about unit size.

    Subclasses give `evaluate`, `starts` and `n_rows`. The other members have cautious defaults.
    """

    @abstractmethod
    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        """Return the value (-inf if infeasible), the score, and any information that is named."""

    @abstractmethod
    def starts(self, settings: Settings) -> list[Array]:
        """Return one or a few points to climb from."""

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of terms in the sum."""

    @property
    def unit(self) -> float:
        """The weight of a typical row, if below 1. It scales the tolerances."""
        return 1.0

    @property
    def large(self) -> bool:
        """Whether passes over the rows are what a fit's time goes on."""
        return self.n_rows >= LARGE

    @property
    def tolerance(self) -> float:
        """A decrement that leaves 8 good digits in the covariance, or 6 if large."""
        return min(1e-12 * self.n_rows, 1e-7) if self.large else 1e-16 * max(self.n_rows, 10)

    @property
    def coordinates(self) -> Coordinates:
        """The map to the public parameters."""
        return Coordinates()

    # The climb.

    @property
    def exact_curvature(self) -> bool:
        """Whether `evaluate` gives all the curvature. If not, secants add to it."""
        return True

    def constraints(self) -> Constraints | None:
        """Return new limits on where one climb may step."""
        return None

    # The search for the highest maximum.

    @property
    def concave(self) -> bool:
        """Whether every local maximum is known to be the global one."""
        return False

    @property
    def multimodal(self) -> bool:
        """Whether other maxima can exist even when a climb meets no negative curvature."""
        return False

    @property
    def floor(self) -> float:
        """A value that the maximum is known to reach."""
        return -np.inf

    def leads(self, best: Array) -> Iterator[Array]:
        """Yield starts where there is reason to expect a maximum other than `best`."""
        return iter(())

    def restarts(self, best: Array) -> Iterator[Array]:
        """Yield seeded starts at large, of which only the first few may be tried."""
        return iter(())

    def pilot(self, size: int) -> Objective | None:
        """Return the objective on about `size` typical rows, if they are few enough to help."""
        return None

    def sketch(self) -> Objective | None:
        """Return a far cheaper objective that has the same maxima, if there is one."""
        return None

    def is_spurious(self, params: Array) -> bool:
        """Tell whether a point is a spike, which a restart must not prefer to a maximum."""
        return False

    def limit(self, params: Array) -> Objective | None:
        """Return the objective in the leading parameters, if the others are at a proper limit."""
        return None

    def search(self, settings: Settings, restart: Restart) -> Solution:
        """Return the best solution that can be found."""
        return global_maximum(self, settings, restart)

    # The verdict.

    def loglike(self, point: Evaluation) -> float:
        """Return the log-likelihood, which is the value unless there is a penalty."""
        return point.value

    def curvature(self, params: Array, information: str) -> Information:
        """Return the "observed" or "expected" information that a covariance inverts."""
        matrix = self.evaluate(params, information).information
        assert matrix is not None
        return matrix

    @property
    def can_diverge(self) -> bool:
        """Whether the value can rise for ever."""
        return True

    @property
    def curved_ridges(self) -> bool:
        """Whether a ridge can bend, so that just beside it the observed information is not flat."""
        return False

    def separation(self, params: Array) -> Array | None:
        """Return an orthonormal basis (k, r) of what separation provably leaves undetermined."""
        return None


@dataclass(frozen=True, eq=False)
class Penalized(Objective):
    """An objective plus a term that keeps its maximum finite. Subclasses give `evaluate`."""

    inner: Objective

    def starts(self, settings: Settings) -> list[Array]:
        return self.inner.starts(settings)

    @property
    def n_rows(self) -> int:
        return self.inner.n_rows

    @property
    def unit(self) -> float:
        return self.inner.unit

    @property
    def coordinates(self) -> Coordinates:
        return self.inner.coordinates

    def constraints(self) -> Constraints | None:
        return self.inner.constraints()

    @property
    def concave(self) -> bool:
        return self.inner.concave

    @property
    def multimodal(self) -> bool:
        return self.inner.multimodal

    @property
    def floor(self) -> float:
        return self.inner.floor

    def leads(self, best: Array) -> Iterator[Array]:
        return self.inner.leads(best)

    def restarts(self, best: Array) -> Iterator[Array]:
        return self.inner.restarts(best)

    def pilot(self, size: int) -> Objective | None:
        inner = self.inner.pilot(size)
        return inner and replace(self, inner=inner)

    def sketch(self) -> Objective | None:
        inner = self.inner.sketch()
        return inner and replace(self, inner=inner)

    def loglike(self, point: Evaluation) -> float:
        return self.inner.evaluate(point.params).value

    def curvature(self, params: Array, information: str) -> Information:
        return self.inner.curvature(params, information)

    @property
    def can_diverge(self) -> bool:
        return False
