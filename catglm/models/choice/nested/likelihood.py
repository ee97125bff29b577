"""The nested logit's likelihood, on the conditional logit's predictor.

With u = V / lambda and I = log sum exp(u) over a nest, an alternative has the share q = exp(u - I)
of its nest, and the nests share the whole in proportion to exp(lambda I).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.coordinates import Coordinates
from catglm.core.distributions.row_information import RowInformation
from catglm.core.expansion import Expansion
from catglm.core.information import Covariance
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.solver import Settings, maximize
from catglm.core.rows import Rows
from catglm.models.choice.evaluation import evaluation

# Far enough below every utility to have no share, and finite, so that 0 times it is 0.
_ABSENT = -1e300
# exp() of this is as good as 0, and is not yet a slow subnormal number.
_NEGLIGIBLE = -600.0
_ROUGH = 1.0
_OTHER_STARTS, _NEGATIVE_START = (0.4, 2.0), -0.5
# A climb cannot cross 0, so one that ends this near it may be after a negative coefficient.
NEAR_ZERO = 0.05


@dataclass(frozen=True, eq=False)
class Nests:
    """A partition of the S slots into M nests, with m coefficients.

    Attributes
    ----------
    of_slot : ndarray (S,)
    ties : ndarray (M, m)
        Marks each nest's coefficient. A nest without one has lambda = 1.
    """

    of_slot: Array
    ties: Array

    @cached_property
    def members(self) -> Array:
        """Ones where a nest holds a slot, (M, S)."""
        return (self.of_slot == np.arange(len(self.ties))[:, None]).astype(float)

    @cached_property
    def free(self) -> Array:
        """The nests that have a coefficient."""
        return np.flatnonzero(self.ties.any(axis=1))

    def lambdas(self, coefficients: Array) -> Array:
        """Return each nest's lambda, (M, 1)."""
        return (self.ties @ coefficients + 1 - self.ties.sum(axis=1))[:, None]


def _exp(logs: Array) -> Array:
    return np.exp(np.maximum(logs, _NEGLIGIBLE)) * (logs > _NEGLIGIBLE)


class Shares(NamedTuple):
    """The two levels of the model: by slot (S, n), by nest (M, n), and the logsum (n,)."""

    log_within: Array
    within: Array
    log_nests: Array
    nests: Array
    logsum: Array

    @classmethod
    def of(cls, nests: Nests, lambdas: Array, eta: Array, available: Array | None) -> Shares:
        """Compute them from the utilities less the last slot's, (q, n)."""
        of_slot = nests.of_slot
        scaled = np.zeros((len(of_slot), eta.shape[1]))
        np.divide(eta, lambdas[of_slot[:-1]], out=scaled[:-1])
        if available is not None:
            scaled[~available] = _ABSENT
        peaks = np.stack([scaled[of_slot == nest].max(axis=0) for nest in range(len(lambdas))])
        scaled -= peaks[of_slot]
        within = _exp(scaled)
        totals = nests.members @ within
        within /= totals[of_slot]
        logs = np.log(totals)
        scaled -= logs[of_slot]
        upper = np.where(peaks > _ABSENT, lambdas * (peaks + logs), _ABSENT)
        peak = upper.max(axis=0)
        shares = _exp(upper - peak)
        total = shares.sum(axis=0)
        logsum = peak + np.log(total)
        return cls(scaled, within, upper - logsum, shares / total, logsum)


class _Block:
    """The likelihood's derivatives on some rows. `expected` averages over the response."""

    def __init__(
        self,
        likelihood: Likelihood,
        nests: Nests,
        params: Array,
        rows: Rows,
        expected: bool = False,
    ) -> None:
        self.predictor, self.nests, self.rows = likelihood.predictor, nests, rows
        slopes, coefficients = np.split(params, [self.predictor.size])
        eta, self.design = likelihood.eta(slopes, rows)
        self.lambdas = lambdas = nests.lambdas(coefficients)
        self.shares = shares = Shares.of(nests, lambdas, eta, rows.available)
        of_slot, cases = nests.of_slot, np.arange(len(rows))
        self.loglikes = shares.log_within[rows.y, cases] + shares.log_nests[of_slot[rows.y], cases]
        self.probabilities = shares.within * shares.nests[of_slot]
        chosen = self.probabilities if expected else np.arange(len(of_slot))[:, None] == rows.y
        self.in_nest = nests.members @ chosen
        logs = np.maximum(shares.log_within, _NEGLIGIBLE)
        self.entropy = -nests.members @ (shares.within * logs)
        # How far each u is above the mean of its nest; and the same for the chosen slot, by nest.
        self.excess = logs + self.entropy[of_slot]
        self.own_excess = nests.members @ (chosen * (shares.log_within + self.entropy[of_slot]))
        given_nest = self.in_nest[of_slot] * shares.within
        self.surprise = (chosen - given_nest) / lambdas[of_slot]
        self.by_utility = self.surprise + given_nest - self.probabilities
        self.by_lambda = (self.in_nest - shares.nests) * self.entropy - self.own_excess / lambdas

    def _pull(self, values: Array) -> Array:
        return self.predictor.collect(self.design.pull(self.rows.weighted(values[:-1])))

    def _pull_rows(self, values: Array) -> Array:
        return self.predictor.collect(self.design.pull_rows(values[:-1]), axis=0)

    def score(self) -> Array:
        by_lambda = self.rows.weighted(self.by_lambda).sum(axis=1)
        return np.append(self._pull(self.by_utility), by_lambda @ self.nests.ties)

    def row_scores(self) -> Array:
        return np.concatenate(
            [self._pull_rows(self.by_utility), self.nests.ties.T @ self.by_lambda]
        )

    def information(self) -> Array:
        nests, shares, lambdas, weighted = self.nests, self.shares, self.lambdas, self.rows.weighted
        # The weight of the curvature of each nest's lambda I.
        bend = (self.in_nest * (1 / lambdas - 1) + shares.nests) / lambdas
        diagonal = bend[nests.of_slot] * shares.within
        parts = self.design.information(
            RowInformation(diagonal[:-1]), self.rows.weights, weighted(self.by_utility[:-1])
        )
        means = self._pull_rows(self.probabilities)
        slopes = self.predictor.assemble(parts).dense() - weighted(means) @ means.T
        pull = shares.nests * self.entropy
        cross = -weighted(means) @ pull.T
        tilted = diagonal * self.excess
        local = (
            self.surprise / lambdas[nests.of_slot] - tilted + pull[nests.of_slot] * shares.within
        )
        for nest in nests.free:
            member = nests.members[nest, :, None]
            own = self._pull_rows(shares.within * member)
            slopes += weighted(own * (shares.nests[nest] - bend[nest])) @ own.T
            cross[:, nest] += self._pull(local * member)
        direct = nests.members @ (tilted * self.excess) + pull * self.entropy
        direct -= 2 * self.own_excess / lambdas**2
        corner = np.diag(weighted(direct).sum(axis=1)) - weighted(pull) @ pull.T
        cross = cross @ nests.ties
        return np.block([[slopes, cross], [cross.T, nests.ties.T @ corner @ nests.ties]])


def row_loglikes(likelihood: Likelihood, nests: Nests, params: Array, rows: Rows) -> Array:
    """Return each row's unweighted log-likelihood, (n,)."""
    return _Block(likelihood, nests, params, rows).loglikes


def row_scores(likelihood: Likelihood, nests: Nests, params: Array, rows: Rows) -> Array:
    """Return each row's unweighted score, (k, n)."""
    return _Block(likelihood, nests, params, rows).row_scores()


def expand(
    nests: Nests, params: Array, eta: Expansion, available: Array | None
) -> tuple[Expansion, Expansion]:
    """Return the probabilities (S, n) and the logsum (1, n). The coefficients come last."""
    count = nests.ties.shape[1]
    positions = range(len(params) - count, len(params))
    tied = np.where(nests.ties.any(axis=1), nests.ties @ np.arange(count), -1).astype(np.intp)
    lambdas = Expansion.of_parameters(params, positions).take(tied) + (tied < 0)[:, None]
    shares = Shares.of(nests, lambdas.values, eta.values, available)
    scaled = eta.take(np.append(np.arange(len(eta)), -1)) / lambdas.take(nests.of_slot)
    mean = scaled.weighted_sum(nests.members[:, :, None] * shares.within)
    entropy = -nests.members @ (shares.within * np.maximum(shares.log_within, _NEGLIGIBLE))
    inclusive = mean + entropy
    upper = lambdas * inclusive
    logsum = upper.weighted_sum(shares.nests[None]).chain(shares.logsum[None])
    probabilities = shares.within * shares.nests[nests.of_slot]
    logs = scaled + (upper - inclusive).take(nests.of_slot) - logsum
    return logs.chain(probabilities, probabilities), logsum


@dataclass(frozen=True, eq=False)
class _Leading(Coordinates):
    """Coordinates that map the first `size` parameters, and leave the others as they are."""

    inner: Coordinates
    size: int

    def to_public(self, params: Array) -> Array:
        return np.append(self.inner.to_public(params[: self.size]), params[self.size :])

    def to_working(self, params: Array) -> Array:
        return np.append(self.inner.to_working(params[: self.size]), params[self.size :])

    def push(self, params: Array, directions: Array) -> Array:
        leading = self.inner.push(params[: self.size], directions[: self.size])
        return np.concatenate([leading, directions[self.size :]])

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        return Covariance(self.push(params, covariance.root))

    def check_representable(self, params: Array) -> None:
        self.inner.check_representable(params[: self.size])

    def units(self, params: Array) -> Array:
        return np.append(self.inner.units(params[: self.size]), np.ones(len(params) - self.size))


@dataclass(frozen=True, eq=False)
class NestedLikelihood(Objective):
    """The log-likelihood in the parameters of the conditional `logit`, and then the nests'."""

    logit: RowObjective
    nests: Nests

    def _block(
        self, params: Array, information: str | None, rows: Rows
    ) -> tuple[float, Array, Array | None]:
        block = partial(_Block, self.logit.likelihood, self.nests, params, rows)
        observed, matrix = block(), None
        if information is not None:
            matrix = (block(expected=True) if information == "expected" else observed).information()
        return rows.weighted(observed.loglikes).sum(), observed.score(), matrix

    def evaluate(self, params: Array, information: str | None = None) -> Evaluation:
        width = 2 * self.logit.likelihood.width(information is not None)
        value, score, matrix = self.logit.source.total(
            partial(self._block, params, information), width
        )
        return evaluation(params, value, score, matrix)

    @cached_property
    def _logit_start(self) -> Array:
        settings = Settings(tol=_ROUGH)
        return maximize(self.logit, self.logit.starts(settings)[0], settings).point.params

    def _start(self, coefficient: float) -> Array:
        return np.append(self._logit_start, np.full(self.nests.ties.shape[1], coefficient))

    def starts(self, settings: Settings) -> list[Array]:
        return [self._start(1.0)]

    def restarts(self, best: Array) -> Iterator[Array]:
        coefficients = best[self.logit.likelihood.predictor.size :]
        yield from map(self._start, _OTHER_STARTS)
        if (low := coefficients < NEAR_ZERO).any():
            yield np.append(self._logit_start, np.where(low, _NEGATIVE_START, coefficients))

    def pilot(self, size: int) -> NestedLikelihood | None:
        logit = self.logit.pilot(size)
        return None if logit is None else replace(self, logit=logit)

    def sketch(self) -> NestedLikelihood | None:
        logit = self.logit.sketch()
        return None if logit is None else replace(self, logit=logit)

    def separation(self, params: Array) -> Array | None:
        slopes, coefficients = np.split(params, [self.logit.likelihood.predictor.size])
        lost = self.logit.separation(slopes)
        return None if lost is None else np.pad(lost, ((0, len(coefficients)), (0, 0)))

    @property
    def n_rows(self) -> int:
        return self.logit.n_rows

    @property
    def unit(self) -> float:
        return self.logit.unit

    @property
    def coordinates(self) -> Coordinates:
        return _Leading(self.logit.coordinates, self.logit.likelihood.predictor.size)
