"""Establish separation: directions in which the likelihood rises for ever.

Each row has margins, linear in the parameters, whose growth makes its response more likely. A
direction separates if no margin falls and some margin grows. The fit narrows the search, since a
margin can only grow without end if the miss that it rules out is already improbable.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import optimize

from catglm.core import Array
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.basis import merge_triangles, triangle_of
from catglm.core.rows import Rows, RowSource

_IMPROBABLE = np.log(1e-3)
_ZERO = 1e-8


def _margins(likelihood: Likelihood, directions: Array, rows: Rows) -> Array:
    """Return the growth of each margin along each direction, (rivals, n, r)."""
    ratio, q = likelihood.ratio, rows.n_equations
    rows = replace(rows, offset=None)
    etas = np.stack([likelihood.eta(d, rows, ratio.paired)[0] for d in directions.T], axis=-1)
    margins = (ratio.margin(rival, rows.y, q) for rival in range(ratio.n_rivals(q)))
    return np.stack([np.einsum("jn,jnr->nr", margin, etas) for margin in margins])


def _log_misses(likelihood: Likelihood, params: Array, rows: Rows) -> Array:
    eta, _ = likelihood.eta(params, rows, likelihood.ratio.paired)
    misses = likelihood.ratio.rivals(likelihood.cdf_at(params), eta, rows)
    if rows.weights is None:
        return misses
    # The solver has less reason to drive out the misses of light rows.
    return misses + np.log(np.minimum(rows.weights / rows.weights.max(initial=0.0), 1.0)) / 2


def _pinned(likelihood: Likelihood, params: Array, directions: Array, rows: Rows) -> Array:
    """Return R of the margins that cannot grow."""
    probable = _log_misses(likelihood, params, rows) >= _IMPROBABLE
    used = np.flatnonzero(probable.any(axis=0))
    return triangle_of(_margins(likelihood, directions, rows.take(used))[probable[:, used]])


def _null_space(triangle: Array) -> Array:
    _, values, vectors = np.linalg.svd(triangle)
    return vectors[values < _ZERO].T


def _open_margins(
    likelihood: Likelihood, params: Array, directions: Array, rows: Rows
) -> tuple[Array, Array]:
    """Return the margins that may grow (m, r), and the gaps that must not shrink (g, r)."""
    improbable = _log_misses(likelihood, params, rows) < _IMPROBABLE
    margins = _margins(likelihood, directions, rows)[improbable]
    if not likelihood.can_cross:
        return margins, margins[:0]
    etas = [likelihood.eta(d, replace(rows, offset=None))[0] for d in directions.T]
    return margins, np.diff(np.stack(etas, axis=-1), axis=0).reshape(-1, len(etas))


def _extremes(likelihood: Likelihood, params: Array, direction: Array, rows: Rows) -> Array:
    """Return how far any margin or gap falls along one direction, and how far a margin grows."""
    margins, gaps = _open_margins(likelihood, params, direction[:, None], rows)
    return np.array([-min(margins.min(initial=0), gaps.min(initial=0)), margins.max(initial=0)])


def _unsettled(
    likelihood: Likelihood, params: Array, directions: Array, known: Array, rows: Rows
) -> Array:
    """Return the distinct margins and gaps that do not grow along `known`, flagging the margins."""
    margins, gaps = _open_margins(likelihood, params, directions, rows)
    both = np.concatenate([margins, gaps])
    lengths = np.linalg.norm(both, axis=1)
    keep = (lengths > _ZERO) & (both @ known <= _ZERO)
    flags = np.arange(len(both)) < len(margins)
    return np.unique(np.column_stack([both[keep] / lengths[keep, None], flags[keep]]), axis=0)


def _growing(constraints: Array) -> Array:
    """Mark some constraints that can grow while none falls, by a linear programme."""
    held = np.arange(0, len(constraints), 1 + len(constraints) // 500)
    while True:
        direction = optimize.linprog(
            -constraints.mean(axis=0),
            A_ub=-constraints[held],
            b_ub=np.zeros(len(held)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        ).x
        if direction is None:
            return np.zeros(len(constraints), bool)
        growth = constraints @ direction
        broken = np.setdiff1d(np.flatnonzero(growth < -_ZERO / 10), held)
        if not len(broken):
            return growth > _ZERO
        held = np.append(held, broken[np.argsort(growth[broken])[:200]])


def separating_directions(likelihood: Likelihood, source: RowSource, params: Array) -> Array | None:
    """Return an orthonormal basis (k, r) of what separation leaves undetermined, if anything."""
    directions = np.eye(len(params))

    def width() -> int:
        return likelihood.width(False) + directions.shape[1] * (
            2 + likelihood.predictor.n_equations
        )

    # A sample settles most directions, which leaves few to follow through all the rows.
    sample = source.thinned(2000)
    for rows in (sample,) if sample is source else (sample, source):
        pinned = partial(_pinned, likelihood, params, directions)
        directions = directions @ _null_space(
            rows.total(pinned, min(width(), 256), merge_triangles)
        )
        if not directions.size:
            return None
    # The solver has often found the direction already.
    known = params @ directions / max(float(np.linalg.norm(params @ directions)), _ZERO)
    extremes = partial(_extremes, likelihood, params, directions @ known)
    fall, growth = source.total(extremes, likelihood.width(False), lambda a, b: np.maximum(a, b))
    if fall > _ZERO:
        known, growth = np.zeros_like(known), 0.0
    unsettled = partial(_unsettled, likelihood, params, directions, known)
    left = source.total(unsettled, min(width(), 256), lambda a, b: np.concatenate([a, b]))
    separated = growth > _ZERO
    while len(left) and (grown := _growing(left[:, :-1])).any():
        separated |= left[grown, -1].any()
        left = left[~grown]
    if not separated:
        return None
    directions = directions @ _null_space(triangle_of(left[:, :-1]))
    return directions if directions.size else None
