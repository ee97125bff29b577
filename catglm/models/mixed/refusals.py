"""What cannot be combined with random effects, or cannot be integrated."""

from __future__ import annotations

from catglm.core.distributions.cdfs import Laplace
from catglm.core.integration.ladder import MOST_POINTS, is_awkward
from catglm.core.integration.rules import Rule
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import Sample
from catglm.inference.options import FitOptions
from catglm.messages import FitError
from catglm.models.mixed.specification import MixedSpecification

# The observed information costs a pass over the rows for each parameter.
MOST_PARAMETERS = 1_000
NO_PENALTY = "A penalty does not apply with random terms. Remove one or the other."


def check_sample(sample: Sample) -> None:
    """Refuse weights that do not repeat rows."""
    if sample.provenance.weighting == "sampling":
        raise ValueError(
            "Random effects do not take sampling weights, which would need a weight for each level"
            " of the design. Drop the random terms and cluster the errors by group, with"
            " cov_type='cluster'."
        )


def check_size(specification: MixedSpecification) -> None:
    """Refuse a model with too many parameters."""
    size = specification.likelihood.predictor.size + specification.random.dispersion.size
    if size > MOST_PARAMETERS:
        raise FitError(
            f"The model has {size:,} parameters, and with random terms the limit is"
            f" {MOST_PARAMETERS:,}. Round a continuous response, or give a large factor a random"
            " term of its own."
        )


def check_options(options: FitOptions) -> None:
    """Refuse options that the marginal likelihood does not support."""
    if options.penalty:
        raise ValueError(NO_PENALTY)
    if options.information != "observed":
        raise ValueError(
            "With random terms the expected information has no closed form. Use the observed one."
        )


def check_rule(specification: MixedSpecification, rule: Rule, most_nodes: int) -> None:
    """Refuse a rule that the groups or the cdf do not allow."""
    effects, points = len(specification.random.effects), specification.quadrature or 1
    if points > 1 and not specification.nested:
        raise ValueError(
            "With crossed factors the integral does not split by group, so only Laplace's method"
            " applies. Remove quadrature=."
        )
    if points > MOST_POINTS or rule.points**effects > most_nodes:
        raise FitError(
            f"{rule.points} points for each of {effects} effects are too many: on these groups the"
            f" limits are {MOST_POINTS} points and {most_nodes:,} nodes in all. Lower quadrature=,"
            " or remove it."
        )
    if rule.points == 1 and isinstance(specification.cdf, Laplace):
        remedy = "Remove quadrature=1" if specification.quadrature else "Use fewer random effects"
        raise FitError(
            "Laplace's method needs a smooth integrand, and the Laplace cdf gives it corners."
            f" {remedy}, so that quadrature can be used, or choose another cdf."
        )


def check_accuracy(specification: MixedSpecification, estimate: Estimate, maxiter: int) -> None:
    """Refuse a poor integral if the cdf may have hidden a peak from it."""
    fitted = specification.fitted
    assert fitted is not None
    # Where a mode splits in two, Laplace's approximation has a spike, which the solver runs into.
    stuck = fitted.rule.points == 1 and not estimate.stationary and maxiter >= FitOptions.maxiter
    poor = fitted.accuracy.poor and estimate.converged
    if is_awkward(specification.cdf) and (stuck or poor):
        remedy = "Remove quadrature=" if specification.quadrature else "Use fewer random effects"
        raise FitError(
            f"With cdf {specification.cdf.name!r} the integrand is far from normal on these data,"
            f" and may have several peaks, so this approximation is not safe. {remedy}, or choose a"
            " cdf with light tails."
        )
