"""Frequency bands of a patch's DCT coefficients. Frequencies are in units of the Nyquist frequency."""

import functools

import numpy as np

from fastdenoise.arrays import Doubles, Floats, Mask


class FrequencyBands:
    """Masks over the (side * side,) flattened DCT coefficients of a square patch."""

    def __init__(self, side: int) -> None:
        rows, columns = np.divmod(np.arange(side**2), side)
        self.side = side
        self.radius: Doubles = np.hypot(rows / side, columns / side)
        # Column offsets and row banding fall in the first row and column only.
        self.off_axis: Mask = (rows > 0) & (columns > 0)
        # Stationary noise leaves these independent, so one can select patches and the other measure them.
        self.halves: tuple[Mask, Mask] = ((rows + columns) % 2 == 0, (rows + columns) % 2 == 1)

    def select_ring(self, inner: float, outer: float = 2.0) -> Mask:
        """Return the off-axis coefficients whose radial frequency is in [inner, outer)."""
        return self.off_axis & (self.radius >= inner) & (self.radius < outer)


@functools.cache
def get_bands(side: int) -> FrequencyBands:
    """Return the shared bands of patches with `side` pixels."""
    return FrequencyBands(side)


def compute_band_mean(power: Floats, band: Mask) -> Doubles:
    """Return the mean of (..., K) `power` over the coefficients in the (K,) mask `band`."""
    weights = (band / band.sum()).astype(np.float32)
    return (power.reshape(-1, band.size) @ weights).reshape(power.shape[:-1]).astype(np.float64)
