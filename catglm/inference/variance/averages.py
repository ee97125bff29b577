"""The variance of an average over the sample, whose rows a survey drew too."""

from __future__ import annotations

from functools import partial

import numpy as np

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.protocol import Fit
from catglm.inference.variance.sandwich import Contributions, square_root


def _influence(fit: Fit, weights: Array, deviations: Contributions, block: Observations) -> Array:
    return weights @ fit.specification.row_scores(fit.estimate.params, block) + deviations(block)


def average_root(fit: Fit, gradients: Array, deviations: Contributions) -> Array:
    """Return a square root of the covariance of m weighted averages over the fitted rows.

    `gradients` (m, k) are their derivatives in the parameters. `deviations` gives, for a block of
    rows, (value - average) / total weight, (m, n), with 0 for rows outside an average. It is
    called only under sampling weights; otherwise the covariates count as fixed.
    """
    if fit.sample.provenance.weighting != "sampling":
        return fit.covariance.project(gradients)
    bread = fit.estimate.covariance.root
    influence = partial(_influence, fit, gradients @ bread @ bread.T, deviations)
    meat, _ = fit.options.variance.of_total(fit.sample, influence, len(gradients))
    return square_root(meat) if meat.any() else np.zeros((len(meat), 1))
