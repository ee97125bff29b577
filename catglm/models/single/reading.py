"""Apply a parsed formula to the data, giving a specification."""

from __future__ import annotations

from typing import Any

from catglm.core.distributions.ratios import resolve_ratio
from catglm.data.columns import match_labels
from catglm.data.response import Response
from catglm.formula.encoder import Encoder
from catglm.messages import check_choice
from catglm.models.reading import Plan
from catglm.models.single.specification import SingleSpecification
from catglm.results.request import ModelOptions


def _reference(options: ModelOptions, response: Response, ratio: str) -> int | None:
    if options.reference is None:
        return None
    if ratio != "reference":
        raise ValueError(
            f"reference= applies to the reference ratio, not the {ratio} one. Set the order with"
            " categories=."
        )
    position = int(match_labels([options.reference], response.categories)[0])
    if position < 0:
        check_choice("reference", options.reference, response.categories)
    return None if position == len(response.categories) - 1 else position


def specify(
    plan: Plan,
    response: Response,
    kind: type[SingleSpecification] = SingleSpecification,
    **shared: Any,
) -> SingleSpecification:
    """Apply a plan to the response and the factors that the data turned out to have."""
    options, encoder = plan.options, shared["encoder"]
    assert isinstance(encoder, Encoder)
    ratio = resolve_ratio(options.ratio or response.default_ratio())
    if ratio.ordinal:
        response.require_order(f"The {ratio.name} ratio")
    elif options.thresholds != "flexible":
        raise ValueError(
            f"thresholds={options.thresholds!r} needs an ordinal ratio: the reference ratio has no"
            " thresholds."
        )
    effect = options.design or ("global" if ratio.ordinal else "local")
    return kind(
        response=response,
        ratio=ratio,
        cdf=options.cdf,
        regressors=(
            *encoder.regressors(plan.terms, effect),
            *encoder.regressors(plan.scale, "scale"),
        ),
        reference=_reference(options, response, ratio.name),
        sign=options.sign,
        thresholds=options.thresholds,
        offset=plan.offset,
        **shared,
    )
