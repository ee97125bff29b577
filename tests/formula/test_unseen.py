import numpy as np
import pytest

from catglm import catglm


@pytest.mark.parametrize("factor", ["g", "C(g, Sum)", "C(c)", "C(c, Treatment(3))"])
def test_an_average_level_is_the_weighted_mean_of_the_levels(data, factor):
    fit = catglm(f"y ~ x + {factor}", data, freq_weights="w")
    expected = np.average(fit.predict(data.assign(x=1), "linear"), axis=0, weights=data.w)
    new = [{"x": 1, "g": "new", "c": 99}, data.iloc[0].to_dict()]
    found = fit.predict(new, "linear", unseen="average")
    np.testing.assert_allclose(found, [expected, fit.predict(which="linear").iloc[0]])


def test_the_other_ways(data):
    fit = catglm("y ~ x + C(g, Treatment('b'))", data)
    new = {"x": [np.nan, 0, 1], "g": ["a", "new", "c"]}
    known = fit.predict({**new, "g": ["a", "b", "c"]})
    np.testing.assert_allclose(fit.predict(new, unseen="reference"), known)
    known.iloc[1] = np.nan
    np.testing.assert_allclose(fit.predict(new, unseen="nan"), known)
    assert fit.get_prediction(new, unseen="nan").se.isna().all(axis=1).tolist() == [
        True,
        True,
        False,
    ]
    with pytest.raises(ValueError, match="never saw: 'new'.*unseen="):
        fit.predict(new)
    with pytest.raises(ValueError, match="Did you mean 'average'"):
        fit.predict(new, unseen="avarage")
