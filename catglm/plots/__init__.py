"""Plots of a fit. Each takes and returns matplotlib axes; `plots.data` has their frames."""

from catglm.plots import data
from catglm.plots.checks import calibration, comparison, profile, residuals
from catglm.plots.effects import latent, probabilities
from catglm.plots.intervals import coefficients, forest
from catglm.plots.shrinkage import penalty_path, random_effects
from catglm.plots.trees import tree

__all__ = [
    "calibration",
    "coefficients",
    "comparison",
    "data",
    "forest",
    "latent",
    "penalty_path",
    "probabilities",
    "profile",
    "random_effects",
    "residuals",
    "tree",
]
