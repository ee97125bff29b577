"""What every penalty offers."""

from __future__ import annotations

from typing import Any, Protocol

from catglm.core import Array
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.search import Restart
from catglm.core.optimize.solver import Settings
from catglm.core.optimize.verdict import Estimate


class Penalty(Protocol):
    """A rule that pulls the estimates away from the maximum of the likelihood."""

    def keywords(self) -> dict[str, Any]:
        """Return the options of `catglm` that give this penalty."""

    def estimate(
        self,
        objective: RowObjective,
        settings: Settings,
        start: Array | None,
        information: str,
        restart: Restart,
    ) -> Estimate:
        """Do what `verdict.estimate` does, with the penalty."""
