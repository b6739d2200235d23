"""torch's execution context on the CPU or a GPU, isolated from the caller's own use of torch.

All work runs on dedicated worker threads. They inherit none of the caller's modes (autocast, no_grad, a
default device). Each uses one core, so that rounding is independent of the thread count, and has its own
CUDA stream, so that one tile's transfers overlap another's computation.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from fastdenoise.backends.cuda.availability import is_out_of_memory
from fastdenoise.backends.torch.memory import GpuMemoryError
from fastdenoise.runtime.threads import create_persistent_pool, limit_threads

_STREAM_COUNT = 4  # enough to hide the transfers; each stream holds one tile's activations

_backends: Any = torch.backends  # its settings are dynamic attributes
# TF32, cuDNN's default, has a 10-bit mantissa: it rounds 10⁴ noise standard deviations to a multiple of 8.
_FLAGS = (
    (_backends.cudnn.conv, "fp32_precision", "ieee"),
    (_backends.cuda.matmul, "fp32_precision", "ieee"),
    (_backends.mkldnn.conv, "fp32_precision", "ieee"),
    (_backends.mkldnn.matmul, "fp32_precision", "ieee"),
    (_backends.cudnn, "deterministic", True),
    (_backends.cudnn, "benchmark", False),
)


class _ProcessState:
    """Guards torch's process-wide settings."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._restore_stack = threading.Lock(), 0, contextlib.ExitStack()
        self._thread_state = threading.local()

    @property
    def is_worker_thread(self) -> bool:
        return hasattr(self._thread_state, "is_worker")

    @contextlib.contextmanager
    def override_flags(self) -> Iterator[None]:
        """Apply `_FLAGS` when the first thread enters, and restore them when the last one exits."""
        with self._lock:
            for owner, name, value in () if self._user_count else _FLAGS:
                if (previous := getattr(owner, name)) != value:
                    self._restore_stack.callback(setattr, owner, name, previous)
                    setattr(owner, name, value)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._restore_stack.close()

    def register_worker(self) -> None:
        """Limit the calling thread to one core."""
        with self._lock:
            # `set_num_threads` also sets the default for later threads, so another thread restores that.
            restore = threading.Thread(target=torch.set_num_threads, args=(torch.get_num_threads(),))
            torch.set_num_threads(1)
            restore.start()
            restore.join()
        self._thread_state.is_worker = True


# By process ID: a forked child inherits locks and pools, but not their threads.
_process_states: dict[int, _ProcessState] = {}


def _get_process_state() -> _ProcessState:
    return _process_states.get(os.getpid()) or _process_states.setdefault(os.getpid(), _ProcessState())


class TorchDevice:
    """Runs torch on the CPU. `run`, `to_device` and `to_host` are those of `NetworkBackend`.

    Parameters
    ----------
    worker_count : int
        The maximum number of concurrent `run` calls.
    """

    def __init__(self, worker_count: int) -> None:
        self._get_pool = functools.cache(
            lambda pid: create_persistent_pool(worker_count, "fastdenoise-torch")
        )
        self._get_pool(os.getpid())  # create it now, before two threads can race to

    def _initialise_worker(self) -> None:
        _get_process_state().register_worker()

    def run[Result](self, function: Callable[[], Result]) -> Result:
        if _get_process_state().is_worker_thread:
            return function()
        return self._get_pool(os.getpid()).submit(self._run_on_worker, function).result()

    def _run_on_worker[Result](self, function: Callable[[], Result]) -> Result:
        try:
            if not _get_process_state().is_worker_thread:
                self._initialise_worker()
            with _get_process_state().override_flags(), limit_threads(1):
                return function()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        raise GpuMemoryError  # outside the handler: the original traceback keeps the tensors alive

    def to_device(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        return array if isinstance(array, torch.Tensor) else self.run(lambda: self._upload(array))

    def to_host(self, array: torch.Tensor) -> np.ndarray:
        return self.run(lambda: self._download(array))

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        # torch rejects a negative stride even on an axis of length 1, which NumPy considers contiguous.
        shareable = array.flags.c_contiguous and array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if shareable else array.copy())

    def _download(self, tensor: torch.Tensor) -> np.ndarray:
        return tensor.contiguous().numpy()

    def synchronize(self) -> None:
        """Wait for the calling worker's pending operations, so that other workers may read their results."""


class TorchGpu(TorchDevice):
    """Runs torch on the first visible GPU. Transfers use pinned memory, so that uploads are asynchronous."""

    torch_device = torch.device("cuda", 0)

    def _initialise_worker(self) -> None:
        torch.cuda.set_device(self.torch_device)
        torch.cuda.set_stream(torch.cuda.Stream(self.torch_device))
        super()._initialise_worker()

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        # torch's allocator does not reuse pinned memory until the copy from it completes.
        pinned = torch.empty(
            array.shape, dtype=getattr(torch, array.dtype.name), device="cpu", pin_memory=True
        )
        pinned.numpy()[...] = array
        return pinned.to(self.torch_device, non_blocking=True)

    def _download(self, tensor: torch.Tensor) -> np.ndarray:
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        pinned.copy_(tensor, non_blocking=True)
        self.synchronize()
        return pinned.numpy().copy()  # pinned memory is limited, and a result may be long-lived

    def synchronize(self) -> None:
        torch.cuda.current_stream().synchronize()


# By (device, single_stream). Training needs one stream: each step reads the previous step's pending result.
DEVICES: dict[tuple[str, bool], TorchDevice] = {
    ("cuda", False): TorchGpu(_STREAM_COUNT),
    ("cuda", True): TorchGpu(1),
}
DEVICES |= dict.fromkeys([("cpu", False), ("cpu", True)], TorchDevice(os.cpu_count() or 1))
