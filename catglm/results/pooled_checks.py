"""Whether some fits estimate the same parameters, so that they can be pooled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from catglm.formula.factors import Factor
from catglm.inference.hypotheses.wald import withheld
from catglm.inference.protocol import Fit
from catglm.messages import listing


def _numbers(learned: object) -> Iterator[float]:
    """Yield the numbers in what a term has learned, such as a spline's knots."""
    if isinstance(learned, Mapping):
        learned = list(learned.values())
    if isinstance(learned, np.ndarray) and learned.dtype.kind in "biuf":
        yield from learned.ravel()
    elif isinstance(learned, list | tuple):
        for item in learned:
            yield from _numbers(item)
    elif isinstance(learned, int | float | np.number):
        yield float(learned)


def _meaning(factor: Factor) -> np.ndarray:
    """Return the numbers that, beside its code and its levels, define a factor's columns."""
    program = factor.program
    # The size of the sample is no part of what a column means.
    states = [{k: v for k, v in vars(t).items() if k != "count"} for t in program.transforms]
    constants = [value for name, value in program.constants.items() if name not in program.private]
    contrasts = [coding.contrasts for _, coding in sorted(factor.codings.items())]
    return np.fromiter(_numbers([states, constants, contrasts]), float)


def _description(fit: Fit) -> dict[str, list[object]]:
    specification, provenance = fit.specification, fit.sample.provenance
    settings = specification.arguments() | fit.options.keywords()
    gatherer = specification.gatherer
    solver = ("method", "maxiter", "tol")
    return {
        "categories": list(specification.response.categories),
        "model": [f"{name}={value!r}" for name, value in settings.items() if name not in solver],
        "weights": [provenance.weighting, gatherer.weights],
        "clusters and strata": [gatherer.groups, gatherer.strata],
        "parameters": list(specification.names),
        # A subpopulation may depend on imputed values, so rows of weight 0 count.
        "number of rows": [fit.sample.totals.n_rows + provenance.n_zero_weight],
    }


def _require_same_terms(first: Fit, other: Fit, number: int) -> None:
    for code, factor in first.specification.encoder.factors.items():
        twin = other.specification.encoder.factors.get(code, factor)
        if factor.levels != twin.levels:
            raise ValueError(
                f"Fits 1 and {number} differ in the levels of {code}: {listing(factor.levels)} and"
                f" {listing(twin.levels)}. Give it the same levels in each data set."
            )
        own, twins = _meaning(factor), _meaning(twin)
        if own.shape != twins.shape or not np.allclose(own, twins, 1e-9, 1e-12, equal_nan=True):
            raise ValueError(
                f"{code} learned other knots, bounds or centers in fit {number} than in fit 1, so"
                " its coefficients do not mean the same. State them, as in bs(x, knots=[40, 60],"
                " lower_bound=0, upper_bound=100) or I(x - 50)."
            )


def require_match(fits: Sequence[Fit]) -> None:
    """Refuse fits that lack valid errors, or are not one model on completions of one sample."""
    first = _description(fits[0])
    for number, fit in enumerate(fits, start=1):
        if withheld(fit).any():
            raise ValueError(
                f"Fit {number} has a penalty that leaves no standard errors, which pooling needs."
                " Fit without it, or with penalty='jeffreys'."
            )
        if not fit.estimate.converged:
            problem = "is separated" if fit.estimate.diverging.any() else "did not converge"
            raise ValueError(
                f"Fit {number} {problem}, so it has no estimates to pool. Simplify the model, or"
                " pass penalty='jeffreys' to every fit."
            )
        for what, own in _description(fit).items():
            if own != first[what]:
                odd = set(own) ^ set(first[what]) or set(own)
                shown = (
                    listing([item for item in items if item in odd], 5) or "nothing"
                    for items in (first[what], own)
                )
                raise ValueError(
                    f"Fits 1 and {number} differ in their {what}: {' against '.join(shown)}."
                    " Fit the same call to each completed data set."
                )
        _require_same_terms(fits[0], fit, number)
