import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from oracle import simulated

from catglm import datasets

matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


@pytest.fixture
def t():
    """Counts (20, 10, 10) at g = 0 and (10, 10, 20) at g = 1, whose fit has a closed form."""
    codes = np.repeat([0, 1, 2, 0, 1, 2], [20, 10, 10, 10, 10, 20])
    y = pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True)
    return pd.DataFrame({"y": y, "g": np.repeat([0, 1], 40)})


@pytest.fixture
def data():
    rows = simulated()
    return rows.assign(y=pd.Categorical(rows.y, ordered=True))


@pytest.fixture
def wine():
    return datasets.load_wine()


@pytest.fixture
def back_pain():
    return datasets.load_back_pain()


@pytest.fixture
def travel():
    return datasets.load_travel()
