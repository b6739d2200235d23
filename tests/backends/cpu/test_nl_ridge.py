import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

from fastdenoise.exceptions import DataError, SettingError
from tests.backends.nl_ridge import apply_nl_ridge
from tests.kernels import properties


def sample_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def create_scene(side, contrast):
    y, x = np.mgrid[:side, :side]
    disc = np.hypot(y - side / 2, x - side / 3) < side / 4
    return (contrast * (ndimage.gaussian_filter(1.0 * disc, 0.7) + (x > 0.8 * side)))[..., None].astype("f4")


def compute_rms(error):
    return np.sqrt(np.mean(np.square(error, dtype=np.float64)))


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("shape", "patch", "group", "stride", "search"),
    [
        ((3, 4, 1), 7, 64, 6, 31),
        ((2, 2, 3), 8, 16, 4, 9),
        ((5, 19, 1), 3, 4, 1, 3),
        ((2, 3, 3), 11, 12, 11, 17),
        ((1, 1, 1), 16, 96, 9, 63),
    ],
)
def test_matches_the_reference(shape, patch, group, stride, search, correlated):
    settings = {"patch_size": patch, "group_size": group, "stride": stride, "search_size": search}
    properties.check_grouped(shape, correlated, settings, "cpu")


@given(st.integers(1, 20), st.integers(1, 40), st.integers(1, 4), st.sampled_from([0, 0.3, -5e4]))
def test_constant_image_is_unchanged(height, width, sample_count, level):
    image = np.full((height, width, sample_count), level, np.float32)
    np.testing.assert_array_equal(
        apply_nl_ridge(image, image + sample_noise(*image.shape)), image, strict=True
    )


@pytest.mark.parametrize("shape", [(64, 64, 1), (61, 50, 3), (1, 500, 1), (500, 1, 1)])
def test_flat_noise_shrinks_and_keeps_its_mean(shape):
    noisy = 5 + sample_noise(*shape)
    result = apply_nl_ridge(noisy, ndimage.gaussian_filter(noisy, (4, 4, 0)))
    assert result.std() < 0.45
    assert result.mean() == pytest.approx(noisy.mean(), abs=0.02)


def test_result_is_offset_equivariant():
    guide = (
        np.round(64 * (create_scene(48, 6) + 0.2 * sample_noise(48, 48, 1)[::-1])) / 64
    )  # exact after the shift too
    noisy = np.round(64 * (create_scene(48, 6) + sample_noise(48, 48, 1))) / 64
    shifted = apply_nl_ridge(noisy + 10_000, guide + 10_000)
    np.testing.assert_allclose(shifted - 10_000, apply_nl_ridge(noisy, guide), atol=1e-3)


@pytest.mark.parametrize("autocorrelation", [None, properties.AUTOCORRELATION])
@pytest.mark.parametrize("contrast", [10, 1e3, 1e4, 1e5, 1e6])
def test_high_contrast_is_stable(contrast, autocorrelation):
    clean = create_scene(96, contrast)
    error = apply_nl_ridge(clean + sample_noise(96, 96, 1), clean, autocorrelation) - clean
    assert compute_rms(error) < 0.55
    assert np.abs(error).max() < 4.5


def test_autocorrelation_reduces_error():
    blur = np.outer([1, 2, 1], [1, 2, 1]) / 6
    clean = create_scene(96, 3)
    noisy = clean + ndimage.convolve(sample_noise(96, 96, 1), blur[..., None])
    guide = clean + 0.2 * (noisy - clean)
    with_autocorrelation, without_autocorrelation = (
        compute_rms(apply_nl_ridge(noisy, guide, a) - clean) for a in (signal.correlate(blur, blur), None)
    )
    assert with_autocorrelation < 0.95 * without_autocorrelation


def test_indefinite_autocorrelation_is_regularised():
    clean = create_scene(48, 3)
    assert compute_rms(apply_nl_ridge(clean + sample_noise(48, 48, 1), clean, np.ones((3, 3))) - clean) < 0.7


def test_fully_correlated_samples_are_denoised_as_one():
    clean = np.round(64 * create_scene(48, 5)) / 64 + 0.1 * sample_noise(48, 48, 1)[::-1]
    noisy = clean + sample_noise(48, 48, 1)
    colour = apply_nl_ridge(noisy.repeat(3, 2), clean.repeat(3, 2), sample_correlation=np.ones((3, 3)))
    assert compute_rms(colour - apply_nl_ridge(noisy, clean)) < 0.005


def test_tile_with_halo_matches_whole_image():
    noisy = create_scene(150, 4) + sample_noise(150, 150, 1)
    guide = ndimage.gaussian_filter(noisy, 1)
    tile = np.s_[16:131, 24:140]
    inside = np.s_[45:-45, 45:-45]
    whole = apply_nl_ridge(noisy, guide)[tile]
    np.testing.assert_allclose(apply_nl_ridge(noisy[tile], guide[tile])[inside], whole[inside], atol=1e-5)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_outlier_does_not_propagate(invalid_value):
    noisy = sample_noise(64, 64, 1)
    noisy[3, 60] = invalid_value
    result = apply_nl_ridge(noisy, 0.1 * noisy)
    assert np.argwhere(~(np.abs(result) < 6)).tolist() == [[3, 60, 0]]
    assert result[40:].std() < 0.5


def test_invalid_argument_is_named_in_error():
    image = sample_noise(9, 9, 1)
    for name, value in [
        ("group_size", 30),
        ("stride", 9),
        ("search_size", 5),
        ("autocorrelation", np.ones((2, 2))),
    ]:
        with pytest.raises(SettingError, match=name):
            apply_nl_ridge(image, image, **{name: value})
    with pytest.raises(DataError, match="guide"):
        apply_nl_ridge(image, image[1:])
