"""Fits as maketables' plug-in interface takes them, with a column for each category."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from catglm.inference.protocol import fit_of, has_criteria
from catglm.results.pooled import PooledResults, structure_of
from catglm.results.publication_rows import REFERENCE, Fits, Results, effect_rows, named_fits

# maketables reads these in a name as an interaction or a level, so they become their look-alikes.
_PLAIN_SIGNS = str.maketrans(
    {
        ":": "\N{RATIO}",
        "[": "\N{FULLWIDTH LEFT SQUARE BRACKET}",
        "]": "\N{FULLWIDTH RIGHT SQUARE BRACKET}",
    }
)


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table. It has no `params`, or maketables would take it for statsmodels'."""

    __maketables_coef_table__: pd.DataFrame
    __maketables_depvar__: str
    statistics: Mapping[str, float]

    def __maketables_stat__(self, key: str) -> float | None:
        return self.statistics.get(key)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in ("N", "ll") if key in self.statistics] or ["N"]


def _statistics(results: Results) -> dict[str, float]:
    statistics: dict[str, float] = {"N": round(results.nobs)}
    if not isinstance(results, PooledResults) and has_criteria(fit_of(results)):
        names = {"ll": "llf", "aic": "aic", "bic": "bic", "pseudo_r2": "prsquared"}
        statistics |= {key: getattr(results, name) for key, name in names.items()}
    return statistics


def _coefficients(rows: pd.DataFrame) -> pd.DataFrame:
    names = [
        ", ".join(filter(None, label)).translate(_PLAIN_SIGNS)
        for label in zip(rows["variable"], rows["level"])
    ]
    columns = {"estimate": "b", "se": "se", "pvalue": "p", "lower": "ci95l", "upper": "ci95u"}
    table = rows[list(columns)].rename(columns=columns).set_axis(names)
    return table.assign(t=table["b"] / table["se"])


def maketables_columns(
    fits: Fits, *, labels: Mapping[Any, str] | None = None, exponentiate: bool = False
) -> list[Column]:
    """Prepare fits for ``maketables.ETable``, with a column for each category of a local term.

    Parameters
    ----------
    fits, labels
        As for `publication_table`.
    exponentiate : bool
        Give odds or hazard ratios. They have intervals and no standard errors, so pass ETable
        ``coef_fmt="b (ci95l, ci95u)"``.

    Returns
    -------
    list
        The `models` of ``maketables.ETable``. Other packages' fits can be added to it.
    """
    columns, named = [], named_fits(fits)
    for name, results in named.items():
        rows = effect_rows(results, exponentiate, labels)
        response = structure_of(results).specification.response.name
        title = name if len(named) > 1 else (labels or {}).get(response, response)
        for comparison, part in rows[rows["kind"] != REFERENCE].groupby("comparison", sort=False):
            columns.append(
                Column(_coefficients(part), f"{title}: {comparison}", _statistics(results))
            )
    return columns
