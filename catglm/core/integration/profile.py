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


@dataclass
class BoundedProfile(Profile):
    """A profile within [`lowest`, `highest`], of a fit whose dispersion may be at a limit."""

    lowest: float = -np.inf
    highest: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        self._known: dict[float, ProfilePoint] = {}
        assert isinstance(self.objective, MixedObjective)
        self._best = self._latest = off_limits(self.objective, self._best)
        if np.isfinite(self.lowest):
            unit = self.objective.coordinates.units(self._best)[self.index]
            at_limit = self.fit.at_limit[self.index]
            self.spread = (
                _SPREAD_AT_LIMIT * unit if at_limit else min(self.spread, max(unit, self.center))
            )

    def near(self, target: float) -> ProfilePoint:
        """Return the profile near `target`. Beyond an end it stays level."""
        assert isinstance(self.objective, MixedObjective)
        ends = self.center + (1 - _SHORT) * (np.array([self.lowest, self.highest]) - self.center)
        inside = float(np.clip(target, *ends))
        if inside not in self._known:
            self._latest = off_limits(self.objective, self._latest)
            self._known[inside] = super().near(inside)
        return self._known[inside] if inside == target else self._known[inside]._replace(slope=0.0)

    def limit(self, side: int, critical: float) -> float:
        if self.center == (self.highest if side > 0 else self.lowest):
            return self.center
        return float(np.clip(super().limit(side, critical), self.lowest, self.highest))
