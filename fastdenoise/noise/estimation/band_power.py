"""Each patch's mean power in a few bands: where texture is strongest, and where noise dominates."""

import dataclasses

import numpy as np

from fastdenoise.arrays import Doubles, Mask
from fastdenoise.noise.estimation.bands import get_bands
from fastdenoise.noise.estimation.patches import Patches

_MIN_HIGH_POWER = 0.4  # of the noise's mean power: a high band with less is not representative


@dataclasses.dataclass(frozen=True)
class BandPowers:
    """Mean powers of each patch and sample, divided by the noise's normalised spectrum.

    Attributes
    ----------
    means : ndarray, shape (4, P, S)
        The low band, where texture is strongest; the high band, which estimates the variance; the middle
        band; and the tilt, which is the lower half of the high band minus its upper half. For noise alone the
        first three are equal and the tilt is 0.
    low_count, high_count : int
        The number of coefficients in those bands.
    is_steep : bool
        Whether the bands were moved to lower frequencies, because the noise's spectrum falls steeply.
    """

    means: Doubles
    low_count: int
    high_count: int
    is_steep: bool


def measure_band_powers(
    patches: Patches,
    spectrum: Doubles | None = None,
    independent_samples: bool = False,
    peaks: Mask | None = None,
    use_corner: bool = False,
) -> BandPowers:
    """Return the band powers of `patches`, in their units squared.

    Parameters
    ----------
    patches : Patches
    spectrum : ndarray, shape (side * side,), optional
        The noise's power by coefficient, at any scale. By default it is white.
    independent_samples : bool
        The samples' noise is independent, so their covariance is texture and is subtracted.
    peaks : ndarray of bool, shape (side * side,), optional
        The coefficients of a periodic pattern, which are ignored.
    use_corner : bool
        Narrow the high band to the corner of the spectrum, where a band-limited signal has no power.
    """
    bands = get_bands(patches.side)
    spectrum = np.ones(bands.radius.size) if spectrum is None else spectrum / spectrum.mean()
    low, middle, high = bands.select_ring(0, 0.45), bands.select_ring(0.45, 0.7), bands.select_ring(0.7)
    if use_corner:
        middle, high = bands.select_ring(0.7, 0.95), bands.select_ring(0.95)
    is_steep = bool(spectrum[high].mean() < _MIN_HIGH_POWER)
    if is_steep:
        low = bands.select_ring(0.1, 0.4) & bands.halves[0]
        middle, high = bands.select_ring(0.1, 0.3) & ~low, bands.select_ring(0.3, 0.7) & ~low
    is_lower_half = bands.radius < np.median(bands.radius[high])
    masks = np.array([low, high, middle, high & is_lower_half, high & ~is_lower_half])
    if peaks is not None and (masks & ~peaks).any(axis=1).all():
        masks &= ~peaks
    weights = masks / masks.sum(axis=1, keepdims=True) / spectrum
    weights = np.vstack([weights[:3], weights[3] - weights[4]]).T.astype(np.float32)

    means = (patches.power.reshape(-1, len(weights)) @ weights).astype(np.float64)
    sample_count = patches.levels.shape[1]
    if independent_samples and sample_count > 1:
        products = (patches.spectra * patches.spectra.sum(axis=1, keepdims=True)).reshape(-1, len(weights))
        means[:, 1:] -= ((products @ weights)[:, 1:] - means[:, 1:]) / (sample_count - 1)
    return BandPowers(
        means.T.reshape(4, -1, sample_count), int(masks[0].sum()), int(masks[1].sum()), is_steep
    )
