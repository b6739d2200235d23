"""The kernels' properties on CUDA. test_cuda.py runs this file in the simulator, and on a GPU."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

from fastdenoise import kernels
from fastdenoise.exceptions import DataError, SettingError
from tests.backends.nl_ridge import apply_nl_ridge
from tests.kernels import properties

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
SIDE = 9 if SIMULATED else 80
limit_examples = settings(max_examples=6 if SIMULATED else 30)

sys.setswitchinterval(1e-4)  # the simulator's threads wait on one that polls
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the simulator computes in NumPy


class AtomicAllocations(dict):
    """The simulator looks up and stores a shared array non-atomically, so two threads can get one each."""

    def get(self, caller):
        request = sys._getframe(1).f_locals
        return self.setdefault(caller, np.empty(request["shape"], request["dtype"]))


@pytest.fixture(autouse=SIMULATED, scope="module")
def patch_shared_memory_race():
    shared = sys.modules["numba.cuda.simulator.kernelapi"].FakeCUDAShared
    original_init = shared.__init__

    def initialise_atomically(self, size):
        original_init(self, size)
        self._allocations = AtomicAllocations()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "__init__", initialise_atomically)
        yield


def sample_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@limit_examples
@given(properties.generate_images(SIDE, SIDE), st.sampled_from([5, 1, 3, 9]))
def test_downsample_matches_the_reference(image, window):
    properties.check_downsample(image, window, "cuda")


@pytest.mark.parametrize(("height", "width", "window"), [(35, 37, 5), (18, 19, 31)])
def test_downsample_across_tiles(height, width, window):
    properties.check_downsample(np.round(9 * sample_noise(height, width)), window, "cuda")
    properties.check_pairing_order(height // 3, width // 3, window, "cuda")


@limit_examples
@given(properties.generate_images(SIDE, SIDE), properties.generate_bank_settings(16 if SIMULATED else 200))
def test_bank_matches_the_reference(image, settings):
    properties.check_bank(image, settings, "cuda")


@pytest.mark.parametrize("shape", [(35, 6), (5, 70)])
def test_a_seed_picks_the_same_bank_on_both_devices(shape):
    image = 1e12 + np.round(9 * sample_noise(*shape)).astype(np.float64)
    options = {"k": 3, "candidates": 8, "patch": 3, "spread": 2, "seed": 2**63 + 5}
    np.testing.assert_array_equal(
        kernels.pixel_bank(image, **options, device="cuda"), kernels.pixel_bank(image, **options)
    )


@limit_examples
@given(properties.generate_images(SIDE, SIDE), st.sampled_from([3, 1, 2, 4]))
def test_statistic_matches_the_reference(image, radius):
    properties.check_statistic(image, radius, "cuda")


@limit_examples
@given(properties.generate_images(6, 6), st.sampled_from([1e-150, 0.3, 1e200]), st.floats(-1e4, 1e4))
def test_statistic_ignores_units(image, scale, shift):
    properties.check_statistic_ignores_units(image, scale, shift, "cuda")


@pytest.mark.parametrize("invalid_value", [np.nan, -np.inf])
def test_outlier_affects_only_its_neighbourhood(invalid_value):
    properties.check_outlier_stays_local(invalid_value, "cuda")


@pytest.mark.parametrize(
    ("shape", "correlated", "patch", "group", "stride", "search"),
    [((1, 2, 1), False, 4, 12, 3, 13), ((1, 1, 3), True, 3, 8, 2, 5)]
    + ([] if SIMULATED else [((2, 3, 3), True, 8, 64, 8, 31), ((1, 1, 1), False, 16, 96, 9, 63)]),
)
def test_nl_ridge_matches_the_reference(shape, correlated, patch, group, stride, search):
    options = {"patch_size": patch, "group_size": group, "stride": stride, "search_size": search}
    properties.check_grouped(shape, correlated, options, "cuda")


@pytest.mark.parametrize("contrast", [1, 1e4])
def test_nl_ridge_matches_the_cpu_on_a_padded_image(contrast):
    guide = (contrast * (np.arange(7)[:, None] > 3) + 0.3 * sample_noise(5, 7, 1)[::-1]).astype(np.float32)
    noisy, options = (
        guide + sample_noise(5, 7, 1),
        {"patch_size": 4, "group_size": 16, "stride": 4, "search_size": 9},
    )
    np.testing.assert_allclose(
        apply_nl_ridge(noisy, guide, **options, device="cuda"),
        apply_nl_ridge(noisy, guide, **options),
        atol=0.01,
    )


@pytest.fixture
def create_foreign_array(monkeypatch):
    """Return a function that uploads an array, and exposes only its `__cuda_array_interface__`."""
    if not SIMULATED:

        def upload_array(array):
            owner = cuda.to_device(array)
            return SimpleNamespace(__cuda_array_interface__=owner.__cuda_array_interface__, owner=owner)

        return upload_array

    def wrap_interface(interface, owner):  # the simulator lacks this; its device memory is the host's
        view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
        return type(cuda.device_array(1))(view)

    monkeypatch.setattr(cuda, "from_cuda_array_interface", wrap_interface, raising=False)
    return lambda array: SimpleNamespace(__cuda_array_interface__=array.__array_interface__, owner=array)


@pytest.mark.parametrize(
    "image", [sample_noise(6, 5, 3), (500 + 99 * sample_noise(5, 6)).astype(np.uint16).T]
)
def test_a_device_array_stays_on_the_device(create_foreign_array, image):
    def run_all_kernels(array):
        low, high = kernels.gradient_downsample(array)
        bank = kernels.pixel_bank(array, 2, 6, 3, 2, return_indices=True)
        return *low, *high, *bank, *kernels.cluster_statistic(array, 1)

    for result, expected in zip(
        run_all_kernels(create_foreign_array(image)), run_all_kernels(image), strict=True
    ):
        np.testing.assert_allclose(result.copy_to_host(), expected, rtol=1e-4, strict=True)


def test_device_array_is_validated(create_foreign_array):
    with pytest.raises(DataError, match="shape"):
        kernels.pixel_bank(create_foreign_array(sample_noise(4)))
    with pytest.raises(SettingError, match="on the GPU"):
        kernels.pixel_bank(create_foreign_array(sample_noise(4, 4)), device="cpu")
