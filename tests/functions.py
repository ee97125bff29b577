"""Objectives with known maxima, for the tests of the solver and the verdict."""

import numpy as np

from catglm.core.information import DenseInformation
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.objective import Objective


class Function(Objective):
    """`derivatives(x)` gives the value, the gradient and minus the Hessian."""

    n_rows, concave, multimodal, exact_curvature = 100, False, False, True

    def __init__(self, derivatives, start, wrap=DenseInformation, **members):
        self.derivatives, self.start, self.wrap = derivatives, np.array(start, float), wrap
        self.requests = []
        vars(self).update(members)

    def evaluate(self, params, information=None):
        self.requests.append(information)
        value, score, matrix = self.derivatives(params)
        curvature = self.wrap(np.atleast_2d(matrix) * 1.0) if information else None
        return Evaluation(params, float(value), np.atleast_1d(score) * 1.0, curvature)

    def starts(self, settings):
        return [self.start]


def quadratic(matrix, peak):
    matrix = np.array(matrix, float)
    return lambda x: (-(x - peak) @ matrix @ (x - peak) / 2, matrix @ (peak - x), matrix)


def rosenbrock(x):
    a, b = x
    value = (1 - a) ** 2 + 100 * (b - a * a) ** 2
    slope = [-2 * (1 - a) - 400 * a * (b - a * a), 200 * (b - a * a)]
    return (
        -value,
        -np.array(slope),
        np.array([[2 - 400 * b + 1200 * a * a, -400 * a], [-400 * a, 200]]),
    )


def two_peaks(x):
    """Maxima near -1 and, higher, near 1, with a minimum between."""
    (a,) = x
    return -((a * a - 1) ** 2) + a / 4, -4 * a * (a * a - 1) + 1 / 4, 12 * a * a - 4


def endless(x):
    """The log-likelihood of one success, which rises to 0 for ever."""
    miss = 1 / (1 + np.exp(x[0]))
    return -np.logaddexp(0, -x[0]), miss, miss * (1 - miss)
