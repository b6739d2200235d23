"""A bounded sample of patches from the data, screened and normalised, with their DCT spectra."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.dct import create_dct_basis
from fastdenoise.noise.estimation.bands import get_bands
from fastdenoise.noise.estimation.patch_grid import Run, extract_patches
from fastdenoise.noise.estimation.screening import (
    count_true,
    find_drawings,
    find_independent_pairs,
    replace_outliers,
)
from fastdenoise.noise.sigma_map import BlockPosition

_MIN_FINITE_FRACTION = 0.5  # of a patch's pixels
_MAX_MAGNITUDE = 1e8  # normalised units: sums of squares must not overflow float32


@dataclasses.dataclass(frozen=True)
class Patches:
    """P patches of S samples. Values are (data - centre) / unit, so that no decision depends on the units."""

    centre: float
    unit: float
    extremes: tuple[float, float]  # the data's minimum and maximum, in its own units
    active_samples: Mask  # which of the data's samples these are: constant ones are omitted
    pixels: Floats  # (P, S, side * side) of one plane, with outliers replaced
    unscreened: Floats  # like `pixels`, with the outliers
    later: Floats | None  # like `unscreened`, in a later plane; None for single images
    single_spectra: Floats  # the DCT of `pixels`
    spectra: Floats  # the same, or where `paired` the DCT of the difference from the later plane over √2
    power: Floats  # the squares of `spectra`
    levels: Floats  # (P, S) means
    usable: Mask  # (P, S): not constant, padded or a drawing
    paired: Mask  # (P,)
    extreme_fractions: Doubles  # (2, P, S): the fraction of the pixels at each extreme
    clipping_shifts: Doubles  # (P, S): how far clipping has raised each level, in sigma
    centres: Doubles | None  # (P, 2): (row, column) in the plane; None if thin planes were unrolled
    overlap: float  # the number of patches that share a pixel

    @property
    def side(self) -> int:
        """The side of a patch in pixels."""
        return math.isqrt(self.pixels.shape[-1])

    def divide_by(self, factors: Doubles) -> "Patches":
        """Return the patches with their spectra divided by `factors`, which broadcast to (P, S)."""
        scales = (1 / factors).astype(np.float32)[..., None]
        spectra = self.spectra * scales
        single_spectra = spectra if self.single_spectra is self.spectra else self.single_spectra * scales
        return dataclasses.replace(self, spectra=spectra, power=spectra**2, single_spectra=single_spectra)

    def normalise_level(self, level: float) -> float:
        """Convert a level from the data's units to the patches'."""
        return (level - self.centre) / self.unit

    def denormalise_levels(self, levels: float | Floats | Doubles) -> Doubles:
        """Convert levels from the patches' units to the data's."""
        return self.centre + self.unit * np.asarray(levels, dtype=np.float64)


def sample_patches(runs: Sequence[Run], positions: Sequence[BlockPosition] = ()) -> Patches | None:
    """Return patches from across `runs`, or None if the data is too small, constant or mostly a drawing.

    Parameters
    ----------
    runs : sequence of ndarray, shape (N, H, W, S)
        Consecutive planes. Non-finite pixels are ignored.
    positions : sequence of BlockPosition, optional
        The location of each run.
    """
    if (grid := extract_patches(runs, positions)) is None:
        return None
    first, second, centres = grid.first, grid.later, grid.centres
    finite_fractions = _fill_non_finite(first)
    if not (kept := finite_fractions > _MIN_FINITE_FRACTION).all():
        first, second = first[kept], None if second is None else second[kept]
        centres, finite_fractions = centres[kept], finite_fractions[kept]
    minima, maxima = first.min(axis=-1), first.max(axis=-1)
    varies = maxima > minima
    active_samples: Mask = np.asarray(varies.any(axis=0))
    if not active_samples.any():
        return None
    if not active_samples.all():
        first, second = first[:, active_samples], None if second is None else second[:, active_samples]

    extremes = float(minima[:, active_samples].min()), float(maxima[:, active_samples].max())
    ranked = np.sort(first[:, :, ::17][varies[:, active_samples]], axis=None)
    centre, quartile = float(ranked[len(ranked) // 2]), len(ranked) // 4
    unit = float(ranked[-1 - quartile] - ranked[quartile]) or float(np.median((maxima - minima)[varies]))
    normalised_extremes = ((np.array(extremes) - centre) / unit).astype(np.float32)

    pixels = _normalise_values(first, centre, unit)
    unscreened, later = pixels.copy(), None
    usable = replace_outliers(pixels)
    levels, paired = pixels.mean(axis=-1), np.zeros(len(pixels), bool)
    extreme_fractions = _measure_fractions(pixels, normalised_extremes)
    spectra = single_spectra = _compute_spectra(pixels, grid.shape)
    if (finite_fractions < 1).any():
        spectra /= np.sqrt(finite_fractions, dtype=np.float32)[:, None, None]
    if second is not None:
        paired = (_fill_non_finite(second) == 1) & (finite_fractions == 1)
        others = _normalise_values(second, centre, unit)
        later = others.copy()
        paired &= (replace_outliers(others) == usable).all(axis=1) & find_independent_pairs(pixels, others)
        differences = _compute_spectra((pixels - others) * np.float32(math.sqrt(0.5)), grid.shape)
        spectra = np.where(paired[:, None, None], differences, single_spectra)
        levels = np.where(paired[:, None], (levels + others.mean(axis=-1)) / 2, levels)
        pair_fractions = (extreme_fractions + _measure_fractions(others, normalised_extremes)) / 2
        extreme_fractions = np.where(paired[:, None], pair_fractions, extreme_fractions)

    power = spectra**2
    is_drawing = usable & find_drawings(pixels, power)
    usable &= ~is_drawing
    if usable.sum() <= is_drawing.sum() / 2:
        return None
    return Patches(
        centre=centre,
        unit=unit,
        extremes=extremes,
        active_samples=active_samples,
        pixels=pixels,
        unscreened=unscreened,
        later=later,
        single_spectra=single_spectra,
        spectra=spectra,
        power=power,
        levels=levels,
        usable=usable,
        paired=paired,
        extreme_fractions=extreme_fractions,
        clipping_shifts=np.zeros(levels.shape),
        centres=centres if grid.shape[0] > 1 else None,
        overlap=grid.overlap,
    )


def _fill_non_finite(values: Doubles) -> Doubles:
    """Replace non-finite values with their patch's mean in place, and return the (P,) finite fractions."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return np.ones(len(values))
    counts = is_finite.sum(axis=-1, keepdims=True)
    means = values.sum(axis=-1, keepdims=True, where=is_finite) / np.maximum(counts, 1)
    np.copyto(values, means, where=~is_finite)
    return np.asarray(counts.min(axis=(1, 2)) / values.shape[-1])


def _normalise_values(values: Doubles, centre: float, unit: float) -> Floats:
    """Return (values - centre) / unit as float32. It overwrites `values`."""
    values -= centre
    values /= unit
    return np.clip(values, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=values).astype(np.float32)


def _measure_fractions(pixels: Floats, values: Floats) -> Doubles:
    """Return the (len(values), P, S) fraction of each patch's pixels that equal each value."""
    return np.asarray(np.array([count_true(pixels == value) for value in values]) / pixels.shape[-1])


def _compute_spectra(values: Floats, shape: tuple[int, int]) -> Floats:
    """Return the orthonormal DCT of (P, S, pixels) patches of `shape`. The DC coefficient is meaningless."""
    centred = values - values[..., :1]  # the rounding error of a large mean would leak into every coefficient
    basis = create_dct_basis(shape[1]).astype(np.float32)
    rows: Floats = centred.reshape(-1, shape[1]) @ basis.T
    if shape[0] > 1:
        return (basis @ rows.reshape(-1, *shape)).reshape(values.shape)
    # A row's frequencies map to a square's coefficients in increasing order, so the same bands apply.
    bands = get_bands(math.isqrt(shape[1]))
    return rows.reshape(values.shape)[..., np.lexsort((bands.radius, bands.off_axis)).argsort()]
