"""Contrasts against R's emmeans, and continuous outcomes against rms. See cases/emmeans.R."""

import json
from pathlib import Path

import numpy as np
import pytest

from catglm import catglm, datasets

R = json.loads((Path(__file__).parents[2] / "cases" / "emmeans.json").read_text())
CONTACT = {"Cont": ["Low", "High"]}
PATIENTS = {"arm": ["placebo", "drug", "drug"], "week": [0, 1, 6]}


@pytest.fixture(scope="module")
def housing():
    rows = datasets.load_housing()
    return catglm("Sat ~ Infl * Cont + Type", rows, freq_weights="Freq", sign="minus")


@pytest.fixture(scope="module")
def trial():
    return catglm("score ~ arm + week", datasets.load_schizophrenia(), ratio="cumulative")


def agree(table, expected, names=("estimate", "se", "lower", "upper", "pvalue")):
    for name in names:
        np.testing.assert_allclose(table[name], expected[name], rtol=2e-5, atol=1e-7, err_msg=name)


def agree_as_logs(table, expected):
    logs = np.log(table[["odds_ratio", "lower", "upper"]]).rename(
        columns={"odds_ratio": "estimate"}
    )
    agree(logs.assign(pvalue=table["pvalue"]), expected, ("estimate", "lower", "upper", "pvalue"))


def test_odds_ratios_through_an_interaction(housing):
    table = housing.odds_ratios(variable="Infl", within="Cont")
    agree_as_logs(table, R["odds_within"])
    assert table.index[1] == ("Low", "Infl[High vs Low]")
    assert set(table["meaning"]) == {"odds of a higher category vs a lower category"}
    assert table.equals(housing.odds_ratios(variable="Infl"))
    pairs = housing.odds_ratios(variable="Infl", contrast="pairwise", adjust="tukey")
    agree_as_logs(pairs, R["odds_pairs"])


def test_odds_ratios_through_a_spline():
    rows = datasets.load_schizophrenia()
    fit = catglm("score ~ arm * bs(week, knots=[2])", rows, ratio="cumulative", sign="minus")
    agree_as_logs(fit.odds_ratios(variable="arm", at={"week": [1, 3, 6]}), R["odds_by_week"])
    agree_as_logs(fit.odds_ratios(variable="week", values=[1, 3, 6]), R["odds_of_week"])
    at_each_visit = fit.odds_ratios(variable="arm", within="week")
    agree_as_logs(at_each_visit.loc[[1, 3, 6]], R["odds_by_week"])


def test_means_by_several_variables(housing):
    means = housing.standardized(["Infl", "Cont"]).means.summary_frame()
    assert means.index.names == ["Infl", "Cont", "category"]
    agree(means, R["means"], ("estimate", "se"))


@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "sidak", "fdr"])
def test_all_pairs(housing, adjust):
    found = housing.standardized(
        "Infl", at=CONTACT, which="mean", contrast="pairwise", adjust=adjust
    )
    agree(found.differences.summary_frame(), R[adjust])


def test_other_contrasts(housing):
    def score(**options):
        return housing.standardized("Infl", which="mean", **options)

    agree(score(at=CONTACT, contrast="pairwise").differences.summary_frame(), R["holm"])
    agree(score(at=CONTACT, contrast="consecutive").differences.summary_frame(), R["consecutive"])
    second = score(at=CONTACT).differences_of_differences.summary_frame()
    agree(second, R["second_differences"])
    assert second.index[0] == ("High - Low", "Medium - Low", "mean")
    both = housing.standardized(["Infl", "Cont"], which="mean").differences_of_differences
    agree(both.summary_frame(), R["second_differences"])
    agree(score(values=["Low", "High"], within="Cont").differences.summary_frame(), R["subgroups"])


def test_ratios(housing):
    ratios = housing.standardized("Infl", at=CONTACT).ratios.summary_frame()
    as_in_r = np.arange(len(ratios)).reshape(2, 2, 3).swapaxes(1, 2).ravel()
    agree(ratios.iloc[as_in_r], R["ratios"])


@pytest.mark.parametrize("method", ["discrete", "interpolated"])
def test_quantiles(trial, method):
    options = {"q": [0.1, 0.5, 0.9], "interpolate": method == "interpolated"}
    prediction = trial.get_prediction(PATIENTS, "quantile", **options)
    for q, expected in zip(options["q"], R[method]):
        table = prediction.summary_frame(0.1).xs(q, level="q")
        agree(table, expected, ("predicted", "lower", "upper"))
    assert trial.predict(PATIENTS, "quantile", **options).equals(prediction.predicted)


def test_the_mean_and_exceedance(trial):
    agree(trial.get_prediction(PATIENTS, "mean").summary_frame(), R["mean"], ("predicted", "se"))
    for threshold in (4.7, 4.99):
        table = trial.get_prediction(PATIENTS, "exceedance", threshold=threshold).summary_frame()
        agree(table, R["exceedance"], ("predicted", "lower", "upper"))
