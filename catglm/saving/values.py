"""Values as plain data: None, booleans, numbers, text, bytes, lists, and dicts with a type tag."""

from __future__ import annotations

import datetime
import decimal
import fractions
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from catglm.saving.references import TYPES, Reference
from catglm.saving.zones import in_zone, zone_name

State = dict[str, Any]
# Values whose text is enough to rebuild them.
_FROM_TEXT: dict[str, tuple[type, Callable[[str], object]]] = {
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "fraction": (fractions.Fraction, fractions.Fraction),
    "complex": (complex, complex),
    "uuid": (uuid.UUID, uuid.UUID),
}
_ARRAY_KINDS = "biufcmMSU"


def _label(label: object) -> Any:
    """Encode a row's label. It only marks the row, so one of an unknown class becomes its text."""
    try:
        plain = to_plain(label)
    except ValueError:
        return str(label)
    return str(label) if isinstance(plain, dict) and plain["type"] in TYPES else plain


def _index_level(level: pd.Index) -> Any:
    if isinstance(level, pd.RangeIndex):
        return to_plain(range(level.start, level.stop, level.step))
    if isinstance(level, pd.CategoricalIndex):
        parts = {"codes": to_plain(level.codes), "categories": _index(level.categories)}
        return {"type": "categorical", "ordered": bool(level.ordered), **parts}
    if isinstance(level, pd.DatetimeIndex) and level.tz is not None:
        instants = to_plain(level.tz_convert(None).to_numpy())
        return {"type": "instants", "utc": instants, "zone": zone_name(level.tz)}
    if isinstance(level.dtype, np.dtype) and level.dtype.kind != "O":
        return to_plain(level.to_numpy())
    return {"type": "objects", "items": list(map(_label, level.to_numpy(object, na_value=None)))}


def _index(index: pd.Index) -> State:
    levels = [_index_level(index.get_level_values(i)) for i in range(index.nlevels)]
    return {"type": "index", "levels": levels, "names": list(map(_label, index.names))}


def _array(array: np.ndarray) -> State:
    if array.dtype.kind not in _ARRAY_KINDS:
        return {"type": "objects", "items": to_plain(array.tolist())}
    # Extended precision has a different layout on each kind of processor.
    array = array.astype(float) if array.dtype == np.longdouble else array
    zone = array.dtype.metadata.get("zone") if array.dtype.metadata else None
    return {
        "type": "array",
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "bytes": array.tobytes(),
        "metadata": {} if zone is None else {"zone": zone_name(zone)},
    }


def to_plain(value: Any) -> Any:
    """Encode a value, or raise a ValueError that says why it cannot be saved."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"type": "scalar", "array": to_plain(np.array(value))}
    if isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if value is pd.NA or value is pd.NaT:
        return None
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    match value:
        case list():
            return [to_plain(item) for item in value]
        case tuple() | set() | frozenset():
            return {
                "type": "tuple" if isinstance(value, tuple) else "set",
                "items": to_plain(list(value)),
            }
        case dict():
            return {"type": "dict", "items": [to_plain(list(item)) for item in value.items()]}
        case range():
            return {"type": "range", "items": [value.start, value.stop, value.step]}
        case np.ndarray():
            return _array(value)
        case pd.api.extensions.ExtensionArray():
            return _array(np.asarray(value))
        case pd.Index():
            return _index(value)
        case pd.Series():
            return {
                "type": "series",
                "values": to_plain(value.to_numpy()),
                "index": _index(value.index),
            }
        case pd.DataFrame():
            return {
                "type": "frame",
                "columns": to_plain({name: column.to_numpy() for name, column in value.items()}),
                "index": _index(value.index),
                "attrs": to_plain(value.attrs),
            }
        case pd.Interval():
            return {"type": "interval", "items": to_plain([value.left, value.right, value.closed])}
        case pd.Period():
            return {"type": "period", "items": [str(value), value.freqstr]}
        case datetime.datetime():
            return {
                "type": "timestamp",
                "text": value.isoformat(),
                "zone": value.tzinfo and zone_name(value.tzinfo),
            }
    for tag, (kind, _) in _FROM_TEXT.items():
        if isinstance(value, kind):
            return {"type": tag, "text": str(value)}
    return vars(value if isinstance(value, Reference) else Reference.to(value)).copy()


def _read_array(plain: State) -> np.ndarray:
    dtype = np.dtype(plain["dtype"])
    if dtype.kind not in _ARRAY_KINDS:
        raise TypeError(f"an array of {dtype}")
    if plain["metadata"]:
        dtype = np.dtype(dtype.str, metadata={"zone": zone_name(plain["metadata"]["zone"])})
    return np.frombuffer(plain["bytes"], dtype).reshape(plain["shape"]).copy()


def _read_index(plain: dict[str, Any]) -> pd.Index:
    levels = from_plain(plain["levels"])
    names = from_plain(plain["names"])
    return (
        pd.MultiIndex.from_arrays(levels, names=names)
        if len(levels) > 1
        else pd.Index(levels[0], name=names[0], tupleize_cols=False)
    )


def _read_frame(plain: State) -> pd.DataFrame:
    frame = pd.DataFrame(from_plain(plain["columns"]), _read_index(plain["index"]))
    frame.attrs = from_plain(plain.get("attrs")) or {}
    return frame


_READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "tuple": lambda p: tuple(from_plain(p["items"])),
    "set": lambda p: set(from_plain(p["items"])),
    "dict": lambda p: dict(from_plain(p["items"])),
    "range": lambda p: range(*p["items"]),
    "objects": lambda p: np.fromiter(from_plain(p["items"]), object),
    "array": _read_array,
    "scalar": lambda p: from_plain(p["array"])[()],
    "index": _read_index,
    "series": lambda p: pd.Series(from_plain(p["values"]), _read_index(p["index"])),
    "frame": _read_frame,
    "interval": lambda p: pd.Interval(*from_plain(p["items"])),
    "period": lambda p: pd.Period(*p["items"]),
    "timestamp": lambda p: (
        in_zone(pd.Timestamp(p["text"]), p["zone"]) if p["zone"] else pd.Timestamp(p["text"])
    ),
    "instants": lambda p: in_zone(pd.DatetimeIndex(from_plain(p["utc"]), tz="UTC"), p["zone"]),
    "categorical": lambda p: pd.Categorical.from_codes(
        from_plain(p["codes"]), _read_index(p["categories"]), p["ordered"]
    ),
    **dict.fromkeys(_FROM_TEXT, lambda p: _FROM_TEXT[p["type"]][1](p["text"])),
    **dict.fromkeys(TYPES, lambda p: Reference(**p)),
}


def from_plain(plain: Any) -> Any:
    """Decode what `to_plain` gave. Nothing is imported: code is left as a `Reference`."""
    if isinstance(plain, list):
        return [from_plain(item) for item in plain]
    return _READERS[plain["type"]](plain) if isinstance(plain, dict) else plain


def pick(source: Any, keys: str) -> State:
    """Return the attributes with these names."""
    return {key: getattr(source, key) for key in keys.split()}
