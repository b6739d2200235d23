"""The compile policy: Numba's flags, the cache, and when a kernel may use Numba's thread pool."""

import functools
import multiprocessing
import os
import threading
import types
from collections.abc import Callable
from typing import cast

import numba

from fastdenoise.runtime.cache import KernelCache
from fastdenoise.runtime.threads import get_thread_count

type Function = Callable[..., object]

# Full fastmath adds `nnan` and `ninf`, which would remove the checks for NaN and infinity.
_FASTMATH_FLAGS = {"nsz", "arcp", "contract", "afn", "reassoc"}
_COMMON_FLAGS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT_PID = os.getpid()


def _compile_function[F: Function](function: F, cached: bool, **flags: object) -> F:
    dispatcher = numba.njit(**_COMMON_FLAGS, **flags)(function)
    if cached:
        dispatcher._cache = KernelCache(function)  # private: pyproject.toml bounds Numba's version
    return cast(F, dispatcher)


def compile_kernel[F: Function](function: F) -> F:
    """Compile a serial, cached `nogil` kernel whose floating-point operations may be reordered.

    Parameters
    ----------
    function : callable
        Compiled on its first call. Use `parallel_map` to run it on several threads.
    """
    return _compile_function(function, cached=True, fastmath=_FASTMATH_FLAGS)


def compile_exact_kernel[F: Function](function: F) -> F:
    """Compile like `compile_kernel`, with strict IEEE arithmetic.

    Parameters
    ----------
    function : callable
        A kernel that is sensitive to ties or to cancellation.
    """
    return _compile_function(function, cached=True)


def compile_inline[F: Function](function: F) -> F:
    """Compile a helper that LLVM inlines into the kernels that call it.

    Parameters
    ----------
    function : callable
        Only compiled code can call the result; Python code uses `get_python_function`.
    """
    flags = {"fastmath": _FASTMATH_FLAGS, "forceinline": True, "no_cpython_wrapper": True}
    return _compile_function(function, cached=False, **flags)


def get_python_function[F: Function](compiled: F) -> F:
    """Return the Python function from which a kernel or an inline helper is compiled.

    Parameters
    ----------
    compiled : callable
    """
    return cast(F, compiled.py_func)  # type: ignore[attr-defined]


def _can_use_numba_pool() -> bool:
    """Return False in a thread or child process: concurrent entry or use after a fork aborts the pool."""
    return (
        threading.current_thread() is threading.main_thread()
        and os.getpid() == _IMPORT_PID
        and multiprocessing.parent_process() is None
    )


class ParallelKernel[**P]:
    """A kernel with a `prange` loop. A call runs `parallel` where that is safe, and `serial` otherwise.

    Parameters
    ----------
    function : callable
        Writes its results into its arguments. It is compiled with strict IEEE arithmetic.
    """

    def __init__(self, function: Callable[P, None]) -> None:
        functools.update_wrapper(self, function)
        self.serial = compile_exact_kernel(function)
        copy = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        copy.__qualname__ = f"{function.__qualname__}_parallel"  # a separate cache key
        self.parallel = _compile_function(copy, cached=True, parallel=True)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> None:
        thread_count = min(get_thread_count(), numba.config.NUMBA_NUM_THREADS)
        if thread_count == 1 or not _can_use_numba_pool():
            self.serial(*arguments, **keywords)
            return
        previous_count = numba.get_num_threads()
        numba.set_num_threads(thread_count)
        try:
            self.parallel(*arguments, **keywords)
        finally:
            numba.set_num_threads(previous_count)
