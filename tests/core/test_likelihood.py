"""The likelihood and its derivatives, against the oracle and numerical differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from oracle import (
    CDFS,
    RATIOS,
    dense_design,
    log_probabilities,
    loglike,
    numerical_jacobian,
    simulated,
)

from catglm import CatGLM
from catglm.core import rows as rows_module

PREDICTORS = {
    "scale": ("y ~ global(x) + local(z)", {"scale": "g + z", "offset": "z"}),
    "stereotype": ("y ~ stereotype(x + g) + global(z)", {"sign": "minus"}),
    "everything": ("y ~ stereotype(x) + local(z) + global(g)", {"scale": "x", "cdf": "student"}),
    "student": ("y ~ global(x)", {"cdf": "student"}),
    "equidistant": ("y ~ global(x) + local(z)", {"thresholds": "equidistant"}),
    "symmetric": ("y ~ stereotype(x)", {"thresholds": "symmetric", "scale": "z"}),
}


def some_point(model):
    start = model.objective().null_start()
    return start + np.random.default_rng(1).uniform(-0.03, 0.06, len(start))


def assert_derivatives(model, params):
    np.testing.assert_allclose(
        model.score(params), numerical_jacobian(model.loglike, params, 1e-6), rtol=1e-5, atol=2e-4
    )
    np.testing.assert_allclose(
        model.hessian(params), numerical_jacobian(model.score, params, 1e-6), rtol=1e-4, atol=2e-4
    )
    np.testing.assert_allclose(model.score_obs(params).sum(axis=0), model.score(params), atol=1e-8)
    assert model.loglikeobs(params).sum() == pytest.approx(model.loglike(params))
    if model.kind == "tree":
        return  # A node's information is conditional on which rows reached it.
    # The definition of Fisher's information, from numerical derivatives of the probabilities.
    values = model.predict(params).to_numpy()
    jacobian = numerical_jacobian(lambda b: model.predict(b).to_numpy(), params, 1e-6)
    weights = model.sample.by_row().unit_weights()[:, None] / np.maximum(values, 1e-300)
    expected = np.einsum("nj,njk,njl->kl", weights, jacobian, jacobian)
    np.testing.assert_allclose(model.information(params), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("cdf", CDFS)
@pytest.mark.parametrize("ratio", RATIOS)
def test_every_ratio_and_cdf(ratio, cdf):
    data = simulated(80)
    model = CatGLM.from_formula("y ~ global(x) + local(z)", data, ratio=ratio, cdf=cdf)
    params = some_point(model)
    z = dense_design(3, data[["x"]].to_numpy(), data[["z"]].to_numpy())
    assert model.loglike(params) == pytest.approx(loglike(ratio, cdf, z, data.y, params), rel=1e-12)
    np.testing.assert_allclose(
        model.predict(params), np.exp(log_probabilities(ratio, cdf, z @ params)), rtol=1e-10
    )
    np.testing.assert_array_equal(model.design_matrix(rows=2), z[:2].reshape(6, -1))
    assert_derivatives(model, params)


@pytest.mark.parametrize(
    ("ratio", "predictor"),
    [
        (r, p)
        for r in RATIOS
        for p in PREDICTORS
        if r != "reference" or "thresholds" not in PREDICTORS[p][1]
    ],
)
def test_every_predictor_under_every_ratio(ratio, predictor):
    formula, options = PREDICTORS[predictor]
    model = CatGLM.from_formula(
        formula, simulated(80, 5), ratio=ratio, freq_weights="w", **{"cdf": "gumbel_max", **options}
    )
    assert_derivatives(model, some_point(model))


@pytest.mark.parametrize("kind", ["choice", "tree", "clustered tree", "counts"])
def test_other_kinds_of_model(kind):
    fit = fitted(kind)[0]
    assert_derivatives(fit.model, fit.params.to_numpy() + 0.1 * fit.bse.to_numpy())


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_do_not_change_the_sums(kind, monkeypatch):
    fit = fitted(kind)[0]
    whole = fit.model.hessian(fit.params), fit.get_prediction().se
    monkeypatch.setattr(rows_module, "_BLOCK_ROWS", 7 if kind == "counts" else 60)
    np.testing.assert_allclose(fit.model.hessian(fit.params), whole[0], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(fit.get_prediction().se, whole[1], rtol=1e-9)


@pytest.mark.parametrize(
    ("ratio", "options"), [("cumulative", {}), ("cumulative", {"scale": "z"}), ("sequential", {})]
)
def test_banded_algebra_equals_dense(ratio, options):
    data = simulated(900)
    data = data.assign(
        y=pd.qcut(data.x + np.random.default_rng(5).logistic(size=900), 120, labels=False),
        x=data.x + 1e4,
    )
    fit = CatGLM.from_formula("y ~ x + g", data, ratio=ratio, **options).fit()
    assert fit._fit.estimate.covariance.diagonal is not None
    dense = np.linalg.inv(-fit.model.hessian(fit.params))
    np.testing.assert_allclose(fit.bse, np.sqrt(dense.diagonal()), rtol=1e-4)
    np.testing.assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse, rtol=1e-9)


def test_many_categories_with_local_terms():
    data = simulated(600)
    data["y"] = pd.qcut(data.x + np.random.default_rng(5).logistic(size=600), 28, labels=False)
    model = CatGLM.from_formula("y ~ x + local(z)", data, ratio="cumulative")
    params = model.objective().null_start()
    np.testing.assert_allclose(
        model.hessian(params), numerical_jacobian(model.score, params, 1e-6), rtol=1e-4, atol=1e-3
    )


def test_merging_equal_rows_keeps_the_likelihood():
    model = CatGLM.from_formula("y ~ g + w", simulated(), ratio="adjacent")
    few = model.source.distinct()
    likelihood = model.specification.likelihood
    params = some_point(model)
    assert len(few) <= 36
    assert likelihood.evaluate(few, params).value == pytest.approx(model.loglike(params), rel=1e-13)
    # A vast column hides the others in the hash; such rows must not be merged.
    hidden = replace(model.source, x=np.vstack([model.source.x, np.full(300, 1e30)]))
    assert len(hidden.distinct()) == 300
