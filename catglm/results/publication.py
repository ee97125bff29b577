"""One table of effects with their intervals, for one model or several, as a paper prints it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.inference.report import EscapedFrame
from catglm.messages import check_count
from catglm.results.publication_rows import (
    COEFFICIENT,
    OTHER,
    REFERENCE,
    SLOPE,
    Fits,
    Results,
    effect_rows,
    has_ratios,
    named_fits,
)

_MOST_DIGITS = 6
_LARGEST_PLAIN = 1e6
_SIZE = ("Observations", "")


def _cell(row: Any, digits: int) -> str:
    if row.kind == REFERENCE:
        return f"{row.estimate:.0f} (reference)"
    if np.isnan(row.estimate):
        return "not estimable"
    # More digits where these would hide the interval's width, or print a ratio as 0.
    ratio = row.kind == SLOPE and row.measure != COEFFICIENT
    sizes = (row.upper - row.lower, row.lower if ratio else math.inf)
    if smallest := min((size for size in sizes if 0 < size < math.inf), default=None):
        digits = max(digits, min(math.ceil(-math.log10(smallest)), _MOST_DIGITS))
    estimate, lower, upper = (
        f"{value:z.{digits}f}" if abs(value) < _LARGEST_PLAIN else f"{value:.1e}"
        for value in (row.estimate, row.lower, row.upper)
    )
    return estimate if np.isnan(row.lower) else f"{estimate} ({lower} to {upper})"


def interval_cells(rows: pd.DataFrame, digits: int = 2) -> list[str]:
    """Write each of `effect_rows` as "estimate (lower to upper)"."""
    return [_cell(row, digits) for row in rows.itertuples()]


def measure_title(rows: pd.DataFrame, alpha: float) -> str:
    """Say what the cells of `effect_rows` hold."""
    interval = f" ({100 * (1 - alpha):g}% interval)" if rows["lower"].notna().any() else ""
    return " or ".join(rows["measure"].unique()) + interval


def _pvalue(value: float) -> str:
    return "" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _columns(
    fit: Results, rows: pd.DataFrame, alpha: float, digits: int, pvalues: bool
) -> dict[tuple[str, str], dict[tuple[str, str], str]]:
    """Return one model's cells, by column and by row."""
    title, columns = measure_title(rows, alpha), {}
    for comparison, part in rows.groupby("comparison", sort=False):
        keys = list(zip(part["variable"], part["level"]))
        columns[title, comparison] = dict(zip(keys, interval_cells(part, digits)))
        if pvalues:
            heading = f"p, {comparison}" if len(part) < len(rows) else "p"
            columns[title, heading] = dict(zip(keys, map(_pvalue, part["pvalue"])))
    next(iter(columns.values()))[_SIZE] = f"{fit.nobs:,.0f}"
    return columns


def row_order(keys: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """List each (variable, level) once, as first met, with a variable's levels together."""
    places = {name: place for place, name in enumerate(dict.fromkeys(name for name, _ in keys))}
    return sorted(dict.fromkeys(keys), key=lambda key: places[key[0]])


def publication_table(
    fits: Fits,
    *,
    labels: Mapping[Any, str] | None = None,
    exponentiate: bool | None = None,
    alpha: float = 0.05,
    digits: int = 2,
    pvalues: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Tabulate "odds ratio (95% interval)" for one model, or for several side by side.

    Parameters
    ----------
    fits : a fit, or a list or dict of fits
        Of any kind, pooled ones included. A dict's keys head the models' columns.
    labels : dict, optional
        Words for variables, levels or terms, such as ``{"bmi": "Body mass index", "f": "Female"}``.
    exponentiate : bool, optional
        Show odds or hazard ratios, and not coefficients. By default, for the fits that have them.
    alpha : float
        One minus the coverage of the intervals.
    digits : int
        Decimals. A cell gets more if it needs them to show its interval.
    pvalues : bool
        Put a column of p-values after each column of estimates.
    **options
        `variable`, `values`, `at`, `within`, `contrast` and `adjust`, as for `odds_ratios`.

    Returns
    -------
    DataFrame
        Text, by variable and level. A local term has a column for each category, headed by what
        its odds compare. A spline's ratio compares its upper and lower quartiles. `to_latex` and
        `to_csv` keep the labels as text.
    """
    check_count("digits", digits, 0)
    columns: dict[tuple[str, ...], dict[tuple[str, str], str]] = {}
    keys: list[tuple[bool, str, str]] = []
    named = named_fits(fits)
    for name, fit in named.items():
        ratios = has_ratios(fit) if exponentiate is None else exponentiate
        rows = effect_rows(fit, ratios, labels, alpha, **options)
        if rows.empty:
            raise ValueError(f"{name} has only intercepts, so there is no effect to tabulate.")
        keys += zip(rows["kind"] == OTHER, rows["variable"], rows["level"])
        own = _columns(fit, rows, alpha, digits, pvalues)
        columns |= {(name, *heading): cells for heading, cells in own.items()}
    order = [*row_order([key[1:] for key in sorted(keys, key=lambda key: key[0])]), _SIZE]
    table = EscapedFrame(
        [[cells.get(key, "") for cells in columns.values()] for key in order],
        pd.MultiIndex.from_tuples(order),
        pd.MultiIndex.from_tuples(columns),
    )
    return table if len(named) > 1 or isinstance(fits, Mapping) else table.droplevel(0, axis=1)
