"""What the user must know about a fit. The same words serve its warnings and its summary."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm.core.penalties.shrinkage import Shrinkage
from catglm.inference.options import FitOptions
from catglm.inference.parameters import marked
from catglm.messages import AliasingWarning, BoundaryWarning, Finding, SeparationWarning


def _joined(names: Any, limit: int = 12) -> str:
    names = list(dict.fromkeys(names))
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def _runaway(fit: Any) -> str | None:
    """Name the likely cause, and the remedy, if a nonlinear part has run off."""
    predictor = fit.likelihood.predictor
    if predictor.has("shape") and fit.estimate.params[-1] < math.log(0.2):
        return "The estimated df heads for 0. Fix it, as in cdf='student(1)'."
    if predictor.has("scale"):
        return "The scale of some rows may be heading for 0 or infinity. Simplify the scale terms."
    return None


def _separation(fit: Any, own_remedy: str | None) -> str:
    lost = [
        p for p, diverges in zip(fit.specification.parameters, fit.estimate.diverging) if diverges
    ]
    terms = _joined(p.model_term.label for p in lost if p.term) or _joined(p.name for p in lost)
    likelihood = fit.likelihood
    remedy = "Pass penalty='jeffreys' or 'ridge', merge sparse levels, or drop the term."
    if not likelihood.predictor.linear:
        remedy = _runaway(fit) or "Simplify the model, or merge sparse levels."
    elif likelihood.cdf.log_concave and not likelihood.concave:
        remedy = (
            "Merge sparse levels, drop the term, or pass penalty='jeffreys', which is surest with"
            " cdf='logistic'."
        )
    elif likelihood.can_cross:
        remedy = "Make the local terms global, merge sparse levels, or try penalty='jeffreys'."
    height = "the supremum" if likelihood.concave else "the highest that the search found"
    return (
        f"Separation by {terms}: the likelihood has no single maximum, so no finite estimate exists"
        f" for {_joined(p.name for p in lost)}. Their values are arbitrary and their standard"
        f" errors are NaN; llf is {height}, and any other estimates are valid."
        f" {own_remedy or remedy}"
    )


def _convergence_remedy(fit: Any) -> str:
    options, exhausted = fit.options, fit.estimate.iterations >= fit.options.maxiter
    if options.tol and not exhausted:
        return "Lower tol."
    if options.maxiter >= FitOptions.maxiter and (cause := _runaway(fit)):
        return cause
    if exhausted:
        return "Raise maxiter, or simplify the model."
    return "It ran out of precision: check for outliers, or try another cdf."


def _shrunken(fit: Any) -> str:
    text = (
        "The penalty biases the estimates towards 0, so they have no standard errors, intervals or"
        " p-values. llf leaves out the penalty."
    )
    if fit.likelihood.concave:
        return text
    return f"{text} If there are several optima, this is the one reached from slopes of 0."


def findings(fit: Any, separation_remedy: str | None = None) -> Iterator[Finding]:
    """Yield what the user must know about the fit of one (ratio, cdf, design) model."""
    estimate = fit.estimate
    if aliased := [marked(r.effect, r.name) for r in fit.specification.aliased]:
        absent = [f"{factor} = {level}" for factor, level in fit.specification.absent_levels]
        levels = (
            f" No row here has {_joined(absent)}: the baseline is the first level that does occur,"
            " and the others get no prediction."
        )
        yield Finding(
            f"Dropped the aliased columns {_joined(aliased)}: on these rows each is constant,"
            " or adds nothing to what the other columns can fit. A new row on which that fails is"
            " predicted as NaN." + (levels if absent else ""),
            AliasingWarning,
        )
    if estimate.diverging.any():
        yield Finding(_separation(fit, separation_remedy), SeparationWarning)
    if not estimate.stationary:
        yield Finding(
            f"The fit did not reach a maximum in {estimate.iterations} iterations, so its estimates"
            f" and standard errors are not valid. {_convergence_remedy(fit)}",
            ConvergenceWarning,
        )
    if estimate.n_binding:
        yield Finding(
            f"The maximum is on the boundary: {estimate.n_binding} of the constraints that keep the"
            " cumulative curves in order hold with equality, so a category has probability 0 at"
            " some observed rows. The standard errors ignore this, and intervals and p-values for"
            " the non-parallel terms are approximate; bootstrap() is a check. The adjacent and"
            " sequential ratios need no constraints.",
            BoundaryWarning,
        )
    if fit.likelihood.predictor.has("shape") and estimate.at_limit[-1]:
        yield Finding(
            "The data prefer the normal limit of Student's cdf (df = infinity): no heavier tail"
            " fits better. cdf='normal' gives the same fit with one parameter fewer."
        )
    if isinstance(fit.options.penalty, Shrinkage):
        yield Finding(_shrunken(fit))
    elif fit.options.penalty:
        yield Finding(
            "The likelihood is penalized by Jeffreys' prior, which is Firth's method for logit"
            " models. llf leaves out the penalty. Likelihood ratio tests, profiles and AIC do not"
            " apply."
        )
    if estimate.information != fit.options.information:
        yield Finding(
            "The observed information is singular here, so the standard errors use the expected"
            " information."
        )
