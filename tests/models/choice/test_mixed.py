import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from catglm import choice_glm, lr_test

RANDOM = {"cost": "-lognormal", "x": "normal"}


def fit(formula, data, **options):
    return choice_glm(formula, data, case="case", alternative="alt", **options)


@pytest.fixture(scope="module")
def panel(choices):
    rows = choices(360, tasks=6, spread=1.0)
    return rows[rows.case % 17 > 0].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def correlated(panel):
    return fit("y ~ 0 + cost + x", panel, random=RANDOM, correlated=True, panel="person")


def quadrature(rows, b):
    """Return the weights of a fine grid, both coefficients on it, and each row's logit there."""
    axis = np.linspace(-5.25, 5.25, 29)
    u, v = (values.ravel() for values in np.meshgrid(axis, axis))
    weights = np.exp(-(u**2 + v**2) / 2)
    cost, x = -np.exp(b[0] + b[2] * u), b[1] + b[3] * (b[4] * u + np.sqrt(1 - b[4] ** 2) * v)
    odds = pd.DataFrame(np.exp(np.outer(rows.cost, cost) + np.outer(rows.x, x)), rows.index)
    return (
        weights / weights.sum(),
        np.array([cost, x]),
        odds / odds.groupby(rows.case).transform("sum"),
    )


def test_the_integrals_agree_with_quadrature(panel, correlated):
    assert list(correlated.params.index) == ["cost", "x", "sd.cost", "sd.x", "corr.cost,x"]
    weights, coefficients, logits = quadrature(panel, correlated.params.to_numpy())
    joint = logits[panel.y == 1].groupby(panel.person).prod() * weights
    assert correlated.llf == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=0.03)
    found = correlated.predict(long=True)[list(zip(panel.case, panel.alt))]
    np.testing.assert_allclose(found, logits @ weights, atol=2e-3)
    posterior = joint.div(joint.sum(axis=1), axis=0).to_numpy()
    means = posterior @ coefficients.T
    expected = np.hstack([means, np.sqrt(posterior @ coefficients.T**2 - means**2)])
    np.testing.assert_allclose(correlated.conditional_means().sort_index(), expected, atol=0.02)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ cost + x + z", {"freq_weights": "w"}),
        ("y ~ 0 + cost + x", {"panel": "person", "correlated": True, "sampling_weights": "w"}),
        ("rank ~ cost + x", {"ranked": True, "offset": "x"}),
        (
            "y ~ cost",
            {"panel": "person", "random": {"Intercept[a]": "normal"}, "freq_weights": "w"},
        ),
    ],
)
def test_derivatives(panel, check_derivatives, formula, options):
    result = fit(formula, panel, **{"random": RANDOM, "draws": 32, **options})
    assert result.model.loglike(result.params) == pytest.approx(result.llf)
    check_derivatives(result.model, 0.9 * result.params + 0.02)


def test_no_spread_gives_the_conditional_logit(panel, correlated):
    plain = fit("y ~ 0 + cost + x", panel)
    at = [np.log(-plain.params["cost"]), plain.params["x"], 0, 0, 0]
    assert correlated.model.loglike(at) == pytest.approx(plain.llf, abs=1e-9)
    for which in ("prob", "logsum", "linear"):
        np.testing.assert_allclose(
            correlated.model.predict(at, which=which), plain.predict(which=which)
        )


def test_data_without_spread_end_at_the_limit(choices):
    rows = choices(300, tasks=5, seed=3)
    result = fit("y ~ cost + x", rows, random={"x": "normal"}, panel="person")
    plain = fit("y ~ cost + x", rows)
    assert (result.params["sd.x"], result.converged) == (0, True)
    assert result.llf == pytest.approx(plain.llf, abs=1e-4)
    np.testing.assert_allclose(result.bse.drop("sd.x"), plain.bse, rtol=1e-3)


def test_draws_are_seeded_and_enough(panel, correlated):
    options = {"random": RANDOM, "correlated": True, "panel": "person"}
    in_order = fit("y ~ 0 + cost + x", panel.sort_index(), **options)
    np.testing.assert_allclose(in_order.params, correlated.params, atol=1e-6)
    other = fit("y ~ 0 + cost + x", panel, seed=1, **options)
    assert 0 < ((other.params - correlated.params) / correlated.bse).abs().max() < 0.05
    rescaled = fit(
        "y ~ 0 + cost + I(1e6 * x)",
        panel,
        **options | {"random": {"cost": "-lognormal", "I(1e6*x)": "normal"}},
    )
    assert rescaled.llf == pytest.approx(correlated.llf, abs=1e-5)


def test_the_sandwich_sums_over_people(panel, correlated, jacobian):
    def by_person(b):
        weights, _, logits = quadrature(panel, b)
        return np.log(logits[panel.y == 1].groupby(panel.person).prod() @ weights).to_numpy()

    influence = jacobian(by_person, correlated.params) @ correlated.cov_params().to_numpy()
    expected = np.linalg.norm(influence, axis=0)
    np.testing.assert_allclose(correlated.fit(cov_type="HC0").bse, expected, rtol=0.02)
    with pytest.raises(ValueError, match="[Cc]luster"):
        correlated.clustered("case")


def test_a_frequency_weight_repeats_a_choice_within_its_person(panel):
    options = {"random": {"x": "normal"}, "panel": "person", "draws": 128}
    weighted = fit("y ~ cost + x", panel, freq_weights=1 + panel.case % 2, **options)
    again = panel[panel.case % 2 == 1].assign(case=lambda d: -d.case)
    repeated = fit("y ~ cost + x", pd.concat([panel, again]), **options)
    pd.testing.assert_frame_equal(weighted.summary_frame(), repeated.summary_frame(), atol=1e-3)


def test_tests_and_saving(panel, correlated):
    plain = fit("y ~ 0 + cost + x", panel)
    one = fit("y ~ 0 + cost + x", panel, random={"x": "normal"}, panel="person")
    test = lr_test(plain, one, correlated)
    assert (test.table.df.tolist()[1:], test.statistic) == ([1, 2], 2 * (correlated.llf - one.llf))
    with pytest.raises(ValueError, match="not nested"):
        lr_test(fit("y ~ 0 + cost + x", panel, random={"x": "normal"}), correlated)
    assert one.anova().df.to_dict() == {"cost": 1, "x": 2}
    assert one.anova().statistic["x"] == pytest.approx(
        2 * (one.llf - fit("y ~ 0 + cost", panel).llf)
    )
    assert correlated.anova("wald").pvalue.isna().to_dict() == {"cost": True, "x": False}
    loaded = pickle.loads(pickle.dumps(correlated))
    assert str(loaded.summary()) == str(correlated.summary())
    assert loaded.model.loglike(loaded.params) == pytest.approx(correlated.llf, abs=1e-9)
    pd.testing.assert_frame_equal(loaded.predict(panel), correlated.predict())


def test_simulated_choices_share_their_person_s_tastes(panel, correlated):
    drawn = correlated.simulate(seed=1)[0].astype(str)
    again = panel.assign(y=panel.alt == panel.case.map(drawn))
    refit = fit("y ~ 0 + cost + x", again, random=RANDOM, panel="person", draws=64)
    assert refit.params["sd.x"] > 4 * refit.bse["sd.x"]


def test_memory_does_not_grow_with_cases_times_draws(choices):
    def peak(n):
        rows = choices(n, spread=1.0)
        tracemalloc.start()
        fit("y ~ 0 + cost + x", rows, random={"x": "normal"}, draws=1024)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    with threadpool_limits(1):  # With threads, the peak depends on how their blocks overlap.
        _, few, many = map(peak, (20, 200, 800))
    assert many - few < 600 * 1024  # Less than a byte for each further case and draw.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random": {"cots": "normal"}}, "Did you mean 'cost'"),
        ({"random": {"x": "n"}}, "Unknown distribution 'n'"),
        ({"random": {"cost": "lognormal"}}, "clearly negative .* Pass '-lognormal'"),
        ({"random": ["x"]}, "must be a dict"),
        ({"draws": 1}, "draws must be a whole number"),
        ({"panel": "alt"}, "alt must be constant within a case"),
        ({"panel": "person", "sampling_weights": "case"}, "constant within person"),
        ({"scale": "z"}, "no scale terms"),
        ({"penalty": "lasso", "alpha": 0.1}, "takes no penalty"),
    ],
)
def test_errors(panel, options, message):
    with pytest.raises(ValueError, match=message):
        fit("y ~ cost + x", panel, **{"random": {"x": "normal"}, **options})
