"""Fits the variance function and the correlation to a sample of patches."""

import dataclasses

import numpy as np

from fastdenoise.arrays import Doubles, Mask
from fastdenoise.noise.estimation.band_power import BandPowers, measure_band_powers
from fastdenoise.noise.estimation.clipping import ClipLimits
from fastdenoise.noise.estimation.correlation import Correlation, compute_decays, infer_correlation
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE
from fastdenoise.noise.estimation.patches import Patches
from fastdenoise.noise.estimation.spectrum import measure_spectrum, remove_low_frequency_texture
from fastdenoise.noise.estimation.variance_function import fit_variance_function
from fastdenoise.noise.estimation.variance_profile import measure_sample_scales, measure_variance_profile
from fastdenoise.noise.model import NoiseModel
from fastdenoise.noise.sigma_map import SigmaMap

_MIN_PATCH_COUNT = 12  # independent ones, to distinguish correlation from sampling error
_STEEP_DECAY = 0.6  # of the log amplitude: the high band then holds too little noise to fit a function to
_MAX_UNSUPPORTED_VARIANCE = (
    0.005  # of the image's: camera noise above it must be supported by the chroma noise
)
_WHITE = Correlation()


class VarianceFit:
    """The variance function of patches whose noise has a given correlation.

    Parameters
    ----------
    patches : Patches
    correlation : Correlation
    peaks : ndarray of bool, shape (side * side,), optional
        The coefficients of a periodic pattern, which are ignored.
    powers : BandPowers, optional
        By default they are measured in the bands that suit `correlation`.

    Attributes
    ----------
    function : NoiseModel
        The variance function, in the patches' units.
    scales : ndarray, shape (S,)
        Each sample's relative sigma.
    variances : ndarray, shape (P, S)
        The expected variance of each patch, which is positive.
    typical_sigma : float
        The root of their mean.
    """

    def __init__(
        self,
        patches: Patches,
        correlation: Correlation = _WHITE,
        peaks: Mask | None = None,
        powers: BandPowers | None = None,
    ) -> None:
        self.patches, self.correlation, self.peaks = patches, correlation, peaks
        self.powers = powers or self.measure_powers(patches)
        self.scales = measure_sample_scales(patches, self.powers)
        profile = measure_variance_profile(patches, self.powers, self.scales)
        if correlation.is_from_camera:
            allowed = _MAX_UNSUPPORTED_VARIANCE * patches.pixels.var() / np.median(profile.variances)
            fraction = min(max(float(allowed), correlation.supported_fraction), 1.0)
            profile = dataclasses.replace(profile, variances=profile.variances * fraction)
        self.function = fit_variance_function(profile, patches)
        variances = np.maximum(self.function.sigma(patches.levels) ** 2, 0.3 * profile.variances.min())
        self.variances: Doubles = variances * self.scales**2
        self.typical_sigma = float(np.sqrt(self.variances[patches.usable].mean()))

    @property
    def is_noisier(self) -> Mask:
        """The (P, S) patches whose variance is at least the mean: all of them if it is constant."""
        return self.variances >= 0.999 * self.typical_sigma**2

    def measure_powers(self, patches: Patches) -> BandPowers:
        """Return the band powers of `patches`, in the bands that suit this fit's correlation."""
        return measure_band_powers(
            patches, self.correlation.power, self.correlation.colour is None, self.peaks
        )

    def build_model(self, limits: ClipLimits, sigma_map: SigmaMap | None = None) -> NoiseModel:
        """Return the model in the data's units, for all of the data's samples."""
        patches, function, correlation = self.patches, self.function, self.correlation
        active = patches.active_samples
        colour, scales = np.eye(len(active)), np.ones(len(active))
        if correlation.colour is not None:
            colour[np.ix_(active, active)] = correlation.colour
        scales[active] = self.scales
        levels = patches.denormalise_levels(patches.levels[patches.usable])
        # A constant sample may lie beyond the others' limits, and must be returned unchanged.
        low, high = limits if active.all() else (None, None)
        offset = float(patches.denormalise_levels(function.offset)) if function.gain else 0.0
        if function.gain and function.offset == patches.normalise_level(patches.extremes[0]):
            offset, low = patches.extremes[0], None  # counts are nonnegative without clipping
        return NoiseModel(
            gain=function.gain * patches.unit,
            offset=offset,
            read=function.read * patches.unit,
            correlation=0.0 if correlation.spatial is None else correlation.spatial,
            low=low,
            high=high,
            bend=[(float(patches.denormalise_levels(level)), factor) for level, factor in function.bend],
            sample_scales=scales if (scales != 1).any() else (),
            colour=() if correlation.colour is None else colour,
            chroma_correlation=correlation.chroma,
            span=(levels.min(), levels.max()),
            anchor=float(np.median(levels)),
            sigma_map=sigma_map,
        )


def fit_patches(patches: Patches) -> VarianceFit:
    """Return the fit of the variance function and the correlation, each refined given the other."""
    fit = VarianceFit(patches, powers=measure_band_powers(patches))
    if patches.side < PATCH_SIDE or patches.usable.all(axis=1).sum() <= _MIN_PATCH_COUNT * patches.overlap:
        return fit
    spectrum = measure_spectrum(patches, fit.variances)
    if compute_decays(spectrum.luma)[1] > _STEEP_DECAY:
        power = remove_low_frequency_texture(spectrum.sample_power)
        refit = VarianceFit(patches, powers=measure_band_powers(patches, power, peaks=spectrum.peaks))
        spectrum = measure_spectrum(patches, refit.variances)
    correlation = infer_correlation(spectrum, bool(patches.paired.mean() > 0.5))
    if len(fit.scales) == 1 and correlation.power is None and not spectrum.peaks.any():
        return fit
    return VarianceFit(patches, correlation, spectrum.peaks)
