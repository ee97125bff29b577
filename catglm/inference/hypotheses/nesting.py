"""Whether one model is a special case of another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from catglm.core import Array
from catglm.core.rows import block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Coded, Table, concatenate
from catglm.data.sample import Observations
from catglm.inference.effects.prediction import probabilities
from catglm.inference.protocol import Fit
from catglm.inference.variance.estimators import ModelBased

_POSITIONS = 2**17
_MOST_LEVELS = 1000


def check_same_family(small: Fit, large: Fit) -> None:
    """Refuse two single models whose ratios or cdfs differ."""
    if len(small.components) > 1 or len(large.components) > 1:
        return
    first, second = (next(iter(fit.components.values())).likelihood for fit in (small, large))
    frees_shape = second.predictor.has("shape") and first.cdf.name.startswith(
        ("student", "cauchy", "normal")
    )
    for part, names, same in (
        ("ratio", (first.ratio.name, second.ratio.name), False),
        ("cdf", (first.cdf.name, second.cdf.name), frees_shape),
    ):
        if names[0] != names[1] and not same:
            raise ValueError(
                f"The fits have a different {part} ({names[0]} and {names[1]}), so they are not "
                "nested. Compare them by AIC or BIC, with compare()."
            )


def _telling_rows(part: Observations) -> Array:
    """Return rows that show every level, and the extremes of every number."""
    found = [np.empty(0, np.intp)]
    for column in part.table.columns.values() if len(part) else ():
        if isinstance(column, Coded):
            found.append(np.unique(column.codes, return_index=True)[1][:_MOST_LEVELS])
        elif isinstance(column, np.ndarray):
            found += [np.ravel(column.argmin(axis=0)), np.ravel(column.argmax(axis=0))]
    return np.concatenate(found)


def _excerpt(fit: Fit, telling: Array, stride: int) -> Observations:
    parts = fit.sample.map(
        lambda part: part.take(
            np.union1d(telling[telling < len(part)], np.arange(0, len(part), stride))
        )
    )
    parts = [part for part in parts if len(part)]
    columns = {
        name: concatenate([part.table.columns[name] for part in parts])
        for name in parts[0].table.columns
    }
    size = sum(map(len, parts))
    return replace(
        parts[0],
        table=Table(columns, size),
        codes=np.zeros(size, np.intp),
        weights=None,
        labels=pd.RangeIndex(size),
        positions=None,
        grouped=False,
    )


def _typical_params(fit: Fit, table: Table) -> Array:
    """Return a point of the model that is special in no way."""
    estimate, rng = fit.estimate, np.random.default_rng(0)
    size = np.sqrt(fit.sample.nobs) / 30 * (not estimate.diverging.any())
    sloped = np.array(
        [parameter.effect != "intercept" for parameter in fit.specification.parameters]
    )
    errors = np.sqrt(estimate.covariance.variances())
    pull = sloped * rng.normal(size=len(sloped)) / np.where(errors > 0, errors, np.inf)
    move = estimate.covariance.times(pull)
    for _ in range(12):
        params = estimate.params + size * move
        if not np.isnan(probabilities(fit.specification, params, table)).any():
            return params
        size /= 2
    return estimate.params


def _likelihoods_by_position(fit: Fit, params: Array) -> Array:
    """Sum the probabilities of the observed responses by position in their part, wrapping round."""
    specification = fit.specification

    def sums(part: Observations) -> Array:
        blocks = map_blocks(
            lambda at: np.exp(specification.row_loglikes(params, part.take(at))),
            block_slices(len(part), 64),
        )
        return np.bincount(
            np.arange(len(part)) % _POSITIONS,
            np.nan_to_num(np.concatenate(list(blocks))),
            _POSITIONS,
        )

    return np.sum(fit.sample.map(sums), axis=0)


def _repeats_by_name(small: Fit, large: Fit, table: Table) -> bool:
    """Tell whether the larger model repeats the smaller, on every row, given its values by name."""
    if list(small.components) != list(large.components):
        return False
    params = _typical_params(small, table)
    sizes = np.cumsum([len(part.estimate.params) for part in small.components.values()])
    restated = [
        large.components[node].specification.start_from(part.specification, own)
        for (node, part), own in zip(small.components.items(), np.split(params, sizes))
    ]
    found = [own for own in restated if own is not None]
    if len(found) < len(restated):
        return False
    wanted = _likelihoods_by_position(small, params)
    return np.allclose(_likelihoods_by_position(large, np.hstack(found)), wanted, 1e-9, 0)


def is_nested(small: Fit, large: Fit, order: Array) -> bool:
    """Tell whether `small` is `large` with fewer parameters. `order` matches their categories."""
    fewer = len(small.estimate.params) < len(large.estimate.params)
    if not (fewer and large.extends(small)):
        return False
    return _can_mimic(small.conditional(), large.conditional(), order)


def _can_mimic(small: Fit, large: Fit, order: Array) -> bool:
    """Tell whether `large` can reproduce what `small` predicts, by fitting it to just that.

    This needs no rule for any kind of model, and sees through recoded terms and equivalent trees.
    The fit is to an excerpt, which grows by any other rows where the two models then disagree.
    """
    n_slopes = sum(parameter.effect != "intercept" for parameter in large.specification.parameters)
    n_rows = small.sample.totals.n_observations
    stride = max(1, n_rows // max(4000 // len(order), 2 * n_slopes + 10))
    telling = np.concatenate(
        [rows for fit in (small, large) for rows in fit.sample.map(_telling_rows)]
    )
    if _repeats_by_name(small, large, _excerpt(small, telling, stride).table):
        return True
    for _ in range(4):
        table = _excerpt(small, telling, stride).table
        params = _typical_params(small, table)
        target = probabilities(small.specification, params, table)[order]
        target[target < 1e-13] = 0.0
        rows = _excerpt(large, telling, stride)
        repeated = rows.take(np.tile(np.arange(len(rows)), len(order)))
        synthetic = repeated.reweighted(np.repeat(np.arange(len(order)), len(rows)), target.ravel())
        mimic = large.refit(sample=synthetic, variance=ModelBased(), maxiter=200, tol=None)
        if not special.xlogy(target, target).sum() - mimic.estimate.loglike < 1e-6:
            return False
        if stride == 1:
            break
        if mimic.specification.names != large.specification.names:
            # The excerpt is too thin to tell some columns apart.
            stride = max(1, stride // 10)
            continue
        gaps = np.abs(
            _likelihoods_by_position(small, params)
            - _likelihoods_by_position(large, mimic.estimate.params)
        )
        if not (gaps > 1e-5).any():
            break
        telling = np.append(
            telling, np.add.outer(np.argsort(-gaps)[:50], np.arange(0, n_rows, _POSITIONS))
        )
    return True
