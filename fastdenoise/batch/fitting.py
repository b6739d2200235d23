"""Fitting one model to many files."""

import dataclasses
import math
import re
from pathlib import Path
from typing import cast

import numpy as np

from fastdenoise.api import fit
from fastdenoise.batch.job import Job, JobConfig, describe_error
from fastdenoise.batch.recording import Recording
from fastdenoise.exceptions import DataError
from fastdenoise.io.atomic import check_writable, translate_write_errors
from fastdenoise.io.guard import OutputGuard, check_replaceable
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.io.source import SeriesSource
from fastdenoise.model import Model
from fastdenoise.pipeline.sources import Index

_MAX_SAMPLED_JOBS = 64


def fit_and_save(jobs: list[Job], model_path: Path, config: JobConfig) -> Model:
    """Fit one model to the inputs of several jobs, and save it atomically.

    Parameters
    ----------
    jobs : list of Job
        Up to 64 of them, evenly spaced, are sampled. Their outputs are not used.
    model_path : Path
        The file to write.
    config : JobConfig
        The options of the fit.

    Raises
    ------
    DataError
        If an input is unreadable, which the message names, or `model_path` may not be written.
    """
    guard = OutputGuard(path for job in jobs for paths in job.inputs for path in paths)
    guard.claim_path(model_path, model_path)
    check_replaceable(model_path, config.overwrite)
    check_writable(model_path.parent)
    sources = _select_largest_group(_open_sources(jobs, config.read_options))
    source = sources[0] if len(sources) == 1 else _StackedSources(sources)
    model = fit(source, axes=source.axes, threads=config.thread_count, **config.fit_options)
    # These axes are the default of `apply`, whose input lacks the stacking axis.
    model.config = dataclasses.replace(model.config, axes=sources[0].axes)
    with translate_write_errors(model_path):
        model_path.parent.mkdir(parents=True, exist_ok=True)
        model.save(model_path)
    return model


class _StackedSources:
    """Unrelated series as the positions of one array source, cropped to their smallest shape."""

    def __init__(self, sources: list[SeriesSource]) -> None:
        self._sources = sources
        self.axes = next(axis for axis in "PRMABDE" if axis not in sources[0].axes) + sources[0].axes
        self.shape = (len(sources), *map(min, zip(*(source.shape for source in sources), strict=True)))
        self.dtype = np.result_type(*(source.dtype for source in sources))

    def __getitem__(self, index: Index) -> np.ndarray:
        source = self._sources[cast(int, index[0])]
        cropped_index = tuple(
            slice(*entry.indices(size)) if isinstance(entry, slice) else entry
            for entry, size in zip(index[1:], self.shape[1:], strict=True)
        )
        values = source[cropped_index].astype(self.dtype, copy=False)
        source.series.storage.release_resources()
        return values


def _open_sources(jobs: list[Job], options: ReadOptions) -> list[SeriesSource]:
    sources: list[SeriesSource] = []
    for index in np.unique(np.linspace(0, len(jobs) - 1, _MAX_SAMPLED_JOBS).round().astype(int)):
        job = jobs[index]
        try:
            for series in Recording(job.inputs, options).joined.images:
                sources.append(SeriesSource(series))
                _check_compatible(sources[0], sources[-1])
        except (DataError, OSError) as error:
            raise DataError(f"{job.input_path}: {describe_error(job.input_path, error)}") from error
    return sources


def _select_largest_group(sources: list[SeriesSource]) -> list[SeriesSource]:
    """Group sources by their axes, since only those can be stacked. Return the group with the most pixels."""
    groups: dict[str, list[SeriesSource]] = {}
    for source in sources:
        groups.setdefault(re.sub("[TZQ]", "I", source.axes), []).append(source)
    return max(groups.values(), key=lambda group: sum(math.prod(source.shape) for source in group))


def _check_compatible(first: SeriesSource, other: SeriesSource) -> None:
    def count_channels_and_samples(source: SeriesSource) -> list[int]:
        return [dict(zip(source.axes, source.shape, strict=True)).get(axis, 1) for axis in "CS"]

    if count_channels_and_samples(first) != count_channels_and_samples(other):
        raise DataError(
            f"its {other.axes} {other.shape} has other channels or samples than the first input's "
            f"{first.axes} {first.shape}, so one model cannot serve both"
        )
