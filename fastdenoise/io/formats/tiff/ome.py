"""A result's OME-XML: the input's, updated for the new pages, or generated from the metadata."""

import itertools
import re
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.io.axis_names import index_ome_planes, name_ome_axes
from fastdenoise.io.formats.tiff import imagej, ome_schema
from fastdenoise.io.formats.tiff.descriptions import (
    decode_tag_text,
    get_descriptions,
    is_imagej_description,
    remove_layout_descriptions,
)
from fastdenoise.io.formats.tiff.ifd import ASCII, Tag
from fastdenoise.io.formats.tiff.series_layout import SeriesLayout
from fastdenoise.io.formats.tiff.tag_codes import DESCRIPTION
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageSeries

_PIXEL_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}
_PIXEL_TYPES |= {name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")}
_POSITION_AXES = "PMR"  # OME has no such axis: each position becomes an image


def supports_series(series: ImageSeries, dtype: np.dtype) -> bool:
    """Return True if OME can represent the axes of `series`, in `dtype`."""
    return _supports_axes(series.stack_axes.lstrip(_POSITION_AXES)) and supports_dtype(dtype)


def supports_dtype(dtype: np.dtype) -> bool:
    """Return True if OME has a pixel type for `dtype`."""
    return dtype.name in _PIXEL_TYPES


def add_metadata(layouts: list[SeriesLayout], record: RunRecord | None) -> list[str]:
    """Make a result an OME-TIFF, by rewriting the tags of each series' first page.

    Parameters
    ----------
    layouts : list of SeriesLayout
        Every series of the result. They are modified.
    record : RunRecord, optional
        Stored as a comment annotation, to which every image refers.

    Returns
    -------
    list of str
        Descriptions of the metadata that is dropped.
    """
    first, dropped = layouts[0], list[str]()
    dataset, texts = first.dataset, get_descriptions(first.first_tags)
    if dataset.ome_root is not None:
        root = _update_xml(dataset.ome_root, layouts, dropped)
    else:
        other_texts = (decode_tag_text(text) for text in texts if not is_imagej_description(text))
        root = _generate_xml(layouts, "\n".join(other_texts))
    if record:
        _add_record_annotation(root, record)
    for pixels in root.iterfind("Image/Pixels"):
        pixels.set("BigEndian", "true" if dataset.byteorder == ">" else "false")
    descriptions = [ome_schema.serialise_xml(root)]
    if original := next(filter(is_imagej_description, texts), None):
        # As in Micro-Manager's files, a second description serves ImageJ without Bio-Formats.
        is_hyperstack = len(layouts) == 1 and imagej.supports_axes(first.series)
        sizes = {axis: first.series.get_size(axis) for axis in "TZC"} if is_hyperstack else {}
        descriptions.append(imagej.build_description(original, first.series, sizes, image_count=0))
    for layout in layouts:
        layout.first_tags = remove_layout_descriptions(layout.first_tags)
    kept_tags = [tag for tag in first.first_tags if tag.code != DESCRIPTION or dataset.ome_root is not None]
    first.first_tags = [*(Tag(DESCRIPTION, ASCII, text) for text in descriptions), *kept_tags]
    return dropped


def _supports_axes(stack_axes: str) -> bool:
    return bool(re.fullmatch("[TZC]*", stack_axes)) and len(set(stack_axes)) == len(stack_axes)


def _update_xml(original: Element, layouts: list[SeriesLayout], dropped: list[str]) -> Element:
    root, page_index = ome_schema.upgrade_schema(original), 0
    all_pixels = [pixels for pixels in root.iterfind("Image/Pixels") if pixels.find("TiffData") is not None]
    for pixels, layout in zip(all_pixels, layouts, strict=True):
        series = layout.series
        while (
            series.parents
            and series.parents[0].plane_count == series.plane_count
            and not _supports_axes(series.stack_axes)
        ):
            series = series.parents[0]  # OME cannot name the user's axes, so the file keeps its own
        if series.is_rearranged:
            if not _supports_axes(series.stack_axes):
                raise DataError(
                    f"OME cannot hold the joined axes {series.axes}: name a directory as the output"
                )
            if pixels.find("Plane") is not None:
                dropped.append("OME's times and positions of planes, which have been renumbered")
            pixels[:] = [child for child in pixels if child.tag != "Plane"]
            _set_sizes(pixels, series)
            if series.has_new_interval:
                pixels.attrib.update(TimeIncrement=str(series.metadata.frame_interval), TimeIncrementUnit="s")
        if layout.dtype != series.dtype:
            pixels.set("Type", _PIXEL_TYPES[layout.dtype.name])
            pixels.attrib.pop("SignificantBits", None)
        pixels[:] = [child for child in pixels if child.tag not in ("TiffData", "BinData")]
        SubElement(pixels, "TiffData", IFD=str(page_index), PlaneCount=str(series.plane_count))
        page_index += series.plane_count
    return root


def _generate_xml(layouts: list[SeriesLayout], description: str) -> Element:
    root, page_index = ome_schema.upgrade_schema(Element("OME")), 0
    for layout in layouts:
        series = layout.series
        order = _get_dimension_order(series)[::-1]
        all_indices = index_ome_planes(series.stack_axes, series.stack_shape, order)
        positions = series.metadata.stage_positions
        for position_index, plane_indices in enumerate(all_indices):
            image_index = len(root)
            image = SubElement(
                root, "Image", ID=f"Image:{image_index}", Name=series.name or f"Image {image_index}"
            )
            SubElement(image, "Description").text = description
            pixels = SubElement(
                image, "Pixels", ID=f"Pixels:{image_index}", Type=_PIXEL_TYPES[layout.dtype.name]
            )
            _describe_pixels(pixels, series)
            _add_planes(
                pixels, series, positions[position_index] if len(positions) == len(all_indices) else None
            )
            _add_tiff_data(pixels, page_index + plane_indices, order)
        page_index += series.plane_count
    return root


def _add_tiff_data(pixels: Element, page_indices: np.ndarray, order: str) -> None:
    """List each run of consecutive pages in `page_indices`, whose dimensions are those of `order`."""
    pages = page_indices.ravel()
    starts = [0, *(np.flatnonzero(np.diff(pages) != 1) + 1).tolist(), len(pages)]
    for start, stop in itertools.pairwise(starts):
        coordinates = zip(order, np.unravel_index(start, page_indices.shape), strict=True)
        first = {f"First{axis}": str(index) for axis, index in coordinates if start}
        SubElement(pixels, "TiffData", first, IFD=str(pages[start]), PlaneCount=str(stop - start))


def _add_planes(pixels: Element, series: ImageSeries, position: tuple[float, float, float] | None) -> None:
    """Add each plane's time stamp and stage position. Without time stamps, only the first is listed."""
    timestamps, sizes = series.metadata.timestamps, _get_sizes(series)
    has_timestamps = len(timestamps) == sizes["T"] > 1
    attributes: dict[str, str] = {}
    for axis, value in zip("XYZ", position or (), strict=False):
        attributes |= {f"Position{axis}": str(value), f"Position{axis}Unit": "µm"}
    for t, z, c in np.ndindex(*(sizes[axis] if has_timestamps else int(bool(position)) for axis in "TZC")):
        time = {"DeltaT": str(timestamps[t])} if has_timestamps else {}
        SubElement(pixels, "Plane", attributes | time, TheT=str(t), TheZ=str(z), TheC=str(c))


def _get_sizes(series: ImageSeries) -> dict[str, int]:
    axes = name_ome_axes(series.stack_axes) + series.plane_axes
    return dict.fromkeys("TZCS", 1) | dict(zip(axes, series.shape, strict=True))


def _get_dimension_order(series: ImageSeries) -> str:
    """Return Z, C and T, the fastest first."""
    fastest_first = [axis for axis in reversed(name_ome_axes(series.stack_axes)) if axis in "ZCT"]
    return "".join(dict.fromkeys([*fastest_first, *"ZCT"]))


def _describe_pixels(pixels: Element, series: ImageSeries) -> None:
    metadata = series.metadata
    steps = {
        "PhysicalSizeX": metadata.pixel_width,
        "PhysicalSizeY": metadata.pixel_height,
        "PhysicalSizeZ": metadata.z_step,
        "TimeIncrement": metadata.frame_interval,
    }
    pixels.attrib.update({name: str(value) for name, value in steps.items() if value})
    _set_sizes(pixels, series)
    for channel, name in zip(pixels, metadata.channel_names, strict=False):
        channel.set("Name", name)
    for channel, colour in zip(pixels, metadata.channel_colours, strict=False):
        channel.set("Color", str(int.from_bytes(bytes([*colour, 255]), signed=True)))


def _set_sizes(pixels: Element, series: ImageSeries) -> None:
    sizes = _get_sizes(series)
    pixels.set("DimensionOrder", "XY" + _get_dimension_order(series))
    for axis in "XYZT":
        pixels.set(f"Size{axis}", str(sizes[axis]))
    channel_count, sample_count = series.get_size("C"), series.get_size("S")
    pixels.set("SizeC", str(channel_count * sample_count))
    channels = pixels.findall("Channel")
    for channel in channels[channel_count:]:
        pixels.remove(channel)
    for index in range(len(channels), channel_count):
        SubElement(pixels, "Channel", ID=f"Channel:{pixels.get('ID', '').rpartition(':')[2]}:added:{index}")
    for channel in pixels.iterfind("Channel"):
        channel.set("SamplesPerPixel", str(sample_count))


def _add_record_annotation(root: Element, record: RunRecord) -> None:
    if (annotations := root.find("StructuredAnnotations")) is None:
        annotations = SubElement(root, "StructuredAnnotations")
    annotation_id = f"Annotation:{RECORD_NAME}:{len(annotations)}"
    comment = SubElement(annotations, "CommentAnnotation", ID=annotation_id, Namespace=RECORD_NAME)
    SubElement(comment, "Value").text = encode_json(record.to_dict())
    for image in root.iterfind("Image"):
        SubElement(image, "AnnotationRef", ID=annotation_id)
