"""The DCT power spectrum of the flattest patches."""

import dataclasses
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.noise.estimation.bands import compute_band_mean, get_bands
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE
from fastdenoise.noise.estimation.patches import Patches

_RING_EDGES = (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 2.0)  # in units of the Nyquist frequency
_FLAT_FRACTIONS = (0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8)  # of the patches: the sizes tried for the flat set
_MAX_FLAT_GROWTH = 1.12  # of the power from one such set to the next, beyond the sampling error
_MAX_LOG_EXCESS = (0.0, 0.3, 0.05)  # of the three lowest rings over a Gaussian through the next ones
_MIN_GREY_RATIO = 1e3  # of luma to chroma power: above it the samples are copies

_BANDS = get_bands(PATCH_SIDE)
MIDDLE_BAND, HIGH_BAND = _BANDS.select_ring(0.45, 0.7), _BANDS.select_ring(0.7)
_RINGS = np.array([_BANDS.select_ring(*edges) for edges in itertools.pairwise(_RING_EDGES)])
_RING_WEIGHTS = _RINGS / _RINGS.sum(axis=1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """Mean powers by coefficient over the flat patches, relative to each patch's expected variance."""

    luma: Doubles  # (PATCH_SIDE²,): of the samples' mean
    chroma: Doubles  # the same of their differences, or `luma` if there is one sample
    covariance: Doubles  # (S, S): between samples at high frequencies
    peaks: Mask  # the coefficients of a periodic pattern, whose powers have been interpolated
    is_grey: bool  # whether the samples are copies, apart from annotations
    peak_ratio: float  # the power of the peaks over that of the other coefficients
    heterogeneity: float  # the log ratio of typical patches' power to the flattest patches'

    @property
    def sample_power(self) -> Doubles:
        """The power of one sample."""
        return (self.luma + (len(self.covariance) - 1) * self.chroma) / len(self.covariance)


def measure_spectrum(patches: Patches, variances: Doubles) -> Spectrum:
    """Return the spectrum of the flattest patches.

    Patches are selected on one half of the coefficients and measured on the other, and then the reverse, so
    that the selection does not bias the power.

    Parameters
    ----------
    patches : Patches
        With a side of `PATCH_SIDE`.
    variances : ndarray, shape (P, S)
        The expected variance of each patch, in the patches' units.
    """
    usable = np.flatnonzero(patches.usable.all(axis=1))
    weights = (variances**-0.5).astype(np.float32)
    sample_count = weights.shape[1]
    luma_powers = (weights[:, None] @ patches.spectra)[usable, 0] ** 2 / sample_count
    orders, held_out = _rank_on_halves(luma_powers, _BANDS.select_ring(0.1, 0.5))
    flat_count = _count_flat_patches(held_out, patches.overlap)

    luma, total = np.empty(PATCH_SIDE**2), np.empty(PATCH_SIDE**2)
    covariance = np.zeros((sample_count, sample_count))
    for order, half in zip(orders, _BANDS.halves[::-1], strict=True):
        selected = usable[order[:flat_count]]
        spectra = patches.spectra[selected] * weights[selected, :, None]
        luma[half] = luma_powers[order[:flat_count]].mean(axis=0)[half]
        total[half] = np.einsum("psk,psk->k", spectra, spectra)[half] / flat_count
        products = np.einsum("psk,ptk->st", spectra * (half & HIGH_BAND), spectra)
        covariance += products / (flat_count * HIGH_BAND.sum())
    chroma = (total - luma) / (sample_count - 1) if sample_count > 1 else luma
    luma, chroma = (np.maximum(power, 1e-9 * total.mean() + 1e-30) for power in (luma, chroma))
    medians, searched = _filter_median(luma), _BANDS.select_ring(0.2)
    peaks = searched & (luma > medians * (2 + 6 * math.sqrt(patches.overlap / flat_count)))
    peak_ratio = luma[peaks].sum() / luma[searched & ~peaks].sum()
    if peaks.any():
        luma, chroma = np.where(peaks, medians, luma), np.where(peaks, _filter_median(chroma), chroma)

    held_out = _rank_on_halves(luma_powers, _BANDS.select_ring(0.3, 0.6) & ~peaks)[1]
    typical, flattest = held_out[:, len(usable) // 4 : len(usable) // 2], held_out[:, : len(usable) // 6]
    heterogeneity = math.log((typical.mean() + 1e-30) / (flattest.mean() + 1e-30))
    has_equal_levels = np.median(np.ptp(patches.levels[usable], axis=1)) == 0
    is_grey = has_equal_levels or luma[HIGH_BAND].sum() > _MIN_GREY_RATIO * chroma[HIGH_BAND].sum()
    return Spectrum(luma, chroma, covariance, peaks, bool(is_grey), peak_ratio, heterogeneity)


def _rank_on_halves(power: Floats, band: Mask) -> tuple[list[NDArray[np.intp]], Doubles]:
    """Return the patches' order by each half of `band`, and the other half's (2, P) power in that order."""
    means = [compute_band_mean(power, band & half) for half in _BANDS.halves]
    orders = [np.argsort(mean, kind="stable") for mean in means]
    return orders, np.array([means[1][orders[0]], means[0][orders[1]]])


def _count_flat_patches(held_out: Doubles, overlap: float) -> int:
    """Return the rank up to which one half's rank does not predict the other's power, as for noise alone."""
    patch_count, min_count = held_out.shape[1], round(8 * math.sqrt(overlap))
    counts = {min(patch_count, max(min_count, round(fraction * patch_count))) for fraction in _FLAT_FRACTIONS}
    flat_count, *larger_counts = sorted(counts)
    for count in larger_counts:
        error = 0.25 * math.sqrt(math.sqrt(overlap) * (1 / flat_count + 1 / (count - flat_count)))
        if held_out[:, flat_count:count].mean() > held_out[:, :flat_count].mean() * (
            _MAX_FLAT_GROWTH + 1.5 * error
        ):
            break
        flat_count = count
    return flat_count


def _filter_median(power: Doubles) -> Doubles:
    """Return the median of the 5×5 off-axis coefficients around each coefficient."""
    indices = np.clip(np.arange(PATCH_SIDE)[:, None] + np.arange(-2, 3), 1, PATCH_SIDE - 1)
    windows = (indices[:, None, :, None] * PATCH_SIDE + indices[None, :, None, :]).reshape(PATCH_SIDE**2, -1)
    return np.asarray(np.sort(power[windows], axis=1)[:, windows.shape[1] // 2])


def compute_ring_logs(power: Doubles) -> Doubles:
    """Return the log of the mean of (PATCH_SIDE²,) `power` in each of 8 rings, from low to high frequency."""
    return np.asarray(np.log(_RING_WEIGHTS @ power))


def remove_low_frequency_texture(power: Doubles) -> Doubles:
    """Return (PATCH_SIDE²,) `power` with its axes interpolated and its lowest rings capped by a Gaussian."""
    power = power.copy()
    squared_radii = _RING_WEIGHTS @ _BANDS.radius**2
    for ring in (2, 1, 0):
        logs = compute_ring_logs(power)
        slope = max(0.0, *(-np.diff(logs) / np.diff(squared_radii))[ring + 1 : 5])
        cap = _MAX_LOG_EXCESS[ring] + logs[ring + 1] + slope * (squared_radii[ring + 1] - squared_radii[ring])
        power[_RINGS[ring]] *= math.exp(min(0.0, cap - logs[ring]))
    square = power.reshape(PATCH_SIDE, PATCH_SIDE)
    square[0], square[:, 0] = square[1], square[:, 1]
    square[0, 0] = square[1, 1]
    return power
