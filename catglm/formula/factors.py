"""One factor of a formula: what it learns from the training rows, and its values on any rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from patsy import PatsyError

from catglm.core import Array
from catglm.data.columns import Coded, Label, Table, as_coded, kept_name, match_labels
from catglm.data.labels import check_numbers_as_text, spelled_alike, warn_of_lookalikes
from catglm.data.levels import SeenValues, merge_levels
from catglm.formula.coding import Coding, make_coding
from catglm.formula.expressions import Program
from catglm.formula.parser import FormulaError
from catglm.messages import listing


def seen_values(program: Program, table: Table, weights: Array | None) -> SeenValues:
    """Evaluate a factor, and note its kind."""
    column = program.evaluate(table)
    code = program.expression.code
    if not isinstance(column, Coded):
        if column.dtype.kind in "mM" and not program.forced:
            days = code if column.dtype.kind == "m" else f"({code} - np.datetime64('2020-01-01'))"
            raise FormulaError(
                f"{code} holds dates or durations. Convert it to a number in the unit that you "
                f"mean, as in I({days}.dt.days).",
                program.expression.origin,
            )
        if not program.forced and column.dtype.kind != "b":
            return SeenValues(1 if column.ndim == 1 else column.shape[1])
        if column.ndim > 1:
            raise FormulaError(
                f"{code} has several columns, so it cannot be a factor.", program.expression.origin
            )
    elif not (program.forced or column.declared) and isinstance(column.levels[0], pd.Period):
        raise FormulaError(
            f"{code} holds periods, which are dates. Write C({code}) for a level each, or take a "
            f"number, as in I({code}.dt.year).",
            program.expression.origin,
        )
    return SeenValues.of(column, weights)


@dataclass(eq=False)
class Factor:
    """A numeric factor has a `width`; a categorical one has `levels`, and `codings` by fullness.

    `shares` are each level's part of the sample's weight. The `declared` levels include those that
    no row has, which keep their place in contrasts.
    """

    program: Program
    width: int = 0
    levels: tuple[Label, ...] = ()
    codings: dict[bool, Coding] = field(default_factory=dict)
    shares: Array | None = None
    declared: tuple[Label, ...] = ()
    # The last levels that were matched to ours, and where each stands. Blocks share their levels.
    _matched: tuple[tuple[Label, ...], Array] | None = field(default=None, repr=False)

    @property
    def code(self) -> str:
        """The factor as the formula spells it."""
        return self.program.expression.code

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return self.program.variables

    @property
    def key(self) -> str:
        """The name under which a table can hold ready-made positions in the levels."""
        return kept_name(self.code, self.variables)

    def learn_levels(self, parts: list[SeenValues], n_observations: float) -> None:
        """Settle the kind and the levels, from what each part of the data shows."""
        program = self.program
        self.width = max(seen.width for seen in parts)
        if self.width:
            return
        levels, declared = merge_levels(parts)
        if not program.forced:
            check_numbers_as_text(self.code, levels, declared is not None)
        if len(levels) > max(100, 0.9 * n_observations):
            raise ValueError(
                f"{self.code} has {len(levels):,} levels in {n_observations:,.0f} observations. "
                "Is it an ID column, or a measurement? Drop it, or use it as cluster groups."
            )
        if program.levels is not None:
            declared = tuple(program.levels)
            places = match_labels(levels, declared)
            if unknown := [level for level, place in zip(levels, places) if place < 0]:
                raise FormulaError(f"levels= lacks {listing(unknown)}.", program.expression.origin)
            levels = [declared[place] for place in np.unique(places)]
        else:
            warn_of_lookalikes(self.code, levels, declared is not None)
        self.levels, self.declared = tuple(levels), declared or tuple(levels)
        places = np.concatenate([match_labels(seen.present, self.levels) for seen in parts])
        totals = np.bincount(places, np.concatenate([seen.weights for seen in parts]))
        self.shares = totals / totals.sum()

    def coding(self, full: bool) -> Coding:
        """Return the contrasts: `full` if no other term spans the factor's mean."""
        if full not in self.codings:
            # One level gives a constant column, which is then reported as aliased.
            spans_mean = full or len(self.levels) == 1
            try:
                self.codings[full] = make_coding(
                    self.program.contrast, spans_mean, self.levels, self.declared or self.levels
                )
            except (PatsyError, AttributeError, IndexError, TypeError, ValueError) as error:
                raise FormulaError(
                    f"The contrast does not suit the levels {listing(self.levels)}: {error}.",
                    self.program.expression.origin,
                ) from None
        return self.codings[full]

    def column(self, full: bool, column: int, codes: Array) -> Array:
        """Return one coded column, given the `values`."""
        coding, n_levels = self.codings[full], len(self.levels)
        if codes.max(initial=0) < n_levels:
            return coding.column(column, codes)
        by_level = coding.column(column, np.arange(n_levels))
        return np.append(by_level, by_level @ self.shares).take(codes)

    def positions(self, labels: Coded) -> Array:
        """Return each row's position in the levels, or -1 for a level that the fit never saw."""
        matched = self._matched
        if matched is None or matched[0] is not labels.levels:
            matched = self._matched = labels.levels, match_labels(labels.levels, self.levels)
        return matched[1].take(labels.codes)

    def values(self, table: Table) -> Any:
        """Return numbers (n,) or (n, width), maybe sparse; or each row's position in the levels.

        The position after the last stands for the mix of all the levels, in their `shares`.
        """
        if not self.width and self.key in table.columns:
            return table.columns[self.key]
        column = self.program.evaluate(table)
        if not self.width:
            codes = self.positions(labels := as_coded(column))
            if codes.min(initial=0) < 0:
                unknown = labels[codes < 0].present()
                raise ValueError(
                    f"{self.code} has levels that the fit never saw: {listing(unknown)}."
                    f"{spelled_alike(unknown, self.levels)} Its levels are {listing(self.levels)}."
                    " To predict such rows anyway, pass unseen='nan', 'reference' or 'average',"
                    " unless the factor varies within the cases of a choice."
                )
            return codes
        if (
            isinstance(column, Coded)
            or column.dtype.kind in "mM"
            or math.prod(column.shape[1:]) != self.width
        ):
            raise ValueError(
                f"{self.code} held"
                f" {'numbers' if self.width == 1 else f'{self.width} columns of numbers'} in the"
                " fit, but does not here. Convert it, for example with pd.to_numeric."
            )
        return column
