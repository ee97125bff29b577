"""The conditional logit and its kin: the reference ratio, with attributes of the alternatives."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from catglm import limits
from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic, StudentFamily
from catglm.core.expansion import Expansion
from catglm.core.expansion.probabilities import expand_likelihood
from catglm.core.integration.groups import Groups, posterior
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.eta import Predictor
from catglm.core.predictor.parts import Part
from catglm.core.rows import Rows
from catglm.core.threads import map_blocks
from catglm.data.columns import Table, match_labels
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Regressor
from catglm.formula.gathering import numbers
from catglm.formula.new_data import NewRows, claim_all
from catglm.formula.scope import Scope
from catglm.inference.parameters import ModelTerm, Parameter, Shift, marked
from catglm.inference.specification import View
from catglm.messages import FitError, as_list, listing
from catglm.models.choice.batches import joined
from catglm.models.choice.cases import Cases
from catglm.models.choice.gathering import Choices
from catglm.models.choice.layout import AVAILABLE, STAGE, Layout, Menu, PackedLayout, lay_out
from catglm.models.choice.outcomes import UNRANKED
from catglm.models.choice.utility import (
    UtilityColumn,
    constant_columns,
    encode_columns,
    regressor_columns,
)
from catglm.models.single import description
from catglm.models.single.specification import SingleSpecification

S = TypeVar("S", bound="ChoiceSpecification")

# A relation among columns of unit size holds in a case if it is broken by less than this.
_RELATION_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceSpecification(SingleSpecification):
    """A specification whose tables have a row for each case, as `layout` describes.

    Attributes
    ----------
    constants : bool
        Whether each alternative but the reference has one.
    outcome : {"marks", "counts", "ranks"}
    fixed : tuple of str
        Aliased parameters that are not a whole regressor's, such as one constant.
    relation : dict
        A weight for some coefficients, aliased ones included, that makes the same utility for all
        the alternatives of each fitted case.
    """

    layout: Layout
    constants: bool = True
    outcome: str = "marks"
    fixed: tuple[str, ...] = ()
    relation: Mapping[str, float] | None = None

    verb = "choice_glm"
    unit = "Cases"
    title: ClassVar[str] = "conditional logit"

    def as_kind(self, kind: type[S], **more: Any) -> S:
        """Return the same utilities in another kind of choice model."""
        return kind(**{f.name: getattr(self, f.name) for f in fields(ChoiceSpecification)} | more)

    # The columns and the parameters.

    def varies(self, regressor: Regressor) -> bool:
        """Tell whether a regressor differs between the alternatives of a case."""
        return any(name in self.layout.varying for name in self.encoder.variables([regressor]))

    def without_cancelled(self) -> Self:
        """Drop an attribute's columns that are the same in every utility, and so cancel.

        Coding `a:b` in full gives columns for the case's factor b alone.
        """

        def cancels(regressor: Regressor) -> bool:
            read = (
                name for code in regressor.term for name in self.encoder.factors[code].variables
            )
            attribute = regressor.effect == "global" and not set(read).isdisjoint(
                self.layout.varying
            )
            return attribute and not self.varies(regressor)

        return replace(self, regressors=tuple(r for r in self.regressors if not cancels(r)))

    @cached_property
    def attributes(self) -> list[Regressor]:
        attributes = [regressor for regressor in self.active if self.varies(regressor)]
        if wrong := [r.name for r in attributes if r.effect not in ("global", "local")]:
            raise FitError(
                f"{listing(wrong, 3)} varies within a case, so it can be global or local, but not a"
                " scale or stereotype term."
            )
        return attributes

    @property
    def written_out(self) -> bool:
        """Whether every coefficient has its own column of attributes, and there is no intercept.

        Otherwise the constants and the case's own variables keep their cheaper form.
        """
        return not self.constants or bool(self.fixed)

    def utility_columns(self, regressors: Iterable[Regressor]) -> list[UtilityColumn]:
        """List the constants and these regressors' columns, in the order of the parameters."""
        slopes = [(r, self.varies(r)) for r in regressors if r.effect in ("global", "local")]
        slopes.sort(key=lambda pair: 0 if pair[1] else 1 + (pair[0].effect == "local"))
        return [
            *(constant_columns(self.equations) if self.constants else ()),
            *(column for pair in slopes for column in regressor_columns(*pair, self.equations)),
        ]

    @cached_property
    def listed(self) -> list[UtilityColumn]:
        """The columns that the likelihood takes as attributes."""
        if not self.written_out:
            return [column for column in self.utility_columns(self.attributes) if column.varies]
        if any(regressor.effect == "stereotype" for regressor in self.active):
            raise FitError("Stereotype terms need a constant for every alternative.")
        fixed = set(self.fixed)
        return [c for c in self.utility_columns(self.active) if c.parameter.name not in fixed]

    @cached_property
    def columns(self) -> list[Regressor]:
        columns = SingleSpecification.columns.func(self)
        return [r for r in columns if r.effect == "scale"] if self.written_out else columns

    @cached_property
    def likelihood(self) -> Likelihood:
        if not self.written_out:
            return SingleSpecification.likelihood.func(self)
        predictor = Predictor.of(
            len(self.equations) - 1,
            {"scale": len(self.columns)},
            attributes=[False] * len(self.listed),
            shape=isinstance(self.cdf, StudentFamily),
            sign=1.0 if self.sign == "plus" else -1.0,
            intercepts=False,
            n_stored=self.storage.n_stored,
        )
        return Likelihood(self.ratio, self.cdf, predictor)

    @cached_property
    def parameters(self) -> list[Parameter]:
        if not self.written_out:
            return [*SingleSpecification.parameters.func(self), *self.further_parameters()]
        return [
            *(column.parameter for column in self.listed),
            *(Parameter(marked("scale", r.name), "scale", r.term, r.name) for r in self.columns),
            *[Parameter("cdf.log_df", "shape")] * isinstance(self.cdf, StudentFamily),
            *self.further_parameters(),
        ]

    def regressors_of(self, part: Part) -> list[Regressor]:
        if not (self.written_out and part.effect == "attribute"):
            return super().regressors_of(part)
        constant = Regressor("Intercept", (), "intercept", ())
        return [column.regressor or constant for column in self.listed]

    def further_parameters(self) -> list[Parameter]:
        """List the parameters that follow those of the predictor."""
        return []

    @cached_property
    def _long_names(self) -> list[str]:
        return [*self.encoder.variables(self.regressors), *([self.offset] if self.offset else [])]

    @cached_property
    def variables(self) -> dict[str, str]:
        names = self.encoder.variables(self.active)
        own = (name for name in names if name != self.layout.alternative)
        return {key: name for name in own for key in self.layout.columns(name)}

    @property
    def other_columns(self) -> list[str]:
        keys = (key for name in self._long_names for key in self.layout.columns(name))
        return [self.layout.key, *(key for key in keys if key not in self.variables)]

    def check_size(self, sample: Sample, penalized: bool = False) -> None:
        slots = self.layout.n_slots(sample.in_memory(self.verb).table).sum()
        size = len(self.parameters)
        if size > limits.PARAMETERS or slots * len(self.listed) > limits.DESIGN_CELLS / 4:
            raise FitError(
                f"The model has {size:,} parameters on {slots:,} pairs of a case and an"
                f" alternative, which is too large. With {len(self.equations):,} alternatives, use"
                " '0 +' and attributes alone: a column that is constant within a case takes a"
                " coefficient for each alternative."
            )

    @property
    def lost_parameters(self) -> tuple[str, ...]:
        """The aliased parameters that are not a whole regressor's."""
        return self.fixed

    def unaliased(self) -> Self:
        """Return the model with every parameter that its formula gives."""
        return replace(self, aliased=(), absent_levels=(), fixed=(), relation=None)

    def revised(self, changes: Mapping[ModelTerm, str | None]) -> Self:
        revised = super().revised(changes).unaliased()
        if isinstance(self.layout, PackedLayout) and "local" in changes.values():
            raise FitError("With so many alternatives in so few cases each, no term can be local.")
        return revised

    # Reading new data.

    def _cases(self, scope: Scope, names: Iterable[str]) -> Cases:
        layout = self.layout
        claim_all(scope, [*layout.identifiers, *names])
        return Cases.find(*scope.read(), as_list(layout.case), layout.alternative)

    def for_data(self, scope: Scope) -> Self:
        layout = self.layout
        if self.constants or any(column.slot is not None for column in self.listed):
            return self
        cases = self._cases(scope.scratch(), ())
        known = () if layout.by_place else layout.alternatives
        offered = cases.offered.levels
        new = [label for label, at in zip(offered, match_labels(offered, known)) if at < 0]
        if not new:
            return self
        wider = replace(layout, alternatives=(*known, *new), by_place=False)
        wider = lay_out(wider, cases, self.may_pack)
        if layout.by_place or wider.by_place:
            categories, reference = wider.alternatives, None
        else:
            categories, reference = (*self.response.categories, *new), int(self.order[-1])
        response = replace(self.response, categories=categories)
        return replace(self, layout=wider, response=response, reference=reference)

    @property
    def may_pack(self) -> bool:
        """Whether nothing but its attributes tells an alternative from the others."""
        return (
            isinstance(self.cdf, Logistic)
            and all(c.varies and c.slot is None for c in self.utility_columns(self.regressors))
            and self.offset in (None, *self.layout.varying)
        )

    def rows_of_units(self, scope: Scope, rows: NewRows) -> Array:
        first = self._cases(scope.scratch(), ()).first
        return first if rows.complete is None else first[rows.complete]

    def weights_of(self, scope: Scope, rows: NewRows) -> Array:
        weights, program = super().weights_of(scope, rows), self.gatherer.response[0]
        scope = scope.scratch()
        if self.outcome != "counts" or not all(map(scope.claim, program.variables)):
            return weights
        cases = self._cases(scope, ())
        counts = np.nan_to_num(np.asarray(program.evaluate(cases.table), float))
        return weights * cases.sum(counts)[cases.numbers[self.rows_of_units(scope, rows)]]

    def read(self, scope: Scope) -> NewRows:
        names = [*self._long_names, *self.layout.labels]
        cases = self._cases(scope, names)
        table = self.layout.by_case(cases, names)
        table = table.assign(self._optional(scope, table, cases.first))
        if not cases.incomplete.any():
            return NewRows(table, cases.labels)
        complete = np.flatnonzero(~cases.incomplete)
        return NewRows(table.take(complete), cases.labels, complete)

    def observe(self, data: Any, offset: Any = None) -> Observations:
        layout, scope = self.layout, self.open(data, offset)
        claim_all(scope, [*layout.identifiers, *self._long_names])
        gatherer = self._gatherer_for(scope)
        choices = Choices.read(scope, layout.case, layout.alternative, gatherer, self.outcome)
        part = choices.cleaned(layout, gatherer, [*self._long_names, *layout.labels])
        return choices.marked(self._observed(gatherer, part))

    # Encoding.

    @cached_property
    def _slots(self) -> Array:
        return match_labels(self.equations, self.layout.alternatives)

    @cached_property
    def _category_of(self) -> Array:
        return match_labels(self.layout.alternatives, self.response.categories)

    def menu(self, table: Table, names: Iterable[str] | None = None) -> Menu:
        """Lay out the attributes by slot, or else the named variables."""
        if names is None:
            names = self.encoder.variables(r for r in self.regressors if self.varies(r))
            names += [self.offset] if self.offset in self.layout.varying else []
        return self.layout.menu(table, dict.fromkeys(names), self._slots)

    def categories(self, menu: Menu) -> Array:
        """Return each slot's position among the response's categories, (S, n) or (S, 1)."""
        return self._category_of[menu.codes]

    def batches(self, table: Table) -> list[slice | Array]:
        """Cut a table into cases of about one size, few enough to work on at once."""
        return list(self.layout.batches(table, 1 + len(self.listed)))

    def by_batch(self, function: Callable[[slice | Array], Array], table: Table) -> Array:
        """Join a function's values (..., n) on the positions of each batch."""
        batches, result = self.batches(table), np.empty(0)
        for number, (batch, values) in enumerate(zip(batches, map_blocks(function, batches))):
            result = result if number else np.empty((*values.shape[:-1], len(table)))
            result[..., batch] = values
        return result

    def offsets(self, menu: Menu) -> Array:
        """Return each slot's offset, (S, n). One that is the case's own spares the reference."""
        if self.offset in self.layout.varying:
            return numbers(menu.table.columns[self.offset], "offset").reshape(menu.available.shape)
        offsets = np.zeros(menu.available.shape)
        if self.offset:
            offsets[:-1] = numbers(menu.cases.columns[self.offset], "offset")
        return offsets

    def listed_values(self, menu: Menu) -> Array:
        """Return the `listed` columns as they stand, (a, S, n)."""
        return encode_columns(self.encoder, self.listed, menu, self.likelihood.predictor.sign)

    def menu_rows(self, menu: Menu) -> Rows:
        """Encode a menu for the likelihood, as differences from its last slot."""
        if not menu.available[-1].all() and (
            not isinstance(self.cdf, Logistic) or any(r.effect == "local" for r in self.attributes)
        ):
            raise FitError(
                f"The reference alternative {self.equations[-1]!r} is unavailable in some cases. "
                "With a cdf other than the logistic, or a local attribute, the model is undefined "
                "without it. Choose a reference that every case has, or drop those cases."
            )
        n_slots, n = menu.available.shape
        attributes = self.listed_values(menu) if self.listed else None
        offsets = self.offsets(menu) if self.offset else None
        return Rows(
            self.storage.encode(menu.cases),
            np.zeros(n, np.intp),
            n_slots - 1,
            offset=None if offsets is None else offsets[:-1] - offsets[-1],
            attributes=None if attributes is None else attributes[:, :-1] - attributes[:, -1:],
            available=None if menu.available.all() else menu.available,
        )

    def _batch_rows(self, table: Table, codes: Array | None, weights: Array | None) -> Rows:
        menu = self.menu(table)
        rows = self.menu_rows(menu)
        if codes is not None:
            rows = replace(rows, y=((self.categories(menu) == codes) & menu.available).argmax(0))
        return replace(rows, weights=weights)

    def rows(self, table: Table, codes: Array | None = None, weights: Array | None = None) -> Rows:
        if isinstance(self.layout, PackedLayout):
            return self._batch_rows(table, codes, weights)

        def encoded(batch: slice | Array) -> Rows:
            own = (None if values is None else values[batch] for values in (codes, weights))
            return self._batch_rows(table.take(batch), *own)

        return joined(list(map_blocks(encoded, self.batches(table))))

    def choices(self, part: Observations) -> tuple[Rows, Groups]:
        """Encode each observation's choices: for ranks, of the best among those that are left."""
        rows = self.rows(part.table, part.codes, part.weights)
        if self.outcome != "ranks":
            return rows, Groups(np.arange(len(rows) + 1))
        menu = self.menu(part.table, [STAGE])
        stages = np.where(menu.available, menu.values(STAGE), -1)
        cases, slots = ((stages >= 0) & (stages < UNRANKED)).T.nonzero()
        left = stages[:, cases] >= stages[slots, cases]
        return replace(rows.take(cases), y=slots, available=left), Groups.of(cases)

    def encode(self, part: Observations) -> Rows:
        return self.choices(part)[0]

    def further_response(self, table: Table) -> Array | None:
        def hashes(batch: slice | Array) -> Array:
            menu = self.menu(table.take(batch), [STAGE])
            stages = menu.values(STAGE)
            later = menu.available & (stages > 0) & (stages < UNRANKED)
            return (later * np.sqrt(stages + 0.5) * np.log(2.0 + menu.codes)).sum(axis=0)

        return self.by_batch(hashes, table).round(9) if self.outcome == "ranks" else None

    # The model, by slot. Other kinds of choice model replace these.

    def shares(self, params: Array, menu: Menu) -> Array:
        """Return each slot's probability, (S, n)."""
        return self.likelihood.probabilities(params, self.menu_rows(menu))

    def expand_shares(self, params: Array, menu: Menu) -> Expansion:
        """Return `shares` with their derivatives."""
        return expand_likelihood(self.likelihood, params, self.menu_rows(menu))

    def expand_logsum(self, params: Array, menu: Menu) -> Expansion:
        """Return the expected greatest utility, less Euler's constant, (1, n)."""
        eta = self.expand_differences(params, menu)
        utilities = eta.take(np.append(np.arange(len(eta)), -1))
        logsum, shares = posterior(np.where(menu.available, utilities.values, -np.inf))
        return utilities.weighted_sum(shares[None]).chain(logsum[None]) + self.last(params, menu)

    def expand_surplus(self, params: Array, menu: Menu, slopes: Array, offset: Array) -> Expansion:
        """Return the logsum in money, given what a unit of it adds to the columns and the offset."""
        utility = self.utility_of(params, menu.cases, slopes, offset)
        return self.expand_logsum(params, menu) / (utility * np.sign(utility.values))

    def payments(self, params: Array, cost: int, positions: Sequence[int]) -> dict[str, float]:
        """Return what a unit of each parameter's column is worth, in units of the cost's."""
        sign = self.likelihood.predictor.sign
        return {self.names[at]: sign * params[at] / abs(params[cost]) for at in positions}

    def choice_loglikes(self, params: Array, rows: Rows) -> Array:
        """Return the log-likelihood of each choice."""
        return self.likelihood.row_loglikes(params, rows)

    def choice_scores(self, params: Array, rows: Rows) -> Array:
        """Return the score of each choice, (k, n)."""
        return self.likelihood.row_scores(params, rows)

    def expand_differences(self, params: Array, menu: Menu) -> Expansion:
        """Return each utility less the last slot's, (q, n)."""
        predictor = self.likelihood.predictor
        eta, design = self.likelihood.eta(params[: predictor.size], self.menu_rows(menu))
        return Expansion.of_predictor(eta, design, predictor)

    def require_utilities(self, purpose: str) -> None:
        """Refuse a model that gives no alternative a utility of its own."""
        if not isinstance(self.cdf, Logistic):
            raise ValueError(
                f"{purpose} needs a random-utility model, and with the {self.cdf.name} cdf this is"
                " none. Use the logistic cdf, with nests= or random= for a richer model."
            )
        if local := [":".join(r.term) for r in self.attributes if r.effect == "local"]:
            raise FitError(
                f"{purpose} needs each alternative's own utility, but local({local[0]}) is a"
                f" difference from the reference's. Write {local[0]}:{self.layout.alternative}."
            )

    def utility_of(self, params: Array, cases: Table, columns: Array, offset: Array) -> Expansion:
        """Return the utility, (1, n), of `listed` columns (a, n) with an offset (n,)."""
        predictor = self.likelihood.predictor
        everything = np.arange(predictor.size)
        slopes = Expansion.of_parameters(params, everything[predictor.positions["attribute"]])
        utility = (slopes.weighted_sum(columns[None]) + offset[None]) * predictor.sign
        if not predictor.has("scale"):
            return utility
        z = self.encoder.encode(cases, self.columns[predictor.spans["scale"]])
        log_scale = Expansion.of_parameters(params, everything[predictor.positions["scale"]])
        log_scale = log_scale.weighted_sum(z[None])
        return utility * log_scale.chain(shrink := np.exp(-log_scale.values), -shrink)

    def last(self, params: Array, menu: Menu) -> Expansion:
        """Return the last slot's utility, from its attributes as they stand, (1, n)."""
        self.require_utilities("A logsum")
        columns = self.listed_values(menu)[:, -1]
        return self.utility_of(params, menu.cases, columns, self.offsets(menu)[-1])

    # The model, by category.

    def by_category(self, values: Array, menu: Menu, absent: float) -> Array:
        """Move values from slots (S, n) to categories (J, n)."""
        result = np.full((len(self.equations), values.shape[1]), absent)
        if menu.codes.shape[1] == 1:
            result[self.categories(menu)[:, 0]] = np.where(menu.available, values, absent)
        else:
            slots, cases = menu.available.nonzero()
            result[self.categories(menu)[slots, cases], cases] = values[slots, cases]
        return result

    def probabilities(self, params: Array, table: Table) -> Array:
        def on_batch(batch: slice | Array) -> Array:
            menu = self.menu(table.take(batch))
            return self.by_category(self.shares(params, menu), menu, 0.0)

        return self.by_batch(on_batch, table)

    def expand_by_category(self, by_slot: Expansion, menu: Menu) -> Expansion:
        """Move values, with their derivatives, from slots to categories."""
        if not isinstance(self.layout, PackedLayout):
            return by_slot.take(self._position)
        everything = np.arange(len(self.equations))
        if self.layout.by_place:
            return by_slot.take(np.where(everything < len(by_slot), everything, -1))
        holds = (self.categories(menu) == everything[:, None, None]) & menu.available
        return by_slot.weighted_sum(holds.astype(float))

    def expand(self, params: Array, table: Table) -> Expansion:
        menu = self.menu(table)
        return self.expand_by_category(self.expand_shares(params, menu), menu)

    def _by_observation(
        self, function: Callable[[Array, Rows], Array], params: Array, part: Observations
    ) -> Array:
        def on_batch(batch: slice | Array) -> Array:
            rows, observations = self.choices(part.take(batch))
            return observations.sum(function(params, rows))

        return self.by_batch(on_batch, part.table)

    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        return self._by_observation(self.choice_loglikes, params, rows)

    def row_scores(self, params: Array, rows: Observations) -> Array:
        return self._by_observation(self.choice_scores, params, rows)

    def _expand_eta(self, params: Array, table: Table) -> Expansion:
        """Return each utility less the reference's: -inf if unavailable, NaN if the reference is."""
        menu = self.menu(table)
        eta = self.expand_differences(params, menu)
        offered = self.by_category(np.ones(menu.available.shape), menu, 0.0)[self.order] > 0
        if isinstance(self.layout, PackedLayout):
            eta = self.expand_by_category(eta.take(np.append(np.arange(len(eta)), -1)), menu)
            eta = eta.take(self.order[:-1]) - eta.take(self.order[-1:])
        return eta.chain(np.where(offered[:-1], np.where(offered[-1], eta.values, np.nan), -np.inf))

    def views(self) -> Mapping[str, View]:
        def logsum(params: Array, table: Table) -> Expansion:
            return self.expand_logsum(params, self.menu(table))

        def values(expand: Callable[[Array, Table], Expansion], at: Array, table: Table) -> Array:
            return self.by_batch(lambda batch: expand(at, table.take(batch)).values, table)

        equations = pd.Index(self.equations[:-1], tupleize_cols=False)
        return {
            "linear": View(equations, partial(values, self._expand_eta), self._expand_eta),
            "logsum": View(pd.Index(["logsum"]), partial(values, logsum), logsum),
        }

    def estimable(self, table: Table) -> Array | None:
        known, relation = super().estimable(table), self.relation
        if not relation:
            return known
        columns = [c for c in self.utility_columns(self.regressors) if c.parameter.name in relation]
        weights = [relation[column.parameter.name] for column in columns]

        def spreads(batch: slice | Array) -> Array:
            menu = self.menu(table.take(batch))
            values = encode_columns(self.encoder, columns, menu, self.likelihood.predictor.sign)
            utilities = np.where(menu.available, np.tensordot(weights, values, 1), np.nan)
            return np.fmax.reduce(utilities) - np.fmin.reduce(utilities)

        holds = ~(self.by_batch(spreads, table) > _RELATION_TOLERANCE)
        return holds if known is None else holds & known

    # What the tools ask.

    def applies(self, table: Table) -> dict[str, Array]:
        if isinstance(self.layout, PackedLayout):
            return {}
        available = np.asarray(table.columns[AVAILABLE]).T
        layout = self.layout
        return {
            key: mask
            for name in layout.varying
            for key, mask in zip(layout.columns(name), available)
        }

    def shifts(self, variable: str) -> list[Shift] | None:
        name = self.variables[variable]
        shifts = None if self.written_out or self.further_parameters() else super().shifts(name)
        if shifts is None or name == variable:
            return shifts
        alternative = self.layout.alternatives[self.layout.columns(name).index(variable)]
        if alternative == self.equations[-1]:
            return [shift._replace(factor=-shift.factor) for shift in shifts]
        return [shift for shift in shifts if self.equations[shift.intercept] == alternative]

    @property
    def is_random_utility(self) -> bool:
        """Whether each alternative has a utility of its own, and the greatest is chosen."""
        local = any(regressor.effect == "local" for regressor in self.attributes)
        return isinstance(self.cdf, Logistic) and not local

    def utility_text(self) -> str:
        """Write an alternative's utility, with each term's name standing for its columns."""
        text = description.equation(self).partition(" = F(")[2].partition(", where x_j")[0][:-1]
        return "V_j = " + (text if self.constants else re.sub(r"alpha_j( \+ | (?=-))?", "", text))

    def meaning(self) -> str:
        """Say what a positive coefficient does."""
        text = "A positive coefficient raises an alternative's utility, and so its probability."
        if not all(column.varies for column in self.utility_columns(self.active)):
            text += f" Constants and local effects are differences from {self.equations[-1]!r}."
        if self.likelihood.predictor.has("scale"):
            text += " A positive scale coefficient shrinks the utilities towards 0."
        return text

    def facts(self) -> list[list[str]]:
        """Describe what this kind of model adds to the utilities."""
        return []

    def remarks(self) -> list[str]:
        if isinstance(self.cdf, Logistic) or len(self.equations) == 2:
            return []
        probit = " In particular, it is not multinomial probit." * (self.cdf.name == "normal")
        return [
            "With a cdf other than the logistic this is not a random-utility model: making one"
            f" alternative worse can lower another's probability.{probit} The reference"
            f" ({self.equations[-1]!r}) is part of the model: another reference gives another fit."
        ]

    def arguments(self) -> dict[str, Any]:
        arguments = {name: value for name, value in super().arguments().items() if name != "ratio"}
        if not self.constants:
            left, right = arguments["formula"].split(" ~ ", 1)
            arguments["formula"] = f"{left} ~ 0" + ("" if right == "1" else f" + {right}")
        case, alternative = self.layout.case, self.layout.alternative
        return {
            **arguments,
            "case": case if isinstance(case, str) else list(case),
            **({"alternative": alternative} if alternative else {}),
            **{"ranks": {"ranked": True}, "counts": {"counts": True}}.get(self.outcome, {}),
        }
