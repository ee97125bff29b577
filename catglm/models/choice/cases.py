"""Long choice data, with a row for each case and alternative, turned into a row for each case."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table, as_coded, concatenate
from catglm.formula.gathering import any_missing
from catglm.messages import listing

AVAILABLE = "(available)"


class Cases(NamedTuple):
    """Where each case's rows lie in a long table.

    Attributes
    ----------
    rows : ndarray (J, n)
        The row of each alternative. One that is not available borrows another row of its case.
    incomplete : ndarray (n,)
        Cases with a missing value. Dropping one row alone would change the choice set.
    """

    labels: pd.Index
    rows: Array
    available: Array
    incomplete: Array

    def take(self, index: Array) -> Cases:
        """Select cases by position."""
        return Cases(
            self.labels[index],
            self.rows[:, index],
            self.available[:, index],
            self.incomplete[index],
        )

    def varies(self, column: Column) -> Array:
        """Mark the cases within which the column is not constant."""
        values = (column.codes if isinstance(column, Coded) else column)[self.rows]
        with np.errstate(invalid="ignore"):
            # A case's value that was computed row by row can differ by rounding.
            same = (
                np.isclose(values, values[0], 1e-13, 0)
                if values.dtype.kind == "f"
                else values == values[0]
            )
        differs = ~same.all(axis=0)
        return np.asarray(differs.any(axis=1) if differs.ndim > 1 else differs)

    def refuse(self, faulty: Array, fault: str) -> None:
        """Raise a ValueError that names the faulty cases, if there are any."""
        if faulty.any():
            raise ValueError(fault.format(cases=f"case {listing(self.labels[faulty], 5)}"))


def find_cases(
    table: Table,
    missing: Mapping[str, Array],
    case: str,
    alternative: str,
    alternatives: tuple[Any, ...],
) -> Cases:
    """Group the rows, in any order, by case and alternative."""
    if not alternatives:
        raise ValueError("No rows are left to fit: the data are empty.")
    for name in (case, alternative):
        if name in missing:
            raise ValueError(
                f"{name} is missing in {missing[name].sum():,} rows. Every row needs its case and"
                " alternative."
            )
    identifiers = table.columns[case]
    numbers, labels = pd.factorize(
        identifiers.codes if isinstance(identifiers, Coded) else identifiers
    )
    if isinstance(identifiers, Coded):
        labels = pd.Index(identifiers.levels, tupleize_cols=False).take(labels)
    codes, unknown = as_coded(table.columns[alternative]).recode(alternatives)
    if unknown:
        raise ValueError(
            f"{alternative} has alternatives that the fit never saw: {listing(unknown)}."
        )
    shape = (len(alternatives), len(labels))
    counts = np.bincount(codes * shape[1] + numbers, minlength=shape[0] * shape[1]).reshape(shape)
    rows = np.full(shape, -1)
    rows[codes, numbers] = np.arange(len(table))
    incomplete = np.bincount(numbers, any_missing(missing, len(table)), shape[1]) > 0
    cases = Cases(
        pd.Index(labels, name=case),
        np.where(rows < 0, rows.max(axis=0), rows),
        rows >= 0,
        incomplete,
    )
    cases.refuse(
        counts.max(axis=0) > 1,
        "An alternative is repeated in {cases}. Each case needs one row for each available"
        " alternative.",
    )
    return cases


def chosen(column: Column, name: str, cases: Cases) -> Array:
    """Return the position of each case's chosen alternative, given the marks on `cases.rows`."""
    coded = as_coded(column)
    meanings = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}
    flags = np.array([meanings.get(str(level).strip().lower(), -1) for level in coded.levels], int)[
        coded.codes
    ]
    if (flags < 0).any():
        raise ValueError(
            f"{name} must mark the chosen row by 1, True or 'yes', and the others by 0, False or "
            f"'no'. It holds {listing(coded.present(), 5)}."
        )
    flags = flags.reshape(cases.rows.shape) * cases.available
    cases.refuse(
        flags.sum(axis=0) == 0, "No alternative is chosen in {cases}. Mark one, or drop the case."
    )
    cases.refuse(
        flags.sum(axis=0) > 1, "More than one alternative is chosen in {cases}. Mark just one."
    )
    return flags.argmax(axis=0)


@dataclass(frozen=True)
class ChoiceLayout:
    """A wide table has a column `name[alternative]` for each variable in `varying`."""

    case: str
    alternative: str
    alternatives: tuple[Any, ...]
    varying: tuple[str, ...]

    def wide_names(self, name: str) -> list[str]:
        """List the wide table's columns for one variable."""
        return (
            [f"{name}[{label}]" for label in self.alternatives] if name in self.varying else [name]
        )

    def widen(self, table: Table, cases: Cases, names: Iterable[str]) -> Table:
        """Return a row for each case."""
        columns: dict[str, Column] = {AVAILABLE: cases.available.T}
        for name in names:
            column = table.columns[name]
            if name not in self.varying:
                cases.refuse(
                    cases.varies(column) & ~cases.incomplete,
                    name.strip("()").replace("{", "{{").replace("}", "}}")
                    + " must be constant within a case, but varies in {cases}.",
                )
            columns |= {key: column[rows] for key, rows in zip(self.wide_names(name), cases.rows)}
        return Table(columns, len(cases.labels))

    def lengthen(self, table: Table, names: Iterable[str]) -> Table:
        """Return J rows for each case, one alternative after another."""
        count = len(self.alternatives)
        columns = {}
        for name in names:
            parts = [table.columns[key] for key in self.wide_names(name)]
            columns[name] = concatenate(parts * (count // len(parts)))
        return Table(columns, count * len(table))
