"""The stored form of a network. The keys here are file format, and independent of attribute names."""

from typing import Any

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.architecture import Architecture, Layer

# An entry of a model file: JSON values and, at the top level, arrays. Its reader validates it.
type StoredState = dict[str, Any]


def _encode_layer(layer: Layer) -> StoredState:
    return {
        "kind": layer.kind,
        "inputs": layer.input_channel_count,
        "outputs": layer.output_channel_count,
        "size": layer.kernel_size,
        "stride": layer.stride,
        "slope": layer.negative_slope,
        "limit": layer.activation_limit,
        "shortcut": layer.shortcut_index,
        "zero_sum": layer.zero_sum,
    }


def _decode_layer(state: StoredState) -> Layer:
    layer = Layer(
        kind=state["kind"],
        input_channel_count=state["inputs"],
        output_channel_count=state["outputs"],
        kernel_size=state["size"],
        stride=state["stride"],
        negative_slope=state["slope"],
        activation_limit=state["limit"],
        shortcut_index=state["shortcut"],
        zero_sum=state["zero_sum"],
    )
    if unknown_keys := state.keys() - _encode_layer(layer).keys():
        raise ValueError(f"layer has unknown keys {sorted(unknown_keys)}")
    return layer


def encode_architecture(architecture: Architecture) -> StoredState:
    """Return an architecture as JSON values.

    Parameters
    ----------
    architecture : Architecture
    """
    layers = [_encode_layer(layer) for layer in architecture.layers]
    return {"layers": layers, "conditions": architecture.condition_count}


def decode_architecture(state: StoredState) -> Architecture:
    """Return the validated architecture that `encode_architecture` stored.

    Parameters
    ----------
    state : dict
    """
    return Architecture(tuple(map(_decode_layer, state["layers"])), state["conditions"])


def encode_network(architecture: Architecture, weights: Floats) -> StoredState:
    """Return the `architecture` and `weights` keys of a model file's entry.

    Parameters
    ----------
    architecture : Architecture
    weights : ndarray, (architecture.weight_count,)
    """
    return {"architecture": encode_architecture(architecture), "weights": weights}


def decode_network(state: StoredState) -> tuple[Architecture, Floats]:
    """Return the validated architecture and weights that `encode_network` stored.

    Parameters
    ----------
    state : dict
        A model file's entry. Other keys are ignored.
    """
    architecture, weights = decode_architecture(state["architecture"]), state["weights"]
    weight_count = architecture.weight_count
    if weights.shape != (weight_count,) or weights.dtype != np.float32 or not np.isfinite(weights).all():
        raise ValueError(f"weights must be {weight_count} finite float32 values")
    return architecture, weights


def decode_denoising_network(state: StoredState, condition_count: int) -> tuple[Architecture, Floats]:
    """Call `decode_network`, and check that the network's output has the channels of its input.

    Parameters
    ----------
    state : dict
    condition_count : int
        The length of the conditioning vector that the caller will pass.
    """
    architecture, weights = decode_network(state)
    if architecture.condition_count != condition_count:
        raise ValueError(f"network has {architecture.condition_count} conditions, expected {condition_count}")
    if architecture.output_channel_count != architecture.input_channel_count:
        raise ValueError("network has different input and output channel counts")
    return architecture, weights
