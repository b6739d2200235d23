"""Leica LIF, through liffile. Each image of a project is a series."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.extras import import_extra
from fastdenoise.io.axis_names import assign_letters
from fastdenoise.io.lazy_storage import DecodedStorage, SharedFile
from fastdenoise.io.metadata import ImageMetadata, parse_hex_colour
from fastdenoise.io.reader import ImageReader, make_corruption_error
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import convert_quantity

if TYPE_CHECKING:
    from liffile import LifFile, LifImageABC

_LUT_COLOURS = {"Red": "FF0000", "Green": "00FF00", "Blue": "0000FF", "Cyan": "00FFFF"}
_LUT_COLOURS |= {"Magenta": "FF00FF", "Yellow": "FFFF00"}


class LifImageReader(ImageReader):
    """Reads LIF. See `ImageReader`."""

    suffixes = (".lif",)

    def open_dataset(self, path: Path) -> ImageDataset:
        liffile = import_extra("liffile", "lif")
        file: SharedFile[LifFile] = SharedFile(lambda: liffile.LifFile(path))

        def build_dataset(lif: "LifFile") -> ImageDataset:
            all_series, dropped = [], ["LIF's other metadata"]
            for index, image in enumerate(lif.images):
                plane_dims = [] if image.is_flim else [dim for dim in image.dims if dim not in "CS"][-2:]
                if len(plane_dims) < 2:
                    dropped.append(f"{image.name}, which is not an intensity image")
                    continue
                if not _count_stored_bytes(lif, image):
                    dropped.append(f"{image.name}, which was never acquired")
                    continue
                if plane_dims != ["Y", "X"]:
                    dropped.append(
                        "the orientation of {1}{0} planes, whose rows become Y".format(*plane_dims)
                    )
                all_series.append(_build_series(file, index, image, plane_dims))
            return ImageDataset((path,), "lif", tuple(all_series), dropped=tuple(dict.fromkeys(dropped)))

        return file.read(build_dataset)


def _count_stored_bytes(lif: "LifFile", image: "LifImageABC") -> int:
    """Return the size of the pixels of `image`, which is below its shape's if the acquisition was stopped."""
    memory = image.xml_element.find("Memory")
    if memory is None or not int(memory.get("Size", 0)):
        return 0
    block = lif.memory_blocks.get(memory.get("MemoryBlockID", ""))
    if block is None or block.offset + block.size > lif.filesize:
        raise make_corruption_error(f"the pixels of {image.name} run past the end of the file")
    return block.size


def _build_series(
    file: "SharedFile[LifFile]", image_index: int, image: "LifImageABC", plane_dims: list[str]
) -> ImageSeries:
    sizes, frame_dims = image.sizes, image.frames.frame_dims
    stack_dims = [dim for dim in sizes if dim not in (*plane_dims, "S")]
    dims = [*stack_dims, *plane_dims, *(["S"] if "S" in sizes else [])]
    # In a stack of XZ planes, Y is the axis that the planes are stacked along.
    names = {"Y": "Z" if "Z" not in stack_dims else "", "X": ""} | dict(zip(plane_dims, "YX", strict=True))
    axes = assign_letters(names.get(dim, dim) for dim in dims)

    def decode_plane(lif: "LifFile", index: tuple[int, ...]) -> np.ndarray:
        selection = dict(zip(stack_dims, index, strict=True))
        in_frame = tuple(selection.pop(dim, slice(None)) for dim in frame_dims)
        frames = lif.images[image_index].frames
        if plane_dims[0] in frame_dims:
            return np.array(frames[tuple(selection.values())][in_frame])
        return np.array(frames(**selection).asarray()[(slice(None), *in_frame)])  # channels alternate by line

    storage = DecodedStorage(file, decode_plane, axes, tuple(sizes[dim] for dim in dims), image.dtype)
    if (stored_bytes := image.memory_block.size) < image.nbytes:
        # Channels that alternate by line make up one frame.
        step = 1 if plane_dims[0] in frame_dims else sizes["C"]
        plane_bytes = math.prod(storage.plane_shape) * image.itemsize
        first_missing = stored_bytes // (plane_bytes * step) * step
        storage.missing_planes = frozenset(range(first_missing, image.nbytes // plane_bytes))
    return ImageSeries(
        image.name, axes, storage.shape, storage, _read_metadata(image, dict(zip(axes, dims, strict=True)))
    )


def _read_metadata(image: "LifImageABC", dims_by_axis: dict[str, str]) -> ImageMetadata:
    def read_step(axis: str, valid_dims: str, factor: float) -> float | None:
        dim = dims_by_axis.get(axis, "-")
        coordinates = np.asarray(image.coords.get(dim, ()) if dim in valid_dims else ())
        return convert_quantity(coordinates[1] - coordinates[0], factor) if len(coordinates) > 1 else None

    channels = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    colours = [_LUT_COLOURS.get(channel.get("LUTName", ""), "FFFFFF") for channel in channels]
    tiles = [] if image.tilescan is None else image.tilescan.tiles[["pos_x", "pos_y", "pos_z"]].tolist()
    return ImageMetadata(
        pixel_width=read_step("X", "XYZ", 1e6),
        pixel_height=read_step("Y", "XYZ", 1e6),
        z_step=read_step("Z", "XYZ", 1e6),
        frame_interval=read_step("T", "T", 1),
        channel_names=tuple(map(str, image.coords.get("C", ()))),
        channel_colours=() if "S" in image.sizes else tuple(map(parse_hex_colour, colours)),
        stage_positions=tuple((x * 1e6, y * 1e6, z * 1e6) for x, y, z in tiles)
        if len(tiles) == image.sizes.get("M", 1)
        else (),
    )
