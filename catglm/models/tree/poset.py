"""The levels of a partial order, as in Zhang and Ip (2012)."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def ranked_parts(pairs: Iterable[Any], others: Iterable[Any]) -> list[list[list[str]]]:
    """Split an order into its connected parts, and each part into antichains from the bottom up."""
    below: dict[str, list[str]] = {}
    for pair in pairs:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"Each relation is a pair (lower, higher), not {pair!r}.")
        lower, higher = map(str, pair)
        below.setdefault(lower, [])
        below.setdefault(higher, []).append(lower)
    for label in others:
        below.setdefault(str(label), [])
    try:
        upwards = list(graphlib.TopologicalSorter(below).static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"The relations form a cycle, {' < '.join(error.args[1])}, so they are not an order."
            " Remove one."
        ) from None
    height: dict[str, int] = {}
    for label in upwards:
        height[label] = max((height[lower] + 1 for lower in below[label]), default=0)
    number = {label: position for position, label in enumerate(below)}
    ends = np.array([(number[a], number[b]) for a in below for b in below[a]], int).reshape(-1, 2).T
    graph = sparse.csr_matrix((np.ones(ends.shape[1]), ends), (len(below),) * 2)
    parts: dict[int, dict[int, list[str]]] = {}
    for label, part in zip(below, csgraph.connected_components(graph, directed=False)[1]):
        parts.setdefault(part, {}).setdefault(height[label], []).append(label)
    return [[levels[rank] for rank in sorted(levels)] for levels in parts.values()]
