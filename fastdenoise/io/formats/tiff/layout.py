"""Planning a TIFF result before any pixel is known: its variant, its pages and their tags."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tifffile import COMPRESSION, RESUNIT

from fastdenoise.io.description import describe_metadata
from fastdenoise.io.formats.tiff import exif, imagej, ome
from fastdenoise.io.formats.tiff.dataset import CHUNKED_FORMAT, FOREIGN_FORMAT, TiffDataset
from fastdenoise.io.formats.tiff.descriptions import (
    get_descriptions,
    is_shaped_description,
    remove_layout_descriptions,
)
from fastdenoise.io.formats.tiff.ifd import ASCII, Tag, make_text_tag
from fastdenoise.io.formats.tiff.record import add_record_tag
from fastdenoise.io.formats.tiff.series_layout import SeriesLayout
from fastdenoise.io.formats.tiff.storage import count_planes_per_page, find_keyframe
from fastdenoise.io.formats.tiff.tag_codes import DESCRIPTION
from fastdenoise.io.formats.tiff.tags import count_tag_bytes, get_tag_name, iterate_page_tags, summarise_tags
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageSeries

IMAGEJ, OME, PLAIN = "ImageJ", "OME", "TIFF"
_MAX_CLASSIC_BYTES = 2**32 - 2**25
_MAX_IFD_BYTES = 256  # an allowance for each page's own entries
_MICRONS_PER_CENTIMETRE = 1e4
# These store their axes and calibration in structures that cannot be written, so they are converted.
_CONVERTED_FORMATS = {"lsm", "stk", "fluoview", "mmstack", "ndtiff", FOREIGN_FORMAT}


class TiffLayout:
    """The plan of one result file.

    Parameters
    ----------
    dataset : TiffDataset
        The input.
    dtypes : sequence of numpy.dtype
        The output dtype of each of `dataset.images`.
    record : RunRecord, optional
        Stored in the first page.
    prefers_ome : bool
        Whether the result is OME-TIFF wherever OME has its dtypes.

    Attributes
    ----------
    variant : "ImageJ", "OME" or "TIFF"
        The kind of metadata that the result has.
    series_layouts : list of SeriesLayout
        The series that are written, in order.
    dropped : list of str
        Descriptions of what the result does not keep.
    """

    def __init__(
        self,
        dataset: TiffDataset,
        dtypes: Sequence[np.dtype],
        record: RunRecord | None,
        prefers_ome: bool = False,
    ) -> None:
        self.dataset, self.dropped = dataset, list(dataset.dropped)
        self._dropped_codes: set[int] = set()
        self._is_rearranged = any(series.is_rearranged for series in dataset.series)
        self.variant = self._choose_variant(dtypes, prefers_ome)
        self.scanimage_block = dataset.scanimage_block if self.variant == PLAIN else b""
        # Only the input's own description can place a thumbnail or label among the images.
        keeps_copied_series = dataset.ome_root is not None or self.variant == PLAIN
        self.series_layouts: list[SeriesLayout] = []
        remaining_dtypes = iter(dtypes)
        for series in dataset.series:
            if series.copy_reason and not keeps_copied_series:
                self.dropped.append(series.copy_reason)
            else:
                dtype = series.dtype if series.copy_reason else next(remaining_dtypes)
                self.series_layouts.append(self._plan_series(series, dtype))
        first = self.series_layouts[0]
        if self.variant == IMAGEJ:
            self.dropped += imagej.add_metadata(first, record)
        elif self.variant == OME:
            self.dropped += ome.add_metadata(self.series_layouts, record)
        elif self.scanimage_block and imagej.supports_axes(first.series):
            self._add_second_description()
        else:
            self._add_shaped_descriptions()
        if self.variant == PLAIN and dataset.format_name == FOREIGN_FORMAT:
            kinds = (describe_metadata(series).items() for series in dataset.images)
            self.dropped += [text for items in kinds for key, text in items if key not in ("axes", "pixel")]
        if dataset.scanimage_block and not self.scanimage_block:
            self.dropped.append("ScanImage's header block")
        if record:
            record = replace(record, instrument_headers=dataset.instrument_headers)
            first.first_tags = add_record_tag(first.first_tags, record)
        self.dropped += [f"the tag {get_tag_name(code)}" for code in sorted(self._dropped_codes)]

    @property
    def byte_count(self) -> int:
        """An upper bound on the file size, without compression."""
        return len(self.scanimage_block) + sum(
            layout.pixel_bytes
            + count_tag_bytes(layout.first_tags)
            + (0 if self.variant == IMAGEJ else layout.tag_summary.byte_count)
            + _MAX_IFD_BYTES * layout.page_count
            for layout in self.series_layouts
        )

    @property
    def exceeds_classic_size(self) -> bool:
        return self.byte_count > _MAX_CLASSIC_BYTES

    def _needs_new_axes(self) -> bool:
        """Return True if the input's own way of storing its axes cannot describe the result."""
        format_name, series = self.dataset.format_name, self.dataset.series[0]
        if format_name == "scanimage" and (keyframe := find_keyframe(series)) is not None:
            return self._is_rearranged or series.stack_axes not in ("", "I") or keyframe.parent.is_bigtiff
        return self._is_rearranged or format_name in _CONVERTED_FORMATS

    def _choose_variant(self, dtypes: Sequence[np.dtype], prefers_ome: bool) -> str:
        dataset, images = self.dataset, self.dataset.images
        if dataset.ome_root is not None:
            return OME
        is_foreign = dataset.format_name == FOREIGN_FORMAT
        fits_imagej = len(images) == 1 and imagej.supports_series(images[0], dtypes[0])
        if is_foreign:
            prefers_ome |= not fits_imagej or bool(images[0].metadata.stage_positions)
        if prefers_ome and all(map(ome.supports_dtype, dtypes)):
            return OME
        if dataset.scanimage_block:  # its readers find the block only in a BigTIFF with the original tags
            return PLAIN
        is_imagej = dataset.format_name == "imagej" and len(dataset.series) == 1
        if is_imagej and (not self._is_rearranged or imagej.supports_axes(images[0])):
            return IMAGEJ
        if self._needs_new_axes():
            if fits_imagej:
                return IMAGEJ
            if all(map(ome.supports_series, images, dtypes)):
                return OME
        return PLAIN

    def _plan_series(self, series: ImageSeries, dtype: np.dtype) -> SeriesLayout:
        is_plain = self.variant == PLAIN
        plane_step = count_planes_per_page(series) if is_plain and not series.is_rearranged else 1
        is_chunked = self.dataset.format_name == CHUNKED_FORMAT
        pages = iterate_page_tags(series, plane_step, self.dataset.byteorder, self._dropped_codes)
        if is_chunked:
            pages = itertools.chain([next(pages)], map(remove_layout_descriptions, pages))
        summary = summarise_tags(pages)
        sub_ifds = exif.read_sub_ifds(series)
        self._dropped_codes.update(code for code, tags in sub_ifds.items() if not tags)
        if series.plane_count > plane_step and exif.read_sub_ifds(series, plane_step) not in ({}, sub_ifds):
            self.dropped.append("later pages' EXIF tags")
        layout = SeriesLayout(
            dataset=self.dataset,
            series=series,
            dtype=dtype,
            planes_per_page=plane_step,
            tag_summary=summary,
            first_tags=[*summary.first_tags, *exif.make_placeholder_tags(sub_ifds)],
            sub_ifds=sub_ifds,
            keeps_layout_descriptions=is_plain and not (self._is_rearranged or is_chunked),
            resolution=self._compute_resolution(series),
        )
        # ImageJ writes uncompressed strips, and reads those fastest.
        if self.variant != IMAGEJ and (keyframe := layout.keyframe) is not None:
            layout.is_compressed, layout.is_tiled = (
                keyframe.compression != COMPRESSION.NONE,
                keyframe.is_tiled,
            )
        return layout

    def _compute_resolution(self, series: ImageSeries) -> tuple[float, float, int] | None:
        """Return new resolution tags, if the input stores its pixel size where the result cannot."""
        width, height = series.metadata.pixel_width, series.metadata.pixel_height
        format_name, keyframe = self.dataset.format_name, find_keyframe(series)
        if not (width and height) or format_name in ("imagej", "ome"):
            return None
        if self.variant == IMAGEJ:
            return 1 / width, 1 / height, RESUNIT.NONE
        if (
            self.variant == OME
            or format_name in _CONVERTED_FORMATS
            or (keyframe is not None and keyframe.is_sis)
        ):
            return _MICRONS_PER_CENTIMETRE / width, _MICRONS_PER_CENTIMETRE / height, RESUNIT.CENTIMETER
        return None

    def _add_second_description(self) -> None:
        """Give the axes and calibration in ImageJ's form, after ScanImage's description of the frame."""
        layout = self.series_layouts[0]
        sizes = {axis: layout.series.get_size(axis) for axis in "TZC"}
        description = imagej.build_description(None, layout.series, sizes, image_count=0)
        layout.first_tags = [
            *remove_layout_descriptions(layout.first_tags),
            Tag(DESCRIPTION, ASCII, description),
        ]
        metadata = layout.series.metadata
        if metadata.pixel_width and metadata.pixel_height:
            layout.resolution = 1 / metadata.pixel_width, 1 / metadata.pixel_height, RESUNIT.NONE

    def _add_shaped_descriptions(self) -> None:
        """Write tifffile's JSON description where the input's does not describe the result."""
        layouts = self.series_layouts
        # Series that differed only in their encoding would be read back as one.
        would_merge = len({(layout.page_shape, layout.dtype) for layout in layouts}) < len(layouts)
        needs_shape = self._needs_new_axes() or (would_merge and self.dataset.format_name == "generic")
        needs_shape |= self.dataset.format_name == CHUNKED_FORMAT
        for layout in layouts:
            texts = filter(is_shaped_description, get_descriptions(layout.first_tags))
            fields = json.loads(next(texts, b"{}"))
            if needs_shape:
                fields |= {"shape": layout.series.shape, "axes": layout.series.axes}
            if fields.pop("truncated", False) or needs_shape:  # every page of the result has an IFD
                description = make_text_tag(DESCRIPTION, json.dumps(fields))
                layout.first_tags = [description, *remove_layout_descriptions(layout.first_tags)]
