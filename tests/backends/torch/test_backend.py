"""The torch backend against NumPy's, on the CPU and on a GPU where there is one."""

import functools
import threading

import numpy as np
import pytest
from scipy import ndimage

import fastdenoise as fd
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.selection import diagnose_network_gpu
from fastdenoise.backends.torch.backend import TorchBackend
from fastdenoise.network.architecture import create_plain_network
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_log_mse_loss, compute_spectral_loss
from fastdenoise.network.optimisers import AdamW, Muon
from fastdenoise.network.pretrained import load_pretrained_network
from fastdenoise.network.training import TrainingConfig, train_network
from fastdenoise.runtime.threads import limit_threads
from tests.network.examples import NETWORKS, compute_blending_loss, create_example

torch = pytest.importorskip("torch", reason="torch is absent: install the torch extra")

SHORT_HPD = fd.HPD(steps=40, candidates=64)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "cuda" and (reason := diagnose_network_gpu()):
        pytest.skip(reason)
    return TorchBackend(request.param)


def get_options(backend):
    return {"backend": backend.name, "device": backend.device}


def create_scene(*shape):
    y, x = np.indices(shape[:2]).reshape(2, *shape[:2], *[1] * len(shape[2:]))
    clean = 100 + 60 * (x > y) + 30 * np.sin(x / 5) + np.zeros(shape)
    return clean, (clean + np.random.default_rng(0).normal(0, 20, shape)).astype(np.float32)


def assert_close(result, expected, tolerance=1e-4):
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("loss", [compute_log_mse_loss, functools.partial(compute_spectral_loss, radius=0.2)])
@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_match_autograd(backend, name, loss):
    architecture = NETWORKS[name]
    weights, batch = create_example(architecture, (2, 5, 7))
    batch = batch._replace(loss=loss)
    actual, reference = (
        each.get_training_backend().create_network(architecture, weights)
        for each in (NumpyBackend(), backend)
    )
    assert_close(
        actual.forward(batch.inputs, batch.conditions), reference.forward(batch.inputs, batch.conditions)
    )

    value, gradient = actual.compute_gradient(batch)
    expected_value, expected = map(backend.get_training_backend().to_host, reference.compute_gradient(batch))
    assert value == pytest.approx(expected_value, rel=1e-4)
    for layers in zip(
        architecture.split_weights(gradient), architecture.split_weights(expected), strict=True
    ):
        for parts in zip(*layers, strict=True):
            assert_close(*parts)


@pytest.mark.parametrize("loss", [compute_log_mse_loss, functools.partial(compute_spectral_loss, radius=0.2)])
def test_loss_gradient_matches_autograd(loss):
    output, targets = np.random.default_rng(0).standard_normal((2, 2, 7, 10, 3), np.float32)
    tensor = torch.tensor(output, requires_grad=True)
    assert_close(
        loss(output, targets)[1],
        torch.autograd.grad(loss(tensor, torch.tensor(targets))[0], tensor)[0].numpy(),
    )


def test_adamw_matches_torch():
    weights, *gradients = np.random.default_rng(0).standard_normal((6, 20), np.float32)
    tensor = torch.tensor(weights, requires_grad=True)
    actual, reference = AdamW(20), torch.optim.AdamW([tensor], 0.1, foreach=False)
    for count, gradient in enumerate(gradients, 1):
        actual.update_weights(NumpyBackend(), weights, gradient, 0.1, count)
        tensor.grad = torch.tensor(gradient)
        reference.step()
    assert_close(weights, tensor.detach().numpy())


@pytest.mark.parametrize("create_optimiser", [lambda architecture: AdamW(architecture.weight_count), Muon])
def test_training_copies_weights_and_state_to_host(backend, create_optimiser):
    architecture = create_plain_network(1, 16, 2)
    results = []
    for each in (NumpyBackend(), backend):
        (weights, batch), optimiser = create_example(architecture, (2, 9, 9)), create_optimiser(architecture)
        list(
            train_network(
                architecture,
                weights,
                optimiser,
                TrainingConfig([lambda _, b=batch: b], np.full(3, 0.01), 0, backend=each),
            )
        )
        results.append((weights, optimiser.state))
    for pair in zip(*results, strict=True):
        assert_close(*pair, tolerance=1e-3)


@pytest.mark.parametrize("name", ["fast", "grey", "colour"])
def test_pretrained_network_matches_at_contrast_of_10000_sigma(backend, name):
    architecture, weights = load_pretrained_network(name)
    y, x, _ = np.indices((40, 48, architecture.input_channel_count))
    images = (1e4 * (x > y) + np.random.default_rng(0).standard_normal((1, *x.shape))).astype(np.float32)
    conditions = np.zeros(architecture.condition_count, np.float32)
    results = [
        each.create_network(architecture, weights).forward(images, conditions)
        for each in (NumpyBackend(), backend)
    ]
    np.testing.assert_allclose(*results, rtol=0, atol=0.01)


@pytest.mark.parametrize(("effort", "shape"), [("fast", (48, 56, 3)), ("best", (33, 40))])
def test_fits_on_both_backends_agree_within_a_tenth_of_a_decibel(backend, effort, shape):
    clean, noisy = create_scene(*shape)
    errors = [
        np.mean(np.square(fd.denoise(noisy, SHORT_HPD, effort=effort, **get_options(each)) - clean))
        for each in (NumpyBackend(), backend)
    ]
    assert abs(10 * np.log10(errors[0] / errors[1])) < 0.1
    assert errors[0] < 20**2


@pytest.mark.parametrize(
    ("method", "shape"), [(SHORT_HPD, (31, 45, 3)), ("adaptive", (37, 50)), ("adaptive", (1, 9))]
)
def test_a_model_fitted_on_one_backend_applies_on_the_other(backend, method, shape, tmp_path):
    _, noisy = create_scene(*shape)
    options = {"effort": "fast"} if method == SHORT_HPD else {"noise": 20}
    for fitting, applying in ((NumpyBackend(), backend), (backend, NumpyBackend())):
        model = fd.fit(noisy, method, **options, **get_options(fitting))
        model.save(tmp_path / f"{fitting.name}.npz")
        loaded = fd.load_model(tmp_path / f"{fitting.name}.npz", **get_options(applying))
        assert loaded._channels[0].backend == applying
        np.testing.assert_allclose(loaded.apply(noisy), model.apply(noisy), rtol=0, atol=0.01 * 20)


def test_stack_fine_tuning_and_inference_agree_between_backends(backend, tmp_path):
    rng = np.random.default_rng(0)
    clean = 150 * ndimage.gaussian_filter(rng.standard_normal((12, 50, 70)), 1)
    noisy = clean + rng.normal(0, 20, clean.shape)
    models = [fd.fit(noisy, noise=20, **get_options(each)) for each in (NumpyBackend(), backend)]
    expected, result = (model.apply(noisy) for model in models)
    assert abs(10 * np.log10(np.mean((result - clean) ** 2) / np.mean((expected - clean) ** 2))) < 0.05
    models[0].save(tmp_path / "stack.npz")
    loaded = fd.load_model(tmp_path / "stack.npz", **get_options(backend))
    np.testing.assert_allclose(loaded.apply(noisy), expected, rtol=0, atol=0.01 * 20)


def read_torch_settings():
    new_thread_counts = []
    thread = threading.Thread(target=lambda: new_thread_counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    cudnn = torch.backends.cudnn
    flags = cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic, torch.get_float32_matmul_precision()
    return torch.get_num_threads(), new_thread_counts, flags, torch.get_rng_state().tolist()


def test_result_is_isolated_from_global_torch_settings(backend, monkeypatch):
    _, noisy = create_scene(40, 40)
    run = functools.partial(
        fd.denoise, noisy, fd.HPD(steps=5, candidates=32), effort="fast", **get_options(backend)
    )
    expected = run(threads=1)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        before = read_torch_settings()
        with torch.inference_mode(), torch.autocast(backend.device):
            np.testing.assert_array_equal(run(threads=2), expected)
        assert read_torch_settings() == before
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert not np.array_equal(run(seed=1), expected)


def test_worker_uses_one_core_and_ieee_precision_and_restores_settings():
    from fastdenoise.backends.torch.device import TorchDevice

    def read_worker_settings():
        return torch.get_num_threads(), torch.backends.cudnn.conv.fp32_precision

    before = read_torch_settings()
    assert TorchDevice(1).run(read_worker_settings) == (1, "ieee")
    assert read_torch_settings() == before


def test_thread_limit_of_one_serialises_batches():
    architecture = create_plain_network(1, 16, 1)
    weights, batch = create_example(architecture, (1, 8, 8))
    barrier = threading.Barrier(2, timeout=0.2)

    def loss(output, targets):
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait()
        return compute_log_mse_loss(output, targets)

    config = TrainingConfig(
        [lambda _: TrainingBatch(*batch[:2], loss)] * 2, np.ones(1), 0, backend=TorchBackend()
    )
    with limit_threads(1):
        list(train_network(architecture, weights, AdamW(architecture.weight_count), config))
    assert barrier.broken


def test_loss_receives_output_and_targets_of_another_shape(backend):
    architecture = NETWORKS["u, 5 to 3 channels"]
    weights, batch = create_example(architecture, (2, 3, 4))
    batch = batch._replace(targets=batch.inputs[..., :4].copy(), loss=compute_blending_loss)
    network, training_backend = (
        NumpyBackend().create_network(architecture, weights),
        backend.get_training_backend(),
    )
    loss, gradient = network.compute_gradient(batch)
    blended = (network.forward(batch.inputs, batch.conditions) * batch.inputs[..., :3]).sum(axis=3)
    assert loss == pytest.approx(np.square(blended - batch.inputs[..., 3]).mean(), rel=1e-4)
    expected = training_backend.create_network(architecture, weights).compute_gradient(batch)[1]
    assert_close(gradient, training_backend.to_host(expected))
