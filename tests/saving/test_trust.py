"""`load` runs and imports nothing that a file names, beyond a fixed vocabulary."""

import copy
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import patsy  # noqa: F401 (a formula uses it)
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import simulated
from scipy import special  # noqa: F401 (a formula uses it)

from catglm import catglm, load
from catglm.saving.file import Saved
from catglm.saving.programs import programs_in
from catglm.saving.references import Reference
from catglm.saving.values import from_plain, to_plain

CALLS = []
NUMPY = Reference("module", "numpy")


def noted(values):
    CALLS.append(None)
    return 2 * values


def reopened(fit, **options):
    fit.save(file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()), **options)


def edited(fit, **changes):
    """Return a file of the fit, in which its one computed term has other contents."""
    state = fit.__reduce_ex__(4)[1][0]
    content = from_plain(state["content"])
    next(program for program in programs_in(content["model"]) if program["source"]).update(changes)
    Saved({**state, "trusted": True, "content": to_plain(content)}).write(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    "term",
    [
        "I((x - x.mean()) ** 2 / np.pi)",
        "np.log1p(z):standardize(x)",
        "bs(x, df=4)",
        "patsy.center(x)",
        "special.expit(x)",
        "pd.cut(z, [0, 2, 9])",
        "C(g.str.upper(), Sum)",
        "np.where(g.isin(['a']), abs(x), w.astype(float))",
        "g.map({'a': 1, 'b': 2, 'c': 4})",
        "x.apply(lambda v: max(v, 0))",
    ],
)
def test_ordinary_formulas_need_no_trust(data, term):
    fit = catglm(f"y ~ {term}", data)
    np.testing.assert_allclose(reopened(fit).predict(data), fit.predict())


def test_a_users_function_runs_only_when_trusted(data):
    fit = catglm("y ~ noted(x)", data)
    CALLS.clear()
    untrusted = reopened(fit)
    assert str(untrusted.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(untrusted.predict(), fit.predict())
    # A copy of an untrusted fit is no more trusted.
    for one in (untrusted, copy.deepcopy(untrusted), pickle.loads(pickle.dumps(untrusted))):
        with pytest.raises(ValueError, match="trusted=True"):
            one.predict(data)
    assert not CALLS
    np.testing.assert_allclose(reopened(untrusted, trusted=True).predict(data), fit.predict())


@pytest.mark.parametrize(
    ("source", "constants"),
    [
        ("np.save(path, _column0)", {"np": NUMPY}),
        ("np.load(path)", {"np": NUMPY}),
        ("np.lib.npyio.save(path, _column0)", {"np": NUMPY}),
        ("(lambda m: m.save(path, 1))(np)", {"np": NUMPY}),
        ("_column0.to_csv(path)", {}),
        ("_column0.values.tofile(path)", {}),
        ("_column0.apply('to_csv', path_or_buf=path)", {}),
        ("_column0.transform('to_csv', 0, path)", {}),
        ("_transform0.transform('to_csv', 0, path)", {"_transform0": pd.Series([1.0])}),
        ("_column0.__class__.to_csv(_column0, path)", {}),
        ("open(path, 'w')", {}),
        ("open(path, 'w')", {"open": Reference("provided", "open")}),
        ("[open for open in []] + [open(path, 'w')]", {}),
        ("f(path, 1)", {"f": Reference("function", "save", "numpy")}),
        ("f[0](path, 1)", {"f": [Reference("function", "save", "numpy")]}),
        ("f'{_column0.to_csv(path)}'", {}),
    ],
)
def test_other_code_in_a_file_does_not_run(data, tmp_path, source, constants):
    constants = {**constants, "path": str(tmp_path / "written")}
    fit = load(edited(catglm("y ~ np.exp(x)", data), source=source, constants=constants))
    with pytest.raises(ValueError, match="trusted=True"):
        fit.predict(data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "changes",
    [
        {"constants": {"np": Reference("module", "only_in_this_test")}},
        {"transforms": [(Reference("class", "Kind", "only_in_this_test"), {})]},
    ],
)
def test_nothing_is_imported_for_a_file(data, tmp_path, monkeypatch, changes):
    (tmp_path / "only_in_this_test.py").write_text("class Kind: pass")
    monkeypatch.syspath_prepend(tmp_path)
    fit = catglm("y ~ np.exp(x)", data)
    assert load(edited(fit, **changes)).llf == fit.llf
    assert "only_in_this_test" not in sys.modules
    load(edited(fit, **changes), trusted=True)
    assert sys.modules.pop("only_in_this_test").Kind


def test_a_fit_opens_without_the_module_that_it_used(data):
    fit = catglm("y ~ np.exp(x)", data)
    absent = load(edited(fit, constants={"np": Reference("module", "no_such")}), trusted=True)
    pd.testing.assert_frame_equal(absent.predict(), fit.predict())
    with pytest.raises(ValueError, match="cannot be imported here"):
        absent.predict(data)


def test_other_pickles_are_refused(tmp_path):
    other = type("Other", (), {"__reduce__": lambda _: (Path.touch, (tmp_path / "ran",))})()
    for content in (other, np.array([None]), {"format": 2}):
        with pytest.raises(ValueError, match="not a (saved )?catglm fit"):
            load(io.BytesIO(pickle.dumps(content)))
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match="array of object"):
        from_plain({"type": "array", "dtype": "O", "shape": [1], "bytes": bytes(8), "metadata": {}})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_of_any_protocol_loads(data, protocol):
    fit = catglm("y ~ np.exp(x)", data)
    assert load(io.BytesIO(pickle.dumps(fit, protocol))).llf == fit.llf


WHOLE = pickle.dumps(catglm("y ~ center(x) + g", simulated(60), ratio="cumulative"), 4)


@settings(max_examples=150)
@given(st.integers(0, len(WHOLE) - 1))
def test_a_file_that_is_cut_short_is_a_value_error(length):
    with pytest.raises(ValueError, match="not a whole saved"):
        load(io.BytesIO(WHOLE[:length]))
