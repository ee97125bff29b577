"""Defaults, limits, refusals, and the data that a fit can take."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from catglm import (
    AliasingWarning,
    ApproximationWarning,
    BoundaryWarning,
    SeparationWarning,
    catglm,
)


def pairs(groups, sd, seed):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), 2), rng.normal(size=2 * groups)
    latent = x + sd * rng.normal(size=groups)[g] + rng.logistic(size=2 * groups)
    return pd.DataFrame({"y": pd.Categorical(latent > 0), "x": x, "g": g})


def same(first, second, tolerance=2e-3):
    assert first.llf == pytest.approx(second.llf, abs=1e-4)
    np.testing.assert_allclose(first.params, second.params, atol=tolerance)
    np.testing.assert_allclose(first.bse, second.bse, rtol=tolerance)


def test_default_is_right_where_laplace_is_poor():
    rows = pairs(200, 4, 0)
    fit = catglm("y ~ x + (1 | g)", rows)
    same(fit, catglm("y ~ x + (1 | g)", rows, quadrature=201), 0.02)
    with pytest.warns(ApproximationWarning, match="Laplace's method is poor.*Remove quadrature="):
        rough = catglm("y ~ x + (1 | g)", rows, quadrature=1)
    assert rough.llf < fit.llf - 3


def test_crossed_laplace_is_checked_on_the_data(rows):
    assert "Laplace's method is adequate" in str(
        catglm("y ~ x + (1 | g) + (1 | item)", rows).summary()
    )
    sparse = pairs(300, 2, 0).assign(item=np.random.default_rng(0).integers(10, size=600))
    with pytest.warns(ApproximationWarning, match="Crossed factors allow nothing better"):
        catglm("y ~ x + (1 | g) + (1 | item)", sparse)


def test_a_variance_of_zero_is_an_ordinary_result(rows):
    twice = pd.concat([rows.assign(half=0), rows.assign(half=1)])
    fit, plain = catglm("y ~ x + (1 | half)", twice), catglm("y ~ x", twice)
    assert fit.converged
    assert fit.params["sd.half:Intercept"] == 0
    assert fit.llf == pytest.approx(plain.llf, abs=1e-8)
    np.testing.assert_allclose(fit.bse, [*plain.bse, np.nan], rtol=1e-4)
    assert "sd.half:Intercept is estimated at 0" in str(fit.summary())
    lower, upper = fit.conf_int(0.05, "profile", "sd.half:Intercept").iloc[0]
    assert lower == 0 < upper < 1
    np.testing.assert_allclose(fit.get_prediction().se, plain.get_prediction().se, rtol=1e-4)


def test_a_correlation_of_one_is_an_ordinary_result(grouped):
    fit = catglm("y ~ x + (1 + z | g)", grouped(seed=3))
    assert fit.converged
    assert fit.params["corr.g:Intercept,z"] == -1
    assert "corr.g:Intercept,z is estimated at -1" in str(fit.summary())
    assert fit.bse.isna().tolist() == [False] * 5 + [True]
    assert fit.model.loglike(fit.params.where(fit.bse.notna(), -0.99)) < fit.llf


def test_a_second_maximum_at_zero_is_found():
    rng = np.random.default_rng(9)
    count = rng.integers(3, 12)
    g = np.repeat(range(count), rng.choice([1, 2, 3, 40], count))
    x = rng.normal(size=len(g))
    latent = x + rng.normal(size=count)[g] * rng.choice([0, 0.5, 1.5]) + rng.logistic(size=len(g))
    rows = pd.DataFrame({"x": x, "g": g, "y": np.digitize(latent, [-1, 1])})
    fit = catglm("y ~ x + (1 | g)", rows, ratio="cumulative")
    assert fit.llf == pytest.approx(catglm("y ~ x", rows, ratio="cumulative").llf)


def test_separation_and_aliasing_are_named(rows):
    with pytest.warns(SeparationWarning, match="Separation by rare.*Merge sparse levels"):
        fit = catglm("y ~ x + rare + (1 | g)", rows.assign(rare=(rows.y == 2) & (rows.z > 1)))
    assert fit.diverging == ["rare[T.True]"]
    with pytest.warns(AliasingWarning, match=r"I\(2 \* x\)"):
        fit = catglm("y ~ x + I(2 * x) + (1 | g)", rows)
    same(fit, catglm("y ~ x + (1 | g)", rows))


def test_a_variance_that_runs_away_is_named():
    rows = pairs(40, 0, 1)
    # Within each group, x orders the responses perfectly.
    rows["y"] = pd.Categorical(rows.x + 2 * np.random.default_rng(0).normal(size=40)[rows.g] > 0)
    with pytest.warns(SeparationWarning, match="order the responses within every group"):
        fit = catglm("y ~ x + (1 | g)", rows)
    assert "sd.g:Intercept[False]" in fit.diverging


def test_cumulative_curves_stay_in_order(grouped):
    with pytest.warns(BoundaryWarning):
        fit = catglm("y ~ local(x + z) + (1 | g)", grouped(80, 10, categories=6))
    assert fit.converged
    assert (fit.predict() >= 0).all(axis=None)


def test_weights_and_counts_repeat_rows(rows):
    rows = rows.assign(x=rows.x.round().clip(-1, 1))
    whole = catglm("y ~ x + (1 | g)", rows.loc[rows.index.repeat(rows.w)])
    same(catglm("y ~ x + (1 | g)", rows, freq_weights="w"), whole)
    counts = rows.pivot_table("w", ["g", "x"], "y", "sum", 0, observed=True).add_prefix("n")
    same(catglm("n0 + n1 + n2 ~ x + (1 | g)", counts.reset_index(), ratio="cumulative"), whole)


def test_offsets_signs_and_thresholds(grouped, rows, intercepts):
    slope = intercepts.params["x"]
    held = catglm("y ~ arm + (1 | g)", rows.assign(known=slope * rows.x), offset="known")
    assert held.llf == pytest.approx(intercepts.llf, abs=1e-6)
    minus = catglm("y ~ x + arm + (1 | g)", rows, sign="minus")
    flipped = -minus.random_effects["estimate"]
    np.testing.assert_allclose(flipped, intercepts.random_effects["estimate"], atol=1e-4)
    five = grouped(categories=5)
    even = catglm("y ~ x + (1 | g)", five, thresholds="equidistant")
    free = catglm("y ~ x + (1 | g)", five)
    first, spacing, *rest = even.params
    assert free.model.loglike([*(first + spacing * np.arange(4)), *rest]) == pytest.approx(even.llf)


@pytest.mark.parametrize(("shift", "stretch"), [(2000, 1), (0, 1e6)])
def test_the_units_of_a_slope_do_not_matter(rows, slopes, shift, stretch):
    fit = catglm("y ~ x + arm + (1 + x | g)", rows.assign(x=shift + stretch * rows.x))
    assert fit.llf == pytest.approx(slopes.llf, abs=1e-6)
    assert fit.tvalues["x"] == pytest.approx(slopes.tvalues["x"], rel=1e-3)
    np.testing.assert_allclose(fit.predict(), slopes.predict(), atol=1e-5)


def test_estimated_tails_can_reach_the_normal_limit(grouped):
    rows = grouped(120, 20, seed=8)
    latent = 2 * rows.x + rows.g % 3 + np.random.default_rng(0).uniform(-2, 2, 120)
    rows["y"] = pd.Categorical(np.digitize(latent, [0, 1.5]), ordered=True)
    fit = catglm("y ~ x + (1 | g)", rows, cdf="student")
    assert fit.student_df()["estimate"] == np.inf
    assert fit.llf == pytest.approx(catglm("y ~ x + (1 | g)", rows, cdf="normal").llf, abs=2e-3)


def test_a_scipy_cdf_only_changes_the_units(rows, intercepts):
    fit = catglm("y ~ x + arm + (1 | g)", rows, cdf=stats.logistic(3, 10))
    assert fit.llf == pytest.approx(intercepts.llf, abs=2e-3)
    np.testing.assert_allclose(fit.params.iloc[2:], 10 * intercepts.params.iloc[2:], rtol=1e-3)


@pytest.mark.parametrize(
    ("terms", "options", "names"),
    [
        ("(1 + x || g)", {}, ["sd.g:Intercept", "sd.g:x"]),
        ("(1 | school/g)", {}, ["sd.school:Intercept", "sd.school:g:Intercept"]),
        ("(1 | g)", {"design": "local"}, ["sd.g:Intercept"]),
        ("(1 | g)", {"ratio": "reference", "design": "global"}, ["sd.g:Intercept"]),
        (
            "(1 | g)",
            {"ratio": "reference", "reference": 0},
            ["sd.g:Intercept[1]", "sd.g:Intercept[2]", "corr.g:Intercept[1],Intercept[2]"],
        ),
        (
            "(0 + arm | item)",
            {},
            ["sd.item:arm[drug]", "sd.item:arm[placebo]", "corr.item:arm[drug],arm[placebo]"],
        ),
    ],
)
def test_parameters_are_named_and_the_call_repeats_the_fit(rows, terms, options, names):
    fit = catglm(f"y ~ x + {terms}", rows, **options)
    assert fit.params.filter(regex="^sd|^corr").index.tolist() == names
    same(eval(fit.call(), {"catglm": catglm, "data": rows}), fit)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 | I(0 * g))", {}, "only one group"),
        ("(1 | z)", {}, "only one observation"),
        ("(1 | y)", {}, "never varies within a group"),
        ("(1 | g) + (1 | I(g + 1))", {}, "are not identified"),
        ("(1 + arm | g)", {}, "are not identified"),
        ("(x + I(2 * x) | g)", {}, r"'I\(2 \* x\)' is aliased"),
        ("(I(x + 1e7) | g)", {}, "Center it"),
        ("(C(g) | item)", {}, "45 effects"),
        ("local(1 | g)", {}, "curves cross"),
        ("(1 | g) + (1 | item)", {"quadrature": 5}, "only Laplace's method"),
        ("(1 | g) + (1 | item)", {"cdf": "laplace"}, "corners"),
        ("(1 | g)", {"cdf": "laplace", "quadrature": 1}, "corners"),
        ("(1 | g)", {"cdf": "cauchy", "quadrature": 1}, "far from normal"),
        ("(1 + x + z | g)", {"quadrature": 60}, "too many"),
        ("(1 | g)", {"quadrature": 0}, "whole number"),
        ("z", {"quadrature": 5}, "applies to a formula with a random term"),
        ("(1 | g)", {"sampling_weights": "w"}, "do not take sampling weights"),
        ("(1 | g)", {"penalty": "jeffreys"}, "penalty does not apply"),
        ("(1 | g)", {"information": "expected"}, "Use the observed one"),
    ],
)
def test_refusals(rows, terms, options, message):
    with pytest.raises(ValueError, match=message):
        catglm(f"y ~ x + {terms}", rows, **options)


def test_one_row_of_counts_in_each_group_is_identified():
    rng = np.random.default_rng(0)
    yes = rng.binomial(30, special.expit(rng.normal(size=200)))
    counts = pd.DataFrame({"yes": yes, "no": 30 - yes, "g": range(200)})
    fit = catglm("yes + no ~ (1 | g)", counts, ratio="reference")
    lower, upper = fit.conf_int().loc["sd.g:Intercept[yes]"]
    assert 0.7 < lower < 1 < upper < 1.3


def test_dask_gives_the_fit_in_memory(rows, slopes):
    dask = pytest.importorskip("dask")
    frame = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(ValueError, match=r"within one partition.*shuffle\(on=\['g'\]\)"):
            catglm("y ~ x + (1 | g)", frame)
        aligned = frame.shuffle(on="g")
        with pytest.raises(ValueError, match="one grouping factor"):
            catglm("y ~ x + (1 | g) + (1 | item)", aligned)
        fit = catglm("y ~ x + arm + (1 + x | g)", aligned)
        np.testing.assert_allclose(
            fit.predict().compute().sort_index(), slopes.predict(), atol=1e-5
        )
    same(fit, slopes)
    found = fit.random_effects.loc[slopes.random_effects.index]
    np.testing.assert_allclose(found, slopes.random_effects, atol=1e-5)
