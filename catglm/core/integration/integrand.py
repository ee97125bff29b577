"""The likelihood of some rows times the density of their effects, and its peak.

Effects are standard normal. Row i's eta is ``eta[:, i] + loadings[:, :, i]' @ factor @ u``, where u
is its cell's effects. See `layouts` for cells, fronts and units.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf
from catglm.core.distributions.ratios import Ratio, RowTerms
from catglm.core.distributions.row_information import RowInformation
from catglm.core.integration.groups import Groups
from catglm.core.integration.layouts import Curvature, Layout
from catglm.core.rows import Rows

# Modes are found to this many standard deviations of the effects.
_MODE_TOLERANCE = 3e-7
_MOST_STEPS, _MOST_HALVINGS = 100, 30
# No step moves an effect by more than this many standard deviations.
_LONGEST_STEP = 2.0
_ROUNDING = 1e-11
_DIFFERENCE = 4e-7


class Point(NamedTuple):
    """Effects (D, cells), with eta and the rows' terms there, and each unit's log integrand."""

    effects: Array
    eta: Array
    terms: RowTerms
    height: Array


class Peak(NamedTuple):
    """The modes, with Newton's next step from them, which is all but 0.

    Attributes
    ----------
    score, information : ndarray (d, cells), (d, d, cells)
        About the effects before `factor` standardizes them.
    """

    point: Point
    score: Array
    information: Array
    curvature: Curvature
    step: Array


@dataclass(frozen=True, eq=False)
class Integrand:
    """The function to integrate, on one block of rows.

    Attributes
    ----------
    eta : ndarray (e, n)
        With the effects at 0.
    loadings : ndarray (d, 1 or e, n)
        The derivative of eta in each effect. The middle axis is 1 if all equations move together.
    factor : ndarray (d, D)
    cells : Groups
        The rows of each cell.
    guide : Cdf
        A cdf like `cdf` whose information is smooth and never negative.
    """

    ratio: Ratio
    cdf: Cdf
    guide: Cdf
    rows: Rows
    eta: Array
    loadings: Array
    factor: Array
    cells: Groups
    layout: Layout

    def to_rows(self, effects: Array) -> Array:
        """Return what effects (D, ..., cells) add to eta, (1 or e, ..., n)."""
        by_row = self.cells.spread(self.unstandardized(effects))
        return np.einsum("drn,d...n->r...n", self.loadings, by_row)

    def unstandardized(self, effects: Array) -> Array:
        """Return ``factor @ effects``."""
        return _along_first(self.factor, effects)

    def standardized(self, derivatives: Array) -> Array:
        """Turn derivatives (d, ..., cells) into derivatives in the standard normal effects."""
        return _along_first(self.factor.T, derivatives)

    def folded(self, values: Array) -> Array:
        """Sum values (..., e, n) over the equations if those move together."""
        together = self.loadings.shape[1] < values.shape[-2]
        return values.sum(axis=-2, keepdims=True) if together else values

    def to_cells(self, values: Array) -> Array:
        """Turn weighted derivatives in eta (..., e, n) into those in effects, (d, ..., cells)."""
        return self.cells.sum(np.einsum("drn,...rn->d...n", self.loadings, self.folded(values)))

    def weigh(self, information: RowInformation | None, vectors: Array) -> Array:
        """Multiply vectors (..., 1 or e, n) by each row's weighted information."""
        assert information is not None
        vectors = self.rows.weighted(vectors)
        if len(self.eta) == 1:
            return vectors * information.diagonal
        if vectors.shape[-2] == 1:
            return vectors * information.times(np.ones(1))
        return information.times(vectors)

    def row_information(self, cdf: Cdf, eta: Array) -> RowInformation | None:
        """Return each row's observed information about eta under a cdf."""
        return self.ratio.row_terms(cdf, eta, self.rows, True).information

    def cell_information(self, information: RowInformation | None) -> Array:
        """Return each cell's information about its effects, (d, d, cells)."""
        return self.to_cells(self.weigh(information, self.loadings))

    @cached_property
    def _congruence(self) -> Array:
        """The map from S to ``factor.T @ S @ factor``, both flattened."""
        return np.einsum("ia,jb->abij", self.factor, self.factor).reshape(-1, len(self.factor) ** 2)

    def factorize(self, information: Array) -> Curvature:
        """Add the effects' own density to each cell's information, and factorize the total."""
        fronts = _along_first(self._congruence, information.reshape(-1, information.shape[-1]))
        fronts = fronts.reshape(-1, *self.layout.shares.shape)
        np.einsum("iic->ic", fronts)[...] += self.layout.shares
        return self.layout.factorize(fronts)

    def log_density(self, effects: Array) -> Array:
        """Return each cell's share of the log density of effects (D, ..., cells)."""
        return -0.5 * np.einsum("ic,i...c->...c", self.layout.shares, effects**2)

    def at(self, effects: Array) -> Point:
        """Evaluate at some effects."""
        eta = self.eta + self.to_rows(effects)
        terms = self.ratio.row_terms(self.cdf, eta, self.rows, True)
        by_cell = self.cells.sum(self.rows.weighted(terms.loglike)) + self.log_density(effects)
        return Point(effects, eta, terms, self.layout.units.sum(by_cell))

    def information_slope(
        self, cdf: Cdf, eta: Array, here: RowInformation | None, matrices: Array
    ) -> Array:
        """Differentiate the trace of each row's information times its matrix, in eta.

        Third derivatives are symmetric, so this needs a difference only in the directions that the
        effects move eta in: the rows of `matrices`, (1 or e, 1 or e, n).
        """
        slope = np.zeros_like(eta)
        for move, vectors in zip(_DIFFERENCE * np.eye(len(matrices))[..., None], matrices):
            slope += self.weigh(self.row_information(cdf, eta + move), vectors)
            slope -= self.weigh(here, vectors)
        return slope / _DIFFERENCE

    def _newton(self, point: Point) -> Peak:
        score = self.to_cells(self.rows.weighted(point.terms.score))
        information = self.cell_information(point.terms.information)
        curvature = self.factorize(information)
        if (upward := ~np.isfinite(curvature.log_volume)).any():
            safe = self.cell_information(self.row_information(self.guide, point.eta))
            information = np.where(self.layout.units.spread(upward), safe, information)
            curvature = self.factorize(information)
        step = curvature.solve(self.standardized(score) - self.layout.shares * point.effects)
        return Peak(point, score, information, curvature, step)

    def _climb(self, point: Point, step: Array) -> Point:
        """Step uphill, halving the step of each unit that does not gain."""
        units = self.layout.units
        longest = np.maximum.reduceat(np.abs(step).max(axis=0), units.starts)
        length = _LONGEST_STEP / np.maximum(longest, _LONGEST_STEP)
        floor = point.height - _ROUNDING * (1 + np.abs(point.height))
        for _ in range(_MOST_HALVINGS):
            trial = self.at(point.effects + units.spread(length) * step)
            if (gained := trial.height >= floor).all():
                break
            length[~gained] /= 2
        return trial

    def peak(self, start: Array) -> Peak | None:
        """Find every mode at once by Newton's method; None if the likelihood is not finite."""
        point = self.at(start)
        for steps in range(_MOST_STEPS):
            peak = self._newton(point)
            longest = np.abs(peak.step).max()
            if not np.isfinite(longest + point.height.sum()):
                break
            # Differences of the score need the modes to follow even a tiny move in the parameters.
            if longest < _MODE_TOLERANCE and steps:
                return peak
            point = self._climb(point, peak.step)
        return self.peak(np.zeros_like(start)) if start.any() else None


def _along_first(matrix: Array, values: Array) -> Array:
    if len(values) == 1:
        return np.multiply.outer(matrix[:, 0], values[0])  # BLAS is slow at this.
    return (matrix @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])
