"""The pretrained networks in the package, trained on synthetic images with unit-variance noise."""

import functools
import json
from pathlib import Path

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.serialisation import decode_architecture, encode_architecture

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"

_LAGS = ((0, 1), (1, 0), (0, 2), (2, 0), (1, 1))  # (dy, dx), in pixels
CONDITION_COUNT = len(_LAGS) + 1


def compute_noise_conditions(autocorrelation: np.ndarray, sample_correlation: float) -> Floats:
    """Return the (CONDITION_COUNT,) conditioning vector that describes the noise to a pretrained network.

    Parameters
    ----------
    autocorrelation : ndarray, (L, L)
        The noise's spatial autocorrelation, with L odd and 1 at the centre. Five lags are used.
    sample_correlation : float
        The noise's mean correlation coefficient between colour samples.
    """
    padded = np.pad(autocorrelation, 2)
    centre = len(padded) // 2
    return np.array([*(padded[centre + y, centre + x] for y, x in _LAGS), sample_correlation], np.float32)


def save_pretrained_network(path: Path, architecture: Architecture, weights: Floats) -> None:
    """Write a network in the form that `load_pretrained_network` reads.

    Parameters
    ----------
    path : Path
        An `.npz` file.
    architecture : Architecture
    weights : ndarray, (architecture.weight_count,)
        Stored as float16.
    """
    description = json.dumps(encode_architecture(architecture))
    np.savez_compressed(path, architecture=description, weights=weights.astype(np.float16))


@functools.cache
def load_pretrained_network(name: str) -> tuple[Architecture, Floats]:
    """Return a network's architecture and float32 weights. The weights are cached: copy before training.

    Parameters
    ----------
    name : str
        The stem of a file in `WEIGHTS_DIRECTORY`.
    """
    with np.load(WEIGHTS_DIRECTORY / f"{name}.npz") as stored:
        architecture = decode_architecture(json.loads(stored["architecture"].item()))
        return architecture, stored["weights"].astype(np.float32)
