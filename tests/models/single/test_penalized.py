"""Penalized fits as users meet them. Their optimality is tested in tests/core/penalties."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import sparse
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm import AliasingWarning, CatGLM, catglm, choice_glm, compare, load
from catglm.core.penalties import freedom

LASSO = {"penalty": "lasso", "alpha": 0.02}
RIDGE = {"penalty": "ridge", "alpha": 0.1}


def test_more_columns_than_rows_dense_or_sparse():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2000)) * (rng.random((60, 2000)) < 0.3)
    y = np.digitize(5 * x[:, 0] + rng.logistic(size=60), [-1, 1])
    dense, thin = (
        CatGLM(y, columns, ratio="reference").fit(penalty="elasticnet", alpha=0.2)
        for columns in (x, sparse.csr_array(x))
    )
    assert len(dense.params) == 4002
    assert dense.params["x1[0]"] < 0 < (dense.params == 0).mean() - 0.9
    np.testing.assert_allclose(thin.params, dense.params, atol=1e-6)


def test_a_large_factor_is_its_indicators(data):
    options = {"ratio": "adjacent", "design": "local", "freq_weights": "w", **LASSO}
    factor = catglm("y ~ C(c) + x", data, **options)
    columns = pd.get_dummies(data.c, prefix="c", drop_first=True, dtype=float)
    spelled = catglm("y ~ .", columns.join(data[["x", "y", "w"]]), **options)
    np.testing.assert_allclose(factor.params, spelled.params, atol=1e-6)


def test_collinear_columns_share_a_ridge_and_go_when_it_does(data):
    fit = catglm("y ~ x + twin + one", data.assign(twin=data.x, one=1e9 + 0.1), **RIDGE)
    alone = catglm("y ~ x", data, penalty="ridge", alpha=0.05)
    np.testing.assert_allclose(fit.params[-3:], [alone.params["x"] / 2] * 2 + [0], atol=1e-7)
    assert fit.effective_df == pytest.approx(alone.effective_df)
    for source in (fit, pickle.loads(pickle.dumps(fit))):
        with pytest.warns(AliasingWarning, match="twin, one"):
            assert source.fit(penalty=None).llf == pytest.approx(catglm("y ~ x", data).llf)


def test_a_model_that_was_inspected_still_keeps_its_collinear_columns(data):
    model = CatGLM.from_formula("y ~ x + I(2 * x)", data)
    assert model.exog_names[-1] == "x"
    assert model.fit(**RIDGE).params.index[-1] == "I(2 * x)"


def test_the_multinomial_does_not_depend_on_its_reference(data):
    last, first = (
        catglm("y ~ x + z + g", data, ratio="reference", reference=label, **LASSO)
        for label in (3, 0)
    )
    np.testing.assert_allclose(first.predict(), last.predict(), atol=1e-7)


def test_units_signs_and_weights(data):
    fit = catglm("y ~ x + z", data.loc[data.index.repeat(data.w)], **LASSO)
    moved = catglm("y ~ x + z", data.assign(x=1e8 + 1e3 * data.x), freq_weights="w", **LASSO)
    np.testing.assert_allclose(moved.params[-2:] * [1e3, 1], fit.params[-2:], atol=1e-7)
    flipped = catglm("y ~ x + z", data, sign="minus", sampling_weights=1e3 * data.w, **LASSO)
    np.testing.assert_allclose(flipped.params * [1, 1, 1, -1, -1], fit.params, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"offset": "z", "sign": "minus"},
        {"thresholds": "equidistant", "ratio": "adjacent", "design": "local"},
        {"thresholds": "symmetric"},
        {"scale": "u + b"},
    ],
)
def test_optimality_with_other_parts(data, options):
    # The slopes are penalized at the mean scale, which is at 0 for centered columns.
    data = data.assign(u=data.z - data.z.mean(), b=(data.g == "b") - (data.g == "b").mean())
    fit = catglm("y ~ x + z", data, **LASSO, **options)
    table, params = fit.model.parameter_table, fit.params.to_numpy()
    bounds = 0.02 * np.array([data[name].std(ddof=0) if name else 0 for name in table.column])
    score = oracle.numerical_jacobian(fit.model.loglike, params) / len(data)
    expected = np.where(params == 0, score.clip(-bounds, bounds), bounds * np.sign(params))
    np.testing.assert_allclose(score, expected, atol=1e-7)
    assert fit.llf == pytest.approx(fit.model.loglike(params))


def test_dask_and_many_categories_agree_with_the_usual_route(data, monkeypatch):
    options = {"ratio": "reference", "freq_weights": "w", "penalty": "group_lasso", "alpha": 0.02}
    parts = catglm("y ~ x + z + g", dd.from_pandas(data, 2), **options)
    np.testing.assert_allclose(
        parts.params, catglm("y ~ x + z + g", data, **options).params, atol=1e-6
    )
    rows = data.assign(y=(data.x + data.c / 3).round(1))
    banded = catglm("y ~ x + z", rows, ratio="cumulative", **LASSO)
    monkeypatch.setattr("catglm.models.single.penalized_problem._FEW_EQUATIONS", 1000)
    np.testing.assert_allclose(
        catglm("y ~ x + z", rows, ratio="cumulative", **LASSO).params, banded.params, atol=1e-6
    )


def test_unpenalized_terms(data):
    fit = catglm("y ~ x + z + g + g:z", data, penalty="lasso", alpha=10, unpenalized=["z : g", "x"])
    assert set(fit.params[fit.params != 0].index[3:]) == {"x", "g[T.b]:z", "g[T.c]:z"}
    free = catglm("y ~ x + g + z", data, penalty="lasso", alpha=10, unpenalized=["x", "g"])
    plain = catglm("y ~ x + g", data).params
    np.testing.assert_allclose(free.params[plain.index], plain, atol=1e-7)
    with pytest.warns(AliasingWarning, match="twin"):
        catglm("y ~ x + twin + z", data.assign(twin=data.x), unpenalized=["x", "twin"], **LASSO)
    with pytest.raises(ValueError, match="unpenalized terms separate"):
        catglm("y ~ x + top", data.assign(top=data.y == 3), unpenalized="top", **LASSO)


def test_effective_df(data, monkeypatch):
    fit = catglm("y ~ x + z + g", data, ratio="adjacent", **RIDGE)
    information = fit.model.information(fit.params)
    ridge = np.diag(np.r_[0, 0, 0, 0.1 * len(data) * fit.model.exog.var(axis=0)])
    expected = np.trace(np.linalg.solve(information + ridge, information))
    assert fit.effective_df == pytest.approx(expected)
    assert fit.df_model == pytest.approx(expected - 3)
    lasso = catglm("y ~ x + z + g", data, penalty="lasso", alpha=0.05)
    assert lasso.effective_df == (lasso.params != 0).sum() < len(lasso.params)
    rng = np.random.default_rng(0)
    model = CatGLM(data.y, rng.normal(size=(len(data), 400)))
    exact = model.fit(**RIDGE).effective_df
    monkeypatch.setattr(freedom, "MOST_EXACT", 0)
    assert model.fit(**RIDGE).effective_df == pytest.approx(exact, rel=0.1)


def test_no_errors_or_tests_are_offered(data):
    fit = catglm("y ~ x + g", data, cov_type="cluster", cov_kwds={"groups": "c"}, **LASSO)
    assert fit.summary_frame().drop(columns="estimate").isna().all().all()
    text = " ".join(str(fit.summary()).split())
    assert "lasso, alpha 0.02" in text and "effective df" in text and "P>|" not in text
    for tool in (fit.anova, fit.parallel_test, fit.goodness_of_fit, lambda: fit.aic):
        with pytest.raises(ValueError, match="penal"):
            tool()


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving_and_the_call_keep_the_chosen_alpha(data, remove_data):
    fit = catglm("y ~ x + z + g", data, penalty="elasticnet", l1_ratio=0.7, unpenalized="z", cv=3)
    fit.save(file := io.BytesIO(), remove_data=remove_data)
    loaded = load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict())
    np.testing.assert_allclose(eval(loaded.call()).params, fit.params, atol=1e-7)


def test_tree_nodes_have_their_own_penalties(data):
    rows, tree = data.assign(twin=data.x), "(0, upper(1, 2, 3))"
    options = {"ratio": "cumulative", "penalty": "ridge"}
    fit = catglm("y ~ x + twin", rows, tree=tree, nodes={"root": {"alpha": 0.3}}, **options)
    upper = rows[rows.y != 0].assign(y=lambda own: own.y.astype(int))
    alone = catglm("y ~ x + twin", upper, **options)
    assert (fit.nodes["root"].alpha, fit.nodes["upper"].alpha) == (0.3, pytest.approx(alone.alpha))
    np.testing.assert_allclose(fit.nodes["upper"].params, alone.params, atol=1e-7)
    assert fit.effective_df == pytest.approx(alone.effective_df + fit.nodes["root"].effective_df)
    np.testing.assert_allclose(
        eval(fit.call(), {"catglm": catglm, "data": rows}).params, fit.params, atol=1e-7
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(rows), fit.predict())


def test_the_conditional_logit(travel):
    options = {"case": "individual", "alternative": "mode", **LASSO}
    formula = "choice ~ ttme + gc + invc + I(2 * gc) + hinc + psize"
    fit = choice_glm(formula, travel, **options)
    table = fit.model.parameter_table
    shared = (table.effect == "global").to_numpy()
    columns = travel.assign(**{"I(2 * gc)": 2 * travel.gc})[table.column[shared]]
    score = oracle.numerical_jacobian(fit.model.loglike, fit.params.to_numpy(), 1e-6)[shared] / 210
    pull, slopes = score / columns.std(ddof=0), fit.params[shared]
    np.testing.assert_allclose(
        pull, np.where(slopes == 0, pull.clip(-0.02, 0.02), 0.02 * np.sign(slopes)), atol=1e-7
    )
    other = choice_glm(formula, travel, reference="bus", **options)
    np.testing.assert_allclose(other.predict(), fit.predict(), atol=1e-7)


def test_a_choice_model_with_no_free_parameter(travel, capfd):
    options = {"case": "individual", "alternative": "mode", "penalty": "lasso", "alpha": 9}
    fit = choice_glm("choice ~ 0 + ttme + gc", travel, **options)
    assert (fit.llf, fit.effective_df) == (pytest.approx(-210 * np.log(4)), 0)
    assert capfd.readouterr() == ("", "")


def test_compare_prefers_a_penalty_to_noise(data):
    noise = np.random.default_rng(0).normal(size=(len(data), 60))
    rows = data[["y", "x"]].join(pd.DataFrame(noise).add_prefix("n"))
    fits = {
        "plain": catglm("y ~ .", rows),
        "lasso": catglm("y ~ .", rows, penalty="lasso", alpha=0.05),
    }
    table = compare(fits, criterion="cv")
    assert table.index.tolist() == ["lasso", "plain"]
    assert table.n_params["lasso"] == fits["lasso"].effective_df


def test_limits_of_alpha(data):
    plain = catglm("y ~ x + g", data)
    pd.testing.assert_series_equal(catglm("y ~ x + g", data, penalty="l1", alpha=0).bse, plain.bse)
    np.testing.assert_allclose(
        catglm("y ~ x + g", data, penalty="l2", alpha=1e-12).params, plain.params, atol=1e-7
    )
    assert catglm("y ~ 1", data, penalty="lasso").llf == pytest.approx(plain.llnull)
    with pytest.warns(ConvergenceWarning, match="Raise maxiter"):
        assert not catglm("y ~ x + g", data, maxiter=1, **RIDGE).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.1}, "alpha needs a penalty"),
        ({"penalty": "laso"}, "Did you mean 'lasso'"),
        ({"penalty": "lasso", "alpha": -1}, "0 or more"),
        ({"penalty": "lasso", "alpha": float("nan")}, "finite number"),
        ({"penalty": "lasso", "alpha": [0.1, 0.2]}, "penalty_path"),
        ({"penalty": "ridge", "l1_ratio": 0.5}, "Pass penalty='elasticnet'"),
        ({"penalty": "elasticnet", "l1_ratio": 2}, "from 0 to 1"),
        ({"penalty": "lasso", "cv": 1}, "cv must be a whole number"),
        ({"penalty": "lasso", "seed": "a"}, "seed"),
        ({"unpenalized": "xx", **LASSO}, "Did you mean 'x'"),
        ({"penalty": "parallel"}, "Pass design='local'"),
        ({"cdf": "student", **LASSO}, "Fix the df"),
        ({"design": "local", "scale": "z", **LASSO}, "Make the local terms global"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        catglm("y ~ x + g", data, **options)
