"""The checks that every path passes before a command reads or writes it."""

import contextlib
import hashlib
import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable
from io import BufferedReader
from pathlib import Path

from fastdenoise.exceptions import DataError

_FileIdentity = tuple[int, int] | str

_SAMPLE_COUNT, _SAMPLE_BYTES = 4, 4096


def open_regular_file(path: Path, buffer_size: int = 8192) -> BufferedReader:
    """Open `path` for reading. A pipe or a device, which could block for ever, raises DataError."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise DataError(f"{path} is not a regular file")
    return BufferedReader(path.open("rb", buffering=0), buffer_size)


def read_regular_file(path: Path) -> bytes:
    """Return the contents of `path`, which must be a regular file."""
    with open_regular_file(path) as file:
        return file.read()


def hash_file_samples(path: Path) -> str:
    """Return the SHA-256 of a few evenly spaced blocks of `path`, including its first and last."""
    digest = hashlib.sha256()
    with open_regular_file(path, _SAMPLE_BYTES) as file:
        size = os.fstat(file.fileno()).st_size
        for index in range(_SAMPLE_COUNT):
            file.seek(max(size - _SAMPLE_BYTES, 0) * index // (_SAMPLE_COUNT - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def check_replaceable(path: Path, overwrite: bool, is_own_file: Callable[[Path], bool] | None = None) -> None:
    """Raise DataError unless `path` is free or may be replaced.

    Parameters
    ----------
    path : Path
        A file that is about to be written.
    overwrite : bool
        Whether the user allowed replacing files.
    is_own_file : callable, optional
        Tells whether fastdenoise wrote an existing path. No other path is then replaced, even with
        `overwrite`. It is required where the user did not choose the name, and to replace a directory store.
    """
    if not os.path.lexists(path):
        return
    if path.exists() and not path.is_file() and not (path.is_dir() and is_own_file):
        raise DataError(f"{path} exists and is not a regular file")
    if is_own_file and not is_own_file(path):
        raise DataError(f"{path} exists and fastdenoise did not write it: move it, or choose another output")
    if not overwrite:
        raise DataError(f"{path} exists: pass --overwrite to replace it")


class OutputGuard:
    """Keeps the paths that one command writes apart from those that it reads, and from each other.

    Parameters
    ----------
    input_paths : iterable of Path
        Every file that the command reads.
    """

    def __init__(self, input_paths: Iterable[Path]) -> None:
        paths = list(input_paths)
        self._inputs: dict[_FileIdentity | None, Path] = {
            identity: path for path in paths if (identity := _get_file_identity(path))
        }
        self._input_stores = {Path(os.path.realpath(path)) for path in paths if path.is_dir()}
        directories = {Path(os.path.realpath(directory)) for directory in {path.parent for path in paths}}
        self._input_ancestors = {ancestor for path in directories for ancestor in (path, *path.parents)}
        self._real_directories: dict[Path, Path] = {}
        self._owners: dict[str, Path] = {}

    def claim_path(self, output_path: Path, owner: Path) -> None:
        """Reserve `output_path` for the input `owner`, or raise DataError if that would lose a file."""
        directory = output_path.parent
        if directory not in self._real_directories:  # "new/../in" resolves before "new" exists
            self._real_directories[directory] = Path(os.path.realpath(directory))
        real_path = self._real_directories[directory] / output_path.name
        if (identity := _get_file_identity(real_path)) in self._inputs:
            raise DataError(
                f"{output_path} would replace the input {self._inputs[identity]}: choose another output"
            )
        if real_path in self._input_ancestors or (
            self._input_stores and self._input_stores & set(real_path.parents)
        ):
            raise DataError(f"{output_path} contains an input, or is inside one: choose another output")
        if (other := self._owners.setdefault(_fold_name(str(real_path)), owner)) != owner:
            raise DataError(
                f"{output_path} would be the result of both {other} and {owner}: give them separate outputs"
            )


def is_same_file(first: Path, second: Path) -> bool:
    """Return True if `first` and `second` name one existing file or directory."""
    identity = _get_file_identity(first)
    return identity is not None and identity == _get_file_identity(second)


def _get_file_identity(path: Path) -> _FileIdentity | None:
    """Return a key that is equal for every name and link of one file, or None if it does not exist."""
    with contextlib.suppress(OSError):
        status = path.stat()
        # On Windows, a network drive may report the inode 0 for every file.
        return (status.st_dev, status.st_ino) if status.st_ino else _fold_name(os.path.realpath(path))
    return None


def _fold_name(name: str) -> str:
    """Return a key that is equal for the spellings of `name` that this system's usual file system equates."""
    is_case_insensitive = sys.platform in ("win32", "darwin")
    return unicodedata.normalize("NFC", name).casefold() if is_case_insensitive else name
