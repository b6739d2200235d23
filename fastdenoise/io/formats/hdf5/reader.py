"""Plain HDF5. Each array that can be an image is a series, named by its path."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.io.axis_names import assign_letters, infer_array_axes
from fastdenoise.io.description import IMAGE_KEY, ImageDescription
from fastdenoise.io.formats.hdf5.access import decode_attribute, open_hdf5
from fastdenoise.io.lazy_storage import SharedFile, SlicedStorage
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.reader import ImageReader
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import convert_quantity, get_microns_per_unit, get_seconds_per_unit

if TYPE_CHECKING:
    import h5py

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_MIN_IMAGE_SIDE = 16  # a narrower array is a table, such as coordinates or a transform
_AUXILIARY_PATH = re.compile(
    r"(?<![a-z])(thumbnail|preview|label|mask|segmentation)s?(?![a-z])", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Hdf5Dataset(ImageDataset):
    """A dataset with the paths of all images of its file. An HDF5 result copies every other object."""

    image_names: frozenset[str] = frozenset()

    @property
    def native_metadata(self) -> tuple[str, ...]:
        return ("HDF5's other objects and attributes",)


class Hdf5ImageReader(ImageReader):
    """Reads HDF5. See `ImageReader`."""

    suffixes, needs_include = HDF5_SUFFIXES, True

    def open_dataset(self, path: Path) -> Hdf5Dataset:
        file = SharedFile(lambda: open_hdf5(path))

        def build_all_series(root: "h5py.File") -> tuple[ImageSeries, ...]:
            nodes = []
            root.visititems(lambda _, node: nodes.append(node))
            arrays = (
                node
                for node in nodes
                if getattr(node, "ndim", 0) >= 2 and node.size and node.dtype.kind in "iuf"
            )
            return tuple(_build_series(file, array) for array in arrays)

        all_series = file.read(build_all_series)
        if len(all_series) == 1:
            all_series = (replace(all_series[0], copy_reason=None),)
        names = frozenset(series.name for series in all_series if not series.copy_reason)
        return Hdf5Dataset((path,), "hdf5", all_series, image_names=names)


def _build_series(file: "SharedFile[h5py.File]", array: "h5py.Dataset") -> ImageSeries:
    name, description = array.name, _read_description(array)
    storage = SlicedStorage(
        file, lambda root: root[name], description.axes, array.shape, array.dtype, array.chunks
    )
    is_auxiliary = _AUXILIARY_PATH.search(name) or min(storage.plane_shape[:2]) < _MIN_IMAGE_SIDE
    copy_reason = f"the array {name}" if is_auxiliary and IMAGE_KEY not in array.attrs else None
    return ImageSeries(name, storage.axes, storage.shape, storage, description.metadata, copy_reason)


def _read_description(array: "h5py.Dataset") -> ImageDescription:
    attributes = array.attrs
    if (
        IMAGE_KEY in attributes
        and (own := ImageDescription.from_json(attributes[IMAGE_KEY])).shape == array.shape
    ):
        return own
    tags = json.loads(decode_attribute(attributes["axistags"]))["axes"] if "axistags" in attributes else []
    names = [tag["key"] for tag in tags] or [
        decode_attribute(label) for label in attributes.get("DIMENSION_LABELS", ())
    ]
    axes = assign_letters(names)
    if len(axes) != array.ndim or not {"Y", "X"} <= set(axes):
        axes = infer_array_axes(array.shape)
        if "element_size_um" in attributes and np.size(attributes["element_size_um"]) == 3:
            axes = axes.replace("I", "Z")
    steps = {
        tag["key"].upper(): convert_quantity(
            tag.get("resolution"),
            (get_seconds_per_unit if tag["key"] == "t" else get_microns_per_unit)(tag.get("unit")),
        )
        for tag in tags
    }
    element_sizes = np.ravel(attributes.get("element_size_um", ())).tolist()  # Fiji's, in the order Z, Y, X
    steps |= {
        axis: convert_quantity(size) for axis, size in zip("XYZ", reversed(element_sizes), strict=False)
    }
    channel_names = tuple(map(decode_attribute, np.ravel(attributes.get("channel_names", ()))))
    channel_count = array.shape[axes.index("C")] if "C" in axes else 1
    metadata = ImageMetadata(
        pixel_width=steps.get("X"),
        pixel_height=steps.get("Y"),
        z_step=steps.get("Z") if "Z" in axes else None,
        frame_interval=steps.get("T"),
        channel_names=channel_names if len(channel_names) == channel_count else (),
    )
    return ImageDescription(axes, array.shape, metadata)
