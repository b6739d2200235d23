"""TIFF files as instruments and other tools leave them: stopped early, sparse, or with stale headers."""

import json
import struct

import numpy as np
import pytest
import tifffile

from fastdenoise import DataError
from fastdenoise.io.arrangement import apply_axes, join_datasets
from fastdenoise.io.registry import open_dataset
from tests.cli.helpers import FAST, SCENE, make_noisy_stack, run_command
from tests.io.helpers import copy_dataset, make_pixels, read_series, write_ome_set, write_pages

SETTINGS = (
    "SI.hChannels.channelSave = 1\nSI.hFastZ.enable = true\nSI.hStackManager.actualNumSlices = 3\n"
    "SI.hRoiManager.scanFramePeriod = 0.05\n"
)


def write_volumes(path, pages, first_frame=1, has_block=False):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        if has_block:
            texts = SETTINGS.encode() + b"\0", b'{"RoiGroups": {"name": "cortex"}}\0'
            tiff.filehandle.write(struct.pack("<4I", 0x07030301, 4, *map(len, texts)) + b"".join(texts))
        for number, page in enumerate(pages, first_frame):
            tiff.write(page, metadata=None, software=SETTINGS, description=f"frameNumbers = {number}\n")
    return path


def append_zeros(pages, count):
    return np.pad(pages, ((0, count), (0, 0), (0, 0)))


@pytest.mark.parametrize("axes", [None, "T,Z=3,Y,X", "TZYX"])
def test_scanimage_that_ends_mid_volume_keeps_its_slices(tmp_path, axes):
    pages = make_pixels(8, 8, 8)
    copy_dataset(write_volumes(tmp_path / "a.tif", pages), tmp_path / "b.tif", axes=axes)
    (series,) = open_dataset(tmp_path / "b.tif").series
    assert (series.axes, series.metadata.frame_interval) == ("TZYX", pytest.approx(0.15))
    np.testing.assert_array_equal(read_series(series), append_zeros(pages, 1).reshape(3, 3, 8, 8))


@pytest.mark.parametrize(("axes", "first_frame"), [(None, 8), ("T,Z=3,Y,X", 8), ("T,Z=3,Y,X", 1)])
def test_scanimage_volume_continues_in_the_next_file(tmp_path, axes, first_frame):
    pages = make_pixels(14, 8, 8)
    paths = (
        write_volumes(tmp_path / "a.tif", pages[:7]),
        write_volumes(tmp_path / "b.tif", pages[7:], first_frame),
    )
    (series,) = apply_axes(join_datasets([*map(open_dataset, paths)]), axes).series
    np.testing.assert_array_equal(read_series(series), append_zeros(pages, 1).reshape(5, 3, 8, 8))
    assert series.metadata.frame_interval == pytest.approx(0.15)


def test_scanimage_result_keeps_its_header_block(tmp_path):
    pages = make_pixels(6, 8, 8)
    copy_dataset(write_volumes(tmp_path / "a.tif", pages, has_block=True), tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as original, tifffile.TiffFile(tmp_path / "b.tif") as result:
        assert result.scanimage_metadata == original.scanimage_metadata
        assert result.scanimage_metadata["RoiGroups"] == {"name": "cortex"}
        assert [page.description for page in result.pages] == [page.description for page in original.pages]
        assert result.imagej_metadata["finterval"] == pytest.approx(0.15)
        np.testing.assert_array_equal(result.asarray(), pages.reshape(2, 3, 8, 8))
    np.testing.assert_array_equal(
        read_series(open_dataset(tmp_path / "b.tif").series[0]).ravel(), pages.ravel()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "TYX", "finterval": 40, "tunit": "ms"}},
        {"ome": True, "metadata": {"axes": "TYX", "TimeIncrement": 40, "TimeIncrementUnit": "ms"}},
    ],
)
def test_splitting_time_scales_the_interval(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(10, 8, 8), **options)
    copy_dataset(tmp_path / "a.tif", tmp_path / "b.tif", axes="T,Z=5,Y,X")
    assert open_dataset(tmp_path / "b.tif").series[0].metadata.frame_interval == pytest.approx(0.2)


def test_fluoview_calibration_is_converted(tmp_path):
    header = np.zeros(1, tifffile.TIFF.MM_HEADER)
    steps = {"X": (8, 250, "nm"), "Y": (8, 0.5, "um"), "Z": (2, -1.5, "um"), "TIME": (3, 200, "ms")}
    for index, (name, (size, step, unit)) in enumerate(steps.items()):
        header["Dimensions"][0][index] = (name, size, 0, step, unit)
    tags = [(34361, 1, None, header.tobytes(), False), (34362, 12, 8, [0.0] * 8, False)]
    copy_dataset(write_pages(tmp_path / "a.tif", make_pixels(6, 8, 8), extratags=tags), tmp_path / "b.tif")
    metadata = open_dataset(tmp_path / "b.tif").series[0].metadata
    actual = metadata.pixel_width, metadata.pixel_height, metadata.z_step, metadata.frame_interval
    assert actual == pytest.approx((0.25, 0.5, 1.5, 0.2))


def test_imagej_units_are_free_text(tmp_path):
    units = {"unit": "Micrometers", "yunit": "nanometer", "zunit": "\\u00B5m", "tunit": "hr"}
    fields = {"axes": "TZYX", "spacing": 3, "finterval": 2, **units}
    tifffile.imwrite(
        tmp_path / "a.tif", make_pixels(2, 2, 8, 8), imagej=True, resolution=(2, 2), metadata=fields
    )
    metadata = open_dataset(tmp_path / "a.tif").series[0].metadata
    actual = metadata.pixel_width, metadata.pixel_height, metadata.z_step, metadata.frame_interval
    assert actual == pytest.approx((0.5, 0.0005, 3, 7200))


def write_ndtiff(path, pages, coordinates):
    summary = b'{"PixelSize_um": 0.4} '
    with tifffile.TiffWriter(path) as tiff:
        tiff.filehandle.write(struct.pack("<5I", 483729, 3, 3, 2355492, len(summary)) + summary)
        entries = []
        for index, (page, axes) in enumerate(zip(pages, coordinates, strict=True)):
            tags = [(51123, 2, None, json.dumps({"Exposure": 900 + index}), False)]
            offset, _ = tiff.write(page, metadata=None, extratags=tags, returnoffset=True)
            texts = json.dumps(axes).encode(), path.name.encode()
            entries += [struct.pack("<I", len(text)) + text for text in texts]
            entries.append(struct.pack("<8I", offset, *page.shape[::-1], 1, 0, 0, 0, 0))
    path.with_name("NDTiff.index").write_bytes(b"".join(entries))
    return path


def test_ndtiff_keeps_plane_metadata_and_leaves_gaps_empty(tmp_path):
    pages = make_pixels(3, 8, 8)
    coordinates = [
        {"time": 0, "channel": "red"},
        {"time": 0, "channel": "far"},
        {"time": 1, "channel": "red"},
    ]
    copy_dataset(write_ndtiff(tmp_path / "a_NDTiffStack.tif", pages, coordinates), tmp_path / "b.tif")
    (series,) = open_dataset(tmp_path / "b.tif").series
    np.testing.assert_array_equal(read_series(series), append_zeros(pages, 1).reshape(2, 2, 8, 8))
    assert series.metadata.plane_labels[1:3] == ('far\n{"Exposure": 901}', 'red\n{"Exposure": 902}')
    assert series.metadata.pixel_width == pytest.approx(0.4)


def test_ome_that_stopped_early_is_denoised_where_it_was_acquired(tmp_path):
    xml = tifffile.OmeXml()
    xml.addimage("uint16", (60, 2, 48, 64), (120, 1, 1, 48, 64, 1), axes="TZYX")
    pages = make_noisy_stack(7)
    write_pages(tmp_path / "a.tif", pages, description=lambda index: None if index else xml.tostring())
    log = run_command("denoise", tmp_path / "a.tif", "-o", tmp_path / "b.tif", *FAST)
    assert "113 of 120 planes that were never acquired" in log
    result = tifffile.imread(tmp_path / "b.tif").reshape(120, 48, 64)
    assert not result[7:].any()
    assert (result[:7] - SCENE).std(axis=(1, 2)).max() < 15


@pytest.mark.parametrize("last_depth", [1, 2])
def test_short_last_volume_of_a_sequence_is_completed(tmp_path, last_depth):
    pages = make_pixels(6 + last_depth, 8, 8)
    for index in range(3):
        fields = {"axes": "ZYX", "spacing": 2, "unit": "um"}
        tifffile.imwrite(
            tmp_path / f"{index}.tif", pages[3 * index : 3 * index + 3], imagej=True, metadata=fields
        )
    (series,) = join_datasets([*map(open_dataset, sorted(tmp_path.iterdir()))]).series
    np.testing.assert_array_equal(
        read_series(series), append_zeros(pages, 3 - last_depth).reshape(3, 3, 8, 8)
    )
    assert series.missing_mask.sum() == 3 - last_depth


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((1, 16, 16), "images=90\nslices=90"),
        ((5, 16, 16), "images=90\nframes=90"),
        ((1, 16, 16, 3), "images=3\nchannels=3"),
        ((5, 16, 16, 3), "images=15\nchannels=3\nframes=5"),
    ],
)
def test_stale_imagej_count_is_ignored(tmp_path, shape, sizes):
    pages = make_pixels(*shape, dtype="uint8")
    write_pages(tmp_path / "a.tif", pages, description=f"ImageJ=1.54\n{sizes}\n")
    copy_dataset(tmp_path / "a.tif", tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), pages.squeeze())
    assert not open_dataset(tmp_path / "b.tif").dropped


def test_stale_count_with_trailing_pixels_may_be_truncation(tmp_path):
    path = write_pages(tmp_path / "a.tif", make_pixels(1, 16, 16), description="ImageJ=1.54\nimages=90\n")
    path.write_bytes(path.read_bytes() + bytes(300))
    with pytest.raises(DataError, match=r"may be truncated.*--axes"):
        open_dataset(path)
    assert open_dataset(path, has_axes=True).series[0].shape == (16, 16)
    path.write_bytes(path.read_bytes() + bytes(300))
    with pytest.raises(DataError, match="is truncated"):
        open_dataset(path, has_axes=True)


def test_appended_chunks_are_one_recording(tmp_path):
    chunks = np.split(make_pixels(17, 8, 8), [5, 10, 15])
    for chunk in chunks:
        tifffile.imwrite(tmp_path / "a.tif", chunk, append=True)
    assert [series.shape for series in open_dataset(tmp_path / "a.tif").series] == [(17, 8, 8)]
    copy_dataset(tmp_path / "a.tif", tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), np.concatenate(chunks))


def test_companion_may_end_in_ome_xml(tmp_path):
    stack = make_pixels(2, 8, 8)
    paths = write_ome_set(tmp_path, stack, companion=True)
    (tmp_path / "set.companion.ome").rename(tmp_path / "companion.ome.xml")
    for path in paths:
        path.write_bytes(path.read_bytes().replace(b"set.companion.ome", b"companion.ome.xml"))
    np.testing.assert_array_equal(read_series(open_dataset(paths[1]).series[0]), stack)


def test_ome_positions_that_were_never_reached_are_dropped(tmp_path):
    xml, pages = tifffile.OmeXml(), make_pixels(7, 8, 8)
    for _ in range(3):
        xml.addimage("uint16", (5, 8, 8), (5, 1, 1, 8, 8, 1), axes="ZYX")
    write_pages(tmp_path / "a.tif", pages, description=lambda index: None if index else xml.tostring())
    assert copy_dataset(tmp_path / "a.tif", tmp_path / "b.tif").dropped == (
        "the images that were never acquired (1)",
    )
    results = [read_series(series) for series in open_dataset(tmp_path / "b.tif").series]
    np.testing.assert_array_equal(np.concatenate(results), append_zeros(pages, 3))


@pytest.mark.parametrize("dpi", [72, 96])
def test_screen_resolution_is_no_calibration(tmp_path, dpi):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(8, 8), resolution=(dpi, dpi))
    assert open_dataset(tmp_path / "a.tif").series[0].metadata.pixel_width is None
