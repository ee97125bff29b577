"""Measure the coverage of 95% intervals and the size of 5% tests. docs/errors.md has the method.

python tests/benchmarks/error_rates.py [--sets N] [--write]
"""

import argparse

import numpy as np
import pandas as pd
from run import PAGE, publish
from scipy import linalg, special
from tqdm import trange

from catglm import catglm

ALPHA = np.array([-1.0, 0.0, 1.0])
SLOPE = 0.7
ROOT = (-1.2, -0.4)
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}
DESIGNS = {
    "plain": {},
    "clustered": CLUSTERED,
    "weighted": {"sampling_weights": "w"},
    "tree": {"tree": "(-1, scale(0, 1, 2, 3))", **CLUSTERED},
}


# The clusters, those that are treated, and the spread of the log of their sizes.
TRIALS = {
    "4 of 8": (8, 4, 0.0),
    "4 of 8, unequal": (8, 4, 0.8),
    "3 of 50": (50, 3, 0.0),
    "3 of 50, unequal": (50, 3, 0.8),
}
SURVEYS = ("linearized", "subpopulation", "jackknife", "Fay", "bootstrap")
N_STRATA, ARM, SUBGROUP_SHIFT = 15, 0.5, 1.0


def covers(limits, truth):
    return limits.iloc[0] < truth < limits.iloc[1]


def correlated(rng, clusters, share):
    """Draw standard normal values, of whose variance the clusters have a share."""
    common = rng.normal(size=clusters.max() + 1)[clusters]
    return share**0.5 * common + (1 - share) ** 0.5 * rng.normal(size=len(clusters))


def respond(index, normal):
    """Turn normal errors into responses that follow the cumulative logit."""
    return (special.logit(special.ndtr(normal))[:, None] > ALPHA + index[:, None]).sum(axis=1)


def true_probabilities(design, x):
    below = special.expit(ALPHA + SLOPE * x[:, None])
    probabilities = np.diff(below, prepend=0, append=1, axis=1)
    return probabilities * (
        special.expit(-ROOT[0] - ROOT[1] * x)[:, None] if design == "tree" else 1
    )


def draw(design, rng):
    n = 1500 if design == "weighted" else 600
    share = 0.5 * ("cov_type" in DESIGNS[design])

    def normal():
        return correlated(rng, np.arange(n) // 4, share)

    x = normal()
    y = respond(SLOPE * x, normal())
    if design == "tree":
        y = np.where(special.ndtr(normal()) < special.expit(ROOT[0] + ROOT[1] * x), -1, y)
    kept = np.where((y > 1) == (x > 0), 0.8, 0.4) if design == "weighted" else np.ones(n)
    rows = pd.DataFrame(
        {"y": y, "x": x, "z": normal(), "w": 1 / kept, "cluster": np.arange(n) // 4}
    )
    return rows[rng.random(n) < kept]


def outcomes(design, rng):
    rows = draw(design, rng)
    node = "scale." * (design == "tree")
    fit = catglm("y ~ x + z", rows, ratio="cumulative", **DESIGNS[design])
    x = rows.x.to_numpy()
    change = true_probabilities(design, x + 1e-4) - true_probabilities(design, x - 1e-4)
    margin = np.average(change[:, 0], weights=rows.w) / 2e-4
    prediction = (
        fit.get_prediction({"x": 1, "z": 0}).summary_frame().loc[(0, 1), ["lower", "upper"]]
    )

    return {
        "interval for the slope": covers(fit.conf_int().loc[node + "x"], SLOPE),
        "interval for a probability": covers(
            prediction, true_probabilities(design, np.ones(1))[0, 1]
        ),
        "interval for a marginal effect": covers(
            fit.get_margeff(variables="x").conf_int().loc[("x", 0)], margin
        ),
        "`anova` of z, default method": fit.anova().pvalue[node + "z"] < 0.05,
        "Wald test that z is 0 in every node": fit.wald_test(
            [name for name in fit.params.index if name.endswith("z")]
        ).pvalue
        < 0.05,
        "`parallel_test`, score": fit.parallel_test("score").pvalue["overall"] < 0.05,
        "`parallel_test`, Brant": fit.parallel_test("brant").pvalue["overall"] < 0.05,
        "`parallel_test`, trend": fit.parallel_test("trend").pvalue["overall"] < 0.05,
        "`scale_test` of x, default method": fit.scale_test().pvalue[node + "x"] < 0.05,
        "`goodness_of_fit`, binned": fit.goodness_of_fit().pvalue["binned"] < 0.05,
    }


def trial_outcomes(design, rng):
    n_clusters, n_treated, spread = TRIALS[design]
    sizes = np.maximum(20 * rng.lognormal(0, spread, n_clusters), 3).astype(int)
    cluster = np.repeat(np.arange(n_clusters), sizes)
    x = rng.normal(size=len(cluster))
    y = respond(SLOPE * x, correlated(rng, cluster, 0.15))
    rows = {"y": y, "x": x, "treated": 1.0 * (cluster < n_treated), "cluster": cluster}
    fit = catglm("y ~ treated + x", rows, ratio="cumulative", **CLUSTERED)
    return {
        "test of the treatment": fit.pvalues["treated"] < 0.05,
        "joint test of the treatment and x": fit.wald_test(f"treated, x = {SLOPE}").pvalue < 0.05,
        "interval for x, which varies within clusters": covers(fit.conf_int().loc["x"], SLOPE),
    }


def survey_options(design, rows, rng):
    """Describe a survey with two clusters in each stratum."""
    if design in ("linearized", "subpopulation"):
        return {"cov_type": "cluster", "cov_kwds": {"groups": "psu", "strata": "stratum"}}
    # Each replicate moves weight from one cluster of a stratum to the other.
    moves, scale = {
        "jackknife": (np.hstack([np.eye(N_STRATA), -np.eye(N_STRATA)]), 1 / 2),
        "Fay": (0.5 * linalg.hadamard(N_STRATA + 1)[1:], 4 / (N_STRATA + 1)),
        "bootstrap": (rng.choice([-1, 1], (N_STRATA, 50)), 1 / 50),
    }[design]
    multiples = 1 + moves[rows.stratum] * (-1) ** rows.psu.to_numpy()[:, None]
    weights = multiples * rows.w.to_numpy()[:, None]
    return {"cov_type": "replicate", "cov_kwds": {"weights": weights, "scale": scale}}


def true_mean(arm, subgroup):
    """Return the population's mean response in one arm and subgroup."""
    x, shares = special.roots_hermitenorm(40)
    index = SLOPE * (x + SUBGROUP_SHIFT * subgroup) + ARM * arm
    return shares @ special.expit(-ALPHA - index[:, None]).sum(axis=1) / shares.sum()


def survey_outcomes(design, rng):
    psu = np.repeat(np.arange(2 * N_STRATA), 50)
    arm, subgroup = rng.integers(2, size=(2, len(psu)))
    x = correlated(rng, psu, 0.5) + SUBGROUP_SHIFT * subgroup
    y = respond(SLOPE * x + ARM * arm, correlated(rng, psu, 0.05))
    kept = np.where(x > 0, 0.4, 0.8)
    rows = pd.DataFrame({"y": y, "x": x, "arm": arm, "old": subgroup, "w": 1 / kept, "psu": psu})
    rows = rows.assign(stratum=psu // 2)[rng.random(len(psu)) < kept]
    if design == "subpopulation":
        rows["w"] *= (rng.random(2 * N_STRATA) < 0.85)[rows.psu] & (rng.random(len(rows)) < 0.7)
    options = {"sampling_weights": "w", **survey_options(design, rows, rng)}
    fit = catglm("y ~ x + C(arm) + C(old)", rows, ratio="cumulative", **options)
    overall, within = (fit.standardized("arm", which="mean", within=v) for v in (None, "old"))

    truth = {"x": SLOPE, "C(arm)[T.1]": ARM, "C(old)[T.1]": 0}

    def last(estimates):
        return estimates.summary_frame()[["lower", "upper"]].iloc[-1]

    return {
        "interval for the slope": covers(fit.conf_int().loc["x"], SLOPE),
        "interval for an average": covers(
            last(overall.means), (true_mean(1, 0) + true_mean(1, 1)) / 2
        ),
        "interval for a subgroup's average": covers(last(within.means), true_mean(1, 1)),
        "interval for an effect in a subgroup": covers(
            last(within.differences), true_mean(1, 1) - true_mean(0, 1)
        ),
        "joint test of the three slopes": fit.wald_test(truth).pvalue < 0.05,
    }


# Each table's name, outcomes and designs, and how many times `--sets` it can afford.
TABLES = (
    ("error rates", outcomes, DESIGNS, 1),
    ("few clusters", trial_outcomes, TRIALS, 4),
    ("surveys", survey_outcomes, SURVEYS, 1),
)


def simulate(function, design, n_sets):
    rng = np.random.default_rng(0)
    return [function(design, rng) for _ in trange(n_sets, desc=design, leave=False)]


def table_of(draws):
    """Return the lines of a table of rates, given each design's outcomes."""
    rates = pd.DataFrame({design: pd.DataFrame(own).mean() for design, own in draws.items()})
    lines = [f"| {min(map(len, draws.values())):,} sets | nominal | {' | '.join(draws)} |"]
    lines.append("|---|" + "--:|" * (len(draws) + 1))
    for name, row in rates.iterrows():
        cells = " | ".join(f"{100 * rate:.1f}" for rate in row)
        lines.append(f"| {name} | {95 if 'interval' in name else 5} | {cells} |")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sets", type=int, default=400)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    for name, function, designs, multiple in TABLES:
        n_sets = multiple * arguments.sets
        lines = table_of({design: simulate(function, design, n_sets) for design in designs})
        print(*lines, sep="\n")
        if arguments.write:
            publish(name, lines, PAGE.with_name("errors.md"))
