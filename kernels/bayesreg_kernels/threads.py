"""Threads for large work.

Work is cut into blocks that do not depend on the number of threads, so neither do the results.
An executor lives for one call, which keeps the process safe to fork.
"""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS must be loaded to be limited)
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_cap: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread_cap", default=None)


@contextlib.contextmanager
def max_threads(count: int) -> Iterator[None]:
    """Cap the threads used inside a ``with`` block.

    The default is every available core, or ``NUMBA_NUM_THREADS`` where that is set.

    Parameters
    ----------
    count : int
        The most threads that one call may use.

    Examples
    --------
    >>> import bayesreg as br
    >>> with br.max_threads(1):
    ...     results = br.HierBetaBinomial("tumors", trials="rats").fit(br.datasets.rat_tumors())
    """
    if count < 1:
        raise ValueError(f"The number of threads must be at least 1, not {count}.")
    token = _cap.set(count)
    try:
        yield
    finally:
        _cap.reset(token)


def thread_count() -> int:
    """Return the number of threads that the present call may use."""
    return _cap.get() or int(numba.config.NUMBA_NUM_THREADS)


def blocks(size: int, length: int) -> list[slice]:
    """Cut ``range(size)`` into nearly equal slices of at most ``length``; always at least one."""
    count = max(1, -(-size // max(1, length)))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return ``work(item)`` for each item, in order, sharing the items among threads."""
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [work(item) for item in items]
    with max_threads(1):  # work that is already shared out starts no threads of its own
        context = contextvars.copy_context()
    with ThreadPoolExecutor(workers) as executor:
        return list(executor.map(lambda item: context.copy().run(work, item), items))


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside: its threads make small products slow."""

    def __init__(self) -> None:
        self._controller: Any = None
        self._limit: Any = None
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._controller = self._controller or ThreadpoolController().select(user_api="blas")
                self._limit = self._controller.limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.restore_original_limits()


# Until it has seen a block this large freed, glibc hands each working array of a megabyte back to the
# system, and faulting its pages in again takes longer than the arithmetic. No page of this one is touched.
np.empty(2**24, dtype=np.uint8)

_serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial_blas.reset)


def numerical(function: Callable[P, R]) -> Callable[P, R]:
    """Run a public call with serial BLAS, and with overflow and 0/0 left to IEEE arithmetic."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with _serial_blas, np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return call
