"""Structured derivatives and variances, against numerical Jacobians."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import KINDS, fitted
from oracle import RATIOS, numerical_jacobian, simulated

from catglm import catglm
from catglm.core.expansion import Expansion
from catglm.core.expansion.pieces import Local
from catglm.core.expansion.variances import Propagation
from catglm.core.information import Covariance


def check(expand, params, covariance):
    expansion = expand(params)
    m, n = expansion.values.shape
    jacobian = numerical_jacobian(lambda b: expand(b).values, params, 1e-6)
    weights, move = np.linspace(1, 2, n), np.cos(np.arange(len(params)))
    total = expansion.total(weights, len(params)).toarray()
    np.testing.assert_allclose(total[:, 0], expansion.values @ weights)
    np.testing.assert_allclose(total[:, 1:], weights @ jacobian, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(expansion.along(move), jacobian @ move, rtol=1e-5, atol=1e-6)
    errors = np.linalg.norm(covariance.project(jacobian.reshape(m * n, -1)), axis=1)
    found = np.sqrt(Propagation(covariance).variances(expansion))
    np.testing.assert_allclose(found.ravel(), errors, rtol=1e-5, atol=1e-7)


def check_outcomes(results):
    fit = results._fit
    table = fit.sample.in_memory("A test").table.take(slice(0, 7))
    scores = np.sqrt(np.arange(len(fit.specification.response.categories)))[None, :, None]
    for outcome in (
        lambda pi: pi,
        Expansion.cumsum,
        lambda pi: pi.weighted_sum(scores),
        lambda pi: pi.take(slice(None, None, -1)).cumsum(),
    ):
        check(
            lambda b, outcome=outcome: outcome(fit.specification.expand(b, table)),
            fit.estimate.params,
            fit.covariance.matrix,
        )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(kind):
    check_outcomes(fitted(kind)[0])


@pytest.mark.parametrize("ratio", RATIOS)
def test_many_categories(ratio):
    rows = simulated(900, 9).assign(x=lambda rows: rows.x.clip(-1, 1))
    check_outcomes(catglm("y ~ local(x) + global(z)", rows, ratio=ratio, cdf="normal"))


@pytest.mark.parametrize(
    ("formula", "ratio", "size"),
    [
        ("y ~ x + C(c)", "cumulative", 4),
        ("y ~ local(C(c)) + x:C(c, Sum)", "adjacent", 3),
        ("y ~ local(C(c))", "reference", 9),
        ("y ~ local(C(c))", "sequential", 9),
    ],
)
def test_a_wide_factor(formula, ratio, size):
    rng = np.random.default_rng(0)
    rows = simulated(2500).assign(y=rng.integers(size, size=2500), c=lambda rows: rows.c % 15)
    check_outcomes(catglm(formula, rows, ratio=ratio))


@pytest.mark.parametrize("ratio", ["cumulative", "sequential"])
def test_banded_covariance(ratio):
    rng = np.random.default_rng(0)
    rows = simulated(600).assign(y=rng.permutation(600) % 104)
    fit = catglm("y ~ x", rows, ratio=ratio)
    assert fit._fit.covariance.matrix.diagonal is not None
    check_outcomes(fit)


def test_a_variance_that_would_cancel_is_exact():
    root = np.array([[1e7, 0.0], [-1e7, 1e-3]])
    both = Expansion.of_parameters(np.zeros(2), [0, 1]).weighted_sum(np.ones((1, 2, 1)))
    np.testing.assert_allclose(Propagation(Covariance(root)).variances(both), 1e-6, rtol=1e-9)


_STEPS = {
    "cumsum": lambda e, b, rng: e.cumsum(),
    "take": lambda e, b, rng: e.take(rng.integers(-1, len(e), rng.integers(1, 12))),
    "sum": lambda e, b, rng: e.weighted_sum(rng.normal(size=(rng.integers(1, 3), len(e), 3))),
    "scale": lambda e, b, rng: rng.normal(size=(len(e), 3)) * e,
    "sine": lambda e, b, rng: e.chain(np.sin(e.values), np.cos(e.values)),
    "divide": lambda e, b, rng: e / (3 + Expansion.of_parameters(b, [1])),
    "subtract": lambda e, b, rng: 1 - e - e.take([0]),
    "pad": lambda e, b, rng: e.cumsum().take([-1, *range(len(e) - 1), -1]),
    "stack": lambda e, b, rng: Expansion.stack([e, e * e]),
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(list(_STEPS)), max_size=4), st.integers(0, 99))
def test_any_arithmetic(steps, seed):
    columns = np.random.default_rng(seed).normal(size=(2, 3))
    positions = np.arange(16).reshape(8, 2)

    def expand(params):
        rng = np.random.default_rng(seed)
        piece = Local(np.arange(8), np.ones((8, 1)), columns, positions)
        expansion = Expansion(params[positions] @ columns, [piece])
        for step in steps:
            expansion = _STEPS[step](expansion, params, rng)
        return expansion

    rng = np.random.default_rng(seed)
    check(expand, rng.normal(size=16) / 3, Covariance(rng.normal(size=(16, 5))))
