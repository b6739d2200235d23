"""Proposes a correlation in space and between samples, if the flat patches' spectrum has that of noise."""

import dataclasses
import math

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.noise.estimation.autocorrelation import compute_dct_power, fit_autocorrelation
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE
from fastdenoise.noise.estimation.spectrum import (
    HIGH_BAND,
    MIDDLE_BAND,
    Spectrum,
    compute_ring_logs,
    remove_low_frequency_texture,
)

# A decay is a fall of the log amplitude: the early one from 0.15 to 0.4 of the Nyquist frequency, and the
# late one from there to 0.9.
_FLAT_DECAY = 0.12  # a smaller late decay is white
_MIN_LATE_DECAY = {"single": 0.35, "paired": 0.2}  # of correlated noise: texture adds to a single plane's
_MAX_EARLY_DECAY = 0.75
_MIN_DECAY_RATIO = {"grey": 2.0, "colour": 1.1, "camera": 1.4}  # late over early: 1 for a power law
_MIN_CAMERA_DECAY = 0.8
_MAX_HETEROGENEITY = {"spatial": 0.45, "colour": 0.6}  # see Spectrum: texture differs between patches
_MAX_INDEPENDENT_RATIO = 1.33  # of luma to chroma power at high frequencies, for independent samples
_MIN_CAMERA_RATIO = 6.0  # the same at middle frequencies, after demosaicing and chroma subsampling
_MAX_LUMA_RATIO = 12.0  # the same at low frequencies, which demosaicing barely changes
_MIN_SCAN_LAG = 0.1  # a weaker correlation is modelled as white
_MAX_SCAN_LAG = 0.48  # a single lag of 0.5 or more is not positive definite


@dataclasses.dataclass(frozen=True)
class Correlation:
    """The noise's correlation between pixels and between samples. The default is white noise."""

    power: Doubles | None = None  # (PATCH_SIDE²,) of one sample; None if it is flat
    spatial: Doubles | None = None  # the model's `correlation`
    chroma: Doubles | None = None  # the model's `chroma_correlation`
    colour: Doubles | None = None  # (S, S) between the active samples
    is_certain: bool = True  # False if only its resemblance to a colour camera's noise supports it
    is_from_camera: bool = False
    supported_fraction: float = 1.0  # of the luma power, that the chroma noise accounts for
    is_along_scan: bool = False


def compute_decays(power: Doubles) -> tuple[float, float]:
    """Return the early and the late decay of (PATCH_SIDE²,) `power`."""
    log_amplitudes = compute_ring_logs(power) / 2
    return log_amplitudes[1] - log_amplitudes[3], log_amplitudes[3] - log_amplitudes[6]


def infer_correlation(spectrum: Spectrum, is_paired: bool) -> Correlation:
    """Return the correlation that `spectrum` supports.

    Parameters
    ----------
    spectrum : Spectrum
    is_paired : bool
        Whether it is that of plane differences, in which static texture cancels.
    """
    if len(spectrum.covariance) == 1:
        return _infer_spatial(spectrum.luma, spectrum, is_paired)
    if spectrum.is_grey:
        return _add_colour(_infer_spatial(spectrum.luma, spectrum, is_paired), spectrum)
    # Differences between samples have far less texture than their mean.
    middle, high = (
        spectrum.luma[band].mean() / spectrum.chroma[HIGH_BAND].mean() for band in (MIDDLE_BAND, HIGH_BAND)
    )
    if 1 / _MAX_INDEPENDENT_RATIO < high < _MAX_INDEPENDENT_RATIO:
        return _infer_spatial(spectrum.chroma, spectrum, is_paired)
    if compute_decays(spectrum.chroma)[1] < _FLAT_DECAY:
        is_texture = high > 1 and high - (middle - high) / 2 < _MAX_INDEPENDENT_RATIO
        return Correlation() if is_texture else _add_colour(Correlation(), spectrum)
    if (
        abs(compute_decays(spectrum.luma)[1]) < _FLAT_DECAY
        and spectrum.heterogeneity < _MAX_HETEROGENEITY["colour"]
    ):
        return _add_colour(Correlation(), spectrum)
    return _infer_spatial_and_colour(spectrum, is_paired)


def _add_colour(correlation: Correlation, spectrum: Spectrum) -> Correlation:
    covariance = spectrum.covariance + 1e-12 * np.eye(len(spectrum.covariance))
    sigmas = np.sqrt(covariance.diagonal())
    return dataclasses.replace(correlation, colour=covariance / np.outer(sigmas, sigmas))


def _infer_spatial_and_colour(spectrum: Spectrum, is_paired: bool) -> Correlation:
    """Demosaicing and compression leave a spectrum that falls steeply, and sooner in chroma than in luma."""
    spatial = _infer_spatial(spectrum.luma, spectrum, is_paired)
    early, late = compute_decays(spectrum.luma)
    log_ratio = compute_ring_logs(spectrum.luma)[4] - compute_ring_logs(spectrum.chroma)[4]
    is_from_camera = bool(log_ratio > math.log(_MIN_CAMERA_RATIO))
    is_steep = late > max(_MIN_CAMERA_DECAY, _MIN_DECAY_RATIO["camera"] * early)
    if spatial.power is None and not (is_from_camera and is_steep):
        return spatial
    sample_count = len(spectrum.covariance)
    luma, chroma = remove_low_frequency_texture(spectrum.luma), remove_low_frequency_texture(spectrum.chroma)
    power = luma + (sample_count - 1) * chroma
    sample_correlation = (luma.mean() - chroma.mean()) / power.mean()
    return Correlation(
        power=power,
        spatial=fit_autocorrelation(luma),
        chroma=fit_autocorrelation(chroma),
        colour=sample_correlation + (1 - sample_correlation) * np.eye(sample_count),
        is_certain=spatial.power is not None,
        is_from_camera=is_from_camera,
        supported_fraction=_MAX_LUMA_RATIO
        * math.exp(compute_ring_logs(chroma)[2] - compute_ring_logs(luma)[2]),
    )


def _infer_spatial(power: Doubles, spectrum: Spectrum, is_paired: bool) -> Correlation:
    """Noise is the same in all flat patches, and its spectrum is flat before it falls.

    Texture differs between patches, and over white noise its spectrum falls first and is flat after.
    """
    early, late = compute_decays(power)
    logs = compute_ring_logs(power)
    min_ratio = _MIN_DECAY_RATIO["grey" if len(spectrum.covariance) == 1 else "colour"]
    is_short_range = early < min(_MAX_EARLY_DECAY, late / min_ratio)
    # Blurred texture flattens at the white noise under it. A wider blur is more likely to be texture.
    keeps_falling = logs[5] - logs[6] > 0.45 * (logs[3] - logs[4])
    keeps_falling &= logs[2] - logs[4] < 1.5 or logs[2] - logs[7] > 4.6
    is_homogeneous = spectrum.heterogeneity < min(0.1 + 0.4 * late, _MAX_HETEROGENEITY["spatial"])
    is_significant = late > _MIN_LATE_DECAY["paired" if is_paired else "single"] and spectrum.peak_ratio < 1
    if is_short_range and keeps_falling and is_homogeneous and is_significant:
        power = remove_low_frequency_texture(power)
        return Correlation(power, fit_autocorrelation(power))
    return _infer_along_scan(power, spectrum.heterogeneity)


def _infer_along_scan(power: Doubles, heterogeneity: float) -> Correlation:
    """A scanner correlates adjacent pixels of a line, equally at every frequency across lines."""
    square = power.reshape(PATCH_SIDE, PATCH_SIDE)[1:, 1:]
    first_lag_power = 2 * np.cos(np.pi * np.arange(1, PATCH_SIDE) / PATCH_SIDE)
    for axis, lines in enumerate((square.T, square)):
        # Three groups of frequencies across the lines, without the lowest, each give an estimate.
        slopes, variances = np.polyfit(
            first_lag_power, lines[3:].reshape(3, -1, PATCH_SIDE - 1).mean(axis=1).T, 1
        )
        lags = slopes / variances
        lag = min(float(np.median(lags)), _MAX_SCAN_LAG)
        is_consistent = (
            np.ptp(lags) < 0.04 + 0.2 * lag and variances.max() < (1.1 + lag / 2) * variances.min()
        )
        if lag > _MIN_SCAN_LAG and is_consistent and heterogeneity < 0.1 + lag:
            along_rows = np.outer([0, 1, 0], [lag, 1, lag])
            autocorrelation = along_rows if axis else along_rows.T
            return Correlation(compute_dct_power(autocorrelation), autocorrelation, is_along_scan=True)
    return Correlation()
