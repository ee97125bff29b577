"""Plots that check a model, or compare several."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from catglm.inference.diagnostics.cells import quantile_groups
from catglm.inference.hypotheses.wald import critical_value
from catglm.inference.protocol import fit_of
from catglm.plots import data
from catglm.plots.style import (
    DISTINCT,
    GUIDE,
    axes,
    category_colors,
    key,
    label_levels,
    legend,
    text,
)
from catglm.results.results import CatGLMResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 5000


def profile(fit: CatGLMResults, name: str, *, ax: Axes | None = None) -> Axes:
    """Draw a parameter's profile likelihood beside the Wald approximation.

    Parameters
    ----------
    fit : CatGLMResults
    name : str
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = data.profile(fit, name), axes(ax)
    ax.plot(table["value"], table["statistic"], color=DISTINCT[0], linewidth=2, label="profile")
    ax.plot(
        table["value"], table["wald"], color=DISTINCT[1], linestyle=":", linewidth=2, label="Wald"
    )
    ax.axhline(critical_value(0.05) ** 2, **GUIDE, label="95% limit")
    ax.set(xlabel=text(name), ylabel="Likelihood ratio statistic", ylim=(0, 7))
    key(ax)
    return ax


def calibration(
    fit: CatGLMResults, new: Any = None, *, bins: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each category's observed share against its predicted probability.

    Parameters
    ----------
    fit : CatGLMResults
    new : DataFrame, optional
        Data with the response; by default the fitted rows.
    bins : int, optional
        By default between 3 and 10, by the size of the data.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = data.calibration(fit, new, bins=bins)
    ax = axes(ax)
    response = fit_of(fit).specification.response
    labels = table["category"].unique()
    palette = category_colors(fit_of(fit), len(labels))
    for color, (_, part) in zip(palette, table.groupby("category", sort=False)):
        ax.plot(part["predicted"], part["observed"], "o-", color=color, markersize=4)
    ax.axline((0, 0), slope=1, **GUIDE)
    ax.set(xlabel="Predicted probability", ylabel="Observed share")
    legend(ax, labels, palette, response.name)
    return ax


def residuals(
    fit: CatGLMResults, variable: Any = None, *, seed: Any = 0, ax: Axes | None = None
) -> Axes:
    """Draw surrogate residuals against a variable, or against their quantiles under the model.

    Parameters
    ----------
    fit : CatGLMResults
    variable : str or vector, optional
        A variable of the model, or the values of any other. A trend in the medians suggests a
        missing term. Without a variable, a bend suggests another cdf.
    seed : int or numpy.random.Generator
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = data.residuals(fit, variable, seed=seed)
    ax = axes(ax)
    values, jitter = table["value"], 0.0
    if values.dtype.kind not in "if":
        values, labels = pd.factorize(values, sort=True)
        jitter = 0.15
        label_levels(ax, labels)
    x = np.asarray(values, float)
    y = table["residual"].to_numpy()
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(x))[:_MOST_POINTS]
    ax.scatter(
        x[shown] + jitter * rng.uniform(-1, 1, len(shown)),
        y[shown],
        10,
        DISTINCT[0],
        alpha=min(0.7, 15 / len(shown) ** 0.5),
        linewidths=0,
    )
    if variable is None:
        ax.axline((0, 0), slope=1, **GUIDE)
    else:
        groups = (
            x if jitter else quantile_groups(x, np.ones(len(x)), int(np.clip(len(x) // 30, 3, 12)))
        )
        medians = pd.DataFrame({"x": x, "y": y}).groupby(groups).median()
        ax.plot(medians["x"], medians["y"], "o-", color=DISTINCT[5], label="median")
        ax.axhline(np.median(y), **GUIDE)
        key(ax)
    name = variable if isinstance(variable, str) else getattr(variable, "name", None) or "value"
    ax.set(
        xlabel="Quantile under the model" if variable is None else text(name),
        ylabel="Surrogate residual",
    )
    return ax


def comparison(table: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw how far the leading models of `compare` are from the best.

    Parameters
    ----------
    table : DataFrame
        What `compare` returned.
    top : int
        How many models to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    shown = data.comparison(table, top=top)
    ax = axes(ax, 1.2 + 0.24 * len(shown))
    y = np.arange(len(shown))
    ax.hlines(y, 0, shown["delta"], color="0.8")
    ax.plot(shown["delta"], y, "o", color=DISTINCT[0])
    ax.set_yticks(y, [text(label) for label in shown.index])
    ax.set(
        xlabel=(
            f"{getattr(table, 'criterion', 'criterion').upper()} above the best (lower is better)"
        ),
        ylim=(len(shown), -1),
    )
    return ax
