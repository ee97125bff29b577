"""Check code whose insides cannot be seen, such as a user's function, by what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table, as_coded
from catglm.formula.parser import FormulaError

Function = Callable[[Table], Column]

_WITNESS_ROWS = 1_000
_LONE_ROWS = 8
_PARTS = 8
# A value that this many rows share says nothing about any one of them.
_CROWD = 5
_GRID_POINTS = 32


def same(first: Column, second: Column) -> bool:
    """Tell whether two columns agree in every row, up to rounding."""
    if isinstance(first, Coded) or isinstance(second, Coded):
        expected = as_coded(second)
        return np.array_equal(as_coded(first).recode(expected.levels)[0], expected.codes)
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or "f" not in (first.dtype.kind, second.dtype.kind):
        return np.array_equal(first, second)
    size = np.abs(second[np.isfinite(second)]).max(initial=0)
    return np.allclose(first, second, 1e-9, 1e-13 * size)


class Witness(NamedTuple):
    """Some rows, and what the code gave for them at the time of the fit."""

    table: Table
    values: Column
    made_up: bool = False

    def holds(self, function: Function) -> bool:
        """Tell whether the function gives these values."""
        try:
            return same(function(self.table), self.values)
        except FormulaError:
            return False

    def take(self, rows: Array) -> Witness:
        """Select rows by position."""
        return Witness(self.table.take(rows), self.values[rows])


def _keys(column: Column) -> Array:
    return (
        column.codes
        if isinstance(column, Coded)
        else np.asarray(column).reshape(len(column), -1)[:, 0]
    )


def _spread(rows: Witness, count: int) -> Array:
    """Pick the rows with each variable's extremes, and others from all through the values."""
    order = np.argsort(_keys(rows.values))
    picks = order[np.linspace(0, len(order) - 1, count).astype(np.intp)]
    keys = map(_keys, rows.table.columns.values())
    return np.union1d(picks, [row for key in keys for row in (key.argmin(), key.argmax())])


def _partings(n_rows: int) -> Iterator[Array]:
    """Split the rows by each digit of their number, so that every two are parted at least once."""
    backwards = np.arange(n_rows)[::-1]
    place = 1
    while place < n_rows:
        digits = backwards // place % _PARTS
        yield from (backwards[digits == digit] for digit in range(digits.max() + 1))
        place *= _PARTS


def _anonymous(column: Column) -> Column | None:
    """Return values like a column's that belong to no row in particular, if there are any."""
    if isinstance(column, Coded) or column.ndim == 1:
        _, first, counts = np.unique(_keys(column), return_index=True, return_counts=True)
        common = counts >= _CROWD
        if 2 * counts[common].sum() >= len(column):
            shared = column[first[common][:_WITNESS_ROWS]]
            return shared.compact() if isinstance(shared, Coded) else np.asarray(shared)
    if isinstance(column, Coded):
        return None
    values = np.asarray(column)
    numbers = values.astype(float) if values.dtype.kind not in "mM" else values.view(np.int64)
    grid = np.linspace(numbers.min(axis=0), numbers.max(axis=0), _GRID_POINTS + 2)[1:-1]
    return grid if values.dtype.kind == "f" else grid.astype(np.int64).astype(values.dtype)


def _anonymous_witness(function: Function, table: Table) -> list[Witness]:
    columns = {n: c for n, column in table.columns.items() if (c := _anonymous(column)) is not None}
    if len(columns) < len(table.columns):
        return []
    size = max(map(len, columns.values()))
    shuffle = np.random.default_rng(0).permutation
    made_up = Table({name: c[shuffle(size) % len(c)] for name, c in columns.items()}, size)
    try:
        values = function(made_up)
    except FormulaError:
        return []
    return [Witness(made_up, values.compact() if isinstance(values, Coded) else values, True)]


def examine(function: Function, table: Table, values: Column) -> list[Witness] | None:
    """Return None unless every row keeps its value in other company, order and index.

    Otherwise return the witnesses by which a later change in the function is found: real rows,
    and then, if possible, made-up rows that a file without data can hold.
    """
    groups = table.group_numbers(table.columns)
    first = np.unique(groups, return_index=True)[1]
    distinct = Witness(table, values).take(first)
    if not same(distinct.values[groups], values):
        return None
    trials = (*_spread(distinct, _LONE_ROWS)[:, None], *_partings(len(first)))
    if not all(distinct.take(rows).holds(function) for rows in trials):
        return None
    return [distinct.take(_spread(distinct, _WITNESS_ROWS)), *_anonymous_witness(function, table)]
