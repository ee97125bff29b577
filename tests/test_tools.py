"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import numerical_jacobian, simulated
from scipy import optimize, stats

from catglm import SeparationWarning, catglm, choice_glm  # noqa: F401  (call() names both)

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
    weights = fit.sample.by_row().unit_weights()

    def check(label, low, high, step):
        def effect(b):
            return np.average(
                (fit.model.predict(b, high) - fit.model.predict(b, low)) / step, 0, weights
            )

        np.testing.assert_allclose(
            margins.margeff.loc[label], effect(fit.params), rtol=1e-3, atol=1e-7
        )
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
        slopes = {name: (name, 1) for name in fit.specification.variables if name != "g"}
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
    if "g" in fit.specification.variables:
        base, other = ("a", "b")
        check(f"g[{other} - {base}]", new.assign(g=base), new.assign(g=other), 1)
        groups = fit.standardized("g")
        np.testing.assert_allclose(
            groups.means.estimate.loc["c"], np.average(fit.predict(new.assign(g="c")), 0, weights)
        )
        np.testing.assert_allclose(
            groups.differences.se.loc["b - a"], margins.margeff_se.loc["g[b - a]"]
        )


@every_kind
def test_tests_give_a_number_or_a_reason(kind):
    fit = fitted(kind)[0]
    for tool, methods in (
        ("anova", [None, "wald", "score"]),
        ("parallel_test", [None, "wald", "score", "brant"]),
        ("scale_test", [None, "score"]),
        ("goodness_of_fit", [10]),
    ):
        for method in methods:
            try:
                table = getattr(fit, tool)(method)
            except ValueError as error:
                assert any(
                    reason in str(error)
                    for reason in ("penalized", "Brant's test", "no parallel slopes")
                )
            else:
                assert len(table)
                assert (
                    table.pvalue.between(0, 1)
                    | table.get("note", pd.Series("", table.index)).astype(bool)
                ).all()


@every_kind
def test_intervals(kind):
    fit = fitted(kind)[0]
    name = fit.model.parameter_table["term"].dropna().index[0]
    wald = fit.conf_int(names=name).iloc[0]
    np.testing.assert_allclose(
        fit.delta_method(lambda b: b[name])[["lower", "upper"]].iloc[0], wald
    )
    assert np.isfinite(
        pd.concat([fit.intercepts(), fit.rescaled(), fit.slopes_by_cut()])["se"]
    ).all()
    if kind in ("penalized", "survey", "clustered tree"):
        with pytest.raises(ValueError, match="not valid"):
            fit.conf_int(method="profile")
    else:
        position = list(fit.params.index).index(name)
        upper = fit.conf_int(method="profile", names=name).iloc[0, 1]
        free = fit.bse.notna().to_numpy() & (fit.params.index != name)
        errors = fit.bse.fillna(0).to_numpy()

        def held(moves):
            params = np.array(fit.params)
            params[free] += moves * errors[free]
            params[position] = upper
            return -fit.model.loglike(params)

        with np.errstate(all="ignore"):
            best = optimize.minimize(held, np.zeros(free.sum()), method="SLSQP", tol=1e-9)
        assert 2 * (fit.llf + best.fun) == pytest.approx(3.8415, abs=1e-3)


@every_kind
def test_diagnostics(kind):
    fit, new = fitted(kind)
    counts = fit.observed_expected()
    scores = fit.prediction_scores(new)
    assert counts.observed.sum() == pytest.approx(counts.expected.sum())
    assert scores["log_score"] == pytest.approx(-fit.llf / fit.nobs)
    table = fit.confusion_table(new).to_numpy()
    assert scores["accuracy"] == pytest.approx(np.trace(table) / table.sum())
    np.testing.assert_allclose(fit.residuals("response").sum(axis=1), 0, atol=1e-12)
    assert np.isfinite(fit.residuals()).all().all()
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(
        fit.deviance if kind == "counts" else -2 * fit.llf
    )
    assert fit.residuals("surrogate").equals(fit.residuals("surrogate"))
    assert len(fit.simulate(draws=2)) == len(fit.predict())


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


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("arrays", "scipy")])
def test_the_printed_call_reproduces_the_fit(kind):
    fit, data = fitted(kind)
    pd.testing.assert_frame_equal(
        eval(fit.call(), globals(), {"data": data}).summary_frame(),
        fit.summary_frame(),
        check_like=True,
        atol=1e-7,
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


def test_the_ranked_probability_score(t):
    # At g = 0 the cumulative probabilities are (1/2, 3/4), and the response here is the first.
    scores = catglm("y ~ g", t).prediction_scores(t[:1])
    assert scores.to_dict() == pytest.approx(
        {
            "log_score": np.log(2),
            "brier_score": 0.375,
            "accuracy": 1,
            "ranked_probability_score": (1 / 4 + 1 / 16) / 2,
        }
    )


@pytest.mark.parametrize(
    ("ratio", "law"), [("cumulative", stats.gumbel_l), ("adjacent", stats.norm)]
)
def test_surrogate_residuals_follow_their_law(ratio, law):
    fit = catglm(
        "y ~ x + z + g",
        simulated(5000, ratio=ratio, cdf="gumbel_min", seed=1),
        ratio=ratio,
        cdf="gumbel_min",
    )
    assert stats.kstest(fit.residuals("surrogate"), law.cdf).pvalue > 0.05


def test_simulation_follows_the_probabilities(t):
    draws = catglm("y ~ g", t).simulate(pd.DataFrame({"g": [0] * 4000 + [np.nan]}), seed=1)[0]
    np.testing.assert_allclose(
        draws.value_counts(normalize=True, sort=False), [0.5, 0.25, 0.25], atol=0.02
    )
    assert pd.isna(draws.iloc[-1])


def test_goodness_of_fit_detects_a_missing_square():
    rows = simulated(3000)
    rows["u"] = np.exp(rows.x)
    assert catglm("y ~ u", rows, ratio="cumulative").goodness_of_fit().pvalue["binned"] < 1e-6
    assert (
        catglm("y ~ x + z + g", rows, ratio="cumulative").goodness_of_fit().pvalue["binned"] > 0.01
    )


def test_the_bootstrap_repeats_and_resamples_clusters(data):
    copies = catglm("y ~ x", pd.concat([data] * 4).reset_index())
    first, second = (
        copies.bootstrap(100, groups="index", statistic=lambda fit: fit.params[["x"]], seed=3)
        for _ in range(2)
    )
    assert first.replicates.equals(second.replicates)
    assert first.bse["x"] == pytest.approx(2 * copies.bse["x"], rel=0.2)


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


def test_grouped_counts_get_a_surrogate_residual_for_each_unit():
    values = fitted("counts")[0].residuals("surrogate")
    assert len(values) == 400
    assert stats.kstest(values, "logistic").pvalue > 0.01


def test_a_statistic_may_be_a_frame(data):
    fit = catglm("y ~ x", data)
    found = fit.bootstrap(60, statistic=lambda one: one.get_margeff().margeff)
    np.testing.assert_allclose(found.bse, fit.get_margeff().margeff_se.iloc[0], rtol=0.35)


def test_tools_do_not_reuse_the_draws_that_made_the_data():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"u": rng.random(3000), "y": rng.integers(3, size=3000)})
    drawn = rows.assign(y=catglm("y ~ u", rows, ratio="cumulative").simulate()[0])
    fit = catglm("y ~ u", drawn)
    assert abs(fit.tvalues["u"]) < 3
    assert stats.kstest(fit.residuals("surrogate"), "logistic").pvalue > 0.01


def test_a_dummy_gets_a_difference_on_request(t):
    margins = catglm("y ~ g", t).get_margeff(dummy=True)
    np.testing.assert_allclose(margins.margeff.loc["g[1 - 0]"], [-0.25, 0, 0.25], atol=1e-8)
    np.testing.assert_allclose(margins.pvalues, 2 * stats.norm.sf(abs(margins.tvalues)))


def test_counts_by_a_column_that_the_model_lacks(data):
    rows = data.assign(x=data.x.mask(data.index < 9))
    table = catglm("y ~ x", rows).observed_expected(rows.g)
    assert (
        table.observed.tolist() == pd.crosstab(rows.g[9:], rows.y[9:]).to_numpy().ravel().tolist()
    )
