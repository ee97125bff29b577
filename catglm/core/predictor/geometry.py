"""Linear dependence among columns: by QR for dense ones, and by elimination for the others."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from catglm.core import Array

# An entry of a direction this small, beside its largest, is rounding error.
_NOISE = 1e-12
_LEAST_PIVOT = 1e-7


def triangle_of(matrix: Array) -> Array:
    """Return the square R of a QR factorization."""
    upper = np.linalg.qr(matrix, mode="r")
    return np.concatenate([upper, np.zeros((matrix.shape[1] - len(upper), matrix.shape[1]))])


def merge_triangles(first: Array, second: Array) -> Array:
    """Return the R of two blocks of rows from the R of each."""
    return triangle_of(np.concatenate([first, second]))


def independent_columns(matrix: Array, tolerances: Array) -> list[int]:
    """List the columns of which earlier ones leave more than their tolerance."""
    found = np.zeros((len(matrix), matrix.shape[1]))
    kept: list[int] = []
    for index, column in enumerate(matrix.T):
        span = found[:, : len(kept)]
        for _ in range(2):  # The second pass removes the first one's rounding error.
            column = column - span @ (column @ span)
        if (norm := linalg.norm(column)) > tolerances[index]:
            found[:, len(kept)] = column / norm
            kept.append(index)
    return kept


def without_noise(matrix: Array | sparse.sparray) -> sparse.csr_array:
    """Drop the entries that are rounding error in numbers of about unit size."""
    matrix = sparse.csr_array(matrix)
    matrix.data[np.abs(matrix.data) < _NOISE] = 0.0
    matrix.eliminate_zeros()
    return matrix


def row_lengths(matrix: sparse.sparray) -> Array:
    """Return the Euclidean length of each row."""
    matrix = matrix.tocsr()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.sqrt(np.bincount(rows, matrix.data**2, matrix.shape[0]))


def unit_rows(matrix: Array | sparse.sparray) -> sparse.csr_array:
    """Scale each row to unit length, and drop its noise."""
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.data /= np.repeat(row_lengths(matrix), np.diff(matrix.indptr))
    return without_noise(matrix)


def last_dependent(relations: Array, first: int = 0) -> dict[int, Array]:
    """Find the columns that earlier ones determine, given relations (r, p) that span all such.

    Each comes with a relation in which it has the weight 1, and the others found have 0.
    Columns before `first` are not examined.
    """
    relations = relations / np.abs(relations).max(axis=1, keepdims=True, initial=0.0)
    unused, found = np.ones(len(relations), bool), {}
    for column in (first + np.flatnonzero(relations[:, first:].any(axis=0)))[::-1].tolist():
        weights = relations[:, column].copy()
        pivot = int(np.abs(weights * unused).argmax())
        if unused[pivot] and abs(weights[pivot]) > _LEAST_PIVOT:
            relations[pivot] /= weights[pivot]
            unused[pivot], found[column], weights[pivot] = False, pivot, 0.0
            others = np.flatnonzero(np.abs(weights) > _NOISE)
            relations[others] -= np.outer(weights[others], relations[pivot])
    return {column: relations[pivot] for column, pivot in found.items()}
