"""exp(b), where it is an odds ratio or a hazard ratio, and in which direction."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from catglm.inference.effects.coefficients import slope_table
from catglm.inference.hypotheses.intervals import conf_int
from catglm.inference.parameters import Parameter, qualified
from catglm.inference.protocol import Component, Fit
from catglm.messages import check_choice


def _obstacle(part: Component) -> str | None:
    likelihood = part.likelihood
    if likelihood.predictor.n_scale:
        return "with scale terms, the ratio differs from row to row"
    stagewise = likelihood.ratio.concave or len(part.equations) == 2
    if likelihood.cdf.name == "logistic" or (likelihood.cdf.name == "gumbel_min" and stagewise):
        return None
    return (
        f"exp(b) is no odds or hazard ratio for the {likelihood.ratio.name} ratio with the"
        f" {likelihood.cdf.name} cdf"
    )


def _odds_in_words(part: Component, category: Any) -> str:
    labels, ratio = part.equations, part.likelihood.ratio.name
    if len(labels) == 2:
        sides = (labels[0], labels[1])
    elif category is None:
        sides = {
            "reference": ("any other category", labels[-1]),
            "adjacent": ("a category", "the next higher"),
            "sequential": ("stopping at a category", "going higher"),
            "cumulative": ("a lower category", "a higher category"),
        }[ratio]
    else:
        following = labels[labels.index(category) + 1]
        sides = {
            "reference": (category, labels[-1]),
            "adjacent": (category, following),
            "sequential": (f"stopping at {category}", "going higher"),
            "cumulative": (f"{category} or lower", f"{following} or higher"),
        }[ratio]
    first, second = sides if part.likelihood.predictor.sign > 0 else sides[::-1]
    return f"odds of {first} vs {second}"


def _meaning(part: Component, parameter: Parameter, attributes: set[str]) -> str:
    if part.likelihood.cdf.name == "logistic" and parameter.column in attributes:
        sides = "for" if part.likelihood.predictor.sign > 0 else "against"
        return f"odds {sides} an alternative, when its own value rises"
    if part.likelihood.cdf.name == "logistic":
        return _odds_in_words(part, parameter.category)
    if parameter.category is None or len(part.equations) == 2:
        return "hazard of stopping at a lower category"
    if part.likelihood.ratio.paired and parameter.effect != "global":
        return f"cumulative hazard of stopping by {parameter.category}"
    return f"hazard of stopping at {parameter.category}"


def odds_ratios(
    fit: Fit, alpha: float = 0.05, *, method: str = "wald", by_cut: bool = False
) -> pd.DataFrame:
    """Return odds ratios (logistic cdf) or hazard ratios (Gumbel min), with their direction.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.
    method : {"wald", "profile"}
    by_cut : bool
        Repeat each global effect for each equation.

    Returns
    -------
    DataFrame
        `odds_ratio` (or `hazard_ratio`, or `ratio` if a tree has both), `lower`, `upper`,
        `pvalue`, and in `meaning` what a unit rise in the column multiplies.

    Raises
    ------
    ValueError
        If exp(b) has no such meaning. In a tree, such nodes get NaN and the reason.
    """
    check_choice("method", method, ("wald", "profile"))
    obstacles = {node: _obstacle(part) for node, part in fit.components.items()}
    if all(obstacles.values()):
        raise ValueError(
            f"No odds ratios: {next(iter(obstacles.values()))}. Use get_margeff() or"
            " standardized()."
        )
    tables, kinds = [], set()
    for node, part in fit.components.items():
        parameters, table = slope_table(part, by_cut, alpha)
        if method == "profile" and not obstacles[node]:
            if part.likelihood.predictor.n_stereotype:
                raise ValueError(
                    "A stereotype slope is a product of parameters, with no profile. Use"
                    " method='wald'."
                )
            names = [p.column if p.effect == "global" else p.name for p in parameters]
            table[["lower", "upper"]] = (
                conf_int(part, alpha, "profile", list(dict.fromkeys(names))).loc[names].to_numpy()
            )
        odds = part.likelihood.cdf.name == "logistic"
        # Only exp() of what is added to eta is a hazard ratio, whereas odds can be turned round.
        order = (
            ["estimate", "lower", "upper"]
            if odds or part.likelihood.predictor.sign > 0
            else ["estimate", "upper", "lower"]
        )
        with np.errstate(over="ignore"):
            ratios = np.exp(
                table[order] * (1.0 if odds else part.likelihood.predictor.sign)
            ).set_axis(["ratio", "lower", "upper"], axis=1)
        if obstacles[node]:
            ratios *= np.nan
        else:
            kinds.add("odds_ratio" if odds else "hazard_ratio")
        attributes = set(
            part.likelihood.predictor.split(np.array(part.specification.names)).attributes
        )
        ratios = ratios.assign(
            pvalue=table["pvalue"],
            meaning=[obstacles[node] or _meaning(part, p, attributes) for p in parameters],
        )
        tables.append(ratios.set_axis([qualified(node, name) for name in ratios.index]))
    return pd.concat(tables).rename(columns={"ratio": kinds.pop()} if len(kinds) == 1 else {})
