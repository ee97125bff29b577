"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import simulated
from scipy import stats

from catglm import catglm

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
def test_diagnostics(kind):
    fit, new = fitted(kind)
    counts = fit.observed_expected()
    scores = fit.prediction_scores(new)
    assert counts.observed.sum() == pytest.approx(counts.expected.sum())
    assert scores["log_score"] == pytest.approx(-fit.llf / fit.nobs)
    table = fit.confusion_table(new).to_numpy()
    assert scores["accuracy"] == pytest.approx(np.trace(table) / table.sum())
    np.testing.assert_allclose(fit.residuals("response").sum(axis=1), 0, atol=1e-12)
    assert np.isfinite(fit.residuals()).all().all()
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(
        fit.deviance if kind == "counts" else -2 * fit.llf
    )
    assert fit.residuals("surrogate").equals(fit.residuals("surrogate"))
    assert len(fit.simulate(draws=2)) == len(fit.predict())


def test_the_ranked_probability_score(t):
    # At g = 0 the cumulative probabilities are (1/2, 3/4), and the response here is the first.
    scores = catglm("y ~ g", t).prediction_scores(t[:1])
    assert scores.to_dict() == pytest.approx(
        {
            "log_score": np.log(2),
            "brier_score": 0.375,
            "accuracy": 1,
            "ranked_probability_score": (1 / 4 + 1 / 16) / 2,
            "somers_d": np.nan,
        },
        nan_ok=True,
    )


@pytest.mark.parametrize(
    ("ratio", "law"), [("cumulative", stats.gumbel_l), ("adjacent", stats.norm)]
)
def test_surrogate_residuals_follow_their_law(ratio, law):
    fit = catglm(
        "y ~ x + z + g",
        simulated(5000, ratio=ratio, cdf="gumbel_min", seed=1),
        ratio=ratio,
        cdf="gumbel_min",
    )
    assert stats.kstest(fit.residuals("surrogate"), law.cdf).pvalue > 0.05


def test_simulation_follows_the_probabilities(t):
    draws = catglm("y ~ g", t).simulate(pd.DataFrame({"g": [0] * 4000 + [np.nan]}), seed=1)[0]
    np.testing.assert_allclose(
        draws.value_counts(normalize=True, sort=False), [0.5, 0.25, 0.25], atol=0.02
    )
    assert pd.isna(draws.iloc[-1])


def test_goodness_of_fit_detects_a_missing_square():
    rows = simulated(3000)
    rows["u"] = np.exp(rows.x)
    assert catglm("y ~ u", rows, ratio="cumulative").goodness_of_fit().pvalue["binned"] < 1e-6
    assert (
        catglm("y ~ x + z + g", rows, ratio="cumulative").goodness_of_fit().pvalue["binned"] > 0.01
    )


def test_grouped_counts_get_a_surrogate_residual_for_each_unit():
    values = fitted("counts")[0].residuals("surrogate")
    assert len(values) == 400
    assert stats.kstest(values, "logistic").pvalue > 0.01


def test_tools_do_not_reuse_the_draws_that_made_the_data():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"u": rng.random(3000), "y": rng.integers(3, size=3000)})
    drawn = rows.assign(y=catglm("y ~ u", rows, ratio="cumulative").simulate()[0])
    fit = catglm("y ~ u", drawn)
    assert abs(fit.tvalues["u"]) < 3
    assert stats.kstest(fit.residuals("surrogate"), "logistic").pvalue > 0.01


def test_counts_by_a_column_that_the_model_lacks(data):
    rows = data.assign(x=data.x.mask(data.index < 9))
    table = catglm("y ~ x", rows).observed_expected(rows.g)
    assert (
        table.observed.tolist() == pd.crosstab(rows.g[9:], rows.y[9:]).to_numpy().ravel().tolist()
    )
