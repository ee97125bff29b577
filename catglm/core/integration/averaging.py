"""Probabilities averaged over normal effects, about which no response has told anything."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf, Logistic, Normal
from catglm.core.distributions.ratios import Ratio
from catglm.core.expansion import Expansion
from catglm.core.expansion.probabilities import expand_ratio
from catglm.core.integration.marginal import LogisticLike
from catglm.core.rows import Rows

# The trapezoid rule reaches this far, in standard deviations. Its nodes are no further apart than
# _WIDEST of those, nor than this much on the logistic scale; less for a cdf that bends sharply.
_REACH, _WIDEST, _SPACING, _SHARP_SPACING = 6.3, 0.9, 0.9, 0.35
_MOST_NODES = 4096
_ROWS_AT_ONCE = 16_384
# Up to this many equations, the derivative of every probability in every eta is cheap to hold.
_FEW_EQUATIONS = 12


@lru_cache(maxsize=32)
def _nodes(dimensions: int, half: int) -> tuple[Array, Array]:
    """Return nodes (dimensions, K) and weights for the standard normal distribution."""
    if dimensions == 1 or (2 * half + 1) ** dimensions < 4 * _MOST_NODES:
        steps = np.indices((2 * half + 1,) * dimensions).reshape(dimensions, -1) - half
        nodes = steps[:, (steps**2).sum(axis=0) <= half**2] * (_REACH / half)
        weights = np.exp(-0.5 * (nodes**2).sum(axis=0))
        return nodes, weights / weights.sum()
    from scipy.stats import qmc

    nodes = special.ndtri(qmc.Sobol(dimensions, rng=0).random(_MOST_NODES // 2).T)
    nodes = np.linalg.solve(np.linalg.cholesky(nodes @ nodes.T / nodes.shape[1]), nodes)
    return np.hstack([nodes, -nodes]), np.full(_MOST_NODES, 1 / _MOST_NODES)


def _rule(cdf: Cdf, roots: Array) -> tuple[Array, Array]:
    """Return nodes close enough for the widest distribution among the rows."""
    widest = np.nan_to_num(np.sqrt((roots**2).sum(axis=0))).max(initial=0.0)
    if not widest:
        return np.zeros((len(roots), 1)), np.ones(1)
    spacing = _SPACING if isinstance(cdf, Logistic | Normal) else _SHARP_SPACING
    density = max(1 / _WIDEST, widest * LogisticLike(cdf).rate / spacing)
    return _nodes(len(roots), math.ceil(min(_REACH * density, _MOST_NODES // 2)))


def principal_axes(loadings: Array) -> Array:
    """Return the fewest combinations (rank, d, n) of effects that `loadings` (d, r, n) can feel."""
    d, r, n = loadings.shape
    if d <= r:
        return np.broadcast_to(np.eye(d)[..., None], (d, d, n))
    if r > 1:
        return np.linalg.qr(loadings.transpose(2, 0, 1))[0].T
    length = np.sqrt((loadings**2).sum(axis=0))
    return (loadings / np.where(length > 0, length, 1.0)).swapaxes(0, 1)


def _blank(eta: Array) -> Rows:
    return Rows(np.empty((0, eta.shape[1])), np.zeros(eta.shape[1], np.intp), len(eta))


def _chunks(cdf: Cdf, eta: Array, roots: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield a few nodes (rank, m), their weights, and eta at them, (q, m n)."""
    nodes, weights = _rule(cdf, roots)
    stride = max(1, _ROWS_AT_ONCE // max(eta.shape[1], 1))
    for start in range(0, len(weights), stride):
        own = slice(start, start + stride)
        moved = eta[:, None] + nodes[:, own].T @ roots.swapaxes(0, 1)
        yield nodes[:, own], weights[own], moved.reshape(len(eta), -1)


def average(ratio: Ratio, cdf: Cdf, eta: Array, roots: Array) -> Array:
    """Average pi (J, n) at ``eta + z @ roots`` over standard normal z. `roots` is (rank, r, n)."""
    total = np.zeros((len(eta) + 1, eta.shape[1]))
    for _, weights, moved in _chunks(cdf, eta, roots):
        pi = np.exp(ratio.log_probabilities(cdf, moved, _blank(moved)))
        total += weights @ pi.reshape(len(pi), len(weights), eta.shape[1])
    return total


def expand_average(ratio: Ratio, cdf: Cdf, eta: Expansion, roots: Sequence[Expansion]) -> Expansion:
    """Return `average` with its derivative."""
    (q, n), values = eta.values.shape, np.array([root.values for root in roots])
    if not roots:
        return expand_ratio(ratio, cdf, eta, _blank(eta.values))
    if q > _FEW_EQUATIONS and len(roots) == 1:
        rows, (nodes, weights) = _blank(eta.values), _rule(cdf, values)
        parts = (
            expand_ratio(ratio, cdf, eta + roots[0] * z, rows) * w for z, w in zip(*nodes, weights)
        )
        return sum(parts, next(parts))
    pi, slopes = np.zeros((q + 1, n)), np.zeros((q, q + 1, 1 + len(roots), n))
    free = Expansion.of_parameters(np.zeros(q), range(q))
    for nodes, weights, moved in _chunks(cdf, eta.values, values):
        there, shape = (
            expand_ratio(ratio, cdf, free + moved, _blank(moved)),
            (q + 1, len(weights), n),
        )
        pi += weights @ there.values.reshape(shape)
        for slope, move in zip(slopes, np.eye(q)):
            slope += np.vstack([weights, nodes * weights]) @ there.along(move).reshape(shape)
    total = Expansion(pi)
    for part, slope in zip([eta, *roots], slopes.transpose(2, 1, 0, 3)):
        own = slope if len(part) == q else slope.sum(axis=1, keepdims=True)
        total += part.weighted_sum(own).chain(np.zeros_like(pi))
    return total
