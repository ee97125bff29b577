"""Regression for nominal, ordinal and partially ordered responses."""

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm import datasets
from catglm.api import catglm, choice_glm
from catglm.inference.likelihood_ratio import lr_test
from catglm.messages import (
    AliasingWarning,
    BoundaryWarning,
    CrossingWarning,
    DataWarning,
    SeparationWarning,
)
from catglm.model.flat import CatGLM
from catglm.model.results import CatGLMResults
from catglm.model.saving import load, restore
from catglm.tree import Tree
