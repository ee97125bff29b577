"""Averages of predictions over a population, their contrasts, and the errors of both."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.effects.estimates import ARBITRARY, Estimates, errors_of
from catglm.inference.effects.outcomes import Outcome, Quantiles
from catglm.inference.effects.population import Population
from catglm.inference.effects.prediction import (
    by_blocks,
    find_gaps,
    on_blocks,
    outcome_width,
)
from catglm.inference.protocol import Fit
from catglm.inference.specification import Specification
from catglm.inference.variance.averages import average_root

# A survey's variance of m averages is an m x m matrix, so they are taken this many at a time.
_AVERAGES_AT_ONCE = 256
_MOST_SAMPLED = 3_000
# The most columns that are allowed for in the size of a block. More are mostly a factor's.
_MOST_COLUMNS = 24


@dataclass(frozen=True, eq=False)
class _Drawn:
    """An average over a survey's rows, which another sample would have changed."""

    averager: Averager
    population: Population
    factor: Array | None
    mean: Array

    def deviations(self, block: Observations) -> Array:
        """Return what a unit of each row's weight adds to the average, (m, n)."""
        draw, averager = self.population.draw, self.averager
        assert draw is not None
        inside, places = draw.find(block.input_rows())
        deviations = np.zeros((len(self.mean), len(block)))
        if len(inside):
            places, repeats = np.unique(places, return_inverse=True)
            values = by_blocks(
                partial(averager.outcome.values, averager.fit.estimate.params),
                self.population.table.take(places),
                outcome_width(averager.specification, averager.outcome),
            )
            values = values if self.factor is None else values * self.factor[places]
            deviations[:, inside] = (values[:, repeats] - self.mean[:, None]) / draw.weight
        return np.nan_to_num(deviations)


@dataclass(frozen=True, eq=False)
class Averages:
    """Smooth functions of weighted averages, with all that their errors depend on.

    Attributes
    ----------
    values : ndarray (m,)
    gradient : sparse array (m, k)
        The derivative in the parameters.
    gaps : ndarray (m,)
        Why a value is NaN, as in `warn_of_gaps`.
    by_drawn : sparse array
        The derivative in the values of the averages in `drawn`, side by side.
    root : ndarray, optional
        From `sampled`: a square root of the covariance of what `by_drawn` refers to.
    """

    values: Array
    gradient: sparse.csr_array
    gaps: Array
    drawn: Sequence[_Drawn] = ()
    by_drawn: sparse.csr_array | None = None
    root: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def concatenate(parts: Sequence[Averages]) -> Averages:
        """Put averages one after another."""
        drawn = [source for part in parts for source in part.drawn]
        return Averages(
            np.concatenate([part.values for part in parts]),
            sparse.vstack([part.gradient for part in parts], "csr"),
            np.concatenate([part.gaps for part in parts]),
            drawn,
            sparse.csr_array(sparse.block_diag([p.by_drawn for p in parts])) if drawn else None,
        )

    def chain(self, values: Array, slopes: sparse.sparray) -> Averages:
        """Apply a function, given its values and its derivative (len(values), m)."""
        slopes = sparse.csr_array(slopes)
        gaps = np.zeros(len(values), int)
        if self.gaps.any():
            rows = np.repeat(np.arange(len(values)), np.diff(slopes.indptr))
            np.bitwise_or.at(gaps, rows, self.gaps[slopes.indices])
        by_drawn = None if self.by_drawn is None else slopes @ self.by_drawn
        return Averages(values, slopes @ self.gradient, gaps, self.drawn, by_drawn, self.root)

    def combined(self, matrix: sparse.sparray) -> Averages:
        """Return linear combinations."""
        matrix = sparse.csr_array(matrix)
        matrix.eliminate_zeros()
        return self.chain(matrix @ self.values, matrix)

    def take(self, index: Array) -> Averages:
        """Select values by position."""
        return self.combined(sparse.eye_array(len(self), format="csr")[index])

    def __sub__(self, other: Averages) -> Averages:
        same = sparse.eye_array(len(self))
        return Averages.concatenate([self, other]).combined(sparse.hstack([same, -same]))

    def _deviations(self, rows: Array, block: Observations) -> Array:
        assert self.by_drawn is not None
        slopes = sparse.csc_array(self.by_drawn[rows])
        total, stop = np.zeros((len(rows), len(block))), 0
        for source in self.drawn:
            start, stop = stop, stop + len(source.mean)
            if slopes.indptr[stop] > slopes.indptr[start]:
                own = sparse.csr_array(slopes[:, start:stop])
                reached = np.flatnonzero(np.diff(own.indptr))
                total[reached] += own[reached] @ source.deviations(block)
        return total

    def _root(self, fit: Fit, rows: Array) -> Array:
        """Return a square root of some values' covariance under the survey's design."""
        if self.root is not None and self.by_drawn is not None:
            return self.by_drawn[rows] @ self.root
        gradients = np.nan_to_num(self.gradient[rows].toarray())
        return average_root(fit, gradients, partial(self._deviations, rows))

    def sampled(self, fit: Fit) -> Averages:
        """Pass over a survey once, so that no function of these values needs another pass."""
        if not self.drawn or len(self) > _MOST_SAMPLED:
            return self
        root = self._root(fit, np.arange(len(self)))
        return replace(self, by_drawn=sparse.eye_array(len(self), format="csr"), root=root)

    def estimates(self, fit: Fit) -> Estimates:
        """Return the values with their errors; NaN for those that separation leaves open."""
        arbitrary = np.abs(self.gradient @ fit.estimate.ridge).sum(axis=1) > ARBITRARY
        values = np.where(arbitrary | ~np.isfinite(self.values), np.nan, self.values)
        known = np.flatnonzero(~np.isnan(values))
        errors, df = np.full(len(self), np.nan), np.full(len(self), fit.covariance.df, float)
        errors[known], df[known] = errors_of(fit, self.gradient[known])
        sampled = known[np.isfinite(errors[known])] if self.drawn else known[:0]
        for start in range(0, len(sampled), _AVERAGES_AT_ONCE):
            rows = sampled[start : start + _AVERAGES_AT_ONCE]
            errors[rows] = np.linalg.norm(self._root(fit, rows), axis=1) * (errors[rows] > 0)
        return Estimates(values, errors, df)


def in_batches(parts: Iterable[Averages]) -> Iterator[Averages]:
    """Join small sets of averages, and let large ones pass alone, so that few are held at once."""
    batch: list[Averages] = []
    for part in parts:
        batch.append(part)
        if sum(map(len, batch)) >= _AVERAGES_AT_ONCE:
            yield Averages.concatenate(batch)
            batch = []
    if batch:
        yield Averages.concatenate(batch)


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages one outcome of one fit, over any population."""

    fit: Fit
    specification: Specification
    outcome: Outcome

    def __post_init__(self) -> None:
        if isinstance(self.outcome, Quantiles):
            raise ValueError(
                "A quantile is not an average of the rows' quantiles. Use get_prediction() at"
                " chosen values, or which='exceedance' here."
            )

    def of(
        self, population: Population, factor: Array | None = None, params: Array | None = None
    ) -> Averages:
        """Average the outcome, times a `factor` for each row, at the estimates or at `params`."""
        specification, outcome = self.specification, self.outcome
        at = self.fit.estimate.params if params is None else params
        weights = population.weights if factor is None else population.weights * factor

        def on_block(rows: slice) -> tuple[Array, sparse.csr_array, int]:
            table = population.table.take(rows)
            expansion = outcome.expand(at, table)
            values, gaps = find_gaps(specification, outcome, table, expansion.values)
            gradient = expansion.gradient(weights[rows], len(at))
            return values @ weights[rows], gradient, np.bitwise_or.reduce(gaps)

        # Nothing is held for each parameter, so blocks can be long, and their overhead small.
        width = len(specification.response.categories) + min(len(at), _MOST_COLUMNS)
        blocks = on_blocks(
            on_block, len(weights), min(width, outcome_width(specification, outcome))
        )
        _, (values, gradient, gap) = next(blocks)
        for _, block in blocks:
            values, gradient, gap = values + block[0], gradient + block[1], gap | block[2]
        gaps = gap * np.isnan(values)
        if population.draw is None:
            return Averages(values, gradient, gaps)
        drawn = _Drawn(self, population, factor, values)
        return Averages(
            values, gradient, gaps, [drawn], sparse.eye_array(len(values), format="csr")
        )
