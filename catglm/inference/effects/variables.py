"""How each variable of a model is varied: by a slope, or between some of its values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.columns import Coded, Table, as_coded, sort_labels
from catglm.formula.factors import Factor
from catglm.formula.parser import FormulaError
from catglm.inference.effects.population import Population
from catglm.inference.specification import Specification
from catglm.messages import as_list, check_choice

# A number that enters by steps is shown value by value if it has no more values than this.
_FEW_VALUES = 12
# The step of a numerical slope, relative to the value or to the variable's spread.
_STEP = 1e-4
# A step has a jump in it if a term changes this many times faster there than it does elsewhere.
_JUMP = 10.0
# A rate that grows by this factor when the step is cut to a tenth has no limit.
_UNEVEN = 2.0


class Variable(NamedTuple):
    """A variable of the model: `smooth` if it has slopes, else with `values` to contrast.

    It is `continuous` if it has more values than are worth listing.
    """

    name: str
    smooth: bool
    values: list[Any]
    continuous: bool = False


def chosen_columns(specification: Specification, variables: Any) -> list[str]:
    """List the table's columns. An attribute of a choice stands for one in each alternative."""
    columns = specification.variables
    if variables is None:
        return list(columns)
    names = []
    for name in as_list(variables):
        check_choice("variable", name, {**dict.fromkeys(columns.values()), **columns})
        names += [column for column, known in columns.items() if name in (column, known)]
    return list(dict.fromkeys(names))


def factors_of(specification: Specification, name: str) -> list[Factor]:
    """List the factors of the model's terms that read a variable."""
    return specification.factors_reading.get(specification.variables[name], [])


def _computed(specification: Specification, name: str, table: Table) -> list[Factor]:
    """List the numeric factors that are computed from a variable, on a table like this."""
    known = specification.variables[name]
    return [
        factor
        for factor in factors_of(specification, name)
        if factor.width and factor.program.source is not None
        if all(read == known or read in table.columns for read in factor.variables)
    ]


def _nudged(column: Array, reference: Array, step: float) -> tuple[Array, Array]:
    """Return values just below and above each one, without leaving a spline's range."""
    spread = reference.std() or 1.0
    size = step * np.clip(np.abs(column), 1e-3 * spread, spread)
    lowest, highest = min(reference.min(), column.min()), max(reference.max(), column.max())
    if lowest == highest:  # An attribute can be constant in one alternative.
        return column - size, column + size
    return np.maximum(column - size, lowest), np.minimum(column + size, highest)


def _rates(factor: Factor, table: Table, name: str, column: Array, *sides: Array) -> list[Array]:
    """Return how fast a factor changes on the way to each side; infinity if there is no way."""

    def values(at: Array) -> Array:
        return np.asarray(factor.values(table.assign({name: at})), float).reshape(len(at), -1)

    here = values(column)
    with np.errstate(all="ignore"):
        rates = [np.abs(values(side) - here).max(axis=1) / np.abs(side - column) for side in sides]
    return [np.where(np.isnan(rate), np.inf, rate) for rate in rates]


def slope_steps(
    specification: Specification, table: Table, name: str, reference: Array
) -> tuple[Array, Array]:
    """Return the values between which to take each row's slope. They straddle no jump."""
    column = np.asarray(table.columns[name], float)
    below, above = _nudged(column, reference, _STEP)
    upward, downward = np.ones((2, len(column)), bool)
    for factor in _computed(specification, name, table):
        down, up = _rates(factor, table, specification.variables[name], column, below, above)
        gentler = np.minimum(down, up)
        steepest = _JUMP * np.maximum(gentler, gentler.mean())
        downward &= down <= steepest
        upward &= up <= steepest
    return np.where(downward | ~upward, below, column), np.where(upward | ~downward, above, column)


def _lacks_slope(factor: Factor, table: Table, name: str, column: Array) -> bool:
    """Tell whether a factor is flat between steps, or has no slope on either side of some row."""
    sides = (*_nudged(column, column, _STEP), *_nudged(column, column, _STEP / 10))
    try:
        wide, narrow = np.reshape(_rates(factor, table, name, column, *sides), (2, 2, -1)).min(
            axis=1
        )
    except FormulaError:
        return True
    return not wide.any() or bool(narrow.max() > _UNEVEN * wide.max())


def describe_variable(specification: Specification, population: Population, name: str) -> Variable:
    """Decide from the variable's type, and from how the formula uses it, how to vary it."""
    if not (isinstance(name, str) and name in specification.variables):
        check_choice("variable", name, specification.variables)
    table = population.table
    column = table.columns[name]
    if not isinstance(column, Coded) and column.ndim > 1:
        raise ValueError(
            f"{name} is a matrix, which cannot be varied as one variable. Use named columns."
        )
    factors = factors_of(specification, name)
    numeric = not isinstance(column, Coded) and column.dtype.kind in "if"
    if numeric and all(factor.width for factor in factors):
        values = np.asarray(column, float)
        computed = _computed(specification, name, table)
        if not any(_lacks_slope(f, table, specification.variables[name], values) for f in computed):
            return Variable(name, True, [], continuous=True)
    if own := [f for f in factors if f.levels and f.program.source is None]:
        # Lead with the level that the formula's contrasts compare the others with.
        levels, coding = list(own[0].levels), own[0].codings.get(False)
        baseline = levels.pop(0 if coding is None else coding.baseline or 0)
        return Variable(name, False, [baseline, *levels])
    coded = as_coded(column)
    if isinstance(column, Coded) or len(coded.levels) <= _FEW_VALUES:
        present = coded.present()
        return Variable(name, False, present if coded.declared else sort_labels(present))
    quartiles = as_coded(population.quantiles(name, [0.25, 0.75])).levels
    return Variable(name, False, list(quartiles), continuous=numeric)


def as_dummy(population: Population, variable: Variable) -> Variable:
    """Treat a number that takes two values as a factor."""
    if variable.smooth and len(values := np.unique(population.own_values(variable.name)[0])) == 2:
        return Variable(variable.name, False, values.tolist())
    return variable
