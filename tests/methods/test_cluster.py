import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.exceptions import SettingError
from fastdenoise.methods import cluster
from fastdenoise.methods.blocks import Block
from fastdenoise.methods.config import Cluster
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.noise import NoiseModel, Stabiliser
from fastdenoise.noise.synthesis import NormalField
from fastdenoise.runtime.threads import limit_threads
from tests.kernels import reference

WHITE = NoiseModel(read=1)


def fit_cluster(image, noise=WHITE, effort="balanced", report_progress=lambda fraction: None, **settings):
    job = FitJob(
        lambda: [image],
        image.shape[2],
        Stabiliser(noise),
        Cluster(**settings),
        effort,
        0,
        image.size,
        NumpyBackend(),
        report_progress,
    )
    return cluster.fit(job)


def create_phantom():
    y, x = np.mgrid[:64, :64]
    shapes = (np.hypot(y - 22, x - 22) < 13) | ((abs(y - 47) < 9) & (abs(x - 44) < 13))
    return shapes[..., None].astype(np.float32)


def compute_mse(denoiser, noisy, clean):
    return np.mean((denoiser.denoise_block(Block(noisy[None]))[0] - clean) ** 2)


@given(
    st.tuples(st.integers(1, 12), st.integers(1, 35), st.integers(1, 4)),
    st.integers(1, 5),
    st.sampled_from([2, 0, 1, 1e6]),
    st.sampled_from([3, 1e-3, 0.5, 1e6]),
)
def test_matches_the_reference(shape, radius, kappa, bandwidth):
    rng = np.random.default_rng(shape)
    planes = (rng.normal(size=(2, *shape)) + 5 * (np.arange(shape[1])[:, None] % 13 > 6)).astype(np.float32)
    expected = [reference.compute_cluster_mean(plane, radius, kappa, bandwidth) for plane in planes]
    result = cluster.ClusterDenoiser(radius, kappa, bandwidth).denoise_block(Block(planes))
    np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("settings", "limit"), [({"radius": 6}, 0.0003), ({}, 0.0005)])
def test_the_phantom_is_restored(settings, limit, seed):
    sigma = 0.15 / 3**0.5
    clean = create_phantom() / sigma
    noisy = (clean + np.random.default_rng(seed).uniform(-0.15, 0.15, clean.shape) / sigma).astype(np.float32)
    assert compute_mse(fit_cluster(noisy, **settings), noisy, clean) * sigma**2 < limit


@pytest.mark.parametrize(("sample_count", "correlation"), [(1, 0.0), (3, 0.0), (1, 0.5)])
def test_cross_validation_is_near_optimal_on_texture(sample_count, correlation):
    rng, noise = np.random.default_rng(5), NoiseModel(read=1, correlation=correlation)
    clean = 10 * ndimage.gaussian_filter(rng.normal(size=(96, 96, sample_count)), (1.5, 1.5, 0))
    noisy = (clean + NormalField(noise, 96, 96, sample_count).draw_planes(1, rng)[0]).astype(np.float32)
    candidates = itertools.product([1, 2, 3, 6], [2, 100], [0.3, 0.6, 1, 3, 10])
    best = min(compute_mse(cluster.ClusterDenoiser(*candidate), noisy, clean) for candidate in candidates)
    assert compute_mse(fit_cluster(noisy, noise), noisy, clean) < 1.05 * best


def test_explicit_settings_are_preserved_and_progress_ends_at_one():
    noisy, fractions = create_phantom() * 9, []
    assert fit_cluster(noisy, radius=5, kappa=7, bandwidth=0.9) == cluster.ClusterDenoiser(5, 7, 0.9)
    assert fit_cluster(noisy, effort="fast", kappa=0, report_progress=fractions.append).kappa == 0
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 500, 1), (7, 9, 3)])
def test_constant_image_is_unchanged(shape):
    image = np.full(shape, 1234.567, np.float32)
    result = fit_cluster(image, effort="fast").denoise_block(Block(image[None]))
    np.testing.assert_array_equal(result[0], image, strict=True)


def test_tile_with_halo_matches_whole_plane():
    planes = 2 * np.random.default_rng(0).standard_normal((1, 50, 2000, 3), np.float32)  # in several bands
    denoiser = cluster.ClusterDenoiser(4, 1.5, 3)
    halo = denoiser.get_halo(has_context=False).pixels
    interior = np.s_[:, halo:-halo, halo:-halo]
    tile = np.s_[:, 8:40, 8:45]
    from_tile, whole = (denoiser.denoise_block(Block(each)) for each in (planes[tile].copy(), planes))
    np.testing.assert_array_equal(from_tile[interior], whole[tile][interior])


def test_fit_is_deterministic_and_state_round_trips():
    noisy = 3 * create_phantom() + np.random.default_rng(0).standard_normal((64, 64, 1), np.float32)
    fitted = fit_cluster(noisy, effort="fast")
    with limit_threads(1):
        assert fit_cluster(noisy, effort="fast") == fitted
    assert cluster.restore(json.loads(json.dumps(fitted.get_state())), WHITE, NumpyBackend()) == fitted
    with pytest.raises(SettingError, match="radius"):
        cluster.restore(fitted.get_state() | {"radius": -4}, WHITE, NumpyBackend())
