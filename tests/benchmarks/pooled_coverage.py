"""Measure the coverage of pooled 95% intervals and the size of D1, for docs/imputation.md.

python tests/benchmarks/pooled_coverage.py [--write]
"""

import sys

import numpy as np
import pandas as pd
from run import PAGE, publish
from scipy import special
from tqdm import trange

from catglm import catglm, pool

SIZE, IMPUTATIONS, SIMULATIONS = 800, 10, 500
ALPHA, ARM, RISK = np.array([-1.0, 0.0, 1.0]), 0.7, -0.8
# The column with gaps, and the options of the fit.
DESIGNS = {
    "covariate missing": ("arm", {}),
    "response missing": ("y", {}),
    "response missing, survey": (
        "y",
        {"sampling_weights": "w", "cov_type": "cluster", "cov_kwds": {"groups": "cluster"}},
    ),
}


def below(arm, risk):
    return special.expit(ALPHA + np.asarray(ARM * arm + RISK * risk)[..., None])


def draw(rng):
    arm, risk, noise = (rng.integers(levels, size=SIZE) for levels in (2, 2, 3))
    y = (rng.random((SIZE, 1)) > below(arm, risk)).sum(axis=1)
    design = {"w": rng.uniform(1, 3, SIZE), "cluster": np.arange(SIZE) % 30}
    return pd.DataFrame({"y": y, "arm": arm, "risk": risk, "noise": noise, **design})


def imputed(rows, name, missing, rng):
    """Draw the gaps from their posterior, given every combination of the other three variables."""
    cells = (
        rows.groupby([n for n in ("y", "arm", "risk", "noise") if n != name]).ngroup().to_numpy()
    )
    values = rows[name].to_numpy(copy=True)
    counts = np.zeros((cells.max() + 1, values.max() + 1))
    np.add.at(counts, (cells[~missing], values[~missing]), 1)
    shares = rng.gamma(counts + 0.1).cumsum(axis=1)[cells[missing]]
    values[missing] = (rng.random((len(shares), 1)) * shares[:, -1:] > shares).sum(axis=1)
    return rows.assign(**{name: values})


def covers(row, truth):
    return row["lower"] <= truth <= row["upper"]


def outcomes(name, options, rng):
    rows = draw(rng)
    cause = rows.y >= 2 if name == "arm" else rows.arm == 1
    missing = rng.random(SIZE) < np.where(cause, 0.45, 0.15)
    sets = (imputed(rows, name, missing, rng) for _ in range(IMPUTATIONS))
    result = pool(
        catglm("y ~ arm + risk + C(noise)", s, ratio="cumulative", **options) for s in sets
    )
    # A survey's average is of the population; another's is of the rows at hand.
    risks = np.array([0, 1]) if options else rows.risk.to_numpy()
    difference = (below(1, risks) - below(0, risks))[:, 0].mean()
    new = {"arm": [1], "risk": [0], "noise": [0]}
    return {
        "odds ratio": covers(result.odds_ratios().loc["arm"], np.exp(ARM)),
        "prediction": covers(result.get_prediction(new).summary_frame().iloc[0], below(1, 0)[0]),
        "standardized difference": covers(
            result.standardized("arm").differences.conf_int().iloc[0], difference
        ),
        "D1 rejects a null term": result.anova().pvalue["C(noise)"] < 0.05,
    }


def main():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            design: pd.DataFrame(
                outcomes(*setting, rng) for _ in trange(SIMULATIONS, desc=design)
            ).mean()
            for design, setting in DESIGNS.items()
        }
    )
    lines = [f"| percent | {' | '.join(table)} |", "|---|" + "--:|" * len(DESIGNS)]
    lines += [
        f"| {name} | {' | '.join(f'{100 * v:.1f}' for v in row)} |"
        for name, row in table.iterrows()
    ]
    print(*lines, sep="\n")
    if "--write" in sys.argv:
        publish("pooled", lines, PAGE.with_name("imputation.md"))


if __name__ == "__main__":
    main()
