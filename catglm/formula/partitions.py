"""Fit to a Dask DataFrame, by mapping the in-memory code over its partitions.

The columns that the model uses are computed once, and persisted on the workers, which spill them
to disk when memory is short. Only sums, and a pilot sample of bounded size, come back.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from catglm.core.rows import Rows, RowSource, add, block_slices
from catglm.data.columns import Table
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance, Sample, Totals
from catglm.formula.analysis import transform_calls
from catglm.formula.expressions import Program, revive
from catglm.formula.gathering import Cleaned, Gatherer, Tally
from catglm.formula.parser import FormulaError
from catglm.formula.scope import Scope
from catglm.messages import import_extra

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")

_PILOT_ROWS = 100_000
_WORTH_MERGING = 0.25
_MOST_COLLECTED = 100_000_000


def _dask() -> Any:
    return import_extra("dask", "dask")


class _Task:
    """A function that Dask ships as it is. It would look inside a partial or a dataclass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _lazily(function: Callable[..., Any], *parts: Sequence[object]) -> list[Delayed]:
    task = _dask().delayed(_Task(function), pure=False)
    return [task(*arguments) for arguments in zip(*parts)]


def _each(function: Callable[..., T], *parts: list[Delayed]) -> list[T]:
    return list(_dask().compute(*_lazily(function, *parts)))


def _refusal(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs all the rows in memory, so it does not work on a Dask DataFrame. Use"
        " data.sample(frac=...).compute()."
    )


def _persisted(parts: list[Delayed]) -> list[Delayed]:
    return list(_dask().persist(*parts))


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    """A `RowSource` on the workers.

    Its parts are encoded already; or, given `encode`, block by block, so that X is never held.
    """

    parts: list[Delayed]
    n_rows: int
    encode: Callable[[Observations], Rows] | None = None

    def __len__(self) -> int:
        return self.n_rows

    def total(
        self, function: Callable[[Rows], T], width: int, combine: Callable[[T, T], T] = add
    ) -> T:
        encode = self.encode

        def part_total(part: Any) -> T:
            if encode is None:
                return part.total(function, width, combine)
            blocks = (encode(part.take(rows)) for rows in block_slices(len(part), 1))
            return reduce(combine, (block.total(function, width, combine) for block in blocks))

        totals = _each(lambda part: [part_total(part)] if part else [], self.parts)
        return reduce(combine, chain.from_iterable(totals))

    @cached_property
    def pilot(self) -> Rows:
        """Rows from all through the data, weighted to stand for the rest."""
        share = _PILOT_ROWS / len(self)

        def sample(rows: Rows) -> list[Rows]:
            picked = rows.thinned(math.ceil(share * len(rows)))
            return [replace(picked, weights=picked.weighted(np.ones(len(picked))))]

        return Rows.concatenate(self.total(sample, 1, operator.add))

    def thinned(self, size: int) -> Rows:
        return self.pilot.thinned(size)


@dataclass(frozen=True, eq=False)
class PartitionedSample(Sample):
    """A sample whose parts are lazy `Observations`."""

    parts: list[Delayed]
    response: Response
    provenance: Provenance

    def map(self, function: Callable[[Observations], T]) -> list[T]:
        if "totals" in vars(self):
            return _each(function, self.parts)
        # A pass may have to read every part from disk, so the first one also counts the rows.
        values, totals = zip(*_each(lambda part: (function(part), part.totals), self.parts))
        vars(self)["totals"] = reduce(Totals.plus, totals)
        return list(values)

    def transform(
        self, function: Callable[[Observations], Observations], response: Response
    ) -> PartitionedSample:
        return PartitionedSample(_lazily(function, self.parts), response, self.provenance)

    def extended(self, function: Callable[[Observations], Observations]) -> PartitionedSample:
        """Add columns to each part, and hold them."""
        return replace(self, parts=_persisted(_lazily(function, self.parts)))

    def source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        parts = _persisted(_lazily(lambda p: encode(p).merged() if p else (), self.parts))
        return PartitionedRows(parts, sum(_each(len, parts)))

    def row_source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        rows = PartitionedRows(self.parts, self.totals.n_observations, encode)
        repeating = len(rows.pilot.merged()) <= _WORTH_MERGING * len(rows.pilot)
        return self.source(encode) if repeating else rows

    def apply(self, function: Callable[[Observations], Any]) -> Any:
        return import_extra("dask.dataframe", "dask").from_delayed(_lazily(function, self.parts))

    def in_memory(self, purpose: str) -> Observations:
        raise _refusal(purpose)

    @property
    def rows_at_once(self) -> int:
        return self.totals.n_observations // len(self.parts)


def _usable_rows(gatherer: Gatherer, names: list[str], frame: pd.DataFrame) -> Cleaned:
    scope = Scope(frame)
    for name in names:
        scope.claim(name)
    return gatherer.usable_rows(scope)


def _unchanged(tally: Tally, part: Cleaned) -> Cleaned:
    """Refuse a partition that a lost worker's replacement has computed differently."""
    now = Gatherer.summarize(part)
    if not np.array_equal(np.asarray(now.seen.weights), np.asarray(tally.seen.weights)):
        raise ValueError(
            "A partition was lost, and came out differently when it was computed again. Give the "
            "Dask DataFrame a fixed content, for example with a random_state or by writing it out."
        )
    return part


def _collect(tables: list[Delayed], names: list[str], most_rows: int | None = None) -> Table:
    """Bring some columns into memory: whole, or an even share of each partition."""

    def share(table: Table) -> Table:
        stride = 1 if most_rows is None else 1 + len(table) * len(tables) // most_rows
        return table.select(names).take(np.arange(0, len(table), stride))

    return Table.concatenate([table for table in _each(share, tables) if len(table)])


def _teach_by_parts(program: Program, tables: list[Delayed]) -> None:
    """Show each stateful transform every partition, innermost first."""
    for position in transform_calls(str(program.source)):
        kind = type(program.transforms[position])
        state = _lazily(lambda blank: vars(blank()), [kind])
        for table in tables:
            state = _lazily(partial(program.teach, position), state, [table])
        program.transforms[position] = revive(kind, state[0].compute())
        program.run("transform.memorize_finish()", {"transform": program.transforms[position]})


def learn_by_parts(
    programs: Sequence[Program], parts: list[Delayed], table_of: Callable[[Any], Table]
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
                f"{code} depends on other rows, or cannot be shown not to, so it cannot be "
                "computed by partition of a Dask DataFrame. Make it a column first."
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
        # In any other order than the frame's own, selecting the columns would copy them.
        frames = self.frame[sorted(names, key=self.positions.__getitem__)].to_delayed()
        # A partition is computed once: it may be slow to read, or differ from one time to the next.
        parts = _lazily(partial(_usable_rows, gatherer, names), frames)
        if pending := [program for program in gatherer.response if not program.learned]:
            learn_by_parts(pending, parts := _persisted(parts), operator.attrgetter("table"))
        parts = _persisted(_lazily(gatherer.with_outcome, parts))
        tallies = _each(gatherer.summarize, parts)
        response, provenance, finish = gatherer.settle(tallies)
        checks = [_Task(partial(_unchanged, tally)) for tally in tallies]
        parts = _lazily(lambda check, part: finish(check(part)), checks, parts)
        return PartitionedSample(parts, response, provenance)

    def apply(self, function: Callable[[Scope], Any]) -> Any:
        task = _Task(lambda frame: function(Scope(frame)))
        return self.frame.map_partitions(task, meta=task(self.data))


def open_scope(data: Any, names: Mapping[str, Any] | None = None) -> Scope:
    """Return the kind of scope that suits the data."""
    partitioned = type(data).__module__.partition(".")[0] in ("dask", "dask_expr")
    return (DaskScope if partitioned else Scope)(data, names)
