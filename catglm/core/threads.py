"""Map a function over blocks on as many threads as the user allows BLAS."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")

# Fewer blocks than this do not repay starting a pool.
_FEWEST_BLOCKS = 4
# Beyond this, threads mostly wait for the interpreter's lock.
_MOST_THREADS = 8

# The BLAS limit belongs to the process, so one thread at a time may change and restore it.
_limit_lock = threading.Lock()
_local = threading.local()

# Until glibc has freed one large array, it hands every block's temporaries back to the system and
# faults them in again, which costs a third of a pass. This one is never touched, so is free.
np.empty(2**21)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def thread_pool(wanted: bool = True) -> Iterator[None]:
    """Move the BLAS threads to a pool that `map_blocks` uses, until the context ends.

    Hold it across a whole large job: idle BLAS threads spin, and would compete with the pool.
    """
    if not (wanted and _limit_lock.acquire(blocking=False)):
        yield
        return
    try:
        allowed = min((library["num_threads"] for library in _blas().info()), default=1)
        _local.size = min(allowed, _MOST_THREADS)
        with _blas().limit(limits=1), ThreadPoolExecutor(_local.size) as _local.pool:
            yield
    finally:
        _local.size = 1
        _limit_lock.release()


def map_blocks(function: Callable[[S], T], blocks: Sequence[S]) -> Iterator[T]:
    """Yield the function's value on each block, in order, with numpy's warnings off."""

    def quietly(block: S) -> T:
        with np.errstate(all="ignore"):
            return function(block)

    pooled = getattr(_local, "size", 1) > 1
    if len(blocks) < (2 if pooled else _FEWEST_BLOCKS):
        yield from map(quietly, blocks)
        return
    with thread_pool():
        if getattr(_local, "size", 1) == 1:
            yield from map(quietly, blocks)
            return
        # A short queue bounds the memory that finished results hold.
        pending: deque[Future[T]] = deque()
        for block in blocks:
            pending.append(_local.pool.submit(quietly, block))
            if len(pending) > 2 * _local.size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
