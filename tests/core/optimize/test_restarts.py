"""Large heavy-tailed fits must find the maximum that a climb from the truth finds."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from catglm import CatGLM


def contaminated(seed, n_moving, n_wrong, code, background):
    """z matters in a few rows, and some others hold a code for missing as if it were a value."""
    rng, n = np.random.default_rng(seed), 20_000
    x, z = rng.normal(size=n), background * rng.normal(size=n)
    at = rng.choice(n, n_moving, replace=False)
    z[at] = rng.normal(size=n_moving)
    y = np.digitize(x + 3 * z + rng.standard_cauchy(n), [-1, 1])
    z[at[:n_wrong]], y[at[:n_wrong]] = code, 0 if code > 0 else 2
    return pd.DataFrame({"x": x, "z": z, "y": y})


@pytest.mark.parametrize("cdf", ["cauchy", "student(2)"])
@pytest.mark.parametrize(
    "shape",
    [(1, 200, 10, 99, 0), (2, 100, 3, -999, 0.01), (3, 600, 30, 99, 0), (4, 60, 2, 9999, 0)],
)
def test_a_few_rows_decide_the_best_maximum(cdf, shape):
    model = CatGLM.from_formula("y ~ x + z", contaminated(*shape), ratio="cumulative", cdf=cdf)
    peaks = (
        optimize.minimize(
            lambda b: -model.loglike(b), [-1, 1, -1, slope], jac=lambda b: -model.score(b)
        )
        for slope in (-3, 0)
    )
    assert model.fit().llf >= -min(peak.fun for peak in peaks) - 1e-6
