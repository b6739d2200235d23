"""Creates training batches from synthetic images, in noise standard deviations."""

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage, stats

from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_log_mse_loss
from fastdenoise.network.pretrained import CONDITION_COUNT, compute_noise_conditions
from training.scenes import is_specimen
from training.textures import IMAGE_SIZE, sample_log_uniform

_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_PHOTONS = np.concatenate([[0], np.geomspace(1e-3, 400, 200)])
_COUNTS = np.arange(600)
_MEAN_ROOT = stats.poisson.pmf(_COUNTS, _PHOTONS[:, None]) @ (2 * np.sqrt(_COUNTS + 3 / 8))
_CLIP_DISTANCES = np.linspace(0, 4, 33)
_CLIPPING_BIAS = stats.norm.pdf(_CLIP_DISTANCES) - _CLIP_DISTANCES * stats.norm.sf(_CLIP_DISTANCES)


def _sample_crop(rng: Generator, scene: np.ndarray, size: int, sample_count: int) -> np.ndarray:
    top, left = rng.integers(IMAGE_SIZE - size + 1, size=2)
    crop = scene[top : top + size, left : left + size][:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    crop = crop.swapaxes(0, 1) if rng.random() < 0.5 else crop
    if sample_count == 1:
        return crop[..., rng.integers(3), None]
    return crop[..., [[0, 1, 2], [2, 1, 0], rng.permutation(3)][rng.integers(3)]]


def _sample_contrast(rng: Generator, from_specimen: bool) -> float:
    """Return the scene's range in noise standard deviations: usually 4 to 32, and from 0.05 to 5,000."""
    kind = rng.choice(4, p=[0.03, 0.8, 0.13, 0.04])
    return sample_log_uniform(rng, *((0.05, 3), (4, 32), (32, 150), (150, 5000))[kind]) * (
        1.3 if from_specimen else 1
    )


def _add_defects(rng: Generator, clean: np.ndarray) -> None:
    """Add hot pixels or stripes to the clean image, so that the network learns to preserve them."""
    fault = rng.random()
    if fault < 0.03:
        rows, columns = rng.integers(len(clean), size=(2, rng.integers(1, 6)))
        clean[rows, columns] += sample_log_uniform(rng, 8, 3000) * rng.uniform(1, 2, (len(rows), 1))
    elif fault < 0.04:
        clean += rng.normal(0, rng.uniform(0.2, 2), ((len(clean), 1, 1), (len(clean), 1))[rng.integers(2)])


def sample_noise_spectrum(rng: Generator, size: int, max_width: float) -> np.ndarray:
    """Return a power spectrum with mean 1 that models scanning, interpolation, demosaicing or sharpening.

    Parameters
    ----------
    rng : numpy.random.Generator
    size : int
        The spectrum is (size, size), in FFT order.
    max_width : float
        The largest period of the low-pass cutoff, in pixels.
    """
    frequency_x = fft.fftfreq(size)
    frequency_y = frequency_x[:, None]
    if rng.random() < 0.25:
        decay = rng.uniform(-0.15, 0.6)
        power = np.ones((size, size)) / (1 + decay**2 - 2 * decay * np.cos(2 * np.pi * frequency_x))
        power = power.T if rng.random() < 0.2 else power
    else:
        radius = np.hypot(frequency_y, frequency_x * sample_log_uniform(rng, 0.8, 1.25))
        power = 1 / (1 + (radius * sample_log_uniform(rng, 2, max_width)) ** rng.uniform(2, 7))
        power = power / power.mean() + sample_log_uniform(rng, 0.003, 0.7)
        if rng.random() < 0.4:
            broad = np.exp(-((radius * rng.uniform(6, 20)) ** 2))
            power += rng.uniform(0, 0.25) * broad / broad.mean()
    return power / power.mean()


def _sample_gaussian_noise(rng: Generator, power: np.ndarray) -> np.ndarray:
    """Return Gaussian noise with the (size, size, S) power spectrum `power`."""
    spectrum = fft.rfft2(rng.standard_normal(power.shape, np.float32), axes=(0, 1))
    return fft.irfft2(spectrum * np.sqrt(power[:, : len(power) // 2 + 1], dtype=np.float32), axes=(0, 1))


def _sample_correlated_noise(
    rng: Generator, size: int, sample_count: int, sample_correlation: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return spatially correlated (size, size, S) noise, and its conditioning vector."""
    power = sample_noise_spectrum(rng, size, 7)[..., None]
    if sample_count == 3:
        chroma = (1 - sample_correlation) * (
            sample_noise_spectrum(rng, size, 18)[..., None] if sample_correlation > rng.random() else power
        )
        power = np.dstack([(1 + 2 * sample_correlation) * power, chroma, chroma])
    noise = _sample_gaussian_noise(rng, power)
    lags = np.roll(fft.ifft2(power[..., 0] / (1 + 2 * sample_correlation)).real, (2, 2), (0, 1))[:5, :5]
    conditions = compute_noise_conditions(lags, sample_correlation) * rng.normal(1, 0.05) + rng.normal(
        0, 0.015, CONDITION_COUNT
    )
    conditions[-1] *= sample_count > 1
    return noise @ _OPPONENT if sample_count == 3 else noise, conditions


def _simulate_colour_camera(rng: Generator, scene: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return (noisy, clean, conditions). The conditions omit the chroma noise: it is too broad to measure."""
    size, conditions = len(scene), np.zeros(CONDITION_COUNT)
    while conditions[:2].min() < 0.3:
        noise, conditions = _sample_correlated_noise(rng, size, 3, rng.uniform(0.68, 0.98))
    radius = np.hypot(fft.fftfreq(size)[:, None], fft.fftfreq(size))
    power = (1 + (radius * sample_log_uniform(rng, 10, 32)) ** 2) ** -2
    chroma_noise = _sample_gaussian_noise(rng, np.dstack([power / power.mean()] * 2)) @ _OPPONENT[1:]
    grey = scene.mean(axis=2, keepdims=True)
    scene = ndimage.gaussian_filter(grey, rng.uniform(0, 0.9), axes=(0, 1)) + ndimage.gaussian_filter(
        (scene - grey) * rng.uniform(0.3, 1), rng.uniform(0.5, 2), axes=(0, 1)
    )
    clean = scene * sample_log_uniform(rng, 10, 150)
    return (
        clean + noise * sample_log_uniform(rng, 0.9, 1.25) + chroma_noise * rng.uniform(0.2, 1.1),
        clean,
        conditions,
    )


def _simulate_photon_counts(rng: Generator, scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (noisy, clean) after the Anscombe transform, which leaves low counts skewed."""
    photons = np.clip(
        scene * sample_log_uniform(rng, 1, 80) + sample_log_uniform(rng, 0.01, 1), 0, _PHOTONS[-1]
    )
    if rng.random() < 0.6:
        counts = rng.poisson(photons)
    else:  # an electron multiplier has a random gain for each photon
        shape = sample_log_uniform(rng, 1, 6)
        counts = rng.standard_gamma(shape * rng.poisson(photons * (1 + 1 / shape))) / (shape + 1)
    return 2 * np.sqrt(counts + 3 / 8), np.interp(photons, _PHOTONS, _MEAN_ROOT)


def _simulate_clipping(rng: Generator, scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scene with Gaussian noise, clipped at both ends of the range, and its expectation."""
    upper_limit = sample_log_uniform(rng, 4, 30)
    levels = np.clip(scene * rng.uniform(1, 1.4) - rng.uniform(0, 0.25), 0, 1) * upper_limit
    means = (
        levels
        + np.interp(levels, _CLIP_DISTANCES, _CLIPPING_BIAS)
        - np.interp(upper_limit - levels, _CLIP_DISTANCES, _CLIPPING_BIAS)
    )
    return np.clip(levels + rng.standard_normal(scene.shape, np.float32), 0, upper_limit), means


def _sample_example(
    rng: Generator, scenes: np.ndarray, size: int, sample_count: int
) -> tuple[np.ndarray, ...]:
    """Return a noisy crop, the clean crop and the conditioning vector."""
    index = rng.integers(len(scenes))
    from_specimen = is_specimen(index)
    scene, conditions = _sample_crop(rng, scenes[index], size, sample_count), np.zeros(CONDITION_COUNT)
    if sample_count == 3 and rng.random() < 0.14:
        return _simulate_colour_camera(rng, scene)
    kind = rng.random()
    if kind < (0.35 if from_specimen else 0.1):
        return *_simulate_photon_counts(rng, scene), conditions
    if kind < 0.28:
        return *_simulate_clipping(rng, scene), conditions
    if kind < (0.75 if from_specimen else 0.84):
        noise = rng.standard_normal(scene.shape, np.float32)
    else:  # real images are rarely sharper than their correlated noise
        sample_correlation = (
            rng.choice([0, rng.uniform(0, 0.95), rng.uniform(0.3, 0.7)]) if sample_count == 3 else 0.0
        )
        noise, conditions = _sample_correlated_noise(rng, size, sample_count, sample_correlation)
        scene = ndimage.gaussian_filter(
            scene, rng.uniform(0, 1.3) * max(conditions[:2].min(), 0), axes=(0, 1)
        )
    if from_specimen and rng.random() < 0.5:
        scene = np.sqrt(scene + 0.02)
    clean = scene * (_sample_contrast(rng, from_specimen) * (-1 if rng.random() < 0.15 else 1))
    _add_defects(rng, clean)
    return clean + noise * rng.normal(1, 0.02), clean, conditions


def sample_batch(scenes: np.ndarray, sample_count: int, rng: Generator) -> TrainingBatch:
    """Return ten 64² crops or, with probability 0.2, three 128² crops, which exceed the receptive field.

    Parameters
    ----------
    scenes : ndarray, (count, IMAGE_SIZE, IMAGE_SIZE, 3)
    sample_count : 1 or 3
        Colour samples per pixel.
    rng : numpy.random.Generator
    """
    size, count = (128, 3) if rng.random() < 0.2 else (64, 10)
    examples = [_sample_example(rng, scenes, size, sample_count) for _ in range(count)]
    noisy, clean, conditions = (np.array(part, np.float32) for part in zip(*examples, strict=True))
    return TrainingBatch(noisy, clean, compute_log_mse_loss, conditions)
