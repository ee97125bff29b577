"""The benchmark's data sets, our call on each, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from catglm import CatGLM, catglm, choice_glm, datasets


def covariates(n, p, rng):
    """Dense columns, with correlation 0.5 between neighbors."""
    correlation = 0.5 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    x = rng.normal(size=(n, p)) @ np.linalg.cholesky(correlation).T
    return pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(p)])


def cut(latent, n_categories):
    edges = np.quantile(latent, np.linspace(0, 1, n_categories + 1)[1:-1])
    return np.searchsorted(edges, latent) + 1


def ordinal(n=200_000, p=20, n_categories=5, seed=1):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    latent = data.to_numpy() @ rng.normal(0, 0.25, p) + rng.logistic(size=n)
    return data.assign(y=cut(latent, n_categories))


def nominal(n=100_000, p=20, n_categories=6, seed=2):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    utility = data.to_numpy() @ rng.normal(0, 0.25, (p, n_categories))
    return data.assign(y=(utility + rng.gumbel(size=utility.shape)).argmax(axis=1) + 1)


def survey(n=110_000, seed=3):
    rng = np.random.default_rng(seed)
    data, latent = pd.DataFrame(), rng.logistic(size=n)
    for number, size in enumerate([2, 2, 3, 3, 4, 5], start=1):
        codes = rng.choice(size, n, p=special.softmax(-0.4 * np.arange(size)))
        data[f"f{number}"] = np.array([f"level {code}" for code in range(size)])[codes]
        latent += rng.normal(0, 0.4, size)[codes]
    data["k1"] = rng.binomial(5, 0.3, n)
    data["k2"] = rng.binomial(6, 0.4, n)
    return data.assign(y=cut(latent + 0.2 * data.k1 - 0.1 * data.k2, 3))


def choices(n=50_000, n_alternatives=5, p=10, seed=4):
    rng = np.random.default_rng(seed)
    data = covariates(n * n_alternatives, p, rng)
    utility = data.to_numpy() @ rng.normal(0, 0.3, p) + rng.gumbel(size=len(data))
    utility = utility.reshape(n, n_alternatives) + rng.normal(0, 0.3, n_alternatives)
    case, alternative = np.divmod(np.arange(len(data)), n_alternatives)
    chosen = alternative == utility.argmax(axis=1)[case]
    return data.assign(case=case, alt=alternative, y=chosen.astype(int))


def back_pain():
    data = datasets.load_back_pain()
    return data.assign(y=data.pop("pain").cat.codes.astype(int) + 1)


def terms(first, last):
    return " + ".join(f"x{i}" for i in range(first, last + 1))


def scikit_learn(solver, data):
    """Estimates only: scikit-learn gives no standard errors. Returns a function for the llf."""
    from sklearn.linear_model import LogisticRegression

    x = data.drop(columns="y")
    fit = LogisticRegression(C=np.inf, solver=solver, tol=1e-6, max_iter=1000).fit(x, data.y)
    return lambda: fit.predict_log_proba(x)[np.arange(len(x)), data.y - 1].sum()


def xlogit(data):
    from xlogit import MultinomialLogit

    names = [f"x{i}" for i in range(1, 11)]
    model = MultinomialLogit()
    model.fit(data[names], data.y, names, data.alt, data.case, fit_intercept=True, verbose=0)
    return lambda: model.loglikelihood


@dataclass
class Workload:
    """`r_peers` are R expressions in the frame `d`; `python_peers` are functions of the data."""

    name: str
    data: Callable
    ours: Callable
    r_peers: dict = field(default_factory=dict)
    python_peers: dict = field(default_factory=dict)
    calls: int = 1
    # How far the two log-likelihoods may differ, as a share. Approximations need more room.
    llf_tolerance: float = 1e-7
    prepare: Callable = lambda data: data


def fit(formula, ratio="cumulative", **options):
    return partial(catglm, formula, ratio=ratio, **options)


ALL, REST = f"y ~ {terms(1, 20)}", terms(3, 20)
SURVEY = "y ~ f1 + f2 + f3 + f4 + f5 + f6 + k1 + k2"
PAIN = "y ~ length + pain_change + lordosis"
PAIN_PEERS = {"ordinal::clm": f"clm({PAIN}, data = d)"}

WORKLOADS = [
    Workload(
        "cumulative logit, 200,000 x 20, J = 5",
        ordinal,
        fit(ALL),
        {"rms::lrm": f"lrm({ALL}, data = d)", "rms::orm": f"orm({ALL}, data = d)"},
    ),
    Workload(
        "cumulative probit, same size",
        ordinal,
        fit(ALL, cdf="normal"),
        {
            "rms::orm": f"orm({ALL}, data = d, family = 'probit')",
            "ordinal::clm": f"clm({ALL}, data = d, link = 'probit')",
        },
    ),
    Workload(
        "cumulative logit with 2 local terms",
        ordinal,
        fit(f"y ~ local(x1 + x2) + {REST}"),
        {"ordinal::clm": f"clm(y ~ {REST}, nominal = ~ x1 + x2, data = d)"},
    ),
    Workload(
        "cumulative logit with 2 scale terms",
        ordinal,
        fit(ALL, scale="x1 + x2"),
        {"ordinal::clm": f"clm({ALL}, scale = ~ x1 + x2, data = d)"},
    ),
    Workload(
        "adjacent logit, same size",
        ordinal,
        fit(ALL, "adjacent"),
        {"VGAM::vglm": f"vglm({ALL}, acat(parallel = TRUE), data = d)"},
    ),
    Workload(
        "sequential Gumbel min, same size",
        ordinal,
        fit(ALL, "sequential", cdf="gumbel_min"),
        {"VGAM::vglm": f"vglm({ALL}, sratio('clogloglink', parallel = TRUE), data = d)"},
    ),
    Workload(
        "multinomial logit, 100,000 x 20, J = 6",
        nominal,
        fit(ALL, "reference"),
        python_peers={
            f"scikit-learn {s}": partial(scikit_learn, s) for s in ("newton-cholesky", "lbfgs")
        },
    ),
    Workload(
        "110,000 rows, 6 text factors, 2 integers, J = 3",
        survey,
        fit(SURVEY),
        {"rms::lrm": f"lrm({SURVEY}, data = d)"},
    ),
    Workload(
        "cumulative, 2,000 categories, 50,000 x 10",
        partial(ordinal, 50_000, 10, 2000),
        fit(f"y ~ {terms(1, 10)}"),
        {"rms::orm": f"orm(y ~ {terms(1, 10)}, data = d)"},
    ),
    Workload("back pain, 101 rows, by formula", back_pain, fit(PAIN), PAIN_PEERS, calls=200),
    Workload(
        "back pain, 101 rows, by arrays",
        back_pain,
        lambda arrays: CatGLM(*arrays, ratio="cumulative").fit(),
        PAIN_PEERS,
        calls=200,
        prepare=lambda data: (data.y.to_numpy(), data.drop(columns="y").to_numpy(float)),
    ),
    Workload(
        "conditional logit, 50,000 x 5 x 10",
        choices,
        partial(choice_glm, f"y ~ {terms(1, 10)}", case="case", alternative="alt"),
        {"mlogit": f"mlogit(y ~ {terms(1, 10)}, data = d, idx = c('case', 'alt'))"},
        {"xlogit": xlogit},
    ),
]
