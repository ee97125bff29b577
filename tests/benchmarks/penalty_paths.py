"""Time lasso paths beside glmnet's, and write their table in docs/performance.md.

python tests/benchmarks/penalty_paths.py --rscript /path/to/Rscript [--write]
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from run import best_time, duration, publish
from scipy import special
from workloads import covariates, cut

from catglm import penalty_path

# glmnet, from the data frame and with its own defaults. It ends a path early if little is left.
GLMNET = """
suppressMessages(library(glmnet))
d <- data.table::fread(commandArgs(TRUE), data.table = FALSE)
seconds <- min(replicate(3, system.time({
  x <<- as.matrix(d[names(d) != "y"])
  fit <<- glmnet(x, factor(d$y), family = "multinomial")
})[["elapsed"]]))
spread <- sqrt(colMeans(x^2) - colMeans(x)^2)
size <- Reduce(`+`, lapply(fit$beta, function(b) colSums(abs(as.matrix(b)) * spread)))
objective <- deviance(fit) / 2 / nrow(d) + fit$lambda * size
write.csv(data.frame(alpha = fit$lambda, objective, seconds), commandArgs(TRUE))
"""
# The share by which our objective may exceed glmnet's at any one alpha.
SLACK = 1e-7


def sparse_nominal(n, p, n_categories=5, n_used=20, seed=5):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    used = data.iloc[:, rng.choice(p, n_used, replace=False)].to_numpy()
    utility = used @ rng.normal(0, 0.4, (n_used, n_categories))
    return data.assign(y=(utility + rng.gumbel(size=utility.shape)).argmax(axis=1) + 1)


def sparse_ordinal(n=5_000, p=200, n_categories=5, n_used=20, seed=6):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    used = data.iloc[:, rng.choice(p, n_used, replace=False)].to_numpy()
    latent = used @ rng.normal(0, 0.4, n_used) + rng.logistic(size=n)
    return data.assign(y=cut(latent, n_categories))


def glmnet(data, rscript):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(table := Path(folder) / "data.csv", index=False)
        (script := Path(folder) / "peer.R").write_text(GLMNET)
        subprocess.run([rscript, script, table], check=True)
        return pd.read_csv(table)


def objectives(path, data):
    """Compute the multinomial lasso's objective at each alpha, from the parameters alone."""
    x = data.drop(columns="y").to_numpy()
    spread, found = x.std(axis=0)[:, None], []
    for alpha, params in path.params.iterrows():
        table = np.pad(params.to_numpy().reshape(1 + x.shape[1], -1), ((0, 0), (0, 1)))
        own = special.log_softmax(table[0] + x @ table[1:], axis=1)[np.arange(len(x)), data.y - 1]
        slopes = (table[1:] - np.median(table[1:], axis=1, keepdims=True)) * spread
        found.append(alpha * np.abs(slopes).sum() - own.mean())
    return np.array(found)


def rows(rscript):
    path_of = partial(penalty_path, "y ~ .", cv=0, progress=False)
    seconds, _ = best_time(partial(path_of, sparse_ordinal(), ratio="cumulative", n_alphas=20))
    yield f"| cumulative logit, 5,000 x 200, J = 5 | 20 | {duration(seconds)} | | | |"
    for n, p in ((20_000, 200), (500, 5_000)):
        peer = glmnet(data := sparse_nominal(n, p), rscript)
        seconds, path = best_time(partial(path_of, data, peer.alpha, ratio="reference"))
        excess = objectives(path, data) / peer.objective - 1
        if excess.max() > SLACK or excess.mean() > 0:
            raise SystemExit(f"{n} x {p}: our objective exceeds glmnet's by {excess.max():.1e}")
        yield (
            f"| multinomial, {n:,} x {p:,}, J = 5 | {len(peer)} | {duration(seconds)} |"
            f" {duration(peer.seconds[0])} | {peer.seconds[0] / seconds:.1f}x |"
            f" {excess.mean():.0e} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    lines = [
        "| lasso path | alphas | catglm | glmnet | ratio | mean excess over glmnet's objective |",
        "|---|--:|--:|--:|--:|--:|",
        *rows(arguments.rscript),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        publish("paths", lines)


if __name__ == "__main__":
    main()
