"""Predictions with a row for each case and available alternative."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.core.threads import map_blocks
from catglm.data.columns import Coded, Column, as_coded, concatenate, sort_labels
from catglm.formula.new_data import NewRows
from catglm.inference.effects.prediction import INESTIMABLE, warn_of_gaps
from catglm.models.choice.specification import ChoiceSpecification

# A frame of cases by alternatives is stored sparse from this many cells.
_MOST_DENSE_CELLS = 2**24


class Offers:
    """The available alternatives of some complete cases, case by case.

    Attributes
    ----------
    cases, categories : ndarray
        Each one's position among all the cases, and among the response's categories.
    labels : Coded
    probabilities : ndarray
    """

    def __init__(self, specification: ChoiceSpecification, params: Array, rows: NewRows) -> None:
        layout, table = specification.layout, rows.table
        positions = np.arange(len(table)) if rows.complete is None else rows.complete

        def on_batch(batch: slice | Array) -> tuple[Array, Array, Array, Column]:
            menu = specification.menu(part := table.take(batch))
            shares = specification.shares(params, menu)
            if (known := specification.estimable(part)) is not None:
                shares[:, ~np.atleast_2d(known).all(axis=0)] = np.nan
            cases, slots = menu.available.T.nonzero()
            categories = np.broadcast_to(specification.categories(menu), shares.shape)[slots, cases]
            labels: Column = Coded(categories, specification.response.categories)
            for name in layout.labels:
                column = specification.menu(part, [name]).table.columns[name]
                labels = column[slots * len(part) + cases]
            return positions[batch][cases], categories, shares[slots, cases], labels

        *numbers, labels = zip(*map_blocks(on_batch, specification.batches(table)))
        order = np.argsort(np.concatenate(numbers[0]), kind="stable")
        self.cases, self.categories, self.probabilities = (
            np.concatenate(p)[order] for p in numbers
        )
        self.labels = as_coded(concatenate(labels)[order])
        self._rows, self._name = rows, layout.alternative or "alternative"
        warn_of_gaps(
            INESTIMABLE * (np.bincount(self.cases, np.isnan(self.probabilities)) > 0), "cases"
        )

    @property
    def index(self) -> pd.MultiIndex:
        """The case and the alternative of each."""
        index = self._rows.index
        cases = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
        return pd.MultiIndex(
            [*cases.levels, pd.Index(self.labels.levels, tupleize_cols=False)],
            [*(codes[self.cases] for codes in cases.codes), self.labels.codes],
            names=[*cases.names, self._name],
        )

    def series(self) -> pd.Series:
        """Return the probabilities."""
        return pd.Series(self.probabilities, self.index, name="probability")

    def frame(self) -> pd.DataFrame:
        """Return the probabilities with a row for each case, and a column for each alternative."""
        labels = sort_labels(self.labels.present())
        index, columns = self._rows.index, pd.Index(labels, tupleize_cols=False)
        cells = (self.probabilities, (self.cases, self.labels.recode(labels)[0]))
        matrix = sparse.csc_array(cells, shape=(len(index), len(labels)))
        if len(index) * len(labels) > _MOST_DENSE_CELLS:
            return pd.DataFrame.sparse.from_spmatrix(matrix, index, columns)
        values = matrix.toarray()
        values[np.bincount(self.cases, minlength=len(index)) == 0] = np.nan
        return pd.DataFrame(values, index, columns, copy=False)

    def most_probable(self) -> pd.Series:
        """Return each case's most probable alternative."""
        best = pd.Series(self.probabilities).dropna()
        best = best.groupby(self.cases[best.index]).idxmax()
        codes = np.full(len(self._rows.index), -1)
        codes[best.index] = self.labels.codes[best.to_numpy()]
        labels = pd.Index(self.labels.levels, tupleize_cols=False)
        return pd.Series(pd.Categorical.from_codes(codes, labels), self._rows.index)
