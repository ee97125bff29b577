"""Each move of a climb, on functions with known answers."""

import numpy as np
import pytest
from functions import Function, endless, quadratic, two_peaks

from catglm.core.information import DenseInformation
from catglm.core.optimize.stepping import MOST_TRIALS, Metric, Stepper, reach

BOWL = quadratic([[2, 1], [1, 3]], np.array([1.0, -2.0]))


def at_start(derivatives, start):
    objective = Function(derivatives, start)
    return Stepper(objective), objective.evaluate(objective.start, "observed")


def newton(stepper, point):
    return stepper.direction(point, Metric(point.information, stepper.invert(point, False)[0]))


def test_a_newton_step_solves_a_quadratic():
    stepper, point = at_start(BOWL, [0, 0])
    accepted, whole, _ = stepper.backtrack(point, newton(stepper, point), None)
    assert whole
    np.testing.assert_allclose(accepted.params, [1, -2])


def test_a_step_that_overshoots_is_halved():
    stepper, point = at_start(BOWL, [0, 0])
    accepted, whole, rejected = stepper.backtrack(point, 4 * newton(stepper, point), "observed")
    assert (whole, accepted.information) == (False, None)
    np.testing.assert_allclose([accepted.params, rejected.params], [[1, -2], [2, -4]])


def test_a_line_search_fails_where_every_trial_is_infeasible():
    stepper, point = at_start(lambda x: (-np.inf if x[0] else 0.0, 1.0, 1.0), [0])
    assert stepper.backtrack(point, np.ones(1), None).accepted is None
    assert len(stepper.objective.requests) == 1 + MOST_TRIALS


def test_negative_curvature_still_gives_an_uphill_step():
    stepper, point = at_start(two_peaks, [0.1])
    assert newton(stepper, point) @ point.score > 0
    assert stepper.met_curvature


def test_a_flat_direction_does_not_crowd_out_the_others():
    stepper, point = at_start(lambda x: (0.0, np.array([1e-6, 1]), np.diag([1e-12, 1])), [0, 0])
    step = newton(stepper, point)
    assert np.abs(step).max() <= reach(point)
    assert step[1] == pytest.approx(1, rel=0.02)


def test_a_step_into_a_tail_is_doubled():
    stepper, point = at_start(endless, [0])
    end = stepper.extend(point, stepper.evaluate(np.ones(1), None), 1e-10)
    assert end.params[0] == 32


def test_a_secant_is_reproduced_and_a_wrong_one_ignored():
    objective, identity = Function(BOWL, [0, 0]), DenseInformation(np.eye(2))
    before, after = (objective.evaluate(np.array(x)) for x in ([0.0, 0.0], [0.5, 0.2]))
    metric = Metric(identity, identity.inverse())
    assert not metric.learn(before, after._replace(score=2 * before.score - after.score))
    assert metric.learn(before, after)
    np.testing.assert_allclose(metric.times(before.score - after.score), [0.5, 0.2])
