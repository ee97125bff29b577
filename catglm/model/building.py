"""From a formula, data and options to a specification and its sample."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple

from patsy import Origin

from catglm.core.cdfs import resolve_cdf
from catglm.core.predictor import THRESHOLDS
from catglm.core.ratios import resolve_ratio
from catglm.formula.columns import match_labels
from catglm.formula.encoder import Encoder
from catglm.formula.expressions import Program
from catglm.formula.gathering import Gatherer, compile_all, learn_encoder
from catglm.formula.parser import Expression, FormulaError, Term, parse, parse_response
from catglm.formula.response import Response
from catglm.formula.sample import Sample
from catglm.formula.scope import Scope
from catglm.messages import check_choice, listing, suggestion
from catglm.model.specification import Specification


class AmbiguousWeightsError(TypeError, ValueError):
    """`weights=` is an unknown keyword, and also a mistake about the data."""


@dataclass(frozen=True)
class ModelOptions:
    """The options of one (ratio, cdf, design) model, as the user gave them."""

    ratio: str | None = None
    cdf: Any = "logistic"
    design: str | None = None
    reference: Any = None
    sign: str = "plus"
    scale: str | None = None
    thresholds: str = "flexible"
    offset: Any = None

    def __post_init__(self) -> None:
        if self.ratio is not None:
            resolve_ratio(self.ratio)
        object.__setattr__(self, "cdf", resolve_cdf(self.cdf))
        if not isinstance(self.scale, str | None):
            raise ValueError("scale is a right-hand side in the data's columns, such as 'x1 + x2'.")
        check_choice("design", self.design, (None, "global", "local"))
        check_choice("sign", self.sign, ("plus", "minus"))
        check_choice("thresholds", self.thresholds, THRESHOLDS)


@dataclass(frozen=True)
class DataOptions:
    """The options that say which rows count, and how much."""

    categories: Any = None
    freq_weights: Any = None
    sampling_weights: Any = None
    missing: str = "drop"
    clusters: Mapping[str, Any] = field(default_factory=dict, metadata={"internal": True})

    def __post_init__(self) -> None:
        if self.freq_weights is not None and self.sampling_weights is not None:
            raise ValueError(
                "Pass freq_weights or sampling_weights, not both. With a weighted sample, give each"
                " sampled unit its own row."
            )

    @property
    def weighting(self) -> str | None:
        """The kind of weights, if there are any."""
        if self.freq_weights is not None:
            return "frequency"
        return None if self.sampling_weights is None else "sampling"


@cache
def option_names(kind: Any) -> tuple[str, ...]:
    """List the keywords that an options class takes."""
    return tuple(option.name for option in fields(kind) if not option.metadata)


def sort_options(options: Mapping[str, Any], *groups: Iterable[str]) -> list[dict[str, Any]]:
    """Share keywords out among groups of names, and refuse any that are left."""
    groups = tuple(map(list, groups))
    valid = [name for group in groups for name in group]
    for name in options:
        if name == "weights":
            raise AmbiguousWeightsError(
                "There are two kinds of weights, with different standard errors. Pass "
                "freq_weights if a row stands for that many identical observations, or "
                "sampling_weights if the weights are inverse probabilities of selection."
            )
        if name not in valid:
            hint = " Did you mean 'cdf'?" if name in ("link", "distr") else suggestion(name, valid)
            raise TypeError(f"Unknown option {name!r}.{hint} The options are {listing(valid, 30)}.")
    return [{name: options[name] for name in group if name in options} for group in groups]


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


def _reference(options: ModelOptions, response: Response, ratio: str) -> int | None:
    if options.reference is None:
        return None
    if ratio != "reference":
        raise ValueError(
            f"reference= applies to the reference ratio, not the {ratio} one. Set the order with"
            " categories=."
        )
    position = int(match_labels([options.reference], response.categories)[0])
    if position < 0:
        check_choice("reference", options.reference, response.categories)
    return None if position == len(response.categories) - 1 else position


def specify(
    plan: Plan, response: Response, kind: type[Specification] = Specification, **shared: Any
) -> Specification:
    """Apply a plan to the response and the factors that the data turned out to have."""
    options, encoder = plan.options, shared["encoder"]
    assert isinstance(encoder, Encoder)
    ratio = resolve_ratio(options.ratio or response.default_ratio())
    if ratio.ordinal:
        response.require_order(f"The {ratio.name} ratio")
    elif options.thresholds != "flexible":
        raise ValueError(
            f"thresholds={options.thresholds!r} needs an ordinal ratio: the reference ratio has no"
            " thresholds."
        )
    effect = options.design or ("global" if ratio.ordinal else "local")
    return kind(
        response=response,
        ratio=ratio,
        cdf=options.cdf,
        regressors=(
            *encoder.regressors(plan.terms, effect),
            *encoder.regressors(plan.scale, "scale"),
        ),
        reference=_reference(options, response, ratio.name),
        sign=options.sign,
        thresholds=options.thresholds,
        offset=plan.offset,
        **shared,
    )


def build(
    formula: str, scope: Scope, data_options: DataOptions, options: ModelOptions
) -> tuple[Specification, Sample]:
    """Read one model and its rows."""
    reader = Reader(parse_response(formula), scope, data_options)
    plan = reader.plan(formula, options)
    shared, sample = reader.read()
    return specify(plan, sample.response, **shared), sample
