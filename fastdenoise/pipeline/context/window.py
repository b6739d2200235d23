"""The sliding window of stabilised planes from which each plane's context is taken.

A plane's context depends only on its index in the series, never on where the iteration started, so a
resumed run, a shard and a Dask task all give the pixels of an unbroken run.
"""

from collections.abc import Callable

import numpy as np

from fastdenoise.methods.blocks import PlaneContext
from fastdenoise.network.multiplane import CONTEXT_COUNT, LONG_CONTEXT, NEAR_RANGES, SECONDARY_CONTEXT
from fastdenoise.pipeline.context.long_means import LongMeans
from fastdenoise.pipeline.context.near_planes import NearPlanes, find_blank_planes, find_equal_planes
from fastdenoise.pipeline.context.plan import ChunkLoader, ContextPlan

_FORWARD_RANGES = NEAR_RANGES[len(NEAR_RANGES) // 2 :]
# For the n-th used plane on one side: the index of its near mean on that side, and its index within it.
_NEAR_ENTRIES = np.array(
    [
        (index, member)
        for index, (first, last) in enumerate(_FORWARD_RANGES)
        for member in range(last - first + 1)
    ]
)
_MAX_MEMBER_COUNT = int(_NEAR_ENTRIES[:, 1].max()) + 1


class ContextWindow:
    """Holds what one chunk of a series needs. Chunks must be visited in increasing order.

    Parameters
    ----------
    plan : ContextPlan
    shape : (series length, H, W, S)
    chunk_length : int
        A power of two, or the series length.
    load_near : ChunkLoader
        Loads the chunks of the window itself.
    create_loader : callable
        Takes an offset on the secondary axis, and returns a new loader for that series, or None if there
        is none. The one for offset 0 runs ahead of the window, for the long means.
    """

    def __init__(
        self,
        plan: ContextPlan,
        shape: tuple[int, ...],
        chunk_length: int,
        load_near: ChunkLoader,
        create_loader: Callable[[int], ChunkLoader | None],
    ) -> None:
        self._axis, self._series_length, self._chunk_length = plan.axis, shape[0], chunk_length
        max_plane_count = min(chunk_length, shape[0])
        # The pool is the ring of near planes, the ring of knots, and a chunk of each secondary series.
        self._knot_start = NearPlanes.count_planes(shape[0], chunk_length, plan.near_halo)
        self._secondary_start = self._knot_start + 2 * LongMeans.count_knots(max_plane_count) * bool(
            plan.group_halo
        )
        pool_length = self._secondary_start + 2 * max_plane_count * plan.uses_secondary
        self._pool = np.empty((pool_length, *shape[1:]), np.float32)
        self._near_planes = NearPlanes(
            self._pool[: self._knot_start], shape[0], chunk_length, plan.near_halo, load_near
        )
        self._long_means = None
        if plan.group_halo and (load_far := create_loader(0)):
            knots = self._pool[self._knot_start : self._secondary_start]
            self._long_means = LongMeans(knots, shape[0], chunk_length, plan.group_halo, load_far)
        self._secondary_loaders = [
            create_loader(offset) if plan.uses_secondary else None for offset in (-1, 1)
        ]

    def load_context(self, chunk_index: int) -> PlaneContext:
        """Return the context of a chunk's planes. The next call overwrites its pool.

        Parameters
        ----------
        chunk_index : int
            Counted from the start of the series.
        """
        first = chunk_index * self._chunk_length
        plane_indices = np.arange(first, min(first + self._chunk_length, self._series_length))
        indices = np.zeros((len(plane_indices), CONTEXT_COUNT, _MAX_MEMBER_COUNT), np.intp)
        weights, shifts = np.zeros(indices.shape, np.float32), np.zeros((*indices.shape, 2), np.intp)
        if self._long_means:
            knot_indices, weights[:, LONG_CONTEXT, :2] = self._long_means.select_members(plane_indices)
            indices[:, LONG_CONTEXT, :2] = self._knot_start + knot_indices
        self._near_planes.load_chunks(chunk_index)
        centre_indices = plane_indices % self._knot_start
        for side, load_secondary in enumerate(self._secondary_loaders):
            near = self._near_planes.select_members(plane_indices, 2 * side - 1)
            mean_indices, member_indices = _NEAR_ENTRIES[near.is_used.cumsum(axis=1)[near.is_used] - 1].T
            entries = np.nonzero(near.is_used)[0], side * len(_FORWARD_RANGES) + mean_indices, member_indices
            indices[entries], shifts[entries], weights[entries] = (
                near.indices[near.is_used],
                near.shifts[near.is_used],
                1,
            )
            # Beyond a whole halo of repeats, the long mean would hold copies of the plane's own noise.
            weights[near.has_cut | ~near.is_used.any(axis=1), LONG_CONTEXT.start + side] = 0
            if load_secondary:
                start = self._secondary_start + side * len(plane_indices)
                load_secondary(chunk_index, planes := self._pool[start : start + len(plane_indices)])
                indices[:, SECONDARY_CONTEXT.start + side, 0] = slots = start + np.arange(len(planes))
                is_repeat = find_equal_planes(self._pool, slots, centre_indices)
                weights[:, SECONDARY_CONTEXT.start + side, 0] = ~(find_blank_planes(planes) | is_repeat)
        return PlaneContext(self._pool, indices, weights, shifts, centre_indices, self._axis)
