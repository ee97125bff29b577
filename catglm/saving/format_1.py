"""Bring the state of a format-1 file up to format 2."""

from __future__ import annotations

from catglm.formula.coding import Coding
from catglm.saving.values import State


def upgrade(kind: str, model: State, fit: State | None) -> None:
    """Change the state of a model, and of its fit, in place."""
    for factor in model["shared"]["factors"]:
        factor["codings"] = {
            full: vars(Coding.of_matrix(*coding)) for full, coding in factor["codings"].items()
        }
    if kind == "tree":
        model["node_kinds"] = dict.fromkeys(model["nodes"], "flat")
