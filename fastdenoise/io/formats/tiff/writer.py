"""The TIFF writer.

An uncompressed file is laid out first, and its planes are written in place. For a compressed or tiled file,
the planes are buffered in a raw file and encoded at the end.
"""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from fastdenoise.io import atomic
from fastdenoise.io.formats.tiff.dataset import convert_dataset
from fastdenoise.io.formats.tiff.encoding import write_tiff
from fastdenoise.io.formats.tiff.fileset import TIFF_SUFFIXES
from fastdenoise.io.formats.tiff.layout import TiffLayout
from fastdenoise.io.formats.tiff.record import format_trailer, read_record_tag, read_trailer
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageDataset
from fastdenoise.io.writer import ImageWriter, OutputSummary, WriterState


class TiffImageWriter(ImageWriter):
    """Writes plain TIFF, ImageJ or OME-TIFF, whichever keeps the input's metadata. See `ImageWriter`."""

    suffixes = TIFF_SUFFIXES

    def __init__(
        self, path: Path, dataset: ImageDataset, dtypes: Sequence[np.dtype], record: RunRecord | None
    ) -> None:
        super().__init__(path, dataset, dtypes, record)
        is_ome_name = path.stem.lower().endswith(".ome")
        self._layout = TiffLayout(convert_dataset(dataset), dtypes, record, is_ome_name)
        self._images = [layout for layout in self._layout.series_layouts if not layout.series.copy_reason]
        self._is_buffered = any(layout.is_compressed or layout.is_tiled for layout in self._images)
        if self._is_buffered:
            self._work_path = atomic.get_work_path(path, "raw")
        self._file: BinaryIO | None = None
        self._data_offsets: list[list[int]] = []  # in the work file, as `write_tiff` returns them

    @classmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        return read_record_tag(path)

    @classmethod
    def read_marker(cls, path: Path) -> str | None:
        return read_trailer(path)

    def summarise_output(self) -> OutputSummary:
        layouts = self._layout.series_layouts
        return OutputSummary(
            format_name=self._layout.variant,
            byte_count=self._layout.byte_count,
            is_compressed=any(layout.is_compressed for layout in layouts),
            copied=tuple(layout.series.copy_reason for layout in layouts if layout.series.copy_reason),
            kept_as_text=tuple(f"{name} tags" for name in self.dataset.instrument_headers),
            dropped=tuple(self._layout.dropped),
        )

    def close_files(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _create_work_file(self) -> None:
        self._file = file = self._create_file(self._work_path)
        if self._is_buffered:
            sizes = (layout.pixel_bytes for layout in self._images)
            self._data_offsets = [[offset] for offset in itertools.accumulate(sizes, initial=0)]
            file.seek(self._data_offsets[-1][0])
        else:
            self._data_offsets = write_tiff(file, self._layout, None)
            # An ImageJ file above 4 GB has reserved space for one plane only.
            pairs = zip(self._images, self._data_offsets, strict=True)
            file.seek(
                max(
                    file.seek(0, os.SEEK_END), *(offsets[0] + layout.pixel_bytes for layout, offsets in pairs)
                )
            )
        file.write(format_trailer(self._token))

    def _write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        layout, offsets = self._images[image_index], self._data_offsets[image_index]
        if layout.has_samples_as_channels and layout.series.plane_axes == "YXS":
            pixels = pixels.transpose(2, 0, 1)
        is_contiguous = len(offsets) == 1
        page_index, index_in_page = (
            (0, plane_index) if is_contiguous else divmod(plane_index, layout.planes_per_page)
        )
        file = self._open_work_file()
        file.seek(offsets[page_index] + index_in_page * layout.plane_bytes)
        file.write(
            np.ascontiguousarray(pixels, self._get_stored_dtype(image_index)).reshape(-1).view("u1").data
        )

    def _finalise(self) -> None:
        trailer = format_trailer(self._fingerprint)
        if self._is_buffered:
            self._finished_path.unlink(missing_ok=True)
            with self._create_file(self._finished_path) as file:
                write_tiff(file, self._layout, self._read_buffered_page)
                file.seek(0, os.SEEK_END)
                file.write(trailer)
        else:
            file = self._open_work_file()
            file.seek(-len(trailer), os.SEEK_END)
            file.write(trailer)

    def _get_state(self) -> WriterState:
        return {"starts": self._data_offsets}

    def _set_state(self, state: WriterState) -> None:
        self._data_offsets = cast(list[list[int]], state["starts"])

    def _create_file(self, path: Path) -> BinaryIO:
        file = atomic.create_work_file(path, self.path)
        self._owned_files[path] = os.fstat(file.fileno())  # by handle: another run may replace the path
        return file

    def _open_work_file(self) -> BinaryIO:
        if self._file is None:
            self._check_ownership(self._work_path, self._token, self._fingerprint)
            self._file = self._work_path.open("r+b")
        return self._file

    def _get_stored_dtype(self, image_index: int) -> np.dtype:
        return self._images[image_index].dtype.newbyteorder(self._layout.dataset.byteorder)

    def _read_buffered_page(self, image_index: int, page_index: int) -> np.ndarray:
        layout, file = self._images[image_index], self._open_work_file()
        page_bytes = layout.plane_bytes * layout.planes_per_page
        file.seek(self._data_offsets[image_index][0] + page_index * page_bytes)
        return np.frombuffer(file.read(page_bytes), self._get_stored_dtype(image_index)).reshape(
            layout.page_shape
        )
