"""Rearranging planes: relabelling and splitting axes, and joining datasets into one recording."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.storage import ArrayStorage


def parse_axes(text: str) -> dict[str, int | None]:
    """Parse the value of `--axes`.

    Parameters
    ----------
    text : str
        Letters with optional sizes, such as "TYX" or "T,Z=5,C=2,Y,X".

    Returns
    -------
    dict
        The size of each axis, or None where it is omitted, in order.
    """
    normalised = text.upper().replace(" ", "")
    entries = re.findall(r"([A-Z])(?:=(\d+))?", normalised)
    sizes = {axis: int(size) if size else None for axis, size in entries}
    if (
        not re.fullmatch(r"([A-Z](=[1-9]\d*)?,?)+", normalised)
        or not re.fullmatch(r"[^YXS]*(YXS?|SYX)", "".join(sizes))
        or len(sizes) < len(entries)
    ):
        raise SettingError(
            f"axes {text!r} must be distinct letters that end in YX, YXS or SYX, as in TYX or T,Z=5,C=2,Y,X"
        )
    return sizes


def apply_axes(dataset: ImageDataset, axes: str | None) -> ImageDataset:
    """Relabel or split the axes of each image of a dataset.

    Parameters
    ----------
    dataset : ImageDataset
        It is not modified.
    axes : str, optional
        As for `parse_axes`. None keeps the file's axes.
    """
    if axes is None:
        return dataset
    relabelled = (
        series if series.copy_reason else _relabel_series(series, axes) for series in dataset.series
    )
    return replace(dataset, series=tuple(relabelled))


def _relabel_series(series: ImageSeries, text: str) -> ImageSeries:
    requested = parse_axes(text)
    mismatch_error = DataError(f"the axes {text} do not fit its {series.axes} of shape {series.shape}")
    plane_axes, plane_shape, stored_sizes = series.plane_axes, series.plane_shape, series.stack_shape
    if "S" in requested and not ("S" in plane_axes and "".join(requested).endswith(plane_axes)):
        raise mismatch_error
    stack = {axis: size for axis, size in requested.items() if axis not in "YXS"}
    parent = series
    has_extra_axis = "S" not in requested and len(stack) > len(stored_sizes)
    if plane_axes == "SYX" and has_extra_axis and not series.is_rearranged:
        # A short stack that was saved as planar colour.
        plane_axes, plane_shape, stored_sizes = "YX", plane_shape[1:], (*stored_sizes, plane_shape[0])
        parent = replace(series, axes=series.stack_axes + "QYX", valid_mask=None)
    if any(
        requested.get(axis) not in (None, size) for axis, size in zip(plane_axes, plane_shape, strict=True)
    ):
        raise mismatch_error
    sizes = [size or 0 for size in stack.values()]
    if len(sizes) == len(stored_sizes) and all(
        size in (0, stored_size) for size, stored_size in zip(sizes, stored_sizes, strict=True)
    ):
        sizes = list(stored_sizes)
    plane_map, parents = _build_plane_map(0, parent).reshape(-1, 2), [parent]
    if series.storage.is_stream and any(stack.values()) | (len(sizes) != len(stored_sizes)):
        plane_map = plane_map[~series.missing_mask]  # the user's sizes describe the stored pages
    if sizes[:1] and stack[next(iter(stack))] is None and 0 not in sizes[1:] and _may_end_early(series):
        sizes[0], stride = 0, math.prod(sizes[1:])
        if not series.storage.is_stream or stride == math.prod(stored_sizes[1:]):
            plane_map = _pad_plane_map(plane_map, parents, -len(plane_map) % stride)
    if sizes.count(0) == 1:
        sizes[sizes.index(0)] = len(plane_map) // math.prod(size or 1 for size in sizes)
    if math.prod(sizes) != len(plane_map):
        raise mismatch_error
    axes, shape = "".join(stack) + plane_axes, (*sizes, *plane_shape)
    if (axes, shape) == (series.axes, series.shape) and not series.missing_mask.any():
        return series
    relabelled = replace(parent, axes=axes, shape=shape, parents=tuple(parents), plane_map=plane_map)
    return relabelled if tuple(sizes) == stored_sizes else _rescale_interval(relabelled, series)


def _may_end_early(series: ImageSeries) -> bool:
    """Return True if a header, or a short last file, suggests that the last time point is incomplete."""
    if series.storage.is_stream:
        return bool(series.missing_mask.any())
    counts = [parent.plane_count for parent in series.parents]
    return len(counts) > 1 and counts[-1] < counts[0]


def _pad_plane_map(plane_map: np.ndarray, parents: list[ImageSeries], count: int) -> np.ndarray:
    """Append `count` missing planes to an (N, 2) map, and the series that stands for them to `parents`."""
    if not count:
        return plane_map
    axes, shape = parents[0].plane_axes, parents[0].plane_shape
    storage = ArrayStorage(np.broadcast_to(np.zeros((), parents[0].dtype), shape), axes)
    storage.missing_planes = frozenset([0])
    parents.append(ImageSeries("", axes, shape, storage))
    return np.concatenate([plane_map, np.tile([len(parents) - 1, 0], (count, 1))])


def _rescale_interval(relabelled: ImageSeries, original: ImageSeries) -> ImageSeries:
    """Scale the frame interval by the change in the number of planes for each time point."""
    interval = original.metadata.frame_interval
    # The interval in a file with a single time point already describes the whole recording.
    has_time_axis = original.storage.is_stream or "T" in original.locate_plane(0)[0].axes
    if not (interval and has_time_axis and "T" in original.axes and "T" in relabelled.axes):
        return relabelled
    new_stride, old_stride = (
        math.prod(series.stack_shape[series.axes.index("T") + 1 :]) for series in (relabelled, original)
    )
    metadata = replace(original.metadata, frame_interval=interval * new_stride / old_stride)
    return replace(relabelled, metadata=metadata)


def _build_plane_map(parent_index: int, parent: ImageSeries) -> np.ndarray:
    """Return (parent index, plane index) for each plane, with the shape (*stack_shape, 2)."""
    plane_indices = np.arange(parent.plane_count).reshape(parent.stack_shape)
    return np.stack([np.full_like(plane_indices, parent_index), plane_indices], axis=-1)


def join_datasets(datasets: Sequence[ImageDataset]) -> ImageDataset:
    """Concatenate datasets in time. One without a time axis or an unnamed axis is one time point.

    Particle stacks are concatenated along their particle axis.

    Parameters
    ----------
    datasets : sequence of ImageDataset
        In order. The result has the metadata of the first.

    Raises
    ------
    DataError
        If they differ in the number of images, the dtype, or the size of another axis.
    """
    first = datasets[0]
    if len(datasets) == 1:
        return first
    names = [dataset.paths[0].name for dataset in datasets]
    for dataset, name in zip(datasets, names, strict=True):
        if len(dataset.images) != len(first.images):
            raise DataError(
                f"{name} has {len(dataset.images)} images, but its sequence starts with {len(first.images)}"
            )
    groups = zip(*(dataset.images for dataset in datasets), strict=True)
    has_particles = first.paths[0].suffix.lower() == ".mrcs"
    joined = iter([_join_series(parents, names, has_particles) for parents in groups])
    return replace(
        first,
        paths=tuple(path for dataset in datasets for path in dataset.paths),
        series=tuple(series if series.copy_reason else next(joined) for series in first.series),
        dropped=(*first.dropped, "the headers of the files after the first"),
    )


def _join_series(parents: tuple[ImageSeries, ...], names: list[str], has_particles: bool) -> ImageSeries:
    first, template = parents[0], max(parents, key=lambda parent: len(parent.axes))
    # ImageJ labels the planes of any stack as slices. True volumes would all have one depth.
    depths = [parent.plane_count for parent in parents]
    is_stopped_volume = first.metadata.z_step and len(set(depths[:-1])) == 1 and depths[-1] < depths[0]
    has_uneven_depth = template.stack_axes == "Z" and len(set(depths)) > 1 and not is_stopped_volume
    candidate_axes = "Z" if has_uneven_depth else "TIQ"
    if has_particles and template.stack_axes in ("", "P"):
        candidate_axes = "P"  # particles with the same index in two files are unrelated
    default_axis = "P" if candidate_axes == "P" else "T"
    join_axis = next((axis for axis in candidate_axes if axis in template.stack_axes), default_axis)
    axes = template.axes if join_axis in template.axes else join_axis + template.axes
    join_index = axes.index(join_axis)

    def get_signature(series: ImageSeries) -> tuple[object, ...]:
        sizes = list(zip(series.axes, series.shape, strict=True))
        index = next((index for index, axis in enumerate(series.axes) if axis in candidate_axes), len(sizes))
        return series.dtype, *sizes[:index], *sizes[index + 1 :]

    plane_maps, all_parents = [], list(parents)
    for parent_index, (parent, name) in enumerate(zip(parents, names, strict=True)):
        plane_map = _build_plane_map(parent_index, parent)
        if get_signature(parent) != get_signature(first):
            if parent_index == len(parents) - 1 and join_axis not in first.axes and _is_prefix(parent, first):
                count = first.plane_count - parent.plane_count
                plane_map = _pad_plane_map(plane_map.reshape(-1, 2), all_parents, count)
                plane_maps.append(np.expand_dims(plane_map.reshape(*first.stack_shape, 2), join_index))
                continue
            raise DataError(
                f"{name} is {parent.axes} {parent.shape} {parent.dtype}, so it cannot continue "
                f"{first.axes} {first.shape} {first.dtype} in one sequence"
            )
        plane_maps.append(
            plane_map if len(parent.axes) == len(axes) else np.expand_dims(plane_map, join_index)
        )
    plane_map = np.concatenate(plane_maps, axis=join_index)
    if first.storage.is_stream and join_index == 0:
        plane_map = _merge_split_time_points(plane_map, all_parents)
    return replace(
        first,
        axes=axes,
        shape=(*plane_map.shape[:-1], *template.plane_shape),
        metadata=replace(first.metadata, timestamps=()),
        parents=tuple(all_parents),
        plane_map=plane_map.reshape(-1, 2),
    )


def _is_prefix(short: ImageSeries, full: ImageSeries) -> bool:
    """Return True if `short` is `full` with a smaller first axis, as when an acquisition is stopped."""
    return (
        bool(full.stack_axes)
        and (short.dtype, short.plane_shape) == (full.dtype, full.plane_shape)
        and short.plane_count < full.plane_count
        and short.axes in (full.axes, full.axes[1:])
        and short.shape[1 - len(full.axes) :] == full.shape[1:]
    )


def _merge_split_time_points(plane_map: np.ndarray, parents: list[ImageSeries]) -> np.ndarray:
    """Merge each time point that one file starts and the next completes. `plane_map` has time first."""
    merged: list[np.ndarray] = []
    previous_mask = np.zeros(1, bool)
    for entries in plane_map.reshape(len(plane_map), -1, 2):
        mask = np.array([parents[parent].missing_mask[index] for parent, index in entries.tolist()])
        if mask[0] and previous_mask[-1] and (mask | previous_mask).all():
            merged[-1], previous_mask = np.where(mask[:, None], merged[-1], entries), mask & previous_mask
        else:
            merged.append(entries)
            previous_mask = mask
    return np.reshape(merged, (-1, *plane_map.shape[1:]))
