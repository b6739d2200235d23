"""Means over about a hundred planes before and after each plane.

They are computed at knots, `GROUP_LENGTH` planes apart, from the means of the groups between knots. Each
plane interpolates between its two knots, so no group boundary shows in a trace.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Floats
from fastdenoise.pipeline.context.near_planes import find_blank_planes
from fastdenoise.pipeline.context.plan import GROUP_LENGTH, ChunkLoader


class _PlaneMean(NamedTuple):
    values: Floats  # (H, W, S)
    plane_count: int  # without blank planes


def _average_valid(means: list[_PlaneMean], out: Floats) -> _PlaneMean:
    """Write the mean of `means`, weighted by plane count. NaN is omitted, and results only if all are NaN."""
    means = [mean for mean in means if mean.plane_count]
    total_count = sum(mean.plane_count for mean in means)
    out[...] = 0
    for plane, count in means:
        out += plane * np.float32(count / total_count)
    if (is_invalid := np.isnan(out)).any():
        sums, counts = np.zeros((2, np.count_nonzero(is_invalid)), np.float32)
        for plane, count in means:
            values = plane[is_invalid]
            weights = np.float32(count) * ~np.isnan(values)
            sums += weights * np.nan_to_num(values, copy=False)
            counts += weights
        with np.errstate(invalid="ignore"):
            out[is_invalid] = sums / counts
    return _PlaneMean(out, total_count)


def _average_planes(planes: Floats) -> _PlaneMean:
    """Return the mean of the valid values of (N, H, W, S) planes."""
    if not np.isnan(mean := planes.mean(axis=0)).any():
        return _PlaneMean(mean, len(planes))
    valid_indices = np.flatnonzero(~find_blank_planes(planes))
    return _average_valid([_PlaneMean(planes[index], 1) for index in valid_indices], mean)


class LongMeans:
    """The knots about one chunk of a series. Chunks must be visited in increasing order.

    Parameters
    ----------
    knots : ndarray, (2 × `count_knots`, H, W, S)
        Receives each knot's mean before and after, as a ring.
    series_length, chunk_length : int
    group_halo : int
        As in `ContextPlan`.
    load_chunk : ChunkLoader
        Called ahead of the chunk that is being denoised.
    """

    def __init__(
        self, knots: Floats, series_length: int, chunk_length: int, group_halo: int, load_chunk: ChunkLoader
    ) -> None:
        self._knots, self._series_length, self._chunk_length = knots, series_length, chunk_length
        self._group_halo, self._load_chunk = group_halo, load_chunk
        self._group_means: dict[int, _PlaneMean] = {}
        self._plane_counts: dict[int, list[int]] = {}  # before and after, for each knot in the ring

    @staticmethod
    def count_knots(plane_count: int) -> int:
        """Return the number of knots that a chunk of `plane_count` planes uses.

        Parameters
        ----------
        plane_count : int
        """
        return -(-plane_count // GROUP_LENGTH) + 1

    def select_members(self, plane_indices: NDArray[np.intp]) -> tuple[NDArray[np.intp], Floats]:
        """Return the (N, 2 sides, 2 knots) indices into `knots`, and weights that sum to plane counts.

        Parameters
        ----------
        plane_indices : ndarray, (N,)
            The consecutive indices of one chunk's planes in the series.
        """
        lower_knots, remainders = np.divmod(plane_indices, GROUP_LENGTH)
        knots = range(lower_knots[0], lower_knots[-1] + 2)
        self._plane_counts = {
            knot: self._plane_counts.get(knot) or self._compute_knot(knot) for knot in knots
        }
        pairs, sides = lower_knots[:, None, None] + np.arange(2), np.arange(2)[:, None]
        fractions = np.stack([GROUP_LENGTH - remainders, remainders], axis=1)[:, None] / GROUP_LENGTH
        counts = np.array(list(self._plane_counts.values()))[pairs - knots.start, sides]
        return (2 * pairs + sides) % len(self._knots), (fractions * counts).astype(np.float32)

    def _compute_knot(self, knot: int) -> list[int]:
        """Write a knot's two means, and return the number of planes in each."""
        halo, group_count, counts = self._group_halo, -(-self._series_length // GROUP_LENGTH), []
        self._group_means = {group: mean for group, mean in self._group_means.items() if group >= knot - halo}
        for group in range(max(knot - halo, 0), min(knot + halo, group_count)):
            if group not in self._group_means:
                self._load_group_means(group)
        # The groups next to the knot are left out: they hold the planes that use it.
        for side, (first, stop) in enumerate(((knot - halo, knot - 1), (knot + 1, knot + halo))):
            means = [self._group_means[group] for group in range(max(first, 0), min(stop, group_count))]
            out = self._knots[(2 * knot + side) % len(self._knots)]
            counts.append(_average_valid(means, out).plane_count)
        return counts

    def _load_group_means(self, group: int) -> None:
        """Compute the mean of `group`, and of the other groups in its chunk."""
        span, plane_shape = max(self._chunk_length, GROUP_LENGTH), self._knots.shape[1:]
        first = group * GROUP_LENGTH // span * span
        partial_means: dict[int, list[_PlaneMean]] = {}
        for start in range(first, min(first + span, self._series_length), self._chunk_length):
            planes = np.empty(
                (min(self._chunk_length, self._series_length - start), *plane_shape), np.float32
            )
            self._load_chunk(start // self._chunk_length, planes)
            for offset in range(0, len(planes), GROUP_LENGTH):
                mean = _average_planes(planes[offset : offset + GROUP_LENGTH])
                partial_means.setdefault((start + offset) // GROUP_LENGTH, []).append(mean)
        for index, parts in partial_means.items():
            self._group_means[index] = _average_valid(parts, np.empty(plane_shape, np.float32))
