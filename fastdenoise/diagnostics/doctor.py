"""A summary of this machine and installation, and ahead-of-time compilation for it."""

import contextlib
import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Callable

import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_info

import fastdenoise as fd
from fastdenoise.backends.cuda.availability import diagnose_cuda
from fastdenoise.backends.selection import diagnose_network_gpu
from fastdenoise.diagnostics.demo import CAMERA_NOISE, synthesise_recording
from fastdenoise.runtime.cache import get_cache_directory
from fastdenoise.runtime.threads import count_available_threads, get_slurm_limit

_LIBRARIES = ("numpy", "numba", "scipy", "tifffile", "imagecodecs")
_PACKAGES_BY_EXTRA = {"plot": "matplotlib", "dask": "distributed", "torch": "torch", "cuda": "numba-cuda"}
_PACKAGES_BY_EXTRA |= {"czi": "czifile", "nd2": "nd2", "lif": "liffile", "mrc": "mrcfile"}
_PACKAGES_BY_EXTRA |= {"hdf5": "h5py", "zarr": "zarr"}


def describe_environment() -> dict[str, str]:
    """Return one line for each topic. No extra is imported, except CUDA's."""
    extras = (f"{extra} ({_describe_package(package)})" for extra, package in _PACKAGES_BY_EXTRA.items())
    return {
        "fastdenoise": fd.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "Libraries": ", ".join(map(_describe_package, _LIBRARIES)),
        "Extras": ", ".join(extras),
        "CPU": binding.get_host_cpu_name(),
        "Threads": _describe_threads(),
        "BLAS": _describe_blas(),
        "Cache": _describe_cache(),
        "GPU": _describe_gpu(),
    }


def is_cache_writable() -> bool:
    """Return True if a file can be created in the compile cache, whose directory this creates."""
    with contextlib.suppress(OSError):
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=get_cache_directory()):
            return True
    return False


def count_cached_kernels() -> int:
    """Return the number of compiled kernels in the cache."""
    with contextlib.suppress(OSError):
        return sum(1 for _ in get_cache_directory().glob("*.nbc"))
    return 0


def build_warm_up_tasks() -> dict[str, Callable[[], object]]:
    """Return small tasks, by name, that together compile every kernel that real jobs use."""
    stack = synthesise_recording(frame_count=18, side=64).noisy
    images = (stack[0], np.moveaxis(stack[:3], 0, -1))

    def warm_up_adaptive() -> None:
        # So small an image may be estimated as Gaussian, and fine-tuning on photon noise has its own kernel.
        for effort, noise in (("fast", None), ("balanced", None), ("best", CAMERA_NOISE)):
            for image in images:
                fd.denoise(image, effort=effort, noise=noise)
        for dtype in (np.uint16, np.float64):
            fd.denoise(stack.astype(dtype), effort="fast")

    def warm_up_kernels() -> None:
        for kernel in (fd.kernels.gradient_downsample, fd.kernels.pixel_bank, fd.kernels.cluster_statistic):
            kernel(stack[0].astype(np.float32))

    return {
        "adaptive": warm_up_adaptive,
        "hpd": lambda: [fd.denoise(image, fd.HPD(steps=2), effort="fast") for image in images],
        "cluster": lambda: [fd.denoise(image, "cluster") for image in images],
        "kernels": warm_up_kernels,
    }


def _describe_package(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} not installed"


def _describe_threads() -> str:
    thread_count, core_count = count_available_threads(), os.cpu_count() or 1
    variable, slurm_count = get_slurm_limit()
    cause = variable if slurm_count == thread_count else "CPU affinity or a cgroup's quota"
    return f"{thread_count} of {core_count}" + (f", limited by {cause}" if thread_count < core_count else "")


def _describe_blas() -> str:
    descriptions = dict.fromkeys(
        f"{pool['internal_api']} {pool['version']}, kernel {pool.get('architecture') or 'unknown'}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )
    override = " (set by OPENBLAS_CORETYPE)" if os.environ.get("OPENBLAS_CORETYPE") else ""
    return ("; ".join(descriptions) or "none detected") + override


def _describe_cache() -> str:
    directory = get_cache_directory()
    if is_cache_writable():
        return f"{directory}, {count_cached_kernels()} compiled kernels"
    cause = f"{directory} is read-only" if count_cached_kernels() else "no cache directory is writable"
    return f"{cause}, so each run compiles the missing kernels: set FASTDENOISE_CACHE to a writable directory"


def _describe_gpu() -> str:
    problem = diagnose_network_gpu()
    if diagnose_cuda():
        return f"not used: {problem}"
    from numba import cuda

    device = cuda.get_current_device()
    name = device.name.decode() if isinstance(device.name, bytes) else device.name
    description = "{}, compute capability {}.{}".format(name, *device.compute_capability)
    return f"{description}, not used for denoising: {problem}" if problem else description
