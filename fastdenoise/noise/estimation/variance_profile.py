"""The variance of the flattest patches at each brightness, with its uncertainty."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Mask
from fastdenoise.noise.estimation.band_power import BandPowers
from fastdenoise.noise.estimation.patches import Patches

_MAX_BIN_COUNT = 14
_MIN_KEPT_FRACTION = 0.15  # of a bin's patches, however textured they are
_MAX_QUIET_RATIO = 10.0  # of a bin's median power to its quietest patches': noise alone never reaches it
_OUTLIER_DISTANCE = 4.5  # standard deviations above a bin's median power
_MAX_LEAKAGE = 0.25  # the fraction of the middle band's texture that reaches the high band
_MODEL_ERROR = 0.025  # relative: no detector follows a variance function more closely
_MIN_LOG_SCALE = 0.05  # of a sample's sigma over the others': a smaller difference is ignored


@dataclasses.dataclass(frozen=True)
class VarianceProfile:
    """Estimates for B brightness bins, in the patches' units."""

    levels: Doubles  # (B,), nondecreasing
    variances: Doubles  # (B,)
    relative_errors: Doubles  # (B,)
    is_flat: Mask  # (P, S): the patches that were used


def split_brightness_bins(levels: Doubles, overlap: float) -> list[NDArray[np.intp]]:
    """Return the indices into (K,) `levels` of each bin, from dark to bright.

    The edges blend equal counts with equal widths, so that a sparse bright tail has its own bins. `overlap`
    is the number of patches that share a pixel.
    """
    order = np.argsort(levels, kind="stable")
    ranked = levels[order]
    min_size = round(5 * math.sqrt(overlap))
    bin_count = min(_MAX_BIN_COUNT, int(len(order) / (1.4 * min_size)))
    if bin_count < 2 or ranked[0] == ranked[-1]:
        return [order]
    blend = 2 * np.linspace(0, 1, len(order)) + (ranked - ranked[0]) / (ranked[-1] - ranked[0])
    edges = [0]
    for edge in np.searchsorted(blend, 3 * np.arange(1, bin_count) / bin_count + 1e-6):
        if edge - edges[-1] >= min_size and len(order) - edge >= min_size:
            edges.append(int(edge))
    return np.split(order, edges[1:])


def measure_variance_profile(patches: Patches, powers: BandPowers, scales: Doubles) -> VarianceProfile:
    """Return the variance by brightness.

    Parameters
    ----------
    patches : Patches
    powers : BandPowers
        Of `patches`.
    scales : ndarray, shape (S,)
        Each sample's relative sigma, by whose square its power is divided.
    """
    levels = patches.levels[patches.usable].astype(np.float64)
    means = (powers.means / scales**2)[:, patches.usable]
    low, high = means[:2]
    bins = split_brightness_bins(levels, patches.overlap)
    min_variance = max(1e-3 * _select_quantile(np.abs(high), 0.25), 1e-16)
    initial_variances = np.interp(
        levels,
        [levels[indices[len(indices) // 2]] for indices in bins],
        [max(_select_quantile(high[indices], 0.35), min_variance) for indices in bins],
    )
    low_ratios, high_ratios = low / initial_variances, high / initial_variances

    weights, sampling_errors = np.zeros((len(bins), len(levels))), np.empty(len(bins))
    for index, indices in enumerate(bins):
        kept, sampling_errors[index] = _select_flattest(
            low_ratios[indices], high_ratios[indices], powers, patches.overlap
        )
        weights[index, indices[kept]] = 1 / len(kept)
    clipping_shifts = weights @ (patches.clipping_shifts * scales)[patches.usable]
    bin_means = means @ weights.T
    bin_means[1] = np.maximum(bin_means[1], min_variance)
    variances, errors = _subtract_texture(bin_means, sampling_errors, powers.is_steep)
    is_flat = np.zeros_like(patches.usable)
    is_flat[patches.usable] = weights.any(axis=0)
    true_levels = np.maximum.accumulate(weights @ levels - clipping_shifts * np.sqrt(variances))
    return VarianceProfile(true_levels, variances, errors, is_flat)


def _select_flattest(
    low_ratios: Doubles, high_ratios: Doubles, powers: BandPowers, overlap: float
) -> tuple[NDArray[np.intp], float]:
    """Return the indices of a bin's flattest patches, and the relative standard error of their mean power."""
    # The limit is lenient: at few photons a quiet patch is quiet in every band, so a strict one is biased.
    min_fraction = max(_MIN_KEPT_FRACTION, 3 * math.sqrt(overlap) / len(low_ratios))
    limit = max(1.05 + 2 * math.sqrt(2 / powers.low_count), _select_quantile(low_ratios, min_fraction))
    kept = np.flatnonzero(low_ratios <= limit)
    median = _select_quantile(high_ratios[kept], 0.5)
    quietest = _select_quantile(high_ratios[kept], max(0.05, 1.01 / len(kept)))
    if 0 < quietest < median / _MAX_QUIET_RATIO:  # the other patches are texture
        kept = kept[high_ratios[kept] < 4 * quietest]
        median = _select_quantile(high_ratios[kept], 0.5)
    scatter = 1.5 * _select_quantile(np.abs(high_ratios[kept] - median), 0.5)
    scatter = max(scatter, median * math.sqrt(2 / powers.high_count))
    kept = kept[high_ratios[kept] <= median + _OUTLIER_DISTANCE * scatter]
    return kept, scatter / max(median, 1e-3) * math.sqrt(math.sqrt(overlap) / len(kept))


def _subtract_texture(means: Doubles, sampling_errors: Doubles, is_steep: bool) -> tuple[Doubles, Doubles]:
    """Return each bin's variance less the texture that its other bands show, and its relative error.

    `means` is (4, B), in the order of `BandPowers.means`.
    """
    low, _, middle, tilts = means / means[1]
    if is_steep:  # an excess that all bins share is the error of the assumed spectrum
        middle = np.maximum(
            middle / max(1.0, _select_quantile(middle, 0.3)), np.sqrt(low / _select_quantile(low, 0.3))
        )
    tolerances = 3 * sampling_errors + 0.05
    # Sharp texture reaches the high band and tilts it. Band-limited texture does not.
    leakage = np.clip(1.3 * tilts, 0, _MAX_LEAKAGE * np.maximum(middle - 1 - tolerances / 2, 0))
    # Noise has no more power than the weakest band.
    weakest = np.where(middle < 1 / (1 + 1.5 * tolerances), np.maximum(middle, 0.3), 1)
    texture_errors = (0.5 if is_steep else 0.3) * np.maximum(middle - 1, 0) + np.minimum(0.005 * low, 0.5)
    errors = np.sqrt(sampling_errors**2 + texture_errors**2 + _MODEL_ERROR**2)
    return means[1] * np.maximum(1 - leakage, 0.2) * weakest, errors


def measure_sample_scales(patches: Patches, powers: BandPowers) -> Doubles:
    """Return each sample's (S,) relative sigma at equal brightness: ones, unless they differ significantly.

    It is a two-way analysis of variance of the log sigma, by brightness bin and by sample.
    """
    sample_count, usable = patches.levels.shape[1], patches.usable & (powers.means[1] > 0)
    bin_count = min(_MAX_BIN_COUNT, int(usable.sum()) // (12 * sample_count))
    if sample_count == 1 or not bin_count:
        return np.ones(sample_count)
    shape = (bin_count, sample_count)
    ranks = patches.levels[usable].argsort(kind="stable").argsort()
    cells = ranks * bin_count // len(ranks) * sample_count + np.nonzero(usable)[1]
    log_sigmas = np.log(powers.means[1][usable]) / 2
    counts = np.bincount(cells, minlength=bin_count * sample_count)
    # Each cell's lower tercile, which texture affects less than its mean.
    tercile_indices = np.minimum(counts.cumsum() - counts * 2 // 3, len(log_sigmas)) - 1
    terciles = log_sigmas[np.lexsort((log_sigmas, cells))][tercile_indices].reshape(shape)
    weights = np.where(counts >= 4, counts, 0).reshape(shape)

    # Weighted least squares, with the bins' effects eliminated.
    fractions = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    terciles -= (fractions * terciles).sum(axis=1, keepdims=True)
    inverse = np.linalg.inv(np.diag(weights.sum(axis=0) + 1.0) - fractions.T @ weights)
    effects: Doubles = inverse @ (weights * terciles).sum(axis=0)
    residuals = terciles - effects + (fractions @ effects)[:, None]
    degrees_of_freedom = np.count_nonzero(weights) - bin_count - sample_count + 1
    if degrees_of_freedom < 2:
        return np.ones(sample_count)
    residual_variance = (weights * residuals**2).sum() / degrees_of_freedom
    errors = np.sqrt(residual_variance * (inverse.diagonal() - 1 / sample_count + 1e-9))
    return np.exp(effects) if (np.abs(effects) > _MIN_LOG_SCALE + 3 * errors).any() else np.ones(sample_count)


def _select_quantile(values: Doubles, fraction: float) -> float:
    """Return an order statistic, which is several times faster than `np.quantile` on small arrays."""
    rank = min(int(fraction * len(values)), len(values) - 1)
    return float(np.partition(values, rank)[rank])
