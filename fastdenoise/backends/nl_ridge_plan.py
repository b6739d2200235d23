"""The parameters, geometry and noise tables of NL-Ridge [1]_, shared by the CPU and CUDA kernels.

The kernels implement its second pass, with affine weights: each patch becomes a ridge-regression estimate
from the patches that are most similar to it in a guide image.

References
----------
.. [1] S. Herbreteau and C. Kervrann, "Towards a Unified View of Unsupervised Non-Local Methods for Image
   Denoising: the NL-Ridge Approach", ICIP 2022.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.checks import validate_number
from fastdenoise.dct import create_dct_basis
from fastdenoise.exceptions import DataError, SettingError

DEFAULT_PATCH_SIZE, DEFAULT_SEARCH_SIZE = 8, 39
MAX_PATCH_SIZE, MAX_GROUP_SIZE, MAX_SEARCH_SIZE = 16, 96, 63

# The fraction of a patch's energy that is added to its ridge. It exceeds the Gram matrix's float32 rounding.
DIAGONAL_LOADING = 2e-5
# The floor on the noise power of any frequency or colour, in noise variances, so that systems are solvable.
_MIN_NOISE_POWER = 0.01
_KAISER_BETA = 2.0


@dataclass(frozen=True)
class NLRidgeConfig:
    """The parameters of NL-Ridge.

    A pixel depends on pixels up to `search_size + patch_size - 2` away, and on the reference grid. A tile
    agrees with the whole image if it has that halo and starts at a multiple of `stride`.

    Attributes
    ----------
    autocorrelation : ndarray, (L, L), optional
        The noise's spatial autocorrelation, with L odd and 1 at the centre. White by default.
    sample_correlation : ndarray, (S, S), optional
        The noise's correlation between colour samples. The identity by default.
    patch_size, search_size : int
        The sides of a patch and of the search window, in pixels.
    group_size : int
        Patches per group, a multiple of 4.
    stride : int
        The spacing of the reference patches, in pixels.
    """

    autocorrelation: np.ndarray | None = None
    sample_correlation: np.ndarray | None = None
    patch_size: int = DEFAULT_PATCH_SIZE
    group_size: int = 64
    stride: int = 8
    search_size: int = DEFAULT_SEARCH_SIZE


@dataclass(frozen=True)
class NLRidgePlan:
    """A validated `NLRidgeConfig` for one image shape.

    Attributes
    ----------
    height, width : int
        The image's size after reflection padding at the bottom and right, in pixels.
    patch_size, group_size, stride, search_size : int
        As in `NLRidgeConfig`.
    ridge_table : ndarray, (2 × search_size − 1, 2 × search_size − 1)
        The ridge term between two patches by their offset, with (0, 0) at the centre.
    to_opponent, from_opponent : ndarray, (S, S)
        The transform to luminance and colour differences with independent unit noise, and its inverse.
    """

    height: int
    width: int
    patch_size: int
    group_size: int
    stride: int
    search_size: int
    ridge_table: Floats
    to_opponent: Floats
    from_opponent: Floats

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The row and column counts of the reference patches."""
        rows, columns = ((size - self.patch_size) // self.stride + 1 for size in (self.height, self.width))
        return rows, columns

    @property
    def offsets(self) -> np.ndarray:
        """The window's (dy, dx) by tag, in raster order from the centre, so that a reference wins ties."""
        size, count = self.search_size, self.search_size**2
        rows, columns = np.divmod((np.arange(count) + count // 2) % count, size)
        return np.stack([rows - size // 2, columns - size // 2], axis=1)

    @property
    def taper(self) -> Floats:
        """The (patch_size,) Kaiser window that weights a patch's pixels in the aggregation."""
        return np.kaiser(self.patch_size, _KAISER_BETA).astype(np.float32)

    @property
    def has_white_noise(self) -> bool:
        """Whether the ridge matrix is a multiple of the identity."""
        return bool(np.count_nonzero(self.ridge_table) == 1)


def _create_ridge_table(autocorrelation: np.ndarray | None, patch_size: int, search_size: int) -> Floats:
    lags = np.ones((1, 1)) if autocorrelation is None else np.array(autocorrelation, np.float64)
    if lags.ndim != 2 or lags.shape != lags.shape[::-1] or len(lags) % 2 == 0:
        raise SettingError(f"autocorrelation must be an odd square, not of shape {lags.shape}")
    lags, radius = (lags + lags[::-1, ::-1]) / 2, len(lags) // 2
    if radius:  # a measured, truncated autocorrelation can have negative power at some frequency
        frequencies = np.linspace(-np.pi, np.pi, 16 * radius + 1)
        fourier = np.exp(1j * np.outer(frequencies, np.arange(-radius, radius + 1)))
        lags[radius, radius] += max(0.0, _MIN_NOISE_POWER - (fourier @ lags @ fourier.T).real.min())
    padded, side = np.pad(lags, search_size - 1), 2 * search_size - 1
    return (patch_size**2 * padded[radius : radius + side, radius : radius + side]).astype(np.float32)


def _create_opponent_matrix(sample_count: int, correlation: np.ndarray | None) -> np.ndarray:
    basis = create_dct_basis(sample_count)
    if correlation is None:
        return basis
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    eigenvectors = basis @ eigenvectors
    covariance = eigenvectors * np.maximum(eigenvalues, _MIN_NOISE_POWER) @ eigenvectors.T
    return np.linalg.solve(np.linalg.cholesky(covariance), basis)


def create_plan(shape: tuple[int, ...], guide_shape: tuple[int, ...], config: NLRidgeConfig) -> NLRidgePlan:
    """Validate the arguments of NL-Ridge, and compute its geometry and tables.

    Parameters
    ----------
    shape, guide_shape : tuple of int
        The shapes of the noisy image and of the guide, both (H, W, S).
    config : NLRidgeConfig
    """
    if len(shape) != 3 or 0 in shape or guide_shape != shape:
        raise DataError(f"image and guide must have the same shape (H, W, S), not {shape} and {guide_shape}")
    patch_size = validate_number("patch_size", config.patch_size, int, 2, MAX_PATCH_SIZE)
    stride = validate_number("stride", config.stride, int, 1, patch_size)
    group_size = validate_number("group_size", config.group_size, int, 4, MAX_GROUP_SIZE)
    if group_size % 4:
        raise SettingError(f"group_size must be a multiple of 4, not {group_size}")
    min_radius = math.isqrt(group_size - 1)  # so that a corner's window holds a whole group
    search_size = validate_number(
        "search_size", config.search_size, int, 2 * min_radius + 1, MAX_SEARCH_SIZE, odd=True
    )
    height, width = (
        patch_size - -max(size - patch_size, min_radius) // stride * stride for size in shape[:2]
    )
    table = _create_ridge_table(config.autocorrelation, patch_size, search_size)
    opponent = _create_opponent_matrix(shape[2], config.sample_correlation)
    transforms = opponent.astype(np.float32), np.linalg.inv(opponent).astype(np.float32)
    return NLRidgePlan(height, width, patch_size, group_size, stride, search_size, table, *transforms)
