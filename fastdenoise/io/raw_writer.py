"""The base of the writers whose formats store each image as one uncompressed array."""

import math
from abc import abstractmethod
from typing import BinaryIO, cast

import numpy as np

from fastdenoise.io import atomic
from fastdenoise.io.lazy_storage import order_dimensions
from fastdenoise.io.writer import ImageWriter, WriterState


class RawImageWriter(ImageWriter):
    """The format's library lays out the file, and planes are written in place. See `ImageWriter`.

    No structure of the file changes meanwhile, so a killed run leaves it resumable.
    """

    _file: BinaryIO | None = None
    _data_offsets: list[int]

    @abstractmethod
    def _lay_out_file(self) -> list[int]:
        """Give the empty `_work_path` its headers, size and marker. Return the offset of each image."""

    def _get_stored_axes(self, image_index: int) -> str:
        """Return the axes of the image at `image_index`, in the order in which they are stored."""
        return self.images[image_index].axes

    def _get_stored_shape(self, image_index: int) -> tuple[int, ...]:
        order = order_dimensions(self._get_stored_axes(image_index))
        shape = self.images[image_index].shape
        if self._get_stored_axes(image_index) == self.images[image_index].axes:
            return shape
        return tuple(shape[order.index(dimension)] for dimension in range(len(order)))

    def _get_stored_dtype(self, image_index: int) -> np.dtype:
        return self.dtypes[image_index]

    def _count_pixel_bytes(self) -> int:
        return sum(
            math.prod(series.shape) * self._get_stored_dtype(index).itemsize
            for index, series in enumerate(self.images)
        )

    def close_files(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _create_work_file(self) -> None:
        atomic.create_work_file(self._work_path, self.path).close()
        self._take_ownership(self._work_path)
        self._data_offsets = self._lay_out_file()

    def _write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        if self._file is None:
            self._check_ownership(self._work_path, self._token, self._fingerprint)
            self._file = self._work_path.open("r+b")
        series, offset = self.images[image_index], self._data_offsets[image_index]
        axes, dtype = self._get_stored_axes(image_index), self._get_stored_dtype(image_index)
        if axes == series.axes:
            self._file.seek(offset + plane_index * pixels.size * dtype.itemsize)
            self._file.write(np.ascontiguousarray(pixels, dtype).reshape(-1).view("u1").data)
        else:  # the planes are interleaved, as with channels last
            array = np.memmap(self._file, dtype, "r+", offset, self._get_stored_shape(image_index))
            array.transpose(order_dimensions(axes))[np.unravel_index(plane_index, series.stack_shape)] = (
                pixels
            )

    def _get_state(self) -> WriterState:
        return {"starts": self._data_offsets}

    def _set_state(self, state: WriterState) -> None:
        self._data_offsets = cast(list[int], state["starts"])
