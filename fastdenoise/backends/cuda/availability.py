"""Detects whether the CUDA kernels can run. Importing this module does not import CUDA."""

import functools
import importlib.util
import os
import re

from fastdenoise.exceptions import UnavailableError
from fastdenoise.extras import format_install_hint


def summarise_error(error: Exception) -> str:
    """Return an exception's message as one line of at most 200 characters.

    Parameters
    ----------
    error : Exception
    """
    return " ".join(str(error).split())[:200] or type(error).__name__


def is_out_of_memory(error: Exception) -> bool:
    """Return True if an exception reports a failed GPU allocation.

    Parameters
    ----------
    error : Exception
        From the driver, cuDNN, cuBLAS, cuFFT or torch. They share no class, so the message is matched.
    """
    return re.search("out.of.memory|alloc(ation)?_failed", str(error), re.IGNORECASE) is not None


@functools.cache
def _probe_cuda(pid: int) -> str | None:
    """Launch a test kernel. `pid` is the cache key: a forked child cannot use its parent's context."""
    if importlib.util.find_spec("numba_cuda") is None:
        return f"the cuda extra is not installed: {format_install_hint('cuda')}"
    try:
        from fastdenoise.backends.cuda.runtime import check_launch

        check_launch()
    except Exception as error:  # the driver and its bindings each raise their own classes
        return f"the cuda extra is installed but finds no working GPU ({summarise_error(error)})"
    return None


def diagnose_cuda() -> str | None:
    """Return a one-line reason why the CUDA kernels cannot run, or None if they can."""
    return _probe_cuda(os.getpid())


def require_cuda() -> None:
    """Raise `UnavailableError` unless the CUDA kernels can run."""
    if reason := diagnose_cuda():
        raise UnavailableError(f"cannot run on the GPU: {reason}")
