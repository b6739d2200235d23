"""The commands on formats other than TIFF, and the options that select their content."""

import json
import sys
import tracemalloc
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import fastdenoise as fd
from fastdenoise.batch import checkpoint, write_behind
from fastdenoise.batch.job import Job
from fastdenoise.diagnostics.report_samples import iterate_channel_samples
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.io.registry import get_writer
from tests.cli.helpers import FAST, invoke_command, list_files, make_noisy_stack, run_command

STACK_NAMES = ["b.ome.zarr", "b.h5", "b.mrc", "b.npy"]


@pytest.fixture(autouse=True)
def write_input(change_to_tmp_path):
    tifffile.imwrite("a.tif", make_noisy_stack(5), imagej=True, metadata={"axes": "TYX"})


@pytest.mark.parametrize("name", STACK_NAMES)
def test_interrupted_run_resumes_and_a_finished_one_is_skipped(name, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MIN_INTERVAL", 0)
    monkeypatch.setattr(write_behind, "_MIN_BATCH_BYTES", 1)
    writer, command = get_writer(Path(name)), ("denoise", "a.tif", *FAST, "--threads", 1, "-o")
    write_plane = writer._write_plane

    def write_three_planes(self, image_index, plane_index, pixels):
        if plane_index == 3:
            raise KeyboardInterrupt
        write_plane(self, image_index, plane_index, pixels)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "_write_plane", write_three_planes)
        run_command(*command, name, status=130)
    assert not Path(name).exists()
    assert "resumed from plane 3 of 5" in run_command(*command, name)
    assert "already done" in run_command(*command, name)
    run_command(*command, "expected.tif")
    np.testing.assert_array_equal(fd.open_image(name)[0], tifffile.imread("expected.tif"))
    run_command(*command, name, "--overwrite")
    assert not list(Path().glob(".fastdenoise*"))


@pytest.mark.parametrize("name", STACK_NAMES)
def test_commands_read_each_format(name):
    for index in "12":
        run_command("denoise", "a.tif", *FAST, "--noise", 3, "-o", f"in/{index}{name}")
    options = ("in", "--include", "*b.*")
    assert len(json.loads(invoke_command("inspect", *options, "--json").stdout)) == 2
    run_command("fit", *options, *FAST, "-o", "model.npz")
    assert f"-> out/1{name}" in run_command("denoise", *options, "--model", "model.npz", "-o", "out")
    run_command("denoise", *options, *FAST, "--sequence", "-o", name)
    assert fd.open_image(name)[0].shape == (10, 48, 64)


@pytest.mark.parametrize("name", ["b.ome.tif", "b.ome.zarr", "b.h5"])
@pytest.mark.parametrize("axes", ["T=2,M=3,Z=2,C=2,Y,X", "M=2,Z=4,T=3,Y,X"])
def test_report_compares_matching_planes(name, axes):
    np.save("a.npy", make_noisy_stack(24, sigma=5) + 1000 * np.arange(24, dtype=np.uint16)[:, None, None])
    run_command("denoise", "a.npy", *FAST, "--noise", 5, "--neighbours", 0, "--axes", axes, "-o", name)
    job, record = Job(((Path("a.npy"),),), (Path(name),)), get_writer(Path(name)).read_record(Path(name))
    samples = list(iterate_channel_samples(job, ReadOptions(axes), record))
    assert max(np.abs(sample.noisy - sample.result.astype(float)).mean() for sample in samples) < 10


def test_directory_takes_png_jpeg_and_npy_only_with_include():
    Path("in").mkdir()
    np.save("in/a.npy", make_noisy_stack())
    for name in ("b.png", "c.jpg", "b.png.report.png"):
        Image.fromarray((make_noisy_stack() // 4).astype(np.uint8)).save(f"in/{name}")
    assert "--include" in run_command("denoise", "in", "-o", "out", status=1)
    run_command("denoise", "in/*", "-o", "out", status=1)
    run_command("denoise", "in", *FAST, "--include", "*.PNG", "--include", "c*", "-o", "out")
    assert list_files("out") == ["b.png", "c.ome.tif"]
    run_command("denoise", "in/*.png", *FAST, "--dtype", "float32", "-o", "float")
    assert list_files("float") == ["b.ome.tif"]


def test_series_selects_images_of_an_ome_tiff():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        for index in range(3):
            tiff.write(make_noisy_stack(seed=index) + 1000 * index, metadata={"Name": f"well {index}"})
    assert "--series omits (1)" in run_command(
        "denoise", "a.ome.tif", *FAST, "--series", "0,2", "-o", "b.tif"
    )
    results = [(series.name, round(series[...].mean(), -3)) for series in fd.open_image("b.tif")]
    assert results == [("well 0", pytest.approx(500, abs=500)), ("well 2", pytest.approx(2500, abs=500))]
    assert "other settings" in run_command(
        "denoise", "a.ome.tif", *FAST, "--series", 1, "-o", "b.tif", status=1
    )
    assert "0 to 2" in run_command("denoise", "a.ome.tif", "--series", 3, "-o", "c.tif", status=1)
    assert "--series" in run_command("denoise", "a.ome.tif", "-o", "c.npy", status=1)


def test_dataset_selects_an_hdf5_array():
    with h5py.File("a.h5", "w") as root:
        root["one/raw"], root["two/raw"] = make_noisy_stack(), make_noisy_stack(seed=1)
    run_command("denoise", "a.h5", *FAST, "--dataset", "two/raw", "-o", "b.h5")
    assert [series.name for series in fd.open_image("b.h5")] == ["/two/raw"]
    assert "/one/raw, /two/raw" in run_command("denoise", "a.h5", "--dataset", "raw", "-o", "c.h5", status=1)


def test_format_that_cannot_hold_the_data_is_refused():
    assert "PNG holds one" in run_command("denoise", "a.tif", "-o", "b.png", status=1)
    np.save("a.npy", make_noisy_stack().astype(float))
    assert "MRC cannot hold float64" in run_command("denoise", "a.npy", "-o", "b.mrc", status=1)
    run_command("denoise", "a.tif", "-o", "b.czi", status=2)
    assert list_files() == ["a.npy", "a.tif"]


@pytest.mark.parametrize("member", ["labels", "0/labels"])
def test_overwrite_keeps_labels_added_to_a_zarr_result(member):
    command = ("denoise", "a.tif", *FAST, "-o", "b.zarr", "--overwrite")
    run_command(*command)
    Path("b.zarr/.DS_Store").touch()
    run_command(*command)
    zarr.create_array(f"b.zarr/{member}/cells", data=make_noisy_stack())
    assert "was added" in run_command(*command, status=1)
    assert Path("b.zarr", member, "cells").is_dir()


@pytest.mark.parametrize(("run_count", "message"), [(0, "did not write it"), (2, "was added")])
def test_overwrite_keeps_other_hdf5_datasets(run_count, message):
    command = ("denoise", "a.tif", *FAST, "-o", "b.h5", "--overwrite")
    for _ in range(run_count):
        run_command(*command)
    with h5py.File("b.h5", "a") as root:
        root["spikes"] = np.arange(9)
    assert message in run_command(*command, status=1)
    with h5py.File("b.h5") as root:
        assert "spikes" in root


def test_every_hard_link_to_an_hdf5_image_is_denoised():
    with h5py.File("a.h5", "w") as root:
        root["entry/data/data"], root["other"] = make_noisy_stack(3), make_noisy_stack()
        root["entry/detector/data"], root["entry/detector/gain"] = root["entry/data/data"], 2
        root.attrs["reference"] = root["other"].ref
    assert "object references" in run_command("denoise", "a.h5", *FAST, "-o", "b.h5")
    run_command("denoise", "a.h5", *FAST, "--dataset", "other", "-o", "c.h5")
    with h5py.File("b.h5") as result, h5py.File("c.h5") as selection:
        assert result["entry/detector/data"] == result["entry/data/data"]
        assert "reference" not in result.attrs
        assert list(selection["entry/detector"]) == ["gain"]


@pytest.mark.parametrize(
    "options",
    [{"dimension_names": [*"cyx"]}, {"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": [*"cyx"]}}],
)
def test_plain_zarr_array_has_the_axes_of_its_dimension_names(options):
    zarr.create_array("a.zarr", data=make_noisy_stack(3), **options)
    assert fd.open_image("a.zarr")[0].axes == "CYX"


@pytest.mark.parametrize("counts", [(2, 2), (2, 3), (1, 2), (1, 1)])
def test_sequence_of_particle_stacks_has_no_time_axis(counts):
    for index, count in enumerate(counts):
        mrcfile.write(f"a_{index}.mrcs", make_noisy_stack(count, seed=index).squeeze())
    run_command("denoise", "a_*.mrcs", "--sequence", *FAST, "-o", "b.mrcs")
    series = fd.open_image("b.mrcs")[0]
    assert (series.axes, series.shape[0]) == ("PYX", sum(counts))
    run_command("denoise", "a_*.mrcs", "--sequence", *FAST, "-o", "out")
    np.testing.assert_array_equal(mrcfile.read("out/a_1.mrcs"), series[...][counts[0] :].squeeze())


def test_stage_position_that_zarr_cannot_hold_is_reported():
    plane = {f"Position{axis}{key}": [value] for axis in "XYZ" for key, value in [("", 5), ("Unit", "µm")]}
    tifffile.imwrite("a.ome.tif", make_noisy_stack(), metadata={"Plane": plane})
    assert "stage positions" in run_command("denoise", "a.ome.tif", *FAST, "-o", "b.zarr")


def test_overwrite_keeps_foreign_stores_and_inputs():
    zarr.create_array("raw.zarr", data=make_noisy_stack())
    assert "did not write it" in run_command("denoise", "a.tif", "-o", "raw.zarr", "--overwrite", status=1)
    assert "inside one" in run_command("denoise", "raw.zarr", "-o", "raw.zarr/b.tif", status=1)
    run_command("denoise", "raw.zarr", *FAST, "-o", "b.zarr")
    Path("a.tif").rename("b.zarr/a.tif")
    assert "contains an input" in run_command(
        "denoise", "b.zarr/a.tif", "-o", "b.zarr", "--overwrite", status=1
    )


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("b.czi", "czifile", "czi"),
        ("b.nd2", "nd2", "nd2"),
        ("b.lif", "liffile", "lif"),
        ("b.ims", "h5py", "hdf5"),
    ],
)
def test_missing_extra_is_named(name, module, extra, monkeypatch):
    Path(name).write_bytes(b"data")
    monkeypatch.setitem(sys.modules, module, None)
    (line,) = run_command("denoise", name, "-o", "b.tif", status=1).splitlines()
    assert f'pip install ".[{extra}]"' in line


def test_memory_per_series_is_small():
    peaks = []
    for count in (2, 2, 14):  # the first run loads the kernels
        with tifffile.TiffWriter("many.tif") as tiff:
            for index in range(count):
                tiff.write(make_noisy_stack(seed=index), metadata={"name": f"well {index}"})
        tracemalloc.start()
        run_command("denoise", "many.tif", *FAST, "--threads", 1, "-o", "b.tif", "--overwrite")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 12 < 500_000
