"""The penalties, by name."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from catglm.core.penalties.jeffreys import Jeffreys
from catglm.core.penalties.shrinkage import FORMS, Shrinkage
from catglm.messages import as_list, check_choice

PENALTY_KEYWORDS = tuple(option.name for option in fields(Shrinkage))
# scikit-learn's names.
SYNONYMS = {"l1": "lasso", "l2": "ridge"}

AnyPenalty = Jeffreys | Shrinkage


def resolve_penalty(**keywords: Any) -> AnyPenalty | None:
    """Turn a user's `PENALTY_KEYWORDS` into a penalty.

    A stated `penalty` that has no use for the others ignores them, as at a node that inherits them.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    if "penalty" not in keywords and (stray := given.keys() - {"seed"}):
        raise ValueError(f"{min(stray)} needs a penalty. Pass penalty='lasso' or 'ridge' too.")
    name = given.pop("penalty", None)
    check_choice("penalty", name, (None, *FORMS, "jeffreys", *SYNONYMS))
    if name in (None, "jeffreys"):
        return Jeffreys() if name else None
    given["unpenalized"] = tuple(as_list(given.get("unpenalized", ())))
    shrinkage = Shrinkage(SYNONYMS.get(name, name), **given)
    return None if shrinkage.alpha == 0 else shrinkage
