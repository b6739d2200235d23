"""Thread limits, and use from the caller's own threads and child processes."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fastdenoise as fd
from fastdenoise.runtime import threads
from tests.runtime.processes import read_output, start_program


def get_blas_thread_counts():
    return {each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"]}


WORK_SOURCE = """
import numpy as np, fastdenoise as fd
def compute_result(seed):
    stack = np.random.default_rng(seed).normal(100, 10, (5, 256, 264)).astype(np.float32)
    (low, _), _ = fd.kernels.gradient_downsample(stack[0])
    return fd.denoise(stack, effort="fast").tobytes() + low.tobytes()
"""


# Concurrent entry aborts Numba's workqueue layer, and GNU OpenMP aborts a forked child.
@pytest.mark.parametrize(("layer", "start"), [("workqueue", "spawn"), ("default", "fork")])
def test_threads_and_child_processes_give_identical_results(layer, start, tmp_path):
    program = f"""{WORK_SOURCE}
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
if __name__ == "__main__":
    expected = [compute_result(seed) for seed in range(2)]
    with ThreadPoolExecutor(4) as pool:
        others = pool.map(compute_result, [0, 1] * 2)
        print(compute_result(0) == expected[0], list(others) == expected * 2)
    with ProcessPoolExecutor(1, multiprocessing.get_context({start!r})) as pool:
        print(list(pool.map(compute_result, range(2))) == expected)
"""
    assert read_output(start_program(tmp_path, program, NUMBA_THREADING_LAYER=layer)) == ["True"] * 3


def test_global_thread_settings_are_restored():
    image = np.random.default_rng(0).normal(100, 10, (64, 64)).astype(np.float32)
    environment, numba_threads = dict(os.environ), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        with threadpool_limits(3, "blas"), ThreadPoolExecutor(3) as pool:
            before = get_blas_thread_counts()
            list(pool.map(lambda count: fd.denoise(image, effort="fast", threads=count), [1, 2, None]))
            fd.kernels.gradient_downsample(image)
            assert (get_blas_thread_counts(), numba.get_num_threads(), dict(os.environ)) == (
                before,
                1,
                environment,
            )
    finally:
        numba.set_num_threads(numba_threads)


def test_blas_limit_is_restored_when_threads_exit_in_fifo_order():
    inside, leave = threading.Event(), threading.Event()

    def hold_limit():
        with threads.limit_threads(1):
            inside.set()
            leave.wait()

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = get_blas_thread_counts()
        with threads.limit_threads(None):
            done = pool.submit(hold_limit)
            inside.wait()
            during = get_blas_thread_counts()
        leave.set()
        done.result()
        assert (during, get_blas_thread_counts()) == ({1} if before else set(), before)


def test_keyboard_interrupt_during_worker_start_does_not_block_exit():
    script = """
import contextlib, threading, time
from fastdenoise.runtime import threads
start, threads.count_available_threads = threading.Thread.start, lambda: 2
def start_and_interrupt(thread):
    start(thread), time.sleep(0.1)
    raise KeyboardInterrupt
threading.Thread.start = start_and_interrupt
with contextlib.suppress(KeyboardInterrupt):
    threads.parallel_map(abs, [1, 2])
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60, check=False).returncode == 0


def test_thread_limit_of_one_uses_one_core():
    stack = np.random.default_rng(0).normal(100, 10, (4, 300, 300))
    fd.denoise(stack, effort="fast", threads=1)
    with threadpool_limits(2, "blas"):
        time.sleep(0.3)  # an idle BLAS thread busy-waits briefly
        process_start, thread_start = time.process_time(), time.thread_time()
        fd.denoise(stack, effort="fast", threads=1)
        assert time.process_time() - process_start < 1.25 * (time.thread_time() - thread_start)


@pytest.mark.parametrize(
    ("affinity", "slurm", "quota", "expected"),
    [(3, "8", 16, 3), (64, "5", 16, 5), (64, "", 1.5, 2), (64, "many", float("inf"), 64)],
)
def test_thread_count_is_minimum_of_limits(affinity, slurm, quota, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.setattr(threads, "_read_cgroup_quota", lambda: quota)
    with threads.limit_threads(1000):
        assert threads.get_thread_count() == expected


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        ("3:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "250000", "cpu/job/cpu.cfs_period_us": "100000"}),
    ],
)
def test_cgroup_quota_is_parsed(line, files, monkeypatch):
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()} | {"/proc/self/cgroup": line}

    def read_text(path):
        if str(path) not in texts:
            raise FileNotFoundError
        return texts[str(path)]

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", read_text)
        assert threads._read_cgroup_quota.__wrapped__() == 2.5
