"""Pretrain a network, resuming from its checkpoint if there is one, and save its weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from tqdm import tqdm

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.network.architecture import Architecture, create_unet
from fastdenoise.network.optimisers import Muon
from fastdenoise.network.pretrained import (
    CONDITION_COUNT,
    WEIGHTS_DIRECTORY,
    load_pretrained_network,
    save_pretrained_network,
)
from fastdenoise.network.training import TrainingConfig, create_linear_schedule, train_network
from fastdenoise.runtime.threads import limit_threads
from training.examples import sample_batch
from training.scenes import load_scenes

SEED = 0
CHECKPOINT_INTERVAL = 1000


class PretrainingRecipe(NamedTuple):
    sample_count: int
    levels: list[tuple[int, int, int]]
    step_count: int
    learning_rate: float
    parent: str | None = None  # the network whose hidden layers it starts from


RECIPES = {
    "fast": PretrainingRecipe(1, [(32, 2, 2), (48, 5, 0)], 50_000, 1.5e-3),
    "grey": PretrainingRecipe(1, [(48, 3, 3), (64, 7, 0)], 70_000, 1.2e-3),
    "colour": PretrainingRecipe(3, [(48, 3, 3), (64, 7, 0)], 60_000, 1e-3, parent="grey"),
}


def create_starting_weights(architecture: Architecture, parent: str | None) -> np.ndarray:
    """Return the flat weights from which training starts.

    Parameters
    ----------
    architecture : Architecture
    parent : str or None
        The name of a grey pretrained network with the same hidden layers, or None for random weights.
    """
    weights = architecture.create_initial_weights(np.random.default_rng(SEED))
    layers = architecture.split_weights(weights)
    layers[0][0][:] /= 4  # keeps high-contrast edges below the activation limit
    if parent:
        grey, grey_weights = load_pretrained_network(parent)
        for index, ((kernel, biases), (grey_kernel, grey_biases)) in enumerate(
            zip(layers, grey.split_weights(grey_weights), strict=True)
        ):
            if kernel.shape == grey_kernel.shape:
                kernel[:], biases[:] = grey_kernel, grey_biases
            else:  # initially, the network denoises the mean of the colours
                kernel[:] = 0.3 * kernel + grey_kernel / np.sqrt(3)
                biases[:] = grey_biases / (np.sqrt(3) if index else 1)
    return weights


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(RECIPES)))
@click.option("--steps", type=int, help="Overrides the recipe's step count.")
@click.option(
    "--scenes", default=3000, show_default=True, help="The number of synthetic images; 0.8 MB each."
)
@click.option("--work", type=Path, default=Path(__file__).parent / "work", help="The cache directory.")
@click.option("--out", type=Path, default=WEIGHTS_DIRECTORY, help="The directory for the trained network.")
@click.option("--threads", default=1, show_default=True)
def main(name: str, steps: int | None, scenes: int, work: Path, out: Path, threads: int) -> None:
    recipe = RECIPES[name]
    steps = steps or recipe.step_count
    work.mkdir(parents=True, exist_ok=True)
    sampler = functools.partial(sample_batch, load_scenes(work, scenes, SEED), recipe.sample_count)
    config = TrainingConfig(
        [sampler],
        create_linear_schedule(recipe.learning_rate, steps, warmup_step_count=100, hold_fraction=0.1),
        SEED,
        NumpyBackend(),
    )
    architecture = create_unet(recipe.sample_count, recipe.levels, CONDITION_COUNT)
    weights, optimiser, completed_steps = (
        create_starting_weights(architecture, recipe.parent),
        Muon(architecture, weight_decay=0.05, momentum=0.95),
        0,
    )
    checkpoint = work / f"{name}.npz"
    if checkpoint.exists():
        with np.load(checkpoint) as stored:
            weights[:], optimiser.state[:], completed_steps = (
                stored["weights"],
                stored["state"],
                int(stored["done"]),
            )
    with limit_threads(threads):
        for _ in tqdm(
            train_network(architecture, weights, optimiser, config, completed_steps),
            name,
            steps,
            initial=completed_steps,
            mininterval=10,
        ):
            completed_steps += 1
            if completed_steps % CHECKPOINT_INTERVAL == 0 or completed_steps == steps:
                np.savez(
                    work / f"{name}.part.npz", weights=weights, state=optimiser.state, done=completed_steps
                )
                (work / f"{name}.part.npz").replace(checkpoint)
    save_pretrained_network(out / f"{name}.npz", architecture, weights)


if __name__ == "__main__":
    main()
