"""Find the columns whose coefficients the rows cannot determine."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.predictor.basis import ColumnSummary
from catglm.core.predictor.geometry import independent_columns
from catglm.core.rows import Rows
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Part, Regressor
from catglm.formula.factors import Factor
from catglm.inference.variance.sandwich import square_root
from catglm.models.single.specification import SingleSpecification


def collinear(specification: SingleSpecification, geometry: ColumnSummary) -> list[Regressor]:
    """List the columns that are constant, or combinations of earlier ones."""
    scale = specification.likelihood.predictor.spans["scale"]
    kept = {*geometry.independent(slice(scale.start)), *geometry.independent(scale)}
    return [column for position, column in enumerate(specification.columns) if position not in kept]


def _levels_present(factor: Factor, part: Observations) -> Array:
    return np.isin(np.arange(len(factor.levels)), factor.values(part.table) if len(part) else [])


def without_absent_levels(
    specification: SingleSpecification, sample: Sample
) -> SingleSpecification:
    """Note the levels with no rows. If one is a baseline, the first with rows takes its place."""
    absent, baselines = [], set()
    for code in dict.fromkeys(
        part.factor for column in specification.columns for part in column.parts
    ):
        factor = specification.encoder.factors[code]
        if factor.width:
            continue
        present = np.any(sample.map(partial(_levels_present, factor)), axis=0)
        absent += [(code, level) for level, occurs in zip(factor.levels, present) if not occurs]
        matrix = factor.codings[False].matrix[present] if False in factor.codings else None
        if (
            matrix is not None
            and not present.all()
            and (np.count_nonzero(matrix, axis=1) == 1).all()
        ):
            baselines.add(Part(code, int(matrix[0].argmax())))
    aliased = tuple(
        column for column in specification.columns if baselines.intersection(column.parts)
    )
    return replace(specification, aliased=aliased, absent_levels=tuple(absent))


def _ordinary_point(objective: RowObjective, sample: Rows) -> Array:
    """Return parameters that are special in no way, and give eta a moderate size."""
    predictor = objective.likelihood.predictor
    params = objective.null_start()
    point = predictor.split(params)
    rng = np.random.default_rng(0)
    for slopes in (point.global_, point.local, point.stereotype, point.attributes):
        # Parallel local slopes keep cumulative curves in order.
        slopes.T[...] = rng.uniform(0.3, 0.6, len(slopes)) / max(len(slopes), 1) ** 0.5
    if sample.attributes is not None:
        point.attributes[...] /= np.maximum(np.abs(sample.attributes).max(axis=(1, 2)), 1e-100)
    point.intercepts[...] += predictor.structured(np.full(predictor.n_equations, 0.3))
    return params


def unidentified(specification: SingleSpecification, objective: RowObjective) -> list[Regressor]:
    """List the attributes and scale columns that can only do what other parameters do.

    Neither shows in X alone, so look at the information.
    """
    logit = objective.with_shape_fixed(Logistic())
    sample = objective.source.thinned(2000)
    predictor = logit.likelihood.predictor
    params = _ordinary_point(logit, sample)
    if predictor.parallel and predictor.n_equations > 2:
        return []  # Only the scale can change the gaps between so many intercepts.
    positions = predictor.split(np.arange(predictor.size))
    owners = [
        r
        for r in specification.attributes
        for _ in range(predictor.n_equations if r.effect == "local" else 1)
    ]
    suspects = dict(
        zip(
            [*positions.attributes, *positions.scale],
            [*owners, *specification.columns[predictor.spans["scale"]]],
        )
    )
    order = np.array(sorted(range(predictor.size), key=suspects.__contains__))
    for rows in (sample, objective.source):
        point = logit.likelihood.evaluate(rows, params, "expected")
        if point.information is None or point.value == -np.inf:
            return []
        root = square_root(point.information.dense()).T[:, order]
        kept = set(order[independent_columns(root, 1e-6 * np.linalg.norm(root, axis=0) + 1e-140)])
        if kept.issuperset(suspects):
            break
    return list(dict.fromkeys(r for position, r in suspects.items() if position not in kept))
