"""What each writer produces, as other libraries read it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import ome_types
import pytest
import tifffile
import yaozarrs
import zarr
from PIL import Image, ImageOps, PngImagePlugin

import fastdenoise as fd
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.registry import get_writer
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.storage import ArrayStorage
from tests.io.helpers import RECORD, copy_dataset, make_pixels

METADATA = ImageMetadata(
    0.25,
    0.5,
    2.0,
    3.0,
    ('<a & "b">', "µ"),
    ((255, 0, 0), (0, 128, 255)),
    stage_positions=((10.0, -20.0, 4.0),),
)


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_array(name, array, axes, metadata=METADATA):
    series = ImageSeries("cell", axes, array.shape, ArrayStorage(array, axes), metadata)
    return copy_dataset(ImageDataset((Path("input"),), "test", (series,)), Path(name))


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.h5", "a.mrc", "a.npy"])
def test_pixels_metadata_and_record_round_trip(name):
    array = make_pixels(2, 2, 3, 17, 18)
    assert not write_array(name, array, "TCZYX").dropped
    (series,) = fd.open_image(name)
    assert (series.axes, series.metadata) == ("TCZYX", METADATA)
    np.testing.assert_array_equal(series, array)
    assert get_writer(Path(name)).read_record(Path(name)) == RECORD


def test_ome_has_an_image_for_each_tile():
    array = make_pixels(2, 3, 4, 2, 8, 8)
    metadata = replace(METADATA, stage_positions=tuple((100.0 * tile, 1.0, 2.0) for tile in range(3)))
    write_array("a.ome.tif", array, "TMZCYX", metadata)
    write_array("a.ome.zarr", array, "TMZCYX", metadata)
    yaozarrs.validate_zarr_store("a.ome.zarr")
    with tifffile.TiffFile("a.ome.tif") as tiff:
        images = ome_types.from_xml(tiff.ome_metadata, validate=True).images
        for tile in range(3):
            np.testing.assert_array_equal(tiff.series[tile].asarray(), array[:, tile])
            np.testing.assert_array_equal(zarr.open(f"a.ome.zarr/{tile}/0")[:], array[:, tile].swapaxes(1, 2))
    assert [image.pixels.planes[0].position_x for image in images] == [0, 100, 200]


def test_zarr_has_a_pyramid_and_samples_as_channels():
    array = make_pixels(301, 600, 3, dtype="uint8")
    write_array("a.ome.zarr", array, "YXS", ImageMetadata(0.5, 0.5))
    yaozarrs.validate_zarr_store("a.ome.zarr")
    root = zarr.open_group("a.ome.zarr")
    levels = root.attrs["ome"]["multiscales"][0]["datasets"]
    assert [root[level["path"]].shape for level in levels] == [(3, 301, 600), (3, 150, 300), (3, 75, 150)]
    assert levels[2]["coordinateTransformations"][0]["scale"] == [1, 2, 2]
    np.testing.assert_allclose(root["1"][1], array[:300, :, 1].reshape(150, 2, 300, 2).mean((1, 3)), atol=0.5)


def test_zarr_result_with_a_missing_chunk_is_not_finished():
    write_array("a.zarr", make_pixels(2, 8, 8), "CYX")
    shutil.rmtree("a.zarr/0/c/1")
    assert get_writer(Path("a.zarr")).read_marker(Path("a.zarr")) is None
    with pytest.raises(fd.DataError, match="chunks are missing"):
        fd.open_image("a.zarr")


def test_zarr_plate_has_a_series_for_each_field():
    write_array("field.zarr", make_pixels(8, 8), "YX")
    root = zarr.create_group("plate.zarr", attributes={"ome": {"plate": {"wells": [{"path": "B/3"}]}}})
    root.create_group("B/3", attributes={"ome": {"well": {"images": [{"path": "0"}, {"path": "1"}]}}})
    for field in "01":
        shutil.copytree("field.zarr", f"plate.zarr/B/3/{field}")
    assert [series.name for series in fd.open_image("plate.zarr")] == ["B/3/0", "B/3/1"]


def test_mrc_keeps_its_header_and_gets_true_statistics():
    array = make_pixels(5, 8, 9, dtype="float32")
    with mrcfile.new("a.mrc", array) as mrc:
        mrc.voxel_size, mrc.header.origin, mrc.header.exttyp = (10, 20, 30), (1, 2, 3), b"SERI"
        mrc.header.mapc, mrc.header.maps = 3, 1
        mrc.set_extended_header(np.frombuffer(b"tilt" * 4, "V1"))
    metadata = fd.open_image("a.mrc")[0].metadata
    assert (metadata.pixel_width, metadata.z_step) == pytest.approx((0.003, 0.001))
    copy_dataset(Path("a.mrc"), Path("b.mrc"), transform=lambda plane: plane / 2)
    assert mrcfile.validate("b.mrc")
    with mrcfile.open("b.mrc") as mrc:
        np.testing.assert_array_equal(mrc.data, array / 2)
        assert (mrc.voxel_size.item(), mrc.header.origin.item()) == ((10, 20, 30), (1, 2, 3))
        assert (mrc.header.mapc, mrc.extended_header.tobytes()) == (3, b"tilt" * 4)
        assert mrc.header.rms == pytest.approx(array.std() / 2)


def test_mrc_from_another_format_has_angstroms():
    write_array("a.mrc", make_pixels(5, 8, 9, dtype="uint8"), "ZYX")
    assert mrcfile.validate("a.mrc")
    with mrcfile.open("a.mrc") as mrc:
        assert mrc.voxel_size.item() == (2500, 5000, 20000)


def test_sidecar_does_not_describe_a_replaced_file():
    write_array("a.npy", make_pixels(5, 8, 8), "TYX")
    np.save("a.npy", make_pixels(5, 8, 8) + 1)
    assert get_writer(Path("a.npy")).read_record(Path("a.npy")) is None
    assert fd.open_image("a.npy")[0].axes == "IYX"


@pytest.mark.parametrize(
    ("shape", "axes"), [((6, 8, 8, 2), "ICYX"), ((8, 8, 3), "YXS"), ((2, 5, 8, 8), "PRYX")]
)
def test_npy_keeps_its_dimension_order(shape, axes):
    array = np.asfortranarray(make_pixels(*shape).astype(">u2"))
    np.save("a.npy", array)
    assert fd.open_image("a.npy")[0].axes == axes
    copy_dataset(Path("a.npy"), Path("b.npy"))
    np.testing.assert_array_equal(np.load("b.npy"), array)


def test_npy_is_never_unpickled():
    np.save("a.npy", np.full((2, 2), None))
    with pytest.raises(fd.DataError, match="Python objects"):
        fd.open_image("a.npy")


def test_hdf5_keeps_paths_axis_order_and_other_objects():
    array = make_pixels(5, 20, 24, 2)
    tags = json.dumps({"axes": [{"key": key} for key in "zyxc"]})
    with h5py.File("a.h5", "w") as root:
        root.create_dataset("run/raw", data=array, chunks=(2, 8, 8, 2), compression="gzip").attrs[
            "axistags"
        ] = tags
        root["run/labels"], root["run/positions"], root["link"] = (
            array[0, ..., 0],
            np.eye(3),
            h5py.SoftLink("/run"),
        )
        root["run"].attrs["user"] = "µ"
    assert [(series.name, series.axes) for series in fd.open_image("a.h5")] == [("/run/raw", "ZCYX")]
    assert fd.open_image("a.h5", dataset="run/labels")[0].shape == (20, 24)
    copy_dataset(Path("a.h5"), Path("b.h5"), transform=lambda plane: plane + 1)
    with h5py.File("b.h5") as root:
        np.testing.assert_array_equal(root["link/raw"], array + 1)
        np.testing.assert_array_equal(root["run/labels"], array[0, ..., 0])
        assert (root["run/raw"].attrs["axistags"], root["run"].attrs["user"]) == (tags, "µ")


def test_imaris_padding_is_cropped():
    array = make_pixels(2, 3, 9, 10)
    with h5py.File("a.ims", "w") as root:
        for time, volume in enumerate(array):
            channel = root.create_group(f"DataSet/ResolutionLevel 0/TimePoint {time}/Channel 0")
            channel.create_dataset("Data", data=np.pad(volume, (0, 5)), chunks=(2, 8, 8))
            for axis, size in zip("ZYX", volume.shape, strict=True):
                channel.attrs[f"ImageSize{axis}"] = np.frombuffer(str(size).encode(), "S1")
        times = {"TimePoint1": "2020-01-01 10:00:00.000", "TimePoint2": "2020-01-01 10:00:02.500"}
        root.create_group("DataSetInfo/TimeInfo").attrs.update(times)
    (series,) = fd.open_image("a.ims")
    np.testing.assert_array_equal(series, array)
    assert (series.axes, series.metadata.frame_interval) == ("TZYX", 2.5)


@pytest.mark.parametrize("mode", ["L", "I;16", "LA", "RGB", "RGBA"])
def test_png_keeps_depth_alpha_and_text(mode):
    info = PngImagePlugin.PngInfo()
    info.add_text("Author", "someone")
    image = Image.fromarray(make_pixels(8, 9, 4, dtype="uint8"))
    image = Image.fromarray(make_pixels(8, 9, limit=60000)) if mode == "I;16" else image.convert(mode)
    image.save("a.png", pnginfo=info, dpi=(50800, 50800))
    copy_dataset(Path("a.png"), Path("b.png"), transform=lambda plane: plane + 1)
    expected = np.array(image) + 1
    if "A" in mode:
        expected[..., -1] -= 1
    with Image.open("b.png") as result:
        np.testing.assert_array_equal(result, expected)
        assert (result.mode, result.text["Author"]) == (mode, "someone")
        assert json.loads(result.text["fastdenoise"]) == RECORD.to_dict()
    assert fd.open_image("b.png")[0].metadata.pixel_width == pytest.approx(0.5)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_png_palette_is_applied(mode):
    image = Image.fromarray(make_pixels(8, 9, 3, dtype="uint8")).convert(mode).quantize(40)
    image.save("a.png")
    np.testing.assert_array_equal(fd.open_image("a.png")[0], image.convert(mode))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(make_pixels(16, 24, dtype="uint8")).save("a.jpg", exif=exif)
    with Image.open("a.jpg") as image:
        np.testing.assert_allclose(
            fd.open_image("a.jpg")[0], np.array(ImageOps.exif_transpose(image), int), atol=1
        )
