"""The simulated likelihood of people who keep their coefficients from one choice to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from catglm.core import Array
from catglm.core.integration.groups import Groups, posterior
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.solver import Settings
from catglm.core.rows import Rows, add
from catglm.core.threads import map_blocks
from catglm.models.choice.evaluation import evaluation
from catglm.models.choice.mixed.draws import Draws, Nodes
from catglm.models.choice.mixed.tastes import Tastes

T = TypeVar("T")

# A rival this far ahead of the chosen alternative makes the draw weightless. An empty slot is as
# far behind.
_FAR = 200.0
# Utilities at once: enough to hide Python's overhead, few enough for the processor's cache.
BLOCK_NUMBERS = 2**16


class People(NamedTuple):
    """B people with up to T choices each, and up to q rivals to each chosen alternative.

    Attributes
    ----------
    x : ndarray (B, q, T, k)
        Each rival's columns less those of the chosen alternative.
    offset : ndarray (B, q, T)
    repeats : ndarray (B, T)
        How often each choice was made.
    weights, numbers : ndarray (B,)
        Each person's weight, and the number that picks their draws.
    proposals : ndarray (B, d, 1 + d)
        The center and the triangular factor that move each person's draws to where their choices
        put the coefficients. For plain draws, d is 0.
    """

    x: Array
    offset: Array
    repeats: Array
    weights: Array
    numbers: Array
    proposals: Array

    @classmethod
    def of(cls, rows: Rows, groups: Groups, *of_each: Array) -> People:
        """Arrange rows whose columns are all attributes, given the runs that are one person's."""
        assert rows.attributes is not None
        q, n = rows.n_equations, len(rows)
        rivals = np.arange(q)[:, None] + (np.arange(q)[:, None] >= rows.y)
        cases = np.arange(n)

        def against_chosen(values: Array) -> Array:
            values = np.concatenate([values, np.zeros_like(values[..., :1, :])], axis=-2)
            return values[..., rivals, cases] - values[..., rows.y, cases][..., None, :]

        present = True if rows.available is None else rows.available[rivals, cases]
        given = against_chosen(np.broadcast_to(0.0 if rows.offset is None else rows.offset, (q, n)))
        person, task = groups.spread(np.arange(len(groups))), cases - groups.spread(groups.starts)
        shape = (len(groups), q, groups.sizes.max())
        x, offset = np.zeros((*shape, len(rows.attributes))), np.full(shape, -_FAR)
        repeats = np.zeros(shape[::2])
        x[person, :, task] = (against_chosen(rows.attributes) * present).T
        offset[person, :, task] = np.where(present, given, -_FAR).T
        repeats[person, task] = rows.weighted(np.ones(n))
        return cls(x, offset, repeats, *of_each)

    def blocks(self, n_draws: int) -> Iterator[People]:
        """Yield a few people at a time."""
        size = max(1, BLOCK_NUMBERS // (self.offset[0].size * n_draws))
        for start in range(0, len(self.x), size):
            yield People(*(field[start : start + size] for field in self))


class Simulation:
    """Some people's likelihood at each draw of their coefficients.

    Attributes
    ----------
    loglikes : ndarray (B,)
    shares : ndarray (B, R)
        The posterior weight of each draw.
    """

    def __init__(self, tastes: Tastes, params: Array, nodes: Nodes, people: People) -> None:
        self.tastes, self.people = tastes, people
        count, q, n_tasks, k = people.x.shape
        self.x = people.x.reshape(count, q * n_tasks, k)
        self.normals, log_weights = nodes.of(people.numbers, people.proposals)
        self.coefficients = tastes.drawn(params, self.normals)
        odds = _product(self.x[..., tastes.random], self.coefficients)
        odds += (self.x @ tastes.fixed(params) + people.offset.reshape(count, -1))[..., None]
        np.exp(np.minimum(odds, _FAR, out=odds), out=odds)
        odds = odds.reshape(count, q, n_tasks, -1)
        totals = odds.sum(axis=1)
        totals += 1.0
        log_terms = log_weights - _product(people.repeats[:, None], np.log(totals))[:, 0]
        self.loglikes, self.shares = posterior(log_terms, axis=1)
        self.loglikes -= np.log(log_terms.shape[1])
        odds *= np.reciprocal(totals, out=totals)[:, None]
        self.rivals = odds

    @cached_property
    def _flat_rivals(self) -> Array:
        return self.rivals.reshape(*self.x.shape[:2], -1)

    @cached_property
    def _repeated_x(self) -> Array:
        return (self.people.x * self.people.repeats[:, None, :, None]).reshape(self.x.shape)

    @cached_property
    def _rates(self) -> Array:
        return self.tastes.rates(self.coefficients, self.normals)

    @cached_property
    def _moments(self) -> Array:
        """The posterior mean of each rival's probability times each rate, (B, q T, m)."""
        return self._flat_rivals @ (self._rates * self.shares[:, None]).swapaxes(1, 2)

    @cached_property
    def scores(self) -> Array:
        """Each person's score, (B, P)."""
        tastes = self.tastes
        moved = self._repeated_x[..., tastes.columns] * self._moments[..., tastes.rate_of]
        return -moved.sum(axis=1)

    def outer_products(self) -> Array:
        """Return the sum of the squares of the people's scores."""
        return self.scores.T @ (self.scores * self.people.weights[:, None])

    def _second_moments(self, weights: Array) -> Array:
        """Sum p x x' over the rivals, in the parameters."""
        tastes, rates = self.tastes, self._rates
        count, m, n_draws = rates.shape
        pairs = ((rates * weights[:, None])[:, None] * rates[:, :, None]).reshape(
            count, -1, n_draws
        )
        moments = (self._flat_rivals @ pairs.swapaxes(1, 2)).reshape(-1, m, m)[..., tastes.rate_of]
        x, repeated = (
            values.reshape(len(moments), -1)[:, tastes.columns]
            for values in (self.x, self._repeated_x)
        )
        matrix = np.empty((x.shape[1],) * 2)
        for rate in range(m):
            own = tastes.rate_of == rate
            matrix[own] = repeated[:, own].T @ (x * moments[:, rate])
        return matrix

    def information(self) -> Array:
        """Return minus the second derivative of the weighted log-likelihood."""
        tastes, people = self.tastes, self.people
        weights = self.shares * people.weights[:, None]
        rates = (self._rates * np.sqrt(weights)[:, None])[:, tastes.rate_of]
        # Each choice's mean column, (B, T, P, R), with the root of its weight.
        x = people.x[..., tastes.columns] * np.sqrt(people.repeats)[:, None, :, None]
        means = _product(x.transpose(0, 2, 3, 1).copy(), self.rivals.swapaxes(1, 2))
        means *= rates[:, None]
        matrix = self._second_moments(weights) + self.outer_products() - _gram(means)
        by_draw = _product(np.sqrt(people.repeats)[:, None], means.reshape(*means.shape[:2], -1))
        by_draw = by_draw.reshape(rates.shape)
        for i in tastes.lognormal:
            own = np.flatnonzero(tastes.columns == tastes.random[i])
            inner = rates[:, own] / self.coefficients[:, i, None]
            matrix[np.ix_(own, own)] += (by_draw[:, own] @ inner.swapaxes(1, 2)).sum(axis=0)
        return matrix - _gram(by_draw)

    def posterior_proposals(self) -> Array:
        """Match each person's posterior of u, leaning on the last proposal if few draws count."""
        d, last = self.normals.shape[1], self.people.proposals[..., 1:]
        means = self.normals @ self.shares[..., None]
        deviations = self.normals - means
        covariances = (deviations * self.shares[:, None]) @ deviations.swapaxes(1, 2)
        doubt = np.minimum(d * (self.shares**2).sum(axis=1), 0.5)[:, None, None]
        before = last @ last.swapaxes(1, 2) if last.size else np.eye(d)
        return np.dstack([means, np.linalg.cholesky((1 - doubt) * covariances + doubt * before)])

    def conditional_moments(self) -> Array:
        """Return the mean and sd of each person's coefficients given their choices, (B, 2, d)."""
        means = self.coefficients @ self.shares[..., None]
        variances = (self.coefficients - means) ** 2 @ self.shares[..., None]
        return np.stack([means[..., 0], np.sqrt(variances[..., 0])], axis=1)


def _product(left: Array, right: Array) -> Array:
    """Multiply stacks of matrices. With an inner size of 1, matmul would not use BLAS."""
    return left * right if left.shape[-1] == 1 else left @ right


def _gram(values: Array) -> Array:
    """Sum the outer products of (..., P, R) over everything but P."""
    flat = values.reshape(-1, *values.shape[-2:])
    return (flat @ flat.swapaxes(1, 2)).sum(axis=0)


@dataclass(frozen=True, eq=False)
class SimulatedLikelihood(Objective):
    """The log-likelihood with each person's integral replaced by a mean over draws.

    Its "expected" information is the outer product of the people's scores. `tick` is called after
    each pass over them.
    """

    tastes: Tastes
    batches: Sequence[People]
    draws: Draws
    start: Array
    tick: Callable[[], object] = lambda: None

    @property
    def adapted(self) -> bool:
        """Whether each person's draws are moved to their own posterior."""
        return bool(self.batches[0].proposals.size)

    def proposing(self, proposals: Array) -> SimulatedLikelihood:
        """Return the likelihood with other proposals, given for all the people in order."""
        parts = np.split(proposals, np.cumsum([len(batch.x) for batch in self.batches]))
        batches = [batch._replace(proposals=own) for batch, own in zip(self.batches, parts)]
        return replace(self, batches=batches)

    def without_proposals(self) -> SimulatedLikelihood:
        """Return the likelihood with plain draws."""
        return self.proposing(np.empty((self.n_rows, 0, 1)))

    @property
    def proposals(self) -> Array:
        """Every person's proposal."""
        return np.concatenate([batch.proposals for batch in self.batches])

    @cached_property
    def _nodes(self) -> Nodes:
        most = max(batch.numbers.max() for batch in self.batches) + 1
        return (self.draws.logistics if self.adapted else self.draws.normals)(
            len(self.tastes.random), int(most)
        )

    @cached_property
    def _blocks(self) -> list[People]:
        return [block for batch in self.batches for block in batch.blocks(self.draws.count)]

    def map(self, function: Callable[[Simulation], T], params: Array) -> Iterator[T]:
        """Yield a function's value on each block of people, in order."""
        simulate = partial(Simulation, self.tastes, params, self._nodes)
        return map_blocks(lambda people: function(simulate(people)), self._blocks)

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        def sums(simulation: Simulation) -> tuple[float, Array, Array | None]:
            people, matrix = simulation.people, None
            if information == "observed":
                matrix = simulation.information()
            elif information == "expected":
                matrix = simulation.outer_products()
            value = float(people.weights @ simulation.loglikes)
            return value, people.weights @ simulation.scores, matrix

        value, score, matrix = reduce(add, self.map(sums, params))
        self.tick()
        return evaluation(params, value, score, matrix)

    def starts(self, settings: Settings) -> list[Array]:
        return [self.start]

    @property
    def n_rows(self) -> int:
        return sum(len(batch.x) for batch in self.batches)

    @cached_property
    def unit(self) -> float:
        total = sum(batch.weights @ batch.repeats.sum(axis=1) for batch in self.batches)
        return min(1.0, total / sum(np.count_nonzero(batch.repeats) for batch in self.batches))

    @property
    def large(self) -> bool:
        return True

    @property
    def tolerance(self) -> float:
        return 1e-7

    @property
    def coordinates(self) -> Tastes:
        return self.tastes
