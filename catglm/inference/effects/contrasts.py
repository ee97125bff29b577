"""Which groups are compared, and how comparisons are labelled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.inference.effects.multiplicity import ADJUSTMENTS, Family
from catglm.inference.effects.outcomes import written
from catglm.inference.effects.prediction import warn_of_gaps
from catglm.inference.effects.scenarios import Scenarios
from catglm.inference.protocol import Fit
from catglm.messages import check_choice

# For some groups, the earlier and the later one of each comparison.
_CONTRASTS: dict[str, Callable[[int], tuple[Array, ...]]] = {
    "reference": lambda size: (np.zeros(size - 1, np.intp), np.arange(1, size)),
    "pairwise": lambda size: np.triu_indices(size, 1),
    "consecutive": lambda size: (np.arange(size - 1), np.arange(1, size)),
}
_MOST_PAIRS = 20_000
# Each of Tukey's p-values is a double integral.
_MOST_TUKEY_GROUPS = 20


def difference_label(value: Any, base: Any, sign: str = "-") -> str:
    """Name the contrast of two values."""
    first, second = written(value), written(base)
    return f"{first} {sign} ({second})" if second.startswith("-") else f"{first} {sign} {second}"


class Pairs(NamedTuple):
    """Comparisons of a `later` group with an `earlier` one, among the groups that `labels` has."""

    labels: pd.Index
    earlier: Array
    later: Array

    @classmethod
    def of(cls, labels: pd.Index, contrast: str) -> Pairs:
        """Read a user's `contrast`."""
        check_choice("contrast", contrast, _CONTRASTS)
        if contrast == "pairwise" and (count := len(labels) * (len(labels) - 1) // 2) > _MOST_PAIRS:
            raise ValueError(
                f"{len(labels):,} groups have {count:,} pairs; the limit is {_MOST_PAIRS:,}."
                " Choose some groups with values=, or use contrast='reference'."
            )
        return cls(labels, *_CONTRASTS[contrast](len(labels)))

    def matrix(self) -> sparse.csr_array:
        """Return the differences, (pairs, groups)."""
        groups = sparse.eye_array(len(self.labels), format="csr")
        return groups[self.later] - groups[self.earlier]

    def named(self, sign: str = "-") -> pd.Index:
        """Label the comparisons: "b - a", or "(b, x) - (a, x)" for several variables."""
        groups = list(self.labels)
        if self.labels.nlevels > 1:
            groups = [f"({', '.join(map(written, label))})" for label in groups]
        labels = [difference_label(groups[j], groups[i], sign) for i, j in zip(*self[1:])]
        return pd.Index(labels, dtype=str, name=", ".join(self.labels.names))


def adjustment(adjust: str | None, contrast: str, pairs: Pairs) -> Family:
    """Read a user's `adjust`. By default only all pairs are adjusted."""
    if adjust is None:
        adjust = "holm" if contrast == "pairwise" else "none"
    check_choice("adjust", adjust, ADJUSTMENTS)
    if adjust == "tukey" and (contrast != "pairwise" or len(pairs.labels) > _MOST_TUKEY_GROUPS):
        raise ValueError(
            f"adjust='tukey' is for contrast='pairwise' among at most {_MOST_TUKEY_GROUPS} groups."
            " Use adjust='holm'."
        )
    return Family(adjust, len(pairs.later))


def warn_of_averages(gaps: Sequence[Array], width: int) -> None:
    """Say why some averages, of `width` values each, are NaN."""
    if len(gaps):
        by_row = np.concatenate(gaps).reshape(-1, width)
        warn_of_gaps(np.bitwise_or.reduce(by_row, axis=1), "averages")


def fit_note(fit: Fit, scenarios: Scenarios) -> str:
    """Say what the errors of averages allow for, where that is not the usual."""
    note = ""
    if scenarios.groups[0].draw is not None:
        note += " Errors allow for the sampling of those rows."
    if fit.estimate.diverging.any():
        note += (
            " The fit is separated: what depends on a diverging parameter is NaN, and errors are "
            "too small wherever a probability has been driven to 0 or 1."
        )
    return note
