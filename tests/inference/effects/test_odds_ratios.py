"""What is an odds ratio, and what is not."""

import numpy as np
import pytest
from scipy import special

from catglm import catglm

LOWER = "odds of a lower category vs a higher category"


def test_each_coefficient_is_called_what_it_is(data):
    table = catglm("y ~ g * x + bs(z, df=3) + w + I(w**2)", data).odds_ratios()
    meaning = table["meaning"]
    assert meaning["g[T.b]"] == f"{LOWER}, where x = 0"
    assert meaning["x"] == f"{LOWER}, where g = a"
    assert meaning["g[T.b]:x"].startswith("interaction: a ratio of two ratios")
    curves = meaning.index[meaning.str.contains("curve")]
    assert set(curves) == {"w", "I(w ** 2)", *(f"bs(z, df=3)[{i}]" for i in range(3))}
    assert table["odds_ratio"].isna().tolist() == [name in curves for name in table.index]
    assert catglm("y ~ g + g:x", data).odds_ratios()["meaning"]["g[b]:x"] == LOWER


def test_a_node_is_named_by_its_members(data):
    meaning = catglm("y ~ x", data, tree="(0, (1, 2, 3))").odds_ratios()["meaning"]
    assert meaning["root.x"] == "odds of 0 vs {1, 2, 3}"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sign": "minus"},
        {"cdf": "cloglog", "sign": "minus"},
        {"ratio": "reference"},
        {"tree": "(0, (1, 2, 3))"},
    ],
)
def test_a_plain_variable_has_its_coefficients_ratio(data, options):
    fit = catglm("y ~ x + g", data, **options)
    expected, found = (
        table.sort_values("lower")
        for table in (fit.odds_ratios(), fit.odds_ratios(variable=["x", "g"]))
    )
    np.testing.assert_allclose(found.iloc[:, :4], expected.iloc[:, :4], rtol=1e-8)
    assert found["meaning"].tolist() == expected["meaning"].tolist()


def test_a_curve_is_compared_between_values_in_each_equation(data):
    fit = catglm("y ~ local(x) + I(x**2) + g", data.assign(x=data.x.clip(-1.5, 1.5)))
    logits = special.logit(fit.predict({"x": [0, 1], "g": "a"}, "cumulative").iloc[:, :3])
    table = fit.odds_ratios(variable="x", values=[0, 1])
    np.testing.assert_allclose(np.log(table["odds_ratio"]), logits.diff().iloc[1])
    assert table.loc["x[1 vs 0][1]", "meaning"] == "odds of 1 or lower vs 2 or higher"


def test_a_number_that_modifies_an_effect_is_averaged_over(data):
    fit = catglm("y ~ g * z", data, freq_weights="w")
    table = fit.odds_ratios(variable="g")
    at_the_mean = fit.odds_ratios(variable="g", at={"z": np.average(data.z, weights=data.w)})
    np.testing.assert_allclose(table.iloc[:, :4], at_the_mean.iloc[:, :4])
    assert table["meaning"].iloc[0].endswith("averaged (as logs) over z")


def test_the_delta_method_on_correlated_parameters(data):
    fit = catglm("y ~ far", data.assign(far=data.x + 1e6))
    found = fit.delta_method(lambda b: special.expit(b["Intercept[0]"] + b["far"] * 1e6))
    expected = catglm("y ~ x", data).get_prediction({"x": 0})
    assert found["se"].item() == pytest.approx(expected.se.iloc[0, 0], rel=1e-4)
