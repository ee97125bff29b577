import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import CDFS, RATIOS, awkward, climb, dense_design, is_separated, loglike, simulated

from catglm import (
    AliasingWarning,
    BoundaryWarning,
    ConvergenceWarning,
    CrossingWarning,
    SeparationWarning,
    catglm,
)


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_each_fit_is_a_maximum_or_has_the_right_warning(seed):
    formula, data, ratio, cdf, z = awkward(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = catglm(formula, data, ratio=ratio, cdf=cdf)
        probabilities = fit.predict().to_numpy()
    seen = [w.category for w in caught]
    y = data.y.to_numpy()
    params = fit.params.to_numpy()
    assert len(seen) == len(set(seen))
    assert (probabilities >= 0).all()
    assert fit.converged == (not {SeparationWarning, ConvergenceWarning} & set(seen))
    assert fit.bse.isna().tolist() == [name in fit.diverging for name in fit.params.index]
    # The textbook programme decides separation unless a softmax bends its directions.
    if ratio in ("sequential", "cumulative") or cdf == "logistic":
        assert set(seen) <= {SeparationWarning, BoundaryWarning}
        assert (SeparationWarning in seen) == is_separated(ratio, z, y)
    else:
        assert set(seen) <= {SeparationWarning, ConvergenceWarning}
    if BoundaryWarning in seen:
        assert np.diff(z @ params, axis=1).min() < 1e-6 * (1 + np.abs(params).max())
    # Far enough out, the oracle's tails underflow and its running sums lose their digits.
    vast = ratio == "adjacent" and "gumbel" in cdf and np.abs(z @ params).max() > 20
    if (
        ConvergenceWarning not in seen
        and not vast
        and np.isfinite(loglike(ratio, cdf, z, y, params))
    ):
        assert fit.llf == pytest.approx(loglike(ratio, cdf, z, y, params), abs=1e-4)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            assert climb(ratio, cdf, z, y, params) < fit.llf + (1e-3 if fit.diverging else 1e-5)


@pytest.mark.parametrize("column", ["g * 1e6", "g + 1e6", "g * 1e-9", "g * 3600 + 1.7e9"])
def test_units_do_not_matter(t, column):
    fit = catglm(f"y ~ I({column})", t)
    assert (fit.llf, fit.tvalues.iloc[-1]) == pytest.approx((-83.177662, -2.565804), abs=1e-5)
    np.testing.assert_allclose(
        fit.get_prediction().se, catglm("y ~ g", t).get_prediction().se, rtol=1e-6
    )


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ global(v + I(v**2) + I(v**3)) + local(x)", {}),
        ("y ~ local(v + I(v**2)) + global(x)", {"sign": "minus", "cdf": "normal"}),
        ("y ~ stereotype(x + v) + global(g)", {}),
        ("y ~ global(x + v)", {"scale": "v", "cdf": "gumbel_max"}),
    ],
)
def test_calendar_years_give_the_fit_of_centered_ones(data, ratio, formula, options):
    centered = data.assign(v=(10 * data.z).round() - 20)
    first, second = (
        catglm(formula, rows, ratio=ratio, **options)
        for rows in (centered, centered.assign(v=centered.v + 2010))
    )
    assert first.llf == pytest.approx(second.llf, abs=1e-6)
    np.testing.assert_allclose(first.predict(), second.predict(), atol=1e-6)
    np.testing.assert_allclose(first.get_prediction().se, second.get_prediction().se, rtol=1e-3)
    assert first.tvalues.iloc[-1] == pytest.approx(second.tvalues.iloc[-1], rel=1e-5)


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("cdf", ["logistic", "normal", "laplace", "gumbel_min", "gumbel_max"])
@pytest.mark.parametrize("size", [1e4, 1e9])
def test_an_outlier_that_agrees_changes_nothing(ratio, cdf, size):
    data = simulated()
    outlier = pd.concat([data, data[:1].assign(x=-size, y=3)])
    clean, fit = (
        catglm("y ~ global(x + z)", rows, ratio=ratio, cdf=cdf) for rows in (data, outlier)
    )
    assert fit.converged
    np.testing.assert_allclose([fit.params, fit.bse], [clean.params, clean.bse], atol=1e-5)


@pytest.mark.parametrize("factor", [1e-9, 1e-3, 1e6])
def test_the_size_of_frequency_weights_scales_the_errors(data, factor):
    plain = catglm("y ~ x", data)
    fit = catglm("y ~ x", data, freq_weights=np.full(300, factor))
    np.testing.assert_allclose(
        [fit.params, fit.bse * factor**0.5], [plain.params, plain.bse], atol=1e-7
    )


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("cdf", CDFS)
@pytest.mark.parametrize("ratio", RATIOS)
def test_quasi_separation_leaves_the_other_estimates_valid(ratio, cdf, n):
    data = simulated(n)
    data["d"] = ((data.y == 3) & (data.index < 40)) * 1.0
    with pytest.warns(SeparationWarning, match="Separation by d:.*jeffreys") as caught:
        fit = catglm("y ~ global(x + d)", data, ratio=ratio, cdf=cdf)
    rest = catglm("y ~ global(x)", data[data.d == 0], ratio=ratio, cdf=cdf)
    assert (len(caught), fit.diverging, fit.converged) == (1, ["d"], False)
    assert fit.llf == pytest.approx(rest.llf, abs=1e-3)
    np.testing.assert_allclose([fit.params[:-1], fit.bse[:-1]], [rest.params, rest.bse], atol=1e-4)
    assert np.isnan([fit.bse["d"], fit.pvalues["d"], fit.t_test("d = 0").pvalue]).all()
    assert fit.t_test("x = 0").pvalue == pytest.approx(fit.pvalues["x"])
    assert "Separation by d" in str(fit.summary())


def test_complete_separation_of_many_rows():
    data = simulated(40_000)
    with pytest.warns(SeparationWarning):
        fit = catglm(
            "y ~ x + z", data.assign(y=np.digitize(data.x + data.z, [1, 2.5])), ratio="cumulative"
        )
    assert fit.llf > -1e-3
    assert fit.diverging == list(fit.params.index)


def test_a_scale_that_shrinks_to_zero_is_reported(data):
    data["d"] = (data.y == 1) & (data.index < 40)
    with pytest.warns(SeparationWarning, match=r"scale\.d"):
        fit = catglm("y ~ d", data, scale="d")
    assert fit.llf == pytest.approx(catglm("y ~ 1", data[~data.d]).llf, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "dropped", "same_as"),
    [
        ("y ~ x + z + I(x + z)", ["I(x + z)"], "y ~ x + z"),
        ("y ~ x + I(0 * x + 5)", ["I(0 * x + 5)"], "y ~ x"),
        ("y ~ global(x) + local(I(2 * x))", ["x"], "y ~ local(x)"),
        ("y ~ cr(z, df=3)", ["cr(z, df=3)[2]"], "y ~ cr(z, df=2, constraints='center')"),
        ("y ~ x + C(x > 99)", ["C(x > 99)[False]"], "y ~ x"),
    ],
)
def test_aliased_columns_are_dropped(data, formula, dropped, same_as):
    with pytest.warns(AliasingWarning, match="aliased columns"):
        fit = catglm(formula, data)
    other = catglm(same_as, data)
    assert (fit.aliased, fit.df_model, fit.aic) == (
        dropped,
        other.df_model,
        pytest.approx(other.aic),
    )
    np.testing.assert_allclose(fit.predict(data[:5]), other.predict(data[:5]), atol=1e-8)


def test_curves_that_cross_at_new_rows():
    counts = pd.DataFrame(
        {"y": [1, 2, 3] * 2, "x": [0] * 3 + [1] * 3, "n": [10, 20, 10, 18, 4, 18]}
    )
    fit = catglm("y ~ local(x)", counts, ratio="cumulative", freq_weights="n")
    for predict in (fit.predict, lambda new: fit.get_prediction(new).se):
        with pytest.warns(CrossingWarning, match="in 1 of these rows"):
            values = predict(pd.DataFrame({"x": [1, 2]}))
        assert values.isna().sum(axis=1).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ local(x)", {}),
        ("y ~ local(x)", {"scale": "z"}),
        ("y ~ stereotype(x)", {}),
        ("y ~ local(x)", {"thresholds": "symmetric"}),
    ],
)
@pytest.mark.parametrize("n", [300, 30_000])
def test_order_is_kept_at_every_observed_row(formula, options, n):
    data = simulated(n, 3)
    data.loc[(data.y == 1) & (data.x > 0), "y"] = 2
    with pytest.warns(BoundaryWarning):
        fit = catglm(formula, data, ratio="cumulative", **options)
    assert fit.converged
    assert 0 <= fit.predict().min().min() < 1e-8
    assert "boundary" in str(fit.summary())
    if not options and n == 300:
        z = dense_design(2, np.empty((n, 0)), data[["x"]].to_numpy())
        with np.errstate(all="ignore"):
            assert fit.llf == pytest.approx(
                climb("cumulative", "logistic", z, data.y, [-1, 1, 0, 0]), abs=1e-6
            )


@pytest.mark.parametrize("copies", [1, 200])
def test_restarts_find_the_global_maximum_and_repeat(copies):
    data = pd.concat(
        [
            pd.read_csv(
                __file__.replace("test_hard_fits.py", "../../cases/data/cauchy_two_maxima.csv")
            )
        ]
        * copies
    )
    data["x2"] += 1e-9 * np.arange(len(data))  # Keeps the copies from being merged.
    first, second = (
        catglm("y ~ x1 + x2", data, ratio="cumulative", cdf="cauchy") for _ in range(2)
    )
    assert first.llf / copies == pytest.approx(-81.28061782, abs=1e-3)
    assert first.params.equals(second.params)


def test_an_unfinished_fit_says_so(data):
    with pytest.warns(ConvergenceWarning, match="maxiter"):
        fit = catglm("y ~ x + g", data, maxiter=1)
    assert not fit.converged
    assert not fit.mle_retvals["converged"]
    assert fit.fit(maxiter=50).converged


@pytest.mark.parametrize("start", [[3, 2, 1, 0], [-1, 0, 1, 500], [0, 0, 0, 0]])
def test_a_bad_start_is_recovered_from(data, start):
    fit = catglm("y ~ x", data, cdf="gumbel_min", start_params=start)
    assert fit.llf == pytest.approx(catglm("y ~ x", data, cdf="gumbel_min").llf)


def test_a_scale_term_far_from_zero_is_refused_with_the_remedy(data):
    data["year"] = 20_000 + 3 * data.x
    data["y"] = np.digitize(data.z - 2 + np.exp(data.x) * np.sin(data.index), [-0.5, 0, 0.5])
    with pytest.raises(ValueError, match="Center the scale terms"):
        catglm("y ~ z", data, ratio="cumulative", scale="year")
    assert catglm("y ~ z", data, ratio="cumulative", scale="center(year)").converged


def test_a_loose_tolerance_is_not_convergence(data):
    with pytest.warns(ConvergenceWarning, match="Lower tol"):
        assert not catglm("y ~ x + g", data, tol=1e3).converged


def test_a_sum_rounded_to_single_precision_is_aliased(data):
    rows = data.assign(total=data.x + data.z).astype(dict.fromkeys(["x", "z", "total"], "float32"))
    with pytest.warns(AliasingWarning, match="total"):
        assert catglm("y ~ x + z + total", rows).llf == pytest.approx(catglm("y ~ x + z", rows).llf)


def test_a_scale_that_only_repeats_the_location_is_aliased(data):
    rows = data.assign(y=data.y > 1)
    with pytest.warns(AliasingWarning, match="scale.g"):
        fit = catglm("y ~ g", rows, scale="g")
    pd.testing.assert_frame_equal(fit.summary_frame(), catglm("y ~ g", rows).summary_frame())


def test_a_scale_that_grows_without_limit_is_reported():
    """One group's hazard is the same at both stages, which needs an infinite scale."""
    counts = {"b": [0, 1], "low": [10, 30], "mid": [40, 14], "high": [10, 16]}
    with pytest.warns(SeparationWarning, match="Simplify the scale terms"):
        fit = catglm("low + mid + high ~ b", counts, ratio="sequential", scale="b")
    assert "scale.b" in fit.diverging
    own = np.array([10, 40, 10])
    supremum = own @ np.log(own / 60) + 44 * np.log(44 / 90) + 46 * np.log(46 / 90)
    assert fit.llf == pytest.approx(supremum, abs=1e-3)
