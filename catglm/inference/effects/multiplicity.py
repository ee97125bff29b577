"""P-values and intervals that allow for a family of comparisons."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from catglm.core import Array
from catglm.inference.effects.estimates import critical_values
from catglm.inference.hypotheses.wald import t_pvalue


def _holm(pvalues: Array) -> Array:
    order = pvalues.argsort(axis=-1)
    stepped = np.take_along_axis(pvalues, order, -1) * np.arange(pvalues.shape[-1], 0, -1)
    return np.take_along_axis(np.maximum.accumulate(stepped, axis=-1), order.argsort(axis=-1), -1)


def _sidak(pvalues: Array, size: float) -> Array:
    with np.errstate(divide="ignore"):
        return -np.expm1(size * np.log1p(-pvalues))


# From each family's own p-values, along the last axis, to adjusted ones.
_RULES: dict[str, Callable[[Array], Array]] = {
    "holm": _holm,
    "bonferroni": lambda pvalues: pvalues * pvalues.shape[-1],
    "sidak": lambda pvalues: _sidak(pvalues, pvalues.shape[-1]),
    "fdr": lambda pvalues: stats.false_discovery_control(pvalues, axis=-1),
}
ADJUSTMENTS = ("none", *_RULES, "tukey")


class Family(NamedTuple):
    """In each column of a table, every `size` successive rows are adjusted together."""

    method: str = "none"
    size: int = 1

    @property
    def adjusts(self) -> bool:
        """Whether anything is changed."""
        return self.method != "none" and self.size > 1

    @property
    def _n_means(self) -> int:
        """The number of means that have `size` pairs."""
        return round(0.5 + (0.25 + 2 * self.size) ** 0.5)

    def pvalues(self, statistics: Array, df: Array) -> Array:
        """Return the p-values of t statistics, (rows, columns)."""
        pvalues = t_pvalue(statistics, df)
        if not self.adjusts or not pvalues.size:
            return pvalues
        if self.method == "tukey":
            return stats.studentized_range.sf(np.abs(statistics) * 2**0.5, self._n_means, df)
        families = np.nan_to_num(pvalues.T, nan=1.0).reshape(-1, self.size)
        return _RULES[self.method](families).reshape(pvalues.T.shape).T.clip(max=1.0) + 0 * pvalues

    def critical(self, alpha: float, df: Array) -> Array:
        """Return the multiples of the errors that give simultaneous intervals."""
        critical = critical_values(alpha, df)
        if not self.adjusts:
            return critical
        if self.method == "tukey":
            distinct, places = np.unique(df, return_inverse=True)
            ranges = stats.studentized_range.isf(alpha, self._n_means, distinct)
            return ranges[places].reshape(df.shape) / 2**0.5
        each = (
            _sidak(np.array(alpha), 1 / self.size) if self.method == "sidak" else alpha / self.size
        )
        return critical_values(float(each), df)

    def describe(self) -> str:
        """Say in a note what was done."""
        if not self.adjusts:
            return ""
        name = "Benjamini and Hochberg" if self.method == "fdr" else self.method.title()
        intervals = "Bonferroni" if self.method in ("holm", "fdr") else name
        return (
            f"P-values are adjusted by {name}'s method for families of {self.size:,} comparisons,"
            f" and intervals by {intervals}'s."
        )
