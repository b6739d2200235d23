"""JPEG, through imagecodecs."""

import contextlib
import io
import struct
from pathlib import Path
from typing import Literal

import imagecodecs
import numpy as np
import tifffile
from tifffile.tifffile import read_tags

from fastdenoise.io.lazy_storage import DecodedStorage, SharedFile
from fastdenoise.io.reader import ImageReader, make_corruption_error, translate_read_errors
from fastdenoise.io.series import ImageDataset, ImageSeries

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_EXIF_PREFIX = b"Exif\0\0"
_MAX_HEADER_BYTES = 2**17  # EXIF is among the first segments, each of at most 64 KiB


class JpegImageReader(ImageReader):
    """Reads JPEG, in the orientation in which viewers show it. See `ImageReader`."""

    suffixes, needs_include = (".jpg", ".jpeg"), True

    def open_dataset(self, path: Path) -> ImageDataset:
        file = SharedFile(lambda: contextlib.nullcontext(_decode_file(path)))
        shape, dtype = file.read(lambda pixels: (pixels.shape, pixels.dtype))
        storage = DecodedStorage(file, lambda pixels, _: pixels, "YXS"[: len(shape)], shape, dtype)
        with translate_read_errors(), path.open("rb") as header:
            dropped = ("its EXIF metadata",) if _EXIF_PREFIX in header.read(_MAX_HEADER_BYTES) else ()
        return ImageDataset(
            (path,), "jpeg", (ImageSeries("", storage.axes, shape, storage),), dropped=dropped
        )


def _decode_file(path: Path) -> np.ndarray:
    data = path.read_bytes()
    pixels = imagecodecs.jpeg8_decode(data)
    if data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN):  # the decoder fills the missing rows with grey
        raise make_corruption_error("its last scan has no end")
    orientation = _read_orientation(data[:_MAX_HEADER_BYTES])
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step, column_step = (-1 if orientation in codes else 1 for codes in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def _read_orientation(header: bytes) -> int:
    """Return EXIF's orientation. The EXIF segment is a TIFF without pixels."""
    if exif := header.partition(_EXIF_PREFIX)[2]:
        file = tifffile.FileHandle(io.BytesIO(exif))
        # Like viewers, use the stored orientation where the EXIF is damaged.
        with contextlib.suppress(ValueError, LookupError, TypeError, struct.error):
            byteorder: Literal["<", ">"] = "<" if exif.startswith(b"II") else ">"
            file.seek(struct.unpack_from(f"{byteorder}I", exif, 4)[0])
            return int(read_tags(file, byteorder, 4, tifffile.TIFF.TAGS, maxifds=1)[0]["Orientation"])
    return 1
