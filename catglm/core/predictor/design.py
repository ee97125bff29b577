"""Z, the derivative of eta in the parameters, as an operator on one block of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.distributions.row_information import RowInformation

# With more equations than this, summing pairs by equation is faster through a sparse matrix.
_FEW_EQUATIONS = 24


class Shared(NamedTuple):
    """Coefficients that serve every equation: Z[j, c] = direction[j] * columns[c].

    A `direction` of None means ones. For coefficients that eta is not linear in, `bend` holds the
    second derivative of eta in the coefficient and in eta itself.
    """

    columns: Array
    direction: Array | None = None
    bend: Array | float | None = None

    def along(self, values: Array) -> Array:
        """Contract (..., equations, n) with the direction."""
        return (values if self.direction is None else values * self.direction).sum(axis=-2)


class InformationParts(NamedTuple):
    """Z'WZ in pieces, with m local columns and r other coefficients.

    Attributes
    ----------
    diagonal, band : ndarray (q, m, m)
        Local by local, within an equation and between it and the next.
    outer : ndarray (m q, m q)
        Local by local, valid where the row's equation comes before the column's.
    border : ndarray (m q, r)
    corner : ndarray (r, r)
        Valid on and above the diagonal.
    """

    diagonal: Array
    band: Array | None
    outer: Array | None
    border: Array
    corner: Array


@dataclass
class Design:
    """The design of one block. Its coefficients are local (by column), attribute, then shared.

    Attributes
    ----------
    local : ndarray (m, n)
        Columns with a coefficient in each equation. The first is the intercept's.
    pairs : ndarray (2, n), optional
        If given, each row has two equations only: these, counted from 1. The numbers 0 and q + 1
        stand for the infinite ends.
    """

    n_equations: int
    local: Array
    attributes: Array | None
    shared: list[Shared]
    pairs: Array | None

    def _spread(self, values: Array) -> Array:
        """Lay out values over all q equations."""
        if self.pairs is None:
            return values
        n = values.shape[-1]
        spread = np.zeros((self.n_equations + 2) * n)
        spread[self.pairs * n + np.arange(n)] = values
        return spread.reshape(self.n_equations + 2, n)[1:-1]

    def by_equation(self, values: Array, columns: Array) -> Array:
        """Sum values * columns over rows, giving (..., columns, q)."""
        if self.pairs is not None:
            q, n = self.n_equations, values.shape[-1]
            if len(columns) == 1:
                totals = np.bincount(self.pairs.ravel(), (values * columns).ravel(), q + 2)
                return totals[None, 1:-1]
            if q > _FEW_EQUATIONS:
                entries = (values.T.ravel(), self.pairs.T.ravel(), np.arange(0, 2 * n + 1, 2))
                return (sparse.csc_array(entries, shape=(q + 2, n)) @ columns.T)[1:-1].T
        return (self._spread(values) @ columns.T).swapaxes(-1, -2)

    def pull(self, values: Array) -> Array:
        """Return Z'values, summed over rows: (..., equations, n) to (..., coefficients)."""
        batch = values.shape[:-2]
        parts = [self.by_equation(values, self.local).reshape(*batch, -1)]
        if self.attributes is not None:
            flat = self.attributes.reshape(len(self.attributes), -1)
            parts.append(values.reshape(*batch, -1) @ flat.T)
        parts += [part.along(values) @ part.columns.T for part in self.shared]
        return np.concatenate(parts, axis=-1)

    def pull_rows(self, values: Array) -> Array:
        """Return Z'values for each row: (..., equations, n) to (..., coefficients, n)."""
        local = self._spread(values)[..., None, :, :] * self.local[:, None]
        parts = [
            local.reshape(*values.shape[:-2], len(self.local) * self.n_equations, values.shape[-1])
        ]
        if self.attributes is not None:
            parts.append(np.einsum("...jn,ajn->...an", values, self.attributes))
        parts += [part.along(values)[..., None, :] * part.columns for part in self.shared]
        return np.concatenate(parts, axis=-2)

    def dense(self) -> Array:
        """Return Z itself, (q, coefficients, n)."""
        q = self.n_equations
        return self.pull_rows(np.broadcast_to(np.eye(q)[:, :, None], (q, q, self.local.shape[1])))

    def _local_grams(self, values: Array, local: Array) -> Array:
        """Sum values[j] * local local' over rows, giving (q, m, m)."""
        if len(local) == 1:
            return self.by_equation(values, local * local).reshape(-1, 1, 1)
        products = (self._spread(values)[:, None] * local).reshape(-1, local.shape[1])
        return (products @ local.T).reshape(self.n_equations, len(local), len(local))

    def information(
        self, rows: RowInformation, weights: Array | None, score: Array | None
    ) -> InformationParts:
        """Return Z'WZ, less the bend of eta times `score`, which is already weighted."""
        local = self.local if weights is None else self.local * np.sqrt(weights)
        n, size = local.shape[1], len(local) * self.n_equations
        outer = None
        if rows.left is not None and rows.right is not None:
            left = (local[:, None] * rows.left).reshape(size, n)
            symmetric = rows.right is rows.left
            right = left if symmetric else (local[:, None] * rows.right).reshape(size, n)
            outer = rows.sign * (left @ right.T)

        def weigh(vectors: Array) -> Array:
            return rows.times(vectors) if weights is None else rows.times(vectors) * weights

        n_attributes = 0 if self.attributes is None else len(self.attributes)
        n_others = n_attributes + sum(len(part.columns) for part in self.shared)
        border = np.empty((size, n_others))
        corner = np.zeros((n_others, n_others))
        if self.attributes is not None:
            weighed = weigh(self.attributes).reshape(n_attributes, -1)
            with_local = weighed.reshape(self.attributes.shape) @ self.local.T
            border[:, :n_attributes] = with_local.T.reshape(size, n_attributes)
            with_own = self.attributes.reshape(n_attributes, -1) @ weighed.T
            corner[:n_attributes, :n_attributes] = with_own
        stop = n_attributes
        for index, part in enumerate(self.shared):
            own = slice(stop, stop := stop + len(part.columns))
            weighed = weigh(np.ones(n) if part.direction is None else part.direction)
            if score is not None and part.bend is not None:
                weighed -= score * part.bend
            border[:, own] = self._local_by_shared(weighed, part.columns)
            if self.attributes is not None:
                along = (self.attributes * weighed).sum(axis=1)
                corner[:n_attributes, own] = along @ part.columns.T
            row = n_attributes
            for earlier in self.shared[: index + 1]:
                other = slice(row, row := row + len(earlier.columns))
                corner[other, own] = earlier.columns @ (part.columns * earlier.along(weighed)).T
        band = None if rows.band is None else self._local_grams(rows.band, local)
        return InformationParts(
            self._local_grams(rows.diagonal, local), band, outer, border, corner
        )

    def _local_by_shared(self, values: Array, columns: Array) -> Array:
        if len(self.local) == 1:
            return self.by_equation(values * self.local, columns).T
        products = self.local[:, None] * self._spread(values)
        return products.reshape(-1, products.shape[-1]) @ columns.T
