"""The profile likelihood of a parameter whose range has ends that the data may allow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from catglm.core.integration.fitting import off_limits
from catglm.core.integration.objective import MixedObjective
from catglm.core.optimize.profile import Profile, ProfilePoint

# The spring aims past its target, so a target stays this share of the way short of an end.
_SHORT = 2e-3
_SPREAD_AT_LIMIT = 0.2
# An end further than this many Wald margins is not worth trying first.
_REACH = 3.0


@dataclass
class BoundedProfile(Profile):
    """A profile within [`lowest`, `highest`], of a fit whose dispersion may be at a limit."""

    lowest: float = -np.inf
    highest: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        assert isinstance(self.objective, MixedObjective)
        self._best = self._latest = off_limits(self.objective, self._best)
        if np.isfinite(self.lowest):
            unit = self.objective.coordinates.units(self._best)[self.index]
            at_limit = self.fit.at_limit[self.index]
            self.spread = (
                _SPREAD_AT_LIMIT * unit if at_limit else min(self.spread, max(unit, self.center))
            )

    def near(self, target: float) -> ProfilePoint:
        assert isinstance(self.objective, MixedObjective)
        self._latest = off_limits(self.objective, self._latest)
        ends = self.center + (1 - _SHORT) * (np.array([self.lowest, self.highest]) - self.center)
        return super().near(float(np.clip(target, *ends)))

    def limit(self, side: int, critical: float) -> float:
        end = self.highest if side > 0 else self.lowest
        within_reach = abs(end - self.center) < _REACH * critical * self.spread
        if end == self.center or (within_reach and self.near(end).root < critical):
            return end
        return float(np.clip(super().limit(side, critical), self.lowest, self.highest))
