"""A fit's estimates as a linear model of every column, in the form that scikit-learn gives."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from catglm.core import Array
from catglm.core.penalties.layout import centered
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.predictor.columns import Columns, MixedColumns, cross, densified, stack
from catglm.models.single.fit import SingleFit


def equations(fit: SingleFit) -> Array:
    """Return the intercept and each regressor's slope in each equation, (1 + p, q)."""
    specification, predictor = fit.specification, fit.likelihood.predictor
    estimates = predictor.split(fit.estimate.params)
    row = {column: number for number, column in enumerate(specification.regressors, start=1)}
    table = np.zeros((1 + len(row), predictor.n_equations))
    table[0] = predictor.intercepts(estimates)
    for effect, slopes in (("global", estimates.global_[:, None]), ("local", estimates.local)):
        table[[row[column] for column in specification.columns if column.effect == effect]] = slopes
    return table


def shortest(fit: SingleFit, table: Array, x: Columns) -> Array:
    """Share effects out among collinear columns, by taking the shortest slopes that fit.

    They do not depend on the order of the columns, as they do if the last is given 0.
    """
    if not (aliased := set(fit.specification.aliased)):
        return table
    idle = _null_space(x, 1 + np.flatnonzero([r in aliased for r in fit.specification.regressors]))
    return table - idle @ np.linalg.solve(idle[1:].T @ idle[1:], idle[1:].T @ table[1:])


def _null_space(x: Columns, aliased: Array) -> Array:
    """Return the changes of intercept and slopes that no fitted row notices, (1 + p, aliased)."""
    count = x.shape[1]
    dense, means, _ = centered(x, np.full(count, 1 / count))
    shifts = np.zeros(len(x))
    if isinstance(x, MixedColumns):
        shifts[x.is_dense], x = means, x.rescaled(dense, np.ones(len(x) - len(dense)))
    else:
        shifts, x = means, dense
    x, kept = stack([np.ones((1, count)), x]), np.setdiff1d(np.arange(1 + len(x)), aliased)
    gram, shared = cross(x[kept], x[kept]), densified(cross(x[kept], x[aliased]))
    idle = np.zeros((len(x), len(aliased)))
    idle[aliased, np.arange(len(aliased))] = 1.0
    if sparse.issparse(gram):
        idle[kept] = -splu(sparse.csc_array(gram)).solve(shared)
    else:
        idle[kept] = -np.linalg.solve(gram, shared)
    idle[0] -= shifts @ idle[1:]
    return idle


def symmetric(table: Array, penalty: object, spread: Array | None) -> Array:
    """Turn a multinomial logit's differences from the reference into a column for each class.

    Each row may be shifted by a constant. The penalty settles which, and else each sums to 0.
    `spread` holds the columns' standard deviations.
    """
    table = np.column_stack([table, np.zeros(len(table))])
    shifts = table.mean(axis=1)
    if isinstance(penalty, Shrinkage) and penalty.l1_share and not penalty.form.by_term:
        spread = spread if penalty.standardize and spread is not None else np.ones(len(table) - 1)
        ridge, count = (1 - penalty.l1_share) * spread, table.shape[1]
        # The best shift is a median of the slopes and of the points where the smooth part balances.
        steps = penalty.l1_share * np.arange(-count, count + 1, 2) / count
        with np.errstate(all="ignore"):
            balances = shifts[1:, None] + np.nan_to_num(steps / ridge[:, None], nan=np.inf)
        shifts[1:] = np.median(np.hstack([table[1:], balances]), axis=1)
    return table - shifts[:, None]
