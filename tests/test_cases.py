"""Known answers from R and from separate fitters."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catglm

FOLDER = Path(__file__).parent / "cases"
CASES = [case for path in sorted(FOLDER.glob("*.json")) for case in json.loads(path.read_text())]


def fit_case(case, **more):
    path = FOLDER / case["file"]
    data = pd.read_csv(
        path if path.exists() else Path(catglm.datasets.__file__).with_name(path.name)
    )
    return getattr(catglm, case.get("function", "catglm"))(
        case["formula"], data, **case["options"], **more
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_known_answer(case):
    expect = case["expect"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fit_case(case)
        probabilities = fit.predict().to_numpy()
    assert (
        [w.category.__name__ for w in caught] == [expect["warning"]]
        if "warning" in expect
        else not caught
    )
    assert fit.llf == pytest.approx(expect["llf"], abs=expect.get("llf_tolerance", 1e-5))
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert len(fit.params) == expect.get("n_params", len(fit.params))
    for name, value in expect.get("params", {}).items():
        assert fit.params[name] == pytest.approx(value, abs=1e-3 * fit.bse[name])
    for key, information in (("bse", "observed"), ("bse_expected", "expected")):
        if key in expect:
            errors = fit.fit(information=information).bse[list(expect[key])]
            np.testing.assert_allclose(errors, list(expect[key].values()), rtol=1e-3)
    columns = fit.model.parameter_table.loc[fit.diverging, "column"].dropna()
    assert set(columns) == set(expect.get("diverging", []))
    assert fit.converged == ("diverging" not in expect)


@pytest.mark.parametrize("method", ["fisher", "newton"])
@pytest.mark.parametrize("case", CASES[:106:5] + CASES[106:], ids=lambda case: case["id"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_method_reaches_the_same_maximum(case, method):
    expect = case["expect"]
    assert fit_case(case, method=method).llf == pytest.approx(
        expect["llf"], abs=expect.get("llf_tolerance", 1e-5)
    )
