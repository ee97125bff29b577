"""Establish separation: directions in which the likelihood rises for ever.

Each row has margins, linear in the parameters, whose growth makes its response more likely. A
direction separates if no margin falls and some margin grows. The fit narrows the search, since a
margin can only grow without end if the miss that it rules out is already improbable.

Directions are the rows of a sparse matrix (r, k): that of a rare level moves only its own rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

from catglm.core import Array
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.columns import combined
from catglm.core.predictor.design import Design, InformationParts
from catglm.core.predictor.geometry import (
    merge_triangles,
    row_lengths,
    triangle_of,
    unit_rows,
    without_noise,
)
from catglm.core.rows import Rows, RowSource

_IMPROBABLE = np.log(1e-3)
_ZERO = 1e-8
# Squared margins cannot tell a direction this flat from one that is quite flat.
_CANDIDATE = 1e-7
# A linear programme starts with this many constraints, and adds as many of those that it breaks.
_HELD = 500
# Sparse algebra has overhead, so small blocks are joined up to this many numbers.
_FEW_NUMBERS = 2**18

OfEta = Callable[[Array, Rows], tuple[Rows, Array]]


@dataclass(frozen=True)
class _Margins:
    """The margins of a block of rows. They are pinned if they cannot grow, and otherwise open."""

    likelihood: Likelihood
    params: Array

    def _log_misses(self, rows: Rows) -> tuple[Array, Design]:
        ratio = self.likelihood.ratio
        eta, design = self.likelihood.eta(self.params, rows, ratio.paired)
        misses = ratio.rivals(self.likelihood.cdf_at(self.params), eta, rows)
        if rows.weights is not None:
            # The solver has less reason to drive out the misses of light rows.
            misses += np.log(np.minimum(rows.weights / rows.weights.max(initial=0.0), 1.0)) / 2
        return misses, design

    def _growth(
        self, directions: sparse.csr_array, rows: Rows, chosen: Array, of_eta: OfEta
    ) -> sparse.csr_array:
        """Return how some combinations of eta grow along each direction, (m, r).

        `chosen` (kinds, n) marks those wanted. `of_eta` gives them, from their kinds and rows.
        """
        likelihood = self.likelihood
        in_design = directions @ likelihood.predictor.collector
        kinds, places = np.nonzero(chosen)
        size = max(len(rows), _FEW_NUMBERS // likelihood.predictor.size)
        found = []
        for start in range(0, len(kinds), size):
            own, values = of_eta(
                kinds[start : start + size], rows.take(places[start : start + size])
            )
            design = likelihood.eta(self.params, own, likelihood.ratio.paired)[1]
            found.append(without_noise(combined(in_design, design.pull_columns(values)).T))
        if len(found) == 1:
            return sparse.csr_array(found[0])
        return sparse.vstack([sparse.csr_array((0, directions.shape[0])), *found], format="csr")

    def _margins(self, rivals: Array, rows: Rows) -> tuple[Rows, Array]:
        margin = partial(self.likelihood.ratio.margin, n_equations=rows.n_equations)
        return rows, np.hstack([margin(r, rows.y[rivals == r]) for r in np.unique(rivals).tolist()])

    @staticmethod
    def _gaps(gaps: Array, rows: Rows) -> tuple[Rows, Array]:
        return replace(rows, y=gaps + 1), np.outer([-1.0, 1.0], np.ones(len(rows)))

    def pinned_squares(self, rows: Rows) -> InformationParts:
        """Sum a quadratic form that is 0 just in the directions that move no pinned margin."""
        misses, design = self._log_misses(rows)
        squares = self.likelihood.ratio.margin_squares(misses >= _IMPROBABLE, rows.y)
        return design.information(squares, None, None)

    def pinned(self, directions: sparse.csr_array, rows: Rows) -> sparse.csr_array:
        """Return the margins that cannot grow, (m, r)."""
        return self._growth(
            directions, rows, self._log_misses(rows)[0] >= _IMPROBABLE, self._margins
        )

    def open(self, directions: sparse.csr_array, rows: Rows) -> tuple[sparse.csr_array, Array]:
        """Return the margins that may grow and the gaps that must not shrink, flagging margins."""
        improbable = self._log_misses(rows)[0] < _IMPROBABLE
        both = self._growth(directions, rows, improbable, self._margins)
        if self.likelihood.can_cross:
            every = np.ones((rows.n_equations - 1, len(rows)), bool)
            both = sparse.vstack([both, self._growth(directions, rows, every, self._gaps)], "csr")
        return both, np.arange(both.shape[0]) < improbable.sum()

    def extremes(self, direction: sparse.csr_array, rows: Rows) -> Array:
        """Return how far a margin or gap falls along one direction, and how far a margin grows."""
        both, is_margin = self.open(direction, rows)
        growth = both.toarray()[:, 0]
        return np.array([-growth.min(initial=0), growth[is_margin].max(initial=0)])

    def unsettled(
        self, directions: sparse.csr_array, known: Array, rows: Rows
    ) -> tuple[sparse.csr_array, Array]:
        """Return those of `open` that do not grow along `known`, each once and of unit length."""
        both, is_margin = self.open(directions, rows)
        kept = np.flatnonzero((row_lengths(both) > _ZERO) & (both @ known <= _ZERO))
        both, is_margin = unit_rows(both[kept]), is_margin[kept]
        keys = both @ np.random.default_rng(0).random(len(known)) + 1j * is_margin
        distinct = np.unique(keys, return_index=True)[1]
        return both[distinct], is_margin[distinct]


def _narrowed(directions: sparse.csr_array, moving: Array, triangle: Array) -> sparse.csr_array:
    """Replace the `moving` directions by their combinations that a triangle takes to 0."""
    _, values, vectors = np.linalg.svd(triangle)
    still = sparse.csr_array(vectors[values < _ZERO]) @ directions[np.flatnonzero(moving)]
    return sparse.vstack([directions[np.flatnonzero(~moving)], still], format="csr")


def _free_directions(margins: _Margins, source: RowSource, width: int) -> sparse.csr_array:
    """Return the directions that move no pinned margin."""
    parts = InformationParts(*source.total(margins.pinned_squares, width))
    directions = unit_rows(margins.likelihood.predictor.assemble(parts).null_space(_CANDIDATE).T)
    if not directions.shape[0]:
        return directions
    # Squares lose half the digits, so the margins themselves have the last word.
    squares = source.total(lambda rows: row_lengths(margins.pinned(directions, rows).T) ** 2, width)
    if not (moving := squares > _ZERO**2).any():
        return directions
    doubtful = directions[np.flatnonzero(moving)]
    triangle = source.total(
        lambda rows: triangle_of(margins.pinned(doubtful, rows).toarray()), width, merge_triangles
    )
    return _narrowed(directions, moving, triangle)


def _growing(constraints: sparse.csr_array) -> Array:
    """Mark some constraints that can grow while none falls, by a linear programme."""
    count, most = constraints.shape[0], _HELD + 10 * constraints.shape[1]
    held = np.arange(0, count, 1 + count // most)
    while True:
        direction = optimize.linprog(
            -constraints.mean(axis=0),
            A_ub=-constraints[held],
            b_ub=np.zeros(len(held)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        ).x
        if direction is None:
            return np.zeros(count, bool)
        growth = constraints @ direction
        broken = np.setdiff1d(np.flatnonzero(growth < -_ZERO / 10), held)
        if not len(broken):
            return growth > _ZERO
        held = np.append(held, broken[np.argsort(growth[broken])[:most]])


def separating_directions(likelihood: Likelihood, source: RowSource, params: Array) -> Array | None:
    """Return an orthonormal basis (k, r) of what separation leaves undetermined, if anything."""
    margins, width = _Margins(likelihood, params), likelihood.width()
    directions = _free_directions(margins, source, width)
    if not directions.shape[0]:
        return None
    # The solver has often found the direction already.
    known = np.atleast_1d(spsolve((directions @ directions.T).tocsc(), directions @ params))
    known /= max(float(np.linalg.norm(known)), _ZERO)
    extremes = partial(margins.extremes, sparse.csr_array(known[None]) @ directions)
    fall, growth = source.total(extremes, width, lambda a, b: np.maximum(a, b))
    if fall > _ZERO:
        known, growth = np.zeros_like(known), 0.0
    left, is_margin = source.total(
        partial(margins.unsettled, directions, known),
        width,
        lambda a, b: (sparse.vstack([a[0], b[0]], format="csr"), np.append(a[1], b[1])),
    )
    separated = growth > _ZERO
    while len(is_margin) and (grown := _growing(left)).any():
        separated |= is_margin[grown].any()
        left, is_margin = left[np.flatnonzero(~grown)], is_margin[~grown]
    if (moving := row_lengths(left.T) > 0).any():
        triangle = triangle_of(left[:, np.flatnonzero(moving)].toarray())
        directions = _narrowed(directions, moving, triangle)
    return np.linalg.qr(directions.toarray().T)[0] if separated and directions.shape[0] else None
