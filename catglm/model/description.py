"""A (ratio, cdf, design) model in words."""

from __future__ import annotations

from typing import Any

from catglm.inference.protocol import SLOPES
from catglm.model.specification import Specification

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


def design_name(specification: Specification) -> str:
    """Name the effects that the model has."""
    effects = {regressor.effect for regressor in specification.active}
    return (
        " + ".join(effect for effect in (*SLOPES, "scale") if effect in effects)
        or "intercepts only"
    )


def triplet(specification: Specification) -> str:
    """Write (ratio, cdf, design)."""
    return f"({specification.ratio.name}, {specification.cdf.name}, {design_name(specification)})"


def classical_name(specification: Specification) -> str | None:
    """Return the model's usual name, if it has one."""
    ratio, cdf, design = (
        specification.ratio.name,
        specification.cdf.name,
        design_name(specification),
    )
    if "scale" in design:
        return "location-scale model"
    if specification.attributes:
        return "conditional logit" if cdf == "logistic" else None
    if len(specification.equations) == 2:
        return _BINARY.get(cdf)
    return _CLASSICAL.get((ratio, cdf, design)) or _CLASSICAL.get((ratio, cdf, None))


def category_order(specification: Specification) -> str:
    """List the categories, showing their order or the reference."""
    labels: list[Any] = [str(category) for category in specification.response.categories]
    if len(labels) > 12:
        labels = [*labels[:5], f"... ({len(labels):,} in all)", *labels[-2:]]
    if specification.ratio.ordinal:
        return " < ".join(labels)
    return f"{', '.join(labels)} (reference: {specification.equations[-1]})"


def equation(specification: Specification) -> str:
    """Write the fitted equation, with each term's name standing for its columns."""
    attributes, sign = (
        set(specification.attributes),
        " + " if specification.sign == "plus" else " - ",
    )
    parts = []
    for effect, symbol in (
        ("global", "b"),
        ("local", "b_j"),
        ("stereotype", "phi_j b"),
        ("scale", "g"),
    ):
        names = dict.fromkeys(
            ":".join(r.term) + "_j" * (r in attributes)
            for r in specification.active
            if r.effect == effect
        )
        shown = ", ".join(list(names)[:6]) + ", ..." * (len(names) > 6)
        parts.append(f"{symbol}'({shown})" if names else "")
    eta = sign.join(filter(None, ["alpha_j", *parts[:3], "offset" * bool(specification.offset)]))
    eta = f"({eta}) / exp({parts[3]})" if parts[3] else eta
    text = (
        f"{_RATIOS[specification.ratio.name].format(last=specification.equations[-1])} = F({eta})"
    )
    return (
        text
        + f", where x_j is the value for j less that for {specification.equations[-1]}"
        * bool(attributes)
    )


def meaning(specification: Specification) -> str:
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
    if predictor.n_stereotype:
        text += f" A stereotype coefficient is multiplied by phi_j, with phi[{labels[0]}] = 1."
    if predictor.n_scale:
        text += " A positive scale coefficient shrinks eta towards 0."
    return text
