import numpy as np
import pytest
import tifffile

from fastdenoise.noise import NoiseModel, find_noise_mismatch, measure_noise

SHAPE = (256, 256)


def build_runs(image):
    return [np.atleast_3d(image)[None]]


@pytest.mark.parametrize("sigma", [5, 20])
def test_another_sigma_is_reported_with_both_figures(scene, rng, sigma):
    expected = NoiseModel(read=10, span=(20, 220))
    data = build_runs(scene + sigma * rng.standard_normal(SHAPE))
    message = find_noise_mismatch(expected, data)
    assert f"sigma {measure_noise(data).read:.3g}, and the model's has 10" in message


@pytest.mark.parametrize("scale", [257, 1 / 255])
def test_other_units_are_reported(scene, rng, scale):
    image = scene + 10 * rng.standard_normal(SHAPE)
    assert find_noise_mismatch(measure_noise(build_runs(image)), build_runs(scale * image))


def test_another_correlation_is_reported(scene, rng, blurred_noise):
    white, correlated = (
        build_runs(scene + 15 * rng.standard_normal(SHAPE)),
        build_runs(scene + 15 * blurred_noise(*SHAPE)),
    )
    assert "correlation 0." in find_noise_mismatch(measure_noise(white), correlated)
    assert "correlation 0." in find_noise_mismatch(measure_noise(correlated), white)


def test_data_beyond_the_clip_limit_is_reported(scene, rng):
    image = 2 * scene + 10 * rng.standard_normal(SHAPE)
    assert "clipped at 255" in find_noise_mismatch(NoiseModel(read=10, high=255), build_runs(image))


def test_another_number_of_samples_is_reported(scene, rng):
    expected = NoiseModel(read=10, colour=np.eye(3))
    assert "1 samples" in find_noise_mismatch(expected, build_runs(scene + 10 * rng.standard_normal(SHAPE)))


@pytest.mark.parametrize("brightness", [0, 0.02, 0.3, 1, 5])
def test_the_same_camera_agrees_at_any_brightness(scene, rng, brightness):
    def record_frame(photons):
        return build_runs(100 + 2 * rng.poisson(photons) + 3 * rng.standard_normal(SHAPE))

    expected = measure_noise(record_frame(scene))
    assert find_noise_mismatch(expected.scaled(0.3), record_frame(brightness * scene.T)) is None


@pytest.mark.parametrize(
    "image", [np.zeros(SHAPE), np.full(SHAPE, np.nan), np.arange(63).reshape(7, 9) ** 2 % 7]
)
def test_blank_and_tiny_data_agree_with_anything(image):
    assert find_noise_mismatch(NoiseModel(read=100), build_runs(image)) is None


def test_other_parts_of_real_captures_agree(data):
    for path in sorted((data / "fmd").glob("*.noisy.tif")):
        captures = tifffile.imread(path)
        expected = measure_noise(build_runs(captures[0, :256, :256]))
        assert find_noise_mismatch(expected, build_runs(captures[3, 256:, 256:])) is None
        assert find_noise_mismatch(expected, [captures[..., None]]) is None
        assert find_noise_mismatch(expected, build_runs(5.0 * captures[1])) is not None
