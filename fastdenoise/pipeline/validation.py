"""Validation of a noise model against its own result, on a small sample and with no reference image."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fastdenoise.methods.adaptive.single_plane import build_probe_denoiser
from fastdenoise.noise import (
    BlockPosition,
    Candidate,
    NoiseModel,
    Stabiliser,
    compute_expected_values,
    find_noise_mismatch,
    propose_candidates,
)
from fastdenoise.pipeline.masks import fill_invalid_pixels, stabilise_planes
from fastdenoise.pipeline.residual_checks import (
    WindowResiduals,
    has_biased_mean,
    has_excess_variance,
    has_noiseless_regions,
    increases_risk,
    is_texture,
)
from fastdenoise.pipeline.sampling import select_window

_WINDOW_SIDE = 32
_MIN_WINDOW_COUNT = 6  # for a proven model of a single image, where validation's time matters
_MAX_WINDOW_COUNT = 24


def select_noise_model(runs: Sequence[np.ndarray], positions: Sequence[BlockPosition]) -> NoiseModel:
    """Return the first candidate model whose result passes the residual checks, or a silent model.

    The result does not depend on the method, the effort or the seed: every candidate is tried with the
    smallest pretrained network.

    Parameters
    ----------
    runs : sequence of ndarray, shape (N, H, W, S)
        Consecutive planes of one channel, from `sample_runs`.
    positions : sequence of BlockPosition
        The position of each run in its planes.
    """
    return _select_candidate(runs, positions).noise


def find_model_mismatch(
    expected: NoiseModel, runs: Sequence[np.ndarray], positions: Sequence[BlockPosition]
) -> str | None:
    """Return a message if the validated noise of `runs` clearly differs from `expected`, else None.

    Parameters
    ----------
    expected : NoiseModel
        The fitted model of the channel.
    runs, positions
        As in `select_noise_model`.
    """

    def measure_noise() -> NoiseModel | None:
        candidate = _select_candidate(runs, positions)
        return None if candidate.is_lower_bound else candidate.noise

    return find_noise_mismatch(expected, runs, measure_noise)


def _select_candidate(runs: Sequence[np.ndarray], positions: Sequence[BlockPosition]) -> Candidate:
    for candidate in propose_candidates(runs, positions):
        residuals = _denoise_windows(candidate, runs, positions)
        if residuals is None:
            return candidate
        if has_excess_variance(residuals) or has_noiseless_regions(residuals):
            continue
        if not candidate.is_reduced and increases_risk(residuals):
            continue
        if not candidate.is_proven and is_texture(residuals):
            continue
        noise = candidate.noise
        # The inverse of a nonlinear transform is unbiased only if the model holds all of the noise.
        is_biased = candidate.is_lower_bound and bool(noise.gain or noise.bend)
        restore_mean = is_biased or has_biased_mean(residuals, len(runs[0]) > 1)
        return candidate._replace(noise=dataclasses.replace(noise, restore_mean=restore_mean))
    return Candidate(NoiseModel())


def _denoise_windows(
    candidate: Candidate, runs: Sequence[np.ndarray], positions: Sequence[BlockPosition]
) -> WindowResiduals | None:
    """Denoise windows from across `runs`. Return None if they hold too few measurements to test."""
    noise = candidate.noise
    if (
        noise.is_silent
        or min(runs[0].shape[1:3]) < _WINDOW_SIDE
        or not 1e-150 < max(noise.read, noise.gain) < 1e150
    ):
        return None
    plane_count = 1 if candidate.is_proven else min(len(runs[0]), 2)
    window_count = _MIN_WINDOW_COUNT if candidate.is_proven and len(runs[0]) == 1 else _MAX_WINDOW_COUNT
    windows, window_scales, origins = [], [], []
    for index in range(window_count):
        run_index = (2 * index + 1) * len(runs) // (2 * window_count)
        height, width = runs[run_index].shape[1:3]
        rows, columns = select_window(height, width, index, _WINDOW_SIDE)
        window = runs[run_index][:plane_count, rows, columns]
        position = positions[run_index].shift(rows.start, columns.start)
        factors = noise.evaluate_sigma_map(position, window.shape)
        origins += [(position.top, position.left)] * len(window)
        windows.append(window)
        window_scales.append(np.full(window.shape, 1 if factors is None else factors, np.float32))
    noisy, scales = np.concatenate(windows), np.concatenate(window_scales)

    stabiliser = Stabiliser(noise)
    filled, invalid_mask = fill_invalid_pixels(stabilise_planes(noisy, stabiliser, None) / scales)
    valid_mask = np.ones(noisy.shape, bool) if invalid_mask is None else ~invalid_mask
    if valid_mask.mean() < 1 / window_count:
        return None
    denoiser = build_probe_denoiser(noise, noisy.shape[3]).denoise_planes
    denoised = denoiser(filled)
    result = np.asarray(stabiliser.inverse(denoised * scales, np.float64), np.float64)
    measured = np.where(valid_mask, noisy, result)
    return WindowResiduals(
        noise=noise,
        noisy=measured,
        sigma_factors=scales * np.array(noise.sample_scales or 1.0),
        levels=result,
        residuals=(measured - compute_expected_values(noise, result)) * valid_mask,
        stabilised_residuals=(filled - denoised) * valid_mask,
        stabilised=filled,
        denoiser=denoiser,
        origins=np.array(origins, np.float64),
        valid_mask=valid_mask,
        plane_count=plane_count,
    )
