"""The steps of NL-Ridge on the CPU. `fastdenoise.backends.nl_ridge_plan` describes the algorithm."""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.nl_ridge.lanes import RUN_LENGTH
from fastdenoise.backends.cpu.nl_ridge.matching import match_patches
from fastdenoise.backends.cpu.nl_ridge.ridge import estimate_noise_planes
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig, create_plan


def apply_nl_ridge(noisy: Floats, guide: Floats, config: NLRidgeConfig) -> Floats:
    """Return the float32 (H, W, S) estimate of the clean image.

    Parameters
    ----------
    noisy, guide : ndarray, (H, W, S)
        The image and a first estimate of it, in noise standard deviations.
    config : NLRidgeConfig
    """
    plan = create_plan(noisy.shape, guide.shape, config)
    height, width, sample_count = noisy.shape
    planes = np.zeros((2, sample_count, plan.height * plan.width + RUN_LENGTH), np.float32)
    padding = ((0, plan.height - height), (0, plan.width - width), (0, 0))
    for image, target in zip((noisy, guide), planes, strict=True):
        pixels = np.pad(np.asarray(image, np.float32), padding, "reflect").reshape(-1, sample_count)
        target[:, :-RUN_LENGTH] = np.dot(plan.to_opponent, pixels.T)
    corners, tags = match_patches(planes[1, 0, :-RUN_LENGTH].reshape(plan.height, plan.width), plan)
    noise = np.dot(
        estimate_noise_planes(planes, corners, tags, plan)[:, :-RUN_LENGTH].T, plan.from_opponent.T
    )
    noise = noise.reshape(plan.height, plan.width, sample_count)[:height, :width]
    result: Floats = np.subtract(noisy, noise, dtype=np.float32)
    return result
