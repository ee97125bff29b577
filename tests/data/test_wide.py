"""Sparse columns, many columns and many levels."""

import numpy as np
import pandas as pd
import pytest
from patsy import Sum, Treatment
from scipy import sparse

from catglm import CatGLM, catglm
from catglm.data.sparse import SparseColumn
from catglm.formula.coding import make_coding


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 20)) * (rng.random((300, 20)) < 0.3)
    values[[3, 8], [0, 19]] = np.nan
    return values


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
    ],
)
def test_sparse_columns_stay_sparse(data, x, convert):
    fit, dense = (CatGLM(data.y, exog, local=[2]).fit() for exog in (convert(x), x))
    columns = [c for c in fit.model.sample.table.columns.values() if isinstance(c, SparseColumn)]
    assert (len(columns), len({id(column.matrix) for column in columns}), fit.nobs) == (20, 1, 298)
    np.testing.assert_allclose(fit.summary_frame(), dense.summary_frame(), atol=1e-6)
    np.testing.assert_allclose(fit.predict(convert(x)), dense.predict(x), atol=1e-7)
    np.testing.assert_allclose(fit.get_margeff().margeff, dense.get_margeff().margeff, atol=1e-6)


def test_a_sparse_matrix_or_column_in_a_formula(data, x):
    names = [{"m": x[:, 1:4], "s": x[:, 5]}]
    names += [{"m": sparse.csr_array(x[:, 1:4]), "s": pd.arrays.SparseArray(x[:, 5], fill_value=0)}]
    dense, fit = (catglm("y ~ m + s:g + I(s**2)", data, eval_env=env) for env in names)
    np.testing.assert_allclose(fit.params, dense.params, atol=1e-7)


def test_many_columns_of_several_types(data, x):
    wide = pd.DataFrame(x).add_prefix("v").astype({"v4": "float32", "v5": bool, "v6": "int8"})
    wide = wide.assign(y=data.y, g=data.g)
    fit = catglm("y ~ .", wide)
    pd.testing.assert_series_equal(fit.params, catglm("y ~ .", dict(wide.items())).params)
    before = fit.predict()
    wide.loc[:, "v1"] = 0.0
    pd.testing.assert_frame_equal(fit.predict(), before)


def test_a_large_factor_has_no_contrast_matrix():
    levels = range(100_000)
    coding = make_coding(Treatment(7), False, levels, levels)
    assert (coding.contrasts, coding.baseline, coding.suffixes[6:8]) == (
        None,
        7,
        ["[T.6]", "[T.8]"],
    )
    assert coding.column(7, np.array([7, 8, 99_999])).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="only Treatment"):
        make_coding(Sum, False, levels, levels)
