"""What every penalty offers."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol


class Penalty(Protocol):
    """A rule that pulls the estimates away from the maximum of the likelihood."""

    # Whether the estimates have valid standard errors.
    has_errors: ClassVar[bool]

    def keywords(self) -> dict[str, Any]:
        """Return the options of `catglm` that give this penalty."""
