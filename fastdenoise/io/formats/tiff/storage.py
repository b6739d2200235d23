"""The planes of a TIFF series, and the meaning of their values."""

import math
from pathlib import Path

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.pages import PageReader
from fastdenoise.io.formats.tiff.palette import find_annotation_values
from fastdenoise.io.metadata import PixelFormat
from fastdenoise.io.series import ImageSeries
from fastdenoise.io.storage import PlaneStorage

_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


class TiffStorage(PlaneStorage):
    """Maps planes to pages. One page may hold several planes, as the channels of an LSM file do.

    Parameters
    ----------
    pages : PageReader
        The pages of the series.
    axes : str
        The axes of the series.
    shape : tuple of int
        Its shape.
    first_index : int, optional
        For a flat list of pages, the index of the plane in the first. The planes before it and after the last
        page are missing.
    """

    def __init__(
        self, pages: PageReader, axes: str, shape: tuple[int, ...], first_index: int | None = None
    ) -> None:
        super().__init__(axes, shape, pages.dtype)
        self.pages = pages
        self._sizes = dict(zip(self.plane_axes, self.plane_shape, strict=True))
        self.is_stream, self.first_index = first_index is not None, first_index or 0
        step = pages.keyframe.size // math.prod(self.plane_shape)
        self.missing_planes = frozenset(
            [
                *range(self.first_index),
                *(page * step + index for page in pages.missing_pages for index in range(step)),
                *range(self.first_index + pages.page_count * step, math.prod(shape[: -len(self.plane_axes)])),
            ]
        )

    def read_plane(self, plane_index: int, rows: slice) -> np.ndarray:
        plane_index -= self.first_index
        plane_size, height = math.prod(self.plane_shape), self._sizes["Y"]
        page_index, offset = divmod(plane_index * plane_size, self.pages.keyframe.size)
        start, stop, step = rows.indices(height)
        if self.plane_axes[0] == "Y" and step == 1:
            row_size, row_count = plane_size // height, max(stop - start, 0)
            values = self.pages.read_values(page_index, offset + start * row_size, row_count * row_size)
            return values.reshape(row_count, *self.plane_shape[1:])
        plane = self.pages.read_values(page_index, offset, plane_size).reshape(self.plane_shape)
        return plane[rows] if self.plane_axes[0] == "Y" else plane[:, rows]

    def release_resources(self) -> None:
        self.pages.clear_cache()

    def get_pixel_format(self) -> PixelFormat:
        page, sample_count = self.pages.keyframe, self._sizes.get("S", 1)
        extra_samples = enumerate(page.extrasamples, sample_count - len(page.extrasamples))
        return PixelFormat(
            bit_depth=page.bitspersample if isinstance(page.bitspersample, int) else None,
            alpha_indices=tuple(
                index for index, kind in extra_samples if kind in _ALPHA_SAMPLES and index > 0
            ),
            # In other files, the value under a transparent pixel may still be a measurement.
            is_transparent_invalid=page.is_geotiff or EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            has_signed_chroma=page.photometric == PHOTOMETRIC.CIELAB and self.dtype.kind == "u",
            no_data_values=_read_no_data_values(page, self.dtype),
            annotation_values=find_annotation_values(page),
            data_bar_height=self._find_data_bar_height(),
        )

    def _find_data_bar_height(self) -> int:
        """Return the number of rows of an electron microscope's data bar, or 0."""
        page, height = self.pages.keyframe, self._sizes["Y"]
        if not any(code in page.tags for code in tag_codes.ELECTRON_MICROSCOPE_TAGS):
            return 0
        fei_header = page.tags.valueof(tag_codes.FEI_HELIOS) or page.tags.valueof(tag_codes.FEI_SFEG)
        scan_height = fei_header.get("Image", {}).get("ResolutionY") if isinstance(fei_header, dict) else None
        if isinstance(scan_height, int) and 0 < scan_height <= height:
            return height - scan_height
        # Other vendors do not store it. A bar starts with a flat row, and two values fill most of its area.
        bottom = self.read_plane(0, slice(height - height // 4, height))
        if "S" in self.plane_axes:
            bottom = bottom.take(0, axis=self.plane_axes.index("S"))
        is_flat_row = (bottom == np.median(bottom, axis=1, keepdims=True)).mean(axis=1) > 0.9
        for row in map(int, np.flatnonzero(is_flat_row)):
            counts = np.unique(bottom[row:], return_counts=True)[1]
            if np.sort(counts)[-2:].sum() > 0.7 * counts.sum():
                return len(bottom) - row
        return 0


def _read_no_data_values(page: TiffPage, dtype: np.dtype) -> tuple[float, ...]:
    """Return GDAL's no-data value, if there is one that `dtype` can represent."""
    try:
        value = float(str(page.tags.valueof(tag_codes.GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return ()
    if dtype.kind == "f":
        maximum = float(np.finfo(dtype).max)  # written with too few digits, the value may lie just beyond
        return (min(max(value, -maximum), maximum),) if math.isfinite(value) else ()
    return (int(value),) if value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else ()


def find_keyframe(series: ImageSeries) -> TiffPage | None:
    """Return the page whose tags describe `series`, or None if it was read from another format."""
    return series.storage.pages.keyframe if isinstance(series.storage, TiffStorage) else None


def count_planes_per_page(series: ImageSeries) -> int:
    """Return the number of planes of `series` in each page of its input."""
    keyframe = find_keyframe(series)
    return 1 if keyframe is None else keyframe.size // math.prod(series.plane_shape)


def locate_ifd(series: ImageSeries, plane_index: int) -> tuple[Path, int] | None:
    """Return the file and offset of the IFD of the plane at `plane_index` of `series`, if it has one."""
    origin, index_in_origin = series.locate_plane(plane_index)
    if not isinstance(origin.storage, TiffStorage):
        return None
    storage = origin.storage
    if index_in_origin in storage.missing_planes:  # the result's first page must have the file's header
        return None if index_in_origin else storage.pages.locate_ifd(None)
    return storage.pages.locate_ifd((index_in_origin - storage.first_index) // count_planes_per_page(origin))
