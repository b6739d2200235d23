"""Backend selection on a machine without a GPU."""

import subprocess
import sys

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.backends import selection
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.selection import MIN_GPU_PIXEL_COUNT, diagnose_network_gpu, select_backend
from fastdenoise.backends.torch.backend import TorchBackend
from fastdenoise.exceptions import SettingError, UnavailableError
from fastdenoise.methods import hpd

IMAGE = np.random.default_rng(0).normal(size=(24, 24))


@pytest.fixture
def mock_installation(monkeypatch, tmp_path):
    """Return a function that mocks an installation with only the given packages, and no GPU."""

    def install_packages(*modules, cuda="13.0", version="2.10.0"):
        (tmp_path / "version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}")
        monkeypatch.setattr(
            selection, "_find_package_directory", lambda name: tmp_path if name in modules else None
        )
        monkeypatch.setattr(selection, "diagnose_cuda", lambda: "no driver")

    return install_packages


@pytest.mark.parametrize(
    ("modules", "cuda", "reason"),
    [
        ((), None, ".[torch,cuda]"),
        (("torch",), "13.0", ".[torch,cuda]"),
        (("numba_cuda",), None, ".[torch,cuda]"),
        (("torch", "numba_cuda"), None, "torch 2.10.0 is built without CUDA"),
        (("torch", "numba_cuda"), "13.0", "no driver"),
    ],
)
def test_missing_gpu_raises_with_reason_and_auto_selects_cpu(mock_installation, modules, cuda, reason):
    mock_installation(*modules, cuda=cuda)
    assert reason in diagnose_network_gpu()
    with pytest.raises(UnavailableError) as caught:
        fd.denoise(IMAGE, device="cuda")
    assert reason in str(caught.value)
    assert "\n" not in str(caught.value)
    assert select_backend("auto", "auto", MIN_GPU_PIXEL_COUNT) == NumpyBackend()


def test_missing_torch_error_names_the_extra(mock_installation, tmp_path):
    fd.fit(IMAGE, noise=1).save(tmp_path / "model.npz")
    mock_installation()
    with pytest.raises(UnavailableError, match=r"\.\[torch\]"):
        fd.denoise(IMAGE, backend="torch")
    with pytest.raises(UnavailableError, match=r"\.\[torch\]"):
        fd.load_model(tmp_path / "model.npz", backend="torch")


def test_old_torch_is_rejected(mock_installation):
    mock_installation("torch", version="2.8.1+cpu")
    with pytest.raises(UnavailableError, match=r"2\.8\.1\+cpu is too old"):
        select_backend("torch", "cpu", 1)


def test_torch_without_a_gpu_runs_on_the_cpu(mock_installation):
    mock_installation("torch")
    assert select_backend("torch", "auto", MIN_GPU_PIXEL_COUNT) == TorchBackend("cpu")


def test_cuda_is_rejected_for_cpu_only_backend_and_method():
    with pytest.raises(SettingError, match="numpy backend"):
        fd.denoise(IMAGE, backend="numpy", device="cuda")
    with pytest.raises(UnavailableError, match="no CUDA implementation"):
        fd.denoise(IMAGE, "cluster", device="cuda")


def test_cost_estimate_includes_training():
    fast, best = (hpd.estimate_network_pixel_count(fd.HPD(), effort, 256**2) for effort in ("fast", "best"))
    assert fast < MIN_GPU_PIXEL_COUNT < best


def test_the_cpu_path_imports_neither_torch_nor_cuda():
    script = """
import sys
import numpy as np
import fastdenoise as fd
from fastdenoise.backends import selection

image = np.random.default_rng(0).normal(size=(24, 24))
fd.denoise(image, noise=1)
fd.denoise(image, fd.HPD(steps=1, candidates=16))
loaded = {"torch", "numba.cuda", "cuda.bindings"} & set(sys.modules)
assert not loaded, loaded
if selection.diagnose_network_gpu():
    selection.select_backend("auto", "auto", selection.MIN_GPU_PIXEL_COUNT)
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
