"""Random-utility models: the reference ratio, with attributes that differ by alternative."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.rows import Rows
from catglm.data.columns import Coded, Table, as_coded, match_labels
from catglm.data.levels import SeenValues, merge_levels
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Regressor
from catglm.formula.gathering import Cleaned, Gatherer, any_missing, numbers
from catglm.formula.learning import learn_encoder
from catglm.formula.new_data import NewRows, claim_all
from catglm.formula.parser import Term, parse_response
from catglm.formula.scope import Scope
from catglm.inference.effects.prediction import by_blocks
from catglm.inference.parameters import Shift
from catglm.messages import listing
from catglm.models.choice.cases import AVAILABLE, Cases, ChoiceLayout, chosen, find_cases
from catglm.models.reading import Reader
from catglm.models.single.model import SingleModel
from catglm.models.single.reading import specify
from catglm.models.single.specification import SingleSpecification
from catglm.models.single.state import read_specification
from catglm.results.request import DataOptions, ModelOptions, Request
from catglm.saving.values import State, pick

_CHOSEN = "(chosen)"


class _LongData(NamedTuple):
    table: Table
    missing: dict[str, Array]
    cases: Cases

    @classmethod
    def read(
        cls, scope: Scope, case: str, alternative: str, alternatives: tuple[Any, ...] | None
    ) -> tuple[_LongData, tuple[Any, ...]]:
        table, missing = scope.read()
        if alternatives is None:
            seen = as_coded(table.columns[alternative])
            seen = seen[seen.codes >= 0]
            alternatives = tuple(
                merge_levels(
                    [SeenValues(0, tuple(seen.present()), seen.levels if seen.declared else None)]
                )[0]
            )
        return (
            cls(table, missing, find_cases(table, missing, case, alternative, alternatives)),
            alternatives,
        )

    def cleaned(self, layout: ChoiceLayout, gatherer: Gatherer, names: list[str]) -> Cleaned:
        """Return the complete cases, each with the alternative that it chose."""
        any_missing(self.missing, len(self.table), gatherer.missing)
        complete = np.flatnonzero(~self.cases.incomplete)
        program = gatherer.response[0]
        codes = np.zeros(len(self.cases.labels), np.intp)
        if len(complete):
            cases = self.cases.take(complete)
            marks = Table(
                {name: self.table.columns[name][cases.rows.ravel()] for name in program.variables},
                cases.rows.size,
            )
            codes[complete] = chosen(program.evaluate(marks), program.expression.code, cases)
        keys = [key for key in (gatherer.weights, gatherer.groups, gatherer.strata) if key]
        wide = layout.widen(self.table, self.cases, [*names, *keys]).assign(
            {_CHOSEN: Coded(codes, layout.alternatives, declared=True)}
        )
        by_case = replace(
            gatherer, response=[replace(program, variables=[_CHOSEN], source=None)], offsets=()
        )
        return by_case.select(wide, self.cases.incomplete, self.cases.incomplete, self.cases.labels)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceSpecification(SingleSpecification):
    """A specification whose tables have a row for each case, as `layout` describes."""

    layout: ChoiceLayout

    verb = "choice_glm"
    unit = "Cases"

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
            raise ValueError(
                f"{listing(wrong, 3)} varies within a case, so it can be global or local, but not a"
                " scale or stereotype term."
            )
        return attributes

    @cached_property
    def _long_names(self) -> list[str]:
        return [*self.encoder.variables(self.active), *([self.offset] if self.offset else [])]

    @cached_property
    def variables(self) -> dict[str, str]:
        names = (
            name for name in self.encoder.variables(self.active) if name != self.layout.alternative
        )
        return {wide: name for name in names for wide in self.layout.wide_names(name)}

    @property
    def other_columns(self) -> list[str]:
        wide = (key for name in self._long_names for key in self.layout.wide_names(name))
        return [AVAILABLE, *(key for key in wide if key not in self.variables)]

    def _read_long(self, scope: Scope) -> _LongData:
        layout = self.layout
        claim_all(scope, [layout.case, layout.alternative, *self._long_names], self.encoder)
        return _LongData.read(scope, layout.case, layout.alternative, layout.alternatives)[0]

    def read(self, scope: Scope) -> NewRows:
        table, _, cases = self._read_long(scope)
        complete = np.flatnonzero(~cases.incomplete)
        wide = self.layout.widen(table, cases, self._long_names)
        return NewRows(wide.take(complete), cases.labels, complete)

    def observe(self, data: Any, offset: Any = None) -> Observations:
        scope = self.open(data, offset)
        gatherer = self._gatherer_for(scope)
        return self._observed(
            gatherer, self._read_long(scope).cleaned(self.layout, gatherer, self._long_names)
        )

    def rows(self, table: Table, codes: Array | None = None, weights: Array | None = None) -> Rows:
        rows = super().rows(table, codes, weights)
        count = len(self.layout.alternatives)
        order = match_labels(self.equations, self.layout.alternatives)
        available = np.asarray(table.columns[AVAILABLE]).T[order]
        if not available[-1].all() and (
            not isinstance(self.cdf, Logistic) or any(r.effect == "local" for r in self.attributes)
        ):
            raise ValueError(
                f"The reference alternative {self.equations[-1]!r} is unavailable in some cases. "
                "With a cdf other than the logistic, or a local attribute, the model is undefined "
                "without it. Choose a reference that every case has, or drop those cases."
            )

        def against_reference(long_values: Array) -> Array:
            values = long_values.reshape(len(long_values), count, long_values.shape[1] // count)
            return values[:, order[:-1]] - values[:, order[-1:]]

        def attributes_of(block: Table) -> Array:
            long = self.layout.lengthen(block, self.encoder.variables(self.attributes))
            values = against_reference(self.encoder.encode(long, self.attributes))
            own = np.eye(len(order) - 1)[:, :, None]
            return np.concatenate(
                [
                    own * a if r.effect == "local" else a[None]
                    for r, a in zip(self.attributes, values)
                ]
            )

        attributes = offset = None
        if self.attributes:
            attributes = by_blocks(attributes_of, table, count * len(self.attributes))
        if self.offset in self.layout.varying:
            column = self.layout.lengthen(table, [self.offset]).columns[self.offset]
            offset = against_reference(numbers(column, "offset")[None])[0]
        elif rows.offset is not None:
            offset = numbers(rows.offset, "offset")
        return replace(
            rows,
            attributes=attributes,
            offset=offset,
            available=None if available.all() else available,
        )

    def applies(self, table: Table) -> dict[str, Array]:
        available = np.asarray(table.columns[AVAILABLE]).T
        layout = self.layout
        return {
            key: mask
            for name in layout.varying
            for key, mask in zip(layout.wide_names(name), available)
        }

    def shifts(self, variable: str) -> list[Shift] | None:
        name = self.variables[variable]
        shifts = super().shifts(name)
        if shifts is None or name == variable:
            return shifts
        alternative = self.layout.alternatives[self.layout.wide_names(name).index(variable)]
        if alternative == self.equations[-1]:
            return [shift._replace(factor=-shift.factor) for shift in shifts]
        return [shift for shift in shifts if self.equations[shift.intercept] == alternative]

    def remarks(self) -> list[str]:
        if isinstance(self.cdf, Logistic):
            return []
        return [
            f"With a cdf other than the logistic, the reference ({self.equations[-1]!r}) is part of"
            " the model: another reference gives another fit."
        ]

    def arguments(self) -> dict[str, Any]:
        arguments = {name: value for name, value in super().arguments().items() if name != "ratio"}
        return {**arguments, "case": self.layout.case, "alternative": self.layout.alternative}


class ChoiceModel(SingleModel):
    """The model that `choice_glm` builds."""

    kind = "choice"
    keywords = ("case", "alternative")
    specification: ChoiceSpecification

    @classmethod
    def suits(cls, request: Request) -> bool:
        return "case" in request.extras

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Any:
        case, alternative = request.extras["case"], request.extras["alternative"]
        return build_choice(request.formula, case, alternative, request.options, scope, options)

    def specification_state(self) -> State:
        layout = pick(self.specification.layout, "case alternative alternatives varying")
        return {**super().specification_state(), "layout": layout}

    @classmethod
    def restore_specification(cls, state: State, shared: State) -> SingleSpecification:
        kind = partial(ChoiceSpecification, layout=ChoiceLayout(**state["layout"]))
        return read_specification(state, shared, kind)


def build_choice(
    formula: str,
    case: str,
    alternative: str,
    options: ModelOptions,
    scope: Scope,
    data_options: DataOptions,
) -> ChoiceModel:
    """Read a choice model from long data."""
    if options.ratio not in (None, "reference"):
        raise ValueError(
            f"A choice model has the reference ratio, not {options.ratio!r}: alternatives have no"
            " order."
        )
    scope.require_memory("choice_glm")
    reader = Reader(parse_response(formula), scope, data_options, reserved=(case, alternative))
    if len(reader.response) > 1:
        raise ValueError(
            "The left side of a choice formula is one column that marks the chosen row."
        )
    plan = reader.plan(formula, replace(options, ratio="reference"))
    case = str(scope.option("case", case))
    alternative = str(scope.option("alternative", alternative))
    long, alternatives = _LongData.read(scope, case, alternative, None)
    names = list(
        dict.fromkeys(name for program in reader.programs.values() for name in program.variables)
    )
    used = [*names, *reader.offsets]
    varying = tuple(
        name
        for name in used
        if (long.cases.varies(long.table.columns[name]) & ~long.cases.incomplete).any()
    )
    layout = ChoiceLayout(case, alternative, alternatives, varying)
    gatherer = reader.gatherer()
    sample: Sample = gatherer.whole(long.cleaned(layout, gatherer, used))

    def offered(rows: Observations) -> Table:
        table = layout.lengthen(rows.table, names)
        available = np.asarray(rows.table.columns[AVAILABLE]).T
        return table if available.all() else table.take(np.flatnonzero(available))

    encoder, sample = learn_encoder(reader.programs, sample, offered)

    def with_default(term: Term) -> Term:
        read = {name for factor in term.factors for name in encoder.factors[factor.code].variables}
        return replace(
            term,
            effect=term.effect or options.design or ("global" if read & set(varying) else "local"),
        )

    specification = specify(
        plan._replace(terms=tuple(map(with_default, plan.terms))),
        sample.response,
        ChoiceSpecification,
        encoder=encoder,
        gatherer=gatherer,
        layout=layout,
    )
    assert isinstance(specification, ChoiceSpecification)
    return ChoiceModel.checked_on(specification.without_cancelled(), sample)
