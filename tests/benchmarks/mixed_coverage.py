"""Measure how often 95% intervals cover a slope and a standard deviation.

python tests/benchmarks/mixed_coverage.py [--sets N] [--write]
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from run import PAGE, publish
from scipy import stats
from tqdm import trange

from catglm import ApproximationWarning, catglm
from catglm.inference.protocol import fit_of

SLOPE, OTHER_SD = 0.7, 0.7


class Design(NamedTuple):
    """`sd` is that of the intercepts of g, and `reported` the deviation whose interval counts."""

    terms: str
    groups: int
    size: int
    sd: float
    cuts: tuple = (-1.0, 0.0, 1.0)
    quadrature: int | None = None
    reported: str = "sd.g:Intercept"


DESIGNS = {
    "100 groups of 5, sd 1": Design("(1 | g)", 100, 5, 1.0),
    "30 groups of 10, sd 0.5": Design("(1 | g)", 30, 10, 0.5),
    "300 binary pairs, sd 3": Design("(1 | g)", 300, 2, 3.0, (0.0,)),
    "the same by Laplace": Design("(1 | g)", 300, 2, 3.0, (0.0,), 1),
    "100 groups of 8, random slope": Design("(1 + x | g)", 100, 8, 1.0, reported="sd.g:x"),
    "40 schools of 4 groups of 4": Design(
        "(1 | s) + (1 | g)", 160, 4, 1.0, reported="sd.s:Intercept"
    ),
    "60 groups crossed with 20 items": Design("(1 | g) + (1 | item)", 60, 20, 1.0),
}


def simulated(design, rng):
    g, item = np.divmod(np.arange(design.groups * design.size), design.size)
    rows = pd.DataFrame({"x": rng.normal(size=len(g)), "g": g, "s": g // 4, "item": item})
    own, other = rng.normal(size=(2, design.groups))
    second = {"(1 + x": other[g] * rows.x, "| s)": other[rows.s], "| item)": other[item]}
    index = SLOPE * rows.x + design.sd * own[g]
    index += OTHER_SD * sum(values for key, values in second.items() if key in design.terms)
    return rows.assign(y=np.digitize(index + rng.logistic(size=len(g)), design.cuts))


def outcomes(design, rng):
    """Tell whether the Wald intervals cover the slope and the sd, and whether the profile does."""
    fit = catglm(
        f"y ~ x + {design.terms}",
        simulated(design, rng),
        ratio="cumulative",
        sign="minus",
        quadrature=design.quadrature,
    )
    sd = design.sd if design.reported == "sd.g:Intercept" else OTHER_SD
    lower, upper = fit.conf_int().loc[["x", design.reported]].to_numpy().T
    # One point of the profile tells whether its interval holds the truth.
    profile = fit_of(fit).profile(fit.params.index.get_loc(design.reported)).near(sd)
    # An sd of 0 has no Wald interval, which counts as a miss.
    return [
        *((lower <= [SLOPE, sd]) & (upper >= [SLOPE, sd])),
        profile.root < stats.norm.isf(0.025),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=300)
    parser.add_argument("--write", action="store_true", help="update docs/random-effects.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ApproximationWarning)
    lines = ["| design | slope | sd | sd, by profile |", "|---|--:|--:|--:|"]
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(0)
        shares = np.mean([outcomes(design, rng) for _ in trange(arguments.sets, disable=None)], 0)
        lines.append(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
        print(lines[-1], flush=True)
    if arguments.write:
        publish("coverage", lines, PAGE.with_name("random-effects.md"))


if __name__ == "__main__":
    main()
