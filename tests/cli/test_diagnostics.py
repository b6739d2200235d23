import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import fastdenoise as fd
from fastdenoise.backends.cuda.availability import diagnose_cuda
from fastdenoise.diagnostics import doctor
from tests.cli.helpers import FAST, SCENE, invoke_command, list_files, make_noisy_stack, run_command


def test_demo_figures_match_its_files():
    output = invoke_command("demo", "-o", "demo").stdout
    truth, result = tifffile.imread("demo/truth.tif"), tifffile.imread("demo/denoised.tif")
    before, after = map(float, re.search(r"([\d.]+) dB -> ([\d.]+) dB", output).groups())
    assert after == pytest.approx(
        20 * np.log10(np.ptp(truth) / np.sqrt(np.mean((result - truth) ** 2))), abs=0.06
    )
    assert after > before + 10
    assert "--overwrite" in run_command("demo", "-o", "demo", status=1)
    invoke_command("demo", "-o", "demo", "--overwrite")
    assert "PSNR" in invoke_command("demo").stdout
    assert list_files() == ["demo/denoised.tif", "demo/noisy.tif", "demo/truth.tif"]


def test_inspect_predicts_the_result():
    counts = np.random.default_rng(0).poisson(SCENE / 500, (6, 2, *SCENE.shape)).astype(np.uint8)
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 2.0}
    tifffile.imwrite("a.tif", counts, imagej=True, resolution=(4, 4), metadata=metadata)
    Path("b.tif").touch()
    failed, entry = json.loads(invoke_command("inspect", ".", "--json", status=1).stdout)
    assert failed == {"file": "b.tif", "error": "is empty"}
    (image,) = entry["images"]
    assert (image["axes"], image["shape"], image["neighbours_axis"]) == ("ZCYX", [6, 2, 48, 64], "Z")
    assert (image["calibration"]["pixel_width_um"], image["calibration"]["z_step_um"]) == (0.25, 2)
    assert [noise["summary"] for noise in image["noise"]] == list(map(str, fd.estimate_noise(counts, "ZCYX")))
    assert list_files() == ["a.tif", "b.tif"]
    run_command("denoise", "a.tif", "-o", "out.tif", *FAST)
    assert image["result_dtype"] == tifffile.imread("out.tif").dtype == "float32"
    assert entry["result"]["bytes"] == pytest.approx(Path("out.tif").stat().st_size, rel=0.05)
    assert (
        "each plane alone, to uint8"
        in invoke_command("inspect", "a.tif", "--neighbours", 0, "--dtype", "same").stdout
    )


def test_inspect_escapes_control_characters():
    names = {"axes": "CYX", "Channel": {"Name": ["\u202eGFP", "红"]}}
    tifffile.imwrite("\x1b[2J.tif", make_noisy_stack(2), ome=True, metadata=names)
    output = invoke_command("inspect", ".").stdout
    assert "\\x1b[2J.tif: OME-TIFF" in output
    assert "\\u202eGFP, 红" in output


def test_report_is_written_for_a_new_or_finished_result():
    name = "$\\oops$ 細胞.tif"
    tifffile.imwrite(name, make_noisy_stack(5, 2), imagej=True)
    command = ("denoise", name, "-o", "out", *FAST)
    run_command(*command)
    assert run_command(*command, "--report").endswith("(the residual looks like noise)\n")
    with Image.open(f"out/{name}.report.png") as report:
        assert report.size == (2000, 980)
    assert "report" not in run_command(*command, "--report")
    assert "looks like noise)" not in run_command(*command, "--report", "--overwrite", "--noise", 5)
    assert "more than the noise was removed" in run_command(
        *command, "--report", "--overwrite", "--noise", 3000
    )


@pytest.mark.parametrize("kind", ["sequence", "colour as channels", "split pages"])
def test_report_pairs_each_plane_with_its_result(kind):
    """Each plane is far brighter than the last, so a wrong pair would leave a huge residual."""
    Path("in").mkdir()
    planes = (make_noisy_stack(6, sigma=40) + 700 * np.arange(6)[:, None, None]).astype(np.uint16)
    if kind == "sequence":
        options = ("--sequence",)
        for index in range(3):
            tifffile.imwrite(f"in/{index}.tif", planes[2 * index : 2 * index + 2])
    elif kind == "split pages":
        options = ("--axes", "T,C=2,Y,X")
        tifffile.imwrite("in/a.tif", planes)
    else:
        options = ("--dtype", "float32")
        colour = np.moveaxis(planes.reshape(2, 3, *SCENE.shape) // 20, 1, -1).astype(np.uint8)
        tifffile.imwrite("in/a.tif", colour, imagej=True, photometric="rgb")
    output = run_command("denoise", "in", "-o", "out", "--report", "--neighbours", 0, *options, *FAST)
    assert "(the residual looks like noise)" in output


@pytest.mark.parametrize(
    ("module", "option"), [("matplotlib", "--report"), ("distributed", "--scheduler=tcp://127.0.0.1:0")]
)
def test_missing_extra_is_named_before_any_work(module, option, monkeypatch):
    tifffile.imwrite("a.tif", make_noisy_stack())
    monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install ".[' in run_command("denoise", "a.tif", "-o", "out", option, status=2)
    assert list_files() == ["a.tif"]


def test_doctor_reports_limits(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("FASTDENOISE_CACHE", "cache")
    lines = dict(line.split(maxsplit=1) for line in invoke_command("doctor").stdout.splitlines())
    assert lines["fastdenoise"] == fd.__version__
    assert lines["Threads"].startswith("1 of ")
    assert lines["Cache"] == f"cache/fastdenoise-{fd.__version__}, 0 compiled kernels"
    assert lines["GPU"].startswith("not used: ") or diagnose_cuda() is None
    Path("file").touch()
    monkeypatch.setenv("FASTDENOISE_CACHE", "file")
    assert "each run compiles" in invoke_command("doctor").stdout
    assert "FASTDENOISE_CACHE" in run_command("doctor", "--warm", status=1)


def test_warm_up_runs_each_method():
    output = invoke_command("doctor", "--warm").stderr
    assert re.findall(r"Compiled (\w+)", output) == ["adaptive", "hpd", "cluster", "kernels"]
    assert doctor.count_cached_kernels() or not doctor.is_cache_writable()
