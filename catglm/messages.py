"""Warning classes, and the checks and wording that errors share."""

from __future__ import annotations

import difflib
import importlib
import os
import sys
import warnings
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import Any, NamedTuple

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class SeparationWarning(UserWarning):
    """The likelihood has no maximum: some estimates run off to infinity."""


class AliasingWarning(UserWarning):
    """Columns that other columns determine were dropped."""


class BoundaryWarning(UserWarning):
    """The maximum lies where two cumulative curves touch."""


class CrossingWarning(UserWarning):
    """Cumulative curves cross at some new rows, which get NaN."""


class DataWarning(UserWarning):
    """The data or the formula may not say what was meant."""


class ApproximationWarning(UserWarning):
    """The integral over the random effects is approximated too roughly for these data."""


class EstimabilityWarning(UserWarning):
    """The fitted data say nothing about some rows, which get NaN."""


class FitError(ValueError):
    """A model cannot be fitted to its rows. Searches and tests catch this, and nothing wider."""


class Finding(NamedTuple):
    """A note for the summary. With a `category`, it is a warning too."""

    text: str
    category: type[Warning] | None = None


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line of the call stack that is outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listing(values: Iterable[Any], limit: int = 12) -> str:
    """Quote the first few values, and count the rest."""
    items = list(values)
    shown = ", ".join(repr(v.item() if hasattr(v, "item") else v) for v in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def suggestion(value: Any, valid: Iterable[Any]) -> str:
    """Name the valid value nearest to a wrong one, if any is near."""
    by_text = {str(name).casefold(): name for name in valid}
    close = difflib.get_close_matches(str(value).casefold(), by_text, n=1)
    return f" Did you mean {by_text[close[0]]!r}?" if close else ""


def check_choice(what: str, value: Any, valid: Collection[Any]) -> None:
    """Raise a ValueError that lists the valid values, unless `value` is one of them."""
    if getattr(value, "ndim", None) not in (None, 0):
        raise ValueError(f"{what} takes one value, not a vector. Choose from {listing(valid)}.")
    if value not in list(valid):
        raise ValueError(
            f"Unknown {what} {value!r}.{suggestion(value, valid)} Choose from {listing(valid, 20)}."
        )


def check_count(name: str, value: Any, least: int) -> None:
    """Raise a ValueError unless `value` is a whole number of at least `least`."""
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def as_list(values: Any) -> list[Any]:
    """Accept one value where several may be given."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if several else [values]


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}. From the catglm project folder, run: "
            f'pip install ".[{extra}]"'
        ) from error
