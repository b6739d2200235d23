"""Properties of default results that quantitative measurements rely on."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import fastdenoise as fd
from fastdenoise.noise.synthesis import NormalField
from fastdenoise.pipeline import tiling
from tests.images import add_noise, compute_gain_db, compute_rms, create_colour_scene, create_scene


@pytest.mark.parametrize("clean", [create_scene(), create_colour_scene()], ids=["grey", "colour"])
@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_psnr_improves_by_9_db(clean, effort):
    image = add_noise(clean)
    assert compute_gain_db(image - clean, fd.denoise(image, effort=effort) - clean) > 9


@pytest.mark.parametrize(
    "clean", [create_scene(), np.rint(create_scene()).astype(np.uint8), create_colour_scene()]
)
def test_clean_image_is_almost_unchanged(clean):
    assert compute_rms(fd.denoise(clean) - clean) < 255 / 10 ** (40 / 20)


@pytest.mark.parametrize("options", [{}, {"noise": 5}, {"method": "hpd"}, {"method": "cluster"}])
@pytest.mark.parametrize("shape", [(40, 50), (5, 40, 50), (9, 9)])
def test_constant_image_is_unchanged(shape, options):
    np.testing.assert_array_equal(fd.denoise(np.full(shape, 1234, np.uint16), effort="fast", **options), 1234)


def test_pure_noise_gives_flat_result_without_checkerboard():
    result = fd.denoise(add_noise(np.full((256, 256), 100), 10))
    assert result.std() < 0.7
    assert np.ptp(result.reshape(64, 4, 64, 4).mean(axis=(0, 2))) < 0.1


@pytest.mark.parametrize("photons", [0.5, 2, 20])
@pytest.mark.parametrize("read", [0, 0.3])
def test_flat_regions_keep_their_level(photons, read):
    rng = np.random.default_rng(0)
    levels = np.repeat([photons, 4 * photons], 192) * np.ones((256, 1))
    image = rng.poisson(levels) + read * rng.standard_normal(levels.shape)
    result = fd.denoise(image)
    for region in (np.s_[:, :180], np.s_[:, 204:]):
        assert result[region].mean() == pytest.approx(levels[region].mean(), rel=0.02)


def test_saturated_regions_stay_saturated():
    clean = create_scene(160, 160) + 20
    clean[40:100, 40:100] = 400
    result = fd.denoise(np.rint(add_noise(clean)).clip(0, 255).astype(np.uint8))
    assert result.max() <= 255
    assert result[42:98, 42:98].min() > 254.5


def test_spots_keep_their_summed_intensity():
    points = np.zeros((256, 256))
    points[16::32, 16::32] = 1
    spots = ndimage.gaussian_filter(points, 1.5)
    spots *= 8 / spots.max()
    result = fd.denoise(add_noise(100 + spots, 1)) - 100
    spot_mask = ndimage.maximum_filter(points, 9) > 0
    assert 0.9 < (result[spot_mask] - result[~spot_mask].mean()).sum() / spots[spot_mask].sum() < 1.05


def test_hot_pixels_do_not_propagate():
    image = add_noise(np.full((128, 128), 100), 5)
    hot_mask = np.zeros(image.shape, bool)
    hot_mask[9::21, 7::19] = True
    image[hot_mask] = np.geomspace(300, 60000, hot_mask.sum())
    assert fd.estimate_noise(image).sigma(100) == pytest.approx(5, rel=0.05)
    result = fd.denoise(image)
    np.testing.assert_allclose(result[hot_mask], image[hot_mask], atol=15)
    assert compute_rms(result[ndimage.maximum_filter(hot_mask, 5) & ~hot_mask] - 100) < 4.5


@pytest.mark.parametrize("shape", [(1, 160), (160, 1)], ids=["columns", "rows"])
def test_stripe_profile_is_preserved(shape):
    stripes = np.zeros(shape)
    stripes.flat[10::20] = 25
    image = add_noise(100 + stripes + np.zeros((160, 160)), 5)
    assert fd.estimate_noise(image).sigma(100) == pytest.approx(5, rel=0.05)
    profile = fd.denoise(image).mean(axis=shape.index(1), keepdims=True)
    np.testing.assert_allclose(profile, 100 + stripes, atol=2)


@pytest.mark.parametrize("level", [8, 1000])
def test_zero_padding_is_preserved_and_does_not_bias_adjacent_pixels(level):
    image = np.pad(add_noise(np.full((100, 100), level), 5), ((3, 20), (30, 0)))
    result = fd.denoise(image)
    np.testing.assert_array_equal(result[image == 0], 0)
    assert result[3:103, 30].mean() == pytest.approx(level, abs=0.5)


@pytest.mark.parametrize(("a", "b"), [(1e-6, 0), (1e-6, 3), (1e6, -1e9), (1, 1e9)])
@pytest.mark.parametrize("has_explicit_noise", [False, True])
def test_result_is_independent_of_intensity_units(a, b, has_explicit_noise):
    image = np.random.default_rng(0).poisson(create_scene(96, 96) / 4).astype(float)
    expected, scaled = (
        fd.denoise(k * image + c, noise=4 * k if has_explicit_noise else None) for k, c in ((1, 0), (a, b))
    )
    assert compute_rms((scaled - b) / a - expected) < 0.1


@pytest.mark.parametrize("method", ["adaptive", fd.HPD(steps=20), "cluster"], ids=str)
def test_tiling_does_not_change_result(method, monkeypatch):
    image = add_noise(create_scene(250, 230))
    model = fd.fit(image, method)
    whole = model.apply(image)
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 72)
    np.testing.assert_allclose(model.apply(image), whole, atol=0.01 * 20)


@pytest.mark.parametrize("effort", ["balanced", "best"])
def test_tiling_does_not_change_result_in_correlated_noise(effort, monkeypatch):
    noise = fd.NoiseModel(read=1, correlation=0.5)
    image = NormalField(noise, 300, 280, 1).draw_planes(1, np.random.default_rng(0))[0, ..., 0]
    model = fd.fit(image[:40, :40], noise=noise, effort=effort)
    whole = model.apply(image)
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 104)
    np.testing.assert_allclose(model.apply(image), whole, atol=0.003)


@pytest.mark.parametrize("method", ["adaptive", fd.HPD(steps=10), "cluster"], ids=str)
def test_result_is_independent_of_thread_count(method):
    image = add_noise(create_scene(280, 250))
    np.testing.assert_array_equal(
        fd.denoise(image, method, seed=3, threads=1), fd.denoise(image, method, seed=3)
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (7, 9), (2, 2, 3), (3, 1, 1), (9, 2, 40)])
@pytest.mark.parametrize(
    "options", [{}, {"noise": 5}, {"method": fd.HPD(steps=60)}, {"method": "cluster"}], ids=str
)
def test_tiny_and_thin_images_keep_shape_and_error_bound(shape, options):
    image = add_noise(np.full(shape, 100), 5)
    result = fd.denoise(image, **options)
    assert result.shape == shape
    assert compute_rms(result - 100) <= 1.1 * compute_rms(image - 100)


@pytest.mark.parametrize("method", ["adaptive", fd.HPD(steps=100), "cluster"], ids=str)
def test_non_finite_pixels_are_preserved_and_do_not_propagate(method):
    clean = create_scene()
    image = add_noise(clean)
    image[30:50, 40:70], image[5, 5], image[100, 7] = np.nan, np.inf, -np.inf
    invalid_mask = ~np.isfinite(image)
    result = fd.denoise(image, method, effort="fast")
    np.testing.assert_array_equal(result[invalid_mask], image[invalid_mask])
    assert np.isfinite(result[~invalid_mask]).all()
    assert compute_rms((result - clean)[ndimage.maximum_filter(invalid_mask, 5) & ~invalid_mask]) < 15


def test_grey_saved_as_colour_stays_grey():
    clean = create_scene()
    result = fd.denoise(np.dstack([add_noise(clean)] * 3))
    assert np.ptp(result, axis=2).max() < 0.01
    assert compute_rms(result[..., 0] - clean) < 8


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_correlated_noise_is_removed(effort):
    clean = ndimage.gaussian_filter(create_scene(256, 256), 1)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(clean.shape), 0.65)
    image = clean + 10 * noise / noise.std()
    assert compute_gain_db(image - clean, fd.denoise(image, effort=effort) - clean) > 5


@pytest.mark.parametrize("fill", [0, 255])
def test_diagonal_padding_is_preserved_and_does_not_propagate(fill):
    clean = create_scene()
    y, x = np.indices(clean.shape)
    padding_mask, image = y < 0.3 * (120 - x), add_noise(clean, 10)
    image[padding_mask] = fill
    result = fd.denoise(image)
    np.testing.assert_array_equal(result[padding_mask], fill)
    assert compute_rms((result - clean)[ndimage.maximum_filter(padding_mask, 5) & ~padding_mask]) < 6


@pytest.mark.parametrize("photons", [0.01, 0.05])
def test_sparse_photons_keep_their_mean(photons):
    image = np.random.default_rng(0).poisson(photons, (256, 256))
    result = fd.denoise(image)
    assert result.mean() == pytest.approx(image.mean(), rel=0.05)
    assert result.std() < image.std() / 3


def test_an_empty_colour_sample_stays_empty():
    np.testing.assert_array_equal(fd.denoise(add_noise(create_colour_scene()) * (1, 1, 0))[..., 2], 0)


def test_diagram_with_speckled_region_preserves_colours(data):
    image = tifffile.imread(data / "tiffs" / "shapes_jpg.tif")
    result = fd.denoise(image)
    np.testing.assert_allclose(result[30, 30], image[30, 30], atol=3)
    assert result.mean() == pytest.approx(image.mean(), rel=0.002)
