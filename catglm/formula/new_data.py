"""Read the columns that a fitted model needs from new data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.data.cleaning import to_pandas
from catglm.data.columns import Table, as_coded, is_vector
from catglm.data.sparse import SparseColumn, own_matrix
from catglm.formula.encoder import Encoder
from catglm.formula.factors import Factor
from catglm.formula.gathering import any_missing
from catglm.formula.partitions import open_scope
from catglm.formula.scope import Scope
from catglm.messages import check_choice

OFFSET = "(offset)"
UNSEEN = ("error", "nan", "reference", "average")


class NewRows(NamedTuple):
    """The complete rows of some data, with their positions among all of `index`."""

    table: Table
    index: pd.Index
    complete: Array | None = None

    def spread(self, values: Array) -> Array:
        """Put the complete rows' values (..., n) in their places, with NaN for the others."""
        if self.complete is None:
            return values
        result = np.full((*values.shape[:-1], len(self.index)), np.nan)
        result[..., self.complete] = values
        return result


def labelled_columns(exog: Any, names: Sequence[str] | None = None) -> Any:
    """Label an array's columns, by `names` or as x1, x2, ... A DataFrame keeps its own labels."""
    exog = to_pandas(exog)
    if isinstance(exog, pd.Series):
        exog = exog.to_frame(exog.name or (names or ["x1"])[0])
    if isinstance(exog, pd.DataFrame):
        if all(isinstance(name, str) for name in exog.columns):
            return exog
        return exog.set_axis([str(name) for name in exog.columns], axis=1)
    if sparse.issparse(exog):
        exog = own_matrix(exog)
    elif not np.ma.isMaskedArray(exog):
        exog = np.asarray(exog)
    if exog.ndim == 1:
        exog = exog[None] if names is not None and len(names) > 1 else exog[:, None]
    if exog.ndim != 2 or (names is not None and exog.shape[1] != len(names)):
        wanted = "columns" if names is None else f"{len(names)} columns"
        raise ValueError(f"exog must be rows by {wanted}, but its shape is {exog.shape}.")
    positions = range(exog.shape[1])
    vectors = [SparseColumn(exog, i) for i in positions] if sparse.issparse(exog) else exog.T
    columns = dict(zip(names or [f"x{i + 1}" for i in positions], vectors))
    return columns or pd.DataFrame(index=range(exog.shape[0]))  # Only a frame knows its length.


def new_scope(data: Any, array_columns: Sequence[str] | None, offset: Any = None) -> Scope:
    """Open new data, which may be one row as a Series or a dict of single values."""
    if isinstance(data, pd.Series) and (
        array_columns is None or set(array_columns) <= set(data.index)
    ):
        data = data.to_frame().T
    elif isinstance(data, Mapping):
        size = max((len(value) for value in data.values() if is_vector(value)), default=1)
        data = {name: value if is_vector(value) else [value] * size for name, value in data.items()}
    elif array_columns is not None and not hasattr(data, "npartitions"):
        data = labelled_columns(data, array_columns)
    scope = open_scope(data)
    if offset is not None:
        scope.add(OFFSET, offset if is_vector(offset) else np.full(scope.n_rows or 1, offset))
    return scope


def claim_all(scope: Scope, names: Iterable[str]) -> None:
    """Register columns that must be in the data. The training data never stand in for them."""
    for name in names:
        if scope.claim(name):
            continue
        if scope.n_rows == 0 and not scope.positions:  # An empty list of records has no columns.
            scope.add(name, np.empty(0))
            continue
        if name == OFFSET:
            raise ValueError("The fit's offset was a vector. Pass offset= for the new rows too.")
        raise ValueError(f"The new data lack {name!r}, which the model uses. Add that column.")
    if scope.n_rows is None:
        scope.n_rows = max(map(len, scope.data.values()), default=0)


def complete_rows(scope: Scope) -> NewRows:
    """Read the registered columns, and set the incomplete rows aside."""
    table, missing = scope.read()
    if not missing:
        return NewRows(table, scope.row_labels())
    complete = np.flatnonzero(~any_missing(missing, len(table)))
    return NewRows(table.take(complete), scope.row_labels(), complete)


def _stand_in(factor: Factor, unseen: str) -> int:
    if unseen == "reference":
        return (factor.codings[False].baseline or 0) if False in factor.codings else 0
    if unseen == "average" and factor.shares is None:
        raise ValueError(
            "This fit was saved without its levels' shares, which unseen='average' needs. Fit it "
            "again, or pass unseen='reference' or 'nan'."
        )
    return len(factor.levels)


def with_unseen(rows: NewRows, encoder: Encoder, unseen: str) -> NewRows:
    """Deal with the levels that the fit never saw, in the way that `unseen` names."""
    check_choice("unseen", unseen, UNSEEN)
    if unseen == "error" or not len(table := rows.table):
        return rows
    positions = {
        factor: factor.positions(as_coded(factor.program.evaluate(table)))
        for factor in encoder.factors.values()
        if not factor.width and all(name in table.columns for name in factor.variables)
    }
    positions = {factor: codes for factor, codes in positions.items() if codes.min() < 0}
    if unseen != "nan" or not positions:
        filled = {f.key: np.where(c < 0, _stand_in(f, unseen), c) for f, c in positions.items()}
        return rows._replace(table=table.assign(filled))
    seen = np.flatnonzero(np.min(list(positions.values()), axis=0) >= 0)
    complete = seen if rows.complete is None else rows.complete[seen]
    return rows._replace(table=table.take(seen), complete=complete)
