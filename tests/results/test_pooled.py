"""Reference values: mice 3.19.0 and mitml, on five imputations of part of mice's walking data."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import simulated

from catglm import SeparationWarning, catglm, lr_test, pool

IMPUTED = pd.read_csv(Path(__file__).parents[1] / "cases/data/mice/walking.csv")
IMPUTED["sex"] = pd.Categorical(IMPUTED.sex, ["Male", "Female"])
SETS = [rows.reset_index(drop=True) for _, rows in IMPUTED.groupby("imputation")]


def fits_of(formula, **options):
    return [catglm(formula, rows, ratio="cumulative", sign="minus", **options) for rows in SETS]


@cache
def pooled(formula="YA ~ sex + I(age / 10) + src"):
    return pool(fits_of(formula))


def test_the_estimates_are_those_of_mice():
    names = ["Intercept[0]", "sex[T.Female]", "I(age / 10)"]
    table = pooled().summary_frame().loc[names]
    expected = {
        "estimate": [0.907761282, 0.493159974, -0.130337500],
        "se": np.sqrt([2.3276375931, 0.1926468569, 0.0453986185]),
        "df": [17.2641676, 82.2440080, 16.9049635],
        "fmi": [0.487155620, 0.155915340, 0.492837201],
        "pvalue": [0.5595649259, 0.2644571205, 0.5488665129],
        "lower": [-2.307351520, -0.379944085, -0.580067474],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, 1e-5, err_msg=name)
    np.testing.assert_allclose(np.diag(pooled().cov_params()), pooled().bse ** 2)
    assert pooled().conf_int()[1]["src[T.E]"] == pytest.approx(1.825794896, 1e-5)
    ratio = pooled().odds_ratios().loc["src[T.E]"]
    assert np.log([ratio.odds_ratio, ratio.upper]) == pytest.approx([0.83308082, 1.8257949], 1e-5)


def test_d1_is_that_of_mice():
    fits, both = fits_of("I(YA > 0) ~ sex + age + src"), "sex[T.Female] = 0, src[T.E] = 0"
    test = pool(fits).wald_test(both)
    assert test == pytest.approx((1.91233142, 2, 39.1453343, 0.161285133, 0.28701045), 1e-4)
    large = pool(fits, df=np.inf)
    assert large.wald_test(both).df_denom == pytest.approx(56.2192749, 1e-4)
    assert large.anova().loc["age"].tolist() == pytest.approx(
        [0.38541747, 1, 13.5255443, 0.545038294, 1.19210177], 1e-4
    )
    # Reiter's df have a pole here, with one coefficient and five imputations.
    assert pool(fits).anova().pvalue["age"] == pytest.approx(pool(fits).pvalues["age"])


def test_a_prediction_is_that_of_mice():
    new = {"sex": ["Female"], "age": [70], "src": ["A"]}
    result = pooled("I(YA > 0) ~ sex + age + src")
    found = result.get_prediction(new)
    assert (found.predicted[True][0], found.se[True][0] ** 2) == pytest.approx(
        (0.20039543, 0.00295248416), 1e-4
    )
    pd.testing.assert_frame_equal(result.predict(new), found.predicted)
    assert result.predict(new, "class").tolist() == [False]


def by_rubin(values, errors):
    return np.mean(values, 0), np.sqrt(
        np.mean(np.square(errors), 0) + 1.2 * np.var(values, 0, ddof=1)
    )


def test_margins_and_contrasts_follow_rubins_rules():
    result = pooled()
    for tool in (
        lambda fit: fit.get_margeff(within="src"),
        lambda fit: fit.standardized("sex", which="mean").differences,
    ):
        each, found = [tool(fit) for fit in result.fits], tool(result)
        expected = by_rubin([one.estimate for one in each], [one.se for one in each])
        np.testing.assert_allclose([found.estimate, found.se], expected)
    each = [fit.standardized("sex").ratios for fit in result.fits]
    logs, errors = by_rubin([np.log(r.estimate) for r in each], [r.se / r.estimate for r in each])
    found = result.standardized("sex").ratios
    np.testing.assert_allclose([found.estimate, found.se], [np.exp(logs), np.exp(logs) * errors])


def test_an_imputed_number_is_set_to_the_same_values_in_every_fit():
    result = pooled("YA ~ sex + age + I(age ** 2)")
    first = result.fits[0]
    assert result.standardized("age").means.se.index.equals(
        first.standardized("age").means.se.index
    )
    ratios = result.odds_ratios(variable=["age", "sex"])
    assert ratios.index.equals(first.odds_ratios(variable=["age", "sex"]).index)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "lasso" not in kind])
def test_copies_of_any_fit_pool_to_that_fit(kind):
    fit, new = fitted(kind)
    result = pool([fit] * 3, df=np.inf)
    np.testing.assert_allclose([result.params, result.bse], [fit.params, fit.bse])
    np.testing.assert_allclose(
        result.get_prediction(new).se, fit.get_prediction(new).se, atol=1e-12
    )
    variable = next(iter(fit.model.specification.variables))
    own, found = (one.get_margeff(variables=variable).se for one in (fit, result))
    np.testing.assert_allclose(found, own)
    tests = fit.anova("wald")
    size = 1 + (tests.df - 1) / tests.get("df_denom", np.inf)
    np.testing.assert_allclose(result.anova().statistic, tests.statistic / tests.df / size, 1e-5)
    assert all(name.split(".")[-1] in str(result.summary()) for name in fit.params.index)


def test_a_survey_keeps_its_design_df():
    fit = fitted("survey")[0]
    design = fit.summary_frame()["df"]
    np.testing.assert_allclose(pool([fit, fit]).df, design * (design + 1) / (design + 3))


def test_the_summary_and_pickling():
    text = str(pickle.loads(pickle.dumps(pooled())))
    row = next(line for line in text.splitlines() if "sex[T.Female]" in line)
    assert row.split()[1:] == [
        "0.4932",
        "0.4389",
        "1.12",
        "82.2",
        "0.2645",
        "-0.3799",
        "1.3663",
        "0.156",
    ]
    assert "about 53 imputations" in " ".join(text.split())


@pytest.mark.parametrize(
    ("term", "refused"),
    [
        ("bs(age, df=4)", True),
        ("center(age)", True),
        ("I(age - age.mean())", True),
        ("bs(age, knots=[60], lower_bound=20, upper_bound=80)", False),
        ("center(src == 'A')", False),
    ],
)
def test_terms_must_mean_the_same(term, refused):
    fits = fits_of(f"YA ~ {term}")
    if refused:
        with pytest.raises(ValueError, match="learned other knots, bounds or centers"):
            pool(fits)
    else:
        np.testing.assert_allclose(pool(fits).params, np.mean([f.params for f in fits], axis=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "y ~ x"}, "differ in their model"),
        ({"cdf": "normal"}, "cdf='normal'"),
        ({"sign": "minus"}, "sign='minus'"),
        ({"cov_type": "HC0"}, "cov_type='HC0'"),
        ({"data": simulated()[:200]}, "number of rows"),
        ({"data": simulated().assign(y=lambda rows: rows.y.clip(1))}, "categories"),
        ({"data": simulated().replace({"g": {"a": "A"}})}, "levels of g"),
        ({"penalty": "lasso", "alpha": 0.01}, "leaves no standard errors"),
    ],
)
def test_fits_that_do_not_match_are_refused(change, message):
    call = {"formula": "y ~ x + g", "data": simulated(), "ratio": "cumulative"}
    with pytest.raises(ValueError, match=message):
        pool([catglm(**call), catglm(**call | change)])


def test_other_refusals(t):
    fit = catglm("y ~ g", t)
    with pytest.warns(SeparationWarning):
        separated = catglm("y ~ g", t.assign(g=(t.y == "high") * 1))
    with pytest.raises(ValueError, match="Fit 2 is separated"):
        pool([fit, separated])
    for wrong in (fit, [fit], [fit, t]):
        with pytest.raises(ValueError, match="two or more catglm fits"):
            pool(wrong)
    with pytest.raises(ValueError, match="different rows"):
        pool([catglm("y ~ g", t.assign(k=t.g + k)) for k in (0, 1)]).get_margeff(within="k")
    with pytest.raises(ValueError, match="fit"):
        lr_test(pooled(), pooled())


def test_fits_with_other_clusters_are_refused(data):
    fit = catglm("y ~ x", data.assign(k=data.index % 5))
    with pytest.raises(ValueError, match="clusters and strata"):
        pool([fit.clustered("c"), fit.clustered("k")])
