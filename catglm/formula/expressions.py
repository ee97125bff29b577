"""Compile a formula's Python code, so that it reads only named columns and remembered values."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import Coded, Column, Table, as_coded, as_series, clean, concatenate
from catglm.formula.parser import Expression, FormulaError
from catglm.formula.scope import Scope

_R_SPELLINGS = {
    "factor": "Write C(x) for a factor.",
    "offset": "Pass offset= instead.",
    "cbind": "Join count columns with '+', as in 'a + b + c ~ x'.",
    "poly": "Write x + I(x**2), or bs(x, df=3).",
    "ns": "Write cr(x, df=3, constraints='center').",
    "rcs": "Write cr(x, df=3, constraints='center').",
}


_MISSING_VALUE_TOOLS = ("fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num")


def _summand(value: Any) -> Any:
    """Make booleans count: numpy would add them as a logical or."""
    return value * 1 if getattr(value, "dtype", None) == np.dtype(bool) else value


def _same(first: Column, second: Column) -> bool:
    if isinstance(first, Coded) or isinstance(second, Coded):
        return as_coded(first).present() == as_coded(second).present()
    if first.shape != second.shape:
        return False
    return np.array_equal(first, second) or np.allclose(first, second, 1e-9, 1e-12)


def _is_call_to(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name and bool(node.args)


class _Rewriter(ast.NodeTransformer):
    """Replace columns by slots, and stateful calls by calls on objects that can learn."""

    def __init__(self, expression: Expression, scope: Scope, root: ast.AST) -> None:
        self.expression, self.scope, self.root = expression, scope, root
        self.variables: list[str] = []
        self.constants: dict[str, Any] = {}
        self.transforms: list[Any] = []
        self.learning: list[ast.expr] = []
        self.in_keyword = False
        self.bound = {node.arg for node in ast.walk(root) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(root)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def fail(self, message: str) -> FormulaError:
        return FormulaError(message, self.expression.origin)

    def slot(self, name: str) -> ast.Name:
        if name not in self.variables:
            self.variables.append(name)
        return ast.Name(f"_column{self.variables.index(name)}", ast.Load())

    def remember(self, name: str, called: bool = False) -> None:
        try:
            self.constants[name] = self.scope.constant(name, called)
        except KeyError:
            if not called:
                raise self.fail(self.scope.not_found(name)) from None
            hint = _R_SPELLINGS.get(name, f"Write np.{name}." if hasattr(np, name) else "")
            raise self.fail(f"No function is named {name!r}. {hint}".strip()) from None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound:
            return node
        # A list under a keyword, such as knots=, is a constant whatever its length.
        if self.scope.claim(node.id, data_only=self.in_keyword, required=node is self.root):
            return self.slot(node.id)
        if node is self.root:
            raise self.fail(self.scope.not_found(node.id))
        self.remember(node.id)
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        outer, self.in_keyword = self.in_keyword, True
        self.generic_visit(node)
        self.in_keyword = outer
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        """Read a dotted column name, or a column of a DataFrame in the caller's scope."""
        text = ast.unparse(node)
        owner = getattr(node.value, "id", "")
        if self.scope.claim(text, data_only=True):
            return self.slot(text)
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        frame = self.scope.names.get(owner) if owner not in self.scope.data else None
        if isinstance(frame, pd.DataFrame) and isinstance(key, str) and key in frame:
            self.scope.add(text, frame[key])
            return self.slot(text)
        return self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            summand = ast.Name("_summand", ast.Load())
            node.right = ast.Call(summand, [node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "attr", None) in _MISSING_VALUE_TOOLS:
            raise self.fail(
                "Incomplete rows are dropped before terms are computed, so this would never see a"
                " missing value. Make it a column of the data first."
            )
        if _is_call_to(node, "Q") and isinstance(name := getattr(node.args[0], "value", 0), str):
            if not self.scope.claim(name, required=True):
                raise self.fail(self.scope.not_found(name))
            return self.slot(name)
        if isinstance(node.func, ast.Name) and node.func.id not in self.bound:
            self.remember(node.func.id, called=True)
        else:
            node.func = self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if stateful := getattr(self.function(node.func), "__patsy_stateful_transform__", None):
            owner = ast.Name(f"_transform{len(self.transforms)}", ast.Load())
            self.transforms.append(stateful())
            learn = ast.Attribute(owner, "memorize_chunk", ast.Load())
            self.learning.append(ast.Call(learn, node.args, node.keywords))
            node.func = ast.Attribute(owner, "transform", ast.Load())
        return node

    def function(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self.function(node.value), node.attr, None)
        return self.constants.get(getattr(node, "id", ""))


@dataclass(eq=False)
class Program:
    """An expression, ready to run on tables.

    Attributes
    ----------
    source : str or None
        The rewritten code; None if the value is the one variable itself.
    forced : bool
        Whether C() makes it a factor. `contrast` and `levels` are C's other arguments.
    learning : list of str
        For each of `transforms`, innermost first, the code that shows it a table.
    """

    expression: Expression
    variables: list[str]
    source: str | None = None
    constants: dict[str, Any] = field(default_factory=dict)
    transforms: list[Any] = field(default_factory=list)
    learning: list[str] = field(default_factory=list)
    forced: bool = False
    contrast: Any = None
    levels: Any = None

    @classmethod
    def compile(cls, expression: Expression, scope: Scope, with_options: bool = True) -> Program:
        """Resolve the expression's names, registering its row vectors in `scope`."""
        if expression.code.isidentifier() and scope.claim(expression.code, required=True):
            return cls(expression, [expression.code])
        try:
            node = ast.parse(expression.code, mode="eval").body
            options: ast.Call | None = None
            if isinstance(node, ast.Call) and _is_call_to(node, "C"):
                options, node = node, node.args[0]
            rewriter = _Rewriter(expression, scope, node)
            node = rewriter.visit(node)
            source = None if isinstance(node, ast.Name) else ast.unparse(node)
        except (SyntaxError, RecursionError, MemoryError, UnicodeError):
            raise FormulaError(
                "This is not valid Python. Is a '+' missing? A column name that has spaces or "
                'symbols, or is a Python keyword, needs Q("the name").',
                expression.origin,
            ) from None
        if not rewriter.variables:
            raise FormulaError(
                "This uses no column, nor any variable with a value for each row.",
                expression.origin,
            )
        learning = [ast.unparse(call) for call in rewriter.learning]
        program = cls(
            expression,
            rewriter.variables,
            source,
            rewriter.constants,
            rewriter.transforms,
            learning,
            options is not None,
        )
        if options is not None and with_options and (options.args[1:] or options.keywords):
            program._read_options(options, scope)
        return program

    def _read_options(self, call: ast.Call, scope: Scope) -> None:
        call.args[0] = ast.Constant(None)
        names = {}
        for node in ast.walk(call):
            if isinstance(node, ast.Name):
                try:
                    names[node.id] = scope.constant(node.id)
                except KeyError:
                    raise FormulaError(
                        f"Nothing is named {node.id!r}.", self.expression.origin
                    ) from None
        names["C"] = lambda _, contrast=None, levels=None: (contrast, levels)
        self.contrast, self.levels = self._run(ast.unparse(call), names)

    def _run(self, source: str, names: dict[str, Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return eval(source, names)
        except Exception as error:
            message = f"{self.expression.code} failed: {type(error).__name__}: {error}"
            if "outermost knots" in str(error):
                message = (
                    f"{self.expression.code} has values outside the range that its spline was "
                    "fitted on. Refit with lower_bound= and upper_bound= in bs(), or use cr()."
                )
            raise FormulaError(message, self.expression.origin) from error

    def _names(self, table: Table, transforms: list[Any]) -> dict[str, Any]:
        names = {
            **self.constants,
            "_summand": _summand,
            **{f"_transform{i}": t for i, t in enumerate(transforms)},
        }
        for position, variable in enumerate(self.variables):
            column = table.columns[variable]
            # Integer arithmetic overflows silently. Inside C(), whole numbers are labels.
            if not (isinstance(column, Coded) or self.forced) and column.dtype.kind == "i":
                column = column.astype(float)
            names[f"_column{position}"] = as_series(column)
        return names

    def teach(self, position: int, learned: dict[str, Any], table: Table) -> dict[str, Any]:
        """Return what the transform at `position` knows after it has also seen this table."""
        transform = type(self.transforms[position])()
        # A copy, so that a task that is run twice counts its rows once.
        vars(transform).update(copy.deepcopy(learned))
        if len(table):
            self._run(
                self.learning[position],
                self._names(table, [*self.transforms[:position], transform]),
            )
        return vars(transform)

    def __getstate__(self) -> dict[str, Any]:
        # patsy's objects refuse to be pickled, and workers need them.
        transforms = [(type(transform), vars(transform)) for transform in self.transforms]
        return {**vars(self), "transforms": transforms, "contrast": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, transforms=[kind() for kind, _ in state["transforms"]])
        for transform, (_, learned) in zip(self.transforms, state["transforms"]):
            vars(transform).update(learned)

    def evaluate(self, table: Table) -> Column:
        """Return the expression's value on each row."""
        if self.source is None:
            return table.columns[self.variables[0]]
        if table.memo is not None and self in table.memo:
            return table.memo[self]
        code = self.expression.code
        value = self._run(self.source, self._names(table, self.transforms))
        if np.ndim(value) == 0 or len(value) != len(table):
            raise FormulaError(
                f"{code} does not give one value for each row.", self.expression.origin
            )
        column, missing = clean(value, code)
        if missing is not None:
            raise FormulaError(
                f"{code} is undefined (NaN) at {missing.sum():,} rows, although its variables are "
                "not missing there. Change the term, or filter those rows out.",
                self.expression.origin,
            )
        if table.memo is not None:
            table.memo[self] = column
        return column

    def probe(self, table: Table, whole: Column | None = None) -> Table | None:
        """Return the rows with the extreme values, or None if a row's value is not the same alone.

        That tells I(x - x.mean()) from a function of one row. `whole` is the value on `table`,
        if that is known already.
        """
        if self.source is None or not len(table):
            return Table({}, 0)
        whole = self.evaluate(table) if whole is None else whole
        ranks = whole.codes if isinstance(whole, Coded) else whole.reshape(len(whole), -1)[:, 0]
        rows = np.array([ranks.argmin(), ranks.argmax()])
        probes = Table({name: table.columns[name][rows] for name in self.variables}, 2)
        try:
            alone = [self.evaluate(probes.take(slice(i, i + 1))) for i in (0, 1)]
        except FormulaError:
            return None
        return probes if all(map(_same, alone, (whole[row : row + 1] for row in rows))) else None

    def is_row_wise(self, probes: Sequence[Table | None]) -> bool:
        """Tell from each part's `probe` whether a row's value is independent of the other rows."""
        if None in probes:
            return False
        tables = [table for table in probes if table]
        if len(tables) < 2:
            return True
        # What is constant within each part shows only when the parts meet.
        columns = {n: concatenate([table.columns[n] for table in tables]) for n in self.variables}
        return self.probe(Table(columns, 2 * len(tables))) is not None
