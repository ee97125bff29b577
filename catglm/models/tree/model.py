"""A tree of models on its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.optimize.search import Restart
from catglm.data.sample import RemovedSample, Sample
from catglm.formula.scope import Scope
from catglm.inference.options import FitOptions
from catglm.models.single.model import SingleModel
from catglm.models.tree.fit import TreeFit
from catglm.models.tree.partition import Tree
from catglm.models.tree.reading import naming_node, read_tree
from catglm.models.tree.specification import TreeSpecification
from catglm.results.model import Model
from catglm.results.request import DataOptions, Request
from catglm.saving.encoders import read_shared, write_shared
from catglm.saving.samples import read_sample, write_sample
from catglm.saving.values import State, pick


class TreeModel(Model):
    """The model that `catglm(..., tree=)` builds."""

    kind = "tree"
    keywords = ("tree", "nodes")

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.extras.get("tree") is not None or bool(request.extras.get("nodes"))

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Self:
        return cls.pending_on(*read_tree(request, scope, options))

    def state(self, with_rows: bool) -> State:
        nodes = self.nodes.items()
        return {
            "shared": write_shared(self.specification),
            "sample": write_sample(self.sample, with_rows),
            "tree": str(self.specification.tree),
            **pick(self.specification, "positions node_options"),
            "nodes": {name: node.specification_state() for name, node in nodes},
            "node_kinds": {name: node.kind for name, node in nodes},
            "node_samples": {name: write_sample(node.sample, False) for name, node in nodes},
        }

    @classmethod
    def restore(cls, state: State, kinds: Mapping[str, Any]) -> Self:
        shared, sample = read_shared(state["shared"]), read_sample(state["sample"])
        node_kinds = {name: kinds[kind] for name, kind in state["node_kinds"].items()}
        nodes = {
            name: kind.restore_specification(state["nodes"][name], shared)
            for name, kind in node_kinds.items()
        }
        specification = TreeSpecification(
            response=sample.response,
            tree=Tree.parse(state["tree"]),
            positions=state["positions"],
            nodes=nodes,
            node_kinds=node_kinds,
            node_options=state["node_options"],
            **shared,
        )
        model = cls.of(specification, sample)
        if isinstance(sample, RemovedSample):
            model.nodes = {
                name: kind.of(nodes[name], read_sample(state["node_samples"][name]))
                for name, kind in node_kinds.items()
            }
        return model

    def restore_fit(self, state: State) -> TreeFit:
        fits = {name: node.restore_fit(state["nodes"][name]) for name, node in self.nodes.items()}
        options = FitOptions.read(state["options"], self.sample.provenance)
        return TreeFit(self, fits, options).restored(state)

    @cached_property
    def declared(self) -> TreeSpecification:
        """The tree, with nodes whose aliased columns may be yet to be found."""
        return self.specification

    @cached_property
    def specification(self) -> TreeSpecification:
        """The model without its rows."""
        nodes = {}
        for name, node in self.nodes.items():
            with naming_node(name):
                nodes[name] = node.specification
        return self.declared.with_nodes(nodes)

    def node_sample(self, name: str) -> Sample:
        """Return the rows under a node, with its children as the categories."""
        return self.sample.regroup(self.declared.members(name), self.declared.nodes[name].response)

    @cached_property
    def nodes(self) -> dict[str, SingleModel]:
        """The model at each node."""
        return {
            name: self.declared.node_kinds[name].of(node, self.node_sample(name))
            for name, node in self.declared.nodes.items()
        }

    def with_nodes(self, nodes: dict[str, SingleModel]) -> Self:
        """Return the same tree and rows with these models at the nodes."""
        specifications = {name: node.specification for name, node in nodes.items()}
        kinds = {name: type(node) for name, node in nodes.items()}
        tree = replace(self.declared.with_nodes(specifications), node_kinds=kinds)
        model = self.of(tree, self.sample)
        model.nodes, model.recipe = nodes, self.recipe
        return model

    @classmethod
    def pending_on(cls, specification: TreeSpecification, sample: Sample) -> Self:
        """Join a specification to rows. Each node looks for aliased columns when it needs to."""
        model = cls.__new__(cls)
        model.declared, model.sample = specification, sample
        model.nodes = {
            name: specification.node_kinds[name].pending_on(node, model.node_sample(name))
            for name, node in specification.nodes.items()
        }
        return model

    def on(self, sample: Sample) -> Self:
        return self.pending_on(self.declared, sample)

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> TreeFit:
        fits = {}
        for name, node in self.nodes.items():
            part = None if start is None else start[self.specification.slices[name]]
            with naming_node(name):
                keywords = options.keywords() | self.declared.node_options.get(name, {})
                fits[name] = node.solve(
                    FitOptions.read(keywords, node.sample.provenance), part, restart
                )
        nodes = {name: fit.model for name, fit in fits.items()}
        return TreeFit(self if nodes == self.nodes else self.with_nodes(nodes), fits, options)

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        values, scores, matrices = zip(
            *(
                node.derivatives(params[self.specification.slices[name]], information)
                for name, node in self.nodes.items()
            )
        )
        return (
            sum(values),
            np.concatenate(scores),
            linalg.block_diag(*matrices) if information else None,
        )
