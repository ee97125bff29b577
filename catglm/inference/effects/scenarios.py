"""The populations that `at` and `within` describe."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.cleaning import clean
from catglm.data.columns import Coded, Column, Table, as_coded, is_names, is_vector, sort_labels
from catglm.data.sample import Observations
from catglm.formula.new_data import NewRows
from catglm.formula.scope import Scope
from catglm.inference.effects.population import Draw, Population
from catglm.inference.effects.table import crossed
from catglm.inference.effects.variables import describe_variable
from catglm.inference.protocol import Fit
from catglm.inference.specification import Specification
from catglm.messages import as_list, check_choice

# More subgroups than this mean a measurement or an ID.
_MOST_SUBGROUPS = 1_000


def _population(specification: Specification, table: Table, weights: Array) -> Population:
    return Population(table, weights / weights.sum(), specification.applies(table))


def _drawn(population: Population, rows: Observations) -> Population:
    """Note that a population is these fitted rows, if a survey drew them."""
    if rows.provenance.weighting != "sampling":
        return population
    draw = Draw(rows.input_rows(), np.arange(len(rows)), rows.unit_weights().sum())
    return replace(population, draw=draw)


def fitted_population(fit: Fit, purpose: str) -> Population:
    """Return the rows that were fitted."""
    rows = fit.sample.in_memory(purpose).by_row()
    return _drawn(_population(fit.specification, rows.table, rows.unit_weights()), rows)


def value_labels(values: list[Any], name: str) -> pd.Index:
    """Return values as the labels of a frame."""
    return pd.Index(values, name=name, tupleize_cols=False)


def combinations_of(values: Mapping[str, list[Any]]) -> pd.Index | None:
    """Label every combination of some variables' values, with the last changing fastest."""
    labels = None
    for name, own in values.items():
        labels = beside(labels, value_labels(own, name))
    return labels


def beside(outer: pd.Index | None, inner: pd.Index) -> pd.Index:
    """Cross two sets of labels, of which the first may be absent."""
    return inner if outer is None else crossed(outer, inner)


def named_subgroups(within: Any) -> dict[str, Any]:
    """Return each variable of `within` by name: its vector, or None for a column."""
    if within is None:
        return {}
    if isinstance(within, Mapping | pd.DataFrame):
        return dict(within.items())
    if isinstance(within, str) or is_names(within):
        return dict.fromkeys(as_list(within))
    several = isinstance(within, list | tuple) and any(map(is_vector, within))
    named: dict[str, Any] = {}
    for one in within if several else [within]:
        name = one if isinstance(one, str) else str(getattr(one, "name", None) or "within")
        if name in named:
            raise ValueError(f"within has two variables named {name!r}. Pass a dict of them.")
        named[name] = None if isinstance(one, str) else one
    return named


def _fitted_column(fit: Fit, rows: Observations, name: str, vector: Any) -> Column:
    """Read a variable of `within` from the fit's table, its data, or the user's vector."""
    recipe = getattr(fit.model, "recipe", None)
    if vector is None and name not in rows.table.columns and recipe is not None:
        if name not in recipe.scope.data:
            raise ValueError(f"within={name!r}: {recipe.scope.not_found(name)}")
        vector = recipe.scope.data[name]
    if (
        recipe is not None
        and is_vector(vector)
        and len(vector) == recipe.scope.n_rows != len(rows.labels)
    ):
        # The data have several rows for each unit, as a choice's have for each case.
        scope = fit.specification.open(recipe.scope.data)
        units = fit.specification.read(scope)
        labels = units.index if units.complete is None else units.index[units.complete]
        places = fit.specification.rows_of_units(scope, units)[labels.get_indexer(rows.index)]
        return _column_of(scope, places, name, vector)
    return rows.column("within" if vector is None else name, name if vector is None else vector)


def _column_of(scope: Scope, kept: Array, name: str, vector: Any) -> Column:
    """Read a column of new data at some rows."""
    if vector is None and name not in scope.data:
        raise ValueError(f"within={name!r}: {scope.not_found(name)}")
    column, missing = clean(scope.data[name] if vector is None else vector, name)
    if len(column) != scope.n_rows:
        raise ValueError(f"{name} needs one value for each of the {scope.n_rows:,} rows.")
    if missing is not None and missing[kept].any():
        raise ValueError(f"{name} is missing in some rows. Fill it, or drop those rows.")
    return column[kept]


def _same(given: Column, fitted: Column) -> bool:
    """Tell whether a column repeats the fitted one, or is set to one value."""
    if isinstance(given, Coded) or isinstance(fitted, Coded):
        given, fitted = as_coded(given).recode(as_coded(fitted).levels)[0], as_coded(fitted).codes
    values = np.asarray(given)
    return np.array_equal(values, np.asarray(fitted)) or bool((values == values[0]).all())


def _as_drawn(fit: Fit, population: Population, index: pd.Index, names: list[str]) -> Population:
    """Recognize given rows as rows of the survey, by their labels, weights and values."""
    if fit.sample.provenance.weighting != "sampling" or not isinstance(fit.sample, Observations):
        return population
    fitted = fit.sample.by_row()
    if index.equals(fitted.index):
        places = np.arange(len(index))
    elif fitted.index.is_unique and index.is_unique:
        places = fitted.index.get_indexer(index)
    else:
        return population
    rows = fitted.take(places)
    weights = rows.unit_weights()
    own = places.min() >= 0 and np.allclose(weights / weights.sum(), population.weights, atol=0)
    if own and all(_same(population.table.columns[n], rows.table.columns[n]) for n in names):
        return _drawn(population, rows)
    return population


def weights_for(fit: Fit, specification: Specification, scope: Scope, rows: NewRows) -> Array:
    """Return the weights of a frame's complete rows.

    Weights that the fit was given as a vector are in no frame. They go with the fit's own index,
    and with any part of it whose rows are unchanged.
    """
    weights, name = specification.weights_of(scope, rows), specification.gatherer.weights
    if not (name and name.startswith("(") and isinstance(fit.sample, Observations)):
        return weights
    fitted = fit.sample.by_row()
    complete = slice(None) if rows.complete is None else rows.complete
    if rows.index.equals(fitted.labels):
        return np.bincount(fitted.input_rows(), fitted.weights, len(fitted.labels))[complete]
    if not fitted.index.is_unique:
        return weights
    places = fitted.index.get_indexer(rows.index[complete])
    if not len(places) or places.min() < 0:
        return weights
    own = fitted.take(places)
    names = specification.variables.keys() & fit.specification.variables.keys()
    unchanged = all(_same(rows.table.columns[n], own.table.columns[n]) for n in names)
    return own.unit_weights() if unchanged else weights


def _given_population(
    fit: Fit, specification: Specification, frame: Any, within: dict[str, Any]
) -> tuple[Specification, Population, dict[str, Column]]:
    """Read the rows of a frame, with their weights and their variables of `within`."""
    scope = specification.open(frame)
    scope.require_memory("Anything but predict()")
    specification = specification.for_data(scope)
    rows = specification.read(scope)
    weights = weights_for(fit, specification, scope, rows)
    kept = np.flatnonzero(weights)
    if not len(kept):
        raise ValueError("at has no complete rows to average over.")
    places = specification.rows_of_units(scope, rows)[kept]
    columns = {name: _column_of(scope, places, name, vector) for name, vector in within.items()}
    population = _population(specification, rows.table.take(kept), weights[kept])
    index = rows.index[kept if rows.complete is None else rows.complete[kept]]
    names = [name for name in specification.variables if name in fit.specification.variables]
    return specification, _as_drawn(fit, population, index, names), columns


def _subgroups(columns: Mapping[str, Column]) -> tuple[pd.Index | None, list[Array | None]]:
    """Return the labels and the rows of each combination that occurs, in the levels' order."""
    if not columns:
        return None, [None]
    keys, levels = [], []
    for name, column in columns.items():
        if not isinstance(column, Coded) and column.ndim > 1:
            raise ValueError(f"within takes one value for each row, and {name} is a matrix.")
        coded = as_coded(column)
        levels.append(coded.present() if coded.declared else sort_labels(coded.present()))
        keys.append(coded.recode(levels[-1])[0])
    rows = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys)))).indices
    if len(rows) > _MOST_SUBGROUPS:
        raise ValueError(
            f"within gives {len(rows):,} subgroups; the limit is {_MOST_SUBGROUPS:,}. Group a"
            " measurement with pd.cut, or set it to a few values with at={name: [...]}."
        )
    order = sorted(rows)
    codes = np.reshape(order, (len(order), -1)).T
    labels = [value_labels(own, name)[at] for name, own, at in zip(columns, levels, codes)]
    index = labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)
    return index, [rows[key] for key in order]


@dataclass(frozen=True, eq=False)
class Scenarios:
    """A population for each subgroup, and for each combination of the values listed in `at`.

    Attributes
    ----------
    specification : Specification
        The one that reads these rows.
    fitted : Population
        The fitted rows as they are, which say how each variable is varied.
    labels : Index, optional
        None if there is one population, with nothing to tell it from.
    fixed : set of str
        The variables that have one value in each population.
    """

    specification: Specification
    fitted: Population
    labels: pd.Index | None
    groups: list[Population]
    settings: dict[str, list[Any]]
    fixed: set[str]
    note: str

    def __len__(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    def __iter__(self) -> Iterator[Population]:
        for group, values in itertools.product(
            self.groups, itertools.product(*self.settings.values())
        ):
            for name, value in zip(self.settings, values):
                group = group.setting(name, value)
            yield group

    @classmethod
    def read(
        cls, fit: Fit, specification: Specification, at: Any, within: Any, purpose: str
    ) -> Scenarios:
        """Read a tool's `at` and `within`."""
        at, named = "overall" if at is None else at, named_subgroups(within)
        if isinstance(at, str | Mapping):
            population = fitted = fitted_population(fit, purpose)
            rows = fit.sample.in_memory(purpose).by_row()
            columns = {name: _fitted_column(fit, rows, name, v) for name, v in named.items()}
            note = "the fitted rows"
        else:
            specification, population, columns = _given_population(fit, specification, at, named)
            known = specification.variables.keys() <= fit.specification.variables.keys()
            held = known and isinstance(fit.sample, Observations)
            fitted = fitted_population(fit, purpose) if held else population
            note = "the given rows"
        labels, members = _subgroups(columns)
        groups = [population if rows is None else population.subgroup(rows) for rows in members]
        if columns:
            note += f" in each subgroup of {' and '.join(columns)}"
        settings = _settings(specification, at, columns) if isinstance(at, Mapping) else {}
        if listed := {n: values for n, values in settings.items() if np.ndim(at[n])}:
            labels = beside(labels, combinations_of(listed))
        if settings:
            note += f", with {' and '.join(n if n in listed else f'{n} = {at[n]}' for n in at)} set"
        if isinstance(at, str) and at != "overall":
            check_choice("at", at, ("overall", "mean", "median"))
            groups = _centered(specification, fitted, groups, at)
            note += f", with numbers at their {at}s"
        fixed = {*settings, *(name for name, vector in named.items() if vector is None)}
        return cls(specification, fitted, labels, groups, settings, fixed, note)


def _settings(
    specification: Specification, at: Mapping[str, Any], within: Mapping[str, Column]
) -> dict[str, list[Any]]:
    for name, value in at.items():
        check_choice("variable", name, [*specification.variables, *specification.aliased_variables])
        if np.ndim(value) and (not len(value) or name in within):
            problem = "is in within too" if len(value) else "has no values"
            raise ValueError(f"{name} in at {problem}. Give it values in one place.")
    return {name: list(value) if np.ndim(value) else [value] for name, value in at.items()}


def without_repeats(
    specification: Specification, population: Population, ignoring: Container[str]
) -> Population:
    """Merge the rows that agree on all that the model reads, but for some variables."""
    if any(factor.program.refusal for factor in specification.encoder.factors.values()):
        return population  # Such a term can differ between rows whose variables agree.
    extra = [*specification.optional_columns, *specification.aliased_variables]
    held = (name for name in extra if name in population.table.columns)
    needed = dict.fromkeys([*specification.variables, *specification.other_columns, *held])
    return population.merged(name for name in needed if name not in ignoring)


def _centered(
    specification: Specification, fitted: Population, groups: list[Population], at: str
) -> list[Population]:
    """Put each number at its mean or median in each group."""
    names = specification.variables
    smooth = {name for name in names if describe_variable(specification, fitted, name).smooth}
    # An aliased number follows the others, so that the point keeps their relation.
    factors = specification.encoder.factors.values()
    labelled = {name for factor in factors if not factor.width for name in factor.variables}
    held = groups[0].table.columns.keys() - labelled - names.keys()
    smooth |= held.intersection(specification.aliased_variables)
    centered = []
    for group in groups:
        merged = without_repeats(specification, group, smooth)
        centers = {
            name: np.dot(*group.own_values(name)) if at == "mean" else group.quantiles(name, 0.5)
            for name in smooth
        }
        columns = {name: np.full(len(merged.table), float(one)) for name, one in centers.items()}
        centered.append(replace(merged, table=merged.table.assign(columns)))
    return centered
