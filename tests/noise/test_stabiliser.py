import numpy as np
import pytest
from scipy import stats

from fastdenoise.exceptions import SettingError
from fastdenoise.noise import NoiseModel, Stabiliser

CLIPPED = NoiseModel(read=25, low=0, high=255)
PHOTONS = NoiseModel(gain=4, anchor=500)
CAMERA = NoiseModel(gain=2, offset=100, read=1, high=65535, anchor=3000)
BENT = NoiseModel(read=3, bend=[(0, 0.5), (100, 2), (200, 1)], low=0, anchor=90)
CASES = [
    *((CLIPPED, level) for level in (2, 10, 128, 250)),
    *((PHOTONS, level) for level in (0.4, 2, 8, 54, 60, 4000)),
    *((CAMERA, level) for level in (100, 101, 110, 30000, 65400)),
    *((BENT, level) for level in (1, 50, 150, 400)),
    (NoiseModel(gain=2, offset=-50, read=6).scaled(0.5), -49),
]


def compute_exact_moments(noise, level):
    """The mean and standard deviation of the stabilised value, summed over counts and read noise."""
    photons = (level - noise.offset) / noise.gain if noise.gain else 0
    counts = np.arange(stats.poisson.ppf(1e-9, photons), stats.poisson.ppf(1 - 1e-9, photons) + 1)
    reads = np.linspace(-6, 6, 601)
    errors = noise.gain * (counts[:, None] - photons) + noise.read * reads
    weights = np.outer(stats.poisson.pmf(counts, photons), stats.norm.pdf(reads))
    values = np.clip(
        level + noise.bend_at(level) * errors, -np.inf if noise.low is None else noise.low, noise.high
    )
    stabilised = Stabiliser(noise).forward(values[..., None])[..., 0].astype(float)
    mean = np.average(stabilised, weights=weights)
    return mean, np.sqrt(np.average((stabilised - mean) ** 2, weights=weights))


def test_forward_is_the_generalised_anscombe_transform():
    levels = np.array([100.0, 101, 150, 3000, 60000])
    expected = np.sqrt(2 * (levels - 100) + 1 + 3 / 8 * 4)
    assert Stabiliser(CAMERA).forward(levels[:, None])[:, 0] == pytest.approx(
        expected - expected[3], abs=1e-4
    )


@pytest.mark.parametrize(("noise", "level"), [(PHOTONS, 20), (CAMERA, 30000), (BENT, 50), (BENT, 400)])
def test_noise_has_unit_variance(noise, level):
    assert compute_exact_moments(noise, level)[1] == pytest.approx(1, abs=0.02)
    assert compute_exact_moments(noise.scaled(2), level)[1] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("noise", "level"), CASES)
def test_inverse_is_unbiased(noise, level):
    found = Stabiliser(noise).inverse(np.array([[compute_exact_moments(noise, level)[0]]]), np.float64)
    assert found.item() == pytest.approx(level, abs=0.008 * noise.sigma(level))


@pytest.mark.parametrize("read", [0.003, 0.01, 0.05])
@pytest.mark.parametrize("photon_count", [0.002, 0.02])
def test_inverse_is_unbiased_at_a_few_thousandths_of_a_photon(read, photon_count, rng):
    stabiliser = Stabiliser(NoiseModel(gain=1, read=read))
    values = rng.poisson(photon_count, (500_000, 1)) + rng.normal(0, read, (500_000, 1))
    mean = stabiliser.forward(values).mean(dtype=np.float64, keepdims=True)
    assert stabiliser.inverse(mean, np.float64).item() == pytest.approx(values.mean(), abs=5e-4)


@pytest.mark.parametrize(("noise", "level"), CASES)
def test_added_noise_has_the_true_mean_and_variance(noise, level, rng):
    mean, spread = compute_exact_moments(noise, level)
    noisy = Stabiliser(noise).add_noise(np.full((50, 32, 32, 1), mean, np.float32), rng)
    assert noisy.dtype == np.float32
    assert noisy.mean(dtype=float) == pytest.approx(mean, abs=0.015)
    assert noisy.std(dtype=float) == pytest.approx(spread * noise.strength, abs=0.05)


def test_added_noise_is_whole_photons_where_they_are_few(rng):
    noisy = Stabiliser(PHOTONS).add_noise(
        np.full((20, 32, 32, 1), compute_exact_moments(PHOTONS, 2)[0], "f4"), rng
    )
    assert (noisy < noisy.min() + 0.01).mean() == pytest.approx(np.exp(-0.5), abs=0.04)


def test_added_noise_is_correlated_in_space_and_colour(rng):
    noise = NoiseModel(read=1, correlation=(0.2, 0.5), chroma_correlation=0.8, colour=0.7 + 0.3 * np.eye(3))
    field = Stabiliser(noise).add_noise(np.zeros((200, 32, 27, 3), np.float32), rng)
    luma, chroma = field.mean(axis=-1), field[..., 0] - field[..., 2]
    assert np.cov(field.reshape(-1, 3).T) == pytest.approx(noise.sample_correlation(3), abs=0.03)
    assert (luma[:, 1:] * luma[:, :-1]).mean() / luma.var() == pytest.approx(0.2, abs=0.02)
    assert (luma[..., 1:] * luma[..., :-1]).mean() / luma.var() == pytest.approx(0.5, abs=0.02)
    assert (chroma[:, 1:] * chroma[:, :-1]).mean() / chroma.var() == pytest.approx(0.8, abs=0.02)


def test_each_sample_has_its_own_scale(rng):
    stabiliser = Stabiliser(NoiseModel(gain=1, sample_scales=(1, 3)))
    stabilised = stabiliser.forward(rng.poisson([45, 5], (40000, 2)) * [1, 9])
    assert stabilised.std(axis=0) == pytest.approx([1, 1], abs=0.02)
    assert stabiliser.inverse(stabilised.mean(axis=0, dtype=float)) == pytest.approx([45, 45], rel=0.01)


def test_saturation_and_darkness_are_unchanged():
    for noise, levels in ((CLIPPED, [0, 255]), (CAMERA, [65535]), (PHOTONS, [0])):
        stabiliser = Stabiliser(noise)
        back = stabiliser.inverse(stabiliser.forward(np.array(levels)[:, None]))
        assert back[:, 0] == pytest.approx(levels, abs=1e-4)


def test_scatter_about_darkness_is_not_clamped():
    stabiliser = Stabiliser(PHOTONS)
    below, above = stabiliser.inverse(stabiliser.forward(np.zeros((2, 1))) + np.array([[-0.05], [0.05]]))
    assert below < 0 < above
    assert abs(below + above) < 0.4 * above


@pytest.mark.parametrize("noise", [CAMERA, NoiseModel(read=2, bend=[(0, 1), (6e4, 3)], high=65535)])
def test_almost_clean_data_round_trips(noise):
    levels = np.linspace(1000, 60000, 999)[:, None]
    stabiliser = Stabiliser(noise)
    back = stabiliser.inverse(stabiliser.forward(levels), np.float64)
    assert np.abs((back - levels) / noise.sigma(levels)).max() < 0.02


@pytest.mark.parametrize(("a", "b"), [(1e-6, 1), (1e6, -1e13)])
def test_units_do_not_matter(a, b):
    moved = NoiseModel(gain=2 * a, offset=100 * a + b, read=a, high=65535 * a + b, anchor=3000 * a + b)
    levels = np.geomspace(90, 65535, 200)[:, None]
    stabilised = Stabiliser(CAMERA).forward(levels)
    assert Stabiliser(moved).forward(a * levels + b) == pytest.approx(stabilised, abs=1e-3)
    back = (Stabiliser(moved).inverse(stabilised, np.float64) - b) / a
    assert back == pytest.approx(Stabiliser(CAMERA).inverse(stabilised, np.float64), abs=0.01)


@pytest.mark.parametrize("noise", [CLIPPED, PHOTONS, BENT, NoiseModel(read=1)])
def test_what_is_not_finite_stays_so(noise):
    stabilised = Stabiliser(noise).forward(np.array([[np.nan], [np.inf], [-np.inf], [3]]))
    assert np.isfinite(stabilised[:, 0]).tolist() == [False, False, False, True]


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "f2", "f8"])
def test_any_dtype_and_stride_is_read_and_not_modified(dtype, rng):
    tile = rng.integers(0, 200, (9, 8, 3)).astype(dtype).transpose(1, 0, 2)[::-1]
    tile.flags.writeable = False
    stabiliser = Stabiliser(BENT)
    assert np.array_equal(stabiliser.forward(tile), stabiliser.forward(np.array(tile, float, order="C")))


def test_no_noise_has_no_stabiliser():
    with pytest.raises(SettingError, match="without noise"):
        Stabiliser(NoiseModel())
