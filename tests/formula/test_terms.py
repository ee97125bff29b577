"""A computed term equals the same values given as a column, or is refused where it has none."""

import io
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import simulated
from scipy import special, stats  # noqa: F401 (the formulas use them)

from catglm import AliasingWarning, CatGLM, DataWarning, catglm, load, lr_test
from catglm.formula.witness import _partings

SCORES = {"a": 1.0, "b": 2.5, "c": 7.0}
KNOTS = np.array([1.5, 2.5])


def squashed(values):
    return np.tanh(np.asarray(values) / 2)


def centred(values):
    return values - values.mean()


def group_mean(values, groups):
    return values.groupby(groups).transform("mean")


def lagged(values):
    return np.roll(values, 1)


@pytest.fixture
def rows(data):
    rows = data.set_axis(pd.Index(np.arange(300)[::-1] // 3, name="person"))
    return rows.assign(
        day=pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(7 * rows.c, "h"),
        grade=pd.Categorical(rows.g, ["c", "a", "b"], ordered=True),
        quarter=pd.period_range("2020Q1", periods=300, freq="Q-MAR"),
        pair=np.r_[0, np.arange(299)],
    )


def beside(term, rows):
    """Fit the term, and the column that pandas itself makes of it."""
    value = eval(term, {**globals(), "I": lambda x: x, **dict(rows.items())})
    with_column = rows.assign(h=value.array if isinstance(value, pd.Series) else value)
    return catglm(f"y ~ {term}", rows), catglm("y ~ h", with_column)


BY_ROW = [
    "I((x - x.mean()) ** 2)",
    "I(x / z.quantile(0.9))",
    "I(x > np.median(x))",
    "I(x * len(x) / x.shape[0] + x[z > 2].std())",
    "x.clip(*x.quantile([0.1, 0.9]))",
    "pd.cut(x, np.quantile(x, [0, 0.5, 1]), include_lowest=True)",
    "I(x - g.map(x.groupby(g).mean()))",
    "g.map(g.value_counts())",
    "g.map(SCORES)",
    "np.where(g == 'a', x, z - z.min())",
    "np.select([x < -1, x < 1], [0, z], 5)",
    "np.digitize(z, KNOTS)",
    "w.astype(str).isin(['1', '2'])",
    "I((w * 10 + c % 2).astype(str).str[-1])",
    "I((day - day.min()).dt.total_seconds() / 1e5)",
    "day.dt.hour",
    "quarter.dt.quarter",
    "grade.cat.codes",
    "I(grade > 'a')",
    "I(np.column_stack([x, z]) @ KNOTS)",
    "np.max([x, z - 2], axis=0)",
    "special.expit(x)",
    "stats.norm.cdf(x, x.mean())",
    "squashed(x - x.max())",
    "x.map(lambda v: max(v, 0))",
    "np.array([SCORES[label] for label in g])",
]
ACROSS = [
    "x.groupby(g).transform('mean')",
    "x.groupby(level='person').transform('mean')",
    "x.rank()",
    "x.cumsum()",
    "x.shift(1, fill_value=0)",
    "x.rolling(3, min_periods=1).mean()",
    "x.apply('cumsum')",
    "np.r_[0, np.diff(x)]",
    "np.sort(x)",
    "I(x * np.arange(len(x)))",
    "I(x.values[::-1])",
    "I((x.values[:, None] > x.values).sum(axis=1))",
    "pd.qcut(x, 3)",
    "pd.cut(x, 3)",
    "pd.cut(x, bins=3)",
    "stats.zscore(x)",
    "centred(x)",
    "lagged(x)",
    "group_mean(x, pair)",
    "group_mean(x, x.index)",
]


@pytest.mark.parametrize("term", BY_ROW)
def test_a_term_that_works_by_row_is_the_same_on_any_rows(rows, term):
    fit, expected = beside(term, rows)
    assert fit.llf == pytest.approx(expected.llf)
    fit.save(file := io.BytesIO(), remove_data="lambda" not in term)
    copy = load(io.BytesIO(file.getvalue()), trusted=True)
    # New rows often come with other types: floats for integers, text for categories, UTC.
    recast = rows.astype({"w": float, "grade": str}).assign(day=rows.day.dt.tz_convert("UTC"))
    for model, new in ((fit, rows), (fit, recast), (copy, recast)):
        for picked in ([7], [250, 3, 3]):
            np.testing.assert_allclose(
                model.predict(new.iloc[picked]), expected.predict().iloc[picked], atol=1e-8
            )


@pytest.mark.parametrize("term", [*ACROSS, "g.astype('category').cat.codes"])
def test_a_term_across_rows_is_kept_and_never_recomputed(rows, term):
    fit, expected = beside(term, rows)
    np.testing.assert_allclose(fit.fit(cov_type="HC0").bse, expected.fit(cov_type="HC0").bse, 1e-6)
    fit.save(file := io.BytesIO())
    np.testing.assert_allclose(
        load(io.BytesIO(file.getvalue())).predict(), expected.predict(), 1e-6
    )
    for call in (lambda: fit.predict(rows), fit.get_margeff):
        with pytest.raises(ValueError, match="depends on the other rows"):
            call()


def test_other_variables_can_be_altered_beside_a_term_across_rows(rows):
    fit = catglm("y ~ z + x.rank()", rows)
    expected = catglm("y ~ z + h", rows.assign(h=rows.x.rank()))
    np.testing.assert_allclose(
        *(f.get_margeff(variables="z").margeff for f in (fit, expected)), 1e-5
    )
    assert lr_test(catglm("y ~ x.rank()", rows), fit).df == 1


def test_the_same_code_in_two_fits_is_not_confused(rows):
    small, large = (
        catglm(f, rows, eval_env={"k": k}) for f, k in (("y ~ I(z**k)", 9), ("y ~ x + I(z**k)", 1))
    )
    with pytest.raises(ValueError, match="not nested"):
        lr_test(small, large)


def test_rows_in_another_order_are_refused(data):
    with pytest.raises(ValueError, match="by label or by position"):
        catglm("y ~ x.sort_values()", data)


def test_a_summary_is_learned_from_the_rows_used_and_needs_no_column_later(data):
    data.loc[:9, "y"] = np.nan
    fit = catglm("y ~ I(x / z.max())", data)
    assert fit.params.iloc[-1] == pytest.approx(
        catglm("y ~ x", data).params["x"] * data.z[10:].max()
    )
    np.testing.assert_allclose(fit.predict({"x": data.x[10]}), fit.predict()[:1])


def test_a_response_keeps_its_meaning_on_new_rows(data):
    fit = catglm("I(z > z.median()) ~ x", data)
    expected = catglm("h ~ x", data := data.assign(h=data.z > data.z.median()))
    pd.testing.assert_series_equal(*(f.prediction_scores(data[:50]) for f in (fit, expected)))
    with pytest.raises(ValueError, match="depends on the other rows"):
        catglm("pd.qcut(z, 3) ~ x", data).prediction_scores(data[:50])


def test_a_function_that_changes_is_refused(data):
    power = [2]
    fit = catglm("y ~ f(z)", data, eval_env={"f": lambda z: z ** power[0]})
    before = fit.predict(data)
    power[0] = 3
    pd.testing.assert_frame_equal(fit.predict(), before)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "c"}}
    for call in (lambda: fit.predict(data[:1]), fit.get_margeff, lambda: fit.fit(**clustered)):
        with pytest.raises(ValueError, match="has changed"):
            call()


def test_a_function_cannot_alter_the_sample(data):
    def doubled_in_place(values):
        values *= 2
        return values

    fit = catglm("y ~ z + np.sin(doubled_in_place(z))", data)
    np.testing.assert_allclose(fit.params, catglm("y ~ z + np.sin(2 * z)", data).params)


@pytest.mark.parametrize("term", ["I(k * k / 2)", "np.square(k)", "k.pow(2)", "half_square(k)"])
def test_integers_do_not_wrap_around(data, term):
    data["k"] = data.w * 10**10
    fit = catglm(f"y ~ {term}", data, eval_env={"half_square": lambda k: k**2 / 2})
    assert fit.llf == pytest.approx(catglm("y ~ I(w**2)", data).llf)
    np.testing.assert_allclose(fit.predict(data[:3]), fit.predict()[:3])


@pytest.mark.parametrize("term", ["df.iloc[:, 0]", "df['x']", "tables['x']", "df.x.to_numpy()"])
def test_a_vector_that_the_callers_code_gives_is_a_column(data, term):
    data.loc[:4, "y"] = np.nan
    names = {"df": data[["x", "g"]], "tables": {"x": data.x}}
    assert catglm(f"y ~ {term}", data, eval_env=names).llf == catglm("y ~ x", data).llf


def test_a_lookup_as_long_as_the_data_is_not_a_column(data):
    names = {"table": pd.Series(np.sqrt(np.arange(300.0))), "data": data}
    fit = catglm("y ~ c.map(table) + I(x / len(data))", data, eval_env=names)
    expected = catglm("y ~ np.sqrt(c) + x", data)
    np.testing.assert_allclose(fit.predict(data[:2]), expected.predict()[:2])


@pytest.mark.parametrize(
    "right",
    [
        "C(data=g)",
        "C(g, levels=g.unique())",
        "C(g, levels=sorted(set(g), reverse=True))",
        "C(contrast=Helmert, data=g)",
        "C(C(g, levels=['c', 'b', 'a']), Diff)",
        "I(C(w))",
        "patsy.builtins.C(w, Sum(omit=2))",
        "C(g, Treatment(reference=g.mode()[0]))",
        "C(g, Treatment(-1)) * x",
        "C(g, [[1, 0], [0, 2], [1, 1]])",
        "C(w, Poly(scores=[1, 2, 9]))",
        "bs(x, knots=x.quantile([0.3, 0.6]))",
        "te(cr(x, df=3), cc(z, df=3), constraints='center')",
        "np.column_stack([x, z])",
    ],
)
def test_what_patsy_accepts(data, right):
    expected = patsy.dmatrix(right, data, return_type="dataframe").drop(columns="Intercept")
    model = CatGLM.from_formula(f"y ~ {right}", data)
    assert model.exog_names[3:] == list(expected.columns)
    np.testing.assert_allclose(model.exog, expected, atol=1e-10)


def test_declared_levels_keep_their_place(data):
    data["k"] = pd.Categorical(np.take([1, 3, 4], data.w - 1), [1, 2, 3, 4])
    with pytest.warns(AliasingWarning, match="Cubic"):
        model = catglm("y ~ C(k, Poly)", data).model
    np.testing.assert_allclose(model.exog, patsy.dmatrix("C(k, Poly)", data)[:, 1:3])
    assert catglm("y ~ C(k, Sum)", data).params.index[3:].tolist() == [
        "C(k, Sum)[S.1]",
        "C(k, Sum)[S.3]",
    ]
    with pytest.raises(ValueError, match="no row has the level 2"):
        catglm("y ~ C(k, Treatment(2))", data)


@pytest.mark.parametrize("right", ["pre-post", "x + np.abs(pre-post)", "local(IL-6)"])
def test_a_name_with_a_hyphen_needs_quoting(data, right):
    data = data.assign(pre=data.x, post=data.z, **{"pre-post": data.w, "IL-6": data.w})
    with pytest.raises(ValueError, match=r"Q\('(pre-post|IL-6)'\)"):
        catglm(f"y ~ {right}", data)
    assert (
        catglm("y ~ Q('pre-post') + I(pre - post)", data).llf
        == catglm("y ~ w + I(x - z)", data).llf
    )


def test_a_name_with_a_slash_is_pointed_out(data):
    with pytest.warns(DataWarning, match=r"Q\('x/z'\)"):
        catglm("y ~ x/z", data.assign(**{"x/z": data.w}))


@pytest.mark.parametrize("n_rows", [2, 8, 9, 70])
def test_every_two_rows_are_parted(n_rows):
    together = np.ones((n_rows, n_rows), bool)
    for rows in _partings(n_rows):
        inside = np.isin(np.arange(n_rows), rows)
        together &= inside[:, None] == inside
    np.testing.assert_array_equal(together, np.eye(n_rows))


STEPS = [
    "({} + {})", "({} * {})", "np.maximum({}, {})", "({} - {}.mean())", "({} + {}.rank())",
    "({} - {}.groupby(g).transform('max'))", "({} + squashed({}))", "({} + centred({}))",
    "{}.clip(upper={}.median())", "({} + np.cumsum({}))", "({} + {}.iloc[0])",
]  # fmt: skip
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "z", "w"]),
    lambda inner: st.builds(str.format, st.sampled_from(STEPS), inner, inner),
    max_leaves=4,
)
SAMPLE = simulated(60).astype({"y": pd.CategoricalDtype(range(4), ordered=True)})


@settings(max_examples=60)
@given(EXPRESSIONS)
def test_a_row_gets_its_fitted_value_or_is_refused(code):
    with warnings.catch_warnings(action="ignore"):
        fit, expected = beside(f"I({code})", SAMPLE)
    np.testing.assert_allclose(fit.predict(), expected.predict(), atol=1e-6)
    try:
        found = fit.predict(SAMPLE[20:23])
    except ValueError:
        assert any(word in code for word in ("rank", "transform", "centred", "cumsum"))
    else:
        np.testing.assert_allclose(found, expected.predict()[20:23], atol=1e-6)
