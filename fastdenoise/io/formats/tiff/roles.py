"""Deciding which series are denoised, and which are copied because denoising would only damage them."""

import re
from dataclasses import replace

from tifffile import PHOTOMETRIC, TiffPage

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.palette import is_indexed_colour
from fastdenoise.io.series import ImageSeries

_MASK = "a mask"
_AUXILIARY_NAME = re.compile(r"(thumbnail|label|macro|overview|preview|mask)( image)?", re.IGNORECASE)
_ENCODED_PHOTOMETRICS: dict[int, str] = {
    PHOTOMETRIC.CFA: "a raw colour mosaic",
    PHOTOMETRIC.LOGL: "log-coded",
    PHOTOMETRIC.LOGLUV: "log-coded",
}


def assign_roles(all_series: list[ImageSeries], keyframes: list[TiffPage]) -> tuple[ImageSeries, ...]:
    """Set the `copy_reason` and `valid_mask` of each series.

    Parameters
    ----------
    all_series : list of ImageSeries
        Every series of a file.
    keyframes : list of tifffile.TiffPage
        The first page of each.

    Raises
    ------
    DataError
        If no series can be denoised.
    """
    pairs = list(zip(all_series, keyframes, strict=True))
    auxiliary_roles = [_classify_auxiliary(series, page, all_series) for series, page in pairs]
    if all(auxiliary_roles):
        auxiliary_roles[0] = None
    reasons = [
        role or _classify_non_intensity(*pair) for role, pair in zip(auxiliary_roles, pairs, strict=True)
    ]
    if all(reasons):
        raise DataError(f"is {reasons[auxiliary_roles.index(None)]}, for which denoising has no meaning")
    masks = {
        series.shape: series for series, reason in zip(all_series, reasons, strict=True) if reason == _MASK
    }

    def find_mask(series: ImageSeries) -> ImageSeries | None:
        return masks.get(
            tuple(size for axis, size in zip(series.axes, series.shape, strict=True) if axis != "S")
        )

    return tuple(
        replace(series, copy_reason=reason, valid_mask=None if reason else find_mask(series))
        for series, reason in zip(all_series, reasons, strict=True)
    )


def _classify_auxiliary(series: ImageSeries, page: TiffPage, all_series: list[ImageSeries]) -> str | None:
    """Describe a series that only accompanies the others, or return None."""
    if page.is_mask or page.photometric == PHOTOMETRIC.MASK:
        return _MASK
    if match := _AUXILIARY_NAME.fullmatch(series.name):
        return f"the {match[1].lower()} image"
    if page.is_reduced:
        return "a thumbnail"
    is_olympus = str(page.tags.valueof(tag_codes.MAKE)).startswith("Olympus Soft Imaging")
    if (
        is_olympus
        and "S" in series.axes
        and any(other.dtype.itemsize > series.dtype.itemsize for other in all_series)
    ):
        return "a preview"
    return None


def _classify_non_intensity(series: ImageSeries, page: TiffPage) -> str | None:
    """Describe a series whose values cannot be averaged, or return None."""
    if series.dtype.kind == "b":
        return "a 1-bit image"
    if series.dtype.kind == "c":
        return "an image of complex numbers"
    if page.photometric == PHOTOMETRIC.PALETTE and is_indexed_colour(series, page):
        return "indexed colour"
    return _ENCODED_PHOTOMETRICS.get(page.photometric)
