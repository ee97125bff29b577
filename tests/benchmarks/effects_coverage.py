"""How often the intervals of contrasts, subgroups and quantiles cover the truth.

Run `python tests/benchmarks/effects_coverage.py [SAMPLES]`.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

from catglm import catglm

CUTS = np.array([-1.0, 0.5, 1.5])
SIZE = 400


def cumulative(rows, arm):
    """The true P(Y <= j), averaged over some rows with their arm set."""
    shift = 0.8 * rows.x + arm * (0.3 + 0.5 * rows.old)
    return np.append(special.expit(CUTS - shift.to_numpy()[:, None]).mean(axis=0), 1.0)


def covers(table, truth):
    lower, upper = table[["lower", "upper"]].to_numpy().T
    return bool(np.all((lower <= truth) & (truth <= upper)))


def trial(rng):
    rows = pd.DataFrame({"arm": rng.integers(2, size=SIZE), "old": rng.random(SIZE) < 0.3})
    rows["x"] = rng.normal(size=SIZE) + rows.old
    rows["site"] = rng.choice(list("abcde"), SIZE)
    latent = 0.8 * rows.x + rows.arm * (0.3 + 0.5 * rows.old) + rng.logistic(size=SIZE)
    rows["y"] = np.digitize(latent, CUTS)
    fit = catglm("y ~ arm * old + x + site", rows, ratio="cumulative")
    arms = fit.standardized("arm", within="old", which="cumulative")
    young, old = ([cumulative(rows[rows.old == at], arm) for arm in (0, 1)] for at in (False, True))
    first, second = np.diff(old, prepend=0.0)
    sites = fit.standardized("site", which="mean", contrast="pairwise").differences

    def row(effects, position):
        return effects.summary_frame().iloc[[position]]

    return {
        "difference in a subgroup": covers(row(arms.differences, -2), old[1][1] - old[0][1]),
        "ratio in a subgroup": covers(row(arms.ratios, -3), old[1][0] / old[0][0]),
        "win probability in a subgroup": covers(
            row(arms.win_probability, -1), second @ (old[0] - first / 2)
        ),
        "odds ratio in a subgroup": covers(fit.odds_ratios(variable="arm")[1:], np.exp(-0.8)),
        "difference of differences": covers(
            row(arms.differences_of_differences, 1),
            (old[1] - old[0] - young[1] + young[0])[1],
        ),
        "all ten pairs at once": covers(sites.summary_frame(), 0.0),
    }


def measurement(rng):
    x = rng.normal(size=SIZE)
    fit = catglm(
        "y ~ x", {"x": x, "y": np.exp((x + rng.logistic(size=SIZE)) / 4)}, ratio="cumulative"
    )

    def at_one(which, **options):
        return fit.get_prediction({"x": 1}, which, **options).summary_frame()

    return {
        "median": covers(at_one("quantile"), np.exp(0.25)),
        "upper decile": covers(at_one("quantile", q=0.9), np.exp((1 + special.logit(0.9)) / 4)),
        "exceedance": covers(at_one("exceedance", threshold=2), special.expit(1 - 4 * np.log(2))),
        "mean": covers(at_one("mean"), np.exp(0.25) / np.sinc(0.25)),
    }


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    found = pd.DataFrame(trial(generator) | measurement(generator) for _ in range(count))
    print(f"| 95% interval, {SIZE} rows | covers, of {count:,} samples |\n|---|---|")
    for name, share in found.mean().items():
        print(f"| {name} | {share:.1%} |")
