"""A mixed logit, without its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.integration.dispersion import Dispersion
from catglm.core.integration.groups import Groups, posterior
from catglm.core.rows import block_slices
from catglm.data.columns import Table
from catglm.data.sample import Observations
from catglm.inference.parameters import Parameter
from catglm.inference.specification import Outline, Specification
from catglm.models.choice.layout import Menu, size_classes
from catglm.models.choice.mixed.draws import Draws
from catglm.models.choice.mixed.likelihood import People, SimulatedLikelihood, Simulation
from catglm.models.choice.mixed.prediction import Mixture
from catglm.models.choice.mixed.tastes import DISTRIBUTIONS, Tastes
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single.specification import SingleSpecification

DRAW_NUMBER, PROPOSAL = "(draw number)", "(proposal)"
# A probability's integrand is smoother than a panel's, so it needs few draws at any size.
_PREDICTION_DRAWS = 1024
# Adapted draws serve while some sd is within this share of the one that they were adapted to.
_NEAR = 0.75


class Batch(NamedTuple):
    """Some people, the positions of their observations, and which of those are whose."""

    people: People
    positions: Array
    owners: Groups


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedLogitSpecification(ChoiceSpecification):
    """Utilities with coefficients that differ between people.

    Attributes
    ----------
    random : dict
        The distribution of each coefficient that varies, by its name.
    panel : str, optional
        The column of the person. Without it, each observation is another person.
    draws : int, optional
        The number that the user asked for.
    count, mirrored, seed
        The draws that the fit used, as for `Draws`; `count` is None before it.
    error : float
        The largest simulation error of an estimate, in standard errors, if it is known.
    adapted_at : tuple of float
        The sd at which the table's proposals were found, if the fit used any.
    """

    random: Mapping[str, str]
    correlated: bool = False
    panel: str | None = None
    draws: int | None = None
    seed: int = 0
    count: int | None = None
    mirrored: tuple[int, ...] = ()
    error: float = np.nan
    adapted_at: tuple[float, ...] = ()

    title = "mixed logit"
    odds_obstacle = "in a mixed logit the odds differ from person to person"

    @property
    def written_out(self) -> bool:
        return True

    @cached_property
    def distributions(self) -> dict[str, str]:
        """The random coefficients that the model still has, in the order of its parameters."""
        names = (column.parameter.name for column in self.listed)
        return {name: self.random[name] for name in names if name in self.random}

    @cached_property
    def tastes(self) -> Tastes:
        """The distribution of the coefficients of the user's own columns."""
        names, count = [column.parameter.name for column in self.listed], len(self.distributions)
        return Tastes(
            np.ones(len(names)),
            np.array([names.index(name) for name in self.distributions], np.intp),
            np.array([DISTRIBUTIONS[name] for name in self.distributions.values()]),
            Dispersion((count,) if self.correlated else (1,) * count),
        )

    @cached_property
    def parameters(self) -> list[Parameter]:
        # No value of a lognormal's center leaves its term out, so tests of terms must not use it.
        logged = {name for name, shape in self.distributions.items() if shape != "normal"}
        parameters = ChoiceSpecification.parameters.func(self)  # type: ignore[attr-defined]
        return [p._replace(term=()) if p.name in logged else p for p in parameters]

    def further_parameters(self) -> list[Parameter]:
        names = list(self.distributions)
        pairs = self.tastes.dispersion.pairs if names else []
        return [
            *(Parameter(f"sd.{name}", "sd") for name in names),
            *(Parameter(f"corr.{names[i]},{names[j]}", "corr") for i, j in pairs),
        ]

    def start_from(self, other: SingleSpecification, params: Array) -> Array | None:
        same = (
            isinstance(other, MixedLogitSpecification) and other.distributions == self.distributions
        )
        return super().start_from(other, params) if same else None

    def extends(self, smaller: Specification) -> bool:
        if not isinstance(smaller, MixedLogitSpecification):
            return super().extends(smaller)
        return (
            smaller.panel == self.panel
            and smaller.distributions.items() <= self.distributions.items()
            and (self.correlated or not smaller.tastes.dispersion.pairs)
        )

    # People.

    def units(self, table: Table) -> Array | None:
        return table.group_numbers([self.panel]) if self.panel in table.columns else None

    def copied(self, table: Table, copies: Array) -> Table:
        if self.panel is None:
            return table
        people = table.assign({"(copy)": copies}).group_numbers([self.panel, "(copy)"])
        return table.assign({self.panel: people})

    @property
    def optional_columns(self) -> list[str]:
        return [self.panel] if self.panel else []

    def people(self, part: Observations) -> Iterator[Batch]:
        """Encode the observations, in batches of people with about as many choices and slots."""
        units = self.units(part.table)
        order = np.arange(len(part)) if units is None else np.argsort(units, kind="stable")
        everyone = Groups.of(order if units is None else units[order])
        slots = np.maximum.reduceat(self.layout.n_slots(part.table)[order], everyone.starts)
        classes = size_classes(everyone.sizes) * (slots.max() + 3) + size_classes(slots)
        for value in np.unique(classes):
            alike = np.flatnonzero(classes == value)
            width = everyone.sizes[alike].max() * slots[alike].max() * len(self.listed)
            for chosen in filter(len, (alike[at] for at in block_slices(len(alike), width))):
                owners = Groups(np.append(0, np.cumsum(everyone.sizes[chosen])))
                starts = owners.spread(everyone.starts[chosen] - owners.starts)
                positions = order[starts + np.arange(len(starts))]
                yield Batch(self._arranged(part.take(positions), owners), positions, owners)

    def _arranged(self, part: Observations, owners: Groups) -> People:
        # A frequency weight repeats a choice within its person; any other weight is the person's.
        sampled = self.gatherer.weighting == "sampling" or bool(self.gatherer.replicates)
        repeats = self.panel in part.table.columns and not sampled
        rows, observations = self.choices(part if repeats else replace(part, weights=None))
        weights = (
            np.ones(len(owners)) if repeats else owners.sum(part.unit_weights()) / owners.sizes
        )
        numbers = np.asarray(part.table.columns.get(DRAW_NUMBER, part.input_rows()))[owners.starts]
        d = len(self.adapted_at) if PROPOSAL in part.table.columns else 0
        stored = np.asarray(part.table.columns[PROPOSAL])[owners.starts] if d else np.empty(0)
        proposals = stored.reshape(len(owners), d, 1 + d)
        return People.of(
            rows, Groups(observations.bounds[owners.bounds]), weights, numbers, proposals
        )

    def for_point(self, params: Array) -> Self:
        """Return the specification whose draws suit a point: plain ones, far from the fit."""
        fitted = np.array(self.adapted_at)
        sd = params[self.tastes.n_columns :][: len(fitted)]
        near = (np.abs(sd - fitted)[fitted > 0] < _NEAR * fitted[fitted > 0]).any()
        return self if near or not len(fitted) else replace(self, adapted_at=())

    @property
    def fitted_draws(self) -> Draws:
        """The draws that define the likelihood."""
        return Draws(self.count or self.draws or _PREDICTION_DRAWS, self.seed, self.mirrored)

    def by_person(
        self, function: Callable[[Simulation], Array], params: Array, batches: Iterable[Batch]
    ) -> Array:
        """Join a function's values (people, ...) on each block of these people."""
        working, people = self.tastes.to_working(params), [batch.people for batch in batches]
        likelihood = SimulatedLikelihood(self.tastes, people, self.fitted_draws, working)
        return np.concatenate(list(likelihood.map(function, working)))

    def _shared_out(
        self, function: Callable[[Simulation], Array], params: Array, part: Observations
    ) -> Array:
        """Share each person's values (people, m) among their observations, giving (m, n)."""
        batches = list(self.for_point(params).people(part))
        positions = np.concatenate([batch.positions for batch in batches])
        sizes = np.concatenate([batch.owners.sizes for batch in batches])
        owners = Groups(np.append(0, np.cumsum(sizes)))
        weights = np.concatenate([batch.people.weights for batch in batches])
        values = self.by_person(function, params, batches).T
        shares = weights / owners.sum(part.unit_weights()[positions])
        return owners.spread(values * shares)[:, np.argsort(positions)]

    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        return self._shared_out(lambda people: people.loglikes[:, None], params, rows)[0]

    def row_scores(self, params: Array, rows: Observations) -> Array:
        scores = self._shared_out(lambda people: people.scores, params, rows)
        return self.tastes.working_jacobian(params).T @ scores

    # Prediction, for the population.

    @cached_property
    def _normals(self) -> Array:
        return Draws(_PREDICTION_DRAWS, self.seed).normals(len(self.distributions), 1).sets[0]

    def _mixture(self, params: Array, menu: Menu) -> tuple[Mixture, Array, Array]:
        mixture = Mixture(self.tastes, self.tastes.to_working(params), self._normals)
        offsets = np.where(menu.available, self.offsets(menu), -np.inf)
        return mixture, self.listed_values(menu), offsets

    def _expansion(self, params: Array, sums: Array) -> Expansion:
        """Expand values that are each followed by their working gradient, (m, 1 + P, n)."""
        gradient = self.tastes.working_jacobian(params).T @ sums[:, 1:]
        return Expansion.explicit(sums[:, 0], gradient, range(len(params)))

    def shares(self, params: Array, menu: Menu) -> Array:
        return Mixture.probabilities(*self._mixture(params, menu))

    def expand_shares(self, params: Array, menu: Menu) -> Expansion:
        return self._expansion(params, Mixture.probability_gradients(*self._mixture(params, menu)))

    def expand_logsum(self, params: Array, menu: Menu) -> Expansion:
        return self._expansion(params, Mixture.logsum_gradients(*self._mixture(params, menu))[None])

    def covariances(self, params: Array) -> Array:
        """Return the covariance of the normals behind all k coefficients, (k, k)."""
        tastes = self.tastes
        spread = params[tastes.n_columns :]
        sd = spread[: len(tastes.random)]
        matrix = np.zeros((tastes.n_columns,) * 2)
        matrix[np.ix_(tastes.random, tastes.random)] = tastes.dispersion.correlations(
            spread
        ) * np.outer(sd, sd)
        return matrix

    @cached_property
    def signs(self) -> Array:
        """The sign of exp() in each of the k coefficients, or 0 if it has none."""
        return np.array(
            [DISTRIBUTIONS[self.random.get(c.parameter.name, "normal")] for c in self.listed]
        )

    def expand_differences(self, params: Array, menu: Menu) -> Expansion:
        """Return the mean of each utility less the last slot's, (q, n)."""
        tastes, rows = self.tastes, self.menu_rows(menu)
        assert rows.attributes is not None
        centers = Expansion.of_parameters(params, range(tastes.n_columns))
        sd_at = np.full(tastes.n_columns, -1)
        sd_at[tastes.random[tastes.lognormal]] = tastes.n_columns + tastes.lognormal
        sd = Expansion.of_parameters(params, range(len(params))).take(sd_at)
        logs, logged = centers + sd * sd * 0.5, self.signs[:, None] != 0
        grown = self.signs[:, None] * np.exp(logs.values * logged)
        means = logs.chain(np.where(logged, grown, logs.values), np.where(logged, grown, 1.0))
        offset = 0.0 if rows.offset is None else rows.offset
        return means.weighted_sum(rows.attributes.swapaxes(0, 1)) + offset

    def expand_surplus(self, params: Array, menu: Menu, slopes: Array, offset: Array) -> Expansion:
        moved = np.flatnonzero(slopes.any(axis=1))
        if not np.isin(moved, self.tastes.random).any():
            return super().expand_surplus(params, menu, slopes, offset)
        cost = self.lognormal_cost(moved, bool(offset.any()))

        # E[f(u) / exp(b + s u)] is exp(s^2 / 2 - b) E[f(u - s)], whose integrand has no long tail.
        def tilted(at: Array) -> Array:
            shift = self.covariances(at)[cost]
            return np.append(
                at - np.pad(shift, (0, len(at) - len(shift))), shift[cost] / 2 - at[cost]
            )

        # It is at most quadratic in each parameter, so these differences are exact.
        jacobian = (
            np.array([tilted(params + e) - tilted(params - e) for e in np.eye(len(params))]) / 2
        )
        at, log_factor = np.split(tilted(params), [-1])
        sums = Mixture.logsum_gradients(*self._mixture(at, menu))
        by_tilted = np.vstack([self.tastes.working_jacobian(at).T @ sums[1:], sums[:1]])
        logsum = Expansion.explicit(sums[:1], (jacobian @ by_tilted)[None], range(len(params)))
        return logsum * (np.exp(log_factor) / np.abs(slopes[cost]))

    def lognormal_cost(self, moved: Array, offset: bool = False) -> int:
        """Return the position of a random cost coefficient, if one may divide by it."""
        if len(moved) > 1 or offset or not self.signs[moved[0]]:
            raise ValueError(
                "The cost must have fixed coefficients, or one that is lognormal. A normal one can"
                " be near 0, so money measures have no mean. Fit it as fixed, or as '-lognormal'."
            )
        return int(moved[0])

    def payments(self, params: Array, cost: int, positions: Sequence[int]) -> dict[str, float]:
        covariances, found = self.covariances(params), {}
        if cost in self.tastes.random:
            self.lognormal_cost(np.array([cost]))

        def moment(at: int, power: int) -> float:
            """Return the mean of a power of the ratio."""
            mean, variance = params[at] - power * covariances[at, cost], covariances[at, at]
            own = mean**power + (power - 1) * variance
            if self.signs[at]:
                own = self.signs[at] ** power * np.exp(power * mean + power**2 * variance / 2)
            if not self.signs[cost]:
                return own / abs(params[cost]) ** power
            return own * np.exp(power**2 * covariances[cost, cost] / 2 - power * params[cost])

        for at in positions:
            found[self.names[at]] = moment(at, 1)
            if at in self.tastes.random or cost in self.tastes.random:
                found[f"sd.{self.names[at]}"] = abs(moment(at, 2) - moment(at, 1) ** 2) ** 0.5
        return found

    def drawn(self, params: Array, table: Table, rng: np.random.Generator) -> Array:
        tastes, working, units = self.tastes, self.tastes.to_working(params), self.units(table)
        units = np.arange(len(table)) if units is None else units
        coefficients = np.repeat(tastes.fixed(working)[:, None], len(table), axis=1)
        normals = rng.normal(size=(len(tastes.random), units.max(initial=0) + 1))
        coefficients[tastes.random] = tastes.drawn(working, normals)[:, units]

        def on_batch(batch: slice | Array) -> Array:
            _, columns, offsets = self._mixture(params, menu := self.menu(table.take(batch)))
            utilities = np.einsum("kn,ksn->sn", coefficients[:, batch], columns) + offsets
            return self.by_category(posterior(utilities)[1], menu, 0.0)

        return self.by_batch(on_batch, table)

    # In words.

    def outline(self) -> Outline:
        outline = super().outline()
        return outline._replace(design=f"{outline.design}, mixed")

    def facts(self) -> list[list[str]]:
        random = ", ".join(f"{name} ({shape})" for name, shape in self.distributions.items())
        random += "; correlated" * bool(self.tastes.dispersion.pairs)
        random += f"; one for each {self.panel.strip('()')}" if self.panel else ""
        draws = f"{self.fitted_draws.count:,} Sobol points for each person, seed {self.seed}"
        if np.isfinite(self.error):
            draws += f"; simulation error about {self.error:.2g} standard errors"
        return [["Random", random], ["Draws", draws]]

    def remarks(self) -> list[str]:
        logged = {name: shape for name, shape in self.distributions.items() if shape != "normal"}
        return [
            f"The coefficient of {name} is {'-' * (DISTRIBUTIONS[shape] < 0)}exp({name} +"
            f" sd.{name} * z) for a standard normal z, so those two rows are on the log scale."
            for name, shape in logged.items()
        ]

    def arguments(self) -> dict[str, Any]:
        options = {
            "correlated": self.correlated,
            "panel": self.panel,
            "draws": self.draws,
            "seed": self.seed,
        }
        stated = {name: value for name, value in options.items() if value}
        return {**super().arguments(), "random": self.distributions, **stated}
