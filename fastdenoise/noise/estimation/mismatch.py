"""Tests whether data has the noise that a saved model expects."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.noise.distribution import get_clip_limits
from fastdenoise.noise.estimation.autocorrelation import compute_dct_power
from fastdenoise.noise.estimation.band_power import measure_band_powers
from fastdenoise.noise.estimation.candidates import measure_noise
from fastdenoise.noise.estimation.clipping import find_clip_limits, undo_clipping
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE, Run
from fastdenoise.noise.estimation.patches import Patches, sample_patches
from fastdenoise.noise.estimation.variance_profile import VarianceProfile, measure_variance_profile
from fastdenoise.noise.model import NoiseModel

_MIN_PATCH_COUNT = 4  # independent ones
# The factor by which sigma may differ: within the model's span, above it on its line, and elsewhere.
_SPAN_TOLERANCE, _LINE_TOLERANCE, _EXTRAPOLATION_TOLERANCE = 1.45, 1.7, 3.0
_MAX_HIGH_BAND_SIGMA = 0.55  # of its sigma, that noise with a steep spectrum has in the high band
_MIN_PRECISE_BIN_COUNT = 4  # this many differing bins are a mismatch, if their errors are under 10%
_MIN_LOG_RATIO = 0.25  # of a fresh estimate's sigma to the model's, to confirm a mismatch
_MAX_LAG_DIFFERENCE = 0.25  # of the first-lag correlation, within one kind of noise


class _Mismatch(NamedTuple):
    level: float  # in the data's units
    sign: int  # 1 if the data is noisier than the model there, and -1 if it is quieter


def find_noise_mismatch(
    expected: NoiseModel, runs: Sequence[Run], estimate_noise: Callable[[], NoiseModel | None] | None = None
) -> str | None:
    """Return a message with both values if the data's noise clearly differs from the model's, else None.

    Uninformative data, such as blank frames or a tiny image, never differs.

    Parameters
    ----------
    expected : NoiseModel
        Its `strength` is ignored.
    runs : sequence of ndarray, shape (N, H, W, S)
        Consecutive planes of one channel.
    estimate_noise : callable, optional
        Returns a fresh estimate for `runs`, which must confirm a mismatch, or None if there is none.
        By default it is `measure_noise`.
    """
    expected = dataclasses.replace(expected, strength=1.0)
    patches = sample_patches(runs)
    if (
        patches is None
        or patches.side < PATCH_SIDE
        or patches.usable.sum() < _MIN_PATCH_COUNT * patches.overlap
    ):
        return None
    sample_count = len(patches.active_samples)
    if (
        expected_count := len(expected.colour) or len(expected.sample_scales) or sample_count
    ) != sample_count:
        return f"the data has {sample_count} samples per pixel, and the model's noise has {expected_count}"
    if mismatch := _find_variance_mismatch(expected, patches):
        measured = estimate_noise() if estimate_noise else measure_noise(runs)
        if measured and not measured.is_silent and _confirms_mismatch(measured, expected, mismatch):
            level = mismatch.level
            return (
                f"at level {level:.5g} the data's noise has sigma {_format_sigma(measured, level)}, "
                f"and the model's has {_format_sigma(expected, level)}"
            )
    low, high = get_clip_limits(expected)
    levels = patches.denormalise_levels(patches.levels[patches.usable])
    for limit, extreme, side in ((low, levels.min(), -1), (high, levels.max(), 1)):
        if side * (extreme - limit) > 0:
            return f"the data reaches {extreme:.5g}, and the model's noise was clipped at {limit:.5g}"
    return None


def _confirms_mismatch(measured: NoiseModel, expected: NoiseModel, mismatch: _Mismatch) -> bool:
    """Whether `measured` differs in the same direction, or has a similar sigma and another correlation."""
    measured_log, expected_log = (
        math.log(max(noise.sigma(mismatch.level), 1e-300)) for noise in (measured, expected)
    )
    log_ratio = measured_log - expected_log
    is_other_kind = abs(max(measured.first_lags) - max(expected.first_lags)) > _MAX_LAG_DIFFERENCE
    return mismatch.sign * log_ratio > _MIN_LOG_RATIO or (
        is_other_kind and abs(log_ratio) < 2 * _MIN_LOG_RATIO
    )


def _format_sigma(noise: NoiseModel, level: float) -> str:
    lag = max(noise.first_lags)
    return f"{noise.sigma(level):.3g}" + (f" with correlation {lag:.2f}" if lag else "")


def _find_variance_mismatch(expected: NoiseModel, patches: Patches) -> _Mismatch | None:
    """Measure the variance with the model's correlation, so that another scene cannot change the bands."""
    patches = undo_clipping(patches, find_clip_limits(patches))
    sample_count = len(patches.active_samples)
    scales = np.array(expected.sample_scales or [1.0] * sample_count)[patches.active_samples]
    spectrum = _compute_sample_power(expected, sample_count)
    powers = measure_band_powers(patches, spectrum, independent_samples=not expected.colour)
    mismatch = _compare_profile(expected, patches, measure_variance_profile(patches, powers, scales), (-1, 1))
    if mismatch is None and powers.is_steep:  # whiter noise differs only in the high band, which was not used
        profile = measure_variance_profile(patches, measure_band_powers(patches), scales)
        mismatch = _compare_profile(expected.scaled(_MAX_HIGH_BAND_SIGMA), patches, profile, (1,))
    return mismatch


def _compare_profile(
    expected: NoiseModel, patches: Patches, profile: VarianceProfile, signs: tuple[int, ...]
) -> _Mismatch | None:
    """Return the median level at which `profile` differs in a direction of `signs`, if most of it does."""
    levels, errors = patches.denormalise_levels(profile.levels), profile.relative_errors
    # Under a photon, a small error in the offset is a large one in sigma.
    floor = (expected.gain / 2) ** 2 + (1e-6 * patches.unit) ** 2
    log_ratios = np.log((profile.variances * patches.unit**2 + floor) / (expected.sigma(levels) ** 2 + floor))

    darkest, brightest = expected.span or (-math.inf, math.inf)
    half_sigmas = expected.sigma(levels) / 2
    in_span = (levels >= darkest - half_sigmas) & (levels <= brightest + half_sigmas)
    if not in_span.any() and np.ptp(profile.levels) ** 2 < profile.variances.mean() and log_ratios.max() < 0:
        return None  # a dark frame
    # A tone curve only lowers the variance of highlights, so an excess over the line is evidence.
    on_line = (levels > brightest) & (log_ratios > 0) & (expected.gain > 0)
    factors = np.select([in_span, on_line], [_SPAN_TOLERANCE, _LINE_TOLERANCE], _EXTRAPOLATION_TOLERANCE)
    # Texture only adds power, so its uncertainty does not excuse a low variance.
    tolerances = 2 * np.log(factors) + np.where(log_ratios > 0, 3 * errors, np.minimum(3 * errors, 0.3))
    weights = np.where(in_span | on_line, 1, 0.1) / np.hypot(errors, 0.1) ** 2
    for sign in signs:
        differs = sign * log_ratios > tolerances
        precise_count = np.count_nonzero(differs & (errors < 0.1))
        if weights[differs].sum() > weights.sum() / 2 or precise_count >= _MIN_PRECISE_BIN_COUNT:
            return _Mismatch(float(np.median(levels[differs])), sign)
    return None


def _compute_sample_power(noise: NoiseModel, sample_count: int) -> Doubles:
    """Return the expected DCT power of one sample."""
    luma_fraction = float(noise.sample_correlation(sample_count).mean())
    luma, chroma = compute_dct_power(noise.autocorrelation), compute_dct_power(noise.chroma_autocorrelation)
    return luma_fraction * luma + (1 - luma_fraction) * chroma
