"""The hypothesis that the terms in one numeric variable add up to a straight line."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.rows import block_slices
from catglm.data.sample import Observations
from catglm.formula.encoder import Encoder, Regressor
from catglm.inference.hypotheses.wald import selector
from catglm.inference.parameters import ModelTerm, marked, positions_by_column, qualified
from catglm.inference.protocol import Fit

# The columns span a line if they leave no more than this share of the variable's spread.
_EXACT = 1e-7
_MOST_COLUMNS = 100


class Curve(NamedTuple):
    """Terms of one variable, and the coefficients that make their columns add up to it."""

    label: str
    terms: list[ModelTerm]
    line: Array

    def bends(self, fit: Fit) -> Array:
        """Return combinations that are 0 if the curve is straight in each equation."""
        columns = np.array(positions_by_column(fit.specification.parameters, self.terms))
        across = linalg.null_space(self.line[None]).T
        return np.concatenate([across @ selector(fit, positions) for positions in columns.T])


def _upper(blocks: list[Array]) -> Array:
    return linalg.qr(np.vstack(blocks), mode="r")[0][: blocks[0].shape[1]]


def _triangle(
    encoder: Encoder, regressors: list[Regressor], variable: str, part: Observations
) -> Array | None:
    """Return the R of a constant, the columns and the variable; None unless that is a number."""
    column = part.table.columns.get(variable)
    if not isinstance(column, np.ndarray) or column.ndim > 1 or column.dtype.kind not in "fiu":
        return None
    triangle = np.zeros((0, len(regressors) + 2))
    for at in block_slices(len(part), len(regressors)):
        x = encoder.encode(part.table.take(at), regressors)
        rows = np.column_stack([np.ones(x.shape[1]), x.T, column[at].astype(float)])
        triangle = _upper([triangle, rows])
    return triangle


def curves(fit: Fit) -> list[Curve]:
    """Find the splines, polynomials and numeric factors of which a line is a special case."""
    encoder, found = fit.specification.encoder, []
    by_variable = defaultdict(list)
    for node, part in fit.components.items():
        for regressor in part.specification.active:
            if len(variables := encoder.variables([regressor])) == 1:
                by_variable[node, regressor.effect, variables[0]].append(regressor)
    for (node, effect, variable), regressors in by_variable.items():
        if not 1 < len(regressors) <= _MOST_COLUMNS:
            continue
        parts = fit.components[node].sample.map(partial(_triangle, encoder, regressors, variable))
        if not (triangles := [part for part in parts if part is not None]):
            continue
        upper = _upper(triangles)[1:, 1:]
        if abs(upper[-1, -1]) < _EXACT * np.linalg.norm(upper[:, -1]):
            found.append(
                Curve(
                    qualified(node, marked(effect, f"{variable}: nonlinear")),
                    list(dict.fromkeys(ModelTerm(r.term, effect, node) for r in regressors)),
                    linalg.solve_triangular(upper[:-1, :-1], upper[:-1, -1]),
                )
            )
    if not found:
        raise ValueError(
            "nonlinear=True needs a curve that has a straight line as a special case, such as"
            " bs(x, df=4), cr(x, df=4) or x + I(x**2). Use lr_test or compare for other shapes."
        )
    return found
