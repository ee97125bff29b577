"""Adaptive quadrature of an integrand, with the exact derivative of the result.

The nodes are ``mode + C z``, where C C' inverts the curvature at the mode. Both move with the
parameters, so the derivative follows them: backwards from the result, to C, to the curvature, and
to the mode, which is differentiated implicitly. Laplace's method is the single node z = 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.integration.groups import posterior
from catglm.core.integration.integrand import Integrand, Peak
from catglm.core.integration.layouts import Curvature, Nested, NestedCurvature, product, sandwich
from catglm.core.integration.rules import Rule, grid
from catglm.core.rows import Rows

# Short blocks are evaluated at several nodes together, up to this many rows in all.
_ROWS_AT_ONCE = 16_384


class Integral(NamedTuple):
    """The log of each unit's integral, and the derivatives of their sum.

    Attributes
    ----------
    by_eta : ndarray (e, n)
    by_factor : ndarray (d, D, cells)
    by_stretch : ndarray (n,), optional
        In the log of a multiplier of each row's loadings.
    """

    values: Array
    by_eta: Array
    by_factor: Array
    by_stretch: Array | None


class _Averages(NamedTuple):
    """The result of a rule, and what its derivative needs of the posterior.

    Attributes
    ----------
    score : ndarray (e, n)
        The mean weighted score in eta.
    effects : ndarray (D, cells)
        The mean effects.
    score_by_offset : ndarray (D, e, n), optional
        The mean of the score times the effects' distance from their mode.
    by_curvature : ndarray (D, D, cells)
        The derivative in each front, through the nodes and the volume.
    """

    values: Array
    score: Array
    effects: Array
    score_by_offset: Array | None
    by_curvature: Array


def _at_mode(integrand: Integrand, peak: Peak, curvature: Curvature) -> _Averages:
    point = peak.point
    return _Averages(
        point.height + curvature.log_volume,
        integrand.rows.weighted(point.terms.score),
        point.effects,
        None,
        -0.5 * curvature.covariance(),
    )


def _on_nodes(integrand: Integrand, mode: Array, root: Array, nodes: Array) -> tuple[Array, Array]:
    """Return each cell's log integrand (K, cells), and each row's score (e, K, n)."""
    rows, (e, n), count = integrand.rows, integrand.eta.shape, nodes.shape[1]
    heights, scores = np.empty((count, mode.shape[1])), np.empty((e, count, n))
    repeated, stride = rows, max(1, _ROWS_AT_ONCE // n)
    for start in range(0, count, stride):
        own = slice(start, start + stride)
        effects = mode[:, None] + nodes[:, own].T @ root
        if len(repeated) != (total := effects.shape[1] * n):
            repeated = Rows(np.empty((0, total)), np.tile(rows.y, total // n), rows.n_equations)
        eta = (integrand.eta[:, None] + integrand.to_rows(effects)).reshape(e, total)
        terms = integrand.ratio.row_terms(integrand.cdf, eta, repeated, False)
        heights[own] = integrand.cells.sum(rows.weighted(terms.loglike.reshape(-1, n)))
        heights[own] += integrand.log_density(effects)
        scores[:, own] = terms.score.reshape(e, -1, n)
    if not np.isfinite(heights.sum() + scores.sum()):
        # At a node so far out that a probability is 0, the score has no weight.
        heights[np.isnan(heights)] = -np.inf
        scores[~np.isfinite(scores)] = 0.0
    return heights, scores


def _sum_over_nodes(layout: Nested, rule: Rule, heights: Array) -> tuple[Array, Array]:
    """Integrate from the inside out. Return each unit's log integral, and each node's weight."""
    weights = np.ones((1, 1))
    for size, level, children in zip(layout.sizes, layout.levels, layout.children):
        logs = grid(rule, size)[1][:, None, None]
        heights = children.sum(heights).reshape(len(logs), -1, len(level))
        # Far from its mode an outer effect can leave a group no chance at any of its own nodes.
        heights, shares = posterior(np.maximum(heights + logs, -1e300))
        shares = level.spread(shares.reshape(-1, len(level)))
        if len(weights) > 1:
            shares = weights.reshape(-1, *shares.shape) * shares
        weights = shares.reshape(-1, shares.shape[-1])
    return heights[0], weights


def _over_nodes(integrand: Integrand, peak: Peak, curvature: Curvature, rule: Rule) -> _Averages:
    assert isinstance(curvature, NestedCurvature)
    layout, root, mode = curvature.layout, curvature.root, peak.point.effects
    nodes, size = grid(rule, len(mode))[0], len(mode)
    heights, scores = _on_nodes(integrand, mode, root, nodes)
    values, weights = _sum_over_nodes(layout, rule, heights)

    scores *= integrand.cells.spread(weights)
    moments = integrand.rows.weighted(np.vstack([np.ones(len(weights)), nodes]) @ scores)
    score, score_by_node = moments[:, 0], moments[:, 1:].swapaxes(0, 1)
    mean = nodes @ weights
    square = ((nodes[:, None] * nodes).reshape(size * size, -1) @ weights).reshape(size, size, -1)
    slope_by_node = integrand.standardized(integrand.to_cells(score_by_node))
    slope_by_node -= layout.shares[:, None] * (mode[:, None] * mean + product(root, square))

    # By Stein's identity, this vanishes if the rule is exact.
    excess = curvature.whitened(slope_by_node) + np.eye(size)[..., None]
    excess = np.where(np.tri(size, dtype=bool)[..., None], excess.swapaxes(0, 1), excess)
    return _Averages(
        values + curvature.log_volume,
        score,
        mode + product(root, mean),
        product(integrand.cells.spread(root), score_by_node),
        -0.5 * sandwich(root, excess),
    )


def integrate(integrand: Integrand, peak: Peak, rule: Rule, stretched: bool) -> Integral:
    """Apply a rule around the peak. `stretched` asks for the derivative in the loadings' size."""
    point, mode = peak.point, peak.point.effects
    cdf, rows = integrand.cdf, point.terms.information
    information, curvature = peak.information, peak.curvature
    if rule.far_reaching:
        cdf = integrand.guide
        rows = integrand.row_information(cdf, point.eta)
        information = integrand.cell_information(rows)
        curvature = integrand.factorize(information)
    if rule.points == 1:
        averages = _at_mode(integrand, peak, curvature)
    else:
        averages = _over_nodes(integrand, peak, curvature, rule)

    # Through the curvature, at a fixed mode.
    half = integrand.unstandardized(averages.by_curvature)
    whole = integrand.cells.spread(integrand.unstandardized(half.swapaxes(0, 1)))
    by_information = sandwich(integrand.loadings.swapaxes(0, 1), whole)
    by_eta = integrand.information_slope(cdf, point.eta, rows, by_information) + averages.score

    # Through the mode.
    by_mode = integrand.standardized(integrand.to_cells(by_eta))
    by_mode -= integrand.layout.shares * averages.effects
    adjoint = peak.curvature.solve(by_mode)
    adjoint_by_row = integrand.to_rows(adjoint)
    by_eta -= integrand.weigh(point.terms.information, adjoint_by_row)

    by_factor = integrand.to_cells(by_eta)[:, None] * mode + peak.score[:, None] * adjoint
    by_factor += 2 * product(information, half)
    if averages.score_by_offset is not None:
        by_factor += integrand.to_cells(averages.score_by_offset)

    by_stretch = None
    if stretched:
        by_stretch = (by_eta * (point.eta - integrand.eta)).sum(axis=0)
        by_stretch += (integrand.rows.weighted(point.terms.score) * adjoint_by_row).sum(axis=0)
        by_stretch += 2 * np.einsum(
            "iin->n", integrand.folded(integrand.weigh(rows, by_information))
        )
        if averages.score_by_offset is not None:
            loadings = integrand.standardized(integrand.loadings)
            by_stretch += (loadings * averages.score_by_offset).sum(axis=(0, 1))

    # The last of the distance to the mode, to first order.
    remainder = integrand.layout.units.sum((by_mode * peak.step).sum(axis=0))
    return Integral(averages.values + remainder, by_eta, by_factor, by_stretch)
