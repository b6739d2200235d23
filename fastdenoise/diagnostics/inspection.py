"""What a dataset holds, and what denoising would do with it. Only a bounded sample is read."""

import dataclasses
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from fastdenoise.batch.job import Job, JobConfig, describe_error
from fastdenoise.batch.output_dtype import select_output_dtype
from fastdenoise.batch.outputs import adapt_output_dtype
from fastdenoise.batch.planning import JobPlan
from fastdenoise.batch.recording import Recording
from fastdenoise.config import create_config
from fastdenoise.io.registry import get_writer
from fastdenoise.io.source import SeriesSource
from fastdenoise.pipeline.planning import plan_channel, plan_stack
from fastdenoise.runtime.threads import limit_threads

# The keys of these classes are those of `inspect --json`.


class CalibrationEntry(TypedDict):
    pixel_width_um: float | None
    pixel_height_um: float | None
    z_step_um: float | None
    interval_s: float | None
    channel_names: tuple[str, ...] | None


class ImageEntry(TypedDict):
    name: str
    axes: str
    shape: tuple[int, ...]
    dtype: str
    calibration: CalibrationEntry
    noise: list[dict[str, object]]
    method: str
    neighbours_axis: str | None
    not_denoised: list[str]
    result_dtype: str


class ResultEntry(TypedDict):
    format: str
    bytes: int
    compressed: bool
    copied: tuple[str, ...]
    dropped: tuple[str, ...]


class DatasetEntry(TypedDict, total=False):
    """It has `file`, and either `error` or all the other keys."""

    file: str
    files: list[str]
    format: str
    images: list[ImageEntry]
    result: ResultEntry
    error: str


def inspect_plan(plan: JobPlan, config: JobConfig) -> Iterator[DatasetEntry]:
    """Describe each input of a plan, and what running it would do.

    Parameters
    ----------
    plan : JobPlan
        From `plan_jobs`. Nothing is written.
    config : JobConfig
        The settings that `denoise` would get.

    Yields
    ------
    dict
        JSON values for each failure of the plan, and then for each job.
    """
    for failure in plan.failures:
        yield {"file": str(failure.input_path), "error": failure.error or ""}
    for job in plan.jobs:
        try:
            yield _inspect_job(job, config)
        except Exception as error:
            yield {"file": str(job.input_path), "error": describe_error(job.input_path, error)}


def _inspect_job(job: Job, config: JobConfig) -> DatasetEntry:
    dataset, output_path = Recording(job.inputs, config.read_options).joined, job.output_paths[0]
    with limit_threads(config.thread_count):
        images = [_inspect_image(SeriesSource(series), config, job) for series in dataset.images]
    dtypes = [np.dtype(image["result_dtype"]) for image in images]
    summary = get_writer(output_path)(output_path, dataset, dtypes, None).summarise_output()
    return {
        "file": str(job.input_path),
        "files": [str(path) for path in dataset.paths],
        "format": dataset.format_name,
        "images": images,
        "result": {
            "format": summary.format_name,
            "bytes": summary.byte_count,
            "compressed": summary.is_compressed,
            "copied": summary.copied,
            "dropped": summary.dropped,
        },
    }


def _inspect_image(source: SeriesSource, config: JobConfig, job: Job) -> ImageEntry:
    series, metadata = source.series, source.series.metadata
    options = create_config(axes=source.axes, **config.fit_options)
    stack, blind_options = plan_stack(source, options), dataclasses.replace(options, noise=None, strength=1.0)
    measured_models, assumed_models, uses_neighbours = [], [], False
    for index in range(stack.channel_count):
        plan = plan_channel(stack, index, options)
        measured_models.append(
            (plan if options == blind_options else plan_channel(stack, index, blind_options)).noise
        )
        assumed_models.append(plan.noise)
        uses_neighbours |= plan.context is not None
    dtype = select_output_dtype(config.dtype, source, assumed_models, uses_neighbours)
    dtype = adapt_output_dtype(job.output_paths, dtype, series, config.dtype)
    series.storage.release_resources()
    return {
        "name": series.name,
        "axes": series.axes,
        "shape": series.shape,
        "dtype": series.dtype.name,
        "calibration": {
            "pixel_width_um": metadata.pixel_width or None,
            "pixel_height_um": metadata.pixel_height or None,
            "z_step_um": metadata.z_step,
            "interval_s": metadata.frame_interval,
            "channel_names": metadata.channel_names or None,
        },
        "noise": [{"summary": str(noise), **noise.to_dict()} for noise in measured_models],
        "method": options.method.name,
        "neighbours_axis": stack.primary_axis if uses_neighbours else None,
        "not_denoised": source.describe_excluded_content(),
        "result_dtype": dtype.name,
    }
