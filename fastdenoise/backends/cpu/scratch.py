"""Scratch arrays that start on a cache line: a vector access that spans two lines costs twice as much."""

import math

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.runtime.jit import compile_kernel


@compile_kernel
def allocate_aligned_zeros(size: int) -> Floats:
    """Return aligned float32 zeros. Kernels can call this too.

    Parameters
    ----------
    size : int
        The number of elements.
    """
    memory = np.zeros(size + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + size]


def allocate_aligned(*shape: int) -> Floats:
    """Return an aligned, uninitialised float32 array.

    Parameters
    ----------
    *shape : int
    """
    size = math.prod(shape)
    memory = np.empty(size + 16, np.float32)
    start = -memory.__array_interface__["data"][0] % 64 // 4
    return memory[start : start + size].reshape(shape)
