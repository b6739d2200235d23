"""The steps of NL-Ridge on the GPU. `fastdenoise.backends.nl_ridge_plan` describes the algorithm."""

import numpy as np
from numba import cuda

from fastdenoise.backends.cuda.nl_ridge.matching import match_patches
from fastdenoise.backends.cuda.nl_ridge.ridge import accumulate_noise
from fastdenoise.backends.cuda.pixels import reflect_index
from fastdenoise.backends.cuda.runtime import (
    DeviceImage,
    compile_cuda_kernel,
    launch_threads,
)
from fastdenoise.backends.images import KernelArray
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig, create_plan


@compile_cuda_kernel
def _prepare_planes(
    noisy: np.ndarray, guide: np.ndarray, to_opponent: np.ndarray, planes: np.ndarray, sums: np.ndarray
) -> None:
    """Pad both images by reflection, convert them to opponent channels, and zero the sums.

    Parameters
    ----------
    noisy, guide : ndarray, (H, W, S)
    to_opponent : ndarray, (S, S)
    planes, sums : ndarray, (2, S, plan.height, plan.width)
        Outputs.
    """
    y, x = divmod(cuda.grid(1), planes.shape[3])
    if y < planes.shape[2]:
        height, width, sample_count = noisy.shape
        v, u = reflect_index(y, height), reflect_index(x, width)
        for channel in range(sample_count):
            value = guide_value = np.float32(0)
            for sample in range(sample_count):
                value += to_opponent[channel, sample] * np.float32(noisy[v, u, sample])
                guide_value += to_opponent[channel, sample] * np.float32(guide[v, u, sample])
            planes[0, channel, y, x], planes[1, channel, y, x] = value, guide_value
            sums[0, channel, y, x] = sums[1, channel, y, x] = 0


@compile_cuda_kernel
def _subtract_noise(
    noisy: np.ndarray, sums: np.ndarray, taper: np.ndarray, from_opponent: np.ndarray, out: np.ndarray
) -> None:
    """Normalise the summed noise estimates by their tapered weights, and subtract them from the image.

    Parameters
    ----------
    noisy, out : ndarray, (H, W, S)
    sums : ndarray, (2, S, plan.height, plan.width)
        From `accumulate_noise`.
    taper : ndarray, (patch size,)
    from_opponent : ndarray, (S, S)
    """
    height, width, sample_count = out.shape
    y, x = divmod(cuda.grid(1), width)
    if y < height:
        for sample in range(sample_count):
            out[y, x, sample] = 0
        for channel in range(sample_count):
            weight = np.float32(0)
            for dy in range(min(len(taper), y + 1)):
                for dx in range(min(len(taper), x + 1)):
                    weight += taper[dy] * taper[dx] * np.float32(sums[1, channel, y - dy, x - dx])
            noise = np.float32(sums[0, channel, y, x]) / weight if weight > 0 else np.float32(0)
            for sample in range(sample_count):
                out[y, x, sample] += from_opponent[sample, channel] * noise
        for sample in range(sample_count):
            out[y, x, sample] = np.float32(noisy[y, x, sample]) - out[y, x, sample]


def apply_nl_ridge(noisy: KernelArray, guide: KernelArray, config: NLRidgeConfig) -> KernelArray:
    """Return the float32 (H, W, S) estimate of the clean image, on the device that holds `noisy`.

    Parameters
    ----------
    noisy, guide : array, (H, W, S)
        The image and a first estimate of it, in noise standard deviations.
    config : NLRidgeConfig
    """
    plan = create_plan(noisy.shape, guide.shape, config)
    image, guide_image = DeviceImage(noisy), DeviceImage(guide)
    height, width, sample_count = image.shape
    shape = (2, sample_count, plan.height, plan.width)
    planes, sums = cuda.device_array(shape, np.float32), cuda.device_array(shape, np.int64)
    to_opponent, from_opponent, taper = map(
        cuda.to_device, (plan.to_opponent, plan.from_opponent, plan.taper)
    )
    launch_threads(
        _prepare_planes, plan.height * plan.width, image.values, guide_image.values, to_opponent, planes, sums
    )
    accumulate_noise(planes[0], planes[1], match_patches(planes[1], plan), plan, taper, sums)
    out = cuda.device_array(image.shape, np.float32)
    launch_threads(_subtract_noise, height * width, image.values, sums, taper, from_opponent, out)
    return image.export_result(out)
