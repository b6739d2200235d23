"""The pixel bank on the GPU. `fastdenoise.backends.cpu.pixel_bank` cites the algorithm.

A block processes some rows of one tile. Each thread owns a short vertical strip, and keeps its pixels and
their K best keys in registers. For each offset, threads sum differences down their columns, exchange those
sums through shared memory, and sum them along the rows.
"""

import functools
import math

import numpy as np
from numba import cuda

from fastdenoise.backends.cpu import pixel_bank as cpu
from fastdenoise.backends.cpu.pixel_bank import TILE_HEIGHT, TILE_WIDTH
from fastdenoise.backends.cpu.ranking import NO_KEY, compute_tag_mask
from fastdenoise.backends.cuda.pixels import create_padded_luminance
from fastdenoise.backends.cuda.ranking import make_key
from fastdenoise.backends.cuda.runtime import (
    CudaArray,
    CudaKernel,
    DeviceImage,
    compile_cpu_helper,
    compile_cuda_kernel,
    launch_blocks,
    launch_threads,
)
from fastdenoise.backends.images import KernelArray
from fastdenoise.runtime.jit import get_python_function

_sample_offset = compile_cpu_helper(cpu.sample_offset)
_compute_float32_scale = compile_cpu_helper(cpu.compute_float32_scale)

_STRIP_HEIGHT = 4  # pixels per thread
_ROWS_PER_BLOCK = 2 * _STRIP_HEIGHT  # divides TILE_HEIGHT
_PIXELS_PER_ATOMIC = 256


@compile_cuda_kernel
def _find_extremes(levels: np.ndarray, extremes: np.ndarray) -> None:
    """Reduce the luminance to three values, with atomic minima.

    Parameters
    ----------
    levels : ndarray, (count,)
    extremes : ndarray, (3,)
        The smallest non-negative level, the smallest negative magnitude, and minus the largest finite one.
    """
    positive, negative, largest = math.inf, math.inf, 0.0
    for index in range(cuda.grid(1), len(levels), cuda.gridsize(1)):
        level = levels[index]
        if 0.0 <= level < positive:
            positive = level
        if 0.0 < -level < negative:
            negative = -level
        if largest < abs(level) < math.inf:
            largest = abs(level)
    cuda.atomic.min(extremes, 0, positive)
    cuda.atomic.min(extremes, 1, negative)
    cuda.atomic.min(extremes, 2, -largest)


@compile_cuda_kernel
def _convert_to_float32(levels: np.ndarray, extremes: np.ndarray, plane: np.ndarray) -> None:
    """Subtract the level nearest zero, and scale into float32, as the CPU does.

    Parameters
    ----------
    levels, plane : ndarray, (count,)
        The float64 input and the float32 output.
    extremes : ndarray, (3,)
        From `_find_extremes`.
    """
    index = cuda.grid(1)
    if index < len(levels):
        base = extremes[0] if extremes[0] <= extremes[1] else -extremes[1]
        plane[index] = (levels[index] - base) * _compute_float32_scale(-extremes[2])


@compile_cuda_kernel
def _sample_offsets(seed: int, spread: float, rule: int, offsets: np.ndarray) -> None:
    """Sample one candidate offset in each thread.

    Parameters
    ----------
    seed, spread, rule
        As in the CPU's `sample_offset`.
    offsets : ndarray, (tile rows, tile columns, candidate count, 2)
    """
    tile, candidate_index = divmod(cuda.grid(1), offsets.shape[2])
    row, column = divmod(tile, offsets.shape[1])
    if row < offsets.shape[0]:
        dy, dx = _sample_offset(seed, row, column, candidate_index, spread, rule)
        offsets[row, column, candidate_index, 0], offsets[row, column, candidate_index, 1] = dy, dx


@functools.cache
def _create_kernel(patch: int, k: int) -> CudaKernel:
    padded_width, padded_height = TILE_WIDTH + patch - 1, _STRIP_HEIGHT + patch - 1

    @compile_cuda_kernel
    def fill_bank(
        plane: np.ndarray,
        words: np.ndarray,
        offsets: np.ndarray,
        mask: int,
        bank: np.ndarray,
        indices: np.ndarray,
    ) -> None:
        """Fill `_ROWS_PER_BLOCK` rows of one tile in each block.

        Parameters
        ----------
        plane : ndarray, (H + patch − 1, W + patch − 1)
        words : ndarray, (H, W, C)
        offsets : ndarray
            From `_sample_offsets`.
        mask : int
            The tag bits of a key.
        bank : ndarray, (H, W, C, K)
        indices : ndarray, (H, W, K, 2)
            Ignored if it has one element.
        """
        sums = cuda.shared.array((2, _ROWS_PER_BLOCK, padded_width), np.float32)  # double buffering
        reference = cuda.local.array(padded_height, np.float32)
        differences = cuda.local.array(padded_height, np.float32)
        best = cuda.local.array((_STRIP_HEIGHT, k), np.uint32)
        height, width, channel_count = words.shape
        band, column = divmod(np.int64(cuda.blockIdx.x), offsets.shape[1])
        first, lane = cuda.threadIdx.x // padded_width * _STRIP_HEIGHT, cuda.threadIdx.x % padded_width
        top, x, row = (
            band * _ROWS_PER_BLOCK + first,
            column * TILE_WIDTH + lane,
            band * _ROWS_PER_BLOCK // TILE_HEIGHT,
        )
        last_row, last_column = plane.shape[0] - 1, plane.shape[1] - 1
        is_owner = lane < TILE_WIDTH and x < width and top < height  # the others only supply column sums
        for step in range(padded_height):
            reference[step] = plane[min(top + step, last_row), min(x, last_column)]
        for pixel in range(_STRIP_HEIGHT):
            for slot in range(k):
                best[pixel, slot] = NO_KEY

        for candidate_index in range(offsets.shape[2]):
            v = top + np.int64(offsets[row, column, candidate_index, 0])
            u = x + np.int64(offsets[row, column, candidate_index, 1])
            for step in range(padded_height):  # a clamped read affects only invalid candidates
                other = plane[min(max(v + step, 0), last_row), min(max(u, 0), last_column)]
                differences[step] = abs(reference[step] - other)
            for pixel in range(_STRIP_HEIGHT):
                total = np.float32(0)
                for step in range(patch):
                    total += differences[pixel + step]
                sums[candidate_index & 1, first + pixel, lane] = total
            cuda.syncthreads()
            if is_owner and 0 <= u < width:
                for pixel in range(_STRIP_HEIGHT):
                    total = np.float32(0)
                    for step in range(patch):
                        total += sums[candidate_index & 1, first + pixel, lane + step]
                    key = make_key(total, mask, candidate_index)
                    if 0 <= v + pixel < height and key < best[pixel, k - 1]:
                        for slot in range(k):
                            best[pixel, slot], key = min(best[pixel, slot], key), max(best[pixel, slot], key)

        # Dynamic indexing would spill `best` from registers, so the output loop reads a copy.
        found = cuda.local.array((_STRIP_HEIGHT, k), np.uint32)
        for pixel in range(_STRIP_HEIGHT):
            for slot in range(k):
                found[pixel, slot] = best[pixel, slot]
        for y in range(top, min(top + _STRIP_HEIGHT, height) if is_owner else top):
            v, u = y, x
            for slot in range(k):
                if found[y - top, slot] != NO_KEY:
                    candidate_index = int(found[y - top, slot]) & mask
                    v, u = (
                        y + offsets[row, column, candidate_index, 0],
                        x + offsets[row, column, candidate_index, 1],
                    )
                for channel in range(channel_count):
                    bank[y, x, channel, slot] = words[v, u, channel]
                if indices.size > 1:
                    indices[y, x, slot, 0], indices[y, x, slot, 1] = v, u

    return fill_bank


def _create_matching_plane(values: CudaArray, patch: int) -> CudaArray:
    luminance = create_padded_luminance(values, patch // 2, np.float64)
    levels, extremes = luminance.reshape(luminance.size), cuda.to_device(np.array([math.inf, math.inf, 0.0]))
    plane = cuda.device_array(luminance.size, np.float32)
    launch_threads(_find_extremes, -(-luminance.size // _PIXELS_PER_ATOMIC), levels, extremes)
    launch_threads(_convert_to_float32, luminance.size, levels, extremes, plane)
    return plane.reshape(luminance.shape)


def build_bank(
    array: KernelArray, k: int, search: cpu.SearchParameters, return_indices: bool
) -> tuple[KernelArray, KernelArray]:
    """Return the (H, W, C, k) bank and its (H, W, k, 2) indices, which are undefined unless requested.

    Parameters
    ----------
    array : array, (H, W) or (H, W, C)
    k, search, return_indices
        Validated by `fastdenoise.kernels.pixel_bank`.
    """
    candidate_count, patch, spread, seed, rule = search
    image = DeviceImage(array)
    plane, words = _create_matching_plane(image.values, patch), image.get_words()
    height, width, channel_count = words.shape
    tiles_per_row = -(-width // TILE_WIDTH)
    offsets = cuda.device_array((-(-height // TILE_HEIGHT), tiles_per_row, candidate_count, 2), np.int32)
    launch_threads(_sample_offsets, offsets.size // 2, seed, spread, rule, offsets)

    out = cuda.device_array((height, width, channel_count, k), words.dtype)
    indices = cuda.device_array((height, width, k, 2) if return_indices else (1, 1, 1, 1), np.int32)
    block_count, thread_count = (
        -(-height // _ROWS_PER_BLOCK) * tiles_per_row,
        _ROWS_PER_BLOCK // _STRIP_HEIGHT * (TILE_WIDTH + patch - 1),
    )
    launch_blocks(
        _create_kernel(patch, k),
        block_count,
        thread_count,
        plane,
        words,
        offsets,
        get_python_function(compute_tag_mask)(candidate_count),
        out,
        indices,
    )
    return image.export_result(out, image.dtype), image.export_result(indices)
