import numpy as np
import pandas as pd
import pytest


def simulate_choices(n=200, size=4, tasks=1, seed=0, absent=0.15, spread=0.0):
    """Long data from a logit, with sets that vary, whose cases come `tasks` to a person."""
    rng = np.random.default_rng(seed)
    case, alt = np.divmod(np.arange(n * size), size)
    rows = pd.DataFrame(
        {
            "case": case,
            "person": case // tasks,
            "alt": np.array(list("abcdefghij"))[alt],
            "cost": rng.uniform(1, 4, n * size),
            "x": rng.normal(size=n * size),
            "z": rng.normal(size=n)[case],
            "w": rng.integers(1, 4, n)[case // tasks],
        }
    )
    tastes = spread * rng.normal(size=(2, n))[:, rows.person]
    utility = 0.2 * alt - np.exp(tastes[0] / 2) * rows.cost + (0.7 + tastes[1]) * rows.x
    rows["utility"] = utility + 0.3 * rows.z * (alt == 0) + rng.gumbel(size=n * size)
    rows = rows[(rng.random(n * size) > absent) | (alt == case % size)].reset_index(drop=True)
    rank = rows.groupby("case").utility.rank(ascending=False).astype(int)
    return rows.assign(rank=rank, y=(rank == 1).astype(int))


def numerical_jacobian(function, at, step=1e-5):
    at = np.asarray(at, float)
    moves = step * np.eye(len(at))
    return np.stack([(function(at + h) - function(at - h)) / (2 * step) for h in moves], axis=-1)


@pytest.fixture(scope="session")
def choices():
    return simulate_choices


@pytest.fixture(scope="session")
def jacobian():
    return numerical_jacobian


@pytest.fixture(scope="session")
def check_derivatives():
    def check(model, at):
        score = numerical_jacobian(lambda b: np.array(model.loglike(b)), at)
        np.testing.assert_allclose(model.score(at), score, rtol=1e-6, atol=1e-6)
        hessian = numerical_jacobian(model.score, at)
        np.testing.assert_allclose(model.hessian(at), hessian, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(model.score_obs(at).sum(axis=0), score, rtol=1e-6, atol=1e-6)
        assert model.loglikeobs(at).sum() == pytest.approx(model.loglike(at))

    return check
