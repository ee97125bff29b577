"""The statsmodels interface, and what it prints."""

import inspect

import numpy as np
import pytest
from oracle import simulated
from scipy import stats
from statsmodels.base.model import LikelihoodModel, LikelihoodModelResults
from statsmodels.imputation import mice
from statsmodels.iolib.summary2 import summary_col

from catglm import CatGLM, catglm, datasets, lr_test


def test_the_headline_summary(back_pain):
    fit = catglm(
        "pain ~ global(length) + local(lordosis)", back_pain, ratio="adjacent", cdf="gumbel_min"
    )
    text = " ".join(str(fit.summary()).split())
    for part in (
        "(adjacent, gumbel_min, global + local)",
        "worse < same < slight < moderate < marked < complete",
        "P(Y = j | Y is j or j+1) = F(alpha_j + b'(length) + b_j'(lordosis))",
        "101 used, 0 dropped",
        "-160.369912 with 11 parameters",
        "chi2 22.318 on 6 df",
        "Global effects length 0.4571",
        "towards 'worse'",
    ):
        assert part in text
    assert "-160.369912" in repr(fit)
    assert "proportional odds" in catglm("pain ~ length", back_pain)._repr_html_()
    assert fit.summary2().tables[1].loc["length", "Coef."] == fit.params["length"]
    assert "length,0.4571" in fit.summary().as_csv()


@pytest.mark.parametrize("sign", ["plus", "minus"])
@pytest.mark.parametrize("ratio", ["adjacent", "sequential", "cumulative"])
def test_the_stated_direction_is_true(t, ratio, sign):
    fit = catglm("y ~ g", t, ratio=ratio, sign=sign)
    # In these data g moves the response up.
    assert f"towards '{'high' if fit.params['g'] > 0 else 'low'}'" in " ".join(
        str(fit.summary()).split()
    )


def test_labels_stay_text(t):
    t = t.assign(
        y=t.y.cat.rename_categories(["<b>", "a_b & c", "$5%"]), g=np.take(["x", "<i>#"], t.g)
    )
    fit = catglm("y ~ g", t)
    for report in (fit.summary(), fit.summary2(), fit.get_margeff().summary()):
        assert "&lt;b&gt;" in report.as_html()
        assert not any(tag in report.as_html() for tag in ("<b>", "<i>"))
        assert r"a\_b \& c" in report.as_latex()
        assert not any(raw in report.as_latex() for raw in ("<", "a_b", " $5", "5%"))


def test_wald_tests(data):
    fit = catglm("y ~ x * g + local(z)", data)
    cov, names = fit.cov_params(), ["z[0]", "z[1]", "z[2]"]
    difference = fit.t_test("z[0] - z[1] = 0.1")
    error = np.sqrt(cov.loc["z[0]", "z[0]"] + cov.loc["z[1]", "z[1]"] - 2 * cov.loc["z[0]", "z[1]"])
    assert difference.tvalue[0] == pytest.approx(
        (fit.params["z[0]"] - fit.params["z[1]"] - 0.1) / error
    )
    assert "c0" in str(difference)
    statistic = fit.params[names] @ np.linalg.solve(cov.loc[names, names], fit.params[names])
    assert fit.wald_test(", ".join(names)).pvalue == pytest.approx(stats.chi2.sf(statistic, 3))
    assert fit.f_test(", ".join(names)).fvalue == pytest.approx(statistic / 3)
    terms = fit.wald_test_terms(combine_terms=["g"]).table
    assert terms.loc["z", "statistic"] == pytest.approx(statistic)
    assert terms["df_constraint"].tolist() == [2, 1, 2, 3, 4]
    np.testing.assert_allclose(fit.cov_params(column=names), cov.loc[names, names])
    np.testing.assert_allclose(fit.cov_params(np.eye(len(cov))[:2]), cov.iloc[:2, :2])
    np.testing.assert_allclose(fit.conf_int(0.1)[1], fit.params + stats.norm.ppf(0.95) * fit.bse)


def test_hypotheses_ignore_statsmodels_formula_engine(data, monkeypatch):
    pytest.importorskip("statsmodels", "0.15")
    from statsmodels.formula import options

    monkeypatch.setattr(options, "formula_engine", "formulaic")
    fit = catglm("y ~ local(x:z)", data, ratio="adjacent")
    assert fit.t_test("x:z[1] = 0").pvalue == pytest.approx(fit.pvalues["x:z[1]"])


def test_every_inherited_name_works_or_explains(t):
    fit = catglm("y ~ g", t)
    assert isinstance(fit, LikelihoodModelResults)
    assert isinstance(fit.model, LikelihoodModel)
    given = {"params": fit.params, "r_matrix": "g = 0", "formula": "y ~ t.g"}
    for owner, base in ((fit, LikelihoodModelResults), (fit.model, LikelihoodModel)):
        for name in sorted(set(dir(base)) - {"save", "load", "remove_data", "from_formula"}):
            if not name.startswith("_") and callable(value := getattr(owner, name)):
                needed = [
                    p.name
                    for p in inspect.signature(value).parameters.values()
                    if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
                ]
                try:
                    value(*(given[argument] for argument in needed))
                except NotImplementedError as error:
                    assert "does not apply" in str(error)


def test_fitting_again(t):
    fit = catglm("y ~ g", t, cdf="cauchy", information="expected")
    assert fit.fit() is fit
    robust = fit.fit(cov_type="HC0")
    assert (robust.cov_type, robust.mle_settings["information"], fit.cov_type) == (
        "HC0",
        "expected",
        "nonrobust",
    )
    assert CatGLM.from_formula("y ~ g", t, subset=t.index > 4).fit(disp=0).nobs == 75


def test_summary_col(data):
    text = str(
        summary_col(
            [catglm("y ~ x", data), catglm("y ~ x + local(g)", data)],
            stars=True,
            info_dict={"N": lambda fit: fit.nobs},
        )
    )
    assert "g[T.b][2]" in text
    assert f"{catglm('y ~ x', data).params['x']:.4f}***" in text


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mice_pools_by_rubins_rules(data):
    np.random.seed(0)
    rows = data[["x", "z"]].assign(y=data.y.cat.codes * 1.0, x=data.x.where(data.index % 5 > 0))
    imputer = mice.MICE(
        "y ~ x + z", CatGLM, mice.MICEData(rows), n_skip=0, init_kwds={"ratio": "cumulative"}
    )
    pooled = imputer.fit(1, 4)
    params = np.array([fit.params for fit in imputer.results_list])
    within = np.mean([fit.bse**2 for fit in imputer.results_list], axis=0)
    np.testing.assert_allclose(pooled.bse, np.sqrt(within + 1.25 * params.var(axis=0, ddof=1)))
    assert "Intercept[0.0]" in str(pooled.summary())


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        (("y ~ x", {}), ("y ~ x + g", {}), 2),
        (("y ~ x + g", {}), ("y ~ local(center(x)) + C(g, Sum)", {}), 2),
        (("y ~ I(x + z)", {}), ("y ~ x + z", {}), 1),
        (("y ~ x", {}), ("y ~ bs(x, df=4)", {}), 3),
        (("y ~ x", {"offset": "z"}), ("y ~ x + z", {"sign": "minus"}), 1),
        (("y ~ x", {"thresholds": "equidistant"}), ("y ~ x", {"scale": "z"}), 2),
        (("y ~ x + z", {}), ("y ~ stereotype(x + z)", {}), 2),
        (("y ~ x", {"cdf": "student(3)"}), ("y ~ x", {"cdf": "student"}), 1),
        (
            ("y ~ x", {"ratio": "reference", "reference": 1}),
            ("y ~ x + z", {"ratio": "reference"}),
            3,
        ),
    ],
)
def test_lr_test_sees_nesting(data, small, large, df):
    first, second = (catglm(formula, data, **options) for formula, options in (small, large))
    test = lr_test(second, first)
    assert (test.statistic, test.df) == (pytest.approx(2 * (second.llf - first.llf)), df)
    assert second.compare_lr_test(first) == (
        test.statistic,
        pytest.approx(stats.chi2.sf(test.statistic, df)),
        df,
    )
    assert f"{second.llf:.6f}" in str(test)


@pytest.mark.parametrize(
    ("formula", "options", "rows", "message"),
    [
        ("y ~ x + z", {}, slice(1, None), "different rows"),
        ("y ~ x + z", {}, slice(None, None, -1), "different rows"),
        ("y ~ x + z", {"freq_weights": "w"}, slice(None), "different weights"),
        ("y ~ x + z", {"ratio": "adjacent"}, slice(None), "different ratio"),
        ("y ~ x + z", {"cdf": "normal"}, slice(None), "different cdf"),
        ("y ~ z + g", {}, slice(None), "not nested"),
        ("y ~ z", {}, slice(None), "not nested"),
        ("y ~ I(x + z / 100) + g", {}, slice(None), "not nested"),
        ("y ~ x + g", {"offset": "z"}, slice(None), "not nested"),
        ("y ~ x + g", {"thresholds": "equidistant"}, slice(None), "not nested"),
        ("y ~ x + g", {"categories": [1, 0, 2, 3]}, slice(None), "not nested"),
        ("y ~ x + z", {"sampling_weights": "w"}, slice(None), "sampling weights.*wald"),
    ],
)
def test_lr_test_refuses(data, formula, options, rows, message):
    with pytest.raises(ValueError, match=message):
        lr_test(catglm("y ~ x", data), catglm(formula, data[rows], **options))


@pytest.mark.parametrize(
    ("name", "shape", "response"),
    [("back_pain", (101, 4), "pain"), ("wine", (72, 4), "rating"), ("housing", (72, 5), "Sat")],
)
def test_datasets(name, shape, response):
    data = getattr(datasets, f"load_{name}")()
    assert (data.shape, data[response].cat.ordered, data.isna().any().any()) == (shape, True, False)


def test_nesting_is_checked_on_every_row():
    rows = simulated(30_000).assign(nearly=lambda d: d.x.mask(d.index % 9001 == 77, 0.0))
    small, large = (catglm(f, rows, ratio="cumulative") for f in ("y ~ x", "y ~ nearly + z"))
    with pytest.raises(ValueError, match="not nested"):
        lr_test(small, large)
