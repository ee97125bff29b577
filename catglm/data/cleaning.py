"""Whatever frame or dtype came in, make plain arrays, or codes with levels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from catglm.core import Array
from catglm.data.columns import Coded, Column
from catglm.data.sparse import SparseColumn, is_sparse_series, join_series

_NUMBER_KINDS = ("floating", "mixed-integer-float", "decimal", "empty", "integer-na")
_LABEL_KINDS = ("string", "mixed", "mixed-integer", "bytes", "categorical", "interval", "period")
_MANY_COLUMNS, _SHORT = 16, 10_000
# Floats, which pandas would use beside a null, merge long identifiers.
_WHOLE_TYPES = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}


def _whole_type(arrow_type: object) -> pd.api.extensions.ExtensionDtype | None:
    return _WHOLE_TYPES.get(str(arrow_type))


def _undeclared(values: Any) -> Any:
    """Forget unordered categories, which polars and Arrow list in order of appearance."""
    if not isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.ordered:
        return values
    return values.astype(object)


def to_pandas(data: Any) -> Any:
    """Convert a polars or Arrow frame or column, or a list of records. Leave anything else."""
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return pd.DataFrame({name: _listed([row.get(name) for row in data]) for name in names})
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray):
        return data
    library = type(data).__module__.partition(".")[0]
    if library not in ("polars", "pyarrow"):
        return data.to_pandas() if hasattr(data, "to_pandas") else data
    data = data.collect() if hasattr(data, "collect") else data
    if not hasattr(data, "columns"):
        if library == "polars":
            return to_pandas(data.to_frame()).iloc[:, 0]
        return _undeclared(data.to_pandas(types_mapper=_whole_type))
    frame = data.to_pandas(types_mapper=_whole_type)
    if getattr(data.schema, "pandas_metadata", None):
        return frame
    enums = (
        {name for name, kind in data.schema.items() if "Enum" in str(kind)}
        if library == "polars"
        else ()
    )
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and name not in enums:
            frame[name] = _undeclared(frame[name])
    return frame


def _listed(values: Any) -> pd.Series:
    has_gaps = isinstance(values, list | tuple) and any(value is None for value in values)
    return pd.Series(values, dtype=object if has_gaps else None)


def _labels(values: pd.Series) -> tuple[Column, Array]:
    codes, levels = values.array.factorize()
    return Coded(
        codes.astype(np.min_scalar_type(-len(levels) - 1)), tuple(levels.tolist())
    ), codes < 0


def _instants(values: pd.Series) -> Array:
    """Return dates. Those with a time zone are held in UTC, with the zone noted on the dtype."""
    if values.dt.tz is None:
        return values.to_numpy()
    array = values.dt.tz_convert(None).to_numpy()
    return array.view(np.dtype(array.dtype, metadata={"zone": values.dt.tz}))


def _clean_objects(values: pd.Series) -> tuple[Column, Array]:
    kind = "string" if isinstance(values.dtype, pd.StringDtype) else types.infer_dtype(values)
    if kind in _LABEL_KINDS:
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
    raise TypeError(f"values of the kind {kind!r}")


def _clean(values: Any) -> tuple[Column, Array | None]:
    dtype = values.dtype
    if dtype.kind == "u" and dtype.itemsize == 8 and values.ndim == 1:
        return _clean_objects(pd.Series(values).astype(object))
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        array = values.to_numpy() if isinstance(values, pd.Series) else np.asarray(values)
        if dtype.kind in "mM":
            return array, np.isnat(array)
        if dtype.kind != "f":
            return array if dtype.kind == "b" else array.astype(np.int64, copy=False), None
        array = array.astype(float, copy=False)
        # The minimum is NaN if any value is, and is far cheaper than a mask.
        return array, (
            np.isnan(np.atleast_2d(array.T)).any(axis=0)
            if math.isnan(array.min(initial=0))
            else None
        )
    if values.ndim == 2:
        return _clean(values.astype(float))
    if isinstance(dtype, pd.CategoricalDtype):
        codes = getattr(values, "array", values).codes
        return Coded(codes, tuple(dtype.categories.tolist()), True, bool(dtype.ordered)), codes < 0
    values = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return _clean(to_pandas(values.array.__arrow_array__()))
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
    if isinstance(column, SparseColumn) or column.flags.owndata:
        return column
    base = SimpleNamespace(__array_interface__=column.__array_interface__, kept=(owner, column))
    return np.asarray(base).view(column.dtype)


def _as_array(values: Any) -> Any:
    if isinstance(values, pd.DataFrame):
        return values.to_numpy()
    if hasattr(values, "to_pandas"):
        return _as_array(to_pandas(values))
    if np.ma.isMaskedArray(values) and values.ndim > 1:
        return np.ma.filled(values.astype(float), np.nan)
    if np.ma.isMaskedArray(values) or not hasattr(values, "dtype"):
        return np.array(values) if np.ndim(values) != 1 else _listed(values)
    return values


def clean(values: Any, name: str) -> tuple[Column, Array | None]:
    """Return a column, which may share memory with `values`, and its missing rows if it has any."""
    if isinstance(values, Coded):
        return values, None
    if isinstance(values, SparseColumn):
        return values, (gaps if (gaps := values.missing()).any() else None)
    owner = values
    values = values if type(values) in (np.ndarray, pd.Series) else _as_array(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.asarray(values)[:, 0]
    try:
        if values.ndim not in (1, 2):
            raise TypeError(f"{values.ndim} dimensions")
        column, missing = _clean(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read as numbers or labels: {error}.") from None
    column = column if isinstance(owner, np.ndarray) else _holding(owner, column)
    return column, missing if missing is not None and missing.any() else None


def columns_of(frame: pd.DataFrame, positions: Mapping[str, int]) -> dict[str, Any]:
    """Take columns from a frame. Many short ones are quicker to copy at once than to look up."""
    columns: dict[str, Any] = {}
    if len(positions) > _MANY_COLUMNS and len(frame) < _SHORT:
        dtypes = frame.dtypes.tolist()
        by_dtype = defaultdict(list)
        for name, position in positions.items():
            by_dtype[dtypes[position]].append(name)
        for dtype, names in by_dtype.items():
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
                block = frame.take([positions[name] for name in names], axis=1).to_numpy()
                columns.update(zip(names, np.array(block.T, order="C")))
    return columns | {name: frame[name] for name in positions if name not in columns}


def clean_all(vectors: Mapping[str, Any]) -> tuple[dict[str, Column], dict[str, Array]]:
    """Clean vectors. Also return the missing rows of those that have any."""
    if series := {name: values for name, values in vectors.items() if is_sparse_series(values)}:
        matrix = join_series(list(series.values()))
        vectors = {**vectors, **{name: SparseColumn(matrix, i) for i, name in enumerate(series)}}
    # One look at a sparse matrix spares a look for each of its columns.
    matrices = {id(v.matrix): v.matrix for v in vectors.values() if isinstance(v, SparseColumn)}
    whole = not any(np.isnan(matrix.data).any() for matrix in matrices.values())
    columns, missing = {}, {}
    for name, values in vectors.items():
        ready = whole and isinstance(values, SparseColumn)
        columns[name], mask = (values, None) if ready else clean(values, name)
        if mask is not None:
            missing[name] = mask
    return columns, missing
