"""What the spectra of the patches prove about a fitted model, before anything is denoised."""

import enum
from collections.abc import Sequence

import numpy as np

from fastdenoise.arrays import Mask
from fastdenoise.noise.estimation.bands import compute_band_mean, get_bands
from fastdenoise.noise.estimation.fitting import VarianceFit
from fastdenoise.noise.estimation.patch_grid import Run
from fastdenoise.noise.estimation.patches import Patches
from fastdenoise.noise.estimation.temporal import has_dependent_differences
from fastdenoise.noise.estimation.white_floor import WhiteFloor, measure_white_floor
from fastdenoise.noise.model import NoiseModel

MIN_SAFE_FRACTION = 0.9  # a `safe_fraction` this close to 1 proves the model
_MAX_UNCERTAIN_SIGMA = 0.04  # of the data's range: what only resembles camera noise is texture above it
# A plane difference with less than this fraction of one plane's high-frequency power has cancelled texture.
_MAX_UNCANCELLED_FRACTION = 0.75


class Evidence(enum.Enum):
    """How the spectra bear on a model."""

    PROVEN = enum.auto()
    AMBIGUOUS = enum.auto()  # fine texture would give the same spectra
    REFUTED = enum.auto()


def assess_evidence(fit: VarianceFit, noise: NoiseModel, runs: Sequence[Run]) -> Evidence:
    """Return the evidence for `noise`, which is the model of `fit`, from the (N, H, W, S) `runs`."""
    patches, correlation = fit.patches, fit.correlation
    if correlation.is_along_scan:  # no optics blur along one axis and stay white along the other
        return Evidence.PROVEN
    if correlation.power is not None:
        is_weak = fit.typical_sigma < _MAX_UNCERTAIN_SIGMA * np.ptp(patches.pixels)
        return Evidence.AMBIGUOUS if correlation.is_certain or is_weak else Evidence.REFUTED
    if _cancels_texture(patches) and not has_dependent_differences(runs, noise):
        return Evidence.PROVEN
    floor = _measure_floor(fit)
    if floor.safe_fraction >= MIN_SAFE_FRACTION:
        return Evidence.PROVEN
    return Evidence.AMBIGUOUS if floor.is_nearly_flat else Evidence.REFUTED


def measure_safe_fraction(fit: VarianceFit, selected: Mask) -> float:
    """Return the fraction of the fit's variance, at most 1, that is safe in the (P, S) `selected` patches."""
    return min(max(_measure_floor(fit, taper, selected).safe_fraction for taper in (False, True)), 1.0)


def _cancels_texture(patches: Patches) -> bool:
    """Whether the scene is static enough for plane differences to cancel its finest texture."""
    selected = patches.usable & patches.paired[:, None]
    if 2 * selected.sum() <= patches.usable.sum():
        return False
    band = get_bands(patches.side).select_ring(0.7)
    single, difference = (
        compute_band_mean(spectra[selected] ** 2, band)
        for spectra in (patches.single_spectra, patches.spectra)
    )
    return bool(np.median(difference / (single + 1e-30)) < _MAX_UNCANCELLED_FRACTION)


def _measure_floor(fit: VarianceFit, taper: bool = False, selected: Mask | bool = True) -> WhiteFloor:
    """Return the white floor of single planes, relative to the variances of `fit`."""
    usable, spectra, variances = fit.patches.usable & selected, fit.patches.single_spectra, fit.variances
    if spectra.shape[1] > 1 and fit.correlation.colour is None and usable.all(axis=1).any():
        # Differences between samples with independent noise cancel the texture that they share.
        usable = np.asarray(usable.all(axis=1))
        spectra, variances = spectra[:, 0] - spectra[:, 1], variances[:, 0] + variances[:, 1]
    return measure_white_floor(spectra[usable], variances[usable], fit.patches.overlap, taper, fit.peaks)
