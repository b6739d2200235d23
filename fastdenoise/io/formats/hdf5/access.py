"""Opening HDF5 files, and decoding their attributes."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.extras import import_extra

if TYPE_CHECKING:
    import h5py


def open_hdf5(path: Path, mode: str = "r") -> "h5py.File":
    """Open `path` in `mode` without a lock, which many network file systems refuse."""
    library = import_extra("h5py", "hdf5")
    import_extra("hdf5plugin", "hdf5")  # importing it registers the filters for LZ4, Blosc and Zstandard
    return library.File(path, mode, locking=False)


def decode_attribute(value: object) -> str:
    """Return the text attribute `value` as a string. Imaris stores text as arrays of single bytes."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        value = value.tobytes()
    return value.decode(errors="replace").rstrip("\0") if isinstance(value, bytes) else str(value)
