"""Known answers from R and from separate fitters."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catglm

FOLDER = Path(__file__).parent / "cases"


def cases(*names):
    paths = (FOLDER / f"{name}.json" for name in names)
    return [case for path in paths if path.exists() for case in json.loads(path.read_text())]


CASES = cases("core", "hard", "models", "trees", "mixed", "penalized", "choice", "survey")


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
    seen = [w.category.__name__ for w in caught]
    if expect.get("may_warn"):
        seen = [name for name in seen if name in ("ConvergenceWarning", "RuntimeWarning")]
    assert seen == ([expect["warning"]] if "warning" in expect else [])
    assert fit.llf == pytest.approx(expect["llf"], abs=expect.get("llf_tolerance", 1e-5))
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert len(fit.params) == expect.get("n_params", len(fit.params))
    for name, value in expect.get("params", {}).items():
        assert abs(fit.params[name] - value) <= expect.get("param_tolerance", 1e-3) * fit.bse[name]
    for name, value in expect.get("values", {}).items():
        assert abs(fit.params[name] - value) <= expect["value_tolerance"]
    for name, limits in expect.get("conf_int", {}).items():
        np.testing.assert_allclose(fit.conf_int().loc[name], limits, 0, 3e-3 * fit.bse[name])
    if "nonzero" in expect:
        assert np.count_nonzero(fit.params.filter(regex="^(?!Intercept)")) == expect["nonzero"]
    if "probabilities" in expect:
        np.testing.assert_allclose(probabilities[:3], expect["probabilities"], 0, 2e-4)
    for variable, columns in expect.get("elasticities", {}).items():
        table = pd.DataFrame(columns).T
        found = fit.elasticities(variable).estimate.loc[table.index, table.columns]
        np.testing.assert_allclose(found, table, 1e-5, 1e-4)
    if "logsum" in expect:
        logsums = np.ravel(fit.predict(which="logsum"))[:3]
        np.testing.assert_allclose(logsums, expect["logsum"], 1e-5, 1e-4)
    for key, options in (("bse", {}), ("bse_expected", {"information": "expected"})):
        if key in expect:
            errors = fit.fit(**options).bse[list(expect[key])]
            np.testing.assert_allclose(
                errors, list(expect[key].values()), rtol=expect.get("bse_tolerance", 1e-3)
            )
    columns = fit.model.parameter_table.loc[fit.diverging, "column"].dropna()
    assert set(columns) == set(expect.get("diverging", []))
    assert fit.converged == ("diverging" not in expect)


@pytest.mark.parametrize("method", ["fisher", "newton"])
@pytest.mark.parametrize(
    "case", cases("core")[::5] + cases("hard", "models", "trees"), ids=lambda case: case["id"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_method_reaches_the_same_maximum(case, method):
    expect = case["expect"]
    assert fit_case(case, method=method).llf == pytest.approx(
        expect["llf"], abs=expect.get("llf_tolerance", 1e-5)
    )
