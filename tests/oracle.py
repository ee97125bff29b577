"""A slow, separate statement of the models, on dense Z and scipy's distributions."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

RATIOS = ["reference", "adjacent", "sequential", "cumulative"]
DISTRIBUTIONS = {
    "logistic": stats.logistic,
    "normal": stats.norm,
    "laplace": stats.laplace,
    "cauchy": stats.cauchy,
    "gumbel_min": stats.gumbel_l,
    "gumbel_max": stats.gumbel_r,
    "student(3)": stats.t(3),
}
CDFS = list(DISTRIBUTIONS)


def log_probabilities(ratio, cdf, eta):
    """Return log pi (n, J) from eta (n, J - 1)."""
    distribution = DISTRIBUTIONS.get(cdf, cdf)
    zero = np.zeros((len(eta), 1))
    with np.errstate(all="ignore"):
        low = distribution.logcdf(eta)
        high = distribution.logsf(eta)
        if ratio == "sequential":
            return np.hstack([low, zero]) + np.hstack([zero, high.cumsum(axis=1)])
        if ratio == "cumulative":
            low = np.hstack([zero - np.inf, low, zero])
            high = np.hstack([zero, high, zero - np.inf])
            left = low[:, 1:] + np.log1p(-np.exp(np.minimum(low[:, :-1] - low[:, 1:], 0)))
            right = high[:, :-1] + np.log1p(-np.exp(np.minimum(high[:, 1:] - high[:, :-1], 0)))
            return np.where(low[:, :-1] < np.log(0.5), left, right)
        odds = low - high if ratio == "reference" else (low - high)[:, ::-1].cumsum(axis=1)[:, ::-1]
        return special.log_softmax(np.hstack([odds, zero]), axis=1)


def dense_design(n_equations, global_, local):
    """Return Z (n, J - 1, k) from two matrices of columns."""
    identity = np.broadcast_to(np.eye(n_equations), (len(global_), n_equations, n_equations))
    repeated = np.repeat(global_[:, None], n_equations, axis=1)
    return np.concatenate([identity, repeated, *(identity * x[:, None, None] for x in local.T)], 2)


def loglike(ratio, cdf, z, y, params):
    return log_probabilities(ratio, cdf, z @ params)[np.arange(len(y)), y].sum()


def climb(ratio, cdf, z, y, start):
    """Return the best log-likelihood that a general optimizer finds from `start`."""
    gaps = np.unique(np.diff(z, axis=1).reshape(-1, z.shape[2]), axis=0)
    ordered = ratio == "cumulative" and len(gaps)
    constraint = {"type": "ineq", "fun": lambda b: gaps @ b, "jac": lambda b: gaps}
    result = optimize.minimize(
        lambda b: np.nan_to_num(-loglike(ratio, cdf, z, y, b), nan=1e10, posinf=1e10),
        start,
        method="SLSQP",
        constraints=[constraint] if ordered else [],
        options={"ftol": 1e-10, "maxiter": 60},
    )
    return -np.inf if ordered and (gaps @ result.x).min() < -1e-9 else -result.fun


def is_separated(ratio, z, y):
    """Solve the textbook linear programme over every row."""
    margins, q = [], z.shape[1]
    for row, k in zip(z, y):
        if ratio in ("reference", "adjacent"):
            odds = row if ratio == "reference" else row[::-1].cumsum(axis=0)[::-1]
            utility = np.vstack([odds, 0 * row[0]])
            margins += list(utility[k] - utility)
        else:
            passed = range(k) if ratio == "sequential" else range(max(k - 1, 0), k)
            margins += [-row[j] for j in passed] + ([row[k]] if k < q else [])
    gaps = np.diff(z, axis=1).reshape(-1, z.shape[2])[: None if ratio == "cumulative" else 0]
    limits = np.vstack([margins, gaps])
    best = optimize.linprog(
        -np.sum(margins, axis=0), -limits, np.zeros(len(limits)), bounds=(-1, 1)
    )
    return -best.fun > 1e-7


def draw(probabilities, rng):
    """Draw a category number from each row's probabilities."""
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def simulated(n=300, n_categories=4, ratio="cumulative", cdf="logistic", seed=0):
    """Return rows with numbers x and z, a factor g, weights w and clusters c."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 3, n),
            "g": rng.choice(["a", "b", "c"], n),
            "w": rng.integers(1, 4, n),
            "c": rng.integers(0, 30, n),
        }
    )
    index = 0.7 * data.x - 0.5 * (data.z - 2) + 0.5 * (data.g == "b")
    cuts = np.linspace(-1, 1, n_categories - 1) * (1 if ratio == "cumulative" else 0.3)
    eta = index.to_numpy()[:, None] + cuts
    return data.assign(y=draw(np.exp(log_probabilities(ratio, cdf, eta)), rng))


def awkward(seed):
    """Return a small random problem that is often separated, on a boundary or multimodal."""
    rng = np.random.default_rng(seed)
    n = rng.choice([12, 25, 60, 150])
    size = rng.integers(2, 6)
    ratio = str(rng.choice(RATIOS))
    cdf = str(rng.choice(CDFS))
    x = rng.standard_t(rng.choice([2, 30]), n)
    g = rng.permutation(np.arange(n) < max(2, n * rng.choice([0.1, 0.5]))).astype(float)
    latent = rng.choice([0.5, 2, 6]) * x + rng.choice([0, 3]) * g + rng.logistic(size=n)
    cuts = np.quantile(latent, np.sort(rng.uniform(0.1, 0.9, size - 1)))
    y = np.unique(np.searchsorted(cuts, latent), return_inverse=True)[1]
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    n_global = rng.integers(0, 3)
    columns = list(rng.permutation(["x", "g"]))
    terms = [f"{'global' if i < n_global else 'local'}({name})" for i, name in enumerate(columns)]
    z = dense_design(
        y.max(), data[columns[:n_global]].to_numpy(), data[columns[n_global:]].to_numpy()
    )
    return "y ~ " + " + ".join(terms), data, ratio, cdf, z


def numerical_jacobian(function, params, step=1e-5):
    """Return central differences, with the parameters along the last axis."""
    moves = step * np.eye(len(params))
    return np.stack(
        [np.subtract(function(params + h), function(params - h)) / (2 * step) for h in moves], -1
    )
