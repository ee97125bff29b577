"""The levels of a column, merged over the parts of the data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.columns import Column, Label, as_coded, match_labels, sort_labels, written

# Gaps that only rounding makes: beside the numbers' size, and beside the range of all the levels.
_RELATIVE_GAP, _GAP_IN_RANGE = 1e-11, 1e-7
_SINGLE_PRECISION = 1e-7
_ROUNDED_ZERO, _CLEAR_OF_ZERO = 1e-13, 1e-7


class SeenValues(NamedTuple):
    """What one table shows of a factor: its width if numeric, else the levels."""

    width: int = 0
    present: tuple[Label, ...] = ()
    declared: tuple[Label, ...] | None = None
    weights: Array | None = None  # Of each level that is present.

    @classmethod
    def of(cls, column: Column, weights: Array | None = None) -> SeenValues:
        """Note the labels of a column."""
        coded = as_coded(column)
        totals = np.bincount(coded.codes, weights, len(coded.levels))
        present = tuple(itertools.compress(coded.levels, totals.tolist()))
        return cls(0, present, coded.levels if coded.declared else None, totals[totals > 0])


def _rounding_errors(labels: Collection[Label]) -> set[Label]:
    """Find the numbers that are another label but for rounding, as 0.1 + 0.2 is 0.3."""
    floats = [label for label in labels if isinstance(label, float) and math.isfinite(label)]
    if len(floats) < 2:
        return set()
    values = np.sort(floats)
    gaps, sizes = np.diff(values), np.maximum(np.abs(values[1:]), np.abs(values[:-1]))
    whole = values % 1 == 0
    joined = (gaps <= _RELATIVE_GAP * sizes) & (gaps <= _GAP_IN_RANGE * np.ptp(values))
    for i in np.flatnonzero(gaps <= _SINGLE_PRECISION * sizes):
        joined[i] |= written(values[i].item()) == written(values[i + 1].item())
    # What is left of 0.3 - 0.1 - 0.2 is 0, unless the levels run all the way down to it.
    shares = np.abs(values) / np.abs(values).max()
    if not ((shares > _ROUNDED_ZERO) & (shares < _CLEAR_OF_ZERO)).any():
        joined |= sizes <= _ROUNDED_ZERO * np.abs(values).max()
    joined &= ~(whole[1:] & whole[:-1])
    if not joined.any():
        return set()
    errors: set[Label] = set()
    for run in np.split(values, np.flatnonzero(~joined) + 1):
        errors.update(sorted(run.tolist(), key=lambda value: len(repr(value)))[1:])
    # Whatever is merged must be found again by `match_labels`.
    kept = [label for label in labels if label not in errors]
    return {error for error, at in zip(errors, match_labels(errors, kept)) if at >= 0}


def merge_levels(parts: list[SeenValues]) -> tuple[list[Label], tuple[Label, ...] | None]:
    """Return the levels that occur in any table, in order, and the declared levels if all agree."""
    present = {level for seen in parts for level in seen.present}
    errors = _rounding_errors(present)
    present -= errors
    declared = parts[0].declared
    if declared is None or any(seen.declared != declared for seen in parts):
        return sort_labels(present), None
    declared = tuple(level for level in declared if level not in errors)
    return [level for level in declared if level in present], declared
