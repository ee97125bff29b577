"""Mixed columns and sparse information, against the same matrices held in full."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from catglm.core.information import DenseInformation, held_fixed
from catglm.core.predictor import columns
from catglm.core.predictor.columns import MixedColumns, densified
from catglm.core.predictor.geometry import last_dependent
from catglm.core.predictor.sparse_information import SparseInformation

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)


def mixed(rng, n):
    """Return columns of every kind in a random order, and the same as an array."""
    codes, values = rng.integers(4, size=n), rng.normal(size=n)
    contrasts = [np.eye(4)[1:], rng.normal(size=(3, 4))][: rng.integers(1, 3)]
    scattered = rng.normal(size=(3, n)) * (rng.random((3, n)) < 0.3)
    dense = rng.normal(size=(rng.integers(3), n))
    blocks = [MixedColumns.indexed(codes, values, sparse.csr_array(c)) for c in contrasts]
    x = columns.stack([dense, MixedColumns.sparse(sparse.csr_array(scattered)), *blocks])
    full = np.vstack([dense, scattered, *(c[:, codes] * values for c in contrasts)])
    order = rng.permutation(len(full))
    return x[order], full[order]


@quick
@given(seeds, st.integers(1, 12))
def test_mixed_columns_act_as_the_array_does(seed, n):
    rng = np.random.default_rng(seed)
    (x, full), (other, other_full) = mixed(rng, n), mixed(rng, n)
    slopes, values = rng.normal(size=(2, len(x))), rng.normal(size=(2, n))
    some, rows = rng.permutation(len(x))[:3], rng.integers(n, size=5)
    pairs = [
        (x, full),
        (slopes @ x, slopes @ full),
        (slopes[0] @ x, slopes[0] @ full),
        (x @ values.T, full @ values.T),
        (values[0] * -x, values[0] * -full),
        (x[some], full[some]),
        (x[1], full[1]),
        (x[:, rows], full[:, rows]),
        (columns.join_rows([x, x[:, :1]]), np.hstack([full, full[:, :1]])),
        (densified(columns.cross(x, other)), full @ other_full.T),
        (densified(columns.cross(x, x)), full @ full.T),
        (columns.cross(values, x), values @ full.T),
        (densified(columns.gram(x, values[0])), (full * values[0]) @ full.T),
        (columns.products(x, values), (full[:, None] * values).reshape(-1, n)),
        (columns.combined(sparse.csr_array(slopes), x).toarray(), slopes @ full),
        (columns.moments(x, values[0]), [full @ values[0], full**2 @ values[0]]),
        (columns.magnitudes(x), np.abs(full[~x.is_dense]).max(axis=1)),
    ]
    for found, expected in pairs:
        assert_allclose(np.asarray(found), expected, atol=1e-12)


@pytest.mark.parametrize("p", [1, 2, 7, 8, 45])
def test_several_gram_matrices_at_once(p):
    rng = np.random.default_rng(p)
    x, weights = rng.normal(size=(p, 3000)), rng.normal(size=(3, 3000))
    weights[0], weights[1] = weights[0].clip(0), -np.abs(weights[1])
    assert_allclose(columns.grams(x, weights), np.einsum("an,sn,bn->asb", x, weights, x), atol=1e-9)


def arrow(rng, block, n_flat):
    """Return the Gram matrix of a factor with `block` slopes a level, between dense columns."""
    n, levels = 200, 9
    dummies = np.eye(levels)[np.arange(n) % levels]
    factor = (dummies[:, :, None] * rng.normal(size=(n, 1, block))).reshape(n, -1)
    z = np.hstack([rng.normal(size=(n, 2)), factor, rng.normal(size=(n, 3))])
    if n_flat:
        z[:, 2], z[:, -1] = 0.0, z[:, 0] + z[:, 5] - z[:, 8]
    matrix = z.T @ z
    return SparseInformation(sparse.csr_array(matrix), slice(2, 2 + levels * block), block), matrix


@quick
@given(seeds, st.integers(1, 3))
def test_elimination_inverts(seed, block):
    rng = np.random.default_rng(seed)
    information, matrix = arrow(rng, block, 0)
    inverse, expected, vector = information.inverse(), linalg.inv(matrix), rng.random(len(matrix))
    assert inverse._narrow.shape[1] <= 5
    assert_allclose(inverse.times(vector), expected @ vector, atol=1e-10)
    assert_allclose(inverse.variances(), expected.diagonal())
    assert_allclose(inverse.root @ inverse.root.T, expected, atol=1e-10)
    assert information.damped(-np.linalg.eigvalsh(matrix)[0] * 1.01).inverse() is None


@quick
@given(seeds, st.integers(1, 3), st.booleans())
def test_flat_directions_are_found_and_held_fixed(seed, block, in_full):
    information, matrix = arrow(np.random.default_rng(seed), block, 2)
    information = DenseInformation(matrix) if in_full else information
    null = densified(information.null_space(1e-10))
    assert null.shape[1] == 2
    assert linalg.subspace_angles(null, linalg.null_space(matrix)).max() < 1e-8
    assert sorted(last_dependent(null.T)) == [2, len(matrix) - 1]
    estimable = np.abs(null).max(axis=1) < 1e-8
    variances = held_fixed(information, null).inverse().variances()
    assert_allclose(variances[estimable], np.linalg.pinv(matrix).diagonal()[estimable])
