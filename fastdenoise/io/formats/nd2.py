"""Nikon ND2, through the nd2 package. Each stage position is a series."""

import contextlib
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.extras import import_extra
from fastdenoise.io import limits
from fastdenoise.io.axis_names import assign_letters
from fastdenoise.io.lazy_storage import DecodedStorage, SharedFile
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.reader import ImageReader, translate_read_errors
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import compute_median_interval, convert_quantity

if TYPE_CHECKING:
    from nd2 import ND2File


class Nd2ImageReader(ImageReader):
    """Reads ND2. See `ImageReader`."""

    suffixes = (".nd2",)

    def open_dataset(self, path: Path) -> ImageDataset:
        nd2 = import_extra("nd2", "nd2")
        with translate_read_errors(), nd2.ND2File(path) as nd2_file:
            loop_sizes = {dim: size for dim, size in nd2_file.sizes.items() if dim not in "CYXS"}
            limits.check_limit(math.prod(loop_sizes.values()), limits.MAX_PLANE_COUNT, "planes")
            frame_indices = np.arange(math.prod(loop_sizes.values())).reshape(tuple(loop_sizes.values()))
            dims = list(loop_sizes)
            positions = np.moveaxis(frame_indices, dims.index("P"), 0) if "P" in dims else frame_indices[None]
            names = [
                point.name
                for loop in nd2_file.experiment
                if loop.type == "XYPosLoop"
                for point in loop.parameters.points
            ]
            file: SharedFile[ND2File] = SharedFile(lambda: contextlib.nullcontext(nd2_file))
            series = tuple(
                _build_position(file, nd2_file, (names[index] if index < len(names) else None) or "", frames)
                for index, frames in enumerate(positions)
                if frames.flat[0] < nd2_file.attributes.sequenceCount
            )
        dropped = ["ND2's other metadata"]
        dropped += [f"{len(positions) - len(series)} positions that were never acquired"] * (
            len(series) < len(positions)
        )
        return ImageDataset((path,), "nd2", series, dropped=tuple(dropped))


def _build_position(
    file: "SharedFile[ND2File]", nd2_file: "ND2File", name: str, frames: np.ndarray
) -> ImageSeries:
    """Build the series whose frames, each of which holds all channels, have the indices `frames`."""
    frames, all_sizes = np.asarray(frames), nd2_file.sizes
    sizes = {dim: size for dim, size in all_sizes.items() if dim not in "PCYXS"}
    sizes |= {dim: all_sizes.get(dim, 1) for dim in "CYXS" if dim in all_sizes or dim in "YX"}
    shape, channel_count = tuple(sizes.values()), sizes.get("C", 1)

    def decode_plane(nd2_file: "ND2File", index: tuple[int, ...]) -> np.ndarray:
        with nd2_file:  # a frame is a view of a memory map, whose pages stay resident until it is closed
            frame = nd2_file.read_frame(frames[index[: frames.ndim]]).reshape(shape[frames.ndim :])
            plane = np.array(frame[index[frames.ndim :]])
            del frame
        return plane

    storage = DecodedStorage(file, decode_plane, assign_letters(sizes), shape, nd2_file.dtype)
    acquired_mask = frames < nd2_file.attributes.sequenceCount
    storage.missing_planes = frozenset(np.flatnonzero(~np.repeat(acquired_mask, channel_count)).tolist())
    first_frames = frames[
        tuple(slice(None) if dim == "T" else 0 for dim in list(sizes)[: frames.ndim])
    ].ravel()
    first_frames = first_frames[first_frames < nd2_file.attributes.sequenceCount]
    return ImageSeries(name, storage.axes, shape, storage, _read_metadata(nd2_file, first_frames.tolist()))


def _read_metadata(nd2_file: "ND2File", first_frames: list[int]) -> ImageMetadata:
    """Read the metadata of one position. `first_frames` has the first frame of each time point."""
    channels = [] if nd2_file.is_legacy else nd2_file.metadata.channels or []
    is_calibrated = channels[0].volume.axesCalibrated if channels else (True, True, False)
    width, height, z_step = (
        convert_quantity(step) if is_valid else None
        for step, is_valid in zip(nd2_file.voxel_size(), is_calibrated, strict=True)
    )
    if not channels:
        return ImageMetadata(width, height, z_step)
    frames = [
        record.channels[0]
        for record in map(nd2_file.frame_metadata, first_frames)
        if not isinstance(record, dict)
    ]
    timestamps = np.array([frame.time.relativeTimeMs for frame in frames]) / 1000
    stage = frames[0].position.stagePositionUm
    return ImageMetadata(
        pixel_width=width,
        pixel_height=height,
        z_step=z_step,
        frame_interval=compute_median_interval(timestamps),
        channel_names=tuple(entry.channel.name for entry in channels),
        channel_colours=tuple(
            (entry.channel.color.r, entry.channel.color.g, entry.channel.color.b) for entry in channels
        ),
        timestamps=tuple((timestamps - timestamps[0]).tolist()) if len(timestamps) > 1 else (),
        stage_positions=((stage.x, stage.y, stage.z),),
    )
