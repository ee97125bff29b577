"""A response with a value for each row."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catglm import catglm
from catglm.inference.effects import curves


def measured(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    return rows.assign(
        y=np.exp((rows.x + (rows.g == "b") + rng.logistic(size=n)) / 3), z=rows.x**2 / 9
    )


@pytest.fixture(scope="module")
def small():
    return catglm("y ~ x + g", measured(200), ratio="cumulative")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cdf": "cauchy"},
        {"cdf": "cloglog", "sign": "minus", "offset": "z"},
        {"cdf": "normal", "cov_type": "HC0"},
    ],
)
def test_the_shortcut_agrees_with_every_probability(options, monkeypatch):
    rows = measured(1050)
    fit = catglm("y ~ x + g", rows, ratio="cumulative", **options)

    def results():
        return [
            fit.get_prediction(rows[:20], "mean").summary_frame(),
            fit.get_prediction(rows[:20], "exceedance", threshold=[0, 1, 2.5, 1e9]).summary_frame(),
            fit.predict(rows[:50], "quantile", q=[1e-5, 0.3, 1 - 1e-5]),
            fit.predict(rows[:50], "quantile", q=[1e-5, 0.3, 1 - 1e-5], interpolate=True),
            fit.get_margeff(rows[:50], which="mean").summary_frame()[["estimate", "se"]],
        ]

    assert curves.Curves.of(fit.model.specification) is not None
    quick = results()
    monkeypatch.setattr(curves, "_MANY_CATEGORIES", np.inf)
    for found, expected in zip(quick, results()):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


def test_no_tool_holds_categories_by_categories():
    rows = measured(6000)
    fit = catglm("y ~ x + g", rows, ratio="cumulative")
    tracemalloc.start()
    ratio = fit.delta_method(lambda b: b["x"] / b["g[T.b]"])
    odds = fit.odds_ratios()
    means = fit.get_prediction(which="mean")
    fit.standardized("g", which="mean")
    fit.get_prediction(rows[:5], "quantile")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 3
    np.testing.assert_allclose(np.log(odds["lower"]), fit.conf_int()[0][odds.index])
    assert means.predicted["mean"].mean() == pytest.approx(rows.y.mean(), rel=0.01)
    x, g = fit.params[["x", "g[T.b]"]]
    gradient = np.zeros(len(fit.params))
    gradient[fit.params.index.get_indexer(["x", "g[T.b]"])] = 1 / g, -x / g**2
    assert ratio["se"].item() == pytest.approx(fit.t_test(gradient).sd.item(), rel=1e-6)


@settings(max_examples=25)
@given(st.floats(0.001, 0.999), st.floats(-3, 3))
def test_a_quantile_is_the_first_value_that_reaches_its_share(small, q, x):
    row = {"x": x, "g": "a"}
    value = small.predict(row, "quantile", q=q).item()
    before, at = small.predict(row, "exceedance", threshold=[value * (1 - 1e-7), value]).iloc[0]
    assert 1 - before < q <= 1 - at + 1e-9


def test_without_covariates_quantiles_are_the_samples():
    rows, shares = measured(40), [0.1, 0.25, 0.33, 0.5, 0.75]
    found = catglm("y ~ 1", rows, ratio="cumulative").predict(rows[:1], "quantile", q=shares)
    np.testing.assert_allclose(found.iloc[0], np.quantile(rows.y, shares, method="inverted_cdf"))


def test_a_far_tail_keeps_its_digits(small):
    row = {"x": -60, "g": "a"}
    last = small.predict(row).iloc[0, -1]
    assert 0 < last < 1e-20
    above = small.predict(row, "exceedance", threshold=small.model.categories[-2])
    assert above.item() == pytest.approx(last, rel=1e-9, abs=0)


def test_labels_and_missing_rows(small, t):
    rows = pd.DataFrame({"x": [0, np.nan], "g": "a"}, ["p", "q"])
    median = small.get_prediction(rows, "quantile").summary_frame()
    assert median.loc["q"].isna().all()
    assert median.loc["p", "lower"] < median.loc["p", "predicted"] < median.loc["p", "upper"]
    above = catglm("y ~ g", t).predict({"g": 0}, "exceedance")
    assert above.iloc[0].to_dict() == pytest.approx({"> low": 0.5, "> mid": 0.25})


@pytest.mark.parametrize(
    ("which", "options", "message"),
    [
        ("quantile", {"q": 50}, "between 0 and 1"),
        ("quantile", {}, "needs numbers"),
        ("quantile", {"scores": [3, 2, 1]}, "scores that rise"),
        ("exceedance", {"threshold": "severe"}, "among the categories"),
        ("prob", {"q": 0.5}, "q= goes with which='quantile'"),
    ],
)
def test_refusals(t, which, options, message):
    with pytest.raises(ValueError, match=message):
        catglm("y ~ g", t).predict(which=which, **options)


def test_a_draw_is_the_same_with_and_without_the_shared_curve(monkeypatch):
    fit = catglm("y ~ x + g", measured(1200), ratio="cumulative")
    quick = fit.simulate(draws=2)
    monkeypatch.setattr("catglm.inference.effects.curves._MANY_CATEGORIES", 10_000)
    pd.testing.assert_frame_equal(quick, fit.simulate(draws=2))
