import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

from catglm import catglm, compare, penalty_path
from catglm.inference.protocol import fit_of
from catglm.models.single.folds import Folds

FORMULA = "y ~ x + z + g"


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "elasticnet", "group_lasso", "parallel"])
def test_each_row_is_the_single_fit(data, penalty):
    options = {"ratio": "reference", "penalty": penalty}
    path = penalty_path(FORMULA, data, [0.001, 0.1, 0.02], **options)
    assert path.alphas.tolist() == [0.1, 0.02, 0.001]
    assert path.cv is None and path.alpha_min is None
    for alpha in path.alphas:
        fit = catglm(FORMULA, data, alpha=alpha, **options)
        np.testing.assert_allclose(path.params.loc[alpha], fit.params, atol=1e-6)
        assert path.llf[alpha] == pytest.approx(fit.llf, abs=1e-6)
        assert path.effective_df[alpha] == pytest.approx(fit.effective_df, abs=1e-4)


@pytest.mark.parametrize("penalty", ["lasso", "elasticnet", "group_lasso", "parallel"])
def test_the_default_path_starts_where_the_first_slope_enters(data, penalty):
    options = {"penalty": penalty, "unpenalized": "z", "ratio": "sequential", "design": "local"}
    path = penalty_path(FORMULA, data, n_alphas=5, cv=0, **options)
    assert path.n_nonzero.iloc[0] == 0
    assert penalty_path(FORMULA, data, 0.999 * path.alphas[0], **options).n_nonzero.item() > 0


def test_a_long_wide_path_is_optimal_throughout():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 3000)) + rng.normal(size=(150, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = (x[:, :5] * 2 + rng.gumbel(size=(150, 5))).argmax(axis=1)
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    path = penalty_path("y ~ .", rows, ratio="reference", n_alphas=40, cv=0)
    for alpha, params in path.params.iterrows():
        table = np.pad(params.to_numpy().reshape(-1, 4), ((0, 0), (0, 1)))
        fitted = special.softmax(table[0] + x @ table[1:], axis=1)
        score = x.T @ (np.eye(5)[y] - fitted) / 150
        slopes = table[1:] - np.median(table[1:], axis=1, keepdims=True)
        expected = np.where(slopes == 0, score.clip(-alpha, alpha), alpha * np.sign(slopes))
        assert np.abs(score - expected).max() < 0.01 * alpha


def test_the_data_choose_among_absent_global_and_local():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["noise", "shift", "spread"])
    latent = rows["shift"] + rng.logistic(size=3000) * np.exp(rows.spread / 3)
    rows["y"] = pd.Categorical(np.digitize(latent, [-1.5, 0, 1.5]), ordered=True)
    path = penalty_path("y ~ .", rows, penalty="parallel", design="local", n_alphas=20)
    assert path.terms.iloc[0].tolist() == ["absent"] * 3
    assert path.terms.loc[path.alpha_1se].tolist() == ["absent", "global", "local"]


def test_cross_validation_by_hand(data):
    rows = data.assign(fold=data.c % 3)
    path = penalty_path(FORMULA, rows, [0.2, 0.06, 0.01], cv=3, groups="fold")
    parts = [(rows[rows.fold != k], rows[rows.fold == k]) for k in range(3)]
    sizes = [len(test) for _, test in parts]
    for alpha in path.alphas:
        scores = [
            catglm(FORMULA, train, penalty="lasso", alpha=alpha).prediction_scores(test).log_score
            for train, test in parts
        ]
        variance = np.cov(scores, fweights=sizes, ddof=0) / 2
        expected = np.average(scores, weights=sizes), np.sqrt(variance)
        np.testing.assert_allclose(path.cv.loc[alpha], expected, atol=2e-5)
    assert path.alpha_min == path.cv.score.idxmin()
    within = path.cv.score <= path.cv.loc[path.alpha_min].sum()
    assert path.alpha_1se == path.alphas[within].max()


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_a_fit_without_alpha_takes_the_paths_choice(data, rule):
    path = penalty_path(FORMULA, data, seed=3)
    fit = catglm(FORMULA, data, penalty="lasso", alpha_rule=rule, seed=3)
    assert fit.alpha == getattr(path, f"alpha_{rule}") == path.fit(rule).alpha
    assert f"{fit.alpha:.4g}" in next(line for line in repr(path).splitlines() if rule in line)


def test_a_path_pickles(data):
    path = penalty_path(FORMULA, data, [0.1, 0.01], cv=3)
    again = pickle.loads(pickle.dumps(path))
    pd.testing.assert_series_equal(again.effective_df, path.effective_df)
    pd.testing.assert_series_equal(again.fit().params, path.fit().params)


def test_folds_follow_the_seed(data):
    first, again, other = (penalty_path(FORMULA, data, 0.01, cv=4, seed=s).cv for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_a_lone_category_stays_in_training(data):
    rows = data.assign(y=np.where(data.index == 7, "lone", data.y.astype(str)))
    fit = fit_of(catglm("y ~ x", rows, penalty="ridge"))
    held = Folds.of(fit.sample, [fit.specification], 5, 0).held_out.sum(axis=0)
    np.testing.assert_array_equal(held, data.index != 7)


def test_a_continuous_response(data):
    rows = data[:80].assign(y=lambda own: own.x + np.random.default_rng(1).logistic(size=80) / 3)
    path = penalty_path("y ~ x + z", rows, [1.0, 0.01], ratio="cumulative", cv=3)
    assert path.alpha_min == 0.01
    assert compare([path.fit()], criterion="cv", folds=3).cv.item() == pytest.approx(
        path.cv.score.min(), abs=1e-3
    )


def test_a_tree_has_one_path(data):
    options = {"tree": "(0, upper(1, 2, 3))", "ratio": "cumulative"}
    path = penalty_path(FORMULA, data, [0.1, 0.01], cv=3, **options)
    fit = catglm(FORMULA, data, penalty="lasso", alpha=0.01, **options)
    pd.testing.assert_series_equal(path.params.loc[0.01], fit.params, check_names=False, atol=1e-6)
    assert path.cv.score[0.01] == pytest.approx(
        compare([fit], criterion="cv", folds=3).cv.item(), abs=1e-4
    )
    assert path.terms.loc[0.01, "upper.x"] == "global"


def test_alpha_0_is_the_plain_fit_if_there_is_one(data):
    path = penalty_path(FORMULA, data, [0.1, 0])
    np.testing.assert_allclose(path.params.loc[0], catglm(FORMULA, data).params, atol=1e-6)
    with pytest.raises(ValueError, match="only positive alphas"):
        penalty_path("y ~ x + I(2 * x)", data, [0.1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": [0.1, -1]}, "0 or more"),
        ({"alphas": []}, "finite numbers"),
        ({"alphas": 20}, "pass n_alphas"),
        ({"alpha": 0.1}, "takes alphas"),
        ({"penalty": "jeffreys"}, "one of the penalties"),
        ({"groups": np.zeros(300)}, "too few rows or clusters"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        penalty_path(FORMULA, data, **options)
