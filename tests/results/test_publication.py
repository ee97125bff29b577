import maketables
import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted

from catglm import SeparationWarning, catglm, datasets, maketables_columns, pool, publication_table

LOWER = "lower vs higher category"
ODDS = "Odds ratio (95% interval)"


def cell(row):
    return "{:.2f} ({:.2f} to {:.2f})".format(*row.iloc[:3])


def test_the_closed_form(t):
    # The slope is -log 3, with an error of 0.428174.
    rows = t.assign(arm=np.take(["a", "b"], t.g))
    table = publication_table(
        catglm("y ~ arm", rows), labels={"arm": "Arm", "b": "B"}, pvalues=True
    )
    assert table.to_dict() == {
        (ODDS, LOWER): {
            ("Arm", "a"): "1 (reference)",
            ("Arm", "B"): "0.33 (0.14 to 0.77)",
            ("Observations", ""): "80",
        },
        (ODDS, "p"): {("Arm", "a"): "", ("Arm", "B"): "0.010", ("Observations", ""): ""},
    }


def test_a_local_term_has_a_column_for_each_category_and_models_sit_side_by_side():
    nominal, scaled = fitted("nominal")[0], fitted("scale")[0]
    table = publication_table({"A": nominal, "B": scaled})
    assert list(table["A"][ODDS]) == ["a vs b", "c vs b", "d vs b"]
    assert table["A", ODDS, "c vs b"]["g", "c"] == cell(nominal.odds_ratios().loc["g[T.c][c]"])
    column = table["B", "Coefficient (95% interval)", LOWER]
    estimates = scaled.summary_frame()[["estimate", "lower", "upper"]]
    assert column["x", ""] == cell(estimates.loc["x"])
    assert column["Scale effects (log)", "z"] == cell(estimates.loc["scale.z"])


def test_splines_and_interactions_are_not_called_odds_ratios():
    fit = fitted("plain")[0]
    column = publication_table(fit)[ODDS, LOWER]
    assert column["z"].to_dict() == {"2.472 vs 1.524": cell(fit.odds_ratios(variable="z").iloc[0])}
    assert list(column["x \N{MULTIPLICATION SIGN} g"].index) == [
        f"{g}, ratio of ratios" for g in "bc"
    ]
    assert list(column["g"].index) == ["a", "b, where x = 0", "c, where x = 0"]
    names = publication_table(fit, exponentiate=False).loc["z"].index
    assert list(names) == ["spline 1", "spline 2", "spline 3"]


def test_subgroups_and_pooled_fits():
    trial = datasets.load_schizophrenia().query("week in (0, 6)")
    fit = catglm("severity ~ arm * C(week)", trial)
    for result in (fit, pool([fit, fit])):
        column = publication_table(result, variable="arm", labels={"week": "Week"})[ODDS, LOWER]
        expected = result.odds_ratios(variable="arm", within="week").iloc[1]
        assert column["arm", "drug vs placebo, Week = 6"] == cell(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_every_coefficient_of_every_kind_is_printed(kind):
    fit = fitted(kind)[0]
    cells = publication_table(fit, exponentiate=False, digits=6).to_numpy().ravel()
    printed = [float(text.split()[0]) for text in cells[:-1] if "." in text and "inf" not in text]
    kept = (fit.model.parameter_table.effect != "intercept") & (fit.params != 40)
    assert sorted(printed) == pytest.approx(sorted(fit.params[kept]), abs=1e-6)


def test_a_node_is_named_by_its_members():
    assert "a vs {b, c, d}" in publication_table(fitted("tree")[0]).columns.get_level_values(1)


def test_small_effects_keep_their_digits_and_separation_shows(t):
    column = publication_table(catglm("y ~ I(1000 * g)", t))[ODDS, LOWER]
    assert column["1000 * g", ""] == "0.999 (0.998 to 1.000)"
    with pytest.warns(SeparationWarning):
        fit = catglm("y ~ g + top", t.assign(top=(t.y == "high") & (t.index % 2 == 0)))
    assert publication_table(fit)[ODDS, LOWER]["top", "True"] == "not estimable"


def test_labels_stay_text(t):
    table = publication_table(catglm("y ~ g", t.assign(g=np.take(["<b>", "=a_b & c"], t.g))))
    assert "<b>" not in table.to_html()
    assert ",'=a_b & c," in table.to_csv()
    assert r"=a\_b \& c" in table.to_latex()
    assert r"95\% interval" in table.to_latex()


def test_refusals(t):
    with pytest.raises(ValueError, match="exponentiate=False"):
        publication_table(fitted("scale")[0], exponentiate=True)
    with pytest.raises(ValueError, match="only intercepts"):
        publication_table(catglm("y ~ 1", t))
    with pytest.raises(ValueError, match="Two effects would both be labelled"):
        publication_table(fitted("survey")[0], labels={"b": "c"})
    with pytest.raises(ValueError, match="takes a catglm fit"):
        publication_table(pd.DataFrame({"a": [1]}))


def test_maketables_prints_a_local_term_in_columns():
    fit = fitted("nominal")[0]
    table = maketables.ETable(maketables_columns(fit), coef_fmt="b:.4f (se:.4f)").df
    assert list(table.columns.get_level_values(0)) == ["y: a vs b", "y: c vs b", "y: d vs b"]
    assert list(table.loc["coef"].index) == ["g, b", "g, c", "x"]
    name = "g[T.c][d]"
    assert table.loc["coef"].iloc[1, 2] == f"{fit.params[name]:.4f} ({fit.bse[name]:.4f})"
    assert table.loc["stats"].iloc[0, 0] == "801"
