"""PNG. imagecodecs codes the pixels, and has no access to the chunks that hold the metadata."""

import contextlib
import json
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import imagecodecs
import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.io import atomic, limits
from fastdenoise.io.description import IMAGE_KEY, MARKER_KEY, ImageDescription, describe_metadata
from fastdenoise.io.guard import open_regular_file
from fastdenoise.io.lazy_storage import DecodedStorage, SharedFile
from fastdenoise.io.metadata import ImageMetadata, PixelFormat
from fastdenoise.io.reader import ImageReader, make_corruption_error, translate_read_errors
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.writer import ImageWriter, OutputSummary

_Chunk = tuple[bytes, bytes]  # its type and its data

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_BYTES = 33  # the signature and IHDR, after which metadata chunks may follow
_COPIED_TYPES = (b"pHYs", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_OWN_KEYS = (RECORD_NAME, MARKER_KEY, IMAGE_KEY)
_MIN_CALIBRATED_DPI = 1300  # lower resolutions are those of screens and printers, not measurements
_PALETTE_COLOUR_TYPE = 3


@dataclass(frozen=True, eq=False)
class PngDataset(ImageDataset):
    """A dataset with the chunks that a PNG result keeps."""

    chunks: tuple[_Chunk, ...] = ()

    @property
    def native_metadata(self) -> tuple[str, ...]:
        return (
            ("PNG's text, colour profile and EXIF",)
            if any(kind != b"pHYs" for kind, _ in self.chunks)
            else ()
        )


class _PngStorage(DecodedStorage[Path]):
    def get_pixel_format(self) -> PixelFormat:
        has_alpha = self.plane_shape[2:] in ((2,), (4,))
        return PixelFormat(alpha_indices=(self.plane_shape[2] - 1,) if has_alpha else ())


def _iterate_chunks(path: Path) -> Iterator[_Chunk]:
    """Yield each chunk of `path` but those with pixels. Raise DataError if the file is incomplete."""
    with open_regular_file(path) as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise DataError("is not a PNG file")
        while len(prefix := file.read(8)) == 8:
            size, kind = struct.unpack(">I4s", prefix)
            end = file.tell() + size + 4  # a checksum follows the data
            if kind == b"IEND":
                return
            if kind != b"IDAT":
                limits.check_limit(size, limits.MAX_METADATA_BYTES, "bytes of metadata")
                yield kind, file.read(size)
            file.seek(end)
    raise make_corruption_error("it has no IEND chunk")


def _get_keyword(chunk: _Chunk) -> str:
    return chunk[1].partition(b"\0")[0].decode("latin-1") if chunk[0] == b"tEXt" else ""


def _read_own_text(path: Path, keyword: str) -> str | None:
    with contextlib.suppress(OSError, DataError):
        texts = {_get_keyword(chunk): chunk[1].partition(b"\0")[2] for chunk in _iterate_chunks(path)}
        return texts[keyword].decode("latin-1") if keyword in texts else None
    return None


class PngImageReader(ImageReader):
    """Reads PNG. A palette is applied, and gives a grey image if all its colours are grey."""

    suffixes, needs_include = (".png",), True

    def open_dataset(self, path: Path) -> PngDataset:
        with translate_read_errors():
            chunks = list(_iterate_chunks(path))
            fields = dict(chunks)
            width, height, bit_depth, colour_type = struct.unpack_from(">IIBB", fields[b"IHDR"])
            is_palette = colour_type == _PALETTE_COLOUR_TYPE
            if b"acTL" in fields:
                raise DataError("is an animated PNG: export its frames as TIFF")
            if bit_depth == 1:
                raise DataError("is a 1-bit image, for which denoising has no meaning")
            palette = np.frombuffer(fields.get(b"PLTE", b""), np.uint8).reshape(-1, 3)
            is_grey = bool(np.all(palette == palette[:, :1])) if is_palette else not colour_type & 2
            has_alpha = bool(colour_type & 4) or (is_palette and b"tRNS" in fields)
            samples = [0] if is_grey else [0, 1, 2]
            samples += [-1] * has_alpha
            description = _read_own_text(path, IMAGE_KEY)
            metadata = (
                ImageDescription.from_json(description).metadata if description else _read_resolution(fields)
            )

        def decode_plane(source: Path, _: tuple[int, ...]) -> np.ndarray:
            return np.ascontiguousarray(
                np.atleast_3d(imagecodecs.png_decode(source.read_bytes()))[..., samples]
            )

        shape = (height, width, len(samples)) if len(samples) > 1 else (height, width)
        dtype = np.dtype(np.uint16 if bit_depth == 16 else np.uint8)
        file = SharedFile(lambda: contextlib.nullcontext(path))
        storage = _PngStorage(file, decode_plane, "YXS"[: len(shape)], shape, dtype)
        has_colour_key = b"tRNS" in fields and not is_palette
        return PngDataset(
            (path,),
            "png",
            (ImageSeries("", storage.axes, shape, storage, metadata),),
            dropped=("the palette",) * is_palette + ("the transparent colour",) * has_colour_key,
            chunks=tuple(
                chunk
                for chunk in chunks
                if chunk[0] in _COPIED_TYPES and _get_keyword(chunk) not in _OWN_KEYS
            ),
        )


def _read_resolution(fields: dict[bytes, bytes]) -> ImageMetadata:
    x_per_metre, y_per_metre, is_metric = struct.unpack(">IIB", fields.get(b"pHYs", bytes(9)))
    if is_metric and min(x_per_metre, y_per_metre) * 0.0254 > _MIN_CALIBRATED_DPI:
        return ImageMetadata(1e6 / x_per_metre, 1e6 / y_per_metre)
    return ImageMetadata()


class PngImageWriter(ImageWriter):
    """Writes one plane of 8 or 16 bits, with the record in a tEXt chunk. See `ImageWriter`."""

    suffixes, holds_one_image, holds_float, native_dataset = (".png",), True, False, PngDataset

    @classmethod
    def check_dataset(cls, dataset: ImageDataset) -> None:
        super().check_dataset(dataset)
        series = dataset.images[0]
        if series.plane_count > 1 or series.get_size("S") > 4:
            raise DataError(f"is {series.axes} {series.shape}, and PNG holds one grey or colour plane")

    @classmethod
    def adapt_dtype(cls, dtype: np.dtype, series: ImageSeries, is_requested: bool) -> np.dtype:
        dtype = dtype if is_requested else series.dtype
        if dtype.name not in ("uint8", "uint16"):
            raise DataError(f"PNG cannot hold {dtype}: choose another output format")
        return dtype

    @classmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        return RunRecord.from_json(_read_own_text(path, RECORD_NAME))

    @classmethod
    def read_marker(cls, path: Path) -> str | None:
        return _read_own_text(path, MARKER_KEY)

    def summarise_output(self) -> OutputSummary:
        series = self.images[0]
        texts = [text for key, text in describe_metadata(series).items() if key not in ("pixel", "axes")]
        summary = self._summarise(
            "png", math.prod(series.shape) * self.dtypes[0].itemsize, kept_as_text=texts
        )
        return replace(summary, is_compressed=True)

    def _create_work_file(self) -> None:
        atomic.create_work_file(self._work_path, self.path).close()
        self._take_ownership(self._work_path)
        self._write_file(np.zeros((1, 1), np.uint8), {MARKER_KEY: self._token})

    def _write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        series = self.images[0]
        self._check_ownership(self._work_path, self._token, self._fingerprint)
        texts = {
            RECORD_NAME: encode_json(self._get_stored_record()),
            IMAGE_KEY: json.dumps(
                ImageDescription(series.plane_axes, series.plane_shape, series.metadata).to_dict()
            ),
            MARKER_KEY: self._fingerprint,
        }
        self._write_file(np.moveaxis(pixels, 0, -1) if series.plane_axes == "SYX" else pixels, texts)

    def _finalise(self) -> None:
        """Writing the only plane has completed the file."""

    def _write_file(self, pixels: np.ndarray, texts: dict[str, str]) -> None:
        chunks = list(self.dataset.chunks) if isinstance(self.dataset, PngDataset) else []
        metadata = self.images[0].metadata
        if metadata.pixel_width and metadata.pixel_height and b"pHYs" not in dict(chunks):
            densities = [round(1e6 / size) for size in (metadata.pixel_width, metadata.pixel_height)]
            if max(densities) < 2**31:  # otherwise only the description holds it
                chunks.append((b"pHYs", struct.pack(">IIB", *densities, 1)))
        chunks += [(b"tEXt", f"{keyword}\0{text}".encode("ascii")) for keyword, text in texts.items()]
        encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1)
        with self._work_path.open("wb") as file:
            file.write(encoded[:_HEADER_BYTES])
            for kind, data in chunks:
                file.write(
                    struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
                )
            file.write(encoded[_HEADER_BYTES:])
