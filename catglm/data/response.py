"""The response's categories and their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from catglm import limits
from catglm.data.columns import match_labels
from catglm.data.labels import missing_marks, warn_of_lookalikes
from catglm.data.levels import SeenValues, merge_levels
from catglm.messages import DataWarning, listing, warn


@dataclass(frozen=True)
class Response:
    """A response and its observed categories.

    Attributes
    ----------
    kind : str
        "ordered" or "nominal" if the data say so, else "numbers" or "counts"; "tree" for
        nominal labels that a tree arranges.
    has_order : bool
        Whether the order of `categories` is the user's, and not just alphabetical.
    empty : tuple
        Declared categories that have no rows.
    """

    name: str
    categories: tuple[Any, ...]
    kind: str
    has_order: bool = True
    empty: tuple[Any, ...] = ()

    @classmethod
    def learn(
        cls, name: str, seen_values: list[SeenValues], categories: Any, kind: str | None
    ) -> Response:
        """Settle the categories from what each part of the data shows, and what the user says."""
        present, declared = merge_levels(seen_values)
        if kind is None:
            numbers = all(isinstance(c, int | float) and not isinstance(c, bool) for c in present)
            kind = "numbers" if numbers and declared is None else "nominal"
        if kind == "numbers" and not np.isfinite(np.array(present, float)).all():
            raise ValueError(f"The response {name} has infinite values. Recode or drop those rows.")
        if len(present) > limits.CATEGORIES:
            raise ValueError(
                f"The response {name} has {len(present):,} different values; the limit is "
                f"{limits.CATEGORIES:,}. Is it continuous? Round or group it."
            )
        has_order = kind != "nominal" or categories is not None
        if categories is not None:
            declared = _checked_categories(name, categories, present)
        elif kind in ("nominal", "ordered"):
            warn_of_lookalikes(f"The response {name}", present, declared is not None)
            if marks := [mark for mark in missing_marks(present) if str(mark).strip()]:
                warn(
                    f"The response {name} holds numbers beside {listing(marks)}, which is treated "
                    "as a category. If it means missing, replace it by None.",
                    DataWarning,
                )
        empty: tuple[Any, ...] = ()
        if declared is not None:
            seen = set(match_labels(present, declared).tolist())
            present = [category for i, category in enumerate(declared) if i in seen]
            empty = tuple(category for i, category in enumerate(declared) if i not in seen)
        if len(present) < 2:
            raise ValueError(
                f"The response {name} has only the category {present[0]!r} in the rows used. A "
                "model needs at least two."
            )
        if empty:
            warn(
                f"The response {name} is never {listing(empty)}, so the model leaves that out.",
                DataWarning,
            )
        return cls(name, tuple(present), kind, has_order, empty)

    def default_ratio(self) -> str:
        """Return the ratio that the response's type implies."""
        if self.kind in ("numbers", "counts"):
            raise ValueError(
                f"The response {self.name} is given as {self.kind}, which do not say whether its "
                "categories are ordered. Pass ratio='cumulative', 'adjacent' or 'sequential' if "
                "they are, or ratio='reference' if not."
            )
        return "cumulative" if self.kind == "ordered" else "reference"

    def require_order(self, purpose: str) -> None:
        """Raise a ValueError unless the categories have a stated order."""
        if self.has_order or len(self.categories) <= 2:
            return
        if self.kind == "tree":
            raise ValueError(
                f"{purpose} needs the order of all {self.name}'s categories. If only some are "
                "ordered, use their node, fit.nodes[name]. If all are, pass categories=[...]."
            )
        raise ValueError(
            f"{purpose} needs the order of {self.name}'s categories, and alphabetical order is "
            f"seldom right. Pass categories=[...] with {listing(self.categories, 20)} from "
            "lowest to highest, or use an ordered Categorical."
        )


def _checked_categories(name: str, categories: Any, present: Sequence[Any]) -> tuple[Any, ...]:
    if isinstance(categories, str | set | frozenset) or not hasattr(categories, "__iter__"):
        raise ValueError(f"categories must be a list, in order, not {categories!r}.")
    declared = tuple(c.item() if isinstance(c, np.generic) else c for c in categories)
    if len(set(declared)) < len(declared):
        repeated = dict.fromkeys(c for c in declared if declared.count(c) > 1)
        raise ValueError(f"categories lists {listing(repeated)} more than once.")
    if unknown := [c for c, at in zip(present, match_labels(present, declared)) if at < 0]:
        raise ValueError(
            f"The response {name} has the values {listing(unknown)}, which are not in categories "
            f"({listing(declared)}). Add them, or recode or drop those rows."
        )
    return declared
