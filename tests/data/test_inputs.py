"""Data as people hold them give the result of clean data, or an error that names the cause."""

import datetime
import decimal
import enum
import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import simulated

from catglm import CatGLM, DataWarning, catglm, compare, stepwise

LLF = pytest.approx(-83.177662, abs=1e-6)
ORDER = ["low", "mid", "high"]


def test_the_default_ratio_follows_the_responses_type(t):
    assert catglm("y ~ g", t).model.specification.ratio.name == "cumulative"
    for y in (t.y.astype(str), t.y.cat.as_unordered(), t.y == "low"):
        assert catglm("y ~ g", t.assign(y=y)).model.specification.ratio.name == "reference"
    with pytest.raises(ValueError, match="Pass ratio="):
        catglm("y ~ g", t.assign(y=t.y.cat.codes))


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_text_needs_an_order(t, dtype):
    t["y"] = t.y.astype(str).astype(dtype)
    with pytest.raises(ValueError, match=r"categories=.*'high', 'low', 'mid'"):
        catglm("y ~ g", t, ratio="cumulative")
    assert catglm("y ~ g", t, ratio="cumulative", categories=ORDER).params["g"] == pytest.approx(
        -np.log(3)
    )


@pytest.mark.parametrize("labels", [[-1, 0, 1], [10, 20, 30], [0.5, 1.0, 2.5]])
def test_numeric_labels(t, labels):
    fit = catglm("y ~ g", t.assign(y=np.take(labels, t.y.cat.codes)), ratio="cumulative")
    assert (fit.llf, list(fit.predict().columns)) == (LLF, labels)
    assert fit.t_test(f"Intercept[{labels[1]}] = 1").effect[0] == pytest.approx(np.log(3))
    assert fit.predict({"g": 0}, "mean")[0] == pytest.approx(np.dot(labels, [0.5, 0.25, 0.25]))


def test_a_declared_category_with_no_rows(t):
    with pytest.warns(DataWarning, match="never 'extreme'"):
        assert catglm("y ~ g", t.assign(y=t.y.cat.add_categories("extreme"))).llf == LLF


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"categories": ["low", "high"]}, "'mid', which are not in categories"),
        (lambda t: t, {"categories": [*ORDER, "low"]}, "'low' more than once"),
        (lambda t: t[t.y == "low"], {}, "only the category 'low'"),
        (lambda t: t[:0], {}, "No rows"),
        (lambda t: t.assign(g=np.nan), {}, r"No rows.*missing in g \(80\)"),
        (lambda t: t, {"freq_weights": [0] * 80}, "every row has weight 0"),
        (lambda t: t.assign(g=pd.period_range("2020", periods=80, freq="M")), {}, "periods"),
        (lambda t: t.assign(g=t.g.where(t.index > 2)), {"missing": "raise"}, r"missing in g \(3\)"),
        (lambda t: t.assign(g=t.g.replace(0, np.inf)), {}, "term g is infinite"),
        (lambda t: t.assign(g=pd.date_range("2020", periods=80)), {}, r"dates.*\.dt\.days"),
        (lambda t: t.assign(g=datetime.date(2020, 1, 1)), {}, "dates"),
        (lambda t: t.assign(g=[f"{i},5" for i in range(80)]), {}, r"'0,5'.*C\(g\)"),
        (lambda t: t.assign(g=["n/a", *(f"3.{i % 9}" for i in range(79))]), {}, "beside 'n/a'"),
        (lambda t: t.assign(g=["n/a", *np.arange(79.0)]), {}, "beside 'n/a'"),
        (lambda t: t.assign(g=t.g * 1j), {}, "g cannot be read"),
        (lambda t: pd.concat([t, t.g], axis=1), {}, "several columns named 'g'"),
        (lambda t: pd.DataFrame({"y;g": ["low;0"]}), {}, "sep=';'"),
        (lambda t: t.to_numpy(), {}, "must be a DataFrame"),
        (lambda t: t, {"freq_weights": [-1] * 80}, "negative"),
        (lambda t: t, {"freq_weights": "y"}, "numbers"),
        (lambda t: t, {"freq_weights": "n"}, "No column is named 'n'"),
        (lambda t: t, {"freq_weights": "g", "sampling_weights": "g"}, "not both"),
        (lambda t: t, {"weights": "g"}, "two kinds of weights"),
        (lambda t: t, {"offset": [np.inf] * 80}, "offset has infinite"),
        (lambda t: t, {"ratio": "cumulativ"}, "Did you mean 'cumulative'"),
        (lambda t: t, {"sign": "-"}, "'plus', 'minus'"),
        (lambda t: t, {"reference": "low"}, "applies to the reference ratio"),
        (lambda t: t, {"ratio": "reference", "reference": "lo"}, "Did you mean 'low'"),
        (lambda t: t, {"ratio": "reference", "thresholds": "symmetric"}, "needs an ordinal ratio"),
        (lambda t: t, {"scale": "local(g)"}, "no local"),
        (lambda t: t, {"cov_type": "HC3"}, "'HC0'"),
        (lambda t: t, {"cov_type": "cluster"}, "needs cov_kwds"),
        (lambda t: t, {"start_params": [0]}, "3 finite numbers"),
        (lambda t: t, {"nodes": {"root": {}}}, "Pass tree="),
    ],
)
def test_bad_input_is_named(t, change, options, message):
    with pytest.raises(ValueError, match=message):
        catglm("y ~ g", change(t), **options)


def test_an_unknown_keyword_is_a_type_error(t):
    for call in (
        lambda: catglm("y ~ g", t, link="logit"),
        lambda: CatGLM(t.y, t.g, link="logit"),
        lambda: CatGLM(t.y).fit(link=1),
    ):
        with pytest.raises(TypeError, match="Unknown option 'link'"):
            call()


def test_log_of_zero(t):
    with pytest.raises(ValueError, match=r"np\.log\(g\) is infinite"):
        catglm("y ~ np.log(g)", t)


@pytest.mark.parametrize(
    ("formula", "ratio", "message"),
    [
        ("x ~ z", "reference", "Is it continuous"),
        ("x ~ local(z)", "cumulative", "Is it continuous"),
        ("y ~ C(x)", "cumulative", "ID column"),
        ("y ~ C(c):C(id)", "cumulative", "ID column"),
    ],
)
def test_models_past_the_limits(formula, ratio, message):
    with pytest.raises(ValueError, match=message):
        catglm(formula, simulated(4000).assign(id=np.arange(4000) % 900), ratio=ratio)


def test_labels_that_look_alike(t):
    spellings = np.where(t.index % 2, "Mild", "mild ")
    for formula in ("y ~ h", "h ~ g"):
        with pytest.warns(DataWarning, match="'Mild', 'mild '"):
            catglm(formula, t.assign(h=spellings))
        assert catglm(formula, t.assign(h=pd.Categorical(spellings))).converged
    assert catglm("h ~ g", t.assign(h=spellings), categories=["mild ", "Mild"]).converged


@pytest.mark.parametrize("labels", [("Nan", "None"), ("1", "2"), ("NA", "nan")])
def test_labels_that_look_like_something_else(t, labels):
    fit = catglm("y ~ g", t.assign(g=np.take(labels, t.g)))
    assert (fit.llf, fit.nobs, fit.params.index[-1]) == (LLF, 80, f"g[T.{labels[1]}]")


@pytest.mark.parametrize(
    "dtype",
    [
        "Int64",
        "Float64",
        "boolean",
        "string",
        "int8",
        "uint8",
        "float32",
        object,
        "int64[pyarrow]",
        "bool[pyarrow]",
        "double[pyarrow]",
        "category",
    ],
)
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)"])
def test_dtypes(t, dtype, formula):
    t["g"] = t.g.astype(dtype)
    assert catglm(formula, t).llf == LLF
    if dtype not in ("int8", "uint8"):
        longer = t.iloc[[*range(80), 0]].reset_index(drop=True)
        longer.loc[80, "g"] = np.nan if dtype == "float32" else None
        fit = catglm(formula, longer)
        assert (fit.llf, list(fit.params.index)) == (LLF, list(catglm(formula, t).params.index))


def test_other_containers(t):
    text = t.assign(y=t.y.astype(str), g=np.take(["a", "b"], t.g))
    polars = pl.DataFrame({"y": pl.Series(list(text.y), dtype=pl.Enum(ORDER)), "g": list(text.g)})
    arrow = pa.Table.from_pandas(t)
    for data in (
        polars,
        arrow,
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        dict(t.items()),
        t.assign(g=t.g.map(decimal.Decimal)),
    ):
        fit = catglm("y ~ g", data)
        assert (fit.llf, fit.model.specification.ratio.name, len(fit.predict(data))) == (
            LLF,
            "cumulative",
            80,
        )
    for data in (text.to_dict("list"), text.astype(pd.ArrowDtype(pa.string())), text.to_records()):
        assert catglm("y ~ g", data, ratio="cumulative", categories=ORDER).llf == LLF


@pytest.mark.parametrize(("dtype", "size"), [("int8", 100), ("int64", 10**10)])
def test_integers_do_not_overflow(t, dtype, size):
    fit = catglm("y ~ I(g**2)", t.assign(g=(t.g * size).astype(dtype)))
    assert fit.params.iloc[-1] * size**2 == pytest.approx(-np.log(3))


def test_dates_work_once_converted(t):
    t["g"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(t.g, unit="D")
    assert catglm("y ~ I((g - np.datetime64('2020-01-01')).dt.days)", t).params.iloc[
        -1
    ] == pytest.approx(-np.log(3))


def test_one_row_mask_for_everything(data):
    data = data.assign(
        unused=np.nan, o=data.x / 5, s=data.z**2, w=data.w * 1.0, c=data.c * 1.0
    ).set_axis(np.arange(300)[::-1] // 2)
    for number, name in enumerate(["y", "x", "z", "g", "w", "c", "o", "s"]):
        data.iloc[3 * number, data.columns.get_loc(name)] = np.nan
    formula = "y ~ center(x) + bs(z, df=4) + g"
    options = {"scale": "s", "freq_weights": "w", "offset": "o"}
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": "c"}}
    clean = catglm(formula, data.drop(columns="unused").dropna(), **options, **robust)
    by_vector = catglm(formula, data, **options).fit(
        cov_type="cluster", cov_kwds={"groups": data.c.to_numpy()}
    )
    for fit in (
        catglm(formula, data, **options, **robust),
        catglm(formula, data, **options).fit(**robust),
        by_vector,
    ):
        pd.testing.assert_frame_equal(fit.summary_frame(), clean.summary_frame())
        pd.testing.assert_frame_equal(fit.predict(), clean.predict())
        assert "292 used, 8 dropped" in str(fit.summary())


def test_unused_and_emptied_levels_are_dropped(data):
    data["g"] = pd.Categorical(data.g, ["never", "a", "b", "c"])
    fit = catglm("y ~ x + g", data.assign(x=data.x.where(data.g != "a")))
    assert list(fit.params.index[3:]) == ["g[T.c]", "x"]


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_frequency_weights_equal_repeated_rows(t, cov_type):
    counts = t.value_counts().reset_index()
    weighted = catglm("y ~ g", counts, freq_weights="count", cov_type=cov_type)
    expanded = catglm("y ~ g", t, cov_type=cov_type)
    pd.testing.assert_frame_equal(weighted.summary_frame(), expanded.summary_frame(), atol=1e-8)
    assert (weighted.bic, weighted.nobs) == (pytest.approx(expanded.bic), 80)


def test_prediction_keeps_the_shape_and_index(data):
    fit = catglm("y ~ center(x) + g", data)
    new = data[["x", "g"]][:3].set_axis(["p", "q", "p"])
    for rows in (new, new[:1], new[:0], new.assign(x=[0, np.nan, 0]), new.assign(g=None)):
        for frame in (
            fit.predict(rows),
            fit.get_prediction(rows).se,
            fit.predict(rows, "cumulative"),
        ):
            assert (list(frame.columns), list(frame.index)) == ([0, 1, 2, 3], list(rows.index))
            assert frame.isna().all(axis=1).tolist() == rows.isna().any(axis=1).tolist()
        assert fit.predict(rows, "class").isna().tolist() == rows.isna().any(axis=1).tolist()
    assert fit.predict([]).shape == (0, 4)
    for row in (new.iloc[0], new.iloc[0].to_dict()):
        np.testing.assert_allclose(fit.predict(row), fit.predict()[:1])


def test_prediction_matches_levels_by_label(data):
    fit = catglm("y ~ x + g", data)
    new = data[data.g != "a"]
    reordered = new.assign(g=pd.Categorical(new.g, ["c", "unused", "b"]))
    pd.testing.assert_frame_equal(fit.predict(reordered), fit.predict().loc[new.index])
    for rows, message in (
        (new.assign(g="d"), "never saw: 'd'"),
        (data.drop(columns="x"), "lack 'x'"),
        (new.assign(x="1"), "x held numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.predict(rows)


def test_editing_the_data_later_changes_nothing(data):
    weights = np.ones(300)
    exog = data[["x"]].to_numpy().copy()
    fits = [catglm("y ~ x + g", data, freq_weights=weights), CatGLM(data.y, exog).fit()]

    def outputs():
        return [
            (
                fit.predict().to_numpy().tolist(),
                str(fit.get_margeff()),
                fit.anova().to_dict(),
                fit.params.to_dict(),
            )
            for fit in fits
        ]

    before = outputs()
    data.loc[:, "x"] = 0.0
    data.iloc[:9, 2] = "a"
    data.iloc[:9, 5] = 0
    weights[:9] = 7
    exog[:] = 0
    for fit in fits:
        params = fit.params
        params.iloc[0] = 99
    assert outputs() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: stepwise("y ~ x + g", rows, keep="g"),
        lambda rows: compare("y ~ x + g", rows, ratios="adjacent", cdfs="normal").best,
        lambda rows: catglm("y ~ x + g", rows, tree="(0, (1, 2), 3)").nodes["root"],
    ],
)
def test_edits_do_not_reach_a_fit_that_outlives_its_call(data, make):
    rows = data.astype({"g": "category"}).copy()
    fit = make(rows)
    gc.collect()
    before = fit.predict()
    rows.loc[:20, "x"] = 9.0
    rows.loc[:20, "g"] = "b"
    assert fit.predict().equals(before)


def test_a_time_zone_is_kept(t):
    noon, night = pd.to_datetime(["2020-06-01 12:00", "2020-06-01 23:00"]).tz_localize("Asia/Tokyo")
    rows = t.assign(at=[night if g else noon for g in t.g])
    assert catglm("y ~ I(at.dt.hour > 20)", rows).llf == LLF


Arm = enum.Enum("Arm", "control treated")


@pytest.mark.parametrize(
    "labels",
    [np.array([2**63, 2**63 + 1], np.uint64), np.array([10**30, 10**30 + 1]), np.array(Arm)],
)
def test_unusual_labels_stay_apart(t, labels):
    assert catglm("y ~ C(g)", t.assign(g=labels[t.g])).llf == LLF


def test_single_precision_labels_match_as_typed(t):
    fit = catglm("y ~ C(g)", t.assign(g=np.float32([0.1, 0.3])[t.g]))
    np.testing.assert_allclose(fit.predict({"g": [0.3]}), [[0.25, 0.25, 0.5]])


def test_booleans_add_as_counts(data):
    fit = catglm("y ~ I((x > 0) + (z > 2))", data)
    assert fit.llf == catglm("y ~ k", data.assign(k=1 * (data.x > 0) + 1 * (data.z > 2))).llf


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ mass", "different numbers.*kg"),
        ("y ~ I(x.fillna(0))", "never see a missing value"),
        ("y ~ x + z - zz", "No column is named 'zz'"),
        ("y ~ poly(x, 2)", r"x \+ I\(x\*\*2\)"),
    ],
)
def test_what_would_be_misread_is_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        catglm(formula, data.assign(mass=[f"{20 * z:.0f} kg" for z in data.z]))


def test_masks_on_arrays(data):
    exog = data[["x", "z"]].to_numpy()
    by_mask, by_position = (CatGLM(data.y, exog, local=local) for local in ([False, True], [1]))
    assert by_mask.exog_names == by_position.exog_names
    masked = np.ma.masked_greater(exog, 2.5)
    expected = pytest.approx(CatGLM(data.y, masked.filled(np.nan)).fit().llf)
    assert CatGLM(data.y, masked).fit().llf == expected
    assert catglm("y ~ masked", data).llf == expected
