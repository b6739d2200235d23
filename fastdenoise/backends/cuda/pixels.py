"""Border reflection and luminance on the GPU."""

import numpy as np
from numba import cuda

from fastdenoise.backends.cpu import pixels
from fastdenoise.backends.cuda.runtime import (
    CudaArray,
    compile_cpu_helper,
    compile_cuda_kernel,
    launch_threads,
)

reflect_index = compile_cpu_helper(pixels.reflect_index)
_get_luminance_weight = compile_cpu_helper(pixels.get_luminance_weight)


@compile_cuda_kernel
def _fill_padded_luminance(values: np.ndarray, padding: int, plane: np.ndarray) -> None:
    """Write the luminance, padded by reflection, with one thread per output pixel.

    Parameters
    ----------
    values : ndarray, (H, W, C)
    padding : int
        Pixels on each side.
    plane : ndarray, (H + 2 × padding, W + 2 × padding)
    """
    y, x = divmod(cuda.grid(1), plane.shape[1])
    if y < plane.shape[0]:
        height, width, channel_count = values.shape
        row, column, total = reflect_index(y - padding, height), reflect_index(x - padding, width), 0.0
        for channel in range(channel_count):
            total += _get_luminance_weight(channel, channel_count) * np.float64(values[row, column, channel])
        plane[y, x] = total


def create_padded_luminance(values: CudaArray, padding: int, dtype: type[np.generic]) -> CudaArray:
    """Return an image's luminance, padded by reflection, as (H + 2 × padding, W + 2 × padding).

    Parameters
    ----------
    values : CudaArray, (H, W, C)
    padding : int
        Pixels on each side.
    dtype : NumPy float type
    """
    plane = cuda.device_array((values.shape[0] + 2 * padding, values.shape[1] + 2 * padding), dtype)
    launch_threads(_fill_padded_luminance, plane.size, values, padding, plane)
    return plane
