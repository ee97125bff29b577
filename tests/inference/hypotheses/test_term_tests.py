from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import simulated
from scipy import stats

from catglm import ConvergenceWarning, SeparationWarning, catglm


def test_the_wine_table(wine):
    fit = catglm("rating ~ temp + contact", wine)
    np.testing.assert_allclose(
        fit.anova()[["statistic", "df"]], [[26.92797, 1], [11.04300, 1]], atol=1e-5
    )
    np.testing.assert_allclose(
        fit.parallel_test()[["statistic", "df"]][:2], [[3.17498, 3], [0.56674, 3]], atol=1e-5
    )
    np.testing.assert_allclose(
        fit.scale_test()[["statistic", "df"]], [[0.10492, 1], [0.27330, 1]], atol=1e-5
    )
    np.testing.assert_allclose(
        fit.conf_int(method="profile")[-2:], [[-3.5952, -1.5098], [-2.4924, -0.6158]], atol=1e-4
    )
    assert "supremum" in fit.parallel_test().loc["temp", "note"]
    assert "separated" in fit.parallel_test("wald").loc["temp", "note"]


def test_anova_respects_marginality(data):
    llf = {formula: catglm(f"y ~ {formula}", data).llf for formula in ("x * g", "x + g", "x", "g")}
    expected = {
        "g": llf["x + g"] - llf["x"],
        "x": llf["x + g"] - llf["g"],
        "x:g": llf["x * g"] - llf["x + g"],
    }
    assert (catglm("y ~ x * g", data).anova()["statistic"] / 2).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("tool", ["anova", "parallel_test", "scale_test"])
def test_the_three_classical_tests_agree_in_large_samples(tool):
    fit = catglm("y ~ x + g + C(w)", simulated(50_000), ratio="cumulative", cdf="normal")
    tables = [getattr(fit, tool)(method).loc["C(w)"] for method in ("lr", "wald", "score")]
    assert [table.statistic for table in tables] == pytest.approx(
        [tables[0].statistic] * 3, rel=0.01
    )


def test_the_score_test_of_a_table_is_pearsons(t):
    found = catglm("y ~ g", t, ratio="reference").anova("score").loc["g", "statistic"]
    assert found == pytest.approx(stats.chi2_contingency(pd.crosstab(t.y, t.g)).statistic)


def test_brant_follows_the_paper(data):
    x = sm.add_constant(data[["x", "z"]]).to_numpy()
    y = data.y.cat.codes
    fits = [sm.Logit(y > j, x).fit(disp=0) for j in range(3)]
    p = [fit.predict() for fit in fits]
    bread = [np.asarray(fit.cov_params()) for fit in fits]
    blocks = [
        [bread[j] @ (x.T * (p[max(j, k)] - p[j] * p[k])) @ x @ bread[k] for k in range(3)]
        for j in range(3)
    ]
    contrast = np.kron(np.diff(np.eye(3), axis=0), np.eye(3)[1:])
    change = contrast @ np.concatenate([fit.params for fit in fits])
    expected = change @ np.linalg.solve(contrast @ np.block(blocks) @ contrast.T, change)
    assert catglm("y ~ x + z", data).parallel_test("brant").loc[
        "overall", "statistic"
    ] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"scale": "I(z + 3)"}, {"ratio": "sequential", "cdf": "cauchy"}]
)
def test_profile_limits_are_where_the_likelihood_ratio_says(data, options):
    fit = catglm("y ~ I(1000 * x) + z", data, **options)
    for limit in fit.conf_int(0.1, "profile", "z").iloc[0]:
        held = catglm("y ~ I(1000 * x)", data, offset=limit * data.z, **options)
        assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-3)


def test_a_diverging_parameter_has_one_profile_limit(data):
    data["d"] = ((data.y == 0) & (data.index < 20)) * 1.0
    with pytest.warns(SeparationWarning):
        fit = catglm("y ~ x + d", data)
    lower, upper = fit.conf_int(method="profile", names="d").iloc[0]
    assert upper == np.inf
    assert 2 * (fit.llf - catglm("y ~ x", data, offset=lower * data.d).llf) == pytest.approx(
        3.8415, abs=1e-3
    )


def test_odds_ratios_say_what_they_are(t):
    table = catglm("y ~ g", t).odds_ratios()
    assert table.loc["g", ["odds_ratio", "meaning"]].tolist() == [
        pytest.approx(1 / 3),
        "odds of a lower category vs a higher category",
    ]
    flipped = catglm("y ~ g", t, sign="minus").odds_ratios(by_cut=True, method="profile")
    assert flipped.loc["g[low]", ["odds_ratio", "meaning"]].tolist() == [
        pytest.approx(3),
        "odds of mid or higher vs low or lower",
    ]
    nominal = catglm("y ~ g", t, ratio="reference").odds_ratios()
    assert nominal.loc["g[low]", ["odds_ratio", "meaning"]].tolist() == [
        pytest.approx(1 / 4),
        "odds of low vs high",
    ]
    plus, minus = (catglm("y ~ g", t, cdf="cloglog", sign=sign) for sign in ("plus", "minus"))
    pd.testing.assert_frame_equal(plus.odds_ratios(), minus.odds_ratios())
    survival = np.log(plus.predict({"g": [0, 1]})["high"])
    assert plus.odds_ratios().loc["g", "hazard_ratio"] == pytest.approx(survival[1] / survival[0])
    for options in ({"cdf": "normal"}, {"cdf": "cloglog", "ratio": "adjacent"}, {"scale": "g"}):
        with pytest.raises(ValueError, match="No odds ratios"):
            catglm("y ~ g", t, **options).odds_ratios()


def test_the_delta_method(data):
    fit = catglm("y ~ x + z", data)
    (x, z) = fit.params[-2:]
    cov = fit.cov_params().iloc[-2:, -2:]
    gradient = np.array([1 / z, -x / z**2])
    row = fit.delta_method(lambda b: {"trade-off": b["x"] / b["z"]}).loc["trade-off"]
    assert (row["estimate"], row["se"]) == pytest.approx(
        (x / z, np.sqrt(gradient @ cov @ gradient))
    )


@pytest.mark.parametrize(
    ("tool", "small", "large"),
    [
        ("parallel_test", {"formula": "y ~ local(x + g) + x:g"}, {"formula": "y ~ local(x * g)"}),
        ("scale_test", {"scale": "x + g"}, {"scale": "x * g"}),
    ],
)
def test_an_interaction_is_tested_with_its_margins_free(tool, small, large):
    """Otherwise the answer would depend on the reference level and on the origin of x."""
    rows = simulated(2000)
    fit = partial(catglm, formula="y ~ x * g", data=rows, ratio="cumulative")
    moved = fit(formula="y ~ x * C(g, Treatment('c'))", data=rows.assign(x=rows.x + 5))
    expected = 2 * (fit(**large).llf - fit(**small).llf)
    for one in (fit(), moved):
        assert getattr(one, tool)().statistic.iloc[2] == pytest.approx(expected)


def test_tools_refuse_a_fit_that_did_not_converge(data):
    with pytest.warns(ConvergenceWarning):
        fit = catglm("y ~ x + g", data, maxiter=1)
    for tool in (fit.anova, fit.parallel_test, fit.goodness_of_fit, fit.bootstrap):
        with pytest.raises(ValueError, match="needs a fit that converged"):
            tool()


def test_a_lone_stereotype_term_has_a_caveat(data):
    table = catglm("y ~ stereotype(x) + g", data, ratio="adjacent").anova()
    assert "phi is undefined" in table.note["x"]
