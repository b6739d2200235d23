"""A pool of clean clips on the training device, which is refreshed while the networks train."""

import torch
from numpy.random import Generator
from torch import Tensor

from training.stacks.clips import FRAME_COUNT, SIDE, TARGET_COUNT, Clip, ClipGenerator
from training.stacks.volumes import generate_volume

_CLIPS_PER_VOLUME = 12


class ClipPool:
    """Holds `clip_count` clips at fixed addresses, so that a CUDA graph can read them."""

    def __init__(self, rng: Generator, clip_count: int) -> None:
        self.frames = torch.zeros(clip_count, FRAME_COUNT, SIDE, SIDE, dtype=torch.float16)
        self.events = torch.zeros(clip_count, TARGET_COUNT, SIDE, SIDE, dtype=torch.float16)
        self.is_time_lapse = torch.zeros(clip_count, dtype=torch.bool)
        volume_count = 1 + clip_count // _CLIPS_PER_VOLUME
        self._volumes = torch.stack([generate_volume(rng).half() for _ in range(volume_count)])
        self._rng, self._stored_count = rng, 0

    def generate_clip(self, images: Tensor) -> Clip:
        """Return a new clip from (N, H, W) `images` and the pool's volumes, replacing one periodically."""
        volume_index, remainder = divmod(self._stored_count, _CLIPS_PER_VOLUME)
        if remainder == 0:
            self._volumes[volume_index % len(self._volumes)] = generate_volume(self._rng)
        return ClipGenerator(self._rng, images, self._volumes).generate_clip()

    def store_clip(self, clip: Clip) -> None:
        """Replace the oldest clip."""
        index = self._stored_count % len(self.frames)
        self.frames[index], self.events[index] = clip.frames.nan_to_num(), clip.events.nan_to_num()
        self.is_time_lapse[index] = clip.is_time_lapse
        self._stored_count += 1
