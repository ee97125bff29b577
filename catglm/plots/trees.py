"""The drawing of a fitted tree, laid out so that no two boxes touch."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.plots import data
from catglm.plots.style import DISTINCT, axes, text
from catglm.results.results import CatGLMResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FONT_SIZE = 9.0
_BOX_WIDTH, _MOST_LINES = 32, 3
# The layout is in points at that font size.
_ROW_GAP, _COLUMN_GAP = 18.0, 34.0
_POINTS_PER_INCH = 72
_BOX = {"boxstyle": "round", "facecolor": "white", "edgecolor": DISTINCT[0]}


def _caption(vertex: pd.Series) -> str:
    if pd.isna(vertex["model"]):
        return text(f"{vertex['label']} (n = {vertex['size']:,.0f})", _BOX_WIDTH)
    facts = (
        f"{vertex['label']}, n = {vertex['size']:,.0f}",
        vertex["members"],
        vertex["model"],
        vertex["terms"],
    )
    lines = (textwrap.fill(f, _BOX_WIDTH, max_lines=_MOST_LINES, placeholder=" ...") for f in facts)
    return text("\n".join(lines))


def _centers(parents: Array, heights: Array) -> tuple[Array, float]:
    """Give each subtree a band that holds its own box and its children's bands."""
    below = np.zeros(len(parents))
    for vertex in range(len(parents) - 1, 0, -1):
        below[parents[vertex]] += max(heights[vertex], below[vertex])
    bands = np.maximum(heights, below)
    tops, filled = np.zeros(len(parents)), (bands - below) / 2
    for vertex, parent in enumerate(parents[1:], start=1):
        tops[vertex] = tops[parent] + filled[parent]
        filled[parent] += bands[vertex]
    return tops + bands / 2, bands[0]


def tree(fit: CatGLMResults, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted tree, with each node's size, members, (ratio, cdf, design) and terms.

    Parameters
    ----------
    fit : CatGLMResults
    ax : matplotlib.axes.Axes, optional
        New axes are as large as the tree needs. On given ones, the text shrinks to fit.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = data.tree(fit)
    fresh, ax = ax is None, axes(ax)
    boxes = [
        ax.text(0, 0, _caption(row), va="center", fontsize=_FONT_SIZE, in_layout=False)
        for _, row in table.iterrows()
    ]
    to_points = _POINTS_PER_INCH / ax.figure.dpi
    widths, heights = np.array([box.get_window_extent().size for box in boxes]).T * to_points
    depths, parents = table["depth"].to_numpy(), table["parent"].to_numpy()
    inner = table["model"].notna().to_numpy()
    y, height = _centers(parents, heights + np.where(inner, _ROW_GAP, _ROW_GAP / 2))
    edges = np.cumsum([0.0, *pd.Series(widths).groupby(depths).max() + _COLUMN_GAP])
    x, width = edges[depths], edges[-1]
    if fresh:
        ax.figure.set(
            layout_engine="none", size_inches=np.array([width, height]) / _POINTS_PER_INCH
        )
        ax.set_position((0, 0, 1, 1))
    shrink = min(1.0, *(np.array(ax.get_window_extent().size) * to_points / (width, height)))
    for vertex, (box, parent) in enumerate(zip(boxes, parents)):
        box.set(position=(x[vertex], y[vertex]), fontsize=_FONT_SIZE * shrink)
        if inner[vertex]:
            box.set_bbox(_BOX)
        if parent >= 0:
            elbow, end = x[vertex] - _COLUMN_GAP / 2, x[vertex] - (0 if inner[vertex] else 3)
            path = [x[parent], elbow, elbow, end], y[[parent, parent, vertex, vertex]]
            ax.plot(*path, color="0.5", linewidth=1)
    ax.set(xlim=(-_COLUMN_GAP / 2, width - _COLUMN_GAP / 2), ylim=(height, 0))
    ax.set_axis_off()
    return ax
