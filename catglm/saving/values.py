"""Values as plain data: None, booleans, numbers, text, bytes, lists, and dicts with a type tag."""

from __future__ import annotations

import datetime
import decimal
import importlib
import sys
from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from catglm.formula.scope import PROVIDED

State = dict[str, Any]
_STATEFUL = "__patsy_stateful_transform__"


def _imported(module: str, name: str) -> Any:
    return reduce(getattr, name.split("."), importlib.import_module(module))


class LateFunction:
    """A user's function, imported when it is first called, so that a fit opens without it."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Call the function."""
        return _imported(self.module, self.name)(*arguments, **options)


def _reference(value: Any) -> dict[str, Any]:
    """Name a module, function or class, in words that do not depend on this package's layout."""
    for name, provided in PROVIDED.items():
        if value is provided:
            return {"type": "provided", "name": name}
        if value is getattr(provided, _STATEFUL, None):
            return {"type": "transform", "name": name}
    if isinstance(value, ModuleType):
        return {"type": "module", "name": value.__name__}
    if isinstance(value, LateFunction):
        return {"type": "function", "module": value.module, "name": value.name}
    if (kind := getattr(value, _STATEFUL, None)) is not None:
        value = kind
    name = getattr(value, "__qualname__", getattr(value, "__name__", ""))
    for module in (getattr(value, "__module__", None), "numpy", "scipy.special"):
        if (
            name
            and reduce(
                lambda owner, part: getattr(owner, part, None),
                name.split("."),
                sys.modules.get(module or ""),
            )
            is value
        ):
            return {
                "type": "class" if isinstance(value, type) else "function",
                "module": module,
                "name": name,
            }
    raise ValueError(
        f"The fit cannot be saved, because it uses {value!r}, which a new process could not find. "
        "Define a function with def at the top level of a module, or compute the column first."
    )


def _index(index: pd.Index) -> dict[str, Any]:
    names = to_plain(list(index.names))
    if isinstance(index, pd.RangeIndex):
        return {
            "type": "index",
            "levels": [to_plain(range(index.start, index.stop, index.step))],
            "names": names,
        }
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    return {
        "type": "index",
        "levels": [
            to_plain(
                level.to_numpy()
                if isinstance(level.dtype, np.dtype)
                else level.to_numpy(object, na_value=None)
            )
            for level in levels
        ],
        "names": names,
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
        case np.ndarray() if value.dtype.kind in "OT":
            return {"type": "objects", "items": to_plain(value.tolist())}
        case np.ndarray():
            # Extended precision has a different layout on each kind of processor.
            array = value.astype(float) if value.dtype == np.longdouble else value
            return {
                "type": "array",
                "dtype": array.dtype.str,
                "shape": list(array.shape),
                "bytes": array.tobytes(),
                "metadata": dict(array.dtype.metadata or {}),
            }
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
                "zone": value.tzinfo and str(value.tzinfo),
            }
        case datetime.date():
            return {"type": "date", "text": str(value)}
        case datetime.timedelta():
            return {"type": "timedelta", "text": str(value)}
        case decimal.Decimal():
            return {"type": "decimal", "text": str(value)}
    return _reference(value)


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
    "array": lambda p: (
        np.frombuffer(
            p["bytes"],
            np.dtype(p["dtype"], metadata=p["metadata"]) if p["metadata"] else p["dtype"],
        )
        .reshape(p["shape"])
        .copy()
    ),
    "scalar": lambda p: from_plain(p["array"])[()],
    "index": _read_index,
    "series": lambda p: pd.Series(from_plain(p["values"]), _read_index(p["index"])),
    "frame": _read_frame,
    "interval": lambda p: pd.Interval(*from_plain(p["items"])),
    "period": lambda p: pd.Period(*p["items"]),
    "timestamp": lambda p: (
        pd.Timestamp(p["text"]).tz_convert(p["zone"]) if p["zone"] else pd.Timestamp(p["text"])
    ),
    "date": lambda p: datetime.date.fromisoformat(p["text"]),
    "timedelta": lambda p: pd.Timedelta(p["text"]),
    "decimal": lambda p: decimal.Decimal(p["text"]),
    "provided": lambda p: PROVIDED[p["name"]],
    "transform": lambda p: getattr(PROVIDED[p["name"]], _STATEFUL),
    "module": lambda p: importlib.import_module(p["name"]),
    "class": lambda p: _imported(p["module"], p["name"]),
    "function": lambda p: LateFunction(p["module"], p["name"]),
}


def from_plain(plain: Any) -> Any:
    """Decode what `to_plain` gave."""
    if isinstance(plain, list):
        return [from_plain(item) for item in plain]
    return _READERS[plain["type"]](plain) if isinstance(plain, dict) else plain


def pick(source: Any, keys: str) -> State:
    """Return the attributes with these names."""
    return {key: getattr(source, key) for key in keys.split()}
