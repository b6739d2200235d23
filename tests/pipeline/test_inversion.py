import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.noise import compute_expected_values
from fastdenoise.pipeline import tiling
from fastdenoise.pipeline.local_mean import PLANE_SCALE, restore_local_mean
from fastdenoise.pipeline.saturation import find_saturation
from tests.images import create_scene
from tests.simulation import simulate_recording


@pytest.mark.parametrize("method", ["adaptive", "cluster"])
@pytest.mark.parametrize(("limit", "dtype"), [(255, np.uint8), (4095, np.uint16), (300.5, np.float64)])
@pytest.mark.parametrize("side", [2, 10])
def test_a_saturated_region_stays_at_the_limit(side, limit, dtype, method):
    image = np.random.default_rng(0).poisson(20 + create_scene() / 10).astype(dtype)
    image[60 : 60 + side, 50 : 50 + side] = limit
    result = fd.denoise(image, method, effort="fast")
    np.testing.assert_array_equal(result[image == limit], limit)
    assert result.max() == limit


@pytest.mark.parametrize("neighbours", [0, "auto"])
def test_a_region_that_saturates_after_the_fit_stays_at_the_limit(neighbours):
    movie = np.random.default_rng(0).poisson(create_scene(64, 64) / 2, (12, 64, 64)).astype(np.uint8)
    model = fd.fit(movie, effort="fast", neighbours=neighbours)
    movie[5:7, np.hypot(*np.mgrid[-30:34, -30:34]) < 6] = 255
    result = model.apply(movie)
    np.testing.assert_array_equal(result[movie == 255], 255)
    assert result.max() == 255


def test_ties_at_low_photon_counts_are_not_saturation():
    counts = np.random.default_rng(0).poisson(1.0, (1, 64, 64, 1)).clip(0, 2)
    assert find_saturation(counts, fd.NoiseModel(gain=1), None) is None


@pytest.mark.parametrize("noise", [fd.NoiseModel(gain=1), fd.NoiseModel(read=2, low=0)], ids=str)
def test_local_means_of_biased_result_are_restored(noise):
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(np.repeat([1.5, 6.0], 160)[:, None], (1, 160, 320, 1))
    planes = rng.poisson(truth) if noise.gain else rng.normal(truth, 2).clip(0)
    result = 0.85 * truth
    restore_local_mean(result, planes, noise, None, PLANE_SCALE)
    for half in (np.s_[:, :, :120], np.s_[:, :, 200:]):
        assert compute_expected_values(noise, result)[half].mean() == pytest.approx(
            planes[half].mean(), rel=0.03
        )


def test_mean_restoration_leaves_no_seams(monkeypatch):
    _, image = simulate_recording("cells", "pmt", 0.5, (300, 300))
    model = fd.fit(image, effort="fast")
    assert model.noises[0].needs_mean_restoration
    whole = model.apply(image)
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 104)
    np.testing.assert_allclose(model.apply(image), whole, atol=0.01 * image.std())


def test_a_maximum_in_the_last_corner_is_not_a_saturated_region():
    planes = np.random.default_rng(0).normal(100, 5, (1, 16, 16, 1))
    planes[0, [2, 7, 11, 15], [3, 9, 1, 15]] = 200
    assert find_saturation(planes, fd.NoiseModel(read=5), None) is None
    planes[0, -2:, -2:] = 200
    assert find_saturation(planes, fd.NoiseModel(read=5), None).mask.sum() == 4
