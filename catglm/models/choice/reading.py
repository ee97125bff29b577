"""Read the utilities of a choice model, and its cases, from long data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catglm.core.distributions.cdfs import Logistic
from catglm.data.sample import Sample
from catglm.formula.learning import learn_encoder
from catglm.formula.parser import Term, parse_response
from catglm.formula.scope import Scope
from catglm.messages import as_list, check_choice
from catglm.models.choice.gathering import Choices
from catglm.models.choice.layout import STAGE, Layout, WideLayout, lay_out
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.reading import Reader
from catglm.models.single.reading import specify
from catglm.results.request import DataOptions, Request

CHOICE_KEYWORDS = (
    "case",
    "alternative",
    "ranked",
    "counts",
    "nests",
    "shared_nest",
    "random",
    "correlated",
    "panel",
    "draws",
    "seed",
)


def _response_kind(request: Request) -> str | None:
    ranked, counts = (request.extras.get(name) for name in ("ranked", "counts"))
    for name, value in (("ranked", ranked), ("counts", counts)):
        check_choice(name, value, (None, False, True))
    if ranked and counts:
        raise ValueError("The response holds ranks or counts, not both. Pass one of the two.")
    if ranked and not isinstance(request.options.cdf, Logistic):
        raise ValueError("Ranks break into successive choices only under the logistic cdf.")
    return "ranks" if ranked else {True: "counts", False: "marks", None: None}[counts]


def _identifiers(request: Request, scope: Scope) -> tuple[str | tuple[str, ...], str | None]:
    case = request.extras["case"]
    keys = () if case is None else scope.options("case", case)
    if not keys:
        raise ValueError("case must name the column, or the columns, that identify a case.")
    alternative = scope.option("alternative", request.extras.get("alternative"))
    return keys if len(keys) > 1 else keys[0], alternative


def read_utilities(
    request: Request,
    scope: Scope,
    data_options: DataOptions,
    by_case: Sequence[str] = (),
    may_pack: bool = True,
) -> tuple[ChoiceSpecification, Sample]:
    """Read the conditional logit that a request implies. Its rows keep the `by_case` columns."""
    formula, options, kind = request.formula, request.options, _response_kind(request)
    if options.ratio not in (None, "reference"):
        raise ValueError(
            f"A choice model has the reference ratio, not {options.ratio!r}: alternatives have no"
            " order."
        )
    scope.require_memory("choice_glm")
    reserved = [*as_list(request.extras["case"]), request.extras.get("alternative"), *by_case]
    reader = Reader(parse_response(formula), scope, data_options, reserved=reserved)
    if len(reader.response) > 1:
        raise ValueError(
            "The left side of a choice formula is one column: a mark on the chosen row, the chosen"
            " label, a rank or a count."
        )
    plan = reader.plan(formula, replace(options, ratio="reference"), no_intercept=True)
    case, alternative = _identifiers(request, scope)
    gatherer = reader.gatherer()
    choices = Choices.read(scope, case, alternative, gatherer, kind)
    cases = choices.cases
    read = [name for program in reader.programs.values() for name in program.variables]
    names = list(dict.fromkeys([*read, *reader.offsets]))
    varying = tuple(name for name in names if cases.varies(name))

    def is_attribute(term: Term) -> bool:
        programs = (reader.programs[factor.code] for factor in term.factors)
        return any(name in varying for program in programs for name in program.variables)

    terms = tuple(
        replace(t, effect=t.effect or options.design or ("global" if is_attribute(t) else "local"))
        for t in plan.terms
    )
    # Without these, nothing but its attributes tells an alternative from the others.
    has_places = (
        plan.intercept
        or not isinstance(options.cdf, Logistic)
        or any(term.effect != "global" or not is_attribute(term) for term in terms)
        or not set(reader.offsets) <= set(varying)
    )
    stages = (STAGE,) * (choices.kind == "ranks")
    layout: Layout = WideLayout(case, alternative, cases.offered.levels, varying + stages)
    layout = lay_out(layout, cases, may_pack and not has_places)
    part = choices.cleaned(layout, gatherer, [*names, *layout.labels, *by_case])
    sample: Sample = choices.sample(layout, gatherer, part, keep_all=not plan.intercept)
    kept = choices.rows_in(part)
    offered = cases.table if kept.all() else cases.table.take(np.flatnonzero(kept))
    encoder, sample = learn_encoder(reader.programs, sample, lambda _: offered)
    specification = specify(
        plan._replace(terms=terms),
        sample.response,
        ChoiceSpecification,
        encoder=encoder,
        gatherer=gatherer,
        layout=layout,
        constants=plan.intercept,
        outcome=choices.kind,
    )
    assert isinstance(specification, ChoiceSpecification)
    return specification.without_cancelled(), sample
