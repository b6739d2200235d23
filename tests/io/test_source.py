import numpy as np
import pytest
import tifffile

from fastdenoise.io.registry import open_dataset
from fastdenoise.io.source import SeriesSource
from tests.io import helpers
from tests.io.helpers import copy_dataset, make_pixels

ALL = slice(None)


def transform_file(path, transform, dtype=None):
    copy_dataset(path, path.with_name("out.tif"), dtype, transform=transform)
    return tifffile.imread(path.with_name("out.tif"))


def open_source(path):
    return SeriesSource(open_dataset(path).images[0])


@pytest.mark.parametrize(
    "storage", [{}, {"compression": "zlib"}, {"rowsperstrip": 3}, {"planarconfig": "separate"}]
)
def test_window_matches_array_indexing(storage, tmp_path):
    planar = "planarconfig" in storage
    data = make_pixels(2, 3, 20, 24) if planar else make_pixels(2, 20, 24, 3)
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", **storage)
    for window in [
        (slice(3, 9), slice(5, 7)),
        (slice(15, 99), ALL),
        (slice(1, None, 2), slice(None, None, 3)),
    ]:
        index = (1, ALL, *window) if planar else (1, *window, ALL)
        np.testing.assert_array_equal(open_source(tmp_path / "a.tif")[index], data[index])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_results_are_rounded_and_clipped_not_wrapped(dtype, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((1, 4), dtype))
    result = transform_file(tmp_path / "a.tif", lambda _: np.array([[-1e30, 2.4, 2.6, 1e30]]))[0].tolist()
    assert result[:3] == [np.iinfo(dtype).min, 2, 3]
    assert result[3] == pytest.approx(np.iinfo(dtype).max, rel=1e-15)


def test_12_bit_results_stay_within_12_bits(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((8, 8), 65535, np.uint16), metadata=None)
    helpers.patch_tag(tmp_path / "a.tif", 258, value=12)
    assert (transform_file(tmp_path / "a.tif", lambda values: values + 9) == 4095).all()


def test_alpha_is_copied_but_an_unmarked_fourth_sample_is_not(tmp_path):
    data = make_pixels(8, 9, 4)
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", extrasamples=["unassalpha"])
    assert open_source(tmp_path / "a.tif").shape == (8, 9, 3)
    np.testing.assert_array_equal(
        transform_file(tmp_path / "a.tif", lambda v: v + 1), data + np.array([1, 1, 1, 0])
    )
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(transform_file(tmp_path / "a.tif", lambda v: v + 1), data + 1)


@pytest.mark.parametrize(
    ("dtype", "text"), [("uint16", "0"), ("int16", "-9999"), ("float32", "-3.4028235e+38")]
)
def test_no_data_reads_as_nan_and_is_restored(dtype, text, tmp_path):
    data = make_pixels(8, 9, dtype=dtype) + 1
    data[:2] = float(text) if dtype != "float32" else np.finfo(dtype).min
    tifffile.imwrite(tmp_path / "a.tif", data, extratags=[(42113, 2, 0, text, True)])
    assert np.isnan(open_source(tmp_path / "a.tif")[ALL, ALL]).sum(axis=1).tolist() == [9, 9] + [0] * 6
    result = transform_file(tmp_path / "a.tif", lambda values: values * 0)
    np.testing.assert_array_equal(result[:2], data[:2])
    assert (result[2:] == (1 if text == "0" else 0)).all()


def test_mask_invalidates_pixels_and_is_copied(tmp_path):
    data, mask = make_pixels(16, 16), make_pixels(16, 16) > 50
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(data, metadata=None)
        tiff.write(mask, metadata=None, subfiletype=4, photometric="mask")
    np.testing.assert_array_equal(transform_file(tmp_path / "a.tif", lambda values: values + 1), data + mask)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif", key=1), mask)


@pytest.mark.parametrize(
    "tag", [(34682, 2, 0, "[Image]\r\nResolutionY=56\r\n", True), (50431, 2, 0, "Tescan", True)]
)
def test_data_bar_is_copied(tag, tmp_path):
    data = make_pixels(64, 64)
    data[56:] = 0
    data[58:62, 5:40:3] = 255
    tifffile.imwrite(tmp_path / "a.tif", data, extratags=[tag])
    assert open_source(tmp_path / "a.tif").shape == (56, 64)
    np.testing.assert_array_equal(
        transform_file(tmp_path / "a.tif", lambda v: v + 1), data + (np.arange(64) < 56)[:, None]
    )


def test_result_avoids_annotation_values(tmp_path):
    table = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    table[:, 18] = 0, 65535, 0
    data = np.full((16, 16), 17, np.uint8) - make_pixels(16, 16, dtype="uint8", limit=9)
    data[0] = 18
    tifffile.imwrite(tmp_path / "a.tif", data, colormap=table, extratags=[(34118, 2, 0, "0\r\n0\r\n", True)])
    result = transform_file(tmp_path / "a.tif", lambda values: values * 0 + 18.2)
    assert (result[0] == 18).all()
    assert (result[1:] == 19).all()


def test_lab_chroma_is_continuous_through_zero(tmp_path):
    data = np.array([[[50, 255, 1], [50, 1, 255]]], np.uint8)  # a* and b* of -1 and 1
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="cielab")
    result = transform_file(tmp_path / "a.tif", lambda values: values * 0 + values.mean(axis=1))
    assert result.tolist() == [[[50, 0, 0]] * 2]
