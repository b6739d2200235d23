"""Against a real scheduler and workers, which listen on loopback only."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile
from distributed import Client

import fastdenoise as fd
from fastdenoise.batch import remote
from tests.cli.helpers import FAST, make_noisy_stack, read_files, run_command, wait_until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# The first worker to reach plane 6 of a stack, once the file `armed` exists, is killed there.
PRELOAD = """
import os, signal
from fastdenoise.batch import checkpoint, write_behind
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
checkpoint._MIN_INTERVAL = checkpoint._INTERVAL_PER_SAVE_TIME = write_behind._MIN_BATCH_BYTES = 0
def write_or_die(self, image, plane, pixels, write=TiffImageWriter.write_plane):
    if plane == 6 and os.path.exists("armed"):
        os.remove("armed")
        os.kill(os.getpid(), signal.SIGKILL)
    write(self, image, plane, pixels)
TiffImageWriter.write_plane = write_or_die
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "preload.py").write_text(PRELOAD)
    with contextlib.ExitStack() as stack:

        def start_process(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *LOOPBACK,
                "--scheduler-file",
                "address.json",
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        processes = [start_process("scheduler", "--port", "0")]
        worker = (
            "worker",
            "--no-nanny",
            "--nthreads",
            "2",
            "--preload",
            "preload.py",
            "--local-directory",
            ".",
        )
        processes += [start_process(*worker) for _ in range(2)]
        wait_until(
            lambda: (directory / "address.json").exists() and (directory / "address.json").stat().st_size
        )
        address = json.loads((directory / "address.json").read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            ports = [port for item in processes for port in psutil.Process(item.pid).net_connections()]
            assert {port.laddr.ip for port in ports if port.status == "LISTEN"} == {"127.0.0.1"}
            yield client, directory, processes[1:]


def test_dask_array_is_denoised_on_workers(cluster):
    data = make_noisy_stack(5, 3)
    model = fd.fit(data, axes="TCYX", effort="fast")
    lazy = model.apply(da.from_array(data, (2, 2, 48, 32)))
    np.testing.assert_array_equal(cluster[0].compute(lazy).result(), model.apply(data), strict=True)


def test_task_of_a_killed_worker_is_resumed(cluster):
    client, directory, workers = cluster
    Path("in").mkdir()
    for index in range(5):
        tifffile.imwrite(f"in/{index}.tif", make_noisy_stack(5 if index else 9, seed=index))
    run_command("fit", "in", *FAST, "-o", "model.npz")
    Path("in/cut.tif").write_bytes(Path("in/1.tif").read_bytes()[:5000])
    command = ("denoise", "in", "--model", "model.npz", "-o")
    run_command(*command, "local", status=1)
    (directory / "armed").touch()
    stderr = run_command(*command, "out", "--scheduler", client.scheduler.address, status=1)
    assert "resumed from plane 6 of 9" in stderr
    assert "Error: in/cut.tif: is truncated" in stderr
    assert read_files("out") == read_files("local")
    assert sorted(worker.poll() is None for worker in workers) == [False, True]


@pytest.mark.parametrize("is_listening", [False, True])
def test_unresponsive_scheduler_gives_one_error_line(is_listening, monkeypatch):
    monkeypatch.setattr(remote, "_CONNECT_TIMEOUT", 1)
    tifffile.imwrite("a.tif", make_noisy_stack())
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if is_listening:
            reserved.listen()
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        stderr = run_command("denoise", "a.tif", "-o", "out.tif", "--scheduler", address, status=1)
    assert stderr == f"Error: no Dask scheduler answered at {address} in 1 s\n"
