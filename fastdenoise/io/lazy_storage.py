"""Storages that read through a format's library, and hold its file open only while they are in use."""

import math
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Protocol

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.io import limits
from fastdenoise.io.reader import translate_read_errors
from fastdenoise.io.storage import PlaneStorage

_Index = tuple[int | slice, ...]
_MAX_CACHE_BYTES = 2**28
_MIN_READ_BYTES = 2**17  # for smaller planes, the cost of a call to the library dominates


class SliceableArray(Protocol):
    """An array of h5py or Zarr, or a stand-in for one."""

    def __getitem__(self, index: _Index, /) -> np.ndarray: ...


class SharedFile[File]:
    """A library's file object, which the series of one dataset share. It is opened on demand.

    Parameters
    ----------
    open_file : callable
        Returns a context manager for the object.
    """

    def __init__(self, open_file: Callable[[], AbstractContextManager[File]]) -> None:
        self._open_file, self._cleanup, self._lock = open_file, ExitStack(), threading.Lock()
        self._file: File | None = None
        weakref.finalize(self, self._cleanup.close)

    def read[Result](self, function: Callable[[File], Result]) -> Result:
        """Return `function(file)`, one thread at a time. The library's errors become DataError."""
        with self._lock, translate_read_errors():
            if self._file is None:
                self._file = self._cleanup.enter_context(self._open_file())
            return function(self._file)

    def close(self) -> None:
        """Close the file until the next `read`."""
        with self._lock:
            self._file = None
            self._cleanup.close()


class _CheckedStorage(PlaneStorage):
    """Validates the shape and dtype that a header declares."""

    def __init__(self, axes: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(axes, shape, dtype.newbyteorder("="))
        self.axes, self.shape = axes, shape
        self._stack_shape = shape[: -len(self.plane_axes)]
        if dtype.kind not in "iuf":
            raise DataError(f"holds values of type {dtype}, for which denoising has no meaning")
        if 0 in shape:
            raise DataError("holds an empty image")
        limits.check_limit(math.prod(self.plane_shape), limits.MAX_PLANE_VALUES, "values in one plane")
        limits.check_limit(math.prod(self._stack_shape), limits.MAX_PLANE_COUNT, "planes")

    def _unravel_index(self, plane_index: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(plane_index, self._stack_shape)))


class DecodedStorage[File](_CheckedStorage):
    """Planes that a library decodes whole. The last is cached, since its windows are read in turn.

    Parameters
    ----------
    file : SharedFile
        The file.
    decode_plane : callable
        Takes the file object and an index for each stack axis, and returns a plane that owns its memory.
    axes : str
        The axes of the series, which end in YX or YXS.
    shape : tuple of int
        Its shape.
    dtype : numpy.dtype
        Its dtype.
    """

    def __init__(
        self,
        file: SharedFile[File],
        decode_plane: Callable[[File, tuple[int, ...]], np.ndarray],
        axes: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        super().__init__(axes, shape, dtype)
        self._file, self._decode_plane = file, decode_plane
        self._cache: tuple[int, np.ndarray] | None = None

    def read_plane(self, plane_index: int, rows: slice) -> np.ndarray:
        cache = self._cache
        if cache is None or cache[0] != plane_index:
            index = self._unravel_index(plane_index)
            plane = self._file.read(lambda file: self._decode_plane(file, index).reshape(self.plane_shape))
            self._cache = cache = plane_index, plane.astype(self.dtype, copy=False)
        return cache[1][rows]

    def release_resources(self) -> None:
        self._cache = None
        self._file.close()


def order_dimensions(stored_axes: str) -> list[int]:
    """Return the permutation that moves Y, X and S of `stored_axes` to the end."""
    return sorted(range(len(stored_axes)), key=lambda dimension: "YXS".find(stored_axes[dimension]))


class SlicedStorage[File](_CheckedStorage):
    """The planes of an array whose axes are stored in any order.

    Where a chunk spans several planes, all of them are cached, so that it is not decompressed for each.

    Parameters
    ----------
    file : SharedFile
        The file.
    get_array : callable
        Takes the file object and returns the array.
    stored_axes : str
        A letter for each dimension of the array.
    stored_shape : tuple of int
        The part of the array that holds the image.
    dtype : numpy.dtype
        The array's dtype.
    chunk_shape : tuple of int, optional
        The shape of its chunks.
    """

    def __init__(
        self,
        file: SharedFile[File],
        get_array: Callable[[File], SliceableArray],
        stored_axes: str,
        stored_shape: tuple[int, ...],
        dtype: np.dtype,
        chunk_shape: tuple[int, ...] | None = None,
    ) -> None:
        if len(stored_axes) != len(stored_shape) or not {"Y", "X"} <= set(stored_axes):
            raise DataError(f"its axes {stored_axes} do not describe an image of shape {stored_shape}")
        self._order = order_dimensions(stored_axes)
        axes = "".join(stored_axes[dimension] for dimension in self._order)
        super().__init__(axes, tuple(stored_shape[dimension] for dimension in self._order), dtype)
        self._file, self._get_array = file, get_array
        # The longest run of planes along each stack axis that is read at once.
        self._block_shape = [1] * len(self._stack_shape)
        plane_bytes = math.prod(self.plane_shape) * dtype.itemsize
        series_axis = next((axis for axis in "TZI" if axis in axes), "-")  # the order of denoising
        for index, size in reversed(list(enumerate(self._stack_shape))):
            capacity = _MAX_CACHE_BYTES // 2 // (plane_bytes * math.prod(self._block_shape))
            chunk_size = chunk_shape[self._order[index]] if chunk_shape else 1
            if axes[index] == series_axis and not chunk_shape:
                chunk_size = _MIN_READ_BYTES // plane_bytes
            self._block_shape[index] = max(min(chunk_size, size, capacity), 1)
        self._max_block_count = _MAX_CACHE_BYTES // (plane_bytes * math.prod(self._block_shape))
        # Neighbours in T and Z need the blocks on both sides, and no more are kept.
        self._max_block_count = min(self._max_block_count, 8)
        self._blocks: dict[tuple[int, ...], np.ndarray] = {}
        self._lock = threading.Lock()

    def read_plane(self, plane_index: int, rows: slice) -> np.ndarray:
        index, (height, *other_sizes) = self._unravel_index(plane_index), self.plane_shape
        row_range = range(height)[rows]
        if math.prod(self._block_shape) == 1 and row_range.step > 0 and row_range:
            selection = [*(slice(entry, entry + 1) for entry in index), slice(*rows.indices(height))]
            return self._read_block([*selection, *map(slice, other_sizes)]).reshape(-1, *other_sizes)
        offsets = tuple(entry % size for entry, size in zip(index, self._block_shape, strict=True))
        starts = tuple(entry - offset for entry, offset in zip(index, offsets, strict=True))
        with self._lock:
            if (block := self._blocks.pop(starts, None)) is None:
                extents = zip(starts, self._block_shape, self._stack_shape, strict=True)
                selection = [slice(start, min(start + length, size)) for start, length, size in extents]
                block = self._read_block([*selection, *map(slice, self.plane_shape)])
            self._blocks[starts] = block
            if len(self._blocks) > self._max_block_count:
                del self._blocks[next(iter(self._blocks))]
        return np.array(block[offsets][rows])  # a view would keep the whole block alive

    def get_stored_axes(self, axes: str, shape: tuple[int, ...]) -> str:
        """Return `axes`, of a series of `shape`, in stored order if they only relabel the dimensions."""
        if shape != self.shape:
            return axes
        return "".join(axes[self._order.index(dimension)] for dimension in range(len(axes)))

    def release_resources(self) -> None:
        with self._lock:
            self._blocks = {}
        self._file.close()

    def _read_block(self, selection: list[slice]) -> np.ndarray:
        index = tuple(selection[self._order.index(dimension)] for dimension in range(len(selection)))
        stored = self._file.read(lambda file: self._get_array(file)[index])
        return np.ascontiguousarray(stored.transpose(self._order), self.dtype)


class MappedArray:
    """An uncompressed array in a file. Each read maps it anew, so that resident memory does not grow.

    Parameters
    ----------
    path : Path
        The file.
    template : numpy.memmap
        A map of the array, which gives its offset, shape, dtype and order.
    shape : tuple of int, optional
        Another shape of the same size.
    """

    def __init__(self, path: Path, template: np.memmap, shape: tuple[int, ...] | None = None) -> None:
        self._path, self._offset, self._is_c_order = path, template.offset, template.flags.c_contiguous
        self.shape, self.dtype = shape or template.shape, template.dtype

    def __getitem__(self, index: _Index) -> np.ndarray:
        array = np.memmap(
            self._path, self.dtype, "r", self._offset, self.shape, "C" if self._is_c_order else "F"
        )
        return np.array(array[index])

    def create_storage(self, axes: str) -> "SlicedStorage[MappedArray]":
        """Return the planes of this array, whose dimensions are `axes`."""
        return SlicedStorage(
            SharedFile(lambda: nullcontext(self)), lambda array: array, axes, self.shape, self.dtype
        )
