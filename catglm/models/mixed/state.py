"""The state of a specification with random terms, and back."""

from __future__ import annotations

from catglm.core.integration.ladder import Accuracy
from catglm.core.integration.marginal import Modes
from catglm.core.integration.rules import Rule
from catglm.formula.encoder import Part, Regressor
from catglm.models.mixed.modes import FittedGroups
from catglm.models.mixed.specification import Fitted, MixedSpecification
from catglm.models.mixed.survey import GroupCounts
from catglm.models.mixed.terms import Effects, Grouping, RandomPart
from catglm.models.single.specification import SingleSpecification
from catglm.saving.encoders import read_program, write_program
from catglm.saving.values import State, pick


def _write_term(term: Effects) -> State:
    regressors = [(r.name, r.term, r.effect, list(map(tuple, r.parts))) for r in term.regressors]
    return term._asdict() | {"regressors": regressors}


def _read_term(state: State) -> Effects:
    regressors = tuple(
        Regressor(name, term, effect, tuple(Part(*part) for part in parts))
        for name, term, effect, parts in state["regressors"]
    )
    return Effects(**state)._replace(regressors=regressors)


def _write_fitted(fitted: Fitted) -> State:
    return {
        "params": fitted.params,
        "rule": pick(fitted.rule, "points far_reaching"),
        "accuracy": fitted.accuracy._asdict(),
        "groups": [(groups.labels, groups.modes._asdict()) for groups in fitted.groups],
    }


def _read_fitted(state: State) -> Fitted:
    groups = tuple(FittedGroups(labels, Modes(**modes)) for labels, modes in state["groups"])
    return Fitted(state["params"], Rule(**state["rule"]), Accuracy(**state["accuracy"]), groups)


def write_random(specification: MixedSpecification) -> State:
    """Write what random terms add to a specification."""
    random, fitted = specification.random, specification.fitted
    return {
        "factors": [list(map(write_program, factor.programs)) for factor in random.factors],
        "terms": list(map(_write_term, random.terms)),
        "triangle": random.triangle,
        "counts": [counts._asdict() for counts in specification.counts],
        "fitted": fitted and _write_fitted(fitted),
        **pick(specification, "quadrature nested"),
    }


def read_random(state: State, fixed: SingleSpecification) -> MixedSpecification:
    """Add the random terms that `write_random` wrote to a specification."""
    factors = tuple(Grouping(tuple(map(read_program, own))) for own in state["factors"])
    terms = tuple(map(_read_term, state["terms"]))
    return MixedSpecification.extending(
        fixed,
        random=RandomPart(factors, terms, fixed.equations[:-1], state["triangle"]),
        quadrature=state["quadrature"],
        counts=tuple(GroupCounts(**counts) for counts in state["counts"]),
        nested=state["nested"],
        fitted=state["fitted"] and _read_fitted(state["fitted"]),
    )
