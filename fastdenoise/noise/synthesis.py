"""Synthetic standard normal noise with a model's correlation in space and between samples."""

import numpy as np

from fastdenoise.arrays import Doubles, Floats
from fastdenoise.dct import create_dct_basis
from fastdenoise.noise.model import NoiseModel


def compute_power_spectrum(autocorrelation: Doubles, height: int, width: int) -> Doubles:
    """Return the (height, width) power spectrum on a periodic grid, by the Wiener-Khinchin theorem.

    Parameters
    ----------
    autocorrelation : ndarray, shape (2 R + 1, 2 R + 1)
        Centred on lag 0. The result is negative at some frequencies if it is not positive semidefinite.
    height, width : int
    """
    lags = np.arange(len(autocorrelation)) - len(autocorrelation) // 2
    wrapped = np.zeros((height, width))
    np.add.at(wrapped, (lags[:, None] % height, lags % width), autocorrelation)
    return np.fft.fft2(wrapped).real


class NormalField:
    """Draws planes of one shape by spectral filtering. Correlated planes are periodic, and need no halo.

    Parameters
    ----------
    noise : NoiseModel
        Only its correlations are used.
    height, width, sample_count : int
        The shape of a plane.
    """

    def __init__(self, noise: NoiseModel, height: int, width: int, sample_count: int) -> None:
        self._shape = (sample_count, height, width)
        self._is_white = noise.is_white
        if self._is_white:
            return
        # With a triangular factor in the DCT basis, the first source alone makes up the samples' mean.
        basis = create_dct_basis(sample_count)
        covariance = basis @ noise.sample_correlation(sample_count) @ basis.T + 2e-6 * np.eye(sample_count)
        self._mixing = (basis.T @ np.linalg.cholesky(covariance)).astype(np.float32)
        autocorrelations = [noise.autocorrelation] + [noise.chroma_autocorrelation] * (sample_count - 1)
        power = np.maximum([compute_power_spectrum(lags, height, width) for lags in autocorrelations], 1e-9)
        power /= power.mean(axis=(1, 2), keepdims=True)
        self._filters = np.sqrt(power[..., : width // 2 + 1]).astype(np.float32)

    def draw_planes(self, plane_count: int, rng: np.random.Generator) -> Floats:
        """Return (plane_count, H, W, S) values with zero mean and unit variance."""
        sample_count, height, width = self._shape
        if self._is_white:
            return rng.standard_normal((plane_count, height, width, sample_count), dtype=np.float32)
        white = rng.standard_normal((plane_count, *self._shape), dtype=np.float32)
        spectrum = np.fft.rfft2(white, norm="ortho") * self._filters
        sources = np.fft.irfft2(spectrum, s=(height, width), norm="ortho").reshape(
            plane_count, sample_count, -1
        )
        mixed: Floats = (sources.transpose(0, 2, 1) @ self._mixing.T).astype(np.float32, copy=False)
        return mixed.reshape(plane_count, height, width, sample_count)
