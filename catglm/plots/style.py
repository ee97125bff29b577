"""What all plots share: axes, colors, and labels that stay text."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from catglm.inference.effects.outcomes import written
from catglm.inference.protocol import Fit
from catglm.messages import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, then Paul Tol's muted one. Each is safe for color-blind readers.
DISTINCT = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"),
    *("#332288", "#999933", "#882255", "#BBBBBB", "#117733", "#DDCC77", "#AA4499", "#44AA99"),
)
_BESIDE_RAMP = ("#999999", "#D55E00", "#CC79A7", "#E69F00", "#000000")
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
MOST_NAMED = 15
_MOST_TICKS, _LETTERS_AN_INCH = 40, 10
_MOST_COLUMNS, _MOST_PANELS = 4, 36


def panels(
    ax: Any, count: int, height: float = 4.2, columns: int = _MOST_COLUMNS, shared: bool = True
) -> np.ndarray:
    """Return the given axes in a flat array, or a new grid of them with rows of this height."""
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(
                f"This plot has {count} panels, so ax needs that many, not {np.size(ax)}."
            )
        return np.ravel(ax)
    if count > _MOST_PANELS:
        raise ValueError(f"This plot would have {count:,} panels; the limit is {_MOST_PANELS}.")
    rows = -(-count // columns)
    columns = -(-count // rows)
    figure, grid = import_extra("matplotlib.pyplot", "plot").subplots(
        rows,
        columns,
        squeeze=False,
        sharey=shared,
        figsize=(max(7.5, 1.5 + 2.6 * columns), height * rows),
        layout="constrained",
    )
    for panel in grid.flat:
        panel.spines[["top", "right"]].set_visible(False)
    for spare in grid.flat[count:]:
        figure.delaxes(spare)
    return grid.ravel()[:count]


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    """Return the given axes, or new ones."""
    return panels(ax, 1, height)[0]


def key(ax: Axes, *entries: Any, title: str | None = None) -> None:
    """Put a legend beside the axes, if there is anything to name."""
    if entries or ax.get_legend_handles_labels()[0]:
        ax.legend(*entries, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1.01, 1))


def text(label: Any, width: int = 80) -> str:
    """Wrap a label, and keep it from being read as mathematics or hidden from the legend."""
    lines = (textwrap.fill(line, width) for line in written(label).splitlines())
    escaped = "\n".join(lines).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def label_levels(ax: Axes, levels: Any) -> None:
    """Name the positions 0, 1, ... along the x axis, slanted if the names would touch."""
    room = _LETTERS_AN_INCH * ax.bbox.width / ax.figure.dpi
    crowded = len(levels) * max(len(written(level)) for level in levels) > room
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    shown = range(0, len(levels), 1 + len(levels) // _MOST_TICKS)
    ax.set_xticks(shown, [text(levels[at], 30) for at in shown], **slant)


def colors(count: int, ordered: bool) -> list[Any]:
    """Return colors that run from dark to light if the categories are ordered."""
    if not ordered and count <= len(DISTINCT):
        return list(DISTINCT[:count])
    ramp = import_extra("matplotlib", "plot").colormaps["viridis"]
    return list(ramp(np.linspace(0, 0.85, count)))


def category_colors(fit: Fit, count: int) -> list[Any]:
    """Color `count` categories or bands. If only a node is ordered, it alone gets the ramp."""
    response = fit.specification.response
    if count != len(response.categories):
        return colors(count, response.has_order)
    ramped = np.full(len(response.categories), response.has_order)
    for node, part in fit.components.items():
        inside = fit.specification.members(node) >= 0
        if part.likelihood.ratio.ordinal and inside.sum() == len(part.equations) > max(
            2, ramped.sum()
        ):
            ramped = inside
    if not ramped.any():
        return colors(len(ramped), False)
    ramp, others = iter(colors(ramped.sum(), True)), itertools.cycle(_BESIDE_RAMP)
    return [next(ramp if ordered else others) for ordered in ramped]


def evenly(count: int, most: int) -> np.ndarray:
    """Return at most `most` of the positions up to `count`, the first and last among them."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def legend(
    ax: Axes, labels: Sequence[Any], palette: Sequence[Any], title: str, reverse: bool = False
) -> None:
    """Put a key beside the axes, thinned if there are many categories."""
    patch = import_extra("matplotlib.patches", "plot").Patch
    if not len(labels):
        return
    shown = evenly(len(labels), MOST_NAMED)[:: -1 if reverse else 1]
    handles = [patch(color=palette[i]) for i in shown]
    key(ax, handles, [text(labels[i], 20) for i in shown], title=text(title, 20))
