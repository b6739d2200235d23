"""Resolves the `backend` and `device` options. torch is imported only if a GPU is about to be used."""

import importlib.util
import logging
import re
import runpy
from pathlib import Path

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.cuda.availability import diagnose_cuda
from fastdenoise.backends.protocol import Backend
from fastdenoise.backends.self_test import run_network_self_test
from fastdenoise.backends.torch.backend import TorchBackend
from fastdenoise.exceptions import SettingError, UnavailableError
from fastdenoise.extras import format_install_hint

_log = logging.getLogger(__name__)

# An estimate of the pixels that a few cores pass through a network while torch and CUDA would start.
MIN_GPU_PIXEL_COUNT = 50_000_000
_MIN_TORCH_VERSION = (2, 9)  # the first with a float32 precision setting for each operation


def _find_package_directory(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _diagnose_torch(device: str) -> str | None:
    """Return why torch cannot run on `device`, or None. It reads torch's version file, and not torch."""
    if not (directory := _find_package_directory("torch")):
        return f"the torch extra is not installed: {format_install_hint('torch')}"
    build = runpy.run_path(str(directory / "version.py"))
    version = build["__version__"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_TORCH_VERSION:
        return f"torch {version} is too old: {format_install_hint('torch')}"
    if device == "cuda" and not build["cuda"]:
        return f"torch {version} is built without CUDA: install a CUDA build for the torch extra"
    return None


def diagnose_network_gpu() -> str | None:
    """Return a one-line reason why a network cannot use a GPU, or None. It does not import torch."""
    if not (_find_package_directory("torch") and _find_package_directory("numba_cuda")):
        return f"the network needs both the torch and the cuda extra: {format_install_hint('torch', 'cuda')}"
    return _diagnose_torch("cuda") or diagnose_cuda()


def select_backend(name: str, device: str, pixel_count: int | None) -> Backend:
    """Return the backend for a job.

    Parameters
    ----------
    name : "auto", "numpy" or "torch"
    device : "auto", "cpu" or "cuda"
    pixel_count : int or None
        The pixels that the job passes through a network, training included. None if it has no network.

    Raises
    ------
    SettingError
        If `name` and `device` contradict each other.
    UnavailableError
        If the requested backend or device is absent or fails its self-test.
    """
    if pixel_count is None and device == "cuda":
        raise UnavailableError(
            "this method has no CUDA implementation: use device='auto', or the adaptive or hpd method"
        )
    if name == "numpy" and device == "cuda":
        raise SettingError("the numpy backend cannot run on device 'cuda': use backend='auto'")
    is_large_job = (pixel_count or 0) >= MIN_GPU_PIXEL_COUNT
    if device == "cuda" or (device == "auto" and name != "numpy" and is_large_job):
        gpu_backend = TorchBackend("cuda")
        if not (reason := diagnose_network_gpu() or run_network_self_test(gpu_backend)):
            return gpu_backend
        if device == "cuda":
            raise UnavailableError(f"cannot run on the GPU: {reason}")
        _log.debug("running on the CPU: %s", reason)
    if name != "torch":
        return NumpyBackend()
    if reason := _diagnose_torch("cpu"):
        raise UnavailableError(reason)
    return TorchBackend("cpu")
