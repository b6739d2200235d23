"""The block matching of NL-Ridge on the GPU: one block per reference, with its window in shared memory.

Sorting all keys would need dozens of barriers. Instead, the k-th smallest of the threads' minimum keys is an
upper bound on the k-th smallest key. Few keys are within that bound, and each is ranked by counting.
"""

import functools

import numpy as np
from numba import cuda

from fastdenoise.backends.cpu.ranking import NO_KEY, compute_tag_mask
from fastdenoise.backends.cuda.ranking import make_key
from fastdenoise.backends.cuda.runtime import (
    THREADS_PER_BLOCK,
    CudaArray,
    CudaKernel,
    compile_cuda_kernel,
    compile_device_function,
    launch_blocks,
)
from fastdenoise.backends.nl_ridge_plan import NLRidgePlan
from fastdenoise.runtime.jit import get_python_function


@compile_device_function
def _compute_rank(key: np.uint32, keys: np.ndarray, count: int) -> int:
    rank = 0
    for index in range(count):
        rank += int(keys[index] < key)
    return rank


@functools.cache
def _create_kernel(patch_size: int, group_size: int, stride: int, search_size: int) -> CudaKernel:
    radius, window_size, count = search_size // 2, search_size + patch_size - 1, search_size * search_size
    keys_per_thread, mask = -(-count // THREADS_PER_BLOCK), get_python_function(compute_tag_mask)(count)

    @compile_cuda_kernel
    def match_reference(guide: np.ndarray, tags: np.ndarray) -> None:
        """Find one reference patch's group in each block.

        Parameters
        ----------
        guide : ndarray, (S, plan.height, plan.width)
            Only channel 0 is read.
        tags : ndarray, (grid rows, grid columns, group size)
            Output.
        """
        window = cuda.shared.array((window_size, window_size), np.float32)
        minima = cuda.shared.array(THREADS_PER_BLOCK, np.uint32)
        candidates = cuda.shared.array(count, np.uint32)
        bound = cuda.shared.array(1, np.uint32)
        candidate_count = cuda.shared.array(1, np.int32)
        keys = cuda.local.array(keys_per_thread, np.uint32)
        _, height, width = guide.shape
        thread = cuda.threadIdx.x
        row, column = divmod(np.int64(cuda.blockIdx.x), tags.shape[1])
        top, left = row * stride - radius, column * stride - radius
        for index in range(thread, window_size * window_size, THREADS_PER_BLOCK):
            y, x = index // window_size, index % window_size
            window[y, x] = guide[0, min(max(top + y, 0), height - 1), min(max(left + x, 0), width - 1)]
        if thread == 0:
            bound[0], candidate_count[0] = NO_KEY, 0
        cuda.syncthreads()

        minimum = np.uint32(NO_KEY)
        for slot in range(keys_per_thread):
            tag = slot * THREADS_PER_BLOCK + thread
            v, u = divmod((tag + count // 2) % count, search_size)
            keys[slot] = NO_KEY
            if tag < count and 0 <= top + v <= height - patch_size and 0 <= left + u <= width - patch_size:
                total = np.float32(0)
                for y in range(patch_size):
                    for x in range(patch_size):
                        difference = window[v + y, u + x] - window[radius + y, radius + x]
                        total += difference * difference
                keys[slot] = make_key(total, mask, tag)
            minimum = min(minimum, keys[slot])
        minima[thread] = minimum
        cuda.syncthreads()
        if minimum != NO_KEY and _compute_rank(minimum, minima, THREADS_PER_BLOCK) == group_size - 1:
            bound[0] = minimum
        cuda.syncthreads()
        for slot in range(keys_per_thread):
            if keys[slot] <= bound[0] and keys[slot] != NO_KEY:
                candidates[cuda.atomic.add(candidate_count, 0, 1)] = keys[slot]
        cuda.syncthreads()
        for index in range(thread, candidate_count[0], THREADS_PER_BLOCK):
            rank = _compute_rank(candidates[index], candidates, candidate_count[0])
            if rank < group_size:
                tags[row, column, rank] = candidates[index] & mask

    return match_reference


def match_patches(guide: CudaArray, plan: NLRidgePlan) -> CudaArray:
    """Return each reference's group, as (grid rows, grid columns, group size) indices into `plan.offsets`.

    Parameters
    ----------
    guide : CudaArray, (S, plan.height, plan.width)
        In opponent channels.
    plan : NLRidgePlan
    """
    tags = cuda.device_array((*plan.grid_shape, plan.group_size), np.int16)
    kernel = _create_kernel(plan.patch_size, plan.group_size, plan.stride, plan.search_size)
    launch_blocks(kernel, tags.size // plan.group_size, THREADS_PER_BLOCK, guide, tags)
    return tags
