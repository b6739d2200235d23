"""Compile every CUDA kernel to PTX, with the arguments that its host code really passes. No GPU is needed."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda, typeof

from fastdenoise import kernels
from fastdenoise.backends.cuda import availability, cluster_statistic, downsample, pixel_bank, runtime
from fastdenoise.backends.cuda.nl_ridge import matching, ridge
from tests.backends.nl_ridge import apply_nl_ridge
from tests.kernels import properties

IMAGE = np.zeros((20, 20, 3), np.float32)
GREY_IMAGE = np.zeros((40, 40), np.float16)[::2, ::2]
STRIDED = SimpleNamespace(__cuda_array_interface__=GREY_IMAGE.__array_interface__)
JOBS = {
    "downsample": lambda: kernels.gradient_downsample(IMAGE, device="cuda"),
    "widest downsample": lambda: kernels.gradient_downsample(STRIDED, 31),
    "bank": lambda: kernels.pixel_bank(IMAGE.astype(np.uint16), device="cuda"),
    "statistic": lambda: kernels.cluster_statistic(STRIDED),
    "widest statistic": lambda: kernels.cluster_statistic(IMAGE.astype(np.float64), 16, device="cuda"),
    "NL-Ridge": lambda: apply_nl_ridge(IMAGE, IMAGE, device="cuda"),
    "largest NL-Ridge": lambda: apply_nl_ridge(
        IMAGE, IMAGE, properties.AUTOCORRELATION, patch_size=16, group_size=96, search_size=63, device="cuda"
    ),
}


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=str)
@pytest.mark.parametrize("job", JOBS)
def test_compiles_and_fits_in_a_block(monkeypatch, job, capability):
    listings = []

    def compile_only(kernel, block_count, thread_count, *arguments):
        assert 0 < thread_count <= 1024
        listings.append(cuda.compile_ptx(kernel.py_func, tuple(map(typeof, arguments)), cc=capability)[0])

    def wrap_interface(interface, owner):
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    for module in (pixel_bank, cluster_statistic, downsample, matching, ridge, runtime):
        monkeypatch.setattr(module, "launch_blocks", compile_only)
    device = SimpleNamespace(compute_capability=capability)  # a call to a device function asks for it
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    monkeypatch.setattr(availability, "diagnose_cuda", lambda: None)
    monkeypatch.setattr(runtime.DeviceImage, "export_result", lambda self, result, dtype=None: result)
    monkeypatch.setattr(cuda, "synchronize", lambda: None)
    monkeypatch.setattr(cuda, "to_device", np.array)
    monkeypatch.setattr(cuda, "device_array", np.empty)
    monkeypatch.setattr(cuda, "from_cuda_array_interface", wrap_interface)
    JOBS[job]()

    assert listings
    for ptx in listings:
        assert ".target sm_{}{}".format(*capability) in ptx
        assert ".entry" in ptx
        assert sum(map(int, re.findall(r"\.shared .*\.b8 \S+\[(\d+)\]", ptx))) <= 48 * 1024


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=str)
def test_launch_check_kernel_compiles(capability):
    indices_type = typeof(np.zeros(2, np.int32))
    assert (
        ".entry" in cuda.compile_ptx(runtime._write_thread_indices.py_func, (indices_type,), cc=capability)[0]
    )
