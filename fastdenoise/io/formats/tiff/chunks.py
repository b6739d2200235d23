"""Recordings that a program wrote in chunks, each of which tifffile reads as a series."""

import json

from tifffile import TiffPageSeries

from fastdenoise.io.formats.tiff.dataset import CHUNKED_FORMAT

_MIN_UNNAMED_CHUNK_COUNT = 3  # two stacks without a time axis are as likely to be two channels


def join_appended_chunks(all_series: list[TiffPageSeries]) -> list[TiffPageSeries]:
    """Return `all_series` as one series if they differ only in the length of their first axis."""
    first = all_series[0]
    min_count = 2 if first.axes[0] == "T" else _MIN_UNNAMED_CHUNK_COUNT
    if len(all_series) < min_count or first.axes[0] not in "TIQ" or first.ndim <= first.keyframe.ndim:
        return all_series
    if any(series.kind != "shaped" or series.is_truncated for series in all_series):
        return all_series
    if len({_get_signature(series) for series in all_series}) > 1:
        return all_series
    shape = (sum(series.shape[0] for series in all_series), *first.shape[1:])
    pages = [page for series in all_series for page in series]
    return [TiffPageSeries(pages, shape, first.dtype, first.axes, name=first.name, kind=CHUNKED_FORMAT)]


def _get_signature(series: TiffPageSeries) -> tuple[object, ...]:
    description = series.keyframe.shaped_description or ""
    fields = json.loads(description) if description.startswith("{") else {}
    return series.keyframe.hash, series.axes, series.shape[1:], json.dumps(fields | {"shape": None})
