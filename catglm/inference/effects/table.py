"""A table of effects, as users see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.effects.estimates import PLAIN, Bounded, Estimates, Scale
from catglm.inference.effects.multiplicity import Family
from catglm.inference.effects.outcomes import written
from catglm.inference.report import Report, Reportable, Section, estimate_section

_ROUNDING = 1e-12


def crossed(outer: pd.Index, inner: pd.Index) -> pd.Index:
    """Return each outer label with each inner one, keeping the levels of both."""
    left, right = (
        index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
        for index in (outer, inner)
    )
    codes = [np.repeat(c, len(right)) for c in left.codes]
    codes += [np.tile(c, len(left)) for c in right.codes]
    return pd.MultiIndex([*left.levels, *right.levels], codes, names=[*left.names, *right.names])


def long_index(rows: pd.Index, columns: pd.Index) -> pd.Index:
    """Label the cells of a frame, row by row."""
    named = columns if all(columns.names) else columns.rename("category")
    return crossed(rows, named)


def heading(index: pd.Index, label: Any) -> str:
    """Write one label of an index in words, such as "visit = 2, arm = drug - placebo"."""
    parts = zip(index.names, label if index.nlevels > 1 else [label])
    return ", ".join(
        written(value) if name in (None, "variable") else f"{name} = {written(value)}"
        for name, value in parts
    )


@dataclass(frozen=True, repr=False)
class Effects(Reportable):
    """Estimates with standard errors: a row for each effect, and a column for each category.

    Attributes
    ----------
    estimate, se : DataFrame
        Also named `margeff` and `margeff_se`, as in statsmodels.
    """

    _estimates: Estimates
    _index: pd.Index
    _columns: pd.Index
    _title: str
    _note: str
    # The columns' labels as rows of a long table, without a last one that is constant.
    _words: pd.Index | None = None
    _scale: Scale = PLAIN
    _family: Family = field(default_factory=Family)

    def _frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self._index, self._columns[: values.shape[1]], copy=True)

    @property
    def _rows(self) -> pd.Index:
        return self._columns if self._words is None else self._words

    @property
    def _varying(self) -> Estimates:
        return self._estimates.take(np.s_[:, : len(self._rows)])

    @property
    def estimate(self) -> pd.DataFrame:
        """The estimates."""
        return self._frame(self._scale.natural(self._estimates)[0])

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors."""
        return self._frame(self._scale.natural(self._estimates)[1])

    margeff, margeff_se = estimate, se

    @property
    def tvalues(self) -> pd.DataFrame:
        """The test statistics. A ratio is tested on the log scale."""
        values, errors, _ = self._varying
        with np.errstate(all="ignore"):
            # An effect that the model rules out is exactly 0, and is no evidence of one.
            return self._frame(
                np.where((errors == 0) & (abs(values) < _ROUNDING), 0, values / errors)
            )

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p-values, after any adjustment for multiplicity."""
        df = np.asarray(self._varying.df)
        return self._frame(self._family.pvalues(self.tvalues.to_numpy(), df))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` by row and category.

        Where `z` is referred to Student's t, a last column holds its `df`.
        """
        estimates = self._varying
        df = np.asarray(estimates.df)
        columns = {
            **dict(zip(("estimate", "se"), self._scale.natural(estimates))),
            "z": self.tvalues,
            "pvalue": self.pvalues,
            **dict(
                zip(
                    ("lower", "upper"),
                    self._scale.limits(estimates, self._family.critical(alpha, df)),
                )
            ),
            **({"df": df} if np.isfinite(df).any() else {}),
        }
        return pd.DataFrame(
            {name: np.ravel(values) for name, values in columns.items()},
            long_index(self._index, self._rows),
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `lower` and `upper` by row and category."""
        return self.summary_frame(alpha)[["lower", "upper"]]

    def summary(self, alpha: float = 0.05) -> Report:
        """Return a table to read."""
        table = self.summary_frame(alpha)
        if isinstance(self._scale, Bounded):
            # That a probability differs from 0 is not worth a test.
            table = table.drop(columns=["z", "pvalue"])
        headings = [heading(self._index, label) for label in self._index]
        if (size := len(self._rows)) == 1:
            blocks = [(heading(self._rows, self._rows[0]), table.set_axis(headings))]
        else:
            labels = [heading(self._rows, label) for label in self._rows]
            blocks = [
                (title, table[position * size : (position + 1) * size].set_axis(labels))
                for position, title in enumerate(headings)
            ]
        notes = [[note] for note in (self._note, self._family.describe()) if note]
        section = estimate_section(blocks or [("", table)], alpha, label="estimate")
        return Report(self._title, [section, Section("notes", notes)])
