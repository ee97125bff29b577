import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from catglm.core.distributions.cdfs import CDFS, Student, StudentFamily, resolve_cdf

EVERY = [*CDFS.values(), Student(3), Student(0.5), Student(200), resolve_cdf(stats.hypsecant(1, 2))]


def student_tail(df):
    return lambda x: mp.betainc(mp.mpf(df) / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2


# The lower tail at x <= 0, and the upper tail at x >= 0.
TAILS = {
    "logistic": (lambda x: 1 / (1 + mp.exp(abs(x))),) * 2,
    "normal": (lambda x: mp.ncdf(-abs(x)),) * 2,
    "laplace": (lambda x: mp.exp(-abs(x)) / 2,) * 2,
    "cauchy": (student_tail(1),) * 2,
    "student(3)": (student_tail(3),) * 2,
    "student(200)": (student_tail(200),) * 2,
    "gumbel_min": (lambda x: -mp.expm1(-mp.exp(x)), lambda x: mp.exp(-mp.exp(x))),
    "gumbel_max": (lambda x: mp.exp(-mp.exp(-x)), lambda x: -mp.expm1(-mp.exp(-x))),
}


@pytest.mark.parametrize("name", TAILS)
@pytest.mark.parametrize("x", [-3000.0, -250.0, -30.0, -5.0, -0.3, 0.7, 5.0, 30.0, 250.0, 3000.0])
def test_both_tails_match_mpmath(name, x):
    if (name, x) in (("gumbel_min", 3000.0), ("gumbel_max", -3000.0)):
        x /= 20  # The logarithm itself would overflow.
    terms = resolve_cdf(name).terms(np.array([x]))
    with mp.workdps(60):
        tail = TAILS[name][x > 0](mp.mpf(x))
        expected = [float(mp.log(tail)), float(mp.log1p(-tail))]
    found = [terms.log_sf[0], terms.log_cdf[0]] if x > 0 else [terms.log_cdf[0], terms.log_sf[0]]
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-280)


@pytest.mark.parametrize("cdf", EVERY, ids=lambda cdf: cdf.name)
@given(st.floats(-4, 4).filter(lambda x: abs(x) > 1e-3))
def test_terms_are_each_others_derivatives(cdf, x):
    points = x + np.array([-1e-6, 0, 1e-6])
    terms = cdf.terms(points)
    (odds, slope, bend) = cdf.log_odds(points)

    def derivative(values):
        return pytest.approx((values[2] - values[0]) / 2e-6, rel=1e-4, abs=1e-4)

    assert np.logaddexp(terms.log_cdf, terms.log_sf) == pytest.approx(0, abs=1e-14)
    assert np.exp(terms.log_pdf - terms.log_cdf)[1] == derivative(terms.log_cdf)
    assert terms.pdf_slope[1] == derivative(terms.log_pdf)
    assert odds == pytest.approx(terms.log_cdf - terms.log_sf, abs=1e-12)
    if slope is not None:
        assert (slope[1], bend[1]) == (derivative(odds), derivative(slope))


@pytest.mark.parametrize("cdf", EVERY, ids=lambda cdf: cdf.name)
def test_quantile_inverts_and_extremes_stay_finite(cdf):
    probabilities = np.array([1e-6, 0.1, 0.5, 0.8, 1 - 1e-6])
    np.testing.assert_allclose(
        np.exp(cdf.terms(cdf.quantile(probabilities)).log_cdf), probabilities, rtol=1e-7
    )
    assert np.isfinite(cdf.terms(np.array([-1e9, -1e3, 1e3, 1e9]))).all()


def test_shape_effect_matches_mpmath():
    x, log_df = np.array([-6.0, -0.5, 2.0]), 1.2
    with mp.workdps(40):
        change = [
            float(mp.diff(lambda t, v=v: student_tail(mp.exp(t))(mp.mpf(v)), log_df)) for v in x
        ]
    expected = -np.sign(x) * change / stats.t.pdf(x, np.exp(log_df))
    np.testing.assert_allclose(StudentFamily().shape_effect(log_df, x).shift, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("cdf", "message"),
    [
        ("logistc", "Did you mean 'logistic'"),
        ("student(0)", "positive"),
        (stats.expon(), "whole real line"),
        (stats.poisson(2), "continuous"),
        (3, "must be a name"),
    ],
)
def test_bad_cdfs_are_named(cdf, message):
    with pytest.raises(ValueError, match=message):
        resolve_cdf(cdf)


@pytest.mark.parametrize("cdf", [CDFS["normal"], *map(Student, [1e-3, 0.3, 1, 3, 30, 1e3, 1e15])])
def test_many_points_get_the_values_that_few_do(cdf):
    x = np.sinh(np.linspace(-12, 12, 4001))
    few = np.hstack([cdf.terms(part) for part in np.array_split(x, 8)])
    np.testing.assert_allclose(cdf.terms(x), few, rtol=2e-12, atol=1e-300)
