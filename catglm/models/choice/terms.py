"""The terms and the parameters of the utilities, and the long data that they are read from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catglm import limits
from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic, StudentFamily
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.eta import Predictor
from catglm.data.columns import match_labels
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Regressor
from catglm.formula.new_data import NewRows, claim_all
from catglm.formula.scope import Scope
from catglm.inference.parameters import ModelTerm, Parameter, marked
from catglm.messages import FitError, as_list, listing
from catglm.models.choice.cases import Cases
from catglm.models.choice.gathering import Choices
from catglm.models.choice.layout import Layout, PackedLayout, lay_out
from catglm.models.choice.utility import (
    UtilityColumn,
    constant_columns,
    regressor_columns,
)
from catglm.models.single.specification import SingleSpecification


@dataclass(frozen=True, eq=False, kw_only=True)
class UtilityTerms(SingleSpecification):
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
        columns = SingleSpecification.columns.func(self)  # type: ignore[attr-defined]
        return [r for r in columns if r.effect == "scale"] if self.written_out else columns

    @cached_property
    def likelihood(self) -> Likelihood:
        if not self.written_out:
            return SingleSpecification.likelihood.func(self)  # type: ignore[attr-defined]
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
            own = SingleSpecification.parameters.func(self)  # type: ignore[attr-defined]
            return [*own, *self.further_parameters()]
        return [
            *(column.parameter for column in self.listed),
            *(Parameter(marked("scale", r.name), "scale", r.term, r.name) for r in self.columns),
            *[Parameter("cdf.log_df", "shape")] * isinstance(self.cdf, StudentFamily),
            *self.further_parameters(),
        ]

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
