"""Tests of nonlinearity, of trends in slopes, and of variances; and the quick route to heights."""

import numpy as np
import pandas as pd
import pytest
from oracle import simulated
from scipy import stats

from catglm import catglm, lr_test
from catglm.inference.hypotheses import comparing
from catglm.models.single.fit import SingleFit


def many_categories(n, count, seed, spread=0.0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.integers(2, size=n)
    latent = 0.7 * x + np.exp(spread * g) * rng.logistic(size=n)
    return pd.DataFrame({"y": np.digitize(latent, np.linspace(-4, 4, count - 1)), "x": x, "g": g})


@pytest.mark.parametrize("ratio", ["cumulative", "adjacent"])
def test_heights_need_no_refit_and_equal_those_of_full_fits(ratio, monkeypatch):
    rows = simulated(1500)
    fit = catglm("y ~ x + z + g", rows, ratio=ratio)

    def gain(formula, **options):
        return 2 * abs(catglm(formula, rows, ratio=ratio, **options).llf - fit.llf)

    expected = gain("y ~ x + z"), gain("y ~ x + z + local(g)"), gain("y ~ x + z + g", scale="g")
    monkeypatch.delattr(SingleFit, "refit")
    found = [tool().statistic["g"] for tool in (fit.anova, fit.parallel_test, fit.scale_test)]
    assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_score_tests_in_batches_equal_those_made_singly(cov_type, monkeypatch):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 16))).add_prefix("v")
    rows = simulated(600).join(noise)
    fit = catglm(f"y ~ g + x + {' + '.join(noise)}", rows, ratio="cumulative", cov_type=cov_type)
    batched = fit.parallel_test("score"), fit.scale_test("score")
    monkeypatch.setattr(comparing, "_BATCH", 100)
    for found, single in zip(batched, (fit.parallel_test("score"), fit.scale_test("score"))):
        pd.testing.assert_frame_equal(found, single, rtol=1e-4)


def test_a_programming_error_is_not_a_note(data, monkeypatch):
    fit = catglm("y ~ x + g", data)
    monkeypatch.setattr(SingleFit, "refit", lambda *a, **k: np.ones(2) + np.ones(3))
    with pytest.raises(ValueError, match="broadcast"):
        fit.parallel_test("wald")


@pytest.mark.parametrize(
    ("curved", "straight"),
    [
        ("bs(x, df=4) + g", "x + g"),
        ("x + I(x**2) + I(x**3)", "x"),
        ("local(cr(x, df=3, constraints='center'))", "local(x)"),
    ],
)
def test_nonlinearity_is_the_comparison_with_a_line(data, curved, straight):
    small, large = (catglm(f"y ~ {side}", data, ratio="adjacent") for side in (straight, curved))
    row, expected = large.anova(nonlinear=True).loc["x: nonlinear"], lr_test(small, large)
    assert (row.statistic, row.df) == pytest.approx((expected.statistic, expected.df), abs=1e-6)


def test_nonlinearity_under_clusters_is_a_wald_test(data):
    powers = catglm("y ~ x + I(x**2) + I(x**3)", data).clustered("c")
    spline = catglm("y ~ bs(x, df=3)", data).clustered("c")
    expected = powers.wald_test(np.eye(6)[4:]).pvalue
    assert spline.anova(nonlinear=True).pvalue["x: nonlinear"] == pytest.approx(expected, 1e-5)
    with pytest.raises(ValueError, match="straight line as a special case"):
        catglm("y ~ x + g", data).anova(nonlinear=True)


@pytest.mark.parametrize("ratio", ["cumulative", "sequential", "adjacent"])
def test_with_four_categories_the_trend_test_is_the_robust_score_test(ratio):
    fit = catglm("y ~ x * g", simulated(20_000, ratio=ratio), ratio=ratio, cov_type="HC0")
    trend, score = fit.parallel_test("trend"), fit.parallel_test("score")
    assert trend.df.equals(score.df)
    np.testing.assert_allclose(trend.statistic, score.statistic, rtol=0.1)


def test_many_categories_get_a_valid_default():
    fits = [
        catglm("y ~ x + g", many_categories(500, 240, s), ratio="cumulative") for s in range(60)
    ]
    tables = [fit.parallel_test() for fit in fits]
    assert (tables[0].attrs["method"], list(tables[0].df)) == ("trend", [2, 2, 4])
    assert stats.kstest([table.pvalue["overall"] for table in tables], "uniform").pvalue > 0.05
    with pytest.raises(ValueError, match="wrong size. Use method='trend'"):
        fits[0].parallel_test("lr")
    unequal = catglm("y ~ x + g", many_categories(2000, 240, 0, spread=0.4), ratio="cumulative")
    assert unequal.parallel_test().pvalue["g"] < 1e-4


def test_a_continuous_response_is_merged_for_the_trend_test():
    rows = many_categories(1500, 100_000, 0, spread=0.2)
    fine = catglm("y ~ x + g", rows, ratio="cumulative").parallel_test()
    merged = catglm("y ~ x + g", rows.assign(y=rows.y // 400), ratio="cumulative").parallel_test()
    np.testing.assert_allclose(fine.statistic, merged.statistic, rtol=0.1, atol=0.2)


def test_a_wide_term_is_scored_by_default():
    rows = simulated(6000).assign(level=lambda d: d.index % 120)
    assert (
        catglm("y ~ x + C(level)", rows, ratio="adjacent").scale_test().attrs["method"] == "score"
    )


def test_equal_names_do_not_prove_nesting(data):
    other = catglm("y ~ x + z", data.assign(x=data.x.where(data.index != 7, 0.0)))
    with pytest.raises(ValueError, match="not nested"):
        lr_test(catglm("y ~ x", data), other)


def test_brant_holds_its_size_on_thin_categories():
    fits = (
        catglm("y ~ x + g", many_categories(150, 26, s), ratio="cumulative") for s in range(100)
    )
    rows = pd.DataFrame([fit.parallel_test("brant").loc["overall"] for fit in fits])
    assert rows.pvalue.notna().all() and (rows.pvalue < 0.05).sum() <= 9
    assert rows.note.str.match(r"on \d of the 2\d cuts").all()


def test_a_variance_is_tested_on_a_mixture(wine):
    plain, fixed = catglm("rating ~ temp", wine), catglm("rating ~ temp + contact", wine)
    mixed = catglm("rating ~ temp + contact + (1 | judge)", wine)
    alone, both = lr_test(fixed, mixed), lr_test(plain, mixed)
    assert alone.pvalue == pytest.approx(stats.chi2.sf(alone.statistic, 1) / 2)
    assert both.pvalue == pytest.approx(stats.chi2.sf(both.statistic, [1, 2]).mean())
    fewer = catglm("rating ~ temp + (1 | judge)", wine)
    slope = lr_test(fewer, mixed)
    assert slope.pvalue == pytest.approx(stats.chi2.sf(slope.statistic, 1))
    assert mixed.anova().statistic["contact"] == pytest.approx(slope.statistic, abs=1e-3)
    with pytest.raises(ValueError, match="not nested"):
        lr_test(fewer, catglm("rating ~ temp * contact", wine, scale="temp"))


def test_the_interval_of_a_standard_deviation_is_symmetric_in_its_log(wine):
    row = catglm("rating ~ temp + (1 | judge)", wine).summary_frame().iloc[-1]
    limits = np.exp(stats.norm.interval(0.95, np.log(row.estimate), row.se / row.estimate))
    np.testing.assert_allclose(row[["lower", "upper"]], limits)
    assert np.isnan(row.pvalue)


def test_shrunk_estimates_are_not_tested(data):
    fit = catglm("y ~ x + g", data, penalty="lasso", alpha=0.01).clustered("c")
    assert fit.summary_frame().drop(columns="estimate").isna().all(axis=None)
    for tool in (fit.anova, fit.parallel_test, fit.bootstrap, lambda: fit.t_test("x")):
        with pytest.raises(ValueError, match="shrunk and selected"):
            tool()
