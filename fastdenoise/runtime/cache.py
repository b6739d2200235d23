"""The on-disk cache of compiled kernels, which is safe for concurrent processes.

Numba's own cache numbers its files through a shared index, so two processes can assign one number to two
signatures, and it is not invalidated by changes to the functions that a kernel calls. Here a file's name is
a hash of all that its code depends on, and an atomic rename publishes it.

This module uses Numba's private APIs, so pyproject.toml bounds Numba's version.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

import numba
from numba.core import compiler, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import CPUCodegen
from numba.core.runtime import rtsys

from fastdenoise.version import VERSION

_NEVER_COMPILED = {__name__, "fastdenoise.runtime.threads", "fastdenoise.exceptions"}


def get_cache_directory() -> Path:
    """Return the directory of compiled kernels. If it is not writable, each process compiles its own."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111, never raises
    if not Path(cache_home).is_absolute():  # no home directory: "~" was not expanded
        cache_home = os.devnull
    root = os.environ.get("FASTDENOISE_CACHE") or numba.config.CACHE_DIR or Path(cache_home, "fastdenoise")
    return Path(root, f"fastdenoise-{VERSION}")


@functools.cache
def _hash_module_source(module: str) -> str:
    """Hash a module's source with, recursively, that of the package modules whose objects it imports."""
    digest = hashlib.sha256(Path(sys.modules[module].__file__ or "").read_bytes())
    dependencies = {str(getattr(value, "__module__", None)) for value in vars(sys.modules[module]).values()}
    for name in sorted(
        name for name in dependencies - {module} - _NEVER_COMPILED if name.startswith("fastdenoise.")
    ):
        digest.update(_hash_module_source(name).encode())
    return digest.hexdigest()


class KernelCache(NullCache):  # type: ignore[misc]
    """A Numba cache with one file for each function, signature, CPU and version of the source.

    Parameters
    ----------
    function : callable
        The Python function that the owning dispatcher compiles.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def _get_path(self, signature: object, codegen: CPUCodegen) -> Path:
        module, name = self._function.__module__, self._function.__qualname__
        key = (module, name, signature, codegen.magic_tuple(), _hash_module_source(module))
        digest = hashlib.sha256(repr((key, sys.version, numba.__version__)).encode()).hexdigest()
        return get_cache_directory() / f"{self._function.__name__}-{digest[:24]}.nbc"

    def load_overload(self, sig: object, target_context: BaseContext) -> object:
        rtsys.initialize(target_context)  # Numba's own cache loads the whole compiler here, which is slow
        try:
            payload = pickle.loads(self._get_path(sig, target_context.codegen()).read_bytes())
        except Exception:  # the file is absent or corrupt; pickle raises many classes
            return None
        return compiler.CompileResult._rebuild(target_context, *payload)

    def save_overload(self, sig: object, cres: compiler.CompileResult) -> None:
        if cres.library.has_dynamic_globals:  # it embeds addresses that are valid in this process only
            return
        with contextlib.suppress(OSError):
            path = self._get_path(sig, cres.codegen)
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                temporary_path.write_bytes(serialize.dumps(cres._reduce()))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
