"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import numerical_jacobian
from scipy import stats

from catglm import SeparationWarning, catglm, choice_glm

every_kind = pytest.mark.parametrize("kind", KINDS)


def delta_errors(fit, function):
    jacobian = numerical_jacobian(function, fit.params.to_numpy(), 1e-5)
    return np.sqrt(np.einsum("...k,kl,...l->...", jacobian, fit.cov_params().fillna(0), jacobian))


@every_kind
@pytest.mark.parametrize("which", ["prob", "cumulative", "mean"])
def test_prediction_intervals(kind, which):
    fit, new = fitted(kind)
    if kind == "choice" and which != "prob":
        with pytest.raises(ValueError, match="needs the order"):
            fit.get_prediction(which=which)
        return
    prediction = fit.get_prediction(new[:40], which)
    expected = delta_errors(fit, lambda b: fit.model.predict(b, new[:40], which).to_numpy())
    np.testing.assert_allclose(prediction.se.squeeze(), expected, rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(prediction.predicted.squeeze(), fit.predict(new[:40], which))
    table = prediction.summary_frame(0.001)
    (low, high) = (0, 1) if which != "mean" else (1, 4)
    assert (
        (low <= table.lower)
        & (table.lower <= table.predicted)
        & (table.predicted <= table.upper)
        & (table.upper <= high)
    ).all()


@every_kind
def test_margins(kind):
    fit, new = fitted(kind)
    margins = fit.get_margeff()
    weights = fit.model.sample.by_row().unit_weights()

    def check(label, low, high, step):
        def effect(b):
            return np.average(
                (fit.model.predict(b, high) - fit.model.predict(b, low)) / step, 0, weights
            )

        np.testing.assert_allclose(
            margins.margeff.loc[label], effect(fit.params), rtol=1e-3, atol=1e-7
        )
        if kind != "survey":  # Its errors allow for the covariates too: see test_surveys.py.
            np.testing.assert_allclose(
                margins.margeff_se.loc[label], delta_errors(fit, effect), rtol=2e-3, atol=1e-7
            )

    if kind == "choice":
        slopes = {
            f"{name}[{mode}]": (name, new["mode"] == mode)
            for name in ("gc", "invt", "ttme")
            for mode in ("air", "bus")
        } | {"hinc": ("hinc", 1)}
    else:
        slopes = {name: (name, 1) for name in fit.model.specification.variables if name != "g"}
    for label, (name, where) in slopes.items():
        low, high = (
            (new[name] + side * 1e-3 * where).clip(
                new[name].min() if kind == "plain" else None,
                new[name].max() if kind == "plain" else None,
            )
            for side in (-1, 1)
        )
        check(
            label,
            new.assign(**{name: low}),
            new.assign(**{name: high}),
            (high - low).to_numpy()[:, None] if kind == "plain" else 2e-3,
        )
    if "g" in fit.model.specification.variables:
        base, other = ("a", "b")
        check(f"g[{other} - {base}]", new.assign(g=base), new.assign(g=other), 1)
        groups = fit.standardized("g")
        np.testing.assert_allclose(
            groups.means.estimate.loc["c"], np.average(fit.predict(new.assign(g="c")), 0, weights)
        )
        np.testing.assert_allclose(
            groups.differences.se.loc["b - a"], margins.margeff_se.loc["g[b - a]"]
        )


def test_margins_at_given_values_and_through_steps(data):
    fit = catglm("y ~ x * g + C(w) + np.floor(3 * z)", data)
    at = fit.get_margeff({"g": "b"}, "x").margeff
    np.testing.assert_allclose(at, fit.get_margeff(data.assign(g="b"), "x").margeff)
    labels = list(fit.get_margeff(which="mean").margeff.index)
    assert labels[:5] == ["g[b - a]", "g[c - a]", "w[2 - 1]", "w[3 - 1]", "x"]
    assert labels[5].startswith("z[2.")
    with pytest.raises(ValueError, match="never saw: 'q'"):
        fit.get_margeff({"g": "q"})


def test_effects_that_separation_leaves_open_are_nan(data):
    data["d"] = ((data.y == 0) & (data.index < 20)) * 1.0
    with pytest.warns(SeparationWarning):
        fit = catglm("y ~ x + d", data)
    rest = catglm("y ~ x", data[data.d == 0])
    np.testing.assert_allclose(
        fit.get_margeff({"d": 0}, "x").margeff_se, rest.get_margeff(data).margeff_se, rtol=1e-4
    )
    assert fit.get_margeff(variables="d").margeff.isna().all().all()


def test_a_root_at_zero_gets_contrasts_and_no_infinite_slope(data):
    fit = catglm("y ~ np.sqrt(k)", data.assign(k=data.w - 1))
    predicted = fit.predict({"k": [0, 1, 2]}).to_numpy()
    margins = fit.get_margeff().margeff
    assert margins.index.tolist() == ["k[1 - 0]", "k[2 - 0]"]
    np.testing.assert_allclose(margins, predicted[1:] - predicted[0], atol=1e-12)


def test_a_dummy_gets_a_difference_on_request(t):
    margins = catglm("y ~ g", t).get_margeff(dummy=True)
    np.testing.assert_allclose(margins.margeff.loc["g[1 - 0]"], [-0.25, 0, 0.25], atol=1e-8)
    np.testing.assert_allclose(margins.pvalues, 2 * stats.norm.sf(abs(margins.tvalues)))


@pytest.mark.parametrize("which", ["prob", "mean"])
def test_the_win_probability(t, which):
    fit = catglm("y ~ g", t, ratio="reference")

    def win(params):
        first, second = fit.model.predict(params, {"g": [0, 1]}).to_numpy()
        return first @ (np.triu(np.ones((3, 3))) - np.eye(3) / 2) @ second

    found = fit.standardized("g", which=which).win_probability.summary_frame().iloc[0]
    codes = t.y.cat.codes
    assert found["estimate"] == pytest.approx(stats.mannwhitneyu(codes[40:], codes[:40])[0] / 1600)
    assert found["se"] == pytest.approx(delta_errors(fit, win), rel=1e-6)
    assert (found["lower"] > 0.5) == (found["pvalue"] < 0.05)


@pytest.mark.parametrize("which", ["linear", "conditional", "marginal"])
@pytest.mark.parametrize("kind", ["tree", "clustered tree"])
def test_a_tree_has_errors_for_all_that_it_predicts(kind, which):
    fit, new = fitted(kind)
    prediction = fit.get_prediction(new[:9], which)
    pd.testing.assert_frame_equal(prediction.predicted, fit.predict(new[:9], which))
    expected = delta_errors(fit, lambda b: fit.model.predict(b, new[:9], which).to_numpy())
    np.testing.assert_allclose(prediction.se, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("kind", ["freq_weights", "sampling_weights"])
def test_given_rows_keep_weights_that_came_as_a_vector(data, kind):
    named, vector = (catglm("y ~ x + g", data, **{kind: w}) for w in ("w", data.w.to_numpy()))
    for rows in (data, data.assign(x=data.x + 1), data[data.x > 0]):
        found, expected = (fit.standardized("g", at=rows).means for fit in (vector, named))
        np.testing.assert_allclose([found.estimate, found.se], [expected.estimate, expected.se])


def test_a_market_keeps_weights_that_came_as_a_vector(travel):
    named, vector = (
        choice_glm("choice ~ gc", travel, case="individual", alternative="mode", freq_weights=w)
        for w in ("psize", travel.psize.to_numpy())
    )
    assert str(vector.shares(base=travel)) == str(named.shares(base=travel))
