"""Measure the coverage of 95% intervals and the size of 5% tests. docs/inference.md has the method.

python tests/benchmarks/error_rates.py [--write]
"""

import sys

import numpy as np
import pandas as pd
from run import PAGE, publish
from scipy import special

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
        return share**0.5 * rng.normal(size=n // 4).repeat(4) + (1 - share) ** 0.5 * rng.normal(
            size=n
        )

    x = normal()
    errors = special.logit(special.ndtr([normal(), normal()]))
    y = (errors[0][:, None] > ALPHA + SLOPE * x[:, None]).sum(axis=1)
    if design == "tree":
        y = np.where(errors[1] < ROOT[0] + ROOT[1] * x, -1, y)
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

    def covers(limits, truth):
        return limits.iloc[0] < truth < limits.iloc[1]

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
        "`scale_test` of x, default method": fit.scale_test().pvalue[node + "x"] < 0.05,
        "`goodness_of_fit`, binned": fit.goodness_of_fit().pvalue["binned"] < 0.05,
    }


def rates(design, replications):
    rng = np.random.default_rng(0)
    return pd.DataFrame([outcomes(design, rng) for _ in range(replications)]).mean()


if __name__ == "__main__":
    table = pd.DataFrame({design: rates(design, 2000) for design in DESIGNS})
    lines = [f"| | nominal | {' | '.join(DESIGNS)} |", "|---|" + "--:|" * 5]
    for name, row in table.iterrows():
        lines.append(
            f"| {name} | {95 if 'interval' in name else 5} | "
            + " | ".join(f"{100 * rate:.1f}" for rate in row)
            + " |"
        )
    print(*lines, sep="\n")
    if "--write" in sys.argv:
        publish("error rates", lines, PAGE.with_name("inference.md"))
