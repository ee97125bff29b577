"""The df of clustered fits, and the coefficients that one cluster decides."""

import io

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from catglm import DataWarning, catglm, load

CLUSTERED = {"ratio": "cumulative", "cov_type": "cluster", "cov_kwds": {"groups": "c"}}


def trial(n_clusters, n_treated, size=30, seed=0):
    """Draw a cluster-randomized trial in which nothing has an effect."""
    rng = np.random.default_rng(seed)
    c = np.repeat(np.arange(n_clusters), size)
    latent = 0.7 * rng.normal(size=n_clusters)[c] + rng.logistic(size=len(c))
    y = np.digitize(latent, [-1, 0, 1])
    return pd.DataFrame({"y": y, "t": 1.0 * (c < n_treated), "x": rng.normal(size=len(c)), "c": c})


@pytest.mark.parametrize(("n_clusters", "n_treated"), [(8, 4), (50, 3), (20, 5), (30, 2)])
def test_the_df_are_satterthwaites_in_a_balanced_trial(n_clusters, n_treated):
    rows = trial(n_clusters, n_treated, size=20)
    # Every cluster has the same squared scores, though not the same total.
    rows["y"] = rows.index % 20 < np.where(rows.c < n_treated, 10, 10 + (-1) ** rows.c)
    arms = np.array([n_treated, n_clusters - n_treated])
    shown = (arms - 1) / arms**2
    expected = shown.sum() ** 2 / (shown**2 / (arms - 1)).sum()
    found = catglm("y ~ t", rows, **CLUSTERED).summary_frame().df["t"]
    assert found == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("n_clusters", "n_treated"), [(8, 4), (50, 3)])
def test_tests_hold_their_size(n_clusters, n_treated):
    fits = (
        catglm("y ~ t + x", trial(n_clusters, n_treated, 15, s), **CLUSTERED) for s in range(150)
    )
    pvalues = np.array([[fit.pvalues["t"], fit.wald_test("t, x").pvalue] for fit in fits])
    assert ((pvalues < 0.05).mean(axis=0) <= 0.09).all()


def test_every_tool_uses_the_same_df():
    fit = catglm("y ~ t + x", trial(50, 3), **CLUSTERED)
    row = fit.summary_frame().loc["t"]
    assert 2 < row.df < 3 < 35 < fit.summary_frame().df["x"] <= 49
    pvalue = 2 * stats.t.sf(abs(row.z), row.df)
    for found in (
        fit.pvalues["t"],
        fit.t_test("t = 0").pvalue,
        fit.t_test("x = 0, t = 0").pvalue[1],
        fit.wald_test("t = 0").pvalue,
        fit.wald_test_terms().table.pvalue["t"],
        fit.anova().pvalue["t"],
    ):
        assert found == pytest.approx(pvalue)
    limits = stats.t.interval(0.95, row.df, row.estimate, row.se)
    np.testing.assert_allclose(fit.conf_int().loc["t"], limits)
    np.testing.assert_allclose(fit.t_test("x = 0, t = 0").conf_int()[1], limits)
    for method in ("wald", "score", "brant", "trend"):
        assert fit.parallel_test(method).df_denom["t"] < 3
    assert np.ptp(fit.bootstrap(100).conf_int().loc["t"]) > 5 * row.se
    with pytest.raises(ValueError, match="not valid for clustered rows"):
        _ = fit.llr_pvalue


def test_a_joint_test_ignores_how_it_is_written():
    fit = catglm("y ~ t + x", trial(50, 3), **CLUSTERED)
    pvalues = [fit.wald_test(h).pvalue for h in ("t, x", "t + x, t = 5 * x", "t, x, t = x")]
    assert pvalues == pytest.approx([pvalues[0]] * 3)


def test_a_joint_test_on_identical_clusters_has_all_their_df():
    rows = pd.concat([trial(2, 1).assign(c=copy) for copy in range(9)], ignore_index=True)
    # Moving one response in each cluster lets their totals differ, and their shares hardly.
    rows.loc[rows.index % 61 == 0, "y"] = 3 - rows.y
    assert catglm("y ~ t + x", rows, **CLUSTERED).wald_test("t, x").df_denom == pytest.approx(
        7, 0.01
    )


def test_a_few_treated_among_very_many_clusters_are_noticed():
    df = catglm("y ~ t + x", trial(3000, 4, size=8), **CLUSTERED).summary_frame().df
    assert df["t"] < 4 < 1000 < df["x"]


@pytest.mark.parametrize("size", [30, 1])
def test_what_one_cluster_decides_has_no_error(size):
    rows = trial(40, 1).iloc[30 - size :].copy()
    rows.iloc[0, 0] = 1
    with pytest.warns(DataWarning, match="No standard error is given for 't': one cluster"):
        fit = catglm("y ~ t + x", rows, **CLUSTERED)
    assert list(fit.bse.index[fit.bse.isna()]) == ["t"]
    assert np.isnan([*fit.conf_int().loc["t"], fit.t_test("t = x").pvalue]).all()
    assert fit.anova().note["t"] == "one cluster alone decides a coefficient"


def test_dummies_for_the_clusters_leave_the_other_slopes_their_errors():
    with pytest.warns(DataWarning, match="one cluster alone"):
        fit = catglm("y ~ x + C(c)", trial(20, 0), **CLUSTERED)
    assert list(fit.bse.dropna().index) == ["x"]
    assert np.isfinite(fit.t_test("Intercept[1] = Intercept[0]").pvalue)


def test_a_continuous_response_keeps_its_df():
    rows = trial(12, 6, size=20)
    rows["y"] += np.random.default_rng(1).random(len(rows))
    table = catglm("y ~ t + x", rows, **CLUSTERED).summary_frame()
    assert table.se.notna().all() and table.df[-2:].between(8, 11).all()


def test_the_df_survive_partitions_and_saving():
    rows = trial(12, 3).sample(frac=1, random_state=0)
    fit = catglm("y ~ t + x", rows, **CLUSTERED)
    parted = catglm("y ~ t + x", dask.dataframe.from_pandas(rows, 3, sort=False), **CLUSTERED)
    pd.testing.assert_frame_equal(parted.summary_frame(), fit.summary_frame(), rtol=0.02)
    fit.save(file := io.BytesIO(), remove_data=True)
    loaded = load(io.BytesIO(file.getvalue()))
    assert loaded.t_test("t = x").df_denom == pytest.approx(fit.t_test("t = x").df_denom, 1e-12)
    assert loaded.t_test("t = x").df_denom < 6


def test_random_effects_make_groups_the_units(wine):
    fit = catglm("rating ~ temp + contact + (1 | judge)", wine.sample(frac=1, random_state=0))
    scores = pd.DataFrame(fit.model.score_obs(fit.params)).groupby(
        wine.judge.sample(frac=1, random_state=0).to_numpy()
    )
    influence = scores.sum().to_numpy() @ fit.cov_params().to_numpy()
    robust = fit.fit(cov_type="HC0")
    np.testing.assert_allclose(robust.cov_params(), influence.T @ influence, 1e-4)
    np.testing.assert_allclose(fit.clustered("judge").bse, robust.bse * (9 / 8) ** 0.5, 1e-4)
    with pytest.raises(ValueError, match="share a random effect lie in different clusters"):
        fit.clustered("temp")


@pytest.mark.filterwarnings("ignore::catglm.DataWarning")
def test_errors_of_predictions_do_not_depend_on_a_baseline_in_one_cluster(data):
    rows = data.assign(h=np.select([data.c == data.c.min(), data.c % 2 == 0], ["A", "B"], "C"))
    first, second = (
        catglm(f"y ~ x + {h}", rows)
        .clustered("c")
        .get_prediction({"x": 0, "h": list("ABC")}, "mean")
        .se
        for h in ("h", "C(h, Treatment('B'))")
    )
    assert first["mean"].isna().tolist() == [True, False, False]
    np.testing.assert_allclose(first, second, rtol=1e-6)
