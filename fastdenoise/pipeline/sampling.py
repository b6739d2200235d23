"""Bounded samples from across a stack, so that the cost of fitting does not grow with its size."""

import functools
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.methods.blocks import PlaneContext
from fastdenoise.noise import BlockPosition, Stabiliser
from fastdenoise.pipeline.axes import PlaneSeries, PlaneStack
from fastdenoise.pipeline.context.plan import ChunkLoader, ContextPlan
from fastdenoise.pipeline.context.window import ContextWindow
from fastdenoise.pipeline.masks import fill_invalid_pixels, stabilise_planes
from fastdenoise.pipeline.reader import compute_chunk_length

RUN_LENGTH = 4  # consecutive planes, whose differences show the noise
_MAX_RUN_PIXEL_COUNT, _MAX_RUN_COUNT = 1 << 22, 128  # over all runs
_MAX_FIT_PIXEL_COUNT = 1 << 20
_WINDOW_SIDE = 256
_MAX_EXCESS_INVALID_FRACTION = 0.3  # over that of the most complete window
_MAX_CLIP_VALUE_COUNT = 1 << 22  # over all clips
_CLIP_SIDE, _CLIP_LENGTH, _MAX_CLIP_LENGTH, _MAX_CLIP_RANGE_COUNT = 96, 40, 256, 3
_LOW_DISCREPANCY_STEP = np.array([0.5698403, 0.7548777])  # its multiples cover the unit square evenly

type Window = tuple[slice, slice]


class RunSample(NamedTuple):
    """(N, H, W, S) runs of planes in the data's units, and the position of each in its planes."""

    runs: list[np.ndarray]
    positions: list[BlockPosition]


def select_even_indices(total: int, count: int) -> list[int]:
    """Return the middle index of each of `count` equal parts of a sequence.

    Parameters
    ----------
    total : int
        The length of the sequence.
    count : int
        If it is over `total`, indices repeat.
    """
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]


def select_window(height: int, width: int, index: int, side: int = _WINDOW_SIDE) -> Window:
    """Return window `index` of a sequence that covers a plane evenly. Each has at most `side`² pixels.

    Parameters
    ----------
    height : int
        The plane's, in pixels.
    width : int
        The plane's, in pixels.
    index : int
        From 0.
    side : int
        In pixels.
    """
    row_count = min(height, max(side, side**2 // width))
    column_count = min(width, side**2 // row_count)
    free_range = (height - row_count + 1, width - column_count + 1)
    top, left = ((0.5 + index * _LOW_DISCREPANCY_STEP) % 1 * free_range).astype(int).tolist()
    return slice(top, top + row_count), slice(left, left + column_count)


def _select_ranges(
    stack: PlaneStack, channel_index: int, length: int, max_count: int
) -> list[tuple[PlaneSeries, range]]:
    """Return up to `max_count` ranges of `length` planes, evenly spread over a channel's series."""
    series = list(stack.iterate_series(channel_index))
    ranges_per_series, ranges = stack.series_length // length, []
    total = len(series) * ranges_per_series
    for index in select_even_indices(total, min(max_count, total)):
        start = index % ranges_per_series * (stack.series_length - length) // max(ranges_per_series - 1, 1)
        ranges.append((series[index // ranges_per_series], range(start, start + length)))
    return ranges


def sample_runs(
    stack: PlaneStack,
    channel_index: int,
    length: int = RUN_LENGTH,
    stride: int = 1,
    max_count: int = _MAX_RUN_COUNT,
) -> RunSample:
    """Return all of a small stack, or windows of a large one, as runs along the primary axis.

    Parameters
    ----------
    stack : PlaneStack
    channel_index : int
    length : int
        Planes in a run, if the series is long enough. Without a primary axis it is 1.
    stride : int
        The distance between a run's planes.
    max_count : int
    """
    height, width, _ = stack.plane_shape
    length = min(length, (stack.series_length - 1) // stride + 1) if stack.primary_axis else 1
    span = (length - 1) * stride + 1
    available_count = (
        stack.plane_count // stack.channel_count // stack.series_length * (stack.series_length // span)
    )
    uses_whole_planes = available_count * length * height * width <= _MAX_RUN_PIXEL_COUNT
    if not uses_whole_planes:
        max_count = min(max_count, _MAX_RUN_PIXEL_COUNT // (length * min(height * width, _WINDOW_SIDE**2)))
    sample = RunSample([], [])
    for index, (series, planes) in enumerate(_select_ranges(stack, channel_index, span, max_count)):
        window = (
            (slice(0, height), slice(0, width)) if uses_whole_planes else select_window(height, width, index)
        )
        sample.runs.append(series.read_planes(planes[::stride], *window))
        sample.positions.append(BlockPosition((height, width), window[0].start, window[1].start))
    return sample


def sample_fit_windows(sample: RunSample, stabiliser: Stabiliser) -> list[Floats]:
    """Return finite, stabilised (H, W, S) windows of the runs, except those that are mostly invalid.

    Parameters
    ----------
    sample : RunSample
    stabiliser : Stabiliser
    """
    windows = [(plane, position) for run, position in zip(*sample, strict=True) for plane in run]
    height, width = sample.runs[0].shape[1:3]
    if len(windows) * height * width > _MAX_FIT_PIXEL_COUNT:
        count = _MAX_FIT_PIXEL_COUNT // min(height * width, _WINDOW_SIDE**2)
        selected = [windows[index] for index in select_even_indices(len(windows), count)]
        crops = [select_window(height, width, index) for index in range(count)]
        windows = [
            (plane[rows, columns], position.shift(rows.start, columns.start))
            for (plane, position), (rows, columns) in zip(selected, crops, strict=True)
        ]
    filled = [
        fill_invalid_pixels(stabilise_planes(plane[None], stabiliser, position))
        for plane, position in windows
    ]
    invalid_fractions = [0 if mask is None else mask.mean() for _, mask in filled]
    limit = min(invalid_fractions) + _MAX_EXCESS_INVALID_FRACTION
    return [
        planes[0]
        for (planes, _), fraction in zip(filled, invalid_fractions, strict=True)
        if fraction <= limit
    ]


def _read_windows(series: PlaneSeries, planes: range, windows: list[Window]) -> list[np.ndarray]:
    """Return several windows of the same planes. Each plane is read once, since it may need decoding."""
    if isinstance(series.stack.source, np.ndarray):
        return [series.read_planes(planes, *window) for window in windows]
    step = compute_chunk_length(series.stack.plane_shape)
    chunks = (series.read_planes(planes[start : start + step]) for start in range(0, len(planes), step))
    parts = [[chunk[:, rows, columns].copy() for rows, columns in windows] for chunk in chunks]
    return [np.concatenate(window_parts) for window_parts in zip(*parts, strict=True)]


def _load_clip(
    clip: np.ndarray, stabiliser: Stabiliser, position: BlockPosition, _: int, out: Floats
) -> None:
    out[...] = stabilise_planes(clip, stabiliser, position)


def sample_clips(
    stack: PlaneStack, channel_index: int, stabiliser: Stabiliser, plan: ContextPlan
) -> list[PlaneContext]:
    """Return the contexts of windows of consecutive planes: all of a small stack, or parts of a large one.

    Parameters
    ----------
    stack : PlaneStack
    channel_index : int
    stabiliser : Stabiliser
    plan : ContextPlan
        The one that `stack` will be denoised with.
    """
    height, width, sample_count = stack.plane_shape
    offsets = (0, -1, 1) if plan.uses_secondary else (0,)
    pixel_budget = _MAX_CLIP_VALUE_COUNT // (sample_count * len(offsets))
    if stack.series_length * height * width <= pixel_budget:
        length, side = stack.series_length, max(height, width)
    else:  # small planes afford long clips, which include the long means
        side = _CLIP_SIDE
        affordable_length = pixel_budget // (_MAX_CLIP_RANGE_COUNT * height * width)
        length = min(stack.series_length, max(_CLIP_LENGTH, min(affordable_length, _MAX_CLIP_LENGTH)))
    window_pixel_count = min(height * width, side**2)
    clip_count = max(1, pixel_budget // (length * window_pixel_count))
    max_windows_per_range = height * width // window_pixel_count
    range_count = min(max(min(clip_count, _MAX_CLIP_RANGE_COUNT), clip_count // max_windows_per_range), 32)
    ranges = _select_ranges(stack, channel_index, length, range_count)
    window_count = min(clip_count // len(ranges), max_windows_per_range)
    clips: list[PlaneContext] = []
    for series, planes in ranges:
        windows = [select_window(height, width, len(clips) + index, side) for index in range(window_count)]
        adjacent = {offset: series.get_adjacent_series(offset) for offset in offsets}
        crops = {offset: _read_windows(each, planes, windows) for offset, each in adjacent.items() if each}
        for index, (rows, columns) in enumerate(windows):
            position = BlockPosition((height, width), rows.start, columns.start)
            loaders: dict[int, ChunkLoader] = {
                offset: functools.partial(_load_clip, each[index], stabiliser, position)
                for offset, each in crops.items()
            }
            window = ContextWindow(plan, crops[0][index].shape, length, loaders[0], loaders.get)
            clips.append(window.load_context(0))
    return clips
