"""Search for the partition tree. The criterion adds over nodes, so subtrees are chosen apart."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.formula.partitions import open_scope
from catglm.formula.scope import caller_names
from catglm.inference.progress import progress_bar
from catglm.kinds import CatGLM
from catglm.models.single.description import triplet
from catglm.models.single.specification import spell_terms
from catglm.models.tree.model import TreeModel
from catglm.models.tree.partition import Tree
from catglm.models.tree.reading import node_response
from catglm.models.tree.specification import TreeSpecification
from catglm.selection.candidates import Search, merged
from catglm.selection.nodes import NodeSearch, Split

Group = tuple[int, ...]
# A split gets the other cdfs if the best tree that holds it is this close to the best of all.
_WITHIN_REACH = 6.0


def _runs(group: Group) -> Iterator[Split]:
    """Yield every split into runs of adjacent categories."""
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


def _dendrogram_splits(search: Search, ordered: bool) -> Callable[[Group], Iterator[Split]]:
    """Cluster the categories by their mean covariates; a split is a level of that dendrogram."""
    rows = merged(search.sample)
    x = search.specify(ratio="reference").encode(rows).x
    weights = rows.unit_weights()
    x = x - (x @ weights / weights.sum())[:, None]
    whitened = np.linalg.pinv(x * np.sqrt(weights), rcond=1e-10).T * np.sqrt(weights)
    sizes = rows.totals.counts
    means = (
        np.array([np.bincount(rows.codes, column) for column in whitened]).reshape(-1, len(sizes)).T
        / sizes[:, None]
    )

    def ward(pair: tuple[Group, Group]) -> float:
        first, second = (
            np.average(means[list(group)], axis=0, weights=sizes[list(group)]) for group in pair
        )
        return float(
            ((first - second) ** 2).sum() / sum(1 / sizes[list(group)].sum() for group in pair)
        )

    levels: list[Split] = [tuple((category,) for category in range(len(sizes)))]
    while len(groups := levels[-1]) > 2:
        pair = min(
            itertools.pairwise(groups) if ordered else itertools.combinations(groups, 2), key=ward
        )
        levels.append(
            tuple(
                sorted(
                    [
                        *(group for group in groups if group not in pair),
                        tuple(sorted(pair[0] + pair[1])),
                    ]
                )
            )
        )

    def splits(group: Group) -> Iterator[Split]:
        within = (tuple(child for child in level if set(child) < set(group)) for level in levels)
        return iter(dict.fromkeys(split for split in within if sum(map(len, split)) == len(group)))

    return splits


def _family(search: Search, ordered: bool, budget: int) -> tuple[str, dict[Group, list[Split]]]:
    """Return the widest family of splits that fits the budget, by the group that they split."""
    everything = tuple(range(len(search.sample.response.categories)))

    def closure(
        splits: Callable[[Group], Iterator[Split]], limit: float
    ) -> dict[Group, list[Split]] | None:
        family: dict[Group, list[Split]] = {}
        waiting, count = [everything], 0
        while waiting:
            if (group := waiting.pop()) in family or len(group) == 1:
                continue
            family[group] = []
            for split in (split for split in splits(group) if len(split) > 1):
                if (count := count + 1) > limit:
                    return None
                family[group].append(split)
                waiting += split
        return family

    if ordered and (family := closure(_runs, budget)):
        return "all order-preserving trees", family
    if not ordered and len(everything) < 20 and (family := closure(_set_partitions, budget)):
        return "all trees", family
    return (
        "trees from a clustering of the categories",
        closure(_dendrogram_splits(search, ordered), math.inf) or {},
    )


@dataclass
class _Chart:
    """Dynamic programming over groups of categories."""

    family: dict[Group, list[Split]]
    nodes: dict[Split, NodeSearch]
    inside: dict[Group, float] = field(default_factory=dict)
    through: dict[Split, float] = field(default_factory=dict)

    def update(self) -> None:
        """Find the best subtree of each group, and the best whole tree through each split."""
        groups, below = sorted(self.family, key=len), {}
        for group in groups:
            for split in self.family[group]:
                below[split] = self.nodes[split].best.score + sum(
                    self.inside.get(child, 0.0) for child in split
                )
            self.inside[group] = min(below[split] for split in self.family[group])
        outside = {groups[-1]: 0.0}
        for group in reversed(groups):
            for split in self.family[group]:
                self.through[split] = outside.get(group, math.inf) + below[split]
                for child in split:
                    if math.isfinite(self.through[split]):
                        outside[child] = min(
                            outside.get(child, math.inf),
                            self.through[split] - self.inside.get(child, 0.0),
                        )

    def chosen(self, group: Group) -> list[Split]:
        """List the splits of a group's best subtree, in reading order. Ties go to flatter trees."""
        if len(group) == 1:
            return []
        split = min(
            self.family[group], key=lambda split: (round(self.through[split], 5), -len(split))
        )
        return [split, *(inner for child in split for inner in self.chosen(child))]

    def solve(self) -> list[Split]:
        """Spend effort on the splits that could matter, until the best tree is confirmed."""
        everything = max(self.family, key=len)
        due = list(self.nodes)
        while due:
            for split in due:
                self.nodes[split].advance()
            self.update()
            reach = self.inside[everything] + _WITHIN_REACH
            due = [
                split
                for split, node in self.nodes.items()
                if node.stage == 1 and self.through[split] < reach
            ]
            due = due or [split for split in self.chosen(everything) if self.nodes[split].stage < 3]
        if math.isinf(self.inside[everything]):
            raise ValueError(
                f"No tree could be fitted: {self.nodes[self.family[everything][0]].best.status}"
            )
        return self.chosen(everything)


def _assemble(search: Search, chart: _Chart, splits: list[Split]) -> Any:
    response = search.sample.response
    remaining = iter(splits)
    positions = {str(category): position for position, category in enumerate(response.categories)}

    def subtree(group: Group) -> Tree | str:
        return (
            str(response.categories[group[0]])
            if len(group) == 1
            else Tree(tuple(map(subtree, next(remaining))))
        )

    tree = subtree(tuple(positions.values()))
    assert isinstance(tree, Tree)
    fits = [chart.nodes[split].best.fit for split in splits]
    nodes = {
        name: replace(fit.specification, response=node_response(node, response, positions))
        for (name, node), fit in zip(tree.nodes.items(), fits)
    }
    specification = TreeSpecification(
        response=response,
        tree=tree.named(),
        positions=positions,
        nodes=nodes,
        node_kinds=dict.fromkeys(nodes, CatGLM),
        node_options={},
        **search.shared,
    )
    start = np.concatenate([fit.estimate.params for fit in fits])
    return TreeModel.of(specification, search.sample).solve(search.options, start, restart="never")


def _path(search: Search, chart: _Chart, chosen: list[Split]) -> pd.DataFrame:
    labels, records = search.sample.response.categories, []
    for split, node in chart.nodes.items():
        fit, status, score = node.best
        model = (
            ""
            if fit is None
            else f"{triplet(fit.specification)}: {spell_terms(fit.specification.terms)[0]}"
        )
        text = " | ".join(", ".join(str(labels[category]) for category in child) for child in split)
        n_rejected = sum(math.isinf(found.score) for found in node.tried.values())
        records.append(
            (
                text,
                model,
                score,
                chart.through[split],
                status,
                len(node.tried),
                n_rejected,
                split in chosen,
            )
        )
    columns = [
        "split",
        "model",
        f"node_{search.criterion}",
        f"tree_{search.criterion}",
        "status",
        "n_fits",
        "n_rejected",
        "taken",
    ]
    return pd.DataFrame(records, columns=columns).sort_values(
        ["taken", columns[3]], ascending=[False, True], kind="stable", ignore_index=True
    )


def search_tree(
    formula: str,
    data: Any = None,
    *,
    criterion: str = "bic",
    ratios: Any = None,
    cdfs: Any = None,
    ordered: bool | None = None,
    budget: int = 250,
    progress: bool = True,
    eval_env: Any = 0,
    **options: Any,
) -> Any:
    """Choose a partition tree, and each node's ratio, cdf and design.

    Dynamic programming finds the best tree among a family of splits. Within a node the design is
    searched stepwise with the first cdf; the other cdfs are tried at the splits that could matter.

    Parameters
    ----------
    formula : str
        The candidate terms.
    data, eval_env, **options
        As for `catglm`.
    criterion : {"bic", "aic"}
    ratios, cdfs : list, optional
        By default the ratios that suit the response, and the six cdfs without a shape.
    ordered : bool, optional
        Whether nodes must be runs of adjacent categories; by default, if they have an order.
    budget : int
        The most splits to examine. The default covers all order-preserving trees on up to 7
        categories, and all trees on up to 5 nominal ones. Past it, only the splits in a
        clustering of the categories by their mean covariates are examined.
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    CatGLMResults
        The chosen tree. `search_path` has each split's best model, and the criterion of the best
        tree that holds it. `call()` gives the call that reproduces the fit.
    """
    if options.get("reference") is not None:
        raise ValueError(
            "reference= does not apply to search_tree: each node's reference is its last child."
        )
    search = Search.open(
        "search_tree", formula, open_scope(data, caller_names(eval_env)), criterion, options
    )
    ordered = search.sample.response.has_order if ordered is None else ordered
    if ordered:
        search.sample.response.require_order("ordered=True")
    coverage, family = _family(search, ordered, budget)
    rows = merged(search.sample)
    cdfs = search.cdfs(options.get("cdf") if cdfs is None else cdfs)
    # The cumulative ratio is the quickest, so it finds a design for the others to start from.
    ratios = sorted(search.ratios(ratios, ordered), key=lambda ratio: ratio != "cumulative")
    if ratios != ["reference"]:
        search.sample.response.require_order("An ordinal ratio")
    with progress_bar(None, "search_tree", progress) as bar:
        chart = _Chart(
            family,
            {
                split: NodeSearch(search, rows, split, ratios, cdfs, bar.update)
                for splits in family.values()
                for split in splits
            },
        )
        chosen = chart.solve()
    fit = _assemble(search, chart, chosen)
    fit.search_path = _path(search, chart, chosen)
    fit.search_path.attrs["coverage"] = coverage
    return fit.announce()
