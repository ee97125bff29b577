"""When the solver stops."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

# While steps stay long, a small decrement may mean a flat ridge, so a stricter bound applies,
# unless the tolerance asks for a rough answer only.
SHORT_STEP = 1e-4
RIDGE_TOLERANCE = 1e-11
ROUGH_TOLERANCE = 1e-6
# A step is slow if it leaves more than this share of the decrement.
SLOW_RATE = 0.1
FIRST_RATE = 0.01
# The climb has stalled if this many steps gain less than this.
STALL_STEPS = 8
STALL_GAIN = 1e-7
# A decrement is rounding error below this, plus this share of the value, up to the cap.
NEGLIGIBLE, NEGLIGIBLE_SHARE, NEGLIGIBLE_CAP = 1e-9, 1e-12, 1e-4
# A decrement from which a gain would show in the printed log-likelihood.
VISIBLE = 1e-3


@dataclass
class Progress:
    """The record of a climb, and the rules that end it.

    The Newton decrement, score'step, is twice the gain that a step promises.

    Attributes
    ----------
    unit : float
        The weight of a typical row, which scales every bound.
    corners : bool
        Whether the maximum can be at a corner, where the decrement never vanishes.
    last_step : float
        A short step with a decrement below this is the last, and is taken on trust.
    slow : int
        How many steps in a row have been slow.
    """

    tol: float
    maxiter: int
    unit: float = 1.0
    corners: bool = False
    last_step: float = 0.0
    iterations: int = 0
    decrement: float = np.inf
    slow: int = 0
    short: bool = False
    rate: float = FIRST_RATE
    history: list[tuple[float, float]] = field(default_factory=list)

    def record(self, value: float, decrement: float, length: float) -> None:
        """Note the value at a point, and the decrement and length of the step from it."""
        previous, self.decrement = self.decrement, decrement
        self.rate = decrement / previous if 0 < previous < np.inf else FIRST_RATE
        self.slow = self.slow + 1 if decrement > SLOW_RATE * previous else 0
        self.short = length < SHORT_STEP
        self.iterations = len(self.history)
        self.history.append((value, decrement))

    @property
    def converged(self) -> bool:
        """Whether the decrement is within the tolerance."""
        if self.short and self.decrement < self.last_step * self.unit:
            return True
        trusted = self.short or self.tol > ROUGH_TOLERANCE
        return self.decrement < (self.tol if trusted else RIDGE_TOLERANCE) * self.unit

    @property
    def stalled(self) -> bool:
        """Whether many steps gained next to nothing, on a ridge or at the limit of precision."""
        if self.iterations <= STALL_STEPS:
            return False
        value, decrement = self.history[-1 - STALL_STEPS]
        closing_in = self.short and self.decrement <= decrement / 2
        return self.history[-1][0] - value < STALL_GAIN * self.unit and not closing_in

    @property
    def negligible(self) -> bool:
        """Whether a climb that can go no further has nothing left to gain."""
        noise = min(NEGLIGIBLE_SHARE * abs(self.history[-1][0]), NEGLIGIBLE_CAP)
        at_corner = self.corners and self.stalled and self.decrement < VISIBLE
        return self.decrement < NEGLIGIBLE * self.unit + noise or at_corner

    @property
    def finished(self) -> bool:
        """Whether to take no further step."""
        return self.converged or self.stalled or self.iterations >= self.maxiter

    @property
    def stationary(self) -> bool:
        """Whether a finished climb ended for want of anything to gain."""
        return self.converged or (self.stalled and self.negligible)

    @property
    def nearly_finished(self) -> bool:
        """Whether the next step is likely to be the last."""
        return (
            self.finished or self.decrement * self.rate <= max(self.tol, self.last_step) * self.unit
        )
