"""Random access to the stored planes of one series."""

from abc import ABC, abstractmethod

import numpy as np

from fastdenoise.io.metadata import PixelFormat


def get_plane_axes(axes: str) -> str:
    """Return the end of `axes` that makes up one plane: "YX", "YXS" or "SYX"."""
    return axes[-3:] if "S" in axes[-3:] else "YX"


class PlaneStorage(ABC):
    """The pixels of one series, as planes in row-major order of its other axes.

    Parameters
    ----------
    axes : str
        The axes of the series, which end in YX, YXS or SYX.
    shape : tuple of int
        The shape of the series.
    dtype : numpy.dtype
        The dtype of the planes, in native byte order.

    Attributes
    ----------
    missing_planes : frozenset of int
        The indices of the planes that were never acquired. `read_plane` is not called for them.
    is_stream : bool
        Whether the file is a flat list of planes, whose first and last time points `missing_planes` complete.
    """

    missing_planes: frozenset[int] = frozenset()
    is_stream = False

    def __init__(self, axes: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.plane_axes = get_plane_axes(axes)
        self.plane_shape = shape[-len(self.plane_axes) :]
        self.dtype = dtype

    @abstractmethod
    def read_plane(self, plane_index: int, rows: slice) -> np.ndarray:
        """Read rows of one plane. Several threads may call this at once.

        Parameters
        ----------
        plane_index : int
            The flat index of the plane.
        rows : slice
            The selection along Y.

        Returns
        -------
        ndarray
            An array with the axes `plane_axes`, which stays valid after `release_resources`. The caller does
            not modify it.

        Raises
        ------
        DataError
            If the plane is truncated or corrupt.
        """

    def get_pixel_format(self) -> PixelFormat:
        """Return how to interpret the stored values."""
        return PixelFormat()

    def release_resources(self) -> None:  # noqa: B027 (optional hook)
        """Free caches and file handles. A later `read_plane` acquires them again."""


class ArrayStorage(PlaneStorage):
    """The planes of an array in memory, or of a memory map.

    Parameters
    ----------
    array : ndarray
        The whole series.
    axes : str
        One letter for each dimension, ending in YX, YXS or SYX.
    """

    def __init__(self, array: np.ndarray, axes: str) -> None:
        super().__init__(axes, array.shape, array.dtype.newbyteorder("="))
        self._array = array

    def read_plane(self, plane_index: int, rows: slice) -> np.ndarray:
        stack_shape = self._array.shape[: -len(self.plane_axes)]
        plane = self._array[np.unravel_index(plane_index, stack_shape)]
        return np.asarray(plane[rows] if self.plane_axes[0] == "Y" else plane[:, rows], self.dtype)
