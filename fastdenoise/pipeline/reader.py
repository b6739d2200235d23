"""Reads a series in chunks of planes, with read-ahead."""

import math
from concurrent.futures import Executor, Future

import numpy as np

from fastdenoise.pipeline.axes import PlaneSeries

_CHUNK_VALUE_COUNT = 1 << 21
_MAX_CHUNK_LENGTH = 1024


def compute_chunk_length(plane_shape: tuple[int, int, int]) -> int:
    """Return the number of planes to process at once: a power of two, independent of the thread count.

    Parameters
    ----------
    plane_shape : (H, W, S)
    """
    return min(
        1 << (max(_CHUNK_VALUE_COUNT // math.prod(plane_shape), 1).bit_length() - 1), _MAX_CHUNK_LENGTH
    )


class ChunkReader:
    """Reads the chunks of one series, and starts on the next chunk after each.

    Parameters
    ----------
    series : PlaneSeries
    executor : Executor or None
        Performs every read. It must have one worker, since a source need not be thread-safe. With None,
        there is no read-ahead.
    """

    def __init__(self, series: PlaneSeries, executor: Executor | None) -> None:
        self._series, self._executor = series, executor
        self._chunk_length = compute_chunk_length(series.stack.plane_shape)
        self._pending: dict[int, Future[np.ndarray]] = {}

    def _get_plane_indices(self, chunk_index: int) -> range:
        return range(len(self._series))[chunk_index * self._chunk_length :][: self._chunk_length]

    def read_chunk(self, chunk_index: int) -> np.ndarray:
        """Return the (N, H, W, S) planes of a chunk, in the source's dtype.

        Parameters
        ----------
        chunk_index : int
            Counted from the start of the series.
        """
        read_planes, indices = self._series.read_planes, self._get_plane_indices(chunk_index)
        if self._executor is None:
            return read_planes(indices)
        future = self._pending.pop(chunk_index, None) or self._executor.submit(read_planes, indices)
        next_indices = self._get_plane_indices(chunk_index + 1)
        self._pending = (
            {chunk_index + 1: self._executor.submit(read_planes, next_indices)} if next_indices else {}
        )
        return future.result()
