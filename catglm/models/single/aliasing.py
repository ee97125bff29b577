"""Find the columns whose coefficients the rows cannot determine."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.information import DenseInformation, Information
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.predictor.columns import densified
from catglm.core.predictor.geometry import last_dependent
from catglm.core.predictor.sparse_information import SparseInformation
from catglm.core.predictor.summary import ColumnSummary
from catglm.core.rows import Rows
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Part, Regressor
from catglm.formula.factors import Factor
from catglm.models.single.specification import Relation, SingleSpecification

_SAMPLE_ROWS = 2000
# A parameter is unidentified if the others leave it this share of its information.
_NO_INFORMATION = 1e-12
# A relation among columns of unit size is exact if it holds to this.
_EXACT = 1e-8


def _dependent(specification: SingleSpecification, geometry: ColumnSummary) -> dict[int, Array]:
    scale = specification.likelihood.predictor.spans["scale"]
    return geometry.relations(slice(scale.start)) | geometry.relations(scale)


def collinear(specification: SingleSpecification, geometry: ColumnSummary) -> list[Regressor]:
    """List the columns that are constant, or combinations of earlier ones."""
    return [specification.columns[place] for place in sorted(_dependent(specification, geometry))]


def _residuals(geometry: ColumnSummary, weights: Array, width: int) -> Array:
    """Return the largest size on any row of each of some sums (r, 1 + p) of [1, x]."""
    return geometry.source.total(
        lambda rows: np.abs(weights[:, :1] + weights[:, 1:] @ rows.x).max(axis=1, initial=0.0),
        width + len(weights),
        lambda a, b: np.maximum(a, b),
    )


def needs_dense(specification: SingleSpecification, geometry: ColumnSummary) -> bool:
    """Tell whether indexed columns are so nearly collinear that only QR can judge them.

    A factor's product with a timestamp is all but a multiple of the factor.
    """
    if not specification.storage.indexed:
        return False
    indexed = [1 + place for places, _ in specification.storage.indexed for place in places]
    rng, total = np.random.default_rng(0), np.zeros((1, 1 + len(specification.columns)))
    for weights in _dependent(specification, geometry).values():
        total += weights[indexed].any() * rng.uniform(1, 2) * weights
    return bool(_residuals(geometry, total, specification.storage.n_stored)[0] > _EXACT)


def relations(specification: SingleSpecification, geometry: ColumnSummary) -> tuple[Relation, ...]:
    """Return random sums of the linear relations among the columns, which any breach shows in.

    Relations are summed only if they need the same variables beyond the independent columns' own.
    """
    found, columns = _dependent(specification, geometry), specification.columns
    variables = specification.encoder.variables
    usual = set(variables(r for place, r in enumerate(columns) if place not in found))
    rng = np.random.default_rng(0)
    sums: dict[frozenset[str], Array] = defaultdict(lambda: np.zeros(1 + len(columns)))
    for place, weights in found.items():
        sums[frozenset(variables([columns[place]])) - usual] += rng.uniform(1, 2) * weights
    matrix = np.array(list(sums.values()))
    largest = _residuals(geometry, matrix, specification.storage.n_stored)
    places = {regressor: 1 + place for place, regressor in enumerate(specification.regressors)}
    weights = np.zeros((len(matrix), 1 + len(places)))
    weights[:, [0, *(places[column] for column in columns)]] = matrix
    return tuple(map(Relation, weights, largest.tolist()))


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
        coding = factor.codings.get(False)
        if coding is None or coding.contrasts is not None or coding.baseline is None:
            continue
        if not present[coding.baseline]:
            first = int(present.argmax())
            baselines.add(Part(code, first - (first > coding.baseline)))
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
    """List the scale columns that can only do what other parameters do.

    That does not show in X alone, so look at the information.
    """
    logit = objective.with_shape_fixed(Logistic())
    predictor = logit.likelihood.predictor
    if not predictor.has("scale"):
        return []
    if predictor.parallel and predictor.n_equations > 2:
        return []  # Only the scale can change the gaps between so many intercepts.
    sample = objective.source.thinned(_SAMPLE_ROWS)
    params = _ordinary_point(logit, sample)
    positions = range(predictor.size)[predictor.positions["scale"]]
    suspects = dict(zip(positions, specification.columns[predictor.spans["scale"]]))
    order = sorted(range(predictor.size), key=suspects.__contains__)
    for rows in (sample, objective.source):
        point = logit.likelihood.evaluate(rows, params, "expected")
        if point.information is None or point.value == -np.inf:
            return []
        flat = _flat_directions(point.information)[:, order]
        if not (found := last_dependent(flat, len(order) - len(suspects))):
            break
    return list(dict.fromkeys(suspects[order[place]] for place in sorted(found)))
