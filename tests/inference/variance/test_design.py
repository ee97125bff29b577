"""Properties of the stratified variance and of the square root."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from catglm.inference.variance.design import ClusterDesign
from catglm.inference.variance.sandwich import square_root

seeds = st.integers(0, 2**16)


@given(st.lists(st.tuples(st.integers(2, 5), st.integers(0, 9)), min_size=1, max_size=5), seeds)
def test_the_variance_is_the_textbook_sum_over_strata(strata, seed):
    rng = np.random.default_rng(seed)
    labels = [(h, i, n + unsampled) for h, (n, unsampled) in enumerate(strata) for i in range(n)]
    index = pd.MultiIndex.from_tuples(labels)[rng.permutation(len(labels))]
    totals = pd.DataFrame(rng.normal(size=(len(labels), 2)), index)
    design = ClusterDesign.of(pd.Series(1, index), "fail")
    deviations = design.deviations(totals.to_numpy())
    expected = sum(
        n * unsampled / (n + unsampled) * totals.xs(h).cov()
        for h, (n, unsampled) in enumerate(strata)
    )
    np.testing.assert_allclose(deviations.T @ deviations, expected, atol=1e-12)
    assert design.df == len(labels) - len(strata)


@given(st.integers(1, 12), st.integers(0, 12), seeds)
def test_a_square_root_has_the_rank_of_its_matrix_in_any_units(size, rank, seed):
    rng = np.random.default_rng(seed)
    plain, units = rng.normal(size=(size, rank)), 10.0 ** rng.integers(-8, 8, (size, 1))
    root = square_root((units * plain) @ (units * plain).T) / units
    assert root.shape == (size, min(size, rank))
    np.testing.assert_allclose(root @ root.T, plain @ plain.T, atol=1e-10)
