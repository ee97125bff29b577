"""Compile a formula's Python code, so that it reads only named columns and remembered values."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import is_vector
from catglm.formula.expressions import Program
from catglm.formula.parser import Expression, FormulaError
from catglm.formula.scope import Scope
from catglm.formula.vocabulary import PATSY, STATEFUL, holds_rows, is_among, is_data, resolve

_R_SPELLINGS = {
    "factor": "Write C(x) for a factor.",
    "offset": "Pass offset= instead.",
    "cbind": "Join count columns with '+', as in 'a + b + c ~ x'.",
    "poly": "Write x + I(x**2), or bs(x, df=3).",
    "ns": "Write cr(x, df=3, constraints='center').",
    "rcs": "Write cr(x, df=3, constraints='center').",
}
_MISSING_VALUE_TOOLS = ("fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num")
# After the column, the arguments of these are tables to look it up in, whatever their length.
_LOOKUPS = ("map", "isin", "replace", "cut", "digitize", "interp")
_OPERATORS = {ast.Add: "_add", ast.Sub: "_sub", ast.Mult: "_mul", ast.Pow: "_pow"}
_UFUNCS = {np.multiply: "_mul", np.power: "_pow", np.square: "_square"}
_METHODS = {"mul": "_mul", "multiply": "_mul", "pow": "_pow"}


def _name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


class ExactArithmetic(ast.NodeTransformer):
    """Replace arithmetic by calls in which integers cannot overflow."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self.constants = constants

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        helper = _OPERATORS.get(type(node.op))
        return ast.Call(_name(helper), [node.left, node.right], []) if helper else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if node.keywords:
            return node
        if is_among(function := resolve(node.func, self.constants), _UFUNCS):
            return ast.Call(_name(_UFUNCS[function]), node.args, [])
        if isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS and not function:
            return ast.Call(_name(_METHODS[node.func.attr]), [node.func.value, *node.args], [])
        return node


class _Compiler(ast.NodeTransformer):
    """Replace columns by slots, constant parts by their values, and stateful calls by learners."""

    def __init__(self, expression: Expression, scope: Scope, root: ast.AST) -> None:
        self.program = Program(expression, [])
        self.scope, self.root = scope, root
        # Within a keyword such as knots=, the caller's list is a constant whatever its length.
        self.in_table = False
        self.tables: set[ast.AST] = set()
        self.options: list[ast.Call] = []
        self.bound = {node.arg for node in ast.walk(root) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(root)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def fail(self, message: str) -> FormulaError:
        return FormulaError(message, self.program.expression.origin)

    def slot(self, name: str) -> ast.Name:
        variables = self.program.variables
        if name not in variables:
            variables.append(name)
        return _name(f"_column{variables.index(name)}")

    def remember(self, node: ast.Name, called: bool = False) -> ast.Name:
        name = node.id
        try:
            self.program.constants[name] = self.scope.constant(name, called)
        except KeyError:
            if not called:
                raise self.fail(self.scope.not_found(name)) from None
            hint = _R_SPELLINGS.get(name, f"Write np.{name}." if hasattr(np, name) else "")
            raise self.fail(f"No function is named {name!r}. {hint}".strip()) from None
        if holds_rows(self.program.constants[name], node, False, self.scope.n_rows or 0):
            self.program.private.add(name)
        return node

    def table(self, node: ast.AST) -> Any:
        """Visit an argument that is not meant to have a value for each row."""
        outer, self.in_table = self.in_table, True
        node = self.visit(node)
        self.in_table = outer
        self.tables.update(ast.walk(node))
        return node

    def frame_of(self, node: ast.AST) -> pd.DataFrame | None:
        """Return the caller's DataFrame that a name stands for."""
        name = getattr(node, "id", None)
        if name is None or name in self.scope.positions or name in self.bound:
            return None
        return frame if isinstance(frame := self.scope.names.get(name), pd.DataFrame) else None

    def whole_frame(self, node: ast.expr) -> Any:
        """Visit something that, if it is a DataFrame, is not meant as a matrix of columns."""
        return self.visit(node) if self.frame_of(node) is None else self.table(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound:
            return node
        if self.scope.claim(node.id, data_only=self.in_table, required=node is self.root):
            return self.slot(node.id)
        if node is self.root:
            raise self.fail(self.scope.not_found(node.id))
        return self.remember(node)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        """Read a dotted column name, or a column of a DataFrame in the caller's scope."""
        text = ast.unparse(node)
        if self.scope.claim(text, data_only=True):
            return self.slot(text)
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        frame = None if self.in_table else self.frame_of(node.value)
        # The rows of another frame can only be summarized or looked up.
        other = frame is not None and self.scope.n_rows not in (None, len(frame))
        is_column = frame is not None and isinstance(key, str) and key in frame
        if frame is not None and is_column and (node is self.root or not other):
            self.scope.add(text, frame[key])
            return self.slot(text)
        node.value = self.whole_frame(node.value)
        if isinstance(node, ast.Subscript):
            node.slice = self.visit(node.slice)
        return node

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> ast.AST:
        word = getattr(node.func, "attr", getattr(node.func, "id", None))
        if word == "Q" and node.args and isinstance(name := getattr(node.args[0], "value", 0), str):
            if not self.scope.claim(name, required=True):
                raise self.fail(self.scope.not_found(name))
            return self.slot(name)
        if isinstance(node.func, ast.Name) and node.func.id not in self.bound:
            self.remember(node.func, called=True)
        else:
            node.func = self.visit(node.func)
        function = resolve(node.func, self.program.constants)
        n_columns = int(function is not None) if word in _LOOKUPS else len(node.args)
        visit = self.whole_frame if word == "len" else self.visit
        node.args = [(visit if i < n_columns else self.table)(a) for i, a in enumerate(node.args)]
        node.keywords = [self.table(keyword) for keyword in node.keywords]
        if word in _MISSING_VALUE_TOOLS and self.varies(node):
            raise self.fail(
                "Incomplete rows are dropped before terms are computed, so this would never see a"
                " missing value. Make it a column of the data first."
            )
        if (stateful := getattr(function, STATEFUL, None)) is not None:
            owner = _name(f"_transform{len(self.program.transforms)}")
            self.program.transforms.append(stateful())
            node.func = ast.Attribute(owner, "transform", ast.Load())
        return node

    def varies(self, node: ast.AST) -> bool:
        """Tell whether compiled code reads anything but constants."""
        names = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
        return not names <= self.program.constants.keys() - self.bound

    def fold(self, node: ast.AST) -> Any:
        """Replace each largest constant part by its value, so that what it read is not kept."""
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and not self.varies(node):
            text, constants = ast.unparse(node), self.program.constants
            if text not in self.scope.constants:
                value = self.program.run(text, dict(constants))
                self.scope.constants[text] = copy.deepcopy(value) if is_data(value) else None
            if (value := self.scope.constants[text]) is not None:
                return self.folded(node, text, value)
        for field, child in ast.iter_fields(node):
            if isinstance(child, list):
                setattr(node, field, [self.fold(c) if isinstance(c, ast.AST) else c for c in child])
            elif isinstance(child, ast.AST):
                setattr(node, field, self.fold(child))
        return node

    def folded(self, node: ast.AST, text: str, value: Any) -> ast.Name:
        constants = self.program.constants
        if node not in self.tables and is_vector(value) and len(value) == self.scope.n_rows:
            self.scope.add(text, value)
            return self.slot(text)
        from_rows = any(
            isinstance(constants[child.id], pd.DataFrame)
            or (isinstance(constants[child.id], pd.Series) and child.id in self.program.private)
            for child in ast.walk(node)
            if isinstance(child, ast.Name)
        )
        return self.program.bind(value, holds_rows(value, node, from_rows, self.scope.n_rows or 0))

    def is_call_to(self, node: ast.AST, name: str) -> bool:
        if not isinstance(node, ast.Call):
            return False
        return getattr(node.func, "id", None) == name or (
            resolve(node.func, self.scope.names) is PATSY[name]
        )

    def unwrap_factor(self, node: ast.expr) -> ast.expr:
        """Strip C(), and keep its other arguments as the program's options."""
        inner = node
        while isinstance(inner, ast.Call) and self.is_call_to(inner, "I") and len(inner.args) == 1:
            inner = inner.args[0]
        if not (isinstance(inner, ast.Call) and self.is_call_to(inner, "C")):
            return node
        named = [keyword.value for keyword in inner.keywords if keyword.arg == "data"]
        if not (arguments := named + inner.args):
            raise self.fail("C() needs a column, as in C(x).")
        keywords = [keyword for keyword in inner.keywords if keyword.arg != "data"]
        data = self.unwrap_factor(arguments[0])
        self.program.forced = True
        if arguments[1:] or keywords:
            call = ast.Call(_name("_options"), arguments[1:], keywords)
            self.options.append(call)
        return data

    def compile(self, node: ast.expr) -> Program:
        program = self.program
        self.root = node = self.unwrap_factor(node)
        node = ExactArithmetic(program.constants).visit(self.fold(self.visit(node)))
        if not program.variables:
            raise self.fail("This uses no column, nor any variable with a value for each row.")
        program.source = None if isinstance(node, ast.Name) else ast.unparse(node)
        for call in self.options:
            call.args = [self.table(argument) for argument in call.args]
            call.keywords = [self.table(keyword) for keyword in call.keywords]
            program.options.append(ast.unparse(call))
        return program


def compile_expression(expression: Expression, scope: Scope) -> Program:
    """Resolve the expression's names, registering its row vectors in `scope`."""
    if expression.code.isidentifier() and scope.claim(expression.code, required=True):
        return Program(expression, [expression.code])
    try:
        node = ast.parse(expression.code, mode="eval").body
        program = _Compiler(expression, scope, node).compile(node)
    except (SyntaxError, RecursionError, MemoryError, UnicodeError):
        raise FormulaError(
            "This is not valid Python. Is a '+' missing? A column name that has spaces or "
            'symbols, or is a Python keyword, needs Q("the name").',
            expression.origin,
        ) from None
    scope.checks.append(program.require_unchanged)
    return program


def compile_all(expressions: Iterable[Expression], scope: Scope) -> dict[str, Program]:
    """Compile each distinct expression, by its code."""
    return {e.code: compile_expression(e, scope) for e in dict.fromkeys(expressions)}
