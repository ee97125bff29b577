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
from catglm.inference.parameters import ModelTerm, Parameter, positions_by_column
from catglm.inference.protocol import Fit
from catglm.inference.variance.sandwich import square_root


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

    def differences(self, terms: Collection[ModelTerm]) -> tuple[Array, Array]:
        """Return these slopes' changes from cut to cut, and their covariance's root."""
        both = np.column_stack([self.estimates, self.root])
        columns = positions_by_column(self.parameters, terms)
        changes = np.concatenate([np.diff(both[positions], axis=0) for positions in columns])
        return changes[:, 0], changes[:, 1:]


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
    cuts = []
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
        for cut in range(len(part.equations) - 1):
            above = (np.arange(len(part.equations)) > cut).astype(np.intp)
            halves = part.sample.regroup(above, replace(response, categories=("below", "above")))
            cuts.append(
                _Cut(
                    node,
                    part.refit(sample=halves, information="expected"),
                    np.where(members < 0, -1, above[members]),
                )
            )
    bread = linalg.block_diag(*(cut.fit.estimate.covariance.root for cut in cuts))
    size, variance = bread.shape[1], fit.options.variance
    if variance.robust:
        meat, _ = variance.of_total(fit.sample, partial(_observed_scores, cuts), size)
    else:
        meat = reduce(add, fit.sample.map(partial(_model_variance, cuts, size)))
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
    )
