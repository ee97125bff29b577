import numpy as np
import pytest
from oracle import CDFS, RATIOS, numerical_jacobian, simulated

from catglm import catglm, lr_test

BRGLM2 = {
    ("reference", "local"): [
        *(4.11451129, 4.87879297, 4.25839253, 1.53145693, -5.78217383, -4.12949785),
        *(-3.01204833, -1.26482638, -2.91645444, -2.10038697, -1.30478959, 0.07104108),
    ],
    ("adjacent", "global"): [
        -0.91381502,
        0.83467089,
        2.34058061,
        2.56074848,
        -1.56491481,
        -0.90071691,
    ],
    ("adjacent", "local"): [
        *(-0.76428168, 0.62040044, 2.72693561, 1.53145693, -1.65267598, -1.11744952),
        *(-1.74722195, -1.26482638, -0.81606747, -0.79559738, -1.37583067, 0.07104108),
    ],
}


@pytest.mark.parametrize(("ratio", "design"), BRGLM2)
def test_firth_matches_brglm2(wine, ratio, design):
    fit = catglm("rating ~ temp + contact", wine, ratio=ratio, design=design, penalty="jeffreys")
    np.testing.assert_allclose(fit.params, BRGLM2[ratio, design], atol=1e-6)
    assert fit.converged


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("cdf", CDFS)
def test_separated_data_get_a_stationary_point_of_the_penalized_likelihood(ratio, cdf):
    data = simulated(80, 3)
    data["d"] = (data.y == 2) & (data.index < 20)
    fit = catglm(
        "y ~ global(x + d)", data, ratio=ratio, cdf=cdf, penalty="jeffreys", freq_weights="w"
    )

    def objective(params):
        return fit.model.loglike(params) + np.linalg.slogdet(fit.model.information(params))[1] / 2

    params = fit.params.to_numpy()
    assert fit.converged
    assert np.isfinite(fit.bse).all()
    assert fit.llf == pytest.approx(fit.model.loglike(params))
    # Laplace's information has corners, so compare with neighbors and not with a zero gradient.
    assert (
        max(objective(params + h) for h in 1e-3 * np.vstack([np.eye(4), -np.eye(4)]))
        < objective(params) + 1e-6
    )
    if cdf != "laplace":
        np.testing.assert_allclose(numerical_jacobian(objective, params), 0, atol=1e-4)


def test_tools_that_assume_maximum_likelihood_refuse(wine):
    fit = catglm("rating ~ temp + contact", wine, penalty="jeffreys")
    assert "penalized" in str(fit.summary())
    assert fit.anova().attrs["method"] == "wald"
    for tool in (
        lambda: fit.aic,
        lambda: fit.anova("lr"),
        lambda: fit.conf_int(method="profile"),
        lambda: lr_test(catglm("rating ~ temp", wine), fit),
    ):
        with pytest.raises(ValueError, match="penalized"):
            tool()
    with pytest.raises(ValueError, match="does not apply with scale"):
        catglm("rating ~ temp", wine, scale="contact", penalty="jeffreys")
