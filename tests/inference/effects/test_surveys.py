"""Averages over weighted rows, and what their errors allow for."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from catglm import catglm

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}
N_CLUSTERS = 12


def survey(seed=0):
    rng = np.random.default_rng(seed)
    size = 60 * N_CLUSTERS
    rows = pd.DataFrame({"psu": np.arange(size) // 60, "arm": rng.choice(["a", "b"], size)})
    x = rng.normal(size=N_CLUSTERS)[rows.psu] + rng.normal(0, 0.5, size)
    latent = 2 * x + (rows.arm == "b") + rng.logistic(size=size)
    y = pd.Categorical(np.digitize(latent, [-1, 1.5]), ordered=True)
    return rows.assign(x=x, y=y, w=np.where(x > 0, 3.0, 1.0), sex=rng.choice(["f", "m"], size))


def fit_to(rows):
    return catglm("y ~ arm + x", rows, sampling_weights="w", **CLUSTERED)


def tables(fit):
    groups = fit.standardized("arm", within="sex", which="cumulative")
    return [
        groups.means,
        groups.differences,
        groups.ratios,
        groups.win_probability,
        groups.differences_of_differences,
        fit.get_margeff(which="mean"),
    ]


def test_errors_are_the_spread_of_the_clusters_influence():
    rows, step = survey(), 1e-4

    def estimates(weights):
        frames = (table.summary_frame() for table in tables(fit_to(rows.assign(w=weights))))
        return np.concatenate([frame["estimate"] for frame in frames])

    base = estimates(rows.w)
    moved = [estimates(rows.w * (1 + step * (rows.psu == psu))) for psu in range(N_CLUSTERS)]
    influence = (np.array(moved) - base) / step
    expected = np.sqrt(N_CLUSTERS * influence.var(axis=0, ddof=1))
    found = pd.concat([table.summary_frame() for table in tables(fit_to(rows))], ignore_index=True)
    np.testing.assert_allclose(found["se"], expected, rtol=2e-3)
    assert (found["df"] == N_CLUSTERS - 1).all()


def test_given_rows_keep_their_weights():
    fit = fit_to(rows := survey())

    def means(**options):
        return fit.standardized("arm", **options).means.summary_frame()

    pd.testing.assert_frame_equal(means(at=rows), means())
    pd.testing.assert_frame_equal(means(at=rows[rows.sex == "f"]), means(within="sex").loc["f"])
    pd.testing.assert_frame_equal(means(at=rows, within="sex"), means(within=rows.sex))
    # Another population is a fixed standard, with weights of its own or none.
    other = survey(1)
    predicted = fit.predict(other.assign(arm="a"))
    weighted = means(at=other).loc["a"]
    np.testing.assert_allclose(weighted["estimate"], np.average(predicted, 0, other.w))
    assert (weighted["se"] < 0.7 * means().loc["a"]["se"]).iloc[[0, -1]].all()
    np.testing.assert_allclose(means(at=other[["x", "arm"]]).loc["a"]["estimate"], predicted.mean())
    with pytest.raises(ValueError, match="w is missing"):
        means(at=other.assign(w=other.w.mask(other.index == 3)))


def test_given_counts_are_weights(data):
    counts = pd.crosstab([data.g, data.w], data.y).add_prefix("n").reset_index()
    fit = catglm("n0 + n1 + n2 + n3 ~ g + w", counts, ratio="cumulative")
    np.testing.assert_allclose(fit.get_margeff(counts).margeff, fit.get_margeff().margeff)


def test_every_interval_uses_the_clusters_df(wine):
    fit = catglm("rating ~ temp + contact", wine, cov_type="cluster", cov_kwds={"groups": "judge"})
    own = fit.summary_frame().loc["temp[T.warm]"]
    assert own["df"] <= 8
    limits = own[["lower", "upper"]].to_numpy(float)
    for table in (fit.odds_ratios(), fit.odds_ratios(variable="temp")):
        np.testing.assert_allclose(
            np.log(table.filter(regex="^temp", axis=0).iloc[0, 1:3].to_numpy(float)), limits
        )
    for table in (
        fit.delta_method(lambda b: b["temp[T.warm]"]),
        fit.slopes_by_cut().filter(like="temp", axis=0),
        fit.rescaled().filter(like="temp", axis=0),
    ):
        np.testing.assert_allclose(table[["lower", "upper"]].iloc[0], limits, rtol=1e-7)
    margins = fit.get_margeff().summary_frame()
    assert (margins["df"] <= 8).all()
    np.testing.assert_allclose(margins["pvalue"], 2 * stats.t.sf(abs(margins["z"]), margins["df"]))
    eta = fit.get_prediction(wine[:1], "linear").summary_frame()
    assert ((eta["upper"] - eta["predicted"]) / eta["se"] >= stats.t.isf(0.025, 8) - 1e-9).all()


def test_a_prediction_has_the_df_of_the_clusters_that_carry_it():
    rows = survey().assign(rare=lambda rows: 1.0 * (rows.psu < 2))
    fit = catglm("y ~ rare", rows, **CLUSTERED)
    eta = fit.get_prediction({"rare": [0, 1]}, "linear").summary_frame().xs(0, level="category")
    for rare, row in eta.iterrows():
        limits = fit.t_test([1, 0, rare]).conf_int()
        np.testing.assert_allclose(row[["lower", "upper"]], np.ravel(limits))


@pytest.mark.filterwarnings("ignore")
def test_what_one_cluster_decides_has_no_error():
    rows = survey().assign(alone=lambda rows: 1.0 * (rows.psu == 1))
    fit = catglm("y ~ x + alone", rows, **CLUSTERED)
    errors = fit.get_prediction({"x": 0, "alone": [0, 1]}).se
    assert errors.notna().all(axis=1).tolist() == [True, False]
    assert fit.get_margeff(dummy=True).se.loc["alone[1 - 0]"].isna().all()
    assert fit.odds_ratios()["lower"].isna().tolist() == [False, True]
