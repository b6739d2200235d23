import numpy as np
import ome_types
import pytest
import tifffile

from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.io.arrangement import apply_axes, join_datasets, parse_axes
from fastdenoise.io.registry import open_dataset
from tests.io.helpers import copy_dataset, make_pixels, read_series

KINDS = {
    "plain": {"metadata": None},
    "shaped": {},
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX"}},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("text", "axes", "shape"),
    [("tyx", "TYX", (30,)), ("T,Z=5,C=2,Y,X", "TZCYX", (3, 5, 2)), ("C=2,T,Y,X", "CTYX", (2, 15))],
)
def test_axes_split_pages_and_are_stored(kind, text, axes, shape, tmp_path):
    data = make_pixels(30, 8, 9)
    tifffile.imwrite(tmp_path / "a.tif", data, **KINDS[kind])
    summary = copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif", axes=text)
    assert summary.format_name == ("OME" if kind == "ome" or axes == "CTYX" else "ImageJ")
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.series[0].axes == axes
        np.testing.assert_array_equal(tiff.asarray(), data.reshape(*shape, 8, 9))
        if tiff.is_ome:
            ome_types.validate_xml(tiff.ome_metadata)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["IYX", "E=2,T,Y,X", "P=2,T,Y,X"])
def test_axes_unsupported_by_the_format_lose_no_plane(kind, text, tmp_path):
    data = make_pixels(10, 8, 9)
    tifffile.imwrite(tmp_path / "a.tif", data, **KINDS[kind])
    copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif", axes=text)
    planes = [read_series(series).reshape(-1, 8, 9) for series in open_dataset(tmp_path / "out.tif").series]
    np.testing.assert_array_equal(np.concatenate(planes), data)


def test_planar_colour_can_be_relabelled_as_a_stack(tmp_path):
    data = make_pixels(3, 8, 9)
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", planarconfig="separate")
    copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif", axes="TYX")
    (series,) = open_dataset(tmp_path / "out.tif").series
    assert series.axes == "TYX"
    np.testing.assert_array_equal(read_series(series), data)


@pytest.mark.parametrize("text", ["", "TXY", "TTYX", "T=0,Y,X", "T=x,Y,X", "YXC", "T;YX"])
def test_malformed_axes_are_rejected(text):
    with pytest.raises(SettingError):
        parse_axes(text)


@pytest.mark.parametrize("text", ["YX", "TZYX", "T,Z=4,Y,X", "T=5,Y,X", "TYXS", "T,Y=9,X"])
def test_mismatched_axes_are_rejected(text, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(10, 8, 9))
    with pytest.raises(DataError, match="do not fit"):
        apply_axes(open_dataset(tmp_path / "a.tif"), text)


@pytest.mark.parametrize(
    ("axes", "shapes", "joined", "along"),
    [
        ("YX", [(), (), ()], "TYX", None),
        ("CYX", [(2,), (2,)], "TCYX", None),
        ("ZYX", [(5,), (5,)], "TZYX", None),
        ("ZYX", [(5,), (2,)], "ZYX", 0),
        ("TYX", [(5,), (1,)], "TYX", 0),
        ("CTYX", [(2, 5), (2, 6)], "CTYX", 1),
    ],
)
@pytest.mark.parametrize("ome", [False, True])
def test_files_are_joined_in_time(axes, shapes, joined, along, ome, tmp_path):
    arrays = [make_pixels(*shape, 8, 9) + index for index, shape in enumerate(shapes)]
    for index, array in enumerate(arrays):
        tifffile.imwrite(
            tmp_path / f"{index}.tif", array, ome=ome, byteorder="<>"[index % 2], metadata={"axes": axes}
        )
    copy_dataset(
        join_datasets([open_dataset(tmp_path / f"{index}.tif") for index in range(len(arrays))]),
        tmp_path / "out.tif",
    )
    (series,) = open_dataset(tmp_path / "out.tif").series
    assert series.axes == joined
    np.testing.assert_array_equal(
        read_series(series), np.stack(arrays) if along is None else np.concatenate(arrays, along)
    )


def test_sequence_rejects_a_file_of_another_shape(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(8, 9))
    tifffile.imwrite(tmp_path / "b.tif", make_pixels(9, 9))
    with pytest.raises(DataError, match=r"b\.tif is YX \(9, 9\)"):
        join_datasets([open_dataset(tmp_path / "a.tif"), open_dataset(tmp_path / "b.tif")])
