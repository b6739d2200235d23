"""The interface through which a file format is read."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fastdenoise.exceptions import DataError, FastdenoiseError
from fastdenoise.io.series import ImageDataset


class MissingFileError(DataError):
    """A file of a multi-file dataset is missing. Every other file of it raises the same message."""


def make_corruption_error(cause: str) -> DataError:
    """Return the error for a damaged file, with `cause` as its detail."""
    return DataError(f"is truncated or corrupt: {cause}")


@contextlib.contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert whatever a format's library or a codec raises for a bad file to a DataError of one line."""
    try:
        yield
    except (FastdenoiseError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # the system's, not the library's
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DataError(f"is truncated, corrupt or of an unsupported kind: {cause}") from error


class ImageReader(ABC):
    """Opens the datasets of one format. Errors omit the file's name, which the caller adds.

    Attributes
    ----------
    suffixes : tuple of str
        The lower-case endings of the names that it reads.
    is_directory_store : bool
        Whether a dataset is a directory instead of a file.
    needs_include : bool
        Whether a directory's files need `--include`, because they are often thumbnails, masks or reports.
    """

    suffixes: ClassVar[tuple[str, ...]]
    is_directory_store: ClassVar[bool] = False
    needs_include: ClassVar[bool] = False

    def find_paths(self, path: Path) -> tuple[Path, ...]:
        """Find the files of the dataset that `path` belongs to, from its header alone.

        Parameters
        ----------
        path : Path
            Any file of the dataset.

        Returns
        -------
        tuple of Path
            The same paths for every file of the dataset. The first is the one to open.

        Raises
        ------
        MissingFileError
            If one of the files does not exist.
        """
        return (path,)

    @abstractmethod
    def open_dataset(self, path: Path) -> ImageDataset:
        """Open a dataset without reading its pixels.

        Parameters
        ----------
        path : Path
            Any file of the dataset.

        Raises
        ------
        DataError
            If the dataset is truncated or corrupt, or holds nothing to denoise.
        """
