"""Reading pixel size, timing and channels from wherever each TIFF variant stores them."""

import re
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import RESUNIT, TIFF, TiffPage

from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.dataset import Header
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.units import (
    compute_median_interval,
    convert_quantity,
    get_microns_per_unit,
    get_seconds_per_unit,
)

_PixelSize = tuple[float | None, float | None]  # width and height, in µm

_RESOLUTION_UNITS: dict[int, str] = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
_DEFAULT_PIXEL_SIZES = (1, 1 / 72, 1 / 96)  # screen resolutions, which are not measurements


def read_ome_metadata(root: Element) -> list[ImageMetadata]:
    """Return the metadata of each image of the OME-XML `root` that has TIFF pages."""
    all_pixels = root.iterfind("{*}Image/{*}Pixels")
    return [read_ome_pixels(pixels) for pixels in all_pixels if pixels.find("{*}TiffData") is not None]


def read_page_metadata(page: TiffPage, imagej_metadata: Header | None) -> ImageMetadata:
    """Read the metadata of a series that has no OME-XML.

    Parameters
    ----------
    page : tifffile.TiffPage
        The first page of the series, with its file open.
    imagej_metadata : dict, optional
        The file's ImageJ metadata, which takes precedence.
    """
    tiff = page.parent
    if imagej_metadata:
        return _read_imagej_header(page, imagej_metadata)
    if tiff.is_lsm:
        return _read_lsm_header(tiff.lsm_metadata or {})
    if tiff.is_stk:
        return _read_stk_header(tiff.stk_metadata or {})
    if tiff.is_fluoview:
        return _read_fluoview_header(tiff.fluoview_metadata or {})
    if tiff.is_ndtiff or tiff.is_mmstack:
        summary = (tiff.micromanager_metadata or {}).get("Summary", {})
        pixel_size = convert_quantity(summary.get("PixelSize_um"))
        return ImageMetadata(
            pixel_width=pixel_size,
            pixel_height=pixel_size,
            z_step=convert_quantity(summary.get("z-step_um")),
            frame_interval=convert_quantity(summary.get("Interval_ms"), 1e-3),
            channel_names=tuple(
                name for name in tiff.series[0].coords.get("C", np.empty(0)).tolist() if isinstance(name, str)
            ),
        )
    width, height = _read_vendor_pixel_size(page)
    if width:
        return ImageMetadata(width, height)
    if np.isclose(_read_resolution(page, 1)[0] or 0, _DEFAULT_PIXEL_SIZES, rtol=1e-12, atol=0).any():
        return ImageMetadata()
    unit = _RESOLUTION_UNITS.get(page.tags.valueof(tag_codes.RESOLUTION_UNIT, RESUNIT.INCH), "")
    return ImageMetadata(*_read_resolution(page, get_microns_per_unit(unit)))


def _read_resolution(page: TiffPage, microns_per_unit: float | None) -> _PixelSize:
    """Return the pixel size from the resolution tags, which give pixels per unit."""

    def read_size(code: int) -> float | None:
        ratio = page.tags.valueof(code)
        return (
            convert_quantity(ratio[1] / ratio[0], microns_per_unit)
            if isinstance(ratio, tuple) and ratio[0]
            else None
        )

    return read_size(tag_codes.X_RESOLUTION), read_size(tag_codes.Y_RESOLUTION)


def _read_vendor_pixel_size(page: TiffPage) -> _PixelSize:
    tiff, width, height, factor = page.parent, None, None, get_microns_per_unit("m")
    if page.is_sis and isinstance(sis := page.tags.valueof(tag_codes.OLYMPUS_SIS), dict):
        width, height = sis.get("pixelsizex"), sis.get("pixelsizey")
    elif page.is_fei:
        scan = (tiff.fei_metadata or {}).get("Scan", {})
        width, height = scan.get("PixelWidth"), scan.get("PixelHeight")
    elif page.is_sem:
        sem = tiff.sem_metadata or {}
        entry = list(sem.get("ap_image_pixel_size") or sem.get("ap_pixel_size") or ())
        if len(entry) == 3:
            width, height, factor = entry[1], entry[1], get_microns_per_unit(entry[2])
    elif page.is_metaseries:
        info = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
        if info.get("spatial-calibration-state"):
            width, height = info.get("spatial-calibration-x"), info.get("spatial-calibration-y")
            factor = get_microns_per_unit(info.get("spatial-calibration-units", ""))
    elif page.is_svs and (match := re.search(r"\|MPP = ([\d.]+)", page.description)):
        width, height, factor = match[1], match[1], 1.0
    return convert_quantity(width, factor), convert_quantity(height, factor)


def read_ome_pixels(pixels: Element) -> ImageMetadata:
    """Return the metadata in OME-XML's Pixels element `pixels`."""

    def read_length(axis: str) -> float | None:
        unit = pixels.get(f"PhysicalSize{axis}Unit", "µm")
        return convert_quantity(pixels.get(f"PhysicalSize{axis}"), get_microns_per_unit(unit))

    time_unit = pixels.get("TimeIncrementUnit", "s")
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    colours = [channel.get("Color", "") for channel in pixels.iterfind("{*}Channel")]
    has_colours = all(re.fullmatch(r"-?\d+", colour) for colour in colours)
    rgba_values = [(int(colour) % 2**32).to_bytes(4) for colour in colours if has_colours]
    return ImageMetadata(
        pixel_width=read_length("X"),
        pixel_height=read_length("Y"),
        z_step=read_length("Z"),
        frame_interval=convert_quantity(pixels.get("TimeIncrement"), get_seconds_per_unit(time_unit)),
        channel_names=names if any(names) else (),
        channel_colours=tuple((red, green, blue) for red, green, blue, _ in rgba_values),
        stage_positions=_read_ome_position(pixels),
    )


def _read_ome_position(pixels: Element) -> tuple[tuple[float, float, float], ...]:
    if (plane := pixels.find("{*}Plane[@PositionX]")) is None:
        return ()
    try:  # the default unit is "reference frame", which instruments use for µm
        x, y, z = (
            float(plane.get(f"Position{axis}", 0))
            * (get_microns_per_unit(plane.get(f"Position{axis}Unit")) or 1)
            for axis in "XYZ"
        )
    except ValueError:
        return ()
    return ((x, y, z),)


def _read_fluoview_header(header: Header) -> ImageMetadata:
    steps = {
        TIFF.MM_DIMENSIONS.get(name.upper()): (step, unit) for name, _, _, step, unit in header["Dimensions"]
    }
    width, height, z_step, interval = (
        convert_quantity(step, get_seconds_per_unit(unit) if axis == "T" else get_microns_per_unit(unit))
        for axis in "XYZT"
        for step, unit in [steps.get(axis, (None, ""))]
    )
    return ImageMetadata(width, height, z_step, interval)


def _read_imagej_header(page: TiffPage, header: Header) -> ImageMetadata:
    microns_per_unit = get_microns_per_unit(header.get("unit", ""))
    microns_per_z_unit = get_microns_per_unit(header.get("zunit", header.get("unit")))
    microns_per_y_unit = get_microns_per_unit(header.get("yunit", header.get("unit")))
    labels = header.get("Labels", ())
    tables = header.get("LUTs", [])
    luts = [
        lut for lut in ([tables] if isinstance(tables, np.ndarray) else tables) if np.shape(lut) == (3, 256)
    ]
    return ImageMetadata(
        pixel_width=_read_resolution(page, microns_per_unit)[0],
        pixel_height=_read_resolution(page, microns_per_y_unit)[1],
        channel_colours=tuple((int(lut[0, -1]), int(lut[1, -1]), int(lut[2, -1])) for lut in luts),
        z_step=convert_quantity(header.get("spacing"), microns_per_z_unit),
        frame_interval=convert_quantity(
            header.get("finterval"), get_seconds_per_unit(header.get("tunit", "s"))
        ),
        plane_labels=(labels,) if isinstance(labels, str) else tuple(labels),
    )


def _read_lsm_header(header: Header) -> ImageMetadata:
    channels = header.get("ChannelColors") or {}
    timestamps = np.asarray(header.get("TimeStamps", ()), float)
    width, height, z_step = (convert_quantity(header.get(f"VoxelSize{axis}"), 1e6) for axis in "XYZ")
    return ImageMetadata(
        pixel_width=width,
        pixel_height=height,
        z_step=z_step,
        frame_interval=convert_quantity(header.get("TimeIntervall")) or compute_median_interval(timestamps),
        channel_names=tuple(channels.get("ColorNames", ())),
        channel_colours=tuple((red, green, blue) for red, green, blue, _ in channels.get("Colors", ())),
        timestamps=tuple((timestamps - timestamps[:1]).tolist()),
    )


def _read_stk_header(header: Header) -> ImageMetadata:
    timestamps = np.asarray(header.get("TimeCreated", ()), float) / 1000
    timestamps += np.asarray(header.get("DateCreated", 0), float) * 86400
    unit = str(header.get("CalibrationUnits")).strip() if header.get("SpatialCalibration") else ""
    return ImageMetadata(
        pixel_width=convert_quantity(header.get("XCalibration"), get_microns_per_unit(unit)),
        pixel_height=convert_quantity(header.get("YCalibration"), get_microns_per_unit(unit)),
        z_step=convert_quantity(np.ravel(header.get("ZDistance", 0))[0]),
        frame_interval=compute_median_interval(timestamps),
        timestamps=tuple((timestamps - timestamps[:1]).round(3).tolist()),
        plane_labels=tuple(header.get("PlaneDescriptions") or ()),
    )
