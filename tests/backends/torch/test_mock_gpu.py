"""The GPU backend's host code, with a mock GPU. These tests check its logic, and not CUDA itself."""

import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.backends import selection, self_test
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig
from fastdenoise.backends.selection import MIN_GPU_PIXEL_COUNT, select_backend
from fastdenoise.backends.torch import backend as torch_backend
from fastdenoise.backends.torch.backend import TorchBackend
from fastdenoise.exceptions import UnavailableError
from tests.network.examples import NETWORKS, create_example

torch = pytest.importorskip("torch", reason="torch is absent: install the torch extra")

from fastdenoise.backends.torch import device as torch_device  # noqa: E402
from fastdenoise.backends.torch import network as torch_network  # noqa: E402

GPU = TorchBackend("cuda")
NOISY = np.random.default_rng(0).normal(100, 10, (40, 44)).astype(np.float32)


@pytest.fixture(autouse=True)
def mock_gpu(monkeypatch):
    """A GPU in host memory that counts stream synchronisations and NL-Ridge calls."""
    gpu = SimpleNamespace(synchronisation_count=0, nl_ridge_count=0, fault=lambda result: result)
    thread_state, empty = threading.local(), torch.empty

    def count_synchronisation():
        gpu.synchronisation_count += 1

    def apply_nl_ridge_on_gpu(*arguments):
        gpu.nl_ridge_count += 1
        return gpu.fault(NumpyBackend().apply_nl_ridge(*arguments))

    monkeypatch.setattr(
        torch, "empty", lambda *arguments, pin_memory=False, **rest: empty(*arguments, **rest)
    )
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: SimpleNamespace(synchronize=count_synchronisation))
    monkeypatch.setattr(torch.cuda, "set_stream", lambda stream: setattr(thread_state, "stream", stream))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: thread_state.stream)
    monkeypatch.setattr(torch_device.TorchGpu, "torch_device", torch.device("cpu"))
    for training in (False, True):
        monkeypatch.setitem(torch_device.DEVICES, ("cuda", training), torch_device.TorchGpu(2 - training))
    monkeypatch.setattr(selection, "diagnose_network_gpu", lambda: None)
    monkeypatch.setattr(torch_backend, "_apply_nl_ridge_on_gpu", apply_nl_ridge_on_gpu)
    self_test._compare_results.cache_clear()
    yield gpu
    self_test._compare_results.cache_clear()


def patch_network_input(monkeypatch, transform):
    original = torch_network.run_layers
    monkeypatch.setattr(
        torch_network,
        "run_layers",
        lambda shape, parts, images, rows: original(shape, parts, transform(images), rows),
    )


def raise_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def test_auto_selects_gpu_only_for_large_job():
    assert select_backend("auto", "auto", MIN_GPU_PIXEL_COUNT) == select_backend("auto", "cuda", 1) == GPU
    assert select_backend("auto", "auto", MIN_GPU_PIXEL_COUNT - 1) == NumpyBackend()
    assert (
        select_backend("numpy", "auto", MIN_GPU_PIXEL_COUNT)
        == select_backend("auto", "cpu", MIN_GPU_PIXEL_COUNT)
        == NumpyBackend()
    )


@pytest.mark.parametrize(
    "fault",
    [
        lambda images: images.half().float(),
        lambda images: images * np.nan,
        lambda _: 1 / 0,
        raise_out_of_memory,
    ],
)
def test_gpu_that_fails_self_test_is_not_used(monkeypatch, caplog, fault):
    patch_network_input(monkeypatch, fault)
    assert select_backend("auto", "auto", MIN_GPU_PIXEL_COUNT) == NumpyBackend()
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    with pytest.raises(UnavailableError, match="cannot run on the GPU: the network"):
        select_backend("auto", "cuda", 1)


def test_adaptive_runs_nl_ridge_on_the_gpu(mock_gpu):
    np.testing.assert_allclose(fd.denoise(NOISY, device="cuda"), fd.denoise(NOISY, device="cpu"), atol=0.1)
    assert mock_gpu.nl_ridge_count == 2  # the self-test, and the image


@pytest.mark.parametrize(
    ("fault", "passes_self_test"), [(lambda result: result + 0.1, False), (raise_out_of_memory, True)]
)
def test_nl_ridge_falls_back_to_cpu_on_mismatch_or_out_of_memory(mock_gpu, fault, passes_self_test):
    if passes_self_test:
        assert self_test.run_nl_ridge_self_test(torch_backend._apply_nl_ridge_on_gpu) is None
    mock_gpu.fault, images = fault, (NOISY[..., None] / 10, np.full((*NOISY.shape, 1), 10, np.float32))
    np.testing.assert_array_equal(
        GPU.apply_nl_ridge(*images, NLRidgeConfig()), NumpyBackend().apply_nl_ridge(*images, NLRidgeConfig())
    )
    assert mock_gpu.nl_ridge_count == 1 + passes_self_test


def test_a_model_moves_to_the_gpu_for_a_large_stack_and_batches_its_planes(monkeypatch):
    stack, batches = np.stack([NOISY] * 64), []
    model = fd.fit(NOISY, effort="fast", neighbours=0)
    expected = model.apply(stack)
    assert select_backend("auto", "cuda", 1) == GPU
    patch_network_input(monkeypatch, lambda images: batches.append(len(images)) or images)
    monkeypatch.setattr(selection, "MIN_GPU_PIXEL_COUNT", stack.size)
    model.apply(stack[1:])
    assert not batches
    np.testing.assert_allclose(model.apply(stack), expected, atol=0.1)
    assert batches == [64]


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_training_steps_do_not_download_or_synchronise(monkeypatch, mock_gpu, effort):
    """A tensor on torch's meta device has no values to read, and does not mix with the host's."""
    assert select_backend("auto", "cuda", 1) == GPU
    mock_gpu.synchronisation_count, downloads = 0, []

    def download(self, tensor):
        downloads.append(tensor.device.type)
        return np.zeros(tensor.shape, np.float32)

    monkeypatch.setattr(torch_device.TorchGpu, "torch_device", torch.device("meta"))
    monkeypatch.setattr(torch_device.TorchGpu, "_download", download)
    fd.fit(NOISY, fd.HPD(steps=4, candidates=16), effort=effort, device="cuda")
    assert downloads == ["meta"] * (3 if effort == "fast" else 2)  # the weights and the optimiser's state
    assert mock_gpu.synchronisation_count == 0


@pytest.mark.parametrize(("name", "shape"), [("plain colour", (3, 70, 101)), ("u grey", (3, 41, 50))])
def test_out_of_memory_splits_the_input(monkeypatch, name, shape):
    architecture = NETWORKS[name]
    weights, batch = create_example(architecture, shape)
    expected = NumpyBackend().create_network(architecture, weights).forward(batch.inputs, batch.conditions)
    capacity, rejected_shapes = batch.inputs[0].size // 2, []

    def limit_memory(images):
        if images.numel() > capacity:
            rejected_shapes.append(images.shape)
            raise_out_of_memory()
        return images

    patch_network_input(monkeypatch, limit_memory)
    network = GPU.create_network(architecture, weights)
    np.testing.assert_allclose(network.forward(batch.inputs, batch.conditions), expected, atol=1e-3)
    assert rejected_shapes
    rejected_shapes.clear()
    network.forward(batch.inputs, batch.conditions)
    assert not rejected_shapes

    capacity = 0
    with pytest.raises(UnavailableError, match=r"out of memory.*device='cpu'"):
        network.forward(batch.inputs, batch.conditions)


def test_block_stays_on_device_between_operations(mock_gpu):
    architecture = NETWORKS["plain colour"]
    weights, batch = create_example(architecture, (1, 8, 8))
    reference, network = (each.create_network(architecture, weights) for each in (NumpyBackend(), GPU))
    network.forward(batch.inputs)  # uploads the weights
    mock_gpu.synchronisation_count = 0

    def apply_twice():
        return GPU.to_host(
            network.forward_on_device(2 * network.forward_on_device(GPU.to_device(batch.inputs)))
        )

    expected = reference.forward_on_device(2 * reference.forward_on_device(batch.inputs))
    np.testing.assert_allclose(GPU.run(apply_twice), expected, atol=1e-3)
    assert mock_gpu.synchronisation_count == 1
