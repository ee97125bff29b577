import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special
from statsmodels.tools.numdiff import approx_fprime

from catglm.core.integration.dispersion import Dispersion
from catglm.core.integration.groups import Groups, posterior

quick = settings(max_examples=30, deadline=None, derandomize=True)


@quick
@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 99))
def test_public_parameters_describe_the_factor(sizes, seed):
    rng = np.random.default_rng(seed)
    mixing = linalg.block_diag(*(np.triu(rng.random((d, d))) + np.eye(d) for d in sizes))
    dispersion = Dispersion(tuple(sizes), mixing)
    working = rng.uniform(0.3, 1, dispersion.size)
    public, root = dispersion.to_public(working), mixing @ dispersion.factor(working)
    sd = public[: sum(sizes)]
    assert np.allclose(dispersion.correlations(public) * np.outer(sd, sd), root @ root.T)
    assert np.allclose(dispersion.to_working(public), working)
    numerical = approx_fprime(working, dispersion.to_public, centered=True)
    assert np.allclose(dispersion.jacobian(working), numerical, atol=1e-6)


def test_limits_are_ordinary_points():
    dispersion = Dispersion((2,))
    for public, limit in [([2, 3, -1], [0, 0, 1]), ([0, 3, 0], [1, 0, 1])]:
        working = dispersion.to_working(np.array(public, float))
        assert np.allclose(dispersion.to_public(working), public)
        assert dispersion.at_limit(np.array(public)).tolist() == limit
        assert np.isfinite(dispersion.jacobian(working)).all()
    assert np.isnan(dispersion.to_working(np.array([1, 1, 1.2]))).all()


@quick
@given(st.lists(st.integers(1, 9), min_size=1, max_size=20), st.integers(1, 30))
def test_blocks_hold_whole_groups(sizes, size):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    values = np.arange(len(codes)) ** 2.0
    sums = [groups.sum(values[items]) for items, groups in Groups.of(codes).blocks(size)]
    assert np.array_equal(np.concatenate(sums), np.bincount(codes, values))


def test_posterior_survives_underflow():
    terms = np.array([[-2000.0, 1.0], [-2001.0, -np.inf]])
    total, shares = posterior(terms)
    assert np.allclose(total, special.logsumexp(terms, axis=0))
    assert np.allclose(shares, special.softmax(terms, axis=0))
