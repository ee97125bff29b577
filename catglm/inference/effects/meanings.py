"""What exp(b) means for a model, in words."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from catglm.formula.factors import Factor
from catglm.inference.effects.outcomes import written
from catglm.inference.parameters import SLOPES, Parameter
from catglm.inference.protocol import Component, Fit
from catglm.inference.report import child_labels

# What a row of the table is: a ratio, one that holds at some values, a ratio of ratios, or none.
PLAIN, CONDITIONAL, INTERACTION, CURVE = "plain", "conditional", "interaction", "curve"


def _joined(words: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(words))


class Meanings:
    """The words for one component of a fit."""

    def __init__(self, fit: Fit, node: str | None) -> None:
        self.fit, self.node = fit, node
        self.part: Component = fit.components[node]
        self.specification: Any = self.part.specification
        self.likelihood = self.part.likelihood
        self.is_odds = self.likelihood.cdf.name == "logistic"
        self.factors: dict[str, Factor] = self.specification.encoder.factors

    @property
    def kind(self) -> str:
        """What the ratio is of."""
        return "odds" if self.is_odds else "hazard"

    @property
    def direction(self) -> float:
        """The sign that makes a coefficient a log ratio. Odds can be turned round, hazards not."""
        return 1.0 if self.is_odds else self.likelihood.predictor.sign

    @cached_property
    def obstacle(self) -> str | None:
        """Why exp(b) is no ratio, if it is none."""
        likelihood = self.likelihood
        if reason := self.specification.odds_obstacle:
            return reason
        if likelihood.predictor.has("scale"):
            return "with scale terms, the ratio differs from row to row"
        stagewise = likelihood.ratio.concave or len(self.part.equations) == 2
        if self.is_odds or (likelihood.cdf.name == "gumbel_min" and stagewise):
            return None
        return (
            f"exp(b) is no odds or hazard ratio for the {likelihood.ratio.name} ratio with the"
            f" {likelihood.cdf.name} cdf"
        )

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.part.equations)}

    @cached_property
    def _names(self) -> dict[Any, str]:
        return child_labels(self.fit.specification, self.node, self.part.equations)

    def sides(self, category: Any) -> tuple[str, str]:
        """Name what one equation, or with None each equation, compares."""
        labels, ratio = self.part.equations, self.likelihood.ratio.name
        last = self._names[labels[-1]]
        if len(labels) == 2:
            return self._names[labels[0]], last
        if category is None:
            return {
                "reference": ("any other category", last),
                "adjacent": ("a category", "the next higher"),
                "sequential": ("stopping at a category", "going higher"),
                "cumulative": ("a lower category", "a higher category"),
            }[ratio]
        own, following = self._names[category], self._names[labels[self._places[category] + 1]]
        return {
            "reference": (own, last),
            "adjacent": (own, following),
            "sequential": (f"stopping at {own}", "going higher"),
            "cumulative": (f"{own} or lower", f"{following} or higher"),
        }[ratio]

    def event(self, category: Any, attribute: bool = False) -> str:
        """Say what the odds or the hazard are of, in one equation or (None) in all."""
        upright = self.likelihood.predictor.sign > 0
        if self.is_odds and attribute:
            words = (
                f"odds {'for' if upright else 'against'} an alternative, when its own value rises"
            )
        elif self.is_odds:
            first, second = self.sides(category)[:: 1 if upright else -1]
            words = f"odds of {first} vs {second}"
        elif category is None or len(self.part.equations) == 2:
            words = "hazard of stopping at a lower category"
        elif self.likelihood.ratio.paired:
            words = f"cumulative hazard of stopping by {self._names[category]}"
        else:
            words = f"hazard of stopping at {self._names[category]}"
        return ", ".join(filter(None, [words, self.specification.odds_scope]))

    def reads(self, codes: Iterable[str]) -> list[str]:
        """List the variables that some factors read."""
        return list(dict.fromkeys(name for code in codes for name in self.factors[code].variables))

    @cached_property
    def terms(self) -> dict[str, list[tuple[str, ...]]]:
        """The terms that read each variable."""
        found: dict[str, list[tuple[str, ...]]] = {}
        for term in dict.fromkeys(
            p.term for p in self.specification.parameters if p.effect in SLOPES
        ):
            for name in self.reads(term):
                found.setdefault(name, []).append(term)
        return found

    def _rivals(self, code: str) -> list[str]:
        """List the other factors that move whenever this one does."""
        own = set(self.factors[code].variables)
        others = (other for name in own for term in self.terms[name] for other in term)
        return [
            o
            for o in others
            if o != code and own.issuperset(self.factors[o].variables) and self.factors[o].variables
        ]

    def _is_curve(self, code: str) -> bool:
        """Tell whether a number's columns cannot rise one at a time."""
        factor = self.factors[code]
        if factor.width > 1:
            return factor.program.source is not None
        return bool(factor.width) and any(self.factors[o].width for o in self._rivals(code))

    def _at_zero(self, code: str) -> str:
        factor = self.factors[code]
        if factor.width:
            return f"{code} = 0"
        coding = factor.codings.get(False)
        if coding is None or coding.baseline is None:
            return f"the contrasts of {code} are 0"
        name = _joined(factor.variables) if factor.program.source is None else code
        return f"{name} = {written(factor.levels[coding.baseline])}"

    @cached_property
    def _regressors(self) -> dict[str, Any]:
        return {regressor.name: regressor for regressor in self.specification.active}

    @cached_property
    def _attributes(self) -> set[str]:
        return {regressor.name for regressor in self.specification.attributes}

    def of(self, parameter: Parameter) -> tuple[str, str]:
        """Return the role of a slope, and its meaning."""
        if self.obstacle:
            return CURVE, self.obstacle
        parts = self._regressors[str(parameter.column)].parts
        if curves := [part.factor for part in parts if self._is_curve(part.factor)]:
            name = self.reads(curves)[0]
            return (
                CURVE,
                f"one column of a curve in {name}, with no meaning alone: use variable={name!r}",
            )
        event = self.event(parameter.category, parameter.column in self._attributes)
        # A factor that is coded in full only says where the other parts act.
        moving = [part.factor for part in parts if self.factors[part.factor].width or not part.full]
        if len(moving) > 1:
            return INTERACTION, f"interaction: a ratio of two ratios, each of the {event}"
        own = set(parameter.term)
        others = [
            code
            for name in self.reads(moving or own)
            for term in self.terms[name]
            if set(term) != own
            for code in term
            if code not in own
        ]
        # Without its margins, as in a:b alone, a term has columns that leave a factor out.
        others += [code for code in parameter.term if code not in {part.factor for part in parts}]
        coding = self.factors[moving[0]].codings.get(False) if moving else None
        if coding is not None and coding.baseline is None:
            event += ", for a unit of this contrast"
        if not others:
            return PLAIN, event
        return CONDITIONAL, f"{event}, where {_joined(map(self._at_zero, others))}"
