"""Fit to a Parquet data set that is larger than the workers' memory.

python tests/benchmarks/parquet.py [--write]
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from run import duration, publish
from workloads import covariates

from catglm import catglm

FILES, ROWS, COLUMNS, WORKER_BYTES = 100, 200_000, 20, 1.2e9


def write(folder):
    rng = np.random.default_rng(0)
    slopes = rng.normal(0, 0.25, COLUMNS)
    for number in range(FILES):
        part = covariates(ROWS, COLUMNS, rng)
        latent = part.to_numpy() @ slopes + rng.logistic(size=ROWS)
        part.assign(y=np.digitize(latent, [-2, -0.5, 0.5, 2])).to_parquet(
            folder / f"{number:03}.parquet"
        )


def timed_fit(data):
    start = time.perf_counter()
    fit = catglm("y ~ .", data, ratio="cumulative")
    return fit.summary_frame(), time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "data").mkdir()
        write(folder)
        size = sum(path.stat().st_size for path in folder.iterdir())
        options = {
            "n_workers": 2,
            "threads_per_worker": 1,
            "memory_limit": WORKER_BYTES,
            "local_directory": name,
        }
        with (
            LocalCluster(
                host="127.0.0.1", dashboard_address=None, silence_logs=logging.ERROR, **options
            ) as cluster,
            Client(cluster),
        ):
            ours, seconds = timed_fit(dd.read_parquet(folder))
        local, local_seconds = timed_fit(pd.read_parquet(folder))
    gap = (abs(ours.estimate - local.estimate) / local.se).max()
    lines = [
        (
            "| rows | on disk | memory of both workers | time | time in memory | largest"
            " difference, in standard errors |"
        ),
        "|--:|--:|--:|--:|--:|--:|",
        (
            f"| {FILES * ROWS:,} | {size / 1e9:.1f} GB | {2 * WORKER_BYTES / 1e9:.1f} GB |"
            f" {duration(seconds)} | {duration(local_seconds)} | {gap:.0e} |"
        ),
    ]
    print(*lines, sep="\n")
    if "--write" in sys.argv:
        publish("parquet", lines)


if __name__ == "__main__":
    main()
