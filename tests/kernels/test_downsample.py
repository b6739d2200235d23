import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastdenoise import kernels
from fastdenoise.runtime.threads import limit_threads
from tests.kernels import properties

WINDOWS = st.sampled_from([5, 1, 3, 9, 31])


@given(properties.generate_images(70, 40), WINDOWS)
def test_matches_the_reference(image, window):
    with limit_threads(1):  # the serial version compiles faster for each dtype
        properties.check_downsample(image, window, "cpu")


@given(st.integers(1, 40), st.integers(1, 40), WINDOWS)
def test_low_pair_gradient_never_exceeds_high_pair(height, width, window):
    with limit_threads(1):
        properties.check_pairing_order(height, width, window, "cpu")


@pytest.mark.parametrize("shape", [(67, 515), (34, 258, 3), (33, 257), (1, 1), (2, 2)])
def test_tiling_does_not_change_result(shape):
    properties.check_downsample(np.random.default_rng(0).integers(0, 99, shape).astype("f4"), 7, "cpu")


def test_large_integers_are_copied_exactly():
    image = 2**62 + np.arange(4).reshape(2, 2)
    assert sorted(np.ravel(kernels.gradient_downsample(image))) == list(image.ravel())
