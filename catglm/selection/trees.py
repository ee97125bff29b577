"""Search for the partition tree. The criterion adds over nodes, so subtrees are chosen apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from catglm.formula.partitions import open_scope
from catglm.formula.scope import caller_names
from catglm.inference.progress import progress_bar
from catglm.kinds import CatGLM
from catglm.messages import FitError, check_count
from catglm.models.single.description import triplet
from catglm.models.single.specification import spell_terms
from catglm.models.tree.model import TreeModel
from catglm.models.tree.partition import Tree
from catglm.models.tree.reading import node_response
from catglm.models.tree.specification import TreeSpecification
from catglm.selection.candidates import Search, merged
from catglm.selection.guess import Moments
from catglm.selection.nodes import NodeSearch, Stage
from catglm.selection.splits import (
    Group,
    Split,
    clustered_splits,
    every_split,
    is_run,
    joined,
    rearrangements,
)

# A split gets a closer look if the best tree that holds it is this close to the best of all.
_WITHIN_REACH = 6.0
# For each split whose designs the budget lets us search, this many get a single fit.
_SKETCHES_FOR_EACH_SEARCH = 20
# The ranking of the splits is renewed after this many have been worked on.
_BATCH = 10


@dataclass
class _Chart:
    """Dynamic programming over groups of categories, on a family of splits that can grow."""

    new_node: Callable[[Split], NodeSearch]
    ordered: bool
    budget: int
    family: dict[Group, list[Split]] = field(default_factory=dict)
    nodes: dict[Split, NodeSearch] = field(default_factory=dict)
    # Whether the family has every split, and the splits whose neighbors it has.
    complete: bool = False
    rearranged: set[Split] = field(default_factory=set)
    inside: dict[Group, float] = field(default_factory=dict)
    through: dict[Split, float] = field(default_factory=dict)

    @property
    def everything(self) -> Group:
        """The group at the root."""
        return max(self.family, key=len)

    def add(self, splits: Iterable[Split]) -> None:
        """Widen the family, and give each new split its first fit."""
        for split in splits:
            if split not in self.nodes:
                self.family.setdefault(joined(split), []).append(split)
                self.nodes[split] = self.new_node(split)
                self.nodes[split].advance()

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

    def best_split(self, group: Group) -> Split:
        """Return the top of a group's best subtree. Ties go to flatter trees."""
        return min(self.family[group], key=lambda s: (round(self.through[s], 5), -len(s)))

    def chosen(self, group: Group) -> list[Split]:
        """List the splits of a group's best subtree, in reading order."""
        if len(group) == 1:
            return []
        split = self.best_split(group)
        return [split, *(inner for child in split for inner in self.chosen(child))]

    def _within(self, margin: float) -> list[Split]:
        """List the splits whose best tree is this close to the best of all, the closest first."""
        limit = self.inside[self.everything] + margin
        return sorted(
            (s for s in self.nodes if self.through[s] <= limit), key=self.through.__getitem__
        )

    def _grow(self) -> bool:
        """Add the neighbors of the leading splits, and tell whether any were due."""
        room = self.budget * _SKETCHES_FOR_EACH_SEARCH
        if self.complete or len(self.nodes) >= room:
            return False
        due = [s for s in self._within(math.inf) if s not in self.rearranged][:_BATCH]
        self.rearranged.update(due)
        moves = [move for split in due for move in rearrangements(split, self.best_split)]
        for move in moves:
            if len(self.nodes) < room and (not self.ordered or all(map(is_run, chain(*move)))):
                self.add(move)
        return bool(due)

    @property
    def n_searched(self) -> int:
        """The number of splits whose designs have been searched."""
        return sum(node.stage >= Stage.DESIGNS for node in self.nodes.values())

    def _due(self) -> list[Split]:
        """List the splits that most deserve their next stage."""

        def at(stage: Stage, margin: float) -> list[Split]:
            return [split for split in self._within(margin) if self.nodes[split].stage == stage]

        room = int(np.clip(self.budget - self.n_searched, 0, _BATCH))
        return (
            at(Stage.SKETCHED, math.inf)[:room]
            or at(Stage.DESIGNS, _WITHIN_REACH)
            or [s for s in self.chosen(self.everything) if self.nodes[s].stage < Stage.CONFIRMED]
        )

    def solve(self) -> list[Split]:
        """Spend effort on the splits that could matter, until the best tree is confirmed."""
        while True:
            self.update()
            if self._grow():
                continue
            if not (due := self._due()):
                break
            for split in due:
                self.nodes[split].advance()
        chosen = self.chosen(self.everything)
        if math.isinf(self.inside[self.everything]):
            raise FitError(f"No tree could be fitted: {self.nodes[chosen[0]].best.status}")
        return chosen

    def coverage(self) -> dict[str, str]:
        """Name the family of trees, and say if the search was partial."""
        every = "all order-preserving trees" if self.ordered else "all trees"
        size = len(self.nodes)
        if self.complete and self.n_searched == size:
            return {"coverage": every}
        fitted = f"all {size:,}" if self.complete else f"{size:,} of the possible"
        return {
            "coverage": every if self.complete else "trees near a clustering of the categories",
            "note": (
                f"The tree search was partial: it fitted one model to {fitted} splits, and searched"
                f" the designs of the {self.n_searched:,} most promising. A larger budget= may"
                " find a better tree."
            ),
        }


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
        The most splits whose designs are searched. Twenty times as many get one fit, to rank
        them. By default that is every split of 7 nominal or 11 ordered categories; past that,
        those near the best trees so far. The summary says when the search was partial.
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    CatGLMResults
        The chosen tree. `search_path` has each split's best model, and the criterion of the best
        tree that holds it. `call()` gives the call that reproduces the fit.
    """
    check_count("budget", budget, 1)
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
    rows = merged(search.sample)
    cdfs = search.cdfs(options.get("cdf") if cdfs is None else cdfs)
    # The cumulative ratio is the quickest, so it finds a design for the others to start from.
    ratios = sorted(search.ratios(ratios, ordered), key=lambda ratio: ratio != "cumulative")
    if ratios != ["reference"]:
        search.sample.response.require_order("An ordinal ratio")
    moments = Moments.of(search, rows)
    splits = every_split(len(moments.sizes), ordered, budget * _SKETCHES_FOR_EACH_SEARCH)
    with progress_bar(None, "search_tree", progress) as bar:
        new_node = partial(NodeSearch, search, rows, moments, ratios, cdfs, bar.update)
        chart = _Chart(new_node, ordered, budget, complete=splits is not None)
        chart.add(splits or clustered_splits(moments.whitened_sums(), moments.sizes, ordered))
        chosen = chart.solve()
    fit = _assemble(search, chart, chosen)
    fit.search_path = _path(search, chart, chosen)
    fit.search_path.attrs.update(chart.coverage())
    return fit.announce()
