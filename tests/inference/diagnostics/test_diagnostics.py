"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kinds import KINDS, fitted
from oracle import simulated
from scipy import stats

from catglm import AliasingWarning, EstimabilityWarning, catglm
from catglm.inference.diagnostics import cells
from catglm.inference.diagnostics.accuracy import somers_d, total_log_score
from catglm.inference.protocol import fit_of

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


def grouped_counts(rng, rows, size):
    x = rng.normal(size=rows)
    y = np.digitize(0.7 * x[:, None] + rng.logistic(size=(rows, size)), [-1, 0, 1])
    counts = pd.DataFrame({f"k{j}": (y == j).sum(axis=1) for j in range(4)})
    return catglm("k0 + k1 + k2 + k3 ~ x", counts.assign(x=x), ratio="cumulative")


@pytest.mark.parametrize(("rows", "size"), [(200, 3), (200, 20), (20, 5)])
def test_the_deviance_of_sparse_counts_has_no_pvalue(rows, size):
    # Referred to chi-squared, these reject 97%, 28% and 23% of true models.
    table = grouped_counts(np.random.default_rng(0), rows, size).goodness_of_fit()
    assert table.pvalue.isna().tolist() == [True, False, False]
    assert table.note["deviance"] == "the counts are too small for a p-value"


def test_the_tests_of_ample_counts_have_their_size():
    rng = np.random.default_rng(0)
    pvalues = np.array([grouped_counts(rng, 8, 60).goodness_of_fit().pvalue for _ in range(60)])
    for column in pvalues.T:
        assert stats.kstest(column, "uniform").pvalue > 0.01


def test_the_saturated_statistics_by_their_definitions(t):
    rows = t.assign(x=t.index % 2)
    fit = catglm("y ~ g + x", rows.iloc[3:], ratio="sequential", cdf="gumbel_max")
    observed = pd.crosstab([rows.g[3:], rows.x[3:]], rows.y[3:])
    predicted = fit.predict(observed.index.to_frame()).to_numpy()
    expected = predicted * observed.to_numpy().sum(axis=1, keepdims=True)
    for found, power in ((fit.deviance, 0), (fit.pearson_chi2, 1)):
        test = stats.power_divergence(observed.to_numpy(), expected, axis=None, lambda_=power)
        assert found == pytest.approx(test.statistic)


def continuous(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    return pd.DataFrame({"x": x, "y": x + rng.logistic(size=size)})


@pytest.mark.parametrize("size", [600, 2500])
def test_goodness_of_fit_of_a_continuous_response(size):
    rows = continuous(size)
    right, wrong = (
        catglm(f"y ~ {term}", rows, ratio="cumulative").goodness_of_fit().loc["binned"]
        for term in ("x", "np.exp(1.5 * x)")
    )
    assert 70 < right.df <= 90
    assert right.pvalue > 0.05
    assert wrong.pvalue < 0.01


@given(st.lists(st.tuples(*[st.integers(0, 9)] * 3), min_size=1, max_size=30))
def test_somers_d_counts_every_pair(rows):
    predictions, codes, weights = np.array(rows).T + np.array([[0], [0], [1]])
    signs = [np.sign(v[:, None] - v) for v in (predictions, codes)]
    pairs = weights @ np.abs(signs[1]) @ weights
    expected = weights @ (signs[0] * signs[1]) @ weights / pairs if pairs else np.nan
    assert somers_d(predictions * 1.0, codes, weights * 1.0) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("size", [60, 700])
def test_values_that_the_fit_never_saw_are_scored_as_the_nearest(size):
    train, test = continuous(size), continuous(80, seed=1)
    fit = catglm("y ~ x", train, ratio="cumulative")
    nearest = train.y.to_numpy()[np.abs(test.y.to_numpy()[:, None] - train.y.to_numpy()).argmin(1)]
    predicted = fit.predict(test)
    own = predicted.to_numpy()[np.arange(80), predicted.columns.get_indexer(nearest)]
    scores = fit.prediction_scores(test)
    assert scores["log_score"] == pytest.approx(-np.log(own).mean())
    assert scores["somers_d"] == pytest.approx(stats.somersd(test.y, test.x).statistic)
    rows = fit.model.specification.observe(test)
    assert total_log_score(fit_of(fit), rows) == pytest.approx(-np.log(own).sum())


def test_an_unknown_code_on_a_short_scale_is_an_error(wine):
    rows = wine.assign(rating=wine.rating.astype(int))
    with pytest.raises(ValueError, match="never saw: 99"):
        catglm("rating ~ temp", rows, ratio="cumulative").prediction_scores(rows.assign(rating=99))


def test_blocks_of_rows_give_what_one_block_gives(monkeypatch):
    def results(fit):
        tables = (
            fit.observed_expected("g"),
            fit.confusion_table(),
            fit.goodness_of_fit().statistic,
        )
        rest = (fit.prediction_scores(), fit.residuals("surrogate"), fit.residuals("deviance"))
        return np.concatenate([np.ravel(table) for table in (*tables, *rest)])

    fits = [fitted(kind)[0] for kind in ("counts", "tree")]
    whole = [results(fit) for fit in fits]
    monkeypatch.setattr(cells, "row_width", lambda specification: 2**17)
    for fit, expected in zip(fits, whole):
        np.testing.assert_allclose(results(fit), expected, atol=1e-8)


def test_what_a_node_cannot_estimate_has_no_residual():
    rows = simulated(400).query("g != 'a' or y < 2")
    with pytest.warns(AliasingWarning):
        fit = catglm("y ~ g", rows, ratio="cumulative", tree="(0, 1, (2, 3))")
    with pytest.warns(EstimabilityWarning):
        residuals, scores = fit.residuals(), fit.prediction_scores()
    assert residuals.isna().to_numpy().tolist() == [[False] * 2 + [g == "a"] * 2 for g in rows.g]
    assert scores["log_score"] == pytest.approx(-fit.llf / fit.nobs)
    assert np.isnan(scores["brier_score"])


def test_simulated_rows_of_a_group_share_a_new_effect():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    y = np.digitize(rng.normal(0, 2, 60)[groups] + rng.logistic(size=600), [-1, 1])
    fit = catglm("y ~ (1 | g)", {"y": y, "g": groups}, ratio="cumulative")
    means = fit.simulate(draws=2).astype(int).groupby(groups).mean()
    # Independent rows would give their group's mean a spread of about 0.28.
    assert means.std().min() > 0.45
    assert abs(means.corr().iloc[0, 1]) < 0.35
    with pytest.raises(ValueError, match="share random effects"):
        fit.goodness_of_fit()
