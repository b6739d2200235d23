"""Reading OME-Zarr images, bioformats2raw collections and plates, at full resolution."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.extras import import_extra
from fastdenoise.io.axis_names import assign_letters, infer_array_axes
from fastdenoise.io.formats.tiff.metadata import read_ome_pixels
from fastdenoise.io.formats.zarr.writer import is_damaged_result
from fastdenoise.io.guard import read_regular_file
from fastdenoise.io.lazy_storage import SharedFile, SlicedStorage
from fastdenoise.io.metadata import ImageMetadata, parse_hex_colour
from fastdenoise.io.reader import ImageReader, make_corruption_error, translate_read_errors
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.units import convert_quantity, get_microns_per_unit, get_seconds_per_unit

if TYPE_CHECKING:
    import zarr

_Attributes = dict[str, Any]  # JSON


class ZarrImageReader(ImageReader):
    """Reads OME-Zarr, and a plain Zarr array. See `ImageReader`."""

    suffixes, is_directory_store = (".zarr",), True

    def open_dataset(self, path: Path) -> ImageDataset:
        library = import_extra("zarr", "zarr")
        if not any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray")):
            raise DataError("is not a Zarr store: it has no zarr.json, .zgroup or .zarray")
        if is_damaged_result(path):
            raise make_corruption_error("some of its chunks are missing or incomplete")
        with translate_read_errors():
            root = library.open(path, mode="r")
            if isinstance(root, library.Array):
                storage = _create_storage(root, _read_array_axes(root))
                return ImageDataset((path,), "zarr", (ImageSeries("", storage.axes, storage.shape, storage),))
            groups = list(_iterate_image_groups(root))
            if not groups:
                raise DataError("has no OME-Zarr image: its attributes list no multiscales, series or plate")
            is_plate = "plate" in _get_ome_attributes(root)
            all_series = [_build_series(group, is_plate) for group in groups]
            if (xml_path := path / "OME" / "METADATA.ome.xml").is_file():
                all_series = _add_xml_metadata(all_series, xml_path)
            candidates = {
                "the labels": any(
                    _get_ome_attributes(group["labels"]).get("labels")
                    for group in groups
                    if "labels" in group
                ),
                "the plate layout": is_plate,
                "the rest of its OME-XML": xml_path.is_file(),
            }
        dropped = tuple(description for description, is_present in candidates.items() if is_present)
        return ImageDataset((path,), "ome-zarr", tuple(all_series), dropped=dropped)


def _read_array_axes(array: "zarr.Array[Any]") -> str:
    """Return the axes of a plain array, from its dimension names or xarray's if those include Y and X."""
    attributes: _Attributes = array.attrs.asdict()
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS", ())
    axes = assign_letters(name or "" for name in names)
    return axes if len(axes) == array.ndim and {"Y", "X"} <= set(axes) else infer_array_axes(array.shape)


def _get_ome_attributes(node: "zarr.Group | zarr.Array[Any]") -> _Attributes:
    attributes: _Attributes = node.attrs.asdict()
    return dict(attributes.get("ome", attributes))


def _iterate_image_groups(group: "zarr.Group") -> Iterator["zarr.Group"]:
    attributes = _get_ome_attributes(group)
    if "multiscales" in attributes:
        yield group
        return
    paths: list[str] = []
    if "plate" in attributes:
        paths = [well["path"] for well in attributes["plate"]["wells"]]
    elif "well" in attributes:
        paths = [image["path"] for image in attributes["well"]["images"]]
    elif "bioformats2raw.layout" in attributes:
        paths = _get_ome_attributes(group["OME"]).get("series", []) if "OME" in group else []
        paths = paths or list(itertools.takewhile(group.__contains__, map(str, itertools.count())))
    for path in filter(None, paths):
        yield from _iterate_image_groups(group.get_group(path))


def _create_storage(array: "zarr.Array[Any]", axes: str) -> "SlicedStorage[Any]":
    file: SharedFile[Any] = SharedFile(lambda: contextlib.nullcontext(array))
    return SlicedStorage(file, lambda array: array, axes, array.shape, array.dtype, array.chunks)


def _build_series(group: "zarr.Group", is_plate: bool) -> ImageSeries:
    attributes = _get_ome_attributes(group)
    multiscale = attributes["multiscales"][0]
    level = multiscale["datasets"][0]
    # Before version 0.4, an axis is only a name, or all five are implied.
    entries = [
        {"name": entry} if isinstance(entry, str) else entry for entry in multiscale.get("axes", "tczyx")
    ]
    axes = assign_letters(
        entry["type"] if entry.get("type") in ("time", "channel") else entry["name"] for entry in entries
    )
    storage = _create_storage(group.get_array(level["path"]), axes)
    scale, translation = np.ones(len(axes)), np.zeros(len(axes))
    for transform in (
        *level.get("coordinateTransformations", ()),
        *multiscale.get("coordinateTransformations", ()),
    ):
        scale = scale * transform.get("scale", 1)
        translation = translation * transform.get("scale", 1) + transform.get("translation", 0)
    factors = [
        (get_seconds_per_unit if axis == "T" else get_microns_per_unit)(entry.get("unit"))
        for axis, entry in zip(axes, entries, strict=True)
    ]
    steps = dict(zip(axes, map(convert_quantity, scale, factors), strict=True))
    offsets = {
        axis: float(offset) * (factor or 0)
        for axis, offset, factor in zip(axes, translation, factors, strict=True)
    }
    x, y, z = (offsets.get(axis, 0.0) for axis in "XYZ")
    channels = attributes.get("omero", {}).get("channels", [])
    names = tuple(channel.get("label") or "" for channel in channels)
    colours = [re.fullmatch("#?([0-9A-Fa-f]{6})", str(channel.get("color"))) for channel in channels]
    metadata = ImageMetadata(
        pixel_width=steps["X"],
        pixel_height=steps["Y"],
        z_step=steps.get("Z"),
        frame_interval=steps.get("T"),
        channel_names=names if any(names) else (),
        channel_colours=tuple(parse_hex_colour(match[1]) for match in colours if match)
        if all(colours)
        else (),
        stage_positions=((x, y, z),) if x or y or z else (),
    )
    name = group.path if is_plate else multiscale.get("name") or ""
    return ImageSeries(name, storage.axes, storage.shape, storage, metadata)


def _add_xml_metadata(all_series: list[ImageSeries], xml_path: Path) -> list[ImageSeries]:
    """Fill in what only bioformats2raw's OME-XML has."""
    all_pixels = ElementTree.fromstring(read_regular_file(xml_path)).findall("{*}Image/{*}Pixels")
    if len(all_pixels) != len(all_series):
        return all_series
    return [
        replace(
            series,
            metadata=replace(
                read_ome_pixels(pixels),
                **{name: value for name, value in vars(series.metadata).items() if value},
            ),
        )
        for series, pixels in zip(all_series, all_pixels, strict=True)
    ]
