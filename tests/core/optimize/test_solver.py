"""Whole climbs, the search among maxima, and the verdict."""

import numpy as np
import pytest
from functions import Function, endless, quadratic, rosenbrock, two_peaks
from hypothesis import given
from hypothesis import strategies as st

from catglm.core.information import BorderedInformation, DenseInformation
from catglm.core.optimize.solver import Settings, maximize
from catglm.core.optimize.verdict import estimate, is_saddle, on_flat_ridge
from catglm.messages import FitError


def climb(objective, guess=None, **settings):
    return maximize(objective, objective.start, Settings(**settings), guess)


@given(st.floats(-3, 3), st.floats(-3, 3), st.sampled_from(["auto", "newton", "fisher"]))
def test_a_curved_valley_is_followed_from_anywhere(a, b, method):
    solution = climb(Function(rosenbrock, [a, b]), method=method)
    assert solution.stationary
    np.testing.assert_allclose(solution.point.params, 1, atol=1e-6)


def test_maxiter_counts_steps():
    solution = climb(Function(rosenbrock, [-1.2, 1]), maxiter=3)
    assert (solution.iterations, solution.stationary) == (3, False)


def test_a_wrong_score_fails_the_line_search_and_claims_nothing():
    fit = estimate(Function(lambda x: (-abs(x[0]), 1.0, 1.0), [0], concave=True), Settings())
    assert (fit.converged, fit.iterations, fit.params[0]) == (False, 0, 0.0)


def test_an_objective_that_is_nowhere_finite_is_refused():
    with pytest.raises(FitError, match="not finite at any starting value"):
        estimate(Function(lambda x: (-np.inf, 0.0, 1.0), [0]), Settings())


def test_secants_make_up_for_a_poor_information():
    bowl = quadratic([[50, 6], [6, 1]], np.array([1.0, 2.0]))
    objective = Function(lambda x: (*bowl(x)[:2], np.eye(2)), [0, 0], exact_curvature=False)
    solution = climb(objective)
    assert solution.stationary and solution.iterations < 15
    np.testing.assert_allclose(solution.point.params, [1, 2], atol=1e-6)


def test_a_large_fit_computes_the_information_only_at_the_end():
    objective = Function(quadratic([[2, 1], [1, 3]], np.ones(2)), [0, 0], n_rows=10**6)
    solution = climb(objective, DenseInformation(np.array([[2.1, 1], [1, 2.9]])))
    assert objective.requests[:2] == [None, None] and objective.requests[-1] == "observed"
    np.testing.assert_allclose(solution.inverse.variances(), [0.6, 0.4])


def test_a_banded_information_recovers_from_negative_curvature():
    def three_wells(x):
        values, scores, curvatures = zip(*(two_peaks([a]) for a in x))
        return sum(values), np.array(scores), np.diag(curvatures)

    def banded(m):
        return BorderedInformation(np.diag(m)[:2], np.diag(m, 1)[:1], m[:2, 2:], m[2:, 2:])

    solution = climb(Function(three_wells, [0.1, 0.2, 0.9], banded))
    assert solution.stationary and solution.met_curvature
    np.testing.assert_allclose(solution.point.params, np.roots([-4, 0, 4, 0.25]).max())


def test_restarts_find_the_higher_peak_unless_forbidden():
    objective = Function(two_peaks, [-1], multimodal=True, restarts=lambda _: [np.array([2.0])])
    lower, _, higher = np.sort(np.roots([-4, 0, 4, 0.25]))
    assert estimate(objective, Settings()).params == pytest.approx(higher)
    assert estimate(objective, Settings(), restart="never").params == pytest.approx(lower)
    objective.is_spurious = lambda params: params[0] > 0
    assert estimate(objective, Settings()).params == pytest.approx(lower)


def test_a_saddle_is_not_called_a_maximum():
    objective = Function(quadratic([[1, 0], [0, -1]], np.zeros(2)), [0, 0])
    assert climb(objective).stationary
    assert not estimate(objective, Settings()).converged


def test_a_constraint_can_make_a_saddle_a_maximum():
    information = DenseInformation(np.diag([1.0, -1.0]))
    assert is_saddle(information, np.empty((0, 2)))
    assert not is_saddle(information, np.array([[0.0, 1.0]]))


@pytest.mark.parametrize("members", [{}, {"concave": True, "separation": lambda _: np.eye(2, 1)}])
def test_divergence_is_found_by_flatness_or_by_proof(members):
    def beside_a_bowl(x):
        value, score, curvature = endless(x)
        return value - x[1] ** 2 / 2, np.array([score, -x[1]]), np.diag([curvature, 1])

    fit = estimate(Function(beside_a_bowl, [0, 1], **members), Settings())
    assert (fit.diverging.tolist(), fit.stationary, fit.converged) == ([True, False], True, False)
    assert (fit.loglike, fit.covariance.variances()[1]) == pytest.approx((0, 1), abs=1e-7)


def test_a_large_estimate_is_flat_only_beside_another():
    params, units, none = np.array([1.0, 1e4]), np.ones(2), np.zeros(2, bool)
    assert on_flat_ridge(params, np.array([1.0, 2e4]), units, none).tolist() == [False, False]
    assert on_flat_ridge(params, np.array([200, 2e4]), units, none).tolist() == [True, True]
