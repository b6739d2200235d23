"""Turns clean clips into training batches, in units of the noise's standard deviation.

Every operation has fixed shapes and reads nothing back, so that a CUDA graph can replay it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from fastdenoise.network.multiplane import (
    FEATURE_LIMIT,
    LONG_PLANE_COUNT,
    NEAR_HALO,
    NEAR_RANGES,
    encode_conditions,
)
from training.examples import sample_noise_spectrum
from training.stacks.clips import FAR_COUNT, FAR_FRAMES, NEAR_COUNT, SIDE, TARGET_COUNT, TARGETS

CLIP_COUNT = 32
# The clips of a batch that get each kind of noise. Those that are not counted get Gaussian noise.
_COUNTED, _MULTIPLIED = slice(0, 12), slice(0, 3)
_GAUSSIAN = slice(_COUNTED.stop, CLIP_COUNT)
_CORRELATED = slice(10, 18)
_SHARED = slice(17, 20)
_CLIPPED = slice(20, 21)
_IRRADIATED = slice(22, 24)

_READ_NOISES = (0.0, 0.0, 0.0, 0.15, 0.4, 0.8, 1.3, 2.0)  # electrons
_PULSE_SHAPES = (1.0, 2.0, 4.0, 1.0, 1.5, 1.0, 3.0, 6.0)  # of the gamma distribution of a photon's pulse
_MAX_PHOTONS, _LEVEL_COUNT = 400.0, 257
_LAGS = ((0, 1), (1, 0), (0, 2), (2, 0), (1, 1))
_BANK_SIZE = 256


class StackBatch(NamedTuple):
    """N = CLIP_COUNT × TARGET_COUNT planes, each as (SIDE / 2, SIDE / 2) cells of 2×2 pixels."""

    features: Tensor  # (N, h, w, 64)
    conditions: Tensor  # (N, CONDITION_COUNT)
    corrections: Tensor  # (N, h, w, 4): the clean plane minus the noisy one
    event_changes: Tensor  # (CLIP_COUNT, TARGET_COUNT - 1, h, w, 4): between consecutive targets
    event_weights: Tensor  # (CLIP_COUNT, 1): of the error along `event_changes`
    noise_variances: Tensor  # (CLIP_COUNT, 1): under 1 for sparse photon counts


def _sample_uniform(count: int, low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * torch.rand(count, 1, 1, 1)


def _sample_log_uniform(count: int, low: float, high: float) -> Tensor:
    return _sample_uniform(count, math.log(low), math.log(high)).exp()


def _group_cells(planes: Tensor) -> Tensor:
    """(…, C, H, W) to (…, H / 2, W / 2, 4 × C)."""
    cells = planes.unflatten(-1, (-1, 2)).unflatten(-3, (-1, 2)).movedim(-5, -1).transpose(-4, -3)
    return cells.flatten(-3)


def _detect_photons(photons: Tensor, read: Tensor, pulse_shape: Tensor | None) -> Tensor:
    """Return stabilised samples of a photon counter, or of a multiplier with gamma-distributed pulses."""
    if pulse_shape is None:
        counts = torch.poisson(photons)
    else:
        shapes = pulse_shape * torch.poisson(photons * (1 + 1 / pulse_shape))
        counts = torch.distributions.Gamma(shapes + 1e-6, torch.ones_like(shapes), False).sample() / (
            pulse_shape + 1
        )
    counts = counts + read * torch.randn_like(counts)
    dark_variance = read.square() + 3 / 8
    return 2 * (counts.clamp(min=0) + dark_variance).sqrt() + counts.clamp(max=0) / dark_variance.sqrt()


def _generate_plane_mixing(rng: Generator) -> np.ndarray:
    """Return (NEAR_COUNT, NEAR_COUNT) weights of a running average, recursive filter or interpolation."""
    output, source = np.indices((NEAR_COUNT, NEAR_COUNT))
    lag, kind = (output - source) % NEAR_COUNT, rng.random()
    if kind < 0.35:
        weights = 1.0 * (lag < rng.choice([2, 2, 3, 4, 4, 5, 8]))
    elif kind < 0.5:
        weights = rng.uniform(0.3, 0.85) ** lag
    else:
        factor = rng.choice([2, 3, 4, rng.uniform(1.3, 5)])
        distance = np.abs((output - NEAR_HALO) / factor + NEAR_HALO + rng.choice([0, rng.random()]) - source)
        weights = np.maximum(1 - distance, 0) if kind < 0.9 else 1.0 * (distance <= 0.5)
    return weights / weights.sum(axis=1, keepdims=True)


class BatchSampler:
    """Holds the tables that a batch needs. `sample_count` draws give each entry of the expectation table."""

    def __init__(self, rng: Generator, sample_count: int) -> None:
        self._read_noises, self._pulse_shapes = torch.tensor(_READ_NOISES), torch.tensor(_PULSE_SHAPES)
        photons = (_MAX_PHOTONS * torch.linspace(0, 1, _LEVEL_COUNT) ** 4)[:, None].expand(-1, sample_count)
        self._expectations = torch.stack(
            [
                _detect_photons(photons, read, shape if is_multiplied else None).mean(1)
                for is_multiplied in (False, True)
                for read, shape in zip(self._read_noises, self._pulse_shapes, strict=True)
            ]
        )
        powers = [sample_noise_spectrum(rng, SIDE, 7)[:, : SIDE // 2 + 1] for _ in range(_BANK_SIZE)]
        self._powers = torch.tensor(np.array(powers), dtype=torch.float32)
        self._mixings = torch.tensor(
            np.array([_generate_plane_mixing(rng) for _ in range(_BANK_SIZE)]), dtype=torch.float32
        )
        offsets = torch.arange(NEAR_COUNT) - (NEAR_HALO + torch.arange(TARGET_COUNT))[:, None]
        self._offsets = offsets
        self._memberships = torch.stack(
            [(offsets >= low) & (offsets <= high) for low, high in NEAR_RANGES], 1
        )

    def _sample_counts(self, scenes: Tensor, previous: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return noisy and clean stabilised frames, and the clean version of `previous`."""
        count = len(scenes)
        peak = torch.where(
            _sample_uniform(count) < 0.75,
            _sample_log_uniform(count, 1, 60),
            _sample_log_uniform(count, 0.04, 300),
        )
        background = (
            peak * _sample_log_uniform(count, 0.003, 2) * torch.where(_sample_uniform(count) < 0.6, 0.2, 1)
        )
        pattern = 1 + _sample_log_uniform(count, 0.003, 0.2) * (_sample_uniform(count) < 0.25) * torch.randn(
            count, 1, SIDE, SIDE
        )
        hot = (
            torch.rand(count, 1, SIDE, SIDE) < 5e-4 * (_sample_uniform(count) < 0.1)
        ) * _sample_log_uniform(count, 3, 300)
        detector = torch.randint(len(_READ_NOISES), (count, 1, 1, 1))
        read, pulse_shape = self._read_noises[detector], self._pulse_shapes[detector]
        detector[_MULTIPLIED] += len(_READ_NOISES)

        def convert_to_photons(frames: Tensor) -> Tensor:
            return ((frames * peak + background) * pattern + hot).clamp(0, 0.999 * _MAX_PHOTONS)

        def look_up_expectation(photons: Tensor) -> Tensor:
            position = (photons / _MAX_PHOTONS) ** 0.25 * (_LEVEL_COUNT - 1)
            index = position.long() + detector * _LEVEL_COUNT
            return torch.lerp(
                self._expectations.take(index), self._expectations.take(index + 1), position.frac()
            )

        photons, plain = convert_to_photons(scenes), slice(_MULTIPLIED.stop, None)
        multiplied = _detect_photons(photons[_MULTIPLIED], read[_MULTIPLIED], pulse_shape[_MULTIPLIED])
        noisy = torch.cat([multiplied, _detect_photons(photons[plain], read[plain], None)])
        return noisy, look_up_expectation(photons), look_up_expectation(convert_to_photons(previous))

    def _scale_scenes(self, scenes: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Return the clean frames for unit Gaussian noise. A sensor's fixed pattern counts as signal."""
        count, kind = len(scenes), _sample_uniform(len(scenes))
        contrast = torch.where(
            kind < 0.82, _sample_log_uniform(count, 2, 32), _sample_log_uniform(count, 0.3, 200)
        )
        contrast = torch.where(kind < 0.975, contrast, _sample_log_uniform(count, 150, 4000))
        contrast = contrast * torch.where(_sample_uniform(count) < 0.2, -1, 1)
        exponent = torch.where(_sample_uniform(count) < 0.35, 0.5, 1.0)
        pattern = (
            torch.randn(count, 1, SIDE, SIDE)
            * _sample_log_uniform(count, 0.03, 1)
            * (_sample_uniform(count) < 0.2)
        )
        columns = (
            torch.randn(count, 1, 1, SIDE)
            * _sample_log_uniform(count, 0.05, 1)
            * (_sample_uniform(count) < 0.04)
        )
        hot = (
            torch.rand(count, 1, SIDE, SIDE) < 5e-4 * (_sample_uniform(count) < 0.06)
        ) * _sample_log_uniform(count, 5, 2000)
        offset = pattern + columns + hot
        return tuple(
            (frames.clamp(min=0) + 0.02) ** exponent * contrast + offset for frames in (scenes, previous)
        )

    def _correlate_pixels(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Filter white noise as optics, a scanner or per-frame interpolation do. Also return its lags."""
        count, frame_count = noise.shape[:2]
        stationary = self._powers[torch.randint(_BANK_SIZE, (count,))][:, None]
        fractions = torch.rand(2, count, frame_count, 1, 1) * _sample_uniform(count, 0.2, 3).clamp(max=1)
        order = torch.where(_sample_uniform(count) < 0.7, 2, 4)  # linear or about cubic interpolation
        frequencies = torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE)
        interpolated = math.prod(
            1 - 4 * fraction * (1 - fraction) * (math.pi * frequency).sin() ** order
            for fraction, frequency in zip(fractions, frequencies, strict=True)
        )
        power = torch.where(_sample_uniform(count) < 0.35, interpolated.clamp(min=0), stationary)
        covariance = torch.fft.irfft2(power.mean(1), (SIDE, SIDE))
        variance = covariance[:, 0, 0]
        lags = torch.stack([covariance[:, y, x] for y, x in _LAGS], 1) / variance[:, None]
        transfer = (power / variance[:, None, None, None]).sqrt()
        filtered = torch.fft.irfft2(torch.fft.rfft2(noise) * transfer, (SIDE, SIDE))
        return filtered, lags * (1 + 0.06 * torch.randn(count, 1)) + 0.015 * torch.randn_like(lags)

    def _correlate_planes(self, clean: Tensor, noise: Tensor) -> Tensor:
        """Mix the near planes in place, and return the noise correlation at plane lags 1 and 3."""
        mixing = self._mixings[torch.randint(_BANK_SIZE, (len(clean),))]
        covariance = mixing @ mixing.mT
        variance, *lagged = (covariance.diagonal(lag, 1, 2).mean(1) for lag in (0, 1, 3))
        noise_mixing = mixing / variance.sqrt()[:, None, None]
        noise[:, :NEAR_COUNT] = torch.einsum("nfg,ngyx->nfyx", noise_mixing, noise[:, :NEAR_COUNT])
        noise[:, FAR_FRAMES] *= (covariance.sum(2).mean(1) / variance).sqrt()[:, None, None, None]
        clean[:, :NEAR_COUNT] = torch.einsum("nfg,ngyx->nfyx", mixing, clean[:, :NEAR_COUNT])
        return torch.stack(lagged, 1) / variance[:, None] + 0.03 * torch.randn(len(clean), 2)

    def _sample_extents(self) -> Tensor:
        """Return (2, CLIP_COUNT, TARGET_COUNT): the number of planes before and after each target."""
        shape, steps = (2, CLIP_COUNT, 1), torch.arange(TARGET_COUNT)
        kind, extents = torch.rand(CLIP_COUNT, 1), (torch.rand(shape) * math.log(400)).exp().long() - 1
        extents = torch.where(
            kind < 0.3, 200, torch.where(kind < 0.6, (torch.rand(shape) * 32).long(), extents)
        )
        extents = extents + torch.stack([steps, steps.flip(0)])[:, None]
        few = (torch.rand(2, CLIP_COUNT, TARGET_COUNT) * 3).long()
        return torch.where(kind > 0.92, few, extents)

    def sample_batch(self, scenes: Tensor, events: Tensor, is_time_lapse: Tensor) -> StackBatch:
        """Return a batch from `CLIP_COUNT` of the clips whose fields are stacked in the arguments."""
        indices = torch.randint(len(scenes), (CLIP_COUNT,))
        frames = torch.cat([scenes[indices], events[indices]], 1)
        for axis in (2, 3):
            frames = torch.where(_sample_uniform(CLIP_COUNT) < 0.5, frames, frames.flip(axis))
        frames = torch.where(_sample_uniform(CLIP_COUNT) < 0.5, frames, frames.mT).float()
        scenes, events, is_time_lapse = (
            frames[:, :-TARGET_COUNT],
            frames[:, -TARGET_COUNT:],
            is_time_lapse[indices],
        )
        previous = scenes[:, TARGETS][:, 1:] - events.diff(dim=1)  # each target without its latest change

        counts, counted_clean, counted_previous = self._sample_counts(scenes[_COUNTED], previous[_COUNTED])
        gaussian_clean, gaussian_previous = self._scale_scenes(scenes[_GAUSSIAN], previous[_GAUSSIAN])
        clean = torch.cat([counted_clean, gaussian_clean])
        changes = clean[:, TARGETS][:, 1:] - torch.cat([counted_previous, gaussian_previous])
        noise = torch.cat([counts - counted_clean, torch.randn_like(gaussian_clean)])

        depth = clean[_CLIPPED] - clean[_CLIPPED].amin((1, 2, 3), keepdim=True) + _sample_uniform(1, -1.5, 1)
        expectation = depth * torch.special.ndtr(depth) + torch.exp(-depth.square() / 2) / math.sqrt(
            2 * math.pi
        )
        noise[_CLIPPED], clean[_CLIPPED] = (depth + noise[_CLIPPED]).clamp(min=0) - expectation, expectation
        lags = torch.zeros(CLIP_COUNT, len(_LAGS) + 2)
        noise[_CORRELATED], lags[_CORRELATED, :-2] = self._correlate_pixels(noise[_CORRELATED])
        lags[_SHARED, -2:] = self._correlate_planes(clean[_SHARED], noise[_SHARED])
        changes[_SHARED] = 0
        # A cosmic ray is signal in its own plane, and must not reach the others.
        is_hit = torch.rand_like(clean[_IRRADIATED]) < _sample_log_uniform(2, 1e-5, 5e-4)
        clean[_IRRADIATED] += is_hit * _sample_log_uniform(2, 8, 3000)
        row_sigmas = _sample_log_uniform(CLIP_COUNT, 0.06, 0.9) * (_sample_uniform(CLIP_COUNT) < 0.12)
        row_sigmas[_COUNTED] *= (
            noise[_COUNTED, :1].std((1, 2, 3), keepdim=True) > 0.9
        )  # cameras, not counters
        # The stabiliser scales an offset down where the shot noise is high.
        row_gains = (
            1 + _sample_uniform(CLIP_COUNT, -2, 4).clamp(min=0) * scenes[:, TARGETS].mean(1, keepdim=True)
        ).rsqrt()
        row_gains = row_sigmas * row_gains / row_gains.mean((1, 2, 3), keepdim=True)
        noise = noise * (1 + 0.025 * torch.randn(CLIP_COUNT, 1, 1, 1))
        noise.addcmul_(row_gains, torch.randn(*noise.shape[:3], 1))
        noisy = clean + noise
        centres = noisy[:, TARGETS]

        before, after = self._sample_extents()[..., None]
        members = self._memberships & ((self._offsets >= -before) & (self._offsets <= after))[:, :, None]
        near_counts = members.sum(-1)
        level = centres.mean((1, 2, 3), keepdim=True)
        weights = (members / near_counts.clamp(min=1)[..., None]).flatten(1, 2)
        near = (weights @ (noisy[:, :NEAR_COUNT] - level).flatten(2)).reshape(*near_counts.shape, SIDE, SIDE)
        long_counts = (torch.cat([before, after], -1) - NEAR_HALO).clamp(0, LONG_PLANE_COUNT)
        far_clean, far_noise = (part[:, FAR_FRAMES].unflatten(1, (2, FAR_COUNT)) for part in (clean, noise))
        strata = (long_counts[..., None] * FAR_COUNT / LONG_PLANE_COUNT - torch.arange(FAR_COUNT)).clamp(0, 1)
        strata = strata / strata.sum(-1, keepdim=True).clamp(min=1e-6)
        noise_scales = (FAR_COUNT * long_counts.clamp(min=1)).rsqrt()[..., None, None]
        long = torch.einsum("ntsf,nsfyx->ntsyx", strata, far_clean - level[..., None])
        long = long + noise_scales * far_noise.sum(2)[:, None]
        secondary = (
            noisy[:, FAR_FRAMES.stop :].unflatten(1, (2, TARGET_COUNT)).transpose(1, 2) - level[..., None]
        )
        has_secondary = (torch.rand(CLIP_COUNT, 1, 1) < 0.2) & (torch.rand(CLIP_COUNT, 1, 2) < 0.8)
        plane_counts = torch.cat([near_counts, long_counts, has_secondary.expand(-1, TARGET_COUNT, -1)], -1)

        context = torch.cat([near, long, secondary], 2) - (centres - level)[:, :, None]
        across, down = (
            functional.pad(centres.diff(dim=3), (0, 1)),
            functional.pad(centres.diff(dim=2), (0, 0, 0, 1)),
        )
        features = torch.cat(
            [across[:, :, None], down[:, :, None], context * (plane_counts > 0)[..., None, None]], 2
        )
        features = _group_cells(features.clamp(-FEATURE_LIMIT, FEATURE_LIMIT).flatten(0, 1))

        is_named = torch.rand(CLIP_COUNT, 1) < 0.8
        is_time_lapse = is_time_lapse[:, None]
        has_event_weight = (is_time_lapse | ~is_named) & (torch.rand(CLIP_COUNT, 1) < 0.75)
        event_weights = _sample_log_uniform(CLIP_COUNT, 1, 40).reshape(-1, 1) * has_event_weight
        axis_flags = torch.cat([~is_time_lapse & is_named, is_time_lapse & is_named], 1).float()
        estimated_row_sigmas = row_sigmas.reshape(-1, 1) * (0.15 * torch.randn(CLIP_COUNT, 1)).exp()
        clip_conditions = (lags, axis_flags, event_weights, estimated_row_sigmas)
        conditions = encode_conditions(
            *(part[:, None].expand(-1, TARGET_COUNT, -1).flatten(0, 1) for part in clip_conditions),
            plane_counts.flatten(0, 1).float(),
        )
        return StackBatch(
            features,
            conditions,
            _group_cells(-noise[:, TARGETS].flatten(0, 1)[:, None]),
            _group_cells(changes[:, :, None]),
            event_weights,
            noise[:, TARGETS].square().mean((1, 2, 3))[:, None].clamp(0.05, 1),
        )
