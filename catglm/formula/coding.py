"""The contrasts of a factor. Treatment contrasts need no matrix, however many the levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from patsy import PatsyError, Sum, Treatment

from catglm.core import Array
from catglm.data.columns import Label
from catglm.formula.patsy_internals import code_contrast_matrix

# Other contrasts are a matrix of levels by levels.
MOST_CONTRASTED_LEVELS = 5_000


@dataclass(frozen=True, eq=False)
class Coding:
    """How a factor's levels become columns.

    Attributes
    ----------
    suffixes : list of str
        The end of each column's name.
    baseline : int, optional
        The level that is 0 in every column.
    contrasts : ndarray (levels, columns), optional
        None if each level but the baseline has an indicator, in order.
    """

    suffixes: list[str]
    baseline: int | None = None
    contrasts: Array | None = None

    @classmethod
    def of_matrix(cls, contrasts: Array, suffixes: Sequence[str]) -> Coding:
        """Return the coding that a contrast matrix (levels, columns) gives."""
        empty = np.flatnonzero(~contrasts.any(axis=1))
        baseline = int(empty[0]) if len(empty) else None
        others = np.delete(contrasts, empty[:1], axis=0)
        indicates = np.array_equal(others, np.eye(len(suffixes)))
        return cls(list(suffixes), baseline, None if indicates else contrasts.astype(float))

    def level(self, column: int | Array) -> int | Array:
        """Return the level that an indicator column marks."""
        return column if self.baseline is None else column + (column >= self.baseline)

    def column(self, column: int, codes: Array) -> Array:
        """Return one column's value at each of these positions in the levels."""
        if self.contrasts is None:
            return (codes == self.level(column)).astype(float)
        return self.contrasts[:, column].take(codes)

    @property
    def matrix(self) -> Array:
        """The contrasts in full, (levels, columns)."""
        if self.contrasts is not None:
            return self.contrasts
        indicators = np.eye(len(self.suffixes))
        return indicators if self.baseline is None else np.insert(indicators, self.baseline, 0, 0)


def _position(label: Label, levels: Sequence[Label], declared: Sequence[Label]) -> int:
    """Find a level that a contrast names by its label, or by its position among those declared."""
    if label not in declared and isinstance(label, int) and -len(declared) <= label < len(declared):
        label = declared[label]
    if label not in levels:
        raise ValueError(f"no row has the level {label!r}")
    return levels.index(label)


def _by_patsy(contrast: object, full: bool, levels: Sequence[Label]) -> tuple[Array, list[str]]:
    if len(levels) > MOST_CONTRASTED_LEVELS:
        raise ValueError(f"past {MOST_CONTRASTED_LEVELS:,} levels, only Treatment can be used")
    # patsy names a level by its repr, which for an interval or a date is not how it is read.
    shown = [label if isinstance(label, int | float) else str(label) for label in levels]
    coded = code_contrast_matrix(full, shown, contrast, Treatment)
    if len(coded.matrix) != len(levels):
        raise ValueError(f"it has {len(coded.matrix)} rows")
    return coded.matrix, coded.column_suffixes


def make_coding(
    contrast: Any, full: bool, levels: Sequence[Label], declared: Sequence[Label]
) -> Coding:
    """Code the `levels` that occur, each in its place among the `declared` ones."""
    contrast = contrast() if callable(contrast) else contrast
    if contrast is None or type(contrast) is Treatment:
        if full:
            return Coding([f"[{label}]" for label in levels])
        reference = getattr(contrast, "reference", None)
        baseline = 0 if reference is None else _position(reference, levels, declared)
        return Coding([f"[T.{label}]" for i, label in enumerate(levels) if i != baseline], baseline)
    if isinstance(contrast, Sum):
        # Deviations from a mean have no places, and a level with no rows cannot be in the mean.
        omit = -1 if contrast.omit is None else _position(contrast.omit, levels, declared)
        label = levels[omit]
        contrast, declared = Sum(label if isinstance(label, int | float) else str(label)), levels
    try:
        matrix, suffixes = _by_patsy(contrast, full, declared)
    except (PatsyError, ValueError):
        # A matrix, or scores, may be given for just the levels that occur.
        return Coding.of_matrix(*_by_patsy(contrast, full, levels))
    places = {label: place for place, label in enumerate(declared)}
    return Coding.of_matrix(matrix[[places[label] for label in levels]], suffixes)
