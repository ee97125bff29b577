"""Time random effects at growing sizes, and measure the memory that a fit adds.

python tests/benchmarks/mixed_scaling.py [--write]
"""

import argparse
import time
import tracemalloc

from mixed_workloads import CROSSED, FIXED, ONE, grouped
from run import duration, publish

from catglm import catglm

SIZES = [
    (10_000, 1_000, 0),
    (100_000, 10_000, 0),
    (1_000_000, 100_000, 0),
    (7_000, 300, 100),
    (70_000, 3_000, 1_000),
]


def measure(n, groups, crossed):
    """Return the seconds from formula to standard errors, and the peak of bytes allocated."""
    data, formula = grouped(n, groups, crossed), f"{FIXED} + {CROSSED if crossed else ONE}"
    start = time.perf_counter()
    _ = catglm(formula, data, ratio="cumulative").bse
    seconds = time.perf_counter() - start
    tracemalloc.start()
    catglm(formula, data, ratio="cumulative")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    measure(1_000, 100, 10)  # Imports are not timed.
    lines = ["| rows | groups | time | memory |", "|--:|--:|--:|--:|"]
    for n, groups, crossed in SIZES:
        seconds, peak = measure(n, groups, crossed)
        layout = f"{groups:,} x {crossed:,}, crossed" if crossed else f"{groups:,}"
        lines.append(f"| {n:,} | {layout} | {duration(seconds)} | {peak / 1e6:.0f} MB |")
        print(lines[-1], flush=True)
    if arguments.write:
        publish("random effects", lines)


if __name__ == "__main__":
    main()
