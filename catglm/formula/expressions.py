"""A formula's Python code: learned once from the whole sample, then applied to other rows."""

from __future__ import annotations

import ast
import copy
import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from catglm.data.cleaning import clean
from catglm.data.columns import (
    Coded,
    Column,
    Label,
    Table,
    as_series,
    conform,
    is_vector,
    kept_name,
)
from catglm.formula.analysis import Analysis, Reach, memorizing, transform_calls
from catglm.formula.parser import Expression, FormulaError
from catglm.formula.vocabulary import ARITHMETIC
from catglm.formula.witness import Witness, examine, same
from catglm.messages import listing

ACROSS_ROWS = (
    "depends on the other rows, or cannot be shown not to, so it has no value on new or altered "
    "rows. Compute it as a column before fitting."
)


@dataclass(eq=False)
class Program:
    """An expression, ready to run on tables.

    Attributes
    ----------
    source : str or None
        The compiled code; None if the value is the one variable itself.
    private : set of str
        The constants that hold rows of a frame.
    forced : bool
        Whether C() makes it a factor. Running `options` gives C's `contrast` and `levels`.
    identity : str or None
        Set by `learn`. It tells these values from those of the same code in another fit.
    prototypes : list of Column
        Each variable without its rows, so that new rows can be given the same type.
    witnesses : list of Witness, optional
        For code whose insides cannot be seen, what it gave in the fit.
    summarizes : bool
        Whether it has learned a summary of the rows, such as their mean.
    refusal : str or None
        Why it cannot be computed on any rows but those of the fit.
    """

    expression: Expression
    variables: list[str]
    source: str | None = None
    constants: dict[str, Any] = field(default_factory=dict)
    private: set[str] = field(default_factory=set)
    transforms: list[Any] = field(default_factory=list)
    forced: bool = False
    options: list[str] = field(default_factory=list)
    contrast: object = None
    levels: list[Label] | None = None
    identity: str | None = None
    prototypes: list[Column] = field(default_factory=list)
    witnesses: list[Witness] | None = None
    refusal: str | None = None
    summarizes: bool = False

    @property
    def learned(self) -> bool:
        """Whether it has nothing more to learn from the sample."""
        return self.identity is not None or (self.source is None and not self.options)

    @property
    def key(self) -> str:
        """The name under which the fit's table keeps the values."""
        return kept_name(str(self.identity), self.variables)

    def _fail(self, message: str) -> FormulaError:
        return FormulaError(f"{self.expression.code} {message}", self.expression.origin)

    def bind(self, value: object, private: bool) -> ast.Name:
        """Keep a value as a constant, and return the name that the code can call it by."""
        name = f"_constant{len(self.constants)}"
        self.constants[name] = value
        if private:
            self.private.add(name)
        return ast.Name(name, ast.Load())

    def run(self, source: str, names: dict[str, Any]) -> Any:
        """Evaluate code, and blame any error on this expression."""
        try:
            with np.errstate(all="ignore"):
                return eval(source, names)
        except Exception as error:
            if "outermost knots" in str(error):
                raise self._fail(
                    "has values outside the range that its spline was fitted on. Refit with "
                    "lower_bound= and upper_bound= in bs(), or use cr()."
                ) from error
            raise self._fail(f"failed: {type(error).__name__}: {error}") from error

    def _names(self, table: Table, index: pd.Index | None = None) -> dict[str, Any]:
        columns = [table.columns[name] for name in self.variables]
        if self.prototypes:
            columns = list(map(conform, columns, self.prototypes, self.variables))
        return {
            **self.constants,
            **ARITHMETIC,
            **{f"_transform{i}": transform for i, transform in enumerate(self.transforms)},
            **{f"_column{i}": as_series(column, index) for i, column in enumerate(columns)},
        }

    def _column(self, value: Any, n_rows: int) -> Column:
        if np.ndim(value) == 0 or len(value) != n_rows:
            raise self._fail("does not give one value for each row.")
        column, missing = clean(value, self.expression.code)
        if missing is not None:
            raise self._fail(
                f"is undefined (NaN) at {missing.sum():,} rows, although its variables are not "
                "missing there. Change the term, or filter those rows out."
            )
        return column

    def _compute(self, table: Table) -> Column:
        return self._column(self.run(str(self.source), self._names(table)), len(table))

    def learn(self, table: Table, index: pd.Index | None = None) -> Column:
        """Return the values on the whole sample, and learn how to get them on other rows."""
        index = pd.RangeIndex(len(table)) if index is None else index
        names = self._names(table, index)
        self._read_options(names)
        self.identity = uuid.uuid4().hex
        if self.source is None:
            self._keep_only("_column0")
            return table.columns[self.variables[0]]
        analysis = Analysis(names, len(table), self.run, self.bind)
        try:
            node, value, reach = analysis.visit(ast.parse(self.source, mode="eval").body)
        except TypeError as error:
            raise self._fail(f"failed: {error}.") from error
        column = self._column(value, len(table))
        self.summarizes |= analysis.summarized
        if reach != Reach.OTHER_ROWS:
            self.source = self._keep_only(ast.unparse(node))
            table = table.select(self.variables)
            self.prototypes = [_prototype(c, self.source) for c in table.columns.values()]
        if reach == Reach.UNKNOWN:
            column = self._without_overflow(table, column)
            self.witnesses = examine(self._compute, table, column)
        if reach == Reach.OTHER_ROWS or (reach == Reach.UNKNOWN and self.witnesses is None):
            self._confine(value, index)
        return column

    def _read_options(self, names: dict[str, Any]) -> None:
        for source in self.options:
            self.summarizes |= "_column" in source
            box = self.run(source, names | {"_options": partial(patsy.builtins.C, None)})
            contrast, levels = box.contrast, box.levels
            self.contrast = self.contrast if contrast is None else contrast
            if levels is not None:
                self.levels = self._labels(levels)

    def _labels(self, levels: Any) -> list[Label]:
        if not is_vector(levels):
            raise self._fail(f"needs a list, in order, for levels=, not {levels!r}.")
        labels = pd.Index(list(levels), tupleize_cols=False)
        if labels.has_duplicates:
            raise self._fail(f"repeats {listing(labels[labels.duplicated()])} in levels=.")
        return labels.tolist()

    def _keep_only(self, source: str) -> str:
        """Forget the variables and constants that the code does not read, and renumber slots."""
        tree = ast.parse(source)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        read = {node.id for node in nodes}
        slots = {f"_column{i}": v for i, v in enumerate(self.variables) if f"_column{i}" in read}
        for node in nodes:
            if node.id in slots:
                node.id = f"_column{list(slots).index(node.id)}"
        self.variables = list(slots.values())
        self.constants = {name: value for name, value in self.constants.items() if name in read}
        self.private &= read
        return ast.unparse(tree)

    def _without_overflow(self, table: Table, column: Column) -> Column:
        """Give a function floats, if its arithmetic wraps around on integers."""
        whole = [
            n for n, c in table.columns.items() if not isinstance(c, Coded) and c.dtype == np.int64
        ]
        if not whole or isinstance(column, Coded):
            return column

        def with_integers_as(dtype: type) -> Column | None:
            names = self._names(table)
            slots = (f"_column{self.variables.index(name)}" for name in whole)
            try:
                value = self.run(
                    str(self.source), names | {s: names[s].astype(dtype) for s in slots}
                )
                return self._column(value, len(table))
            except FormulaError:
                return None

        if (rough := with_integers_as(float)) is None or same(rough, column):
            return column
        # Python's integers cannot wrap around. If they agree, the difference is a matter of type.
        if (exact := with_integers_as(object)) is not None and same(exact, column):
            return column
        self.prototypes = [
            np.asarray(prototype, float) if name in whole else prototype
            for name, prototype in zip(self.variables, self.prototypes)
        ]
        return rough

    def _confine(self, value: object, index: pd.Index) -> None:
        """Keep to the fitted rows a value that depends on other rows."""
        own = value.index if isinstance(value, pd.Series | pd.DataFrame) else index
        if not own.equals(index) and (own.nlevels > index.nlevels or set(own) == set(index)):
            raise self._fail(
                "gives its rows in another order or with another index than the data's, so they "
                "could be matched by label or by position. End it with .to_numpy() to match by "
                "position, or compute it as a column first."
            )
        self.constants, self.private, self.transforms, self.prototypes = {}, set(), [], []
        self.refusal = ACROSS_ROWS

    def require_unchanged(self) -> None:
        """Raise a ValueError if a function no longer gives what it gave in the fit."""
        if self.witnesses and not self.refusal:
            table, values, _ = self.witnesses[0]
            if not same(self._compute(table), values):
                raise ValueError(
                    f"{self.expression.code} no longer gives the values that it gave in the fit: a "
                    "function in it, or something that it reads, has changed. Restore it, or refit."
                )

    def evaluate(self, table: Table, index: pd.Index | None = None) -> Column:
        """Return the value on each row. The first table that a program sees is its sample."""
        if not self.learned:
            return self.learn(table, index)
        if self.source is None:
            return table.columns[self.variables[0]]
        if (kept := table.columns.get(self.key)) is not None:
            return kept
        if self.refusal:
            raise ValueError(f"{self.expression.code} {self.refusal}")
        self.require_unchanged()
        return self._compute(table)

    def teach(self, position: int, learned: dict[str, Any], table: Table) -> dict[str, Any]:
        """Return what the transform at `position` knows after it has also seen this table."""
        transform = type(self.transforms[position])()
        # A copy, so that a task that is run twice counts its rows once.
        vars(transform).update(copy.deepcopy(learned))
        if len(table):
            call = transform_calls(str(self.source))[position]
            self.run(memorizing(call), self._names(table) | {f"_transform{position}": transform})
        return vars(transform)

    def __getstate__(self) -> dict[str, Any]:
        # patsy's objects refuse to be pickled, and workers need them.
        transforms = [(type(transform), vars(transform)) for transform in self.transforms]
        return {**vars(self), "transforms": transforms, "contrast": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, transforms=[revive(*pair) for pair in state["transforms"]])


def _prototype(column: Column, source: str) -> Column:
    if not isinstance(column, Coded):
        return np.empty(0, column.dtype)
    levels = column.levels if column.declared else ()
    # Like an order, codes mean nothing for a label that the fit did not declare.
    ordered = column.ordered or (column.declared and ".cat.codes" in source)
    return Coded(np.empty(0, np.intp), levels, column.declared, ordered)


def revive(kind: type, learned: dict[str, Any]) -> Any:
    """Rebuild a stateful transform from what it has learned."""
    transform = kind()
    vars(transform).update(learned)
    return transform
