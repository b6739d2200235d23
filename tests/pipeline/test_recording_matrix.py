"""Blind denoising neither increases the error nor biases local means, by scene, detector and light level."""

import zlib

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.noise import compute_expected_values
from tests.simulation import DETECTORS, SCENES, compute_error_ratio, simulate_recording

# The largest RMSE over the input's, by mean photon count. Bright, dense scenes cannot be improved.
MAX_ERROR_RATIOS = {0.02: 0.6, 0.1: 0.6, 0.5: 0.7, 3: 1.02, 30: 1.02, 300: 1.02, 5000: 1.02}
SHAPES = {"image": (128, 128), "stack": (8, 64, 64)}
DRIFTS = (0, 0.2, 1)  # pixels per frame, cycled over the light levels
DARK_LEVELS = {"ccd": 100, "scmos": 100, "emccd": 500}


def compute_quadrant_means(values):
    half = values.shape[-1] // 2
    return np.reshape(values, (-1, 2, half, 2, half)).mean(axis=(0, 2, 4), dtype=np.float64)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("scene", SCENES)
def test_error_does_not_increase_and_local_means_are_kept(scene, detector, kind):
    seed = zlib.crc32(f"{scene} {detector} {kind}".encode())
    for index, (photons, max_ratio) in enumerate(MAX_ERROR_RATIOS.items()):
        drift = DRIFTS[(seed + index) % len(DRIFTS)]
        truth, noisy = simulate_recording(scene, detector, photons, SHAPES[kind], seed + index, drift)
        model = fd.fit(noisy, effort="fast", threads=1)
        result, case = model.apply(noisy, check=False), f"{photons} photons, drift {drift}: {model}"
        assert compute_error_ratio(result, noisy, truth) <= max_ratio, case

        shifts = compute_quadrant_means(compute_expected_values(model.noises[0], result) - noisy)
        signals = compute_quadrant_means(noisy) - DARK_LEVELS.get(detector, 0)
        standard_errors = np.sqrt(compute_quadrant_means((noisy - truth) ** 2) * 4 / noisy.size)
        assert (np.abs(shifts) <= np.maximum(0.02 * signals, 3 * standard_errors)).all(), case
