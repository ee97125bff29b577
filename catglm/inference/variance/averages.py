"""The variance of an average over the sample, whose rows a survey drew too."""

from __future__ import annotations

from catglm.core import Array
from catglm.inference.protocol import Fit
from catglm.inference.variance.estimators import withheld
from catglm.inference.variance.sandwich import Contributions


def average_root(fit: Fit, gradients: Array, deviations: Contributions) -> Array:
    """Return a square root of the covariance of m weighted averages over the fitted rows.

    `gradients` (m, k) are their derivatives in the parameters. `deviations` gives, for a block of
    rows, (value - average) / total weight, (m, n), with 0 for rows outside an average. It is
    called only under sampling weights; otherwise the covariates count as fixed.
    """
    if fit.sample.provenance.weighting != "sampling" or withheld(fit).any():
        return fit.covariance.project(gradients)
    return fit.options.variance.of_averages(fit, gradients, deviations)
