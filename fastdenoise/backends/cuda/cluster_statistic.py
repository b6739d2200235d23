"""The clustering statistic on the GPU. A thread sorts its pixel's disc in a column of shared memory.

Every thread runs the same sorting network, so a warp has no divergence and no bank conflict.
`fastdenoise.backends.cpu.cluster_statistic` cites the algorithm.
"""

import functools

import numpy as np
from numba import cuda

from fastdenoise.arrays import select_float_dtype
from fastdenoise.backends.cpu import cluster_statistic as cpu
from fastdenoise.backends.cuda.pixels import create_padded_luminance
from fastdenoise.backends.cuda.runtime import (
    THREADS_PER_BLOCK,
    CudaKernel,
    DeviceImage,
    compile_cpu_helper,
    compile_cuda_kernel,
    launch_blocks,
)
from fastdenoise.backends.images import KernelArray
from fastdenoise.runtime.jit import get_python_function

_sort_pair = compile_cpu_helper(cpu.sort_pair)
_compute_unit_scale = compile_cpu_helper(cpu.compute_unit_scale)
_compute_split_ratio = compile_cpu_helper(cpu.compute_split_ratio)

_SHARED_BYTES = 48 * 1024


@functools.cache
def _create_kernel(radius: int, dtype: np.dtype) -> tuple[CudaKernel, int, np.ndarray]:
    """Return the kernel, its threads per block, and the sorting network, which can exceed constant memory."""
    offsets = (cpu.create_disc_offsets(radius) + radius).astype(np.int16)
    count = len(offsets)
    network = cpu.create_sorting_network(count).astype(np.int16)
    weights = np.array(
        [
            0.0,
            *(
                get_python_function(cpu.compute_cut_weight)(lower_count, count)
                for lower_count in range(1, count)
            ),
        ]
    )
    thread_count = min(THREADS_PER_BLOCK, _SHARED_BYTES // (count * dtype.itemsize))
    scalar_type = dtype.type

    @compile_cuda_kernel
    def split_discs(plane: np.ndarray, pairs: np.ndarray, statistic: np.ndarray, cut: np.ndarray) -> None:
        """Find the best split of one pixel's disc in each thread.

        Parameters
        ----------
        plane : ndarray, (H + 2 × radius, W + 2 × radius)
            The padded luminance.
        pairs : ndarray, (comparator count, 2)
            The sorting network.
        statistic, cut : ndarray, (H, W)
            Outputs.
        """
        discs = cuda.shared.array((count, thread_count), scalar_type)
        y, x = divmod(cuda.grid(1), statistic.shape[1])
        if y >= statistic.shape[0]:
            return
        thread = cuda.threadIdx.x
        for index in range(count):
            discs[index, thread] = plane[y + np.int64(offsets[index, 0]), x + np.int64(offsets[index, 1])]
        for step in range(len(pairs)):
            one, other = pairs[step, 0], pairs[step, 1]
            discs[one, thread], discs[other, thread] = _sort_pair(discs[one, thread], discs[other, thread])

        lowest, highest = np.float64(discs[0, thread]), np.float64(discs[count - 1, thread])
        mean = deviation_sum = best = 0.0
        for index in range(count):
            mean += (np.float64(discs[index, thread]) - lowest) * (1.0 / count)
        lower_count = 1
        for index in range(1, count):
            deviation_sum += mean - (np.float64(discs[index - 1, thread]) - lowest)
            if deviation_sum * weights[index] > best:
                best, lower_count = deviation_sum * weights[index], index
        scale = _compute_unit_scale(lowest, highest)
        squares = low_sum = high_sum = 0.0
        for index in range(count):
            distance = (
                np.float64(discs[index, thread]) - (lowest if index < lower_count else highest)
            ) * scale
            squares += distance * distance
            low_sum += distance if index < lower_count else 0.0
            high_sum += 0.0 if index < lower_count else distance
        ratio = _compute_split_ratio(best * scale, squares, low_sum, high_sum, lower_count, count)
        statistic[y, x] = ratio
        cut[y, x] = discs[lower_count - 1, thread] if ratio == ratio else ratio

    return split_discs, thread_count, network


def compute_statistic(array: KernelArray, radius: int) -> tuple[KernelArray, KernelArray]:
    """Return the (H, W) statistic and cut.

    Parameters
    ----------
    array : array, (H, W) or (H, W, C)
    radius : int
        Validated by `fastdenoise.kernels.cluster_statistic`.
    """
    image = DeviceImage(array)
    dtype = select_float_dtype(image.dtype)
    kernel, thread_count, network = _create_kernel(radius, dtype)
    plane = create_padded_luminance(image.values, radius, dtype.type)
    ratio, cut = cuda.device_array(image.shape[:2], dtype), cuda.device_array(image.shape[:2], dtype)
    launch_blocks(
        kernel, -(-ratio.size // thread_count), thread_count, plane, cuda.to_device(network), ratio, cut
    )
    return image.export_result(ratio), image.export_result(cut)
