import numpy as np
import pandas as pd
import pytest
from kinds import fitted

from catglm import catglm


def test_a_clustered_summary_shows_t_and_its_df(wine):
    plain = catglm("rating ~ temp + contact", wine)
    clustered = plain.clustered("judge")
    assert plain.summary().tables[1].data[0][3:5] == ["z", "P>|z|"]
    header, *_, last = clustered.summary().tables[1].data
    assert header[3:6] == ["t", "df", "P>|t|"]
    expected = clustered.summary_frame().iloc[-1][["z", "df", "pvalue"]]
    assert [float(cell) for cell in last[3:6]] == pytest.approx(expected.tolist(), abs=0.006)
    assert {"t", "P>|t|", "df"} <= set(clustered.summary2().tables[1])


def test_a_wide_term_is_shortened_and_the_others_are_kept():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"k": np.arange(3200) % 320, "x": rng.normal(size=3200)})
    rows["y"] = (np.arange(3200) // 320 + rng.integers(2, size=3200)) % 3
    summary = catglm("y ~ C(k) + x", rows, ratio="cumulative").summary()
    assert "Global effects (11 of 320; see summary_frame())" in str(summary)
    assert summary.tables[1].data[-1][0] == "x"


def test_a_wide_lasso_shows_the_estimates_that_are_not_zero():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 400))).add_prefix("x")
    fit = catglm("y ~ .", rows.assign(y=pd.qcut(rows.x399, 3)), penalty="lasso", alpha=0.15)
    header, *shown = fit.summary().tables[1].data
    assert header == ["", "coef"]
    assert [row[0] for row in shown] == list(fit.params.index[fit.params != 0])


def test_a_tree_names_the_members_of_a_node():
    assert "node1 = {a, b}" in str(fitted("clustered tree")[0].summary())
