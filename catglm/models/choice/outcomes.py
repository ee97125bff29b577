"""What each case chose, from marks, the chosen label, counts or ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.columns import Coded, Column, as_coded, match_labels
from catglm.formula.gathering import numbers
from catglm.messages import listing
from catglm.models.choice.cases import Cases

UNRANKED = np.iinfo(np.int32).max
_MOSTLY = 0.8
_MARKS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


class Outcome(NamedTuple):
    """The choices of the complete cases.

    Attributes
    ----------
    rows : ndarray
        The chosen rows, case by case: one for each, or with `counts` any number.
    counts : ndarray, optional
        How often each of `rows` was chosen.
    stages : ndarray, optional
        For every row of ranked data, how many of its case are ranked above it, or `UNRANKED`.
    """

    rows: Array
    counts: Array | None = None
    stages: Array | None = None


def _by_case(cases: Cases, marked: Array) -> Array:
    rows = np.flatnonzero(marked)
    return rows[np.argsort(cases.numbers[rows], kind="stable")]


def _marks(column: Column, name: str, cases: Cases, used: Array) -> Array:
    coded = as_coded(column)
    flags = np.array([_MARKS.get(str(level).strip().lower(), -1) for level in coded.levels], int)
    labels = match_labels(coded.levels, cases.offered.levels)
    if _names_the_choice(coded, labels, cases, used):
        return labels[coded.codes] == cases.offered.codes[used]
    if (flags[coded.codes] < 0).any():
        raise ValueError(
            f"{name} must mark the chosen row by 1, True or 'yes', and the others by 0, False or "
            f"'no'; or name the chosen alternative. It holds {listing(coded.present(), 5)}. For "
            "ranks pass ranked=True, and for counts or shares counts=True."
        )
    return flags[coded.codes] > 0


def _names_the_choice(coded: Coded, labels: Array, cases: Cases, used: Array) -> bool:
    """Tell whether all the rows of each case hold the label of one alternative."""
    if (labels[coded.codes] < 0).any():
        return False
    of_case = np.empty(len(cases), coded.codes.dtype)
    of_case[cases.numbers[used]] = coded.codes
    return bool((of_case[cases.numbers[used]] == coded.codes).all())


def read_marks(column: Column, name: str, cases: Cases, used: Array) -> Outcome:
    """Read one choice in each case. `column` has the `used` rows: those of the complete cases."""
    marked = np.zeros(len(used), bool)
    marked[used] = _marks(column, name, cases, used)
    total = cases.sum(marked)
    cases.refuse(
        (total == 0) & ~cases.incomplete,
        "No alternative is chosen in {cases}. Mark one, or drop the case.",
    )
    cases.refuse(
        total > 1,
        "More than one alternative is chosen in {cases}. Mark just one, or pass counts=True.",
    )
    return Outcome(_by_case(cases, marked))


def _on_all_rows(column: Column, name: str, used: Array) -> Array:
    values = np.zeros(len(used))
    values[used] = numbers(column, name, negative=False)
    return values


def read_counts(column: Column, name: str, cases: Cases, used: Array) -> Outcome:
    """Read how many chose each row."""
    counts = _on_all_rows(column, f"The count column {name}", used)
    rows = _by_case(cases, counts > 0)
    return Outcome(rows, counts[rows])


def holds_counts(column: Column, name: str, cases: Cases, used: Array) -> bool:
    """Tell whether a response can only be counts: not marks, labels or ranks."""
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "if" or column.ndim > 1:
        return False
    if not column.max(initial=0) > 1 or column.min() < 0 or (column % 1).any():
        return False
    coded = as_coded(column)
    if _names_the_choice(coded, match_labels(coded.levels, cases.offered.levels), cases, used):
        return False
    values = _on_all_rows(column, name, used)
    complete = ~cases.incomplete
    # Ranks and codes such as 1 and 2 single out one row of a case, and use few values.
    singles = max((cases.sum(values == v)[complete] == 1).mean() for v in coded.levels[:3] if v)
    if singles > _MOSTLY and column.max() <= max(len(cases.places.levels), 2):
        raise ValueError(
            f"{name} holds {listing(coded.levels, 5)}, which could be ranks, counts or codes. Pass"
            " ranked=True or counts=True, or mark the chosen row by 1 and the others by 0."
        )
    return True


def read_ranks(column: Column, name: str, cases: Cases, used: Array) -> Outcome:
    """Read ranks, of which 1 is the best. The other rows, and ties for last, are unranked."""
    ranks = _on_all_rows(column, f"The rank column {name}", used)
    ranks[ranks == 0] = np.inf
    order = np.lexsort((ranks, cases.numbers))
    case, ranks = cases.numbers[order], ranks[order]
    sizes = np.bincount(case)
    ends = np.cumsum(sizes)
    stages = np.empty(len(order), np.int32)
    stages[order] = np.where(
        ranks < ranks[ends - 1][case], np.arange(len(case)) - (ends - sizes)[case], UNRANKED
    )
    stages[order[ends[(sizes == 1) & ~cases.incomplete] - 1]] = 0
    tied = np.zeros(len(order), bool)
    tied[order[1:]] = (ranks[1:] == ranks[:-1]) & (case[1:] == case[:-1])
    cases.refuse(
        cases.any(tied & (stages < UNRANKED)),
        "Ranks are tied in {cases}. Only the last may be: leave unranked alternatives empty.",
    )
    cases.refuse(
        ~cases.any(stages == 0) & ~cases.incomplete,
        "No alternative is ranked above another in {cases}. Rank one, or drop the case.",
    )
    return Outcome(_by_case(cases, stages == 0), stages=stages)
