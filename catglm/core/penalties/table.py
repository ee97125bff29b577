"""The penalties, by name."""

from __future__ import annotations

from catglm.core.penalties.jeffreys import Jeffreys
from catglm.core.penalties.penalty import Penalty
from catglm.messages import check_choice

PENALTY_KEYWORDS = ("penalty",)


def resolve_penalty(penalty: str | None = None) -> Penalty | None:
    """Turn a user's `PENALTY_KEYWORDS` into a penalty."""
    check_choice("penalty", penalty, (None, "jeffreys"))
    return None if penalty is None else Jeffreys()
