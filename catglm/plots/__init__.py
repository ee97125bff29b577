"""Plots of a fit. Each takes and returns matplotlib axes; `plots.data` has their frames."""

from catglm.plots import data
from catglm.plots.checks import calibration, comparison, profile, residuals
from catglm.plots.effects import coefficients, latent, probabilities, tree

__all__ = [
    "calibration",
    "coefficients",
    "comparison",
    "data",
    "latent",
    "probabilities",
    "profile",
    "residuals",
    "tree",
]
