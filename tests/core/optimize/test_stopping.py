"""Each rule that ends a climb."""

import pytest

from catglm.core.optimize.stopping import STALL_STEPS, Progress


def after(steps, **options):
    progress = Progress(**{"tol": 1e-8, "maxiter": 200} | options)
    for step in steps:
        progress.record(*step)
    return progress


@pytest.mark.parametrize(
    ("decrement", "length", "options", "converged"),
    [
        (1e-9, 1e-5, {}, True),
        (1e-7, 1e-5, {}, False),
        (1e-9, 1.0, {}, False),  # A long step that promises little is on a ridge.
        (1e-12, 1.0, {}, True),
        (1e-4, 1.0, {"tol": 1e-3}, True),
        (1e-5, 1e-5, {"last_step": 1e-4}, True),
        (1e-5, 1.0, {"last_step": 1e-4}, False),
        (1e-9, 1e-5, {"unit": 1e-3}, False),
    ],
)
def test_convergence(decrement, length, options, converged):
    progress = after([(-10.0, decrement, length)], **options)
    assert (progress.converged, progress.finished) == (converged, converged)


def test_a_stall_needs_many_steps_without_gain():
    flat = [(-10.0, 1e-6, 1.0)] * (STALL_STEPS + 2)
    assert not after(flat[1:]).stalled
    assert after(flat).stalled
    assert not after([*flat, (-9.0, 1e-6, 1.0)]).stalled


def test_short_steps_that_close_in_are_no_stall():
    assert not after([(-10.0, 1e-6 / 1.2**i, 1e-5) for i in range(12)]).stalled


@pytest.mark.parametrize(
    ("decrement", "corners", "stationary"),
    [(1e-10, False, True), (1e-5, False, False), (1e-5, True, True), (1e-2, True, False)],
)
def test_a_stall_is_stationary_only_with_nothing_to_gain(decrement, corners, stationary):
    progress = after([(-10.0, decrement, 1.0)] * 12, corners=corners)
    assert (progress.finished, progress.stationary) == (True, stationary)


def test_running_out_of_steps_is_not_stationary():
    progress = after([(-10.0 + i, 1.0, 1.0) for i in range(3)], maxiter=2)
    assert (progress.iterations, progress.finished, progress.stationary) == (2, True, False)


def test_slow_steps_are_counted_in_a_row():
    steps = [(0.0, decrement, 1.0) for decrement in (1, 0.5, 0.2, 1e-3, 5e-4)]
    assert [after(steps[:count]).slow for count in range(1, 6)] == [0, 1, 2, 0, 1]


def test_the_rate_foretells_the_last_step():
    assert after([(0.0, 1.0, 1.0), (0.0, 1e-5, 1e-2)]).nearly_finished
    assert not after([(0.0, 1.0, 1.0), (0.0, 1e-2, 1e-1)]).nearly_finished
