"""Synthetic fluorescence micrographs: bright spots, filaments and cells on a dark background."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from training.textures import IMAGE_SIZE, generate_random_field, generate_veins, sample_log_uniform


def _rasterise_points(points: np.ndarray, intensities: np.ndarray) -> np.ndarray:
    """Distribute each intensity bilinearly over the four pixels around its (y, x) point."""
    corner, image = np.floor(points).astype(int), np.zeros(IMAGE_SIZE * IMAGE_SIZE)
    for step in np.ndindex(2, 2):
        weight = np.abs(points - corner - 1 + step).prod(axis=1)
        y, x = ((corner + step) % IMAGE_SIZE).T
        image += np.bincount(y * IMAGE_SIZE + x, intensities * weight, IMAGE_SIZE * IMAGE_SIZE)
    return image.reshape(IMAGE_SIZE, IMAGE_SIZE)


def _generate_spots(rng: Generator) -> np.ndarray:
    count = int(sample_log_uniform(rng, 15, 1500))
    points = _rasterise_points(
        rng.uniform(0, IMAGE_SIZE, (count, 2)), rng.lognormal(0, rng.uniform(0.1, 0.8), count)
    )
    return ndimage.gaussian_filter(points, sample_log_uniform(rng, 0.3, 2.5), mode="wrap")


def _generate_filaments(rng: Generator) -> np.ndarray:
    count, length = int(sample_log_uniform(rng, 4, 200)), int(sample_log_uniform(rng, 30, 600))
    turns = rng.normal(0, sample_log_uniform(rng, 0.003, 0.1), (count, length)) + rng.normal(
        0, 0.004, (count, 1)
    )
    heading = turns.cumsum(axis=1) + rng.normal(rng.uniform(0, 6), rng.choice([0.2, 3]), (count, 1))
    paths = rng.uniform(0, IMAGE_SIZE, (count, 1, 2)) + 0.5 * np.dstack(
        [np.sin(heading), np.cos(heading)]
    ).cumsum(1)
    intensities = rng.lognormal(0, 0.6, (count, 1)) * np.hanning(length) ** 0.3
    lines = _rasterise_points(paths.reshape(-1, 2), intensities.ravel()) * np.exp(
        rng.uniform(0, 0.5) * generate_random_field(rng, 1, 0.2)
    )
    return ndimage.gaussian_filter(lines, sample_log_uniform(rng, 0.2, 1.5), mode="wrap")


def _generate_cells(rng: Generator) -> np.ndarray:
    radius = sample_log_uniform(rng, 3, 40)
    seeds = rng.random((IMAGE_SIZE, IMAGE_SIZE)) < (rng.uniform(0.01, 0.2) / radius**2 + 3 / IMAGE_SIZE**2)
    distance, nearest = ndimage.distance_transform_edt(~seeds, return_indices=True)
    edge = radius * (1 + rng.uniform(0, 0.2) * generate_random_field(rng, 1, 0.3 / radius)) - distance
    body = np.clip(edge + 0.5, 0, 1) * np.exp(
        rng.uniform(0, 0.4) * generate_random_field(rng, rng.uniform(0.3, 1.5))
    )
    membrane = np.exp(-(edge**2) / rng.uniform(1, 6)) * rng.choice([0, 0, 1, 4])
    return (body + membrane) * rng.lognormal(0, 0.5, (IMAGE_SIZE, IMAGE_SIZE))[tuple(nearest)]


def _generate_tissue(rng: Generator) -> np.ndarray:
    return np.exp(
        rng.uniform(0.3, 1)
        * generate_random_field(rng, rng.uniform(0.7, 1.8), sample_log_uniform(rng, 0.05, 0.5))
    )


def _generate_stain(rng: Generator) -> np.ndarray:
    image = np.zeros((IMAGE_SIZE, IMAGE_SIZE))
    for _ in range(rng.integers(1, 4)):
        structure = (
            _generate_spots,
            _generate_spots,
            _generate_filaments,
            _generate_filaments,
            _generate_cells,
            _generate_cells,
            _generate_tissue,
            generate_veins,
        )[rng.integers(8)](rng)
        if rng.random() < 0.4:
            structure = structure / (1 + np.exp(rng.uniform(2, 10) * generate_random_field(rng, 2, 0.02)))
        image += structure / structure.max() * rng.uniform(0.2, 1)
    haze = ndimage.gaussian_filter(image, rng.uniform(3, 8), mode="wrap") * rng.choice([0, 0.3, 1])
    return ndimage.gaussian_filter(image, sample_log_uniform(rng, 0.5, 2), mode="wrap") + haze


def generate_specimen(rng: Generator) -> np.ndarray:
    """Return (IMAGE_SIZE, IMAGE_SIZE, 3): three stains with crosstalk, each with a maximum near 1.

    Parameters
    ----------
    rng : numpy.random.Generator
    """
    mixing = np.eye(3) + rng.choice([0, 0.2, 1]) * rng.random((3, 3))
    scene = np.dstack([_generate_stain(rng) for _ in range(3)]) @ mixing
    return scene / scene.max(axis=(0, 1)) + rng.choice([0, 0.02, 0.2])
