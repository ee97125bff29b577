"""Random effects are nested by their groups of rows, not by their names."""

import numpy as np
import pandas as pd
import pytest

from catglm import catglm, lr_test


@pytest.fixture(scope="module")
def pupils():
    rng, room = np.random.default_rng(0), np.arange(480) // 8
    rows = pd.DataFrame({"x": rng.normal(size=480), "room": room, "school": room // 5})
    latent = rows.x + rng.normal(size=60)[room] + rng.normal(size=12)[room // 5]
    return rows.assign(
        y=pd.Categorical(np.digitize(latent + rng.logistic(size=480), [-1, 1]), ordered=True)
    )


def test_an_outer_level_is_tested_under_either_spelling(pupils):
    inner = catglm("y ~ x + (1 | room)", pupils)
    slashed, summed = (
        lr_test(inner, catglm(f"y ~ x + {terms}", pupils))
        for terms in ("(1 | school/room)", "(1 | school) + (1 | room)")
    )
    assert (slashed.df, slashed.pvalue) == (1, pytest.approx(summed.pvalue, rel=1e-3))


def test_other_groups_under_one_name_are_not_nested(pupils):
    other = catglm("y ~ x + (1 | room)", pupils.assign(room=pupils.school))
    with pytest.raises(ValueError, match="not nested"):
        lr_test(catglm("y ~ (1 | room)", pupils), other)
