"""Copying EXIF and GPS tags, which are in sub-IFDs that tifffile reads but does not write.

A placeholder tag reserves space for each sub-IFD. After the file is written, the sub-IFD is stored in that
space, and the placeholder's entry becomes the pointer to it.
"""

import contextlib
import struct
from typing import BinaryIO

from tifffile import DATATYPE, TiffFile

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.ifd import TYPE_SIZES, IfdReader, Tag
from fastdenoise.io.formats.tiff.storage import find_keyframe, locate_ifd
from fastdenoise.io.series import ImageSeries

SubIfds = dict[int, list[Tag]]  # by the code of the pointer tag; an unreadable one is empty

_POINTER_TAGS = (tag_codes.EXIF_IFD, tag_codes.GPS_IFD)
_SKIPPED_TAGS = frozenset(
    [tag_codes.INTEROPERABILITY_IFD]
)  # a further pointer, to a note on JPEG conformance


def read_sub_ifds(series: ImageSeries, plane_index: int = 0) -> SubIfds:
    """Return the EXIF and GPS sub-IFDs of the plane at `plane_index` of `series`."""
    keyframe = find_keyframe(series.locate_plane(plane_index)[0])
    location = locate_ifd(series, plane_index)
    if location is None or keyframe is None or not any(code in keyframe.tags for code in _POINTER_TAGS):
        return {}
    path, ifd_offset = location
    sub_ifds: SubIfds = {}
    with IfdReader(path) as ifds:
        for pointer in ifds.read_tags(ifd_offset):
            if pointer.code in _POINTER_TAGS and pointer.value:
                offset = int.from_bytes(pointer.value, "little" if ifds.byteorder == "<" else "big")
                sub_ifds[pointer.code] = []
                with contextlib.suppress(DataError):  # editors often leave the pointer dangling
                    sub_ifds[pointer.code] = [
                        tag for tag in ifds.read_tags(offset, _SKIPPED_TAGS) if tag.value
                    ]
    return sub_ifds


def make_placeholder_tags(sub_ifds: SubIfds) -> list[Tag]:
    """Return a tag that reserves space for each of `sub_ifds`. Its code is one less than the pointer's."""
    # A BigTIFF IFD has 16 bytes of its own. An entry has 20, and its value may need alignment.
    sizes = {
        code: 16 + sum(22 + len(tag.value or b"") for tag in tags) for code, tags in sub_ifds.items() if tags
    }
    return [Tag(code - 1, DATATYPE.UNDEFINED, bytes(size)) for code, size in sizes.items()]


def write_sub_ifds(file: BinaryIO, page_index: int, sub_ifds: SubIfds) -> None:
    """Replace the placeholder tags of one page with sub-IFDs.

    Parameters
    ----------
    file : binary file
        A complete TIFF, open for reading and writing.
    page_index : int
        The page that has the tags from `make_placeholder_tags`.
    sub_ifds : dict
        The tags of each sub-IFD.
    """
    file.seek(0)
    with TiffFile(file) as tiff:
        byteorder, is_bigtiff, page = tiff.byteorder, tiff.is_bigtiff, tiff.pages[page_index].aspage()
        placeholders = {code: page.tags[code - 1] for code, tags in sub_ifds.items() if tags}
    count_struct, word_struct = (
        struct.Struct(byteorder + letter) for letter in ("QQ" if is_bigtiff else "HI")
    )
    word_size = word_struct.size

    def pack_entry(code: int, data_type: int, count: int, field: bytes) -> bytes:
        return (
            struct.pack(byteorder + "HH", code, data_type)
            + word_struct.pack(count)
            + field.ljust(word_size, b"\0")
        )

    for code, placeholder in placeholders.items():
        tags = sub_ifds[code]
        entries, values = [count_struct.pack(len(tags))], b""
        values_offset = (
            placeholder.valueoffset + count_struct.size + len(tags) * (4 + 2 * word_size) + word_size
        )
        for tag in tags:
            field = value = tag.value or b""
            if len(value) > word_size:
                field = word_struct.pack(values_offset + len(values))
                values += value + b"\0" * (len(value) % 2)
            entries.append(
                pack_entry(tag.code, tag.data_type, len(value) // TYPE_SIZES[tag.data_type], field)
            )
        file.seek(placeholder.valueoffset)
        file.write(b"".join(entries) + word_struct.pack(0) + values)
        file.seek(placeholder.offset)
        pointer_type = DATATYPE.LONG8 if is_bigtiff else DATATYPE.LONG
        file.write(pack_entry(code, pointer_type, 1, word_struct.pack(placeholder.valueoffset)))
