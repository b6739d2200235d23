"""The planes within `NEAR_HALO` of each plane: a ring buffer of them, and how each relates to the last."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Floats, Mask
from fastdenoise.pipeline.context.plan import ChunkLoader
from fastdenoise.pipeline.context.registration import (
    MIN_SIDE,
    Thumbnails,
    compare_thumbnails,
    create_thumbnails,
)
from fastdenoise.pipeline.tiling import split_into_batches
from fastdenoise.runtime.threads import parallel_map

# Shifts are measured between planes 1 and this many apart. The longer step finds a drift too slow for
# the shorter, and fewer steps add up less error.
_LONG_STEP = 4


class NearMembers(NamedTuple):
    """The planes on one side of N planes, in order of distance: each array is (N, halo, ...)."""

    indices: NDArray[np.intp]  # into the ring
    is_used: Mask
    shifts: NDArray[np.intp]  # (dy, dx) from a pixel to its match in the member
    has_cut: Mask  # (N,): whether a plane that is not blank lies beyond a scene cut


def find_blank_planes(planes: Floats) -> Mask:
    """Return whether each of (N, H, W, S) planes is all NaN.

    Parameters
    ----------
    planes : ndarray, (N, H, W, S)
        In noise standard deviations.
    """
    is_blank = np.isnan(planes[:, planes.shape[1] // 2]).all(axis=(1, 2))
    for index in np.flatnonzero(is_blank):
        is_blank[index] = np.isnan(planes[index]).all()
    return np.asarray(is_blank)


def find_equal_planes(pool: Floats, indices: NDArray[np.intp], other_indices: NDArray[np.intp]) -> Mask:
    """Return whether each of N pairs of planes is bitwise equal, as after a dropped frame.

    Parameters
    ----------
    pool : ndarray, (M, H, W, S)
    indices, other_indices : ndarray, (N,)
        The two planes of each pair in `pool`.
    """
    bits = pool.view(np.uint32)
    middle_rows = bits[:, bits.shape[1] // 2]
    is_equal = (middle_rows[indices] == middle_rows[other_indices]).all(axis=(1, 2))
    for pair in np.flatnonzero(is_equal):
        is_equal[pair] = np.array_equal(bits[indices[pair]], bits[other_indices[pair]])
    return np.asarray(is_equal)


class NearPlanes:
    """The planes about one chunk of a series. Plane t is at index t modulo the ring's length.

    Parameters
    ----------
    ring : ndarray, (`count_planes`, H, W, S)
    series_length, chunk_length : int
    halo : int
        Planes on each side.
    load_chunk : ChunkLoader
    """

    def __init__(
        self, ring: Floats, series_length: int, chunk_length: int, halo: int, load_chunk: ChunkLoader
    ) -> None:
        self._ring, self._series_length, self._chunk_length = ring, series_length, chunk_length
        self._halo, self._load_chunk, self._loaded_chunks = halo, load_chunk, range(0)
        self._thumbnails: Thumbnails | None = None
        self._is_blank, self._is_repeat, self._is_cut = np.zeros((3, len(ring)), bool)
        self._shifts = {
            step: np.zeros((len(ring), 2)) for step in (1, _LONG_STEP)
        }  # from plane t - step to t

    @staticmethod
    def count_planes(series_length: int, chunk_length: int, halo: int) -> int:
        """Return the ring's length: whole chunks that cover one chunk and its halo.

        Parameters
        ----------
        series_length : int
            In planes.
        chunk_length : int
            In planes.
        halo : int
            In planes, on each side.
        """
        return min((2 * -(-halo // chunk_length) + 1) * chunk_length, series_length)

    def load_chunks(self, chunk_index: int) -> None:
        """Load a chunk and its halo, except what the last call loaded.

        Parameters
        ----------
        chunk_index : int
            Counted from the start of the series.
        """
        chunk_halo = -(-self._halo // self._chunk_length)
        chunks = range(max(chunk_index - chunk_halo, 0), chunk_index + chunk_halo + 1)
        for index in chunks:
            first, stop = (
                index * self._chunk_length,
                min((index + 1) * self._chunk_length, self._series_length),
            )
            if index not in self._loaded_chunks and first < stop:
                slots = slice(first % len(self._ring), first % len(self._ring) + stop - first)
                self._load_chunk(index, self._ring[slots])
                self._is_blank[slots] = find_blank_planes(self._ring[slots])
                indices = np.arange(slots.start, slots.stop)
                self._is_repeat[slots] = find_equal_planes(self._ring, indices, indices - 1)
                if min(self._ring.shape[1:3]) >= MIN_SIDE:
                    self._register_planes(slots)
        self._loaded_chunks = chunks

    def _register_planes(self, slots: slice) -> None:
        """Compare each plane with those before it. A comparison with one outside the halo is never used."""
        indices = np.arange(slots.start, slots.stop)
        batches = [indices[batch] for batch in split_into_batches(self._ring[slots].shape)]
        parts = parallel_map(lambda batch: create_thumbnails(self._ring[batch[0] : batch[-1] + 1]), batches)
        self._thumbnails = thumbnails = self._thumbnails or Thumbnails(
            np.zeros((len(self._ring), *parts[0].spectra.shape[1:]), np.complex64),
            np.zeros((len(self._ring), parts[0].cell_means.shape[1]), np.float32),
        )
        thumbnails.spectra[slots], thumbnails.cell_means[slots] = map(
            np.concatenate, zip(*parts, strict=True)
        )
        # A blank plane takes the previous thumbnail, so that shifts and cuts are measured across it.
        for index in indices[self._is_blank[slots]]:
            for field in thumbnails:
                field[index] = field[index - 1]

        def compare_batch(batch: NDArray[np.intp]) -> None:
            moved = Thumbnails(thumbnails.spectra[batch], thumbnails.cell_means[batch])
            for step in (1, _LONG_STEP) if min(self._halo, len(self._ring) - 1) >= _LONG_STEP else (1,):
                fixed = Thumbnails(thumbnails.spectra[batch - step], thumbnails.cell_means[batch - step])
                self._shifts[step][batch], is_cut = compare_thumbnails(moved, fixed, self._ring.shape[1:])
                if step == 1:
                    self._is_cut[batch] = is_cut

        parallel_map(compare_batch, batches)

    def select_members(self, plane_indices: NDArray[np.intp], direction: int) -> NearMembers:
        """Return the planes before (-1) or after (1) each plane, up to a cut or an end of the series.

        Blank and repeated planes add no evidence, so they are not used.

        Parameters
        ----------
        plane_indices : ndarray, (N,)
            The consecutive indices of one chunk's planes in the series.
        direction : -1 or 1
        """
        members = plane_indices[:, None] + direction * np.arange(1, self._halo + 1)
        is_inside, ring_length = (members >= 0) & (members < self._series_length), len(self._ring)
        later = (members + (direction < 0)) % ring_length  # of each member and the plane one nearer
        is_beyond_cut = np.logical_or.accumulate(self._is_cut[later] & is_inside, axis=1)
        is_recorded = is_inside & ~self._is_blank[members % ring_length]
        is_used = is_recorded & ~is_beyond_cut & ~self._is_repeat[later]
        # A cut with only blank members beyond it was measured against a plane outside the halo.
        has_cut = (is_beyond_cut & is_recorded).any(axis=1)
        shifts = np.zeros((len(members), self._halo + 1, 2))
        for distance in range(1, self._halo + 1):
            step = 1 if distance % _LONG_STEP else _LONG_STEP
            slots = (members[:, distance - 1] + step * (direction < 0)) % ring_length
            shifts[:, distance] = shifts[:, distance - step] + direction * self._shifts[step][slots]
        return NearMembers(members % ring_length, is_used, np.rint(shifts[:, 1:]).astype(np.intp), has_cut)
