import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

import fastdenoise as fd
from fastdenoise.noise import NoiseModel, Stabiliser, measure_noise

pytestmark = pytest.mark.filterwarnings("error")
SHAPE = (256, 256)


def measure_image(image):
    return measure_noise([np.atleast_3d(image)[None]])


def measure_stack(stack):
    return measure_noise([stack[start : start + 4, ..., None] for start in range(0, len(stack), 4)])


def assert_plain_gaussian(noise, sigma, rel=0.03):
    assert noise.is_white
    assert (noise.gain, noise.bend, noise.sample_scales) == (0, (), ())
    assert noise.read == pytest.approx(sigma, rel=rel)


@pytest.mark.parametrize("sigma", [3, 25])
def test_gaussian_noise_on_negative_values(scene, rng, sigma):
    noise = measure_image(scene - 500 + sigma * rng.standard_normal(SHAPE))
    assert_plain_gaussian(noise, sigma)
    assert (noise.low, noise.high) == (None, None)


def test_clipped_colour(colour_scene, rng):
    noise = measure_image(
        np.clip(colour_scene + 50 * rng.standard_normal(colour_scene.shape), 0, 255).round()
    )
    assert_plain_gaussian(noise, 50)
    assert (noise.low, noise.high) == (0, 255)


@pytest.mark.parametrize("photons", [0.05, 0.5, 5, 500])
def test_pure_photon_noise(scene, rng, photons):
    noise = measure_image(7 * rng.poisson(scene / 120 * photons))
    assert noise.is_white
    assert (noise.low, noise.high, noise.bend) == (None, None, ())
    assert noise.sigma(7 * photons) == pytest.approx(7 * photons**0.5, rel=0.03)
    assert noise.gain == pytest.approx(7, rel=0.06)


def test_camera_with_offset_and_read_noise(scene, rng):
    noise = measure_image((100 + 2 * rng.poisson((scene - 20) / 20) + 2 * rng.standard_normal(SHAPE)).round())
    assert noise.sigma([102, 116]) == pytest.approx(np.sqrt([8, 36]), rel=0.05)


def test_tone_curve(scene, rng):
    sigmas = np.interp(scene, [20, 100, 220], [3, 8, 3])
    noise = measure_image(scene + sigmas * rng.standard_normal(SHAPE))
    assert noise.sigma([50, 100, 180]) == pytest.approx([4.9, 8, 4.7], rel=0.12)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(0.5, SHAPE),
        lambda rng: rng.poisson(0.5, SHAPE) + 0.3 * rng.standard_normal(SHAPE),
        lambda rng: rng.gamma(rng.poisson(1, SHAPE)),
        lambda rng: rng.lognormal(0, 1, SHAPE) * rng.poisson(1, SHAPE),
    ],
    ids=["counted", "read noise", "pulses", "heavy tail"],
)
def test_a_flat_field_of_few_photons_keeps_its_mean(rng, draw):
    field = draw(rng)
    assert fd.denoise(field, effort="fast").mean() == pytest.approx(field.mean(), rel=0.01)


def test_almost_clean_and_quantised(scene, rng):
    smooth = ndimage.gaussian_filter(scene, 3)
    assert measure_image((250 * smooth + 3 * rng.standard_normal(SHAPE)).astype("u2")).sigma(
        3e4
    ) == pytest.approx(3, rel=0.08)
    assert measure_image(smooth.round()).sigma(120) < 0.35


def test_correlated_noise(scene, blurred_noise):
    noise = measure_image(scene + 15 * blurred_noise(*SHAPE))
    assert noise.sigma(120) == pytest.approx(15, rel=0.12)
    assert noise.first_lags == pytest.approx((0.58, 0.58), abs=0.06)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_correlation_along_the_scan_only(scene, rng, is_transposed):
    white = rng.standard_normal((256, 257))
    image = scene + 20 * (white[:, 1:] + 0.2 * white[:, :-1])
    found = measure_image(image.T if is_transposed else image).first_lags
    assert found[:: -1 if is_transposed else 1] == pytest.approx((0, 0.19), abs=0.03)


@pytest.mark.parametrize(("blur", "contrast"), [(1, 1), (1, 3), (1.5, 3), (1.5, 10), (3, 10)])
def test_an_even_smooth_texture_is_not_noise(rng, blur, contrast):
    texture = ndimage.gaussian_filter(rng.standard_normal(SHAPE), blur)
    assert_plain_gaussian(
        measure_image(contrast * texture / texture.std() + rng.standard_normal(SHAPE)), 1, rel=0.12
    )


@pytest.mark.parametrize("frequency", [0.8, 1.6, 2.2])
def test_a_grating_is_not_noise(rng, frequency):
    y, x = np.mgrid[:256, :256]
    noise = measure_image(5 * np.sin(frequency * x + 0.8 * frequency * y) + rng.standard_normal(SHAPE))
    assert noise.is_white
    assert noise.sigma(0) == pytest.approx(1, rel=0.2)


def test_noise_shared_between_samples(colour_scene, rng):
    noise = measure_image(
        colour_scene + 7 * rng.standard_normal((*SHAPE, 3)) + 7 * rng.standard_normal((*SHAPE, 1))
    )
    assert noise.sigma(120) == pytest.approx(9.9, rel=0.03)
    assert noise.sample_correlation(3) == pytest.approx(0.5 + 0.5 * np.eye(3), abs=0.04)


def test_grey_saved_as_colour(scene, rng):
    noise = measure_image(np.dstack([scene + 10 * rng.standard_normal(SHAPE)] * 3))
    assert noise.sigma(120) == pytest.approx(10, rel=0.03)
    assert noise.sample_correlation(3) == pytest.approx(1)


def test_grey_with_a_coloured_label(scene, rng):
    image = np.dstack([3 * scene + rng.standard_normal(SHAPE)] * 3)
    image[::40, ::40, 0] += 3
    assert measure_image(image).sigma(300) == pytest.approx(1, rel=0.1)


def test_sparse_pulses_are_not_clipping(scene, rng):
    noise = measure_image(rng.gamma(rng.poisson(scene / 500)))
    assert noise.low is None
    assert noise.sigma(0.25) == pytest.approx(np.sqrt(0.5), rel=0.1)


def test_lettering_is_not_noise(rng):
    strokes = np.kron(rng.random((64, 256)) < 0.15, np.ones((4, 1))) + np.kron(
        rng.random((256, 64)) < 0.1, np.ones(4)
    )
    assert measure_image(strokes > 0).is_silent


def test_samples_of_unequal_noise(colour_scene, rng):
    noise = measure_image(colour_scene + [5, 10, 20] * rng.standard_normal(colour_scene.shape))
    assert noise.sigma(120) * np.array(noise.sample_scales) == pytest.approx([5, 10, 20], rel=0.05)


def test_an_empty_sample_is_ignored(colour_scene, rng):
    assert_plain_gaussian(
        measure_image((colour_scene + 10 * rng.standard_normal((*SHAPE, 3))) * [1, 0, 1]), 10
    )


DISC = np.hypot(*np.mgrid[-128:128, -128:128]) < 80
ARTEFACTS = {
    "hot pixels": lambda x, rng: x + 5000 * (rng.random(SHAPE) < 0.01),
    "warm pixels": lambda x, rng: x + 80 * (rng.random(SHAPE) < 0.003),
    "column offsets": lambda x, rng: x + 20 * rng.standard_normal(256),
    "row banding": lambda x, rng: x + 20 * rng.standard_normal((256, 1)),
    "zero padding": lambda x, rng: np.pad(x, (70, 37)),
    "flat border": lambda x, rng: np.pad(x, 70, constant_values=120),
    "mask": lambda x, rng: x * DISC,
    "saturated disc": lambda x, rng: np.where(DISC, 4095, x),
    "fill value": lambda x, rng: np.where(DISC, -3e38, x),
    "scattered NaN": lambda x, rng: np.where(rng.random(SHAPE) < 0.02, np.nan, x),
    "infinite disc": lambda x, rng: np.where(DISC, np.inf, x),
}


@pytest.mark.parametrize("name", ARTEFACTS)
def test_artefacts_do_not_change_the_estimate(scene, rng, name):
    noise = measure_image(ARTEFACTS[name](scene + 50 + 10 * rng.standard_normal(SHAPE), rng))
    assert_plain_gaussian(noise, 10, rel=0.05)
    assert (noise.low, noise.high) == (None, None)
    assert 50 < noise.anchor < 300


@pytest.mark.parametrize(
    "image",
    [np.ones((1, 1)), np.full(SHAPE, 3), np.full(SHAPE, np.nan), DISC, np.add.outer(range(99), range(99))],
    ids=["one pixel", "constant", "all NaN", "drawn", "ramp"],
)
def test_no_noise(image):
    assert measure_image(image).is_silent


def test_a_noiseless_scene_has_almost_no_noise(scene, colour_scene):
    assert measure_image(scene).sigma(scene).mean() < 0.6
    assert measure_image(colour_scene).sigma(scene).mean() < 0.6


@pytest.mark.parametrize(
    ("shape", "rel"), [((7, 9), 0.4), ((1, 500), 0.15), ((500, 3), 0.1), ((32, 32), 0.15)]
)
def test_tiny_and_thin(rng, shape, rel):
    assert_plain_gaussian(measure_image(5 * rng.standard_normal(shape)), 5, rel)


STACKS = {
    "fine static texture": lambda scene, noise: scene + 3 * noise[0, ::-1] + noise,
    "drift": lambda scene, noise: [ndimage.shift(scene, 1.3 * t, mode="mirror") for t in range(8)] + noise,
    "bleaching": lambda scene, noise: scene * 0.9 ** np.arange(8)[:, None, None] + noise,
    "unrelated": lambda scene, noise: [np.rot90(scene, t) for t in range(8)] + noise,
    "one frame repeated": lambda scene, noise: scene + noise[[0] * 8],
    "each frame twice": lambda scene, noise: scene + noise[[0, 0, 1, 1, 2, 2, 3, 3]],
    "a rescaled copy": lambda scene, noise: (scene + noise[0]) * 0.995 ** np.arange(8)[:, None, None],
    "blank frames": lambda scene, noise: (scene + noise) * np.array([0, 1, 1, 1, 1, 1, 0, 1])[:, None, None],
}


@pytest.mark.parametrize("name", STACKS)
def test_stacks(scene, rng, name):
    assert_plain_gaussian(measure_stack(STACKS[name](scene, 10 * rng.standard_normal((8, *SHAPE)))), 10, 0.04)


def test_many_small_planes(rng):
    stack = 3 * rng.poisson(20 * rng.random((30, 40)) + np.linspace(0, 30, 600)[:, None, None])
    assert measure_stack(stack).gain == pytest.approx(3, rel=0.04)


@pytest.mark.parametrize(("a", "b"), [(1e-6, 0.3), (1e6, -1e12), (257, 0)])
@pytest.mark.parametrize("kind", ["photons", "clipped", "correlated"])
def test_units_do_not_matter(scene, colour_scene, rng, blurred_noise, kind, a, b):
    image = {
        "photons": lambda: rng.poisson(scene / 100),
        "clipped": lambda: np.clip(colour_scene + 40 * rng.standard_normal((*SHAPE, 3)), 0, 255).round(),
        "correlated": lambda: scene + np.sqrt(2 * scene) * blurred_noise(*SHAPE),
    }[kind]().astype(float)
    plain, moved = measure_image(image), measure_image(a * image + b)
    assert moved.autocorrelation == pytest.approx(plain.autocorrelation, abs=1e-3)
    image = np.atleast_3d(image)
    assert np.abs(Stabiliser(moved).forward(a * image + b) - Stabiliser(plain).forward(image)).max() < 0.01


@given(
    arrays.arrays(
        st.sampled_from(["?", "u1", "i8", "f2", "f4"]),
        st.tuples(st.integers(1, 3), st.integers(0, 40), st.integers(1, 40), st.integers(1, 4)),
    )
)
def test_any_array_gives_a_usable_model(run):
    run.flags.writeable = False
    noise = measure_noise([run, run[:1, ::-2]])
    assert NoiseModel.from_dict(noise.to_dict()) == noise
    if not noise.is_silent:
        assert np.isfinite(Stabiliser(noise).forward(np.full((1, run.shape[-1]), noise.anchor))).all()


def test_photographs_read_as_the_noise_they_were_given(data):
    for number, path in enumerate(sorted((data / "kodak256").glob("*.tif"))):
        clean, rng = tifffile.imread(path), np.random.default_rng(number)
        assert measure_image(clean).sigma(clean).mean() < 2.5
        assert_plain_gaussian(
            measure_image(np.clip(clean + 10 * rng.standard_normal(clean.shape), 0, 255)), 10
        )
        counted = measure_image(rng.poisson(clean / 10) * 10)
        assert counted.is_white
        assert counted.gain == pytest.approx(10, rel=0.04)


def test_micrographs_agree_with_the_difference_of_two_captures(data):
    for path in sorted((data / "fmd").glob("*.noisy.tif")):
        captures = tifffile.imread(path).astype(float)
        noise = measure_image(captures[0])
        difference = captures[0] - captures[1] * captures[0].mean() / captures[1].mean()
        found = np.sqrt(np.mean(noise.sigma(captures.mean(axis=0)) ** 2))
        assert found == pytest.approx(difference.std() / np.sqrt(2), rel=0.15)
        assert noise.first_lags[1] == pytest.approx(0.6 if "WideField" in path.name else 0, abs=0.07)


def test_camera_noise_is_correlated_in_space_and_colour(data):
    for path in sorted((data / "polyu").glob("*.noisy.tif")):
        noise = measure_image(tifffile.imread(path))
        assert noise.first_lags[1] > 0.3
        assert noise.sample_correlation(3)[0, 1] > 0.5


def test_a_moving_embryo_is_not_noise(data):
    noise = measure_stack(tifffile.imread(data / "stacks" / "drosophila_13x512x512.tif"))
    assert noise.is_white
    assert 1.5 < noise.sigma(150) < 4
