"""Plots of what a model says."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from catglm.inference.protocol import fit_of
from catglm.plots import data
from catglm.plots.style import (
    GUIDE,
    axes,
    category_colors,
    colors,
    label_levels,
    legend,
    panels,
    text,
)
from catglm.results.pooled import structure_of
from catglm.results.publication_rows import Results
from catglm.results.results import CatGLMResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More curves than this hide each other, so by default they are stacked.
_MOST_CURVES = 8
_MOST_BARS = 12
_PROBABILITIES = {
    "prob": "Probability",
    "cumulative": "Cumulative probability",
    "exceedance": "Probability of a higher value",
}
_QUANTITIES = _PROBABILITIES | {"mean": "Mean score"}


def _draw_curves(
    ax: Axes, table: pd.DataFrame, palette: list[Any], smooth: bool, stacked: bool
) -> None:
    """Draw one `curve` of a table in each color."""
    values, parts = table["value"].unique(), table.groupby("curve", sort=False)
    x = np.asarray(values, float) if smooth else np.arange(len(values))
    floor, shifts = np.zeros(len(x)), np.linspace(-0.3, 0.3, len(parts) + 2)[1:-1]
    # Numbers, such as visits, have an order that a line may follow.
    marks = "o-" if values.dtype.kind in "if" else "o"
    for (_, part), color, shift in zip(parts, palette, shifts):
        y, low, high = part[["estimate", "lower", "upper"]].to_numpy().T
        if stacked and smooth:
            ax.fill_between(x, floor, floor + y, facecolor=color, edgecolor="white", linewidth=0.5)
        elif stacked:
            ax.bar(x, y, 0.7, floor, color=color, edgecolor="white", linewidth=0.5)
        elif smooth:
            ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
            ax.plot(x, y, color=color, linewidth=2)
        else:
            ax.errorbar(x + shift, y, np.abs([y - low, high - y]), fmt=marks, color=color)
        floor = floor + y
    if not smooth:
        label_levels(ax, values)
    ax.margins(x=0 if smooth else 0.1)


def probabilities(
    fit: Results,
    variable: str,
    *,
    within: Any = None,
    stacked: bool | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw the probabilities against a variable, with confidence bands or stacked.

    Parameters
    ----------
    fit : CatGLMResults or PooledResults
    variable : str
    within : str or list of str, optional
        Give each subgroup a panel; or, for one quantity such as the mean, a curve.
    stacked : bool, optional
        By default, if there are more than 8 categories. A stack merges more than 15 into bands.
    ax : matplotlib.axes.Axes, or one for each panel, optional
    **options
        `values`, `at`, `which` and the like, as for `standardized`, and `alpha`. By default the
        other numbers are at their means, and factors are averaged over.

    Returns
    -------
    matplotlib.axes.Axes, or an array with one for each panel
    """
    which, inner = options.get("which", "prob"), structure_of(fit, "This takes a catglm fit.")
    response = inner.specification.response
    if stacked is None:
        stacked = which == "prob" and len(response.categories) > _MOST_CURVES
    if stacked and which != "prob":
        raise ValueError("Only which='prob' can be stacked.")
    table = data.probabilities(
        fit, variable, within=within, merged=stacked or which != "prob", **options
    )
    bars = stacked and table["value"].nunique() <= _MOST_BARS
    smooth = data.is_continuous(fit, variable) and not bars
    quantity, labels = _QUANTITIES.get(which, which), table["category"].unique()
    if len(labels) > 1:
        table = table.assign(curve=pd.factorize(table["category"])[0])
        title, palette = response.name, category_colors(inner, len(labels))
    else:
        quantity += "" if which == "mean" else f" ({labels[0]})"
        table, labels = table.assign(curve=table["group"], group=""), table["group"].unique()
        title, palette = "", colors(len(labels), False)
    parts = table.groupby("group", sort=False)
    grid = panels(ax, len(parts), 4.2 if len(parts) == 1 else 3.4)
    for panel, (group, part) in zip(grid, parts):
        _draw_curves(panel, part, palette, smooth, stacked)
        panel.set(xlabel=text(variable), ylabel=text(quantity, 40))
        panel.set_title(text(group, 28), fontsize="medium")
    for panel in grid:
        if which in _PROBABILITIES:
            panel.set_ylim(0, 1 if stacked else None)
        if ax is None and not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    if len(labels) > 1:
        rightmost = max(grid, key=lambda panel: round(panel.get_position().x0, 3))
        legend(rightmost, labels, palette, title, reverse=stacked)
    return grid[0] if len(grid) == 1 else grid


def latent(fit: CatGLMResults, new: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the latent density of a cumulative model, cut into categories by the thresholds.

    Parameters
    ----------
    fit : CatGLMResults
    new : DataFrame, optional
        The covariates of up to 12 densities. By default a low, a middle and a high fitted row.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = data.latent(fit, new)
    ax = axes(ax, 1.8 + 1.1 * table["row"].nunique())
    labels = table["category"].unique()
    palette = colors(len(labels), True)
    height = 1.35 * table["density"].max()
    for number, (_, row) in enumerate(table.groupby("row")):
        floor = -number * height
        for color, (_, part) in zip(palette, row.groupby("category", sort=False)):
            ax.fill_between(
                part["value"], floor, floor + part["density"], facecolor=color, linewidth=0
            )
        ax.vlines(
            row.groupby("category", sort=False)["value"].max()[:-1],
            floor,
            floor + 0.8 * height,
            **GUIDE,
        ).set_zorder(2)
        ax.text(
            0,
            floor + 0.83 * height,
            text(row["label"].iloc[0]),
            transform=ax.get_yaxis_transform(),
            fontsize="small",
        )
    ax.set(
        xlabel="Latent variable (dashed: thresholds)",
        yticks=[],
        ylim=(None, height) if len(table) else None,
    )
    ax.spines["left"].set_visible(False)
    legend(ax, labels, palette, fit_of(fit).specification.response.name)
    return ax
