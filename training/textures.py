"""Tileable grey textures with zero mean and unit variance, for filling shapes."""

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

IMAGE_SIZE = 256


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a random value whose logarithm is uniformly distributed.

    Parameters
    ----------
    rng : numpy.random.Generator
    low, high : float
        Positive bounds.
    """
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _standardise_field(field: np.ndarray) -> np.ndarray:
    return ((field - field.mean()) / (field.std() + 1e-9)).astype(np.float32)


def generate_random_field(
    rng: Generator, exponent: float, cutoff: float = 1.0, stretch: float = 1.0
) -> np.ndarray:
    """Return a standardised (IMAGE_SIZE, IMAGE_SIZE) Gaussian random field.

    Parameters
    ----------
    rng : numpy.random.Generator
    exponent : float
        The amplitude spectrum is proportional to 1 / f^exponent.
    cutoff : float
        The width of a Gaussian low-pass filter, in cycles per pixel.
    stretch : float
        The elongation along x.
    """
    frequency = np.hypot(fft.fftfreq(IMAGE_SIZE)[:, None], fft.rfftfreq(IMAGE_SIZE) * stretch)
    amplitude = (frequency + 2 / IMAGE_SIZE) ** -exponent * np.exp(-((frequency / cutoff) ** 2))
    return _standardise_field(
        fft.irfft2(fft.rfft2(rng.standard_normal((IMAGE_SIZE, IMAGE_SIZE))) * amplitude)
    )


def _generate_clouds(rng: Generator) -> np.ndarray:
    stretch = sample_log_uniform(rng, 1, 12) if rng.random() < 0.4 else 1
    return generate_random_field(rng, rng.uniform(0.3, 1.7), sample_log_uniform(rng, 0.1, 0.6), stretch)


def _generate_patches(rng: Generator) -> np.ndarray:
    return np.tanh(rng.uniform(1, 6) * (_generate_clouds(rng) + rng.normal(0, 0.8))) + 0.3 * _generate_clouds(
        rng
    )


def generate_veins(rng: Generator) -> np.ndarray:
    """Return (IMAGE_SIZE, IMAGE_SIZE) ridges along the zero crossings of a random field, from 0 to 1.

    Parameters
    ----------
    rng : numpy.random.Generator
    """
    field = generate_random_field(
        rng, rng.uniform(0.5, 2), sample_log_uniform(rng, 0.02, 0.12), sample_log_uniform(rng, 1, 3)
    )
    return np.exp(-np.abs(field) * rng.uniform(2, 8))


def _generate_relief(rng: Generator) -> np.ndarray:
    height = np.abs(generate_random_field(rng, rng.uniform(1, 2), sample_log_uniform(rng, 0.05, 0.3)))
    return np.roll(height, 1, 0) - height


def _generate_ripples(rng: Generator) -> np.ndarray:
    centre, width = sample_log_uniform(rng, 0.04, 0.2), sample_log_uniform(rng, 0.005, 0.04)
    distance = np.hypot(fft.fftfreq(IMAGE_SIZE)[:, None], fft.rfftfreq(IMAGE_SIZE) - centre)
    spectrum = fft.rfft2(rng.standard_normal((IMAGE_SIZE, IMAGE_SIZE))) * np.exp(-((distance / width) ** 2))
    return np.tanh(_standardise_field(fft.irfft2(spectrum)) * rng.uniform(0.3, 2))


def _generate_stripes(rng: Generator) -> np.ndarray:
    phase = np.arange(IMAGE_SIZE) * 2 * np.pi * round(sample_log_uniform(rng, 14, 56)) / IMAGE_SIZE
    wave = np.tanh(sample_log_uniform(rng, 0.3, 6) * (np.sin(phase) + rng.uniform(-0.8, 0.8)))
    return np.tile(_standardise_field(wave), (IMAGE_SIZE, 1)) + rng.uniform(0, 0.3) * _generate_clouds(rng)


def _generate_weave(rng: Generator) -> np.ndarray:
    combine = (np.add, np.multiply, np.maximum)[rng.integers(3)]
    return combine(_generate_stripes(rng), _generate_stripes(rng).T)


def _generate_motif(rng: Generator) -> np.ndarray:
    height, width = rng.choice([8, 16, 32], 2)
    cell = _standardise_field(
        ndimage.gaussian_filter(rng.standard_normal((height, width)), rng.uniform(1, 3), mode="wrap")
    )
    tiled = np.tile(np.tanh(cell * rng.uniform(0.5, 4)), (IMAGE_SIZE // height, IMAGE_SIZE // width))
    return tiled + rng.uniform(0, 0.4) * _generate_clouds(rng)


def _generate_bricks(rng: Generator) -> np.ndarray:
    height, width = rng.choice([8, 16, 32]), rng.choice([16, 32, 64])
    wall = np.kron(rng.standard_normal((IMAGE_SIZE // height, IMAGE_SIZE // width)), np.ones((height, width)))
    wall *= rng.uniform(0.1, 1)
    wall[::height] = wall[1::height] = wall[:, ::width] = wall[:, 1::width] = rng.normal(0, 2)
    odd = np.arange(IMAGE_SIZE) // height % 2 == 1
    wall[odd] = np.roll(wall[odd], rng.integers(2) * width // 2, 1)
    return ndimage.gaussian_filter(wall, 0.6, mode="wrap") + 0.2 * _generate_clouds(rng)


def _generate_speckles(rng: Generator) -> np.ndarray:
    points = (rng.random((IMAGE_SIZE, IMAGE_SIZE)) < sample_log_uniform(rng, 0.001, 0.03)) * rng.exponential(
        1, (IMAGE_SIZE, IMAGE_SIZE)
    )
    return ndimage.gaussian_filter(points, rng.uniform(0.8, 3, 2), mode="wrap")


_GENERATORS = [
    *[_generate_clouds] * 6,
    *[_generate_patches] * 2,
    generate_veins,
    _generate_relief,
    _generate_ripples,
    *[_generate_stripes] * 3,
    _generate_weave,
    _generate_motif,
    _generate_bricks,
    _generate_speckles,
]


def generate_textures(rng: Generator, count: int) -> np.ndarray:
    """Return (count, IMAGE_SIZE, IMAGE_SIZE) standardised textures, cycling through the generators.

    Parameters
    ----------
    rng : numpy.random.Generator
    count : int
    """
    return np.stack(
        [_standardise_field(_GENERATORS[index % len(_GENERATORS)](rng)) for index in range(count)]
    )
