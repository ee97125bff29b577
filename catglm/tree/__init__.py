"""Partitioned conditional models: a tree of categories, with one model at each node."""

# Importing these registers trees with `CatGLM.from_formula` and with the loader.
from catglm.tree import building, codec
from catglm.tree.partition import Tree

__all__ = ["Tree", "building", "codec"]
