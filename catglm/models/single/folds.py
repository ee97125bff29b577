"""Cross-validation: the folds, and the scores that they give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.sample import GROUPS, Observations
from catglm.inference.diagnostics.cells import nearest_categories
from catglm.inference.randomness import stream
from catglm.inference.specification import Specification
from catglm.inference.variance.sandwich import cluster_numbers
from catglm.messages import FitError
from catglm.models.single.specification import SingleSpecification


class Fold(NamedTuple):
    """Rows to fit, and rows to score, with the same categories."""

    training: Observations
    testing: Observations


def _dealt(rows: Observations, count: int, seed: Any, units: Array | None) -> Array:
    """Share each observation's weight among the folds, (folds, n)."""
    rng, weights = stream(seed, "folds"), rows.unit_weights()
    if GROUPS in rows.table.columns:
        units = cluster_numbers(rows)[0]
    if units is not None:
        labels, units = np.unique(units[: len(rows)], return_inverse=True)
        fold = rng.permutation(len(labels))[units] % count
    elif rows.provenance.weighting == "frequency" and not (weights % 1).any():
        return rng.multinomial(weights.astype(np.int64), np.full(count, 1 / count)).T.astype(float)
    else:
        # Dealing out each category in turn keeps it in every training set.
        fold = np.argsort(np.lexsort((rng.random(len(rows)), rows.codes))) % count
    return (fold == np.arange(count)[:, None]) * weights


@dataclass(frozen=True, eq=False)
class Folds:
    """A division of the rows. `held_out` (folds, n) is the weight that each fold scores."""

    held_out: Array

    @classmethod
    def of(
        cls, rows: Observations, specifications: Sequence[Specification], count: int, seed: Any
    ) -> Folds:
        """Divide rows for some models, keeping clusters together, or else the models' own units.

        An ordinal model scores a value that it never saw as the nearest that it did. No other
        can, so for those a category's rows are not held out by a fold that has them all.
        """
        own = (specification.units(rows.table) for specification in specifications)
        held_out = _dealt(rows, count, seed, next((u for u in own if u is not None), None))
        ordinal = all(
            isinstance(s, SingleSpecification) and s.ratio.ordinal for s in specifications
        )
        for weights in held_out:
            left = np.bincount(rows.codes, rows.unit_weights() - weights)
            if not ordinal or np.count_nonzero(left) < 2:
                weights[left[rows.codes] == 0] = 0.0
        held_out = held_out[held_out.any(axis=1)]
        if len(held_out) < 2:
            raise FitError(
                "Cross-validation needs two or more folds that leave every category some rows to"
                " fit. There are too few rows or clusters for that, or crossed random effects tie"
                " all the rows together. Rank models by AIC or BIC, or give a penalty its alpha."
            )
        return cls(held_out)

    def split(self, rows: Observations) -> Iterator[Fold]:
        """Yield the folds of these rows."""
        for weights in self.held_out:
            left, codes, response = rows.unit_weights() - weights, rows.codes, rows.response
            present = np.bincount(codes, left, len(response.categories)) > 0
            if not present.all():
                response = replace(
                    response, categories=tuple(compress(response.categories, present))
                )
                codes = nearest_categories(response, rows.response)[codes]
            recoded = replace(rows, response=response)
            yield Fold(recoded.reweighted(codes, left), recoded.reweighted(codes, weights))

    def score(self, loglikes: Array) -> tuple[float, float]:
        """Return the mean of -log p and its standard error, from each fold's log-likelihood.

        Both are infinite if some held-out row has no probability.
        """
        if not np.isfinite(loglikes).all():
            return np.inf, np.inf
        weights = self.held_out.sum(axis=1)
        mean = -loglikes.sum() / weights.sum()
        variance = np.average((loglikes / weights + mean) ** 2, weights=weights)
        return float(mean), float(np.sqrt(variance / (len(weights) - 1)))
