"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted

from catglm import catglm

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
def test_the_bootstrap_is_near_the_analytic_errors(kind):
    fit, new = fitted(kind)
    if kind == "student":
        # The unit of its coefficients changes with the df, and that of probabilities does not.
        result = fit.bootstrap(15, statistic=lambda one: one.predict(new[:1]))
        errors = fit.get_prediction(new[:1]).se.to_numpy()[0]
    else:
        result, errors = fit.bootstrap(15 if kind == "stereotype" else 40), fit.bse
    assert 0.6 < np.nanmedian(result.bse / errors) < 1.6
    assert "Percentile intervals" in str(result)


def test_the_bootstrap_repeats_and_resamples_clusters(data):
    copies = catglm("y ~ x", pd.concat([data] * 4).reset_index())
    first, second = (
        copies.bootstrap(100, groups="index", statistic=lambda fit: fit.params[["x"]], seed=3)
        for _ in range(2)
    )
    assert first.replicates.equals(second.replicates)
    assert first.bse["x"] == pytest.approx(2 * copies.bse["x"], rel=0.2)


def test_a_statistic_may_be_a_frame(data):
    fit = catglm("y ~ x", data)
    found = fit.bootstrap(60, statistic=lambda one: one.get_margeff().margeff)
    np.testing.assert_allclose(found.bse, fit.get_margeff().margeff_se.iloc[0], rtol=0.35)
