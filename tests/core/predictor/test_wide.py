"""Factors that are stored by index give the fits, aliases and verdicts of dense dummies."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import RATIOS
from scipy import optimize, sparse

from catglm import CatGLM, catglm, limits
from catglm.formula import encoder
from catglm.messages import AliasingWarning, SeparationWarning


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    g, x, z = rng.integers(15, size=1500), rng.normal(size=1500), rng.normal(size=1500)
    y = np.digitize(0.6 * x + 0.05 * g + rng.logistic(size=1500), [-0.5, 0.5, 1.5])
    rows = pd.DataFrame({"y": y, "x": x, "z": z, "year": 2000 + 5 * z, "w": 1 + g % 3})
    labels = {"g": g, "h": rng.integers(2, size=1500), "region": g // 5}
    return rows.assign(**{name: [f"v{c:02}" for c in codes] for name, codes in labels.items()})


def both_ways(monkeypatch, formula, rows, **options):
    fits, storages = [], []
    for few in (encoder._FEW_COLUMNS, 10**6):
        monkeypatch.setattr(encoder, "_FEW_COLUMNS", few)
        monkeypatch.setattr(encoder, "_MOST_DUMMIES", 10 * few)
        with warnings.catch_warnings(action="ignore"):
            fits.append(catglm(formula, rows, **{"ratio": "cumulative", **options}))
        specification = fits[-1].model.specification
        storages.append(specification.encoder.storage(specification.regressors))
    assert [len(storage.indexed) > 0 for storage in storages] == [True, False]
    return fits


def assert_same(indexed, dense, rows):
    assert list(indexed.params.index) == list(dense.params.index)
    assert indexed.llf == pytest.approx(dense.llf, abs=1e-6)
    assert_allclose(indexed.bse, dense.bse, rtol=1e-4)
    finite = dense.bse.notna()
    assert_allclose(indexed.params[finite], dense.params[finite], rtol=1e-5, atol=1e-5)
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (fit.get_prediction(rows[:40]) for fit in (indexed, dense))
    assert_allclose(ours.predicted, theirs.predicted, atol=1e-6)
    assert_allclose(ours.se, theirs.se, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *(("y ~ x + g", {"ratio": ratio, "freq_weights": "w"}) for ratio in RATIOS),
        *(("y ~ local(g) + global(x)", {"ratio": ratio, "cdf": "normal"}) for ratio in RATIOS),
        ("y ~ g + local(x)", {"thresholds": "equidistant", "sign": "minus", "offset": "z"}),
        ("y ~ g * year", {"cov_type": "HC0"}),
        ("y ~ g * h + x", {"method": "fisher"}),
        ("y ~ C(g, Sum) + C(g, Helmert):x", {}),
        ("y ~ bs(x, df=3):g", {"ratio": "sequential"}),
        ("y ~ x + g", {"scale": "g + z"}),
        ("y ~ x + g", {"cdf": "student"}),
        ("y ~ stereotype(x + g)", {"ratio": "reference"}),
        ("y ~ g", {"penalty": "jeffreys"}),
    ],
)
def test_an_indexed_factor_changes_nothing(monkeypatch, rows, formula, options):
    assert_same(*both_ways(monkeypatch, formula, rows, **options), rows)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ region + g + x", {}),
        ("y ~ g + region + w", {}),
        ("y ~ g:region", {}),
        ("y ~ g:x + I(2 * x) + z + year", {}),
        ("y ~ local(w) + g", {"ratio": "adjacent"}),
        ("I(y > 1) ~ g", {"scale": "h + g"}),
    ],
)
def test_the_same_columns_are_aliased(monkeypatch, rows, formula, options):
    indexed, dense = both_ways(monkeypatch, formula, rows, **options)
    assert indexed.model.specification.aliased == dense.model.specification.aliased != ()


def test_a_factor_times_a_timestamp_is_not_aliased(rows):
    stamped = catglm("y ~ g * t", rows.assign(t=1.7e9 + 1000 * rows.x), ratio="cumulative")
    assert stamped.llf == pytest.approx(catglm("y ~ g * x", rows, ratio="cumulative").llf, abs=1e-6)


def test_a_scale_model_climbs_out_of_its_saddle(monkeypatch, rows):
    fits = both_ways(monkeypatch, "I(y > 1) ~ x + g", rows, scale="z")
    assert fits[0].converged
    assert_same(*fits, rows)


def test_a_continuous_response_with_a_separated_level(monkeypatch, rows):
    rows = rows[:400].assign(y=lambda d: (d.y + d.z).mask(d.g == "v04", -9.0))
    rows.loc[(rows.g == "v01").idxmax(), "y"] = -9.0
    indexed, dense = both_ways(monkeypatch, "y ~ x + g", rows)
    assert_same(indexed, dense, rows)
    assert list(indexed.bse.index[indexed.bse.isna()]) == ["g[T.v04]"]


def test_partitions_sum_to_the_same_fit(rows):
    frame = pytest.importorskip("dask.dataframe").from_pandas(rows.sort_values("g"), 4, sort=False)
    parted, whole = (catglm("y ~ x + g", data, ratio="cumulative") for data in (frame, rows))
    assert_allclose([parted.params, parted.bse], [whole.params, whole.bse], atol=1e-7)


def separated_by_programme(fit, rows):
    """Mark the parameters that some direction of recession moves, by brute force."""
    specification = fit.model.specification
    z = fit.model.design_matrix(rows).to_numpy().reshape(len(rows), 3, -1)
    eta = np.concatenate([z, np.zeros_like(z[:, :1])], axis=1)
    own = eta[np.arange(len(rows)), rows.y]
    if specification.ratio.name == "reference":
        margins = (own[:, None] - eta).reshape(-1, z.shape[2])
    else:
        margins = np.vstack([own[rows.y < 3], -eta[np.arange(len(rows)), rows.y - 1][rows.y > 0]])
    margins = np.unique(margins, axis=0)
    moves = (
        optimize.linprog(side * unit, -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun
        for unit in np.eye(z.shape[2])
        for side in (-1, 1)
    )
    return np.reshape(list(moves), (-1, 2)).min(axis=1) < -1e-6


@pytest.mark.parametrize("ratio", ["cumulative", "reference"])
@pytest.mark.parametrize("levels", [{"v03": 0, "v09": 3}, {"v00": 3}, {"v05": 1}])
def test_levels_in_one_category_get_the_right_verdict(monkeypatch, rows, ratio, levels):
    rows = rows[:500].assign(y=lambda d: d.g.map(levels).fillna(d.y).astype(int))
    indexed, dense = both_ways(monkeypatch, "y ~ g + h", rows, ratio=ratio)
    assert_same(indexed, dense, rows)
    assert indexed.bse.isna().tolist() == separated_by_programme(indexed, rows).tolist()


def test_sparse_input_stays_sparse(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1500, 4)) * (rng.random((1500, 4)) < 0.2)
    fit = CatGLM(rows.y, sparse.csr_array(x), ratio="cumulative").fit()
    assert fit.model.source.x.entries.nnz == np.count_nonzero(x)
    assert_allclose(fit.bse, CatGLM(rows.y, x, ratio="cumulative").fit().bse, rtol=1e-7)
    dense = rows.assign(a=x[:, 0], b=x[:, 1])
    thin = dense.astype(dict.fromkeys("ab", pd.SparseDtype(float, 0.0)))
    fits = [catglm("y ~ h * a + z:b + a:b", data, ratio="reference") for data in (thin, dense)]
    assert len(fits[0].model.source.x.dense) == 1
    assert_same(*fits, dense)
    assert_allclose(fits[0].predict(dense), fits[1].predict(thin), atol=1e-7)
    with pytest.raises(ValueError, match="The term a:z is infinite.* at 1 rows"):
        bad = thin.assign(z=thin.z.mask(thin.index == np.flatnonzero(x[:, 0])[0], np.inf))
        catglm("y ~ b + a:z", bad, ratio="cumulative")


def test_a_wide_fit_needs_no_dense_x():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"y": rng.integers(4, size=30_000), "x": rng.normal(size=30_000)})
    rows["g"] = np.arange(30_000) % 1000
    rows.loc[rows.g >= 997, "y"] = 0
    tracemalloc.start()
    try:
        with pytest.warns(SeparationWarning):
            fit = catglm("y ~ C(g) + x", rows, ratio="cumulative")
        fit.predict(rows)
        assert tracemalloc.get_traced_memory()[1] < 30_000 * 1000 * 8 / 4
    finally:
        tracemalloc.stop()
    lost = fit.bse.index[fit.bse.isna()]
    assert list(lost) == [f"C(g)[T.{level}]" for level in (997, 998, 999)]


@pytest.mark.parametrize("factor", ["region", "g"])
def test_an_empty_cell_is_not_estimable(rows, factor):
    empty = (rows[factor] == "v01") & (rows.h == "v01")
    for formula in (f"y ~ {factor} * h", f"y ~ {factor}:h + x"):
        with pytest.warns(AliasingWarning):
            model = catglm(formula, rows[~empty], ratio="cumulative").model
        table = model.specification.read(model.specification.open(rows)).table
        assert model.specification.estimable(table).tolist() == (~empty).tolist()


@pytest.mark.parametrize("dtype", [float, "float32"])
def test_rows_that_break_a_relation_are_not_estimable(rows, dtype):
    rows = rows.assign(total=rows.x + rows.year).astype(
        dict.fromkeys(["x", "year", "total"], dtype)
    )
    with pytest.warns(AliasingWarning):
        model = catglm("y ~ g + x + year + total", rows, ratio="cumulative").model
    table, moved = model.sample.table, np.arange(len(rows)) % 2
    changed = table.assign({"total": table.columns["total"] + 0.1 * moved})
    assert model.specification.estimable(changed).tolist() == (moved == 0).tolist()


def test_a_missing_variable_skips_only_its_own_relation(rows):
    rows = rows.assign(total=rows.x + rows.z)
    with pytest.warns(AliasingWarning):
        model = catglm("y ~ g + w + x + z + total", rows, ratio="cumulative").model
    table = model.sample.table
    columns = {name: column for name, column in table.columns.items() if name != "w"}
    broken = type(table)(columns | {"total": columns["total"] + (rows.index == 3)}, len(table))
    assert np.flatnonzero(~model.specification.estimable(broken)).tolist() == [3]


@pytest.mark.parametrize(
    ("limit", "formula", "message"),
    [
        ("PARAMETERS", "y ~ local(g)", "45 parameters, and the limit is 10 without penalty"),
        ("COLUMNS", "y ~ g", "The term g takes the model past 10 columns"),
        ("BORDER_CELLS", "y ~ g", "3 intercepts and 14 slopes"),
        ("DESIGN_CELLS", "y ~ region * x", "4,500 numbers beyond the data's own"),
    ],
)
def test_size_limits(monkeypatch, rows, limit, formula, message):
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(ValueError, match=message):
        catglm(formula, rows, ratio="cumulative")
