"""A view of any array source as (H, W, S) planes, in series that never mix channels or positions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import select_float_dtype
from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.pipeline.sources import Index, is_dask_array, read_slice, validate_source
from fastdenoise.pipeline.xarray_adapter import infer_axes_from_dims, unwrap_array

MAX_SAMPLE_COUNT = 64
_PLANE_AXES = "YXS"
_FULL_SLICE = slice(None)


def infer_axes(shape: tuple[int, ...]) -> str:
    """Return the default axes of a 2-D or 3-D shape, or raise for any other.

    Parameters
    ----------
    shape : tuple of int
    """
    if len(shape) == 2:
        return "YX"
    if len(shape) == 3:
        return "YXS" if shape[2] in (3, 4) else "IYX"
    if len(shape) < 2:
        raise DataError(f"an image has at least 2 dimensions, and this has shape {shape}")
    raise SettingError(f"the axes of shape {shape} are ambiguous: name them, as in axes='TCYX'")


def _validate_axes(axes: object, shape: tuple[int, ...]) -> str:
    if not (isinstance(axes, str) and axes.isascii() and axes.isalpha()):
        raise SettingError(f"axes must be letters, such as 'TYX', not {axes!r}")
    letters = axes.upper()
    if len(letters) != len(shape):
        raise SettingError(
            f"axes {axes!r} names {len(letters)} dimensions, and shape {shape} has {len(shape)}"
        )
    if not {"Y", "X"} <= set(letters) or any(letters.count(letter) > 1 for letter in "YXSCTZ"):
        raise SettingError(f"axes {axes!r} must have Y and X, and none of Y, X, S, C, T and Z twice")
    return letters


@dataclass(frozen=True)
class NeighbourAxes:
    """Which axes supply neighbouring planes.

    Attributes
    ----------
    order : str
        The primary axis is the first of these letters that the data has with more than one plane.
    allows_secondary : bool
        Whether data with both T and Z also uses the one that is not primary.
    """

    order: str = "TZIQ"
    allows_secondary: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.order, str) or set(self.order) & set("YXSC"):
            raise ValueError(f"order must be axis letters other than Y, X, S and C, not {self.order!r}")


class PlaneStack:
    """An array source as series of planes. Nothing is read until a series is.

    Parameters
    ----------
    image : array-like
    axes : str, optional
        By default from an xarray's dims, or else from `infer_axes`.
    neighbour_axes : NeighbourAxes, optional

    Attributes
    ----------
    plane_shape : (H, W, S)
    primary_axis : str or None
        The neighbour axis that each series runs along. With None, the planes of a series are unrelated.
    """

    def __init__(
        self, image: object, axes: str | None = None, neighbour_axes: NeighbourAxes | None = None
    ) -> None:
        self.source = validate_source(unwrap_array(image))
        self.shape, self.dtype = tuple(self.source.shape), self.source.dtype
        self.is_lazy = is_dask_array(self.source)
        if self.dtype.kind not in "iuf":
            raise DataError(f"cannot denoise data of type {self.dtype}: it must be integer or floating point")
        if 0 in self.shape:
            raise DataError(f"the array is empty: its shape is {self.shape}")
        axes = infer_axes_from_dims(image) if axes is None else axes
        self.axes = infer_axes(self.shape) if axes is None else _validate_axes(axes, self.shape)
        sizes = dict(zip(self.axes, self.shape, strict=True))
        self.plane_shape = (sizes["Y"], sizes["X"], sizes.get("S", 1))
        if self.plane_shape[2] > MAX_SAMPLE_COUNT:
            raise DataError(
                f"{sizes['S']} samples a pixel are over the limit of {MAX_SAMPLE_COUNT}: name that axis C"
            )
        self.channel_count = sizes.get("C", 1)
        self.plane_count = math.prod(self.shape) // math.prod(self.plane_shape)
        self.neighbour_axes = neighbour_axes or NeighbourAxes()
        self._assign_dimensions(self.neighbour_axes)
        stored_axes = [letter for letter in self.axes if letter in _PLANE_AXES] + ["S"] * ("S" not in sizes)
        self._to_plane_order = tuple(stored_axes.index(letter) for letter in _PLANE_AXES)
        self._to_stored_order = tuple(_PLANE_AXES.index(letter) for letter in stored_axes)

    def _assign_dimensions(self, neighbour_axes: NeighbourAxes) -> None:
        candidates = (
            dimension
            for letter in neighbour_axes.order
            for dimension in reversed(range(len(self.axes)))
            if self.axes[dimension] == letter and self.shape[dimension] > 1
        )
        primary = next(candidates, None)
        self.primary_axis = None if primary is None else self.axes[primary]
        # Unrelated planes still form series, so that small ones are processed in batches.
        stack_dimensions = [dimension for dimension, letter in enumerate(self.axes) if letter not in "YXSC"]
        longest = max(stack_dimensions, key=self.shape.__getitem__, default=None)
        self.series_dimension = longest if primary is None else primary
        self.series_length = 1 if self.series_dimension is None else self.shape[self.series_dimension]
        secondary = self.axes.find({"T": "Z", "Z": "T"}.get(self.primary_axis or "", "-"))
        has_secondary = neighbour_axes.allows_secondary and secondary >= 0 and self.shape[secondary] > 1
        self.secondary_dimension = secondary if has_secondary else None

    def select_neighbour_axes(self, neighbour_axes: NeighbourAxes) -> "PlaneStack":
        """Return a view of the same source with other neighbour axes.

        Parameters
        ----------
        neighbour_axes : NeighbourAxes
        """
        return PlaneStack(self.source, self.axes, neighbour_axes)

    @property
    def channel_pixel_count(self) -> int:
        """The number of pixels in all the planes of one channel."""
        return self.plane_count // self.channel_count * self.plane_shape[0] * self.plane_shape[1]

    @property
    def result_dtype(self) -> np.dtype:
        """float32, or float64 where float32 would lose digits."""
        return select_float_dtype(self.dtype)

    def iterate_series(self, channel_index: int | None = None) -> Iterator["PlaneSeries"]:
        """Yield every series, or those of one channel, in row-major order of the other axes.

        Parameters
        ----------
        channel_index : int, optional
            On the C axis.
        """
        choices: list[Sequence[int | slice]] = [
            [_FULL_SLICE] if letter in _PLANE_AXES or dimension == self.series_dimension else range(size)
            for dimension, (letter, size) in enumerate(zip(self.axes, self.shape, strict=True))
        ]
        if channel_index is not None and "C" in self.axes:
            choices[self.axes.index("C")] = [channel_index]
        return (PlaneSeries(self, index) for index in itertools.product(*choices))

    def to_plane_order(self, stored: np.ndarray) -> np.ndarray:
        """Return a view with (H, W, S) last, of one plane as the source stores it or a stack of such.

        Parameters
        ----------
        stored : ndarray
            Its last two or three dimensions are Y, X and any S, in the source's order.
        """
        array = np.asarray(stored) if "S" in self.axes else np.asarray(stored)[..., None]
        return array.transpose(*range(array.ndim - 3), *(axis - 3 for axis in self._to_plane_order))

    def to_stored_order(self, plane: np.ndarray) -> np.ndarray:
        """Return a view of an (H, W, S) plane in the source's axis order.

        Parameters
        ----------
        plane : ndarray, (H, W, S)
        """
        array = plane.transpose(self._to_stored_order)
        return array if "S" in self.axes else array[..., 0]


@dataclass(frozen=True)
class PlaneSeries:
    """The planes of one channel and position, in order. `base_index` selects them in the source."""

    stack: PlaneStack
    base_index: Index

    def __len__(self) -> int:
        return self.stack.series_length

    def _get_coordinate(self, dimension: int) -> int:
        entry = self.base_index[dimension]
        assert isinstance(entry, int)
        return entry

    @property
    def channel_index(self) -> int:
        """The series' index on the C axis, or 0."""
        return self._get_coordinate(self.stack.axes.index("C")) if "C" in self.stack.axes else 0

    def get_adjacent_series(self, offset: int) -> "PlaneSeries | None":
        """Return the series `offset` steps away on the secondary axis, or None if there is none.

        Parameters
        ----------
        offset : int
            In planes; 0 gives this series.
        """
        if offset == 0:
            return self
        if (dimension := self.stack.secondary_dimension) is None:
            return None
        if not 0 <= (coordinate := self._get_coordinate(dimension) + offset) < self.stack.shape[dimension]:
            return None
        return PlaneSeries(
            self.stack, (*self.base_index[:dimension], coordinate, *self.base_index[dimension + 1 :])
        )

    def get_source_index(
        self, plane: int | slice, rows: slice = _FULL_SLICE, columns: slice = _FULL_SLICE
    ) -> Index:
        """Return the index in the source of one or more planes of the series, or of a window of them.

        Parameters
        ----------
        plane : int or slice
            In the series.
        rows : slice
            The window along Y, in pixels.
        columns : slice
            The window along X, in pixels.
        """
        index = list(self.base_index)
        index[self.stack.axes.index("Y")], index[self.stack.axes.index("X")] = rows, columns
        if self.stack.series_dimension is not None:
            index[self.stack.series_dimension] = plane
        return tuple(index)

    def read_planes(
        self, indices: range, rows: slice = _FULL_SLICE, columns: slice = _FULL_SLICE
    ) -> np.ndarray:
        """Return (N, H, W, S) planes in the source's dtype. The result may be a view of the source.

        Parameters
        ----------
        indices : range
            Of planes in the series.
        rows : slice
            The window along Y, in pixels.
        columns : slice
            The window along X, in pixels.
        """
        stack, dimension = self.stack, self.stack.series_dimension
        if (isinstance(stack.source, np.ndarray) or stack.is_lazy) and dimension is not None:
            # One slice: indexing a small plane, or starting a Dask computation, costs more than the read.
            index = self.get_source_index(slice(indices.start, indices.stop, indices.step), rows, columns)
            axis = sum(isinstance(entry, slice) for entry in index[:dimension])
            return stack.to_plane_order(np.moveaxis(read_slice(stack.source, index), axis, 0))
        stored = (read_slice(stack.source, self.get_source_index(index, rows, columns)) for index in indices)
        planes = [stack.to_plane_order(plane) for plane in stored]
        return planes[0][None] if len(planes) == 1 else np.stack(planes)
