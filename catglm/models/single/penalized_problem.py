"""A model and a shrinkage penalty, restated for the descent: a loss and its coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from catglm import limits
from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.distributions.cdfs import Logistic, StudentFamily
from catglm.core.likelihood import Likelihood
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.solver import Settings
from catglm.core.penalties.layout import CONSTANT, Block, Layout, Slopes, centered
from catglm.core.penalties.linear import LinearLoss
from catglm.core.penalties.losses import Loss, ObjectiveLoss
from catglm.core.penalties.sheets import Sheet, Sheets
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.predictor.basis import Basis, Transform
from catglm.core.predictor.columns import Columns, MixedColumns, dense_part
from catglm.core.predictor.eta import Predictor
from catglm.core.rows import Rows, RowSource
from catglm.data.sample import Observations, Sample
from catglm.inference.parameters import ModelTerm, Parameter
from catglm.messages import FitError, listing, suggestion
from catglm.models.single.specification import SingleSpecification

# With more equations than this, a cumulative model is cheaper through its own information.
_FEW_EQUATIONS = 30
# The descent holds about this many arrays of rows by equations.
_COPIES_OF_ETA = 20
_PENALIZED_EFFECTS = ("global", "local", "scale")


class Problem(NamedTuple):
    """A loss, its coordinates, a start, and the last step from coordinates to public parameters."""

    loss: Loss
    layout: Layout
    start: Array
    to_public: Callable[[Array], Array]


def free_terms(terms: Sequence[ModelTerm], names: Sequence[str]) -> set[ModelTerm]:
    """Find the terms that `unpenalized` names, whatever their spacing or order of factors."""

    def key(label: str) -> frozenset[str]:
        return frozenset("".join(label.split()).split(":"))

    by_key = {key(term.label): term for term in terms} if names else {}
    for name in names:
        if key(name) not in by_key:
            labels = [term.label for term in terms]
            raise ValueError(
                f"unpenalized names {name!r}, which is not a term.{suggestion(name, labels)} The"
                f" terms are {listing(labels)}."
            )
    return {by_key[key(name)] for name in names}


class Column(NamedTuple):
    """What a penalty must know of a column. See `Slopes`."""

    spread: float
    symmetric: bool = False


def _term_numbers(
    terms: Sequence[ModelTerm], owners: Sequence[ModelTerm], shrinkage: Shrinkage
) -> tuple[Array, Array]:
    """Number each column's term, and mark the columns that are penalized."""
    numbers = {term: number for number, term in enumerate(terms)}
    own = np.array([numbers[term] for term in owners], np.intp)
    return own, ~np.isin(own, [numbers[term] for term in free_terms(terms, shrinkage.unpenalized)])


def _representable(coordinates: Coordinates, params: Array) -> Array:
    coordinates.check_representable(params)
    return coordinates.to_public(params)


def general_problem(
    objective: Objective,
    weight: float,
    parameters: Sequence[Parameter],
    columns: Mapping[tuple[str, str | None], Column],
    shrinkage: Shrinkage,
) -> Problem:
    """Penalize any objective whose working slopes are the public ones.

    `weight` is the total weight of its rows, and `columns` are keyed by effect and name.
    """
    if len(parameters) > limits.PARAMETERS:
        raise FitError(
            f"The model has {len(parameters):,} parameters. A penalty takes more than"
            f" {limits.PARAMETERS:,} only for rows in memory, without scale terms or attributes."
        )
    places: dict[tuple[str, str | None], list[int]] = {}
    for position, parameter in enumerate(parameters):
        if parameter.effect in _PENALIZED_EFFECTS:
            places.setdefault((parameter.effect, parameter.column), []).append(position)
    owners = [parameters[own[0]].model_term for own in places.values()]
    terms, penalized = _term_numbers(list(dict.fromkeys(owners)), owners, shrinkage)
    alike: dict[tuple[int, bool, bool], list[tuple[list[int], float, int]]] = {}
    for (key, own), term, shrunk in zip(places.items(), terms, penalized):
        spread, symmetric = columns[key]
        alike.setdefault((len(own), shrunk, symmetric), []).append((own, spread, term))
    blocks = []
    for (_, shrunk, symmetric), members in alike.items():
        positions, spreads, numbers = map(np.array, zip(*members))
        blocks.append(Block(Slopes(positions, spreads, numbers, shrunk, symmetric), shrinkage))
    layout = Layout(len(parameters), blocks)
    information = "observed" if objective.concave else "expected"
    return Problem(
        ObjectiveLoss(objective.evaluate, information, layout.to_params, weight),
        layout,
        layout.start(objective.starts(Settings())[0]),
        partial(_representable, objective.coordinates),
    )


def _is_symmetric(specification: SingleSpecification) -> bool:
    """Tell whether the reference is arbitrary, as it is in a multinomial logit."""
    return not specification.ratio.ordinal and isinstance(specification.cdf, Logistic)


def _part_moments(
    specification: SingleSpecification, part: Observations
) -> tuple[float, Array, Array]:
    x, weights = specification.encode(part).x, part.unit_weights()
    shares = weights / (weights.sum() or 1.0)
    return weights.sum(), x @ shares, centered(x, shares)[2]


def plain_columns(
    specification: SingleSpecification, sample: Sample
) -> dict[tuple[str, str | None], Column]:
    """Describe the columns of x."""
    weights, means, spreads = map(np.array, zip(*sample.map(partial(_part_moments, specification))))
    between = means - np.average(means, 0, weights)
    between[np.abs(between) <= CONSTANT * np.abs(means)] = 0.0
    spread = np.sqrt(np.average(spreads**2 + between**2, 0, weights))
    return {
        (column.effect, column.name): Column(own, _is_symmetric(specification))
        for column, own in zip(specification.columns, spread)
    }


def _suits_linear(specification: SingleSpecification, objective: RowObjective) -> bool:
    """Tell whether `_linear_problem` can take a model, and is the cheaper way."""
    likelihood, rows = objective.likelihood, objective.source
    predictor = likelihood.predictor
    if not (isinstance(rows, Rows) and predictor.linear and not specification.attributes):
        return False
    banded = likelihood.ratio.paired and predictor.parallel
    if banded and predictor.n_equations > _FEW_EQUATIONS and predictor.size <= limits.PARAMETERS:
        return False
    return _COPIES_OF_ETA * len(rows) * predictor.n_equations <= limits.DESIGN_CELLS


def _standardized(x: Columns, dense: Array, factors: Array) -> Columns:
    if isinstance(x, MixedColumns):
        dense *= factors[x.is_dense, None]
        return x.rescaled(dense, factors[~x.is_dense])
    dense *= factors[:, None]
    return dense


def _uncentered(predictor: Predictor, centers: list[tuple[Array, Array]], params: Array) -> Array:
    """Move the intercepts from the columns' means to 0. `centers` pairs means with positions."""
    shift = np.zeros(predictor.n_equations) + sum(means @ params[at] for means, at in centers)
    predictor.split(params).intercepts[:] -= predictor.sign * predictor.structured(shift)
    return params


def _alike(
    specification: SingleSpecification, penalized: Array
) -> Iterator[tuple[Array, Array, bool]]:
    """Yield each set of columns that can share a block, with their parameters' positions."""
    predictor = specification.likelihood.predictor
    every = predictor.split(np.arange(predictor.size))
    effects = np.array([column.effect for column in specification.columns], object)
    for effect, positions in (("global", every.global_[:, None]), ("local", every.local)):
        own = np.flatnonzero(effects == effect)
        for shrunk in (True, False):
            if (chosen := penalized[own] == shrunk).any():
                yield own[chosen], positions[chosen], shrunk


def _linear_problem(
    specification: SingleSpecification, objective: RowObjective, shrinkage: Shrinkage
) -> Problem:
    """Penalize a linear predictor on rows in memory, at a cost that suits very many columns."""
    likelihood, rows = objective.likelihood, objective.source
    assert isinstance(rows, Rows)
    predictor, q = likelihood.predictor, rows.n_equations
    owners = [ModelTerm(column.term, column.effect) for column in specification.columns]
    terms, penalized = _term_numbers(specification.terms, owners, shrinkage)
    shares = rows.weighted(np.ones(len(rows))) / objective.counts.sum()
    sheets = [
        Sheet(
            np.ones((1, len(rows))),
            np.eye(q) if predictor.constraint is None else predictor.constraint.T,
        )
    ]
    blocks, centers = [], []
    for columns, positions, shrunk in _alike(specification, penalized):
        x = rows.x if len(columns) == len(rows.x) else rows.x[columns]
        dense, means, spread = centered(x, shares)
        slopes = Slopes(positions, spread, terms[columns], shrunk, _is_symmetric(specification))
        block = Block(slopes, shrinkage)
        if predictor.constraint is None or positions.shape[1] == 1:
            centers.append(
                (means, positions[x.is_dense] if isinstance(x, MixedColumns) else positions)
            )
        else:  # Structured intercepts cannot absorb a shift in each equation.
            dense = dense_part(x).copy()
        blocks.append(block)
        directions = predictor.sign * block.basis * np.ones(q)
        sheets.append(Sheet(_standardized(x, dense, block.factors), directions))

    layout, start = Layout(predictor.size, blocks), objective.null_start()
    offset = None if rows.offset is None else predictor.sign * rows.offset
    # The loss reads only the responses and weights, so the raw columns need not be kept.
    rows = replace(rows, x=np.empty((0, len(rows))))
    ratio, cdf = likelihood.ratio, likelihood.cdf_at(start)
    loss = LinearLoss(ratio, cdf, rows, Sheets(sheets, shares), offset, likelihood.can_cross)
    return Problem(loss, layout, layout.start(start), partial(_uncentered, predictor, centers))


def _about_mean_scale(specification: SingleSpecification, sample: Sample) -> Likelihood:
    """State the slopes at the mean scale. At a far origin, the scale could undo their penalty."""
    likelihood = specification.likelihood
    weights, means, _ = map(np.array, zip(*sample.map(partial(_part_moments, specification))))
    span, center = likelihood.predictor.spans["scale"], np.zeros(means.shape[1])
    center[span] = np.average(means, 0, weights)[span]
    same = Transform(np.arange(len(center)), np.eye(len(center)), np.ones(len(center)))
    return replace(likelihood, basis=Basis(likelihood.predictor, center, same))


def single_problem(
    specification: SingleSpecification,
    sample: Sample,
    source: RowSource,
    shrinkage: Shrinkage,
    attributes: Mapping[tuple[str, str | None], Column],
) -> Problem:
    """Penalize a (ratio, cdf, design) model. `attributes` describes the columns that x lacks."""
    likelihood, counts = specification.likelihood, sample.totals.counts[specification.order]
    if any(term.effect == "stereotype" for term in specification.terms):
        raise FitError(
            "A lasso or ridge does not apply with stereotype terms, whose scores could undo it."
            " Make them local."
        )
    if isinstance(likelihood.cdf, StudentFamily):
        raise FitError(
            "A lasso or ridge does not apply with estimated df, which would rescale the slopes to"
            " escape it. Fix the df, as in cdf='student(3)'."
        )
    objective = RowObjective(likelihood, source, counts)
    if _suits_linear(specification, objective):
        return _linear_problem(specification, objective, shrinkage)
    if likelihood.can_cross:
        raise FitError(
            "A lasso or ridge can keep cumulative curves with local terms in order only for rows in"
            " memory, without scale terms. Make the local terms global, or use the adjacent or"
            " sequential ratio."
        )
    # With an offset the model depends on the scale's origin. One too wide is refused later.
    movable = not specification.offset and len(specification.parameters) <= limits.PARAMETERS
    if likelihood.predictor.has("scale") and movable:
        objective = RowObjective(_about_mean_scale(specification, sample), source, counts)
    columns = {**plain_columns(specification, sample), **attributes}
    return general_problem(objective, counts.sum(), specification.parameters, columns, shrinkage)
