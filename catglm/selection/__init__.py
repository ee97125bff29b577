"""Search for the ratio, the cdf, the design and the tree."""

from catglm.selection.comparison import compare
from catglm.selection.stepwise import stepwise
from catglm.selection.trees import search_tree

__all__ = ["compare", "search_tree", "stepwise"]
