"""Collect what the formulas of one or more models need, and read it in one go."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from patsy import Origin

from catglm.data.sample import Sample
from catglm.formula.expressions import Program
from catglm.formula.gathering import Gatherer
from catglm.formula.learning import compile_all, learn_encoder
from catglm.formula.parser import Expression, FormulaError, Term, parse
from catglm.formula.scope import Scope
from catglm.results.request import DataOptions, ModelOptions


class Plan(NamedTuple):
    """A model whose formulas are parsed, but which has not seen the rows."""

    options: ModelOptions
    terms: tuple[Term, ...]
    scale: tuple[Term, ...]
    offset: str | None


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
        self.response = [Program.compile(expression, scope) for expression in response]
        for program in self.response:
            if program.transforms:
                raise FormulaError(
                    "The response cannot use center() or the like. Compute it as a column first.",
                    program.expression.origin,
                )
        self.programs: dict[str, Program] = {}
        self.offsets: list[str] = []
        self._keys = {
            "weighting": options.weighting,
            "weights": (
                scope.option("freq_weights", options.freq_weights)
                or scope.option("sampling_weights", options.sampling_weights)
            ),
            **{name: scope.option(name, value) for name, value in options.clusters.items()},
        }
        self._reserved = {*scope.vectors, *(name for name in reserved if isinstance(name, str))}

    def terms(self, text: str, offset: Any = None) -> tuple[Term, ...]:
        """Parse a right-hand side. '.' leaves out the response, weights, clusters and offset."""
        taken = self._reserved | ({offset} if isinstance(offset, str) else set())
        formula = parse(text, (name for name in self.scope.column_names() if name not in taken))
        if formula.response not in ((), tuple(program.expression for program in self.response)):
            raise FormulaError(
                "This must be the model's response, or left out.", formula.response[0].origin
            )
        for expression in formula.removed:
            # A misspelt name would remove nothing. A scratch scope keeps it out of the row mask.
            Program.compile(expression, self.scope.scratch())
        return formula.terms

    def plan(self, text: str | Sequence[Term], options: ModelOptions) -> Plan:
        """Register everything that one model reads."""
        terms = self.terms(text, options.offset) if isinstance(text, str) else tuple(text)
        scale = () if options.scale is None else self.terms(options.scale, options.offset)
        for term in scale:
            if term.effect:
                raise FormulaError(
                    f"Scale terms take no {term.effect}() wrapper.",
                    term.factors[0].origin or Origin("", 0, 0),
                )
        needed = (
            factor
            for term in terms + scale
            for factor in term.factors
            if factor.code not in self.programs
        )
        self.programs |= compile_all(needed, self.scope)
        offset = self.scope.option("offset", options.offset)
        self.offsets += [offset] if offset else []
        return Plan(options, terms, scale, offset)

    def gatherer(self) -> Gatherer:
        """Describe what to read."""
        return Gatherer(
            self.response,
            self.options.categories,
            offsets=tuple(self.offsets),
            missing=self.options.missing,
            **self._keys,
        )

    def read(self) -> tuple[dict[str, Any], Sample]:
        """Read the sample. Also return the fields that every structure on it shares."""
        gatherer = self.gatherer()
        encoder, sample = learn_encoder(self.programs, self.scope.gather(gatherer))
        return {"encoder": encoder, "gatherer": gatherer}, sample
