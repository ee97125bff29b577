"""Marginal effects: how each variable changes the predictions, on average."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.inference.effects.averages import Averager, Averages, in_batches
from catglm.inference.effects.contrasts import difference_label, fit_note, warn_of_averages
from catglm.inference.effects.estimates import Estimates
from catglm.inference.effects.outcomes import model_options, outcome_of
from catglm.inference.effects.population import Population
from catglm.inference.effects.scenarios import Scenarios, beside, without_repeats
from catglm.inference.effects.table import Effects
from catglm.inference.effects.variables import (
    Variable,
    as_dummy,
    chosen_columns,
    describe_variable,
    slope_steps,
)
from catglm.inference.parameters import Shift
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit
from catglm.messages import check_choice

# The step in the intercepts that gives a slope's gradient, relative to the variables' effects.
_STEP = 1e-7
_NEGLIGIBLE = 1e-10
# The most numbers that the gradients of variables which share their passes may hold.
_SHARED_NUMBERS = 2**22


@dataclass(frozen=True, eq=False)
class _Margins:
    """The effects of variables in one population."""

    averager: Averager
    population: Population
    fitted: Population

    def slope(self, name: str) -> Averages:
        """Differentiate numerically, through every term."""
        averager, population = self.averager, self.population
        reference = np.asarray(self.fitted.table.columns[name], float)
        below, above = slope_steps(averager.specification, population.table, name, reference)
        low, high = (
            averager.of(population.assign(name, side), 1 / (above - below))
            for side in (below, above)
        )
        return high - low

    def differences(self, variable: Variable) -> Iterator[Averages]:
        """Yield each other value's difference from the first."""
        population = without_repeats(self.averager.specification, self.population, [variable.name])
        averages = (self.averager.of(population.setting(variable.name, v)) for v in variable.values)
        base = next(averages)
        return (other - base for other in averages)

    def shift_slopes(self, shifts: dict[str, list[Shift]]) -> Iterator[Averages]:
        """Differentiate through the intercepts, for variables that only shift those.

        Such variables share their passes over the rows: all the global ones need one direction.
        """
        base, names = self.averager.of(self.population), list(shifts)
        count = max(
            1, _SHARED_NUMBERS // max(base.gradient.nnz, len(self.averager.fit.estimate.params))
        )
        for start in range(0, len(names), count):
            yield from self._shift_slopes(
                base, {n: shifts[n] for n in names[start : start + count]}
            )

    def _shift_slopes(self, base: Averages, shifts: dict[str, list[Shift]]) -> Iterator[Averages]:
        params = self.averager.fit.estimate.params
        size = len(params)
        # Each matrix takes the parameters to how a unit of its variable moves them.
        matrices = [
            sparse.csr_array((factors, (intercepts, slopes)), (size, size))
            for intercepts, slopes, factors in (zip(*parts) for parts in shifts.values())
        ]
        moves = np.array([matrix @ params for matrix in matrices])
        spreads = np.array(
            [np.std(np.asarray(self.fitted.table.columns[name])) or 1.0 for name in shifts]
        )
        _, sizes, directions = np.linalg.svd(moves * spreads[:, None], full_matrices=False)
        directions, step = directions[sizes > _NEGLIGIBLE * sizes[0]], _STEP * sizes[0]
        bends = [
            self.averager.of(self.population, params=params + step * direction).gradient
            - base.gradient
            for direction in progress_bar(directions, "Marginal effects", unit="passes")
        ]
        for matrix, move in zip(matrices, moves):
            gradient = base.gradient @ matrix
            for amount, bend in zip(directions @ move / step, bends):
                gradient = gradient + amount * bend
            yield replace(base, values=base.gradient @ move + 0 * base.values, gradient=gradient)

    def effects(self, variables: list[Variable]) -> Iterator[Averages]:
        """Yield the effects in the order of their labels."""
        specification, shifts = self.averager.specification, {}
        # A survey needs each row's slope, and a collinear variable cannot move alone.
        if self.population.draw is None and specification.estimable(self.population.table) is None:
            found = ((v.name, specification.shifts(v.name)) for v in variables if v.smooth)
            shifts = {name: parts for name, parts in found if parts}
        shifted = self.shift_slopes(shifts)
        for variable in variables:
            if not variable.smooth:
                yield from self.differences(variable)
            else:
                yield next(shifted) if variable.name in shifts else self.slope(variable.name)


def _labels(variable: Variable) -> list[str]:
    name, smooth, values, _ = variable
    return [name] if smooth else [f"{name}[{difference_label(v, values[0])}]" for v in values[1:]]


def get_margeff(
    fit: Fit,
    at: Any = "overall",
    variables: Any = None,
    *,
    within: Any = None,
    which: str = "prob",
    dummy: bool = False,
    method: str = "dydx",
    **options: Any,
) -> Effects:
    """Estimate how each original variable changes the probabilities.

    A number gets a slope, through all its terms. A factor gets each level's difference from the
    reference level. A number that enters by steps is treated like a factor, or if it has many
    values, by the difference between its upper and lower quartiles.

    Parameters
    ----------
    at : {"overall", "mean", "median"}, dict or DataFrame
        Average over the fitted rows, with their weights: as they are; with the numbers at their
        means or medians; or with the variables in the dict at those values, where a list gives a
        result for each. Or average over the rows of a DataFrame, with its weights if it has the
        fit's column of them.
    variables : str or list of str, optional
        By default all.
    within : str, list of str or Series, optional
        Average in each subgroup of the rows.
    which : str
        As for `predict`, except "class" and "quantile".
    dummy : bool
        Give a number that takes only two values the difference between them, not a slope.
    method : "dydx"
        Accepted as in statsmodels.
    **options
        As for `predict`: `scores`, `threshold` and the model's own.

    Returns
    -------
    Effects
        `margeff` and `margeff_se` are variables by categories.
    """
    check_choice("method", method, ["dydx"])
    specification = fit.specification.for_averages().under(**model_options(options))
    scenarios = Scenarios.read(fit, specification, at, within, "get_margeff")
    specification, fitted = scenarios.specification, scenarios.fitted
    outcome = outcome_of(specification, which, options)
    averager = Averager(fit, specification, outcome)
    described = [
        describe_variable(specification, fitted, name)
        for name in chosen_columns(specification, variables)
    ]
    if dummy:
        described = [as_dummy(fitted, variable) for variable in described]
    labels = pd.Index([label for v in described for label in _labels(v)], name="variable")
    index = beside(scenarios.labels, labels)
    effects = (e for rows in scenarios for e in _Margins(averager, rows, fitted).effects(described))
    shown = progress_bar(effects, "Marginal effects", unit="effects")
    shown.total = len(index)
    batches = [(batch.estimates(fit), batch.gaps) for batch in in_batches(shown)]
    warn_of_averages([gaps for _, gaps in batches], len(outcome.labels))
    note = (
        f"Slopes for numbers and differences for factors, of which={which!r}, averaged over"
        f" {scenarios.note}.{fit_note(fit, scenarios)}"
    )
    estimates = Estimates.concatenate([found for found, _ in batches])
    return Effects(
        estimates.reshaped(len(index), len(outcome.labels)),
        index,
        outcome.labels,
        "Marginal effects",
        note,
        outcome.words,
    )
