import numpy as np
import pandas as pd
import pytest
from kinds import fitted

from catglm import catglm, datasets, stepwise, validate


def test_the_optimism_agrees_with_rms():
    # rms 8.1.1: validate(lrm(...), B = 2000). The tolerances are three errors of our 150 resamples.
    rows = datasets.load_canada_survey()[:150]
    table = validate(catglm("religion ~ gender + area + ban_abortion + education", rows), 150)
    assert table.apparent["somers_d"] == pytest.approx(0.539030862, abs=1e-8)
    assert table.corrected["somers_d"] == pytest.approx(0.473393, abs=0.016)
    assert table.training["calibration_slope"] == pytest.approx(1, abs=1e-5)
    assert table.corrected["calibration_slope"] == pytest.approx(0.826328, abs=0.04)


def test_noise_in_a_continuous_response_is_corrected_towards_nothing():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 9)), columns=list("abcdefghy"))
    table = validate(catglm("y ~ .", rows, ratio="cumulative"), 40)
    assert table.n.min() == 40
    assert table.apparent["somers_d"] > 0.15
    assert table.corrected["somers_d"] < table.apparent["somers_d"] - 0.1


@pytest.mark.parametrize("kind", ["nominal", "tree", "counts", "survey", "choice"])
def test_the_apparent_scores_are_the_prediction_scores(kind):
    fit = fitted(kind)[0]
    scores, table = fit.prediction_scores(), validate(fit, 5)
    np.testing.assert_allclose(table.apparent[scores.index], scores)
    assert (table.test["log_score"] > table.apparent["log_score"]) and table.n.min() > 2


@pytest.mark.parametrize("options", [{"sign": "minus"}, {"ratio": "reference", "reference": False}])
def test_a_binary_fit_is_calibrated_on_its_own_rows(data, options):
    rows = data.assign(y=pd.Categorical(data.y > 1, ordered=True))
    table = validate(catglm("y ~ x + g", rows, cdf="gumbel_min", **options), 2)
    assert table.apparent["calibration_slope"] == pytest.approx(1, abs=1e-5)


def test_a_searched_model_is_refused(wine):
    with pytest.raises(ValueError, match="the search's optimism"):
        validate(stepwise("rating ~ temp + contact", wine))


def test_a_penalty_lessens_the_optimism():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 9)), columns=list("abcdefghy"))
    rows["y"] = pd.qcut(rows.y + rows.a, 3)
    free, shrunk = (
        validate(catglm("y ~ .", rows, **options), 20).optimism["log_score"]
        for options in ({}, {"penalty": "lasso", "alpha": 0.1})
    )
    assert free < 2 * shrunk < 0


def test_random_effects_are_averaged_out(wine):
    fit = catglm("rating ~ temp + (1 | judge)", wine)
    own = fit.predict(effects="population").to_numpy()[wine.index, wine.rating.cat.codes]
    assert validate(fit, 3).apparent["log_score"] == pytest.approx(-np.log(own).mean())
