"""Writing OME-Zarr 0.5, with a pyramid. Several images form a bioformats2raw collection."""

import contextlib
import json
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.extras import import_extra
from fastdenoise.io import atomic
from fastdenoise.io.axis_names import index_ome_planes, name_ome_axes
from fastdenoise.io.description import MARKER_KEY, describe_metadata
from fastdenoise.io.guard import read_regular_file
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.writer import ImageWriter, OutputSummary

if TYPE_CHECKING:
    import zarr

_Attributes = dict[str, Any]  # JSON
_RunKey = tuple[int, int, tuple[tuple[str, int], ...]]  # the image, its position and the other coordinates

_VERSION = {"version": "0.5"}
_CHUNK_SIDE = 1024
_MIN_CHUNK_PIXELS = 2**20  # a file for each small plane would cost more than denoising it
_MAX_PENDING_RUNS = 16
_MAX_TOP_LEVEL_SIDE = 256
_CHUNK_BYTES_KEY = "fastdenoise_chunk_bytes"  # a missing chunk reads as zeros, so only the total reveals it
# What a result holds in its top two levels, and the files that Finder and Explorer leave in any directory.
_EXPECTED_MEMBER = re.compile(r"\d+|c|OME|zarr\.json|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")
_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_RGB = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
_WHITE = (255, 255, 255)


def _read_attributes(path: Path) -> _Attributes:
    with contextlib.suppress(OSError, DataError, ValueError, LookupError, TypeError):
        return dict(json.loads(read_regular_file(path / "zarr.json"))["attributes"])
    return {}


def _count_chunk_bytes(path: Path) -> int:
    """Return the size of the chunks of the images in the store `path`, without any labels added since."""
    directories = (entry for pattern in ("[0-9]*/c", "[0-9]*/[0-9]*/c") for entry in path.glob(pattern))
    chunks = (chunk for directory in directories for chunk in atomic.list_files(directory))
    return sum(chunk.stat().st_size for chunk in chunks if chunk.name.isdigit())


def is_damaged_result(path: Path) -> bool:
    """Return True if the store `path` is a result whose chunks are smaller than when it was written."""
    expected_bytes = _read_attributes(path).get(_CHUNK_BYTES_KEY)
    return isinstance(expected_bytes, int) and _count_chunk_bytes(path) < expected_bytes


@dataclass
class _ImageLayout:
    """How a series is stored: as one OME image for each position, with samples as channels."""

    series: ImageSeries
    first_number: int  # of its first OME image in the store

    def __post_init__(self) -> None:
        series = self.series
        indices = index_ome_planes(series.stack_axes, series.stack_shape, "TCZ")
        self.position_count, time_count, channel_count, slice_count = indices.shape
        self.coordinates = np.transpose(np.unravel_index(np.argsort(indices, axis=None), indices.shape))
        sizes = {"T": time_count, "C": channel_count * series.get_size("S"), "Z": slice_count}
        present_axes = name_ome_axes(series.stack_axes) + "C" * ("S" in series.axes)
        self.stack_sizes = {axis: size for axis, size in sizes.items() if axis in present_axes}
        # A chunk holds a run of planes along the axis in whose order they are denoised.
        self.run_axis = "T" if time_count > 1 else "Z"
        pixel_count = series.get_size("Y") * series.get_size("X")
        self.run_length = min(max(_MIN_CHUNK_PIXELS // pixel_count, 1), sizes[self.run_axis])
        self.level_shapes = [(series.get_size("Y"), series.get_size("X"))]
        while max(shape := self.level_shapes[-1]) > _MAX_TOP_LEVEL_SIDE and min(shape) > 1:
            self.level_shapes.append((shape[0] // 2, shape[1] // 2))


class ZarrImageWriter(ImageWriter):
    """Writes OME-Zarr. The root gets its OME attributes last, so that a partial store is no image."""

    suffixes, is_directory_store = (".ome.zarr", ".zarr"), True

    @classmethod
    def check_dataset(cls, dataset: ImageDataset) -> None:
        import_extra("zarr", "zarr")

    @classmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        stored = _read_attributes(path).get(RECORD_NAME)
        return RunRecord.from_dict(stored) if isinstance(stored, dict) else None

    @classmethod
    def read_marker(cls, path: Path) -> str | None:
        return None if is_damaged_result(path) else _read_attributes(path).get(MARKER_KEY)

    @classmethod
    def has_added_members(cls, path: Path) -> bool:
        members = (*path.glob("*"), *path.glob("*/*"))
        return not all(_EXPECTED_MEMBER.fullmatch(member.name) for member in members)

    @cached_property
    def _layouts(self) -> list[_ImageLayout]:
        layouts, image_count = [], 0
        for series in self.images:
            layouts.append(_ImageLayout(series, image_count))
            image_count += layouts[-1].position_count
        return layouts

    @cached_property
    def _image_count(self) -> int:
        return sum(layout.position_count for layout in self._layouts)

    @cached_property
    def _open_arrays(self) -> dict[str, "zarr.Array[Any]"]:
        return {}

    @cached_property
    def _runs(self) -> dict[_RunKey, tuple[int, list[np.ndarray]]]:
        """The planes that wait for the rest of their chunk, and the index of the first."""
        return {}

    def summarise_output(self) -> OutputSummary:
        byte_count = sum(
            math.prod(layout.stack_sizes.values()) * layout.position_count * math.prod(shape) * dtype.itemsize
            for layout, dtype in zip(self._layouts, self.dtypes, strict=True)
            for shape in layout.level_shapes
        )
        dropped = [
            text
            for series in self.images
            for key, text in describe_metadata(series).items()
            if key in ("timestamps", "labels")
        ]
        if not all(map(_holds_positions, self._layouts)):
            dropped.append("the stage positions along axes that are absent or uncalibrated")
        return replace(self._summarise("ome-zarr", byte_count, dropped=dropped), is_compressed=True)

    def discard(self) -> None:
        self._runs.clear()
        super().discard()

    def close_files(self) -> None:
        for key in list(self._runs):
            self._write_run(key)
        self._open_arrays.clear()

    def _get_group_path(self, image_number: int) -> str:
        return str(image_number) if self._image_count > 1 else ""

    def _create_work_file(self) -> None:
        import zarr
        from zarr.codecs import BloscCodec

        self._work_path.mkdir(0o700 if self.path.exists() else 0o777)
        self._take_ownership(self._work_path)
        root = zarr.create_group(self._work_path, zarr_format=3, attributes={MARKER_KEY: self._token})
        for layout, dtype in zip(self._layouts, self.dtypes, strict=True):
            for position in range(layout.position_count):
                group_path = self._get_group_path(layout.first_number + position)
                group = root.create_group(group_path) if group_path else root
                for level, shape in enumerate(layout.level_shapes):
                    group.create_array(
                        str(level),
                        shape=(*layout.stack_sizes.values(), *shape),
                        dtype=dtype,
                        chunks=(
                            *(
                                layout.run_length if axis == layout.run_axis else 1
                                for axis in layout.stack_sizes
                            ),
                            *(min(side, _CHUNK_SIDE) for side in shape),
                        ),
                        compressors=BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
                        dimension_names=[axis.lower() for axis in (*layout.stack_sizes, "Y", "X")],
                    )

    def _open_array(self, image_number: int, level: int) -> "zarr.Array[Any]":
        import zarr

        name = f"{self._get_group_path(image_number)}/{level}".lstrip("/")
        if name not in self._open_arrays:
            self._check_ownership(self._work_path, self._token, self._fingerprint)
            array = zarr.open_array(self._work_path / name, mode="r+")
            self._open_arrays[name] = array.with_config({"write_empty_chunks": True})  # spares a comparison
        return self._open_arrays[name]

    def _write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        layout = self._layouts[image_index]
        position, time, channel, depth = layout.coordinates[plane_index].tolist()
        samples = np.moveaxis(np.atleast_3d(pixels), -1, 0) if layout.series.plane_axes != "SYX" else pixels
        for sample_index, plane in enumerate(samples):
            coordinates = {"T": time, "C": channel * len(samples) + sample_index, "Z": depth}
            index = coordinates.pop(layout.run_axis)
            key = image_index, position, tuple(coordinates.items())
            if key in self._runs and index != self._runs[key][0] + len(self._runs[key][1]):
                self._write_run(key)
            self._runs.setdefault(key, (index, []))[1].append(plane.copy())
            if (index + 1) % layout.run_length == 0 or index + 1 == layout.stack_sizes.get(layout.run_axis):
                self._write_run(key)
            elif len(self._runs) > _MAX_PENDING_RUNS:
                self._write_run(next(iter(self._runs)))

    def _write_run(self, key: _RunKey) -> None:
        """Write the pending planes of one chunk to every level."""
        (image_index, position, coordinates), (start, pending_planes) = key, self._runs.pop(key)
        layout, planes = self._layouts[image_index], np.stack(pending_planes)
        selection: dict[str, int | slice] = dict(coordinates)
        selection[layout.run_axis] = slice(start, start + len(planes))
        for level in range(len(layout.level_shapes)):
            planes = _downsample_planes(planes) if level else planes
            array = self._open_array(layout.first_number + position, level)
            index = tuple(selection[axis] for axis in layout.stack_sizes)
            array[index] = planes if layout.run_axis in layout.stack_sizes else planes[0]

    def _finalise(self) -> None:
        import zarr

        self.close_files()
        self._check_ownership(self._work_path, self._token, self._fingerprint)
        root = zarr.open_group(self._work_path, mode="r+")
        ome: _Attributes = {}
        for layout in self._layouts:
            for position in range(layout.position_count):
                image_number = layout.first_number + position
                top_level = self._open_array(image_number, len(layout.level_shapes) - 1)
                ome = {
                    **_VERSION,
                    "multiscales": [_describe_levels(layout, position)],
                    "omero": _describe_channels(layout, top_level),
                }
                if self._image_count > 1:
                    root[str(image_number)].attrs["ome"] = ome
        if self._image_count > 1:
            root.require_group("OME").attrs["ome"] = {
                **_VERSION,
                "series": [*map(str, range(self._image_count))],
            }
            ome = {**_VERSION, "bioformats2raw.layout": 3}
        root.update_attributes(
            {
                "ome": ome,
                # Zarr's JSON is strict, and a vendor's header may hold NaN.
                RECORD_NAME: json.loads(encode_json(self._get_stored_record()), parse_constant=str),
                MARKER_KEY: self._fingerprint,
                _CHUNK_BYTES_KEY: _count_chunk_bytes(self._work_path),
            }
        )


def _downsample_planes(planes: np.ndarray) -> np.ndarray:
    """Return the means of 2×2 blocks of the (N, H, W) `planes`, in their dtype."""
    height, width = (side - side % 2 for side in planes.shape[1:])
    rows = planes[:, :height, :width]
    sums = np.add(rows[:, ::2], rows[:, 1::2], dtype=np.result_type(planes, np.float32))
    means = (sums[..., ::2] + sums[..., 1::2]) / 4
    return np.asarray(means if planes.dtype.kind == "f" else np.rint(means), planes.dtype)


def _holds_positions(layout: _ImageLayout) -> bool:
    """Return True if translations can express every stage coordinate. Each needs a calibrated axis."""
    metadata = layout.series.metadata
    steps = metadata.pixel_width, metadata.pixel_height, "Z" in layout.stack_sizes and metadata.z_step
    return all(
        step or not coordinate
        for position in metadata.stage_positions
        for step, coordinate in zip(steps, position, strict=True)
    )


def _describe_levels(layout: _ImageLayout, position: int) -> _Attributes:
    series, metadata = layout.series, layout.series.metadata
    all_steps = {
        "T": metadata.frame_interval,
        "Z": metadata.z_step,
        "Y": metadata.pixel_height,
        "X": metadata.pixel_width,
    }
    steps = {axis: all_steps.get(axis) for axis in (*layout.stack_sizes, "Y", "X")}
    has_position = len(metadata.stage_positions) == layout.position_count
    offsets = dict(zip("XYZ", metadata.stage_positions[position], strict=True)) if has_position else {}
    levels = []
    for level in range(len(layout.level_shapes)):
        scale, translation = [], []
        for axis, step in steps.items():
            factor = 2**level if axis in "YX" else 1
            scale.append((step or 1.0) * factor)
            # The centre of a level's first pixel is that of the block that it averages.
            translation.append((offsets.get(axis, 0) if step else 0) + (step or 1.0) * (factor - 1) / 2)
        transforms = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
        levels.append({"path": str(level), "coordinateTransformations": transforms})
    axes = [
        {"name": axis.lower(), "type": _AXIS_TYPES[axis]}
        | ({"unit": "second" if axis == "T" else "micrometer"} if step else {})
        for axis, step in steps.items()
    ]
    name = f"{series.name} {position}".strip() if layout.position_count > 1 else series.name
    return {"name": name, "axes": axes, "datasets": levels, "type": "mean"}


def _describe_channels(layout: _ImageLayout, top_level: "zarr.Array[Any]") -> _Attributes:
    """Return the display settings. Each channel's window is the range of its middle plane."""
    metadata, sample_count = layout.series.metadata, layout.series.get_size("S")
    channels = []
    for index in range(layout.stack_sizes.get("C", 1)):
        channel, sample = divmod(index, sample_count)
        colours = _RGB[sample:] if sample_count in (3, 4) else metadata.channel_colours[channel:]
        plane = np.asarray(
            top_level[tuple(index if axis == "C" else size // 2 for axis, size in layout.stack_sizes.items())]
        )
        values = plane[np.isfinite(plane)]
        start, end = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        low, high = (
            (start, end)
            if plane.dtype.kind == "f"
            else (np.iinfo(plane.dtype).min, np.iinfo(plane.dtype).max)
        )
        fields = {
            "color": bytes((*colours, _WHITE)[0]).hex().upper(),
            "active": True,
            "window": {"start": start, "end": end, "min": low, "max": high},
        }
        if channel < len(metadata.channel_names):
            fields["label"] = metadata.channel_names[channel]
        channels.append(fields)
    return {"channels": channels}
