import numpy as np
import pytest

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.network.architecture import create_plain_network
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_log_mse_loss
from fastdenoise.network.optimisers import AdamW, Muon, orthogonalise_matrix
from fastdenoise.network.training import TrainingConfig, create_linear_schedule, train_network

ARCHITECTURE = create_plain_network(1, 16, 2)


def test_adamw_first_step_applies_learning_rate_and_decay():
    weights = np.array([1, -2], np.float32)
    AdamW(2, weight_decay=0.5).update_weights(
        NumpyBackend(), weights, np.array([3, -0.001], np.float32), 0.1, 1
    )
    np.testing.assert_allclose(weights, [0.95 - 0.1, -1.9 + 0.1], rtol=1e-5)


def test_orthogonalisation_keeps_singular_vectors_and_equalises_values():
    matrix = np.random.default_rng(0).standard_normal((144, 32), np.float32) * np.linspace(
        0.1, 3, 32, dtype=np.float32
    )
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalise_matrix(NumpyBackend(), matrix) @ right.T
    np.testing.assert_allclose(values, np.eye(32), atol=0.35)
    np.testing.assert_allclose(values, np.diag(values.diagonal()), atol=0.01)


def sample_negation_batch(rng):
    images = rng.standard_normal((2, 12, 12, 1), np.float32)
    return TrainingBatch(images, -images, compute_log_mse_loss)


@pytest.mark.parametrize("optimiser", [lambda: AdamW(ARCHITECTURE.weight_count), lambda: Muon(ARCHITECTURE)])
def test_training_converges_and_resumes_exactly(optimiser):
    config = TrainingConfig(
        [sample_negation_batch],
        create_linear_schedule(0.02, 120, warmup_step_count=5),
        seed=0,
        backend=NumpyBackend(),
    )
    uninterrupted, resumed = (ARCHITECTURE.create_initial_weights(np.random.default_rng(0)) for _ in range(2))
    losses = list(train_network(ARCHITECTURE, uninterrupted, optimiser(), config))
    assert losses[-1] < -2.5 < 0 < losses[0]

    before, after = optimiser(), optimiser()
    list(zip(range(50), train_network(ARCHITECTURE, resumed, before, config), strict=False))
    after.state[:] = before.state
    list(train_network(ARCHITECTURE, resumed, after, config, first_step=50))
    np.testing.assert_array_equal(resumed, uninterrupted)


@pytest.mark.parametrize(
    ("input_count", "output_count", "expected"),
    [(3, 3, [False, True, False]), (16, 15, [True, True, False]), (15, 16, [False, True, True])],
)
def test_muon_orthogonalises_kernels_with_at_least_16_inputs_and_outputs(input_count, output_count, expected):
    architecture = create_plain_network(input_count, 32, 2, output_count)
    weights = np.zeros(architecture.weight_count, np.float32)
    gradient = np.random.default_rng(0).standard_normal(weights.size, np.float32)
    Muon(architecture).update_weights(NumpyBackend(), weights, gradient, 0.1, 1)
    for (kernel, biases), uses_muon in zip(architecture.split_weights(weights), expected, strict=True):
        np.testing.assert_allclose(np.abs(biases), 0.2, rtol=0.01)  # Adam's first step is ± its learning rate
        assert np.allclose(np.abs(kernel), 0.2, rtol=0.01) != uses_muon
        if uses_muon:
            matrix = kernel.reshape(-1, kernel.shape[3])
            singular_values = np.linalg.svdvals(matrix) / (0.1 * 0.2 * np.sqrt(max(matrix.shape)))
            np.testing.assert_allclose(singular_values, 1, atol=0.35)
