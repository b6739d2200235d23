"""Zeiss CZI, through czifile. Each scene is a series, with its tiles composed."""

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.extras import import_extra
from fastdenoise.io.axis_names import assign_letters
from fastdenoise.io.lazy_storage import DecodedStorage, SharedFile
from fastdenoise.io.metadata import ImageMetadata, parse_hex_colour
from fastdenoise.io.reader import ImageReader, make_corruption_error
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import compute_median_interval, convert_quantity

if TYPE_CHECKING:
    from czifile import CziDirectoryEntryDV, CziFile, CziImage


class CziImageReader(ImageReader):
    """Reads CZI. See `ImageReader`."""

    suffixes = (".czi",)

    def open_dataset(self, path: Path) -> ImageDataset:
        czifile = import_extra("czifile", "czi")
        file: SharedFile[CziFile] = SharedFile(lambda: czifile.CziFile(path))

        def build_series(czi: "CziFile") -> tuple[ImageSeries, ...]:
            _check_complete(czi)
            return tuple(_build_scene(file, czi, key, image) for key, image in czi.scenes.items())

        return ImageDataset((path,), "czi", file.read(build_series), dropped=("CZI's other metadata",))


def _check_complete(czi: "CziFile") -> None:
    """Require every segment that the header lists: czifile reads what it can find of a truncated file."""
    header = czi.header
    if (
        max(header.directory_position, header.metadata_position, header.attachment_directory_position)
        >= czi.filesize
    ):
        raise make_corruption_error("its directory or metadata lies past the end of the file")
    czi.metadata()
    if entries := czi.subblock_directory:
        last_entry = max(entries, key=lambda entry: entry.file_position)
        last_entry.asimage(czi).asarray()


def _build_scene(file: "SharedFile[CziFile]", czi: "CziFile", key: int, image: "CziImage") -> ImageSeries:
    from czifile import CziImage

    sizes, starts = image.sizes, dict(zip(image.dims, image.start, strict=True))
    stack_dims = [dim for dim in sizes if dim not in "YXS"]
    plane_sizes = {dim: sizes.get(dim, 1) for dim in "YXS" if dim != "S" or dim in sizes}
    # Selecting a plane from the whole scene would scan every subblock.
    entries_by_plane: dict[tuple[int, ...], list[CziDirectoryEntryDV]] = defaultdict(list)
    bounding_box, pixel_type = image.bbox, image.pixeltype

    def decode_plane(czi: "CziFile", index: tuple[int, ...]) -> np.ndarray:
        view = CziImage(czi, tuple(entries_by_plane[index]), roi=bounding_box, pixeltype=pixel_type)
        offsets = {dim: starts[dim] + entry for dim, entry in zip(stack_dims, index, strict=True)}
        view_starts = dict(zip(view.dims, view.start, strict=True))  # a subblock may hold several planes
        selection = tuple(
            offsets[dim] - view_starts[dim] if dim in offsets else slice(None) for dim in view.dims
        )
        return view.asarray(maxworkers=1)[selection]

    stack_shape = tuple(sizes[dim] for dim in stack_dims)
    axes = assign_letters([*stack_dims, *plane_sizes])
    storage = DecodedStorage(file, decode_plane, axes, (*stack_shape, *plane_sizes.values()), image.dtype)
    for entry in image.directory_entries:
        extents = dict(zip(entry.dims, zip(entry.start, entry.shape, strict=True), strict=True))
        ranges = (
            range(start - starts[dim], start - starts[dim] + size)
            for dim in stack_dims
            for start, size in [extents.get(dim, (starts[dim], 1))]
        )
        for index in itertools.product(*ranges):
            entries_by_plane[index].append(entry)
    storage.missing_planes = frozenset(
        plane_index
        for plane_index, index in enumerate(np.ndindex(stack_shape))
        if index not in entries_by_plane
    )
    return ImageSeries(image.name, axes, storage.shape, storage, _read_metadata(czi, key, image))


def _read_metadata(czi: "CziFile", key: int, image: "CziImage") -> ImageMetadata:
    scales, channels = image.coord_scales, image.channels
    timestamps = np.asarray(image.coords.get("T", ()) if "T" in image.sizes else (), float)
    colours = [
        re.fullmatch("#(?:..)?([0-9A-Fa-f]{6})", str(fields.get("Color"))) for fields in channels.values()
    ]
    has_channels = len(channels) == image.sizes.get("C", 1)
    root = czi.xml_element
    centre = (
        None
        if root is None
        else root.findtext(f".//Dimensions/S/Scenes/Scene[@Index='{key}']/CenterPosition")
    )
    x, _, y = (centre or "").partition(",")
    return ImageMetadata(
        pixel_width=convert_quantity(scales.get("X"), 1e6),
        pixel_height=convert_quantity(scales.get("Y"), 1e6),
        z_step=convert_quantity(scales.get("Z"), 1e6),
        frame_interval=compute_median_interval(timestamps),
        channel_names=tuple(channels) if has_channels else (),
        channel_colours=tuple(parse_hex_colour(match[1]) for match in colours if match)
        if has_channels and all(colours)
        else (),
        timestamps=tuple((timestamps - timestamps[:1]).tolist()) if timestamps.any() else (),
        stage_positions=((float(x), float(y), 0.0),) if y else (),
    )
