from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.cli.helpers import FAST, invoke_command, list_files, make_noisy_stack, run_command


@pytest.mark.parametrize("output", ["out.tif", "out"])
def test_per_channel_files_require_axes(output):
    Path("in").mkdir()
    for t, c in np.ndindex(3, 2):
        tifffile.imwrite(f"in/img_t{t}_ch{c}.tif", make_noisy_stack(seed=2 * t + c))
    command = ("denoise", "in", "--sequence", "-o", output, *FAST)
    assert "--axes T,C=2,Y,X" in run_command(*command, status=1)
    assert len(list_files()) == 6
    assert "6 files, as T 3, C 2, Y 48, X 64" in run_command(*command, "--axes", "T,C=2,Y,X")


def test_unchanged_pixels_are_reported():
    tifffile.imwrite("a.tif", np.full((48, 64), 7, np.uint16))
    tifffile.imwrite(
        "b.tif", np.stack([make_noisy_stack(), 0 * make_noisy_stack()]), imagej=True, metadata={"axes": "CYX"}
    )
    assert "the pixels are unchanged" in run_command("denoise", "a.tif", "-o", "out", *FAST)
    assert "no noise was found in channel 2," in run_command("denoise", "b.tif", "-o", "out", *FAST)


def test_copied_planes_warn_once_and_inspect_agrees():
    frame = np.random.default_rng(0).normal(500, 30, (96, 96)).astype(np.float32)
    tifffile.imwrite("a.tif", np.stack([frame] * 16))
    assert run_command("denoise", "a.tif", "-o", "b.tif", *FAST).startswith("Warning: the planes are copies")
    assert run_command("denoise", "a.tif", "-o", "c.tif", "--quiet", *FAST) == ""
    assert "each plane alone" in invoke_command("inspect", "a.tif").stdout


def test_inspect_prints_plain_numbers_and_explains_unnamed_axes():
    tifffile.imwrite("a.tif", make_noisy_stack(5).astype(np.float32) * 40)
    stdout = invoke_command("inspect", "a.tif").stdout
    assert "e+0" not in stdout
    assert "Q is an axis that the file does not name" in stdout
