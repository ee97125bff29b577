"""The marginal likelihood against plain integrals, and its derivatives against differences."""

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from catglm import CatGLM, catglm
from catglm.core.integration import grouped as blocking
from catglm.core.integration import layouts

EVERY_PAIR = [(ratio, cdf) for ratio in oracle.RATIOS for cdf in oracle.CDFS]


def some_point(model):
    table = model.parameter_table
    values = np.random.default_rng(1).uniform(0.05, 0.3, len(table))
    values[table.effect == "sd"] += 0.4
    values[table.effect == "intercept"] = np.linspace(
        -0.6, 0.7, (table.effect == "intercept").sum()
    )
    return values


def check_score(model, tolerance=2e-6):
    params = some_point(model)
    numerical = approx_fprime(params, model.loglike, 2e-6, centered=True)
    np.testing.assert_allclose(model.score(params), numerical, tolerance, tolerance)


def row_logs(ratio, cdf, eta, y):
    """Return each row's log probability at each node, from eta (nodes, n, q)."""
    logs = oracle.log_probabilities(ratio, cdf, eta.reshape(-1, eta.shape[-1]))
    return logs.reshape(*eta.shape[:2], -1)[:, np.arange(len(y)), np.asarray(y)]


def normal_grid(count):
    nodes = np.linspace(-7, 7, count)
    return nodes, stats.norm.logpdf(nodes) + np.log(nodes[1] - nodes[0])


@pytest.mark.parametrize(("ratio", "cdf"), EVERY_PAIR)
def test_default_fit_is_the_maximum_of_the_integral(grouped, ratio, cdf):
    rows = grouped(80, 16)
    fit = catglm("y ~ global(x) + global(1 | g)", rows, ratio=ratio, cdf=cdf)
    nodes, log_weights = normal_grid(501 if cdf == "laplace" else 85)
    members = pd.get_dummies(rows.g).to_numpy(float)

    def integral(p):
        eta = p[:2] + (p[2] * rows.x.to_numpy() + p[3] * nodes[:, None])[..., None]
        by_group = np.maximum(row_logs(ratio, cdf, eta, rows.y), -1e300) @ members
        return special.logsumexp(by_group + log_weights[:, None], axis=0).sum()

    params = fit.params.to_numpy()
    assert fit.converged
    assert fit.llf == pytest.approx(integral(params), abs=4e-3)
    step = fit.cov_params().to_numpy() @ approx_fprime(params, integral, 1e-4, centered=True)
    assert (np.abs(step) < 0.01 * fit.bse).all()
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(params, integral, 0.05 * fit.bse.values))))
    np.testing.assert_allclose(fit.bse, errors, rtol=0.02)


@pytest.mark.parametrize("points", [1, 3])
@pytest.mark.parametrize(("ratio", "cdf"), EVERY_PAIR)
def test_score_for_every_ratio_and_cdf(grouped, ratio, cdf, points):
    model = CatGLM.from_formula(
        "y ~ x + global(1 | g)",
        grouped(48, 8),
        ratio=ratio,
        cdf=cdf,
        scale="z",
        freq_weights="w",
        quadrature=points + (cdf == "laplace"),
    )
    check_score(model, 2e-5 if cdf == "laplace" else 2e-6)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(1 + x | g)", {"quadrature": 1}),
        ("(1 + x | g)", {"quadrature": 3, "scale": "z", "sign": "minus"}),
        ("(1 + x + z || g)", {"quadrature": 2, "offset": "z"}),
        ("(1 | school/g)", {"quadrature": 1}),
        ("(1 + x | school) + (1 | g)", {"quadrature": 2, "scale": "z"}),
        ("(1 | arm/school/g)", {"quadrature": 2, "freq_weights": "w"}),
        ("(1 | g) + (1 | item)", {"scale": "z"}),
        ("(1 + x | g) + (1 + z | item) + (1 | school)", {"freq_weights": "w"}),
        ("local(1 | g)", {"ratio": "adjacent", "quadrature": 3, "scale": "z"}),
        ("(1 | g) + global(0 + x | g)", {"ratio": "reference", "cdf": "normal", "quadrature": 2}),
        ("local(1 | g) + (1 | item)", {"ratio": "sequential", "cdf": "gumbel_min"}),
        ("stereotype(z) + (1 | g)", {"ratio": "adjacent", "quadrature": 1}),
        ("local(z) + (1 | g)", {"quadrature": 3}),
        ("C(g % 15) + (1 | g)", {"quadrature": 1}),
        ("(1 | g)", {"cdf": "student", "quadrature": 1}),
    ],
)
def test_score_for_every_layout(grouped, terms, options):
    check_score(CatGLM.from_formula(f"y ~ x + {terms}", grouped(120, 18), **options), 1e-5)


def test_hessian_is_that_of_the_public_parameters(grouped):
    rows = grouped(120, 18).assign(x=lambda rows: 10 + rows.x / 3)
    model = CatGLM.from_formula("y ~ z + (1 + x | g)", rows, quadrature=3)
    params = np.array([-0.5, 0.6, 0.2, 2.0, 0.2, -0.8])
    numerical = approx_fprime(params, model.score, 1e-5, centered=True)
    np.testing.assert_allclose(model.hessian(params), numerical, 2e-3, 2e-3)


def test_nested_quadrature_is_the_double_integral(grouped):
    rows = grouped(72, 24, sd=2, seed=2)
    fit = catglm("y ~ x + (1 | school/g)", rows)
    *alpha, slope, outer, inner = fit.params
    nodes, log_weights = normal_grid(57)
    effects = (outer * nodes[:, None] + inner * nodes).ravel()
    eta = alpha + (slope * rows.x.to_numpy() + effects[:, None])[..., None]
    by_group = row_logs("cumulative", "logistic", eta, rows.y) @ pd.get_dummies(rows.g).to_numpy(
        float
    )
    by_group = special.logsumexp(by_group.reshape(57, 57, -1) + log_weights[:, None], axis=1)
    by_school = by_group.reshape(57, -1, 3).sum(axis=2) + log_weights[:, None]
    assert min(outer, inner) > 0.5
    assert fit.llf == pytest.approx(special.logsumexp(by_school, axis=0).sum(), abs=3e-3)


@pytest.mark.filterwarnings("ignore::catglm.ApproximationWarning")
def test_crossed_laplace_and_modes_match_a_dense_calculation(grouped):
    rows = grouped(100, 10, sd=1.5, categories=2)
    fit = catglm("y ~ x + (1 | g) + (1 | item)", rows)
    alpha, slope, first, second = fit.params
    scales = np.repeat([first, second], [10, 8])
    z = np.hstack([pd.get_dummies(rows.g), pd.get_dummies(rows.item)]) * scales
    fixed, side = alpha + slope * rows.x.to_numpy(), np.where(rows.y == 0, 1, -1)

    def depth(u):
        return u @ u / 2 - special.log_expit(side * (fixed + z @ u)).sum()

    mode = optimize.minimize(depth, np.zeros(18), jac="3-point", tol=1e-10).x
    curvature = np.eye(18) + z.T * stats.logistic.pdf(fixed + z @ mode) @ z
    assert fit.llf == pytest.approx(-depth(mode) - np.linalg.slogdet(curvature)[1] / 2, abs=1e-6)
    np.testing.assert_allclose(fit.random_effects["estimate"], scales * mode, atol=1e-6)
    errors = scales * np.sqrt(np.diag(np.linalg.inv(curvature)))
    np.testing.assert_allclose(fit.random_effects["sd"], errors, atol=1e-6)


@pytest.mark.parametrize(
    "terms", ["(1 + x | g)", "(1 | school/g)", "(1 + x | g) + (1 | school:item)"]
)
def test_blocks_and_sparse_algebra_change_nothing(rows, terms, monkeypatch):
    def derivatives():
        points = 1 if "item" in terms else 3
        model = CatGLM.from_formula(f"y ~ x + {terms}", rows, quadrature=points)
        params = some_point(model)
        by_row = model.loglikeobs(params).sum(), *model.score_obs(params).sum(axis=0)
        np.testing.assert_allclose(
            by_row, [model.loglike(params), *model.score(params)], 1e-7, 1e-7
        )
        return by_row

    whole = derivatives()
    monkeypatch.setattr(blocking, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(blocking, "_CROSSED_BLOCK_ROWS", 80)
    monkeypatch.setattr(layouts, "_DENSE_SHARE", 10)
    monkeypatch.setattr(layouts, "_CHUNK_NUMBERS", 200)
    np.testing.assert_allclose(derivatives(), whole, 1e-7, 1e-7)
