"""Summaries of a response with very many values, at a cost that does not grow with their number.

A cumulative model with global terms has P(Y <= j) = F(alpha_j + t), for one index t on each row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev
from scipy import sparse

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.expansion.pieces import Local, Shared
from catglm.core.expansion.predictor import ONES
from catglm.core.predictor.columns import MixedColumns
from catglm.data.columns import Table
from catglm.inference.specification import Specification, View

# With fewer categories than this, all their probabilities cost no more than the shortcut.
_MANY_CATEGORIES = 1_000
# On each unit of eta, a polynomial through this many points is a smooth cdf to nine digits or more.
_POINTS = 14


def _interpolation(intercepts: Array) -> tuple[Array, sparse.csr_array]:
    """Return a few points, and the weights (q, points) that give a curve at the intercepts."""
    nodes = chebyshev.chebpts1(_POINTS)
    to_weights = np.linalg.inv(chebyshev.chebvander(nodes, _POINTS - 1))
    points, blocks = [], []
    for run in np.split(intercepts, 1 + np.flatnonzero(np.diff(np.floor(intercepts)))):
        if len(run) <= _POINTS:
            points.append(run)
            blocks.append(sparse.eye_array(len(run)))
        else:
            middle = np.floor(run[0]) + 0.5
            points.append(middle + nodes / 2)
            blocks.append(chebyshev.chebvander(2 * (run - middle), _POINTS - 1) @ to_weights)
    return np.concatenate(points), sparse.csr_array(sparse.block_diag(blocks))


@dataclass(frozen=True, eq=False)
class Curves:
    """The cumulative curves of a single model that are one curve, shifted."""

    specification: Any
    _means: dict[bytes, tuple[Array, sparse.csr_array]] = field(default_factory=dict)

    # About the numbers held for each row.
    width = 256

    @classmethod
    def of(cls, specification: Specification) -> Curves | None:
        """Return the curves, if the model has such and they are worth using."""
        likelihood = getattr(specification, "likelihood", None)
        if likelihood is None or len(specification.response.categories) < _MANY_CATEGORIES:
            return None
        plain = {p.effect for p in specification.parameters} <= {"intercept", "global"}
        free = likelihood.ratio.paired and likelihood.predictor.constraint is None
        return cls(specification) if plain and free and likelihood.cdf.smooth else None

    @property
    def _q(self) -> int:
        return self.specification.likelihood.predictor.n_equations

    def _index(self, params: Array, table: Table) -> Expansion:
        """Expand t, (1, n)."""
        rows, sign = self.specification.rows(table), self.specification.likelihood.predictor.sign
        slopes = np.arange(self._q, len(params))
        index = params[slopes] @ rows.x + (0.0 if rows.offset is None else rows.offset)
        pieces = [Shared(np.array([0]), ONES, rows.x, slopes)] if len(slopes) else []
        return sign * Expansion(index[None], pieces)

    def _above(self, eta: Expansion) -> tuple[Expansion, Array]:
        """Return 1 - F, and f."""
        terms = self.specification.likelihood.cdf.terms(eta.values)
        density = np.exp(terms.log_pdf)
        return eta.chain(np.exp(terms.log_sf), -density), density

    def _view(self, labels: pd.Index, expand: Any) -> View:
        return View(labels, lambda params, table: expand(params, table).values, expand)

    def exceedance(self, labels: pd.Index, positions: Array) -> View:
        """Return P(Y > j) for some categories j, where -1 lies below them all."""
        varies = ((positions >= 0) & (positions < self._q))[:, None]
        cuts = positions.clip(0, self._q - 1)[:, None]

        def expand(params: Array, table: Table) -> Expansion:
            own = Local(np.arange(len(cuts)), np.ones(cuts.shape), ONES, cuts)
            above, _ = self._above(Expansion(params[cuts], [own]) + self._index(params, table))
            return above * (1.0 * varies) + (positions < 0)[:, None]

        return self._view(labels, expand)

    def _expand_mean(self, scores: Array, params: Array, table: Table) -> Expansion:
        # The mean is the first score, plus each later step times the chance of taking it.
        intercepts = params[: self._q]
        if (found := self._means.get(key := intercepts.tobytes())) is None:
            points, weights = _interpolation(intercepts)
            steps = sparse.diags_array(np.diff(scores))
            found = self._means[key] = points, sparse.csr_array(steps @ weights)
        points, weights = found
        above, density = self._above(self._index(params, table) + points[:, None])
        mean = above.weighted_sum(weights.sum(axis=0)[None, :, None]) + scores[0]
        columns = MixedColumns.sparse(density, weights)
        by_intercept = Shared(np.array([0]), -ONES, columns, np.arange(self._q))
        return Expansion(mean.values, [*mean.pieces, by_intercept])

    def mean(self, labels: pd.Index, scores: Array) -> View:
        """Return the mean score."""
        return self._view(labels, partial(self._expand_mean, scores))

    def reaching(self, shares: Array, params: Array, table: Table) -> tuple[Array, Any]:
        """Return the first category that reaches each share (m, 1 or n), and P(Y <= j)."""
        cdf, intercepts = self.specification.likelihood.cdf, params[: self._q]
        index = self._index(params, table).values

        def heights(at: Array) -> Array:
            below = np.exp(cdf.terms(intercepts.take(at, mode="clip") + index).log_cdf)
            return np.where(at < self._q, below, 1.0)

        return intercepts.searchsorted(cdf.quantile(shares) - index), heights
