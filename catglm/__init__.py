"""Regression for nominal, ordinal and partially ordered responses."""

from typing import Any

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm import datasets, plots
from catglm.api import catglm, choice_glm
from catglm.inference.likelihood_ratio import lr_test
from catglm.integrations import dask as _dask  # noqa: F401  (registers Dask frames as data)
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
from catglm.selection import compare, search_tree, stepwise
from catglm.tree import Tree

__version__ = "0.1.0"

# CatGLMClassifier is left out, so that `import *` does not need scikit-learn.
__all__ = [
    "AliasingWarning",
    "BoundaryWarning",
    "CatGLM",
    "CatGLMResults",
    "ConvergenceWarning",
    "CrossingWarning",
    "DataWarning",
    "SeparationWarning",
    "Tree",
    "catglm",
    "choice_glm",
    "compare",
    "datasets",
    "load",
    "lr_test",
    "plots",
    "restore",
    "search_tree",
    "stepwise",
]


def __getattr__(name: str) -> Any:
    if name == "CatGLMClassifier":
        from catglm.integrations.sklearn import CatGLMClassifier

        return CatGLMClassifier
    raise AttributeError(f"module 'catglm' has no attribute {name!r}")
