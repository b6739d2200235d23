"""Statistical checks of the residual, the input minus the result. They need no reference image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.noise import NoiseModel

# Of the model's variance. A residual of noise alone stays near 1, or under it at a fraction of a photon.
_MAX_RESIDUAL_VARIANCE = 2.0
# Real captures with correlated noise stay under 0.6. Speckle, spots and filaments exceed 1.1.
_MAX_SKEWNESS = 0.8
_MAX_INTERPOLATED_LAGS = (0.4, 0.03)  # correlation at 1 and 2 pixels; linear interpolation gives 0.3 and 0
# The result's variance over the residual's, per pixel of the noise's correlation area. Correlated noise alone
# leaves half of it, so a result under it means that the whole image was erased.
_MIN_SIGNAL_FRACTION = 0.006
_MAX_MOTION_CORRELATION = 0.15  # independent noise stays under 0.06
# Of the residual's power to the bound from adjacent planes. Above the second, the planes are copies.
_MAX_BOUND_RATIO, _COPY_RATIO = 1.25, 1e3
_MAX_MOTION = 8  # pixels between adjacent planes
_MAX_TEXTURE_RESIDUAL = 0.6  # of the model's variance: a denoiser that removes more has found flat regions
_MAX_RISK_INCREASE = 0.02  # of the input's squared error: about the estimate's standard error
_PROBE_STEP = 0.25  # noise units
_NOISELESS_SIGMA = 0.1  # of the model's sigma: noise never leaves a cell this flat
_MAX_NOISELESS_FRACTION = 0.05  # of the cells; fewer may be annotations or lie across a seam
_MAX_MEAN_ERROR = 0.02  # of the level above the dark level
_CELL_SIDE = 8  # pixels, over which brightness is averaged so that it is independent of a pixel's noise
_BRIGHTNESS_BIN_COUNT = 3


class WindowResiduals(NamedTuple):
    """The result of denoising (K, H, W, S) windows. Each location has `plane_count` consecutive windows."""

    noise: NoiseModel
    noisy: Doubles  # the input; the result where invalid
    sigma_factors: Doubles  # by position and sample
    levels: Doubles  # the result, in the data's units
    residuals: Doubles  # the input minus the result after the model's clipping; 0 where invalid
    stabilised: Floats  # the input in noise units, with invalid pixels filled
    stabilised_residuals: Floats
    denoiser: Callable[[Floats], Floats]
    origins: Doubles  # (K, 2): each window's first row and column in its plane
    valid_mask: Mask
    plane_count: int


def has_excess_variance(windows: WindowResiduals) -> bool:
    """Return True if the residual's variance exceeds `_MAX_RESIDUAL_VARIANCE` times the model's.

    Parameters
    ----------
    windows : WindowResiduals
    """
    power = np.square(windows.stabilised_residuals, dtype=np.float64).sum()
    return bool(power > _MAX_RESIDUAL_VARIANCE * windows.valid_mask.sum())


def has_noiseless_regions(windows: WindowResiduals) -> bool:
    """Return True if part of the input has far less variance than the model predicts, as in a diagram.

    Correcting the bias of noise that is absent would shift its level. Dark and clipped regions are exempt.

    Parameters
    ----------
    windows : WindowResiduals
    """
    noise = windows.noise
    noisy, is_valid = _split_cells(windows.noisy), _split_cells(windows.valid_mask).all(axis=1)
    levels, deviations = noisy[is_valid].mean(axis=1), noisy[is_valid].std(axis=1)
    sigmas = noise.sigma(levels) * _split_cells(windows.sigma_factors)[is_valid].min(axis=1)
    is_tested = (deviations > 0) & (levels - noise.offset >= noise.gain / 4 if noise.gain else True)
    for limit, side in ((noise.low, 1), (noise.high, -1)):
        is_tested &= limit is None or side * (levels - limit) > 2 * _NOISELESS_SIGMA * sigmas
    noiseless_count = np.count_nonzero(is_tested & (deviations < _NOISELESS_SIGMA * sigmas))
    return bool(noiseless_count > _MAX_NOISELESS_FRACTION * is_tested.sum())


def _split_cells(windows: np.ndarray) -> np.ndarray:
    """Return (cells, pixels) from (K, H, W, S) windows whose sides are multiples of the cell's."""
    count, height, width, sample_count = windows.shape
    shape = (count, height // _CELL_SIDE, _CELL_SIDE, width // _CELL_SIDE, _CELL_SIDE, sample_count)
    return windows.reshape(shape).transpose(0, 1, 3, 5, 2, 4).reshape(-1, _CELL_SIDE**2)


def is_texture(windows: WindowResiduals) -> bool:
    """Return True if the residual is skewed, recurs in the next plane, or holds nearly all the variance.

    Parameters
    ----------
    windows : WindowResiduals
    """
    sigmas = windows.noise.sigma(windows.levels)
    # A false model's gain would explain part of the skewness, so the residual is not stabilised.
    residuals = windows.residuals / np.maximum(sigmas, sigmas.mean() / 3)
    is_interpolated = windows.plane_count > 1 and is_short_range(residuals)
    if is_skewed(residuals[windows.valid_mask]) and not is_interpolated:
        return True
    if windows.plane_count > 1:
        noisy = windows.noisy
        is_valid = windows.valid_mask[::2] & windows.valid_mask[1::2]
        # Half the power of the difference of adjacent planes bounds the noise, unless they are copies.
        bound = np.square(noisy[::2] - noisy[1::2])[is_valid].sum() / 2
        power = np.square(windows.residuals[::2])[is_valid].sum()
        if _MAX_BOUND_RATIO * bound < power < _COPY_RATIO * bound:
            return True
        return _measure_motion(residuals[::2], residuals[1::2]) > _MAX_MOTION_CORRELATION
    signal_variance = _subtract_illumination(windows)[windows.valid_mask].var()
    min_fraction = _MIN_SIGNAL_FRACTION * windows.noise.autocorrelation.sum()
    return bool(signal_variance < min_fraction * windows.residuals[windows.valid_mask].var())


def _subtract_illumination(windows: WindowResiduals) -> Doubles:
    """Return the result minus a quadratic in each pixel's position in the plane."""
    offsets = np.indices(windows.levels.shape[1:3])[:, None]
    y, x = (windows.origins.T[..., None, None] + offsets) / (windows.origins.max() + offsets.max())
    design = np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], axis=-1).reshape(-1, 6)
    levels = (windows.levels - windows.levels.mean()).reshape(len(design), -1)
    trend = design @ np.linalg.lstsq(design.T @ design, design.T @ levels)[0]
    return np.asarray(levels - trend).reshape(windows.levels.shape)


def increases_risk(windows: WindowResiduals) -> bool:
    """Return True if Stein's unbiased risk estimate is higher for the result than for the input.

    It assumes that the model is right, and so detects the denoiser's own error on high-contrast texture.

    Parameters
    ----------
    windows : WindowResiduals

    References
    ----------
    Ramani, Blu and Unser, "Monte-Carlo SURE: a black-box optimization of regularization parameters for
    general denoising algorithms", IEEE Transactions on Image Processing 17(9), 2008.
    """
    weights = (windows.noise.sigma(windows.levels) * windows.sigma_factors) ** 2 * windows.valid_mask
    power = np.sum(weights * windows.stabilised_residuals**2)
    if not windows.noise.is_white or power > _MAX_TEXTURE_RESIDUAL * weights.sum():
        return False
    probe = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), weights.shape)
    perturbed = windows.stabilised + _PROBE_STEP * probe
    change = perturbed - windows.denoiser(perturbed) - windows.stabilised_residuals
    return bool(
        power > 2 * np.sum(weights * probe * change) / _PROBE_STEP + _MAX_RISK_INCREASE * weights.sum()
    )


def is_short_range(residuals: Doubles) -> bool:
    """Return True if `residuals` are correlated over less than the width of a sampled spot.

    Registration interpolates a movie's photons over adjacent pixels, which leaves them skewed.

    Parameters
    ----------
    residuals : ndarray, shape (K, H, W, S)
        In any unit.
    """
    power = np.vdot(residuals, residuals)
    first, second = (
        (
            np.vdot(residuals[:, lag:], residuals[:, :-lag])
            + np.vdot(residuals[:, :, lag:], residuals[:, :, :-lag])
        )
        / 2
        for lag in (1, 2)
    )
    return bool(first < _MAX_INTERPOLATED_LAGS[0] * power and second < _MAX_INTERPOLATED_LAGS[1] * power)


def is_skewed(residuals: Doubles) -> bool:
    """Return True if `residuals` are more skewed than spatially correlated noise is.

    Parameters
    ----------
    residuals : ndarray
        Of any shape, in any unit.
    """
    deviations = residuals - residuals.mean()
    squares = deviations**2
    return bool(abs(np.mean(squares * deviations)) > _MAX_SKEWNESS * squares.mean() ** 1.5)


def _measure_motion(first: Doubles, second: Doubles) -> float:
    """Return the largest asymmetry of the cross-correlation between (K, H, W, S) residuals.

    Texture that moves by d correlates at d and not at -d. Fixed-pattern and shared noise are symmetric.
    """
    spectra = [np.fft.rfft2(part, axes=(1, 2)) for part in (first, second)]
    asymmetry = np.fft.irfft2(2j * (spectra[0] * spectra[1].conj()).imag.sum(axis=(0, 3)), first.shape[1:3])
    shifts = np.arange(-_MAX_MOTION, _MAX_MOTION + 1)
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return float(asymmetry[np.ix_(shifts, shifts)].max() / scale) if scale else 0.0


def has_biased_mean(windows: WindowResiduals, is_stack: bool) -> bool:
    """Return True unless the mean is shown to be preserved, overall and in regions of each brightness.

    Parameters
    ----------
    windows : WindowResiduals
    is_stack : bool
        If True, the overall error must be two standard errors under the limit instead of one.
    """
    noise = windows.noise
    # A fitted offset can lie far under the clip limit or under zero, from which users measure.
    dark_levels = [noise.offset] * bool(noise.gain) + [0.0] * bool(windows.noisy.min() >= 0)
    dark_levels += [] if noise.low is None else [noise.low]
    if not dark_levels:
        return False  # signed data has no level to which an error of the mean is relative
    signals = np.abs(windows.levels - max(dark_levels)) * windows.valid_mask
    signals, errors = (_split_cells(part).sum(axis=1) for part in (signals, windows.residuals))
    standard_error = np.linalg.norm(noise.sigma(windows.levels) * windows.sigma_factors * windows.valid_mask)
    # Averaging over planes exposes more of the bias than these single planes show.
    if abs(errors.sum()) + (2 if is_stack else 1) * standard_error > _MAX_MEAN_ERROR * signals.sum():
        return True
    return any(
        abs(errors[cells].sum())
        > max(_MAX_MEAN_ERROR / 2 * signals[cells].sum(), 4 * np.linalg.norm(errors[cells]))
        for cells in np.array_split(np.argsort(signals), _BRIGHTNESS_BIN_COUNT)
    )
