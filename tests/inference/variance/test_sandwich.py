import pickle

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import simulated
from scipy import stats

from catglm import catglm


def test_wine_matches_clm_and_sandwich(wine):
    fit = catglm("rating ~ temp + contact", wine)
    np.testing.assert_allclose(fit.fit(cov_type="HC0").bse[-2:], [0.485560, 0.490246], atol=1e-6)
    np.testing.assert_allclose(fit.clustered("judge").bse[-2:], [0.353902, 0.434398], atol=1e-6)


def test_stratified_weighted_errors_match_r_survey(wine):
    wine = wine.assign(w=1 + np.arange(1, 73) % 5, stratum=wine.judge > 4, low=wine.rating <= 2)
    # Numbering the clusters afresh in each stratum changes nothing.
    design = {
        "sampling_weights": "w",
        "cov_type": "cluster",
        "cov_kwds": {"groups": (wine.judge - 1) % 5, "strata": "stratum"},
    }
    binary = catglm("low ~ temp + contact", wine, reference=False, **design)
    np.testing.assert_allclose(
        [binary.params, binary.bse],
        [[1.0505249, -2.6089389, -1.3534993], [0.5433582, 0.4286350, 0.3137685]],
        atol=1e-6,
    )
    ordinal = catglm("rating ~ temp + contact", wine, sign="minus", **design)
    np.testing.assert_allclose(
        ordinal.bse, [0.892379, 0.714347, 0.805038, 0.882688, 0.466139, 0.474161], atol=2e-5
    )


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("counts", "nominal", "student")]
)
def test_hc0_is_the_textbook_sandwich(kind):
    fit = fitted(kind)[0].fit(cov_type="HC0")
    bread = np.linalg.inv(fit.model.hessian(fit.params))
    scores = fit.model.score_obs(fit.params)
    np.testing.assert_allclose(
        fit.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-5, atol=1e-9
    )


def test_the_scale_of_sampling_weights_changes_nothing(data):
    first, second = (
        catglm("y ~ x + g", data, sampling_weights=factor * data.w) for factor in (1, 1000)
    )
    assert (first.cov_type, first.nobs, str(first.summary())) == ("HC0", 300, str(second.summary()))
    np.testing.assert_allclose(first.params, catglm("y ~ x + g", data, freq_weights="w").params)
    assert first.anova().attrs["method"] == first.parallel_test().attrs["method"] == "wald"
    for tool in (
        lambda: first.aic,
        lambda: first.llr,
        lambda: first.anova("lr"),
        lambda: first.conf_int(method="profile"),
        lambda: first.fit(cov_type="nonrobust"),
    ):
        with pytest.raises(ValueError, match="under sampling weights.*Use"):
            tool()


def test_clusters_of_copies_undo_the_copying(data):
    single = catglm("y ~ x + g", data, cov_type="HC0")
    copies = catglm(
        "y ~ x + g",
        pd.concat([data] * 3).reset_index(),
        cov_type="cluster",
        cov_kwds={"groups": "index"},
    )
    factor = 300 / 299
    np.testing.assert_allclose(
        copies.get_margeff().margeff_se, single.get_margeff().margeff_se * factor**0.5, rtol=1e-5
    )
    np.testing.assert_allclose(
        copies.get_prediction(data[:2]).se,
        single.get_prediction(data[:2]).se * factor**0.5,
        rtol=1e-5,
    )
    # Clustered scores are centered, and under the null their total is not 0.
    uncentered = single.parallel_test("score").statistic
    np.testing.assert_allclose(
        copies.parallel_test("score").statistic * factor,
        uncentered / (1 - uncentered / 300),
        rtol=1e-5,
    )
    for method in ("wald", "brant"):
        np.testing.assert_allclose(
            copies.parallel_test(method).statistic * factor,
            single.parallel_test(method).statistic,
            rtol=1e-5,
        )


def test_too_few_clusters(data):
    with pytest.raises(ValueError, match="one cluster is in stratum True"):
        catglm("y ~ x", data, cov_type="cluster", cov_kwds={"groups": "c", "strata": data.c == 0})
    with pytest.raises(ValueError, match="at least two groups"):
        catglm("y ~ x", data).clustered(np.zeros(300))
    fit = catglm("y ~ x + g", data).clustered("w")
    assert "too few clusters" in fit.parallel_test().loc["overall", "note"]


def test_joint_tests_on_a_survey_are_hotellings(data):
    fit = catglm("y ~ x + z + g", data, sampling_weights="w").clustered("c")
    squared = fit.wald_test("x = 0.7, z = -0.5", use_f=False)
    # With G = 30 clusters, T^2 (G - q) / (q (G - 1)) is F on q and G - q.
    ratio = squared.statistic * 28 / (2 * 29)
    test = fit.wald_test("x = 0.7, z = -0.5")
    assert (test.statistic, test.df_num, test.df_denom) == (pytest.approx(ratio), 2, 28)
    assert test.pvalue == pytest.approx(squared.pvalue) == pytest.approx(stats.f.sf(ratio, 2, 28))


def test_the_binned_test_sees_through_copied_rows():
    rows = simulated(2000)
    single = catglm("y ~ x + g", rows, ratio="cumulative").goodness_of_fit().loc["binned"]
    copies = catglm("y ~ x + g", pd.concat([rows] * 4).reset_index(), ratio="cumulative")
    assert copies.goodness_of_fit().pvalue["binned"] < 1e-6
    corrected = copies.clustered("index").goodness_of_fit().loc["binned"]
    assert corrected.pvalue == pytest.approx(single.pvalue, abs=0.05)


@pytest.mark.parametrize("tree", [None, "(0, inner(1, 2), 3)"])
def test_a_subpopulation_keeps_the_whole_design(tree):
    """A weight of 0 must be the limit of a small weight, which leaves every cluster in."""
    rows = simulated(3000).assign(psu=lambda d: d.index % 60, stratum=lambda d: d.index % 10)
    inside = (rows.psu < 20) & (rows.y != rows.stratum) & (rows.psu != 3)
    design = {"cov_type": "cluster", "cov_kwds": {"groups": "psu", "strata": "stratum"}}
    options = {"ratio": "cumulative", "tree": tree, **design}
    limit = catglm("y ~ x", rows, sampling_weights=inside + 1e-10, **options)
    # Those outside a subpopulation are often not asked.
    fit = catglm(
        "y ~ x", rows.assign(y=rows.y.where(inside)), sampling_weights=inside * 1, **options
    )
    np.testing.assert_allclose(fit.bse, limit.bse, rtol=1e-6)
    loaded = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(loaded.anova().statistic, limit.anova().statistic, rtol=1e-6)
    np.testing.assert_allclose(fit.bootstrap(150).bse, fit.bse, rtol=0.2)


def test_a_sparse_node_counts_the_clusters_that_it_does_not_reach(data):
    rows = data[data.y.isin([0, 3]) | (data.c % 3 == 0)]
    fit = catglm("y ~ x", rows, tree="(0, inner(1, 2), 3)").clustered("c", rows.c // 3)
    node = fit.nodes["inner"]
    assert node.anova().statistic["x"] == pytest.approx(fit.tvalues["inner.x"] ** 2)
    np.testing.assert_allclose(node.fit(maxiter=50).bse, node.bse, rtol=1e-6)


def test_the_f_version_of_a_clustered_test_agrees_with_itself(wine):
    fit, hypothesis = catglm("rating ~ temp + contact", wine).clustered("judge"), np.eye(6)[4:]
    test = fit.f_test(hypothesis)
    assert test.df_num == 2 and 4 < test.df_denom <= 7
    assert test.pvalue == pytest.approx(fit.wald_test(hypothesis).pvalue)
    assert f"F {test.statistic:.3f} on 2 and {test.df_denom:.1f} df" in str(fit.summary())


def test_the_default_scale_test_holds_its_size_for_a_weighted_binary_fit():
    def pvalue(seed):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"age": rng.uniform(18, 85, 1000), "w": rng.uniform(1, 3, 1000)})
        rows["y"] = 0.03 * (rows.age - 50) + rng.logistic(size=1000) > 1.5
        return catglm("y ~ age", rows, sampling_weights="w").scale_test().pvalue["age"]

    assert sum(pvalue(seed) < 0.05 for seed in range(100)) <= 10


def test_the_unit_of_sampling_weights_does_not_reach_tables_of_new_data(data):
    rows = data.assign(w=1000 * data.w)
    fit = catglm("y ~ x", rows, sampling_weights="w")
    np.testing.assert_allclose(fit.confusion_table(rows), fit.confusion_table())
