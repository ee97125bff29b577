"""Subgroups, comparisons and their labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from catglm import CrossingWarning, EstimabilityWarning, catglm, choice_glm
from catglm.inference.effects.multiplicity import Family


def test_a_subgroup_is_its_own_rows_with_their_weights(data):
    data["site"] = np.where(data.c < 10, "north", "south")
    fit = catglm("y ~ x * g + z", data, freq_weights="w")
    table = fit.get_margeff(within=["site", "g"], variables="x").summary_frame()
    assert table.index.names == ["site", "g", "variable", "category"]
    own = data[(data.site == "south") & (data.g == "b")]
    repeated = own.loc[own.index.repeat(own.w), ["x", "g", "z"]]
    expected = fit.get_margeff(repeated, "x").summary_frame()
    pd.testing.assert_frame_equal(table.loc["south", "b"], expected, rtol=1e-5)
    centered = fit.standardized("x", [0], at="mean", within="g").means.estimate.loc["c", 0]
    z = np.average(data.z[data.g == "c"], weights=data.w[data.g == "c"])
    np.testing.assert_allclose(centered, fit.predict({"x": 0, "g": "c", "z": z}).iloc[0])


def test_lists_in_at_give_every_combination(data):
    fit = catglm("y ~ x * z + g", data)
    table = fit.get_margeff({"z": [1, 2], "g": ["a", "c"]}, "x").margeff
    assert table.index.tolist() == [(1, "a", "x"), (1, "c", "x"), (2, "a", "x"), (2, "c", "x")]
    np.testing.assert_allclose(table.loc[2, "a"], fit.get_margeff({"z": 2, "g": "a"}, "x").margeff)


def test_cumulative_rows_are_in_words_and_none_is_constant(t):
    fit = catglm("y ~ g", t)
    groups = fit.standardized("g", which="cumulative")
    table = groups.differences.summary_frame()
    assert table.index.tolist() == [("1 - 0", "<= low"), ("1 - 0", "<= mid")]
    assert table.notna().all(axis=None)
    assert "<= mid" in str(groups) and "nan" not in str(groups)
    np.testing.assert_allclose(groups.means.estimate.loc[0], [0.5, 0.75, 1])
    prediction = fit.get_prediction({"g": 0}, "cumulative")
    assert prediction.summary_frame().index.tolist() == [(0, "<= low"), (0, "<= mid")]


def test_an_effect_that_a_tree_rules_out_has_a_pvalue_of_one(data):
    fit = catglm("y ~ x", data, tree="(0, top(1, 2, 3))", nodes={"top": {"formula": "z"}})
    assert fit.get_margeff().summary_frame().loc[("z", 0)].tolist() == [0, 0, 0, 1, 0, 0]


@given(
    st.lists(st.floats(0, 6), min_size=2, max_size=8),
    st.sampled_from([("holm",) * 2, ("sidak",) * 2, ("bonferroni",) * 2, ("fdr", "fdr_bh")]),
)
def test_adjustments(statistics, method):
    z = np.array(statistics)
    found = Family(method[0], len(z)).pvalues(z[:, None], np.full((len(z), 1), np.inf))
    if method[0] == "holm":  # statsmodels collects garbage on every call of this one.
        p = 2 * stats.norm.sf(z)
        expected = [min(1, max(q * (p >= q).sum() for q in p[p <= own])) for own in p]
    else:
        with np.errstate(divide="ignore"):
            expected = multipletests(2 * stats.norm.sf(z), method=method[1])[1]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("term", ["I(x * (x > 1))", "I(x - np.floor(x))", "np.maximum(x, 1)"])
@pytest.mark.parametrize("digits", [1, 12])
def test_a_jump_stays_out_of_the_slope(term, digits):
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(size=3000), 1 + np.array([-3e-5, -1e-6, 1e-6, 3e-5])).round(digits)
    y = np.digitize(x + x * (x > 1) + rng.logistic(size=len(x)), [-1, 1])
    fit = catglm(f"y ~ x + {term}", {"x": x, "y": y}, ratio="cumulative")
    here = fit.predict({"x": x}, "mean")
    down, up = ((fit.predict({"x": x + h}, "mean") - here) / h for h in (-1e-8, 1e-8))
    # A row that is on a jump has its slope on one side. On a corner, either side will do.
    low, high = (
        f(np.where(abs(down) > 9, up, down), np.where(abs(up) > 9, down, up)).mean()
        for f in (np.minimum, np.maximum)
    )
    assert low - 1e-5 < fit.get_margeff(which="mean").margeff.loc["x", "mean"] < high + 1e-5


@pytest.mark.filterwarnings("ignore::catglm.AliasingWarning")
@pytest.mark.parametrize("formula", ["y ~ g * h + x", "y ~ g:h + x"])
def test_every_tool_leaves_out_an_empty_cell(data, formula):
    rows = data.assign(h=np.where(data.z > 2, "u", "v")).query("g != 'c' or h != 'v'")
    fit = catglm(formula, rows)
    cells = {"g": "c", "h": ["u", "v"], "x": 0}
    for tool, expected in (
        (lambda: fit.predict(cells, "mean"), [False, True]),
        (lambda: fit.predict(cells, "class"), [False, True]),
        (lambda: fit.get_prediction(cells, "cumulative").se[3], [False, True]),
        (lambda: fit.get_margeff().se[0].sort_index(), [False, True, True, False]),
        (lambda: fit.standardized("g", within="h").ratios.se[0], [False, False, False, True]),
        (lambda: fit.odds_ratios(variable="h")["odds_ratio"], [False, False, True]),
    ):
        with pytest.warns(EstimabilityWarning) as caught:
            assert tool().isna().tolist() == expected
        assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::catglm.AliasingWarning")
def test_a_collinear_variable_has_no_slope(data):
    fit = catglm("y ~ x + twice + z", data.assign(twice=2 * data.x))
    with pytest.warns(EstimabilityWarning):
        slopes = fit.get_margeff(variables=["x", "z"], which="mean").margeff["mean"]
    assert slopes.isna().tolist() == [True, False]
    expected = catglm("y ~ x + z", data).get_margeff("mean", "z").margeff
    np.testing.assert_allclose(fit.get_margeff("mean", "z").margeff, expected)


@pytest.mark.filterwarnings("ignore")
def test_rows_that_differ_in_a_term_across_rows_are_not_merged(data):
    data["running"] = data.w.cumsum() / 100
    found, expected = (
        catglm(f"y ~ g + {term}", data).standardized("g").means.estimate
        for term in ("I(w.cumsum() / 100)", "running")
    )
    np.testing.assert_allclose(found, expected)


def test_a_variable_that_is_constant_in_one_alternative_has_a_slope(travel):
    fit = choice_glm("choice ~ gc + ttme", travel, case="individual", alternative="mode")
    curved = choice_glm("choice ~ gc + I(ttme + 0)", travel, case="individual", alternative="mode")
    found, expected = (one.get_margeff(variables="ttme").summary_frame() for one in (fit, curved))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
    by_size = fit.get_margeff(variables="gc[air]", within="psize").margeff
    alone = fit.get_margeff(travel[travel.psize == 1], "gc[air]").margeff
    np.testing.assert_allclose(by_size.loc[1], alone)


def test_an_average_over_crossing_curves_is_nan():
    counts = pd.DataFrame({"a": [10, 18], "b": [20, 4], "c": [10, 18], "x": [0, 1]})
    fit = catglm("a + b + c ~ local(x)", counts, ratio="cumulative")
    with pytest.warns(CrossingWarning, match="1 of these averages"):
        means = fit.standardized("x", [0, 2], which="cumulative").means.estimate
    assert means.isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": "g"}, "defines the groups"),
        ({"at": {"g": "a"}}, "defines the groups"),
        ({"within": "site"}, "No column is named 'site'"),
        ({"at": {"x": []}}, "has no values"),
        ({"at": {"x": "high"}}, "is a number"),
        ({"contrast": "pairs"}, "Did you mean 'pairwise'"),
        ({"adjust": "tukey"}, "contrast='pairwise'"),
        ({"values": {"x": [1]}}, "not in by"),
        ({"which": "quantile"}, "not an average"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        catglm("y ~ x + g", data).standardized("g", **options)
