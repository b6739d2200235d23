"""Border reflection and luminance, shared by the CPU and CUDA image kernels."""

import numpy as np

from fastdenoise.runtime.jit import compile_exact_kernel, compile_inline


@compile_inline
def reflect_index(index: int, size: int) -> int:
    """Return the index that `np.pad(..., "reflect")` reads.

    Parameters
    ----------
    index : int
        May be any distance outside the axis.
    size : int
        The length of the axis.
    """
    if 0 <= index < size:
        return index
    period = max(2 * size - 2, 1)
    index = abs(index) % period
    return min(index, period - index)


@compile_inline
def get_luminance_weight(channel: int, channel_count: int) -> float:
    """Return a channel's weight in the luminance: ITU-R BT.601 for three channels, and equal otherwise.

    Parameters
    ----------
    channel, channel_count : int
    """
    if channel_count != 3:
        return 1.0 / channel_count
    return 0.299 if channel == 0 else 0.587 if channel == 1 else 0.114


@compile_exact_kernel
def fill_padded_luminance(values: np.ndarray, padding: int, plane: np.ndarray) -> None:
    """Write an image's luminance, padded by reflection, into `plane`.

    Parameters
    ----------
    values : ndarray, (H, W, C)
    padding : int
        Pixels on each side.
    plane : ndarray, (H + 2 × padding, W + 2 × padding)
    """
    height, width, channel_count = values.shape
    total = np.empty(width)
    for y in range(height + 2 * padding):
        source, target = values[reflect_index(y - padding, height)], plane[y]
        for x in range(width):
            total[x] = 0.0
        for channel in range(channel_count):
            weight = get_luminance_weight(channel, channel_count)
            for x in range(width):
                total[x] += weight * source[x, channel]
        interior = target[padding:]
        for x in range(width):
            interior[x] = total[x]
        for x in range(padding):
            target[x] = total[reflect_index(x - padding, width)]
            interior[width + x] = total[reflect_index(width + x, width)]
