"""Training losses. Each maps (output, targets) to its value and its gradient with respect to the output.

Both stay on the output's device: reading the value would synchronise with the GPU at every step.
"""

import functools
import math
from collections.abc import Hashable
from types import ModuleType

import numpy as np

from fastdenoise.network.interfaces import DeviceArray, get_namespace


def compute_log_mse_loss(
    output: DeviceArray, targets: DeviceArray, floor: float = 0.03
) -> tuple[DeviceArray, DeviceArray]:
    """Compute the mean over images of log(MSE + floor). As with PSNR, no one image dominates the mean.

    Parameters
    ----------
    output, targets : DeviceArray, (N, H, W, C)
        In noise standard deviations.
    floor : float
        In noise variances. It bounds the gradient of an image with almost no error.

    Returns
    -------
    loss : DeviceArray, scalar
    gradient : DeviceArray, (N, H, W, C)
    """
    error = output - targets
    floored_mse = (error * error).mean(axis=(1, 2, 3), keepdims=True) + floor
    return get_namespace(error).log(floored_mse).mean(), error * (2 / math.prod(error.shape) / floored_mse)


@functools.lru_cache(maxsize=8)
def _create_frequency_weights(
    height: int, width: int, radius: float, namespace: ModuleType, device: Hashable
) -> DeviceArray:
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    weights = np.where(frequency <= radius, 0.5, 1.0).astype(np.float32)[..., None]
    return namespace.asarray(weights, device=device)


def compute_spectral_loss(
    output: DeviceArray, targets: DeviceArray, radius: float
) -> tuple[DeviceArray, DeviceArray]:
    """Compute the spectral weighted loss of ZS-HPD [1]_: the error's power, halved at low frequencies.

    By Parseval's theorem, this is the mean product of the error and the error filtered by the weights.

    Parameters
    ----------
    output, targets : DeviceArray, (N, H, W, C)
    radius : float
        The highest frequency with weight 0.5, in cycles per pixel.

    Returns
    -------
    loss : DeviceArray, scalar
    gradient : DeviceArray, (N, H, W, C)

    References
    ----------
    .. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.
    """
    error = output - targets
    namespace, (height, width) = get_namespace(error), error.shape[1:3]
    fft_arguments = ((height, width), (1, 2), "ortho")
    weights = _create_frequency_weights(height, width, radius, namespace, error.device)
    spectrum = namespace.fft.rfft2(error, *fft_arguments) * weights
    filtered = namespace.fft.irfft2(spectrum, *fft_arguments).ravel().reshape(error.shape)  # contiguous
    return (error * filtered).mean(), filtered * (2 / math.prod(error.shape))
