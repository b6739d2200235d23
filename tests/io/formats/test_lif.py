"""Leica projects in layouts that the real samples lack."""

import struct

import numpy as np
import pytest

import fastdenoise as fd
from tests.io.helpers import make_pixels

DIMENSION_IDS = {"X": 1, "Y": 2, "Z": 3, "T": 4, "λ": 5}


def encode_text(text):
    return struct.pack("<BI", 0x2A, len(text)) + text.encode("utf-16-le")


def write_lif(path, images):
    """Write images, each given as (axes, array, the number of bytes that were acquired)."""
    elements, blocks = [], []
    for index, (axes, array, size) in enumerate(images):
        strides = dict(zip(axes, array.strides, strict=True))
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" Min="0" Max="255" BitInc="0" '
            f'NameOfMeasuredQuantity="" Unit="" IsLUTInverted="0" '
            f'LUTName="Red" BytesInc="{channel * strides.get("C", 0)}"/>'
            for channel in range(array.shape[axes.index("C")] if "C" in axes else 1)
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{DIMENSION_IDS[axis]}" NumberOfElements="{length}" Origin="0" '
            f'Length="1e-5" Unit="m" BitInc="0" BytesInc="{strides[axis]}"/>'
            for axis, length in zip(axes, array.shape, strict=True)
            if axis != "C"
        )
        elements.append(
            f'<Element Name="image{index}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{size}" MemoryBlockID="MemBlock_{index}"/></Element>'
        )
        header = struct.pack("<BQ", 0x2A, size) + encode_text(f"MemBlock_{index}")
        blocks.append(struct.pack("<II", 0x70, len(header)) + header + array.tobytes()[:size])
    project = f'<Element Name="project"><Children>{"".join(elements)}</Children></Element>'
    xml = encode_text(f'<LMSDataContainerHeader Version="2">{project}</LMSDataContainerHeader>')
    path.write_bytes(struct.pack("<II", 0x70, len(xml)) + xml + b"".join(blocks))
    return path


def test_stopped_and_empty_images_are_not_damage(tmp_path):
    array = make_pixels(5, 8, 9, dtype="uint8")
    (series,) = fd.open_image(write_lif(tmp_path / "a.lif", [("TYX", array, 0), ("TYX", array, 3 * 72)]))
    array[3:] = 0
    np.testing.assert_array_equal(series, array)


def test_channels_may_alternate_by_line(tmp_path):
    array = make_pixels(3, 8, 2, 9, dtype="uint8")
    (series,) = fd.open_image(write_lif(tmp_path / "a.lif", [("λYCX", array, array.size)]))
    assert series.axes == "PCYX"
    np.testing.assert_array_equal(series, array.swapaxes(1, 2))


def test_project_that_ends_between_images_is_truncated(tmp_path):
    image = ("YX", make_pixels(8, 9, dtype="uint8"), 72)
    path = write_lif(tmp_path / "a.lif", [image, image])
    path.write_bytes(path.read_bytes()[: -72 - 42])
    with pytest.raises(fd.DataError, match="pixels of image1 run past the end"):
        fd.open_image(path)
