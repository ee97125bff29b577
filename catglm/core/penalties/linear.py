"""The loss of a linear predictor, whose cost follows the columns in use and not their number."""

from __future__ import annotations

from functools import partial

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf
from catglm.core.distributions.ratios import Ratio
from catglm.core.distributions.row_information import RowInformation
from catglm.core.penalties.curvatures import PooledCurvature, SheetCurvature
from catglm.core.penalties.losses import Point, Price
from catglm.core.penalties.metrics import Blocks, Curvature
from catglm.core.penalties.sheets import Sheets, Working
from catglm.core.predictor.columns import dense_part, stored_width
from catglm.core.rows import Rows

# Cumulative curves may overlap by this much, which prediction takes for touching.
_OVERLAP = 1e-9
_STIFFNESS = 1.0
# Rough costs, in multiplications within a matrix product.
_EVALUATION_COST = 8e6
_CALL_COST = 3e5
_DENSE_CELL_COST = 35.0
_SPARSE_CELL_COST = 150.0
_ETA_COST = 700.0
_UPKEEP_COST = 1000.0


class LinearLoss:
    """The loss of eta = `offset` + the sheets' shares.

    If `ordered`, an augmented Lagrangian keeps the equations in order at every row.
    """

    def __init__(
        self,
        ratio: Ratio,
        cdf: Cdf,
        rows: Rows,
        sheets: Sheets,
        offset: Array | None,
        ordered: bool,
    ) -> None:
        self.ratio, self.cdf, self.rows, self.offset = ratio, cdf, rows, offset
        self.sheets, self.shares, self._working = sheets, sheets.shares, sheets.whole
        n, q = len(rows), rows.n_equations
        self._multipliers = np.zeros((q - 1, n)) if ordered else None
        # Where a row's two equations lie in eta; the infinite ends borrow their neighbours'.
        self._pairs = np.stack([rows.y - 1, rows.y]).clip(0, q - 1) * n + np.arange(n)

    def narrow(self, index: Array) -> Array:
        self._working = self.sheets.holding(index)
        return np.concatenate(self._working.positions)

    def _eta(self, theta: Array, columns: Working) -> Array:
        eta = columns.push(theta)
        return eta if self.offset is None else eta + self.offset

    def _spread(self, paired: Array) -> Array:
        """Lay out values (2, n) over all q equations."""
        shape = self.rows.n_equations, len(self.rows)
        return np.bincount(self._pairs.ravel(), paired.ravel(), np.prod(shape)).reshape(shape)

    def _pressure(self, eta: Array) -> Array | None:
        """Return the force that holds each pair of curves apart, if order is enforced."""
        if self._multipliers is None:
            return None
        return np.maximum(self._multipliers - _STIFFNESS * np.diff(eta, axis=0), 0.0)

    def evaluate(self, theta: Array) -> Point:
        eta, paired = self._eta(theta, self._working), self.ratio.paired
        terms = self.ratio.row_terms(
            self.cdf, eta.take(self._pairs) if paired else eta, self.rows, False
        )
        value, slope = -float(terms.loglike @ self.shares), terms.score * -self.shares
        slope = self._spread(slope) if paired else slope
        strain = 0.0
        if (pressure := self._pressure(eta)) is not None:
            value += (strain := float(np.vdot(pressure, pressure)) / (2 * _STIFFNESS))
            slope[:-1] += pressure
            slope[1:] -= pressure
        working = self._working
        gradient = working.pull(slope)
        complete = sum(map(len, working.positions)) == working.size
        return Point(
            theta,
            value if np.isfinite(value + gradient.sum()) else np.inf,
            gradient,
            gradient.copy if complete else partial(self.sheets.whole.pull, slope),
            strain,
        )

    def curvature(self, theta: Array) -> Curvature:
        return SheetCurvature(self.sheets, self._information(self._eta(theta, self.sheets.whole)))

    def rough_curvature(self, theta: Array) -> Blocks | None:
        if self.sheets.gram is None:
            return None
        rows = self._information(self._eta(theta, self._working))
        return PooledCurvature.of(self.sheets, rows)

    def _information(self, eta: Array) -> RowInformation:
        """Return each row's share of a curvature in eta that is never negative."""
        if not self.ratio.paired:
            rows = self.ratio.expected_information(self.cdf, eta, self.rows)
            left = None if rows.left is None else rows.left * self.shares
            return rows._replace(diagonal=rows.diagonal * self.shares, left=left)
        _, score, pair = self.ratio.row_terms(self.cdf, eta.take(self._pairs), self.rows, True)
        assert pair is not None and pair.band is not None
        own = pair.diagonal if self.cdf.log_concave else np.maximum(pair.diagonal, score * score)
        diagonal, band = self._spread(own * self.shares), self._spread(pair.band * self.shares)
        if (pressure := self._pressure(eta)) is not None:
            springs = _STIFFNESS * (pressure > 0)
            diagonal[:-1] += springs
            diagonal[1:] += springs
            band[:-1] -= springs
        return RowInformation(diagonal, band)

    def settle(self, theta: Array) -> tuple[bool, int]:
        if self._multipliers is None:
            return True, 0
        before, pressure = self._multipliers, self._pressure(self._eta(theta, self._working))
        assert pressure is not None
        settled = bool(np.abs(pressure - before).max() <= _STIFFNESS * _OVERLAP)
        if not settled:
            self._multipliers = pressure
        return settled, int(np.count_nonzero(pressure))

    def price(self, size: int) -> Price:
        n, sheets = len(self.rows), self._working.sheets
        stored = sum(stored_width(sheet.x) for sheet in sheets)
        dense = sum(len(dense_part(sheet.x)) for sheet in sheets)
        row = _DENSE_CELL_COST * dense + _SPARSE_CELL_COST * (stored - dense)
        evaluation = _EVALUATION_COST + n * (row + _ETA_COST * self.rows.n_equations)
        density = stored / sum(len(sheet.x) for sheet in sheets)
        strips = min(size, sum(len(sheet.directions) for sheet in sheets))
        products = size * n * density * (size + 2 * strips * _DENSE_CELL_COST)
        factor = (strips**2 * (_CALL_COST + n) + products + size**3) / 1.5
        return Price(factor / evaluation, _UPKEEP_COST * size**2 / evaluation)
