"""Columns that stay sparse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse

from catglm.core import Array


@dataclass(frozen=True, eq=False)
class SparseColumn:
    """One column of a sparse matrix that it shares with others; all of it if `position` is None.

    `np.asarray` gives its values in full.
    """

    matrix: sparse.csr_array
    position: int | None = None

    dtype: ClassVar[np.dtype[np.float64]] = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values."""
        return self.matrix.shape if self.position is None else self.matrix.shape[:1]

    @property
    def ndim(self) -> int:
        """1 for a column, 2 for a matrix."""
        return 2 if self.position is None else 1

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, index: slice | Array) -> SparseColumn:
        return SparseColumn(self.matrix[index], self.position)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.position is None:
            return np.asarray(self.matrix.toarray(), dtype)
        return np.asarray(self.matrix[:, [self.position]].toarray()[:, 0], dtype)

    def missing(self) -> Array:
        """Mark the rows that hold a NaN."""
        matrix = self.matrix
        gaps = np.isnan(matrix.data)
        if self.position is not None:
            gaps &= matrix.indices == self.position
        mask = np.zeros(len(self), bool)
        mask[np.searchsorted(matrix.indptr, np.flatnonzero(gaps), "right") - 1] = True
        return mask


def own_matrix(matrix: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """Copy a sparse matrix into floats, with one entry for each cell."""
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    return matrix


def is_sparse_series(values: object) -> bool:
    """Tell whether a value is a pandas column of numbers that leaves out its zeros."""
    dtype = getattr(values, "dtype", None)
    return (
        isinstance(dtype, pd.SparseDtype)
        and dtype.kind in "biuf"
        and not pd.isna(dtype.fill_value)
        and dtype.fill_value == 0
    )


def join_series(columns: Sequence[pd.Series]) -> sparse.csr_array:
    """Put sparse pandas columns side by side."""
    arrays = [getattr(column, "array", column) for column in columns]
    values = np.concatenate([array.sp_values for array in arrays], dtype=float)
    rows = np.concatenate([array.sp_index.indices for array in arrays])
    starts = np.cumsum([0, *(len(array.sp_values) for array in arrays)])
    return sparse.csc_array((values, rows, starts), (len(arrays[0]), len(arrays))).tocsr()
