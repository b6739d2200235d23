import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastdenoise import kernels
from fastdenoise.backends.cpu import cluster_statistic as cluster
from tests.kernels import properties, reference


@given(properties.generate_images(20, 20), st.integers(1, 5))
def test_matches_the_reference(image, radius):
    properties.check_statistic(image, radius, "cpu")


@given(
    properties.generate_images(12, 12), st.sampled_from([1e-150, 1e-6, 0.3, 1e6, 1e200]), st.floats(-1e4, 1e4)
)
def test_result_is_independent_of_intensity_units(image, scale, shift):
    properties.check_statistic_ignores_units(image, scale, shift, "cpu")


def test_run_boundaries_do_not_change_result():
    properties.check_statistic(np.random.default_rng(0).normal(size=(10, 261)).astype("f4"), 3, "cpu")


@pytest.mark.parametrize("radius", range(1, cluster.MAX_RADIUS + 1))
def test_sorting_network_sorts(radius):
    values = np.random.default_rng(radius).random((reference.create_disc_mask(radius).sum(), 50))
    for one, other in cluster.create_sorting_network(len(values)):
        values[one], values[other] = (
            np.minimum(values[one], values[other]),
            np.maximum(values[one], values[other]),
        )
    assert (np.diff(values, axis=0) >= 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_discs_give_zero_and_two_levels_infinity(dtype):
    image = np.repeat([[0.1] * 6 + [0.7] * 6], 5, axis=0).astype(dtype)
    statistic, cut = kernels.cluster_statistic(image)
    assert (statistic == [0] * 3 + [np.inf] * 6 + [0] * 3).all()
    assert (cut == np.array([0.1] * 9 + [0.7] * 3, dtype)).all()


def test_gaussian_noise_approaches_its_limit():
    statistic, _ = kernels.cluster_statistic(np.random.default_rng(0).normal(size=(128, 128)), 12)
    assert np.median(statistic) == pytest.approx(2 / (np.pi - 2), rel=0.05)
