"""Plots of estimates that are shrunk: the groups' random effects, and slopes under a penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from catglm.messages import import_extra
from catglm.plots import data
from catglm.plots.style import DISTINCT, GUIDE, evenly, key, panels, text
from catglm.results.results import CatGLMResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_GROUPS = 40
# Past this many groups the bars would merge, so groups are drawn evenly through the ranks.
_MOST_DRAWN_GROUPS = 1000
_MOST_NAMED_SLOPES = 8


def random_effects(fit: CatGLMResults, *, alpha: float = 0.05, ax: Any = None) -> Any:
    """Draw each group's effect with its interval, in order: a caterpillar plot.

    Parameters
    ----------
    fit : CatGLMResults
        A fit with random effects.
    alpha : float
        One minus the coverage.
    ax : matplotlib.axes.Axes, or one for each effect, optional

    Returns
    -------
    matplotlib.axes.Axes, or an array with one for each effect
    """
    parts = list(data.random_effects(fit, alpha=alpha).groupby(["factor", "effect"], sort=False))
    named = max((len(part) for _, part in parts if len(part) <= _MOST_NAMED_GROUPS), default=0)
    grid = panels(ax, len(parts), max(3.6, 1.2 + 0.17 * named), shared=False)
    for panel, ((factor, effect), part) in zip(grid, parts):
        ranks = evenly(len(part), _MOST_DRAWN_GROUPS)
        shown, few = part.iloc[ranks], len(part) <= _MOST_NAMED_GROUPS
        width = float(np.clip(120 / len(shown), 0.3, 1.5))
        panel.hlines(ranks + 1, shown["lower"], shown["upper"], DISTINCT[4], linewidth=width)
        panel.plot(
            shown["estimate"], ranks + 1, "o", color=DISTINCT[0], markersize=4 if few else 1.5
        )
        panel.axvline(0, **GUIDE)
        panel.set_xlabel(text(f"{effect}, with {100 * (1 - alpha):g}% interval", 36))
        panel.set_ylabel(text(factor if few else f"Rank of {factor}"))
        if few:
            panel.set_yticks(ranks + 1, [text(group) for group in shown["group"]], size="small")
    return grid[0] if len(grid) == 1 else grid


def _draw_slopes(ax: Axes, path: Any) -> None:
    slopes = data.penalty_path(path)
    named, rest = slopes.columns[:_MOST_NAMED_SLOPES], slopes.iloc[:, _MOST_NAMED_SLOPES:]
    curves = np.stack(np.broadcast_arrays(slopes.index.to_numpy(), rest.to_numpy().T), axis=-1)
    lines = import_extra("matplotlib.collections", "plot").LineCollection
    ax.add_collection(lines(curves, colors="0.75", linewidths=0.6, zorder=1))
    for name, color in zip(named, DISTINCT):
        ax.plot(slopes.index, slopes[name], color=color, label=text(name, 24))
    ax.set_ylabel("Slope per standard deviation")


def penalty_path(path: Any, *, ax: Any = None) -> Any:
    """Draw the slopes against the penalty's strength, and under them any cross-validated score.

    Parameters
    ----------
    path : PenaltyPath
        What `catglm.penalty_path` returned.
    ax : matplotlib.axes.Axes, or two of them, optional
        One axes gets the slopes alone.

    Returns
    -------
    matplotlib.axes.Axes, or an array of two
    """
    scored = path.cv is not None and (ax is None or np.size(ax) > 1)
    grid = panels(ax, 1 + scored, 3.2 if scored else 4.2, columns=1, shared=False)
    _draw_slopes(grid[0], path)
    if scored:
        cv = path.cv[np.isfinite(path.cv["score"])]
        grid[1].errorbar(
            cv.index,
            cv["score"],
            cv["se"],
            fmt="o-",
            color=DISTINCT[0],
            markersize=3,
            ecolor="0.75",
        )
        grid[1].set_ylabel("Held-out log score, with its error")
        grid[1].sharex(grid[0])
    marks = {"best score": (path.alpha_min, "--"), "one error from it": (path.alpha_1se, ":")}
    for panel in grid:
        for label, (alpha, style) in marks.items() if path.cv is not None else ():
            panel.axvline(alpha, color="0.3", linewidth=1, linestyle=style, label=label)
    grid[0].set_xscale("log", nonpositive="mask")
    grid[-1].set_xlabel("alpha, the strength of the penalty")
    key(grid[0])
    return grid if scored else grid[0]
