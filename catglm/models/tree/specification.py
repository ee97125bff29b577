"""A tree of models without its rows. A category's probability is the product along its path."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.data.columns import Table
from catglm.data.sample import Observations
from catglm.inference.parameters import ModelTerm, Parameter, Shift, qualified
from catglm.inference.specification import Outline, Specification, View
from catglm.models.single.description import triplet
from catglm.models.single.model import SingleModel
from catglm.models.single.specification import SingleSpecification
from catglm.models.tree.partition import Tree


def children_of(node: Tree, positions: Mapping[str, int]) -> Array:
    """Return, for each category, the child of the node that holds it, or -1."""
    members = np.full(len(positions), -1)
    for number, child in enumerate(node.children):
        members[
            [positions[leaf] for leaf in (child.leaves if isinstance(child, Tree) else [child])]
        ] = number
    return members


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeSpecification(Specification):
    """A named tree, and a specification for each node.

    Attributes
    ----------
    positions : dict
        Each leaf's position among the response's categories.
    node_kinds : dict
        The kind of model at each node.
    node_options : dict
        The fit options that the user gave to single nodes.
    """

    tree: Tree
    positions: dict[str, int]
    nodes: dict[str, SingleSpecification]
    node_kinds: dict[str, type[SingleModel]]
    node_options: dict[str, dict[str, Any]]

    def __str__(self) -> str:
        return f"tree {self.tree} with " + "; ".join(
            f"{name}: {str(node).partition('~ ')[2]}" for name, node in self.nodes.items()
        )

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each node's parameters lie."""
        ends = pairwise(accumulate((len(node.names) for node in self.nodes.values()), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.nodes, ends)}

    @cached_property
    def _members(self) -> dict[str, Array]:
        return {name: children_of(node, self.positions) for name, node in self.tree.nodes.items()}

    def members(self, node: str | None) -> Array:
        return self._members[str(node)]

    def _each(self, params: Array) -> Iterator[tuple[SingleSpecification, Array, Array]]:
        return (
            (node, params[self.slices[name]], self._members[name])
            for name, node in self.nodes.items()
        )

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [
            p._replace(name=qualified(name, p.name), node=name)
            for name, node in self.nodes.items()
            for p in node.parameters
        ]

    @cached_property
    def terms(self) -> list[ModelTerm]:
        return [
            term._replace(node=name) for name, node in self.nodes.items() for term in node.terms
        ]

    @cached_property
    def variables(self) -> dict[str, str]:
        return {key: name for node in self.nodes.values() for key, name in node.variables.items()}

    @property
    def other_columns(self) -> list[str]:
        return list(
            dict.fromkeys(name for node in self.nodes.values() for name in node.other_columns)
        )

    @staticmethod
    def _along_path(conditional: Array, members: Array) -> Array:
        """Give each category its child's probability, or 1 if it is not under the node."""
        return np.concatenate([conditional, 1 + 0 * conditional[:1]])[members]

    def probabilities(self, params: Array, table: Table) -> Array:
        product = np.ones((len(self.positions), len(table)))
        for node, own, members in self._each(params):
            product *= self._along_path(node.probabilities(own, table), members)
        return product

    def expand(self, params: Array, table: Table) -> Expansion:
        parts = [(node.expand(own, table), members) for node, own, members in self._each(params)]
        factors = np.array([self._along_path(part.values, members) for part, members in parts])
        links = []
        for position, (part, members) in enumerate(parts):
            others = np.delete(factors, position, axis=0).prod(axis=0) * (members >= 0)[:, None]
            links += [
                link._replace(by_eta=link.by_eta[members] * others[:, None]) for link in part.links
            ]
        return Expansion(factors.prod(axis=0), links)

    def _on_own_rows(self, method: str, params: Array, rows: Observations) -> Iterator[Array]:
        """Yield each node's per-row values, which are 0 for the rows that are not under it."""
        for node, own, members in self._each(params):
            inside = np.flatnonzero(members[rows.codes] >= 0)
            under = replace(rows, codes=members[rows.codes], response=node.response).take(inside)
            values = getattr(node, method)(own, under)
            spread = np.zeros((*values.shape[:-1], len(rows)))
            spread[..., inside] = values
            yield spread

    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        return np.sum(list(self._on_own_rows("row_loglikes", params, rows)), axis=0)

    def row_scores(self, params: Array, rows: Observations) -> Array:
        return np.concatenate(list(self._on_own_rows("row_scores", params, rows)))

    def shifts(self, variable: str) -> list[Shift] | None:
        shifts = []
        for name, node in self.nodes.items():
            if (own := node.shifts(variable)) is None:
                return None
            start = self.slices[name].start
            shifts += [
                Shift(start + intercept, start + slope, factor) for intercept, slope, factor in own
            ]
        return shifts

    def views(self) -> Mapping[str, View]:
        def stacked(
            function: Callable[[SingleSpecification, Array, Table], Array],
        ) -> Callable[[Array, Table], Array]:
            return lambda params, table: np.concatenate(
                [function(node, own, table) for node, own, _ in self._each(params)]
            )

        def by_node(labels: Callable[[SingleSpecification], Any]) -> pd.Index:
            pairs = [(name, label) for name, node in self.nodes.items() for label in labels(node)]
            return pd.MultiIndex.from_tuples(pairs, names=["node", "child"])

        inside = np.array([members >= 0 for members in self._members.values()], float)
        return {
            "linear": (by_node(lambda node: node.equations[:-1]), stacked(SingleSpecification.eta)),
            "conditional": (
                by_node(lambda node: node.response.categories),
                stacked(SingleSpecification.probabilities),
            ),
            "marginal": (
                pd.Index(list(self.nodes), name="node"),
                lambda params, table: inside @ self.probabilities(params, table),
            ),
        }

    def drawing(self) -> list[str]:
        return self.tree.draw(
            {name: triplet(node) for name, node in self.nodes.items()}
        ).splitlines()

    def outline(self) -> Outline:
        return Outline("tree", "by node", str(self.tree))

    def arguments(self) -> dict[str, Any]:
        nodes = {
            name: node.arguments() | self.node_options.get(name, {})
            for name, node in self.nodes.items()
        }
        for options in nodes.values():
            left, _, options["formula"] = options["formula"].partition(" ~ ")
        return {"formula": f"{left} ~ 1", "tree": str(self.tree), "nodes": nodes}

    def with_nodes(self, nodes: dict[str, SingleSpecification]) -> TreeSpecification:
        """Return the same tree with other models at its nodes."""
        return replace(self, nodes=nodes)
