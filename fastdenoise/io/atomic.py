"""Atomic output: a result appears under its name complete, or not at all."""

import contextlib
import errno
import hashlib
import ntpath
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastdenoise.exceptions import DataError

_OWNER_ACCESS = stat.S_IRUSR | stat.S_IWUSR
_ACL_ATTRIBUTE = "system.posix_acl_access"
_EXTENDED_PREFIX = "\\\\?\\"
_MAX_PLAIN_PATH_LENGTH = 200  # of Windows' 260, which leaves room for the members of a checkpoint or store


def get_work_path(output_path: Path, suffix: str = "part") -> Path:
    """Return a hidden path beside an output. Its name has a fixed length, and is the same in every run.

    Parameters
    ----------
    output_path : Path
        The output that the work file belongs to.
    suffix : str
        Distinguishes the work files of one output.
    """
    digest = hashlib.sha256(os.fsencode(output_path.name)).hexdigest()[:20]
    work_path = output_path.with_name(f".fastdenoise-{digest}.{suffix}")
    return Path(extend_windows_path(str(work_path))) if sys.platform == "win32" else work_path


def extend_windows_path(path: str) -> str:
    """Return `path` in the form that Windows does not limit to 260 characters, if its members may need it."""
    absolute_path = ntpath.abspath(path)
    if len(absolute_path) < _MAX_PLAIN_PATH_LENGTH or absolute_path.startswith(_EXTENDED_PREFIX):
        return path
    is_network_path = absolute_path.startswith("\\\\")
    return _EXTENDED_PREFIX + ("UNC" + absolute_path[1:] if is_network_path else absolute_path)


@contextlib.contextmanager
def translate_write_errors(output_path: Path) -> Iterator[None]:
    """Convert an OSError to a DataError that names `output_path` instead of its work file."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot write {output_path}: {error.strerror or error}") from error


def check_writable(directory: Path) -> None:
    """Raise DataError unless `directory` is writable, or can be created."""
    with translate_write_errors(directory):
        ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        if not ancestor.is_dir():
            raise OSError(errno.ENOTDIR, f"{ancestor} is not a directory")
        if not os.access(ancestor, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, "the directory is not writable")


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or the files below it, sorted, if it is a directory."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def flush_to_disk(path: Path) -> None:
    """Flush a file or directory store. Without this, a power failure after a rename can leave it empty."""
    paths = list_files(path)
    for file_path in paths:
        with file_path.open("r+b") as file:
            os.fsync(file.fileno())
    if sys.platform == "darwin" and paths:
        import fcntl

        # This flushes the drive's whole cache, which fsync does not. Some network file systems lack it.
        with paths[-1].open("r+b") as file, contextlib.suppress(OSError):
            fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)


def create_work_file(work_path: Path, output_path: Path) -> BinaryIO:
    """Create a file exclusively, and open it for reading and writing.

    Parameters
    ----------
    work_path : Path
        The file to create.
    output_path : Path
        What it will be renamed to. If that exists, the file is private until `replace_path`.
    """
    mode = _OWNER_ACCESS if output_path.exists() else 0o666
    return open(work_path, "x+b", opener=lambda name, flags: os.open(name, flags, mode))


def replace_path(work_path: Path, output_path: Path) -> None:
    """Rename a work file, which is the one step that is atomic on network file systems too.

    Parameters
    ----------
    work_path : Path
        A complete file or directory store.
    output_path : Path
        Its new name. It inherits the group and permissions of what it replaces there.
    """
    if not output_path.exists():
        work_path.replace(output_path)
        return
    mode = _copy_access_rights(output_path, work_path)
    if sys.platform == "win32" and not mode & stat.S_IWUSR:  # Windows does not replace a read-only file
        output_path.chmod(mode | _OWNER_ACCESS)
    if work_path.is_dir():
        _replace_directory(work_path, output_path)
    else:
        work_path.replace(output_path)
    if mode & _OWNER_ACCESS != _OWNER_ACCESS:  # last, so that a failed rename leaves a resumable file
        output_path.chmod(mode)


def _replace_directory(work_path: Path, output_path: Path) -> None:
    """Move the old directory aside first, since a rename cannot replace one that has entries."""
    old_path = get_work_path(output_path, "old")
    remove_path(old_path)
    output_path.replace(old_path)
    try:
        work_path.replace(output_path)
    except OSError:
        old_path.replace(output_path)
        raise
    remove_path(old_path)


def _copy_access_rights(source: Path, target: Path) -> int:
    """Give `target` the group, ACL and mode of `source`, plus owner access. Return the mode without that."""
    status = source.stat()
    mode = status.st_mode & 0o777
    if hasattr(os, "getxattr"):  # Linux, where an ACL's mask appears as the group bits
        with contextlib.suppress(OSError):  # most files have no ACL, and some file systems no attributes
            os.setxattr(target, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if target.stat().st_gid != status.st_gid:
        try:
            os.chown(target, -1, status.st_gid)
        except PermissionError:  # another group gets no more access than everyone
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if target.stat().st_mode & 0o777 != mode | _OWNER_ACCESS:  # FAT and SMB mounts fix the mode
        target.chmod(mode | _OWNER_ACCESS)
    return mode


def write_atomically(path: Path, contents: bytes) -> None:
    """Write `contents` to a work file, and rename that to `path`."""
    work_path = get_work_path(path)
    try:
        work_path.unlink(missing_ok=True)
        with create_work_file(work_path, path) as file:
            file.write(contents)
        flush_to_disk(work_path)
        replace_path(work_path, path)
    finally:
        work_path.unlink(missing_ok=True)


def remove_path(path: Path) -> None:
    """Remove the file, link or directory tree at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
