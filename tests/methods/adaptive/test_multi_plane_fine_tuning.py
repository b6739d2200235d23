import numpy as np
import pytest
from scipy import stats

import fastdenoise as fd
from fastdenoise.methods.adaptive import multi_plane_fine_tuning as fine_tuning
from fastdenoise.network.pretrained import load_pretrained_network
from fastdenoise.noise import Stabiliser
from tests.images import add_noise, compute_gain_db, create_scene, create_texture


def is_fine_tuned(model):
    weights = model._channels[0].denoiser.get_state()["multi_plane"]["weights"]
    return not np.array_equal(weights, load_pretrained_network("stack")[1])


def create_unfamiliar_stack():
    """Return a band-pass texture whose sign alternates between planes, which pretraining never shows."""
    texture = create_texture((72, 72), 1, 30) - create_texture((72, 72), 1.6, 20)
    return 100 + texture * (-1) ** np.arange(16)[:, None, None] * 0.5


@pytest.mark.parametrize("photon_count", [0.05, 1, 7])
def test_photon_noise_becomes_gaussian_with_unit_variance(photon_count):
    rng, stabiliser = np.random.default_rng(0), Stabiliser(fd.NoiseModel(gain=1))
    noisy = stabiliser.forward(rng.poisson(photon_count, (100_000, 1)))
    estimate = np.full_like(noisy, noisy.mean())
    residuals = (fine_tuning.make_noise_gaussian(noisy, estimate, stabiliser, rng) - estimate).ravel()
    assert (residuals.mean(), residuals.var()) == pytest.approx((0, 1), abs=0.03)
    assert abs(stats.skew(residuals)) < 0.1


def test_fine_tuning_lowers_the_true_error_on_any_thread_count(monkeypatch):
    clean = create_unfamiliar_stack()
    noisy = add_noise(clean)
    result = fd.denoise(noisy, threads=1)
    np.testing.assert_array_equal(fd.denoise(noisy, threads=2), result)
    monkeypatch.setattr(fine_tuning, "_MIN_STEP_COUNT", np.inf)
    assert compute_gain_db(fd.denoise(noisy) - clean, result - clean) > 0.5


def test_weights_that_predict_held_out_planes_worse_are_discarded(monkeypatch):
    monkeypatch.setattr(fine_tuning, "_LEARNING_RATE", -1e-4)
    assert not is_fine_tuned(fd.fit(add_noise(create_unfamiliar_stack()[:8])))


def test_a_stack_with_little_error_left_is_not_fine_tuned():
    assert not is_fine_tuned(fd.fit(add_noise(np.stack([create_scene(64, 64) / 4] * 32))))
