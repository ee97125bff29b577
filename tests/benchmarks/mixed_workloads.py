"""Random effects beside clmm and gpboost, and at sizes that no peer reaches."""

from functools import partial

import numpy as np
from workloads import Workload, covariates, cut, fit, terms


def grouped(n=20_000, groups=1_000, crossed=0, slope=0.0, n_categories=5, seed=5):
    rng = np.random.default_rng(seed)
    data = covariates(n, 5, rng)
    latent = data.to_numpy() @ rng.normal(0, 0.4, 5) + rng.logistic(size=n)
    data["g"] = g = rng.integers(groups, size=n)
    own, other = rng.normal(size=(2, groups))
    latent += own[g] + slope * (0.3 * own + other)[g] * data.x1.to_numpy()
    if crossed:
        data["h"] = h = rng.integers(crossed, size=n)
        latent += rng.normal(0, 0.6, crossed)[h]
    return data.assign(y=cut(latent, n_categories))


def gpboost(factors, data):
    from gpboost import GPModel

    model = GPModel(group_data=data[factors], likelihood="bernoulli_logit")
    x = np.column_stack([np.ones(len(data)), data.filter(like="x")])
    model.fit(y=data.y.to_numpy() - 1, X=x)
    model.get_coef(std_err=True)
    return lambda: -model.get_current_neg_log_likelihood()


def clmm(random):
    factors = "d$g <- factor(d$g); if (!is.null(d$h)) d$h <- factor(d$h)"
    call = f"clmm({FIXED} + {random}, data = d, control = clmm.control(useMatrix = TRUE))"
    return {"ordinal::clmm": f"{{{factors}; {call}}}"}


FIXED = f"y ~ {terms(1, 5)}"
ONE, SLOPE, CROSSED = "(1 | g)", "(1 + x1 | g)", "(1 | g) + (1 | h)"
TWO_FACTORS = partial(grouped, groups=500, crossed=100)

WORKLOADS = [
    Workload(
        "random intercept, 20,000 x 5, J = 5, 1,000 groups, Laplace",
        grouped,
        fit(f"{FIXED} + {ONE}", quadrature=1),
        clmm(ONE),
    ),
    Workload(
        "the same, by the default quadrature",
        grouped,
        fit(f"{FIXED} + {ONE}"),
        clmm(ONE),
        llf_tolerance=3e-4,  # clmm's is Laplace's approximation to ours.
    ),
    Workload(
        "correlated random slope, same size, Laplace",
        partial(grouped, slope=0.5),
        fit(f"{FIXED} + {SLOPE}", quadrature=1),
        clmm(SLOPE),
    ),
    Workload(
        "crossed random intercepts, 500 x 100",
        TWO_FACTORS,
        fit(f"{FIXED} + {CROSSED}"),
        clmm(CROSSED),
    ),
    Workload(
        "binary, random intercept, Laplace",
        partial(grouped, n_categories=2),
        fit(f"{FIXED} + {ONE}", quadrature=1),
        python_peers={"gpboost": partial(gpboost, ["g"])},
    ),
    Workload(
        "binary, crossed random intercepts",
        partial(TWO_FACTORS, n_categories=2),
        fit(f"{FIXED} + {CROSSED}"),
        python_peers={"gpboost": partial(gpboost, ["g", "h"])},
        llf_tolerance=1e-4,  # gpboost estimates its determinant stochastically.
    ),
]
