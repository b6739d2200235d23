"""The stored keys of networks and denoisers equal those of release 0.1.0."""

from pathlib import Path

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.io.model_file import read_model_file
from fastdenoise.methods.adaptive.method import add_multi_plane_state
from fastdenoise.methods.registry import get_method
from fastdenoise.network.architecture import Layer, create_plain_network
from fastdenoise.network.serialisation import decode_architecture, decode_network, encode_network

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_state(method):
    return read_model_file(FIXTURES / f"format-1-{method}.npz")["denoisers"][0]


def restore_denoiser(method, state):
    return get_method(method).restore(state, fd.NoiseModel(read=1), NumpyBackend())


@pytest.mark.parametrize("method", ["adaptive", "hpd", "cluster"])
def test_format_1_state_round_trips(method):
    state = read_state(method)
    if method == "adaptive":
        state = add_multi_plane_state(state, "fast", 1000)
    np.testing.assert_equal(restore_denoiser(method, state).get_state(), state)


def test_stored_keys_map_to_layer_attributes():
    state = read_state("adaptive")["architecture"]
    width = state["layers"][0]["outputs"]
    assert decode_architecture(state).layers[:2] == (
        Layer("conv", 1, width, kernel_size=6, stride=2, activation_limit=6.0, zero_sum=True),
        Layer("conv", width, width, kernel_size=3, negative_slope=0.15, shortcut_index=1),
    )


def test_unknown_layer_key_is_rejected():
    state = read_state("hpd")["architecture"]
    state["layers"][1]["dilation"] = 2
    with pytest.raises(ValueError, match="dilation"):
        decode_architecture(state)


def test_denoiser_rejects_network_that_changes_channel_count():
    architecture = create_plain_network(1, 16, 1, output_channel_count=2)
    state = read_state("hpd") | encode_network(architecture, np.zeros(architecture.weight_count, np.float32))
    assert decode_network(state)[0] == architecture
    with pytest.raises(ValueError, match="channel counts"):
        restore_denoiser("hpd", state)


def test_network_must_restore_input_resolution():
    state = read_state("adaptive")["architecture"]
    with pytest.raises(ValueError, match="resolution"):
        decode_architecture(state | {"layers": state["layers"][:-1]})
