"""The downsampler on the GPU. A block reads its tile once, and computes in shared memory.

`fastdenoise.backends.cpu.downsample` cites the algorithm.
"""

import functools

import numpy as np
from numba import cuda

from fastdenoise.backends.cpu import downsample as cpu
from fastdenoise.backends.cuda.pixels import reflect_index
from fastdenoise.backends.cuda.runtime import (
    THREADS_PER_BLOCK,
    CudaKernel,
    DeviceImage,
    compile_cpu_helper,
    compile_cuda_kernel,
    compile_device_function,
    launch_blocks,
)
from fastdenoise.backends.images import KernelArray

_compute_sobel = compile_cpu_helper(cpu.compute_sobel)
_compute_gradient_key = compile_cpu_helper(cpu.compute_gradient_key)
_rank_block = compile_cpu_helper(cpu.rank_block)


def _get_tile_size(window: int) -> int:
    return 32 if window <= 7 else 16  # with its halo, a tile fits in 48 kB of shared memory


@compile_device_function
def _compute_window_key(sums: np.ndarray, y: int, x: int, window: int) -> float:
    gradient_x = gradient_y = 0.0
    for step in range(window):
        gradient_x += sums[0, y, x + step]
        gradient_y += sums[1, y, x + step]
    return _compute_gradient_key(gradient_x, gradient_y)


@functools.cache
def _create_kernel(window: int) -> CudaKernel:
    tile_size, radius = _get_tile_size(window), window // 2
    padded_size, plane_size = tile_size + 2 * radius, tile_size + 2 * radius + 2

    @compile_cuda_kernel
    def fill_downsampled(values: np.ndarray, words: np.ndarray, out: np.ndarray) -> None:
        """Downsample one tile in each block.

        Parameters
        ----------
        values, words : ndarray, (H, W, C)
            The image as the numbers whose gradient is taken, and as the words that are copied.
        out : ndarray, (4, H // 2, W // 2, C)
        """
        plane = cuda.shared.array((plane_size, plane_size), np.float64)
        sums = cuda.shared.array((2, tile_size, padded_size), np.float64)
        height, width, channel_count = values.shape
        row, column = divmod(np.int64(cuda.blockIdx.x), (2 * out.shape[2] + tile_size - 1) // tile_size)
        top, left = row * tile_size, column * tile_size
        row_count, column_count = (
            min(tile_size, 2 * out.shape[1] - top),
            min(tile_size, 2 * out.shape[2] - left),
        )

        for index in range(cuda.threadIdx.x, (row_count + 2 * radius + 2) * plane_size, THREADS_PER_BLOCK):
            y, x = index // plane_size, index % plane_size
            v, u, total = (
                reflect_index(top - radius - 1 + y, height),
                reflect_index(left - radius - 1 + x, width),
                0.0,
            )
            for channel in range(channel_count):
                total += np.float64(values[v, u, channel])
            plane[y, x] = total
        cuda.syncthreads()

        for index in range(cuda.threadIdx.x, row_count * padded_size, THREADS_PER_BLOCK):
            y, x = index // padded_size, index % padded_size
            if x < column_count + 2 * radius:
                # The box filter reflects the responses, so compute them at reflected positions.
                u = reflect_index(left - radius + x, width) - (left - radius)
                gradient_x = gradient_y = 0.0
                for step in range(window):
                    v = reflect_index(top - radius + y + step, height) - (top - radius)
                    a, b, c = plane[v, u], plane[v, u + 1], plane[v, u + 2]
                    d, e, f = plane[v + 2, u], plane[v + 2, u + 1], plane[v + 2, u + 2]
                    gradient_x += _compute_sobel(a, plane[v + 1, u], d, c, plane[v + 1, u + 2], f)
                    gradient_y += _compute_sobel(a, b, c, d, e, f)
                sums[0, y, x], sums[1, y, x] = gradient_x, gradient_y
        cuda.syncthreads()

        for index in range(cuda.threadIdx.x, row_count * tile_size // 4, THREADS_PER_BLOCK):
            y, x = index // (tile_size // 2) * 2, index % (tile_size // 2) * 2
            if x < column_count:
                ranks = _rank_block(
                    _compute_window_key(sums, y, x, window),
                    _compute_window_key(sums, y, x + 1, window),
                    _compute_window_key(sums, y + 1, x, window),
                    _compute_window_key(sums, y + 1, x + 1, window),
                )
                for rank in range(4):  # loop over outputs, so that a warp's writes coalesce
                    v = top + y + int(ranks[2] == rank or ranks[3] == rank)
                    u = left + x + int(ranks[1] == rank or ranks[3] == rank)
                    for channel in range(channel_count):
                        out[rank, v // 2, u // 2, channel] = words[v, u, channel]

    return fill_downsampled


def downsample_image(array: KernelArray, window: int) -> KernelArray:
    """Return the four half-size images along a new first axis, in order of increasing gradient.

    Parameters
    ----------
    array : array, (H, W) or (H, W, C)
    window : int
        Validated by `fastdenoise.kernels.gradient_downsample`.
    """
    image, tile_size = DeviceImage(array), _get_tile_size(window)
    words, (height, width) = image.get_words(), (size // 2 for size in image.shape[:2])
    shape = (4, height, width, *image.shape[2:])
    if height * width == 0:
        return [image.export_result(cuda.device_array(shape[1:], words.dtype), image.dtype)] * 4
    out = cuda.device_array((4, height, width, words.shape[2]), words.dtype)
    launch_blocks(
        _create_kernel(window),
        -(-2 * height // tile_size) * -(-2 * width // tile_size),
        THREADS_PER_BLOCK,
        image.values,
        words,
        out,
    )
    return image.export_result(out.reshape(shape), image.dtype)
