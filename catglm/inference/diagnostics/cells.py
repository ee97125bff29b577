"""Observed counts beside fitted probabilities, a block of rows at a time.

A continuous response has about as many categories as rows, so nothing here holds all J x n cells.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.data.columns import Table
from catglm.data.response import Response
from catglm.data.sample import Observations
from catglm.inference.effects.prediction import (
    CROSSING,
    INESTIMABLE,
    on_blocks,
    refuse_lone_offset,
    row_width,
    warn_of_gaps,
)
from catglm.inference.protocol import Fit
from catglm.inference.specification import Specification
from catglm.messages import listing

T = TypeVar("T")


def each_block(
    function: Callable[[slice], T], specification: Specification, n_rows: int
) -> Iterator[T]:
    """Yield a function's value on slices of rows whose probabilities fit in the cache."""
    return (value for _, value in on_blocks(function, n_rows, row_width(specification)))


def group_sums(values: Array, groups: Array, count: int) -> Array:
    """Sum the rows of `values` within numbered groups."""
    rows = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(rows)), (groups, rows)), (count, len(rows))) @ values


def quantile_groups(values: Array, weights: Array, count: int) -> Array:
    """Number groups of about equal weight, in order of `values`, keeping ties together."""
    _, tie = np.unique(values.round(12), return_inverse=True)
    shares = np.bincount(tie, weights) / weights.sum()
    middles = np.cumsum(shares) - shares / 2
    return np.unique((middles * count).astype(int), return_inverse=True)[1][tie]


def category_bands(counts: Array, most: int) -> Array:
    """Number each category's band: itself if there are few, else runs of about equal weight."""
    categories = np.arange(len(counts))
    return categories if len(counts) <= most else quantile_groups(categories, counts, most)


def band_sums(values: Array, bands: Array) -> Array:
    """Sum values (J, n) within each band of categories."""
    return group_sums(values, bands, bands.max() + 1)


def nearest_categories(fitted: Response, seen: Response) -> Array:
    """Return the fitted category that stands for each of a wider, ordered set of categories."""
    position = {category: number for number, category in enumerate(fitted.categories)}
    own = np.array([position.get(category, -1) for category in seen.categories])
    rising = seen.kind == "numbers" and (np.diff(seen.categories) > 0).all()
    places = np.array(seen.categories) if rising else np.arange(len(own))
    known = places[own >= 0]
    return own[own >= 0][np.searchsorted((known[1:] + known[:-1]) / 2, places)]


class Cells(NamedTuple):
    """Observed counts and fitted probabilities, each (J, n), for the input rows `at`."""

    at: slice
    observed: Array
    probabilities: Array

    @property
    def weights(self) -> Array:
        """Each row's total."""
        return self.observed.sum(axis=0)

    @property
    def expected(self) -> Array:
        """The expected counts."""
        return self.probabilities * self.weights


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observations, coded as a model's categories, and that model with its parameters."""

    specification: Specification
    params: Array
    observations: Observations
    # The probabilities, (J or 1, n), that the fitted data determine, if not all.
    known: Array | None = None

    @classmethod
    def read(cls, fit: Fit, new: Any = None, offset: Any = None) -> tuple[Evidence, Observations]:
        """Set new data with a response, or the fitted rows, beside what a fit determines.

        Also return the rows with their responses as they came.
        """
        specification = fit.specification
        if new is None:
            refuse_lone_offset(offset)
            rows = fit.sample.in_memory("Comparing the fit with its rows")
        else:
            specification = specification.for_data(specification.open(new, offset))
            rows = specification.observe(new, offset)
        evidence = cls.of(fit, rows, specification)
        known = specification.estimable(evidence.table)
        return replace(evidence, known=None if known is None else np.atleast_2d(known)), rows

    def warn_of_gaps(self, crossed: Array | bool = False) -> None:
        """Say why any results are NaN, given the input rows that have one."""
        known = True if self.known is None else self.known.all(axis=0)
        warn_of_gaps(np.where(known, CROSSING * crossed, INESTIMABLE))

    @classmethod
    def of(
        cls, fit: Fit, observations: Observations, specification: Specification | None = None
    ) -> Evidence:
        """Set rows beside a fit. A value that it never saw counts as the nearest that it did."""
        specification = specification or fit.specification
        response = specification.response
        if observations.response.categories != response.categories:
            unseen = set(observations.response.categories).difference(response.categories)
            if unseen and not all(p.likelihood.ratio.ordinal for p in fit.components.values()):
                raise ValueError(
                    f"The fit never saw the categories {listing(sorted(unseen, key=str))}, and only"
                    " an ordinal ratio can score a value by its neighbors. Merge rare categories."
                )
            codes = nearest_categories(response, observations.response)[observations.codes]
            observations = replace(observations, codes=codes, response=response)
        return cls(specification, fit.estimate.params, observations)

    @cached_property
    def table(self) -> Table:
        """The input rows."""
        return self.observations.by_row().table

    @cached_property
    def row_of(self) -> Array:
        """Each observation's input row."""
        return self.observations.row_numbers()

    def map(self, function: Callable[[Cells], T]) -> Iterator[T]:
        """Yield a function's value on each block of input rows."""
        table, row_of = self.table, self.row_of
        codes, weights = self.observations.codes, self.observations.unit_weights()

        def on_block(at: slice) -> T:
            probabilities = self.specification.probabilities(self.params, table.take(at))
            if self.known is not None:
                probabilities = np.where(self.known[:, at], probabilities, np.nan)
            observed = np.zeros(probabilities.shape)
            own = slice(*np.searchsorted(row_of, [at.start, at.stop]))
            observed[codes[own], row_of[own] - at.start] = weights[own]
            return function(Cells(at, observed, probabilities))

        return each_block(on_block, self.specification, len(table))

    def by_row(self, function: Callable[[Cells], Array]) -> Array:
        """Join a function's values (..., n) on the blocks."""
        return np.concatenate(list(self.map(function)), axis=-1)

    def by_observation(self, function: Callable[[Array, tuple[Array, Array]], Array]) -> Array:
        """Join values that follow from probabilities (J, n) and the index of the observed cells."""
        codes, row_of = self.observations.codes, self.row_of

        def on_block(cells: Cells) -> Array:
            own = slice(*np.searchsorted(row_of, [cells.at.start, cells.at.stop]))
            return function(cells.probabilities, (codes[own], row_of[own] - cells.at.start))

        return self.by_row(on_block)

    def totals(self, groups: Array) -> tuple[Array, Array]:
        """Sum the observed and the expected counts within numbered groups of rows, (G, J)."""
        rows = self.observations
        observed, expected = np.zeros((2, groups.max() + 1, len(rows.response.categories)))
        np.add.at(observed, (groups[self.row_of], rows.codes), rows.unit_weights())

        def on_block(cells: Cells) -> tuple[Array, Array]:
            present, own = np.unique(groups[cells.at], return_inverse=True)
            return present, group_sums(cells.expected.T, own, len(present))

        for present, sums in self.map(on_block):
            expected[present] += sums
        return observed, expected
