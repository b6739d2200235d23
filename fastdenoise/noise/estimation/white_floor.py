"""How much of a model's variance the data's spectrum proves to be noise.

A linear shrinkage filter increases the error exactly when it assumes more than twice the true variance, so
a lower bound on the variance gives a safe model.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.dct import create_dct_basis
from fastdenoise.noise.estimation.bands import compute_band_mean, get_bands

# Radii in units of the Nyquist frequency. The last ring is the corner of the spectrum.
_RING_EDGES = (0.1, 0.3, 0.5, 0.7, 0.85, 1.0, 2.0)
_LOWEST, _LOW, _MIDDLE, _HIGH, _, _CORNER = range(6)
# Noise alone stays under this ratio of low-frequency power to variance in nearly all patches.
_MAX_FLAT_POWER = 1.6
_MIN_FLAT_FRACTION = 0.1
_MAX_PATCH_COUNT = 150
# Aliased texture has at least this much more power in the high ring than in the corner, as a fraction.
_MIN_TEXTURE_DECAY = 0.75
# Texture that falls by this factor from the middle ring to the high ring is band-limited by the optics.
_BAND_LIMITED_DECAY = 5.5
# A model may assume this multiple of the proven variance. The error increases from 2.
_SAFE_MULTIPLE = 1.5
# Of the corner's power. Removing less gains under 1%, which is less than a network's own error on texture.
_MIN_PROVEN_FRACTION = 0.1
# Noise with a first-lag correlation under 0.3 stays within these ratios of the lowest ring's power.
_MAX_WEAK_FALL = {_LOW: 1.5, _CORNER: 8.0}


class WhiteFloor(NamedTuple):
    """The flattest patches' mean power in each ring, relative to a model's variance."""

    powers: Doubles
    relative_error: float  # the standard error of the difference between two rings
    is_tapered: bool = False  # a tapered spectrum is too imprecise to prove anything about aliased texture

    @property
    def safe_fraction(self) -> float:
        """The largest multiple of the model's variance that can be removed without increasing the error."""
        corner = self.powers[_CORNER]
        excess = max(self.powers[_HIGH] - corner, 0.0)
        excess += min(excess, self.relative_error * corner)  # an upper confidence bound
        decay = (self.powers[_MIDDLE] - corner) / max(excess, self.relative_error * corner, 1e-30)
        if self.is_tapered and decay <= _BAND_LIMITED_DECAY:
            return 0.0
        texture = excess / (decay if decay > _BAND_LIMITED_DECAY else _MIN_TEXTURE_DECAY)
        # White noise has no more power than the weakest ring, which for a dither is the lowest.
        proven = min(corner - texture, self.powers.min())
        return float(_SAFE_MULTIPLE * proven) if proven > _MIN_PROVEN_FRACTION * corner else 0.0

    @property
    def corner_power(self) -> float:
        """An upper bound on the multiple of the model's variance that is white noise."""
        return float(self.powers[_CORNER])

    @property
    def is_nearly_flat(self) -> bool:
        """Whether the spectrum could be that of weakly correlated noise that is as strong as the model's."""
        falls = {ring: self.powers[_LOWEST] / (self.powers[ring] + 1e-30) for ring in _MAX_WEAK_FALL}
        is_flat = all(1 / limit < falls[ring] < limit for ring, limit in _MAX_WEAK_FALL.items())
        return is_flat and bool(self.powers[_LOW] > 1)


def measure_white_floor(
    spectra: Floats, variances: Doubles, overlap: float, taper: bool = False, peaks: Mask | None = None
) -> WhiteFloor:
    """Return the spectrum of the flattest patches.

    Parameters
    ----------
    spectra : ndarray, shape (P, side * side)
        DCT coefficients of patches with a side of 16 pixels.
    variances : ndarray, shape (P,)
        The model's variance in each patch.
    overlap : float
        The number of patches that share a pixel.
    taper : bool
        Apply a Hann window, so that bright, smooth objects at a patch's border do not leak into the corner.
    peaks : ndarray of bool, shape (side * side,), optional
        The coefficients of a periodic pattern, which are ignored.
    """
    bands = get_bands(math.isqrt(spectra.shape[-1]))
    rings = [bands.select_ring(*edges) for edges in itertools.pairwise(_RING_EDGES)]
    if peaks is not None:
        rings = [ring & ~peaks if (ring & ~peaks).any() else ring for ring in rings]
    low_ratios = compute_band_mean(spectra**2, bands.select_ring(0.1, 0.45)) / variances
    min_count = min(max(round(_MIN_FLAT_FRACTION * len(low_ratios)), round(8 * overlap)), len(low_ratios))
    flat = np.flatnonzero(
        low_ratios <= max(_MAX_FLAT_POWER, np.partition(low_ratios, min_count - 1)[min_count - 1])
    )
    flat = flat[:: 1 + int(len(flat) / (_MAX_PATCH_COUNT * overlap))]
    selected = _apply_hann_window(spectra[flat], bands.side) if taper else spectra[flat]
    power = (selected**2 / variances[flat, None]).mean(axis=0)
    # Windows of overlapping patches are nearly independent, and each has half the coefficients per axis.
    sample_count = len(flat) / (max(overlap, 4.0) if taper else overlap) * rings[_HIGH].sum()
    return WhiteFloor(np.array([power[ring].mean() for ring in rings]), 2 / math.sqrt(sample_count), taper)


def _apply_hann_window(spectra: Floats, side: int) -> Floats:
    """Return the (P, side * side) spectra of the windowed patches. White noise keeps its power."""
    window = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2
    basis = create_dct_basis(side)
    operator = ((basis * window) @ basis.T / np.sqrt(np.mean(window**2))).astype(np.float32)
    return np.asarray(operator @ spectra.reshape(-1, side, side) @ operator.T).reshape(spectra.shape)
