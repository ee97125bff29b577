"""The sums of a likelihood, as the solver takes them."""

from __future__ import annotations

import numpy as np

from catglm.core import Array
from catglm.core.information import DenseInformation
from catglm.core.likelihood import Evaluation


def evaluation(params: Array, value: float, score: Array, matrix: Array | None) -> Evaluation:
    """Return a point, whose value is -inf unless all its derivatives are finite."""
    information = None if matrix is None else DenseInformation((matrix + matrix.T) / 2)
    feasible = np.isfinite(value + score.sum()) and (information is None or information.finite())
    return Evaluation(params, float(value) if feasible else -np.inf, score, information)
