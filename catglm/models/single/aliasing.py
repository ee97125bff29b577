"""Find the columns whose coefficients the rows cannot determine."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.information import DenseInformation, Information
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.predictor.basis import ColumnSummary
from catglm.core.predictor.columns import densified
from catglm.core.predictor.geometry import last_dependent
from catglm.core.predictor.sparse_information import SparseInformation
from catglm.core.rows import Rows
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Part, Regressor
from catglm.formula.factors import Factor
from catglm.models.single.specification import SingleSpecification

_SAMPLE_ROWS = 2000
# A parameter is unidentified if the others leave it this share of its information.
_NO_INFORMATION = 1e-12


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
        if False in factor.codings and not present.all():
            matrix = sparse.csr_array(factor.codings[False].matrix)[np.flatnonzero(present)]
            if (np.diff(matrix.indptr) == 1).all():
                baselines.add(Part(code, int(matrix.indices[0])))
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


def _flat_directions(information: Information) -> Array:
    """Return the directions (r, k) without information, in units that give each parameter 1."""
    assert isinstance(information, DenseInformation | SparseInformation)
    unit = 1 / np.sqrt(np.maximum(information.matrix.diagonal(), 1e-280))
    if isinstance(information, SparseInformation):
        scaled = sparse.csr_array(information.matrix * unit * unit[:, None])
        return densified(replace(information, matrix=scaled).null_space(_NO_INFORMATION)).T
    return DenseInformation(information.matrix * unit * unit[:, None]).null_space(_NO_INFORMATION).T


def unidentified(specification: SingleSpecification, objective: RowObjective) -> list[Regressor]:
    """List the attributes and scale columns that can only do what other parameters do.

    Neither shows in X alone, so look at the information.
    """
    logit = objective.with_shape_fixed(Logistic())
    predictor = logit.likelihood.predictor
    if predictor.parallel and predictor.n_equations > 2:
        return []  # Only the scale can change the gaps between so many intercepts.
    sample = objective.source.thinned(_SAMPLE_ROWS)
    params = _ordinary_point(logit, sample)
    suspects = {
        position: specification.regressors_of(part)[entry.column]
        for part in predictor.parts
        if part.effect in ("attribute", "scale")
        for position, entry in enumerate(part.entries(), predictor.positions[part.effect].start)
        if entry.column is not None
    }
    order = sorted(range(predictor.size), key=suspects.__contains__)
    for rows in (sample, objective.source):
        point = logit.likelihood.evaluate(rows, params, "expected")
        if point.information is None or point.value == -np.inf:
            return []
        flat = _flat_directions(point.information)[:, order]
        if not (found := last_dependent(flat, len(order) - len(suspects))):
            break
    return list(dict.fromkeys(suspects[order[place]] for place in sorted(found)))
