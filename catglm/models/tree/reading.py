"""Read a tree model: one set of rows, and a specification for each node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from catglm.data.columns import match_labels
from catglm.data.response import Response
from catglm.data.sample import Sample
from catglm.formula.parser import has_random_terms, parse_response
from catglm.formula.scope import Scope
from catglm.inference.options import FIT_KEYWORDS
from catglm.messages import check_choice, listing, suggestion
from catglm.models.reading import Reader
from catglm.models.tree.partition import Tree
from catglm.models.tree.specification import TreeSpecification
from catglm.results.request import DataOptions, ModelOptions, Request, option_names

_NODE_FIT_OPTIONS = [name for name in FIT_KEYWORDS if not name.startswith("cov_")]
_NODE_OPTIONS = ("formula", *option_names(ModelOptions), "quadrature", *_NODE_FIT_OPTIONS)


@contextmanager
def naming_node(name: str) -> Iterator[None]:
    """Say in which node an error arose."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if hasattr(error, "message"):
            error.message = f"Node {name}: {error.message}"
        error.args = (f"Node {name}: {error.args[0]}", *error.args[1:])
        raise


def _find(label: Any, categories: tuple[Any, ...]) -> int:
    """Find a label among categories, matching numbers by value."""
    position = int(match_labels([label], categories)[0])
    try:
        return position if position >= 0 else int(match_labels([float(label)], categories)[0])
    except (TypeError, ValueError):
        return -1


def _place_leaves(tree: Tree, response: Response) -> tuple[Tree, dict[str, int]]:
    """Match the leaves to the categories, leaving out those that are declared but have no rows."""
    known = (*response.categories, *response.empty)
    positions = {leaf: _find(leaf, known) for leaf in tree.leaves}
    absent = [
        category for i, category in enumerate(response.categories) if i not in positions.values()
    ]
    for leaf, position in positions.items():
        if position < 0:
            raise ValueError(
                f"The tree has {leaf!r}, but no row of {response.name}"
                f" does.{suggestion(leaf, absent or known)} The categories are"
                f" {listing(response.categories, 20)}."
            )
    if absent:
        raise ValueError(
            f"The tree lacks the category {listing(absent)}. Every category must be a leaf."
        )
    if len(set(positions.values())) < len(positions):
        twice = [
            leaf
            for leaf, position in positions.items()
            if list(positions.values()).count(position) > 1
        ]
        raise ValueError(f"The tree repeats a category, as {listing(twice)}. Each may appear once.")
    pruned = tree.without(
        [leaf for leaf, position in positions.items() if position >= len(response.categories)]
    )
    assert isinstance(pruned, Tree)
    return pruned, {leaf: positions[leaf] for leaf in pruned.leaves}


def node_response(node: Tree, response: Response, positions: Mapping[str, int]) -> Response:
    """Return the response within a node: which of its children a row falls under."""
    labels = tuple(
        child.name if isinstance(child, Tree) else response.categories[positions[child]]
        for child in node.children
    )
    if len(set(map(str, labels))) < len(labels):
        raise ValueError("A child node has the same name as a category beside it. Rename the node.")
    return replace(response, categories=labels, has_order=True, empty=())


def in_reading_order(tree: Tree, sample: Sample) -> tuple[Tree, dict[str, int], Sample]:
    """Place the leaves. If the categories have no order of their own, give them the tree's."""
    tree, positions = _place_leaves(tree, sample.response)
    if sample.response.has_order:
        return tree, positions, sample
    order = list(positions.values())
    response = replace(
        sample.response, categories=tuple(sample.response.categories[i] for i in order), kind="tree"
    )
    return (
        tree,
        {leaf: i for i, leaf in enumerate(positions)},
        sample.regroup(np.argsort(order), response),
    )


def _inherited(options: ModelOptions, node: Tree, own: Mapping[str, Any]) -> ModelOptions:
    """Merge a node's options with the call's, of which it takes only those that can apply."""
    ratio = own.get("ratio") or options.ratio or node.ratio
    labels = tuple(child.name if isinstance(child, Tree) else child for child in node.children)
    applies = (
        options.reference is not None
        and ratio in (None, "reference")
        and _find(str(options.reference), labels) >= 0
    )
    thresholds = "flexible" if ratio == "reference" else options.thresholds
    merged = {
        "reference": options.reference if applies else None,
        "thresholds": thresholds,
        **own,
        "ratio": ratio,
    }
    return replace(
        options, **{name: merged[name] for name in option_names(ModelOptions) if name in merged}
    )


def read_tree(
    request: Request, scope: Scope, data_options: DataOptions
) -> tuple[TreeSpecification, Sample]:
    """Read a tree, dropping incomplete rows once for all its nodes."""
    formula, options = request.formula, request.options
    tree, nodes = request.extras.get("tree"), request.extras.get("nodes")
    if tree is None:
        raise ValueError("nodes= sets options for the nodes of a tree. Pass tree= too.")
    tree = (tree if isinstance(tree, Tree) else Tree.parse(tree)).named()
    nodes = nodes or {}
    if not isinstance(nodes, Mapping) or not all(
        isinstance(own, Mapping) for own in nodes.values()
    ):
        raise ValueError(
            "nodes must map node names to dicts of options, as in {'middle': {'ratio':"
            " 'reference'}}."
        )
    for name in nodes:
        check_choice("node", name, tree.nodes)
    reader = Reader(parse_response(formula), scope, data_options)
    plans, kinds = {}, {}
    node_options, points = {}, request.extras.get("quadrature")
    for name, node in tree.nodes.items():
        with naming_node(name):
            own = nodes.get(name, {})
            for key in own:
                check_choice("option", key, _NODE_OPTIONS)
            if not isinstance(own.get("offset"), str | None):
                raise ValueError("A node's own offset must be the name of a column.")
            text = own.get("formula", formula)
            extras = {
                "quadrature": own.get("quadrature", points if has_random_terms(text) else None)
            }
            at_node = Request(text, _inherited(options, node, own), extras, request.kinds)
            kinds[name] = at_node.kind
            plans[name] = kinds[name].plan(reader, at_node)
            node_options[name] = {key: own[key] for key in _NODE_FIT_OPTIONS if key in own}
    if options.reference is not None and all(
        plan.options.reference is None for plan in plans.values()
    ):
        raise ValueError(
            f"reference={options.reference!r} is not a child of any node that has the reference"
            " ratio."
        )
    if points is not None and not any(plan.random for plan in plans.values()):
        raise ValueError(
            "quadrature= applies only if some node has a random term, such as (1 | g)."
        )
    shared, sample = reader.read()
    tree, positions, sample = in_reading_order(tree, sample)
    specifications = {}
    for name, node in tree.nodes.items():
        with naming_node(name):
            specifications[name] = kinds[name].specify(
                plans[name], node_response(node, sample.response, positions), **shared
            )
    specification = TreeSpecification(
        response=sample.response,
        tree=tree,
        positions=positions,
        nodes=specifications,
        node_kinds=kinds,
        node_options=node_options,
        **shared,
    )
    return specification, sample
