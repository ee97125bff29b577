"""The functions and methods that are known to work on each row alone.

A saved file may call these without being trusted, so none may run, import or open anything.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
import scipy
from scipy import special

from catglm.formula.transforms import TRANSFORMS

STATEFUL = "__patsy_stateful_transform__"
MODULES: dict[str, ModuleType] = {
    "math": math,
    "numpy": np,
    "pandas": pd,
    "scipy": scipy,
    "scipy.special": special,
}
PATSY: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **TRANSFORMS,
}
KNOWN_TRANSFORMS = {
    getattr(function, STATEFUL)
    for function in (*PATSY.values(), patsy.center, patsy.standardize)
    if hasattr(function, STATEFUL)
}
_UFUNCS = [f for module in (np, special) for f in vars(module).values() if type(f) is np.ufunc]
_LARGEST_INTEGER = 2.0**62


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _kind(value: Any) -> str:
    return "i" if type(value) is int else getattr(getattr(value, "dtype", None), "kind", "")


def _without_overflow(operation: Callable[..., Any], kinds: str = "iu") -> Callable[..., Any]:
    """Keep whole numbers of these dtype kinds whole, unless the result would not fit."""

    def exact(*operands: Any) -> Any:
        whole = [_kind(value) in tuple(kinds) for value in operands]
        operands = tuple(
            value.astype(np.int64) if is_whole and type(value) is not int else value
            for value, is_whole in zip(operands, whole)
        )
        if not all(whole):
            return operation(*operands)
        rough = operation(*(value * 1.0 for value in operands))
        fits = np.all((np.abs(rough) < _LARGEST_INTEGER) & (rough == np.round(rough)))
        inverse = operation is operator.pow and np.any(operands[1] < 0)
        return operation(*operands) if fits and not inverse else rough

    return exact


# What compiled code calls for arithmetic. Booleans add as counts; numpy would take a logical or.
ARITHMETIC = {
    "_add": _without_overflow(operator.add, "biu"),
    "_sub": _without_overflow(operator.sub, "biu"),
    "_mul": _without_overflow(operator.mul),
    "_pow": _without_overflow(operator.pow),
    "_square": _without_overflow(np.square),
    # Only code from format-1 files calls these.
    "_real": lambda column: column.astype(float) if _kind(column) == "i" else column,
    "_dated": lambda column: (
        column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    ),
}

# Any of the arguments of these may be a column.
ELEMENTWISE_FUNCTIONS = {
    *ARITHMETIC.values(),
    *(f for f in _UFUNCS if not f.signature),
    *(np.where, np.select, np.clip, np.round, np.around, np.sinc, np.isclose, np.column_stack),
    *(np.array, np.asarray, np.float64, np.float32, np.int64, np.int32, pd.to_numeric),
    *(abs, round, patsy.builtins.I),
}
ELEMENTWISE_METHODS = _words(
    "abs add between clip div divide eq floordiv ge gt le lt mask mod mul multiply ne pow radd"
    " rdiv rmul round rpow rsub sub subtract truediv where"
)
# These take one column, at this position. Their other arguments are tables to look it up in.
LOOKUP_FUNCTIONS = {
    **dict.fromkeys((np.isin, np.digitize, np.interp, pd.cut, pd.Categorical, pd.to_timedelta), 0),
    **dict.fromkeys((np.polyval, np.searchsorted, np.take), 1),
}
ACCESSORS = _words("cat dt str")
LOOKUP_METHODS = _words(
    # Of a column, and of its .cat
    "array astype copy isin map replace to_numpy values as_ordered as_unordered rename_categories"
    " reorder_categories set_categories"
    # Of .dt
    " asfreq ceil date day day_name day_of_week day_of_year dayofweek dayofyear days days_in_month"
    " end_time floor hour is_leap_year is_month_end is_month_start is_quarter_end is_quarter_start"
    " is_year_end is_year_start isocalendar minute month month_name normalize quarter qyear second"
    " seconds start_time strftime to_period to_timestamp total_seconds tz_convert week weekday year"
    # Of .str
    " capitalize casefold contains count endswith extract find fullmatch get isalpha isdigit"
    " islower isnumeric isupper len lower lstrip match removeprefix removesuffix rsplit rstrip"
    " slice split startswith strip title upper zfill"
)
# Whether these work by row depends on what they are given, so they are tested.
TESTED_FUNCTIONS = {
    *(pd.to_datetime, pd.Series, pd.DataFrame, pd.DatetimeIndex, pd.concat),
    *(np.stack, np.vstack, np.hstack, np.dot, np.matmul, np.choose, np.vander, np.outer),
}
TESTED_METHODS = _words("T codes dot loc ravel reindex reshape squeeze to_frame")
# These are tested too. They call whatever they are given, even by name, so files need trust.
CALLING_METHODS = _words("apply combine pipe")
AGGREGATES = _words(
    "agg count describe histogram_bin_edges linspace max mean median min nanquantile"
    " nanpercentile percentile polyfit quantile size std sum value_counts var"
)
REDUCTIONS = _words("all any max mean median min prod std sum var")

HARMLESS_FUNCTIONS = {
    *ELEMENTWISE_FUNCTIONS,
    *LOOKUP_FUNCTIONS,
    *TESTED_FUNCTIONS,
    *(getattr(np, name) for name in REDUCTIONS),
    *(np.datetime64, np.timedelta64, np.arange, np.linspace, np.quantile, np.percentile),
    *(pd.Timestamp, pd.Timedelta),
    *(bool, float, int, str, len, list, max, min, range, sorted, sum, tuple, zip),
    *(f for f in PATSY.values() if hasattr(f, STATEFUL)),
}
HARMLESS_ATTRIBUTES = ACCESSORS | ELEMENTWISE_METHODS | LOOKUP_METHODS | TESTED_METHODS | REDUCTIONS


def is_among(function: object, table: Mapping[Any, object] | set[Any]) -> bool:
    """Look a function up in a table. A user's callable object need not be hashable."""
    return callable(function) and type(function).__hash__ is not None and function in table


def resolve(node: ast.AST, constants: Mapping[str, Any]) -> Any:
    """Return what a name, or a dotted name within a module, stands for; else None."""
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value, constants)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return constants.get(node.id) if isinstance(node, ast.Name) else None


def is_data(value: object) -> bool:
    """Tell whether a value is plain data, as opposed to a function or a working object."""
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(is_data, value))
    if isinstance(value, dict):
        return all(map(is_data, value.values()))
    arrays = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
    return isinstance(value, arrays | range) or pd.api.types.is_scalar(value)


def holds_rows(value: Any, code: ast.AST, from_rows: bool, n_rows: int) -> bool:
    """Tell whether a constant could reveal rows of a frame. `code` computed it."""
    if pd.api.types.is_scalar(value) or not is_data(value) or not getattr(value, "ndim", 1):
        return False
    words = {getattr(node, "attr", getattr(node, "id", None)) for node in ast.walk(code)}
    if (from_rows or isinstance(value, pd.DataFrame)) and AGGREGATES.isdisjoint(words):
        return True
    named_dict = isinstance(value, dict) and isinstance(code, ast.Name)
    return (from_rows or not named_dict) and len(value) >= n_rows
