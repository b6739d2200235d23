"""Proposes noise models for validation, from the one that removes most to the one that removes least."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.noise.estimation.band_power import measure_band_powers
from fastdenoise.noise.estimation.clipping import ClipLimits, find_clip_limits, undo_clipping
from fastdenoise.noise.estimation.correlation import Correlation
from fastdenoise.noise.estimation.evidence import (
    MIN_SAFE_FRACTION,
    Evidence,
    assess_evidence,
    measure_safe_fraction,
)
from fastdenoise.noise.estimation.fitting import VarianceFit, fit_patches
from fastdenoise.noise.estimation.patch_grid import PATCH_SIDE, Run
from fastdenoise.noise.estimation.patches import Patches, sample_patches
from fastdenoise.noise.estimation.pulses import fit_sparse_pulses
from fastdenoise.noise.estimation.spatial import fit_sigma_map
from fastdenoise.noise.model import NoiseModel
from fastdenoise.noise.sigma_map import BlockPosition, SigmaMap

_ROUNDING_SIGMA = 3e-7  # of the data's range: float32's rounding error is not noise
_MAX_CORRELATED_CLIPPING = 0.2  # of the pixels: with more at the minimum, correlated noise is sparse counts
_MAP_ITERATION_COUNT = 3  # the variance function and the sigma map are each fitted given the other
_TERM_COST_FACTOR = 2.0  # by which a gain or a bend must lower a map's misfit, since they also fit texture
_RETRY_FRACTION = 0.2  # of a rejected variance, for texture on which the denoiser's own error dominates


class Candidate(NamedTuple):
    """A noise model, and what the data proves about it.

    Attributes
    ----------
    noise : NoiseModel
    is_proven : bool
        False if fine texture would give the same spectrum, so that only the residual can tell them apart.
    is_lower_bound : bool
        True if texture hides the noise, which may be much stronger than `noise`.
    is_reduced : bool
        True if `noise` is known to be far under the true noise, so that a risk estimate cannot assume it.
    """

    noise: NoiseModel
    is_proven: bool = True
    is_lower_bound: bool = False
    is_reduced: bool = False


def propose_candidates(runs: Sequence[Run], positions: Sequence[BlockPosition] = ()) -> Iterator[Candidate]:
    """Yield the candidate models of one channel, each computed on demand. Noiseless data has none.

    The order is: sparse pulses, the measured model, that model without its tone curve, and the white floor
    of the spectrum or the fraction of it that is safe to remove. The cost does not depend on the data's size.

    Parameters
    ----------
    runs : sequence of ndarray, shape (N, H, W, S)
        Consecutive planes. Non-finite pixels are ignored.
    positions : sequence of BlockPosition, optional
        The location of each run. Without them no model has a `sigma_map`.
    """
    patches = sample_patches(runs, positions)
    if patches is None:
        return
    pulses = fit_sparse_pulses(patches)
    if pulses and pulses.span and pulses.span[1] - pulses.offset < pulses.gain:
        yield Candidate(pulses)
        pulses = None
    fit, limits = _fit_with_clipping(patches)
    # Patches above one photon give the gain more precisely, unless screened pulses distort the function.
    if pulses and (fit.function.bend or fit.function.gain * patches.unit < pulses.gain / 2):
        yield Candidate(pulses)
    if fit.typical_sigma < _ROUNDING_SIGMA:
        return
    if patches.side < PATCH_SIDE:
        yield Candidate(fit.build_model(limits))
        return

    fit, sigma_map = _fit_by_position(fit, runs, positions)
    noise = fit.build_model(limits, sigma_map)
    evidence = assess_evidence(fit, noise, runs)
    if evidence is not Evidence.REFUTED:
        yield Candidate(noise, is_proven=evidence is Evidence.PROVEN)
        if noise.bend:
            yield Candidate(dataclasses.replace(noise, bend=()), is_proven=evidence is Evidence.PROVEN)
    if evidence is Evidence.PROVEN:
        yield _reduce_variance(noise)
    else:
        yield from _propose_white_floors(fit, limits, sigma_map)


def measure_noise(runs: Sequence[Run], positions: Sequence[BlockPosition] = ()) -> NoiseModel:
    """Return the first model of `propose_candidates(runs, positions)` without validation, or a silent one."""
    return next((candidate.noise for candidate in propose_candidates(runs, positions)), NoiseModel())


def _fit_with_clipping(patches: Patches) -> tuple[VarianceFit, ClipLimits]:
    limits = find_clip_limits(patches)
    fit = fit_patches(undo_clipping(patches, limits))
    if limits[0] is not None and _is_minimum_dark(fit):
        limits = None, limits[1]
        fit = fit_patches(undo_clipping(patches, limits))
    return fit, limits


def _is_minimum_dark(fit: VarianceFit) -> bool:
    """Whether the pixels at the data's minimum hold no photon, rather than clipped noise."""
    patches = fit.patches
    if fit.function.sigma(patches.normalise_level(patches.extremes[0])) < fit.function.gain:
        return True
    # Interpolated counts mimic clipped noise, but interpolation after clipping leaves few ties.
    is_interpolated = fit.correlation.power is not None and not fit.correlation.is_from_camera
    return is_interpolated and bool(
        patches.extreme_fractions[0][patches.usable].mean() > _MAX_CORRELATED_CLIPPING
    )


def _fit_by_position(
    fit: VarianceFit, runs: Sequence[Run], positions: Sequence[BlockPosition]
) -> tuple[VarianceFit, SigmaMap | None]:
    """Return the fit to the patches once they are divided by their sigma map, and that map."""
    patches, centres = fit.patches, fit.patches.centres
    # A camera's own noise reduction varies with content, not with position.
    if not positions or centres is None or fit.correlation.is_from_camera:
        return fit, None

    def alternate_fits(variances: Doubles) -> tuple[float, VarianceFit, SigmaMap] | None:
        current, powers = fit, fit.powers
        for _ in range(_MAP_ITERATION_COUNT):
            map_fit = fit_sigma_map(patches, powers, variances, current.function.gain, runs, positions)
            if map_fit is None:
                return None
            cost, sigma_map = map_fit
            current = fit_patches(patches.divide_by(sigma_map.evaluate_points(centres)[:, None]))
            powers, variances = current.measure_powers(patches), current.variances
        term_count = bool(current.function.gain) + bool(current.function.bend)
        return cost * _TERM_COST_FACTOR**term_count, current, sigma_map

    best = alternate_fits(fit.variances)
    if best is None:
        return fit, None
    if fit.function.gain or fit.function.bend:  # it may have absorbed part of the map
        other = alternate_fits(np.full_like(fit.variances, fit.typical_sigma**2))
        best = other if other is not None and other[0] < best[0] else best
    return best[1:]


def _propose_white_floors(
    fit: VarianceFit, limits: ClipLimits, sigma_map: SigmaMap | None
) -> Iterator[Candidate]:
    """Yield white models that are fitted to the corner of the spectrum and scaled to be safe."""
    # A white colour correlation is kept: grey saved as RGB would be noiseless with independent samples.
    colour = fit.correlation.colour if fit.correlation.chroma is None else None
    powers = measure_band_powers(
        fit.patches, independent_samples=colour is None, peaks=fit.peaks, use_corner=True
    )
    fit = VarianceFit(fit.patches, Correlation(colour=colour), fit.peaks, powers)
    noise = fit.build_model(limits, sigma_map)
    # A dark background proves nothing about the variance of a textured object.
    fraction = measure_safe_fraction(fit, fit.is_noisier)
    if not fraction and noise.span and (fit.patches.usable & ~fit.is_noisier).any():
        # The background's variance is still a lower bound everywhere.
        sigma = min(noise.sigma(level) for level in noise.span)
        background = dataclasses.replace(noise, gain=0, offset=0, read=sigma, bend=())
        background = _scale_variance(background, measure_safe_fraction(fit, ~fit.is_noisier))
        yield Candidate(background, is_lower_bound=True, is_reduced=True)
        return
    noise = _scale_variance(noise, fraction)
    yield Candidate(noise, is_lower_bound=fraction < MIN_SAFE_FRACTION)
    yield _reduce_variance(noise)


def _reduce_variance(noise: NoiseModel) -> Candidate:
    return Candidate(_scale_variance(noise, _RETRY_FRACTION), is_lower_bound=True, is_reduced=True)


def _scale_variance(noise: NoiseModel, factor: float) -> NoiseModel:
    return dataclasses.replace(noise, gain=noise.gain * factor, read=noise.read * math.sqrt(factor))
