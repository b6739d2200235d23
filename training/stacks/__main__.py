"""Train both multi-plane networks on one stream of synthetic clips, and write them into the package.

It needs a CUDA GPU. The default schedule takes about six minutes on an H200.
"""

import functools
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from fastdenoise.arrays import Floats
from fastdenoise.backends.torch.backend import TorchBackend
from fastdenoise.backends.torch.network import convert_parameters, run_layers
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.optimisers import Muon
from fastdenoise.network.pretrained import WEIGHTS_DIRECTORY, load_pretrained_network, save_pretrained_network
from fastdenoise.network.training import create_linear_schedule
from fastdenoise.runtime.threads import limit_threads
from training.stacks.batches import BatchSampler, StackBatch
from training.stacks.images import generate_images
from training.stacks.initialisation import extend_network
from training.stacks.loss import compute_loss
from training.stacks.pool import ClipPool

SEED, PEAK_LEARNING_RATE = 0, 1e-3
PARENTS = {"stack": "grey", "stack_fast": "fast"}  # the single-plane network that each one starts from
_POOL_CLIP_COUNT, _STEPS_PER_CLIP, _STEPS_PER_CHECKPOINT = 2048, 4, 2000
_IMAGE_TASK_COUNT, _SCENES_PER_TASK = 11, 104
_EXPECTATION_SAMPLE_COUNT = 200_000


def _evaluate_loss(architecture: Architecture, parameters: Sequence[Tensor], batch: StackBatch) -> Tensor:
    cast = [parameter.bfloat16() for parameter in parameters]
    layers = convert_parameters(architecture, list(zip(cast[::2], cast[1::2], strict=True)))
    return compute_loss(run_layers(architecture, layers, batch.features, batch.conditions.bfloat16()), batch)


class Learner:
    """One network's weights and optimiser, on the GPU."""

    def __init__(self, architecture: Architecture, weights: Floats) -> None:
        self.architecture, self.weights = architecture, torch.tensor(weights)
        self.optimiser = Muon(architecture, weight_decay=0.05, momentum=0.95)
        self.optimiser.move_state(torch.tensor)
        self.loss_sum = torch.zeros(())
        self._evaluate_loss = torch.compile(functools.partial(_evaluate_loss, architecture), dynamic=False)

    def run_step(self, batch: StackBatch, learning_rate: Tensor, step_number: Tensor) -> None:
        views = self.architecture.split_weights(self.weights)
        parameters = [view.detach().requires_grad_() for pair in views for view in pair]
        loss = self._evaluate_loss(parameters, batch)
        gradient = torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, parameters)])
        gradient.nan_to_num_(0, 0, 0)
        self.optimiser.update_weights(
            TorchBackend("cuda"), self.weights, gradient, learning_rate, step_number
        )
        self.loss_sum += loss.detach()


def capture_graph(
    tasks: Sequence[Callable[[], object]], finish: Callable[[], object]
) -> torch.cuda.CUDAGraph:
    """Return a graph that runs `tasks` on concurrent streams and then `finish`. Capturing runs them twice.

    Parameters
    ----------
    tasks : sequence of callable
        Independent of each other.
    finish : callable
        Runs on the parent stream after all of them.
    """
    streams, graph = [torch.cuda.Stream() for _ in tasks], torch.cuda.CUDAGraph()

    def run_tasks() -> None:
        parent = torch.cuda.current_stream()
        for stream, task in zip(streams, tasks, strict=True):
            stream.wait_stream(parent)
            with torch.cuda.stream(stream):
                task()
        for stream in streams:
            parent.wait_stream(stream)
        finish()

    for _ in range(2):
        run_tasks()
        torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        run_tasks()
    return graph


@click.command(help=__doc__)
@click.option("--steps", "step_count", default=27_500, show_default=True)
@click.option("--out", "output_directory", type=Path, default=WEIGHTS_DIRECTORY, help="For the networks.")
def main(step_count: int, output_directory: Path) -> None:
    executor = ProcessPoolExecutor(_IMAGE_TASK_COUNT, multiprocessing.get_context("spawn"))
    image_batches = executor.map(
        generate_images, range(_IMAGE_TASK_COUNT), [_SCENES_PER_TASK] * _IMAGE_TASK_COUNT
    )
    rng = np.random.default_rng(SEED)
    torch.manual_seed(SEED)
    torch.backends.cudnn.benchmark = True
    torch.set_default_device("cuda")
    pool, sampler = ClipPool(rng, _POOL_CLIP_COUNT), BatchSampler(rng, _EXPECTATION_SAMPLE_COUNT)
    learners = {
        name: Learner(*extend_network(*load_pretrained_network(parent))) for name, parent in PARENTS.items()
    }

    def sample_batch() -> StackBatch:
        batch = sampler.sample_batch(pool.frames, pool.events, pool.is_time_lapse)
        return batch._replace(features=batch.features.bfloat16())

    def advance_batch() -> None:
        for current, following in zip(batch, next_batches.pop(), strict=True):
            current.copy_(following)
        step_number.add_(1)

    batch, next_batches, learning_rate, step_number = sample_batch(), [], torch.zeros(()), torch.ones(())
    tasks = [
        functools.partial(each.run_step, batch, learning_rate, step_number) for each in learners.values()
    ]
    with limit_threads(1):
        graph = capture_graph([*tasks, lambda: next_batches.append(sample_batch())], advance_batch)
    with executor:
        images = torch.tensor(np.concatenate(list(image_batches)))
    for _ in range(_POOL_CLIP_COUNT):
        pool.store_clip(pool.generate_clip(images))

    schedule, clip_stream = (
        create_linear_schedule(PEAK_LEARNING_RATE, step_count, 200, 0.15),
        torch.cuda.Stream(priority=-1),
    )
    for step in (
        progress := trange(0, step_count, _STEPS_PER_CLIP, unit_scale=_STEPS_PER_CLIP, mininterval=30)
    ):
        torch.cuda.synchronize()
        learning_rate.fill_(schedule[step])
        for _ in range(_STEPS_PER_CLIP):
            graph.replay()
        with torch.cuda.stream(clip_stream):
            clip = pool.generate_clip(images)
        torch.cuda.synchronize()
        pool.store_clip(clip)
        if (step + _STEPS_PER_CLIP) % _STEPS_PER_CHECKPOINT == 0 or step + _STEPS_PER_CLIP >= step_count:
            for name, learner in learners.items():
                progress.write(f"step {step}, {name}: loss {learner.loss_sum / _STEPS_PER_CHECKPOINT:.4f}")
                learner.loss_sum.zero_()
                save_pretrained_network(
                    output_directory / f"{name}.npz", learner.architecture, learner.weights.cpu().numpy()
                )


if __name__ == "__main__":
    main()
