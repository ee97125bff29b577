"""Ways to turn a slope into a step: a diagonal or a factored curvature, corrected by secants."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from catglm.core import Array
from catglm.core.penalties.norms import Face

# Collinear columns leave the curvature singular, so this share of its diagonal is added.
_DAMPING = 1e-9
_LEAST_CURVATURE = 1e-12
# A column whose rows lie far in a tail is nearly flat, but not for long. So its diagonal is raised
# to this share of the usual.
_LEAST_SHARE = 0.02
# A factor is made afresh once this many of its coordinates are at 0, or the ridge has changed so.
_MOST_HELD = 32
_RIDGE_DRIFT = 1.3
_SECANTS = 10
# The curvature is computed for this many more coordinates than a face has.
_BATCH_SHARE, _LEAST_BATCH = 0.15, 16


class Blocks(Protocol):
    """A symmetric matrix that is formed only in part. Coordinates are given by position."""

    def block(self, rows: Array, columns: Array) -> Array:
        """Return a dense block."""


class Curvature(Blocks, Protocol):
    """The second derivatives of a loss at one point."""

    def diagonal(self) -> Array:
        """Return the diagonal."""

    def spikes(self) -> tuple[Array, Array] | None:
        """Approximate the matrix by a diagonal plus U U', if a few directions stand out."""

    def times(self, index: Array, vector: Array) -> Array:
        """Multiply a vector by the block that has `index` on both sides."""


class Metric(Protocol):
    """An approximate inverse of the objective's curvature on a face."""

    def focus(self, index: Array, face: Face) -> None:
        """Turn to a face, whose coordinates are at `index` among all."""

    def solve(self, vector: Array) -> Array:
        """Apply the inverse."""

    def confine(self, step: Array) -> Array:
        """Correct a step for the groups that it would take through 0."""


class Diagonal:
    """The diagonal of the loss's curvature, for faces too large to factor."""

    def __init__(self, whole: Array) -> None:
        self._whole = np.maximum(whole, max(_LEAST_SHARE * np.median(whole), _LEAST_CURVATURE))

    def focus(self, index: Array, face: Face) -> None:
        self._face = face
        self._diagonal = self._whole[index] + face.norm.ridge

    def solve(self, vector: Array) -> Array:
        face = self._face
        if face.bend is None:
            return vector / self._diagonal
        # Each group is a diagonal less one outer product, which Sherman and Morrison invert.
        full = self._diagonal + face.bend
        rest = np.maximum(face.along(face.unit * self._diagonal / full), _LEAST_CURVATURE)
        return (vector + face.unit * face.bend * face.along(vector / full) / rest) / full

    def confine(self, step: Array) -> Array:
        return step


class Spiked(Diagonal):
    """A diagonal plus ``spikes @ spikes.T``, the few directions that correlated columns stiffen."""

    def __init__(self, whole: Array, spikes: Array) -> None:
        super().__init__(whole)
        self._spikes, self._index, self._diagonal = spikes, np.empty(0, np.intp), np.empty(0)

    def focus(self, index: Array, face: Face) -> None:
        before = self._diagonal
        super().focus(index, face)
        if not (np.array_equal(index, self._index) and np.array_equal(before, self._diagonal)):
            self._index, self._scale = index, self._diagonal**-0.5
            self._scaled = self._spikes[index] * self._scale[:, None]
            self._inner = self._scaled.T @ self._scaled + np.eye(self._scaled.shape[1])
            self._factor = lapack.dpotrf(self._inner)[0]

    def solve(self, vector: Array) -> Array:
        scaled = vector * self._scale
        along = lapack.dpotrs(self._factor, scaled @ self._scaled)[0]
        return (scaled - self._scaled @ along) * self._scale

    def confine(self, step: Array) -> Array:
        """Stop at 0 all the coordinates that would cross it, and let the others make up for it."""
        face, inner = self._face, self._inner
        aim = end = face.theta + step
        stopped, lost = np.zeros(len(step), bool), np.zeros(len(inner))
        while (crossing := face.along(end) < 0).any():
            own = self._scaled[crossing]
            inner, lost = inner - own.T @ own, lost + (aim / self._scale)[crossing] @ own
            stopped |= crossing
            end = aim + self._scale * (self._scaled @ np.linalg.solve(inner, lost))
            end[stopped] = 0.0
        return end - face.theta


def _inverse_factor(matrix: Array) -> Array | None:
    """Return R with R'R the inverse of a matrix, or None unless it is positive definite."""
    upper, failed = lapack.dpotrf(matrix.T)
    return None if failed else lapack.dtrtri(upper, overwrite_c=True)[0].T


def _damped(matrix: Array, diagonal: Array, damping: float) -> Array:
    matrix = matrix.copy()
    matrix.flat[:: len(matrix) + 1] += damping * np.abs(diagonal) + _LEAST_CURVATURE
    return matrix


class _Known:
    """The part of a curvature that has been computed, which grows in batches."""

    def __init__(self, curvature: Blocks, size: int, likely: Callable[[int], Array]) -> None:
        self._curvature, self._likely = curvature, likely
        self._index, self._matrix = np.empty(0, np.intp), np.empty((0, 0))
        self._position = np.full(size, -1)

    def block(self, rows: Array, columns: Array) -> Array:
        if (self._position[rows] < 0).any():
            count = len(columns) + int(_BATCH_SHARE * len(columns)) + _LEAST_BATCH
            self._extend(np.union1d(rows, self._likely(count)))
        return self._matrix[self._position[rows]].take(self._position[columns], axis=1)

    def _extend(self, wanted: Array) -> None:
        new, old = wanted[self._position[wanted] < 0], len(self._index)
        self._position[new] = old + np.arange(len(new))
        self._index = np.append(self._index, new)
        matrix = np.empty((len(self._index),) * 2)
        matrix[:old, :old] = self._matrix
        matrix[old:] = self._curvature.block(new, self._index if old else new)
        matrix[:old, old:] = matrix[old:, :old].T
        self._matrix = matrix


class Factored:
    """A Cholesky factor that follows the face without being made afresh.

    A coordinate that joins adds a row. One that leaves stays in the factor, and is held at 0 by a
    projection. `likely(m)` lists the m coordinates likeliest to be in use.
    """

    def __init__(self, curvature: Blocks, size: int, likely: Callable[[int], Array]) -> None:
        self._known = _Known(curvature, size, likely)
        self._position = np.full(size, -1)
        self._members = np.empty(0, np.intp)
        self._ridge = 0.0

    def focus(self, index: Array, face: Face) -> None:
        self._face = face
        new = self._position[index] < 0
        ridge = float(face.norm.ridge.max(initial=0.0))
        kept = len(index) - int(new.sum())
        current = (
            face.bend is None
            and kept > len(index) / 2
            and len(self._members) - kept <= _MOST_HELD
            and ridge / _RIDGE_DRIFT <= self._ridge <= ridge * _RIDGE_DRIFT
        )
        if not current or (kept < len(index) and not self._join(index[new], face.norm.ridge[new])):
            self._factor(index, face)
            self._ridge = ridge
        self._at = self._position[index]
        self._root = self._space[: len(self._members), : len(self._members)]
        idle = np.ones(len(self._members), bool)
        idle[self._at] = False
        self._held = _orthonormal(self._root[:, idle])

    def _factor(self, index: Array, face: Face) -> None:
        loss = self._known.block(index, index)
        matrix, damping = loss + face.curvature(), _DAMPING
        while (root := _inverse_factor(_damped(matrix, loss.diagonal(), damping))) is None:
            damping *= 100
        self._position[self._members] = -1
        self._members, self._position[index] = index, np.arange(len(index))
        self._space = root

    def _join(self, new: Array, ridge: Array) -> bool:
        """Add rows to the factor, and tell whether rounding allowed it."""
        old, members = len(self._members), np.append(self._members, new)
        rows, root = self._known.block(new, members), self._space[:old, :old]
        reach, corner = rows[:, :old] @ root.T, rows[:, old:]
        rest = corner + np.diag(ridge) - reach @ reach.T
        own = _inverse_factor(_damped(rest, corner.diagonal(), _DAMPING))
        if own is None:
            return False
        if len(members) > len(self._space):
            self._space = np.zeros((len(members) + 4 * _MOST_HELD,) * 2)
            self._space[:old, :old] = root
        self._space[old : len(members), : len(members)] = np.hstack([-own @ reach @ root, own])
        self._members, self._position[new] = members, np.arange(old, len(members))
        return True

    def _free(self, whitened: Array) -> Array:
        return whitened - self._held @ (self._held.T @ whitened)

    def solve(self, vector: Array) -> Array:
        spread = np.zeros(len(self._members))
        spread[self._at] = vector
        return (self._free(self._root @ spread) @ self._root)[self._at]

    def confine(self, step: Array) -> Array:
        """Walk towards the step's end; at each group that reaches 0, hold it there and aim anew."""
        face, held = self._face, self._held
        reached, stopped = face.theta, np.zeros(len(step), bool)
        end = face.theta + step
        while (crossing := np.flatnonzero((after := face.along(end)) < 0)).size:
            before = np.maximum(face.along(reached)[crossing], 0.0)
            share = before / (before - after[crossing])
            reached = reached + share.min() * (end - reached)
            first = crossing[share == share.min()]
            columns = self._root[:, self._at[first]]
            basis = _orthonormal(self._free(self._free(columns)))
            push = lapack.dtrtrs(basis.T @ columns, end[first], trans=1)[0]
            end = end - ((basis @ push) @ self._root)[self._at]
            self._held = np.hstack([self._held, basis])
            stopped[first] = True
            end[stopped] = 0.0
        self._held = held
        return end - face.theta


def _orthonormal(columns: Array) -> Array:
    if columns.shape[1] < 2:
        return columns / np.sqrt(np.vdot(columns, columns) or 1.0)
    return lapack.dorgqr(*lapack.dgeqrf(columns)[:2])[0]


class Secants:
    """The last few moves, and the changes that they made in the loss's gradient."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=_SECANTS)

    def step(self, metric: Metric, index: Array, face: Face) -> Array:
        """Return the limited-memory BFGS step on a face."""
        slope, used = face.slope, []
        for whole_move, whole_change in reversed(self.pairs):
            move = whole_move[index]
            change = whole_change[index] + face.times(move)
            if (curvature := move @ change) > _LEAST_CURVATURE * (move @ move):
                share = move @ slope / curvature
                slope = slope - share * change
                used.append((move, change, curvature, share))
        step = metric.solve(slope)
        if used and isinstance(metric, Diagonal):  # Its size is a guess, which a secant improves.
            _, change, curvature, _ = used[0]
            step *= curvature / (change @ metric.solve(change))
        for move, change, curvature, share in reversed(used):
            step += (share - change @ step / curvature) * move
        return -step
