"""Compatibility with a result that release 0.1.0 wrote."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tifffile

from fastdenoise.batch import fingerprint
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from tests.cli.helpers import run_command
from tests.io.helpers import read_stored_record

INPUT_PATH, RESULT_PATH = (
    Path(__file__).parents[1] / "fixtures" / f"release-0.1.0-{name}.tif" for name in ("input", "result")
)
OPTIONS = ("--effort", "fast", "--seed", 3, "--strength", 0.9)


@pytest.fixture
def released_record():
    with tifffile.TiffFile(RESULT_PATH) as tiff:
        return json.loads(tiff.pages.first.tags["ImageHistory"].value)["fastdenoise"]


@pytest.fixture
def input_path(tmp_path):
    path = shutil.copy(INPUT_PATH, tmp_path)
    os.utime(path, ns=(10**18, 10**18))  # the time that the fingerprint was computed with
    return path


def test_released_record_is_read_and_written_unchanged(released_record):
    record = TiffImageWriter.read_record(RESULT_PATH)
    assert record.fingerprint == TiffImageWriter.read_marker(RESULT_PATH)
    assert [model["noise"][0]["read"] for model in record.model_records] == pytest.approx([9, 27], rel=0.25)
    assert json.dumps(record.to_dict()) == json.dumps(released_record)


def test_new_record_has_the_released_keys_and_values(released_record, input_path, tmp_path):
    run_command("denoise", input_path, "-o", tmp_path / "out.tif", *OPTIONS)
    record = read_stored_record(tmp_path / "out.tif")
    assert record.keys() >= released_record.keys()
    assert record["series"][1].keys() >= released_record["series"][1].keys()
    assert record["noise"][0].keys() >= released_record["noise"][0].keys()
    for key in released_record.keys() - {"version", "fingerprint", "noise", "series"}:
        assert record[key] == released_record[key]


def test_fingerprint_of_the_same_version_is_unchanged(input_path, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "VERSION", "0.1.0")
    output_path = shutil.copy(RESULT_PATH, tmp_path)
    assert "already done" in run_command("denoise", input_path, "-o", output_path, *OPTIONS)
