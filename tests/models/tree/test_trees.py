import numpy as np
import pandas as pd
import pytest
from kinds import fitted
from oracle import draw, log_probabilities, simulated

from catglm import (
    AliasingWarning,
    CatGLM,
    DataWarning,
    EstimabilityWarning,
    SeparationWarning,
    Tree,
    catglm,
    lr_test,
)


def test_one_node_is_the_flat_model(data):
    tree = catglm("y ~ x + local(g)", data, tree="(0, 1, 2, 3)")
    flat = catglm("y ~ x + local(g)", data)
    np.testing.assert_allclose(tree.summary_frame(), flat.summary_frame())
    assert list(tree.params.index) == [f"root.{name}" for name in flat.params.index]
    assert (tree.llnull, tree.bic) == pytest.approx((flat.llnull, flat.bic))


@pytest.mark.parametrize("cdf", ["logistic", "gumbel_max", "cauchy"])
def test_a_comb_is_the_sequential_local_model(data, cdf):
    comb = CatGLM.from_formula(
        "y ~ x + g", data, tree="(0, (1, (2, 3)))", cdf=cdf, freq_weights="w"
    ).fit()
    flat = catglm("y ~ local(x + g)", data, ratio="sequential", cdf=cdf, freq_weights="w")
    np.testing.assert_allclose(
        comb.get_prediction().summary_frame(), flat.get_prediction().summary_frame(), atol=1e-7
    )
    np.testing.assert_allclose(
        comb.get_margeff().summary_frame(), flat.get_margeff().summary_frame(), atol=1e-5
    )
    ours, theirs = comb.clustered("c"), flat.clustered("c")
    assert ours.t_test("root.x = node2.x").pvalue == pytest.approx(
        theirs.t_test("x[0] = x[2]").pvalue
    )
    assert ours.nodes["node2"].bse["x"] == pytest.approx(theirs.bse["x[2]"])
    parallel = catglm("y ~ x + g", data, ratio="sequential", cdf=cdf, freq_weights="w")
    assert lr_test(parallel, comb).statistic == pytest.approx(lr_test(parallel, flat).statistic)


def test_a_node_is_an_ordinary_fit():
    fit, rows = fitted("tree")
    inside = rows[rows.y != "a"].astype({"y": str})
    alone = catglm("y ~ x", inside, cdf="normal", reference="b")
    pd.testing.assert_frame_equal(fit.nodes["top"].summary_frame(), alone.summary_frame())
    pd.testing.assert_frame_equal(fit.nodes["top"].anova(), alone.anova())
    conditional = fit.predict(which="conditional")
    marginal = fit.predict(which="marginal")
    np.testing.assert_allclose(conditional["top"], alone.predict(rows))
    np.testing.assert_allclose(fit.predict()["c"], marginal["top"] * conditional["top", "c"])
    assert "+-- top  (reference, normal, local)" in str(fit.summary())


def test_simulated_parameters_are_recovered():
    rng, rows = np.random.default_rng(3), simulated(20_000)
    x = rows.x.to_numpy()[:, None]
    upper = draw(np.exp(log_probabilities("cumulative", "normal", [-1, 0.8] + 0.6 * x)), rng)
    lower = draw(
        np.exp(log_probabilities("reference", "gumbel_max", [0.2, 0.5] + [-0.7, 0.3] * x)), rng
    )
    rows["y"] = np.where(
        upper == 1, np.take(["p", "q", "r"], lower), np.take(["low", "", "high"], upper)
    )
    nodes = {"m": {"ratio": "reference", "cdf": "gumbel_max"}}
    fit = catglm(
        "y ~ x", rows, ratio="cumulative", cdf="normal", tree="(low, m(p, q, r), high)", nodes=nodes
    )
    assert (np.abs(fit.params - [-1, 0.8, 0.6, 0.2, 0.5, -0.7, 0.3]) < 3 * fit.bse).all()
    assert list(fit.predict().columns) == ["low", "p", "q", "r", "high"]


def test_lr_tests_between_trees(data):
    small = catglm("y ~ x", data, tree="(0, m(1, 2), 3)", nodes={"m": {"formula": "1"}})
    assert lr_test(small, catglm("y ~ x + z", data, tree="(0, (1, 2), 3)")).df == 3
    grouped = catglm(
        "y ~ x", data, ratio="reference", tree="(0, m(1, 2), 3)", nodes={"m": {"formula": "1"}}
    )
    assert lr_test(grouped, catglm("y ~ x", data, ratio="reference")).df == 1
    with pytest.raises(ValueError, match="not nested"):
        lr_test(small, catglm("y ~ x + z", data, tree="((0, 1), 2, 3)"))


def test_rows_are_dropped_once(data):
    rows = data.assign(z=data.z.where(data.index >= 10))
    fit = catglm("y ~ x", rows, tree="(0, m(1, 2, 3))", nodes={"m": {"formula": "~ z"}})
    assert (fit.nobs, fit.nodes["root"].nobs) == (290, 290)


def test_warnings_name_their_node(data):
    data["h"] = np.where((data.y < 2) & (data.index < 40), "only low", "usual")
    with pytest.warns(AliasingWarning, match=r"Node top: .*h\[T.usual\]"):
        fit = catglm("y ~ x", data, tree="(0, 1, top(2, 3))", nodes={"top": {"formula": "x + h"}})
    assert fit.aliased == ["top.h[T.usual]"]
    with pytest.warns(EstimabilityWarning):
        total = fit.predict().sum(axis=1, skipna=False)
    np.testing.assert_allclose(total, np.where(data.h == "usual", 1, np.nan))
    few = pd.concat([data[data.y < 2], data[data.y == 2][:1], data[data.y == 3][:1]])
    with pytest.warns((SeparationWarning, AliasingWarning), match="Node top: "):
        fit = catglm("y ~ x + z", few, tree="(0, 1, top(2, 3))")
    assert all(name.startswith("top.") for name in fit.diverging)
    assert np.isfinite(fit.bse["root.x"])


def test_a_penalty_for_one_node(data):
    fit = catglm("y ~ x", data, tree="(0, 1, top(2, 3))", nodes={"top": {"penalty": "jeffreys"}})
    alone = catglm("y ~ x", data[data.y > 1], categories=[2, 3], penalty="jeffreys")
    np.testing.assert_allclose(fit.nodes["top"].params, alone.params)
    assert fit.anova().attrs["method"] == "wald"


def test_numbers_match_by_value_and_empty_leaves_are_pruned(data):
    plain = catglm("y ~ x", data, tree="(0, (1, 2), 3)")
    assert (
        catglm(
            "y ~ x",
            data.assign(y=data.y.astype(float)),
            ratio="cumulative",
            tree="(0, (1.0, 2.00), 3)",
        ).llf
        == plain.llf
    )
    with pytest.warns(DataWarning, match="never 4"):
        assert (
            catglm("y ~ x", data, categories=range(5), tree="(0, (1, 2), (3, 4))").llf == plain.llf
        )


def test_a_poset_sets_its_nodes_ratios(data):
    rows = data.assign(y=np.take(["none", "a", "b", "both"], data.y))
    fit = catglm(
        "y ~ x",
        rows,
        tree=Tree.from_poset([("none", "a"), ("none", "b"), ("a", "both"), ("b", "both")]),
    )
    assert [node.model.specification.likelihood.ratio.name for node in fit.nodes.values()] == [
        "cumulative",
        "reference",
    ]


@pytest.mark.parametrize(
    ("tree", "nodes", "message"),
    [
        ("(low, mid)", None, "lacks the category 'high'"),
        ("(low, mid, hihg)", None, "'hihg'.*Did you mean 'high'"),
        ("(low, (mid, low), high)", None, "repeats the category 'low'"),
        ("(low, up(mid, high))", {"upp": {}}, "Did you mean 'up'"),
        ("(low, up(mid, high))", {"up": {"link": "logit"}}, "Node up: Unknown option 'link'"),
        ("(low, up(mid, high))", {"up": {"formula": "h"}}, "Node up: No column is named 'h'"),
        ("(low, up(mid, high))", {"up": {"formula": "g ~ 1"}}, "Node up: .*response"),
        ("(low, up(mid, high))", {"up": "g"}, "dicts of options"),
        (["low", "mid", "high"], None, "must be a Tree"),
    ],
)
def test_errors(t, tree, nodes, message):
    with pytest.raises(ValueError, match=message):
        catglm("y ~ g", t, tree=tree, nodes=nodes)


def test_a_node_that_lacks_the_baseline_level_takes_the_next(data):
    rows = data[(data.g != "a") | data.y.isin([0, 3])]
    with pytest.warns(AliasingWarning, match="Node inner.*No row here has g = a"):
        fit = catglm("y ~ g + x", rows, tree="(0, inner(1, 2), 3)")
    alone = catglm("y ~ g + x", rows[rows.y.isin([1, 2])].astype({"y": int}), ratio="cumulative")
    pd.testing.assert_series_equal(fit.nodes["inner"].params, alone.params, atol=1e-7)


def test_a_partly_ordered_response_points_to_its_node(data):
    rows = data.assign(y=data.y.cat.rename_categories(["unsure", "no", "maybe", "yes"]).astype(str))
    fit = catglm("y ~ x", rows, ratio="cumulative", tree="(unsure, opinion(no, maybe, yes))")
    with pytest.raises(ValueError, match=r"fit.nodes\[name\]"):
        fit.predict(which="mean")
