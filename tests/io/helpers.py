"""Writers of test files in instruments' formats, and an identity pass through the TIFF writer."""

import struct
from pathlib import Path

import numpy as np
import tifffile

from fastdenoise.batch.output_dtype import cast_results
from fastdenoise.io.arrangement import apply_axes
from fastdenoise.io.formats.tiff.writer import TiffImageWriter
from fastdenoise.io.registry import get_writer, open_dataset
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageDataset
from fastdenoise.io.source import SeriesSource

RECORD = RunRecord("0" * 32, ({"version": "1", "method": "adaptive"},))


def make_pixels(*shape, dtype="uint16", limit=200):
    return np.random.default_rng(0).integers(0, limit, shape).astype(dtype)


def read_series(series):
    return np.stack([series.read_plane(index) for index in range(series.plane_count)]).reshape(series.shape)


def read_stored_record(path):
    record = TiffImageWriter.read_record(Path(path))
    return record and record.to_dict()


def publish_output(writer):
    writer.finalise()
    writer.publish(lambda path: None)


def copy_dataset(source, target, dtype=None, axes=None, transform=lambda plane: plane):
    """Pass every plane, in reverse order, through the steps of a result. Return the output's summary."""
    dataset = apply_axes(source if isinstance(source, ImageDataset) else open_dataset(source), axes)
    dtypes = [np.dtype(dtype or series.dtype) for series in dataset.images]
    writer = get_writer(Path(target))(target, dataset, dtypes, RECORD)
    writer.start()
    for image_index, series in enumerate(dataset.images):
        view = SeriesSource(series)
        for stack_index in reversed(list(np.ndindex(series.stack_shape))):
            index = (*stack_index, *[slice(None)] * len(series.plane_axes))
            (result,) = cast_results(view, [transform(view[index].astype(np.float64))], dtypes[image_index])
            plane_index = view.get_plane_index(index)
            writer.write_plane(image_index, plane_index, view.restore_plane(plane_index, result))
    publish_output(writer)
    return writer.summarise_output()


def write_pages(path, pages, bigtiff=False, **options):
    """Write plain pages. A callable option gives each page its own value."""
    with tifffile.TiffWriter(path, bigtiff=bigtiff) as tiff:
        for index, page in enumerate(pages):
            page_options = {
                name: value(index) if callable(value) else value for name, value in options.items()
            }
            tiff.write(page, metadata=None, **page_options)
    return path


def write_ome_set(directory, stack, companion=False):
    """Write one file for each Z plane. The metadata is in the first, or in a companion file."""
    directory.mkdir(exist_ok=True)
    names = [f"z{z}.ome.tif" for z in range(len(stack))]
    header = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    tiff_data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    body = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" PhysicalSizeX="0.25" '
        f'SizeX="{stack.shape[2]}" SizeY="{stack.shape[1]}" SizeZ="{len(stack)}" SizeC="1" SizeT="1">'
        f'<Channel ID="Channel:0"/>{tiff_data}</Pixels></Image></OME>'
    )
    metadata_name = "set.companion.ome" if companion else names[0]
    if companion:
        (directory / metadata_name).write_text(header.format("c") + body)
    for z, name in enumerate(names):
        content = (
            body
            if name == metadata_name
            else f'<BinaryOnly MetadataFile="{metadata_name}" UUID="urn:uuid:0"/></OME>'
        )
        tifffile.imwrite(
            directory / name, stack[z], description=header.format(z) + content, metadata=None, ome=False
        )
    return [directory / name for name in names]


def write_stk(path, stack, z_step=(1, 2)):
    """Write one IFD, then the other planes. The count of the UIC2 tag is the plane count."""
    times = b"".join(
        struct.pack("<6I", *z_step, 2459000, 1500 * index, 2459000, 0) for index in range(len(stack))
    )
    tags = [(33628, 4, 2, struct.pack("<4I", 0, 1, 0, 1)[:8], True), (33629, 5, None, times, True)]
    notes = b"\0".join(b"Exposure: %d ms" % index for index in range(len(stack)))
    tifffile.imwrite(path, stack[0], metadata=None, description=notes, extratags=tags)
    with tifffile.TiffFile(path) as tiff:
        counts = {tiff.pages.first.tags[33628].offset: 1, tiff.pages.first.tags[33629].offset: len(stack)}
        uic1 = tiff.pages.first.tags[33628].valueoffset
    with path.open("r+b") as file:
        for offset, count in counts.items():
            file.seek(offset + 4)
            file.write(struct.pack("<II", count, uic1) if count == 1 else struct.pack("<I", count))
        file.seek(0, 2)
        file.write(stack[1:].tobytes())
    return path


def write_lsm(path, stack):
    """Write a ZCYX stack: channels are the samples of a page, and a thumbnail follows each page."""
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    z, c, y, x = stack.shape
    values = {"MagicNumber": 67127628, "StructureSize": info.itemsize, "DimensionTime": 1}
    values |= {"DimensionZ": z, "DimensionChannels": c, "DimensionY": y, "DimensionX": x}
    for name, value in (values | {"VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 1.5e-6}).items():
        info[name] = value
    with tifffile.TiffWriter(path) as tiff:
        for index, page in enumerate(stack):
            tags = [] if index else [(34412, 1, None, info.tobytes(), True)]
            planar = {"planarconfig": "separate", "metadata": None}
            tiff.write(page, photometric="minisblack", extratags=tags, **planar)
            tiff.write(make_pixels(3, 4, 4, dtype="uint8"), photometric="rgb", subfiletype=1, **planar)
    return path


def write_scanimage(path, pages, **settings):
    header = "\n".join(f"SI.{name.replace('_', '.')} = {value}" for name, value in settings.items())
    return write_pages(
        path,
        pages,
        bigtiff=True,
        software=header,
        description=lambda index: f"frameNumbers = {index + 1}\nframeTimestamps_sec = {index / 10}",
    )


def patch_tag(path, code, value=None, count=None):
    """Overwrite fields of a tag's entry on the first page of a little-endian classic TIFF."""
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.tags[code].offset
    with path.open("r+b") as file:
        for position, field in ((4, count), (8, value)):
            if field is not None:
                file.seek(offset + position)
                file.write(struct.pack("<I", field))
