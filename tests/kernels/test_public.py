"""What the three public kernels have in common: their checks, their threads and their compiled forms."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from fastdenoise import kernels
from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.kernels import compiled
from fastdenoise.runtime.threads import limit_threads
from tests.kernels import properties

NAMES = ["gradient_downsample", "pixel_bank", "cluster_statistic"]
IMAGE = np.random.default_rng(0).normal(size=(70, 90, 3)).astype(np.float32)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros(5), r"\(5,\)"),
        (np.zeros((2, 2, 2, 2)), "shape"),
        (np.zeros((4, 0)), "empty"),
        (np.zeros((4, 4), complex), "complex128"),
        ("cells.tif", "real numbers"),
    ],
)
def test_invalid_image_raises_data_error(name, image, message):
    with pytest.raises(DataError, match=message):
        getattr(kernels, name)(image)


@pytest.mark.parametrize(
    ("name", "setting", "values"),
    [
        ("gradient_downsample", "window", [4, -1, 5.0, True, None, 999]),
        ("gradient_downsample", "device", ["gpu", None]),
        ("pixel_bank", "k", [0, 2000]),
        ("pixel_bank", "candidates", [0, 10**9]),
        ("pixel_bank", "patch", [6, 33]),
        ("pixel_bank", "spread", [0, np.nan, np.inf, "15"]),
        ("pixel_bank", "seed", [-1, 2**64, 0.5]),
        ("pixel_bank", "own_pixel", [True]),
        ("cluster_statistic", "radius", [0, 2.5, 17]),
    ],
)
def test_invalid_setting_raises_setting_error(name, setting, values):
    for value in values:
        with pytest.raises(SettingError, match=f"^{setting} .* not {value!r}$"):
            getattr(kernels, name)(IMAGE, **{setting: value})


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 1e30])
def test_outlier_affects_only_its_neighbourhood(invalid_value):
    properties.check_outlier_stays_local(invalid_value, "cpu")


@pytest.mark.parametrize("name", NAMES)
def test_threads_do_not_change_the_result(name):
    function = getattr(kernels, name)
    with limit_threads(1):
        expected = function(IMAGE)
    with ThreadPoolExecutor(3) as pool:
        for result in [function(IMAGE), *pool.map(function, [IMAGE] * 3)]:
            np.testing.assert_array_equal(result, expected)


@numba.njit(nogil=True)
def call_compiled_kernels(image, window):
    return (
        compiled.gradient_downsample(image, window),
        compiled.pixel_bank(image, k=4, spread=5, seed=7),
        compiled.cluster_statistic(image),
    )


@pytest.mark.parametrize("image", [IMAGE, (1000 + 100 * IMAGE).astype(np.uint16)[::-1, :, 0]])
def test_compiled_forms_run_inside_njit(image):
    expected = (
        kernels.gradient_downsample(image, 3),
        kernels.pixel_bank(image, k=4, spread=5, seed=7),
        kernels.cluster_statistic(image),
    )
    for result, public in zip(call_compiled_kernels(image, 3), expected, strict=True):
        np.testing.assert_array_equal(np.array(result), np.array(public), strict=True)
    with pytest.raises(SettingError, match="window"):
        call_compiled_kernels(image, 4)
    with pytest.raises(DataError, match="empty"):
        call_compiled_kernels(image[:0], 3)


def test_names_are_lazy_and_the_cpu_never_imports_cuda():
    script = """
import sys
import numpy as np
from fastdenoise import kernels
assert "fastdenoise.kernels.compiled" not in sys.modules
kernels.cluster_statistic(np.zeros((4, 4), np.float32))
assert not {"numba.cuda", "fastdenoise.backends.cuda.cluster_statistic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
