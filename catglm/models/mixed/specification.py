"""A (ratio, cdf, design) model with random terms, without its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.integration.grouped import GroupedRows, unit_numbers
from catglm.core.integration.ladder import Accuracy
from catglm.core.integration.likelihood import MixedLikelihood
from catglm.core.integration.rules import Rule
from catglm.data.columns import Table
from catglm.data.sample import Observations
from catglm.inference.parameters import Parameter, Shift
from catglm.inference.specification import Specification
from catglm.messages import check_choice
from catglm.models.mixed.modes import FittedGroups
from catglm.models.mixed.prediction import Predicted
from catglm.models.mixed.survey import GroupCounts
from catglm.models.mixed.terms import COPY, RandomPart
from catglm.models.single.specification import SingleSpecification

EFFECTS = ("fitted", "population", "zero")
_SHAPE_STEP = 1e-4


class Fitted(NamedTuple):
    """What a fit leaves for its predictions: its estimates, its rule, and each factor's groups."""

    params: Array
    rule: Rule
    accuracy: Accuracy
    groups: tuple[FittedGroups, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSpecification(SingleSpecification):
    """A ratio, a cdf, a design and random terms. `likelihood` is that with the effects at 0.

    The standard deviations and correlations follow the other parameters, except the cdf's shape.

    Attributes
    ----------
    quadrature : int, optional
        The points that the user asked for.
    counts, nested
        The groups of the sample, and whether each factor lies within the next.
    effects : {"fitted", "population", "zero"}
        What predictions do with the random effects.
    nudge : (int, float), optional
        One of the fitted effects, and the conditional standard deviations to move it by.
    """

    random: RandomPart
    quadrature: int | None = None
    counts: tuple[GroupCounts, ...] = ()
    nested: bool = True
    fitted: Fitted | None = None
    effects: str = "fitted"
    nudge: tuple[int, float] | None = None

    odds_scope: ClassVar[str] = "within a group"
    options_taken: ClassVar[tuple[str, ...]] = ("effects",)

    @classmethod
    def extending(cls, fixed: SingleSpecification, **own: Any) -> Self:
        """Add random terms to a specification."""
        return cls(**{field.name: getattr(fixed, field.name) for field in fields(fixed)}, **own)

    @cached_property
    def fixed(self) -> SingleSpecification:
        """The same model without its random terms."""
        names = (field.name for field in fields(SingleSpecification))
        return SingleSpecification(**{name: getattr(self, name) for name in names})

    @cached_property
    def spread(self) -> slice:
        """Where the standard deviations and correlations are among the parameters."""
        first = self.likelihood.predictor.without_shape().size
        return slice(first, first + self.random.dispersion.size)

    @cached_property
    def parameters(self) -> list[Parameter]:
        fixed, first = self.fixed.parameters, self.spread.start
        return [*fixed[:first], *self.random.parameters, *fixed[first:]]

    @cached_property
    def variables(self) -> dict[str, str]:
        slopes = self.encoder.variables(self.random.regressors)
        return self.fixed.variables | {name: name for name in slopes}

    @property
    def optional_columns(self) -> list[str]:
        return list(dict.fromkeys(name for f in self.random.factors for name in f.variables))

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        arguments["formula"] += "".join(f" + {term.spelling}" for term in self.random.terms)
        return arguments | ({"quadrature": self.quadrature} if self.quadrature else {})

    def shifts(self, variable: str) -> list[Shift] | None:
        varies = variable in self.encoder.variables(self.random.regressors)
        return None if varies or self.effects == "fitted" else super().shifts(variable)

    # The likelihood.

    def units(self, table: Table) -> Array:
        return unit_numbers(self.random.numbers(table)) if len(table) else np.empty(0, np.intp)

    def copied(self, table: Table, copies: Array) -> Table:
        return table.assign({COPY: copies})

    def grouped(self, rows: Observations) -> GroupedRows:
        """Encode observations for the marginal likelihood."""
        random, table = self.random, rows.table
        loadings = random.loadings(self.encoder, table)
        return GroupedRows.of(self.encode(rows), loadings, random.by_factor, random.numbers(table))

    def _by_row(self, params: Array, rows: Observations) -> Array:
        """Return the log-likelihood above the score, for a unit of each row's weight."""
        if not len(rows):
            return np.empty((1 + len(params), 0))
        if self.fitted is None and self.quadrature is None:
            raise ValueError(
                "The quadrature is settled by a fit. Use the fit's own model, or pass quadrature=."
            )
        grouped = self.grouped(rows)
        rule = self.fitted.rule if self.fitted else Rule(self.quadrature or 1)
        if rule.points > 1 and not grouped.nested:
            raise ValueError("The fitted groups were nested, but in these rows they are crossed.")
        likelihood = MixedLikelihood(self.likelihood, self.random.dispersion, rule)
        working = likelihood.coordinates.to_working(params)
        with np.errstate(all="ignore"):
            values = likelihood.by_row(working, grouped)
        values[1:] = likelihood.coordinates.inverse_jacobian(working).T @ values[1:]
        return values / rows.unit_weights()

    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        return self._by_row(params, rows)[0]

    def row_scores(self, params: Array, rows: Observations) -> Array:
        return self._by_row(params, rows)[1:]

    # Predictions.

    def under(self, **options: Any) -> Specification:
        effects = options.pop("effects", self.effects)
        check_choice("effects", effects, EFFECTS)
        chosen = self if effects == self.effects else replace(self, effects=effects)
        return SingleSpecification.under(chosen, **options)

    def for_averages(self) -> Specification:
        return self.under(effects="population")

    def nudged(self, step: float) -> Sequence[Specification]:
        count = len(self.random.effects) if self.effects == "fitted" and self.fitted else 0
        return [replace(self, nudge=(effect, step)) for effect in range(count)]

    @cached_property
    def linked(self) -> list[Array]:
        """Each factor's effects, followed by those of the factors that it is nested in."""
        by_factor = self.random.by_factor
        return [
            np.concatenate([own, *(by_factor[outer] for outer in counts.within)])
            for own, counts in zip(by_factor, self.counts)
        ]

    def _nudges(self, groups: Sequence[FittedGroups], found: list[Array]) -> Array:
        """Move the effects (d, n) along one axis of the innermost known group's covariance."""
        assert self.nudge is not None
        (effect, step), moves = self.nudge, np.zeros((len(self.random.effects), len(found[0])))
        for factor in np.argsort([counts.n_groups for counts in self.counts]):
            linked, known = self.linked[factor], np.flatnonzero(found[factor] >= 0)
            roots = groups[factor].root[..., found[factor][known]]
            moves[np.ix_(linked, known)] = step * (linked == effect) @ roots
        return moves

    def _fitted_effects(
        self, params: Array, table: Table, with_slopes: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return each row's effects (d, n), which are unknown, and their slopes (d, k, n)."""
        shape = (len(self.random.effects), len(table))
        effects, unknown = np.zeros(shape), np.full(shape, self.effects != "zero")
        if self.effects != "fitted" or self.fitted is None or not self.fitted.groups:
            return effects, unknown, None
        change, groups = params - self.fitted.params, self.fitted.groups
        slopes = (
            np.zeros((shape[0], len(params), shape[1])) if with_slopes or change.any() else None
        )
        found = [own.find(factor, table) for factor, own in zip(self.random.factors, groups)]
        for own, at, fitted in zip(self.random.by_factor, found, groups):
            unknown[own], effects[own] = at < 0, fitted.modes.values[:, at] * (at >= 0)
            if slopes is not None:
                slopes[own] = fitted.modes.slopes[..., at] * (at >= 0)
        if slopes is not None:
            effects += change @ slopes
        return effects + self._nudges(groups, found) if self.nudge else effects, unknown, slopes

    def _predicted(self, params: Array, table: Table, effects: Array, unknown: Array) -> Predicted:
        return Predicted(
            self.likelihood.with_cdf(self.likelihood.cdf_at(params)),
            self.random.dispersion,
            params[: self.spread.stop],
            self.rows(table),
            self.random.loadings(self.encoder, table),
            effects,
            unknown,
        )

    def probabilities(self, params: Array, table: Table) -> Array:
        effects, unknown, _ = self._fitted_effects(params, table, False)
        return self._predicted(params, table, effects, unknown).probabilities()[self._position]

    def expand(self, params: Array, table: Table) -> Expansion:
        effects, unknown, slopes = self._fitted_effects(params, table, True)
        pi = self._predicted(params, table, effects, unknown).expand(slopes).take(self._position)
        if self.spread.stop == len(params):
            return pi
        move = _SHAPE_STEP * np.eye(len(params))[-1]
        slope = self.probabilities(params + move, table) - self.probabilities(params - move, table)
        gradient = slope[:, None] / (2 * _SHAPE_STEP)
        return pi + Expansion.explicit(np.zeros_like(slope), gradient, [len(params) - 1])

    def eta(self, params: Array, table: Table) -> Array:
        effects, unknown, _ = self._fitted_effects(params, table, False)
        return self._predicted(params, table, effects, unknown).eta()

    def expand_eta(self, params: Array, table: Table) -> Expansion:
        """Return the predictors with their derivative."""
        effects, unknown, slopes = self._fitted_effects(params, table, True)
        return self._predicted(params, table, effects, unknown).expand_eta(slopes)

    def drawn(self, params: Array, table: Table, rng: np.random.Generator) -> Array:
        dispersion = self.random.dispersion
        standard = np.empty((dispersion.n_effects, len(table)))
        for own, groups in zip(self.random.by_factor, self.random.numbers(table)):
            standard[own] = rng.standard_normal((len(own), groups.max(initial=0) + 1))[:, groups]
        effects = dispersion.factor(dispersion.to_working(params[self.spread])) @ standard
        predicted = self._predicted(params, table, effects, np.zeros(effects.shape, bool))
        return predicted.probabilities()[self._position]
