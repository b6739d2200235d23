"""The training loop, shared by `hpd`, the fine-tuning of `adaptive`, and pretraining."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.interfaces import DeviceArray, Network, NetworkBackend, TrainingBatch
from fastdenoise.network.optimisers import Optimiser
from fastdenoise.runtime.threads import parallel_map


@dataclass(frozen=True)
class TrainingConfig:
    """The data and schedule of one training run.

    Attributes
    ----------
    batch_samplers : sequence of callables
        A step sums the gradients of one batch from each. Every batch has its own random generator, so
        neither the thread count nor a restart changes it.
    learning_rates : ndarray, (step count,)
    seed : int
    backend : NetworkBackend
    parallel_batches : bool
        Give each thread a batch, which suits small batches. If False, threads split each layer, where the
        backend can.
    """

    batch_samplers: Sequence[Callable[[np.random.Generator], TrainingBatch]]
    learning_rates: np.ndarray
    seed: int
    backend: NetworkBackend
    parallel_batches: bool = True


def create_linear_schedule(
    peak: float, step_count: int, warmup_step_count: int, hold_fraction: float = 0.0
) -> np.ndarray:
    """Return (step_count,) learning rates: a linear warm-up, a plateau, and a linear decay to zero.

    Parameters
    ----------
    peak : float
        The learning rate on the plateau.
    step_count, warmup_step_count : int
    hold_fraction : float
        The fraction of all steps before the decay starts.
    """
    step = np.arange(step_count)
    decay = np.minimum(1, (1 - step / step_count) / (1 - hold_fraction))
    return np.asarray(peak * np.minimum((step + 1) / warmup_step_count, decay))


def train_network(
    architecture: Architecture,
    weights: Floats,
    optimiser: Optimiser,
    config: TrainingConfig,
    first_step: int = 0,
) -> Iterator[DeviceArray]:
    """Train a network, one step for each iteration.

    Parameters
    ----------
    architecture : Architecture
    weights : ndarray, (architecture.weight_count,)
        Updated in place. On a GPU, they and the optimiser's state are copied back after the last step.
    optimiser : Optimiser
    config : TrainingConfig
    first_step : int
        The index of the step at which to resume.

    Yields
    ------
    DeviceArray, scalar
        The step's loss, summed over its batches.
    """
    backend = config.backend.get_training_backend()
    device_weights = backend.to_device(weights)
    optimiser.move_state(backend.to_device)
    map_batches = parallel_map if config.parallel_batches or not backend.parallelises_layers else map

    def compute_gradient(network: Network, step: int, sampler_index: int) -> tuple[DeviceArray, DeviceArray]:
        rng = np.random.default_rng([config.seed, step, sampler_index])
        return network.compute_gradient(config.batch_samplers[sampler_index](rng))

    def apply_gradients(step: int, results: list[tuple[DeviceArray, DeviceArray]]) -> DeviceArray:
        losses, gradients = zip(*results, strict=True)
        gradient = functools.reduce(operator.iadd, gradients)
        learning_rate = float(config.learning_rates[step])
        optimiser.update_weights(backend, device_weights, gradient, learning_rate, step + 1)
        return functools.reduce(operator.add, losses)

    for step in range(first_step, len(config.learning_rates)):
        task = functools.partial(compute_gradient, backend.create_network(architecture, device_weights), step)
        results = list(map_batches(task, range(len(config.batch_samplers))))
        yield backend.run(functools.partial(apply_gradients, step, results))
    weights[:] = backend.to_host(device_weights)
    optimiser.move_state(backend.to_host)
