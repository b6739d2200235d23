"""Applies a model to a Dask array. Each task runs the block scheduler on one range of one series."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from dask.utils import parse_bytes

from fastdenoise.pipeline.axes import NeighbourAxes, PlaneSeries, PlaneStack
from fastdenoise.pipeline.context.plan import ContextPlan
from fastdenoise.pipeline.reader import compute_chunk_length
from fastdenoise.pipeline.sources import Index, remove_empty_mask

type ChunkId = tuple[int, ...]
type RangeDenoiser = Callable[[PlaneSeries, range], Iterator[np.ndarray]]


class _Layout(NamedTuple):
    """The whole array, as a task needs to know it."""

    shape: tuple[int, ...]
    axes: str
    neighbour_axes: NeighbourAxes
    chunk_shape: tuple[int, ...]


class _PartialSource:
    """An array source of the whole array's shape, which holds only the chunks that one task reads."""

    def __init__(self, layout: _Layout, chunks: dict[ChunkId, np.ndarray]) -> None:
        self.shape, self.dtype = layout.shape, next(iter(chunks.values())).dtype
        self._chunk_shape, self._chunks = layout.chunk_shape, chunks

    def __getitem__(self, index: Index) -> np.ndarray:
        chunk_id, local_index = zip(
            *(
                (0, entry) if isinstance(entry, slice) else divmod(entry, size)
                for entry, size in zip(index, self._chunk_shape, strict=True)
            ),
            strict=True,
        )
        return np.asarray(self._chunks[chunk_id][local_index])


def _denoise_block(
    layout: _Layout,
    base_index: Index,
    plane_indices: range,
    chunk_ids: list[ChunkId],
    denoise_range: RangeDenoiser,
    chunks: list[np.ndarray],
) -> np.ndarray:
    source = _PartialSource(layout, dict(zip(chunk_ids, map(remove_empty_mask, chunks), strict=True)))
    stack = PlaneStack(source, layout.axes, layout.neighbour_axes)
    shape = [
        len(plane_indices) if dimension == stack.series_dimension else size
        for dimension, size in enumerate(layout.chunk_shape)
    ]
    block = np.empty(shape, stack.result_dtype)
    block_series = PlaneSeries(stack, tuple(entry if isinstance(entry, slice) else 0 for entry in base_index))
    for offset, plane in enumerate(denoise_range(PlaneSeries(stack, base_index), plane_indices)):
        block[block_series.get_source_index(offset)] = stack.to_stored_order(plane)
    return block


def _get_chunk_id(series: PlaneSeries, index_in_series: int) -> ChunkId:
    return tuple(
        0 if isinstance(entry, slice) else entry for entry in series.get_source_index(index_in_series)
    )


def apply_lazily(
    stack: PlaneStack, plans: list[ContextPlan | None], denoise_range: RangeDenoiser
) -> da.Array:
    """Return the result in blocks of whole planes, each of one channel and position.

    Parameters
    ----------
    stack : PlaneStack
        Of a Dask array.
    plans : list
        The context of each channel.
    denoise_range : callable
        Yields the (H, W, S) results for a range of a series. It is pickled, and sent to each worker once.
    """
    image = stack.source
    assert isinstance(image, da.Array)
    chunk_length, dimension = compute_chunk_length(stack.plane_shape), stack.series_dimension
    chunk_shape = tuple(
        chunk_length if index == dimension else size if letter in "YXS" else 1
        for index, (letter, size) in enumerate(zip(stack.axes, stack.shape, strict=True))
    )
    source = image.rechunk(chunk_shape)
    layout = _Layout(stack.shape, stack.axes, stack.neighbour_axes, chunk_shape)
    chunk_count = -(-stack.series_length // chunk_length)
    chunk_halo = max(-(-plan.halo // chunk_length) if plan else 0 for plan in plans)
    block_sizes, chunks_per_block = list(source.chunks), 1
    if dimension is not None:  # as long as the caller's chunks, within Dask's own limit on their size
        max_value_count = parse_bytes(dask.config.get("array.chunk-size")) // stack.result_dtype.itemsize
        block_length = min(image.chunksize[dimension], max_value_count // math.prod(stack.plane_shape))
        chunks_per_block = max(int(block_length) // chunk_length, chunk_halo, 1)
        block_sizes[dimension] = da.core.normalize_chunks(
            chunks_per_block * chunk_length, (stack.series_length,)
        )[0]

    shared = delayed(denoise_range, traverse=False)
    name = f"denoise-{dask.base.tokenize(source.name, shared.key, layout, chunks_per_block)}"
    tasks: dict[Key, object] = {}
    for series, first in itertools.product(stack.iterate_series(), range(0, chunk_count, chunks_per_block)):
        stop = min(first + chunks_per_block, chunk_count)
        plan = plans[series.channel_index]
        padded = range(max(first - chunk_halo, 0), min(stop + chunk_halo, chunk_count))
        chunk_ids = [_get_chunk_id(series, index) for index in padded]
        for adjacent in map(series.get_adjacent_series, (-1, 1) if plan and plan.uses_secondary else ()):
            chunk_ids += [_get_chunk_id(adjacent, index) for index in range(first, stop)] if adjacent else []
        plane_indices = range(stack.series_length)[first * chunk_length : stop * chunk_length]
        task = functools.partial(_denoise_block, layout, series.base_index, plane_indices, chunk_ids)
        keys = [(source.name, *chunk_id) for chunk_id in chunk_ids]
        tasks[name, *_get_chunk_id(series, first // chunks_per_block)] = (task, shared.key, keys)
    graph = HighLevelGraph.from_collections(name, tasks, [source, shared])
    return da.Array(graph, name, block_sizes, meta=np.empty((0,) * image.ndim, stack.result_dtype))
