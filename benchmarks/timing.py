"""Time and memory measurement, and table output. Memory and CPU affinity use Linux interfaces."""

import contextlib
import ctypes
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


def measure_best_time(function: Callable[[], object], repeat_count: int) -> float:
    """Return the shortest time of several calls, in seconds.

    Parameters
    ----------
    function : callable
    repeat_count : int
        Use at least 2 if the first call compiles.
    """
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


def _read_memory_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure_call[Result](function: Callable[[], Result]) -> tuple[Result, Measurement]:
    """Return a call's result, its time and the peak memory that it adds.

    Parameters
    ----------
    function : callable
        If it takes under 2 s, it is repeated and the shortest time counts.
    """
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _read_memory_megabytes("VmRSS"), time.perf_counter()
    result = function()
    seconds, added = time.perf_counter() - start, _read_memory_megabytes("VmHWM") - before
    if seconds < 2:
        seconds = min(seconds, measure_best_time(function, 5 if seconds < 0.2 else 1))
    return result, Measurement(seconds, added)


def measure_process(*arguments: object) -> Measurement:
    """Return the time and peak memory of a new Python process.

    Parameters
    ----------
    *arguments
        The interpreter's command-line arguments.
    """
    # A child's peak RSS starts at its parent's, so a small intermediate process starts it.
    code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    code += f"print(r.getrusage({resource.RUSAGE_CHILDREN}).ru_maxrss)"
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", code, sys.executable, *map(str, arguments)])
    return Measurement(time.perf_counter() - start, int(peak.split()[-1]) / 1024)


@contextlib.contextmanager
def limit_cores(core_count: int | None) -> Iterator[None]:
    """Restrict the CPU affinity of every thread of this process, and of its new child processes.

    Parameters
    ----------
    core_count : int or None
        None keeps all cores.
    """

    def set_affinity(cores: Iterable[int]) -> None:
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), cores)

    allowed = sorted(os.sched_getaffinity(0))
    set_affinity(allowed[:core_count])
    try:
        yield
    finally:
        set_affinity(allowed)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row.

    Parameters
    ----------
    header : sequence of str
    rows : iterable of sequences
    """
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
