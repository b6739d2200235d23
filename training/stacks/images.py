"""The synthetic 2-D images that clips are made from."""

import numpy as np

from training.leaves import generate_dead_leaves
from training.specimens import generate_specimen
from training.textures import IMAGE_SIZE, generate_random_field, generate_textures


def generate_images(seed: int, count: int) -> np.ndarray:
    """Return (3 × count, SIZE, SIZE) float16 planes: half dead leaves, half fluorescent specimens.

    Parameters
    ----------
    seed : int
    count : int
        The number of colour images. Each gives three planes.
    """
    rng = np.random.default_rng(seed)
    textures = generate_textures(rng, count)
    bends = np.stack([generate_random_field(rng, 2 - index / 16, 0.02 + index / 100) for index in range(16)])
    scenes = [
        generate_specimen(rng) if index % 2 else generate_dead_leaves(rng, textures, bends)
        for index in range(count)
    ]
    return np.stack(scenes).transpose(0, 3, 1, 2).reshape(-1, IMAGE_SIZE, IMAGE_SIZE).astype(np.float16)
