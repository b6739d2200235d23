"""Results as third-party readers see them: ImageJ, libtiff, tifffile and the OME schema."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import ome_types
import pytest
import tifffile

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.tiff.storage import find_keyframe
from fastdenoise.io.registry import open_dataset
from tests.io import helpers
from tests.io.helpers import copy_dataset, make_pixels, read_series

IMAGEJ = Path("/usr/share/java/ij.jar")
NON_INTENSITY_FILES = {
    "bilevel_1bit",
    "fax_g3_miniswhite",
    "palette_rotated_orientation",
    "shapes_lzw_palette",
}


def write_synthetic_files(directory):
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 0.5, "finterval": 2.0, "Labels": ["é"] * 24}
    tifffile.imwrite(
        directory / "hyper.tif", make_pixels(3, 4, 2, 8, 9), imagej=True, metadata=metadata, resolution=(4, 4)
    )
    tifffile.imwrite(directory / "rgb.tif", make_pixels(2, 8, 9, 3, dtype="uint8"), imagej=True)
    tifffile.imwrite(directory / "lzw.tif", make_pixels(5, 8, 9), compression="lzw", predictor=True)
    tifffile.imwrite(directory / "ome.tif", make_pixels(5, 8, 9), ome=True, metadata={"axes": "TYX"})
    helpers.write_pages(
        directory / "pages.tif", make_pixels(5, 8, 9), description=lambda index: f"page {index}"
    )
    return sorted(directory.iterdir())


def list_real_files(data):
    rows = (data / "tiffs" / "INDEX.tsv").read_text().splitlines()[1:]
    return [data / "tiffs" / row.split("\t")[0] for row in rows] + sorted((data / "stacks").iterdir())


@pytest.fixture(scope="module", params=["synthetic", "real"])
def result_paths(request, tmp_path_factory):
    """The result path of each input path."""
    directory, results = tmp_path_factory.mktemp("results"), {}
    is_synthetic = request.param == "synthetic"
    for path in (
        write_synthetic_files(tmp_path_factory.mktemp("synthetic"))
        if is_synthetic
        else list_real_files(request.getfixturevalue("data"))
    ):
        result = directory / f"{len(results)}.tif"
        if path.stem in NON_INTENSITY_FILES:
            with pytest.raises(DataError, match="no meaning"):
                open_dataset(path)
        else:
            copy_dataset(path, result)
            results[path] = result
    return results


def describe_with_imagej(paths):
    if not (IMAGEJ.exists() and shutil.which("javac")):
        pytest.skip("needs Debian's imagej and default-jdk-headless")
    command = [
        "java",
        "-Djava.awt.headless=true",
        "-cp",
        IMAGEJ,
        Path(__file__).with_name("Describe.java"),
        *paths,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = [line.split("\t") for line in lines if line.startswith("FILE")]
    return {Path(path): fields for _, path, *fields in rows}


def test_axes_pixels_and_calibration_are_kept(result_paths):
    for path, result in result_paths.items():
        for before, after in zip(open_dataset(path).images, open_dataset(result).images, strict=True):
            assert (after.axes, after.dtype) == (before.axes, before.dtype), path
            np.testing.assert_array_equal(read_series(after), read_series(before), err_msg=str(path))
            for name in ("pixel_width", "pixel_height", "z_step", "frame_interval"):
                expected = getattr(before.metadata, name)
                assert getattr(after.metadata, name) == (expected and pytest.approx(expected, rel=1e-6)), path


def test_tifffile_reads_results_without_warnings(result_paths, caplog):
    for path, result in result_paths.items():
        expected = [read_series(series) for series in open_dataset(result).series]
        caplog.clear()
        with tifffile.TiffFile(result) as tiff:
            for series, values in zip(tiff.series, expected, strict=True):
                np.testing.assert_array_equal(
                    series.asarray().reshape(values.shape), values, err_msg=str(path)
                )
        # Copied tags cause these: a no-data value beyond float32, and Micro-Manager's without an index.
        assert [line for line in caplog.messages if not re.search("GDAL_NODATA|micromanager", line)] == [], (
            path
        )


def test_ome_results_are_valid(result_paths):
    results = [result for path, result in result_paths.items() if open_dataset(path).format_name == "ome"]
    assert results
    for result in results:
        assert ome_types.from_tiff(result, validate=True).images


def test_libtiff_decodes_every_page(result_paths):
    if not shutil.which("tiffinfo"):
        pytest.skip("needs Debian's libtiff-tools")
    for path, result in result_paths.items():
        process = subprocess.run(["tiffinfo", "-D", result], capture_output=True, text=True, errors="replace")
        assert process.returncode == 0, (path, process.stderr)
        assert not [line for line in process.stderr.splitlines() if "Warning" not in line], path


def is_readable_by_imagej(dataset):
    """ImageJ alone reads one file and one series, and silently misreads some encodings."""
    page = find_keyframe(dataset.series[0])
    is_decodable = page.compression != 7 and (page.predictor == 1 or page.compression == 5)
    has_plain_samples = page.bitspersample % 8 == 0 and not page.extrasamples
    return (
        len(dataset.paths) == len(dataset.series) == 1
        and dataset.format_name != "stk"
        and is_decodable
        and has_plain_samples
    )


def test_imagej_reads_result_and_input_alike(result_paths):
    supported = {
        path: result for path, result in result_paths.items() if is_readable_by_imagej(open_dataset(path))
    }
    descriptions = describe_with_imagej([*supported, *supported.values()])
    readable = [path for path in supported if descriptions[path] != ["unreadable"]]
    assert len(readable) >= 5
    assert {path.name: descriptions[supported[path]] for path in readable} == {
        path.name: descriptions[path] for path in readable
    }


def test_imagej_reads_the_calibration_of_converted_files(tmp_path):
    data = make_pixels(2, 3, 8, 9)
    copy_dataset(helpers.write_lsm(tmp_path / "a.lsm", data), tmp_path / "out.tif", "float32")
    dimensions, total, scale, *_ = describe_with_imagej([tmp_path / "out.tif"])[tmp_path / "out.tif"]
    assert (dimensions, scale) == ("[9, 8, 3, 2, 1]", "0.20000 1.5000 0.0000")
    assert float(total) == (data.reshape(6, -1).sum(axis=1) * np.arange(1, 7)).sum()
