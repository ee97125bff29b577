"""The rows that decide between maxima: those far out in some column, or of a rare kind."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.predictor.columns import dense_part
from catglm.core.rows import Rows, RowSource

# About this many rows are kept from the far end of each column, and of each category.
PER_TAIL = 50
TYPICAL_ROWS = 1500
# Distances from a column's median are binned by their binary exponent, of which a float has these.
OCTAVES, MANTISSA_BITS = 2048, 52
# Up to this many columns, rows that are far out only in a difference of columns are found too.
MOST_MIXED = 30
# Rows are outliers if this few of a column's moving rows hold this much of its sum of squares.
MOST_OUTLIERS, DOMINANT = 0.2, 0.5


def _columns(rows: Rows) -> Array:
    """Return every dense column that a coefficient multiplies, (p, n)."""
    if rows.attributes is None:
        return dense_part(rows.x)
    return np.concatenate([dense_part(rows.x), np.abs(rows.attributes).max(axis=1)])


class _Ruler(NamedTuple):
    """How far out rows lie: in each column, and in what the other columns leave of each."""

    mixing: Array | None
    center: Array

    @classmethod
    def of(cls, rows: Rows) -> _Ruler:
        x, mixing = _columns(rows), None
        if 2 <= len(x) <= MOST_MIXED:
            size = x.std(axis=1) + (np.ptp(x, axis=1) == 0)
            mixing = np.linalg.pinv(np.cov(x / size[:, None]), hermitian=True) / size
            x = np.concatenate([x, mixing @ x])
        return cls(mixing, np.median(x, axis=1, keepdims=True))

    def octaves(self, rows: Rows) -> Array:
        """Bin each distance from a center, numbering the bins across columns."""
        x, distances = _columns(rows), np.empty((len(self.center), len(rows)))
        distances[: len(x)] = x
        if self.mixing is not None:
            np.matmul(self.mixing, x, out=distances[len(x) :])
        distances -= self.center
        bins = np.abs(distances, out=distances).view(np.int64)
        bins >>= MANTISSA_BITS
        bins += OCTAVES * np.arange(len(bins))[:, None]
        return bins


def _census(ruler: _Ruler, rows: Rows) -> tuple[Array, Array]:
    size = len(ruler.center) * OCTAVES
    return (
        np.bincount(ruler.octaves(rows).ravel(), minlength=size),
        np.bincount(rows.y, minlength=rows.n_equations + 1),
    )


def _draw(ruler: _Ruler, by_bin: Array, by_category: Array, rows: Rows) -> Rows:
    chance = by_bin.take(ruler.octaves(rows)).max(axis=0, initial=0.0)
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
    ruler = _Ruler.of(source.thinned(TYPICAL_ROWS))
    width = len(ruler.center)
    bins, categories = source.total(partial(_census, ruler), 4 * width)
    as_far_out = bins.reshape(width, OCTAVES)[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    by_bin = PER_TAIL / np.maximum(as_far_out, 1)
    by_category = min(PER_TAIL, n_typical / len(categories)) / np.maximum(categories, 1)
    by_category = np.maximum(by_category, n_typical / len(source))
    draw = partial(_draw, ruler, by_bin, by_category)
    return source.total(draw, 4 * width, lambda a, b: Rows.concatenate([a, b]))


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
