"""Time each ratio and cdf, the searches, and the growth with the number of rows.

python tests/benchmarks/features.py [--write]
"""

import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from run import duration, publish
from scipy import stats
from workloads import back_pain, nominal, ordinal

from catglm import catglm, compare, search_tree, stepwise

RATIOS = ["reference", "adjacent", "sequential", "cumulative"]
CDFS = ["logistic", "normal", "laplace", "cauchy", "gumbel_min", "gumbel_max", "student(3)"]
fit = partial(catglm, ratio="cumulative")


def seconds(function):
    """Return the better of two times, or one time if it is long."""
    times = []
    while len(times) < 2 and sum(times) < 2:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def table(header, rows):
    lines = [f"| {' | '.join(header)} |", "|---|" + "--:|" * (len(header) - 1)]
    print("", *lines, sep="\n")
    for row in rows:
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    return lines


def families():
    data = ordinal(seed=11)
    for cdf in [*CDFS, "student", stats.hypsecant()]:
        times = (
            seconds(partial(catglm, "y ~ .", data, ratio=r, cdf=cdf, design="global"))
            for r in RATIOS
        )
        yield cdf if isinstance(cdf, str) else "scipy's hypsecant", *map(duration, times)


def import_seconds():
    code = (
        "import time, statsmodels.base.model; t = time.time(); import catglm; print(time.time()"
        " - t)"
    )
    # As installed, with compiled bytecode.
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    return min(
        float(subprocess.check_output([sys.executable, "-c", code], env=environment))
        for _ in range(3)
    )


def others():
    pain = back_pain()
    medium = ordinal(20_000, 8, seed=13)
    wide = nominal(30_000, 10, 30, seed=14)
    many = ordinal(200_000, 10, 20_000, seed=15)
    million = ordinal(1_000_000, 10, seed=16)
    million["y"] = np.digitize(million.x1 + million.x2, [-1, 0, 1])
    quiet = {"progress": False}
    jobs = {
        "multinomial logit, 30,000 x 10, J = 30": lambda: catglm("y ~ .", wide, ratio="reference"),
        "cumulative, 200,000 x 10, J = 20,000": lambda: fit("y ~ .", many).bse,
        "complete separation, 1,000,000 x 10": lambda: fit("y ~ .", million),
        "Jeffreys' penalty, 20,000 x 8": lambda: fit("y ~ .", medium, penalty="jeffreys"),
        "stereotype, 20,000 x 8": lambda: catglm("y ~ stereotype(.)", medium, ratio="reference"),
        "stepwise, 20,000 x 8": lambda: stepwise("y ~ .", medium, ratio="cumulative", **quiet),
        "compare, 56 models on back pain": lambda: compare("y ~ .", pain, cdfs=CDFS, **quiet),
        "the same 56 by separate calls": lambda: [
            catglm("y ~ .", pain, ratio=r, cdf=c, design=d)
            for r in RATIOS
            for c in CDFS
            for d in ("global", "local")
        ],
        "search_tree on back pain, BIC": lambda: search_tree("y ~ .", pain, **quiet),
        "search_tree on back pain, AIC": lambda: search_tree(
            "y ~ .", pain, criterion="aic", **quiet
        ),
    }
    yield from ((name, duration(seconds(job))) for name, job in jobs.items())
    yield "import, after statsmodels.base.model", duration(import_seconds())


def growth():
    for n in (100_000, 1_000_000, 10_000_000):
        job = partial(fit, "y ~ .", ordinal(n, seed=17))
        elapsed = seconds(job)
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{n:,}", duration(elapsed), f"{peak / 1e6:,.0f} MB", f"{peak / (n * 20 * 8):.2f}"


TABLES = {
    "families": (["cdf", *RATIOS], families),
    "others": (["job", "time"], others),
    "growth": (["rows", "time", "peak extra memory", "multiple of X"], growth),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in [name for name in sys.argv[1:] if name in TABLES] or TABLES:
        lines = table(TABLES[name][0], TABLES[name][1]())
        if "--write" in sys.argv:
            publish(name, lines)
