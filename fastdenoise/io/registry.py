"""The file formats, chosen by the suffix of a name. To add one, list its reader and writer here."""

from pathlib import Path

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.czi import CziImageReader
from fastdenoise.io.formats.hdf5.imaris import ImarisImageReader
from fastdenoise.io.formats.hdf5.reader import Hdf5ImageReader
from fastdenoise.io.formats.hdf5.writer import Hdf5ImageWriter
from fastdenoise.io.formats.jpeg import JpegImageReader
from fastdenoise.io.formats.lif import LifImageReader
from fastdenoise.io.formats.mrc import MrcImageReader, MrcImageWriter
from fastdenoise.io.formats.nd2 import Nd2ImageReader
from fastdenoise.io.formats.npy import NpyImageReader, NpyImageWriter
from fastdenoise.io.formats.png import PngImageReader, PngImageWriter
from fastdenoise.io.formats.tiff.reader import TiffImageReader
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from fastdenoise.io.formats.zarr.reader import ZarrImageReader
from fastdenoise.io.formats.zarr.writer import ZarrImageWriter
from fastdenoise.io.guard import open_regular_file
from fastdenoise.io.reader import ImageReader
from fastdenoise.io.series import ImageDataset
from fastdenoise.io.writer import ImageWriter

# The first of each is the default: for a named file with an unknown suffix, and for a read-only format.
READERS: list[ImageReader] = [
    TiffImageReader(),
    CziImageReader(),
    Nd2ImageReader(),
    LifImageReader(),
    MrcImageReader(),
    ImarisImageReader(),
    Hdf5ImageReader(),
    ZarrImageReader(),
    PngImageReader(),
    JpegImageReader(),
    NpyImageReader(),
]
WRITERS: list[type[ImageWriter]] = [
    TiffImageWriter,
    ZarrImageWriter,
    MrcImageWriter,
    Hdf5ImageWriter,
    NpyImageWriter,
    PngImageWriter,
]

# An output with such a suffix is a mistake, not the name of a new directory.
_UNSUPPORTED_SUFFIXES = (".bmp", ".gif", ".npz")


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return bool(path.suffix) and path.name.lower().endswith(suffixes)


def find_reader(path: Path) -> ImageReader | None:
    """Return the reader for the suffix of `path`, or None."""
    return next((reader for reader in READERS if _has_suffix(path, reader.suffixes)), None)


def find_writer(path: Path) -> type[ImageWriter] | None:
    """Return the writer class for the suffix of `path`, or None."""
    return next((writer for writer in WRITERS if _has_suffix(path, writer.suffixes)), None)


def get_reader(path: Path) -> ImageReader:
    """Return the reader for the suffix of `path`, or the default reader."""
    return find_reader(path) or READERS[0]


def get_writer(path: Path) -> type[ImageWriter]:
    """Return the writer class for the suffix of `path`, or the default one."""
    return find_writer(path) or WRITERS[0]


def is_unwritable_image(path: Path) -> bool:
    """Return True if the suffix of `path` is that of an image format that has no writer."""
    return bool(find_reader(path) or _has_suffix(path, _UNSUPPORTED_SUFFIXES)) and find_writer(path) is None


def is_directory_store(path: Path) -> bool:
    """Return True if the suffix of `path` is that of a format whose datasets are directories."""
    return get_reader(path).is_directory_store


def open_dataset(path: Path, has_axes: bool = False) -> ImageDataset:
    """Open the dataset that `path` belongs to. An ambiguous one raises DataError, unless `has_axes`."""
    reader = get_reader(path)
    if not reader.is_directory_store:
        open_regular_file(path).close()  # a format's library would block on a pipe
    dataset = reader.open_dataset(path)
    if dataset.ambiguity and not has_axes:
        raise DataError(f"{dataset.ambiguity}: if its pages are complete, name their axes with --axes")
    return dataset


def has_run_record(path: Path) -> bool:
    """Return True if `path` is a result of fastdenoise."""
    return get_writer(path).read_record(path) is not None


def get_converted_suffix(path: Path) -> str:
    """Return the suffix of the result of `path` where that cannot keep its format."""
    return ".tif" if get_reader(path) is READERS[0] else ".ome.tif"
