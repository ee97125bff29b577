"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from scipy import optimize

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
def test_tests_give_a_number_or_a_reason(kind):
    fit = fitted(kind)[0]
    for tool, methods in (
        ("anova", [None, "wald", "score"]),
        ("parallel_test", [None, "wald", "score", "brant"]),
        ("scale_test", [None, "score"]),
        ("goodness_of_fit", [10]),
    ):
        for method in methods:
            try:
                table = getattr(fit, tool)(method)
            except ValueError as error:
                assert any(
                    reason in str(error)
                    for reason in ("penalized", "Brant's test", "no parallel slopes")
                )
            else:
                assert len(table)
                assert (
                    table.pvalue.between(0, 1)
                    | table.get("note", pd.Series("", table.index)).astype(bool)
                ).all()


@every_kind
def test_intervals(kind):
    fit = fitted(kind)[0]
    name = fit.model.parameter_table["term"].dropna().index[0]
    wald = fit.conf_int(names=name).iloc[0]
    np.testing.assert_allclose(
        fit.delta_method(lambda b: b[name])[["lower", "upper"]].iloc[0], wald
    )
    assert np.isfinite(
        pd.concat([fit.intercepts(), fit.rescaled(), fit.slopes_by_cut()])["se"]
    ).all()
    if kind in ("penalized", "survey", "clustered tree"):
        with pytest.raises(ValueError, match="not valid"):
            fit.conf_int(method="profile")
    else:
        position = list(fit.params.index).index(name)
        upper = fit.conf_int(method="profile", names=name).iloc[0, 1]
        free = fit.bse.notna().to_numpy() & (fit.params.index != name)
        errors = fit.bse.fillna(0).to_numpy()

        def held(moves):
            params = np.array(fit.params)
            params[free] += moves * errors[free]
            params[position] = upper
            return -fit.model.loglike(params)

        with np.errstate(all="ignore"):
            best = optimize.minimize(held, np.zeros(free.sum()), method="SLSQP", tol=1e-9)
        assert 2 * (fit.llf + best.fun) == pytest.approx(3.8415, abs=1e-3)
