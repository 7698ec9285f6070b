"""The compilation policy: every kernel is GIL-free, safely cached and compiled for one layout."""

import contextlib
import functools
import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from bayesreg_kernels.arrays import read_only

# Reassociation lets sums vectorise. Infinities and NaNs keep their meaning.
_LOOPS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
# Scalar formulas are ordered to avoid cancellation, so they are not reassociated.
_FORMULAS = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}


@functools.cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which here can only save time: what cannot be read or written is compiled anew."""

    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*args)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Put off garbage collection, which a compilation's many small objects would set off again and again."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile ``function``, on its first call, as an entry point from Python.

    Array arguments arrive contiguous and read-only, so one compilation serves every caller.
    An array passed by keyword is an output: it arrives as it is, and may be written to.
    """
    # Numba's cache overlooks a changed callee in another file, but it is keyed on this name.
    function.__qualname__ += "_" + _sources_digest()
    compiled = numba.njit(function, nogil=True, **_LOOPS)
    compiled.compile = _collector_paused()(compiled.compile)
    with contextlib.suppress(RuntimeError, OSError):  # nowhere to write a cache
        compiled._cache = _Cache(function)

    @functools.wraps(function, assigned=("__module__", "__name__", "__doc__"))
    def call(*inputs: Any, **outputs: Any) -> Any:
        try:
            return compiled(*[read_only(x) if isinstance(x, np.ndarray) else x for x in inputs], **outputs)
        except SystemError as error:  # Numba buries a Ctrl-C that arrives as it hands back several arrays
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    call.__qualname__ = function.__name__  # so that it pickles by name
    call.__dict__["compiled"] = compiled
    return cast(Callable[P, R], call)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Make a loop over arrays callable from kernels."""
    return cast(F, register_jitable(**_LOOPS)(function))


def formula[F: Callable[..., Any]](function: F) -> F:
    """Inline a branch-free scalar formula in kernels. From Python, NumPy runs it on whole arrays."""
    return cast(F, register_jitable(**_FORMULAS)(function))


def in_kernels[F: Callable[..., Any]](replaced: Callable[..., Any]) -> Callable[[F], F]:
    """Have kernels inline the decorated scalar function wherever they call ``replaced``."""

    def register(function: F) -> F:
        overload(replaced, jit_options=_FORMULAS, strict=False)(lambda *_: function)
        return function

    return register


def named_after[F: Callable[..., Any]](part: Callable[..., Any]) -> Callable[[F], F]:
    """Make a closure over ``part`` a member of its module, under a name of its own.

    Numba cannot cache a kernel that takes a function, but can cache one that closes over a named one.
    """

    def rename(function: F) -> F:
        function.__name__ = function.__qualname__ = f"{function.__name__}_{part.__name__}"
        setattr(sys.modules[function.__module__], function.__name__, function)
        return function

    return rename
