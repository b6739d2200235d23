"""Files that instruments and other programs wrote, against the values in their index."""

import csv

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise.io.registry import open_dataset
from tests.io.helpers import copy_dataset, read_series

# The library's axes, where ours differ: channels precede the plane, and particles are not slices.
AXES = {"ZX": "YX", "TZYXC": "TZCYX"}


@pytest.fixture(scope="module")
def samples(data):
    with (data / "formats" / "INDEX.tsv").open(encoding="utf-8") as index:
        return {data / "formats" / row["file"]: row for row in csv.DictReader(index, delimiter="\t")}


def test_pixels_axes_and_pixel_size(samples):
    for path, row in samples.items():
        with fd.open_image(path) as image:
            series = image[0]
            assert len(image) == int(row["series"]), path
            assert series.axes == ("PYX" if path.suffix == ".mrcs" else AXES.get(row["axes"], row["axes"]))
            assert sorted(series.shape) == sorted(map(int, row["shape"].split("x")))
            assert series.dtype == row["dtype"]
            assert np.mean(series, dtype=float) == pytest.approx(float(row["mean"]), rel=1e-5), path
            if path.suffix != ".jpg":  # its pixel size is in a vendor's use of EXIF
                expected = float(row["pixel_size_um"] or 0)
                assert (series.metadata.pixel_width or 0) == pytest.approx(expected, rel=1e-5), path


def test_truncated_file_is_refused_in_one_line(samples, tmp_path):
    for path in filter(lambda path: path.is_file(), samples):
        content = path.read_bytes()
        for fraction in (0.5, 0.97):
            (copy := tmp_path / path.name).write_bytes(content[: int(len(content) * fraction)])
            with pytest.raises(fd.DataError, match=r"\A.*is truncated.*\Z"):
                fd.open_image(copy)


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".h5"])
def test_conversion_keeps_pixels_and_calibration(samples, tmp_path, suffix):
    for index, path in enumerate(samples):
        if path.name in ("5d_dataset_v5.ome.zarr", "ROI_Random_Scan_movie.mrc") and suffix == ".ome.zarr":
            continue  # hundreds of chunks
        copy_dataset(path, output_path := tmp_path / f"{index}{suffix}")
        originals, results = open_dataset(path).images, open_dataset(output_path).images
        sums = [sum(read_series(series).sum(dtype=float) for series in each) for each in (originals, results)]
        assert sums[1] == pytest.approx(sums[0], rel=1e-9), path
        assert results[0].metadata.pixel_width == pytest.approx(originals[0].metadata.pixel_width), path


def test_vendor_metadata(data):
    nikon = fd.open_image(data / "formats/nd2/cluster.nd2")[0].metadata
    assert (nikon.z_step, nikon.frame_interval) == pytest.approx((0.5, 10.6475), rel=1e-4)
    assert (nikon.channel_names[0], nikon.channel_colours[0]) == ("5-FAM/pH 9.0", (120, 233, 15))
    assert fd.open_image(data / "formats/nd2/example-cerevisiae.nd2")[0].metadata.z_step is None
    leica = fd.open_image(data / "formats/lif/PR2729_frameOrderCombinedScanTypes.lif")[0].metadata
    assert (leica.z_step, leica.frame_interval) == pytest.approx((6.2276, 8.271), rel=1e-4)
    assert leica.stage_positions[1][:2] == pytest.approx((53.594, 286.406), rel=1e-4)
    sections = fd.open_image(data / "formats/lif/LeicaLASX_xz-plane_example.lif")[2]
    assert (sections.axes, sections.metadata.z_step) == ("ZYX", pytest.approx(0.27012, rel=1e-4))
    scenes = fd.open_image(data / "formats/czi/S3_1Pos_2Mosaic_T1_Z1_CH1.czi")
    assert [scene.shape for scene in scenes] == [(122, 295), (64, 64), (237, 352)]
    assert scenes[0].metadata.channel_colours == ((0, 161, 255),)


def test_planes_are_where_each_library_puts_them(data):
    import czifile
    import liffile
    import nd2

    readers = {
        "czi/LLS7_small.czi": czifile.imread,
        "czi/RGB-multichannel.czi": czifile.imread,
        "nd2/cluster.nd2": nd2.imread,
        "lif/PR2729_frameOrderCombinedScanTypes.lif": liffile.imread,
    }
    for name, read_array in readers.items():
        path = data / "formats" / name
        np.testing.assert_array_equal(fd.open_image(path)[0], read_array(path))
