"""Collect what the formulas of one or more models need, and read it in one go."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from patsy import Origin

from catglm.data.sample import Sample
from catglm.formula.compiling import compile_all, compile_expression
from catglm.formula.expressions import Program
from catglm.formula.gathering import Gatherer
from catglm.formula.learning import learn_encoder, learn_programs
from catglm.formula.parser import (
    Expression,
    Formula,
    FormulaError,
    RandomTerm,
    Term,
    parse,
)
from catglm.formula.scope import Scope
from catglm.formula.syntax import check_bare_names
from catglm.results.request import DataOptions, ModelOptions


class Plan(NamedTuple):
    """A model whose formulas are parsed, but which has not seen the rows.

    Attributes
    ----------
    groupings : dict
        The program of each expression to the right of a random term's bar, by its code.
    """

    options: ModelOptions
    terms: tuple[Term, ...]
    scale: tuple[Term, ...]
    offset: str | None
    intercept: bool
    random: tuple[RandomTerm, ...]
    groupings: Mapping[str, Program]
    quadrature: int | None = None


def _refuse_unwanted(formula: Formula, random: bool = False, no_intercept: bool = False) -> None:
    if formula.random and not random:
        raise FormulaError(
            f"The random term {formula.random[0].name} cannot be used here. Random terms belong in "
            "the main formula of catglm(); choice_glm() takes random= and panel= instead.",
            formula.random[0].groups[0].origin,
        )
    if not (formula.intercept or no_intercept):
        raise FormulaError(
            "A model always has its J-1 intercepts, one for each equation, so '- 1' and '0 +' do "
            "not apply. Remove this.",
            formula.no_intercept,
        )


class Reader:
    """Collects what one or more models need, then reads it from the data in one go."""

    def __init__(
        self,
        response: Sequence[Expression],
        scope: Scope,
        options: DataOptions,
        reserved: Iterable[Any] = (),
    ) -> None:
        self.scope, self.options = scope, options
        for check in scope.checks:
            check()
        self.response = [compile_expression(expression, scope) for expression in response]
        self.groupings: dict[str, Program] = {}
        self.programs: dict[str, Program] = {}
        self.offsets: list[str] = []
        design, replicates = options.clusters, options.clusters.get("replicates")
        self._gatherer = Gatherer(
            self.response,
            options.categories,
            scope.option("freq_weights", options.freq_weights)
            or scope.option("sampling_weights", options.sampling_weights),
            options.weighting,
            groups=scope.option("groups", design.get("groups")),
            strata=scope.option("strata", design.get("strata")),
            fpc=scope.option("fpc", design.get("fpc")),
            replicates=() if replicates is None else scope.options("replicates", replicates),
            missing=options.missing,
        )
        self._reserved = {*scope.vectors, *(name for name in reserved if isinstance(name, str))}

    def formula(self, text: str, offset: Any = None) -> Formula:
        """Parse a right-hand side. '.' leaves out the response, weights, clusters and offset."""
        taken = self._reserved | ({offset} if isinstance(offset, str) else set())
        columns = self.scope.column_names()
        check_bare_names(text, columns)
        formula = parse(text, (name for name in columns if name not in taken))
        if formula.response not in ((), tuple(program.expression for program in self.response)):
            raise FormulaError(
                "This must be the model's response, or left out.", formula.response[0].origin
            )
        for expression in formula.removed:
            # A misspelt name would remove nothing. A scratch scope keeps it out of the row mask.
            compile_expression(expression, self.scope.scratch())
        return formula

    def plan(
        self,
        text: str | Sequence[Term],
        options: ModelOptions,
        *,
        random: bool = False,
        no_intercept: bool = False,
    ) -> Plan:
        """Register everything that one model reads. The flags allow (1 | g) and '0 +'."""
        if isinstance(text, str):
            formula = self.formula(text, options.offset)
        else:
            formula = Formula("", (), tuple(text))
        _refuse_unwanted(formula, random, no_intercept)
        scale: tuple[Term, ...] = ()
        if options.scale is not None:
            _refuse_unwanted(parsed := self.formula(options.scale, options.offset))
            scale = parsed.terms
        slopes = tuple(slope for term in formula.random for slope in term.terms)
        for term in scale:
            if term.effect:
                raise FormulaError(
                    f"Scale terms take no {term.effect}() wrapper.",
                    term.factors[0].origin or Origin("", 0, 0),
                )
        needed = (
            factor
            for term in formula.terms + scale + slopes
            for factor in term.factors
            if factor.code not in self.programs
        )
        self.programs |= compile_all(needed, self.scope)
        offset = self.scope.option("offset", options.offset)
        self.offsets += [offset] if offset else []
        groups = [group for term in formula.random for group in term.groups]
        self.groupings = compile_all(groups, self.scope) | self.groupings
        groupings = {group.code: self.groupings[group.code] for group in groups}
        return Plan(
            options, formula.terms, scale, offset, formula.intercept, formula.random, groupings
        )

    def gatherer(self) -> Gatherer:
        """Describe what to read."""
        return replace(self._gatherer, response=self.response, offsets=tuple(self.offsets))

    def read(self) -> tuple[dict[str, Any], Sample]:
        """Read the sample. Also return the fields that every specification on it shares."""
        gatherer = self.gatherer()
        sample = learn_programs(self.groupings.values(), self.scope.gather(gatherer))
        encoder, sample = learn_encoder(self.programs, sample)
        return {"encoder": encoder, "gatherer": gatherer}, sample
