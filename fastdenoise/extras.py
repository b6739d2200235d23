"""Error messages for optional dependencies that are not installed."""

import importlib
import sys
from types import ModuleType

from fastdenoise.exceptions import UnavailableError

# The dependency of each extra that has no build for Python 3.15. pyproject.toml has the matching marker.
_UNAVAILABLE_ON_PYTHON_315 = {"cuda": "numba-cuda", "hdf5": "h5py"}


def format_install_hint(*extras: str) -> str:
    """Return a one-line instruction that installs `extras`, or says why this Python cannot.

    Parameters
    ----------
    *extras : str
        Names of extras in pyproject.toml.
    """
    # The project is not on PyPI, so the command names its directory.
    hint = f'run pip install ".[{",".join(extras)}]" in the fastdenoise source directory'
    packages = [_UNAVAILABLE_ON_PYTHON_315[name] for name in extras if name in _UNAVAILABLE_ON_PYTHON_315]
    if packages and sys.version_info >= (3, 15):
        return f"{', '.join(packages)} has no build for Python 3.15 or later; on Python 3.14, {hint}"
    return hint


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import the library of a file format.

    Parameters
    ----------
    module_name : str
        The module to import.
    extra : str
        The extra that installs it.

    Raises
    ------
    UnavailableError
        If it is not installed.
    """
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise UnavailableError(
            f"the input's or the output's format needs {module_name}: {format_install_hint(extra)}"
        ) from error
