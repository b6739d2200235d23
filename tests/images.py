"""Synthetic images and error measures for the tests."""

import numpy as np
from scipy import ndimage


def create_scene(height=128, width=128, seed=0):
    """Return overlapping soft discs on a gradient, with values from about 30 to 220."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    image = 40 + 30 * x / width
    for _ in range(max(3, height * width // 500)):
        is_inside = np.hypot(y - rng.uniform(0, height), x - rng.uniform(0, width)) < rng.uniform(2, 14)
        image = np.where(is_inside, rng.uniform(30, 220), image)
    return ndimage.gaussian_filter(image, 0.8)


def create_colour_scene(height=96, width=96):
    first, second = (create_scene(height, width, seed)[..., None] for seed in (0, 1))
    return first * (0.8, 0.7, 0.5) + second * (0, 0.1, 0.3)


def create_texture(shape, sigmas, contrast, seed=0):
    """Return Gaussian-filtered noise with standard deviation `contrast`."""
    field = ndimage.gaussian_filter(np.random.default_rng([seed, 1]).standard_normal(shape), sigmas)
    return contrast * field / field.std()


def add_noise(clean, sigma=20, seed=0):
    return (clean + sigma * np.random.default_rng(seed).standard_normal(np.shape(clean))).astype(np.float32)


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))


def compute_gain_db(baseline_error, error):
    """Return by how many decibels `error` is smaller than `baseline_error`."""
    return 20 * np.log10(compute_rms(baseline_error) / compute_rms(error))
