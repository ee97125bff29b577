"""Build a model from arrays, as if each column were a term of a formula."""

from __future__ import annotations

from typing import Any

import numpy as np

from catglm.data.sample import Sample
from catglm.formula.expressions import Program
from catglm.formula.new_data import labelled_columns
from catglm.formula.parser import Expression, Term
from catglm.formula.scope import Scope
from catglm.messages import as_list, check_choice
from catglm.models.reading import Reader
from catglm.models.single.reading import specify
from catglm.models.single.specification import SingleSpecification
from catglm.results.request import DataOptions, ModelOptions


def _response_vectors(endog: Any) -> dict[str, Any]:
    """Name the response, or each of its columns of counts."""
    if np.ndim(endog) == 2 and np.shape(endog)[1] > 1:
        labels = [str(label) for label in getattr(endog, "columns", range(np.shape(endog)[1]))]
        return dict(labelled_columns(endog, labels).items())
    name = getattr(endog, "name", None)
    return {name if isinstance(name, str) and name else "y": endog}


def _effects_by_name(effects: dict[str, Any], columns: list[str]) -> dict[str, str]:
    by_position: dict[Any, str] = dict(enumerate(columns))
    effect_of: dict[str, str] = {}
    for effect, chosen in effects.items():
        chosen = as_list(chosen)
        if np.asarray(chosen).dtype == bool:
            if len(chosen) != len(columns):
                raise ValueError(
                    f"A mask for {effect} needs a value for each of the {len(columns)} columns."
                )
            chosen = np.flatnonzero(chosen).tolist()
        for column in chosen:
            name = by_position.get(column, str(column))
            check_choice(f"{effect} column", name, columns)
            if effect_of.setdefault(name, effect) != effect:
                raise ValueError(
                    f"The column {name} is both {effect_of[name]} and {effect}. Keep one."
                )
    return effect_of


def build_from_arrays(
    endog: Any,
    effects: dict[str, Any],
    scope: Scope,
    data_options: DataOptions,
    options: ModelOptions,
) -> tuple[SingleSpecification, Sample]:
    """Read a model whose `scope` is open on exog. `effects` lists the columns of each wrapper."""
    columns = scope.column_names()
    responses = _response_vectors(endog)
    if clash := set(responses) & set(columns):
        raise ValueError(f"endog and a column of exog are both named {clash.pop()!r}. Rename one.")
    for name, values in responses.items():
        scope.add(name, values)
    reader = Reader([], scope, data_options)
    reader.response = [Program(Expression(name), [name]) for name in responses]
    effect_of = _effects_by_name(effects, columns)
    taken = {*scope.vectors, options.offset if isinstance(options.offset, str) else None}
    expressions = [Expression(name) for name in columns if name not in taken and scope.claim(name)]
    reader.programs = {e.code: Program(e, [e.code]) for e in expressions}
    terms = [Term((e,), effect_of.get(e.code)) for e in expressions]
    plan = reader.plan(terms, options)
    shared, sample = reader.read()
    return specify(plan, sample.response, array_columns=tuple(columns), **shared), sample
