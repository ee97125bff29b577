import numpy as np
import pytest
from scipy import special

from catglm.core.optimize.nearby import nearby_maximum


def poisson(counts):
    return lambda logs: (counts @ logs - np.exp(logs).sum(), counts - np.exp(logs))


def test_a_rough_curvature_reaches_the_exact_maximum():
    counts = np.array([20.0, 35.0, 50.0])
    params, height = nearby_maximum(poisson(counts), np.log([25, 30, 45]), lambda s: s / 35, 1e-12)
    np.testing.assert_allclose(params, np.log(counts), atol=1e-6)
    assert height == pytest.approx((special.xlogy(counts, counts) - counts).sum(), abs=1e-10)


def test_a_ridge_is_not_taken_for_a_maximum():
    assert (
        nearby_maximum(poisson(np.array([20.0, 0.0])), np.log([25, 1]), lambda s: s / [25, 1], 1e-3)
        is None
    )


def test_an_infeasible_step_gives_up():
    def barrier(x):
        return (np.log(x[0]) - x[0], 1 / x - 1) if x[0] > 0 else (-np.inf, x * np.nan)

    assert nearby_maximum(barrier, np.array([3.0]), lambda s: 9 * s, 1e-10) is None
