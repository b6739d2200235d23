"""ZS-HPD [1]_ (Algorithm 3): a small network trained from scratch on pairs sampled from the noisy image.

This module implements `Method`.

References
----------
.. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.protocol import Backend
from fastdenoise.kernels import gradient_downsample, pixel_bank
from fastdenoise.methods.blocks import Block, Halo
from fastdenoise.methods.config import HPD, MethodConfig
from fastdenoise.methods.crops import sample_random_crops
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.network.architecture import Architecture, create_plain_network
from fastdenoise.network.inference import apply_network
from fastdenoise.network.interfaces import DeviceArray, TrainingBatch
from fastdenoise.network.losses import compute_spectral_loss
from fastdenoise.network.optimisers import AdamW, Muon, Optimiser
from fastdenoise.network.serialisation import StoredState, decode_denoising_network, encode_network
from fastdenoise.network.training import TrainingConfig, create_linear_schedule, train_network
from fastdenoise.noise import NoiseModel, Stabiliser

PAPER_CONFIG = HPD(window=5, patch=7, k=10, candidates=1024, spread=15, spectral_radius=0.2)
_INITIAL_WEIGHT_SCALE = 0.42  # torch's default initialisation relative to He's, which scores 0.4 dB lower


class _Schedule(NamedTuple):
    step_count: int
    width: int  # channels in each hidden layer
    crop_size: int  # the side of a bank pair, in pixels; a downsampled pair has half of it
    batch_size: int  # in crops
    batch_count: int  # of each kind per step, so that threads get equal work
    learning_rate: float


_SCHEDULES = {
    "fast": _Schedule(300, 32, 32, 3, 2, 5e-3),
    "balanced": _Schedule(400, 48, 32, 6, 2, 2e-3),
    "best": _Schedule(1500, 48, 256, 1, 1, 1e-3),  # the paper's
}


@dataclass
class HPDDenoiser:
    """A `Denoiser` that applies a trained network to (planes − `centre`) / `scale`."""

    architecture: Architecture
    weights: Floats
    centre: float
    scale: float
    backend: Backend

    def __post_init__(self) -> None:
        self._network = self.backend.create_network(self.architecture, self.weights)

    def get_halo(self, has_context: bool) -> Halo:
        return Halo(2 * self.architecture.halo)

    def denoise_block(self, block: Block) -> Floats:
        planes = block.planes
        return apply_network(self._network, (planes - self.centre) / self.scale) * self.scale + self.centre

    def get_state(self) -> StoredState:
        return encode_network(self.architecture, self.weights) | {"centre": self.centre, "scale": self.scale}


class _CandidateTable:
    """(H, W, S, K) images with K candidate values per pixel, uploaded once. Steps send only indices."""

    def __init__(self, images: list[Floats], backend: Backend) -> None:
        _, _, sample_count, self.slot_count = images[0].shape
        self._backend = backend.get_training_backend()
        self._values = self._backend.to_device(np.concatenate(images, axis=None))
        self._sample_offsets = np.arange(sample_count) * self.slot_count
        starts = np.cumsum([0] + [image.size for image in images])
        # For each image, the (H, W, 1) flat indices of each pixel's first value.
        self.pixel_indices = [
            np.arange(start, start + image.size, sample_count * self.slot_count).reshape(*image.shape[:2], 1)
            for start, image in zip(starts, images, strict=False)
        ]

    def gather_values(self, pixel_indices: np.ndarray, slots: int | np.ndarray) -> DeviceArray:
        """Return the (N, h, w, S) values in `slots`, at (N, h, w, 1) crops of `self.pixel_indices`."""
        upload, indices = self._backend.to_device, pixel_indices + slots
        return self._backend.run(lambda: self._values.take(upload(indices) + upload(self._sample_offsets)))


def _create_downsampled_pairs(image: Floats, window: int) -> list[Floats]:
    """Steps 2 to 4: return the low- and the high-gradient pair, each in both orders, as (H, W, S, 2)."""
    image = np.pad(image, [(0, int(size == 1)) for size in image.shape[:2]] + [(0, 0)], "edge")
    pairs = [np.stack(pair, axis=-1) for pair in gradient_downsample(image, window)]
    return pairs + [pair[..., ::-1] for pair in pairs]


def _sample_slot_pairs(
    slot_count: int, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Step 10: return two different bank slots for each pixel."""
    first = rng.integers(slot_count, size=shape)
    return first, (first + rng.integers(1, slot_count, size=shape)) % slot_count


def _resolve_settings(config: MethodConfig, effort: str) -> dict[str, float]:
    return PAPER_CONFIG.to_dict() | {"steps": _SCHEDULES[effort].step_count} | config.to_dict()


def create_stabiliser(noise: NoiseModel) -> Stabiliser:
    """Return an affine transform: the paper trains on unstabilised values.

    Parameters
    ----------
    noise : NoiseModel
    """
    return Stabiliser(NoiseModel(read=float(noise.sigma(noise.anchor)) or noise.gain, offset=noise.anchor))


def estimate_network_pixel_count(config: MethodConfig, effort: str, pixel_count: int) -> int:
    """Count one pass to apply, and about 4 batches a step: 1.25 forwards, and twice that backwards.

    Parameters
    ----------
    config, effort, pixel_count
        As in `FitJob`.
    """
    schedule = _SCHEDULES[effort]
    batch_count = int(_resolve_settings(config, effort)["steps"]) * schedule.batch_count
    return pixel_count + 4 * batch_count * min(pixel_count, schedule.batch_size * schedule.crop_size**2)


def fit(job: FitJob) -> HPDDenoiser:
    """Train a network on the downsampled pairs and the pixel bank of `job.sample`.

    Parameters
    ----------
    job : FitJob
    """
    schedule, settings = _SCHEDULES[job.effort], _resolve_settings(job.config, job.effort)
    window, k, candidate_count, patch, step_count = (
        int(settings[key]) for key in ("window", "k", "candidates", "patch", "steps")
    )
    values = np.concatenate(job.sample, axis=None)
    centre, scale = float(values.mean()), 2 * float(values.std()) or 1.0
    images = [(image - centre) / scale for image in job.sample]
    pairs = _CandidateTable(
        [pair for image in images for pair in _create_downsampled_pairs(image, window)], job.backend
    )
    banks = _CandidateTable(
        [
            pixel_bank(image, k, candidate_count, patch, settings["spread"], seed=job.seed + index)
            for index, image in enumerate(images)
        ],
        job.backend,
    )
    loss = functools.partial(compute_spectral_loss, radius=settings["spectral_radius"])
    crop_size, batch_size = schedule.crop_size, schedule.batch_size

    def sample_local_batch(rng: np.random.Generator) -> TrainingBatch:
        # There are only two pairs: without augmentation, the network overfits their noise.
        indices = sample_random_crops(pairs.pixel_indices, crop_size // 2, batch_size, rng, augment=True)
        return TrainingBatch(pairs.gather_values(indices, 0), pairs.gather_values(indices, 1), loss)

    def sample_non_local_batch(rng: np.random.Generator) -> TrainingBatch:
        indices = sample_random_crops(banks.pixel_indices, crop_size, batch_size, rng, augment=False)
        first, second = _sample_slot_pairs(banks.slot_count, indices.shape, rng)
        return TrainingBatch(banks.gather_values(indices, first), banks.gather_values(indices, second), loss)

    architecture = create_plain_network(images[0].shape[2], schedule.width, depth=4)
    weights = architecture.create_initial_weights(np.random.default_rng(job.seed)) * _INITIAL_WEIGHT_SCALE
    follows_paper = job.effort == "best"
    optimiser: Optimiser
    if follows_paper:
        optimiser = AdamW(architecture.weight_count)
        learning_rates = schedule.learning_rate * 0.5 ** (3 * np.arange(step_count) // step_count)
    else:
        optimiser = Muon(architecture)
        learning_rates = create_linear_schedule(schedule.learning_rate, step_count, warmup_step_count=10)
    samplers = [sample_non_local_batch] * schedule.batch_count + [sample_local_batch] * schedule.batch_count
    config = TrainingConfig(
        samplers, learning_rates, job.seed, job.backend, parallel_batches=not follows_paper
    )
    for step_number, _ in enumerate(train_network(architecture, weights, optimiser, config), 1):
        job.report_progress(step_number / step_count)
    return HPDDenoiser(architecture, weights, centre, scale, job.backend)


def restore(state: StoredState, noise: NoiseModel, backend: Backend) -> HPDDenoiser:
    """Validate a stored network and its input scaling, and return the denoiser.

    Parameters
    ----------
    state, noise, backend
        As in `Method.restore`.
    """
    centre, scale = state["centre"], state["scale"]
    if not np.isfinite([centre, 1 / scale]).all():
        raise ValueError(f"centre ({centre}) and 1 / scale ({scale}) must be finite")
    architecture, weights = decode_denoising_network(state, condition_count=0)
    return HPDDenoiser(architecture, weights, float(centre), float(scale), backend)
