"""The NumPy network against a float64 reference and its finite differences."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastdenoise.backends.cpu.network import NumpyNetwork
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.runtime.threads import limit_threads
from tests.network.examples import NETWORKS, create_example
from tests.network.reference import compute_reference_output


@given(st.sampled_from(list(NETWORKS)), st.tuples(st.integers(1, 3), st.integers(1, 11), st.integers(1, 11)))
def test_forward_matches_the_reference(name, shape):
    architecture = NETWORKS[name]
    weights, batch = create_example(architecture, shape)
    expected = compute_reference_output(architecture, weights, batch.inputs, batch.conditions)
    result = NumpyNetwork(architecture, weights).forward(batch.inputs, batch.conditions)
    np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", NETWORKS)
def test_layer_gradients_match_finite_differences(name):
    architecture = NETWORKS[name]
    weights, batch = create_example(
        architecture, (2, 3, 5) if architecture.size_multiple > 1 else (2, 17, 22)
    )
    gradient = NumpyNetwork(architecture, weights).compute_gradient(batch)[1]

    def compute_loss(trial_weights):
        return batch.loss(
            compute_reference_output(architecture, trial_weights, batch.inputs, batch.conditions),
            batch.targets,
        )[0]

    rng = np.random.default_rng(1)
    for layer, part in np.ndindex(len(architecture.layers), 2):
        step = np.zeros(architecture.weight_count)
        view = architecture.split_weights(step)[layer][part]
        view[:] = 1e-7 * rng.standard_normal(view.shape)
        scale = 1e-7 * float(np.linalg.norm(architecture.split_weights(gradient)[layer][part]))
        assert gradient @ step == pytest.approx(
            (compute_loss(weights + step) - compute_loss(weights - step)) / 2, abs=5e-3 * scale
        )


def test_gradients_are_the_same_on_any_number_of_threads():
    architecture = NETWORKS["plain colour"]
    weights, batch = create_example(architecture, (1, 150, 170))
    network = NumpyNetwork(architecture, weights)
    with limit_threads(1):
        single_thread = network.compute_gradient(batch)[1]
    np.testing.assert_array_equal(network.compute_gradient(batch)[1], single_thread)
    doubled = [TrainingBatch(*(np.concatenate([a, a]) for a in batch[:2]), batch.loss)]
    np.testing.assert_allclose(
        network.compute_gradient(*doubled)[1], single_thread, atol=1e-4 * np.abs(single_thread).max()
    )


def test_unet_is_offset_equivariant():
    architecture = NETWORKS["u grey"]
    weights, batch = create_example(architecture, (1, 6, 6))
    run = functools.partial(NumpyNetwork(architecture, weights).forward, conditions=batch.conditions)
    np.testing.assert_allclose(run(batch.inputs + 100), run(batch.inputs) + 100, atol=2e-3)
