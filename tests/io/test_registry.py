"""Formats that exist only here, to check that a reader and a writer are all that a format needs."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fastdenoise.batch import checkpoint, write_behind
from fastdenoise.io import registry
from fastdenoise.io.reader import ImageReader
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.storage import ArrayStorage
from fastdenoise.io.writer import ImageWriter, OutputSummary
from tests.cli.helpers import FAST, list_files, make_noisy_stack, run_command
from tests.io.helpers import read_series


def get_array_path(path):
    return path / "array.npy" if path.is_dir() else path


def get_attributes_path(path):
    return path / "attributes.json" if path.is_dir() else path.with_name(f"{path.name}.json")


def read_attributes(path):
    with contextlib.suppress(OSError):
        return json.loads(get_attributes_path(path).read_text())
    return {}


class FileReader(ImageReader):
    suffixes = (".single",)

    def open_dataset(self, path):
        array = np.load(get_array_path(path))
        return ImageDataset(
            (path,), "test", (ImageSeries("", "TYX", array.shape, ArrayStorage(array, "TYX")),)
        )


class StoreReader(FileReader):
    suffixes, is_directory_store = (".store",), True


class FileWriter(ImageWriter):
    suffixes, sidecar_suffix = (".single",), ".json"

    @classmethod
    def read_record(cls, path):
        stored = read_attributes(path).get("record")
        return stored and RunRecord.from_dict(stored)

    @classmethod
    def read_marker(cls, path):
        return read_attributes(path).get("marker") if path.exists() else None

    def summarise_output(self):
        return OutputSummary("test", byte_count=0)

    def _create_work_file(self):
        if self.is_directory_store:
            self._work_path.mkdir()
        np.lib.format.open_memmap(
            get_array_path(self._work_path), "w+", self.dtypes[0], self.dataset.images[0].shape
        )
        self._take_ownership(self._work_path)
        get_attributes_path(self._work_path).write_text(json.dumps({"marker": self._token}))

    def _write_plane(self, image_index, plane_index, pixels):
        np.load(get_array_path(self._work_path), "r+")[plane_index] = pixels

    def _finalise(self):
        attributes = {"marker": self._fingerprint, "record": self.record.to_dict()}
        get_attributes_path(self._work_path).write_text(json.dumps(attributes))


class StoreWriter(FileWriter):
    suffixes, sidecar_suffix, is_directory_store = (".store",), "", True


@pytest.fixture(autouse=True)
def register_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "READERS", [*registry.READERS, FileReader(), StoreReader()])
    monkeypatch.setattr(registry, "WRITERS", [*registry.WRITERS, FileWriter, StoreWriter])
    tifffile.imwrite("a.tif", make_noisy_stack(5))


@pytest.mark.parametrize("name", ["b.single", "b.store"])
def test_every_command_works_on_a_new_format(name):
    command = ("denoise", "a.tif", *FAST, "-o")
    run_command(*command, "expected.tif")
    assert "report:" in run_command(*command, f"in/{name}", "--report")
    assert "already done" in run_command(*command, f"in/{name}")
    run_command(*command, f"in/{name}", "--overwrite")
    (series,) = registry.open_dataset(Path("in", name)).series
    np.testing.assert_array_equal(read_series(series), tifffile.imread("expected.tif"))
    run_command("fit", "in", *FAST, "-o", "model.npz")
    assert f"-> out/{name}" in run_command(
        "denoise", "in", "--model", "model.npz", "-o", "out", "--shard", "0/1"
    )
    run_command("denoise", f"in/{name}", *FAST, "-o", "converted.tif")
    assert tifffile.imread("converted.tif").shape == series.shape
    assert not [path for path in list_files() if ".fastdenoise" in path]


@pytest.mark.parametrize("name", ["b.single", "b.store"])
def test_new_format_resumes_and_leaves_no_partial_output(name, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MIN_INTERVAL", 0)
    monkeypatch.setattr(write_behind, "_MIN_BATCH_BYTES", 1)
    command = ("denoise", "a.tif", *FAST, "-o", name)

    def interrupt_writer(writer):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FileWriter, "_finalise", interrupt_writer)
        run_command(*command, status=130)
    assert not Path(name).exists()
    assert "resumed from plane 5 of 5" in run_command(*command)


def test_overwrite_keeps_a_directory_store_without_a_run_record():
    Path("b.store").mkdir()
    Path("b.store/raw").touch()
    assert "did not write it" in run_command("denoise", "a.tif", "-o", "b.store", "--overwrite", status=1)
    assert list_files("b.store") == ["raw"]
