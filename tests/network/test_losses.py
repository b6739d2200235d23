import functools

import numpy as np
import pytest

from fastdenoise.network.losses import compute_log_mse_loss, compute_spectral_loss


@pytest.mark.parametrize("loss", [compute_log_mse_loss, functools.partial(compute_spectral_loss, radius=0.2)])
@pytest.mark.parametrize("shape", [(2, 8, 12, 3), (1, 7, 9, 1)])
def test_loss_gradient_matches_finite_differences(loss, shape):
    output, targets, step = np.random.default_rng(0).standard_normal((3, *shape))
    slope = (loss(output + 1e-6 * step, targets)[0] - loss(output - 1e-6 * step, targets)[0]) / 2e-6
    assert (loss(output, targets)[1] * step).sum() == pytest.approx(slope, rel=1e-5)


def test_the_spectral_loss_halves_low_frequencies_only():
    wave = np.cos(2 * np.pi * np.arange(40) * np.array([[0.1], [0.3]])).reshape(2, 1, 1, 40, 1)
    assert [compute_spectral_loss(error, 0, 0.2)[0] for error in wave] == pytest.approx([0.25, 0.5])
