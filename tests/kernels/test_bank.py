import tracemalloc

import numpy as np
import pytest
from hypothesis import given

from fastdenoise import kernels
from fastdenoise.runtime.threads import limit_threads
from tests.kernels import properties


@given(properties.generate_images(36, 24), properties.generate_bank_settings(60))
def test_bank_holds_nearest_candidates_in_order(image, settings):
    with limit_threads(1):  # the serial version compiles faster for each dtype
        properties.check_bank(image, settings, "cpu")


@pytest.mark.parametrize(
    ("shape", "patch", "spread"), [((35, 131), 7, 15), ((3, 70), 31, 40), ((1, 1), 7, 15)]
)
def test_tiling_does_not_change_result(shape, patch, spread):
    image = np.random.default_rng(0).integers(0, 50, shape).astype(np.uint8)
    settings = {"k": 5, "candidates": 99, "patch": patch, "spread": spread, "seed": 3, "own_pixel": "never"}
    properties.check_bank(image, settings, "cpu")


def test_offsets_are_independent_gaussians():
    tiles = properties.sample_offsets((33, 65), 4000, 15, 0, "drawn")[::32, ::64]
    other_seed = properties.sample_offsets((1, 1), 4000, 15, 1, "drawn")
    series = np.concatenate([t.swapaxes(2, 3).reshape(-1, 4000) for t in (tiles, other_seed)])
    np.testing.assert_allclose(series.mean(axis=1), 0, atol=0.8)
    np.testing.assert_allclose(series.std(axis=1), 15, rtol=0.04)
    assert np.mean(np.abs(series) > 30) == pytest.approx(0.042, abs=0.005)
    lagged = np.concatenate([series[:, 1:], series[:, :-1]])
    np.testing.assert_allclose(np.corrcoef(lagged), np.eye(20), atol=0.06)


@pytest.mark.parametrize(("rule", "counts"), [("always", {1}), ("never", {0}), ("drawn", {0, 1, 2})])
def test_own_pixel_rule(rule, counts):
    image = np.random.default_rng(0).permutation(256 * 256).reshape(256, 256)
    bank = kernels.pixel_bank(image, k=2, own_pixel=rule)
    assert set((bank[:, :, 0] == image[..., None]).sum(axis=-1).ravel()) == counts


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-300, 0), (2.0**300, 0), (1, 1e12), (1, -1e12)])
def test_float64_result_is_affine_equivariant(scale, shift):
    image = np.random.default_rng(0).integers(0, 99, (20, 20)).astype(float)
    np.testing.assert_array_equal(
        kernels.pixel_bank(scale * image + shift), scale * kernels.pixel_bank(image) + shift
    )


def test_extra_memory_is_under_three_banks():
    image = np.zeros((512, 512), np.uint8)
    kernels.pixel_bank(image, candidates=16)
    tracemalloc.start()
    bank = kernels.pixel_bank(image, candidates=16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * bank.nbytes
