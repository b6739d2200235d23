"""The linear algebra of NL-Ridge on the GPU: one block per group, and 4 × 4 matrix entries per thread.

`fastdenoise.backends.cpu.nl_ridge.ridge` gives the formulas. The matrix stays in registers from the Gram
products to the weights. Estimates are summed in fixed point, so the order of atomic additions has no effect.
"""

import functools
import math

import numpy as np
from numba import config, cuda

from fastdenoise.backends.cuda.runtime import (
    CudaArray,
    CudaKernel,
    compile_cuda_kernel,
    compile_device_function,
    launch_blocks,
)
from fastdenoise.backends.nl_ridge_plan import DIAGONAL_LOADING, NLRidgePlan

_TILE_SIZE = 4
_FIXED_POINT_SCALE = 2.0**26
# With more registers the largest group's 576 threads would not launch. The simulator rejects the option.
_COMPILE_OPTIONS = {} if config.ENABLE_CUDASIM else {"max_registers": 96}


@compile_device_function
def _fill_entries(entries: np.ndarray, value: float) -> None:
    for a in range(_TILE_SIZE):
        for b in range(_TILE_SIZE):
            entries[a, b] = value


@compile_device_function
def _load_patches(
    image: np.ndarray, members: np.ndarray, first: int, patch_size: int, chunk: np.ndarray
) -> None:
    """Load each patch's pixels from index `first` on into `chunk`, minus the reference's."""
    cuda.syncthreads()
    for index in range(cuda.threadIdx.x, len(chunk) * len(members), cuda.blockDim.x):
        member, t = index // len(chunk), index % len(chunk)
        y, x = (first + t) // patch_size, (first + t) % patch_size
        if y < patch_size:
            pixel = image[members[member, 0] + y, members[member, 1] + x]
            chunk[t, member] = pixel - image[members[0, 0] + y, members[0, 1] + x]
        else:
            chunk[t, member] = 0
    cuda.syncthreads()


@compile_device_function
def _get_ridge(table: np.ndarray, members: np.ndarray, i: int, j: int) -> np.float32:
    centre = len(table) // 2
    dy, dx = members[i, 0] - members[j, 0], members[i, 1] - members[j, 1]
    return np.float32(table[centre + dy, centre + dx])


@compile_device_function
def _sweep_matrix(entries: np.ndarray, i0: int, j0: int, side: int, lines: np.ndarray) -> None:
    """Turn Q into −Q⁻¹ with the sweep operator. `lines` is double-buffered, for one barrier per pivot."""
    for pivot in range(_TILE_SIZE * side):
        line = lines[pivot & 1]
        for a in range(_TILE_SIZE):
            for b in range(_TILE_SIZE):
                if i0 + a * side == pivot:
                    line[j0 + b * side] = entries[a, b]
        cuda.syncthreads()
        scale = np.float32(1) / np.float32(math.sqrt(abs(line[pivot])))
        for a in range(_TILE_SIZE):
            for b in range(_TILE_SIZE):
                i, j = i0 + a * side, j0 + b * side
                one = (np.float32(-1) if i == pivot else line[i]) * scale
                other = (np.float32(-1) if j == pivot else line[j]) * scale
                entries[a, b] = (np.float32(0) if i == pivot or j == pivot else entries[a, b]) - one * other


@compile_device_function
def _store_entries(entries: np.ndarray, i0: int, j0: int, side: int, matrix: np.ndarray) -> None:
    cuda.syncthreads()
    for a in range(_TILE_SIZE):
        for b in range(_TILE_SIZE):
            matrix[i0 + a * side, j0 + b * side] = entries[a, b]
    cuda.syncthreads()


@functools.cache
def _create_kernel(patch_size: int, k: int, stride: int, is_white: bool) -> CudaKernel:
    side, pitch = k // _TILE_SIZE, k + 1
    pixels_per_thread = _TILE_SIZE if k <= 72 else 1  # to fit in 48 kB of shared memory
    chunk_size, thread_count = side * pixels_per_thread, side * side

    def filter_group(
        noisy: np.ndarray,
        guide: np.ndarray,
        tags: np.ndarray,
        offsets: np.ndarray,
        table: np.ndarray,
        taper: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        """Filter one channel of one group in each block.

        Parameters
        ----------
        noisy, guide, tags, taper, sums
            As in `accumulate_noise`.
        offsets, table : ndarray
            The plan's `offsets` and `ridge_table`.
        """
        matrix = cuda.shared.array((k, pitch), np.float32)
        chunk = cuda.shared.array((chunk_size, pitch), np.float32)
        lines = cuda.shared.array((2, k), np.float32)
        members = cuda.shared.array((k, 2), np.int32)
        entries = cuda.local.array((_TILE_SIZE, _TILE_SIZE), np.float32)
        thread = cuda.threadIdx.x
        i0, j0 = thread // side, thread % side  # entry (a, b) is at (i0 + a × side, j0 + b × side)
        reference, channel = divmod(np.int64(cuda.blockIdx.x), len(noisy))
        row, column = divmod(reference, tags.shape[1])
        for i in range(thread, k, thread_count):
            members[i, 0] = row * stride + offsets[tags[row, column, i], 0]
            members[i, 1] = column * stride + offsets[tags[row, column, i], 1]

        _fill_entries(entries, 0)
        for first in range(0, patch_size * patch_size, chunk_size):
            _load_patches(guide[channel], members, first, patch_size, chunk)
            for t in range(chunk_size):
                for a in range(_TILE_SIZE):
                    for b in range(_TILE_SIZE):
                        entries[a, b] += chunk[t, i0 + a * side] * chunk[t, j0 + b * side]
        for a in range(_TILE_SIZE):
            entries[a, a] *= np.float32(1 + DIAGONAL_LOADING if i0 == j0 else 1)
            for b in range(_TILE_SIZE):
                entries[a, b] += _get_ridge(table, members, i0 + a * side, j0 + b * side)
        _sweep_matrix(entries, i0, j0, side, lines)

        _store_entries(entries, i0, j0, side, matrix)
        for i in range(thread, k, thread_count):
            total = np.float32(0)
            for j in range(k):
                total += matrix[i, j]
            lines[0, i] = total
        cuda.syncthreads()
        total = np.float32(0)
        for i in range(k):
            total += lines[0, i]
        factor = _get_ridge(table, members, 0, 0) if is_white else np.float32(1)
        for a in range(_TILE_SIZE):
            fraction = lines[0, i0 + a * side] / total
            for b in range(_TILE_SIZE):
                entries[a, b] = factor * (fraction * lines[0, j0 + b * side] - entries[a, b])
        _store_entries(entries, i0, j0, side, matrix)
        if not is_white:
            _fill_entries(entries, 0)
            for m in range(k):
                for a in range(_TILE_SIZE):
                    ridge = _get_ridge(table, members, i0 + a * side, m)
                    for b in range(_TILE_SIZE):
                        entries[a, b] += ridge * matrix[m, j0 + b * side]
            _store_entries(entries, i0, j0, side, matrix)

        for i in range(thread, k, thread_count):
            noise_gain = np.float32(1) - matrix[i, i] - matrix[i, i]
            for j in range(k):
                noise_gain += matrix[i, j] * matrix[i, j]
            lines[1, i] = weight = np.float32(_FIXED_POINT_SCALE) / noise_gain
            if weight < math.inf:  # a group that contains a NaN removes no noise
                cuda.atomic.add(sums, (1, channel, members[i, 0], members[i, 1]), np.int64(weight))
        for first in range(0, patch_size * patch_size, chunk_size):
            _load_patches(noisy[channel], members, first, patch_size, chunk)
            _fill_entries(entries, 0)
            for m in range(k):
                for a in range(_TILE_SIZE):
                    for b in range(pixels_per_thread):
                        entries[a, b] += matrix[i0 + a * side, m] * chunk[j0 + b * side, m]
            for a in range(_TILE_SIZE):
                for b in range(pixels_per_thread):
                    i, t = i0 + a * side, first + j0 + b * side
                    y, x = t // patch_size, t % patch_size
                    if y < patch_size:
                        contribution = entries[a, b] * lines[1, i] * taper[y] * taper[x]
                        if abs(contribution) < 2.0**56:
                            position = (0, channel, members[i, 0] + y, members[i, 1] + x)
                            cuda.atomic.add(sums, position, np.int64(contribution))

    return compile_cuda_kernel(filter_group, **_COMPILE_OPTIONS)


def accumulate_noise(
    noisy: CudaArray, guide: CudaArray, tags: CudaArray, plan: NLRidgePlan, taper: CudaArray, sums: CudaArray
) -> None:
    """Accumulate every group's weighted noise estimates.

    Parameters
    ----------
    noisy, guide : CudaArray, (S, plan.height, plan.width)
        In opponent channels.
    tags : CudaArray
        From `match_patches`.
    plan : NLRidgePlan
    taper : CudaArray, (patch size,)
    sums : CudaArray of int64, (2, S, plan.height, plan.width)
        `sums[0]` accumulates the estimates, and `sums[1]` their weights at each patch's top left pixel.
    """
    kernel = _create_kernel(plan.patch_size, plan.group_size, plan.stride, plan.has_white_noise)
    tables = cuda.to_device(plan.offsets.astype(np.int32)), cuda.to_device(plan.ridge_table)
    block_count, thread_count = (
        tags.size // plan.group_size * noisy.shape[0],
        (plan.group_size // _TILE_SIZE) ** 2,
    )
    launch_blocks(kernel, block_count, thread_count, noisy, guide, tags, *tables, taper, sums)
