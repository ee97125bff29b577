"""Run compiled code once on the whole sample, piece by piece, to find how each row's value arises.

A piece that summarizes the rows, such as x.mean(), is replaced by its value. What is left can be
applied to other rows only if each of its pieces works on one row at a time.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd

from catglm.formula import vocabulary as known

_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Slice, ast.Starred, ast.keyword)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Attribute, ast.Subscript)


class Reach(IntEnum):
    """Which rows a value depends on. Where the code does not show that, it is `UNKNOWN`."""

    NO_ROW = 0
    OWN_ROW = 1
    UNKNOWN = 2
    OTHER_ROWS = 3


class Piece(NamedTuple):
    """A part of an expression: its code with summaries replaced, and its value on the sample."""

    node: ast.expr
    value: Any
    reach: Reach


def _reads_rows(node: ast.AST) -> bool:
    names = (child.id for child in ast.walk(node) if isinstance(child, ast.Name))
    return any(name.startswith("_column") for name in names)


def _with_operands(node: Any, change: Callable[[Any], ast.expr]) -> Any:
    """Copy an operation, with each of its operands changed. A method's receiver comes first."""
    node = copy.copy(node)

    def changed(child: Any, callee: bool = False) -> Any:
        if not isinstance(child, ast.expr | ast.keyword):
            return child
        # Slices and the like cannot be evaluated apart from where they stand.
        literal = isinstance(child, ast.List | ast.Set | ast.Dict) and not _reads_rows(child)
        opened = isinstance(child, _CONTAINERS) and not literal
        if opened or (callee and isinstance(child, ast.Attribute)):
            return _with_operands(child, change)
        return change(child)

    for field, child in ast.iter_fields(node):
        several = isinstance(child, list)
        new = [changed(c) for c in child] if several else changed(child, callee=field == "func")
        setattr(node, field, new)
    return node


class Analysis:
    """One run of one expression.

    Parameters
    ----------
    names : dict
        The columns, constants and transforms that the code reads.
    run : callable
        Evaluates code among names.
    bind : callable
        Keeps a summary, which may hold rows, as a constant, and returns its name.
    """

    def __init__(
        self,
        names: dict[str, Any],
        n_rows: int,
        run: Callable[[str, dict[str, Any]], Any],
        bind: Callable[[Any, bool], ast.Name],
    ) -> None:
        self.names, self.n_rows, self.run, self.bind = names, n_rows, run, bind
        self.summarized = False

    def visit(self, node: ast.expr) -> Piece:
        """Evaluate a node, and say what it depends on."""
        if not _reads_rows(node):
            return Piece(node, self.run(ast.unparse(node), self.names), Reach.NO_ROW)
        if isinstance(node, ast.Name):
            return Piece(node, self.names[node.id], Reach.OWN_ROW)
        piece = self._operation(node) if isinstance(node, _OPERATIONS) else self._opaque(node)
        if self._has_rows(piece.value) or getattr(node, "attr", None) in known.ACCESSORS:
            return piece
        if not known.is_data(piece.value):
            return piece._replace(reach=Reach.OTHER_ROWS)
        self.summarized = True
        value = copy.deepcopy(piece.value)
        name = self.bind(value, known.holds_rows(value, node, True, self.n_rows))
        return Piece(name, value, Reach.NO_ROW)

    def _has_rows(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return len(value) == self.n_rows or any(map(self._has_rows, value))
        return self.n_rows in getattr(value, "shape", ())

    def _opaque(self, node: ast.expr) -> Piece:
        """Evaluate in one go what has no operands of its own, such as a comprehension."""
        if "_transform" in (code := ast.unparse(node)):
            raise TypeError("center(), bs() and the like cannot stand in a loop or a condition")
        return Piece(node, self.run(code, self.names), Reach.UNKNOWN)

    def _operation(self, node: ast.expr) -> Piece:
        operands: list[Piece] = []

        def analysed(child: ast.expr) -> ast.expr:
            operands.append(self.visit(child))
            return operands[-1].node

        simplified = _with_operands(node, analysed)
        values = {f"_operand{i}": operand.value for i, operand in enumerate(operands)}
        slots = iter(values)
        step = _with_operands(node, lambda _: ast.Name(next(slots), ast.Load()))
        if _is_transform(node):
            self.run(memorizing(step), values)
            self.run("_operand0.memorize_finish()", values)
        value = self.run(ast.unparse(step), values)
        inherited = max(operand.reach for operand in operands)
        # Rows that come out of summaries alone, or lie along a later axis, are others' rows.
        if inherited == Reach.NO_ROW:
            return Piece(simplified, value, Reach.OTHER_ROWS)
        crossed = self.n_rows in getattr(value, "shape", ())[1:]
        own = Reach.UNKNOWN if crossed else self._reach(simplified, operands)
        return Piece(simplified, value, max(inherited, own))

    def _reach(self, node: ast.expr, operands: list[Piece]) -> Reach:
        """Say how an operation treats the rows of its operands."""
        if isinstance(node, ast.Call):
            return self._call_reach(node, operands)
        if isinstance(node, ast.Attribute):
            frame = operands[0].value
            is_column = isinstance(frame, pd.DataFrame) and node.attr in frame.columns
            plain = is_column or node.attr in known.ACCESSORS
            return Reach.OWN_ROW if plain else self._method_reach(node.attr, operands)
        if isinstance(node, ast.Subscript):
            if getattr(node.value, "attr", None) == "str" or ast.unparse(node.slice)[:3] == "(:,":
                return self._lookup_reach(operands, 0)
            return Reach.UNKNOWN
        if isinstance(getattr(node, "op", None), ast.MatMult):
            return self._lookup_reach(operands, 0)
        return self._elementwise_reach(operands)

    def _call_reach(self, node: ast.Call, operands: list[Piece]) -> Reach:
        unpacked = [argument.value for argument in node.args if isinstance(argument, ast.Starred)]
        operands = [p._replace(value=None) if p.node in unpacked else p for p in operands]
        owner, arguments = operands[0], operands[1:]
        if _is_transform(node):
            return Reach.OWN_ROW if type(owner.value) in known.KNOWN_TRANSFORMS else Reach.UNKNOWN
        if any(keyword.arg == "axis" for keyword in node.keywords):
            return Reach.UNKNOWN
        if isinstance(node.func, ast.Attribute) and owner.reach != Reach.NO_ROW:
            return self._method_reach(node.func.attr, operands)
        function = known.resolve(node.func, self.names)
        if known.is_among(function, known.ELEMENTWISE_FUNCTIONS):
            return self._elementwise_reach(arguments)
        if function is pd.cut and self._cuts_by_count(node, arguments):
            return Reach.OTHER_ROWS
        if known.is_among(function, known.LOOKUP_FUNCTIONS):
            return self._lookup_reach(arguments, known.LOOKUP_FUNCTIONS[function])
        library = str(getattr(function, "__module__", "")).partition(".")[0] in ("numpy", "pandas")
        listed = known.is_among(function, known.TESTED_FUNCTIONS)
        return Reach.OTHER_ROWS if library and not listed else Reach.UNKNOWN

    def _cuts_by_count(self, node: ast.Call, arguments: list[Piece]) -> bool:
        given = [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "bins")]
        return any(piece.node in given and isinstance(piece.value, Integral) for piece in arguments)

    def _method_reach(self, method: str, operands: list[Piece]) -> Reach:
        if method in known.ELEMENTWISE_METHODS:
            return self._elementwise_reach(operands)
        if method in known.LOOKUP_METHODS:
            return self._lookup_reach(operands, 0)
        tested = method in known.TESTED_METHODS or method in known.CALLING_METHODS
        return Reach.UNKNOWN if tested else Reach.OTHER_ROWS

    def _elementwise_reach(self, operands: list[Piece]) -> Reach:
        constants = [piece.value for piece in operands if piece.reach == Reach.NO_ROW]
        # A constant that is matched to the rows, by position or by label, suits no other rows.
        if any(self._has_rows(value) or isinstance(value, pd.Series) for value in constants):
            return Reach.OTHER_ROWS
        return _reach_of_callbacks(constants)

    def _lookup_reach(self, operands: list[Piece], position: int) -> Reach:
        tables = operands[:position] + operands[position + 1 :]
        if any(piece.reach != Reach.NO_ROW for piece in tables):
            return Reach.OTHER_ROWS
        return _reach_of_callbacks([piece.value for piece in tables])


def _reach_of_callbacks(constants: list[Any]) -> Reach:
    foreign = (callable(c) and not known.is_among(c, known.HARMLESS_FUNCTIONS) for c in constants)
    return Reach.UNKNOWN if any(foreign) else Reach.OWN_ROW


def _is_transform(node: ast.AST) -> bool:
    owner = getattr(getattr(node, "func", None), "value", None)
    return getattr(owner, "id", "").startswith("_transform")


def memorizing(call: Any) -> str:
    """Turn a call of a stateful transform into the code that shows it the same rows."""
    learn = ast.Attribute(call.func.value, "memorize_chunk", ast.Load())
    return ast.unparse(ast.Call(learn, call.args, call.keywords))


def transform_calls(source: str) -> dict[int, ast.AST]:
    """Find each stateful transform's call in compiled code, by its number, innermost first."""
    calls: list[Any] = [node for node in ast.walk(ast.parse(source)) if _is_transform(node)]
    numbered = {int(call.func.value.id.removeprefix("_transform")): call for call in calls}
    return dict(sorted(numbered.items()))
