"""What a tool may ask of a fit, whatever its kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from catglm.core import Array
from catglm.core.likelihood import Likelihood
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import Sample
from catglm.inference.options import FitOptions
from catglm.inference.parameters import ModelTerm
from catglm.inference.specification import ComponentSpecification, Specification
from catglm.inference.variance.uncertainty import Uncertainty


class Fit(Protocol):
    """A fitted model."""

    @property
    def model(self) -> Any:
        """The statsmodels model."""

    @property
    def specification(self) -> Specification: ...
    @property
    def sample(self) -> Sample: ...
    @property
    def estimate(self) -> Estimate: ...
    @property
    def options(self) -> FitOptions: ...

    @property
    def covariance(self) -> Uncertainty:
        """The covariance that the user chose."""

    @property
    def components(self) -> Mapping[str | None, Component]:
        """The single (ratio, cdf, design) models that make up the fit, in parameter order."""

    def results(self) -> Any:
        """Return the fit as users see it."""

    def conditional(self) -> Fit:
        """Return a cheap fit to the same sample without random effects, nests or ranks."""

    def approximated_like(self, other: Fit) -> Fit:
        """Return this fit, with any integral approximated as roughly as the other's."""

    def extends(self, smaller: Fit) -> bool:
        """Tell whether this fit has every random effect and nest that a smaller one has."""

    def score(self) -> Array:
        """Return the gradient of the log-likelihood at the estimates."""

    def clustered(self, groups: Any, strata: Any) -> Fit:
        """Return the same model with clustered errors."""

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Fit | None = None,
        **options: Any,
    ) -> Fit:
        """Fit again, without warnings, from the estimates of `start` or of this fit.

        `changes` drops a term (None), gives it another effect, or adds it to the "scale".
        """


class Component(Fit, Protocol):
    """A fit of one (ratio, cdf, design) model."""

    @property
    def specification(self) -> ComponentSpecification: ...

    @property
    def likelihood(self) -> Likelihood: ...

    @property
    def equations(self) -> tuple[Any, ...]:
        """The category of each equation, and last the one that has none."""

    def profile(self, index: int) -> Any:
        """Return the profile likelihood of one parameter."""


def is_penalized(fit: Fit) -> bool:
    """Tell whether any part of the fit has a penalty."""
    return any(part.options.penalty for part in fit.components.values())


def has_criteria(fit: Fit) -> bool:
    """Tell whether AIC and BIC apply: not under sampling weights or a penalty."""
    return not is_penalized(fit) and fit.sample.provenance.weighting != "sampling"


def likelihood_obstacle(fit: Fit) -> str | None:
    """Say why inference from the height of the likelihood is invalid for this fit, if it is."""
    if fit.sample.provenance.weighting == "sampling":
        return "under sampling weights, where llf is only a pseudo-likelihood"
    if is_penalized(fit):
        return "for a penalized fit, which is not at the maximum of the likelihood"
    if fit.options.variance.clustered:
        return "for clustered rows, since the likelihood treats them as independent"
    return None


def require_likelihood(fit: Fit, what: str, instead: str) -> None:
    """Refuse `what` unless the fit is plain maximum likelihood."""
    if obstacle := likelihood_obstacle(fit):
        penalties = (part.options.penalty for part in fit.components.values())
        if any(penalty and not penalty.has_errors for penalty in penalties):
            instead = "compare(fits, criterion='cv'), or fit the chosen terms to new data"
        raise ValueError(f"{what} is not valid {obstacle}. Use {instead}.")


def require_maximum(fit: Fit, what: str) -> None:
    """Refuse `what` if the solver stopped short."""
    if not fit.estimate.stationary:
        raise ValueError(
            f"{what} needs a fit that converged, and this one did not. See its summary."
        )


def fit_of(results: Any, problem: str = "This takes a catglm fit.") -> Any:
    """Return the `Fit` behind a user's results."""
    if not hasattr(results, "_fit"):
        raise ValueError(problem)
    return results._fit
