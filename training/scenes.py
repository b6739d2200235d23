"""The data set of synthetic images. It contains no photograph or micrograph."""

from pathlib import Path

import numpy as np
from tqdm import trange

from training.leaves import generate_dead_leaves
from training.specimens import generate_specimen
from training.textures import IMAGE_SIZE, generate_random_field, generate_textures

SPECIMEN_INTERVAL = 5


def is_specimen(index: int) -> bool:
    """Return True if a scene is a synthetic micrograph, and False if it is a dead leaves image.

    Parameters
    ----------
    index : int
        The scene's index in `load_scenes`.
    """
    return index % SPECIMEN_INTERVAL == 0


def load_scenes(directory: Path, count: int, seed: int) -> np.ndarray:
    """Return (count, IMAGE_SIZE, IMAGE_SIZE, 3) memory-mapped scenes, generating them on the first call.

    Parameters
    ----------
    directory : Path
        Where the scenes are cached.
    count, seed : int
    """
    path = directory / f"scenes-{count}-{seed}.npy"
    if not path.exists():
        rng = np.random.default_rng(seed)
        textures = generate_textures(rng, min(count, 900))
        warp_fields = np.stack(
            [generate_random_field(rng, 2 - index / 16, 0.02 + index / 100) for index in range(16)]
        )
        scenes = np.empty((count, IMAGE_SIZE, IMAGE_SIZE, 3), np.float32)
        for index in trange(count, desc="generating", disable=None):
            scenes[index] = (
                generate_specimen(rng)
                if is_specimen(index)
                else generate_dead_leaves(rng, textures, warp_fields)
            )
        np.save(path.with_suffix(".part.npy"), scenes)
        path.with_suffix(".part.npy").replace(path)
    return np.asarray(np.load(path, mmap_mode="r"))
