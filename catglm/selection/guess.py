"""A guess at a node's design that needs no fit: score statistics from each category's moments."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.parameters import ModelTerm
from catglm.selection.candidates import Candidate, Effects, Search
from catglm.selection.splits import Split, joined
from catglm.selection.stepwise import descend, neighbors

# Keeps the information invertible where a column is constant under a node.
_RIDGE = 1e-9


@dataclass(frozen=True)
class Moments:
    """Each category's size (J,), and its standardized columns' sums (J, p) and products (J, p, p).

    `term_of` has each column's position in `terms`, and `cost` is the charge for a parameter.
    """

    sizes: Array
    sums: Array
    products: Array
    terms: list[ModelTerm]
    term_of: Array
    cost: float

    @classmethod
    def of(cls, search: Search, rows: Observations) -> Moments:
        """Summarize the rows of a search."""
        specification = search.specify(ratio="reference")
        columns, weights = specification.columns, rows.unit_weights()
        x = specification.encoder.encode(rows.table, columns)
        x -= np.average(x, axis=1, weights=weights)[:, None]
        spread = np.sqrt(np.average(x**2, axis=1, weights=weights))
        x /= np.where(spread > 0, spread, 1.0)[:, None]
        own = [rows.codes == category for category in range(len(rows.totals.counts))]
        return cls(
            rows.totals.counts,
            np.array([x[:, at] @ weights[at] for at in own]),
            np.array([(x[:, at] * weights[at]) @ x[:, at].T for at in own]),
            specification.terms,
            np.array(
                [specification.terms.index(ModelTerm(c.term, c.effect)) for c in columns], int
            ),
            search.cost,
        )

    def whitened_sums(self) -> Array:
        """Return the sums in coordinates where the columns are uncorrelated."""
        total = self.products.sum(axis=0)
        ridge = _RIDGE * self.sizes.sum() * np.eye(len(total))
        return np.linalg.solve(np.linalg.cholesky(total + ridge), self.sums.T).T

    def designs(self, split: Split, ordinal: bool) -> tuple[float, list[Effects]]:
        """Return the criterion's guessed change from the null model, and the steps to it."""
        sizes, sums = (
            np.array([part[list(child)].sum(axis=0) for child in split])
            for part in (self.sizes, self.sums)
        )
        count, total = sizes.sum(), sums.sum(axis=0)
        shares = sizes / count
        scatter = self.products[list(joined(split))].sum(axis=0) - np.outer(total, total) / count
        scatter += _RIDGE * count * np.eye(len(total))
        # A local slope has a contrast for each child but the last. The final one is a global's.
        children = np.arange(len(split))
        contrasts = np.vstack(
            [np.eye(len(split))[:-1], children if ordinal else children < children[-1]]
        )
        contrasts -= (contrasts @ shares)[:, None]
        scores, covariance = contrasts @ sums, (contrasts * shares) @ contrasts.T
        is_global = np.arange(len(split))[:, None] == len(split) - 1

        @cache
        def guess(effects: Effects) -> Candidate:
            own = np.array(effects, object)[self.term_of]
            rows, columns = np.nonzero(np.where(is_global, own == "global", own == "local"))
            information = covariance[rows][:, rows] * scatter[columns][:, columns]
            score = scores[rows, columns]
            statistic = score @ np.linalg.solve(information, score)
            return Candidate(None, "guess", self.cost * len(rows) - statistic)

        moves = partial(neighbors, self.terms, allow_local=len(split) > 2)
        steps = list(descend((None,) * len(self.terms), moves, lambda effects, _: guess(effects)))
        return guess(steps[-1]).score, steps
