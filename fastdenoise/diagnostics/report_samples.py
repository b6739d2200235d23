"""Reading matching windows of an input and its result from disk, for the report."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from fastdenoise.batch.job import Job
from fastdenoise.batch.recording import Recording
from fastdenoise.io.axis_names import index_ome_planes
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.io.registry import open_dataset
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageSeries
from fastdenoise.io.source import SeriesSource
from fastdenoise.noise import BlockPosition, NoiseModel
from fastdenoise.pipeline.axes import PlaneSeries, PlaneStack
from fastdenoise.pipeline.planning import sample_noise
from fastdenoise.pipeline.validation import select_noise_model

_WINDOW_SIDE = 384  # small enough for each pixel to be visible
_MIN_PIXEL_COUNT = 1 << 16  # small planes are evaluated several at a time


class ChannelSample(NamedTuple):
    """The central window of one channel of one image."""

    title: str
    noisy: np.ndarray  # (N, H, W, S), of which the first plane is shown
    result: np.ndarray
    noise: NoiseModel
    position: BlockPosition  # of the window in its plane


def iterate_channel_samples(job: Job, options: ReadOptions, record: RunRecord) -> Iterator[ChannelSample]:
    """Yield a sample for each channel of each image of a finished job.

    Parameters
    ----------
    job : Job
        Its inputs and outputs are read.
    options : ReadOptions
        Those that the job ran with.
    record : RunRecord
        The record of its first output.
    """
    recording = Recording(job.inputs, options)
    images, open_output = recording.joined.images, functools.cache(open_dataset)
    series_indices = sorted(set(options.series_indices)) or range(len(images))

    def read_result(image_index: int, plane_index: int, window: tuple[slice, slice]) -> np.ndarray:
        output_index, dataset = 0, recording.joined
        if len(job.output_paths) > 1:
            output_index, plane_index = cast(
                tuple[int, int], recording.locate_plane(image_index, plane_index)
            )
            dataset = recording.datasets[output_index]
        output = open_output(job.output_paths[output_index])
        results = _group_results(output.images, dataset.images)[image_index]
        result, plane_indices = _locate_result_planes(results, dataset.images[image_index], plane_index)
        return _read_window(result, plane_indices, window)

    for image_index, (series, model_record) in enumerate(zip(images, record.model_records, strict=True)):
        source = SeriesSource(series)
        stack = PlaneStack(source, source.axes)
        height, width, sample_count = stack.plane_shape
        window = _get_central_slice(height), _get_central_slice(width)
        plane_count = math.ceil(_MIN_PIXEL_COUNT / (min(height, _WINDOW_SIDE) * min(width, _WINDOW_SIDE)))
        for channel_index, noise_fields in enumerate(model_record["noise"]):
            channel_series = list(stack.iterate_series(channel_index))
            middle_series, indices = _select_planes(source, channel_series, plane_count)
            noisy = np.concatenate(
                [middle_series.read_planes(range(index, index + 1), *window) for index in indices]
            )
            plane_indices = [
                source.get_plane_index(middle_series.get_source_index(index)) for index in indices
            ]
            result = np.stack(
                [read_result(image_index, index, window)[..., :sample_count] for index in plane_indices]
            )
            labels = [f"series {series_indices[image_index]}"] * (len(images) > 1) + _describe_plane(
                series, plane_indices[0]
            )
            labels += [f"the middle {noisy.shape[2]} × {noisy.shape[1]}"] * (
                max(height, width) > _WINDOW_SIDE
            )
            # A given noise level may be the very mistake that the report should show.
            noise = None
            if model_record["noise_given"]:
                noise = select_noise_model(*sample_noise(stack, channel_index).runs)
            if noise is None or noise.is_silent:
                noise = NoiseModel.from_dict(noise_fields)
            position = BlockPosition((height, width), window[0].start, window[1].start)
            yield ChannelSample(", ".join(labels), noisy, result, noise, position)


def _select_planes(
    source: SeriesSource, channel_series: list[PlaneSeries], count: int
) -> tuple[PlaneSeries, list[int]]:
    """Return the middle series that has acquired planes, and up to `count` of those from its middle on."""
    middle, missing_mask = len(channel_series) // 2, source.series.missing_mask
    for series in [*channel_series[middle:], *channel_series[:middle]]:
        indices = [
            index
            for index in range(len(series))
            if not missing_mask[source.get_plane_index(series.get_source_index(index))]
        ]
        if indices:
            return series, indices[len(indices) // 2 :][:count]
    return channel_series[0], [0]


def _get_central_slice(size: int) -> slice:
    return slice(max(size - _WINDOW_SIDE, 0) // 2, min((size + _WINDOW_SIDE) // 2, size))


def _describe_plane(series: ImageSeries, plane_index: int) -> list[str]:
    coordinates = zip(series.stack_axes, np.unravel_index(plane_index, series.stack_shape), strict=True)
    return [f"{'plane' if axis in 'IQ' else axis} {index + 1}" for axis, index in coordinates]


def _group_results(outputs: list[ImageSeries], originals: list[ImageSeries]) -> list[list[ImageSeries]]:
    """Return the series of `outputs` that hold each of `originals`. OME has one for each position."""
    groups, start = [], 0
    for original in originals:
        count = max(math.prod(original.shape) // math.prod(outputs[start].shape), 1)
        groups.append(outputs[start : start + count])
        start += count
    return groups


def _locate_result_planes(
    results: list[ImageSeries], original: ImageSeries, plane_index: int
) -> tuple[ImageSeries, list[int]]:
    """Return the result and the planes that hold a plane of `original`. Samples may have become channels."""
    original_indices, result_indices = (
        index_ome_planes(series.stack_axes, series.stack_shape, "TZC") for series in (original, results[0])
    )
    planes_per_input = len(results) * results[0].plane_count // original.plane_count
    if original_indices.shape[1:3] != result_indices.shape[1:3] and len(results) == 1:  # only relabelled
        return results[0], list(range(plane_index * planes_per_input, (plane_index + 1) * planes_per_input))
    rank = int(np.argmax(original_indices == plane_index)) * planes_per_input
    result_index, start = divmod(rank, result_indices.size)
    return results[result_index], result_indices.ravel()[start : start + planes_per_input].tolist()


def _read_window(output: ImageSeries, plane_indices: list[int], window: tuple[slice, slice]) -> np.ndarray:
    """Return the (H, W, S) window of the planes of `output` at `plane_indices`, as samples."""
    source = SeriesSource(output)
    stack, slices = PlaneStack(source, source.axes), {"Y": window[0], "X": window[1], "S": slice(None)}
    windows = []
    for index in plane_indices:
        stack_index = map(int, np.unravel_index(index, output.stack_shape))
        windows.append(
            stack.to_plane_order(source[(*stack_index, *(slices[axis] for axis in output.plane_axes))])
        )
    return np.concatenate(windows, axis=2)
