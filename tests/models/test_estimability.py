"""What the data cannot estimate is NaN, whatever the coding, and also after saving."""

import pickle

import numpy as np
import pandas as pd
import pytest

from catglm import EstimabilityWarning, catglm, publication_table

pytestmark = pytest.mark.filterwarnings("ignore::catglm.AliasingWarning")


@pytest.mark.parametrize("formula", ["y ~ x + z + total", "y ~ total + z + local(x)"])
@pytest.mark.parametrize("saved", [False, True])
def test_rows_that_break_a_collinear_relation(data, formula, saved):
    fit = catglm(formula, data.assign(total=data.x + 2 * data.z), ratio="adjacent")
    if saved:
        fit.remove_data()
        fit = pickle.loads(pickle.dumps(fit))
    with pytest.warns(EstimabilityWarning):
        found = fit.predict({"x": 1.0, "z": 1.0, "total": [3.0, 3.1]})
    plain = catglm(formula.replace(" + total", "").replace("total + ", ""), data, ratio="adjacent")
    np.testing.assert_allclose(found[:1], plain.predict({"x": 1.0, "z": 1.0}), atol=1e-7)
    assert found.iloc[1].isna().all()


@pytest.mark.parametrize(
    "coding", ["g", "C(g, Sum)", "C(g, Treatment('b'))", "C(g, Treatment('c'))"]
)
def test_a_level_that_a_node_lacks(data, coding):
    rows = data[~((data.g == "c") & (data.y >= 2))]
    fit = catglm(f"y ~ x + {coding}", rows, tree="(0, 1, top(2, 3))")
    new = pd.DataFrame({"x": 0.5, "g": ["a", "c"]})
    with pytest.warns(EstimabilityWarning):
        found = fit.predict(new)
    assert found.isna().to_numpy().tolist() == [[False] * 4, [False, False, True, True]]
    root = catglm("y ~ x + g", rows.assign(y=rows.y.astype(int).clip(upper=2)), ratio="cumulative")
    np.testing.assert_allclose(found[[0, 1]], root.predict(new)[[0, 1]], atol=1e-7)


def test_scores_on_rows_that_break_a_relation(data):
    fit = catglm("y ~ x + twice", data.assign(twice=2 * data.x))
    with pytest.warns(EstimabilityWarning):
        assert fit.prediction_scores(data.assign(twice=0.0)).isna().all()


def test_no_odds_ratio_against_a_cell_without_rows(data):
    rows = data.assign(h=np.where(data.z > data.z.median(), "v", "u"))
    fit = catglm("y ~ g * h", rows[(rows.g != "a") | (rows.h != "u")])
    with pytest.warns(EstimabilityWarning):
        assert fit.odds_ratios().odds_ratio.isna().all()
    with pytest.warns(EstimabilityWarning):
        table = publication_table(fit, exponentiate=False)
    assert " to " not in table.to_string()
    kept = catglm("y ~ g * h", rows[(rows.g != "c") | (rows.h != "v")])
    np.testing.assert_allclose(kept.odds_ratios().odds_ratio, np.exp(kept.params[3:]))


def test_an_effect_inside_a_lone_interaction_says_where_it_holds(data):
    meaning = catglm("y ~ g:h", data.assign(h=data.x > 0)).odds_ratios().meaning
    assert meaning["h[T.True]"].endswith("where g = a")
