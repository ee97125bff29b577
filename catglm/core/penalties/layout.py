"""The coordinates that a penalty is simple in, and their map to the parameters.

They are the slopes of standardized columns, in a basis that suits the penalty: the J symmetric
slopes of a multinomial logit, say, or a mean slope and its contrasts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from catglm.core import Array
from catglm.core.penalties.norms import Norm
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.predictor.columns import Columns, MixedColumns, dense_part, moments

# A column is constant if its spread is within rounding of its mean.
CONSTANT = 1e-13
_CONSTANT_IF_SPARSE = 1e-6


class Slopes(NamedTuple):
    """Columns that have equally many coefficients, and are all penalized or all free.

    Attributes
    ----------
    positions : ndarray (m, 1) or (m, q)
        Where each column's coefficients are among the parameters.
    spread : ndarray (m,)
        Each column's standard deviation; 0 if it is constant.
    terms : ndarray (m,)
        The number of each column's term.
    symmetric : bool
        Whether the coefficients are differences from those of an arbitrary reference.
    """

    positions: Array
    spread: Array
    terms: Array
    penalized: bool
    symmetric: bool = False


def centered(x: Columns, shares: Array) -> tuple[Array, Array, Array]:
    """Return the dense columns less their means, those means, and every column's deviation."""
    dense = dense_part(x)
    means = dense @ shares
    dense = dense - means[:, None]
    own = np.sqrt(np.einsum("in,in,n->i", dense, dense, shares))
    own[own <= CONSTANT * np.abs(means)] = 0.0
    if not isinstance(x, MixedColumns):
        return dense, means, own
    first, second = moments(x, shares)
    spread = np.sqrt(np.maximum(second - first * first, 0.0))
    spread[spread <= _CONSTANT_IF_SPARSE * np.abs(first)] = 0.0
    spread[x.is_dense] = own
    return dense, means, spread


@dataclass(frozen=True, eq=False)
class Block:
    """Slopes under a penalty. Column i has the coordinates ``i * r + d``, for d in the `basis`."""

    slopes: Slopes
    shrinkage: Shrinkage

    @property
    def _splits(self) -> bool:
        local = self.slopes.positions.shape[1] > 1
        return local and self.slopes.penalized and self.shrinkage.form.splits

    @cached_property
    def basis(self) -> Array:
        """What a unit of each of a standardized column's r coordinates adds to its coefficients."""
        width = self.slopes.positions.shape[1]
        if self._splits:
            return linalg.helmert(width, full=True) * np.sqrt([[width]] + [[1]] * (width - 1))
        if self.slopes.penalized and self.slopes.symmetric and width > 1:
            return np.vstack([np.eye(width), -np.ones(width)])
        return np.eye(width)

    @cached_property
    def _term_sizes(self) -> Array:
        """The number of columns that vary, in each column's term."""
        terms = self.slopes.terms
        return np.maximum(np.bincount(terms, self.slopes.spread > 0), 1)[terms]

    @cached_property
    def factors(self) -> Array:
        """What each column is multiplied by. A constant column vanishes, so its slopes stay 0."""
        scale, terms = self.slopes.spread, self.slopes.terms
        if self.shrinkage.form.by_term and not self.shrinkage.standardize:
            # A group's length must weigh its raw coefficients alike.
            scale = np.sqrt(np.bincount(terms, scale * scale)[terms] / self._term_sizes)
        return 1 / np.where(self.slopes.spread > 0, scale, np.inf)

    def norm(self) -> Norm:
        """Return the lasso and the ridge, each in full. Term t has the groups 2 t and 2 t + 1."""
        shrinkage, (count, width) = self.shrinkage, self.slopes.positions.shape
        unit: Array = np.ones(count)
        if not shrinkage.standardize:
            terms = self.slopes.terms
            common = np.zeros(terms.max() + 1)
            np.maximum.at(common, terms, self.factors)
            unit = common[terms] if shrinkage.form.by_term else self.factors
            unit = np.where(unit > 0, unit, 1.0)
        unit = np.outer(unit * self.slopes.penalized, np.ones(len(self.basis)))
        kink, ridge = unit, unit * unit
        if not shrinkage.form.by_term:
            return Norm(kink.ravel(), ridge.ravel())
        contrast = (np.arange(len(self.basis)) > 0) & self._splits
        sizes = np.where(contrast, width - 1, 1 if self._splits else width)
        kink = kink * np.sqrt(np.outer(self._term_sizes, sizes))
        groups = 2 * self.slopes.terms[:, None] + contrast
        return Norm(kink.ravel(), ridge.ravel(), groups.ravel())


@dataclass(frozen=True, eq=False)
class Layout:
    """All the coordinates: first the parameters that are not slopes, then each block's."""

    size: int
    blocks: Sequence[Block]

    @cached_property
    def others(self) -> Array:
        """The positions of the parameters that are not slopes."""
        other = np.ones(self.size, bool)
        for block in self.blocks:
            other[block.slopes.positions] = False
        return np.flatnonzero(other)

    @cached_property
    def to_params(self) -> sparse.csr_array:
        """The map from coordinates to parameters, with dense columns still centered."""
        maps = [sparse.eye_array(len(self.others))] + [
            sparse.kron(sparse.diags_array(block.factors), sparse.csr_array(block.basis.T), "csr")
            for block in self.blocks
        ]
        order = np.concatenate([self.others, *(b.slopes.positions.ravel() for b in self.blocks)])
        return sparse.csr_array(sparse.block_diag(maps, "csr"))[np.argsort(order)]

    @cached_property
    def norm(self) -> Norm:
        """The lasso and the ridge, each in full."""
        free = np.zeros(len(self.others))
        norms = [Norm(free, free, np.full(len(free), -1)), *(b.norm() for b in self.blocks)]
        kinks, ridges, groups = zip(*norms)
        grouped = None if groups[-1] is None else np.concatenate(groups) + 1
        return Norm(np.concatenate(kinks), np.concatenate(ridges), grouped)

    def start(self, params: Array) -> Array:
        """Return the coordinates of parameters whose slopes are all 0."""
        return np.pad(params[self.others], (0, self.to_params.shape[1] - len(self.others)))

    def spreads(self) -> Array:
        """Return the standard deviation of each penalized parameter's column; NaN for the rest."""
        spreads = np.full(self.size, np.nan)
        for slopes in (block.slopes for block in self.blocks if block.slopes.penalized):
            spreads[slopes.positions] = slopes.spread[:, None]
        return spreads
