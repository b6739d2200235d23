"""Fits the simplest variance function that a variance profile supports."""

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.noise.estimation.patches import Patches
from fastdenoise.noise.estimation.variance_profile import VarianceProfile
from fastdenoise.noise.model import NoiseModel

# The fall in the robust chi-square that justifies a slope, a free offset and a bend.
_SLOPE_PENALTY = 12.0
_OFFSET_PENALTY = 6.0
_BEND_PENALTY = 45.0
_MIN_SLOPE_RATIO = 1.1  # of the brightest bin's variance to the darkest's: less does not change a result
_MIN_BEND = 0.35  # range of the log variance: less does not change a result
_BEND_STIFFNESS = 12.0  # the reciprocal variance of the log bend's step from bin to bin
# Squared scales of the Cauchy loss, in standard errors. Texture only raises a variance, so high outliers are
# discounted sooner than low ones.
_HIGH_OUTLIER_SCALE, _LOW_OUTLIER_SCALE = 4.0, 25.0
_TEXTURED_BIN_ERROR = 0.3  # relative: a bin with a larger error gives only an upper bound


def fit_variance_function(profile: VarianceProfile, patches: Patches) -> NoiseModel:
    """Return a white model in the patches' units: a constant or a line, with a bend if that is significant.

    Parameters
    ----------
    profile : VarianceProfile
    patches : Patches
        Those that `profile` was measured on.
    """
    levels = profile.levels
    (constant,), cost = _fit_robustly(profile, np.ones((len(levels), 1)))
    noise = NoiseModel(read=np.sqrt(constant))
    if len(levels) <= 2 or levels[-1] <= levels[0]:
        return noise
    fractions = (levels - levels[0]) / (levels[-1] - levels[0])
    (dark_variance, bright_variance), line_cost = _fit_robustly(
        profile, np.stack([1 - fractions, fractions], axis=1)
    )
    if bright_variance > _MIN_SLOPE_RATIO * dark_variance and line_cost < cost - _SLOPE_PENALTY:
        gain = (bright_variance - dark_variance) / (levels[-1] - levels[0])
        noise, cost = _split_dark_variance(profile, patches, gain, dark_variance, line_cost), line_cost
    return _add_bend(profile, noise, cost)


def _get_outlier_scales(residuals: Doubles) -> Doubles:
    return np.where(residuals > 0, _HIGH_OUTLIER_SCALE, _LOW_OUTLIER_SCALE)


def _compute_cost(residuals: Doubles) -> float:
    """Return the asymmetric Cauchy loss of standardised residuals."""
    scales = _get_outlier_scales(residuals)
    return float(np.sum(scales * np.log1p(residuals**2 / scales)))


def _compute_robust_weights(residuals: Doubles) -> Doubles:
    return 1 / (1 + residuals**2 / _get_outlier_scales(residuals))


def _fit_robustly(profile: VarianceProfile, design: Doubles) -> tuple[Doubles, float]:
    """Return positive coefficients of the (B, K) `design`, by reweighted least squares, and the cost."""
    fitted, weights = profile.variances, np.ones_like(profile.variances)
    for _ in range(8):
        weighted = design.T * (weights / (profile.relative_errors * fitted) ** 2)
        normal = weighted @ design
        solution = np.linalg.solve(normal + 1e-9 * np.diag(normal.diagonal()), weighted @ profile.variances)
        solution = np.maximum(solution, 0.1 * profile.variances.min())
        fitted = design @ solution
        residuals = np.log(profile.variances / fitted) / profile.relative_errors
        weights = _compute_robust_weights(residuals)
    return solution.astype(np.float64), _compute_cost(residuals)


def _split_dark_variance(
    profile: VarianceProfile, patches: Patches, gain: float, dark_variance: float, cost: float
) -> NoiseModel:
    """Return the line's model, with the darkest bin's variance split into shot noise and read noise."""
    darkest = profile.levels[0]
    minimum = patches.normalise_level(patches.extremes[0])
    if darkest > minimum:
        (counting_gain,), counting_cost = _fit_robustly(profile, profile.levels[:, None] - minimum)
        if counting_cost < cost + _OFFSET_PENALTY:
            return NoiseModel(gain=counting_gain, offset=minimum)

    # Only shot noise has a third moment, and only read noise reaches below the line's zero.
    levels = np.where(profile.is_flat, patches.levels, np.inf)
    pixels = patches.pixels[levels <= max(darkest, levels.min())].astype(np.float64)
    deviations = pixels - pixels.mean(axis=1, keepdims=True)
    shot_variance = np.mean(deviations**2 * deviations) / gain
    undershoot = max(0.0, darkest - dark_variance / gain - pixels.min())
    read_variance = 0.0
    if undershoot:
        read_variance = min(dark_variance, max(dark_variance - shot_variance, (undershoot / 4) ** 2))
    offset = darkest - (dark_variance - read_variance) / gain
    return NoiseModel(gain=gain, offset=offset, read=np.sqrt(read_variance))


def _add_bend(profile: VarianceProfile, noise: NoiseModel, cost: float) -> NoiseModel:
    """Return `noise` times a smooth factor if that lowers its `cost` significantly, else `noise`."""
    errors = profile.relative_errors
    log_ratios = np.log(
        profile.variances / np.maximum(noise.sigma(profile.levels) ** 2, 0.01 * profile.variances.min())
    )
    differences = np.diff(np.eye(len(log_ratios)), axis=0)
    residuals = np.zeros_like(log_ratios)
    is_upper_bound = errors > max(_TEXTURED_BIN_ERROR, 2 * errors.min())
    for _ in range(4):
        weights = _compute_robust_weights(residuals) / errors**2
        weights[(residuals >= 0) & is_upper_bound] *= 1e-3
        bend = np.linalg.solve(
            np.diag(weights) + _BEND_STIFFNESS * differences.T @ differences, weights * log_ratios
        )
        residuals = (log_ratios - bend) / errors
    bent_cost = _compute_cost(residuals) + _BEND_STIFFNESS * np.sum(np.diff(bend) ** 2)
    if bent_cost > cost - _BEND_PENALTY or np.ptp(bend) < _MIN_BEND:
        return noise
    is_distinct = np.diff(profile.levels, prepend=-np.inf) > 1e-4 * np.ptp(profile.levels)
    knots = np.stack([profile.levels, np.exp(bend / 2)], axis=1)[is_distinct]
    return NoiseModel(noise.gain, noise.offset, noise.read, bend=knots)
