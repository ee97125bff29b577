"""Equivalent models, and live agreement with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import CDFS, RATIOS
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from catglm import CatGLM, catglm


def test_closed_form(t):
    fit = catglm("y ~ g", t)
    np.testing.assert_allclose(fit.params, [0, np.log(3), -np.log(3)], atol=1e-9)
    np.testing.assert_allclose(fit.bse, [0.307318, 0.333333, 0.428174], atol=1e-6)
    assert list(fit.params.index) == ["Intercept[low]", "Intercept[mid]", "g"]
    assert (fit.llf, fit.aic, fit.bic, fit.llr) == pytest.approx(
        (-83.177662, 172.3553, 179.5014, 6.7960), abs=1e-4
    )
    assert (fit.nobs, fit.df_model, fit.df_resid) == (80, 1, 77)
    assert fit.llr_pvalue == pytest.approx(stats.chi2.sf(fit.llr, 1))


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("adjacent", "reference", {"design": "local"}),
        ("cumulative", "sequential", {"cdf": "gumbel_min"}),
    ],
)
def test_equivalent_ratios(data, first, second, options):
    fits = [catglm("y ~ x + g", data, ratio=ratio, **options) for ratio in (first, second)]
    np.testing.assert_allclose(fits[0].predict(), fits[1].predict(), atol=1e-9)


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize(
    ("cdf", "link"),
    [
        ("logit", "Logit"),
        ("probit", "Probit"),
        ("cloglog", "CLogLog"),
        ("loglog", "LogLog"),
        ("cauchit", "Cauchy"),
    ],
)
def test_two_categories_give_the_binary_glm(data, ratio, cdf, link):
    high = data.y > 1
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    peer = sm.GLM(~high, sm.add_constant(data[["x", "z"]]), family).fit(tol=1e-13)
    fit = catglm("high ~ x + z", data, ratio=ratio, cdf=cdf, information="expected")
    np.testing.assert_allclose([fit.params, fit.bse], [peer.params, peer.bse], atol=1e-6)


@pytest.mark.parametrize("ratio", ["adjacent", "cumulative"])
@pytest.mark.parametrize(("cdf", "mirror"), [("gumbel_min", "gumbel_max"), ("normal", "normal")])
def test_reversal(data, ratio, cdf, mirror):
    fit = catglm("y ~ x + local(z)", data, ratio=ratio, cdf=cdf)
    reverse = catglm("y ~ x + local(z)", data, ratio=ratio, cdf=mirror, categories=[3, 2, 1, 0])
    np.testing.assert_allclose(fit.predict(), reverse.predict().iloc[:, ::-1], atol=1e-9)


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("cdf", CDFS)
def test_intercepts_alone_give_the_shares(t, ratio, cdf):
    fit = catglm("y ~ 1", t, ratio=ratio, cdf=cdf)
    np.testing.assert_allclose(fit.predict().iloc[0], [3 / 8, 2 / 8, 3 / 8])
    assert fit.llf == pytest.approx(fit.llnull)


def test_logit(data):
    peer = sm.Logit(data.y > 1, sm.add_constant(data.x)).fit(disp=0)
    fit = CatGLM(data.y > 1, data.x, reference=False).fit()
    np.testing.assert_allclose(
        [fit.params, fit.bse, fit.pvalues], [peer.params, peer.bse, peer.pvalues], atol=1e-8
    )


@pytest.mark.parametrize("at", ["overall", "mean"])
def test_mnlogit_and_its_margins(data, at):
    peer = sm.MNLogit(data.y.cat.codes, sm.add_constant(data[["x", "z"]])).fit(disp=0)
    fit = catglm("y ~ x + z", data, ratio="reference", reference=0)
    np.testing.assert_allclose(
        [fit.params, fit.bse], [np.ravel(peer.params), np.ravel(peer.bse)], atol=1e-7
    )
    assert (fit.llf, fit.llnull, fit.aic, fit.bic, fit.prsquared) == pytest.approx(
        (peer.llf, peer.llnull, peer.aic, peer.bic, peer.prsquared)
    )
    ours = fit.get_margeff(at)
    theirs = peer.get_margeff(at)
    np.testing.assert_allclose(
        [ours.margeff, ours.margeff_se], [theirs.margeff, theirs.margeff_se], atol=1e-7
    )


@pytest.mark.parametrize(
    ("cdf", "distr"),
    [("logistic", "logit"), ("normal", "probit"), (stats.hypsecant(), stats.hypsecant)],
)
def test_ordered_model(data, cdf, distr):
    peer = OrderedModel(data.y, data[["x", "z"]], distr=distr).fit(method="newton", disp=0)
    fit = catglm("y ~ x + z", data, cdf=cdf, sign="minus")
    np.testing.assert_allclose(
        [fit.params[-2:], fit.bse[-2:]], [peer.params[:2], peer.bse[:2]], atol=1e-5
    )
    np.testing.assert_allclose(fit.predict(), peer.predict(), atol=1e-6)


def test_sign_flips_slopes_and_offset(data):
    plus = catglm("y ~ x + local(g)", data, offset=-data.z)
    minus = catglm("y ~ x + local(g)", data, offset="z", sign="minus")
    np.testing.assert_allclose(minus.params, plus.params * np.r_[[1] * 3, [-1] * 7], atol=1e-8)


def test_offset_matches_clm(wine):
    fit = catglm("rating ~ contact", wine, offset=0.1 * wine.judge)
    assert fit.llf == pytest.approx(-97.7449932, abs=1e-6)
    assert fit.llnull == pytest.approx(catglm("rating ~ 1", wine, offset=0.1 * wine.judge).llf)
    pd.testing.assert_frame_equal(fit.predict(wine, offset=0.1 * wine.judge), fit.predict())
    with pytest.raises(ValueError, match="Pass offset="):
        fit.predict(wine)


def test_arrays_equal_the_formula(data):
    fit = catglm("y ~ x + local(z)", data, scale="x")
    for exog, names in (
        (data[["x", "z"]], ("x", "z")),
        (data[["x", "z"]].to_numpy(), ("x1", "x2")),
    ):
        arrays = CatGLM(data.y, exog, local=[names[1]], scale=names[0]).fit()
        np.testing.assert_allclose(arrays.params, fit.params)
        np.testing.assert_allclose(arrays.predict(exog[:3]), fit.predict()[:3])
    counts = np.eye(4)[data.y.cat.codes]
    assert CatGLM(counts, data.x, ratio="cumulative").fit().llf == pytest.approx(
        catglm("y ~ x", data).llf
    )
    assert CatGLM(data.y).fit().llf == pytest.approx(fit.llnull)
