"""The tools that follow a fit, on fits with random effects."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime

import catglm as package
from catglm import catglm, lr_test

NODES, WEIGHTS = special.roots_hermitenorm(60)
WEIGHTS /= WEIGHTS.sum()


def cumulative(eta):
    return np.diff(special.expit(eta), prepend=0, append=1)


def test_fitted_groups_are_conditioned_on_and_others_averaged_over(rows, slopes):
    first, second, arm, slope, sd, slope_sd, corr = slopes.params
    new = pd.DataFrame({"x": 1.5, "arm": "placebo", "g": [7, 999, np.nan]})
    eta = np.array([first, second]) + arm + 1.5 * slope
    modes = slopes.random_effects["estimate"]["g"]
    given = cumulative(eta + modes["Intercept", 7] + 1.5 * modes["x", 7])
    spread = np.sqrt(sd**2 + 3 * corr * sd * slope_sd + (1.5 * slope_sd) ** 2)
    averaged = WEIGHTS @ cumulative(eta + spread * NODES[:, None])
    for options, expected in [
        ({}, [given, averaged, averaged]),
        ({"effects": "population"}, [averaged] * 3),
        ({"effects": "zero"}, [cumulative(eta)] * 3),
    ]:
        np.testing.assert_allclose(slopes.predict(new, **options), expected, atol=1e-7)
    np.testing.assert_allclose(slopes.predict(new.drop(columns="g")), [averaged] * 3, atol=1e-7)
    pd.testing.assert_frame_equal(slopes.predict(), slopes.predict(rows))
    with pytest.raises(ValueError, match="Unknown effects 'mean'"):
        slopes.predict(new, effects="mean")


def test_a_new_group_in_a_fitted_school_keeps_the_schools_effect(rows):
    fit = catglm("y ~ (1 | school/g)", rows)
    eta = fit.params.to_numpy()[:2] + fit.random_effects["estimate"]["school", "Intercept", 4]
    expected = WEIGHTS @ cumulative(eta + fit.params.iloc[3] * NODES[:, None])
    np.testing.assert_allclose(fit.predict({"school": 4, "g": 0}).iloc[0], expected, atol=1e-7)


@pytest.mark.parametrize("categories", [3, 4])
def test_local_effects_are_averaged_over_jointly(grouped, categories):
    rows = grouped(categories=categories, sd=1.5)
    fit = catglm("y ~ (1 | g)", rows, ratio="reference", quadrature=3)
    q = categories - 1
    alpha, sd, corr = np.split(fit.params.to_numpy(), [q, 2 * q])
    correlations = np.eye(q)
    correlations[np.triu_indices(q, 1)] = correlations.T[np.triu_indices(q, 1)] = corr
    normal = stats.qmc.MultivariateNormalQMC(alpha, correlations * np.outer(sd, sd), rng=1)
    expected = np.exp(oracle.log_probabilities("reference", "logistic", normal.random(2**16)))
    np.testing.assert_allclose(fit.predict({"g": -1}).iloc[0], expected.mean(axis=0), atol=3e-4)


@pytest.mark.parametrize(
    ("terms", "categories", "options"),
    [
        ("(1 + x | g)", 3, {"scale": "z", "sign": "minus"}),
        ("local(1 | g) + (0 + x | g)", 3, {"ratio": "adjacent", "quadrature": 3}),
        ("(1 | g)", 15, {"ratio": "sequential"}),
        ("(1 | g)", 3, {"cdf": "student"}),
    ],
)
def test_errors_of_population_averages_are_the_delta_methods(grouped, terms, categories, options):
    rows = grouped(slope=0.8, categories=categories)
    fit, new = catglm(f"y ~ x + {terms}", rows, **options), rows.head(3).drop(columns="g")
    gradient = approx_fprime(
        fit.params.to_numpy(), lambda p: np.ravel(fit.model.predict(p, new)), centered=True
    )
    errors = np.sqrt(np.diag(gradient @ fit.cov_params().to_numpy() @ gradient.T))
    np.testing.assert_allclose(np.ravel(fit.get_prediction(new).se), errors, rtol=1e-4)


def test_errors_for_a_fitted_group_allow_for_its_effect(grouped):
    rows = grouped(90, 18, sd=1.5, categories=2, seed=4)
    fit = catglm("y ~ x + (1 | school/g)", rows)
    z = np.hstack([pd.get_dummies(rows.school), pd.get_dummies(rows.g)]).astype(float)
    side = np.where(rows.y == 0, 1, -1)

    def at_modes(params):
        fixed, loaded = (
            params[0] + params[1] * rows.x.to_numpy(),
            z * np.repeat(params[2:], [6, 18]),
        )
        mode = optimize.root(
            lambda u: side * special.expit(-side * (fixed + loaded @ u)) @ loaded - u,
            np.zeros(24),
            tol=1e-13,
        ).x
        return fixed + loaded @ mode, loaded

    eta, loaded = at_modes(fit.params.to_numpy())
    own = np.linalg.inv(np.eye(24) + loaded.T * stats.logistic.pdf(eta) @ loaded)
    slopes = approx_fprime(fit.params.to_numpy(), lambda p: at_modes(p)[0], 1e-4, centered=True)
    variances = loaded @ own @ loaded.T + slopes @ fit.cov_params().to_numpy() @ slopes.T
    prediction = fit.get_prediction(which="linear")
    assert fit.bse.notna().all()
    np.testing.assert_allclose(np.ravel(prediction.predicted), eta, atol=1e-6)
    np.testing.assert_allclose(np.ravel(prediction.se), np.sqrt(np.diag(variances)), rtol=1e-4)


def test_margins_and_standardized_are_population_averages(rows, slopes):
    def mean(**changes):
        return slopes.predict(rows.assign(**changes), effects="population").mean().to_numpy()

    slope = (mean(x=rows.x + 1e-4) - mean(x=rows.x - 1e-4)) / 2e-4
    np.testing.assert_allclose(
        np.ravel(slopes.get_margeff(variables="x").estimate), slope, atol=1e-6
    )
    expected = [mean(arm="drug"), mean(arm="placebo")]
    np.testing.assert_allclose(slopes.standardized("arm").means.estimate, expected, atol=1e-7)
    assert slopes.odds_ratios()["meaning"].str.endswith("within a group").all()


def test_term_tests_keep_the_random_terms(rows, intercepts):
    def statistic(terms, **options):
        return 2 * abs(catglm(f"y ~ {terms} + (1 | g)", rows, **options).llf - intercepts.llf)

    for table, expected in [
        (intercepts.anova(), statistic("arm")),
        (intercepts.parallel_test(), statistic("local(x) + arm")),
        (intercepts.scale_test(), statistic("x + arm", scale="x")),
    ]:
        assert table["statistic"]["x"] == pytest.approx(expected, abs=5e-3)
    assert intercepts.llr == pytest.approx(statistic("1"), abs=5e-3)
    assert intercepts.df_model == 2


@pytest.mark.parametrize("name", ["x", "sd.g:x", "corr.g:Intercept,x"])
def test_profile_limits_lose_the_critical_amount(rows, name):
    fit = catglm("y ~ x + (1 + x | g)", rows, quadrature=3)
    at, best = fit.params.index.get_loc(name), fit.params.to_numpy()
    limit = fit.conf_int(0.05, "profile", name).iloc[0, 1]

    def depth(others):
        params = np.insert(others, at, limit)
        return -fit.model.loglike(params), -np.delete(fit.model.score(params), at)

    bounds = np.delete([(-3, 0), (0.1, 3), (-3, 3), (0.1, 3), (0.1, 3), (-0.9, 0.9)], at, axis=0)
    found = optimize.minimize(depth, np.delete(best, at), jac=True, bounds=bounds)
    assert 2 * (fit.llf + found.fun) == pytest.approx(stats.chi2.isf(0.05, 1), abs=5e-3)


def test_lr_test_of_a_variance_uses_the_mixture(intercepts, slopes):
    test = lr_test(intercepts, slopes)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean())


def test_a_crossed_fit_is_tested_against_the_same_approximation(rows):
    crossed, one = catglm("y ~ x + (1 | g) + (1 | item)", rows), catglm("y ~ x + (1 | g)", rows)
    laplace = catglm("y ~ x + (1 | g)", rows, quadrature=1)
    assert one.llf - laplace.llf > 0.3
    assert lr_test(one, crossed).statistic == pytest.approx(
        2 * (crossed.llf - laplace.llf), abs=1e-5
    )


def test_the_sandwich_sums_scores_by_group(rows, intercepts):
    def group_loglikes(params):
        return np.bincount(rows.g, intercepts.model.loglikeobs(params))

    scores = approx_fprime(intercepts.params.to_numpy(), group_loglikes, centered=True)
    errors = np.linalg.norm(scores @ intercepts.cov_params().to_numpy(), axis=0)
    np.testing.assert_allclose(intercepts.fit(cov_type="HC0").bse, errors, rtol=1e-3)
    with pytest.raises(ValueError, match="different clusters"):
        intercepts.clustered(rows.item)


def test_the_bootstrap_resamples_groups(intercepts):
    # Resampled rows would give arm, which is constant within a group, half this error.
    ratio = intercepts.bootstrap(30, seed=0).bse / intercepts.bse
    assert ratio.between(0.7, 1.4).all()


def test_simulated_rows_share_new_effects(rows, intercepts):
    draws = intercepts.simulate(draws=200, seed=0).astype(int)
    means = draws.groupby(rows.g).mean()
    assert means.var(axis=1).mean() > 2 * draws.var(axis=1).mean() / 8
    expected = intercepts.predict(effects="population").mean() @ np.arange(3)
    assert draws.mean(axis=None) == pytest.approx(expected, abs=0.02)


def test_intraclass_correlation(rows, slopes):
    fit = catglm("y ~ x + (1 | school/g)", rows)
    variances = fit.params.to_numpy()[3:] ** 2
    table = fit.intraclass_correlation()
    np.testing.assert_allclose(
        table["estimate"], variances.cumsum() / (variances.sum() + np.pi**2 / 3)
    )
    assert (table["lower"] > 0).all() and (table["upper"] < 1).all()
    text = str(fit.summary())
    assert "Intraclass correlation" in text and "45, with 8 observations each" in text
    assert "Intraclass" not in str(slopes.summary())
    with pytest.raises(ValueError, match="random slopes"):
        slopes.intraclass_correlation()


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving(rows, tmp_path, remove_data):
    rows = rows.assign(school="s" + rows.school.astype(str))
    fit = catglm("y ~ x + (1 | school) + (1 + center(x) | school:g)", rows, quadrature=3)
    new = rows.head(4).assign(g=[rows.g[0], -1, np.nan, rows.g[3]])
    fit.save(tmp_path / "fit.catglm", remove_data=remove_data)
    for loaded in (package.load(tmp_path / "fit.catglm"), pickle.loads(pickle.dumps(fit))):
        assert str(loaded.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(loaded.random_effects, fit.random_effects)
        pd.testing.assert_frame_equal(loaded.get_prediction(new).se, fit.get_prediction(new).se)


def test_each_node_of_a_tree_has_its_own_effects(grouped):
    rows = grouped(600, 30, categories=4)
    nodes = {"low": {"formula": "x"}}
    fit = catglm("y ~ x + (1 | g)", rows, tree="(low(0, 1), high(2, 3))", nodes=nodes, quadrature=7)
    upper = rows.y.astype(int) > 1
    root = catglm("upper ~ x + (1 | g)", rows.assign(upper=upper), quadrature=7)
    high = catglm("top ~ x + (1 | g)", rows[upper].assign(top=rows.y == 3), quadrature=7)
    assert fit.llf == pytest.approx(root.llf + high.llf + fit.nodes["low"].llf)
    assert fit.random_effects.index.unique("factor").tolist() == ["root.g", "high.g"]
    for effects in ("fitted", "population"):
        product = (root.predict(rows, effects=effects) * high.predict(rows, effects=effects))[True]
        np.testing.assert_allclose(fit.predict(effects=effects)[3], product, atol=1e-5)
    assert lr_test(catglm("y ~ x", rows, tree="(low(0, 1), high(2, 3))"), fit).df == 2
