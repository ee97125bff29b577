import datetime
import io
import os
import pickle
import pickletools
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from kinds import KINDS, fitted
from scipy import sparse

from catglm import CatGLM, catglm, load, restore, stepwise

# pandas 2 cannot read the zone files of a recent dateutil.
FROM_FILE = "dateutil/" * (int(pd.__version__.split(".")[0]) >= 3)
ZONES = [FROM_FILE + "Europe/Paris", "+05:30", tz.tzutc(), tz.tzoffset("X", -3600), tz.tzlocal()]


def saved(fit, **options):
    fit.save(file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remove_data", [False, True])
def test_round_trip(kind, remove_data):
    fit, new = fitted(kind)
    copy = load(io.BytesIO(saved(fit, remove_data=remove_data)))
    assert (str(copy.summary()), copy.call()) == (str(fit.summary()), fit.call())
    pd.testing.assert_frame_equal(
        copy.get_prediction(new).summary_frame(), fit.get_prediction(new).summary_frame()
    )
    if remove_data:
        for tool in (copy.predict, copy.anova, copy.get_margeff, copy.residuals, copy.bootstrap):
            with pytest.raises(ValueError, match="needs the training rows"):
                tool()
    else:
        pd.testing.assert_frame_equal(copy.predict(), fit.predict())
        pd.testing.assert_frame_equal(copy.anova("wald"), fit.anova("wald"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_names_one_public_function(kind):
    fit = fitted(kind)[0]
    for content in (saved(fit), pickle.dumps(fit, 4), pickle.dumps(fit.model, 4)):
        operations = [
            (operation.name, argument) for operation, argument, _ in pickletools.genops(content)
        ]
        assert [name for name, _ in operations].count("STACK_GLOBAL") == 1
        assert [text for name, text in operations if name == "SHORT_BINUNICODE"][:2] == [
            "catglm",
            "restore",
        ]


def test_a_new_process_predicts(data, tmp_path):
    knots = [2.0]
    fit = catglm(
        "y ~ center(x) + local(bs(z, knots=knots)) + pd.cut(w, [0, 1, 3]) + np.log1p(c)",
        data,
        ratio="adjacent",
    )
    fit.save(tmp_path / "fit", remove_data=True)
    data.to_csv(tmp_path / "new.csv")
    code = (
        "import catglm, pandas; fit = catglm.load('fit');"
        " print(fit.predict(pandas.read_csv('new.csv')).iloc[7, 1], fit.summary())"
    )
    value, summary = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, text=True
    ).split(" ", 1)
    assert (float(value), summary.rstrip()) == (
        pytest.approx(fit.predict().iloc[7, 1]),
        str(fit.summary()),
    )
    assert len(knots) == 1


@pytest.mark.parametrize("options", [{}, {"tree": "((0, 1), 2, 3)"}])
def test_remove_data_leaves_no_rows(data, options):
    rows = data.set_axis([f"patient{i}" for i in range(300)]).assign(
        c=lambda d: "clinic" + d.c.astype(str)
    )
    fit = catglm("y ~ center(x) + g", rows, cov_type="cluster", cov_kwds={"groups": "c"}, **options)
    secrets = (b"patient7", b"clinic7", data.x.to_numpy()[7].tobytes())
    assert all(secret in saved(fit) for secret in secrets)
    assert not any(secret in saved(fit, remove_data=True) for secret in secrets)
    summary = str(fit.summary())
    fit.remove_data()
    assert not any(secret in pickle.dumps(fit) for secret in secrets)
    assert str(fit.summary()) == summary


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=300, tz="Europe/Paris"),
        pd.period_range("2020", periods=300, freq="M"),
        pd.MultiIndex.from_product([range(100), list("abc")], names=["id", None]),
        pd.Index([None, *"x" * 299]),
        pd.Index([pd.NA, *range(299)], dtype="Int64"),
        pd.DatetimeIndex([pd.NaT, *["2020"] * 299], tz="UTC"),
        *(pd.date_range("2020", periods=300, tz=zone) for zone in ZONES),
        pd.CategoricalIndex(pd.cut(np.arange(300), 4)),
        pd.interval_range(pd.Timestamp("2020", tz=FROM_FILE + "Asia/Tokyo"), periods=300),
        pd.timedelta_range("1ns", periods=300, freq="7h"),
        pd.Index([uuid.UUID(int=i) for i in range(300)]),
        pd.Index([datetime.time(i % 24) for i in range(300)]),
        pd.Index([Path(str(i)) for i in range(300)]),
        pd.Index([(i, "a") for i in range(300)], tupleize_cols=False),
        pd.Index(np.uint64(2**63) + np.arange(300, dtype="uint64")),
    ],
)
def test_any_index_is_kept(data, index):
    found = load(io.BytesIO(saved(catglm("y ~ x", data.set_axis(index))))).predict().index
    assert [str(label) for label in found[1:]] == [str(label) for label in index[1:]]


def doubled(values):
    return 2 * values


def test_functions(data, tmp_path):
    fit = catglm("y ~ doubled(x)", data)
    np.testing.assert_allclose(
        pickle.loads(saved(pickle.loads(saved(fit)))).predict(data), fit.predict()
    )
    (path := tmp_path / "fit").write_text("earlier")
    with pytest.raises(ValueError, match="cannot be saved.*lambda"):
        catglm("y ~ f(x)", data, eval_env={"f": lambda x: x}).save(path)
    assert path.read_text() == "earlier"


def test_a_search_path_is_kept(data):
    fit = stepwise("y ~ x + z", data)
    pd.testing.assert_frame_equal(pickle.loads(saved(fit)).search_path, fit.search_path)


def test_files_that_cannot_be_read(data):
    with pytest.raises(ValueError, match="newer catglm"):
        restore({"format": 99})
    with pytest.raises(ValueError, match="not a whole saved"):
        load(io.BytesIO(saved(catglm("y ~ x", data))[:100]))


@pytest.mark.parametrize(("name", "count"), [("format_1", 14), ("format_2", 24)])
def test_every_format_still_opens(name, count):
    entries = pickle.loads((Path(__file__).parents[1] / "cases" / f"{name}.catglm").read_bytes())
    assert len(entries) == count
    for entry in entries:
        whole, bare = (load(io.BytesIO(entry[key])) for key in ("whole", "bare"))
        np.testing.assert_allclose(whole.predict()[:5], entry["fitted"])
        assert whole.model.loglike(whole.params) == pytest.approx(entry["llf"])
        for fit in (whole, bare):
            assert (fit.params.to_dict(), fit.llf) == (entry["params"], entry["llf"])
            np.testing.assert_allclose(fit.bse, entry["bse"])
            np.testing.assert_allclose(fit.predict(pd.DataFrame(entry["new"])), entry["predicted"])
            assert f"{entry['llf']:.6f}" in str(fit.summary())


def test_a_save_that_fails_leaves_the_old_file(data, tmp_path, monkeypatch):
    fit = catglm("y ~ x", data)
    (path := tmp_path / "fit").write_text("earlier")
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)

    def full(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        fit.save(path)
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)
    fit.save(link)
    assert (load(path).llf, link.is_symlink(), path.stat().st_mode & 0o777) == (
        fit.llf,
        True,
        0o600,
    )
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        fit.save(tmp_path / "none" / "fit")


def initial(names):
    return names.str[-1].astype(float)


@pytest.mark.parametrize(
    ("term", "predicts"),
    [
        ("I(x / len(full))", True),
        ("I(x - full.x.mean() + full.shape[0])", True),
        ("doubled(x)", True),
        ("name.str[-1].astype(float)", True),
        ("pd.cut(x, full.x.quantile([0, 0.5, 1]), include_lowest=True)", True),
        ("initial(name)", False),
        ("name.map(full.set_index('name').x)", False),
        ("name.isin(full[full.x > 0].name.tolist())", False),
        ("name.isin(name[x > 0])", False),
        ("x.groupby(g).transform('mean')", False),
    ],
)
def test_no_frame_leaves_its_rows_in_a_term(data, term, predicts):
    full = data.assign(name=pd.Categorical([f"patient{i}" for i in data.index]))
    full["name"] = full.name.astype(str) if "map" in term else full.name
    fit = catglm(f"y ~ {term}", full[5:])
    content = saved(fit, remove_data=True)
    inner = np.sort(full.x)[1:-1]
    assert b"patient" not in content
    assert not any(value.tobytes() in content for value in inner)
    copy = load(io.BytesIO(content), trusted=True)
    if predicts:
        np.testing.assert_allclose(copy.predict(full[5:9]), fit.predict()[:4])
    else:
        with pytest.raises(ValueError, match="left out when|depends on the other rows"):
            copy.predict(full[5:9])


def test_a_function_that_changed_after_saving_is_refused(data, monkeypatch):
    contents = [saved(catglm("y ~ doubled(x)", data), remove_data=bare) for bare in (False, True)]
    monkeypatch.setitem(globals(), "doubled", lambda values: 3 * values)
    for content in contents:
        with pytest.raises(ValueError, match="has changed"):
            load(io.BytesIO(content), trusted=True).predict(data)


def test_sparse_columns_are_saved_sparse(data):
    exog = sparse.random_array((300, 40), density=0.2, rng=0)
    fit = CatGLM(data.y, exog).fit()
    copy = load(io.BytesIO(saved(fit)))
    pd.testing.assert_frame_equal(copy.predict(), fit.predict(exog))
    assert len(saved(fit)) - len(saved(fit, remove_data=True)) < 300 * 40 * 8 / 2


@pytest.mark.parametrize(
    "term",
    ["name.map(look.to_dict())", "name.map(dict(look))", "name.isin(look[look > 0].index)"],
)
def test_rows_of_a_series_are_left_out_too(data, term):
    rows = data.assign(name=[f"patient{i}" for i in data.index])
    fit = catglm(f"y ~ {term}", rows, eval_env={"look": rows.set_index("name").x})
    assert b"patient" not in saved(fit, remove_data=True)
