"""A result's ImageJ description and binary metadata: copied from an ImageJ input, or generated."""

import itertools
import re

import numpy as np
from tifffile import PHOTOMETRIC, imagej_metadata_tag

from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.descriptions import (
    decode_tag_text,
    get_descriptions,
    is_imagej_description,
    remove_layout_descriptions,
)
from fastdenoise.io.formats.tiff.ifd import ASCII, Tag
from fastdenoise.io.formats.tiff.series_layout import SeriesLayout
from fastdenoise.io.formats.tiff.storage import find_keyframe
from fastdenoise.io.formats.tiff.tags import get_tag_name
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageSeries

_BINARY_KEYS = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")
_SIZE_KEYS = {"C": "channels", "Z": "slices", "T": "frames"}
_SIZE_LINE = re.compile(rb"(images|channels|slices|frames|hyperstack|order)=")
_LABEL_TAGS = {tag_codes.DESCRIPTION, tag_codes.MICROMANAGER_METADATA}  # per-page text, such as a timestamp
_COLORMAP_BYTES = 3 * 256 * 2


def supports_axes(series: ImageSeries) -> bool:
    """Return True if ImageJ can represent the stack axes of `series`."""
    return bool(re.fullmatch("T?Z?C?|I|Q", series.stack_axes))


def supports_series(series: ImageSeries, dtype: np.dtype) -> bool:
    """Return True if ImageJ can represent the axes and samples of `series`, in `dtype`."""
    keyframe = find_keyframe(series)
    is_rgb = keyframe is None or keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    supports_samples = "S" not in series.axes or (series.get_size("S") == 3 and is_rgb)
    return (
        supports_axes(series) and supports_samples and dtype.name in ("uint8", "uint16", "int16", "float32")
    )


def build_description(
    original: bytes | None, series: ImageSeries, sizes: dict[str, int] | None, image_count: int
) -> bytes:
    """Build ImageJ's ImageDescription.

    Parameters
    ----------
    original : bytes, optional
        The input's ImageJ description. Without one, the calibration comes from `series`.
    series : ImageSeries
        The series that is described.
    sizes : dict, optional
        The sizes of C, Z and T. None keeps those of `original`.
    image_count : int
        The number of contiguous pages, or 0 if they are not contiguous.
    """
    if original is None:
        lines = [b"ImageJ=1.11a", *_format_calibration(series.metadata)]
    else:
        lines = original.rstrip(b"\0").splitlines()
        if series.has_new_interval:
            lines = [line for line in lines if not line.startswith((b"finterval=", b"tunit="))]
            lines.append(f"finterval={series.metadata.frame_interval}".encode())
    lines = [line for line in lines if not line.startswith(b"images=")]
    new_lines = [f"images={image_count}"] if image_count > 1 else []
    if sizes is not None:
        lines = [line for line in lines if not _SIZE_LINE.match(line)]
        size_lines = [f"{key}={sizes[axis]}" for axis, key in _SIZE_KEYS.items() if sizes.get(axis, 1) > 1]
        new_lines += [*size_lines, "hyperstack=true"] if size_lines else []
        if sizes.get("C", 1) > 1 and not any(line.startswith(b"mode=") for line in lines):
            has_colours = series.metadata.channel_colours or "S" in series.axes
            new_lines.append("mode=composite" if has_colours else "mode=grayscale")
    return b"\n".join([lines[0], *(line.encode() for line in new_lines), *lines[1:], b""])


def add_metadata(layout: SeriesLayout, record: RunRecord | None) -> list[str]:
    """Make a series an ImageJ file, by rewriting the tags of its first page.

    Parameters
    ----------
    layout : SeriesLayout
        The only series of the result. It is modified.
    record : RunRecord, optional
        Added to the text that Show Info prints.

    Returns
    -------
    list of str
        Descriptions of the metadata that ImageJ cannot hold.
    """
    series, dropped = layout.series, []
    sizes = {axis: series.get_size(axis) for axis in "TZC"}
    if "S" in series.axes and layout.dtype != series.dtype:  # ImageJ has no floating-point RGB
        layout.has_samples_as_channels = True
        sizes["C"] *= series.get_size("S")
    original = next(filter(is_imagej_description, get_descriptions(layout.first_tags)), None)
    has_new_sizes = (
        series.is_rearranged or layout.has_samples_as_channels or series.stack_axes in ("", "I", "Q")
    )
    description = build_description(
        original, series, sizes if has_new_sizes or not original else None, layout.page_count
    )
    if original and b"\ncf=" in original and layout.dtype != series.dtype:
        dropped.append("the density calibration, which ImageJ does not apply to float32")

    varying_codes = layout.tag_summary.varying_codes
    page_luts = _read_page_luts(layout) if tag_codes.COLORMAP in varying_codes and "C" in series.axes else []
    kept_codes = {tag_codes.PAGE_NUMBER, *_LABEL_TAGS, *tag_codes.RESOLUTION_TAGS}
    kept_codes |= {tag_codes.COLORMAP} if page_luts else set()
    dropped += [
        f"later pages' values of the tag {get_tag_name(code)}" for code in sorted(varying_codes - kept_codes)
    ]

    moved_codes = {*_LABEL_TAGS, *tag_codes.IMAGEJ_METADATA_TAGS}
    if layout.dataset.format_name == "scanimage":  # as a tag, its header would make readers expect its layout
        moved_codes.add(tag_codes.SOFTWARE)
    binary_tags = _build_binary_tags(layout, _collect_info(layout, moved_codes, record), page_luts)
    kept_tags = [tag for tag in layout.first_tags if tag.code not in moved_codes]
    layout.first_tags = [Tag(tag_codes.DESCRIPTION, ASCII, description), *kept_tags, *binary_tags]
    return dropped


def _format_calibration(metadata: ImageMetadata) -> list[bytes]:
    unit = "micron" if metadata.pixel_width or metadata.z_step else None
    values = {"unit": unit, "spacing": metadata.z_step, "finterval": metadata.frame_interval}
    return [f"{key}={value}".encode() for key, value in values.items() if value]


def _collect_info(layout: SeriesLayout, moved_codes: set[int], record: RunRecord | None) -> list[str]:
    """Return the texts that ImageJ has no field for, which Show Info prints."""
    texts = [text for text in get_descriptions(layout.first_tags) if not is_imagej_description(text)]
    codes = (
        []
        if tag_codes.MICROMANAGER_METADATA in layout.tag_summary.varying_codes
        else [tag_codes.MICROMANAGER_METADATA]
    )
    codes += [tag_codes.SOFTWARE] if tag_codes.SOFTWARE in moved_codes else []
    texts += [tag.value or b"" for code in codes for tag in layout.first_tags if tag.code == code]
    headers = layout.dataset.instrument_headers | ({RECORD_NAME: record.to_dict()} if record else {})
    return [
        *map(decode_tag_text, texts),
        *(f"{name} = {encode_json(value)}" for name, value in headers.items()),
    ]


def _build_binary_tags(layout: SeriesLayout, info: list[str], page_luts: list[np.ndarray]) -> list[Tag]:
    """Return the input's lookup tables, ranges and ROIs, with `info` and the slice labels added."""
    dataset, series = layout.dataset, layout.series
    fields = {key: value for key, value in (dataset.imagej_metadata or {}).items() if key in _BINARY_KEYS}
    fields["Info"] = "\n".join(filter(None, (fields.get("Info"), *info)))
    if any(labels := _build_labels(layout)):
        fields["Labels"] = labels
    colours = series.metadata.channel_colours
    if len(colours) == series.get_size("C") > 1 and "LUTs" not in fields:
        fields["LUTs"] = [
            np.outer(colour, np.arange(256) / 255).round().astype(np.uint8) for colour in colours
        ]
    elif page_luts:
        fields.setdefault("LUTs", page_luts)
    tags = imagej_metadata_tag(fields, dataset.byteorder)
    return [Tag(code, data_type, value) for code, data_type, _, value, _ in tags]


def _build_labels(layout: SeriesLayout) -> list[str]:
    """Return a slice label for each page, or an empty list."""
    series, labels = layout.series, []
    metadata = series.locate_plane(0)[0].metadata
    if metadata.plane_labels or metadata.channel_names or metadata.timestamps:
        labels = [_format_label(series, plane_index) for plane_index in range(series.plane_count)]
    varying_codes = _LABEL_TAGS & layout.tag_summary.varying_codes
    if varying_codes and not series.metadata.plane_labels:
        pages = [remove_layout_descriptions(layout.first_tags), *layout.iterate_later_tags()]
        texts = [
            "\n".join(decode_tag_text(tag.value) for tag in tags if tag.code in varying_codes)
            for tags in pages
        ]
        labels = [
            "\n".join(filter(None, pair)) for pair in zip(labels or [""] * len(texts), texts, strict=True)
        ]
    return [label for label in labels for _ in range(layout.page_count // series.plane_count)]


def _format_label(series: ImageSeries, plane_index: int) -> str:
    """Return a plane's channel name and timestamp, for which ImageJ has no field, and its own label."""
    origin, index = series.locate_plane(plane_index)
    metadata, prefixes = origin.metadata, []
    coordinates = dict(zip(origin.stack_axes, np.unravel_index(index, origin.stack_shape), strict=True))
    if len(metadata.channel_names) == origin.get_size("C"):
        prefixes.append(metadata.channel_names[coordinates.get("C", 0)])
    timestamp_count = len(metadata.timestamps)
    if timestamp_count > 1 and timestamp_count in (origin.get_size("T"), origin.plane_count):
        timestamp = metadata.timestamps[index if timestamp_count == origin.plane_count else coordinates["T"]]
        prefixes.append(f"t={timestamp:.3f} s")
    label = metadata.plane_labels[index] if index < len(metadata.plane_labels) else ""
    return "\n".join(filter(None, (" ".join(prefixes), label)))


def _read_page_luts(layout: SeriesLayout) -> list[np.ndarray]:
    """Return a (3, 256) table for each channel, from its page's colour map, as Bio-Formats writes them."""
    pages = [
        layout.first_tags,
        *itertools.islice(layout.iterate_later_tags(), layout.series.get_size("C") - 1),
    ]
    values = [tag.value for tags in pages for tag in tags if tag.code == tag_codes.COLORMAP and tag.value]
    tables = [
        np.frombuffer(value, f"{layout.dataset.byteorder}u2")
        for value in values
        if len(value) == _COLORMAP_BYTES
    ]
    return (
        [(table >> 8).astype(np.uint8).reshape(3, 256) for table in tables]
        if len(tables) == len(pages)
        else []
    )
