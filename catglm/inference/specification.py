"""A model without its rows: what the tools may ask of every kind, and how it reads new data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.expansion.arithmetic import Expansion
from catglm.core.likelihood import Likelihood
from catglm.data.columns import Column, Table, as_coded
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance
from catglm.formula.encoder import Encoder, Regressor
from catglm.formula.factors import Factor
from catglm.formula.gathering import Gatherer, numbers
from catglm.formula.new_data import OFFSET, NewRows, claim_all, complete_rows, new_scope
from catglm.formula.scope import Scope
from catglm.inference.parameters import ModelTerm, Parameter, Shift
from catglm.messages import suggestion

# More values than this are a measurement, so new data may bring their own.
_MOST_CODES = 12
# The options of a prediction that are not the model's, and the values of `which` that take each.
OUTCOME_OPTIONS = {
    "scores": ("mean", "quantile"),
    "threshold": ("exceedance",),
    "q": ("quantile",),
    "interpolate": ("quantile",),
}


class View(NamedTuple):
    """Something more to predict: its labels, and its values (labels, n) at some parameters."""

    labels: pd.Index
    values: Callable[[Array, Table], Array]
    expand: Callable[[Array, Table], Expansion]
    is_probability: bool = False


class Outline(NamedTuple):
    """A model in three words."""

    ratio: str
    cdf: str
    design: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Specification(ABC):
    """A model without its rows. Arrays have observations along the last axis.

    Attributes
    ----------
    gatherer : Gatherer
        How the response and the weights were read.
    array_columns : tuple of str, optional
        For a model built from arrays, the names of the columns.
    """

    response: Response
    encoder: Encoder
    gatherer: Gatherer
    array_columns: tuple[str, ...] | None = None

    # The function that fits this kind of model, and what its observations are called.
    verb: ClassVar[str] = "catglm"
    unit: ClassVar[str] = "Rows"
    # Where an odds ratio holds, if not everywhere; and why exp(b) is none, if it is none.
    odds_scope: ClassVar[str] = ""
    odds_obstacle: ClassVar[str | None] = None
    # The keywords of `under` that a tree hands on to a node of this kind.
    options_taken: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def parameters(self) -> list[Parameter]: ...

    @property
    @abstractmethod
    def terms(self) -> list[ModelTerm]: ...

    @property
    @abstractmethod
    def variables(self) -> dict[str, str]:
        """The table's columns that have an effect, and the name that the formula knows each by."""

    @property
    @abstractmethod
    def other_columns(self) -> list[str]:
        """The other columns that probabilities depend on, such as an offset."""

    @abstractmethod
    def probabilities(self, params: Array, table: Table) -> Array:
        """Return pi, (J, n)."""

    @abstractmethod
    def expand(self, params: Array, table: Table) -> Expansion:
        """Return pi with its derivatives."""

    @abstractmethod
    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        """Return each row's log-likelihood for a unit of weight, (n,)."""

    @abstractmethod
    def row_scores(self, params: Array, rows: Observations) -> Array:
        """Return each row's score for a unit of weight, (k, n). See `units`."""

    @abstractmethod
    def members(self, node: str | None) -> Array:
        """Return, for each category, the child of the node that holds it, or -1."""

    @abstractmethod
    def views(self) -> Mapping[str, View]:
        """Return what `predict` offers beyond probabilities, by the value of `which`."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Return the formula and the options that give this model."""

    @abstractmethod
    def outline(self) -> Outline:
        """Name the ratio, the cdf and the design."""

    @property
    def optional_columns(self) -> list[str]:
        """The labels that new data may lack or leave missing, such as a row's group."""
        return []

    def drawn(self, params: Array, table: Table, rng: np.random.Generator) -> Array:
        """Return pi (J, n) given one new draw of whatever the rows of a unit share."""
        return self.probabilities(params, table)

    def nudged(self, step: float) -> Sequence[Specification]:
        """Return a copy for each independent source of error that is not a parameter.

        Each copy's predictions are moved by `step` standard deviations of its source.
        """
        return ()

    def shifts(self, variable: str) -> list[Shift] | None:
        """Say how a variable acts, if it does nothing but shift the intercepts."""
        return None

    def under(self, **options: Any) -> Specification:
        """Return the specification that predicts as these options ask.

        A kind of model takes its own options, and passes the rest on to be refused here.
        """
        if options:
            name = next(iter(options))
            hint = suggestion(name, (*self.options_taken, *OUTCOME_OPTIONS))
            raise TypeError(f"This kind of model takes no option {name!r}.{hint}")
        return self

    def for_averages(self) -> Specification:
        """Return the specification whose predictions margins average, unless told otherwise."""
        return self

    def for_data(self, scope: Scope) -> Specification:
        """Return the specification for new data, which may bring categories of their own."""
        return self

    def further_response(self, table: Table) -> Array | None:
        """Return what each row's response holds beyond its category, such as the later ranks."""
        return None

    def extends(self, smaller: Specification) -> bool:
        """Tell whether this model has every random effect and nest that a smaller one has."""
        needed = {p.name for p in smaller.parameters if p.effect in ("sd", "corr", "nest")}
        return needed <= set(self.names)

    def estimable(self, table: Table) -> Array | None:
        """Mark the probabilities, (J, n) or (n,), that the data determine; None for all."""
        return None

    def copied(self, table: Table, copies: Array) -> Table:
        """Give each copy of a unit its own identity, in rows that a bootstrap has repeated."""
        return table

    def complete_data(self, names: Sequence[str]) -> str:
        """Write `data` without the rows that lack any of these columns, for `call`."""
        return f"data.dropna(subset={list(names)!r})"

    def remarks(self) -> list[str]:
        """Return what a summary should say about this kind of model."""
        return []

    def units(self, table: Table) -> Array | None:
        """Number each row's independent unit, or return None if every row is its own.

        `row_loglikes` and `row_scores` must be given whole units, and only their weighted sums
        over a unit have a meaning.
        """
        return None

    def applies(self, table: Table) -> dict[str, Array]:
        """Mark where a variable has a meaning, if not everywhere: its alternative is available."""
        return {}

    @cached_property
    def names(self) -> list[str]:
        """The parameters' names."""
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def factors_reading(self) -> dict[str, list[Factor]]:
        """The factors of the model's terms, by each variable that they read."""
        found: dict[str, list[Factor]] = {}
        for code in dict.fromkeys(code for term in self.terms for code in term.factors):
            factor = self.encoder.factors.get(code)
            for name in factor.variables if factor else ():
                found.setdefault(name, []).append(self.encoder.factors[code])
        return found

    def open(self, data: Any, offset: Any = None) -> Scope:
        if offset is not None and OFFSET not in self.gatherer.offsets:
            raise ValueError(
                "offset= is for a fit whose offset was a vector. An offset column is read from the"
                " new data."
            )
        return new_scope(data, self.array_columns, offset)

    @property
    def aliased_variables(self) -> list[str]:
        """The columns that `estimable` checks if new data have them, though they have no effect."""
        return []

    def _claim_covariates(self, scope: Scope) -> None:
        claim_all(scope, [*self.variables, *self.other_columns])
        for name in self.aliased_variables:
            scope.claim(name, data_only=True)

    def read(self, scope: Scope) -> NewRows:
        self._claim_covariates(scope)
        rows = complete_rows(scope)
        offsets = {name: numbers(rows.table.columns[name], "offset") for name in self.other_columns}
        optional = self._optional(scope, rows.table, rows.complete)
        return rows._replace(table=rows.table.assign(offsets | optional))

    def _optional(self, scope: Scope, table: Table, rows: Array | None) -> dict[str, Column]:
        """Read the optional columns that the data have, at some rows, with -1 where missing."""
        scope = scope.scratch()
        lacking = (name for name in self.optional_columns if name not in table.columns)
        found, missing = scope.read([name for name in lacking if scope.claim(name, data_only=True)])
        columns: dict[str, Column] = {}
        for name, column in found.columns.items():
            coded = as_coded(column)
            coded = replace(coded, codes=np.where(missing.get(name, False), -1, coded.codes))
            columns[name] = coded if rows is None else coded[rows]
        return columns

    def weights_of(self, scope: Scope, rows: NewRows) -> Array:
        """Return the weights of the complete rows of new data, by the columns that it has."""
        gatherer, scope = self.gatherer, scope.scratch()
        counts = gatherer.response if gatherer.grouped else []
        names = [name for program in counts for name in program.variables]
        counted = bool(counts) and all(scope.claim(name, data_only=True) for name in names)
        name = gatherer.weights
        weighted = name is not None and scope.claim(name, data_only=True)
        table, missing = scope.read([*names * counted, *[str(name)] * weighted])
        kept = self.rows_of_units(scope, rows)
        if lacking := [name for name, mask in missing.items() if mask[kept].any()]:
            raise ValueError(f"{lacking[0]} is missing in some rows. Fill it, or drop those rows.")
        table, weights = table.take(kept), np.ones(len(kept))
        if weighted:
            weights = numbers(table.columns[str(name)], str(name), negative=False)
        if counted:
            weights = weights * sum(numbers(p.evaluate(table), "A count", False) for p in counts)
        return weights

    def rows_of_units(self, scope: Scope, rows: NewRows) -> Array:
        """Return a row of new data for each of the complete rows that `read` made of them."""
        return np.arange(len(rows.table)) if rows.complete is None else rows.complete

    def _gatherer_for(self, scope: Scope) -> Gatherer:
        """Read the response as the fit did, and the weights if the new data have their column."""
        weights = self.gatherer.weights
        claim_all(
            scope,
            (name for program in self.gatherer.response for name in program.variables),
        )
        weighted = weights is not None and scope.claim(weights)
        return replace(
            self.gatherer.without_design(),
            weights=weights if weighted else None,
            offsets=tuple(self.other_columns),
            missing="drop",
        )

    def observe(self, data: Any, offset: Any = None) -> Observations:
        scope = self.open(data, offset)
        scope.require_memory("Scoring new data")
        self._claim_covariates(scope)
        gatherer = self._gatherer_for(scope)
        part = gatherer.clean(scope)
        optional = self._optional(scope, part.table, part.positions)
        return self._observed(gatherer, part._replace(table=part.table.assign(optional)))

    def _observed(self, gatherer: Gatherer, part: Any) -> Observations:
        if not len(part.table):
            raise ValueError("The new data have no complete rows.")
        sampled = gatherer.weighting == "sampling" and part.weights is not None
        factor = 1 / part.weights.mean() if sampled else 1.0
        response = self.response
        if response.kind == "numbers" and len(response.categories) > _MOST_CODES:
            values = (value for value in part.outcome.present() if isinstance(value, int | float))
            response = replace(response, categories=tuple(sorted({*response.categories, *values})))
        return gatherer.finish(response, Provenance(), factor, part)


class ComponentSpecification(Specification):
    """The specification of one (ratio, cdf, design) model, whose terms can be revised."""

    aliased: tuple[Regressor, ...]

    @cached_property
    @abstractmethod
    def active(self) -> list[Regressor]:
        """The regressors that have coefficients."""

    @cached_property
    @abstractmethod
    def likelihood(self) -> Likelihood:
        """The likelihood in the public parameters."""

    @property
    @abstractmethod
    def confounded(self) -> set[str]:
        """The columns of factors whose coefficients depend on which aliased column was dropped."""

    @abstractmethod
    def start_from(self, other: Any, params: Array) -> Array | None:
        """Restate another model's estimates as this one's, or return None if they do not fit in."""

    @abstractmethod
    def revised(self, changes: Mapping[ModelTerm, str | None]) -> Self:
        """Drop terms (None), give them another effect, or add them to the "scale"."""
