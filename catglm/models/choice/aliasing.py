"""Find the coefficients that a choice cannot determine, since only differences in utility count."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from catglm.core import Array
from catglm.core.information import DenseInformation
from catglm.core.likelihood import Likelihood
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.predictor.geometry import last_dependent
from catglm.core.rows import Rows, RowSource
from catglm.models.choice.specification import ChoiceSpecification

_SAMPLE_ROWS = 2000
# A parameter is unidentified if the others leave it this share of its information.
_NO_INFORMATION = 1e-12
_ROUNDING = 1e-7


def _information(likelihood: Likelihood, rows: Rows) -> Array:
    zeros = np.zeros(likelihood.predictor.size)
    point = likelihood.evaluate(replace(rows, offset=None), zeros, "observed")
    assert point.information is not None
    return point.information.dense()


def within_cases(likelihood: Likelihood, source: RowSource) -> Array:
    """Return a logit's information at 0, which is its columns' covariance within cases."""
    return source.total(partial(_information, likelihood), likelihood.width())


def flat_directions(information: Array) -> tuple[Array, Array]:
    """Return the directions (k, r) without information, and each parameter's unit of it."""
    sizes = np.sqrt(np.abs(information.diagonal()))
    sizes[sizes == 0] = 1.0
    null = DenseInformation(information / sizes / sizes[:, None]).null_space(_NO_INFORMATION)
    return null / sizes[:, None], sizes


def without_unidentified(
    specification: ChoiceSpecification, logit: ChoiceSpecification, objective: RowObjective
) -> ChoiceSpecification:
    """Drop what others determine: attributes first, then cases' variables, and constants last.

    `logit` has the specification's linear terms alone, and `objective` is its likelihood.
    """
    source, zeros = objective.source, np.zeros(len(logit.parameters))
    sample = source.thinned(_SAMPLE_ROWS)
    for rows in (sample, source) if len(sample) < len(source) else (source,):
        flat, _ = flat_directions(within_cases(objective.likelihood, rows))
        if not flat.size:
            return specification
    information = within_cases(logit.likelihood, source) / objective.counts.sum()
    sizes = flat_directions(information)[1]
    columns = {c.parameter.name: c for c in logit.utility_columns(logit.active)}
    order = np.argsort([columns[name].varies for name in logit.names], kind="stable")
    relations = objective.coordinates.push(zeros, flat).T * sizes
    found = last_dependent(relations[:, order])
    lost = [columns[logit.names[order[place]]] for place in sorted(found)]
    whole = [c.regressor for c in lost if c.regressor is not None and c.slot is None]
    # New rows that break any relation break a random mixture of them all.
    mixture = np.empty(len(order))
    mixture[order] = np.random.default_rng(0).uniform(1, 2, len(found)) @ list(found.values())
    return replace(
        specification,
        aliased=(*specification.aliased, *whole),
        fixed=tuple(c.parameter.name for c in lost if c.slot is not None),
        relation={
            name: weight / size
            for name, weight, size in zip(logit.names, mixture.tolist(), sizes.tolist())
            if abs(weight) > _ROUNDING
        },
    )
