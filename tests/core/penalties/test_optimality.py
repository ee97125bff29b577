"""Every penalized fit must meet the optimality conditions of its stated objective."""

from functools import partial

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from catglm import CatGLM, catglm
from catglm.core.penalties import stepper

pytestmark = pytest.mark.filterwarnings("ignore::catglm.BoundaryWarning")

TERMS = {"a": ["a"], "b": ["b"], "twin": ["twin"], "g": ["g[T.v]", "g[T.w]"]}


def rows(n, n_categories, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    g = rng.permutation(np.resize(["u", "v", "w"], n))
    latent = a + (g == "v") + rng.logistic(size=n) * np.exp(b / 2)
    y = latent.argsort().argsort() * n_categories // n
    weights = rng.integers(1, 4, n)
    return pd.DataFrame({"y": y, "a": a, "b": 50 + 20 * b, "twin": -2 * a, "g": g, "w": weights})


def slack(gradient, value, kink, ridge):
    """Return the distance from 0 to the subdifferential of loss + kink |v| + ridge |v|^2 / 2."""
    if (length := np.linalg.norm(value)) < 1e-12:
        return max(np.linalg.norm(gradient) - kink, 0.0)
    return np.linalg.norm(gradient + (kink / length + ridge) * value)


def symmetric_slopes(differences, kink, ridge, by_term):
    """Return the J columns with these differences that the penalty charges least for."""
    slopes = np.column_stack([differences, np.zeros(len(differences))])
    if by_term:
        return slopes - slopes.mean(axis=1, keepdims=True)

    def cheapest(row):
        def cost(shift):
            return kink * np.abs(row - shift).sum() + ridge * ((row - shift) ** 2).sum() / 2

        count = len(row)
        smooth = row.mean() + kink / (ridge or np.inf) * np.arange(-count, count + 1) / count
        return row - min([*row, *smooth], key=cost)

    return np.array([cheapest(row) for row in slopes])


def worst_violation(data, formula, ratio, cdf, penalty, alpha, l1_ratio, standardize, free):
    penalty = "group_lasso" if penalty == "parallel" and "local" not in formula else penalty
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "standardize": standardize}
    fit = catglm(
        formula,
        data,
        ratio=ratio,
        cdf=cdf,
        freq_weights="w",
        penalty=penalty,
        unpenalized=free,
        **options,
    )
    assert fit.converged, fit.mle_retvals
    x = data.assign(**{f"g[T.{level}]": data.g == level for level in "vw"})
    table, params, q = fit.model.parameter_table, fit.params.to_numpy(), data.y.max()
    kinds = [table.column[table.effect == effect].unique() for effect in ("global", "local")]
    z = oracle.dense_design(q, *(x[names].to_numpy(float) for names in kinds))

    def loss(at):
        own = oracle.log_probabilities(ratio, cdf, z @ at)[np.arange(len(data)), data.y]
        return -np.average(own, weights=data.w)

    assert fit.llf == pytest.approx(-loss(params) * data.w.sum(), abs=1e-6)
    gaps = np.diff(z, axis=1).reshape(-1, len(params))
    if ratio == "cumulative" and q > 1:
        assert (gaps @ params).min() > -1e-8
        if (gaps @ params).min() < 1e-6:
            return None
    gradient = oracle.numerical_jacobian(loss, params, 1e-8)
    kink, ridge, by_term = alpha * l1_ratio, alpha * (1 - l1_ratio), penalty != "elasticnet"
    found = [np.abs(gradient[table.effect == "intercept"]).max()]
    for term, names in TERMS.items():
        at = np.array([np.flatnonzero(table.column == name) for name in names])
        spread = np.sqrt([[np.cov(x[name], fweights=data.w, ddof=0)] for name in names])
        spread = spread if standardize else 1.0
        slopes, pull, (count, width) = params[at] * spread, gradient[at] / spread, at.shape
        if term in free:
            found.append(np.abs(pull).max())
        elif penalty == "parallel" and width > 1:
            mean = slopes.mean(axis=1, keepdims=True)
            found.append(slack(pull.sum(axis=1), mean[:, 0], kink * count**0.5, ridge))
            across = pull - pull.mean(axis=1, keepdims=True)
            found.append(slack(across, slopes - mean, kink * (count * (width - 1)) ** 0.5, ridge))
        else:
            if (ratio, cdf) == ("reference", "logistic") and width > 1:
                slopes = symmetric_slopes(slopes, kink, ridge, by_term)
                pull = np.column_stack([pull, -pull.sum(axis=1)])
            if by_term:
                found.append(slack(pull, slopes, kink * at.size**0.5, ridge))
            else:
                found += [slack(g, b, kink, ridge) for g, b in zip(pull.flat, slopes.flat)]
    return max(found)


PROBLEMS = {
    "ratio": st.sampled_from(oracle.RATIOS),
    "cdf": st.sampled_from(oracle.CDFS),
    "formula": st.sampled_from(
        [
            "y ~ global(a + b + twin + g)",
            "y ~ local(a + b + twin + g)",
            "y ~ global(a + g) + local(b + twin)",
        ]
    ),
    "penalty": st.sampled_from(["elasticnet", "elasticnet", "group_lasso", "parallel"]),
    "alpha": st.sampled_from([0.003, 0.03, 0.15]),
    "l1_ratio": st.sampled_from([1.0, 1.0, 0.5, 0.0]),
    "standardize": st.booleans(),
    "free": st.sampled_from([[], [], ["b"]]),
}


@given(size=st.integers(2, 5), seed=st.integers(0, 999), **PROBLEMS)
def test_optimality_conditions(size, seed, **problem):
    assert (worst_violation(rows(90, size, seed), **problem) or 0.0) < 2e-5


@pytest.mark.parametrize("penalty", ["elasticnet", "group_lasso", "parallel"])
@pytest.mark.parametrize("ratio", oracle.RATIOS)
def test_the_diagonal_metric_of_very_large_fits(monkeypatch, ratio, penalty):
    monkeypatch.setattr(stepper, "MOST_FACTORED", 0)
    formula = "y ~ a + b + twin + g" if ratio == "cumulative" else "y ~ local(a + b + twin + g)"
    problem = (formula, ratio, "logistic", penalty, 0.02, 0.9, True, [])
    assert worst_violation(rows(200, 4, 0), *problem) < 2e-5


def test_a_rough_stage_never_leaves_the_feasible_region():
    options = {"cdf": "student(3)", "penalty": "lasso", "alpha": 1e-4, "standardize": False}
    formula, data = "y ~ global(a + g) + local(b + twin)", rows(200, 3, 914)
    fit = catglm(formula, data, ratio="cumulative", freq_weights="w", **options)
    assert fit.converged and fit.llf == pytest.approx(fit.model.loglike(fit.params))


@pytest.mark.parametrize("l1_ratio", [0.0, 0.2])
def test_many_correlated_columns_take_few_steps(monkeypatch, l1_ratio):
    monkeypatch.setattr(stepper, "MOST_FACTORED", 0)
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.normal(size=(80, 400)), axis=1)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = np.digitize(x[:, 100] - x[:, 300] + rng.logistic(size=80) / 3, [-0.5, 0.5])
    fit = CatGLM(y, x, ratio="adjacent").fit(penalty="elasticnet", alpha=0.05, l1_ratio=l1_ratio)
    slopes, kink = fit.params.to_numpy()[2:], 0.05 * l1_ratio
    z = oracle.dense_design(2, x, x[:, :0])
    loglike = partial(oracle.loglike, "adjacent", "logistic", z, y)
    pull = oracle.numerical_jacobian(loglike, fit.params.to_numpy())[2:] / 80
    pull -= (0.05 - kink) * slopes
    expected = np.where(slopes == 0, pull.clip(-kink, kink), kink * np.sign(slopes))
    np.testing.assert_allclose(pull, expected, atol=1e-6)
    assert fit.mle_retvals["iterations"] < 100


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_touching_curves_against_a_constrained_optimizer(seed):
    data, alpha = rows(40, 4, seed), 0.004
    x = data[["a", "b"]].apply(lambda column: (column - column.mean()) / column.std(ddof=0))
    fit = catglm(
        "y ~ local(a + b)", x.assign(y=data.y), ratio="cumulative", penalty="lasso", alpha=alpha
    )
    assert fit.mle_retvals["binding_constraints"] > 0
    z = oracle.dense_design(3, np.empty((40, 0)), x.to_numpy())
    z = np.concatenate([z, -z[:, :, 3:]], axis=2)  # Each slope is the difference of two parts.
    gaps = np.diff(z, axis=1).reshape(-1, 15)

    def objective(parts):
        loglike = oracle.loglike("cumulative", "logistic", z, data.y, parts)
        return np.nan_to_num(-loglike / 40, posinf=1e3) + alpha * parts[3:].sum()

    best = optimize.minimize(
        objective,
        np.r_[-1.0, 0.0, 1.0, np.zeros(12)],
        method="SLSQP",
        bounds=[(None, None)] * 3 + [(0, None)] * 12,
        constraints={"type": "ineq", "fun": lambda b: gaps @ b, "jac": lambda b: gaps},
        options={"ftol": 1e-13, "maxiter": 300},
    )
    assert -fit.llf / 40 + alpha * fit.params[3:].abs().sum() == pytest.approx(best.fun, abs=1e-7)
    assert fit.predict().min().min() >= 0
