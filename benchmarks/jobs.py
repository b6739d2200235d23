"""Command-level benchmarks on many files: scaling, per-file overhead, planning, start-up and random kills."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from fastdenoise_cli import main

import fastdenoise as fd
from benchmarks.timing import measure_best_time, print_table
from fastdenoise.diagnostics.demo import synthesise_recording

Row = tuple[str, str]

_FAST_OPTIONS = ("--effort", "fast")
_LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# The minimum checkpoint interval, so that kills occur between and during checkpoints on short stacks.
_FREQUENT_CHECKPOINT_SCRIPT = """
from fastdenoise.batch import checkpoint
from fastdenoise_cli import main
checkpoint._MIN_INTERVAL = checkpoint._INTERVAL_PER_SAVE_TIME = 0
main()
"""


def _start_command(*arguments: str, **environment: str) -> subprocess.Popen[str]:
    return _start_python("-m", "fastdenoise_cli", *arguments, **environment)


def _start_python(*arguments: str, **environment: str) -> subprocess.Popen[str]:
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def _wait_for_processes(*processes: subprocess.Popen[str]) -> str:
    stderr = "".join(process.communicate()[1] for process in processes)
    if any(process.returncode for process in processes):
        raise RuntimeError(stderr)
    return stderr


def _time_command(*arguments: str, **environment: str) -> float:
    return measure_best_time(lambda: _wait_for_processes(_start_command(*arguments, **environment)), 1)


def _write_stacks(directory: str, file_count: int, plane_count: int, side: int) -> None:
    """Write synthetic stacks. Every second file is compressed, which takes another path in the writer."""
    noisy, rng = synthesise_recording(frame_count=32, side=side).noisy, np.random.default_rng(0)
    Path(directory).mkdir()
    for index in range(file_count):
        stack = noisy[rng.integers(len(noisy), size=plane_count)].squeeze()
        tifffile.imwrite(f"{directory}/{index}.tif", stack, compression="zlib" if index % 2 else None)


@contextlib.contextmanager
def _start_dask_cluster(worker_count: int) -> Iterator[str]:
    from distributed import Client

    file = Path(f"cluster{worker_count}.json")
    with contextlib.ExitStack() as stack:
        for role in [
            ("scheduler", "--port", "0"),
            *[("worker", "--no-nanny", "--nthreads", "1")] * worker_count,
        ]:
            command = [sys.executable, "-m", "dask", *role, *_LOOPBACK_OPTIONS, "--scheduler-file", file]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=120)
        yield json.loads(file.read_text())["address"]


def _measure_scaling(quick: bool) -> Iterator[Row]:
    _write_stacks("stacks", 4 if quick else 8, 32 if quick else 160, 256)
    command = ("denoise", "stacks", *_FAST_OPTIONS, "--threads", "1", "--overwrite", "-o", "scaled")
    _time_command("denoise", "stacks/0.tif", *_FAST_OPTIONS, "-o", "compiled.tif")
    one_shard_seconds = _time_command(*command)
    two_shard_seconds = measure_best_time(
        lambda: _wait_for_processes(*[_start_command(*command, "--shard", f"{n}/2") for n in range(2)]), 1
    )
    yield "Two one-thread shards against one", f"{one_shard_seconds / two_shard_seconds:.2f}×"
    times = []
    for worker_count in (1, 2):
        with _start_dask_cluster(worker_count) as address:
            _time_command(
                "denoise", "stacks/[01].tif", *command[2:], "--scheduler", address
            )  # loads the kernels
            times.append(_time_command(*command, "--scheduler", address))
    yield "Two warm Dask workers against one", f"{times[0] / times[1]:.2f}×"


def _measure_file_overhead(count: int) -> Iterator[Row]:
    _write_stacks("small", count, 1, 128)
    _time_command("fit", "small", *_FAST_OPTIONS, "-o", "model.npz")
    model, images = fd.load_model("model.npz"), [tifffile.imread(path) for path in Path("small").iterdir()]
    apply_seconds = measure_best_time(lambda: [model.apply(image) for image in images], 2)
    arguments = ["denoise", "small", "--model", "model.npz", "-q", "--overwrite", "-o", "small_results"]
    command_seconds = measure_best_time(lambda: main(arguments, standalone_mode=False), 2)
    apply_ms, command_ms = apply_seconds / count * 1e3, command_seconds / count * 1e3
    overhead = f"{command_ms - apply_ms:.1f} ms, on top of {apply_ms:.1f} ms"
    yield f"Each of {count:,} small files with `--model`, beyond `Model.apply`", overhead


def _measure_planning(count: int) -> Iterator[Row]:
    """Time a run over finished files. A fingerprint has no directory, so hard links can share a result."""
    _write_stacks("few", 100, 1, 48)
    _time_command("denoise", "few", *_FAST_OPTIONS, "--noise", "8", "-o", "few_results")
    for index in range(count // 100):
        shutil.copytree("few", f"many/{index}", copy_function=os.link)
        shutil.copytree("few_results", f"many_results/{index}", copy_function=os.link)
    started = time.perf_counter()
    stderr = _wait_for_processes(
        _start_command("denoise", "many", "-r", *_FAST_OPTIONS, "--noise", "8", "-o", "many_results")
    )
    if f"0 denoised, {count} already done" not in stderr:
        raise RuntimeError(stderr)
    yield f"Planning and skipping {count:,} finished files", f"{time.perf_counter() - started:.1f} s"


def _measure_startup(quick: bool) -> Iterator[Row]:
    _write_stacks("start", 1, 20, 64)
    command = ("denoise", "start", "--overwrite", "-o", "start_results")
    cache = {} if quick else {"FASTDENOISE_CACHE": str(Path("cache").absolute())}
    first = _time_command(*command, **cache)
    if not quick:
        yield "First run on a small stack, compilation included", f"{first:.1f} s"
    yield "A later run", f"{min(_time_command(*command, **cache) for _ in range(3)):.2f} s"


def _measure_kill_recovery(kill_count: int, plane_count: int) -> Row:
    """SIGKILL a run at a random time, run it again, and compare its files with an uninterrupted run's."""

    def read_files(directory: str, pattern: str = "**/*") -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in Path(directory).glob(pattern) if path.is_file()}

    _write_stacks("killed", 4, 5, 64)
    _write_stacks("long", 2, plane_count, 128)
    for path in Path("long").iterdir():
        path.rename(f"killed/1_long_{path.name}")
    arguments = ("denoise", "killed", *_FAST_OPTIONS, "-o")
    _time_command(*arguments, "unbroken")
    command, expected = ("-c", _FREQUENT_CHECKPOINT_SCRIPT, *arguments, "broken"), read_files("unbroken")
    duration = measure_best_time(lambda: _wait_for_processes(_start_python(*command)), 1)
    rng, completed_count, identical_count, resumed_count = np.random.default_rng(0), 0, 0, 0
    while completed_count < kill_count:
        shutil.rmtree("broken", ignore_errors=True)
        with _start_python(*command) as process:
            # A checkpoint exists for a small fraction of the run, which random timing might miss.
            waits_for_checkpoint = completed_count % 5 == 0
            while (
                waits_for_checkpoint
                and process.poll() is None
                and not any(Path("broken").glob("*/state.json"))
            ):
                time.sleep(0.005)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, duration / 50 if waits_for_checkpoint else duration))
                duration *= 0.9  # the run ended before the kill
                continue
            process.kill()
        completed_count += 1
        visible_files_are_complete = read_files("broken", "[!.]*").items() <= expected.items()
        resumed_count += "resumed from" in _wait_for_processes(_start_python(*command))
        identical_count += visible_files_are_complete and read_files("broken") == expected
    measured = f"{identical_count} equal; {resumed_count} resumed from a checkpoint, saved every megabyte"
    description = (
        f"{kill_count} kills at random moments (a fifth just after a checkpoint), each followed by a rerun"
    )
    return description, measured


def _measure_all(quick: bool) -> Iterator[Row]:
    yield from _measure_scaling(quick)
    yield from _measure_file_overhead(100 if quick else 1000)
    yield from _measure_planning(1000 if quick else 10_000)
    yield from _measure_startup(quick)
    yield _measure_kill_recovery(3 if quick else 50, 128)


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        print_table(["Case", "Measured"], _measure_all(quick))
