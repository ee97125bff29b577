"""Partitioned conditional models: a tree of categories, with one model at each node."""
