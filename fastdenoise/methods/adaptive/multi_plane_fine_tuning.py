"""Fine-tunes a multi-plane network on the noisy data itself, by recorrupted-to-recorrupted training.

With n fresh Gaussian noise, y + αn and y − n/α have independent noise, so predicting the second from the
first has the gradient of the true error [1]_. That holds only if the noise in y is Gaussian with the assumed
variance: a network learns to keep whatever else there is. So the sample's noise is first made Gaussian, and
nothing is tuned where the remaining error is as small as a mistake in the variance would leave.

References
----------
.. [1] T. Pang, H. Zheng, Y. Quan and H. Ji, "Recorrupted-to-Recorrupted: Unsupervised Deep Learning for
   Image Denoising", CVPR 2021.
"""

import dataclasses
import logging
import math
from statistics import NormalDist

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.methods.adaptive.multi_plane import MultiPlaneDenoiser
from fastdenoise.methods.blocks import Block, PlaneContext
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.network.interfaces import DeviceArray, TrainingBatch
from fastdenoise.network.multiplane import FEATURE_COUNT, LONG_CONTEXT, compute_blend_factors
from fastdenoise.network.optimisers import AdamW
from fastdenoise.network.training import TrainingConfig, create_linear_schedule, train_network
from fastdenoise.noise import Stabiliser
from fastdenoise.runtime.threads import parallel_map, split_range

_log = logging.getLogger(__name__)

_ALPHA = 0.5  # smaller makes the target noisier; larger moves the input from the real noise level
_LEARNING_RATE = 1e-4
_CROP_SIDE, _MIN_CROP_SIDE = 48, 24
_CROP_PIXEL_COUNT = 6 * _CROP_SIDE**2  # over the planes of one crop; a step has two crops
_HELD_OUT_PERIOD, _HELD_OUT_CROP_COUNT = 5, 8  # every fifth plane is never a training target
_MIN_PIXELS_PER_STEP, _MIN_STEP_COUNT = 1500, 20  # more steps on a small sample would learn its noise
# In noise variances. A 3% error in the noise variance adds about 0.001, which would outweigh the gain.
_MIN_SQUARED_ERROR = 0.012
_LEVEL_BIN_COUNT, _MAX_QUANTILE_SAMPLE_COUNT = 12, 1 << 19
_NORMAL_SCORES = np.linspace(-3.5, 3.5, 15)


def _denoise_clip(denoiser: MultiPlaneDenoiser, clip: PlaneContext, planes: Floats) -> Floats:
    def denoise_batch(batch: slice) -> Floats:
        return denoiser.denoise_block(Block(planes[batch], context=clip.select_planes(batch)))

    batch_length = max(1, denoiser.backend.batch_pixel_count // (planes.shape[1] * planes.shape[2]))
    return np.concatenate(parallel_map(denoise_batch, split_range(len(planes), batch_length)))


def make_noise_gaussian(
    noisy: Floats, estimate: Floats, stabiliser: Stabiliser, rng: np.random.Generator
) -> Floats:
    """Return `noisy` with its deviations from `estimate` mapped to a Gaussian at each brightness.

    Where stabilising leaves less than unit variance, as under two photons, fresh noise makes up the rest.

    Parameters
    ----------
    noisy, estimate : ndarray, (P, S)
        Finite pixels in noise standard deviations, before and after denoising.
    stabiliser : Stabiliser
    rng : numpy.random.Generator
    """
    model_noise = (stabiliser.add_noise(estimate[None, None], rng)[0, 0] - estimate).ravel()
    levels, residuals = estimate.ravel(), (noisy - estimate).ravel()
    step = 1 + len(levels) // _MAX_QUANTILE_SAMPLE_COUNT
    edges = np.quantile(levels[::step], np.arange(1, _LEVEL_BIN_COUNT) / _LEVEL_BIN_COUNT)
    bin_indices = np.searchsorted(edges, levels).astype(np.uint8)
    probabilities = [NormalDist().cdf(score) for score in _NORMAL_SCORES]
    for bin_index in range(_LEVEL_BIN_COUNT):
        if len(members := np.flatnonzero(bin_indices == bin_index)) > len(_NORMAL_SCORES):
            missing_sigma = math.sqrt(max(0, 1 - model_noise[members].var()))
            values = residuals[members] + missing_sigma * rng.standard_normal(len(members), np.float32)
            scores = np.interp(values, np.quantile(values[::step], probabilities), _NORMAL_SCORES)
            residuals[members] = (scores - scores.mean()) * values.std() / (
                scores.std() + 1e-9
            ) + values.mean()
    return estimate + residuals.reshape(estimate.shape)


def _prepare_clips(
    clips: list[PlaneContext], denoiser: MultiPlaneDenoiser, stabiliser: Stabiliser, rng: np.random.Generator
) -> None:
    """Make the noise of each clip's own planes Gaussian, in place."""
    single_pass = dataclasses.replace(denoiser, augmentation_count=1)
    noisy = np.stack([clip.pool[clip.centre_indices] for clip in clips])
    is_valid = np.isfinite(noisy).all(axis=-1)
    filled = np.nan_to_num(noisy)
    estimates = np.stack([_denoise_clip(single_pass, *pair) for pair in zip(clips, filled, strict=True)])
    if is_valid.any():
        noisy[is_valid] = make_noise_gaussian(noisy[is_valid], estimates[is_valid], stabiliser, rng)
    for clip, planes in zip(clips, noisy, strict=True):
        clip.pool[clip.centre_indices] = planes


def _compute_loss(output: DeviceArray, targets: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """Return the mean squared error of the blended output, and its gradient.

    `targets` is (N, h, w, 4, FEATURE_COUNT + 1): each pixel's blend factors, then its expected change.
    """
    factors = targets[..., :-1]
    errors = (output.reshape(factors.shape) * factors).sum(axis=-1) - targets[..., -1]
    gradient = factors * (errors * (2 / math.prod(errors.shape)))[..., None]
    return (errors * errors).mean(), gradient.reshape(output.shape)


@dataclasses.dataclass(frozen=True)
class _CropSampler:
    """Samples recorrupted crops of clips, with the training or the held-out planes as targets."""

    denoiser: MultiPlaneDenoiser
    clips: list[PlaneContext]
    is_held_out: bool

    def _sample_crop(self, rng: np.random.Generator) -> tuple[PlaneContext, Floats]:
        """Return a context whose pool is cropped to the planes that it uses, and noise of that shape."""
        clip = self.clips[rng.integers(len(self.clips))]
        length, (height, width) = len(clip.centre_indices), clip.pool.shape[1:3]
        row_count, column_count = (min(_CROP_SIDE, size // 4 * 4) for size in (height, width))
        is_held_out = np.arange(length) % _HELD_OUT_PERIOD == min(_HELD_OUT_PERIOD // 2, length - 1)
        candidates = np.flatnonzero(is_held_out == self.is_held_out)
        target_count = min(_CROP_PIXEL_COUNT // (row_count * column_count), len(candidates))
        first = rng.integers(len(candidates))
        context = clip.select_planes(candidates.take(first + np.arange(target_count), mode="wrap"))
        slots = np.union1d(context.centre_indices, context.indices[context.weights > 0])
        top, left = rng.integers(height - row_count + 1), rng.integers(width - column_count + 1)
        pool = clip.pool[slots, top : top + row_count, left : left + column_count]
        directions = rng.choice([-1, 1], 2)
        pool, context = (
            pool[:, :: directions[0], :: directions[1]],
            context._replace(shifts=context.shifts * directions),
        )
        noise = rng.standard_normal(pool.shape, np.float32)
        noise += np.float32(self.denoiser.stack_noise.row_sigma) * rng.standard_normal(
            (*pool.shape[:2], 1, 1), np.float32
        )
        is_long_mean = np.isin(slots, context.indices[:, LONG_CONTEXT][context.weights[:, LONG_CONTEXT] > 0])
        noise[is_long_mean] = 0
        indices, centre_indices = (
            np.searchsorted(slots, each) for each in (context.indices, context.centre_indices)
        )
        return context._replace(pool=pool, indices=indices, centre_indices=centre_indices), noise

    def _create_batch(self, crop: PlaneContext, noise: Floats) -> TrainingBatch:
        scale = np.float32(1 / math.hypot(1, _ALPHA))  # restores unit variance
        context = crop._replace(pool=np.ascontiguousarray((crop.pool + np.float32(_ALPHA) * noise) * scale))
        planes = context.pool[crop.centre_indices]
        is_valid = np.isfinite(planes).all(axis=(1, 2, 3))
        basis = self.denoiser.compute_basis(planes.shape[3])
        features = self.denoiser.compute_features(Block(np.nan_to_num(planes), context=context), basis)
        changes = noise[crop.centre_indices] * (-(_ALPHA + 1 / _ALPHA) * scale) @ basis.T
        count, height, width, _ = features.shape
        cells = np.moveaxis(changes, 3, 1).reshape(count, height, 2, width, 2).swapaxes(2, 3)
        factors = compute_blend_factors(features.reshape(count, height, width, 4, FEATURE_COUNT))
        targets = np.concatenate([factors, cells.reshape(count, height, width, 4, 1)], axis=-1)
        targets[~is_valid.repeat(len(basis))] = 0  # a plane with invalid pixels has no loss
        conditions = self.denoiser.compute_conditions(context, len(basis), event_weight=0)
        return TrainingBatch(features, targets, _compute_loss, conditions)

    def sample_batch(self, rng: np.random.Generator) -> TrainingBatch:
        return self._create_batch(*self._sample_crop(rng))

    def sample_antithetic_batches(self, rng: np.random.Generator) -> list[TrainingBatch]:
        """Return one crop with n and with −n, so that most of n cancels in the sum of their losses."""
        crop, noise = self._sample_crop(rng)
        return [self._create_batch(crop, noise), self._create_batch(crop, -noise)]


def _compute_changes(denoiser: MultiPlaneDenoiser, batches: list[TrainingBatch]) -> Floats:
    """Return the blended output for each batch, (batch count, pixel count)."""

    def compute_batch(batch: TrainingBatch) -> Floats:
        factors = batch.targets[..., :-1]
        output = denoiser.network.forward(batch.inputs, batch.conditions)
        return np.asarray(np.vecdot(output.reshape(factors.shape), factors)).ravel()

    return np.stack(parallel_map(compute_batch, batches))


def fine_tune_multi_plane(job: FitJob, denoiser: MultiPlaneDenoiser, step_count: int) -> MultiPlaneDenoiser:
    """Return the denoiser with fine-tuned weights if they predict held-out planes better, else unchanged.

    Parameters
    ----------
    job : FitJob
        With a `stack`.
    denoiser : MultiPlaneDenoiser
    step_count : int
        The most steps; a small sample gets fewer.
    """
    assert job.stack is not None
    # A correlation is never measured closely enough for the two noises to cancel.
    if not job.noise.is_white or any(denoiser.stack_noise.plane_correlations):
        return denoiser
    clips = job.stack.clips
    height, width = clips[0].pool.shape[1:3]
    step_count = min(
        step_count, len(clips) * len(clips[0].centre_indices) * height * width // _MIN_PIXELS_PER_STEP
    )
    if step_count < _MIN_STEP_COUNT or min(height, width) < _MIN_CROP_SIDE:
        return denoiser
    rng = np.random.default_rng(job.seed)
    _prepare_clips(clips, denoiser, job.stabiliser, rng)
    sampler = _CropSampler(denoiser, clips, is_held_out=True)
    held_out = [
        batch for _ in range(_HELD_OUT_CROP_COUNT) for batch in sampler.sample_antithetic_batches(rng)
    ]
    expected = np.stack([batch.targets[..., -1].ravel() for batch in held_out])
    changes = _compute_changes(denoiser, held_out)
    # The fraction of its own pixel's noise that a good estimate keeps equals its squared error.
    own_noise = -expected[::2] * (_ALPHA**2 / (1 + _ALPHA**2))
    squared_error = 1 + np.sum((changes[::2] - changes[1::2]) * own_noise) / (
        2 * np.square(own_noise).sum() + 1e-30
    )
    _log.debug("estimated squared error before fine-tuning: %.3f", squared_error)
    if squared_error < _MIN_SQUARED_ERROR:
        return denoiser

    weights, samplers = (
        denoiser.weights.copy(),
        [_CropSampler(denoiser, clips, is_held_out=False).sample_batch] * 2,
    )
    schedule = create_linear_schedule(_LEARNING_RATE, step_count, warmup_step_count=4, hold_fraction=0.3)
    optimiser = AdamW(len(weights), weight_decay=0, betas=(0.8, 0.99))
    config = TrainingConfig(samplers, schedule, job.seed, job.backend)
    for step, _ in enumerate(train_network(denoiser.architecture, weights, optimiser, config), 1):
        job.report_progress(step / step_count)
    tuned = dataclasses.replace(denoiser, weights=weights)
    gain = np.mean(np.square(changes - expected) - np.square(_compute_changes(tuned, held_out) - expected))
    _log.debug("fine-tuning lowers the held-out squared error by %.4f", gain)
    return tuned if gain > 0 else denoiser
