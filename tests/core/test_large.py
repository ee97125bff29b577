"""Large fits: the same answers, in bounded memory, whatever the threads."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from benchmarks.workloads import nominal, ordinal, survey
from oracle import RATIOS, simulated

from catglm import catglm
from catglm.core import threads


def peak_memory(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ratio", RATIOS)
def test_shortcuts_reach_the_maximum_of_plain_newton(ratio):
    rows = simulated(30_000).sort_values("y").assign(rare=lambda d: d.index < 12)
    quick, plain = (
        catglm("y ~ local(x) + global(z + g + rare)", rows, ratio=ratio, cdf="normal", method=m)
        for m in ("auto", "newton")
    )
    np.testing.assert_allclose([quick.params, quick.bse], [plain.params, plain.bse], atol=1e-5)


def test_repeated_rows_are_merged():
    rows = survey(30_000)[["y", "f1", "f6", "k1"]]
    fit = catglm("y ~ .", rows, ratio="cumulative")
    counted = catglm(
        "y ~ .", rows.value_counts().reset_index(), ratio="cumulative", freq_weights="count"
    )
    assert len(fit.model.source) <= 180
    np.testing.assert_allclose([fit.params, fit.bse], [counted.params, counted.bse], atol=1e-7)


@pytest.mark.parametrize(("make", "ratio"), [(ordinal, "cumulative"), (nominal, "reference")])
def test_memory_stays_under_twice_x(make, ratio):
    rows = make(300_000).copy()
    with threadpoolctl.threadpool_limits(2):
        fit, peak = peak_memory(lambda: catglm("y ~ .", rows, ratio=ratio))
        # Before pandas 3, protecting the fit from later edits takes one more copy.
        copies = 2 + (int(pd.__version__[0]) < 3)
        assert peak < copies * 300_000 * 20 * 8
        assert peak_memory(fit.get_margeff)[1] < 300_000 * 20 * 8


def test_twenty_thousand_categories_need_no_square_matrix():
    rows = ordinal(60_000, 3, 20_000)

    def analysis():
        fit = catglm("y ~ .", rows, ratio="cumulative")
        return (
            fit.conf_int(),
            str(fit.summary()),
            fit.anova(),
            fit.wald_test_terms(),
            fit.predict(rows[:3], "mean"),
        )

    results, peak = peak_memory(analysis)
    assert np.isfinite(results[0]).all().all()
    assert peak < 20_000**2 * 8 / 30


def test_threads_change_nothing_and_are_put_back():
    rows = ordinal(80_000, 5)
    before = threadpoolctl.threadpool_info()

    def fit(_=None):
        return catglm("y ~ . + local(x1)", rows, ratio="adjacent").summary_frame()

    with threadpoolctl.threadpool_limits(2):
        several = fit()
    with threadpoolctl.threadpool_limits(1):
        assert fit().equals(several)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(fit, range(3)):
            np.testing.assert_allclose(result, several, atol=1e-9)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize(
    ("limit", "n_blocks", "on_caller"), [(1, 8, True), (2, 2, True), (2, 8, False)]
)
def test_threads_respect_the_limit(limit, n_blocks, on_caller):
    caller = threading.get_ident()
    with threadpoolctl.threadpool_limits(limit):
        used = set(threads.map_blocks(lambda _: threading.get_ident(), range(n_blocks)))
    assert (used == {caller}) == on_caller
    assert len(used) <= limit


@pytest.mark.parametrize("df", [2.0, 1e6])
def test_the_df_from_a_pilot_is_the_maximum(df):
    rng = np.random.default_rng(3)
    x = rng.normal(size=13_000)
    rows = {"x": x, "y": np.digitize(x + rng.standard_t(df, len(x)), [-2, -0.5, 0.5, 2])}
    fit = catglm("y ~ x", rows, ratio="cumulative", cdf="student")
    found = min(fit.student_df()["estimate"], 1e4)
    for other in (found / 1.1, found * 1.1):
        assert catglm("y ~ x", rows, ratio="cumulative", cdf=f"student({other})").llf < fit.llf
    assert abs(1 / found - 1 / df) < 0.06


def test_errors_keep_five_digits_when_the_last_step_is_taken_on_trust():
    rows = ordinal(60_000, 6).assign(x1=lambda d: 5e4 + 1e4 * d.x1)
    quick, exact = (catglm("y ~ .", rows, ratio="cumulative", tol=tol) for tol in (None, 1e-14))
    np.testing.assert_allclose(quick.bse, exact.bse, rtol=1e-5)
    assert np.abs((quick.params - exact.params) / exact.bse).max() < 1e-6


@pytest.mark.parametrize("shift", [0, 1000])
def test_a_profile_on_a_continuous_response_needs_no_square_matrix(shift):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 6000))
    rows = {"x": x + shift, "z": x + z, "y": x + rng.logistic(size=6000)}
    fit = catglm("y ~ x + z", rows, ratio="cumulative")
    tracemalloc.start()
    limits = fit.conf_int(method="profile", names="x").loc["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2
    held = catglm("y ~ z", rows, ratio="cumulative", offset=limits[0] * x)
    assert 2 * (fit.llf - held.llf) == pytest.approx(3.841459, abs=1e-3)
