"""Search for the ratio, the cdf, the design and the tree."""

from catglm.selection.comparison import compare
from catglm.selection.path import penalty_path
from catglm.selection.stepwise import stepwise
from catglm.selection.trees import search_tree

__all__ = ["compare", "penalty_path", "search_tree", "stepwise"]
