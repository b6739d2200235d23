"""The simulator is selected when Numba is imported, so each set of CUDA checks runs in its own process."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastdenoise import kernels
from fastdenoise.backends.cuda.availability import diagnose_cuda
from fastdenoise.exceptions import UnavailableError

requires_cuda_extra = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="numba-cuda is absent: install the cuda extra"
)


def run_checks(name, simulated):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name(name))]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulated))}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@requires_cuda_extra
def test_kernels_pass_in_the_simulator():
    run_checks("device_checks.py", simulated=True)


@requires_cuda_extra
def test_compiles_to_ptx():
    run_checks("compile_checks.py", simulated=False)


@pytest.mark.gpu
def test_kernels_pass_on_a_gpu():
    if reason := diagnose_cuda():
        pytest.skip(reason)
    run_checks("device_checks.py", simulated=False)


@pytest.mark.parametrize("name", ["gradient_downsample", "pixel_bank", "cluster_statistic"])
def test_missing_gpu_error_names_the_extra(name):
    if diagnose_cuda() is None:
        pytest.skip("there is a GPU")
    with pytest.raises(UnavailableError, match="cuda extra") as caught:
        getattr(kernels, name)(np.zeros((4, 4)), device="cuda")
    assert "\n" not in str(caught.value)
