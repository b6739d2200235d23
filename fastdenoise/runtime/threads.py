"""The thread limit, and the pool that runs `nogil` kernels."""

import contextlib
import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from pathlib import Path

from fastdenoise.runtime.blas import limit_blas_threads

type Span = tuple[int, int]  # the start and stop of a range, as kernels take them

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@functools.cache
def _read_cgroup_quota() -> float:
    """Return the smallest CPU quota, in cores, of this process's cgroup and its ancestors."""
    core_count = math.inf
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for directory in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # no quota reads "max" or -1
                    base = Path(f"/sys/fs/cgroup/{controllers}/{directory}")
                    quota, period = map(
                        int, " ".join((base / name).read_text() for name in file_names).split()
                    )
                    core_count = min(core_count, quota / period) if quota > 0 else core_count
    return core_count


def get_slurm_limit() -> tuple[str, float]:
    """Return the variable that holds SLURM's allocation and its CPU count, or infinity outside a job."""
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):  # the first needs --cpus-per-task
        if (value := os.environ.get(name, "")).isdecimal():
            return name, int(value)
    return "", math.inf


def count_available_threads() -> int:
    """Return the minimum of the CPU affinity, SLURM's allocation and the cgroup's quota."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(affinity, get_slurm_limit()[1], _read_cgroup_quota())))


def get_thread_count() -> int:
    """Return the number of threads that work started in the current context may use."""
    return _thread_limit.get() or count_available_threads()


@contextlib.contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Limit the threads of the work that the calling thread starts, and BLAS to one thread.

    Parameters
    ----------
    thread_count : int or None
        Capped at `count_available_threads()`. None keeps the current limit.
    """
    token = _thread_limit.set(
        min(thread_count, count_available_threads()) if thread_count else _thread_limit.get()
    )
    try:
        with limit_blas_threads():
            yield
    finally:
        _thread_limit.reset(token)


def create_persistent_pool(worker_count: int | None, name: str) -> ThreadPoolExecutor:
    """Return a thread pool that needs no shutdown, and that cannot block the interpreter's exit.

    A KeyboardInterrupt in `submit` can leave a worker unregistered. One worker is therefore started here:
    at exit, a registered worker wakes the others.

    Parameters
    ----------
    worker_count : int or None
        The maximum number of threads.
    name : str
        The prefix of the threads' names.
    """
    pool = ThreadPoolExecutor(worker_count, name)
    try:
        pool.submit(int)
    except BaseException:
        pool.shutdown(wait=False)
        raise
    return pool


@functools.cache
def _get_pool(pid: int) -> ThreadPoolExecutor:
    """Return the pool of process `pid`: a forked child inherits the pool object, but not its threads."""
    return create_persistent_pool(os.cpu_count(), "fastdenoise")


def split_range(count: int, step: int) -> list[slice]:
    """Return consecutive slices that cover `range(count)`.

    Parameters
    ----------
    count : int
    step : int
        The length of each slice; the last may be shorter.
    """
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `list(map(function, items))`, computed on `get_thread_count()` threads.

    Parameters
    ----------
    function : callable
        Runs on the calling thread too. Where calls run concurrently, work nested in each has one thread.
    items : iterable
    """
    arguments = list(items)
    thread_count = min(get_thread_count(), len(arguments))
    if thread_count <= 1:
        return [function(item) for item in arguments]
    results: dict[int, Result] = {}
    queue = iter(range(len(arguments)))

    def drain_queue() -> None:
        _thread_limit.set(1)
        try:
            for index in queue:
                results[index] = function(arguments[index])
        finally:
            deque(queue, maxlen=0)  # after an exception, keep other threads from starting new items

    futures: list[Future[None]] = []
    try:
        futures.extend(_get_pool(os.getpid()).submit(drain_queue) for _ in range(thread_count - 1))
        with limit_threads(1):
            drain_queue()
    finally:
        deque(queue, maxlen=0)
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[index] for index in range(len(arguments))]
