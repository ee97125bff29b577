"""Scale, stereotype, thresholds, counts and estimated tails."""

import numpy as np
import pandas as pd
import pytest
from oracle import RATIOS, draw, log_probabilities, simulated
from scipy import stats

from catglm import catglm, datasets

ALPHA = np.array([-0.8, 0.1, 1.0])


def with_response(ratio, cdf, eta, n=20_000):
    rows = simulated(n)
    x = rows.x.to_numpy()[:, None]
    z = rows.z.to_numpy()[:, None]
    return rows.assign(
        y=draw(np.exp(log_probabilities(ratio, cdf, eta(x, z))), np.random.default_rng(7))
    )


def assert_recovers(fit, truth):
    assert fit.converged
    assert fit.wald_test((np.eye(len(truth)), truth)).pvalue > 0.001
    assert (fit.bse < 0.25).all()


@pytest.mark.parametrize("ratio", RATIOS)
def test_scale_effects_are_recovered(ratio):
    rows = with_response(ratio, "gumbel_min", lambda x, z: (ALPHA + 0.9 * x) / np.exp(0.3 * z))
    assert_recovers(
        catglm("y ~ global(x)", rows, ratio=ratio, cdf="gumbel_min", scale="z"), [*ALPHA, 0.9, 0.3]
    )


@pytest.mark.parametrize("ratio", RATIOS)
def test_stereotype_scores_are_recovered(ratio):
    phi = np.array([1, 0.9, 0.8] if ratio == "cumulative" else [1, -0.5, 0.4])
    rows = with_response(ratio, "normal", lambda x, z: ALPHA + phi * (0.8 * x - 0.3 * z))
    fit = catglm("y ~ stereotype(x + z)", rows, ratio=ratio, cdf="normal")
    assert_recovers(fit, [*ALPHA, 0.8, -0.3, *phi[1:]])
    assert fit.slopes_by_cut().loc["x[2]", "estimate"] == pytest.approx(
        fit.params["x"] * fit.params["phi[2]"]
    )


def test_one_stereotype_column_is_a_local_one(data):
    stereotype, local = (
        catglm(f"y ~ {wrapper}(x) + global(z)", data, ratio="adjacent")
        for wrapper in ("stereotype", "local")
    )
    columns = ["estimate", "se"]
    pd.testing.assert_frame_equal(
        stereotype.slopes_by_cut()[columns], local.slopes_by_cut()[columns], atol=1e-6
    )


@pytest.mark.parametrize("ratio", RATIOS)
def test_student_df_is_recovered(ratio):
    rows = with_response(ratio, stats.t(2), lambda x, z: ALPHA + 2.5 * x, 8000)
    fit = catglm("y ~ global(x)", rows, ratio=ratio, cdf="student")
    assert_recovers(fit, [*ALPHA, 2.5, np.log(2)])
    df = fit.student_df()
    fixed = catglm("y ~ global(x)", rows, ratio=ratio, cdf=f"student({df['estimate']})")
    assert fit.aic == pytest.approx(fixed.aic + 2)
    cov = fit.cov_params().to_numpy()[-2:, -2:]
    assert fixed.bse["x"] ** 2 == pytest.approx(cov[0, 0] - cov[0, 1] ** 2 / cov[1, 1], rel=1e-4)
    assert fit.bse["x"] > fixed.bse["x"]
    assert f"{df['lower']:.3g} to {df['upper']:.3g}" in str(fit.summary())


def test_the_normal_limit(back_pain):
    fit, normal = (
        catglm("pain ~ length + pain_change", back_pain, cdf=cdf) for cdf in ("student", "normal")
    )
    assert "prefer the normal limit" in str(fit.summary())
    assert (fit.converged, fit.aic) == (True, pytest.approx(normal.aic + 2))
    np.testing.assert_allclose(fit.bse[:-1], normal.bse)
    df = fit.student_df(method="profile")
    assert df["estimate"] == df["upper"] == np.inf
    edge = catglm("pain ~ length + pain_change", back_pain, cdf=f"student({df['lower']})")
    assert 2 * (fit.llf - edge.llf) == pytest.approx(3.841, abs=0.01)


@pytest.mark.parametrize("size", [4, 5, 6])
@pytest.mark.parametrize("thresholds", ["equidistant", "symmetric"])
def test_implied_intercepts(thresholds, size):
    fit = catglm("y ~ x", simulated(400, size), ratio="adjacent", thresholds=thresholds)
    table = fit.intercepts()
    gaps = np.diff(fit.intercepts()["estimate"])
    np.testing.assert_allclose(gaps, gaps[::-1] if thresholds == "symmetric" else gaps[0])
    np.testing.assert_allclose(table["estimate"], fit.predict({"x": 0}, "linear").iloc[0])
    z = fit.model.design_matrix({"x": 0}).to_numpy()
    np.testing.assert_allclose(table["se"], fit.t_test(z).sd)


def test_counts_equal_the_expanded_rows():
    counts = datasets.load_pneumo()
    order = ["normal", "mild", "severe"]
    long = counts.melt("years", var_name="y")
    grouped = catglm(
        "normal + mild + severe ~ np.log(years)", counts, ratio="cumulative", cov_type="HC0"
    )
    expanded = catglm(
        "y ~ np.log(years)",
        long.loc[long.index.repeat(long.value)],
        ratio="cumulative",
        categories=order,
        cov_type="HC0",
    )
    pd.testing.assert_frame_equal(grouped.summary_frame(), expanded.summary_frame(), atol=1e-7)
    assert (grouped.llf, grouped.bic, grouped.deviance) == pytest.approx(
        (expanded.llf, expanded.bic, expanded.deviance)
    )
    np.testing.assert_allclose(
        grouped.goodness_of_fit().loc[["deviance", "pearson"], ["statistic", "df"]],
        [[5.02683, 13], [4.698576, 13]],
        atol=1e-5,
    )
    assert (grouped.predict().shape, grouped.residuals().shape) == ((8, 3), (8, 3))
    assert (
        catglm(
            "normal + mild + severe ~ np.log(years)",
            counts,
            ratio="cumulative",
            tree="(normal, (mild, severe))",
        ).nobs
        == 371
    )
    with pytest.raises(ValueError, match="count column mild has negative"):
        catglm("normal + mild ~ years", counts.assign(mild=-1), ratio="reference")


def test_rescaling(data):
    logit = catglm("y ~ x", data)
    probit = catglm("y ~ x", data, cdf="normal")
    np.testing.assert_allclose(logit.rescaled(), logit.summary_frame(), rtol=1e-6)
    np.testing.assert_allclose(
        probit.rescaled(0.9)["se"], probit.bse * np.log(9) / stats.norm.ppf(0.9)
    )
    moved = catglm("y ~ x", data, cdf=stats.logistic(3, 10))
    np.testing.assert_allclose(moved.rescaled(), logit.summary_frame(), atol=1e-5)
