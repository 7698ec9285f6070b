"""Threads for large work.

Work is cut into blocks that do not depend on the number of threads, so neither do the results.
Threads live for one call, which keeps the process safe to fork.
"""

import collections
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS must be loaded to be limited)
from threadpoolctl import ThreadpoolController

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


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return ``work(item)`` for each item, in order, sharing the items among threads."""
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [work(item) for item in items]
    with max_threads(1):  # work that is already shared out starts no threads of its own
        context = contextvars.copy_context()
    waiting = collections.deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}

    def work_through() -> None:
        with contextlib.suppress(IndexError):  # none is left
            while not errors:
                at, item = waiting.popleft()
                try:
                    results[at] = context.copy().run(work, item)
                except BaseException as error:
                    errors[at] = error

    # Once the main thread has ended, executors refuse work and no thread may start. The caller does it.
    helpers = []
    try:
        with contextlib.suppress(RuntimeError):
            for _ in range(workers - 1):
                (helper := threading.Thread(target=work_through)).start()
                helpers.append(helper)
        work_through()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[min(errors)]
    return results


def _set_threads(blas: Any, count: int) -> None:
    blas.set_num_threads(count)
    # From threadpoolctl 3.8, the thread that sets a count owns it, and no other could set it back.
    if release := getattr(blas, "clear_controlling_thread", None):
        release()


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside: its threads make small products slow."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._libraries: list[Any] = []
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._libraries = (
                    self._libraries or ThreadpoolController().select(user_api="blas").lib_controllers
                )
                self._before = [(blas, count) for blas in self._libraries if (count := blas.num_threads) != 1]
                for blas, _ in self._before:
                    _set_threads(blas, 1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers = max(self._callers - 1, 0)
            if self._callers == 0:
                self._restore()

    def _restore(self) -> None:
        while self._before:
            _set_threads(*self._before.pop())

    def after_fork(self) -> None:
        """Forget the parent's callers, which will never leave in the child."""
        self._lock, self._callers = threading.Lock(), 0
        self._restore()


_serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial_blas.after_fork)


def numerical[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a public call with serial BLAS, and with overflow and 0/0 left to IEEE arithmetic."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with _serial_blas, np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return call
