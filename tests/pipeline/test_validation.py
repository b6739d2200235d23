import dataclasses

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import fastdenoise as fd
from fastdenoise.noise import BlockPosition, Candidate, compute_expected_values
from fastdenoise.pipeline import validation
from tests.images import add_noise, create_scene
from tests.simulation import (
    DETECTORS,
    compute_error_ratio,
    draw_spots,
    draw_texture,
    simulate_recording,
)


def denoise_fast(image, **options):
    return fd.denoise(image, effort="fast", threads=1, **options)


@pytest.mark.parametrize("photons", [0.02, 0.06, 0.1])
@pytest.mark.parametrize("detector", ["pmt", "emccd"])
def test_sparse_pulses_gain_10_db_and_keep_their_mean(detector, photons):
    truth, movie = simulate_recording("cells", detector, photons, (32, 64, 64))
    dark_level = DETECTORS[detector](np.zeros(1), np.random.default_rng(0))[0].item()
    result = denoise_fast(movie)
    assert compute_error_ratio(result, movie, truth) < 10 ** (-10 / 20)
    assert result.mean() - dark_level == pytest.approx(movie.mean() - dark_level, rel=0.02)


@pytest.mark.parametrize("photons", [0.05, 0.3, 1])
@pytest.mark.parametrize("detector", ["pmt", "counter"])
def test_a_dim_registered_movie_is_denoised_and_keeps_its_mean(detector, photons):
    shifts = np.random.default_rng(0).uniform(-0.5, 0.5, (16, 2))
    truth, movie = (
        np.array([ndimage.shift(*pair, order=1, mode="mirror") for pair in zip(frames, shifts, strict=True)])
        for frames in simulate_recording("cells", detector, photons, (16, 96, 96))
    )
    result = denoise_fast(movie)
    assert compute_error_ratio(result, movie, truth) < 0.45
    assert result.mean() == pytest.approx(movie.mean(), rel=0.02)


def test_hot_pixels_among_sparse_pulses_are_preserved():
    truth, movie = simulate_recording("cells", "pmt", 0.05, (16, 64, 64))
    hot_pixels = 3000 * (np.random.default_rng(1).random((64, 64)) < 0.002)
    assert compute_error_ratio(denoise_fast(movie + hot_pixels), movie, truth + hot_pixels) < 0.3


@pytest.mark.parametrize("detector", ["pmt", "emccd"])
def test_sparse_pulses_next_to_bright_objects_are_denoised(detector):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal((128, 128)), 6)
    photons = 0.03 + 3 * ndimage.gaussian_filter(1.0 * (field > np.quantile(field, 0.95)), 1)
    truth, movie = DETECTORS[detector](np.broadcast_to(photons, (8, 128, 128)), rng)
    dark = np.s_[:, photons < 0.04]
    assert compute_error_ratio(denoise_fast(movie)[dark], movie[dark], truth[dark]) < 0.3


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("shape", [(128, 128), (4, 96, 96)])
def test_dense_spots_are_denoised_at_the_white_floor(shape, effort):
    rng = np.random.default_rng(0)
    truth = 100 + 2000 * np.reshape([draw_spots(shape[-1], rng) for _ in np.ndindex(shape[:-2])], shape)
    image = rng.poisson(truth)
    assert compute_error_ratio(fd.denoise(image, effort=effort), image, truth) < 0.8


@pytest.mark.parametrize("blur", [0.5, 0.8])
def test_a_gaussian_texture_under_uneven_illumination_is_not_erased(blur):
    texture = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((192, 192)), blur)
    truth = 10 * texture / texture.std() + np.linspace(50, 80, 192)
    image = add_noise(truth, 1)
    assert compute_error_ratio(denoise_fast(image), image, truth) <= 1.02


@pytest.mark.parametrize("drift", [0.3, 1])
def test_a_moving_gaussian_texture_is_not_erased(drift):
    texture = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((96, 96)), 0.8)
    truth = np.array([ndimage.shift(10 * texture / texture.std(), drift * t, mode="wrap") for t in range(8)])
    movie = add_noise(truth, 0.5)
    assert compute_error_ratio(denoise_fast(movie), movie, truth) <= 1.02


def test_error_does_not_increase_on_bright_texture_with_flat_background():
    rng = np.random.default_rng(0)
    truth = 5 + 2000 * draw_texture(256, rng) * (np.hypot(*np.mgrid[-128:128, -128:128]) < 100)
    image = rng.poisson(truth)
    assert compute_error_ratio(denoise_fast(image), image, truth) <= 1.02


@pytest.mark.parametrize("pattern", ["ordered", "halftone", "random"])
def test_a_dithered_image_keeps_its_mean(pattern):
    y, x = np.mgrid[:128, :128]
    bayer = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
    thresholds = {
        "ordered": np.tile((bayer + 0.5) / 16, (32, 32)),
        "halftone": 0.5 + (np.cos(0.8 * (x + y)) + np.cos(0.8 * (x - y))) / 4,
        "random": np.random.default_rng(0).random((128, 128)),
    }[pattern]
    image = (255 * (create_scene() / 300 > thresholds)).astype(np.uint8)
    assert denoise_fast(image).mean() == pytest.approx(image.mean(), rel=0.01)


@pytest.mark.parametrize("is_lower_bound", [False, True])
def test_a_nonlinear_lower_bound_restores_local_means(monkeypatch, is_lower_bound):
    image = np.random.default_rng(0).poisson(500 + create_scene()).astype(np.float32)
    candidate = Candidate(fd.NoiseModel(gain=1), is_lower_bound=is_lower_bound)
    monkeypatch.setattr(validation, "propose_candidates", lambda *_: [candidate])
    assert fd.estimate_noise(image).restore_mean == is_lower_bound


@pytest.mark.parametrize("shape", [(160, 160), (6, 96, 96)])
def test_photon_counts_between_bright_beads_are_not_clipped_noise(shape):
    rng = np.random.default_rng(0)
    beads = ndimage.gaussian_filter((rng.random(shape[-2:]) < 0.008) * rng.lognormal(0, 0.6, shape[-2:]), 1.3)
    counts = rng.poisson(0.15 + 3 * beads / beads.mean(), shape)
    model = fd.fit(counts, effort="fast")
    assert model.noises[0].low is None
    assert model.apply(counts).mean() == pytest.approx(counts.mean(), rel=0.02)


def test_explicit_noise_and_strength_are_not_overridden():
    _, image = simulate_recording("speckle", "counter", 30, (128, 128))
    explicit_noise = fd.NoiseModel(read=30, correlation=0.6)
    fitted_noise = fd.fit(image, noise=explicit_noise, effort="fast").noises[0]
    assert dataclasses.replace(fitted_noise, anchor=explicit_noise.anchor) == explicit_noise
    assert fd.fit(image, strength=3, effort="fast").noises[0] == fd.estimate_noise(image).scaled(3)


@pytest.mark.parametrize("photons", [30, 300, 5000])
@pytest.mark.parametrize("name", ["spots", "texture"])
def test_a_fallback_model_accepts_similar_data(name, photons):
    first, second = (simulate_recording(name, "ccd", photons, (128, 128), seed)[1] for seed in (0, 1))
    assert fd.fit(first, effort="fast").apply(second).shape == second.shape


def select_from_candidates(monkeypatch, image, *noises):
    monkeypatch.setattr(validation, "propose_candidates", lambda *_: map(Candidate, noises))
    return validation.select_noise_model([image[None, ..., None]], [BlockPosition(image.shape)])


def test_model_that_overestimates_noise_variance_is_rejected(monkeypatch):
    image, overestimate, correct = add_noise(create_scene(), 1), fd.NoiseModel(read=50), fd.NoiseModel(read=1)
    assert select_from_candidates(monkeypatch, image, overestimate, correct) == correct
    assert select_from_candidates(monkeypatch, image, overestimate).is_silent


def test_transform_bias_enables_mean_restoration(monkeypatch):
    image = add_noise(create_scene(), 10)
    assert not select_from_candidates(monkeypatch, image, fd.NoiseModel(read=10)).restore_mean
    biased = fd.NoiseModel(gain=1, bias=[(0, 5), (300, 5)])
    assert select_from_candidates(monkeypatch, image, biased).restore_mean


def test_clipped_channels_keep_their_mean_after_clipping(data):
    for channel in tifffile.imread(data / "tiffs" / "ij_cyx_calibrated.tif"):
        model = fd.fit(channel, effort="fast")
        expected = compute_expected_values(model.noises[0], model.apply(channel))
        assert expected.mean() == pytest.approx(channel.mean(), rel=0.02)


def test_error_decreases_on_every_real_photograph(data):
    for path in sorted((data / "polyu").glob("*.noisy.tif")):
        image, truth = (
            tifffile.imread(str(path).replace("noisy", kind)) * 1.0 for kind in ("noisy", "clean")
        )
        assert compute_error_ratio(denoise_fast(image), image, truth) < 1, path.name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(32, 32), (33, 70, 3), (2, 40, 40), (5, 64, 64)])
@pytest.mark.parametrize("kind", ["nan", "fill value", "half constant", "one pulse", "binary", "huge offset"])
def test_degenerate_data_validates_without_warnings(kind, shape):
    rng = np.random.default_rng(0)
    values, mask = rng.poisson(3.0, shape).astype(np.float64), rng.random(shape) < 0.3
    image = {
        "nan": np.where(mask, np.nan, values),
        "fill value": np.where(mask & (values > 6), -3e38, values),
        "half constant": np.where(np.indices(shape)[1] < 20, 7, values),
        "one pulse": 100.0 * (np.arange(values.size).reshape(shape) == 500),
        "binary": mask.astype(np.uint8),
        "huge offset": values + 1e12,
    }[kind]
    np.testing.assert_array_equal(np.isfinite(denoise_fast(image)), np.isfinite(image))
