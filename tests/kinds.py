"""One fit of each kind of model, for the tests that every kind must pass."""

from functools import cache

import numpy as np
import pandas as pd
from oracle import simulated
from scipy import stats

from catglm import CatGLM, catglm, choice_glm, datasets


def _rows():
    rows = simulated(400)
    return rows.assign(y=pd.Categorical.from_codes(rows.y, ["a", "b", "c", "d"], ordered=True))


def _counts():
    rows = _rows().assign(x=lambda rows: rows.x.round().clip(-1, 1))
    return pd.crosstab([rows.x, rows.g], rows.y).rename(columns=lambda c: f"n_{c}").reset_index()


def _travel():
    rows = datasets.load_travel()
    return rows[~((rows["mode"] == "bus") & (rows.choice == 0) & (rows.individual % 3 == 0))]


_CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "c"}}
_NODES = {"top": {"formula": "local(x)", "ratio": "reference", "cdf": "normal", "reference": "b"}}
_RECIPES = {
    "plain": ("y ~ x * g + bs(z, df=3)", {}),
    "local": (
        "y ~ local(x) + center(z) + C(g, Sum)",
        {"ratio": "adjacent", "cdf": "gumbel_min", "sign": "minus"},
    ),
    "nominal": ("y ~ x + g", {"ratio": "reference", "reference": "b", "freq_weights": "w"}),
    "scale": ("y ~ x + g", {"scale": "z", "cdf": "normal", "thresholds": "equidistant"}),
    "stereotype": ("y ~ stereotype(x + z) + g", {"ratio": "sequential"}),
    "student": ("y ~ x + g", {"cdf": "student", "ratio": "adjacent"}),
    "scipy": ("y ~ x + g", {"cdf": stats.hypsecant(), "offset": "z"}),
    "penalized": ("y ~ x + g", {"penalty": "jeffreys"}),
    "survey": ("y ~ x + g", {"sampling_weights": "w", **_CLUSTERED}),
    "tree": ("y ~ x + g", {"tree": "(a, top(b, c, d))", "nodes": _NODES}),
    "clustered tree": ("y ~ x + g", {"tree": "((a, b), c, d)", "scale": "z", **_CLUSTERED}),
}
KINDS = [*_RECIPES, "counts", "choice", "arrays"]


@cache
def fitted(kind):
    """Return a fit, and data to predict from."""
    if kind == "counts":
        return catglm("n_a + n_b + n_c + n_d ~ x + g", _counts(), ratio="cumulative"), _counts()
    if kind == "choice":
        formula = "choice ~ gc + np.sqrt(invt) + local(ttme) + hinc"
        return (
            choice_glm(formula, _travel(), case="individual", alternative="mode", reference="air"),
            _travel(),
        )
    rows = _rows()
    if kind == "arrays":
        return CatGLM(rows.y, np.array(rows[["x", "z"]]), local=[1]).fit(), rows.rename(
            columns={"x": "x1", "z": "x2"}
        )
    formula, options = _RECIPES[kind]
    return catglm(formula, rows, **options), rows
