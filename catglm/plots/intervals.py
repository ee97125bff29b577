"""Estimates with their intervals, one to a row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.messages import import_extra
from catglm.plots import data
from catglm.plots.style import GUIDE, axes, colors, evenly, text
from catglm.results.publication import interval_cells, measure_title, row_order
from catglm.results.publication_rows import COEFFICIENT, REFERENCE, Fits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Past this many, the effects with the smallest p-values are drawn.
_MOST_ROWS = 50
# Past this many, estimates lie close together and their numbers are not printed.
_MOST_PRINTED = 45
_MOST_SERIES_NAMED, _MOST_HUES = 12, 7
_ROW_INCHES, _LEGEND_LETTERS = 0.24, 70
# The ticks in each decade, for an axis that spans more decades than the key.
_LOG_TICKS = {2.5: (1,), 1.2: (1, 2, 5), 0.45: (1, 1.5, 2, 3, 5, 7)}


def _leading(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of the strongest effects, if there are too many to draw."""
    null = 0.0 if (rows["measure"] == COEFFICIENT).all() else 1.0
    strength = rows["pvalue"].fillna(1 + 1 / (1 + (rows["estimate"] - null).abs()))
    best = strength.groupby([rows["variable"], rows["level"]], sort=False).min()
    kept = best.nsmallest(_MOST_ROWS).index
    baselines = (rows["kind"] == REFERENCE) & rows["variable"].isin(kept.get_level_values(0))
    return rows[baselines | pd.MultiIndex.from_frame(rows[["variable", "level"]]).isin(kept)]


def _layout(rows: pd.DataFrame, step: float) -> tuple[Array, list[tuple[float, str, bool]], float]:
    """Return each row's height on the page; each label's, with whether it heads others; the end."""
    members = rows.groupby(["variable", "level"], sort=False).indices
    order = row_order(list(zip(rows["variable"], rows["level"])))
    sizes = pd.Series([variable for variable, _ in order]).value_counts()
    y, labels, top, headed = np.empty(len(rows)), [], 0.0, None
    for variable, level in order:
        if sizes[variable] > 1 and variable != headed:
            labels.append((top, variable, True))
            top, headed = top + 1, variable
        at = members[variable, level]
        y[at] = top + step * np.arange(len(at))
        alone = sizes[variable] == 1
        label = ", ".join(filter(None, [variable, level])) if alone else level
        labels.append((y[at].mean(), label, alone))
        top = y[at[-1]] + 1 + 0.3 * (len(at) > 1)
    return y, labels, top


def _log_axis(ax: Axes) -> None:
    ticker = import_extra("matplotlib.ticker", "plot")
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = next((steps for least, steps in _LOG_TICKS.items() if decades > least), None)
    locator = ticker.LogLocator(subs=steps) if steps else ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    ax.xaxis.set(major_locator=locator, major_formatter="{x:g}", minor_locator=ticker.NullLocator())


def _series(rows: pd.DataFrame) -> pd.Series:
    """Name each row's color by what tells it from the others: its model, its comparison or both."""
    varying = [name for name in ("model", "comparison") if rows[name].nunique() > 1]
    return rows[varying or ["comparison"]].agg(": ".join, axis=1).where(rows["kind"] != REFERENCE)


def _draw_marks(ax: Axes, rows: pd.DataFrame, names: list[str], size: float) -> None:
    palette = colors(len(names), len(names) > _MOST_HUES)
    named = evenly(len(names), _MOST_SERIES_NAMED)
    for number, (name, color) in enumerate(zip(names, palette)):
        own, label = rows[rows["series"] == name], text(name, 60) if number in named else None
        ax.hlines(own["y"], own["lower"], own["upper"], color)
        ax.plot(own["estimate"], own["y"], "s", color=color, markersize=size, label=label)
    baselines = rows[rows["kind"] == REFERENCE]
    ax.plot(baselines["estimate"], baselines["y"], "s", color="0.4", mfc="white", markersize=5)


def _label_rows(ax: Axes, labels: list[tuple[float, str, bool]], printed: pd.DataFrame) -> None:
    """Write the labels on the left, and some rows' numbers on the right."""
    ax.set_yticks([at for at, *_ in labels], [text(label, 44) for _, label, _ in labels])
    for tick, (*_, heads) in zip(ax.get_yticklabels(), labels):
        tick.set(fontweight="bold" if heads else "normal", fontsize="small")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for y, cell in zip(printed["y"], interval_cells(printed)):
        ax.text(1.02, y, cell, transform=ax.get_yaxis_transform(), va="center", fontsize="small")


def _draw(everything: pd.DataFrame, alpha: float, ax: Axes | None) -> Axes:
    if everything.empty:
        raise ValueError("This model has only intercepts, so there is no effect to draw.")
    rows, title = _leading(everything), [measure_title(everything, alpha)]
    if rows["comparison"].nunique() == 1:
        title.append(rows["comparison"].iloc[0])
    if len(rows) < len(everything):
        title.append(f"the {_MOST_ROWS} strongest effects")
    # A reference level is the same in every series, so it is drawn once.
    rows = rows[(rows["kind"] != REFERENCE) | ~rows.duplicated(["variable", "level"])]
    series, roomy = _series(rows), len(rows) <= _MOST_PRINTED
    names = list(series.dropna().unique())
    y, labels, end = _layout(rows, 0.75 if roomy else min(0.3, 6 / len(names)))
    rows = rows.assign(series=series, y=y)
    across = max(1, _LEGEND_LETTERS // (8 + max(map(len, names))))
    key_lines = min(len(names), _MOST_SERIES_NAMED) / across if len(names) > 1 else 0
    ax = axes(ax, 1.3 + _ROW_INCHES * (end + key_lines))
    _draw_marks(ax, rows, names, 5 if roomy else 3)
    _label_rows(ax, labels, rows[roomy | rows["estimate"].isna()])
    ratios = (rows["measure"] != COEFFICIENT).all()
    ax.axvline(float(ratios), **GUIDE)
    if ratios:
        _log_axis(ax)
    ax.set(xlabel=text("\n".join(title), 56), ylim=(end - 0.3, -0.7))
    if key_lines:
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small", ncols=across
        )
    return ax


def forest(
    fits: Fits,
    variable: Any = None,
    *,
    labels: Mapping[Any, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw odds or hazard ratios with their intervals, on a log scale.

    Parameters
    ----------
    fits, labels
        As for `publication_table`.
    variable : str or list of str, optional
        Draw these variables' ratios, through their interactions and splines.
    alpha : float
        One minus the coverage.
    ax : matplotlib.axes.Axes, optional
    **options
        `within`, `values`, `at`, `contrast` and `adjust`, as for `odds_ratios`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    rows = data.forest(fits, variable, labels=labels, alpha=alpha, **options)
    return _draw(rows, alpha, ax)


def coefficients(
    fit: Fits,
    *,
    labels: Mapping[Any, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw each slope with its interval; a local effect has one for each equation.

    Parameters
    ----------
    fit, labels, alpha, ax
        As for `forest`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return _draw(data.forest(fit, labels=labels, alpha=alpha, exponentiate=False), alpha, ax)
