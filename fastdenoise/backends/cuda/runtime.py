"""Compiles and launches CUDA kernels, and transfers images to and from the GPU."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import cuda

from fastdenoise.backends.images import (
    KernelArray,
    check_image,
    convert_to_float_values,
    convert_to_host_image,
    convert_to_raw_words,
)
from fastdenoise.runtime.jit import Function, get_python_function

# A Numba device array, as host code sees it. The simulator has a class of its own.
type CudaArray = Any
type CudaKernel = Callable[..., None]

THREADS_PER_BLOCK = 128

_WARNINGS_LOCK = threading.Lock()


def compile_cuda_kernel(function: Function, **options: int) -> CudaKernel:
    """Compile a kernel for `launch_blocks` or `launch_threads`.

    Parameters
    ----------
    function : callable
    **options : int
        Passed to `numba.cuda.jit`.
    """
    return cast(CudaKernel, cuda.jit(**options)(function))


def compile_device_function[F: Function](function: F) -> F:
    """Compile a helper that CUDA kernels call.

    Parameters
    ----------
    function : callable
    """
    return cast(F, cuda.jit(device=True)(function))


def compile_cpu_helper[F: Function](helper: F) -> F:
    """Compile a scalar helper of the CPU kernels as a device function, from the same source.

    Parameters
    ----------
    helper : callable
        From `compile_inline`. It calls no other helper.
    """
    return compile_device_function(get_python_function(helper))


def launch_blocks(kernel: CudaKernel, block_count: int, thread_count: int, *arguments: object) -> None:
    """Launch a kernel on a one-dimensional grid.

    Parameters
    ----------
    kernel : CudaKernel
    block_count, thread_count : int
        The blocks in the grid, and the threads in a block.
    *arguments
        The kernel's arguments.
    """
    # Numba warns about low occupancy, which a caller with a small image cannot act on.
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # terminal escape codes may come first
        configured = kernel[int(block_count), thread_count]  # type: ignore[index]
    configured(*arguments)


def launch_threads(kernel: CudaKernel, thread_count: int, *arguments: object) -> None:
    """Launch a kernel in blocks of `THREADS_PER_BLOCK`.

    Parameters
    ----------
    kernel : CudaKernel
    thread_count : int
        The minimum number of threads; the kernel ignores the excess.
    *arguments
        The kernel's arguments.
    """
    launch_blocks(kernel, -(-thread_count // THREADS_PER_BLOCK), THREADS_PER_BLOCK, *arguments)


@compile_cuda_kernel
def _write_thread_indices(indices: np.ndarray) -> None:
    """Write each thread's index.

    Parameters
    ----------
    indices : ndarray, (thread count,)
    """
    indices[cuda.threadIdx.x] = cuda.threadIdx.x


def check_launch() -> None:
    """Raise unless a kernel runs. A GPU or driver that is too old for the compiler still gives a context."""
    cuda.current_context()
    indices = cuda.to_device(np.zeros(2, np.int32))
    launch_blocks(_write_thread_indices, 1, 2, indices)
    if (result := indices.copy_to_host().tolist()) != [0, 1]:
        raise RuntimeError(f"a test kernel returned {result}, expected [0, 1]")


class DeviceImage:
    """A validated image on the GPU. `values` is its (H, W, C) device array.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
        A host array is uploaded. An object with `__cuda_array_interface__` is used without a copy.
    """

    def __init__(self, image: KernelArray) -> None:
        interface = getattr(image, "__cuda_array_interface__", None)
        self._host_image = None
        if interface is None:
            self._host_image = convert_to_host_image(image)
            self.shape, self.dtype = self._host_image.shape, self._host_image.dtype
            self.values = cuda.to_device(convert_to_float_values(self._host_image))
            return
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        check_image(self.shape, self.dtype)
        if len(self.shape) == 2:  # add a channel axis, for any strides
            strides = interface.get("strides") and (*interface["strides"], self.dtype.itemsize)
            interface = {**interface, "shape": (*self.shape, 1), "strides": strides}
        self.values = cuda.from_cuda_array_interface(interface, owner=image)
        if "stream" not in interface:  # torch exports no stream, and may still be writing on any
            cuda.synchronize()

    def get_words(self) -> CudaArray:
        """Return the (H, W, C) pixels with their original bits: `values`, unless the upload converted it."""
        if self._host_image is None or self.values.dtype == self.dtype:
            return self.values
        return cuda.to_device(convert_to_raw_words(self._host_image))

    def export_result(self, result: CudaArray, dtype: np.dtype | None = None) -> KernelArray:
        """Return a result on the host if the image came from there, and otherwise on the device.

        Parameters
        ----------
        result : CudaArray
        dtype : numpy.dtype, optional
            The dtype as which a host result is viewed.
        """
        if self._host_image is not None:
            return result.copy_to_host().view(dtype or result.dtype)
        cuda.synchronize()  # the caller may read it on any stream
        return result
