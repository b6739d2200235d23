"""The block scheduler: source → blocks with halo → stabilise → denoise → invert → planes.

It is the one place that splits a stack, reads ahead and assigns blocks to threads. Arrays, files and Dask
tasks all go through `iterate_results`.
"""

import functools
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.methods.blocks import Block, PlaneContext
from fastdenoise.methods.interfaces import Denoiser
from fastdenoise.noise import BlockPosition, Stabiliser
from fastdenoise.pipeline.axes import PlaneSeries, PlaneStack
from fastdenoise.pipeline.channel import ChannelModel
from fastdenoise.pipeline.context.plan import ChunkLoader, ContextPlan, plan_context
from fastdenoise.pipeline.context.window import ContextWindow
from fastdenoise.pipeline.inversion import compute_total_halo, invert_block
from fastdenoise.pipeline.local_mean import MeanScale, select_mean_scale
from fastdenoise.pipeline.masks import fill_invalid_pixels, stabilise_planes
from fastdenoise.pipeline.reader import ChunkReader, compute_chunk_length
from fastdenoise.pipeline.tiling import Tile, process_tiles, split_into_batches, split_into_tiles
from fastdenoise.runtime.threads import limit_threads, parallel_map


def plan_channel_context(
    stack: PlaneStack, channel: ChannelModel, neighbours: int | str
) -> ContextPlan | None:
    """Return the context that a fitted channel uses on `stack`, or None if it uses no neighbours.

    Parameters
    ----------
    stack : PlaneStack
    channel : ChannelModel
    neighbours : int or "auto"
        The limit on the planes on each side.
    """
    if channel.denoiser is None or not channel.allows_neighbours or not (stack.primary_axis and neighbours):
        return None
    return plan_context(stack, channel.denoiser.get_halo(has_context=True), neighbours)


def iterate_results(
    series: PlaneSeries,
    plane_indices: range,
    channel: ChannelModel,
    neighbours: int | str,
    thread_count: int | None,
    read_executor: Executor | None = None,
) -> Iterator[np.ndarray]:
    """Yield the (H, W, S) results of some consecutive planes of a series. They do not depend on the range.

    Parameters
    ----------
    series : PlaneSeries
    plane_indices : range
        With step 1.
    channel : ChannelModel
    neighbours : int or "auto"
    thread_count : int or None
        None uses all available cores. The limit is not held while the caller has control.
    read_executor : Executor, optional
        A single thread for read-ahead.
    """
    stack, reader = series.stack, ChunkReader(series, read_executor)
    chunk_length, window = compute_chunk_length(stack.plane_shape), None
    raw_chunks: dict[int, np.ndarray] = {}  # those in the window that are still to be denoised
    if (plan := plan_channel_context(stack, channel, neighbours)) and channel.stabiliser:
        create_loader = functools.partial(_create_loader, series, channel.stabiliser, read_executor)
        load_near = functools.partial(_load_chunk, reader, channel.stabiliser, raw_chunks)
        window = ContextWindow(
            plan, (len(series), *stack.plane_shape), chunk_length, load_near, create_loader
        )
    mean_scale = select_mean_scale(channel.noise, len(series) if window else 1)
    for chunk_index in range(plane_indices.start // chunk_length, -(-plane_indices.stop // chunk_length)):
        with limit_threads(thread_count):
            context = window.load_context(chunk_index) if window else None
            planes = raw_chunks[chunk_index] if window else reader.read_chunk(chunk_index)
            for index in [index for index in raw_chunks if index <= chunk_index]:
                del raw_chunks[index]
            results = _denoise_chunk(planes, context, channel, stack.result_dtype, mean_scale)
        first = chunk_index * chunk_length
        yield from results[max(plane_indices.start - first, 0) : plane_indices.stop - first]


def _load_chunk(
    reader: ChunkReader,
    stabiliser: Stabiliser,
    raw_chunks: dict[int, np.ndarray] | None,
    index: int,
    out: Floats,
) -> None:
    planes = reader.read_chunk(index)
    if raw_chunks is not None:
        raw_chunks[index] = planes

    def stabilise_batch(batch: slice) -> None:
        out[batch] = stabilise_planes(planes[batch], stabiliser, BlockPosition(planes.shape[1:3]))

    parallel_map(stabilise_batch, split_into_batches(planes.shape))


def _create_loader(
    series: PlaneSeries, stabiliser: Stabiliser, read_executor: Executor | None, offset: int
) -> ChunkLoader | None:
    if (other := series.get_adjacent_series(offset)) is None:
        return None
    return functools.partial(_load_chunk, ChunkReader(other, read_executor), stabiliser, None)


def _denoise_chunk(
    planes: np.ndarray,
    context: PlaneContext | None,
    channel: ChannelModel,
    dtype: np.dtype,
    mean_scale: MeanScale | None,
) -> np.ndarray:
    """Return the result of (N, H, W, S) planes in the data's units, as `dtype`."""
    stabiliser, denoiser = channel.stabiliser, channel.denoiser
    if stabiliser is None or denoiser is None:
        return planes.astype(dtype)
    result, batch_pixel_count = np.empty(planes.shape, dtype), channel.backend.batch_pixel_count
    if context is None:
        _denoise_single_planes(planes, stabiliser, denoiser, batch_pixel_count, mean_scale, result)
    else:
        _denoise_with_context(planes, context, stabiliser, denoiser, batch_pixel_count, mean_scale, result)
    return result


def _denoise_single_planes(
    planes: np.ndarray,
    stabiliser: Stabiliser,
    denoiser: Denoiser,
    batch_pixel_count: int,
    mean_scale: MeanScale | None,
    result: np.ndarray,
) -> None:
    """Take each tile through every step, so that only `result` is ever whole in floating point."""

    def process_tile(tile: Tile) -> None:
        raw, position = planes[tile.padded], BlockPosition(planes.shape[1:3], *tile.origin)
        filled, invalid_mask = fill_invalid_pixels(stabilise_planes(raw, stabiliser, position))
        denoised = denoiser.denoise_block(Block(filled, tile.origin))
        restored = invert_block(denoised, raw, invalid_mask, stabiliser, position, result.dtype, mean_scale)
        result[tile.interior] = restored[tile.interior_in_padded]

    halo = compute_total_halo(denoiser.get_halo(has_context=False).pixels, mean_scale)
    process_tiles(process_tile, split_into_tiles(planes.shape, halo, batch_pixel_count))


def _denoise_with_context(
    planes: np.ndarray,
    context: PlaneContext,
    stabiliser: Stabiliser,
    denoiser: Denoiser,
    batch_pixel_count: int,
    mean_scale: MeanScale | None,
    result: np.ndarray,
) -> None:
    """Denoise in tiles, then invert whole planes: restoring their means would need too wide a halo."""
    denoised, position = np.empty(planes.shape, np.float32), BlockPosition(planes.shape[1:3])

    def denoise_tile(tile: Tile) -> None:
        batch, rows, columns = tile.padded
        filled, _ = fill_invalid_pixels(context.pool[context.centre_indices[batch], rows, columns])
        block = Block(filled, tile.origin, context.select_planes(batch))
        denoised[tile.interior] = denoiser.denoise_block(block)[tile.interior_in_padded]

    def invert_batch(batch: slice) -> None:
        is_invalid = np.isnan(context.pool[context.centre_indices[batch]])
        invalid_mask = is_invalid if is_invalid.any() else None
        result[batch] = invert_block(
            denoised[batch], planes[batch], invalid_mask, stabiliser, position, result.dtype, mean_scale
        )

    halo = denoiser.get_halo(has_context=True).pixels
    process_tiles(denoise_tile, split_into_tiles(planes.shape, halo, batch_pixel_count))
    parallel_map(invert_batch, split_into_batches(planes.shape))
