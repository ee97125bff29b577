"""Which code from a file may run without `trusted=True`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from catglm.formula import vocabulary as known

# Marks the programs of a trusted file. A file cannot forge it, as no plain data decode to it.
TRUSTED = object()


def _allows(node: ast.Attribute, constants: Mapping[str, Any]) -> bool:
    if not isinstance(known.resolve(node.value, constants), ModuleType):
        return node.attr in known.HARMLESS_ATTRIBUTES
    found = known.resolve(node, constants)
    listed = any(found is module for module in known.MODULES.values())
    return listed or type(found) is float or known.is_among(found, known.HARMLESS_FUNCTIONS)


def _vouched_for(nodes: list[ast.AST], n_transforms: int) -> set[ast.AST]:
    """Find the uses of `transform` and `apply` that cannot call a method by its name."""
    transforms = {f"_transform{i}" for i in range(n_transforms)}
    vouched: set[ast.AST] = set()
    for node in nodes:
        if not (isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute)):
            continue
        if method.attr == "transform" and getattr(method.value, "id", None) in transforms:
            vouched |= {method, method.value}
        elif method.attr == "apply" and not node.keywords:
            vouched |= {method} if list(map(type, node.args)) == [ast.Lambda] else set()
    return vouched


def is_harmless(
    source: str, constants: Mapping[str, Any], n_variables: int, n_transforms: int
) -> bool:
    """Tell whether code can reach nothing but its columns, `constants` and listed functions."""
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    if any(isinstance(node, ast.Attribute | ast.Subscript) for node in stored):
        return False
    bound = {node.id for node in stored if isinstance(node, ast.Name)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    # Outside its own loop or lambda, such a name would stand for something else.
    if any(name[0] == "_" or name in constants or name in vars(builtins) for name in bound):
        return False
    names = {*bound, *constants, *known.ARITHMETIC, *(f"_column{i}" for i in range(n_variables))}
    vouched = _vouched_for(nodes, n_transforms)
    return all(
        node.id in names if isinstance(node, ast.Name) else _allows(node, constants)
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and node not in vouched
    ) and not any(name.startswith(("_transform", "__")) for name in constants)
