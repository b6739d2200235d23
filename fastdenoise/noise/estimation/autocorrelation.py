"""Converts between a noise autocorrelation and the expected DCT power spectrum of its patches."""

import functools

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.dct import create_dct_basis
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE
from fastdenoise.noise.synthesis import compute_power_spectrum

_MAX_LAG = 4  # pixels
_NEGLIGIBLE_CORRELATION = 0.04  # about the sampling error


@functools.cache
def _compute_lag_design() -> Doubles:
    """Return the (coefficient, lag) power that each lag of a 1-D autocorrelation adds to each coefficient."""
    basis = create_dct_basis(PATCH_SIDE)
    lags = np.abs(np.subtract.outer(np.arange(PATCH_SIDE), np.arange(PATCH_SIDE)))
    return np.stack([((basis @ (lags == lag)) * basis).sum(axis=1) for lag in range(PATCH_SIDE)], axis=1)


def compute_dct_power(autocorrelation: Doubles) -> Doubles:
    """Return the (PATCH_SIDE²,) expected power of unit noise with a centred, square `autocorrelation`."""
    radius = len(autocorrelation) // 2
    symmetric = (autocorrelation + autocorrelation[::-1]) / 2
    quadrant = symmetric[radius : radius + PATCH_SIDE, radius : radius + PATCH_SIDE]
    design = _compute_lag_design()[:, : len(quadrant)]
    return np.asarray(np.maximum(design @ quadrant @ design.T, 1e-3)).ravel()


def fit_autocorrelation(power: Doubles) -> Doubles:
    """Return a short, positive definite autocorrelation with approximately this (PATCH_SIDE²,) power."""
    inverse = np.linalg.pinv(_compute_lag_design()[:, : PATCH_SIDE // 2])
    quadrant = inverse @ power.reshape(PATCH_SIDE, PATCH_SIDE) @ inverse.T
    quadrant /= quadrant[0, 0]
    radius = min(_MAX_LAG, int(np.argwhere(np.abs(quadrant) > _NEGLIGIBLE_CORRELATION).max()))
    lags = np.abs(np.arange(-radius, radius + 1))
    result: Doubles = quadrant[np.ix_(lags, lags)]
    # Truncation leaves negative power at some frequencies: alternate projections onto both constraints.
    for _ in range(5):
        projected = np.fft.ifft2(np.maximum(compute_power_spectrum(result, 32, 32), 0.01)).real
        result = projected[np.ix_(lags, lags)]
    result[radius, radius] += max(0.0, 0.005 - compute_power_spectrum(result, 64, 64).min())
    return np.asarray(result / result[radius, radius])
