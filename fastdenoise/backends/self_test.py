"""Compares a GPU's results on a small tile with the CPU's, once per process, before the GPU is used."""

import functools
import logging
import os
import threading
from collections.abc import Callable

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.cuda.availability import summarise_error
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig
from fastdenoise.backends.protocol import Backend
from fastdenoise.network.architecture import create_unet
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_spectral_loss
from fastdenoise.network.optimisers import Muon
from fastdenoise.network.training import TrainingConfig, train_network

type NLRidgeFunction = Callable[[Floats, Floats, NLRidgeConfig], Floats]

_log = logging.getLogger(__name__)

_TOLERANCE = 0.01  # in noise standard deviations
_REFERENCE = NumpyBackend()
_LOCK = threading.Lock()


def _create_test_tile() -> tuple[Floats, Floats]:
    """Return a clean and a noisy (H, W, 1) tile, with an edge high enough to expose reduced precision."""
    y, x, _ = np.indices((40, 48, 1))
    clean = (1000 * (x > y) + 3 * np.sin(x * y / 50)).astype(np.float32)
    return clean, clean + np.random.default_rng(0).standard_normal(clean.shape, np.float32)


def _compute_network_results(backend: Backend) -> np.ndarray:
    """Return a small U-Net's output, followed by its losses in three training steps."""
    clean, noisy = (image[None] for image in _create_test_tile())
    architecture, conditions = create_unet(1, [(16, 1, 1), (32, 1, 0)], 2), np.array([0.5, -1], np.float32)
    weights = architecture.create_initial_weights(np.random.default_rng(0))
    output = backend.create_network(architecture, weights).forward(noisy, conditions)
    batch = TrainingBatch(noisy, clean, functools.partial(compute_spectral_loss, radius=0.2), conditions)
    config = TrainingConfig([lambda _: batch], np.full(3, 0.01), seed=0, backend=backend)
    losses = list(train_network(architecture, weights, Muon(architecture), config))
    return np.append(output, [backend.get_training_backend().to_host(loss) for loss in losses])


def _compute_nl_ridge_results(apply_nl_ridge: NLRidgeFunction) -> np.ndarray:
    clean, noisy = _create_test_tile()
    return apply_nl_ridge(noisy, (clean + (noisy - clean) / 4).astype(np.float32), NLRidgeConfig())


@functools.cache
def _compare_results(
    name: str, compute_results: Callable[..., np.ndarray], candidate: object, reference: object, pid: int
) -> str | None:
    """Return the reason for a mismatch, or None. `pid` keeps a forked child from reusing the result."""
    expected = compute_results(reference)
    try:
        difference = np.abs(compute_results(candidate) - expected).max()
    except Exception as error:  # torch, the driver and its bindings each raise their own classes
        reason = f"{name} failed its GPU self-test ({summarise_error(error)})"
    else:
        if difference <= _TOLERANCE:
            return None
        reason = f"{name} differs between GPU and CPU by {difference:.2g} noise standard deviations"
    _log.warning("%s, and will not run on the GPU", reason)
    return reason


def run_network_self_test(backend: Backend) -> str | None:
    """Return why a backend's inference or training disagrees with the NumPy backend's, or None.

    Parameters
    ----------
    backend : Backend
    """
    with _LOCK:
        return _compare_results("the network", _compute_network_results, backend, _REFERENCE, os.getpid())


def run_nl_ridge_self_test(apply_nl_ridge: NLRidgeFunction) -> str | None:
    """Return why an implementation of NL-Ridge disagrees with the CPU's, or None.

    This is separate from the network's self-test: the CUDA kernels take seconds to compile, and few large
    jobs use them.

    Parameters
    ----------
    apply_nl_ridge : callable
        Has the signature of `Backend.apply_nl_ridge`.
    """
    reference = _REFERENCE.apply_nl_ridge
    with _LOCK:
        return _compare_results("NL-Ridge", _compute_nl_ridge_results, apply_nl_ridge, reference, os.getpid())
