"""What all plots share: axes, colors, and labels that stay text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from catglm.messages import import_extra

# Okabe and Ito's palette, which is safe for color-blind readers.
DISTINCT = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_MOST_LEGEND_ENTRIES = 15


def axes(ax: Any, height: float = 4.2) -> Any:
    """Return the given axes, or new ones."""
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plot").subplots(
            figsize=(7.5, height), layout="constrained"
        )[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any) -> str:
    """Keep a label from being read as mathematics, or hidden from the legend."""
    escaped = str(label).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colors(count: int, ordered: bool) -> list[Any]:
    """Return colors that run from dark to light if the categories are ordered."""
    if not ordered and count <= len(DISTINCT):
        return list(DISTINCT[:count])
    return list(
        import_extra("matplotlib", "plot").colormaps["viridis"](np.linspace(0, 0.85, count))
    )


def legend(
    ax: Any, labels: Sequence[Any], palette: Sequence[Any], title: str, reverse: bool = False
) -> None:
    """Put a key beside the axes, thinned if there are many categories."""
    patch = import_extra("matplotlib.patches", "plot").Patch
    shown = np.unique(np.linspace(0, len(labels) - 1, _MOST_LEGEND_ENTRIES).round().astype(int))[
        :: -1 if reverse else 1
    ]
    ax.legend(
        [patch(color=palette[i]) for i in shown],
        [text(labels[i]) for i in shown],
        title=text(title),
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
    )
