import pickle
import traceback
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import simulated

from catglm import CatGLM, catglm
from catglm.formula import patsy_internals
from catglm.formula.parser import parse


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("global(a*b)", {"a": "global", "b": "global", "a:b": "global"}),
        ("local(a):x + b", {"a:x": "local", "b": None}),
        ("global(a*b) - a:b", {"a": "global", "b": "global"}),
        ("a*b + local(a)", {"a": "local", "b": None, "a:b": None}),
        ('local(Q("a) + (b"))', {'Q("a) + (b")': "local"}),
        (
            "local + global(global_score) + stereotype(local2)",
            {"local": None, "global_score": "global", "local2": "stereotype"},
        ),
        ("(local(a + b))**2 + global(1)", {"a": "local", "b": "local", "a:b": "local"}),
        (
            "local(a/b) +\n global(x.local(1))",
            {"a": "local", "a:b": "local", "x.local(1)": "global"},
        ),
    ],
)
def test_wrappers(formula, expected):
    assert {term.name: term.effect for term in parse(f"y ~ {formula}").terms} == expected


@pytest.mark.parametrize(
    ("right", "message", "place"),
    [
        ("global(x) + local(x)", "both global and local", "local(x)"),
        ("global(x:z) + local(z:x)", "both global and local", "local(z:x)"),
        ("global(x):local(z)", "inside one wrapper", "global(x):local(z)"),
        ("global(local(x))", "both global and local", "global(local(x))"),
        ("np.log(global(z))", "whole terms", "np.log(global(z))"),
        ("local(x)[0]", "whole terms", "local(x)[0]"),
        ("global()", "needs terms", "global()"),
        ("global(x, z)", "not commas", "global(x, z)"),
        ("global(x - 1)", "J-1 intercepts", "1"),
        ("0 + x", "J-1 intercepts", "0"),
        ("-1 + x", "J-1 intercepts", "-1"),
        ("x + x**2", r"I\(x\*\*2\)", "x**2"),
        ("I(x^2)", r"I\(x\*\*2\)", "^"),
        ("z + local(x + gg)", "Did you mean 'g'", "gg"),
        ("type", "No column is named 'type'", "type"),
        ("log(z)", "np.log", "log(z)"),
        ("factor(g)", r"C\(x\)", "factor(g)"),
        ("x + global(z", "unmatched|never closed", "("),
        ("x z", "'\\+' missing", "x z"),
        ("x ~ z", "left side", "y ~ x"),
        ("np.log(x)", "undefined", "np.log(x)"),
        ("C(g, Treatment('q'))", "levels 'a', 'b', 'c'", "C(g, Treatment('q'))"),
        ("I(3)", "no column", "I(3)"),
    ],
)
def test_errors_point_at_the_fault(data, right, message, place):
    with pytest.raises(patsy.PatsyError, match=message) as caught:
        catglm(f"y ~ {right}", data)
    assert caught.value.origin.relevant_code() == place
    assert isinstance(caught.value, ValueError)


ATOMS = [
    "x",
    "z",
    "g",
    "C(w)",
    "C(g, Sum)",
    "np.log(z)",
    "bs(x, df=3)",
    "center(z)",
    "standardize(x)",
    "I(x > 0)",
    "C(w, Poly)",
]
RIGHT_SIDES = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++*:/-"), inner),
    max_leaves=5,
)


@given(RIGHT_SIDES)
def test_columns_are_patsys(right):
    data = simulated(60)
    try:
        expected = patsy.dmatrix(right, data, return_type="dataframe").drop(columns="Intercept")
        model = CatGLM.from_formula(f"y ~ {right}", data, ratio="cumulative")
    except patsy.PatsyError as error:
        assert "intercept cannot interact" in str(error).lower()
        return
    specification = model.specification
    found = specification.encoder.encode(model.sample.table, specification.regressors).T
    assert [regressor.name for regressor in specification.regressors] == list(expected.columns)
    np.testing.assert_allclose(found, expected, atol=1e-10)


FUZZ_DATA = simulated(40)
PIECES = [
    *ATOMS[:5],
    *"~+-*:/().,01[]'\"^|=#\\2 \n\x00$`",
    "**",
    "global(",
    "local(",
    "stereotype(",
    "Q(",
    "I(",
    "C(",
    "y",
    "lambda",
    "np",
    "é",
    "1e9",
    "if",
]


@settings(max_examples=1500)
@given(st.sampled_from(["", "y ~ ", "y ~ x + "]), st.lists(st.sampled_from(PIECES), max_size=8))
def test_fuzzed_formulas_give_only_clear_errors(start, pieces):
    with warnings.catch_warnings(action="ignore"):
        try:
            model = CatGLM.from_formula(start + "".join(pieces), FUZZ_DATA, ratio="cumulative")
        except ValueError as error:
            last = list(traceback.walk_tb(error.__traceback__))[-1][0]
            assert last.f_globals["__name__"].startswith("catglm")
        else:
            assert model.exog_names


def test_the_parts_of_patsy_that_we_rely_on():
    tree = patsy_internals.parse_formula("y ~ global(a + b) - 1")
    assert (tree.type, tree.args[1].type, tree.args[1].args[1].type) == ("~", "-", "ONE")
    assert tree.args[1].args[0].token.extra == "global(a + b)"
    assert [(token, at.start) for _, token, at in patsy_internals.python_tokenize("a +b")] == [
        ("a", 0),
        ("+", 2),
        ("b", 3),
    ]
    assert patsy_internals.pick_contrasts_for_term(patsy.Term(["a", "x"]), {"x"}, set()) == [
        {"a": True}
    ]
    assert patsy_internals.code_contrast_matrix(
        False, ["p", "q"], None, patsy.Treatment
    ).column_suffixes == ["[T.q]"]


def test_names_come_from_the_callers_scope(data):
    y = data.y
    x = np.array(data.x)
    odd = data.z.tolist()
    knots = [1.5, 2.5]

    def twice(values):
        return 2 * values

    fit = catglm("y ~ twice(x) + bs(Q('odd'), knots=knots) + data.g")
    assert fit.llf == pytest.approx(catglm("y ~ x + bs(z, knots=[1.5, 2.5]) + g", data).llf)
    before = fit.predict()
    x[:], odd[0], knots[0] = 0, 0, 2.0
    assert fit.predict().equals(before)
    assert CatGLM.from_formula("y ~ 1").fit().nobs == len(y)
    with pytest.raises(ValueError, match="lack 'x'"):
        fit.predict({"odd": odd, "data.g": data.g})
    with pytest.raises(ValueError, match="data="):
        catglm("y ~ nothing")


def test_vectors_must_line_up(data):
    with pytest.raises(ValueError, match="different index"):
        catglm("y ~ v", data, eval_env={"v": data.x[::-1]})
    with pytest.raises(ValueError, match="v has 5 values, but there are 300 rows"):
        catglm("y ~ v", data, eval_env={"v": np.ones(5)})


def test_a_matrix_is_a_term(data):
    fit = catglm("y ~ m", data, eval_env={"m": data[["x", "z"]].to_numpy()})
    assert fit.params["m[1]"] == pytest.approx(catglm("y ~ x + z", data).params["z"])


def test_dot_is_the_other_columns(data):
    rows = data[["y", "x", "z", "g", "w"]].rename(columns={"z": "odd name"})
    fit = catglm("y ~ local(x) + . - g", rows, freq_weights="w")
    assert fit.llf == pytest.approx(catglm("y ~ local(x) + z", data, freq_weights="w").llf)


@pytest.mark.parametrize(
    "name",
    [
        "local",
        "global_score",
        "C",
        "I",
        "scale",
        "größe",
        "Intercept",
        "pain.change",
        'Q("global")',
        'Q("odd name")',
    ],
)
def test_awkward_column_names(data, name):
    rows = data.rename(columns={"x": name.removeprefix('Q("').removesuffix('")')})
    fit = catglm(f"y ~ global({name}) + C(g) + I(scale(z))", rows)
    assert fit.llf == pytest.approx(catglm("y ~ x + g + z", data).llf)
    assert fit.t_test(f"{name} = 0").pvalue == pytest.approx(fit.pvalues[name])


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "patsy.center(x)",
        "standardize(center(x))",
        "cr(x, df=3, constraints='center')",
        "pd.cut(x, [-9, 0, 9])",
    ],
)
def test_transforms_replay_on_new_rows(data, term):
    fit = catglm(f"y ~ {term}", data)
    pd.testing.assert_frame_equal(fit.predict(data[3:5]), fit.predict()[3:5])


def test_a_spline_outside_its_range(data):
    with pytest.raises(ValueError, match="lower_bound"):
        catglm("y ~ bs(x, df=4)", data).predict({"x": 99})


def test_a_long_formula():
    assert len(parse("y ~ " + " + ".join(f"x{i}" for i in range(3000))).terms) == 3000


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(" * 500 + "x" + ")" * 500, "nest more than 50"),
        ("+" * 3000 + "x" + "- - x", "not a term"),
        ("*".join(f"v{i}" for i in range(40)), "expands past"),
        ("x + " * 60_000 + "x", "limit is 200,000"),
    ],
    ids=["brackets", "signs", "product", "length"],
)
def test_formulas_past_the_limits(data, right, message):
    with pytest.raises(ValueError, match=message):
        catglm(f"y ~ {right}", data)


@pytest.mark.parametrize(
    ("right", "fixed", "random"),
    [
        ("x + (1|g)", ["x"], ["(1 | g)"]),
        ("(x + z || g)", [], ["(1 + x + z || g)"]),
        ("(0 + x | a/b) + (x - 1 | a)", [], ["(0 + x | a)", "(0 + x | a:b)"]),
        ("local(1|g) + global(x + (1 | C(a):b))", ["x"], ["local(1 | g)", "global(1 | C(a):b)"]),
        (". + (1 | g) + I(a | b)", ["x", "I(a | b)"], ["(1 | g)"]),
    ],
)
def test_random_terms(right, fixed, random):
    formula = parse(f"y ~ {right}", ["g", "x"])
    assert [[term.name for term in terms] for terms in (formula.terms, formula.random)] == [
        fixed,
        random,
    ]
    assert formula.intercept


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("cost | income", r"cost \+ income \+ time:alt"),
        ("(1|g):x", "nor can a random term"),
        ("x - (1|g)", "Only fixed terms"),
        ("(0|g)", "needs effects and groups"),
        ("(1|)", "needs effects and groups"),
        ("(1|a|b)", "has one"),
        ("(local(x)|g)", "goes around it"),
    ],
)
def test_faulty_random_terms(right, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse(f"y ~ {right}")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
