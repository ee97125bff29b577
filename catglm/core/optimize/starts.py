"""Where to start, and where to look for other maxima."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from catglm.core import Array
from catglm.core.optimize.solver import Settings, maximize
from catglm.core.optimize.telling_rows import distances, outlier_groups
from catglm.core.rows import Rows

if TYPE_CHECKING:
    from catglm.core.optimize.row_objective import RowObjective

RANDOM_RESTARTS = 40
MOST_OUTLIER_RESTARTS = 30
# Working columns have unit size, so random slopes of this size are steep.
STEEP = 3.0
CENTRAL_SHARES = {0: 0.9, 2: 0.7}
RANDOM_SHARES = (0.15, 0.3, 0.5)
SUBSET_FIT = Settings(maxiter=5, tol=0.5)


def stereotype_starts(objective: RowObjective, settings: Settings) -> list[Array]:
    """Start from rank-one approximations to a rough fit with local slopes."""
    predictor = objective.likelihood.predictor
    n_local = predictor.counts["local"]
    free = predictor.with_columns(
        {"local": n_local + predictor.counts["stereotype"], "stereotype": 0}
    )
    relaxed = replace(objective, likelihood=replace(objective.likelihood, predictor=free))
    rough = free.split(
        maximize(relaxed, relaxed.null_start(), replace(settings, maxiter=3)).point.params
    )
    slopes = rough.local[n_local:]
    patterns = [*np.linalg.svd(slopes, full_matrices=False)[2][:2], np.ones(predictor.n_equations)]
    starts = []
    for pattern in patterns:
        phi = pattern / math.copysign(max(abs(pattern[0]), 1e-3), pattern[0])
        coefficients = rough._replace(
            local=rough.local[:n_local],
            stereotype=slopes @ phi / (phi @ phi),
            phi=phi[1:],
        )
        starts.append(coefficients.flat())
    return starts


def _fit_to(objective: RowObjective, rows: Rows, picked: Array, start: Array) -> Array:
    # One row from each category keeps the intercepts finite.
    subset = rows.take(np.union1d(picked, np.unique(rows.y, return_index=True)[1]))
    return maximize(replace(objective, source=subset), start, SUBSET_FIT).point.params


def without_outliers(objective: RowObjective, best: Array) -> Iterator[Array]:
    """Yield fits that give up on each group of rows that dominates a column."""
    rows, basis = objective.source.thinned(objective.n_rows), objective.likelihood.basis
    groups = outlier_groups(rows) + (outlier_groups(basis.apply(rows)) if basis else [])
    for far in list({far.tobytes(): far for far in groups}.values())[:MOST_OUTLIER_RESTARTS]:
        yield _fit_to(objective, rows, np.flatnonzero(~far), best)


def random_starts(objective: RowObjective, best: Array) -> Iterator[Array]:
    """Yield seeded starts: steep ones, and fits to central or random rows."""
    rng = np.random.default_rng(0)
    null, predictor = objective.null_start(), objective.likelihood.predictor
    rows = objective.source.thinned(objective.n_rows)
    fit_to = partial(_fit_to, objective, rows)
    central = np.argsort(distances(rows).max(axis=0, initial=0.0))
    base = best if predictor.has("stereotype") else null
    yield 3 * best if predictor.linear else (best + null) / 2
    for attempt in range(RANDOM_RESTARTS):
        if attempt % 3 == 1 and predictor.linear:
            noise = rng.normal(0, STEEP, len(null))
            if objective.likelihood.ratio.paired:
                predictor.split(noise).intercepts[:] = predictor.structured(
                    np.full(predictor.n_equations, noise[0])
                )
            yield null + noise
        elif attempt in CENTRAL_SHARES:
            yield fit_to(central[: int(len(rows) * CENTRAL_SHARES[attempt])], base)
        else:
            size = max(int(rng.choice(RANDOM_SHARES) * len(rows)), predictor.size + 2)
            yield fit_to(rng.permutation(len(rows))[:size], base)
