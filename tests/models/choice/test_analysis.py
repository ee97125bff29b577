"""Elasticities, shares and welfare, against differences of `predict` at moved parameters."""

import numpy as np
import pandas as pd
import pytest

from catglm import choice_glm, stepwise

MODELS = {
    "logit": ("y ~ cost + np.exp(x) + z", {"freq_weights": "w", "scale": "w"}),
    "no constants": ("y ~ 0 + cost + x", {"sign": "minus"}),
    "nested": ("y ~ cost + x", {"nests": {"low": ["a", "b"]}}),
    "mixed": ("y ~ cost + x", {"random": {"x": "normal"}, "draws": 64}),
    "lognormal": (
        "y ~ 0 + cost + x",
        {"random": {"x": "normal", "cost": "-lognormal"}, "correlated": True, "panel": "person"},
    ),
}


def fit(formula, data, **options):
    return choice_glm(formula, data, case="case", alternative="alt", **options)


@pytest.fixture(scope="module")
def rows(choices):
    return choices(240, tasks=6, spread=1.0)


@pytest.fixture(scope="module", params=MODELS)
def result(request, rows):
    formula, options = MODELS[request.param]
    return fit(formula, rows, **options)


@pytest.fixture
def check(result, rows, jacobian):
    """Compare a table with a function of the means of predictions, and of its gradient."""
    weights = rows.groupby("case").w.first() if "freq_weights" in result.call() else None

    def compare(table, function):
        def at(b):
            def mean(data, which="prob"):
                return np.average(result.model.predict(b, data, which), 0, weights)

            return np.ravel(function(mean, pd.Series(b, result.params.index)))

        gradient = jacobian(at, result.params, 1e-4)
        errors = np.sqrt((gradient @ result.cov_params().to_numpy() * gradient).sum(axis=1))
        np.testing.assert_allclose(
            np.ravel(table.estimate), at(result.params.to_numpy()), 1e-4, 1e-7
        )
        np.testing.assert_allclose(np.ravel(table.se), errors, 1e-3, 1e-6)

    return compare


def times(rows, name, alt, factor):
    return rows.assign(**{name: rows[name] * np.where(rows.alt == alt, factor, 1)})


def test_elasticities(result, rows, check):
    table = result.elasticities("x")
    assert list(table.estimate.index) == list(table.estimate.columns) == list("abcd")

    def of_b(mean, b):
        high, low = (mean(times(rows, "x", "b", 1 + step)) for step in (1e-4, -1e-4))
        return np.log(high / low) / 2e-4

    check(pd.DataFrame({"estimate": table.estimate.loc["b"], "se": table.se.loc["b"]}), of_b)
    own = np.diag(table.estimate) @ result.shares().estimate.loc["base"]
    assert result.elasticities("x", pooled=True).estimate.iloc[0, 0] == pytest.approx(own)


def test_shares(result, rows, check):
    dearer = times(rows, "cost", "a", 1.3)
    check(
        result.shares(dearer.sample(frac=1, random_state=0)),
        lambda mean, b: [base := mean(rows), changed := mean(dearer), changed - base],
    )


def test_logsums(result, rows, jacobian):
    found = result.get_prediction(rows[rows.case < 9], "logsum")
    gradient = jacobian(
        lambda b: result.model.predict(b, rows[rows.case < 9], "logsum"), result.params
    )
    expected = np.sqrt((gradient @ result.cov_params().to_numpy() * gradient).sum(axis=1))
    np.testing.assert_allclose(found.se.logsum, expected, 1e-5)


def test_a_tax_on_everything_costs_itself(result, rows):
    surplus = result.consumer_surplus(rows.assign(cost=rows.cost + 0.5), "cost")
    assert surplus.estimate.iloc[0, 0] == pytest.approx(-0.5, rel=2e-3)
    assert surplus.se.iloc[0, 0] < 2e-3


def test_the_surplus_is_the_area_under_demand(result, rows, jacobian):
    weights = rows.groupby("case").w.first() if "freq_weights" in result.call() else None
    nodes, sizes = np.polynomial.legendre.leggauss(6)

    def area(b):
        steps = (rows.assign(cost=rows.cost + (rows.alt == "a") * (1 + t) / 2) for t in nodes)
        demand = [np.average(result.model.predict(b, step).a, 0, weights) for step in steps]
        return np.array(-sizes @ demand / 2)

    surplus = result.consumer_surplus(rows.assign(cost=rows.cost + (rows.alt == "a")), "cost")
    assert surplus.estimate.iloc[0, 0] == pytest.approx(area(result.params), rel=3e-3)
    gradient = jacobian(area, result.params)
    error = np.sqrt(gradient @ result.cov_params() @ gradient)
    assert surplus.se.iloc[0, 0] == pytest.approx(error, rel=0.1)


def test_alternatives_come_and_go(rows):
    result = fit("y ~ 0 + cost + x", rows)
    twin = rows[rows.alt == "a"].assign(alt="twin")
    scenario = pd.concat([rows[(rows.alt != "b") | (rows.case % 4 == 1)], twin])
    table = result.shares(scenario).estimate
    assert (table.loc["base", "twin"], table.loc["change"].sum()) == (0, pytest.approx(0))
    assert table.loc["scenario", "twin"] == pytest.approx(table.loc["scenario", "a"])
    gain = (result.predict(scenario, "logsum") - result.predict(which="logsum")).mean()
    found = result.consumer_surplus(scenario, "cost").estimate.iloc[0, 0]
    assert found == pytest.approx(gain / -result.params["cost"])
    with pytest.raises(ValueError, match="Pass base="):
        result.shares(rows.assign(case=rows.case + 1))


def test_a_survey_s_shares_allow_for_the_sampled_cases(rows):
    """With constants the base shares are the observed ones, and so are their errors."""
    result = fit("y ~ cost + x", rows, sampling_weights="w")
    chosen = rows[rows.y == 1]
    marks, weights = pd.get_dummies(chosen.alt, dtype=float), chosen.w / chosen.w.sum()
    expected = np.linalg.norm((marks - weights @ marks).mul(weights, axis=0), axis=0)
    table = result.shares(rows).se
    np.testing.assert_allclose(table.loc[["base", "scenario"]], [expected] * 2, rtol=5e-3)
    np.testing.assert_allclose(table.loc["change"], 0, atol=1e-8)


def test_willingness_to_pay(rows):
    result = fit("y ~ cost + x", rows)
    ratio = result.delta_method(lambda b: {"x": -b["x"] / b["cost"]})
    pd.testing.assert_frame_equal(result.willingness_to_pay("cost"), ratio)
    negated = fit("y ~ saving + x", rows.assign(saving=-rows.cost)).willingness_to_pay("saving")
    pd.testing.assert_frame_equal(negated, ratio, atol=1e-6)
    mixed = fit(MODELS["lognormal"][0], rows, **MODELS["lognormal"][1])
    b, (u, v) = mixed.params, np.random.default_rng(0).normal(size=(2, 10**6))
    x = b["x"] + b["sd.x"] * (b["corr.cost,x"] * u + np.sqrt(1 - b["corr.cost,x"] ** 2) * v)
    drawn = x / np.exp(b["cost"] + b["sd.cost"] * u)
    found = mixed.willingness_to_pay("cost").estimate
    np.testing.assert_allclose(found[["x", "sd.x"]], [drawn.mean(), drawn.std()], rtol=0.01)


def test_money_needs_one_rate(rows):
    dearer = times(rows, "cost", "a", 1.3)
    normal = fit("y ~ cost + x", rows, random={"cost": "normal"}, draws=16)
    for call, message in [
        (lambda: normal.consumer_surplus(dearer, "cost"), "no mean"),
        (lambda: normal.willingness_to_pay("cost"), "no mean"),
        (lambda: fit("y ~ np.log(cost)", rows).consumer_surplus(dearer, "cost"), "linear term"),
        (lambda: fit("y ~ cost + cost:z + x", rows).willingness_to_pay("cost"), "also in 'cost:z'"),
        (
            lambda: fit("y ~ cost:w", rows).consumer_surplus(rows.assign(w=9), "cost"),
            "changes what",
        ),
        (lambda: fit("y ~ I(x > 0)", rows).elasticities("x"), "no slope"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_margins_cover_every_alternative(result, rows):
    margins = result.get_margeff(variables="cost").margeff
    assert list(margins.index) == [f"cost[{alt}]" for alt in "abcd"]
    step = rows.assign(cost=rows.cost + 1e-6 * (rows.alt == "c"))
    np.testing.assert_allclose(
        margins.loc["cost[c]"], result.shares(step).estimate.loc["change"] / 1e-6, 1e-4
    )


def test_hausman_mcfadden(travel):
    def logit(rows, **options):
        return choice_glm(
            "choice ~ gc + ttme", rows, case="individual", alternative="mode", **options
        )

    full = logit(travel)
    ground = travel[travel["mode"] != "air"]
    part = logit(ground[ground.groupby("individual").choice.transform("sum") == 1])
    names = part.params.index
    gap = part.params - full.params[names]
    expected = gap @ np.linalg.solve(part.cov_params() - full.cov_params().loc[names, names], gap)
    assert full.hausman_mcfadden("air").iloc[0].tolist()[:2] == [pytest.approx(expected), 4]
    pd.testing.assert_frame_equal(
        full.hausman_mcfadden(), logit(travel, reference="air").hausman_mcfadden()
    )


def test_the_robust_hausman_test_holds_its_size(choices):
    pvalues = [
        fit("y ~ cost + x", choices(300, seed=seed))
        .hausman_mcfadden("b", method="robust")
        .pvalue.iloc[0]
        for seed in range(40)
    ]
    assert np.mean(pvalues) == pytest.approx(0.5, abs=0.12)
    assert np.mean(np.less(pvalues, 0.05)) < 0.12


@pytest.mark.parametrize(
    "options",
    [{}, {"nests": {"low": ["a", "b"]}}, {"random": {"x": "normal"}, "panel": "person"}],
    ids=str,
)
def test_stepwise(rows, options):
    rows = rows.assign(noise=np.random.default_rng(9).normal(size=len(rows)))
    found = stepwise(
        "y ~ 0 + cost + x + noise + w", rows, case="case", alternative="alt", **options
    )
    direct = fit("y ~ 0 + cost + x", rows, **options)
    assert (found.call(), found.llf) == (direct.call(), pytest.approx(direct.llf, abs=0.02))
