"""Fit to a Dask DataFrame, by mapping the in-memory code over its partitions.

Encoded partitions are persisted on the workers, which spill them to disk when memory is short
and recompute them if a worker is lost. Only sums, and a pilot sample of bounded size, come back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from catglm.core.rows import Rows, RowSource, add
from catglm.data.columns import Table
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance, Sample
from catglm.formula.analysis import transform_calls
from catglm.formula.expressions import Program, revive
from catglm.formula.gathering import Cleaned, Gatherer
from catglm.formula.parser import FormulaError
from catglm.formula.scope import Scope
from catglm.messages import import_extra

T = TypeVar("T")

_PILOT_ROWS = 100_000
_MOST_COLLECTED = 100_000_000


def _dask() -> Any:
    return import_extra("dask", "dask")


class _Task:
    """A function that Dask ships as it is. It would look inside a partial or a dataclass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _lazily(function: Callable[..., Any], *parts: list[Any]) -> list[Any]:
    task = _dask().delayed(_Task(function), pure=False)
    return [task(*arguments) for arguments in zip(*parts)]


def _each(function: Callable[..., T], *parts: list[Any]) -> list[T]:
    return list(_dask().compute(*_lazily(function, *parts)))


def _refusal(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs all the rows in memory, so it does not work on a Dask DataFrame. Use"
        " data.sample(frac=...).compute()."
    )


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    """A `RowSource` whose parts are on the workers."""

    parts: list[Any]
    sizes: list[int]

    def __len__(self) -> int:
        return sum(self.sizes)

    def total(
        self, function: Callable[[Rows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        return reduce(combine, _each(lambda rows: rows.total(function, width, combine), self.parts))

    @cached_property
    def _samples(self) -> dict[int, Rows]:
        return {}

    def thinned(self, size: int) -> Rows:
        size = min(size, _PILOT_ROWS)

        def sample(rows: Rows, share: int) -> Rows:
            picked = rows.thinned(share)
            return replace(picked, weights=picked.weighted(np.ones(len(picked))))

        if size not in self._samples:
            self._samples[size] = Rows.concatenate(
                _each(sample, self.parts, [-(-size * own // len(self)) for own in self.sizes])
            )
        return self._samples[size]


@dataclass(frozen=True, eq=False)
class PartitionedSample(Sample):
    """A sample whose parts are lazy `Observations`."""

    parts: list[Any]
    response: Response
    provenance: Provenance

    def map(self, function: Callable[[Observations], T]) -> list[T]:
        return _each(function, self.parts)

    def transform(
        self, function: Callable[[Observations], Observations], response: Response
    ) -> Sample:
        return PartitionedSample(_lazily(function, self.parts), response, self.provenance)

    def source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        parts = _persisted(_lazily(lambda part: encode(part).merged(), self.parts))
        filled = [(part, size) for part, size in zip(parts, _each(len, parts)) if size]
        return PartitionedRows([part for part, _ in filled], [size for _, size in filled])

    def apply(self, function: Callable[[Observations], Any]) -> Any:
        return import_extra("dask.dataframe", "dask").from_delayed(_lazily(function, self.parts))

    def in_memory(self, purpose: str) -> Observations:
        raise _refusal(purpose)

    @property
    def rows_at_once(self) -> int:
        return self.totals.n_observations // len(self.parts)


def _persisted(parts: list[Any]) -> list[Any]:
    return list(_dask().persist(*parts))


def _usable_rows(gatherer: Gatherer, names: list[str], frame: pd.DataFrame) -> Cleaned:
    scope = Scope(frame)
    for name in names:
        scope.claim(name)
    return gatherer.usable_rows(scope)


def _collect(tables: list[Any], names: list[str], most_rows: int | None = None) -> Table:
    """Bring some columns into memory: whole, or an even share of each partition."""

    def share(table: Table) -> Table:
        stride = 1 if most_rows is None else 1 + len(table) * len(tables) // most_rows
        return table.select(names).take(np.arange(0, len(table), stride))

    return Table.concatenate([table for table in _each(share, tables) if len(table)])


def _teach_by_parts(program: Program, tables: list[Any]) -> None:
    """Show each stateful transform every partition, innermost first."""
    for position in transform_calls(str(program.source)):
        kind = type(program.transforms[position])
        state = _lazily(lambda blank: vars(blank()), [kind])
        for table in tables:
            state = _lazily(partial(program.teach, position), state, [table])
        program.transforms[position] = revive(kind, state[0].compute())
        program.run("transform.memorize_finish()", {"transform": program.transforms[position]})


def learn_by_parts(
    programs: Sequence[Program], parts: list[Any], table_of: Callable[[Any], Table]
) -> None:
    """Learn programs from a pilot sample if their code shows them to work by row.

    A summary, or a function that must be tested, needs its own columns in memory.
    """
    tables = _lazily(table_of, parts)
    if not (n_rows := sum(_each(len, tables))):
        return
    names = list(dict.fromkeys(name for program in programs for name in program.variables))
    pilot = _collect(tables, names, _PILOT_ROWS)
    for program in programs:
        trial = replace(program, constants=dict(program.constants), private=set(program.private))
        trial.transforms = [type(transform)() for transform in program.transforms]
        try:
            trial.learn(pilot)
            settled = trial.refusal or not (trial.summarizes or trial.witnesses)
        except FormulaError:
            settled = False
        code = program.expression.code
        if settled:
            vars(program).update(vars(trial))
        elif n_rows * len(program.variables) > _MOST_COLLECTED:
            raise ValueError(
                f"{code} needs its columns in memory, and the Dask DataFrame has too many rows for "
                f"that (the limit is {_MOST_COLLECTED:,} values). Make it a column first."
            )
        else:
            program.learn(_collect(tables, program.variables))
        if program.refusal:
            raise ValueError(
                f"{code} depends on other rows, or cannot be shown not to, so it cannot be computed "
                "by partition of a Dask DataFrame. Make it a column first."
            )
        if settled:
            _teach_by_parts(program, tables)


class DaskScope(Scope):
    """Names are resolved against the frame's empty description, and read by partition."""

    def __init__(self, data: Any, names: Mapping[str, Any] | None = None) -> None:
        super().__init__(getattr(data, "_meta", data), names)
        self.frame = data

    def add(self, name: str, values: object) -> None:
        raise ValueError(
            f"With a Dask DataFrame, {name} must be one of its columns. Add it with data.assign()."
        )

    def require_memory(self, purpose: str) -> None:
        raise _refusal(purpose)

    def gather(self, gatherer: Gatherer) -> Sample:
        names = list(self.vectors)
        frames = self.frame[names].to_delayed()
        # Each partition is computed once: it may be slow to read, or differ from one time to the next.
        parts = _persisted(_lazily(partial(_usable_rows, gatherer, names), frames))
        if pending := [program for program in gatherer.response if not program.learned]:
            learn_by_parts(pending, parts, attrgetter("table"))
        parts = _lazily(gatherer.with_outcome, parts)
        response, provenance, finish = gatherer.settle(_each(gatherer.summarize, parts))
        return PartitionedSample(_lazily(finish, parts), response, provenance)

    def apply(self, function: Callable[[Scope], Any]) -> Any:
        task = _Task(lambda frame: function(Scope(frame)))
        return self.frame.map_partitions(task, meta=task(self.data))


def open_scope(data: Any, names: Mapping[str, Any] | None = None) -> Scope:
    """Return the kind of scope that suits the data."""
    partitioned = type(data).__module__.partition(".")[0] in ("dask", "dask_expr")
    return (DaskScope if partitioned else Scope)(data, names)
