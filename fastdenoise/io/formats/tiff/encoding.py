"""Writing the pages that a layout describes, through tifffile."""

import itertools
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffWriter

from fastdenoise.io.formats.tiff import exif, tag_codes
from fastdenoise.io.formats.tiff.ifd import RATIONAL, SIGNED_RATIONAL, Tag
from fastdenoise.io.formats.tiff.layout import IMAGEJ, PLAIN, TiffLayout
from fastdenoise.io.formats.tiff.series_layout import SeriesLayout

_WriteOptions = dict[str, Any]  # keywords of `TiffWriter.write`
_JPEG_COMPRESSIONS = (
    COMPRESSION.OJPEG,
    COMPRESSION.JPEG,
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.ALT_JPEG,
    COMPRESSION.JPEG_LOSSY,
)
_TILE_ALIGNMENT = 16


def write_tiff(
    file: BinaryIO, layout: TiffLayout, read_page: Callable[[int, int], np.ndarray] | None
) -> list[list[int]]:
    """Write every page of a result.

    Parameters
    ----------
    file : binary file
        An empty file, open for reading and writing.
    layout : TiffLayout
        The pages and their tags.
    read_page : callable, optional
        Returns the pixels for an image index and a page index. Without it, space is reserved for the pixels
        of the images. Copied series are always written.

    Returns
    -------
    list of list of int
        For each image, the data offset of every page, or only of the first if the pages are contiguous.
    """
    has_single_ifd = layout.variant == IMAGEJ and layout.exceeds_classic_size  # ImageJ's form above 4 GB
    is_bigtiff = bool(layout.scanimage_block) or (layout.exceeds_classic_size and not has_single_ifd)
    is_scanimage = layout.dataset.format_name == "scanimage" or bool(layout.scanimage_block)
    data_offsets: list[list[int]] = []
    with TiffWriter(file, bigtiff=is_bigtiff, byteorder=layout.dataset.byteorder, ome=False) as tiff:
        tiff.filehandle.write(layout.scanimage_block)
        for series_layout in layout.series_layouts:
            is_copied = bool(series_layout.series.copy_reason)
            page_shape, dtype = series_layout.page_shape, series_layout.dtype
            is_contiguous = layout.variant == IMAGEJ or not (
                series_layout.tag_summary.varying_codes or is_scanimage
            )
            if is_contiguous and not (is_copied or read_page):
                shape = page_shape if has_single_ifd else (series_layout.page_count, *page_shape)
                options = _build_options(layout.variant, series_layout, series_layout.first_tags)
                data_offsets.append([_write_pages(tiff, options | {"shape": shape, "dtype": dtype})])
                continue
            offsets = []
            all_tags = itertools.chain([series_layout.first_tags], series_layout.iterate_later_tags())
            for page_index, tags in enumerate(all_tags):
                options = _build_options(layout.variant, series_layout, tags)
                if is_copied:
                    options |= _get_compression_options(series_layout) | {
                        "data": _read_input_page(series_layout, page_index)
                    }
                elif read_page:
                    options |= _get_compression_options(series_layout) | {
                        "data": read_page(len(data_offsets), page_index)
                    }
                else:
                    options |= {"shape": page_shape, "dtype": dtype}
                offsets.append(_write_pages(tiff, options))
            if not is_copied:
                data_offsets.append(offsets)
    page_index = 0
    for series_layout in layout.series_layouts:
        if any(series_layout.sub_ifds.values()):
            exif.write_sub_ifds(file, page_index, series_layout.sub_ifds)
        page_index += series_layout.page_count
    return data_offsets


def _write_pages(tiff: TiffWriter, options: _WriteOptions) -> int:
    """Write one page or contiguous pages. Return the data offset, or 0 if they are compressed or tiled."""
    extent = tiff.write(**options, metadata=None, software=False, returnoffset=True)
    return extent[0] if extent else 0


def _read_input_page(layout: SeriesLayout, page_index: int) -> np.ndarray:
    plane_indices = range(page_index * layout.planes_per_page, (page_index + 1) * layout.planes_per_page)
    return np.stack([layout.series.read_plane(index) for index in plane_indices]).reshape(layout.page_shape)


def _build_options(variant: str, layout: SeriesLayout, tags: list[Tag]) -> _WriteOptions:
    options = _get_photometric_options(layout) | _get_resolution_options(layout, tags or layout.first_tags)
    # A colour map that no longer fits the dtype is copied as a plain tag, where ImageJ still finds it.
    skipped_codes = (*tag_codes.RESOLUTION_TAGS, *([tag_codes.COLORMAP] if "colormap" in options else []))
    return options | {
        "extratags": [_convert_tag(tag, variant, layout) for tag in tags if tag.code not in skipped_codes]
    }


def _get_compression_options(layout: SeriesLayout) -> _WriteOptions:
    options: _WriteOptions = {}
    if layout.is_compressed:  # without a predictor, which ImageJ would ignore
        options |= {"compression": "zlib", "maxworkers": 1}
    if layout.is_tiled and (page := layout.keyframe) is not None:
        sides = (page.tilelength, page.tilewidth)
        options["tile"] = tuple(-(-side // _TILE_ALIGNMENT) * _TILE_ALIGNMENT for side in sides)
    return options


def _convert_tag(tag: Tag, variant: str, layout: SeriesLayout) -> tuple[object, ...]:
    """Return `tag` as an entry of tifffile's `extratags`."""
    is_first_page_only = tag not in layout.tag_summary.common_tags or (
        tag.code == tag_codes.DESCRIPTION and variant != PLAIN
    )
    if tag.data_type in (RATIONAL, SIGNED_RATIONAL):  # tifffile miscounts rationals that are given as bytes
        dtype = layout.dataset.byteorder + ("u4" if tag.data_type == RATIONAL else "i4")
        values = np.frombuffer(tag.value or b"", dtype)
        return tag.code, tag.data_type, len(values) // 2, values.tolist(), is_first_page_only
    return tag.code, tag.data_type, None, tag.value, is_first_page_only


def _get_photometric_options(layout: SeriesLayout) -> _WriteOptions:
    """Return the options that say what the samples mean."""
    page = layout.keyframe
    axes = "YX" if len(layout.page_shape) == 2 else layout.series.plane_axes
    if page is not None and layout.planes_per_page > 1:
        axes = page.axes
    options: _WriteOptions = {"volumetric": "Z" in axes}
    if "S" in axes:
        options["planarconfig"] = "separate" if axes[0] == "S" else "contig"
    if page is None:
        is_rgb = "S" in axes and layout.series.get_size("S") in (3, 4)
        if "S" in axes:
            alpha_indices = layout.series.storage.get_pixel_format().alpha_indices
            extra_indices = range(3 if is_rgb else 1, layout.series.get_size("S"))
            options["extrasamples"] = [
                "unassalpha" if index in alpha_indices else "unspecified" for index in extra_indices
            ]
        return options | {"photometric": PHOTOMETRIC.RGB if is_rgb else PHOTOMETRIC.MINISBLACK}
    photometric = page.photometric
    options["subfiletype"] = page.subfiletype & (7 if photometric == PHOTOMETRIC.MASK else 3)
    if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS:
        photometric = PHOTOMETRIC.RGB  # the JPEG decoder has converted it
    if "S" in axes:
        options |= {"extrasamples": page.extrasamples} if page.extrasamples else {}
    elif photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE, PHOTOMETRIC.MASK):
        photometric = PHOTOMETRIC.MINISBLACK
    if photometric == PHOTOMETRIC.PALETTE:
        colormap, entry_count = page.colormap, 256**layout.dtype.itemsize
        can_index = layout.dtype.kind == "u" and "S" not in axes and entry_count <= 2**16
        if can_index and colormap is not None and colormap.shape[1] == 2**page.bitspersample:
            options["colormap"] = np.pad(
                colormap.astype(np.uint16), ((0, 0), (0, entry_count - colormap.shape[1]))
            )
        else:
            photometric = PHOTOMETRIC.MINISBLACK
    return options | {"photometric": photometric}


def _get_resolution_options(layout: SeriesLayout, tags: list[Tag]) -> _WriteOptions:
    if layout.resolution:
        return {"resolution": layout.resolution[:2], "resolutionunit": layout.resolution[2]}
    tags_by_code = {tag.code: tag for tag in tags}
    ratios = [
        struct.unpack_from(f"{layout.dataset.byteorder}II", tag.value or b"")
        for code in (tag_codes.X_RESOLUTION, tag_codes.Y_RESOLUTION)
        if (tag := tags_by_code.get(code)) and tag.data_type in (RATIONAL, SIGNED_RATIONAL)
    ]
    if layout.keyframe is None or not ratios or not all(denominator for _, denominator in ratios):
        return {}
    unit = layout.keyframe.tags.valueof(tag_codes.RESOLUTION_UNIT, RESUNIT.INCH)
    return {
        "resolution": (ratios[0], ratios[-1]),
        "resolutionunit": unit if unit in RESUNIT else RESUNIT.NONE,
    }
