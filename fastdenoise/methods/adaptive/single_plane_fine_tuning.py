"""Fine-tunes a single-plane network on a teacher's result for the image, plus noise of the measured kind."""

import dataclasses
import math

import numpy as np
from scipy import ndimage

from fastdenoise.arrays import Floats
from fastdenoise.methods.adaptive.single_plane import SinglePlaneDenoiser
from fastdenoise.methods.crops import sample_random_crops
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_log_mse_loss
from fastdenoise.network.optimisers import Muon
from fastdenoise.network.training import TrainingConfig, create_linear_schedule, train_network
from fastdenoise.runtime.threads import parallel_map

# Few large steps: the time of a small one is mostly the optimiser's.
_CROP_SIDE, _CROP_COUNT, _LEARNING_RATE = 64, 4, 1.6e-3
_MIN_WINDOW_SIDE = 46
_FULL_SCHEDULE_SIDE = 512  # a sample of fewer pixels than this squared gets fewer steps
_MIN_STEP_COUNT = 4
# A downscaled copy is sharper and cleaner than the teacher's result, so the network does not learn its blur.
_ZOOM_FACTORS = (0.7, 0.8, 0.6, 0.9)
_STEPS_PER_ZOOM = 25  # a shorter schedule would not use another copy


def fine_tune_single_plane(
    job: FitJob, denoiser: SinglePlaneDenoiser, step_count: int
) -> SinglePlaneDenoiser:
    """Return the denoiser with fine-tuned weights. The teacher is its mean with NL-Ridge.

    Parameters
    ----------
    job : FitJob
    denoiser : SinglePlaneDenoiser
    step_count : int
        The most steps; a small sample gets fewer.
    """
    if job.noise.chroma_correlation is not None:  # demosaiced or compressed noise cannot be synthesised well
        return denoiser
    windows = [window for window in job.sample if min(window.shape[:2]) >= _MIN_WINDOW_SIDE]
    side = math.sqrt(sum(window[..., 0].size for window in windows))
    if (step_count := round(step_count * min(side / _FULL_SCHEDULE_SIDE, 1))) < _MIN_STEP_COUNT:
        return denoiser

    architecture = denoiser.architecture
    teacher = dataclasses.replace(denoiser, augmentation_count=2, nl_ridge_weight=0.5)
    multiple, zoom_factors = architecture.size_multiple, _ZOOM_FACTORS[: 1 + step_count // _STEPS_PER_ZOOM]

    def create_targets(window: Floats) -> list[Floats]:
        clean = teacher.denoise_planes(window[None])[0]
        samples = np.moveaxis(clean, 2, 0)
        zoomed = (
            [ndimage.zoom(sample, factor, mode="mirror") for sample in samples] for factor in zoom_factors
        )
        return [clean, *map(np.dstack, zoomed)]

    images = [
        image[: len(image) // multiple * multiple, : image.shape[1] // multiple * multiple]
        for targets in parallel_map(create_targets, windows)
        for image in targets
    ]

    def sample_batch(rng: np.random.Generator) -> TrainingBatch:
        clean = sample_random_crops(images, _CROP_SIDE, _CROP_COUNT, rng, augment=True)
        noisy = job.stabiliser.add_noise(clean, rng)
        first = rng.integers(clean.shape[3] - architecture.input_channel_count + 1)
        samples = (..., slice(first, first + architecture.input_channel_count))
        return TrainingBatch(noisy[samples], clean[samples], compute_log_mse_loss, denoiser.conditions)

    weights = denoiser.weights.copy()
    schedule = create_linear_schedule(_LEARNING_RATE, step_count, warmup_step_count=3, hold_fraction=0.4)
    config = TrainingConfig([sample_batch] * 2, schedule, job.seed, job.backend)
    for step, _ in enumerate(
        train_network(architecture, weights, Muon(architecture, momentum=0.7), config), 1
    ):
        job.report_progress(step / step_count)
    return dataclasses.replace(denoiser, weights=weights)
