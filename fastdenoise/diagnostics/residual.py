"""Statistics that test whether the residual, input minus result, matches the noise model."""

import dataclasses

import numpy as np

from fastdenoise.noise import BlockPosition, NoiseModel
from fastdenoise.pipeline.residual_checks import is_short_range, is_skewed

BLOCK_SIDE = 4
_MIN_BLOCK_COUNT = 64
_MIN_SIGMA_RATIO, _MAX_SIGMA_RATIO = 0.6, 1.2
_MAX_BLOCK_SIGMA_RATIO = 1.25
_MAX_MEAN_SHIFT = 0.1  # noise sigmas
_MAX_EXCESS_CORRELATION = 0.2  # of adjacent pixels: the estimator reads a weaker correlation as white


class Residual:
    """The difference between an input and its result.

    Parameters
    ----------
    noisy, result : ndarray
        Shape (N, H, W, S). NaN marks pixels that were not denoised.
    noise : NoiseModel
        The noise of `noisy`. Its `strength` is ignored.
    position : BlockPosition, optional
        The position of the window in its plane, for a model with a sigma map.
    """

    def __init__(
        self, noisy: np.ndarray, result: np.ndarray, noise: NoiseModel, position: BlockPosition | None = None
    ) -> None:
        self.noise = noise = dataclasses.replace(noise, strength=1.0)
        self.valid_mask = np.isfinite(noisy) & np.isfinite(result)
        self.levels = np.where(self.valid_mask, result, 0).astype(np.float64)
        self.values = np.where(self.valid_mask, noisy, 0) - self.levels
        factors = noise.evaluate_sigma_map(position, noisy.shape)
        self._sigma_factors = np.array(noise.sample_scales or 1.0) * (1 if factors is None else factors)
        self.sigmas = noise.sigma(self.levels) * self._sigma_factors * self.valid_mask
        # Near darkness sigma tends to zero, and a few isolated photons would dominate the statistics.
        self._scale = np.sqrt(self.sigmas**2 + np.mean(self.sigmas**2) / 4)
        self.has_enough_pixels = (
            bool(self._scale.all())
            and self._split_blocks(self.valid_mask).all(axis=(2, 4)).sum() >= _MIN_BLOCK_COUNT
        )

    @property
    def sigma_ratio(self) -> float:
        """The standard deviation over the noise's: slightly under 1 if only noise was removed."""
        return float(np.linalg.norm(self.values / self._scale) / np.linalg.norm(self.sigmas / self._scale))

    @property
    def block_means(self) -> np.ndarray:
        """The block means, scaled so that pure noise has a standard deviation of at most 1."""
        lags = self.noise.autocorrelation
        lag_weights = np.maximum(BLOCK_SIDE - np.abs(np.arange(len(lags)) - len(lags) // 2), 0) / BLOCK_SIDE
        variances = self._split_blocks(self.sigmas**2).sum(axis=(2, 4)) * max(
            lag_weights @ lags @ lag_weights, 0.1
        )
        scales = np.sqrt(variances + variances.mean() / 4)
        means: np.ndarray = (
            self._split_blocks(self.values).sum(axis=(2, 4))
            / scales
            / np.sqrt(np.mean(variances / scales**2))
        )
        return means

    @property
    def block_sigma_ratio(self) -> float:
        """The RMS of `block_means`, which structure raises above 1."""
        return float(np.sqrt(np.mean(self.block_means**2)))

    @property
    def mean_shift(self) -> float:
        """The change of the mean, in noise sigmas."""
        return float(-self.values.sum() / np.sqrt(np.sum(self.sigmas**2) * self.valid_mask.sum()))

    def compute_noise_curve(self, bin_count: int = 12) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean level and the residual's standard deviation in up to `bin_count` bins."""
        order = np.argsort(self.levels[self.valid_mask])
        values = (self.values / self._sigma_factors)[self.valid_mask][order]
        # Bright pixels are few, so the bins narrow towards them.
        split_indices = np.unique(
            ((1 - np.geomspace(1, min(200 / len(order), 0.5), bin_count)[1:]) * len(order)).astype(int)
        )
        levels = [
            bin_values.mean() for bin_values in np.split(self.levels[self.valid_mask][order], split_indices)
        ]
        return np.array(levels), np.array(
            [np.sqrt(np.mean(bin_values**2)) for bin_values in np.split(values, split_indices)]
        )

    def _is_texture(self) -> bool:
        """Return True if the residual is more correlated than the noise, or is correlated and skewed.

        A model that took texture for noise predicts the residual's variance, so the block means miss it.
        """
        values = self.values / self._scale
        power = np.vdot(values, values)
        products = (np.vdot(values[:, 1:], values[:, :-1]), np.vdot(values[:, :, 1:], values[:, :, :-1]))
        if any(
            product > (lag + _MAX_EXCESS_CORRELATION) * power
            for product, lag in zip(products, self.noise.first_lags, strict=True)
        ):
            return self.sigma_ratio >= _MIN_SIGMA_RATIO
        return (
            min(products) > _MAX_EXCESS_CORRELATION * power
            and is_skewed(values[self.valid_mask])
            and not is_short_range(values)
        )

    def evaluate_verdict(self) -> tuple[bool, str]:
        """Return whether the residual is acceptable, and a description of it."""
        if self.noise.is_silent:
            return True, "no noise was found, and nothing was changed"
        if not self.has_enough_pixels:
            return True, "too few pixels to judge the residual"
        if self.sigma_ratio > _MAX_SIGMA_RATIO:
            return False, "more than the noise was removed"
        is_clipped = self.noise.low is not None or self.noise.high is not None  # undoing that moves the mean
        if self.block_sigma_ratio > _MAX_BLOCK_SIGMA_RATIO or self._is_texture():
            return False, "the residual holds structure"
        if abs(self.mean_shift) > _MAX_MEAN_SHIFT and not is_clipped:
            return False, "the mean has moved"
        if self.sigma_ratio < _MIN_SIGMA_RATIO:
            return True, "the residual looks like noise, but much of the noise was left in"
        return True, "the residual looks like noise"

    @staticmethod
    def _split_blocks(array: np.ndarray) -> np.ndarray:
        plane_count, height, width, sample_count = array.shape
        row_count, column_count = height // BLOCK_SIDE, width // BLOCK_SIDE
        return array[:, : row_count * BLOCK_SIDE, : column_count * BLOCK_SIDE].reshape(
            plane_count, row_count, BLOCK_SIDE, column_count, BLOCK_SIDE, sample_count
        )
