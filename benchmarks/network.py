"""The NumPy backend against torch on the CPU, channels-last, with the same shapes and threads."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from types import ModuleType

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_best_time, print_table
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.cpu.network import NumpyNetwork
from fastdenoise.network.architecture import Architecture, create_plain_network
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_spectral_loss
from fastdenoise.network.optimisers import AdamW
from fastdenoise.network.pretrained import load_pretrained_network
from fastdenoise.network.training import TrainingConfig, train_network
from fastdenoise.runtime.threads import get_thread_count, limit_threads

Case = tuple[str, float, Callable[[], object], Callable[[], object]]  # name, operations, ours and torch's

_LEARNING_RATE = 1e-3


def _count_operations(architecture: Architecture, side: int) -> list[float]:
    """Return each layer's multiplications and additions on a `side`² image, for a direct convolution."""
    counts = []
    for layer in architecture.layers:
        side //= layer.stride
        counts.append(
            2.0 * side**2 * layer.kernel_size**2 * layer.input_channel_count * layer.output_channel_count
        )
        side *= layer.kernel_size if layer.kind == "expand" else 1
    return counts


def _create_hpd_cases(torch: ModuleType, side: int = 256) -> Iterator[Case]:
    """Yield a training step and a forward pass. The baseline uses torch's modules, autograd and optimiser."""
    rng, architecture = np.random.default_rng(0), create_plain_network(3, 48, 4)
    weights, images = (
        architecture.create_initial_weights(rng),
        rng.standard_normal((2, 1, side, side, 3), np.float32),
    )
    loss = functools.partial(compute_spectral_loss, radius=0.2)
    config = TrainingConfig(
        [lambda _: TrainingBatch(images[0], images[1], loss)],
        np.full(1000, _LEARNING_RATE),
        seed=0,
        backend=NumpyBackend(),
        parallel_batches=False,
    )
    steps = train_network(architecture, weights.copy(), AdamW(architecture.weight_count), config)

    nn = torch.nn
    hidden = [(nn.Conv2d(inputs, 48, 3, padding=1), nn.LeakyReLU(0.2, True)) for inputs in (3, 48, 48, 48)]
    peer = nn.Sequential(*itertools.chain(*hidden), nn.Conv2d(48, 3, 1)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(peer.parameters(), _LEARNING_RATE, fused=True)
    inputs, targets = (torch.from_numpy(array).permute(0, 3, 1, 2) for array in images)

    def run_torch_step() -> None:
        optimiser.zero_grad()
        loss(peer(inputs).permute(0, 2, 3, 1), targets.permute(0, 2, 3, 1))[0].backward()
        optimiser.step()

    counts = _count_operations(architecture, side)  # the first layer passes no gradient back
    yield (
        f"hpd, training step, {side}² colour",
        3 * sum(counts) - counts[0],
        lambda: next(steps),
        run_torch_step,
    )
    ours = functools.partial(NumpyNetwork(architecture, weights).forward, images[0])
    yield f"hpd, forward, {side}² colour", sum(counts), ours, torch.inference_mode()(lambda: peer(inputs))


def _create_pretrained_case(torch: ModuleType, name: str, side: int = 512) -> Case:
    from fastdenoise.backends.torch.network import convert_parameters, run_layers

    architecture, weights = load_pretrained_network(name)
    images = np.random.default_rng(0).standard_normal(
        (1, side, side, architecture.input_channel_count), np.float32
    )
    conditions = np.zeros(architecture.condition_count, np.float32)
    parameters = convert_parameters(architecture, architecture.split_weights(torch.tensor(weights)))
    ours = functools.partial(NumpyNetwork(architecture, weights).forward, images, conditions)
    peer = functools.partial(
        run_layers, architecture, parameters, torch.tensor(images), torch.tensor(conditions)
    )
    return (
        f"Pretrained network `{name}`, forward, {side}²",
        sum(_count_operations(architecture, side)),
        ours,
        peer,
    )


def _measure_sgemm_peak(torch: ModuleType, repeat_count: int, side: int = 1536) -> float:
    """Return the FLOP/s of a large float32 product, with the faster of NumPy's and torch's BLAS."""
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    with threadpool_limits(get_thread_count(), "blas"):
        times = [measure_best_time(lambda a=a: a @ a, repeat_count) for a in (matrix, torch.tensor(matrix))]
    return 2 * side**3 / min(times)


def _compare_case(case: Case, peak: float, repeat_count: int) -> list[str]:
    name, count, ours, peer = case
    with limit_threads(None):
        our_time = measure_best_time(ours, repeat_count)
    peer_time = measure_best_time(peer, repeat_count)
    times = (f"{seconds * 1e3:.1f} ms" for seconds in (our_time, peer_time))
    return [name, *times, f"{peer_time / our_time:.1f}×", f"{count / our_time / peak:.0%}"]


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    if importlib.util.find_spec("torch") is None:
        print("Skipped: the peer needs the torch extra.")
        return
    import torch

    previous_count, repeat_count = torch.get_num_threads(), 4 if quick else 15
    torch.set_num_threads(get_thread_count())
    peak = _measure_sgemm_peak(torch, repeat_count)
    cases = [
        *_create_hpd_cases(torch),
        *(_create_pretrained_case(torch, name) for name in ("fast", "grey", "colour")),
    ]
    print_table(
        ["Network", "NumPy backend", "torch", "Ratio", "Fraction of sgemm peak"],
        (_compare_case(case, peak, repeat_count) for case in cases),
    )
    torch.set_num_threads(previous_count)
    print(
        f"\nThe sgemm peak is {peak / 1e9:.0f} GFLOP/s. The fraction counts a direct convolution's"
        " operations, so it can exceed 100%: Winograd's method needs a quarter of the multiplications."
    )
