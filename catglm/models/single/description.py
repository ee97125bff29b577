"""A (ratio, cdf, design) model in words."""

from __future__ import annotations

from typing import Any

from catglm.models.single.specification import SingleSpecification

# By ratio, cdf and design; None matches any design.
_CLASSICAL = {
    ("reference", "logistic", "local"): "multinomial logit",
    ("reference", "logistic", "stereotype"): "stereotype logit",
    ("cumulative", "logistic", "global"): "proportional odds",
    ("cumulative", "logistic", "global + local"): "partial proportional odds",
    ("cumulative", "logistic", "local"): "generalized ordered logit",
    ("cumulative", "normal", "global"): "ordered probit",
    ("cumulative", "gumbel_min", "global"): "proportional hazards (grouped Cox)",
    ("sequential", "gumbel_min", "global"): "proportional hazards (grouped Cox)",
    ("adjacent", "logistic", None): "adjacent-categories logit",
    ("sequential", "logistic", None): "continuation-ratio logit",
}
_BINARY = {
    "logistic": "logistic regression",
    "normal": "probit regression",
    "gumbel_min": "complementary log-log regression",
}
_RATIOS = {
    "reference": "P(Y = j | Y is j or {last})",
    "adjacent": "P(Y = j | Y is j or j+1)",
    "sequential": "P(Y = j | Y >= j)",
    "cumulative": "P(Y <= j)",
}
_MEANINGS = {
    "reference": (
        "makes a category more likely relative to {last}",
        "makes {last} more likely relative to a category",
    ),
    "adjacent": (
        "favors each category over the next, so it moves the response towards {first}",
        "favors the next category over each, so it moves the response towards {last}",
    ),
    "sequential": (
        "makes stopping at a category more likely, so it moves the response towards {first}",
        "makes passing a category more likely, so it moves the response towards {last}",
    ),
    "cumulative": (
        "raises P(Y <= j), so it moves the response towards {first}",
        "lowers P(Y <= j), so it moves the response towards {last}",
    ),
}


def triplet(specification: SingleSpecification) -> str:
    """Write (ratio, cdf, design)."""
    return f"({', '.join(specification.outline())})"


def classical_name(specification: SingleSpecification) -> str | None:
    """Return the model's usual name, if it has one."""
    ratio, cdf, design = specification.outline()
    if "scale" in design:
        return "location-scale model"
    if specification.attributes:
        return "conditional logit" if cdf == "logistic" else None
    if len(specification.equations) == 2:
        return _BINARY.get(cdf)
    return _CLASSICAL.get((ratio, cdf, design)) or _CLASSICAL.get((ratio, cdf, None))


def category_order(specification: SingleSpecification) -> str:
    """List the categories, showing their order or the reference."""
    labels: list[Any] = [str(category) for category in specification.response.categories]
    if len(labels) > 12:
        labels = [*labels[:5], f"... ({len(labels):,} in all)", *labels[-2:]]
    if specification.ratio.ordinal:
        return " < ".join(labels)
    return f"{', '.join(labels)} (reference: {specification.equations[-1]})"


def _product(specification: SingleSpecification, symbol: str, effect: str) -> str:
    """Write coefficients times the terms that have one effect, or nothing if none has."""
    attributes = set(specification.attributes)
    names = list(
        dict.fromkeys(
            ":".join(r.term) + ("_j" if r in attributes else "")
            for r in specification.active
            if r.effect == effect
        )
    )
    shown = names if len(names) <= 6 else [*names[:6], "..."]
    return f"{symbol}'({', '.join(shown)})" if names else ""


def equation(specification: SingleSpecification) -> str:
    """Write the fitted equation, with each term's name standing for its columns."""
    parts = [
        "alpha_j",
        _product(specification, "b", "global"),
        _product(specification, "b_j", "local"),
        _product(specification, "phi_j b", "stereotype"),
        "offset" if specification.offset else "",
    ]
    eta = (" + " if specification.sign == "plus" else " - ").join(filter(None, parts))
    if scale := _product(specification, "g", "scale"):
        eta = f"({eta}) / exp({scale})"
    last = specification.equations[-1]
    text = f"{_RATIOS[specification.ratio.name].format(last=last)} = F({eta})"
    if specification.attributes:
        text += f", where x_j is the value for j less that for {last}"
    return text


def meaning(specification: SingleSpecification) -> str:
    """Say what a positive coefficient does."""
    labels, flipped = specification.equations, specification.sign == "minus"
    effect = _MEANINGS[specification.ratio.name][flipped]
    text = f"A positive coefficient {effect.format(first=repr(labels[0]), last=repr(labels[-1]))}."
    if specification.attributes:
        text += (
            f" For an attribute, it makes an alternative {'less' if flipped else 'more'} likely the"
            " more it has."
        )
    predictor = specification.likelihood.predictor
    if predictor.has("stereotype"):
        text += f" A stereotype coefficient is multiplied by phi_j, with phi[{labels[0]}] = 1."
    if predictor.has("scale"):
        text += " A positive scale coefficient shrinks eta towards 0."
    return text
