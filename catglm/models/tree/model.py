"""A tree of models on its rows."""

from __future__ import annotations

from collections.abc import Mapping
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
    specification: TreeSpecification

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.extras.get("tree") is not None or bool(request.extras.get("nodes"))

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Self:
        specification, sample = read_tree(request, scope, options)
        return cls.of(specification, sample).on(sample)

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

    def node_sample(self, name: str) -> Sample:
        """Return the rows under a node, with its children as the categories."""
        specification = self.specification
        return self.sample.regroup(specification.members(name), specification.nodes[name].response)

    @cached_property
    def nodes(self) -> dict[str, SingleModel]:
        """The model at each node."""
        return {
            name: self.specification.node_kinds[name].of(node, self.node_sample(name))
            for name, node in self.specification.nodes.items()
        }

    def with_nodes(self, nodes: dict[str, SingleModel]) -> Self:
        """Return the same tree and rows with these models at the nodes."""
        model = self.of(
            self.specification.with_nodes(
                {name: node.specification for name, node in nodes.items()}
            ),
            self.sample,
        )
        model.nodes = nodes
        return model

    def on(self, sample: Sample) -> Self:
        model, nodes = self.of(self.specification, sample), {}
        for name, node in self.specification.nodes.items():
            with naming_node(name):
                nodes[name] = self.specification.node_kinds[name].checked_on(
                    node, model.node_sample(name)
                )
        return model.with_nodes(nodes)

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> TreeFit:
        fits, specification = {}, self.specification
        for name, node in self.nodes.items():
            with naming_node(name):
                own = FitOptions.read(
                    options.keywords() | specification.node_options.get(name, {}),
                    node.sample.provenance,
                )
                fits[name] = node.solve(
                    own, None if start is None else start[specification.slices[name]], restart
                )
        return TreeFit(self, fits, options)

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
