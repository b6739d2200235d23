"""Limits BLAS to one thread during a job, and then restores the caller's setting.

BLAS threads would busy-wait against the package's own, and would exceed the `threads` option.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

import numpy  # noqa: F401, loads the BLAS that the controller must find
from threadpoolctl import ThreadpoolController

_LIMIT_LOCK = threading.Lock()


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    The setting is process-wide, so the first thread to enter sets and restores it. Later threads leave it
    unchanged, because they would read 1 as the value to restore.
    """
    with contextlib.ExitStack() as stack:
        if _LIMIT_LOCK.acquire(blocking=False):
            stack.callback(_LIMIT_LOCK.release)
            stack.enter_context(_get_blas_controller().limit(limits=1))
        yield
