import numpy as np
import pandas as pd
import pytest
from oracle import CDFS, draw, log_probabilities, simulated

from catglm import catglm, compare, search_tree, stepwise

PAIN = "pain ~ length + pain_change + lordosis"


def reproduced(fit, data):
    return eval(fit.call(), {"catglm": catglm, "data": data})


def test_compare_ranks_every_combination(back_pain):
    table = compare(PAIN, back_pain, cdfs=CDFS)
    assert (len(table), set(table.status[:28]), set(table.status[28:])) == (
        56,
        {"ok"},
        {"separated"},
    )
    assert table.aic[:28].is_monotonic_increasing
    for label, row in table[:28:4].iterrows():
        direct = catglm(PAIN, back_pain, ratio=row.ratio, cdf=row.cdf, design=row.design)
        assert (row.llf, row.bic) == pytest.approx((direct.llf, direct.bic))
        pd.testing.assert_frame_equal(
            table.fits[label].get_prediction().se, direct.get_prediction().se
        )
    assert "ignore the selection" in str(table.best.summary())


def test_a_failed_candidate_is_marked(data):
    table = compare("y ~ x", data.assign(y=range(300)), ratios="cumulative", cdfs="logit")
    assert table.status.iloc[0] == "ok"
    assert "Is it continuous" in table.status.iloc[1]


def test_cross_validation_is_the_held_out_log_score(data):
    rows = data.assign(fold=data.c % 3)
    table = compare(
        "y ~ x + g",
        rows,
        ratios="adjacent",
        cdfs="logit",
        criterion="cv",
        folds=3,
        cov_type="cluster",
        cov_kwds={"groups": "fold"},
    )
    parts = [
        (catglm("y ~ x + g", rows[rows.fold != k], ratio="adjacent"), rows[rows.fold == k])
        for k in range(3)
    ]
    expected = (
        sum(fit.prediction_scores(test)["log_score"] * len(test) for fit, test in parts) / 300
    )
    assert table.loc["adjacent, logistic, global", "cv"] == pytest.approx(expected)


@pytest.mark.parametrize("weights", [{}, {"freq_weights": "w"}, {"sampling_weights": "w"}])
def test_cross_validation_repeats(data, weights):
    first, same, other = (
        compare("y ~ x", data, cdfs="logit", criterion="cv", seed=seed, **weights).cv
        for seed in (1, 1, 2)
    )
    assert first.equals(same)
    assert not first.equals(other)


def test_compare_takes_fits(data):
    fits = {"flat": catglm("y ~ x + z", data), "tree": catglm("y ~ z", data, tree="((0, 1), 2, 3)")}
    table = compare(fits, criterion="cv")
    assert (list(table.index), table.best.llf, fits["flat"].search_path) == (
        ["flat", "tree"],
        fits["flat"].llf,
        None,
    )
    with pytest.raises(ValueError, match="different rows"):
        compare([fits["flat"], catglm("y ~ x", data[1:])])
    with pytest.raises(ValueError, match="not valid under sampling weights"):
        compare("y ~ x", data, sampling_weights="w")


def planted(eta, n=4000):
    rows = simulated(n).assign(noise=np.random.default_rng(1).normal(size=n))
    x, z, b = (column.to_numpy()[:, None] for column in (rows.x, rows.z - 2, rows.g == "b"))
    return rows.assign(
        y=draw(
            np.exp(log_probabilities("sequential", "logistic", eta(x, z, b))),
            np.random.default_rng(2),
        )
    )


@pytest.mark.parametrize(
    ("direction", "design"), [("both", None), ("forward", None), ("backward", "local")]
)
def test_stepwise_recovers_a_design(direction, design):
    rows = planted(lambda x, z, b: -0.5 + [1, 0, -1] * x + 0.8 * z)
    rows.loc[:9, "noise"] = np.nan
    fit = stepwise(
        "y ~ x + z + g + noise", rows, ratio="sequential", direction=direction, design=design
    )
    assert {term.label: term.effect for term in fit.model.specification.terms} == {
        "x": "local",
        "z": "global",
    }
    assert (fit.nobs, fit.bic) == (3990, pytest.approx(reproduced(fit, rows).bic))
    assert fit.search_path.query("taken").bic.is_monotonic_decreasing


def test_stepwise_keeps_margins_and_pinned_terms_and_finds_a_scale():
    rows = planted(lambda x, z, b: (-0.5 + 1.5 * x * b) / np.exp(0.7 * z))
    fit = stepwise(
        "y ~ x * g + z + noise", rows, ratio="sequential", keep="noise", search_scale=True
    )
    assert {term.label for term in fit.model.specification.terms} == {
        "x",
        "g",
        "x:g",
        "noise",
        "scale.z",
    }
    assert fit.llf == pytest.approx(reproduced(fit, rows).llf)
    with pytest.raises(ValueError, match="Did you mean 'noise'"):
        stepwise("y ~ noise", rows, ratio="sequential", keep="nois")


def test_stepwise_leaves_a_separated_start(back_pain):
    fit = stepwise(PAIN, back_pain, design="local", direction="backward")
    assert (fit.search_path.status[0], fit.converged) == ("separated", True)


def test_the_published_back_pain_tree_is_found(back_pain):
    fit = search_tree(PAIN, back_pain)
    assert (fit.bic, str(fit.tree)) == (
        pytest.approx(344.2675, abs=1e-4),
        "root(worse, node1(same, slight, moderate), marked, complete)",
    )
    assert fit.search_path.attrs["coverage"] == "all order-preserving trees"
    assert reproduced(fit, back_pain).llf == pytest.approx(fit.llf)
    assert "ignore the selection" in str(fit.summary())


def test_the_best_aic_is_not_a_separated_fit(back_pain):
    fit = search_tree(PAIN, back_pain, criterion="aic")
    assert (fit.aic, fit.converged) == (pytest.approx(320.055, abs=1e-3), True)


@pytest.mark.parametrize(("ordered", "budget"), [(True, 250), (False, 250), (True, 1), (False, 1)])
def test_a_planted_tree_is_recovered(ordered, budget):
    rows, rng = simulated(4000), np.random.default_rng(4)
    upper = rng.logistic(size=4000) < 2 * rows.x
    lower = rng.logistic(size=4000) < np.where(upper, 1.5 * (rows.z - 2), 1.0 * (rows.g == "b"))
    rows["y"] = np.take(list("abcd" if ordered else "adbc"), 2 * upper + lower)
    fit = search_tree(
        "y ~ x + z + g",
        rows,
        categories=list("abcd") if ordered else None,
        cdfs=["logit", "cauchit"],
        budget=budget,
    )
    found = {
        frozenset(node.leaves): [term.label for term in fit.nodes[name].model.specification.terms]
        for name, node in fit.tree.nodes.items()
    }
    low, high = ("ab", "cd") if ordered else ("ad", "bc")
    assert found == {frozenset("abcd"): ["x"], frozenset(low): ["g"], frozenset(high): ["z"]}
    assert reproduced(fit, rows).bic == pytest.approx(fit.bic)


def test_a_tie_goes_to_the_shorter_formula(data):
    fit = stepwise("y ~ x + twin", data.assign(twin=2 * data.x))
    assert (len(fit.model.specification.terms), fit.aliased) == (1, [])


def test_a_sorted_comparison_keeps_its_best(data):
    table = compare("y ~ x", data, cdfs="normal")
    assert table.sort_values("llf").best is table.best


def test_searches_refuse_options_that_cannot_work(data):
    with pytest.raises(ValueError, match="cdfs is empty"):
        compare("y ~ x", data, cdfs=[])
    with pytest.raises(ValueError, match="needs the order"):
        search_tree("g ~ x", data, ratios="cumulative")
