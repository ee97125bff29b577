"""Move terms among absent, global and local, one at a time, while the criterion improves."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import pandas as pd

from catglm.formula.parser import parse
from catglm.formula.partitions import open_scope
from catglm.formula.scope import caller_names
from catglm.inference.parameters import ModelTerm
from catglm.inference.progress import progress_bar
from catglm.messages import as_list, check_choice
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single.specification import spell_terms
from catglm.selection.candidates import (
    FREEDOM,
    Candidate,
    Effects,
    merged,
    open_model,
    respects_marginality,
    with_effects,
)


def neighbors(
    terms: list[ModelTerm],
    effects: Effects,
    allow_local: bool,
    direction: str = "both",
    pinned: Collection[int] = (),
) -> Iterator[tuple[int, Effects]]:
    """Yield each term that can move, with the effects after its move."""
    for position, (term, current) in enumerate(zip(terms, effects)):
        if position in pinned:
            continue
        slopes = ("global", "local") if allow_local else ("global",)
        for effect in (None, "scale") if term.effect == "scale" else (None, *slopes):
            way = "forward" if FREEDOM[effect] > FREEDOM[current] else "backward"
            moved = (*effects[:position], effect, *effects[position + 1 :])
            allowed = effect != current and direction in ("both", way)
            if allowed and respects_marginality(terms, moved, position):
                yield position, moved


def descend(
    start: Effects,
    moves: Callable[[Effects], Iterator[tuple[int, Effects]]],
    attempt: Callable[[Effects, Any], Candidate],
) -> Iterator[Effects]:
    """Yield the start, and then each best neighbor for as long as that is an improvement."""

    def size(effects: Effects) -> int:
        return sum(FREEDOM[effect] for effect in effects)

    current, seen = start, {start}
    while True:
        yield current
        here = attempt(current, None)
        # A tie, as when a term has an aliased twin, goes to the shorter formula.
        scores = {
            moved: attempt(moved, here.fit).score + 1e-5 * (size(moved) - size(current))
            for _, moved in moves(current)
            if moved not in seen
        }
        if not scores:
            return
        current = min(scores, key=scores.__getitem__)
        if math.isinf(scores[current]) and math.isinf(here.score):
            # From a model that cannot win, head for smaller ones until some can.
            current = min(scores, key=size)
            if len(seen) > 2 * len(start):
                return
        elif not scores[current] < here.score - 1e-6:
            return
        seen.add(current)


def _pinned(keep: Any, terms: list[ModelTerm]) -> set[int]:
    wanted = [
        {factor.code for factor in term.factors}
        for text in as_list(keep)
        for term in parse(text).terms
    ]
    for factors in wanted:
        if not any(set(term.factors) == factors for term in terms):
            check_choice("term to keep", ":".join(sorted(factors)), [term.label for term in terms])
    return {
        position
        for position, term in enumerate(terms)
        if set(term.factors) in wanted and term.effect != "scale"
    }


def stepwise(
    formula: str,
    data: Any = None,
    *,
    criterion: str = "bic",
    direction: str = "both",
    keep: Any = (),
    search_scale: bool = False,
    progress: bool = True,
    eval_env: Any = 0,
    **options: Any,
) -> Any:
    """Choose for each term of a formula whether it is absent, global or local.

    An interaction is never freer than the terms that it contains.

    Parameters
    ----------
    formula : str
        The candidate terms. The search starts from this model, unless it goes forward.
    data, eval_env, **options
        As for `catglm`; or with `case`, as for `choice_glm`, whose terms are either absent or as
        the formula has them. Terms in `scale` may be dropped too. Random terms and nests stay.
    criterion : {"bic", "aic"}
    direction : {"both", "forward", "backward"}
        Forward starts from the kept terms alone, and only adds parameters.
    keep : str or list of str
        Terms that stay as the formula has them.
    search_scale : bool
        Let each term enter the scale too.
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    CatGLMResults
        The chosen fit. `search_path` has every move tried, with `taken` marking the steps, and
        `call()` gives the call that reproduces it.
    """
    check_choice("direction", direction, ("both", "forward", "backward"))
    scope = open_scope(data, caller_names(eval_env))
    search, given = open_model("stepwise", formula, scope, criterion, options)
    # In a choice, whether a term is global or local is settled by what kind of column it is.
    is_choice = isinstance(given, ChoiceSpecification)
    rows = search.sample if is_choice else merged(search.sample)
    extra = {
        term: "scale"
        for term in given.terms
        if search_scale and term._replace(effect="scale") not in given.terms
    }
    widest = given.revised(extra)
    terms = widest.terms
    pinned = _pinned(keep, widest.terms)
    needed = [
        any(i == position or terms[i].contains(term) for i in pinned)
        for position, term in enumerate(terms)
    ]
    start = tuple(
        term.effect if term in given.terms and (direction != "forward" or kept) else None
        for term, kept in zip(terms, needed)
    )
    tried: dict[Effects, Candidate] = {}
    bar = progress_bar(None, "stepwise", progress)

    def attempt(effects: Effects, near: Any) -> Candidate:
        if effects not in tried:
            tried[effects] = search.attempt(with_effects(widest, effects), rows, near)
            bar.update()
        return tried[effects]

    def moves(effects: Effects) -> Iterator[tuple[int, Effects]]:
        found = neighbors(terms, effects, is_choice or len(widest.equations) > 2, direction, pinned)
        return ((i, to) for i, to in found if not is_choice or to[i] in (None, terms[i].effect))

    with bar:
        steps = list(descend(start, moves, attempt))
    if math.isinf(tried[steps[-1]].score):
        raise ValueError(
            f"No candidate has a proper maximum (the last was {tried[steps[-1]].status}). Keep"
            " fewer terms, or search both ways."
        )

    def record(step: int, move: str, effects: Effects) -> tuple[Any, ...]:
        fit, status, _ = tried[effects]
        right, scale = spell_terms(with_effects(widest, effects).terms)
        size, llf = (
            (math.nan, math.nan)
            if fit is None
            else (len(fit.estimate.params), fit.estimate.loglike)
        )
        return (
            step,
            move,
            f"{right}, scale={scale}" if scale else right,
            llf,
            size,
            search.cost * size - 2 * llf,
            status,
            steps[step : step + 1] == [effects],
        )

    path = [record(0, "start", start)]
    for step, effects in enumerate(steps, start=1):
        path += [
            record(
                step, f"{terms[i].label}: {effects[i] or 'absent'} -> {moved[i] or 'absent'}", moved
            )
            for i, moved in moves(effects)
        ]
    chosen = search.on_all_rows(tried[steps[-1]].fit, merged=not is_choice)
    chosen.search_path = pd.DataFrame(
        path, columns=["step", "move", "model", "llf", "n_params", criterion, "status", "taken"]
    )
    return chosen.announce()
