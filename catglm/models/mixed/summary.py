"""What a summary says of the random effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from catglm.core.optimize.verdict import Estimate
from catglm.messages import ApproximationWarning, Finding
from catglm.models.mixed.specification import MixedSpecification

_SINGULAR = 1e-9


def _method(specification: MixedSpecification) -> str:
    assert specification.fitted is not None
    rule = specification.fitted.rule
    if rule.points == 1:
        return "Laplace's method"
    kind = "trapezoid rule" if rule.far_reaching else "Gauss-Hermite quadrature"
    each = " in each dimension" if len(specification.random.effects) > 1 else ""
    return f"adaptive {kind} with {rule.points} points{each}"


def random_facts(specification: MixedSpecification) -> Iterator[list[str]]:
    """Name the random terms, their groups, and how they were integrated."""
    random = specification.random
    terms = " + ".join(term.spelling for term in random.terms)
    yield ["Random effects", f"{terms}, normal, added to b'x"]
    for factor, counts in zip(random.factors, specification.counts):
        sizes = " to ".join(dict.fromkeys(f"{n:,.10g}" for n in (counts.smallest, counts.largest)))
        yield [f"Groups of {factor.name}", f"{counts.n_groups:,}, with {sizes} observations each"]
    yield ["Integration", _method(specification)]


def _remedy(specification: MixedSpecification) -> str:
    if not specification.nested:
        return (
            "Crossed factors allow nothing better. If one of them has few groups, make it a fixed"
            " term, so that quadrature applies."
        )
    if specification.quadrature:
        return "Remove quadrature=, so that points are added until the answer settles."
    return "More points would be slow; ask for them with quadrature=, or use fewer random effects."


def _singular(specification: MixedSpecification, estimate: Estimate) -> Iterator[Finding]:
    """Name each factor whose effects are linearly dependent, though no single limit shows it."""
    random, public = specification.random, estimate.params[specification.spread]
    correlations = random.dispersion.correlations(public)
    for factor, own in zip(random.factors, random.by_factor):
        block = correlations[np.ix_(own, own)]
        rank = np.linalg.matrix_rank(block, _SINGULAR)
        if rank < len(own) and np.abs(np.triu(block, 1)).max() < 1:
            yield Finding(
                f"The covariance of the effects of {factor.name} is singular: the {len(own)}"
                f" effects vary in only {rank} directions. The intervals of their correlations take"
                " that as given."
            )


def random_findings(specification: MixedSpecification, estimate: Estimate) -> Iterator[Finding]:
    """Yield what the user must know about the limits reached, and the integral's accuracy."""
    for at in np.flatnonzero(estimate.at_limit):
        name, effect = specification.parameters[at][:2]
        if effect == "sd":
            yield Finding(
                f"{name} is estimated at 0: the groups differ no more than chance would make them."
                " The other estimates are those of the model without this effect. It has no"
                " standard error; conf_int(method='profile') gives an upper limit."
            )
        elif effect == "corr" and estimate.params[at]:
            yield Finding(
                f"{name} is estimated at {estimate.params[at]:.0f}: one effect is a multiple of the"
                " other. It has no standard error; conf_int(method='profile') gives an interval."
            )
    yield from _singular(specification, estimate)
    assert specification.fitted is not None
    accuracy, method = specification.fitted.accuracy, _method(specification)
    if accuracy.settled or estimate.diverging.any():
        return
    effect = (
        f"a better integral would move the estimates by up to about {accuracy.shift:.2g} standard"
        f" errors, and llf by about {abs(accuracy.loglike):.2g}"
    )
    if accuracy.poor:
        text = f"On these data {method} is poor: {effect}. {_remedy(specification)}"
        yield Finding(text, ApproximationWarning)
    else:
        yield Finding(f"On these data {method} is adequate: {effect}.")
