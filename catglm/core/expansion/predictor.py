"""A design, restated as the pieces of eta's derivative in the parameters."""

from __future__ import annotations

import numpy as np

from catglm.core import Array
from catglm.core.expansion.pieces import Local, Piece, Shared
from catglm.core.predictor.columns import Columns
from catglm.core.predictor.design import Design
from catglm.core.predictor.eta import Predictor

ONES = np.ones((1, 1))


def predictor_pieces(design: Design, predictor: Predictor) -> list[Piece]:
    """Return the derivative of all q equations."""
    q = design.n_equations
    at, ones = np.arange(q), np.ones((q, 1))
    where = predictor.split(np.arange(predictor.size))
    pieces: list[Piece] = []

    def local(at: Array, columns: Columns, positions: Array) -> None:
        piece = Local(at, ones[at], columns, positions)
        pieces.extend([piece] if len(at) > 1 else piece.split())

    n_plain = predictor.has("intercept") + predictor.counts["local"]
    if predictor.constraint is None:
        if n_plain:
            local(at, design.local[:n_plain], np.vstack([where.intercepts, where.local]).T)
    else:
        first = design.shrink[None]
        for position, shape in enumerate(predictor.constraint.T):
            pieces.append(
                Shared(at[shape != 0], shape[shape != 0, None], first, at[position, None])
            )
        if predictor.has("local"):
            local(at, design.local[1:n_plain], where.local.T)
    if predictor.has("stereotype"):
        local(at[1:], design.local[n_plain:], where.phi[:, None])
    if design.attributes is not None:
        pieces += [
            Shared(at, attribute, ONES, where.attributes[i, None])
            for i, attribute in enumerate(design.attributes)
        ]
    shared = [p for p in (where.global_, where.stereotype, where.scale, where.shape) if len(p)]
    for part, positions in zip(design.shared, shared):
        direction = ones if part.direction is None else ones * part.direction
        pieces.append(Shared(at, direction, part.columns, positions))
    return pieces
