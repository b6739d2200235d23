import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.noise import BlockPosition, SigmaMap, Stabiliser
from tests.simulation import compute_error_ratio, draw_cells, draw_texture

Y, X = np.mgrid[:256, :256]
SIGMAS = {
    "two tiles": np.where(X < 100, 2.0, 20.0),
    "checkerboard": np.where((X < 128) == (Y < 128), 4.0, 16.0),
    "vignette": 4 + 12 * (np.hypot(Y - 128, X - 128) / 181) ** 2,
    "ramp": 3 + X / 16,
}
STEP = SigmaMap((8, 10), rows=(0,), columns=(3, 4), factors=((1, 5),))


@pytest.mark.parametrize("name", SIGMAS)
def test_sigma_is_measured_by_position(scene, rng, name):
    noise = fd.estimate_noise(scene + SIGMAS[name] * rng.standard_normal(scene.shape))
    factors = noise.evaluate_sigma_map(BlockPosition(scene.shape), (256, 256, 1))[..., 0]
    assert np.quantile(np.abs(np.log(noise.sigma(scene) * factors / SIGMAS[name])), 0.95) < 0.2


def test_each_tile_is_denoised_as_well_as_on_its_own(scene, rng):
    image = scene + SIGMAS["two tiles"] * rng.standard_normal(scene.shape)
    result = fd.denoise(image, effort="fast")
    for tile, sigma in ((np.s_[:, :100], 2), (np.s_[:, 100:], 20)):
        alone = fd.denoise(image[tile], noise=sigma, effort="fast")
        assert compute_error_ratio(result[tile], alone, scene[tile]) < 1.1


def test_a_quiet_textured_tile_is_not_harmed(scene, rng):
    truth = np.where(X < 100, 60 * draw_texture(256, rng, exponent=2), scene)
    image = truth + SIGMAS["two tiles"] * rng.standard_normal(scene.shape)
    result = fd.denoise(image, effort="fast")
    assert compute_error_ratio(result[:, :100], image[:, :100], truth[:, :100]) <= 1.02
    assert compute_error_ratio(result[:, 100:], image[:, 100:], truth[:, 100:]) < 0.5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("exponent", [1.5, 2])
def test_a_quiet_tile_is_found_without_flat_patches(exponent, seed):
    rng, tile = np.random.default_rng(seed), np.s_[:150, 171:]
    texture, sigmas = draw_texture(320, rng, exponent), np.full((320, 320), 18.0)
    sigmas[tile] = 2
    truth = 40 * texture / texture.std()
    image = truth + sigmas * rng.standard_normal(truth.shape)
    result = fd.denoise(image, effort="fast")
    assert compute_error_ratio(result[tile], image[tile], truth[tile]) <= 1.02
    assert compute_error_ratio(result, image, truth) < 0.9


def test_a_large_flat_field_corrected_stack_is_measured_from_windows(rng):
    transmission = np.broadcast_to(np.linspace(1, 0.2, 600), (600, 600))
    truth = 30 * draw_cells(600, rng)
    noise = fd.estimate_noise(rng.poisson(truth * transmission, (12, 600, 600)) / transmission)
    sigmas = noise.sigma(truth) * noise.evaluate_sigma_map(BlockPosition((600, 600)), (600, 600, 1))[..., 0]
    assert np.quantile(np.abs(np.log(sigmas / np.sqrt(truth / transmission))), 0.9) < 0.15


def test_uniform_noise_on_a_partly_textured_scene_has_no_map(scene, rng):
    texture = 30 * draw_texture(256, rng, exponent=0.8) * (X > 128)
    assert fd.estimate_noise(scene + texture + 8 * rng.standard_normal(scene.shape)).sigma_map is None


def test_a_block_gets_the_factors_of_its_position():
    stabiliser, block = Stabiliser(fd.NoiseModel(read=2, sigma_map=STEP)), np.full((2, 4, 1), 10.0)
    position = BlockPosition((8, 10), top=5, left=2)
    stabilised = stabiliser.forward(block, position)
    np.testing.assert_allclose(stabilised[..., 0], [[5, 5, 1, 1]] * 2)
    np.testing.assert_allclose(stabiliser.inverse(stabilised, np.float64, position), block)


def test_a_map_does_not_apply_to_planes_of_another_shape():
    stabiliser = Stabiliser(fd.NoiseModel(read=2, sigma_map=STEP))
    np.testing.assert_array_equal(stabiliser.forward(np.full((8, 9, 1), 10), BlockPosition((8, 9))), 5)


def test_a_saved_model_keeps_its_map(scene, rng, tmp_path):
    image = scene + SIGMAS["checkerboard"] * rng.standard_normal(scene.shape)
    model = fd.fit(image, effort="fast")
    model.save(tmp_path / "model.npz")
    loaded = fd.load_model(tmp_path / "model.npz")
    assert loaded.noises[0].sigma_map == model.noises[0].sigma_map is not None
    np.testing.assert_array_equal(loaded.apply(image), model.apply(image))


@pytest.mark.parametrize(
    "change",
    [{"factors": [[1, 0]]}, {"factors": [[1]]}, {"columns": [4, 3]}, {"plane_shape": [8]}, {"rows": None}],
)
def test_an_invalid_map_is_refused(change):
    with pytest.raises(fd.SettingError, match="sigma_map"):
        fd.NoiseModel(read=1, sigma_map=STEP.to_dict() | change)


@pytest.mark.parametrize("seed", [3, 4])
def test_the_variance_function_does_not_absorb_a_quiet_tile(seed):
    rng = np.random.default_rng(seed)
    truth, gains = 30 * draw_cells(512, rng), np.kron([[0.09, 1], [1, 4]], np.ones((256, 256)))
    noise = fd.estimate_noise(rng.poisson(truth / gains) * gains)
    assert np.max(noise.sigma_map.factors) / np.min(noise.sigma_map.factors) == pytest.approx(
        2 / 0.3, rel=0.1
    )
