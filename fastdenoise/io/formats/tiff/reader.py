"""The TIFF reader: from tifffile's series to validated, calibrated image series."""

import math
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, TiffFile, TiffPage, TiffPageSeries

from fastdenoise.exceptions import DataError
from fastdenoise.io.axis_names import assign_letters
from fastdenoise.io.formats.tiff import scanimage, tag_codes
from fastdenoise.io.formats.tiff.chunks import join_appended_chunks
from fastdenoise.io.formats.tiff.dataset import Header, TiffDataset, list_ome_images, remove_ome_images
from fastdenoise.io.formats.tiff.fileset import TIFF_SUFFIXES, FileSet, find_file_set, is_companion_file
from fastdenoise.io.formats.tiff.metadata import read_ome_metadata, read_page_metadata
from fastdenoise.io.formats.tiff.opening import open_tiff, read_ifd_chain
from fastdenoise.io.formats.tiff.pages import PageReader
from fastdenoise.io.formats.tiff.roles import assign_roles
from fastdenoise.io.formats.tiff.storage import TiffStorage
from fastdenoise.io.reader import ImageReader, make_corruption_error, translate_read_errors
from fastdenoise.io.series import ImageSeries


class TiffImageReader(ImageReader):
    """Reads TIFF and the formats that are built on it."""

    suffixes = (*TIFF_SUFFIXES, ".lsm", ".stk", ".svs", ".qptiff", ".scn", ".ndpi", ".bif", ".gel", ".ptif")

    def find_paths(self, path: Path) -> tuple[Path, ...]:
        return find_file_set(path).paths

    def open_dataset(self, path: Path) -> TiffDataset:
        with translate_read_errors(), np.errstate(all="ignore"):
            file_set = find_file_set(path)
            first_path, *other_paths = [member for member in file_set.paths if not is_companion_file(member)]
            for other_path in other_paths:
                try:
                    read_ifd_chain(other_path)
                except DataError as error:
                    raise DataError(f"its file {other_path.name} {error}") from error
            chain = read_ifd_chain(first_path)
            file_set, absent_count = _remove_absent_images(file_set, len(chain.offsets))
            tiff, stale_count, ambiguity = open_tiff(first_path, file_set.ome_root, chain)
            with tiff:
                dataset = _build_dataset(tiff, file_set, chain.offsets)
        stale = [f"the count of {stale_count} planes in its ImageJ header"] if stale_count else []
        absent = [f"the images that were never acquired ({absent_count})"] if absent_count else []
        return replace(dataset, dropped=(*dataset.dropped, *stale, *absent), ambiguity=ambiguity)


def _remove_absent_images(file_set: FileSet, page_count: int) -> tuple[FileSet, int]:
    """Remove the images of a single OME-TIFF that start after its last page, and return their count too."""
    if file_set.ome_root is None or len(file_set.paths) > 1 or not page_count:
        return file_set, 0
    indices = {
        index
        for index, image in enumerate(list_ome_images(file_set.ome_root))
        if all(int(entry.get("IFD", 0)) >= page_count for entry in image.iterfind("{*}Pixels/{*}TiffData"))
    }
    if not indices:
        return file_set, 0
    return replace(file_set, ome_root=remove_ome_images(file_set.ome_root, indices)), len(indices)


def _build_dataset(tiff: TiffFile, file_set: FileSet, ifd_offsets: list[int]) -> TiffDataset:
    tiff_series, dropped = _remove_pyramid_levels(tiff)
    if not tiff_series:
        raise DataError("holds no image")
    tiff_series = join_appended_chunks(tiff_series)
    lock = threading.Lock()
    readers = [PageReader(series, ifd_offsets, lock) for series in tiff_series]
    keyframes = [reader.keyframe for reader in readers]
    all_series = list(map(_build_series, tiff_series, readers))
    format_name = _identify_variant(tiff, tiff_series, file_set)
    imagej_metadata = _read_imagej_metadata(tiff)
    if file_set.ome_root is None:
        records = [read_page_metadata(keyframe, imagej_metadata) for keyframe in keyframes]
    else:
        records = read_ome_metadata(file_set.ome_root)
        if format_name != "ome" or len(records) != len(all_series):
            raise make_corruption_error("its pages do not match its OME metadata")
    all_series = [
        replace(series, metadata=record) for series, record in zip(all_series, records, strict=True)
    ]
    if tiff_series[0].kind == "generic":
        _check_page_sizes(keyframes)
        _check_isolated_pages(tiff_series)
    if format_name == "scanimage":
        all_series = [scanimage.apply_header(all_series[0], keyframes[0])]
    if format_name == "mmstack" and len(file_set.paths) == 1:
        _check_micromanager_positions(tiff, all_series[0])
    if not dropped and (unused_count := len(ifd_offsets) - sum(reader.page_count for reader in readers)) > 0:
        dropped.append(f"{unused_count} pages that the metadata does not list")
    return TiffDataset(
        paths=file_set.paths,
        format_name=format_name,
        instrument_headers=_decode_vendor_tags(tiff, keyframes),
        series=assign_roles(all_series, keyframes),
        dropped=tuple(dropped),
        byteorder=tiff.byteorder,
        ome_root=file_set.ome_root,
        imagej_metadata=imagej_metadata,
        scanimage_block=scanimage.read_header_block(tiff),
    )


def _remove_pyramid_levels(tiff: TiffFile) -> tuple[list[TiffPageSeries], list[str]]:
    """Return the full-size series, and a note if levels are dropped: they would still show the noise."""
    full_size, has_levels = [], False
    for series in tiff.series:
        full_size.append(series)
        for level in series.levels[1:]:
            page = level.keyframe
            # tifffile takes any half-size image for a level.
            if series.kind == "generic" and not (page.is_reduced or page.is_subifd or page.is_tiled):
                full_size.append(level)
            else:
                has_levels = True
    return full_size, ["the pyramid's smaller levels"] if has_levels else []


def _build_series(series: TiffPageSeries, pages: PageReader) -> ImageSeries:
    """Split tifffile's axes into those across pages and those within one page."""
    page, sizes = pages.keyframe, list(zip(series.axes, series.shape, strict=True))
    split = next(
        (index for index in range(len(sizes)) if math.prod(series.shape[:index]) == pages.page_count), None
    )
    outer, inner = ([("I", pages.page_count)], []) if split is None else (sizes[:split], sizes[split:])
    if any(axis in "YX" and size > 1 for axis, size in outer):
        raise DataError(f"its axes are {series.axes}, so its pages are not images: save it with Y and X last")
    outer = [("Q" if axis == "S" else axis, size) for axis, size in outer if size > 1]
    inner = [(axis, size) for axis, size in inner if size > 1]
    page_axes = page.axes
    if page_axes == "SYX" and len(inner) == 3 and inner[0][0] not in "QYX" and inner[0][1] == page.shape[0]:
        page_axes = inner[0][0] + "YX"  # channels, and short stacks, may be stored as the samples of a page
    if page_axes not in ("YX", "YXS", "ZYXS") and page_axes[1:] != "YX":
        raise DataError(f"its pages have the axes {page_axes}, which is not supported")
    axes, shape = "".join(axis for axis, _ in outer) + page_axes, (*(size for _, size in outer), *page.shape)
    if series.kind == "ndtiff":  # it names every axis, so Q is a custom one, such as an angle
        axes = assign_letters(axes)
    return ImageSeries(series.name or "", axes, shape, TiffStorage(pages, axes, shape))


def _identify_variant(tiff: TiffFile, tiff_series: list[TiffPageSeries], file_set: FileSet) -> str:
    page = tiff.pages.first
    name = "imagej" if file_set.ome_root is None and page.is_imagej else tiff_series[0].kind
    is_scanimage = name in ("uniform", "generic") and len(tiff_series) == 1 and page.is_scanimage
    return "scanimage" if is_scanimage else name


def _read_imagej_metadata(tiff: TiffFile) -> Header | None:
    if tiff.pages.first.is_imagej and not tiff.is_imagej:  # it was opened so as to ignore stale sizes
        with TiffFile(tiff.filehandle.path) as reopened:
            return reopened.imagej_metadata
    return tiff.imagej_metadata


def _check_page_sizes(keyframes: list[TiffPage]) -> None:
    """Raise DataError for a page whose corrupt size or bit depth has split it off from its stack."""
    pages = [page for page in keyframes if page.compression == COMPRESSION.NONE]
    consistent_sizes = {page.nbytes for page in pages if sum(page.databytecounts) == page.nbytes}
    for page in pages:
        stored_size = sum(page.databytecounts)
        if not page.is_tiled and stored_size > page.nbytes and stored_size in consistent_sizes:
            raise make_corruption_error(
                f"a page declares the shape {page.shape}, but stores {stored_size} bytes"
            )


def _check_isolated_pages(tiff_series: list[TiffPageSeries]) -> None:
    """Raise DataError for one page inside a stack of its shape that other tags would remove from it."""
    stack_ranges = [
        (series.keyframe.shape, series.keyframe.treeindex, last_page.treeindex)
        for series in tiff_series
        if len(series) > 1 and (last_page := series[-1]) is not None
    ]
    for page in (series.keyframe for series in tiff_series if len(series) == 1):
        is_auxiliary = page.is_mask or page.is_reduced or page.is_subifd
        if not is_auxiliary and any(
            shape == page.shape and first < page.treeindex < last for shape, first, last in stack_ranges
        ):
            raise make_corruption_error(
                f"page {page.treeindex[0] + 1} has another dtype or encoding than the stack around it"
            )


def _check_micromanager_positions(tiff: TiffFile, series: ImageSeries) -> None:
    """Require one complete time point: an acquisition may stop early, but cannot lack a position."""
    summary = (tiff.micromanager_metadata or {})["Summary"]
    if series.plane_count < math.prod(
        int(summary.get(name, 1)) for name in ("Channels", "Slices", "Positions")
    ):
        raise DataError("part of its Micro-Manager dataset is missing")


def _decode_vendor_tags(tiff: TiffFile, keyframes: list[TiffPage]) -> dict[str, object]:
    headers: dict[str, object] = {}
    for keyframe in keyframes:
        for tag in keyframe.tags:
            if (name := tag_codes.VENDOR_POINTER_TAGS.get(tag.code)) and name not in headers:
                if name == "MetaMorph":
                    headers[name] = tiff.stk_metadata if tiff.is_stk else None
                elif keyframe.parent is tiff:
                    headers[name] = tag.value
    return {name: header for name, header in headers.items() if header is not None}
