"""Splits an input that does not fit in GPU memory."""

import contextlib
import logging
import math
from collections.abc import Callable

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.exceptions import UnavailableError

_log = logging.getLogger(__name__)


class GpuMemoryError(UnavailableError):
    """A GPU allocation failed."""

    def __init__(self, message: str = "the GPU is out of memory: free some, or use device='cpu'") -> None:
        super().__init__(message)


class OutOfMemorySplitter:
    """Halves an input that raises `GpuMemoryError`, and every later input of at least that size.

    Parameters
    ----------
    halo : int
        The overlap that a spatial split needs on each side, in pixels.
    size_multiple : int
        Spatial splits are at multiples of this, in pixels.
    """

    def __init__(self, halo: int, size_multiple: int) -> None:
        self._halo, self._size_multiple = -(-halo // size_multiple) * size_multiple, size_multiple
        self._smallest_failed_size = math.inf

    def apply_in_parts(
        self, function: Callable[[Floats, slice], Floats], images: Floats, first_index: int = 0
    ) -> Floats:
        """Apply `function` to `images`, splitting first the batch and then the longer side as needed.

        Parameters
        ----------
        function : callable
            Maps a part, and the slice of the whole batch that it covers, to an array of the same N, H, W.
        images : ndarray, (N, H, W, C)
        first_index : int
            The index of `images[0]` in the whole batch.
        """
        count, height, width, _ = images.shape
        axis = 0 if count > 1 else 1 if height >= width else 2
        halo, multiple = (self._halo, self._size_multiple) if axis else (0, 1)
        middle = images.shape[axis] // (2 * multiple) * multiple
        batch_slice = slice(first_index, first_index + count)
        if middle <= 2 * halo:  # each half would be mostly halo
            return function(images, batch_slice)
        if images.size < self._smallest_failed_size:
            with contextlib.suppress(GpuMemoryError):
                return function(images, batch_slice)
            _log.info("the GPU is out of memory for %d × %d × %d pixels: halving them", count, height, width)
            self._smallest_failed_size = min(self._smallest_failed_size, images.size)

        def slice_axis(array: Floats, start: int, stop: int | None = None) -> Floats:
            return array[(*[slice(None)] * axis, slice(start, stop))]

        second_index = first_index if axis else first_index + middle
        first = self.apply_in_parts(function, slice_axis(images, 0, middle + halo), first_index)
        second = self.apply_in_parts(function, slice_axis(images, middle - halo), second_index)
        return np.concatenate([slice_axis(first, 0, middle), slice_axis(second, halo)], axis)
