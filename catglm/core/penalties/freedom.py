"""The effective degrees of freedom of a penalized fit."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from catglm.core import Array
from catglm.core.penalties.metrics import Curvature, Diagonal
from catglm.core.penalties.norms import Face, Norm

# Past this many coordinates the trace is estimated, to within a few percent.
MOST_EXACT = 2_000
_PROBES = 4
_PROBE_TOLERANCE = 0.01
_PROBE_STEPS = 100
# A direction with less than this share of the usual curvature is a collinear one.
_FLAT = 1e-10


def effective_df(curvature: Curvature, norm: Norm, theta: Array) -> float:
    """Return the trace of ``(H + P)^-1 H`` over the coordinates that are not held at 0.

    H is the curvature of the loss, and P that of the penalty. For a lasso it is the rank of H.
    """
    face = norm.face(theta, np.zeros(len(theta)))
    if not len(face.places):
        return 0.0
    if len(face.places) > MOST_EXACT:
        return _estimated(curvature, face)
    loss = curvature.block(face.places, face.places)
    total = loss + face.curvature()
    scale = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1.0))
    loss, total = loss / scale / scale[:, None], total / scale / scale[:, None]
    # A pivoted factor leaves out the collinear directions, in which the loss is flat as well.
    upper, pivots, rank, _ = linalg.lapack.dpstrf(total, tol=_FLAT)
    if not (face.norm.ridge.any() or face.bend is not None):
        return float(rank)
    kept = pivots[:rank] - 1
    return float(np.trace(linalg.cho_solve((upper[:rank, :rank], False), loss[np.ix_(kept, kept)])))


def _estimated(curvature: Curvature, face: Face) -> float:
    """Estimate the trace from seeded probes, as Hutchinson does."""
    index, shape = face.places, (len(face.places),) * 2
    if not (face.norm.ridge.any() or face.bend is not None):
        return float(len(index))
    diagonal = Diagonal(curvature.diagonal())
    diagonal.focus(index, face)
    total = LinearOperator(shape, lambda v: curvature.times(index, v) + face.times(v), dtype=float)
    inverse = LinearOperator(shape, diagonal.solve, dtype=float)
    traces = []
    for probe in np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(index))):
        pushed = curvature.times(index, probe)
        solved = cg(total, pushed, rtol=_PROBE_TOLERANCE, maxiter=_PROBE_STEPS, M=inverse)[0]
        traces.append(probe @ solved)
    return float(np.mean(traces))
