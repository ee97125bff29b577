"""Fit to a Dask DataFrame, by mapping the in-memory code over its partitions.

Encoded partitions are persisted on the workers, which spill them to disk when memory is short
and recompute them if a worker is lost. Only sums, and a pilot sample of bounded size, come back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

import numpy as np

from catglm.core.rows import Rows, RowSource, add
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance, Sample
from catglm.formula.gathering import Cleaned, Gatherer
from catglm.formula.scope import Scope
from catglm.messages import import_extra

T = TypeVar("T")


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
        size = min(size, 100_000)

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

    def fold(self, function: Callable[[T, Observations], T], state: T) -> T:
        lazy = _lazily(lambda _: state, [None])
        for part in self.parts:
            lazy = _lazily(function, lazy, [part])
        return lazy[0].compute()

    def transform(
        self, function: Callable[[Observations], Observations], response: Response
    ) -> Sample:
        return PartitionedSample(_lazily(function, self.parts), response, self.provenance)

    def source(self, encode: Callable[[Observations], Rows]) -> RowSource:
        parts = _dask().persist(*_lazily(lambda part: encode(part).merged(), self.parts))
        filled = [(part, size) for part, size in zip(parts, _each(len, list(parts))) if size]
        return PartitionedRows([part for part, _ in filled], [size for _, size in filled])

    def apply(self, function: Callable[[Observations], Any]) -> Any:
        return import_extra("dask.dataframe", "dask").from_delayed(_lazily(function, self.parts))

    def in_memory(self, purpose: str) -> Observations:
        raise _refusal(purpose)

    @property
    def rows_at_once(self) -> int:
        return self.totals.n_observations // len(self.parts)


def _clean(gatherer: Gatherer, names: list[str], frame: Any) -> Cleaned:
    scope = Scope(frame)
    for name in names:
        scope.claim(name)
    return gatherer.clean(scope)


class DaskScope(Scope):
    """Names are resolved against the frame's empty description, and read by partition."""

    def __init__(self, data: Any, names: Mapping[str, Any] | None = None) -> None:
        super().__init__(getattr(data, "_meta", data), names)
        self.frame = data

    def add(self, name: str, values: Any, own: bool = False) -> None:
        if not own:
            raise ValueError(
                f"With a Dask DataFrame, {name} must be one of its columns. Add it with"
                " data.assign()."
            )
        super().add(name, values, own)

    def require_memory(self, purpose: str) -> None:
        raise _refusal(purpose)

    def gather(self, gatherer: Gatherer) -> Sample:
        names = list(self.vectors)
        parts = _lazily(partial(_clean, gatherer, names), self.frame[names].to_delayed())
        gatherer.require_row_wise(lambda probe: _each(lambda part: probe(part.table), parts))
        response, provenance, finish = gatherer.settle(_each(gatherer.summarize, parts))
        return PartitionedSample(_lazily(finish, parts), response, provenance)

    def apply(self, function: Callable[[Scope], Any]) -> Any:
        task = _Task(lambda frame: function(Scope(frame)))
        return self.frame.map_partitions(task, meta=task(self.data))


def open_scope(data: Any, names: Mapping[str, Any] | None = None) -> Scope:
    """Return the kind of scope that suits the data."""
    partitioned = type(data).__module__.partition(".")[0] in ("dask", "dask_expr")
    return (DaskScope if partitioned else Scope)(data, names)
