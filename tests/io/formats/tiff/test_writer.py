import json
import shutil
from types import SimpleNamespace

import numpy as np
import ome_types
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.tiff import layout as layout_module
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.registry import open_dataset
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.storage import ArrayStorage
from tests.io import helpers
from tests.io.helpers import (
    RECORD,
    copy_dataset,
    make_pixels,
    publish_output,
    read_series,
    read_stored_record,
    write_pages,
)


@given(
    dtype=st.sampled_from(
        ["uint8", "int8", "uint16", "int16", "uint32", "int64", "float16", "float32", "float64"]
    ),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    tile=st.sampled_from([None, (16, 16)]),
    bigtiff=st.booleans(),
    plane=st.sampled_from(["YX", "YXS", "SYX"]),
    stack=st.sampled_from([(), (3,), (4,), (2, 3)]),
    shaped=st.booleans(),
)
def test_pixels_are_preserved_in_any_storage_layout(tmp_path_factory, dtype, plane, stack, shaped, **storage):
    directory = tmp_path_factory.mktemp("storage")
    data = make_pixels(*stack, *({"Y": 19, "X": 21, "S": 3}[axis] for axis in plane), dtype=dtype, limit=100)
    colour = {"photometric": "rgb", "planarconfig": "separate" if plane == "SYX" else "contig"}
    colour = colour if "S" in plane else {"photometric": "minisblack"}
    tifffile.imwrite(directory / "a.tif", data, metadata={} if shaped else None, **colour, **storage)
    copy_dataset(directory / "a.tif", directory / "out.tif", transform=lambda values: values + 1)
    with tifffile.TiffFile(directory / "a.tif") as before, tifffile.TiffFile(directory / "out.tif") as after:
        assert after.series[0].axes == before.series[0].axes
        assert after.pages.first.is_tiled == before.pages.first.is_tiled
        assert after.pages.first.compression == (8 if storage["compression"] else 1)
        np.testing.assert_array_equal(after.asarray(), before.asarray() + 1, strict=True)
    assert sorted(path.name for path in directory.iterdir()) == ["a.tif", "out.tif"]


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_each_page_keeps_its_own_tags(compression, tmp_path):
    path = write_pages(
        tmp_path / "a.tif",
        make_pixels(3, 8, 9),
        description=lambda index: f"Zeit {index} µs".encode("latin-1"),
        software="Scope 2",
        resolution=((10000, 3), (10000, 7)),
        resolutionunit="centimeter",
        compression=compression,
        extratags=lambda index: [
            (274, 3, 1, 6, False),
            (65000, 12, 2, (index, 0.5), False),
            (286, 5, 1, (1, 3), False),
        ],
    )
    assert not copy_dataset(path, tmp_path / "out.tif").dropped
    with tifffile.TiffFile(path) as before, tifffile.TiffFile(tmp_path / "out.tif") as after:
        for old, new in zip(before.pages, after.pages, strict=True):
            for code in (270, 274, 282, 283, 286, 296, 305, 65000):
                assert new.tags[code].value == old.tags[code].value
    assert read_stored_record(tmp_path / "out.tif") == RECORD.to_dict()
    assert read_stored_record(path) is None


@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("large", [False, True])
def test_exif_and_gps_tags_are_kept(compression, large, tmp_path, monkeypatch):
    exif = {}
    exif[34665] = {33434: 0.25, 42036: "a lens", 34855: 800}
    exif[34853] = {1: "N", 2: (52.0, 12.0, 3.5)}
    Image.fromarray(make_pixels(8, 9, 3, dtype="uint8")).save(tmp_path / "a.tif", tiffinfo=exif)
    dataset = open_dataset(tmp_path / "a.tif")
    monkeypatch.setattr(layout_module, "_MAX_CLASSIC_BYTES", 0 if large else 2**32)
    if compression:  # Pillow cannot write EXIF into a compressed file
        monkeypatch.setattr(layout_module, "COMPRESSION", SimpleNamespace(NONE=None))
    assert copy_dataset(dataset, tmp_path / "out.tif").is_compressed == compression
    with Image.open(tmp_path / "out.tif") as result:
        assert [result.getexif().get_ifd(code) for code in (34665, 34853)] == [exif[34665], exif[34853]]
        np.testing.assert_array_equal(result, dataset.images[0].read_plane(0))


@pytest.mark.parametrize("channels", [1, 2])
def test_old_scanimage_result_keeps_every_page_readable(channels, tmp_path):
    stack = make_pixels(12, 8, 9)
    header = f"state.acq.numberOfChannelsSave={channels}\r"
    path = write_pages(tmp_path / "a.tif", stack, description=header, software="SI.3")
    copy_dataset(path, tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif", key=range(12)), stack)


def test_broken_tag_is_reported_as_dropped(tmp_path):
    path = write_pages(tmp_path / "a.tif", make_pixels(1, 8, 9), extratags=[(315, 2, 0, "somebody", True)])
    helpers.patch_tag(path, 315, value=10**6)
    assert copy_dataset(path, tmp_path / "out.tif").dropped == ("the tag Artist",)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_imagej_metadata_is_kept(byteorder, dtype, tmp_path):
    data = make_pixels(3, 4, 2, 8, 9)
    metadata = {
        "axes": "TZCYX",
        "unit": "um",
        "spacing": 0.5,
        "finterval": 2.5,
        "mode": "composite",
        "Info": "µ\n<b>",
    }
    metadata |= {"Labels": [f"плоскость {index}" for index in range(24)], "Ranges": (1.0, 9.0, 2.0, 8.0)}
    metadata |= {
        "LUTs": list(make_pixels(2, 3, 256, dtype="uint8")),
        "ROI": b"Iout1",
        "Overlays": [b"Iout2", b"Iout3"],
    }
    tifffile.imwrite(
        tmp_path / "a.tif", data, imagej=True, byteorder=byteorder, metadata=metadata, resolution=(4, 5)
    )
    assert not copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif", dtype).dropped
    with tifffile.TiffFile(tmp_path / "a.tif") as before, tifffile.TiffFile(tmp_path / "out.tif") as after:
        kept = dict(after.imagej_metadata)
        assert kept["Info"] == f"µ\n<b>\nfastdenoise = {json.dumps(RECORD.to_dict())}"
        np.testing.assert_equal(kept | {"Info": metadata["Info"]}, before.imagej_metadata)
        assert after.pages.first.resolution == (4, 5)
        np.testing.assert_array_equal(after.asarray(), data.astype(dtype), strict=True)


def test_imagej_rgb_becomes_channels_in_float32(tmp_path):
    data = make_pixels(2, 8, 9, 3, dtype="uint8")
    tifffile.imwrite(tmp_path / "a.tif", data, imagej=True, metadata={"axes": "TYXS"})
    copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif", "float32")
    (series,) = open_dataset(tmp_path / "out.tif").series
    assert series.axes == "TCYX"
    np.testing.assert_array_equal(read_series(series), data.transpose(0, 3, 1, 2))


def test_ome_metadata_is_kept_and_valid(tmp_path):
    data, thumbnail = make_pixels(2, 3, 8, 9), make_pixels(4, 4, dtype="uint8")
    metadata = {
        "axes": "CTYX",
        "Name": "a & <b> µ",
        "PhysicalSizeX": 0.2,
        "TimeIncrement": 1.5,
        "SignificantBits": 12,
    }
    metadata |= {
        "Channel": {"Name": ["GFP", "红"], "Color": [16711935, -1]},
        "Plane": {"DeltaT": list(range(6))},
    }
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(data, metadata=metadata, photometric="minisblack")
        tiff.write(thumbnail, metadata={"Name": "thumbnail"})
        tiff.write(data[0, 0], metadata={"Name": "second"})
    copy_dataset(
        tmp_path / "a.ome.tif", tmp_path / "out.tif", "float32", transform=lambda values: values + 0.5
    )
    before, after = (ome_types.from_tiff(tmp_path / name, validate=True) for name in ("a.ome.tif", "out.tif"))
    assert [image.name for image in after.images] == [image.name for image in before.images]
    changed = {"type", "significant_bits", "big_endian", "tiff_data_blocks"}
    assert after.images[0].pixels.model_dump(exclude=changed) == before.images[0].pixels.model_dump(
        exclude=changed
    )
    assert json.loads(after.structured_annotations.comment_annotations[0].value) == RECORD.to_dict()
    for series, expected in enumerate([data + np.float32(0.5), thumbnail, data[0, 0] + np.float32(0.5)]):
        np.testing.assert_array_equal(
            tifffile.imread(tmp_path / "out.tif", series=series), expected, strict=True
        )


def test_old_and_invalid_ome_is_upgraded(tmp_path):
    schemas = "http://www.openmicroscopy.org/Schemas"
    xml = (
        f'<OME xmlns="{schemas}/OME/2013-06" xmlns:R="{schemas}/ROI/2013-06"><Instrument ID="Microscope">'
        '<LightSource ID="LightSource:0" Power="2"><Laser Wavelength="488"/></LightSource></Instrument>'
        '<Image ID="Image:0"><InstrumentRef ID="Microscope"/>'
        '<Pixels ID="Pixels:0" Type="uint16" PhysicalSizeZ="0.0" '
        'DimensionOrder="XYZCT" SizeX="9" SizeY="8" SizeZ="1" SizeC="1" SizeT="1"><TiffData/></Pixels>'
        '<R:ROIRef ID="ROI:0"/></Image><R:ROI ID="ROI:0"><R:Union><R:Shape ID="Shape:0" Visible="true">'
        '<R:Rectangle X="1" Y="2" Width="3" Height="4"/></R:Shape></R:Union></R:ROI></OME>'
    )
    xml = xml.replace('<Image ID="Image:0"', '<Image ID="Image:0" Name="5 µm"')
    write_pages(tmp_path / "a.tif", make_pixels(1, 8, 9), description=xml.encode("latin-1"))
    copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif")
    ome = ome_types.from_tiff(tmp_path / "out.tif", validate=True)
    assert ome.images[0].name == "5 µm"
    assert ome.rois[0].union.rectangles[0].height == 4
    assert ome.instruments[0].lasers[0].wavelength == 488
    assert ome.images[0].instrument_ref.id == ome.instruments[0].id


def test_ome_takes_precedence_over_imagej(tmp_path):
    data = make_pixels(5, 8, 9)
    xml = tifffile.OmeXml()
    xml.addimage(data.dtype, data.shape, (5, 1, 1, 8, 9, 1), axes="TYX")
    both = [(270, 2, 0, text, True) for text in (xml.tostring(), "ImageJ=1.53\nimages=5\nframes=5\nunit=um")]
    tifffile.imwrite(tmp_path / "a.tif", data, metadata=None, extratags=both)
    assert copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif").format_name == "OME"
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.imagej_metadata["frames"], tiff.imagej_metadata["unit"]) == (
            "ome",
            5,
            "um",
        )
        np.testing.assert_array_equal(tiff.asarray(), data)


def test_lsm_becomes_a_calibrated_hyperstack(tmp_path):
    data = make_pixels(3, 4, 8, 9)
    summary = copy_dataset(helpers.write_lsm(tmp_path / "a.lsm", data), tmp_path / "out.tif")
    (series,) = open_dataset(tmp_path / "out.tif").series
    assert (summary.format_name, summary.dropped, series.axes) == ("ImageJ", ("a thumbnail",), "ZCYX")
    assert (series.metadata.pixel_width, series.metadata.z_step) == pytest.approx((0.2, 1.5))
    assert read_stored_record(tmp_path / "out.tif")["instrument"]["LSM"]["DimensionZ"] == 3
    np.testing.assert_array_equal(read_series(series), data)


def test_stk_keeps_plane_timestamps_and_descriptions(tmp_path):
    data = make_pixels(3, 8, 9)
    copy_dataset(helpers.write_stk(tmp_path / "a.stk", data, z_step=(0, 1)), tmp_path / "out.tif")
    (series,) = open_dataset(tmp_path / "out.tif").series
    assert (series.axes, series.metadata.frame_interval) == ("TYX", 1.5)
    assert series.metadata.plane_labels[2] == "t=3.000 s\nExposure: 2 ms"
    np.testing.assert_array_equal(read_series(series), data)


def test_lookup_table_and_inverted_grey_are_kept(tmp_path):
    table = np.outer([1, 0, 1], np.arange(256) * 257).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(8, 9, dtype="uint8"), colormap=table)
    tifffile.imwrite(tmp_path / "b.tif", make_pixels(8, 9), photometric="miniswhite")
    copy_dataset(tmp_path / "a.tif", tmp_path / "a2.tif")
    copy_dataset(tmp_path / "b.tif", tmp_path / "b2.tif")
    with tifffile.TiffFile(tmp_path / "a2.tif") as a, tifffile.TiffFile(tmp_path / "b2.tif") as b:
        np.testing.assert_array_equal(a.pages.first.colormap, table)
        assert (a.pages.first.photometric, b.pages.first.photometric) == (3, 0)
    copy_dataset(tmp_path / "a.tif", tmp_path / "a3.tif", "float32")
    with tifffile.TiffFile(tmp_path / "a3.tif") as floating:
        np.testing.assert_array_equal(floating.pages.first.colormap, table)


def test_jpeg_input_is_written_losslessly(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(32, 32, 3, dtype="uint8"), compression="jpeg")
    copy_dataset(tmp_path / "a.tif", tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), tifffile.imread(tmp_path / "a.tif"))


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
def test_files_above_4_gb_are_written(kind, tmp_path):
    """Both files are sparse: only the last plane is ever written."""
    if shutil.disk_usage(tmp_path).free < 5e9:
        pytest.skip("the writer asks for 5 GB of free space")
    shape, last = (1100, 1024, 2048), make_pixels(1024, 2048)
    options = (
        {"imagej": True, "truncate": True} if kind == "imagej" else {"bigtiff": True, "ome": kind == "ome"}
    )
    offset, _ = tifffile.imwrite(
        tmp_path / "a.tif",
        shape=shape,
        dtype="uint16",
        metadata={"axes": "TYX"},
        returnoffset=True,
        **options,
    )
    with (tmp_path / "a.tif").open("r+b") as file:
        file.seek(offset + 1099 * last.nbytes)
        file.write(last.tobytes())
    dataset = open_dataset(tmp_path / "a.tif")
    writer = TiffImageWriter(tmp_path / "out.tif", dataset, [np.dtype("uint16")], RECORD)
    writer.start()
    writer.write_plane(0, 1099, dataset.images[0].read_plane(1099))
    publish_output(writer)
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].shape, tiff.is_bigtiff) == (kind, shape, kind != "imagej")
    np.testing.assert_array_equal(tifffile.memmap(tmp_path / "out.tif", mode="r")[-1], last)


def test_size_estimate_is_an_upper_bound(tmp_path, monkeypatch):
    path = write_pages(tmp_path / "a.tif", make_pixels(50, 8, 9), description=lambda index: f"{index}" * 500)
    copy_dataset(path, tmp_path / "out.tif")
    monkeypatch.setattr(layout_module, "_MAX_CLASSIC_BYTES", (tmp_path / "out.tif").stat().st_size)
    copy_dataset(path, tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.is_bigtiff


def test_writer_does_not_publish_a_concurrent_work_file(tmp_path):
    dataset = open_dataset(write_pages(tmp_path / "a.tif", make_pixels(2, 8, 9)))
    first, second = (
        TiffImageWriter(tmp_path / "out.tif", dataset, [np.dtype("uint16")], RECORD) for _ in range(2)
    )
    first.start()
    second.start()
    first.finalise()
    with pytest.raises(DataError, match="another run"):
        first.publish(lambda path: None)
    first.discard()
    assert not (tmp_path / "out.tif").exists()
    publish_output(second)


@pytest.mark.parametrize(
    ("axes", "dtype", "variant"),
    [("TCYX", "u2", "ImageJ"), ("CTYX", "u2", "OME"), ("TYXS", "f8", "OME"), ("EYX", "i8", "TIFF")],
)
def test_dataset_of_another_format_is_converted(axes, dtype, variant, tmp_path):
    data = make_pixels(*({"Y": 8, "X": 9, "S": 3}.get(axis, 2) for axis in axes), dtype=dtype)
    series = ImageSeries("scene", axes, data.shape, ArrayStorage(data, axes), ImageMetadata(0.25, 0.5))
    assert copy_dataset(ImageDataset((), "array", (series,)), tmp_path / "out.tif").format_name == variant
    (result,) = open_dataset(tmp_path / "out.tif").series
    assert (result.axes, result.metadata.pixel_width, result.metadata.pixel_height) == (axes, 0.25, 0.5)
    np.testing.assert_array_equal(read_series(result), data, strict=True)
