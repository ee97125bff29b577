"""The cases of long choice data, which have a row for each case and alternative."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table, as_coded, as_series
from catglm.data.levels import SeenValues, merge_levels
from catglm.data.sparse import SparseColumn
from catglm.formula.gathering import any_missing
from catglm.messages import listing

# A case's value that was computed row by row can differ by this much through rounding.
_ROUNDING = 1e-13
_FIRST_LOOK = 1000


@dataclass(frozen=True, eq=False)
class Cases:
    """Long rows in any order, grouped into cases.

    Attributes
    ----------
    missing : dict
        The missing rows of each column that has any.
    labels : Index (n,)
    numbers : ndarray (rows,)
        Each row's position in `labels`.
    offered : Coded (rows,)
        Each row's alternative.
    """

    table: Table
    missing: Mapping[str, Array]
    labels: pd.Index
    numbers: Array
    offered: Coded

    @classmethod
    def find(
        cls,
        table: Table,
        missing: Mapping[str, Array],
        case: Sequence[str],
        alternative: str | None,
    ) -> Cases:
        """Group the rows. With no `alternative`, a row's place in its case names it."""
        for name in filter(None, (*case, alternative)):
            if name in missing:
                raise ValueError(
                    f"{name} is missing in {missing[name].sum():,} rows. Every row needs its case"
                    " and alternative."
                )
        sparse = {n: np.asarray(c) for n, c in table.columns.items() if isinstance(c, SparseColumn)}
        table = table.assign(sparse) if sparse else table
        numbers = table.group_numbers(case)
        first = _first_rows(numbers)
        keys = [pd.Index(as_series(table.columns[name][first]), name=name) for name in case]
        labels = keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)
        if alternative is None:
            return cls(table, missing, labels, numbers, _places(numbers))
        cases = cls(table, missing, labels, numbers, _in_order(table.columns[alternative]))
        pairs = pd.Index(numbers * len(cases.offered.levels) + cases.offered.codes)
        if not pairs.is_unique:
            cases.refuse(
                cases.any(pairs.duplicated()),
                "An alternative is repeated in {cases}. Each case needs one row for each available"
                " alternative. If several columns identify a case, pass them all in a list.",
            )
        return cases

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def first(self) -> Array:
        """Each case's first row."""
        return _first_rows(self.numbers)

    @cached_property
    def places(self) -> Coded:
        """Each row's place in its case, from 1."""
        return _places(self.numbers)

    @cached_property
    def incomplete(self) -> Array:
        """The cases with a missing value. Dropping one row alone would change the choice set."""
        return self.any(any_missing(self.missing, len(self.table)))

    def sum(self, values: Array) -> Array:
        """Add up the rows' values within each case."""
        return np.bincount(self.numbers, values, len(self))

    def any(self, marked: Array) -> Array:
        """Mark the cases that have a marked row."""
        return np.bincount(self.numbers[marked], minlength=len(self)) > 0

    def _departs(self, column: Column, rows: slice) -> Array:
        values = np.asarray(column.codes if isinstance(column, Coded) else column)
        own, cases = values[rows], self.numbers[rows]
        usual = values[self.first[cases]]
        differs = own != usual
        if values.dtype.kind == "f" and differs.any():
            differs = ~np.isclose(own, usual, _ROUNDING, 0)
        return differs.reshape(len(own), -1).any(axis=1) & ~self.incomplete[cases]

    def varies(self, name: str) -> bool:
        """Tell whether a column differs between the rows of some complete case."""
        column = self.table.columns[name]
        return any(self._departs(column, rows).any() for rows in (slice(_FIRST_LOOK), slice(None)))

    def constant(self, name: str) -> Column:
        """Return each case's value of a column that must not vary within it."""
        column = self.table.columns[name]
        if len(column):
            fault = f"{name.strip('()')} must be constant within a case, but varies in {{cases}}."
            self.refuse(self.any(self._departs(column, slice(None))), fault)
        return column[self.first]

    def refuse(self, faulty: Array, fault: str) -> None:
        """Raise a ValueError that names the faulty cases, if there are any."""
        if faulty.any():
            raise ValueError(fault.replace("{cases}", f"case {listing(self.labels[faulty], 5)}"))


def _first_rows(numbers: Array) -> Array:
    """Find where each case appears first, given that they are numbered in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def _places(numbers: Array) -> Coded:
    places = pd.Series(numbers).groupby(numbers, sort=False).cumcount().to_numpy()
    return Coded(places, tuple(range(1, places.max(initial=-1) + 2)))


def _in_order(column: Column) -> Coded:
    """Code the alternatives that occur: in their declared order, or else sorted."""
    coded = as_coded(column)
    seen = SeenValues(0, tuple(coded.present()), coded.levels if coded.declared else None)
    levels = tuple(merge_levels([seen])[0])
    return Coded(coded.recode(levels)[0], levels)
