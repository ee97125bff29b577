"""Where a formula's names come from: the data first, then the caller's variables."""

from __future__ import annotations

import builtins
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment
from scipy import sparse

from catglm.core import Array
from catglm.data.cleaning import clean_all, columns_of, to_pandas
from catglm.data.columns import Table, is_names, is_vector
from catglm.data.sample import Sample
from catglm.data.sparse import SparseColumn, own_matrix
from catglm.formula.vocabulary import PATSY, is_data
from catglm.messages import listing, suggestion

if TYPE_CHECKING:
    from catglm.formula.gathering import Gatherer

PROVIDED: dict[str, Any] = {**vars(builtins), **PATSY, "np": np}
# Stands in `Scope.vectors` for a column of its frame, which is read with the others in one go.
_IN_FRAME = "in the frame"
# From pandas 3, a shallow copy of a frame is safe from later edits to the original.
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def caller_names(eval_env: Any) -> Mapping[str, Any]:
    """Return the variables of the caller of the public function that calls this."""
    if isinstance(eval_env, Mapping):
        return eval_env
    return EvalEnvironment.capture(eval_env, reference=2).namespace


def _snapshot(value: Any) -> Any:
    """Return a value that the caller's later edits cannot reach."""
    if isinstance(value, pd.DataFrame):
        return value.copy(deep=not _COPY_ON_WRITE)
    return copy.deepcopy(value) if is_data(value) else value


def _own_vector(name: str, values: Any) -> Any:
    if sparse.issparse(values):
        return SparseColumn(own_matrix(values), 0 if values.shape[1:] in ((), (1,)) else None)
    if not is_vector(values):
        raise ValueError(f"{name} must have one value for each row, but is {values!r}.")
    return copy.copy(values)


def _length(vector: Any) -> int:
    return vector.shape[0] if sparse.issparse(vector) else len(vector)


def _repeats(names: list[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}


class Scope:
    """Collects the row vectors that a model uses, and checks that they line up."""

    def __init__(self, data: Any = None, names: Mapping[str, Any] | None = None) -> None:
        self.names: Mapping[str, Any] = {} if names is None else names
        self.vectors: dict[str, Any] = {}
        self.constants: dict[str, Any] = {}
        self.index: pd.Index | None = None
        self.n_rows: int | None = None
        # Each raises a ValueError if a function that was read has changed since.
        self.checks: list[Callable[[], None]] = []
        data = to_pandas(data)
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = pd.DataFrame(data)
        if isinstance(data, pd.DataFrame):
            data = data.copy(deep=False)
            self.index, self.n_rows = data.index, len(data.index)
        elif not (data is None or isinstance(data, Mapping)):
            raise ValueError(
                f"data must be a DataFrame, a dict of columns or a list of records, not a "
                f"{type(data).__name__}. To fit arrays, use CatGLM(endog, exog)."
            )
        self.data: Any = {} if data is None else data
        names_given = data.columns.tolist() if isinstance(data, pd.DataFrame) else list(self.data)
        self.positions = {name: position for position, name in enumerate(names_given)}
        self.repeated = set() if len(self.positions) == len(names_given) else _repeats(names_given)

    def column_names(self) -> list[str]:
        """List the columns of the data."""
        return [name for name in self.positions if isinstance(name, str)]

    def constant(self, name: str, called: bool = False) -> Any:
        """Look up a function or constant. A variable named like a function does not hide it."""
        for source in (self.names, PROVIDED):
            if name in source and (callable(source[name]) or not called):
                value = source[name]
                self.constants[name] = _snapshot(value)
                return self.constants[name]
        raise KeyError(name)

    def claim(self, name: str, data_only: bool = False, required: bool = False) -> bool:
        """Register `name` if it is a column, or a variable with a value for each row."""
        if name in self.vectors:
            return True
        if name in self.repeated:
            raise ValueError(
                f"data has several columns named {name!r}. Rename or drop all but one."
            )
        if name in self.positions and not isinstance(self.data, pd.DataFrame):
            self.add(name, self.data[name])
        elif name in self.positions:
            self.vectors[name] = _IN_FRAME if _COPY_ON_WRITE else self.data[name].copy()
        elif (
            not data_only
            and is_vector(value := self.names.get(name))
            and (required or self.n_rows in (None, _length(value)))
        ):
            self.add(name, value)
        return name in self.vectors

    def add(self, name: str, values: Any) -> None:
        """Register a copy of a row vector."""
        values = values if isinstance(values, SparseColumn) else _own_vector(name, values)
        if self.n_rows is None:
            self.n_rows = len(values)
        if len(values) != self.n_rows:
            raise ValueError(
                f"{name} has {len(values):,} values, but there are {self.n_rows:,} rows."
            )
        if isinstance(values, pd.Series | pd.DataFrame):
            if self.index is None:
                self.index = values.index
            elif not values.index.equals(self.index):
                raise ValueError(
                    f"{name} has a different index from the other data, so its rows could be "
                    "matched by label or by position. Reindex it, or pass its .to_numpy()."
                )
        self.vectors[name] = values

    def option(self, option: str, value: Any) -> str | None:
        """Register an option given as a column name or a vector, and return its key."""
        if value is None:
            return None
        if not isinstance(value, str):
            self.add(f"({option})", value)
            return f"({option})"
        if not self.claim(value, required=True):
            raise ValueError(f"{option}={value!r}: {self.not_found(value)}")
        return value

    def options(self, option: str, value: Any) -> tuple[str, ...]:
        """Register an option given as a list of column names or a matrix, and return its keys."""
        return tuple(str(self.option(option, v)) for v in (value if is_names(value) else [value]))

    def not_found(self, name: str) -> str:
        """Say that a name is unknown, and what could be meant."""
        if not (columns := self.column_names()):
            return f"No variable is named {name!r}. Pass the DataFrame that holds it as data=."
        if len(columns) == 1 and (marks := set(columns[0]) & set(";\t|,")):
            return (
                f"No column is named {name!r}: the only one is {columns[0]!r}. Read the file with"
                f" sep={min(marks)!r}."
            )
        return (
            f"No column is named {name!r}.{suggestion(name, columns)} The columns are"
            f" {listing(columns)}."
        )

    def read(self, names: Iterable[str] | None = None) -> tuple[Table, dict[str, Array]]:
        """Clean the registered vectors. Also return the missing rows of those that have any."""
        vectors = self.vectors if names is None else {name: self.vectors[name] for name in names}
        own = {name: self.positions[name] for name, v in vectors.items() if v is _IN_FRAME}
        columns, missing = clean_all(vectors | columns_of(self.data, own))
        return Table(columns, self.n_rows or 0), missing

    def row_labels(self) -> pd.Index:
        """Return the index of the rows."""
        return pd.RangeIndex(self.n_rows or 0) if self.index is None else self.index

    def scratch(self) -> Scope:
        """Return a scope that sees the same names, and whose claims are forgotten."""
        scope = copy.copy(self)
        scope.vectors, scope.checks = dict(self.vectors), list(self.checks)
        return scope

    def replay(self) -> Scope:
        """Return a scope with the values seen so far, and none of the caller's others."""
        scope = self.scratch()
        scope.names = dict(self.constants)
        scope.data = self.data if isinstance(self.data, pd.DataFrame) else dict(self.data)
        return scope

    def gather(self, gatherer: Gatherer) -> Sample:
        """Read the sample that a `Gatherer` describes."""
        return gatherer.whole(gatherer.clean(self))

    def require_memory(self, purpose: str) -> None:
        """Raise a ValueError unless the data are in memory."""

    def apply(self, function: Callable[[Scope], Any]) -> Any:
        """Compute a frame with a row for each row of the data."""
        return function(self)
