"""ScanImage, which stores channels, slices and frames as flat pages, and their order in a header."""

import math
import re
import struct
from dataclasses import replace
from typing import cast

from tifffile import TiffFile, TiffPage

from fastdenoise.io import limits
from fastdenoise.io.formats.tiff.storage import TiffStorage
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.series import ImageSeries

_BIGTIFF_HEADER_BYTES = 16
_BLOCK_PREFIX = struct.Struct("<4I")  # the magic number, a version, and the sizes of two texts
_BLOCK_MAGIC = 0x07030301


class _ScanImageHeader:
    """Looks up settings by the end of their names, since the prefixes differ between versions 3 and 2023.

    Each getter takes alternative names, and uses the first that is present.
    """

    def __init__(self, page: TiffPage) -> None:
        self._text = f"{page.software}\n{page.description}".replace("\r", "\n")

    def get_text(self, *names: str) -> str:
        for name in names:
            if match := re.search(rf"\.{re.escape(name)} ?= ?(.*)", self._text):
                return match[1].strip()
        return ""

    def get_number(self, *names: str) -> float:
        try:
            value = float(self.get_text(*names).replace("true", "1"))
        except ValueError:
            return 0
        return abs(value) if math.isfinite(value) else 0

    def get_count(self, *names: str) -> int:
        return max(int(self.get_number(*names)), 1)


def read_header_block(tiff: TiffFile) -> bytes:
    """Return the settings and ROIs that ScanImage stores after the BigTIFF header of `tiff`, or b""."""
    if not (tiff.is_bigtiff and tiff.byteorder == "<"):
        return b""
    tiff.filehandle.seek(_BIGTIFF_HEADER_BYTES)
    prefix = tiff.filehandle.read(_BLOCK_PREFIX.size)
    magic, _, settings_size, roi_size = _BLOCK_PREFIX.unpack(prefix)
    if magic != _BLOCK_MAGIC:
        return b""
    limits.check_limit(settings_size + roi_size, limits.MAX_METADATA_BYTES, "bytes of metadata")
    return prefix + tiff.filehandle.read(settings_size + roi_size)


def apply_header(series: ImageSeries, page: TiffPage) -> ImageSeries:
    """Give a series the axes and calibration of its ScanImage header.

    Parameters
    ----------
    series : ImageSeries
        The pages, on one axis.
    page : tifffile.TiffPage
        The first page, which holds the header.
    """
    header = _ScanImageHeader(page)
    saved_channels = re.findall(r"\d+", header.get_text("channelSave", "channelsSave"))
    channel_count = len(saved_channels) or header.get_count("numberOfChannelsSave")
    slice_count = header.get_count(
        "actualNumSlices", "hStackManager.numSlices", "stackNumSlices", "numberOfZSlices"
    )
    if header.get_text("hStackManager.enable") in ("false", "0"):
        slice_count = 1
    if channel_count == slice_count == 1 and not page.parent.is_bigtiff:
        return series  # the result keeps such a file's pages and tags as they are
    frame_count = -(-series.plane_count // channel_count)
    averaged_count = header.get_count("logAverageFactor")
    repeat_count = header.get_count("framesPerSlice", "acqNumFrames", "numberOfFrames")
    repeat_count //= repeat_count if header.get_number("acq.averaging") else averaged_count
    is_fast_z = header.get_number("hFastZ.enable", "fastZEnable") or "fast" in header.get_text("stackMode")
    if slice_count > 1 and is_fast_z:  # the frames of the objective's flyback are saved too
        flyback_count = int(header.get_number("numDiscardFlybackFrames", "fastZNumDiscardFrames"))
        slice_count = int(header.get_number("numFramesPerVolumeWithFlyback")) or slice_count + flyback_count
    repeat_count = 1 if slice_count == 1 or is_fast_z else max(repeat_count, 1)
    volume_length, first_frame = slice_count * repeat_count, 0
    if frame_count % volume_length and averaged_count == 1:  # it may continue a volume of another file
        numbers = dict(re.findall(r"(frameNumberAcquisition|frameNumbers) = (\d+)", page.description))
        first_frame = (
            int(numbers.get("frameNumberAcquisition", numbers.get("frameNumbers", 1))) - 1
        ) % volume_length
    counts = (-(-(first_frame + frame_count) // volume_length), slice_count, repeat_count, channel_count)
    limits.check_limit(math.prod(counts), limits.MAX_PLANE_COUNT, "planes")
    stack_axes = "IZTC" if repeat_count > 1 else "TZIC"
    sizes = {axis: count for axis, count in zip(stack_axes, counts, strict=True) if count > 1}
    frames_per_time_point = averaged_count * (slice_count if repeat_count == 1 else 1)
    axes, shape = "".join(sizes) + series.plane_axes, (*sizes.values(), *series.plane_shape)
    return replace(
        series,
        axes=axes,
        shape=shape,
        storage=TiffStorage(
            cast(TiffStorage, series.storage).pages, axes, shape, first_frame * channel_count
        ),
        metadata=_read_metadata(header, series, frames_per_time_point),
    )


def _read_metadata(
    header: _ScanImageHeader, series: ImageSeries, frames_per_time_point: int
) -> ImageMetadata:
    frame_rate = header.get_number("scanFrameRate", "acq.frameRate")
    frame_period = header.get_number("scanFramePeriod") or (frame_rate and 1 / frame_rate)
    metadata = replace(
        series.metadata,
        frame_interval=frame_period * frames_per_time_point or None,
        z_step=header.get_number("actualStackZStepSize", "stackZStepSize", "zStepSize") or None,
    )
    corners = [float(text) for text in re.findall(r"-?[\d.]+(?:e-?\d+)?", header.get_text("imagingFovUm"))]
    if len(corners) != 8:
        return metadata
    width, height = (max(corners[axis::2]) - min(corners[axis::2]) for axis in (0, 1))
    return replace(
        metadata, pixel_width=width / series.get_size("X"), pixel_height=height / series.get_size("Y")
    )
