"""Colour maps: a lookup table for intensities, indexed colour, or a grey ramp with annotation colours."""

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage

from fastdenoise.io.series import ImageSeries

_MAX_RAMP_CURVATURE = 2  # the median second difference of a smooth ramp, in 8-bit steps
_SAMPLED_ROW_COUNT, _SAMPLED_VALUE_COUNT = 2048, 2**20


def _get_colours(page: TiffPage) -> np.ndarray:
    """Return the colour map as (N, 3) red, green and blue, from 0 to 255."""
    colours = np.asarray(page.colormap).T.astype(np.int32)
    return colours >> 8 if colours.max() > 255 else colours


def find_annotation_values(page: TiffPage) -> tuple[int, ...]:
    """Return the entries of the grey palette of `page` that a Zeiss SEM reserves for coloured overlays."""
    if not page.is_sem or page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return ()
    colours = _get_colours(page)
    non_grey = np.flatnonzero((np.abs(colours - np.arange(len(colours))[:, None]) > 1).any(axis=1))
    return tuple(non_grey.tolist()) if len(non_grey) < len(colours) // 4 else ()


def is_indexed_colour(series: ImageSeries, page: TiffPage) -> bool:
    """Return True if a palette lists unrelated colours, and False if it is a lookup table for intensities.

    Parameters
    ----------
    series : ImageSeries
        The image, of which the middle plane is sampled.
    page : tifffile.TiffPage
        Its first page.
    """
    if page.colormap is None or page.is_lsm or page.is_sem or page.colormap.shape[1] < 2**page.bitspersample:
        return False
    colours = _get_colours(page)
    values = series.read_plane(series.plane_count // 2, slice(_SAMPLED_ROW_COUNT))
    minimum, maximum = int(values.min()), int(values.max())
    used_colours = colours[max(min(minimum, maximum - 3), 0) : max(maximum, 3) + 1]
    if np.median(np.abs(np.diff(used_colours, 2, axis=0)).max(axis=1)) <= _MAX_RAMP_CURVATURE:
        return False
    if not (page.parent.is_imagej or page.parent.is_ome or page.parent.is_stk):
        return True
    # Microscopy programs also offer random tables. With one, the values are smoother than their colours.
    values = values.ravel()[:_SAMPLED_VALUE_COUNT]
    return _compute_roughness(values[:, None].astype(np.int32)) >= 0.8 * _compute_roughness(colours[values])


def _compute_roughness(pixels: np.ndarray) -> float:
    """Return the mean absolute difference of adjacent pixels, over that of random pairs."""
    random_difference = np.abs(pixels - np.random.default_rng(0).permutation(pixels)).mean()
    return float(np.abs(np.diff(pixels, axis=0)).mean() / random_difference) if random_difference else 0.0
