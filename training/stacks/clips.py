"""Clean synthetic clips: z-stacks and time-lapses, with every plane that the context means cover.

A clip's frames are, in order: `NEAR_COUNT` consecutive planes about `TARGET_COUNT` targets; `FAR_COUNT`
planes on each side that stand for the long means; and each target's neighbour before, then after, on the
secondary axis.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from fastdenoise.network.multiplane import LONG_PLANE_COUNT, NEAR_HALO
from training.stacks.fields import blur_gaussian, generate_field, sample_log_normal
from training.textures import sample_log_uniform

SIDE, TARGET_COUNT, FAR_COUNT = 96, 4, 4
NEAR_COUNT = 2 * NEAR_HALO + TARGET_COUNT
FRAME_COUNT = NEAR_COUNT + 2 * FAR_COUNT + 2 * TARGET_COUNT
TARGETS = slice(NEAR_HALO, NEAR_HALO + TARGET_COUNT)
FAR_FRAMES = slice(NEAR_COUNT, NEAR_COUNT + 2 * FAR_COUNT)
_ORIGIN = NEAR_HALO + LONG_PLANE_COUNT + TARGET_COUNT  # index of the first target in a whole process
_PROCESS_LENGTH = 2 * _ORIGIN + 1
_STRATUM = LONG_PLANE_COUNT // FAR_COUNT
_CANVAS = 128


class Clip(NamedTuple):
    frames: Tensor  # (FRAME_COUNT, SIDE, SIDE), non-negative, with a contrast near 1
    events: Tensor  # (TARGET_COUNT, SIDE, SIDE): the part of the targets that is due to intensity events
    is_time_lapse: bool


@dataclass
class ClipGenerator:
    """Generates one clip from (N, H, W) `images` and (N, D, H, W) `volumes`."""

    rng: Generator
    images: Tensor
    volumes: Tensor

    def __post_init__(self) -> None:
        rng = self.rng
        self.is_time_lapse = bool(rng.random() < 0.55)
        far = NEAR_HALO + 1 + _STRATUM * np.arange(FAR_COUNT) + rng.integers(_STRATUM, size=(2, FAR_COUNT))
        near, targets = np.arange(NEAR_COUNT) - NEAR_HALO, np.arange(TARGET_COUNT)
        primary = np.concatenate([near, -far[0], far[1], targets, targets])
        secondary = np.repeat([0, -1, 1], [FRAME_COUNT - 2 * TARGET_COUNT, TARGET_COUNT, TARGET_COUNT])
        self.primary, secondary_indices = torch.tensor(np.stack([primary, secondary]))
        axes = (self.primary, secondary_indices)
        self.times, self.depths = axes if self.is_time_lapse else axes[::-1]
        pixels = torch.arange(SIDE) - (SIDE - 1) / 2
        self.pixel_grid = torch.stack(torch.meshgrid(pixels, pixels, indexing="xy"), -1)

    def _sample_motion(self, indices: Tensor, count: int, speed: float) -> Tensor:
        """Return (FRAME_COUNT, count, 2) displacements: jitter, oscillation, diffusion or drift."""
        steps, kind = torch.randn(_PROCESS_LENGTH, count, 2), self.rng.random()
        if kind < 0.2:
            path = steps
        elif kind < 0.3:
            frequency = sample_log_uniform(self.rng, 0.1, 1.5)
            phases = frequency * torch.arange(_PROCESS_LENGTH)[:, None, None] + 3 * steps[0]
            path = steps[1] * phases.sin() / frequency
        elif kind < 0.6:
            path = steps.cumsum(0)
        else:
            velocity = steps.cumsum(0)
            velocity = steps[0] + self.rng.uniform(0, 0.2) * (velocity - velocity[_ORIGIN])
            path = (velocity + self.rng.choice([0, 0.5]) * steps).cumsum(0)
        return speed * (path[indices + _ORIGIN] - path[_ORIGIN])

    def _generate_grid(self, indices: Tensor, drift_probability: float, warp_probability: float) -> Tensor:
        """Return (FRAME_COUNT, SIDE, SIDE, 2) displacements: a translation plus a smooth deformation."""
        rng, grid = self.rng, torch.zeros(FRAME_COUNT, SIDE, SIDE, 2)
        if rng.random() < drift_probability:
            grid += self._sample_motion(indices, 1, sample_log_uniform(rng, 0.02, 3))[:, None]
        if rng.random() < warp_probability:
            modes = generate_field((3, SIDE, SIDE), 0, sample_log_uniform(rng, 0.01, 0.06), 2)
            modes = modes if rng.random() < 0.6 else torch.tanh(3 * modes)
            motion = self._sample_motion(indices, 3, sample_log_uniform(rng, 0.02, 1.5))
            grid += torch.einsum("myx,fmd->fyxd", modes, motion)
        return grid

    def _warp_frames(self, frames: Tensor, grid: Tensor) -> Tensor:
        """Resample square (1 or FRAME_COUNT, H, H) frames at pixel coordinates about their centre."""
        source = frames[:, None].expand(FRAME_COUNT, -1, -1, -1)
        return functional.grid_sample(source, grid * 2 / frames.shape[-1], "bicubic", "reflection", False)[
            :, 0
        ]

    def _sample_image(self, grid: Tensor) -> Tensor:
        image = self.images[self.rng.integers(len(self.images))].float()
        zoom = 1 if self.rng.random() < 0.75 else sample_log_uniform(self.rng, 0.3, 1.3)
        max_offset = (len(image) - SIDE) // 2
        origin = torch.tensor(self.rng.integers(-max_offset, max_offset + 1, 2))
        return self._warp_frames(image[None], grid * zoom + origin)

    def _sample_volume(self, grid: Tensor) -> Tensor:
        rng = self.rng
        volume = self.volumes[rng.integers(len(self.volumes))].float()
        zoom = 1 if rng.random() < 0.5 else sample_log_uniform(rng, 0.35, 1.3)
        step = zoom * (
            sample_log_uniform(rng, 0.4, 5) if rng.random() < 0.85 else sample_log_uniform(rng, 4, 16)
        )
        depths = rng.uniform(-25, 25) + rng.choice([-1, 1]) * step * self.depths.float()
        depths = depths[:, None, None].expand(-1, SIDE, SIDE)
        if rng.random() < 0.35:  # motion through the focal plane
            depths = depths + self._generate_grid(self.times, 0.6, 0.6)[..., 0] * 0.6
        origin = torch.tensor(rng.integers(-12, 13, 2))
        in_plane = (grid * zoom + origin) * 2 / volume.shape[-1]
        points = torch.cat([in_plane, depths[..., None] * 2 / len(volume)], -1)
        frames = functional.grid_sample(volume[None, None], points[None], "bilinear", "reflection", False)[
            0, 0
        ]
        frames = frames if zoom > 0.8 else blur_gaussian(frames, [0.35 / zoom] * 2)
        return frames / (frames[TARGETS].max() + 0.05)

    def _sample_layer(self, grid: Tensor) -> Tensor:
        uses_volume = self.rng.random() < (0.5 if self.is_time_lapse else 0.87)
        return self._sample_volume(grid) if uses_volume else self._sample_image(grid)

    def _generate_traces(self, count: int) -> Tensor:
        """Return (FRAME_COUNT, count) activity: spikes, transients, steps or fluctuations."""
        rng, shape = self.rng, (_PROCESS_LENGTH, count)
        lags = (torch.arange(_PROCESS_LENGTH)[:, None] - torch.arange(_PROCESS_LENGTH)).float()
        decay, rise = (
            sample_log_uniform(rng, 1.5, 25) if rng.random() < 0.7 else 0.2,
            rng.choice([0.1, 0.1, 0.1, 1.5]),
        )
        kind = rng.random()
        spikes = (torch.rand(shape) < sample_log_uniform(rng, 0.008, 0.15)) * sample_log_normal(
            rng.uniform(0, 0.7), *shape
        )
        spikes = spikes if rng.random() < 0.85 else spikes[:, :1].expand(shape)  # a shared stimulus
        if kind < 0.12:
            traces = (spikes > 0).cumsum(0) % 2 * 1.0
        else:
            kernel = torch.exp(-lags.abs() / decay) * (1 - torch.exp(-(lags.abs() + 1) / rise)) * (lags >= 0)
            traces = kernel @ (spikes if kind < 0.92 else torch.randn(shape) / math.sqrt(4 + 2 * decay))
        sampled = traces[self.times + _ORIGIN]
        if self.is_time_lapse:  # a far frame stands for a stratum of a long mean
            windows = (self.times[FAR_FRAMES, None] + _ORIGIN + torch.arange(_STRATUM) - _STRATUM // 2).clamp(
                0, _PROCESS_LENGTH - 1
            )
            sampled[FAR_FRAMES] = traces[windows].mean(1)
        return sampled

    def _generate_footprints(self) -> Tensor:
        """Return (N, _CANVAS, _CANVAS) elliptical cells, from isolated to touching and overlapping."""
        rng = self.rng
        radius = (
            sample_log_uniform(self.rng, 2, 10) if rng.random() < 0.85 else sample_log_uniform(rng, 1, 40)
        )
        per_side = int(np.clip(_CANVAS / (radius * sample_log_uniform(rng, 2, 7)), 1, 14))
        count = per_side**2
        lattice = torch.cartesian_prod(*[torch.arange(per_side) + 0.5] * 2).reshape(count, 2)
        centres = (lattice + sample_log_uniform(rng, 0.04, 0.6) * torch.randn(count, 2)) * _CANVAS / per_side
        y, x = (torch.arange(_CANVAS) - centres.T[..., None]).unbind(0)
        stretch, shear = rng.uniform(0, 0.35) * torch.randn(2, count, 1, 1)
        distance = torch.hypot(
            y[:, :, None] * stretch.exp(), x[:, None] / stretch.exp() + shear * y[:, :, None]
        )
        depth = radius * sample_log_normal(rng.uniform(0, 0.3), count, 1, 1) - distance
        nucleus = rng.choice([0, 0, 0.7]) * torch.sigmoid(2 * (depth - radius / 2))
        return torch.sigmoid(depth / sample_log_uniform(rng, 0.08, 0.5 + radius / 5)) * (1 - nucleus)

    def _add_activity(self, frames: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frames with active cells, and the part of them that varies with the activity."""
        rng, footprints = self.rng, self._generate_footprints()
        traces = self._generate_traces(len(footprints)) * sample_log_uniform(rng, 0.04, 3)
        traces = traces if rng.random() < 0.75 else (-traces / 2).clamp(min=-0.9)
        if rng.random() < 0.3:  # the activity modulates the structure that is there
            events = frames * self._warp_frames(torch.einsum("fn,nyx->fyx", traces, footprints), grid)
            return frames + events, events
        footprints = footprints * sample_log_normal(rng.uniform(0, 0.5), len(footprints), 1, 1)
        footprints = (
            footprints * (rng.choice([0, 0.1, 0.3]) * generate_field((_CANVAS, _CANVAS), 1, 0.3, 2)).exp()
        )
        events = 0.5 * self._warp_frames(torch.einsum("fn,nyx->fyx", traces, footprints), grid)
        resting = 0.5 * rng.choice([0, 0.3, 1, 1]) * self._warp_frames(footprints.sum(0, keepdim=True), grid)
        return frames * rng.choice([1, 0.3, 0.1, 0]) + rng.uniform(0, 0.3) + resting + events, events

    def _generate_particles(self) -> Tensor:
        rng = self.rng
        count, sigma = int(sample_log_uniform(rng, 4, 300)), sample_log_uniform(rng, 0.7, 3.5)
        is_blinking = rng.random() < 0.3
        speed = 0 if is_blinking and rng.random() < 0.5 else sample_log_uniform(rng, 0.05, 4)
        centres = (torch.rand(count, 2) * _CANVAS + self._sample_motion(self.times, count, speed)) % _CANVAS
        distances = torch.arange(SIDE) + (_CANVAS - SIDE) / 2 - centres[..., None]
        profiles = torch.exp(-(distances / sigma).square() / 2)
        flicker = sample_log_normal(rng.uniform(0, 0.15), FRAME_COUNT, count)
        amplitudes = self._generate_traces(count).abs() if is_blinking else flicker
        amplitudes = amplitudes * sample_log_normal(rng.uniform(0, 0.6), count)
        defocus = self.depths[:, None] / sample_log_uniform(rng, 1, 5) - torch.randn(count)
        if rng.choice([False, True] if self.is_time_lapse else [True]):
            amplitudes = amplitudes * torch.exp(-defocus.square() / 2)
        return torch.einsum("fn,fny,fnx->fyx", amplitudes, profiles[:, :, 0], profiles[:, :, 1])

    def _generate_innovation(self) -> Tensor:
        """Return unit-variance texture that decorrelates between frames, as cytoplasm and sections do."""
        rng = self.rng
        distance = (self.times[:, None] - self.times).abs() + (self.depths[:, None] - self.depths).abs()
        mixing = functional.normalize(torch.exp(-distance / sample_log_uniform(rng, 0.1, 6)), dim=1)
        fields = generate_field(
            (FRAME_COUNT, SIDE, SIDE), rng.uniform(0, 1.5), sample_log_uniform(rng, 0.05, 0.8), 2
        )
        return torch.einsum("fg,gyx->fyx", mixing, fields)

    def _sample_unrelated_planes(self) -> Tensor:
        top, left = self.rng.integers(self.images.shape[1] - SIDE + 1, size=2)
        indices = torch.randint(len(self.images), (FRAME_COUNT,))
        return self.images[:, top : top + SIDE, left : left + SIDE][indices].float()

    def generate_clip(self) -> Clip:
        rng, events = self.rng, torch.zeros(FRAME_COUNT, SIDE, SIDE)
        is_active = rng.random() < (0.45 if self.is_time_lapse else 0.1)
        grid = self.pixel_grid + self._generate_grid(
            self.times, *((0.25, 0.15) if is_active else (0.45, 0.5))
        )
        grid = grid + self._generate_grid(self.depths, 0.25, 0.15)  # shear, or misaligned sections
        frames = self._sample_layer(grid)
        if self.is_time_lapse and is_active:
            frames, events = self._add_activity(frames, grid)
        elif is_active:
            frames = frames * sample_log_normal(0.3, 3)[self.times + 1, None, None]
        if rng.random() < (0.25 if self.is_time_lapse and not is_active else 0.08):
            other_grid = self.pixel_grid + self._generate_grid(self.primary, 0.9, 0.6)
            other = self._sample_layer(other_grid)
            outline = generate_field((1, _CANVAS, _CANVAS), 1, sample_log_uniform(rng, 0.01, 0.06), 2)
            depth = self._warp_frames(outline, other_grid) - rng.uniform(0.3, 1.5)
            opacity = torch.sigmoid(depth * sample_log_uniform(rng, 5, 40))
            frames = frames + opacity * (other - rng.choice([0, 1]) * frames)
            events = events * (1 - opacity)
        if rng.random() < (0.3 if self.is_time_lapse and not is_active else 0.05):
            particles = rng.choice([1, 1, 1, -0.5]) * self._generate_particles()
            frames = frames * rng.choice([1, 1, 0.3, 0]) + sample_log_uniform(rng, 0.1, 1) * particles
            frames = frames - frames.min().clamp(max=0)
        if rng.random() < (0.15 if is_active else 0.35):
            frames = (
                frames
                + sample_log_uniform(rng, 0.005, 0.125)
                * self._generate_innovation()
                * (frames.abs() + 0.02).sqrt()
            )
        if rng.random() < 0.35:  # bleaching or attenuation, and flicker
            trend = -rng.uniform(-0.3, 1) * sample_log_uniform(rng, 0.001, 0.03) * self.primary.clamp(-40, 40)
            frames = (
                frames
                * (trend + sample_log_uniform(rng, 0.001, 0.1) * torch.randn(FRAME_COUNT)).exp()[
                    :, None, None
                ]
            )
        kind = rng.random()
        if kind < 0.04:  # a scene cut
            is_replaced = (self.primary - rng.normal(1.5, 6)) * rng.choice([-1, 1]) > 0
            frames = torch.where(is_replaced[:, None, None], self._sample_layer(grid), frames)
        elif kind < 0.12:
            frames = torch.lerp(frames, self._sample_unrelated_planes(), rng.choice([1, 1, rng.random()]))
        events = events * (kind >= 0.12)
        frames = frames - rng.choice([0, 0.8, 0.95]) * frames[:NEAR_COUNT].min().clamp(min=0)
        peak = frames[TARGETS].max()
        # By its peak alone, a sparse or low-contrast scene would nearly always be too easy to denoise.
        scale = 1 / (0.02 + (peak if rng.random() < 0.4 else 3.5 * frames[TARGETS].std() + 0.12 * peak))
        return Clip((frames * scale).clamp(0, 12), events[TARGETS] * scale, self.is_time_lapse)
