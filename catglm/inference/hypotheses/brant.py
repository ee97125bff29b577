"""Brant's device: a binary fit at each cut, and the joint covariance of their slopes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.rows import add, block_slices
from catglm.core.threads import map_blocks
from catglm.data.sample import Observations
from catglm.inference.hypotheses.wald import JointTest, quadratic_test
from catglm.inference.parameters import ModelTerm, Parameter, positions_by_column
from catglm.inference.protocol import Fit
from catglm.inference.variance.resampling import is_plain
from catglm.inference.variance.sandwich import square_root

# With more categories than this, a slope for each needs this many observations in a typical one.
_FEW_CATEGORIES, _THIN_CATEGORY = 7, 20
# The observations that must lie between cuts, and beyond them. Many cuts need more each.
_LEAST_OF_FEW, _LEAST_OF_MANY, _LEAST_PER_COLUMN = 5, 30, 10
_MOST_GROUPS, _MOST_GROUPS_IF_THIN = 30, 6


def is_thin(counts: Array) -> bool:
    """Tell whether the categories are too many, for their observations, to have a slope each."""
    return bool(len(counts) > _FEW_CATEGORIES and np.median(counts) < _THIN_CATEGORY)


class _Cut(NamedTuple):
    """A binary fit in one node, and the side (0, 1, or -1 if neither) of each category."""

    node: str | None
    fit: Fit
    side: Array

    def scores(self, block: Observations, sides: Array) -> Array:
        estimate = self.fit.estimate
        scores = self.fit.specification.row_scores(
            estimate.params, replace(block, codes=np.maximum(sides, 0))
        )
        return estimate.covariance.root.T @ scores * (self.side[block.codes] >= 0)


class BinaryFits(NamedTuple):
    """The stacked parameters of all the binary fits, with a square root of their covariance."""

    parameters: list[Parameter]
    estimates: Array
    root: Array
    df: float
    note: str

    def test(self, terms: Collection[ModelTerm]) -> JointTest:
        """Test that these terms' slopes do not change from cut to cut."""
        both = np.column_stack([self.estimates, self.root])
        columns = positions_by_column(self.parameters, terms)
        changes = np.concatenate([both[:0], *(np.diff(both[at], axis=0) for at in columns)])
        if not len(changes):
            return JointTest(0.0, 0)
        if np.isnan(changes).any():
            return JointTest(np.nan, len(changes), note="a binary fit is separated")
        test = quadratic_test(changes[:, 0], changes[:, 1:], self.df)
        return test._replace(note=test.note or self.note)


def _cuts(counts: Array, n_columns: int) -> list[int]:
    """Choose the cuts, leaving enough observations between them for the test to hold its size."""
    least: float = _LEAST_OF_FEW
    if len(counts) > _FEW_CATEGORIES:
        least = max(_LEAST_OF_MANY, _LEAST_PER_COLUMN * n_columns)
    if len(counts) > (most := _MOST_GROUPS_IF_THIN if is_thin(counts) else _MOST_GROUPS):
        least = max(least, counts.sum() / most)
    below, cuts, last = counts.cumsum(), [], 0.0
    for cut in range(len(counts) - 1):
        if min(below[cut] - last, below[-1] - below[cut]) >= least:
            cuts.append(cut)
            last = below[cut]
    return cuts


def _observed_scores(cuts: list[_Cut], block: Observations) -> Array:
    return np.concatenate([cut.scores(block, cut.side[block.codes]) for cut in cuts])


def _model_variance(cuts: list[_Cut], size: int, part: Observations) -> Array:
    """For cuts j <= l, the scores' covariance is -s_j(above) s_l(below)'."""

    def block_variance(rows: slice) -> Array:
        block = part.take(rows)
        below, above = (
            np.concatenate([cut.scores(block, np.full(len(block), side)) for cut in cuts])
            for side in (0, 1)
        )
        return -(above * block.unit_weights()) @ below.T

    nodes = np.array([str(cut.node) for cut in cuts for _ in cut.fit.estimate.covariance.root.T])
    upper = np.triu(reduce(add, map_blocks(block_variance, block_slices(len(part), 2 * size)))) * (
        nodes == nodes[:, None]
    )
    return upper + np.triu(upper, 1).T


def cut_by_cut(fit: Fit) -> BinaryFits:
    """Fit each cut of each cumulative component as a binary model."""
    if not is_plain(fit):
        raise ValueError("Brant's test does not allow random effects. Use method='lr'.")
    cuts, n_possible = [], 0
    for node, part in fit.components.items():
        likelihood, response = part.likelihood, part.specification.response
        if not likelihood.ratio.paired or len(part.equations) < 3:
            continue
        if not likelihood.predictor.linear:
            raise ValueError(
                "Brant's test does not allow scale or stereotype terms, or estimated df. Use"
                " method='lr', 'wald' or 'score'."
            )
        members = fit.specification.members(node)
        n_possible += len(part.equations) - 1
        for cut in _cuts(part.sample.totals.counts, len(part.specification.active)):
            above = (np.arange(len(part.equations)) > cut).astype(np.intp)
            halves = part.sample.regroup(above, replace(response, categories=("below", "above")))
            cuts.append(
                _Cut(
                    node,
                    part.refit(sample=halves, information="expected"),
                    np.where(members < 0, -1, above[members]),
                )
            )
    if len(cuts) < 2:
        raise ValueError(
            "Brant's test needs two cuts with enough observations on each side and between them."
            " Use method='lr' or 'trend'."
        )
    bread = linalg.block_diag(*(cut.fit.estimate.covariance.root for cut in cuts))
    size, variance = bread.shape[1], fit.options.variance
    if variance.robust:
        meat, df = variance.of_total(fit.sample, partial(_observed_scores, cuts), size)
    else:
        meat, df = reduce(add, fit.sample.map(partial(_model_variance, cuts, size))), np.inf
    root = bread @ square_root(meat)
    root[np.concatenate([cut.fit.estimate.diverging for cut in cuts])] = np.nan
    return BinaryFits(
        [
            parameter._replace(node=cut.node)
            for cut in cuts
            for parameter in cut.fit.specification.parameters
        ],
        np.concatenate([cut.fit.estimate.params for cut in cuts]),
        root,
        df,
        f"on {len(cuts)} of the {n_possible} cuts" * (len(cuts) < n_possible),
    )
