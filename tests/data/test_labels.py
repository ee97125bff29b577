"""Labels mean what they seem to, whatever their order, container or rounding."""

import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catglm import DataWarning, catglm, load
from catglm.data.columns import match_labels
from catglm.data.levels import SeenValues, merge_levels

LLF = pytest.approx(-83.177662, abs=1e-6)


def merged(values):
    return merge_levels([SeenValues.of(np.array(values))])[0]


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([0.1, 0.1 + 0.2, 0.3], [0.1, 0.3]),
        ([0.3, 100.3 - 100, 5.3 - 5, 1.0], [0.3, 1.0]),
        ([0.0, 0.3 - 0.1 - 0.2, 0.1], [0.0, 0.1]),
        ([0.3, float(np.float32(0.3)), 0.5], [0.3, 0.5]),
        ([1e-20, 1e-15, 1e-10, 1.0], None),
        ([1.7e9 + 0.001, 1.7e9 + 0.002, 1.7e9 + 1], None),
        ([0.0, 1e15, 1e15 + 1], None),
    ],
)
def test_only_rounding_errors_are_merged(values, levels):
    assert merged(values) == (levels or values)


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=1, max_size=30))
def test_differences_of_tenths_are_tenths(pairs):
    values = [a / 10 - b / 10 for a, b in pairs] + [20.0]
    levels = merged(values)
    assert len(levels) == len({a - b for a, b in pairs}) + 1
    np.testing.assert_allclose(np.take(levels, match_labels(values, levels)), values, atol=1e-12)


@pytest.mark.parametrize("dtype", [float, "category"])
def test_a_response_with_rounding_errors(t, dtype):
    y = np.repeat([0.1, 0.3, 0.5, 0.1, 0.1 + 0.2, 0.5], [20, 10, 10, 10, 10, 20])
    options = {
        "ratio": "cumulative",
        "categories": [0.1, 0.3, 0.5] if dtype == "category" else None,
    }
    fit = catglm("y ~ g", t.assign(y=pd.Series(y, dtype=dtype)), **options)
    assert (fit.llf, fit.model.categories) == (LLF, [0.1, 0.3, 0.5])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0", "1", "2", "."], r"beside '\.'.*na_values"),
        (["0", "1", "N/A"], "beside 'N/A'"),
        (["1", "2", " "], "beside ' '"),
        ([f"{1000 + 37.25 * i:,.2f}" for i in range(20)], "thousands=','"),
        ([f"1.{i:03},5" for i in range(20)], r"thousands='\.' and decimal=','"),
        ([f"{i},25" for i in range(20)], r"\(decimal=','"),
        (pd.Categorical([*range(70, 89), "89 or older"]), "convert_categoricals=False"),
    ],
)
def test_numbers_held_as_labels_are_refused(t, labels, message):
    t["h"] = pd.Series(labels).take(t.index % len(labels)).array
    with pytest.raises(ValueError, match=message):
        catglm("y ~ h", t)


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3+"],
        pd.Categorical([0, 1, 2, "three or more"]),
        pd.Categorical(list("01.")),
    ],
)
def test_a_few_numbers_beside_a_label_are_pointed_out(t, labels):
    t["h"] = pd.Series(labels).take(t.index % len(labels)).array
    with pytest.warns(DataWarning, match="treated as a factor"):
        assert catglm("y ~ h", t).llf == catglm("y ~ C(h)", t).llf


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("York", "York\u200b"),
        ("Zürich", unicodedata.normalize("NFD", "Zürich")),
        ("Bern", "B\u0435rn"),
    ],
)
def test_labels_that_print_alike_are_shown_with_escapes(t, first, second, dtype):
    with pytest.warns(DataWarning, match="print alike") as caught:
        catglm("y ~ h", t.assign(h=pd.Series(np.take([first, second], t.g), dtype=dtype)))
    assert ascii(second) in str(caught[0].message)
    with pytest.raises(ValueError, match="is not spelled as"):
        catglm("y ~ h", t.assign(h=np.take([first, "Bath"], t.g))).predict({"h": second})


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: pl.DataFrame(rows).cast({"h": pl.Categorical}),
        lambda rows: pl.LazyFrame(rows).cast({"h": pl.Categorical}),
        lambda rows: {**rows, "h": pl.Series(rows["h"], dtype=pl.Categorical)},
        lambda rows: pa.table({**rows, "h": pa.array(rows["h"]).dictionary_encode()}),
        lambda rows: [dict(zip(rows, row)) for row in zip(*rows.values())],
    ],
)
def test_levels_ignore_the_order_of_rows(t, convert):
    rows = convert({"y": t.y.cat.codes.tolist(), "h": np.take(["q", "p"], t.g).tolist()})
    fit = catglm("y ~ h", rows, ratio="cumulative")
    assert fit.params["h[T.q]"] == pytest.approx(np.log(3))
    pd.testing.assert_frame_equal(fit.predict(rows), fit.predict())


@pytest.mark.parametrize(
    "convert",
    [dict, pl.DataFrame, pa.table, lambda rows: [dict(zip(rows, r)) for r in zip(*rows.values())]],
)
@pytest.mark.parametrize("term", ["C(k)", "I(k % 2)", "k.astype(str).str[-1]"])
def test_long_identifiers_beside_a_null_stay_apart(t, convert, term):
    rows = {"y": [*t.y.cat.codes.tolist(), 0], "k": [*(10**17 + t.g).tolist(), None]}
    assert catglm(f"y ~ {term}", convert(rows), ratio="cumulative").llf == LLF


def test_a_stata_file_with_a_labelled_top_value(t):
    t = t.assign(y=t.y.cat.codes, age=60 + t.index % 20)
    t.to_stata(file := io.BytesIO(), value_labels={"age": {79: "79 or older"}})
    with pytest.raises(ValueError, match="age is text.*beside '79 or older'"):
        catglm("y ~ age", pd.read_stata(io.BytesIO(file.getvalue())), ratio="cumulative")


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 cannot read a recent dateutil's zones")
def test_a_time_zone_survives_saving(t):
    t["at"] = pd.Timestamp("2020-06-01", tz="dateutil/Asia/Tokyo") + pd.to_timedelta(12 * t.g, "h")
    (fit := catglm("y ~ at.dt.hour", t)).save(file := io.BytesIO())
    new = {"at": t["at"].dt.tz_convert("UTC")}
    pd.testing.assert_frame_equal(load(io.BytesIO(file.getvalue())).predict(new), fit.predict())
    with pytest.raises(ValueError, match="had a time zone"):
        fit.predict({"at": t["at"].dt.tz_localize(None)})
