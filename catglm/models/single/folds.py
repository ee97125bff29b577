"""Cross-validation: the folds, and the scores that they give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.sample import GROUPS, Observations
from catglm.inference.randomness import stream
from catglm.inference.variance.sandwich import cluster_numbers
from catglm.messages import FitError


class Fold(NamedTuple):
    """Rows to fit, and rows to score."""

    training: Observations
    testing: Observations


def held_out_weights(rows: Observations, count: int, seed: Any, units: Array | None) -> Array:
    """Share each observation's weight among the folds, (folds, n).

    Clusters stay together, or else the model's `units`. Rows that a fold would take a whole
    category away with are never held out, since no fit could score them.
    """
    rng, weights = stream(seed, "folds"), rows.unit_weights()
    if GROUPS in rows.table.columns:
        units = cluster_numbers(rows)[0]
    if units is not None:
        labels, units = np.unique(units[: len(rows)], return_inverse=True)
        fold = rng.permutation(len(labels))[units] % count
        held = (fold == np.arange(count)[:, None]) * weights
    elif rows.provenance.weighting == "frequency" and not (weights % 1).any():
        held = rng.multinomial(weights.astype(np.int64), np.full(count, 1 / count)).T.astype(float)
    else:
        # Dealing out each category in turn keeps it in every training set.
        fold = np.argsort(np.lexsort((rng.random(len(rows)), rows.codes))) % count
        held = (fold == np.arange(count)[:, None]) * weights
    for own in held:
        own[np.bincount(rows.codes, weights - own)[rows.codes] == 0] = 0.0
    held = held[held.any(axis=1)]
    if len(held) < 2:
        raise FitError(
            "Cross-validation needs two or more folds that leave every category some rows to fit."
            " There are too few clusters or rows for that."
        )
    return held


def split(rows: Observations, held_out: Array) -> Iterator[Fold]:
    """Yield the folds that `held_out_weights` describes."""
    for weights in held_out:
        yield Fold(
            rows.reweighted(rows.codes, rows.unit_weights() - weights),
            rows.reweighted(rows.codes, weights),
        )


def log_score(loglikes: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean of -log p and its standard error, from the folds' totals (..., folds).

    The mean is infinite if some held-out row has no probability.
    """
    with np.errstate(invalid="ignore"):
        means = np.nan_to_num(-loglikes / weights, nan=np.inf, posinf=np.inf)
        score = np.average(means, -1, weights)
        variance = np.average((means - score[..., None]) ** 2, -1, weights)
    return score, np.sqrt(variance / (len(weights) - 1))
