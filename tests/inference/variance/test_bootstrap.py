"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted

from catglm import catglm

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
def test_the_bootstrap_is_near_the_analytic_errors(kind):
    fit, new = fitted(kind)
    if kind == "student":
        # The unit of its coefficients changes with the df, and that of probabilities does not.
        result = fit.bootstrap(15, statistic=lambda one: one.predict(new[:1]))
        errors = fit.get_prediction(new[:1]).se.to_numpy()[0]
    else:
        result, errors = fit.bootstrap(15 if kind == "stereotype" else 40), fit.bse
    assert 0.6 < np.nanmedian(result.bse / errors) < 1.6
    assert "Percentile intervals" in str(result)


def test_the_bootstrap_repeats_and_resamples_clusters(data):
    copies = catglm("y ~ x", pd.concat([data] * 4).reset_index())
    first, second = (
        copies.bootstrap(100, groups="index", statistic=lambda fit: fit.params[["x"]], seed=3)
        for _ in range(2)
    )
    assert first.replicates.equals(second.replicates)
    assert first.bse["x"] == pytest.approx(2 * copies.bse["x"], rel=0.2)


def test_a_statistic_may_be_a_frame(data):
    fit = catglm("y ~ x", data)
    found = fit.bootstrap(60, statistic=lambda one: one.get_margeff().margeff)
    np.testing.assert_allclose(found.bse, fit.get_margeff().margeff_se.iloc[0], rtol=0.35)


def test_resamples_that_lack_a_response_value_are_kept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    rows = {"x": x, "y": (x + rng.logistic(size=200)).round(1)}
    fit = catglm("y ~ x", rows, ratio="cumulative")

    def direct(one):
        weights = np.zeros(200)
        weights[one.model.sample.index] = one.model.sample.unit_weights().round()
        return catglm("y ~ x", rows, ratio="cumulative", freq_weights=weights).params["x"]

    found = fit.bootstrap(30)
    assert found.n_failed == 0
    expected = fit.bootstrap(30, statistic=direct).replicates.iloc[:, 0]
    np.testing.assert_allclose(found.replicates["x"], expected, atol=1e-4)
    # The lowest intercept is at minus infinity whenever its one row is left out.
    assert 0.15 < found.replicates.iloc[:, 0].isna().mean() < 0.6
    mean = fit.bootstrap(30, statistic=lambda one: one.predict({"x": [1.0]}, "mean"))
    error = fit.get_prediction({"x": [1.0]}, which="mean").se
    assert (mean.n_failed, mean.bse.item()) == (0, pytest.approx(np.ravel(error)[0], rel=0.35))


@pytest.mark.parametrize("ratio", ["cumulative", "sequential", "reference"])
def test_quick_refits_are_the_full_ones_and_fail_alike(data, ratio):
    rows = data.assign(rare=1.0 * data.index.isin(data.groupby("y", observed=True).head(2).index))
    fit = catglm("y ~ x + global(rare)", rows[:120], ratio=ratio)
    quick, full = fit.bootstrap(60), fit.bootstrap(60, statistic=lambda one: one.params)
    assert quick.n_failed == full.n_failed
    np.testing.assert_allclose(quick.replicates / fit.bse, full.replicates / fit.bse, atol=0.01)


def test_each_drawn_copy_of_a_group_is_a_group(wine):
    fit = catglm("rating ~ temp + (1 | judge)", wine)
    sizes = fit.bootstrap(4, statistic=lambda one: [len(one.random_effects), one.nobs])
    assert (sizes.replicates == [8, 64]).all(axis=None)
