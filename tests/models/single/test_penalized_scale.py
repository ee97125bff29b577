"""A penalty must not depend on where a scale variable has its origin."""

import numpy as np
import pandas as pd
import pytest

from catglm import catglm


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_the_origin_of_the_scale_does_not_matter(penalty):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=1000), "age": rng.normal(45, 12, 1000)})
    noise = np.exp((rows.age - 45) / 30) * rng.logistic(size=1000)
    rows["y"] = pd.Categorical(np.digitize(rows.x + noise, [-1, 0, 1]), ordered=True)
    raw, centered = (
        catglm("y ~ x", rows, scale=scale, penalty=penalty, alpha=0.02)
        for scale in ("age", "I(age - 45)")
    )
    np.testing.assert_allclose(raw.predict(), centered.predict(), atol=1e-7)
    assert raw.params["scale.age"] == pytest.approx(1 / 30, abs=0.005)
