"""Clean columns, which are plain arrays or codes with levels, and tables of them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.data.sparse import SparseColumn
from catglm.messages import listing

Label = Hashable
_KEPT = "\x1f"
# Labels this close, for their size, are one number with a rounding error.
_ROUNDING = 1e-9
_ROUNDED_ZERO = 1e-13


@dataclass(frozen=True, eq=False)
class Coded:
    """Labels as positions in `levels`, -1 if missing. `declared` levels come from a Categorical."""

    codes: Array
    levels: tuple[Label, ...]
    declared: bool = False
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: slice | Array) -> Coded:
        return replace(self, codes=self.codes[index])

    def present(self) -> list[Label]:
        """List the levels that occur."""
        counts = np.bincount(self.codes, minlength=len(self.levels))
        return [level for level, count in zip(self.levels, counts.tolist()) if count]

    def compact(self) -> Coded:
        """Return the same labels, without the levels that do not occur."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return replace(self, codes=codes, levels=tuple(self.levels[i] for i in used))

    def recode(self, targets: Sequence[Label]) -> tuple[Array, list[Label]]:
        """Return each row's position in `targets`, and the labels that occur but have none."""
        if targets is self.levels or tuple(targets) == self.levels:
            return self.codes.astype(np.intp, copy=False), []
        positions = match_labels(self.levels, targets)
        codes = positions.take(self.codes)
        unknown = self[codes < 0].present() if (positions < 0).any() else []
        return codes, unknown


Column = Array | Coded | SparseColumn


def match_labels(labels: Iterable[Label], targets: Sequence[Label]) -> Array:
    """Find each label among `targets`, by value or else by how it is written; -1 if absent."""
    by_value = {target: position for position, target in enumerate(targets)}
    labels = list(labels)
    positions = np.array([by_value.get(label, -1) for label in labels], np.intp)
    if len(absent := np.flatnonzero(positions < 0)):
        by_text = {written(target): position for target, position in by_value.items()}
        positions[absent] = [by_text.get(written(labels[i]), -1) for i in absent]
    if rounded := [i for i in absent if positions[i] < 0 and isinstance(labels[i], float)]:
        positions[rounded] = _match_rounded(np.array([labels[i] for i in rounded]), targets)
    return positions


def _match_rounded(values: Array, targets: Sequence[Label]) -> Array:
    """Find the target that each number is, but for a rounding error; -1 if there is none."""
    numbers = sorted((t, i) for i, t in enumerate(targets) if isinstance(t, int | float))
    if not numbers:
        return np.full(len(values), -1)
    known, positions = np.array([t for t, _ in numbers], float), np.array([i for _, i in numbers])
    nearest = np.searchsorted(known[:-1] / 2 + known[1:] / 2, values)
    gaps = np.diff(known, prepend=-np.inf, append=np.inf)
    room = np.minimum(gaps[:-1], gaps[1:])[nearest]
    miss = np.abs(values - known[nearest])
    allowed = _ROUNDING * np.abs(values) + _ROUNDED_ZERO * np.abs(known).max()
    whole = (values % 1 == 0) & (known[nearest] % 1 == 0)
    return np.where((miss <= allowed) & (miss < 1e-3 * room) & ~whole, positions[nearest], -1)


def written(label: Label) -> str:
    """Write a label as it was typed: 0.1 in single precision is still 0.1."""
    if isinstance(label, float) and abs(label) < 1e6 and float(np.float32(label)) == label:
        return str(np.float32(label))
    return str(label)


def sort_labels(labels: Collection[Any]) -> list[Label]:
    """Sort labels, numbers before text. Those with no order, such as enums, sort as text."""
    try:
        texts = [label for label in labels if isinstance(label, str)]
        return sorted(label for label in labels if not isinstance(label, str)) + sorted(texts)
    except TypeError:
        return sorted(labels, key=str)


def as_coded(column: Column) -> Coded:
    """Treat each distinct value as a label."""
    if isinstance(column, Coded):
        return column
    column = np.asarray(column)
    if column.dtype == np.int64 and len(column) and 0 <= column.min() <= column.max() < len(column):
        occurs = np.bincount(column) > 0  # Counting is quicker than hashing.
        return Coded((occurs.cumsum() - 1).take(column), tuple(occurs.nonzero()[0].tolist()))
    codes, levels = pd.factorize(column, sort=True)
    return Coded(codes, tuple((pd.Index(levels) if levels.dtype.kind in "mM" else levels).tolist()))


def as_series(column: Column, index: pd.Index | None = None) -> Any:
    """Return the column as the user's own expression expects it."""
    if isinstance(column, Coded):
        if column.declared:
            labels = pd.Categorical.from_codes(column.codes, column.levels, column.ordered)
            return pd.Series(labels, index)
        return pd.Series(pd.Index(column.levels, tupleize_cols=False).take(column.codes), index)
    values = np.asarray(column)
    if values.dtype.metadata:
        utc = pd.Series(values, index).dt.tz_localize("UTC")
        return utc.dt.tz_convert(values.dtype.metadata["zone"])
    # A copy, so that no function can alter the sample.
    return pd.Series(values, index, copy=True) if values.ndim == 1 else values.copy()


def concatenate(columns: Sequence[Any]) -> Column:
    """Join columns of one kind, end to end."""
    if all(isinstance(column, SparseColumn) for column in columns):
        parts = [c.matrix if c.position is None else c.matrix[:, [c.position]] for c in columns]
        return SparseColumn(sparse.vstack(parts, "csr"), None if columns[0].ndim == 2 else 0)
    if not isinstance(columns[0], Coded):
        joined = np.concatenate(columns)
        zone = columns[0].dtype.metadata
        return joined.view(np.dtype(joined.dtype.str, metadata=dict(zone))) if zone else joined
    levels = tuple(dict.fromkeys(level for column in columns for level in column.levels))
    codes = np.concatenate([column.recode(levels)[0] for column in columns])
    return replace(columns[0], codes=codes, levels=levels)


def conform(column: Column, prototype: Column, name: str) -> Column:
    """Give a column the type that it had in the fit, wherever that loses nothing."""
    if isinstance(prototype, Coded):
        return _conform_labels(column, prototype, name)
    if isinstance(column, Coded) or column.dtype.kind + prototype.dtype.kind in ("ff", "ii", "bb"):
        return column
    column = np.asarray(column)
    if column.dtype.kind == prototype.dtype.kind == "M":
        zone = prototype.dtype.metadata
        if bool(zone) != bool(column.dtype.metadata):
            raise ValueError(
                f"{name} had {'a' if zone else 'no'} time zone in the fit, unlike here. Use"
                " .dt.tz_localize() to match it."
            )
        return column.view(np.dtype(column.dtype.str, metadata=dict(zone))) if zone else column
    if {column.dtype.kind, prototype.dtype.kind} <= set("bif"):
        with np.errstate(invalid="ignore"):
            cast = column.astype(prototype.dtype)
        return cast if np.array_equal(cast, column) else column
    return column


def _conform_labels(column: Column, prototype: Coded, name: str) -> Column:
    if prototype.declared:
        codes, unknown = as_coded(column).recode(prototype.levels)
        if not unknown:
            return replace(prototype, codes=codes)
        if prototype.ordered:
            raise ValueError(
                f"{name} has the labels {listing(unknown)}, which have no place in its order in the"
                f" fit: {listing(prototype.levels)}."
            )
    return replace(column, declared=False, ordered=False) if isinstance(column, Coded) else column


def kept_name(identity: str, variables: Sequence[str]) -> str:
    """Name a table's column that was computed from `variables`, and is void once they change."""
    return _KEPT.join(["", identity, *variables])


@dataclass(frozen=True, eq=False)
class Table:
    """Clean columns of one length. A fit's table also keeps its computed terms; see `kept_name`."""

    columns: dict[str, Column]
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __sizeof__(self) -> int:
        # Dask goes by this when it decides what to spill, and what to move between workers.
        arrays = (c.codes if isinstance(c, Coded) else c for c in self.columns.values())
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def take(self, index: slice | Array) -> Table:
        """Select rows by slice or position."""
        n_rows = len(range(self.n_rows)[index]) if isinstance(index, slice) else len(index)
        matrices: dict[int, sparse.csr_array] = {}

        def taken(column: Column) -> Column:
            if not isinstance(column, SparseColumn):
                return column[index]
            if id(column.matrix) not in matrices:
                matrices[id(column.matrix)] = column.matrix[index]
            return SparseColumn(matrices[id(column.matrix)], column.position)

        return Table({name: taken(column) for name, column in self.columns.items()}, n_rows)

    def assign(self, columns: Mapping[str, Column]) -> Table:
        """Add or replace columns. Values that were computed from a replaced one are dropped."""
        fresh = {
            name: column
            for name, column in self.columns.items()
            if name[:1] != _KEPT or columns.keys().isdisjoint(name.split(_KEPT)[2:])
        }
        return Table({**fresh, **columns}, self.n_rows)

    def select(self, names: Iterable[str]) -> Table:
        """Select columns."""
        return Table({name: self.columns[name] for name in names}, self.n_rows)

    @staticmethod
    def concatenate(tables: Sequence[Table]) -> Table:
        """Join tables that have the same columns, end to end."""
        columns = {
            n: concatenate([table.columns[n] for table in tables]) for n in tables[0].columns
        }
        return Table(columns, sum(map(len, tables)))

    def group_numbers(self, names: Iterable[str]) -> Array:
        """Number the distinct combinations of these columns, in order of appearance."""
        groups = np.zeros(self.n_rows, np.intp)
        for name in names:
            column = self.columns[name]
            values = column.codes if isinstance(column, Coded) else np.asarray(column)
            for part in np.atleast_2d(values.T):
                codes, levels = pd.factorize(part)
                groups = pd.factorize(groups * len(levels) + codes)[0]
        return groups


def is_vector(value: Any) -> bool:
    """Tell whether a value could hold one entry for each row."""
    if isinstance(value, str | bytes | Mapping | set | type):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def is_names(value: object) -> bool:
    """Tell whether a value is a list of column names."""
    if not isinstance(value, list | tuple | pd.Index):
        return False
    return len(value) > 0 and all(isinstance(name, str) for name in value)
