"""A tree of models without its rows. A category's probability is the product along its path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.expansion.arithmetic import Expansion
from catglm.core.expansion.pieces import span
from catglm.core.integration.grouped import unit_numbers
from catglm.data.columns import Table
from catglm.data.sample import Observations
from catglm.inference.parameters import ModelTerm, Parameter, Shift, qualified
from catglm.inference.specification import Outline, Specification, View
from catglm.models.single.description import triplet
from catglm.models.single.model import SingleModel
from catglm.models.single.specification import SingleSpecification
from catglm.models.tree.partition import Tree

_TINY = 1e-300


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

    @property
    def optional_columns(self) -> list[str]:
        return list(
            dict.fromkeys(name for node in self.nodes.values() for name in node.optional_columns)
        )

    def _along_paths(self, conditionals: Iterable[Array], n_rows: int) -> Array:
        """Multiply each node's probabilities of its children into the categories under them."""
        product = np.ones((len(self.positions), n_rows))
        for conditional, members in zip(conditionals, self._members.values()):
            under = np.flatnonzero(members >= 0)
            product[span(under)] *= conditional[members[under]]
        return product

    def probabilities(self, params: Array, table: Table) -> Array:
        parts = (node.probabilities(own, table) for node, own, _ in self._each(params))
        return self._along_paths(parts, len(table))

    def drawn(self, params: Array, table: Table, rng: np.random.Generator) -> Array:
        parts = (node.drawn(own, table, rng) for node, own, _ in self._each(params))
        return self._along_paths(parts, len(table))

    def under(self, **options: Any) -> Specification:
        def own(node: SingleSpecification) -> Any:
            return node.under(**{n: v for n, v in options.items() if n in node.options_taken})

        taken = {name for node in self.nodes.values() for name in node.options_taken}
        tree = self._with_each(own) if taken.intersection(options) else self
        return Specification.under(tree, **{n: v for n, v in options.items() if n not in taken})

    def _with_each(self, change: Callable[[SingleSpecification], Any]) -> TreeSpecification:
        nodes = {name: change(node) for name, node in self.nodes.items()}
        return self if nodes == self.nodes else self.with_nodes(nodes)

    def for_averages(self) -> Specification:
        return self._with_each(lambda node: node.for_averages())

    def nudged(self, step: float) -> Sequence[Specification]:
        copies: Iterable[Any] = (
            (n, c) for n, node in self.nodes.items() for c in node.nudged(step)
        )
        return [self.with_nodes(self.nodes | {name: copy}) for name, copy in copies]

    def copied(self, table: Table, copies: Array) -> Table:
        for node in self.nodes.values():
            table = node.copied(table, copies)
        return table

    def units(self, table: Table) -> Array | None:
        parts = [own for node in self.nodes.values() if (own := node.units(table)) is not None]
        return unit_numbers(parts) if parts else None

    def expand(self, params: Array, table: Table) -> Expansion:
        parts = [node.expand(own, table) for node, own, _ in self._each(params)]
        product, pieces = self._along_paths((part.values for part in parts), len(table)), []
        for part, own, members in zip(parts, self.slices.values(), self._members.values()):
            # The derivatives of the logs add up. A probability of 0 has no slope either.
            logs = part.chain(part.values, 1 / np.maximum(part.values, _TINY)).moved(own.start)
            pieces += [piece.scaled(product) for piece in logs.pieces_at(members)]
        return Expansion(product, pieces)

    @property
    def aliased_variables(self) -> list[str]:
        return [name for node in self.nodes.values() for name in node.aliased_variables]

    def estimable(self, table: Table) -> Array | None:
        known = None
        for name, node in self.nodes.items():
            if (own := node.estimable(table)) is not None:
                known = np.ones((len(self.positions), len(table)), bool) if known is None else known
                known[self._members[name] >= 0] &= own
        return known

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

    def _by_node(self, view_of: Callable[[SingleSpecification], View]) -> View:
        """Join a view of each node."""
        views = {name: view_of(node) for name, node in self.nodes.items()}
        parts = [(view, self.slices[name]) for name, view in views.items()]
        labels = [(name, label) for name, view in views.items() for label in view.labels]
        return View(
            pd.MultiIndex.from_tuples(labels, names=["node", "child"]),
            lambda params, table: np.concatenate([v.values(params[at], table) for v, at in parts]),
            lambda params, table: Expansion.stack(
                [view.expand(params[at], table).moved(at.start) for view, at in parts]
            ),
            parts[0][0].is_probability,
        )

    def views(self) -> Mapping[str, View]:
        def children(node: SingleSpecification) -> View:
            labels = pd.Index(node.response.categories, tupleize_cols=False)
            return View(labels, node.probabilities, node.expand, is_probability=True)

        inside = np.array([members >= 0 for members in self._members.values()], float)
        return {
            "linear": self._by_node(lambda node: node.views()["linear"]),
            "conditional": self._by_node(children),
            "marginal": View(
                pd.Index(list(self.nodes), name="node"),
                lambda params, table: inside @ self.probabilities(params, table),
                self._expand_nodes,
                is_probability=True,
            ),
        }

    def _expand_nodes(self, params: Array, table: Table) -> Expansion:
        """Expand the probability of reaching each node."""
        root, *_ = self.tree.nodes
        reached = {root: Expansion(np.ones((1, len(table))))}
        for name, node in self.tree.nodes.items():
            part = self.nodes[name].expand(params[self.slices[name]], table)
            for number, child in enumerate(node.children):
                if isinstance(child, Tree):
                    step = part.take([number]).moved(self.slices[name].start)
                    reached[str(child.name)] = reached[name] * step
        return Expansion.stack([reached[name] for name in self.nodes])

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
