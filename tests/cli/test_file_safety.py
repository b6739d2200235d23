import errno
import os
import re
import shutil
from pathlib import Path

import pytest
import tifffile
from PIL import Image

from fastdenoise.batch import runner
from tests.cli.helpers import FAST, list_files, make_noisy_stack, read_files, run_command

DENOISE = ("denoise", "a.tif", *FAST, "-o")


@pytest.fixture(autouse=True)
def write_input(change_to_tmp_path):
    tifffile.imwrite("a.tif", make_noisy_stack())


def test_overwrite_in_a_directory_replaces_only_results():
    Path("raw/day2").mkdir(parents=True)
    for name in ("raw/a.tif", "raw/b.tif", "raw/day2/a.tif"):
        shutil.copy("a.tif", name)
    for options in ((), ("--overwrite",)):
        stderr = run_command("denoise", "raw", "-r", "-o", "raw/day2", *FAST, *options, status=1)
        assert "raw/day2/a.tif exists and fastdenoise did not write it" in stderr
        assert "1 denoised, 1 failed" in stderr
    assert Path("raw/day2/a.tif").read_bytes() == Path("a.tif").read_bytes()


def test_report_and_demo_do_not_replace_other_files():
    Image.new("L", (2000, 510)).save("out.tif.report.png")
    shutil.copy("a.tif", "noisy.tif")
    before = read_files(".")
    assert "did not write it" in run_command(*DENOISE, "out.tif", "--report", "--overwrite", status=1)
    assert "did not write it" in run_command("demo", "-o", ".", "--overwrite", status=1)
    assert read_files(".") == before


@pytest.mark.parametrize(("model", "output"), [("m.tif", "m.tif"), ("out.tif.report.png", "out.tif")])
def test_no_output_replaces_the_model(model, output):
    run_command("fit", "a.tif", *FAST, "-o", model)
    before = read_files(".")
    stderr = run_command(
        "denoise", "a.tif", "--model", model, "-o", output, "--report", "--overwrite", status=1
    )
    assert f"would replace the input {model}" in stderr
    assert read_files(".") == before


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_failed_rename_keeps_the_result_and_its_checkpoint(compression, monkeypatch):
    tifffile.imwrite("a.tif", make_noisy_stack(5), compression=compression)
    replace = os.replace

    def fail_for_output(source, target):
        if Path(target).name == "out.tif":
            raise PermissionError(errno.EACCES, "Permission denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_for_output)
        stderr = run_command(*DENOISE, "out.tif", status=1)
    result_path, checkpoint_path = re.search(r"kept as (\S+), with its checkpoint (\S+):", stderr).groups()
    kept_result = Path(result_path).read_bytes()
    assert Path(checkpoint_path).is_dir()
    assert "would replace the input" in run_command("denoise", result_path, "-o", "out.tif", status=1)
    monkeypatch.setattr(runner, "_fit_source", None)
    assert "from plane 5 of 5" in run_command(*DENOISE, "out.tif")
    assert (list_files(), Path("out.tif").read_bytes()) == (["a.tif", "out.tif"], kept_result)


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664])
def test_replaced_files_keep_their_permissions(mode):
    commands = [(*DENOISE, "out.tif", "--report"), ("fit", "a.tif", *FAST, "-o", "m.npz")]
    for command in commands:
        run_command(*command)
    paths = [Path(name) for name in ("out.tif", "out.tif.report.png", "m.npz")]
    for path in paths:
        path.chmod(mode)
    for command in commands:
        run_command(*command, "--overwrite")
    assert [path.stat().st_mode & 0o777 for path in paths] == [mode] * 3


@pytest.mark.parametrize(
    ("pipe_name", "arguments"),
    [
        ("pipe.tif", ["pipe.tif"]),
        ("pipe.companion.ome", ["pipe.companion.ome"]),
        ("pipe.npz", ["a.tif", "--model", "pipe.npz"]),
        ("NDTiff.index", ["a_NDTiffStack.tif"]),
    ],
)
def test_pipe_is_rejected_without_blocking(pipe_name, arguments):
    shutil.copy("a.tif", "a_NDTiffStack.tif")
    os.mkfifo(pipe_name)
    assert f"{pipe_name} is not a regular file" in run_command(
        "denoise", *arguments, "-o", "out.tif", status=1
    )


def test_files_with_different_channel_names_are_not_joined_in_time():
    for index, name in enumerate(("GFP", "RFP")):
        tifffile.imwrite(f"{index}.ome.tif", make_noisy_stack(), metadata={"Channel": {"Name": name}})
    command = ("denoise", "*.ome.tif", "--sequence", *FAST, "-o", "out.tif")
    assert "different channels (GFP, RFP)" in run_command(*command, status=1)
    assert "C 2, T 1" in run_command(*command, "--axes", "C=2,T,Y,X")
