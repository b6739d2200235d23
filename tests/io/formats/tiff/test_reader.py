import logging
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile

from fastdenoise.exceptions import DataError
from fastdenoise.io.registry import open_dataset
from tests.io import helpers
from tests.io.helpers import make_pixels, read_series, write_pages

WRITERS = {
    "shaped": lambda path, stack: tifffile.imwrite(path, stack),
    "pages": write_pages,
    "imagej": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TYX"}),
    "imagej, single IFD": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True),
    "ome": lambda path, stack: tifffile.imwrite(path, stack, ome=True, metadata={"axes": "TYX"}),
    "deflate": lambda path, stack: tifffile.imwrite(path, stack, compression="zlib", metadata=None),
    "tiled bigtiff": lambda path, stack: tifffile.imwrite(path, stack, bigtiff=True, tile=(16, 16)),
    "stk": helpers.write_stk,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_truncated_file_is_rejected_or_read_completely(kind, tmp_path):
    path, stack = tmp_path / "a.tif", make_pixels(6, 20, 24)
    WRITERS[kind](path, stack)
    content = path.read_bytes()
    np.testing.assert_array_equal(read_series(open_dataset(path).images[0]), stack)
    rejected_count = 0
    for length in [*range(0, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:length])
        try:
            (series,) = open_dataset(path).series
        except DataError:
            rejected_count += 1
        else:  # only padding or a description was lost
            np.testing.assert_array_equal(read_series(series), stack)
    assert rejected_count > len(content) // 97 - 2


@pytest.mark.parametrize("kind", WRITERS)
def test_corrupt_header_raises_only_data_error(kind, tmp_path):
    path, rng = tmp_path / "a.tif", np.random.default_rng(1)
    WRITERS[kind](path, make_pixels(6, 20, 24))
    content, rejected_count = np.fromfile(path, np.uint8), 0
    for _ in range(40):
        damaged = content.copy()
        damaged[rng.integers(4, 200, 2)] = rng.integers(0, 256, 2)
        damaged.tofile(path)
        try:
            for series in open_dataset(path).images:
                series.read_plane(series.plane_count - 1, slice(2))
        except DataError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"\x89PNG" * 9, "not a TIFF")])
def test_non_tiff_content_is_identified(content, cause, tmp_path):
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path / "a.tif")


def test_short_strip_is_not_padded(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_pixels(32, 32), compression="packbits", metadata=None)
    helpers.patch_tag(path, 279, value=500)
    with pytest.raises(DataError, match="corrupt"):
        read_series(open_dataset(path).images[0])


OME_TEMPLATE = (
    '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
    '<Pixels Type="uint16" '
    'DimensionOrder="XYZCT" SizeX="8" SizeY="8" SizeZ="1" SizeC="1" SizeT="{}"><TiffData PlaneCount="{}"/>'
    "</Pixels></Image></OME>"
)


@pytest.mark.parametrize(
    "declaration",
    [
        {256: {"value": 2**30}},
        {270: {"count": 2**31}},
        {273: {"count": 2**24}},
        "ImageJ=1.53\nimages=2000000000\nframes=2000000000",
        '{"shape": [2000000000, 8, 8]}',
        OME_TEMPLATE.format(2**31, 1),
        OME_TEMPLATE.format(1, 2**31),
    ],
)
def test_oversized_header_is_rejected_before_allocation(declaration, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path,
        make_pixels(8, 8),
        description=declaration if isinstance(declaration, str) else "notes",
        metadata=None,
    )
    for code, fields in ({} if isinstance(declaration, str) else declaration).items():
        helpers.patch_tag(path, code, **fields)
    with path.open("r+b") as file:
        file.truncate(2**31 + 2**20)  # sparse, and long enough for the declared size to fit
    tracemalloc.start()
    with pytest.raises(DataError, match="over the limit"):
        open_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("companion", [False, True])
def test_any_file_of_an_ome_set_opens_the_dataset(companion, tmp_path):
    stack = make_pixels(3, 8, 9)
    paths = helpers.write_ome_set(tmp_path, stack, companion)
    for path in tmp_path.iterdir():
        dataset = open_dataset(path)
        assert dataset.paths[:3] == tuple(paths)
        np.testing.assert_array_equal(read_series(dataset.images[0]), stack)
    paths[2].write_bytes(paths[2].read_bytes()[:-20])
    with pytest.raises(DataError, match=r"z2\.ome\.tif"):
        open_dataset(paths[0])
    paths[2].unlink()
    with pytest.raises(DataError, match=r"missing: z2\.ome\.tif"):
        open_dataset(paths[1])


def test_renamed_ome_file_reads_its_own_pixels(tmp_path):
    (original,) = helpers.write_ome_set(tmp_path, make_pixels(1, 8, 9))
    renamed = original.rename(tmp_path / "renamed.ome.tif")
    helpers.write_ome_set(tmp_path, make_pixels(1, 8, 9) + 1)
    np.testing.assert_array_equal(read_series(open_dataset(renamed).images[0]), make_pixels(8, 9))


def test_appended_planes_form_one_stack(tmp_path):
    stack = make_pixels(5, 8, 9)
    for plane in stack:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    (series,) = open_dataset(tmp_path / "a.tif").series
    np.testing.assert_array_equal(read_series(series), stack)


def test_pages_beyond_a_stale_imagej_count_are_kept(tmp_path):
    stack = make_pixels(5, 8, 9)
    path = write_pages(tmp_path / "a.tif", stack, description="ImageJ=1.53\nimages=2\nslices=2")
    helpers.copy_dataset(path, tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), stack)


def test_page_of_another_shape_is_a_separate_series(tmp_path):
    pages = [make_pixels(6 if index == 4 else 8, 9) for index in range(12)]
    dataset = open_dataset(write_pages(tmp_path / "a.tif", pages))
    assert [series.shape for series in dataset.series] == [(11, 8, 9), (6, 9)]


def test_half_size_image_is_a_pyramid_level_only_if_marked(tmp_path):
    pages = [make_pixels(64, 64), make_pixels(32, 32)]
    assert len(open_dataset(write_pages(tmp_path / "two.tif", pages)).images) == 2
    pyramid = open_dataset(write_pages(tmp_path / "pyramid.tif", pages, subfiletype=lambda index: index))
    assert [series.shape for series in pyramid.series] == [(64, 64)]
    assert "pyramid" in pyramid.dropped[0]


def test_one_bit_image_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(8, 8) > 100)
    with pytest.raises(DataError, match="1-bit"):
        open_dataset(tmp_path / "a.tif")


def test_indexed_colour_is_distinguished_from_a_lookup_table(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.tif"
    random_table = rng.integers(0, 65536, (3, 256)).astype(np.uint16)
    fire = (np.clip(np.arange(256) * 3 - np.array([[0], [255], [510]]), 0, 255) * 257).astype(np.uint16)
    smooth = (np.linspace(20, 230, 64) + rng.normal(0, 3, (64, 64))).astype(np.uint8)
    tifffile.imwrite(path, smooth, colormap=fire)
    assert open_dataset(path).images
    tifffile.imwrite(path, smooth, colormap=random_table, imagej=True)
    assert open_dataset(path).images
    # A smooth picture, whose indices point into a shuffled ramp.
    order = rng.permutation(256)
    for imagej in (False, True):
        tifffile.imwrite(
            path, np.argsort(order).astype(np.uint8)[smooth], colormap=fire[:, order], imagej=imagej
        )
        with pytest.raises(DataError, match="indexed colour"):
            open_dataset(path)


@pytest.mark.parametrize(
    ("settings", "axes", "shape"),
    [
        ({"hChannels_channelSave": "[1;2]", "hStackManager_framesPerSlice": "Inf"}, "TCYX", (12, 2)),
        ({"hStackManager_numSlices": 4, "hStackManager_framesPerSlice": 6}, "ZTYX", (4, 6)),
        ({"hStackManager_numSlices": 4, "hStackManager_enable": "false"}, "TYX", (24,)),
        (
            {"hChannels_channelSave": "[1 3]", "hStackManager_numSlices": 3, "hFastZ_enable": "true"}
            | {"hFastZ_numDiscardFlybackFrames": 1},
            "TZCYX",
            (3, 4, 2),
        ),
    ],
)
def test_scanimage_axes_come_from_its_header(settings, axes, shape, tmp_path):
    stack = make_pixels(24, 8, 9, dtype="int16")
    path = helpers.write_scanimage(tmp_path / "a.tif", stack, hRoiManager_scanFramePeriod=0.1, **settings)
    helpers.copy_dataset(path, tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.series[0].axes == axes
        np.testing.assert_array_equal(tiff.asarray(), stack.reshape(*shape, 8, 9))
        last = (
            tiff.imagej_metadata["Labels"][-1] if tiff.is_imagej else tiff.pages.get(23).aspage().description
        )
        assert "frameTimestamps_sec = 2.3" in last
    assert open_dataset(tmp_path / "out.tif").images[0].metadata.frame_interval == (
        0.4 if "TZ" in axes else 0.1
    )


@pytest.fixture
def disable_logging():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("page_index", [1, 5])
@pytest.mark.parametrize(
    ("code", "position", "content"),
    [
        (256, 3, b"\x01"),  # the tag's type
        (257, 0, b"\xfe\xfe"),  # its code
        (256, 8, b"\0\0"),  # its value
        (256, 8, b"\x0c\0"),
        (258, 8, b"\x08\0"),
        (259, 3, b"\x01"),
        (273, 4, b"\0"),  # its count
        (256, 5, b"\xff"),
    ],
)
def test_corrupt_page_is_rejected(code, position, content, page_index, tmp_path, disable_logging):
    path = write_pages(tmp_path / "a.tif", make_pixels(6, 20, 24))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[page_index].tags[code].offset
    with path.open("r+b") as file:
        file.seek(offset + position)
        file.write(content)
    with pytest.raises(DataError, match="corrupt"):
        open_dataset(path)


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize(
    ("dtype", "predictor"), [("u1", False), ("i1", True), ("u2", True), ("f4", False), ("f4", True)]
)
def test_short_segment_is_detected_without_logging(dtype, predictor, tile, tmp_path, disable_logging):
    path, image = tmp_path / "a.tif", make_pixels(40, 40, dtype=dtype, limit=256)
    image[-1] = {"u1": 241, "i1": 113}.get(dtype, 0)  # intact data may equal the fill value
    tifffile.imwrite(path, image, compression="zlib", predictor=predictor, tile=tile, rowsperstrip=16)
    np.testing.assert_array_equal(read_series(open_dataset(path).images[0]), image)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(zlib.compress(bytes(40)))
    with pytest.raises(DataError, match="fewer pixels"):
        read_series(open_dataset(path).images[0])


def test_sparse_tiles_read_as_zero(tmp_path):
    tile = make_pixels(16, 16)
    tifffile.imwrite(
        tmp_path / "a.tif", iter([tile, None]), shape=(16, 32), dtype="u2", tile=(16, 16), compression="zlib"
    )
    np.testing.assert_array_equal(
        read_series(open_dataset(tmp_path / "a.tif").images[0]), np.hstack([tile, 0 * tile])
    )


def test_page_with_a_corrupt_encoding_is_not_moved_out_of_its_stack(tmp_path):
    photometrics = ["minisblack", "miniswhite", "minisblack"]
    path = write_pages(tmp_path / "a.tif", make_pixels(3, 8, 9), photometric=photometrics.__getitem__)
    with pytest.raises(DataError, match="page 2 has another dtype or encoding"):
        open_dataset(path)


def write_two_file_ome(directory, references, metadata_index=0):
    header = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    planes = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1">{text}</TiffData>'
        for index, text in enumerate(references)
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="9" SizeY="8" '
        f'SizeZ="1" SizeC="2" SizeT="1">{planes}</Pixels></Image>'
    )
    for index, plane in enumerate(make_pixels(2, 8, 9)):
        body = image if index == metadata_index else f'<BinaryOnly MetadataFile="c{metadata_index}.tif"/>'
        write_pages(directory / f"c{index}.tif", [plane], description=f"{header.format(index)}{body}</OME>")


@pytest.mark.parametrize(
    ("references", "metadata_index"),
    [
        (["", '<UUID FileName="c1.tif">urn:uuid:1</UUID>'], 0),
        (['<UUID FileName="c0.tif">urn:uuid:0</UUID>', ""], 1),
        (["<UUID>urn:uuid:0</UUID>", "<UUID>urn:uuid:1</UUID>"], 0),
        ([f'<UUID FileName="c{index}.tif">urn:uuid:0</UUID>' for index in (0, 1)], 0),
        ([f'<UUID FileName="c{index}.tif">urn:uuid:{index}</UUID>' for index in (0, 1)], 1),
        (["", '<UUID FileName="c1.tif"/>'], 0),
    ],
)
def test_each_ome_plane_comes_from_its_own_file(references, metadata_index, tmp_path):
    write_two_file_ome(tmp_path, references, metadata_index)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_series(open_dataset(path).images[0]), make_pixels(2, 8, 9))


@pytest.mark.parametrize(
    ("reference", "message"), [("", "several planes"), ("<UUID>urn:uuid:7</UUID>", "missing")]
)
def test_unresolvable_ome_plane_is_rejected(reference, message, tmp_path):
    write_two_file_ome(tmp_path, ["", reference])
    with pytest.raises(DataError, match=message):
        open_dataset(tmp_path / "c0.tif")
