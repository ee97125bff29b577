"""The levels of a column, merged over the parts of the data."""

from __future__ import annotations

from typing import Any, NamedTuple

from catglm.data.columns import Table, sort_labels


class SeenValues(NamedTuple):
    """What one table shows of a factor: its width if numeric, else the levels."""

    width: int = 0
    present: tuple[Any, ...] = ()
    declared: tuple[Any, ...] | None = None
    probe: Table | None = None


def merge_levels(seen_values: list[SeenValues]) -> tuple[list[Any], tuple[Any, ...] | None]:
    """Return the levels that occur in any table, in order, and the declared levels if all agree."""
    present = {level for seen in seen_values for level in seen.present}
    declared = seen_values[0].declared
    if declared is None or any(seen.declared != declared for seen in seen_values):
        return sort_labels(present), None
    return [level for level in declared if level in present], declared
