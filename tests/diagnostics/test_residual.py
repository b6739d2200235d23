import numpy as np
import pytest
from scipy import ndimage

import fastdenoise as fd
from fastdenoise.diagnostics.demo import CAMERA_NOISE, synthesise_recording
from fastdenoise.diagnostics.residual import Residual
from tests.simulation import simulate_recording

NOISE = CAMERA_NOISE
RECORDING = synthesise_recording(frame_count=2)
CLEAN, NOISY = RECORDING.clean[..., None], RECORDING.noisy[..., None]


def test_residual_of_the_ground_truth_matches_the_noise():
    residual = Residual(NOISY, CLEAN, NOISE.scaled(0.5))
    assert (residual.sigma_ratio, residual.block_sigma_ratio, residual.mean_shift) == pytest.approx(
        (1, 1, 0), abs=0.03
    )
    levels, sigmas = residual.compute_noise_curve()
    np.testing.assert_allclose(sigmas, NOISE.sigma(levels), rtol=0.2)
    assert residual.evaluate_verdict() == (True, "the residual looks like noise")


@pytest.mark.parametrize(
    ("result", "is_acceptable", "message"),
    [
        (ndimage.gaussian_filter(CLEAN, (0, 1.7, 1.7, 0)), False, "structure"),
        (np.full_like(CLEAN, CLEAN.mean()), False, "more than the noise"),
        (CLEAN + 1.2, False, "mean has moved"),
        (0.7 * NOISY + 0.3 * CLEAN, True, "left in"),
        (np.full_like(CLEAN, np.nan), True, "too few"),
    ],
)
def test_verdict_names_the_fault(result, is_acceptable, message):
    verdict = Residual(NOISY, result, NOISE).evaluate_verdict()
    assert verdict[0] == is_acceptable
    assert message in verdict[1]


def test_correlated_noise_and_invalid_pixels_are_not_structure():
    white = np.random.default_rng(0).normal(0, 1, (1, 201, 200, 1))
    noisy = (white[:, 1:] + white[:, :-1]) / 2**0.5
    noisy[:, :50] = np.nan
    noise = fd.NoiseModel(read=1, correlation=[[0, 0.5, 0], [0, 1, 0], [0, 0.5, 0]])
    assert Residual(noisy, np.zeros_like(noisy), noise).block_sigma_ratio == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", ["spots", "speckle", "filaments"])
@pytest.mark.parametrize("correlation", [0, 0.7])
def test_erased_texture_is_structure_even_if_the_model_predicts_its_size(name, correlation):
    _, image = simulate_recording(name, "counter", 300, (128, 128))
    planes = image[None, ..., None]
    noise = fd.NoiseModel(read=image.std(), correlation=correlation)
    verdict = Residual(planes, np.full_like(planes, image.mean()), noise).evaluate_verdict()
    assert verdict == (False, "the residual holds structure")


def test_sparse_pulses_are_not_structure():
    truth, movie = simulate_recording("cells", "pmt", 0.05, (8, 96, 96))
    assert Residual(movie[..., None], truth[..., None], fd.estimate_noise(movie)).evaluate_verdict()[0]
