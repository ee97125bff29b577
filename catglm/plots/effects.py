"""Plots of what a model says."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from catglm.inference.effects.scenarios import describe_variable, fitted_population
from catglm.inference.parameters import marked, qualified
from catglm.inference.protocol import fit_of
from catglm.plots import data
from catglm.plots.style import (
    DISTINCT,
    GUIDE,
    axes,
    category_colors,
    colors,
    label_levels,
    legend,
    text,
)


def probabilities(
    fit: Any, variable: str, *, stacked: bool = False, ax: Any = None, **options: Any
) -> Any:
    """Draw the probabilities against a variable, with confidence bands or stacked.

    Parameters
    ----------
    fit : CatGLMResults
    variable : str
    stacked : bool
    ax : matplotlib.axes.Axes, optional
    **options
        `values`, `at`, `which` and `alpha`, as for `standardized`. By default the other numbers
        are at their means, and factors are averaged over.

    Returns
    -------
    matplotlib.axes.Axes
    """
    which = options.get("which", "prob")
    response = fit_of(fit).specification.response
    if stacked and which != "prob":
        raise ValueError("Only which='prob' can be stacked.")
    table = data.probabilities(fit, variable, **options)
    ax = axes(ax)
    values = table["value"].unique()
    labels = list(table["category"].unique())
    estimate, lower, upper = (
        table[name].to_numpy().reshape(len(values), -1).T for name in ("estimate", "lower", "upper")
    )
    palette = DISTINCT[:1] if which == "mean" else category_colors(fit)
    smooth = describe_variable(
        fit_of(fit), fitted_population(fit_of(fit), "This plot"), variable
    ).continuous
    x = np.asarray(values, float) if smooth else np.arange(len(values))
    floors = np.cumsum(estimate, axis=0) - estimate
    shifts = np.linspace(-0.3, 0.3, len(labels) + 2)[1:-1]
    for color, y, low, high, floor, shift in zip(palette, estimate, lower, upper, floors, shifts):
        if stacked and smooth:
            ax.fill_between(x, floor, floor + y, facecolor=color, edgecolor="white", linewidth=0.5)
        elif stacked:
            ax.bar(x, y, 0.7, floor, color=color, edgecolor="white", linewidth=0.5)
        elif smooth:
            ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
            ax.plot(x, y, color=color, linewidth=2)
        else:
            ax.errorbar(x + shift, y, [y - low, high - y], fmt="o", color=color)
    if not smooth:
        label_levels(ax, values)
    ax.margins(x=0 if smooth else 0.1)
    ax.set(
        xlabel=text(variable),
        ylabel={
            "prob": "Probability",
            "cumulative": "Cumulative probability",
            "mean": "Mean score",
        }[which],
    )
    if which != "mean":
        ax.set_ylim(0, 1 if stacked else None)
        legend(ax, labels, palette, response.name, reverse=stacked)
    return ax


def coefficients(fit: Any, *, alpha: float = 0.05, ax: Any = None) -> Any:
    """Draw each slope with its interval; a local effect has one for each cut.

    Parameters
    ----------
    fit : CatGLMResults
    alpha : float
        One minus the coverage.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = data.coefficients(fit, alpha=alpha)
    ax = axes(ax, 1.6 + 0.3 * len(table))
    local = table["effect"] == "local"
    labels = list(table["category"][local].unique())
    ordinal = any(part.likelihood.ratio.ordinal for part in fit_of(fit).components.values())
    palette = colors(len(labels), ordinal or fit_of(fit).specification.response.has_order)
    names = [
        qualified(node, marked(effect, column))
        for node, effect, column in zip(table["node"], table["effect"], table["column"])
    ]
    # Half a row of space sets each column's coefficients apart from the next column's.
    positions = pd.Series(np.arange(len(table)) + 0.8 * pd.factorize(np.array(names))[0], names)
    for y, row in zip(positions, table.itertuples()):
        color = palette[labels.index(row.category)] if row.effect == "local" else "black"
        if np.isnan(row.lower):
            style = {"va": "center", "ha": "center", "fontsize": "small", "color": color}
            ax.text(0.5, y, "no finite estimate", transform=ax.get_yaxis_transform(), **style)
        else:
            ax.errorbar(
                row.estimate,
                y,
                xerr=row.upper - row.estimate,
                fmt="o" if row.effect == "local" else "s",
                color=color,
            )
    ticks = positions.groupby(level=0, sort=False).mean()
    ax.set_yticks(ticks, [text(name, 30) for name in ticks.index])
    ax.set(
        xlabel=f"Coefficient, with {100 * (1 - alpha):g}% interval",
        ylim=(positions.to_numpy().max(initial=0) + 1, -1),
    )
    ax.axvline(0, **GUIDE)
    if labels:
        legend(ax, labels, palette, "Equation")
    return ax


def latent(fit: Any, new: Any = None, *, ax: Any = None) -> Any:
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
    palette = colors(len(fit.equations), True)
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
            **GUIDE | {"zorder": 2},
        )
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
    legend(ax, fit.equations, palette, fit_of(fit).specification.response.name)
    return ax
