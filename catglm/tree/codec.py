"""The saved state of a tree: its rows once, and a specification and a fit for each node."""

from __future__ import annotations

from catglm.formula.sample import RemovedSample
from catglm.inference.protocol import FitOptions
from catglm.model import codecs
from catglm.model.flat import CatGLM
from catglm.model.saving import CODECS, Codec, State
from catglm.tree.model import TreeModel, TreeResults
from catglm.tree.partition import Tree
from catglm.tree.specification import TreeSpecification


def _write_model(model: TreeModel, with_rows: bool) -> State:
    specification = model.specification
    return {
        "shared": codecs.write_shared(specification),
        "sample": codecs.write_sample(model.sample, with_rows),
        "tree": str(specification.tree),
        "positions": specification.positions,
        "node_options": specification.node_options,
        "nodes": {
            name: codecs.write_specification(node) for name, node in specification.nodes.items()
        },
        "node_samples": {
            name: codecs.write_sample(node.sample, False) for name, node in model.nodes.items()
        },
    }


def _read_model(state: State) -> TreeModel:
    shared = codecs.read_shared(state["shared"])
    sample = codecs.read_sample(state["sample"])
    nodes = {name: codecs.read_specification(node, shared) for name, node in state["nodes"].items()}
    specification = TreeSpecification(
        response=sample.response,
        tree=Tree.parse(state["tree"]),
        positions=state["positions"],
        nodes=nodes,
        node_options=state["node_options"],
        **shared,
    )
    model = TreeModel.of(specification, sample)
    if isinstance(sample, RemovedSample):
        model.nodes = {
            name: CatGLM.of(node, codecs.read_sample(state["node_samples"][name]))
            for name, node in nodes.items()
        }
    return model


def _write_fit(fit: TreeResults) -> State:
    return {
        "nodes": {name: codecs.write_component(node) for name, node in fit.nodes.items()},
        **codecs.write_common(fit),
    }


def _read_fit(model: TreeModel, state: State) -> TreeResults:
    fits = {
        name: codecs.read_component(node, state["nodes"][name])
        for name, node in model.nodes.items()
    }
    return codecs.read_common(TreeResults(model, fits, FitOptions(**state["options"])), state)


CODECS[TreeModel.kind] = Codec(_write_model, _read_model, _write_fit, _read_fit)
