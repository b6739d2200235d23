"""The objects that `open_image` returns."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Self, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike

from fastdenoise.io.series import ImageDataset, ImageSeries

_IndexEntry = SupportsIndex | slice | EllipsisType


class LazySeries:
    """One scene, position or series of a file. Indexing reads only the planes that it selects.

    An index has integers, slices and at most one ellipsis. `numpy.asarray` reads everything.

    Attributes
    ----------
    name : str
        The name in the file, or "".
    axes : str
        One letter for each dimension, which `denoise` and `fit` use by default.
    shape : tuple of int
    ndim : int
    dtype : numpy.dtype
    metadata : ImageMetadata
        `pixel_width`, `pixel_height` and `z_step` in µm, `frame_interval` in seconds, `channel_names`,
        `channel_colours`, `timestamps` and `stage_positions`. What the file lacks is None or empty.
    """

    def __init__(self, series: ImageSeries) -> None:
        self._series = series
        self.name, self.axes, self.metadata = series.name, series.axes, series.metadata
        self.shape, self.ndim, self.dtype = series.shape, len(series.shape), series.dtype

    def __repr__(self) -> str:
        return f"<LazySeries {self.name!r} {self.axes} {self.shape} {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a series cannot be read without a copy")
        return np.asarray(self[...], dtype)

    def __getitem__(self, index: _IndexEntry | tuple[_IndexEntry, ...]) -> np.ndarray:
        series, entries = self._series, self._expand_index(index if isinstance(index, tuple) else (index,))
        stack_entries, plane_entries = entries[: len(series.stack_axes)], entries[len(series.stack_axes) :]
        row_dimension, plane_indices = series.plane_axes.index("Y"), np.zeros((), int)
        for entry, size in zip(stack_entries, series.stack_shape, strict=True):
            selected = range(size)[entry]
            plane_indices = np.add.outer(plane_indices * size, np.array(selected, int))
        plane_shape = np.broadcast_to(0, series.plane_shape)[tuple(plane_entries)].shape
        rows = plane_entries[row_dimension]
        if isinstance(rows, slice):
            plane_entries[row_dimension] = slice(None)
        else:
            row = range(series.get_size("Y"))[rows]
            rows, plane_entries[row_dimension] = slice(row, row + 1), 0
        result = np.empty((*plane_indices.shape, *plane_shape), self.dtype)
        for position, plane_index in np.ndenumerate(plane_indices):
            result[position] = series.read_plane(int(plane_index), rows)[tuple(plane_entries)]
        return result[()]

    def _expand_index(self, index: tuple[_IndexEntry, ...]) -> list[int | slice]:
        """Return an integer or a slice for each dimension."""
        ellipsis_count = sum(entry is ... for entry in index)
        if ellipsis_count > 1 or len(index) - ellipsis_count > self.ndim:
            raise IndexError(f"the index {index} does not fit the shape {self.shape}")
        entries: list[int | slice] = []
        for entry in index if ellipsis_count else (*index, ...):
            if isinstance(entry, EllipsisType):
                entries += [slice(None)] * (self.ndim - len(index) + ellipsis_count)
            elif isinstance(entry, slice):
                entries.append(entry)
            elif isinstance(entry, int | np.integer) and not isinstance(entry, bool):
                entries.append(int(entry))
            else:
                raise IndexError(f"an index has integers, slices and an ellipsis, not {type(entry).__name__}")
        return entries


class OpenedImage(Sequence[LazySeries]):
    """The series of a file, without its thumbnails, labels and pyramid levels. It is a context manager."""

    def __init__(self, dataset: ImageDataset) -> None:
        self._dataset, self._series = dataset, [LazySeries(series) for series in dataset.images]

    def __repr__(self) -> str:
        return f"<OpenedImage {self._dataset.paths[0].name!r} {self._series}>"

    def __len__(self) -> int:
        return len(self._series)

    @overload
    def __getitem__(self, index: int) -> LazySeries: ...

    @overload
    def __getitem__(self, index: slice) -> list[LazySeries]: ...

    def __getitem__(self, index: int | slice) -> LazySeries | list[LazySeries]:
        return self._series[index]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. Arrays that were read stay valid, and a later read opens it again."""
        self._dataset.release_resources()
