"""The ways to split a group of categories: all of them, a clustering's, and those nearby."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from catglm.core import Array

# Category numbers in rising order, and a node's children in the order of their first categories.
Group = tuple[int, ...]
Split = tuple[Group, ...]


def joined(children: Iterable[Group]) -> Group:
    """Return the group that holds all these."""
    return tuple(sorted(itertools.chain(*children)))


def _split(*children: Group) -> Split:
    return tuple(sorted(children))


def _without(split: Split, *children: Group) -> Split:
    return tuple(child for child in split if child not in children)


def is_run(group: Group) -> bool:
    """Tell whether the categories are adjacent."""
    return group[-1] - group[0] == len(group) - 1


def _runs(group: Group) -> Iterator[Split]:
    gaps = range(1, len(group))
    for count in gaps:
        for cuts in itertools.combinations(gaps, count):
            yield tuple(group[a:b] for a, b in itertools.pairwise((0, *cuts, len(group))))


def _set_partitions(group: Group) -> Iterator[Split]:
    if len(group) == 1:
        yield (group,)
        return
    for rest in _set_partitions(group[1:]):
        yield (group[:1], *rest)
        for position, child in enumerate(rest):
            yield (group[:1] + child, *rest[:position], *rest[position + 1 :])


def every_split(count: int, ordered: bool, limit: int) -> list[Split] | None:
    """List the splits of every group of `count` categories, or None if they pass the limit."""
    # The whole response alone has this many splits into two or more runs.
    if 2 ** (count - 1) - 1 > limit:
        return None
    groups = (
        group
        for size in range(count, 1, -1)
        for group in itertools.combinations(range(count), size)
        if not ordered or is_run(group)
    )
    ways = _runs if ordered else _set_partitions
    splits = (split for group in groups for split in ways(group) if len(split) > 1)
    found = list(itertools.islice(splits, limit + 1))
    return found if len(found) <= limit else None


def clustered_splits(sums: Array, sizes: Array, ordered: bool) -> list[Split]:
    """Cluster categories by their whitened covariates' sums (J, p), by Ward's rule.

    Each cluster is split as it is at each level of the dendrogram.
    """

    def ward(pair: tuple[Group, Group]) -> float:
        counts = [sizes[list(group)].sum() for group in pair]
        first, second = (sums[list(group)].sum(axis=0) / n for group, n in zip(pair, counts))
        return float(np.sum((first - second) ** 2) / (1 / counts[0] + 1 / counts[1]))

    levels: list[Split] = [tuple((category,) for category in range(len(sizes)))]
    splits = []
    while len(groups := levels[-1]) > 1:
        pairs = itertools.pairwise(groups) if ordered else itertools.combinations(groups, 2)
        pair = min(pairs, key=ward)
        cluster = joined(pair)
        splits += [tuple(g for g in level if g[0] in cluster) for level in levels]
        levels.append(_split(cluster, *_without(groups, *pair)))
    return list(dict.fromkeys(splits))


def rearrangements(split: Split, best_split: Callable[[Group], Split]) -> Iterator[list[Split]]:
    """Yield the new splits of each tree that is one move away, at this node and its children.

    A move groups two children, dissolves a child, or moves a vertex down or up one level.
    """
    for first, second in itertools.combinations(split, 2) if len(split) > 2 else ():
        yield [_split(joined((first, second)), *_without(split, first, second)), (first, second)]
    for child in (child for child in split if len(child) > 1):
        others, inner = _without(split, child), best_split(child)
        yield [_split(*others, *inner)]
        for lowered in [(), *((other,) for other in others)]:
            for raised in [(), *((grandchild,) for grandchild in inner)]:
                below = _split(*_without(inner, *raised), *lowered)
                above = _split(*_without(others, *lowered), *raised, joined(below))
                yield [new for new in (above, below) if len(new) > 1]
