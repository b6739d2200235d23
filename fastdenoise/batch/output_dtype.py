"""Choosing the dtype of a result, and casting to it."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastdenoise.io.source import SeriesSource
from fastdenoise.noise import NoiseModel
from fastdenoise.pipeline.axes import PlaneStack
from fastdenoise.pipeline.casting import cast_to_dtype

_QUANTISATION_SIGMA = 12**-0.5  # the standard deviation that rounding to integers adds
_MIN_PHOTOGRAPH_MEAN = 8  # counts
_DARK_COUNTS, _DARK_FRACTION = 2, 0.1  # a colour image with this many dark regions is not a photograph
_FLAT_SIGMAS = 10  # a region that varies by more keeps more error at its edges than rounding adds
_REGION_SIDE = 16
_SAMPLED_PLANE_COUNT, _BAND_COUNT, _BAND_HEIGHT = 4, 4, 256


def select_output_dtype(
    choice: str, source: SeriesSource, noise_models: Sequence[NoiseModel], uses_neighbours: bool
) -> np.dtype:
    """Select the dtype in which a result is stored.

    Parameters
    ----------
    choice : "auto", "same" or "float32"
        "auto" is the input's dtype, unless rounding to it would undo much of the gain.
    source : SeriesSource
        The input, of which a bounded sample is read.
    noise_models : sequence of NoiseModel
        One for each channel.
    uses_neighbours : bool
        Whether neighbouring planes lower the residual noise.
    """
    if choice == "float32" or (
        choice == "auto" and _is_rounding_significant(source, noise_models, uses_neighbours)
    ):
        return np.dtype(np.float32)
    return source.series.dtype


def cast_results(source: SeriesSource, results: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Cast denoised planes in one call, since small planes come by the thousand.

    Parameters
    ----------
    source : SeriesSource
        Gives the bit depth and the reserved values.
    results : sequence of ndarray
        Floating-point planes of one shape.
    dtype : numpy.dtype
        The output dtype.

    Returns
    -------
    ndarray
        The planes, stacked on a new first axis.
    """
    values = np.stack(results) if len(results) > 1 else results[0][None]
    if source.dtype.kind == "f" and dtype.kind != "f":  # NaN marks the pixels that `restore_plane` copies
        values = np.nan_to_num(values)
    return cast_to_dtype(
        values,
        dtype,
        bit_depth=source.pixel_format.bit_depth,
        reserved_values=source.reserved_values,
        clip_float_overflow=True,
    )


def _is_rounding_significant(
    source: SeriesSource, noise_models: Sequence[NoiseModel], uses_neighbours: bool
) -> bool:
    """Return True if rounding adds over a quarter to the residual variance of a channel's dimmest region."""
    series = source.series
    if series.dtype.kind == "f" or source.pixel_format.annotation_values:
        return False
    plane_count = max(map(series.get_size, "TZIQ")) if uses_neighbours else 1
    noise_reduction = min(3 * plane_count ** (1 / 3), 7)  # the input's noise over the result's
    for channel_index, noise in enumerate(noise_models):
        if noise.is_silent:
            continue
        means, deviations, peak = _measure_regions(source, channel_index)
        if not means.size or peak >= 2**21:  # float32 would have too few fractional bits
            continue
        sigmas = noise.sigma(means)
        flat_mask = deviations < _FLAT_SIGMAS * np.maximum(sigmas, _QUANTISATION_SIGMA)
        if not flat_mask.any():
            continue
        dimmest_sigma = float(np.mean(noise.sigma(means[flat_mask].min())))
        # Rounding was already most of the noise at every level, so there is no gain to lose.
        is_clean = (
            np.mean(noise.sigma(means.mean())) < 1.25 * _QUANTISATION_SIGMA
            and np.mean(noise.sigma(peak)) < 3 * _QUANTISATION_SIGMA
            and np.sqrt(means.var() + np.mean(deviations**2)) >= _FLAT_SIGMAS * sigmas.mean()
        )
        # Viewers take floating-point colour to end at 1, so only counts of a few photons are worth it.
        is_photograph = (
            "S" in series.axes
            and means.mean() > _MIN_PHOTOGRAPH_MEAN
            and np.mean(means < _DARK_COUNTS) < _DARK_FRACTION
        )
        if not is_clean and not is_photograph and dimmest_sigma / noise_reduction < 2 * _QUANTISATION_SIGMA:
            return True
    return False


def _measure_regions(source: SeriesSource, channel_index: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the mean and standard deviation of each sampled region, and the largest absolute value.

    Regions that are constant or have invalid pixels are omitted: rounding does not change padding.
    """
    means, deviations, peak = [], [], 0.0
    for band in _sample_bands(source, channel_index):
        height, width, sample_count = band.shape
        side_y, side_x = min(_REGION_SIDE, height), min(_REGION_SIDE, width)
        regions = band[: height - height % side_y, : width - width % side_x].astype(np.float64)
        regions = regions.reshape(height // side_y, side_y, width // side_x, side_x, sample_count)
        regions = regions.transpose(0, 2, 4, 1, 3).reshape(-1, sample_count, side_y * side_x)
        deviation = np.sqrt(regions.var(axis=2).mean(axis=1))
        means.append(regions.mean(axis=(1, 2))[deviation > 0])
        deviations.append(deviation[deviation > 0])
        peak = max(peak, float(np.fmax.reduce(np.abs(regions), axis=None, initial=0)))
    return np.concatenate(means), np.concatenate(deviations), peak


def _sample_bands(source: SeriesSource, channel_index: int) -> Iterator[np.ndarray]:
    """Yield full-width (H, W, S) bands of several planes, including the last, which may be bleached."""
    stack = PlaneStack(source, source.axes)
    channel_series = list(stack.iterate_series(channel_index))
    height = stack.plane_shape[0]
    band_count = min(-(-height // _BAND_HEIGHT), _BAND_COUNT)
    band_starts = np.linspace(0, max(height - _BAND_HEIGHT, 0), band_count).astype(int).tolist()
    plane_indices = np.linspace(
        0, len(channel_series) * stack.series_length - 1, _SAMPLED_PLANE_COUNT
    ).astype(int)
    for plane_index in np.unique(plane_indices).tolist():
        series_index, index = divmod(plane_index, stack.series_length)
        for start in band_starts:
            yield channel_series[series_index].read_planes(
                range(index, index + 1), slice(start, start + _BAND_HEIGHT)
            )[0]
