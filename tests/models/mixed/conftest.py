import numpy as np
import pandas as pd
import pytest

from catglm import catglm


def simulate(n=360, groups=45, sd=1.0, slope=0.0, categories=3, seed=0):
    """Rows in groups g, which lie within schools and are crossed with items."""
    rng = np.random.default_rng(seed)
    g, item = rng.permutation(n) % groups, rng.integers(8, size=n)
    x, z = rng.normal(size=(2, n))
    own, slopes, schools, items = rng.normal(size=(4, max(groups, 8)))
    latent = 0.8 * x + sd * (own[g] + 0.6 * schools[g // 3] + 0.5 * items[item])
    latent += slope * slopes[g] * x + rng.logistic(size=n)
    cuts = np.quantile(latent, np.arange(1, categories) / categories)
    return pd.DataFrame(
        {
            "y": pd.Categorical(np.searchsorted(cuts, latent), ordered=True),
            "x": x,
            "z": z,
            "arm": np.where(g % 2, "drug", "placebo"),
            "w": rng.integers(1, 4, n),
            "g": g,
            "school": g // 3,
            "item": item,
        }
    )


@pytest.fixture(scope="session")
def grouped():
    return simulate


@pytest.fixture(scope="session")
def rows():
    return simulate(slope=0.8)


@pytest.fixture(scope="session")
def intercepts(rows):
    return catglm("y ~ x + arm + (1 | g)", rows)


@pytest.fixture(scope="session")
def slopes(rows):
    return catglm("y ~ x + arm + (1 + x | g)", rows)
