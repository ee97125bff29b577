"""Clean columns: whatever dtype came in, a plain array or codes with levels."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from catglm.core import Array
from catglm.data.sparse import SparseColumn

Label = Hashable


@dataclass(frozen=True, eq=False)
class Coded:
    """Labels as positions in `levels`, -1 if missing. `declared` levels come from a Categorical."""

    codes: Array
    levels: tuple[Any, ...]
    declared: bool = False
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> Coded:
        return replace(self, codes=self.codes[index])

    def present(self) -> list[Any]:
        """List the levels that occur."""
        counts = np.bincount(self.codes, minlength=len(self.levels))
        return [level for level, count in zip(self.levels, counts.tolist()) if count]

    def recode(self, targets: Sequence[Any]) -> tuple[Array, list[Any]]:
        """Return each row's position in `targets`, and the labels that occur but have none."""
        if tuple(targets) == self.levels:
            return self.codes.astype(np.intp, copy=False), []
        positions = match_labels(self.levels, targets)
        codes = positions.take(self.codes)
        unknown = self[codes < 0].present() if (positions < 0).any() else []
        return codes, unknown


Column = Array | Coded | SparseColumn


def match_labels(labels: Iterable[Any], targets: Sequence[Any]) -> Array:
    """Find each label among `targets`, by value or else by how it is written; -1 if absent."""
    by_value = {target: position for position, target in enumerate(targets)}
    labels = list(labels)
    positions = np.array([by_value.get(label, -1) for label in labels], np.intp)
    if len(absent := np.flatnonzero(positions < 0)):
        by_text = {_written(target): position for target, position in by_value.items()}
        positions[absent] = [by_text.get(_written(labels[i]), -1) for i in absent]
    return positions


def _written(label: Any) -> str:
    """Write a label as it was typed: 0.1 in single precision is still 0.1."""
    single = isinstance(label, float) and abs(label) < 1e6 and float(np.float32(label)) == label
    return str(np.float32(label) if single else label)


def sort_labels(labels: Collection[Any]) -> list[Any]:
    """Sort labels, numbers before text. Those with no order, such as enums, sort as text."""
    try:
        return sorted(labels, key=lambda label: (isinstance(label, str), label))
    except TypeError:
        return sorted(labels, key=str)


def as_coded(column: Column) -> Coded:
    """Treat each distinct value as a label."""
    if isinstance(column, Coded):
        return column
    codes, levels = pd.factorize(np.asarray(column), sort=True)
    return Coded(codes, tuple((pd.Index(levels) if levels.dtype.kind in "mM" else levels).tolist()))


def as_series(column: Column) -> Any:
    """Return the column as the user's own expression expects it."""
    if not isinstance(column, Coded):
        column = np.asarray(column)
        if column.dtype.metadata:
            return (
                pd.Series(column).dt.tz_localize("UTC").dt.tz_convert(column.dtype.metadata["zone"])
            )
        return pd.Series(column, copy=False) if column.ndim == 1 else column
    if column.declared:
        return pd.Series(pd.Categorical.from_codes(column.codes, column.levels, column.ordered))
    return pd.Series(pd.Index(column.levels, tupleize_cols=False).take(column.codes))


def concatenate(columns: Sequence[Any]) -> Column:
    """Join columns of one kind, end to end."""
    if all(isinstance(column, SparseColumn) for column in columns):
        parts = [c.matrix if c.position is None else c.matrix[:, [c.position]] for c in columns]
        return SparseColumn(sparse.vstack(parts, "csr"), None if columns[0].ndim == 2 else 0)
    if not isinstance(columns[0], Coded):
        return np.concatenate(columns)
    levels = tuple(dict.fromkeys(level for column in columns for level in column.levels))
    codes = np.concatenate([column.recode(levels)[0] for column in columns])
    return replace(columns[0], codes=codes, levels=levels)


_NUMBER_KINDS = ("floating", "mixed-integer-float", "decimal", "empty", "integer-na")


def _labels(values: Any) -> tuple[Column, Array]:
    codes, levels = pd.factorize(values)
    return Coded(
        codes.astype(np.min_scalar_type(-len(levels) - 1)), tuple(levels.tolist())
    ), codes < 0


def _instants(values: pd.Series) -> Array:
    """Return dates. Those with a time zone are held in UTC, with the zone noted on the dtype."""
    if values.dt.tz is None:
        return values.to_numpy()
    array = values.dt.tz_convert(None).to_numpy()
    return array.view(np.dtype(array.dtype, metadata={"zone": str(values.dt.tz)}))


def _clean_objects(values: pd.Series) -> tuple[Column, Array]:
    kind = "string" if isinstance(values.dtype, pd.StringDtype) else types.infer_dtype(values)
    if kind in ("string", "mixed", "mixed-integer", "bytes", "categorical", "interval"):
        return _labels(values)
    missing = values.isna().to_numpy()
    if kind in ("integer", "boolean"):
        filled = np.where(missing, 0, values.to_numpy(object))
        if not -(2**63) <= filled.min(initial=0) <= filled.max(initial=0) < 2**63:
            return _labels(values)  # Such numbers are identifiers, which floats would merge.
        return filled.astype(np.int64 if kind == "integer" else bool), missing
    if kind in _NUMBER_KINDS:
        return np.where(missing, np.nan, values.to_numpy(object)).astype(float), missing
    if kind in ("date", "datetime", "datetime64"):
        return _instants(pd.to_datetime(values)), missing
    if kind == "period":
        return pd.PeriodIndex(values).to_timestamp().to_numpy(), missing
    raise TypeError(f"values of the kind {kind!r}")


def _clean(values: Any) -> tuple[Column, Array | None]:
    dtype = values.dtype
    if dtype.kind == "u" and dtype.itemsize == 8 and values.ndim == 1:
        return _clean_objects(pd.Series(values).astype(object))
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        array = np.asarray(values)
        if dtype.kind in "mM":
            return array, np.isnat(array)
        if dtype.kind != "f":
            return array if dtype.kind == "b" else array.astype(np.int64, copy=False), None
        array = array.astype(float, copy=False)
        # The minimum is NaN if any value is, and is far cheaper than a mask.
        return array, (
            np.isnan(np.atleast_2d(array.T)).any(axis=0) if np.isnan(array.min(initial=0)) else None
        )
    if values.ndim == 2:
        return _clean(values.astype(float))
    if isinstance(dtype, pd.CategoricalDtype):
        codes = getattr(values, "array", values).codes
        return Coded(codes, tuple(dtype.categories.tolist()), True, bool(dtype.ordered)), codes < 0
    values = pd.Series(values, copy=False)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return _clean(values.array.__arrow_array__().to_pandas())
    if dtype.kind in "biuf":
        missing = values.isna().to_numpy()
        plain = {"b": bool, "f": float}.get(dtype.kind, np.int64)
        array = values.to_numpy(plain, na_value=np.nan if plain is float else plain(0))
        return array, missing | np.isnan(array)
    return _clean_objects(values)


def _holding(owner: Any, column: Column) -> Column:
    """Return the column with `owner` kept alive for as long as any view of it is.

    Copy-on-write guards shared memory from the caller's edits only while a pandas object refers
    to it.
    """
    if isinstance(column, Coded):
        return replace(column, codes=np.asarray(_holding(owner, column.codes)))
    if column.flags.owndata:
        return column
    base = SimpleNamespace(__array_interface__=column.__array_interface__, kept=(owner, column))
    return np.asarray(base).view(column.dtype)


def clean(values: Any, name: str) -> tuple[Column, Array | None]:
    """Return a column, which may share memory with `values`, and its missing rows if it has any."""
    if isinstance(values, Coded):
        return values, None
    if isinstance(values, SparseColumn):
        return values, (gaps if (gaps := values.missing()).any() else None)
    owner = values
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    elif hasattr(values, "to_pandas"):
        values = values.to_pandas()
    elif np.ma.isMaskedArray(values) and values.ndim > 1:
        values = np.ma.filled(values.astype(float), np.nan)
    elif np.ma.isMaskedArray(values) or not hasattr(values, "dtype"):
        values = np.array(values) if np.ndim(values) != 1 else pd.Series(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.asarray(values)[:, 0]
    try:
        if values.ndim not in (1, 2):
            raise TypeError(f"{values.ndim} dimensions")
        column, missing = _clean(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read as numbers or labels: {error}.") from None
    return _holding(owner, column), missing if missing is not None and missing.any() else None


@dataclass(frozen=True, eq=False)
class Table:
    """Clean columns of one length. With a `memo`, evaluated expressions are kept for reuse."""

    columns: dict[str, Column]
    n_rows: int
    memo: dict[Any, Any] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return self.n_rows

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
        """Add or replace columns."""
        return Table({**self.columns, **columns}, self.n_rows)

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
