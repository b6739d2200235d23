import errno
import os
import pty
import resource
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile

import fastdenoise as fd
from fastdenoise.io import atomic
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from fastdenoise.io.registry import open_dataset
from tests.cli.helpers import COMMAND, FAST, SCENE, list_files, make_noisy_stack, run_command
from tests.io.helpers import read_stored_record


def test_command_result_equals_library_result():
    data = make_noisy_stack(5, 2)
    tifffile.imwrite("a.tif", data, imagej=True, metadata={"axes": "TCYX"})
    run_command("denoise", "a.tif", "-o", "out.tif", "--seed", 3, *FAST)
    run_command("denoise", "a.tif", "-o", "float.tif", "--seed", 3, "--dtype", "float32", *FAST)
    expected = fd.denoise(data, axes="TCYX", effort="fast", seed=3)
    np.testing.assert_array_equal(tifffile.imread("float.tif"), expected, strict=True)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), expected.round().astype(np.uint16), strict=True)
    assert np.std(expected - SCENE) < 15
    record = read_stored_record(Path("out.tif"))
    assert (record["version"], record["method"], record["seed"]) == (fd.__version__, "adaptive", 3)
    assert len(record["noise"]) == 2
    assert Path.cwd().name.encode() not in Path("out.tif").read_bytes()
    assert list_files() == ["a.tif", "float.tif", "out.tif"]


def test_set_option_configures_the_method():
    tifffile.imwrite("a.tif", make_noisy_stack())
    run_command("denoise", "a.tif", "-o", "out.tif", "--method", "cluster", "--set", "radius=2")
    assert read_stored_record(Path("out.tif"))["settings"] == {"radius": 2}


def test_low_counts_become_float32_with_a_note():
    tifffile.imwrite("a.tif", np.random.default_rng(0).poisson(SCENE / 500).astype(np.uint8))
    assert "float32" in run_command("denoise", "a.tif", "-o", "out.tif", *FAST)
    assert tifffile.imread("out.tif").dtype == np.float32


def test_each_series_gets_its_own_fit():
    with tifffile.TiffWriter("a.tif", ome=True) as tiff:
        tiff.write(make_noisy_stack(sigma=10))
        tiff.write(make_noisy_stack(sigma=40))
    run_command("denoise", "a.tif", "-o", "out.tif", *FAST)
    noises = [
        fd.NoiseModel.from_dict(item["noise"][0]) for item in read_stored_record(Path("out.tif"))["series"]
    ]
    assert [noise.sigma(500) for noise in noises] == pytest.approx([10, 40], rel=0.2)


@pytest.mark.parametrize(
    "arguments",
    [
        ("--set", "k=8"),
        ("--set", "k"),
        ("--method", "hpd", "--set", "window=4"),
        ("--method", "median"),
        ("--model", "m.npz", "--method", "hpd"),
        ("--strength", "nan"),
        ("--neighbours", "many"),
        ("--axes", "XY"),
        ("--threads", "0"),
        ("--shard", "4/4"),
        ("--shard", "/4"),
        ("--scheduler", ""),
        ("--scheduler", "carrier-pigeon://127.0.0.1:1"),
    ],
)
def test_usage_error_is_one_line_and_status_2(arguments):
    tifffile.imwrite("a.tif", make_noisy_stack())
    assert len(run_command("denoise", "a.tif", "-o", "out.tif", *arguments, status=2).splitlines()) == 1
    assert list_files() == ["a.tif"]


def test_batch_continues_after_bad_files():
    Path("in").mkdir()
    for name in ("a.tif", "cut.tif", "z.tif"):
        tifffile.imwrite(f"in/{name}", make_noisy_stack(2))
    os.truncate("in/cut.tif", 5000)
    Path("in/\x1b[31m\n.tif").touch()
    Path("in/notes.txt").touch()
    stderr = run_command("denoise", "in", "missing.tif", "-o", "out", *FAST, status=1)
    assert "Error: in/cut.tif: is truncated" in stderr
    assert "Error: in/\\x1b[31m\\n.tif: is empty" in stderr
    assert "Error: missing.tif: no such file" in stderr
    assert "2 denoised, 3 failed, 1 skipped" in stderr
    assert "fitted separately" in stderr
    assert [name for name in list_files() if name.startswith("out")] == ["out/a.tif", "out/z.tif"]


def test_only_overwrite_replaces_a_file():
    tifffile.imwrite("a.tif", make_noisy_stack())
    Path("out.tif").write_text("mine")
    assert "--overwrite" in run_command("denoise", "a.tif", "-o", "out.tif", *FAST, status=1)
    assert Path("out.tif").read_text() == "mine"
    assert run_command("denoise", "a.tif", "-o", "out.tif", "--overwrite", "--quiet", *FAST) == ""
    assert "replace the input" in run_command("denoise", "a.tif", "-o", "a.tif", "--overwrite", status=1)
    assert "replace the input" in run_command("fit", "a.tif", "-o", "a.tif", "--overwrite", status=1)
    assert "not a directory" in run_command("denoise", "a.tif", "-o", "out.tif/b.tif", status=1)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_full_disk_leaves_no_files(compression, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    tifffile.imwrite("a.tif", make_noisy_stack(100), compression=compression)
    monkeypatch.setattr(TiffImageWriter, "write_plane", raise_disk_full)
    stderr = run_command("denoise", "a.tif", "-o", "out.tif", *FAST, status=1)
    assert stderr == "Error: a.tif: cannot write out.tif: No space left on device\n"
    assert list_files() == ["a.tif"]


def test_file_size_limit_leaves_no_files():
    tifffile.imwrite("a.tif", make_noisy_stack(50))
    run_command("denoise", "a.tif", "-o", "warm.tif", *FAST)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        stderr = run_command("denoise", "a.tif", "-o", "out.tif", *FAST, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert stderr == "Error: a.tif: cannot write out.tif: File too large\n"
    assert list_files() == ["a.tif", "warm.tif"]


@pytest.mark.parametrize(
    ("signal_number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
def test_signal_leaves_no_files(signal_number, word):
    tifffile.imwrite("a.tif", np.tile(make_noisy_stack(400), (1, 4, 4)))
    with subprocess.Popen(
        [*COMMAND, "denoise", "a.tif", "-o", "out.tif", *FAST],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        while len(list_files()) == 1 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal_number)
        try:
            assert process.communicate(timeout=120)[1] == f"Error: a.tif: {word}\n"
        finally:
            process.kill()
    assert process.returncode == 128 + signal_number
    assert list_files() == ["a.tif"]


def test_interrupt_directly_after_creating_the_work_file_leaves_no_files(monkeypatch):
    create_work_file = atomic.create_work_file

    def create_and_interrupt(*paths):
        create_work_file(*paths).close()
        raise KeyboardInterrupt

    monkeypatch.setattr(atomic, "create_work_file", create_and_interrupt)
    tifffile.imwrite("a.tif", make_noisy_stack(5))
    writer = TiffImageWriter(Path("out.tif"), open_dataset(Path("a.tif")), [np.dtype(np.uint16)], None)
    with pytest.raises(KeyboardInterrupt):
        writer.start()
    writer.discard()
    assert list_files() == ["a.tif"]


@pytest.mark.parametrize("output", ["joined.tif", "out"])
def test_sequence_equals_the_same_planes_in_one_file(output):
    data = make_noisy_stack(12)
    Path("in").mkdir()
    tifffile.imwrite("whole.tif", data)
    for index, planes in zip((1, 2, 10), np.split(data, [5, 11]), strict=True):
        tifffile.imwrite(f"in/t{index}.tif", planes.squeeze())
    run_command("denoise", "whole.tif", "-o", "expected.tif", *FAST)
    assert "alone" not in run_command("denoise", "in", "--sequence", "-o", output, *FAST)
    results = [output] if output != "out" else [f"out/t{index}.tif" for index in (1, 2, 10)]
    planes = np.concatenate([tifffile.imread(result).reshape(-1, *SCENE.shape) for result in results])
    np.testing.assert_array_equal(planes, tifffile.imread("expected.tif"))


def test_model_applies_to_other_files_but_not_other_noise():
    tifffile.imwrite("a.tif", make_noisy_stack(5))
    tifffile.imwrite("b.tif", make_noisy_stack(6, seed=1)[:, :40])
    tifffile.imwrite("noisier.tif", make_noisy_stack(5, sigma=90))
    tifffile.imwrite("two.tif", make_noisy_stack(2), imagej=True)
    run_command("fit", "a.tif", "b.tif", "-o", "m.npz", *FAST)
    stderr = run_command("denoise", "*.tif", "-o", "out", "--model", "m.npz", "--dtype", "float32", status=1)
    assert "Failed: noisier.tif, two.tif" in stderr
    np.testing.assert_array_equal(
        tifffile.imread("out/a.tif"), fd.load_model("m.npz").apply(make_noisy_stack(5))
    )
    assert "not a fastdenoise model" in run_command(
        "denoise", "a.tif", "-o", "x.tif", "--model", "b.tif", status=1
    )
    assert "none.npz" in run_command("denoise", "a.tif", "-o", "x.tif", "--model", "none.npz", status=1)


def test_fit_accepts_images_and_stacks_but_not_other_channels():
    tifffile.imwrite("a.tif", make_noisy_stack())
    tifffile.imwrite("b.tif", make_noisy_stack(5, seed=1))
    tifffile.imwrite("c.tif", make_noisy_stack(6, seed=2), imagej=True, metadata={"axes": "TYX"})
    run_command("fit", ".", "-o", "m.npz", *FAST)
    assert fd.load_model("m.npz").noises[0].sigma(500) == pytest.approx(30, rel=0.1)
    assert "3 denoised" in run_command("denoise", ".", "--model", "m.npz", "-o", "out")
    tifffile.imwrite("d.tif", make_noisy_stack(2), imagej=True)
    assert "one model cannot serve" in run_command("fit", ".", "-o", "n.npz", *FAST, status=1)


def test_progress_bar_appears_only_on_a_terminal():
    tifffile.imwrite("a.tif", make_noisy_stack(5))
    assert "planes" not in run_command("denoise", "a.tif", "-o", "plain.tif", *FAST)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*COMMAND, "denoise", "a.tif", "-o", "out.tif", *FAST], stderr=terminal, check=True)
    assert b"0/5" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_help_imports_no_numerical_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "denoise", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--sequence" in process.stdout
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "tifffile", "scipy", "tqdm"}


def test_every_real_dataset_is_denoised_or_rejected_with_the_cause(data):
    stderr = run_command("denoise", data / "tiffs", "--recursive", "-o", "out", *FAST, status=1)
    errors = [line for line in stderr.splitlines() if line.startswith("Error")]
    assert [line for line in errors if "denoising has no meaning" not in line] == []
    rows = [row.split("\t") for row in (data / "tiffs" / "INDEX.tsv").read_text().splitlines()[1:]]
    assert (len(errors), len(list_files())) == (4, len(rows) - 4)
    for name, *_ in rows:
        if not any(name in line for line in errors):
            (result,) = Path("out", name).parent.glob(f"{Path(name).stem}.*")
            pairs = zip(open_dataset(data / "tiffs" / name).images, open_dataset(result).images, strict=True)
            assert all((after.axes, after.shape) == (before.axes, before.shape) for before, after in pairs), (
                name
            )
