"""How a table with a row for each case holds the rows of its alternatives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from catglm import limits
from catglm.core import Array
from catglm.core.rows import block_slices
from catglm.data.columns import Coded, Column, Table, concatenate
from catglm.messages import as_list, listing
from catglm.models.choice.cases import Cases

AVAILABLE = "(available)"
CHOICE_SETS = "(choice sets)"
STAGE = "(stage)"
_CODE = "(code)"
# Packing pays once a slot for every alternative would take many cells, and most would be empty.
_MANY_CELLS = 200_000
_CELLS_TO_A_ROW = 4
# Cases share a batch if their sizes differ by less than this factor.
_SIZE_STEP = 1.3


class Menu(NamedTuple):
    """Some cases, with their alternatives in S slots.

    Attributes
    ----------
    cases : Table
        A row for each case.
    table : Table
        S n rows, one slot after another. An empty slot borrows another row of its case.
    codes : ndarray (S, n) or (S, 1)
        Each slot's position in the layout's `alternatives`.
    available : ndarray (S, n)
    """

    cases: Table
    table: Table
    codes: Array
    available: Array

    def values(self, name: str) -> Array:
        """Return a column of numbers, (S, n)."""
        return np.asarray(self.table.columns[name]).reshape(self.available.shape)


@dataclass(frozen=True)
class Layout(ABC):
    """The columns that identify a row, the alternatives, and the columns that vary in a case.

    With `by_place`, `alternatives` are the places 1, 2, ... of the rows within their case.
    """

    case: str | tuple[str, ...]
    alternative: str | None
    alternatives: tuple[Any, ...]
    varying: tuple[str, ...]
    by_place: bool = False

    # The table's column that says what each case was offered.
    key: ClassVar[str]

    @property
    def identifiers(self) -> list[str]:
        """The columns that identify a row."""
        return [*as_list(self.case), *([self.alternative] if self.alternative else [])]

    @property
    def labels(self) -> list[str]:
        """The column that names the alternatives, if their codes do not."""
        return [self.alternative] if self.by_place and self.alternative else []

    def codes(self, cases: Cases) -> Array:
        """Return each row's position in `alternatives`."""
        codes, unknown = (cases.places if self.by_place else cases.offered).recode(
            self.alternatives
        )
        if unknown:
            raise ValueError(
                f"{self.alternative or 'A case'} has alternatives that the fit never saw:"
                f" {listing(unknown)}. Only a model with no coefficient of an alternative's own can"
                " take new ones: remove the constants with '0 +', and any local terms."
            )
        return codes

    def by_case(self, cases: Cases, names: Iterable[str]) -> Table:
        """Return a row for each case."""
        names = list(dict.fromkeys(names))
        columns = {name: cases.constant(name) for name in names if name not in self.varying}
        offered = self._offered(cases, [name for name in names if name in self.varying])
        return Table(columns | offered, len(cases))

    @abstractmethod
    def _offered(self, cases: Cases, names: Sequence[str]) -> dict[str, Column]: ...

    @abstractmethod
    def columns(self, name: str) -> list[str]:
        """List the table's own columns for one variable."""

    @abstractmethod
    def menu(self, table: Table, names: Iterable[str], slots: Array) -> Menu:
        """Lay out variables by slot. `slots` lists the codes, if every case has the same slots."""

    @abstractmethod
    def n_slots(self, table: Table) -> Array:
        """Count each case's slots."""

    @abstractmethod
    def batches(self, table: Table, width: int) -> Sequence[slice | Array]:
        """Cut into cases of about one size, for work that holds `width` numbers a slot."""


def size_classes(sizes: Array) -> Array:
    """Number the sizes, alike if they are near enough to be padded to one."""
    return (np.log(sizes) / np.log(_SIZE_STEP)).astype(int)


class WideLayout(Layout):
    """Every alternative has a slot, and a column `name[alternative]` for each varying variable."""

    key = AVAILABLE

    def columns(self, name: str) -> list[str]:
        if name not in self.varying:
            return [name]
        return [f"{name}[{label}]" for label in self.alternatives]

    def _offered(self, cases: Cases, names: Sequence[str]) -> dict[str, Column]:
        if len(self.alternatives) * len(cases) * (len(names) + 1) > limits.DESIGN_CELLS / 4:
            raise ValueError(
                f"{len(cases):,} cases by {len(self.alternatives):,} alternatives are too many for"
                " a model in which each alternative has a place of its own. Use '0 +', the"
                " logistic cdf and attributes alone."
            )
        rows = np.full((len(self.alternatives), len(cases)), -1)
        rows[self.codes(cases), cases.numbers] = np.arange(len(cases.table))
        available = rows >= 0
        rows = np.where(available, rows, cases.first)
        columns: dict[str, Column] = {AVAILABLE: available.T}
        for name in names:
            column = cases.table.columns[name]
            columns |= {key: column[own] for key, own in zip(self.columns(name), rows)}
        return columns

    def menu(self, table: Table, names: Iterable[str], slots: Array) -> Menu:
        columns = {}
        for name in names:
            if name in self.varying:
                keys = self.columns(name)
                columns[name] = concatenate([table.columns[keys[slot]] for slot in slots])
            else:
                columns[name] = table.columns[name][np.tile(np.arange(len(table)), len(slots))]
        available = np.asarray(table.columns[AVAILABLE]).T[slots]
        return Menu(table, Table(columns, available.size), slots[:, None], available)

    def n_slots(self, table: Table) -> Array:
        return np.full(len(table), len(self.alternatives))

    def batches(self, table: Table, width: int) -> Sequence[slice | Array]:
        return block_slices(len(table), width * len(self.alternatives))


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceSets(Coded):
    """A column whose code c stands for the rows ``bounds[c]:bounds[c + 1]`` of a long table."""

    rows: Table
    bounds: Array

    @property
    def sizes(self) -> Array:
        """The number of alternatives in each set."""
        return self.bounds[self.codes + 1] - self.bounds[self.codes]


class PackedLayout(Layout):
    """A case has a slot for each of its own rows, so that the work follows the number of rows."""

    key = CHOICE_SETS

    @staticmethod
    def sets(table: Table) -> ChoiceSets:
        """Return the column that holds the cases' rows."""
        sets = table.columns[CHOICE_SETS]
        assert isinstance(sets, ChoiceSets)
        return sets

    def columns(self, name: str) -> list[str]:
        return [] if name in self.varying else [name]

    def _offered(self, cases: Cases, names: Sequence[str]) -> dict[str, Column]:
        columns = {_CODE: self.codes(cases)} | {name: cases.table.columns[name] for name in names}
        rows = Table(columns, len(cases.table)).take(np.argsort(cases.numbers, kind="stable"))
        bounds = np.append(0, np.cumsum(np.bincount(cases.numbers)))
        return {CHOICE_SETS: ChoiceSets(np.arange(len(cases)), (), rows=rows, bounds=bounds)}

    def menu(self, table: Table, names: Iterable[str], slots: Array) -> Menu:
        sets = self.sets(table)
        places = np.arange(sets.sizes.max(initial=2))[:, None]
        available = places < sets.sizes
        rows = sets.bounds[sets.codes] + places * available
        cases = np.tile(np.arange(len(table)), len(places))
        columns = {
            name: sets.rows.columns[name][rows.ravel()]
            if name in self.varying
            else table.columns[name][cases]
            for name in names
        }
        codes = np.asarray(sets.rows.columns[_CODE])[rows]
        return Menu(table, Table(columns, rows.size), codes, available)

    def n_slots(self, table: Table) -> Array:
        return self.sets(table).sizes

    def batches(self, table: Table, width: int) -> Sequence[slice | Array]:
        sizes = self.n_slots(table)
        if not len(sizes):
            return [slice(0)]
        classes = size_classes(sizes)
        alike = (np.flatnonzero(classes == value) for value in np.unique(classes))
        return [
            cases[part]
            for cases in alike
            for part in block_slices(len(cases), width * sizes[cases].max())
            if part.stop > part.start
        ]


def lay_out(layout: Layout, cases: Cases, may_pack: bool) -> Layout:
    """Pack the rows if the model allows it and most cases lack most alternatives."""
    count = len(layout.alternatives)
    cells = count * len(cases)
    sparse = cells > max(_MANY_CELLS, _CELLS_TO_A_ROW * len(cases.table))
    if not (may_pack and (sparse or count > limits.CATEGORIES_QUADRATIC)):
        return WideLayout(**vars(layout))
    packed = PackedLayout(**vars(layout))
    if count <= limits.CATEGORIES_QUADRATIC:
        return packed
    packed = replace(packed, alternatives=cases.places.levels, by_place=True)
    return replace(packed, varying=tuple(dict.fromkeys([*packed.varying, *packed.labels])))
