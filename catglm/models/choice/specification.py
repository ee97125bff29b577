"""The conditional logit and its kin: the reference ratio, with attributes of the alternatives."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.expansion import Expansion
from catglm.core.expansion.probabilities import expand_likelihood
from catglm.core.integration.groups import posterior
from catglm.core.rows import Rows
from catglm.data.columns import Table
from catglm.data.sample import Observations
from catglm.inference.parameters import Shift
from catglm.inference.specification import View
from catglm.messages import FitError
from catglm.models.choice.encoding import EncodedUtilities
from catglm.models.choice.layout import AVAILABLE, Menu, PackedLayout
from catglm.models.choice.utility import (
    encode_columns,
)
from catglm.models.single import description

S = TypeVar("S", bound="ChoiceSpecification")

# A relation among columns of unit size holds in a case if it is broken by less than this.
_RELATION_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceSpecification(EncodedUtilities):
    """The reference ratio on encoded utilities: with the logistic cdf, the conditional logit."""

    title: ClassVar[str] = "conditional logit"

    def __str__(self) -> str:
        arguments = self.arguments()
        shown = ("ranked", "nests", "shared_nest", "random", "correlated", "panel")
        extras = "".join(f", {name}={arguments[name]!r}" for name in shown if name in arguments)
        return f"{super().__str__()[:-1]}{extras})"

    def as_kind(self, kind: type[S], **more: Any) -> S:
        """Return the same utilities in another kind of choice model."""
        return kind(**{f.name: getattr(self, f.name) for f in fields(ChoiceSpecification)} | more)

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
        """Return the logsum in money, of which a unit adds these to the columns and the offset."""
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
        """Return each utility less the reference's: -inf if unavailable, NaN if that one is."""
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

    def complete_data(self, names: Sequence[str]) -> str:
        """Write `data` without the cases that lack any of these columns, for `call`."""
        used = {*self.encoder.variables(self.active), self.layout.alternative}
        if not (names := [name for name in names if name not in used]):
            return "data"
        case = self.arguments()["case"]
        return f"data.groupby({case!r}).filter(lambda case: case[{names!r}].notna().all(axis=None))"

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
