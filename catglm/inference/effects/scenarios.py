"""Counterfactual rows: the fitted rows with some variables set, and averages over them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.rows import add, block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Coded, Column, Table, as_coded, match_labels, sort_labels
from catglm.formula.factors import Factor
from catglm.formula.parser import FormulaError
from catglm.inference.effects.prediction import row_width, rows_to_predict
from catglm.inference.protocol import Fit
from catglm.messages import check_choice, listing

# A number that enters by steps is shown value by value if it has no more values than this.
_FEW_VALUES = 12


class Population(NamedTuple):
    """Rows to average over, with weights that sum to 1. `applies` is as in `Specification`."""

    table: Table
    weights: Array
    applies: Mapping[str, Array] = MappingProxyType({})

    def setting(self, name: str, value: Any) -> Population:
        """Give one variable the same value in every row."""
        column = self.table.columns[name]
        size = len(self.table)
        if isinstance(column, Coded):
            if (position := match_labels([value], column.levels)[0]) < 0:
                column, position = Coded(column.codes, (value,)), 0
            constant: Column = Coded(
                np.full(size, position), column.levels, column.declared, column.ordered
            )
        elif isinstance(value, str) and column.dtype.kind not in "mM":
            raise ValueError(f"{name} is a number, so it cannot be set to {value!r}.")
        else:
            constant = np.full(size, value, column.dtype if column.dtype.kind in "mM" else None)
        return self._replace(table=self.table.assign({name: constant}))

    def own_values(self, name: str) -> tuple[Array, Array]:
        """Return a number's values and weights, leaving out the rows where it has no meaning."""
        kept = self.applies.get(name, slice(None))
        return np.asarray(self.table.columns[name])[kept], self.weights[kept] / self.weights[
            kept
        ].sum()

    def quantiles(self, name: str, shares: Any) -> Array:
        """Return observed values of a numeric variable."""
        column, weights = self.own_values(name)
        order = np.argsort(column)
        positions = np.searchsorted(np.cumsum(weights[order]), np.asarray(shares) - 1e-12)
        return column[order[positions.clip(max=len(order) - 1)]]

    def merged(self, names: Any) -> Population:
        """Merge the rows that agree on these variables."""
        groups = self.table.group_numbers(names)
        return Population(
            self.table.take(np.unique(groups, return_index=True)[1]),
            np.bincount(groups, self.weights),
        )


def fitted_population(fit: Fit, purpose: str) -> Population:
    """Return the rows that were fitted."""
    rows = fit.sample.in_memory(purpose).by_row()
    return Population(
        rows.table,
        rows.unit_weights() / rows.unit_weights().sum(),
        fit.specification.applies(rows.table),
    )


class Variable(NamedTuple):
    """A variable of the model: `smooth` if it has slopes, else with `values` to contrast.

    It is `continuous` if it has more values than are worth listing.
    """

    name: str
    smooth: bool
    values: list[Any]
    continuous: bool = False


def nudged(column: Array, reference: Array, step: float = 1e-4) -> tuple[Array, Array]:
    """Return values just below and above each one, without leaving a spline's range."""
    column = column.astype(float)
    spread = reference.std() or 1.0
    size = step * np.clip(np.abs(column), 1e-3 * spread, spread)
    lowest = min(reference.min(), column.min())
    highest = max(reference.max(), column.max())
    return np.maximum(column - size, lowest), np.minimum(column + size, highest)


def _jumps(factor: Factor, formula_name: str, column: Array, table: Table) -> bool:
    """Tell whether a numeric factor lacks a slope, as np.floor(x) does, or np.sqrt(x) at 0."""
    if (
        factor.program.source is None
        or factor.frozen
        or not set(factor.variables) <= set(table.columns)
    ):
        return False
    rows = np.r_[0 : len(table) : 1 + len(table) // 2000, column.argmin(), column.argmax()]
    try:
        wide, narrow = (
            np.abs(
                np.subtract(
                    *(
                        factor.values(table.take(rows).assign({formula_name: x}))
                        for x in nudged(column[rows], column, step)
                    )
                )
            ).max()
            for step in (1e-4, 1e-5)
        )
    except FormulaError:
        return True
    # A tenth of the step gives a tenth of the change wherever there is a finite slope.
    return bool(narrow >= 0.2 * wide)


def describe_variable(fit: Fit, population: Population, name: str) -> Variable:
    """Decide from the variable's type, and from how the formula uses it, how to vary it."""
    specification = fit.specification
    check_choice("variable", name, specification.variables)
    column = population.table.columns[name]
    formula_name = specification.variables[name]
    if not isinstance(column, Coded) and column.ndim > 1:
        raise ValueError(
            f"{name} is a matrix, which cannot be varied as one variable. Use named columns."
        )
    used = {code for term in specification.terms for code in term.factors}
    factors = [
        f
        for code, f in specification.encoder.factors.items()
        if code in used and formula_name in f.variables
    ]
    numeric = not isinstance(column, Coded) and column.dtype.kind in "if"
    if numeric and all(
        f.width and not _jumps(f, formula_name, np.asarray(column), population.table)
        for f in factors
    ):
        return Variable(name, True, [], continuous=True)
    if own := [f for f in factors if f.levels and (f.program.source is None or f.frozen)]:
        # Lead with the level that the formula's contrasts compare the others with.
        coding = own[0].codings.get(False)
        first = 0 if coding is None else int(coding.matrix.any(axis=1).argmin())
        return Variable(
            name, False, [own[0].levels[first], *own[0].levels[:first], *own[0].levels[first + 1 :]]
        )
    coded = as_coded(column)
    if isinstance(column, Coded) or len(coded.levels) <= _FEW_VALUES:
        return Variable(
            name, False, coded.present() if coded.declared else sort_labels(coded.present())
        )
    return Variable(
        name,
        False,
        list(as_coded(population.quantiles(name, [0.25, 0.75])).levels),
        continuous=numeric,
    )


def population_at(fit: Fit, at: Any, fitted: Population) -> Population:
    """Return the rows that `at` describes."""
    variables = fit.specification.variables
    if isinstance(at, Mapping):
        for name, value in at.items():
            check_choice("variable", name, variables)
            if np.ndim(value):
                raise ValueError(
                    f"at takes one value for {name}, not {listing(value, 3)}. Call once for each."
                )
            fitted = fitted.setting(name, value)
        return fitted
    if not isinstance(at, str):
        table = rows_to_predict(fit, at).table
        if not len(table):
            raise ValueError("at has no complete rows to average over.")
        return Population(table, np.full(len(table), 1 / len(table)))
    check_choice("at", at, ("overall", "mean", "median"))
    if at == "overall":
        return fitted
    population = fitted
    smooth = [name for name in variables if describe_variable(fit, fitted, name).smooth]
    for name in smooth:
        center = np.dot(*fitted.own_values(name)) if at == "mean" else fitted.quantiles(name, 0.5)
        population = population.setting(name, float(center))
    needed = {*variables, *fit.specification.other_columns}
    return population.merged(needed.difference(smooth))


def average(fit: Fit, population: Population, params: Array | None = None) -> Array:
    """Return the weighted total of each category's probability beside its gradient, (J, 1 + k)."""
    specification = fit.specification
    at = fit.estimate.params if params is None else params

    def block_total(rows: slice) -> Array:
        return (
            specification.expand(at, population.table.take(rows))
            .total(population.weights[rows], len(at))
            .toarray()
        )

    return reduce(
        add,
        map_blocks(block_total, block_slices(len(population.table), row_width(specification, 2))),
    )


def difference_label(value: Any, base: Any) -> str:
    """Name the contrast of two values."""
    first, second = (f"{v:.6g}" if isinstance(v, float) else str(v) for v in (value, base))
    return f"{first} - ({second})" if second.startswith("-") else f"{first} - {second}"


def value_labels(values: list[Any]) -> pd.Index:
    """Return values as the labels of a frame."""
    return pd.Index(values, tupleize_cols=False)
