"""Fit to a Parquet data set on two workers, with room for it and without.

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

FILES, ROWS, COLUMNS = 100, 200_000, 20
WORKER_BYTES = (4e9, 1.2e9)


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


def fit_on_workers(folder, worker_bytes):
    with (
        LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.ERROR,
            n_workers=2,
            threads_per_worker=1,
            memory_limit=worker_bytes,
            local_directory=folder.parent,
        ) as cluster,
        Client(cluster),
    ):
        return timed_fit(dd.read_parquet(folder))


def main():
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "data").mkdir()
        write(folder)
        size = sum(path.stat().st_size for path in folder.iterdir())
        fits = {memory: fit_on_workers(folder, memory) for memory in WORKER_BYTES}
        start = time.perf_counter()
        data = pd.read_parquet(folder)
        reading = time.perf_counter() - start
        local, fitting = timed_fit(data)
    lines = [
        f"| {FILES * ROWS:,} rows, {size / 1e9:.1f} GB on disk | time | largest difference, in"
        " standard errors |",
        "|---|--:|--:|",
        f"| pandas: read | {duration(reading)} | |",
        f"| pandas: fit | {duration(fitting)} | |",
    ]
    for memory, (ours, seconds) in fits.items():
        gap = (abs(ours.estimate - local.estimate) / local.se).max()
        lines.append(
            f"| Dask: read and fit, workers with {2 * memory / 1e9:.1f} GB | {duration(seconds)} |"
            f" {gap:.0e} |"
        )
    print(*lines, sep="\n")
    if "--write" in sys.argv:
        publish("parquet", lines)


if __name__ == "__main__":
    main()
