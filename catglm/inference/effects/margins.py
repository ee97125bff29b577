"""Marginal effects, and probabilities standardized over the covariates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.effects.prediction import (
    Outcome,
    bounded_limits,
    is_arbitrary,
    outcome_of,
    warn_of_crossing,
)
from catglm.inference.effects.scenarios import (
    Population,
    Variable,
    average,
    describe_variable,
    difference_label,
    fitted_population,
    nudged,
    population_at,
    value_labels,
)
from catglm.inference.hypotheses.wald import estimate_table
from catglm.inference.parameters import Shift
from catglm.inference.protocol import Fit
from catglm.inference.report import Report, Reportable, Section, estimate_header, estimate_rows
from catglm.messages import as_list, check_choice


@dataclass(frozen=True, repr=False)
class Effects(Reportable):
    """Estimates with standard errors, with a column for each category.

    Attributes
    ----------
    estimate, se : DataFrame
        Also named `margeff` and `margeff_se`, as in statsmodels.
    """

    estimate: pd.DataFrame
    se: pd.DataFrame
    _title: str
    _note: str
    _bounds: Outcome | None = None

    @property
    def margeff(self) -> pd.DataFrame:
        """The estimates."""
        return self.estimate

    @property
    def margeff_se(self) -> pd.DataFrame:
        """The standard errors."""
        return self.se

    @property
    def tvalues(self) -> pd.DataFrame:
        """The z statistics."""
        return self.estimate / self.se

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p-values."""
        values = self.summary_frame()["pvalue"].to_numpy().reshape(self.se.shape)
        return pd.DataFrame(values, self.se.index, self.se.columns)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` by row and category."""
        index = pd.MultiIndex.from_product(
            [self.se.index, self.se.columns], names=[self.se.index.name, "category"]
        )
        values = self.estimate.to_numpy().ravel()
        errors = self.se.to_numpy().ravel()
        table = estimate_table(values, errors, index, alpha)
        if self._bounds is not None:
            table["lower"], table["upper"] = bounded_limits(values, errors, self._bounds, alpha)
        return table

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `lower` and `upper` by row and category."""
        return self.summary_frame(alpha)[["lower", "upper"]]

    def summary(self, alpha: float = 0.05) -> Report:
        """Return a table to read."""
        cells = estimate_rows(self.summary_frame(alpha).droplevel(0))
        size = len(self.se.columns)
        rows = [estimate_header(alpha, "estimate")]
        for position, label in enumerate(self.se.index):
            rows += [[str(label)], *cells[position * size : (position + 1) * size]]
        if self._bounds is not None:
            # That a probability differs from 0 is not worth a test.
            rows = [row[:3] + row[5:] for row in rows]
        return Report(self._title, [Section("table", rows), Section("notes", [[self._note]])])


@dataclass(frozen=True, repr=False)
class Standardized(Reportable):
    """Average predictions with everyone put in each group in turn.

    Attributes
    ----------
    means : Effects
        A row for each group.
    differences : Effects
        Each other group less the first.
    """

    means: Effects
    differences: Effects

    def summary(self, alpha: float = 0.05) -> Report:
        """Return both tables to read."""
        first = self.means.summary(alpha)
        second = self.differences.summary(alpha)
        return Report(
            first.title,
            [
                first.sections[0],
                second.sections[0]._replace(title=second.title),
                *first.sections[1:],
            ],
        )


def _effects(
    fit: Fit,
    totals: list[Array],
    index: pd.Index,
    outcome: Outcome,
    title: str,
    note: str,
    bounded: bool = False,
) -> Effects:
    """Turn averages beside their gradients, each (J, 1 + k), into estimates and errors."""
    stacked = np.array([outcome.combine(total) for total in totals]).reshape(
        len(index), len(outcome.labels), len(fit.estimate.params) + 1
    )
    values = stacked[..., 0]
    root = fit.covariance.project(stacked[..., 1:].reshape(values.size, len(fit.estimate.params)))
    errors = np.linalg.norm(root, axis=1).reshape(values.shape) + 0 * values
    arbitrary = is_arbitrary(fit, stacked[..., 1:])
    values[arbitrary] = errors[arbitrary] = np.nan
    if outcome.ends_at_one:
        values[:, -1] = values[:, -1].round() + 0.0
        errors[:, -1] = 0.0
    if fit.estimate.diverging.any():
        note += (
            " The fit is separated: what depends on a diverging parameter is NaN, and errors are "
            "too small wherever a probability has been driven to 0 or 1."
        )
    estimate, se = (pd.DataFrame(part, index, outcome.labels) for part in (values, errors))
    return Effects(estimate, se, title, note, outcome if bounded else None)


def _slope(fit: Fit, population: Population, fitted: Population, name: str) -> Array:
    below, above = nudged(
        np.asarray(population.table.columns[name]), np.asarray(fitted.table.columns[name])
    )
    low, high = (
        average(
            fit,
            Population(population.table.assign({name: x}), population.weights / (above - below)),
        )
        for x in (below, above)
    )
    return high - low


def _shift_slopes(
    fit: Fit, population: Population, fitted: Population, shifts: dict[str, list[Shift]]
) -> dict[str, Array]:
    """Differentiate through the intercepts, for variables that only shift those.

    Such variables share their passes over the rows: all the global ones need just one direction.
    """
    params = fit.estimate.params
    gradient = average(fit, population)[:, 1:]
    moves = np.zeros((len(shifts), len(params)))
    slopes = {}
    for move, (name, parts) in zip(moves, shifts.items()):
        slopes[name] = np.zeros((len(gradient), 1 + len(params)))
        for intercept, slope, factor in parts:
            move[intercept] += factor * params[slope]
            slopes[name][:, 1 + slope] += factor * gradient[:, intercept]
        slopes[name][:, 0] = gradient @ move
    spreads = np.array([np.std(np.asarray(fitted.table.columns[name])) for name in shifts])
    _, sizes, directions = np.linalg.svd(moves * spreads[:, None], full_matrices=False)
    step = 1e-5 * sizes[0]
    for direction in directions[sizes > 1e-10 * sizes[0]]:
        high, low = (
            average(fit, population, params + side * step * direction)[:, 1:] for side in (1, -1)
        )
        for move, total in zip(moves, slopes.values()):
            total[:, 1:] += (move @ direction) * (high - low) / (2 * step)
    return slopes


def _check_crossing(totals: list[Array]) -> list[Array]:
    warn_of_crossing(np.array([total[0, 0] for total in totals]), "averages")
    return totals


def _as_dummy(population: Population, variable: Variable) -> Variable:
    """Treat a number that takes two values as a factor."""
    if variable.smooth and len(values := np.unique(population.own_values(variable.name)[0])) == 2:
        return Variable(variable.name, False, values.tolist())
    return variable


def get_margeff(
    fit: Fit,
    at: Any = "overall",
    variables: Any = None,
    *,
    which: str = "prob",
    scores: Any = None,
    dummy: bool = False,
    method: str = "dydx",
) -> Effects:
    """Estimate how each original variable changes the probabilities.

    A number gets a slope, through all its terms. A factor gets each level's difference from the
    reference level. A number that enters by steps is treated like a factor, or if it has many
    values, by the difference between its upper and lower quartiles.

    Parameters
    ----------
    at : {"overall", "mean", "median"}, dict or DataFrame
        Average over the fitted rows, with their weights: as they are; with the numbers at their
        means or medians; or with the variables in the dict at those values. Or average over the
        rows of a DataFrame.
    variables : str or list of str, optional
        By default all.
    which : {"prob", "cumulative", "mean"}
    scores
        As for `predict`.
    dummy : bool
        Give a number that takes only two values the difference between them, not a slope.
    method : "dydx"
        Accepted as in statsmodels. There are no elasticities.

    Returns
    -------
    Effects
        `margeff` and `margeff_se` are variables by categories.
    """
    specification = fit.specification
    fitted = fitted_population(fit, "get_margeff")
    outcome = outcome_of(specification.response, which, scores)
    population = population_at(fit, at, fitted)
    names = specification.variables if variables is None else as_list(variables)
    check_choice("method", method, ["dydx"])
    described = [describe_variable(fit, fitted, name) for name in names]
    if dummy:
        described = [_as_dummy(fitted, variable) for variable in described]
    shifts = {
        v.name: parts for v in described if v.smooth and (parts := specification.shifts(v.name))
    }
    known = _shift_slopes(fit, population, fitted, shifts) if shifts else {}
    totals = {}
    for name, smooth, values, _ in described:
        if smooth:
            totals[name] = known[name] if name in known else _slope(fit, population, fitted, name)
        else:
            base, *others = (average(fit, population.setting(name, value)) for value in values)
            totals |= {
                f"{name}[{difference_label(value, values[0])}]": other - base
                for value, other in zip(values[1:], others)
            }
    where = f"at={at!r}" if isinstance(at, str | dict) else "the given rows"
    note = (
        f"Slopes for numbers and differences for factors, of which={which!r}, averaged over"
        f" {where}."
    )
    return _effects(
        fit,
        _check_crossing(list(totals.values())),
        pd.Index(list(totals), name="variable"),
        outcome,
        "Marginal effects",
        note,
    )


def standardized(
    fit: Fit,
    by: str,
    values: Any = None,
    *,
    at: Any = "overall",
    which: str = "prob",
    scores: Any = None,
) -> Standardized:
    """Average the predictions with every row put in each group in turn (g-computation).

    Parameters
    ----------
    by : str
        The variable that defines the groups.
    values : list, optional
        Its values; the first is the baseline. By default a factor's levels, or a number's
        quartiles.
    at, which, scores
        As for `get_margeff`.

    Returns
    -------
    Standardized
        `means` and `differences`, each with `estimate`, `se` and `summary_frame()`.
    """
    fitted = fitted_population(fit, "standardized")
    outcome = outcome_of(fit.specification.response, which, scores)
    population = population_at(fit, at, fitted)
    variable = _as_dummy(fitted, describe_variable(fit, fitted, by))
    if values is None:
        values = variable.values or np.unique(fitted.quantiles(by, [0.25, 0.5, 0.75])).tolist()
    values = as_list(values)
    totals = _check_crossing([average(fit, population.setting(by, value)) for value in values])
    note = (
        f"Each row is the average of which={which!r} with {by} set to that value and the other"
        " covariates held fixed."
    )
    contrasts = pd.Index([difference_label(value, values[0]) for value in values[1:]], name=by)
    return Standardized(
        _effects(
            fit,
            totals,
            value_labels(values).rename(by),
            outcome,
            f"Standardized predictions by {by}",
            note,
            bounded=True,
        ),
        _effects(
            fit,
            [total - totals[0] for total in totals[1:]],
            contrasts,
            outcome,
            "Differences",
            note,
        ),
    )
