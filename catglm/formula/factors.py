"""One factor of a formula: what it learns from the training rows, and its values on any rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from patsy import PatsyError

from catglm.core import Array
from catglm.data.columns import Coded, Table, as_coded, sort_labels
from catglm.data.labels import refuse_numbers_as_text, warn_of_lookalikes
from catglm.data.levels import SeenValues, merge_levels
from catglm.formula.coding import Coding, make_coding
from catglm.formula.expressions import Program
from catglm.formula.parser import FormulaError
from catglm.messages import listing


def sight(program: Program, table: Table) -> SeenValues:
    """Evaluate a factor, and note its kind."""
    column = program.evaluate(table)
    code = program.expression.code
    probe = program.probe(table, column)
    if not isinstance(column, Coded):
        if column.dtype.kind in "mM" and not program.forced:
            days = code if column.dtype.kind == "m" else f"({code} - np.datetime64('2020-01-01'))"
            raise FormulaError(
                f"{code} holds dates or durations. Convert it to a number in the unit that you "
                f"mean, as in I({days}.dt.days).",
                program.expression.origin,
            )
        if not program.forced and column.dtype.kind != "b":
            return SeenValues(1 if column.ndim == 1 else column.shape[1], probe=probe)
        if column.ndim > 1:
            raise FormulaError(
                f"{code} has several columns, so it cannot be a factor.", program.expression.origin
            )
    coded = as_coded(column)
    return SeenValues(0, tuple(coded.present()), coded.levels if coded.declared else None, probe)


@dataclass(eq=False)
class Factor:
    """A numeric factor has a `width`; a categorical one has `levels`, and `codings` by fullness.

    A `frozen` factor depends on all the rows at once. It is read from a column named by its code,
    which only the training table has.
    """

    program: Program
    width: int = 0
    levels: tuple[Any, ...] = ()
    codings: dict[bool, Coding] = field(default_factory=dict)
    frozen: bool = False
    declared: tuple[Any, ...] = ()

    @property
    def code(self) -> str:
        """The factor as the formula spells it."""
        return self.program.expression.code

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return [self.code] if self.frozen else self.program.variables

    def learn_levels(self, seen_values: list[SeenValues], n_observations: float) -> None:
        """Settle the kind and the levels, from what each part of the data shows."""
        program = self.program
        self.width = max(seen.width for seen in seen_values)
        if self.width:
            return
        levels, declared = merge_levels(seen_values)
        if declared is None and not program.forced:
            refuse_numbers_as_text(self.code, levels)
        if len(levels) > max(100, 0.9 * n_observations):
            raise ValueError(
                f"{self.code} has {len(levels):,} levels in {n_observations:,.0f} observations. "
                "Is it an ID column, or a measurement? Drop it, or use it as cluster groups."
            )
        if program.levels is not None:
            if unknown := set(levels).difference(program.levels):
                raise FormulaError(
                    f"levels= lacks {listing(sort_labels(unknown))}.", program.expression.origin
                )
            declared, present = tuple(program.levels), set(levels)
            levels = [level for level in declared if level in present]
        elif declared is None:
            warn_of_lookalikes(self.code, levels)
        self.levels, self.declared = tuple(levels), declared or tuple(levels)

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

    def values(self, table: Table) -> Array:
        """Return numbers (n,) or (n, width), or each row's position in the levels."""
        column = table.columns[self.code] if self.frozen else self.program.evaluate(table)
        if not self.width:
            codes, unknown = as_coded(column).recode(self.levels)
            if unknown:
                raise ValueError(
                    f"{self.code} has levels that the fit never saw: {listing(unknown)}. Its "
                    f"levels are {listing(self.levels)}."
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


def learn_transforms(program: Program, fold: Any) -> None:
    """Show the training tables to each stateful transform, innermost first."""
    for position, transform in enumerate(program.transforms):
        vars(transform).update(fold(partial(program.teach, position), vars(transform)))
        try:
            transform.memorize_finish()
        except (TypeError, ValueError) as error:
            raise FormulaError(
                f"{program.expression.code} failed: {error}", program.expression.origin
            ) from error
