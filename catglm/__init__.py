"""Regression for nominal, ordinal and partially ordered responses."""

from typing import Any

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm import datasets, plots
from catglm.api import catglm, choice_glm
from catglm.inference.hypotheses.likelihood_ratio import lr_test
from catglm.integrations.maketables import maketables_columns
from catglm.kinds import CatGLM, restore
from catglm.messages import (
    AliasingWarning,
    ApproximationWarning,
    BoundaryWarning,
    CrossingWarning,
    DataWarning,
    EstimabilityWarning,
    SeparationWarning,
)
from catglm.models.tree.partition import Tree
from catglm.results.pooled import PooledResults, pool
from catglm.results.publication import publication_table
from catglm.results.results import CatGLMResults
from catglm.saving.file import load
from catglm.selection import compare, penalty_path, search_tree, stepwise
from catglm.selection.validation import validate

__version__ = "0.2.0"

# CatGLMClassifier is left out, so that `import *` does not need scikit-learn.
__all__ = [
    "AliasingWarning",
    "ApproximationWarning",
    "BoundaryWarning",
    "CatGLM",
    "CatGLMResults",
    "ConvergenceWarning",
    "CrossingWarning",
    "DataWarning",
    "EstimabilityWarning",
    "PooledResults",
    "SeparationWarning",
    "Tree",
    "catglm",
    "choice_glm",
    "compare",
    "datasets",
    "load",
    "lr_test",
    "maketables_columns",
    "penalty_path",
    "plots",
    "pool",
    "publication_table",
    "restore",
    "search_tree",
    "stepwise",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name == "CatGLMClassifier":
        from catglm.integrations.sklearn import CatGLMClassifier

        return CatGLMClassifier
    raise AttributeError(f"module 'catglm' has no attribute {name!r}")
