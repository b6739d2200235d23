import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tifffile
from fastdenoise_cli import progress

from fastdenoise.batch import checkpoint, runner, write_behind
from fastdenoise.batch.job import Job, JobConfig
from fastdenoise.io.atomic import get_work_path
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from tests.cli.helpers import FAST, list_files, make_noisy_stack, read_files, run_command

DENOISE = ("denoise", "in", *FAST, "-o")


@pytest.fixture(autouse=True)
def checkpoint_every_plane(monkeypatch):
    Path("in").mkdir()
    monkeypatch.setattr(checkpoint, "_MIN_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_INTERVAL_PER_SAVE_TIME", 0)
    monkeypatch.setattr(write_behind, "_MIN_BATCH_BYTES", 1)


def run_until_interrupted(monkeypatch, method, call_count, *arguments):
    """Run a command, and raise KeyboardInterrupt after `call_count` calls of a writer's `method`."""
    original, remaining = getattr(TiffImageWriter, method), iter(range(call_count))

    def count_call(*arguments):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TiffImageWriter, method, count_call)
        return run_command(*arguments, status=130)


def test_rerun_skips_finished_results_and_writes_missing_ones():
    for name in "abc":
        tifffile.imwrite(f"in/{name}.tif", make_noisy_stack())
    run_command(*DENOISE, "out")
    before, inode = read_files("out"), Path("out/a.tif").stat().st_ino
    Path("out/b.tif").unlink()
    get_work_path(Path("out/a.tif"), "raw").touch()
    get_work_path(Path("out/c.tif"), "resume").mkdir()
    assert "1 denoised, 2 already done, 0 failed" in run_command(*DENOISE, "out", "--seed", 0, "--threads", 1)
    assert (read_files("out"), Path("out/a.tif").stat().st_ino) == (before, inode)
    assert len(list(Path("out").iterdir())) == 3
    assert "3 denoised" in run_command(*DENOISE, "out", "--overwrite")


def test_rerun_rejects_results_of_other_inputs_or_settings():
    tifffile.imwrite("in/a.tif", make_noisy_stack())
    run_command(*DENOISE, "out")
    assert "other settings" in run_command(*DENOISE, "out", "--strength", 0.9, status=1)
    Path("copy").mkdir()
    tifffile.imwrite("copy/a.tif", make_noisy_stack(seed=1))
    shutil.copystat("in/a.tif", "copy/a.tif")
    assert "another input" in run_command("denoise", "copy", *FAST, "-o", "out", status=1)
    os.truncate("out/a.tif", Path("out/a.tif").stat().st_size - 100)
    assert "truncated" in run_command(*DENOISE, "out", status=1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_interrupted_stack_resumes_without_refitting(compression, threads, monkeypatch):
    with tifffile.TiffWriter("in/a.tif") as tiff:
        tiff.write(make_noisy_stack(5), compression=compression)
        tiff.write(make_noisy_stack(20, 2, seed=1), compression=compression, metadata={"axes": "TCYX"})
    run_command(*DENOISE, "uninterrupted")
    stderr = run_until_interrupted(monkeypatch, "write_plane", 3, *DENOISE, "out", "--threads", threads)
    assert "a.tif: interrupted: run the same command again to resume" in stderr
    monkeypatch.setattr(runner, "_fit_source", None)
    run_until_interrupted(monkeypatch, "write_plane", 29, *DENOISE, "out", "--threads", threads)
    assert all(name.startswith(".") for name in list_files("out"))
    assert "resumed from plane 32 of 45" in run_command(*DENOISE, "out")
    assert read_files("out") == read_files("uninterrupted")


@pytest.mark.parametrize("fault", ["settings", "input", "part", "state", "model"])
def test_invalid_checkpoint_is_ignored(fault, monkeypatch):
    tifffile.imwrite("in/a.tif", make_noisy_stack(9))
    run_until_interrupted(monkeypatch, "write_plane", 5, *DENOISE, "out")
    options, directory = (
        ("--strength", 0.5) * (fault == "settings"),
        get_work_path(Path("out/a.tif"), "resume"),
    )
    if fault == "input":
        tifffile.imwrite("in/a.tif", make_noisy_stack(9, seed=1))
    (model,) = directory.glob("*/0.npz")
    paths = {"part": get_work_path(Path("out/a.tif")), "state": directory / "state.json", "model": model}
    if fault in paths:
        os.truncate(paths[fault], 20)
    assert "resumed" not in run_command(*DENOISE, "out", *options)
    run_command(*DENOISE, "uninterrupted", *options)
    assert read_files("out") == read_files("uninterrupted")


@pytest.mark.parametrize(("method", "call_count"), [("write_plane", 7), ("finalise", 1), ("publish", 1)])
def test_sequence_resumes_from_any_step(method, call_count, monkeypatch):
    for index in range(3):
        tifffile.imwrite(
            f"in/t{index}.tif", make_noisy_stack(5, seed=index), compression="zlib" if index else None
        )
    run_command(*DENOISE, "uninterrupted", "--sequence")
    run_until_interrupted(monkeypatch, method, call_count, *DENOISE, "out", "--sequence")
    assert "resumed" in run_command(*DENOISE, "out", "--sequence")
    assert read_files("out") == read_files("uninterrupted")


@pytest.mark.parametrize("rerun", ["earlier", "later"])
def test_concurrent_runs_with_other_settings_never_mix(rerun):
    tifffile.imwrite("in/a.tif", make_noisy_stack(9))
    job, strengths = Job(((Path("in/a.tif"),),), (Path("out/a.tif"),)), {"earlier": 1.0, "later": 0.5}

    def start_run(name, callback):
        settings = JobConfig({"effort": "fast", "strength": strengths[name]}, thread_count=1)
        with contextlib.suppress(KeyboardInterrupt):
            return runner.run_job(job, settings, callback)

    def interrupt_later_run(completed_count, total_count):
        if completed_count == 5:
            raise KeyboardInterrupt

    def interrupt_earlier_run(completed_count, total_count):
        if completed_count == 3:
            start_run("later", interrupt_later_run)
        if completed_count == 4:
            raise KeyboardInterrupt

    outcome = start_run("earlier", interrupt_earlier_run)
    stderr = run_command(*DENOISE, "out", "--strength", strengths[rerun])
    run_command(*DENOISE, "uninterrupted", "--strength", strengths[rerun])
    assert read_files("out") == read_files("uninterrupted")
    assert ("resumed from plane 5" in stderr) == (rerun == "later")
    assert "another run" in outcome.error


def test_skipping_keeps_the_checkpoint_of_an_overwriting_run(monkeypatch):
    tifffile.imwrite("in/a.tif", make_noisy_stack(9))
    run_command(*DENOISE, "out")
    replacing = (*DENOISE, "out", "--strength", 0.5, "--overwrite")
    run_until_interrupted(monkeypatch, "write_plane", 5, *replacing)
    assert "already done" in run_command(*DENOISE, "out")
    assert "resumed from plane 5" in run_command(*replacing)


def test_interrupt_during_resume_keeps_the_checkpoint(monkeypatch):
    tifffile.imwrite("in/a.tif", make_noisy_stack(9))
    run_until_interrupted(monkeypatch, "write_plane", 5, *DENOISE, "out")
    run_until_interrupted(monkeypatch, "resume", 0, *DENOISE, "out")
    assert "resumed from plane 5" in run_command(*DENOISE, "out")


def test_report_of_a_replaced_result_is_rewritten():
    pytest.importorskip("matplotlib")
    tifffile.imwrite("in/a.tif", make_noisy_stack())
    run_command(*DENOISE, "out", "--report")
    os.utime("out/a.tif.report.png", (1, 1))
    run_command(*DENOISE, "out", "--overwrite")
    assert "report:" in run_command(*DENOISE, "out", "--report")
    assert "report:" not in run_command(*DENOISE, "out", "--report")


SELF_SIGNALLING_PROGRAM = """
import os, sys
from fastdenoise.batch import checkpoint, write_behind
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from fastdenoise_cli import main
checkpoint._MIN_INTERVAL = checkpoint._INTERVAL_PER_SAVE_TIME = write_behind._MIN_BATCH_BYTES = 0
write = TiffImageWriter.write_plane
TiffImageWriter.write_plane = lambda self, image, plane, pixels: (
    os.kill(os.getpid(), int(sys.argv[1])) if plane == 6 else write(self, image, plane, pixels)
)
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_killed_process_resumes(signal_number, status):
    tifffile.imwrite("in/a.tif", make_noisy_stack(9))
    run_command(*DENOISE, "uninterrupted")
    command = [
        sys.executable,
        "-c",
        SELF_SIGNALLING_PROGRAM,
        str(int(signal_number)),
        *DENOISE,
        "out",
        "--threads",
        "1",
    ]
    assert subprocess.run(command).returncode == status
    assert not Path("out/a.tif").exists()
    assert "resumed from plane 6 of 9" in run_command(*DENOISE, "out")
    assert read_files("out") == read_files("uninterrupted")


@pytest.mark.parametrize("output", ["out", "."])
def test_shards_process_each_file_once(output):
    for index in range(5):
        tifffile.imwrite(f"in/{index}.tif", make_noisy_stack(seed=index))
    pattern = ("denoise", "**/*.tif", *FAST, "-o", output)  # which finds the results too
    stderr = "".join(run_command(*pattern, "--shard", f"{index}/7") for index in range(7))
    assert [stderr.count(f"-> {Path(output, str(index))}.tif") for index in range(5)] == [1] * 5
    assert "0 denoised, 5 already done" in run_command(*pattern)


def test_joined_result_is_not_an_input_of_its_rerun():
    for index in range(2):
        tifffile.imwrite(f"in/{index}.tif", make_noisy_stack(seed=index))
    run_command(*DENOISE, "in/all.tif", "--sequence")
    assert "already done" in run_command(*DENOISE, "in/all.tif", "--sequence")


def test_long_job_prints_heartbeat_lines(monkeypatch):
    tifffile.imwrite("in/a.tif", make_noisy_stack(5))
    monkeypatch.setattr(progress, "HEARTBEAT_INTERVAL", 0.05)
    finalise = TiffImageWriter.finalise
    monkeypatch.setattr(TiffImageWriter, "finalise", lambda self: (time.sleep(0.5), finalise(self)))
    stderr = run_command(*DENOISE, "out")
    assert "a.tif: 5 of 5 planes after " in stderr
    assert stderr.replace("\n", "").isprintable()
