"""Finite populations, lone clusters and replicate weights. tests/cases/survey.json has more."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from catglm import DataWarning, catglm

FOLDER = Path(__file__).parents[2] / "cases" / "data" / "survey"
DESIGN = {"groups": "psu", "strata": "stratum"}


@pytest.fixture
def survey():
    return pd.read_csv(FOLDER / "survey_a.csv")


def linearized(formula, rows, weights="w", **design):
    return catglm(
        formula,
        rows,
        ratio="cumulative",
        sampling_weights=weights,
        cov_type="cluster",
        cov_kwds=DESIGN | design,
    )


def jackknife(rows):
    """Return the stratified jackknife's weights, a column for each cluster, and their scales."""
    strata = rows.groupby("psu").stratum.first()
    sizes = strata.map(strata.value_counts())
    columns = {
        f"r{psu}": rows.w * np.where(rows.stratum == stratum, (rows.psu != psu) / (1 - 1 / size), 1)
        for psu, stratum, size in zip(strata.index, strata, sizes)
    }
    return pd.DataFrame(columns), (1 - 1 / sizes).to_numpy()


def replicated(formula, rows, **options):
    weights, scales = jackknife(rows)
    design = {"weights": list(weights), "scale": scales}
    options = {"ratio": "cumulative", "cov_type": "replicate", "cov_kwds": design, **options}
    return catglm(formula, rows.join(weights), sampling_weights="w", **options)


@pytest.mark.parametrize(
    ("rule", "errors"),
    [
        ("adjust", [0.10588365, 0.08975867]),
        ("average", [0.09551247, 0.09189068]),
        ("certainty", [0.08719055, 0.08388433]),
    ],
)
def test_a_lone_cluster_is_treated_as_in_r_survey(survey, rule, errors):
    rows = survey[~survey.psu.isin([2, 3])].assign(low=lambda d: d.y > 2)
    with pytest.raises(ValueError, match="one cluster is in stratum 1.*lonely_psu"):
        linearized("low ~ x", rows, fpc="fpc")
    fit = pickle.loads(pickle.dumps(linearized("low ~ x", rows, fpc="fpc", lonely_psu=rule)))
    np.testing.assert_allclose(fit.fit(maxiter=50).bse, errors, rtol=1e-6)
    assert set(fit.summary_frame().df) == {13}
    assert f"'lonely_psu': '{rule}'" in fit.call()


def test_a_stratum_that_is_a_census_may_have_one_cluster(survey):
    rows = survey[~survey.psu.isin([2, 3])].assign(fpc=lambda d: d.fpc.where(d.stratum != 1, 1))
    certain = linearized("y ~ x", rows, fpc="fpc", lonely_psu="certainty")
    np.testing.assert_allclose(linearized("y ~ x", rows, fpc="fpc").bse, certain.bse)


def test_the_bootstrap_allows_for_a_finite_population(survey):
    fit = linearized("y ~ x", survey, fpc=survey.groupby("stratum").psu.transform("nunique") * 1.25)
    np.testing.assert_allclose(fit.bse, linearized("y ~ x", survey).bse * 0.2**0.5)
    np.testing.assert_allclose(fit.bootstrap(400).bse, fit.bse, rtol=0.12)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"fpc": "w"}, "fpc varies within stratum"),
        ({"fpc": np.full(10_000, 0.1)}, "fpc is below the number of sampled clusters"),
        ({"fpc": "g"}, "fpc must be numbers"),
        ({"lonely_psu": "adjusted"}, "Did you mean 'adjust'"),
        ({"strata": "psu"}, "Every stratum has one cluster"),
        ({"scale": 1}, "would need cov_type='replicate'"),
    ],
)
def test_a_faulty_design_is_named(survey, design, message):
    design = {
        key: v[: len(survey)] if isinstance(v, np.ndarray) else v for key, v in design.items()
    }
    with pytest.raises(ValueError, match=message):
        linearized("y ~ x", survey, **design)


def test_the_df_count_the_clusters_that_a_subpopulation_reaches(survey):
    inside = ~survey.psu.isin([1, 8, 9, 10])
    assert set(linearized("y ~ x", survey, survey.w * inside).summary_frame().df) == {17 - 5}
    rows = catglm("y ~ x", survey, ratio="cumulative", sampling_weights="w")
    assert set(rows.summary_frame().df) == {len(survey) - 1}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ local(x) + g", {}),
        ("y ~ x + g", {"ratio": "reference"}),
        ("y ~ x + g", {"scale": "x", "cdf": "normal"}),
        ("y ~ x + g", {"tree": "(1, (2, 3, 4))"}),
        ("y ~ x", {"penalty": "jeffreys"}),
    ],
)
def test_replicates_are_refits(survey, formula, options):
    fit, (weights, scales) = replicated(formula, survey, **options), jackknife(survey)
    options = {"ratio": "cumulative", **options}
    refits = [catglm(formula, survey, sampling_weights=weights[r], **options) for r in weights]
    changes = np.array([refit.params - fit.params for refit in refits])
    np.testing.assert_allclose(fit.bse, np.sqrt(scales @ changes**2), rtol=1e-3)
    assert set(fit.summary_frame().df) == {15}


def test_replicates_feed_every_tool(survey):
    fit, reference = replicated("y ~ x + g", survey), linearized("y ~ x + g", survey)
    for tool in (
        lambda one: one.get_prediction(survey[:2]).se,
        lambda one: one.get_margeff().margeff_se,
        lambda one: one.standardized("g").means.se,
        lambda one: one.anova().statistic ** 0.5,
        lambda one: one.scale_test().statistic ** 0.5,
        lambda one: one.parallel_test("wald").statistic["x"] ** 0.5,
        lambda one: one.parallel_test("score").statistic["x"] ** 0.5,
        lambda one: one.parallel_test("trend").statistic["x"] ** 0.5,
    ):
        np.testing.assert_allclose(tool(fit), tool(reference), rtol=0.08)
    spread = fit.bootstrap(statistic=lambda one: one.params[["x"]])
    np.testing.assert_allclose(spread.conf_int(), fit.conf_int(names="x"), rtol=1e-3)
    loaded = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(loaded.fit(maxiter=50).summary_frame(), fit.summary_frame())
    assert fit.fit(cov_type="HC0").cov_type == "HC0"


@pytest.mark.parametrize(
    ("named", "scale"),
    [
        ({"method": "fay", "rho": 0.3}, 1 / (16 * 0.49)),
        ({"method": "brr"}, 1 / 16),
        ({"method": "jackknife"}, 15 / 16),
        ({"method": "bootstrap"}, 1 / 15),
        ({"method": "sdr"}, 4 / 16),
    ],
)
def test_a_method_stands_for_its_scale(named, scale):
    rows = pd.read_csv(FOLDER / "survey_fay.csv")
    fit = catglm("y ~ x", rows, ratio="cumulative", sampling_weights="w")
    weights = rows.filter(like="rw")
    first = fit.fit(cov_type="replicate", cov_kwds={"weights": list(weights), **named})
    second = fit.fit(cov_type="replicate", cov_kwds={"weights": weights, "scale": scale})
    pd.testing.assert_frame_equal(first.summary_frame(), second.summary_frame())


def test_what_a_replicate_cannot_estimate_has_no_error(survey):
    with pytest.warns(DataWarning, match="No standard error is given for 'only':"):
        fit = replicated("y ~ x + only", survey.assign(only=1.0 * (survey.psu == 5)))
    assert list(fit.bse.index[fit.bse.isna()]) == ["only"]


def test_replicates_of_a_continuous_response(survey):
    rows = survey.assign(y=(survey.y + np.random.default_rng(0).normal(size=len(survey))).round(1))
    with pytest.warns(DataWarning, match="No standard error is given for 'Intercept"):
        fit = replicated("y ~ x", rows)
    assert fit.bse["x"] == pytest.approx(linearized("y ~ x", rows).bse["x"], rel=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": None}, r"needs one of cov_kwds\['scale'\]"),
        ({"scale": -1}, "must be a positive number"),
        ({"scale": "0.5"}, "must be a positive number"),
        ({"scale": [1, 2]}, "21 replicates, but 2 values"),
        ({"scale": None, "method": "fay"}, "needs Fay's coefficient"),
        ({"df": 0}, "must be a positive number"),
        ({"weights": ["r1"], "scale": 1}, "two or more columns"),
        ({"weights": None}, "columns of replicate weights"),
    ],
)
def test_faulty_replicates_are_named(survey, change, message):
    design = {"weights": list(jackknife(survey)[0]), "scale": 1, **change}
    with pytest.raises(ValueError, match=message):
        replicated("y ~ x", survey, cov_kwds=design)


def test_multipliers_are_not_taken_for_weights(survey):
    multipliers = jackknife(survey)[0].div(survey.w, axis=0)
    with pytest.raises(ValueError, match="are multipliers"):
        replicated("y ~ x", survey, cov_kwds={"weights": multipliers, "scale": 1})
