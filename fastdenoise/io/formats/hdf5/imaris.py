"""Imaris, which stores a padded ZYX dataset for each channel, time point and resolution level."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.io.formats.hdf5.access import decode_attribute, open_hdf5
from fastdenoise.io.lazy_storage import SharedFile, SlicedStorage
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.reader import ImageReader
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import compute_median_interval, convert_quantity, get_microns_per_unit

if TYPE_CHECKING:
    import h5py

_FULL_RESOLUTION = "ResolutionLevel 0"


class ImarisImageReader(ImageReader):
    """Reads Imaris 5.5 and later. See `ImageReader`."""

    suffixes = (".ims",)

    def open_dataset(self, path: Path) -> ImageDataset:
        file = SharedFile(lambda: open_hdf5(path))

        def build_series(root: "h5py.File") -> tuple[ImageSeries, ...]:
            # Further images are in DataSet1 and DataSetInfo1, and so on.
            numbers = [
                "",
                *(number for number in map(str, range(1, len(root))) if f"DataSet{number}" in root),
            ]
            return tuple(_build_series(file, root, number) for number in numbers)

        dropped = ("Imaris's other metadata, objects and pyramid levels",)
        return ImageDataset((path,), "imaris", file.read(build_series), dropped=dropped)


class _Volumes:
    """The datasets of one resolution level as one array. `axes` is "TCZYX", without unused T and C."""

    def __init__(self, level: "h5py.Group", axes: str) -> None:
        self._level, self._axes = level, axes

    def __getitem__(self, index: tuple[int | slice, ...]) -> np.ndarray:
        starts = {
            axis: entry.start
            for axis, entry in zip(self._axes, index, strict=True)
            if isinstance(entry, slice)
        }
        dataset = self._level[f"TimePoint {starts.get('T', 0)}/Channel {starts.get('C', 0)}/Data"]
        return np.asarray(dataset[index[-3:]])[(None,) * (len(index) - 3)]


def _build_series(file: "SharedFile[h5py.File]", root: "h5py.File", number: str) -> ImageSeries:
    level_path = f"DataSet{number}/{_FULL_RESOLUTION}"
    level, info = root[level_path], root[f"DataSetInfo{number}"]
    channel = level["TimePoint 0/Channel 0"]
    counts = {"T": len(level), "C": len(level["TimePoint 0"])}
    sizes = {axis: count for axis, count in counts.items() if count > 1}
    sizes |= {axis: int(decode_attribute(channel.attrs[f"ImageSize{axis}"])) for axis in "ZYX"}
    axes, shape, data = "".join(sizes), tuple(sizes.values()), channel["Data"]
    chunk_shape = data.chunks and (1,) * (len(shape) - 3) + data.chunks
    storage = SlicedStorage(
        file, lambda root: _Volumes(root[level_path], axes), axes, shape, data.dtype, chunk_shape
    )
    image = _read_section(info, "Image")
    return ImageSeries(image.get("Name", ""), axes, shape, storage, _read_metadata(info, counts | sizes))


def _read_section(info: "h5py.Group", name: str) -> dict[str, str]:
    return {key: decode_attribute(value) for key, value in info[name].attrs.items()} if name in info else {}


def _read_metadata(info: "h5py.Group", sizes: dict[str, int]) -> ImageMetadata:
    image, times = _read_section(info, "Image"), _read_section(info, "TimeInfo")
    factor = get_microns_per_unit(image.get("Unit") or "um")
    extents = [[float(image.get(f"Ext{end}{index}", 0)) for end in ("Min", "Max")] for index in range(3)]
    width, height, z_step = (
        convert_quantity((high - low) / sizes[axis], factor)
        for axis, (low, high) in zip("XYZ", extents, strict=True)
    )
    x, y, z = ((low + high) / 2 * (factor or 0) for low, high in extents)
    channels = [_read_section(info, f"Channel {index}") for index in range(sizes["C"])]
    names = tuple(channel.get("Name", "") for channel in channels)
    colours = [
        [round(float(text) * 255) for text in channel.get("Color", "1 1 1").split()] for channel in channels
    ]
    dates = np.array(
        [times.get(f"TimePoint{index + 1}", "") for index in range(sizes["T"])], "datetime64[ms]"
    )
    timestamps = (dates - dates[0]) / np.timedelta64(1, "s")
    interval = compute_median_interval(timestamps)
    return ImageMetadata(
        pixel_width=width,
        pixel_height=height,
        z_step=z_step,
        frame_interval=interval,
        channel_names=names if any(names) else (),
        channel_colours=tuple((red, green, blue) for red, green, blue in colours),
        timestamps=tuple(timestamps.tolist()) if interval else (),
        stage_positions=((x, y, z),) if width else (),
    )
