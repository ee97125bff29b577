"""The rows that decide between maxima: those far out in some column, or of a rare kind."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from catglm.core import Array
from catglm.core.rows import Rows, RowSource

# About this many rows are kept from the far end of each column, and of each category.
PER_TAIL = 50
TYPICAL_ROWS = 1500
# Distances from a column's median are binned by powers of two, within this many of its spread.
OCTAVES = 24
# Rows are outliers if this few of a column's moving rows hold this much of its sum of squares.
MOST_OUTLIERS, DOMINANT = 0.2, 0.5


def _columns(rows: Rows) -> Array:
    """Return every column that a coefficient multiplies, (p, n)."""
    if rows.attributes is None:
        return rows.x
    return np.concatenate([rows.x, np.abs(rows.attributes).max(axis=1)])


def _octaves(center: Array, spread: Array, rows: Rows) -> Array:
    """Bin each value's distance from its column's center, numbering bins across columns."""
    distance = np.abs(_columns(rows) - center) / spread
    bins = np.frexp(distance + 2.0**-OCTAVES)[1]
    np.minimum(bins, OCTAVES, out=bins)
    bins += (OCTAVES + (2 * OCTAVES + 1) * np.arange(len(center), dtype=bins.dtype))[:, None]
    return bins


def _census(center: Array, spread: Array, rows: Rows) -> tuple[Array, Array]:
    size = len(center) * (2 * OCTAVES + 1)
    return (
        np.bincount(_octaves(center, spread, rows).ravel(), minlength=size),
        np.bincount(rows.y, minlength=rows.n_equations + 1),
    )


def _draw(center: Array, spread: Array, by_bin: Array, by_category: Array, rows: Rows) -> Rows:
    chance = by_bin.take(_octaves(center, spread, rows)).max(axis=0)
    chance = np.maximum(chance, by_category.take(rows.y))
    if rows.weights is not None:
        # A heavy row counts for as much as many light ones.
        chance *= np.maximum(rows.weights / rows.weights.mean(), 1.0)
    picked = np.flatnonzero(np.random.default_rng(len(rows)).random(len(rows)) < chance)
    sample = rows.take(picked)
    return replace(sample, weights=sample.weighted(1 / np.minimum(chance[picked], 1.0)))


def telling_sample(source: RowSource, n_typical: int) -> Rows:
    """Draw rows that are weighted to stand for all, and that leave out no small, telling group.

    A row's chance is inversely proportional to the number of rows that lie as far out as it does
    in its most unusual column. So outliers and rare levels are all there, at every scale.
    """
    x = _columns(source.thinned(TYPICAL_ROWS))
    center = np.median(x, axis=1, keepdims=True)
    spread = np.abs(x - center).mean(axis=1, keepdims=True)
    spread[spread == 0] = 1.0
    bins, categories = source.total(partial(_census, center, spread), 2 * len(x))
    as_far_out = bins.reshape(len(x), -1)[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    by_bin = np.maximum(PER_TAIL / np.maximum(as_far_out, 1), n_typical / len(source))
    by_category = min(PER_TAIL, n_typical / len(categories)) / np.maximum(categories, 1)
    draw = partial(_draw, center, spread, by_bin, by_category)
    return source.total(draw, 2 * len(x), lambda a, b: Rows.concatenate([a, b]))


def distances(rows: Rows) -> Array:
    """Return each value's distance from its column's median, in mean distances, (p, n)."""
    x = _columns(rows)
    distance = np.abs(x - np.median(x, axis=1, keepdims=True))
    return distance / np.maximum(distance.mean(axis=1, keepdims=True), 1e-300)


def outlier_groups(rows: Rows) -> list[Array]:
    """Mark each group of a few rows that dominates a column, and first all of them together."""
    weights, groups = rows.weighted(np.ones(len(rows))), []
    for distance in distances(rows):
        moving = weights * (distance > 0)
        far = np.zeros(len(rows), bool)
        while (left := distance * ~far).any():
            far = far | (left > left.max() / 4)
            if moving @ far > MOST_OUTLIERS * moving.sum():
                break
            squares = weights * left**2
            if squares @ far > DOMINANT * squares.sum() and moving @ far < weights.sum() / 20:
                groups.append(far)
    return [np.any(groups, axis=0), *groups] if len(groups) > 1 else groups
