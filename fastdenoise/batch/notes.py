"""The remarks about a result that follow its line in the log."""

from collections.abc import Sequence

import numpy as np

from fastdenoise.batch.job import Job, JobConfig
from fastdenoise.io.source import SeriesSource
from fastdenoise.io.writer import OutputSummary
from fastdenoise.model import Model


def describe_sequence(job: Job, source: SeriesSource) -> list[str]:
    """Return a note with the axes of `source`, if `job` joins several datasets."""
    sizes = ", ".join(f"{axis} {size}" for axis, size in zip(source.axes, source.shape, strict=True))
    return [f"a sequence of {len(job.inputs)} files, as {sizes}"] if len(job.inputs) > 1 else []


def describe_noiseless_channels(models: Sequence[Model], series_indices: Sequence[int]) -> list[str]:
    """Return a note on the channels without noise. `series_indices` is empty if all series were read."""
    labels = [
        " ".join(
            [f"series {series_index}"] * (len(models) > 1)
            + [f"channel {channel_number}"] * (len(model.noises) > 1)
        )
        for series_index, model in zip(
            sorted(set(series_indices)) or range(len(models)), models, strict=False
        )
        for channel_number, noise in enumerate(model.noises, 1)
        if noise.is_silent
    ]
    if len(labels) == sum(len(model.noises) for model in models):
        return ["no noise was found, so the pixels are unchanged (--noise gives its level)"]
    return [f"no noise was found in {', '.join(labels)}, so those pixels are unchanged"] if labels else []


def describe_dtype_change(
    config: JobConfig, sources: Sequence[SeriesSource], dtypes: Sequence[np.dtype]
) -> list[str]:
    """Return a note if `config.dtype` is "auto" and any of `dtypes` differs from that of its source."""
    for source, dtype in zip(sources, dtypes, strict=True):
        if config.dtype == "auto" and dtype != source.series.dtype:
            return [
                f"written as float32, since rounding to {source.series.dtype} would undo much of the gain"
            ]
    return []


def describe_unprocessed_content(
    sources: Sequence[SeriesSource], summaries: Sequence[OutputSummary]
) -> list[str]:
    """Return notes on what is copied from `sources`, and on what `summaries` keep as text or drop."""
    excluded = [item for source in sources for item in source.describe_excluded_content()]
    sections = {
        "not denoised": [*excluded, *summaries[0].copied],
        "kept as text only": [item for summary in summaries for item in summary.kept_as_text],
        "dropped": [item for summary in summaries for item in summary.dropped],
    }
    return [f"{heading}: {', '.join(dict.fromkeys(items))}" for heading, items in sections.items() if items]
