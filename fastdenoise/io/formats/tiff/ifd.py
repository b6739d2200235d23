"""Raw access to a TIFF's image file directories (IFDs), one for each page.

tifffile decodes values and skips damage. Validating a file, and copying its tags byte for byte, need the
entries as they are stored.
"""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self

from fastdenoise.exceptions import DataError
from fastdenoise.io import limits
from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.guard import open_regular_file
from fastdenoise.io.reader import make_corruption_error

ByteOrder = Literal["<", ">"]
_Entry = tuple[int, int, int, bytes]  # code, data type, count, and the value or its offset

ASCII, RATIONAL, SIGNED_RATIONAL = 2, 5, 10
TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}  # bytes
TYPE_SIZES |= {16: 8, 17: 8, 18: 8}
_INTEGER_TYPES = {1, 3, 4, 6, 8, 9, 13, 16, 17, 18}
_MAX_TAG_COUNT = 4096
_MAX_TAG_VALUES = 2**21  # such as a page's strip offsets, each of which becomes a Python object
_SHORT_TAG_VALUES = 4096  # a page with no longer tag is within the limits
# Without these, the pixels cannot be located or arranged. Any other broken tag is only dropped.
_ESSENTIAL_TAGS = {258, 270, 273, 279, 320, 324, 325, 339, 347, 33629, 34412, 50838, 50839}
_PAGE_FORMAT_TAGS = {256, 257, 258, 259, 262, 266, 277, 284, 317, 339}  # size, dtype and encoding
_SIZE_TAGS = (tag_codes.IMAGE_WIDTH, tag_codes.IMAGE_LENGTH)
_STRUCTURAL_TAGS = _PAGE_FORMAT_TAGS | {278, 279, 322, 323, 325, *tag_codes.DATA_OFFSET_TAGS}


class Tag(NamedTuple):
    """A tag with its undecoded value, in the byte order of its file."""

    code: int
    data_type: int
    value: bytes | None  # None if it lies outside the file


def make_text_tag(code: int, text: str) -> Tag:
    """Return the tag `code` with the 7-bit value `text`."""
    return Tag(code, ASCII, text.encode("ascii") + b"\0")


def decode_text(value: bytes) -> str:
    """Decode `value` as UTF-8, and invalid bytes as Latin-1: programs on Windows write µ that way."""
    text = value.decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) & 255), text)


class IfdReader:
    """A context manager that reads the chain of IFDs of one file.

    Parameters
    ----------
    path : Path
        A classic TIFF or BigTIFF file. Anything else raises DataError.
    """

    def __init__(self, path: Path) -> None:
        self._file = open_regular_file(path, buffer_size=1024)
        self.file_size = os.fstat(self._file.fileno()).st_size
        header = self._file.read(16)
        if header[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") or len(header) < 16:
            self._file.close()
            raise DataError("is not a TIFF file: export it as OME-TIFF" if header else "is empty")
        self.byteorder: ByteOrder = "<" if header[:2] == b"II" else ">"
        is_bigtiff = b"+" in header[:4]
        self._count_struct = struct.Struct(self.byteorder + ("Q" if is_bigtiff else "H"))
        self._entry_struct = struct.Struct(self.byteorder + ("HHQ8s" if is_bigtiff else "HHI4s"))
        self._offset_struct = struct.Struct(self.byteorder + ("Q" if is_bigtiff else "I"))
        self._first_offset: int = self._offset_struct.unpack_from(header, self._offset_struct.size)[0]
        self.page_formats: set[tuple[_Entry, ...]] = set()  # filled by `iterate_offsets`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def iterate_offsets(self) -> Iterator[int]:
        """Yield the offset of each IFD. Raise DataError at a corrupt one, or where the chain is broken."""
        offset, visited = self._first_offset, set()
        if not offset:
            raise DataError("holds no image")
        while offset:
            if offset in visited:
                raise make_corruption_error("the list of pages has a cycle")
            visited.add(offset)
            entries, next_offset = self._read_entries(offset)
            _check_structure(entries, len(visited))
            self._check_value_offsets(entries, len(visited))
            self.page_formats.add(
                tuple(entry for entry in entries if entry[0] in _PAGE_FORMAT_TAGS and entry[2] == 1)
            )
            yield offset
            offset = next_offset

    def read_tags(self, offset: int, skipped_codes: frozenset[int] = frozenset()) -> list[Tag]:
        """Return the tags of the IFD at `offset`, except those in `skipped_codes`."""
        entries, _ = self._read_entries(offset)
        return [self._read_tag(*entry) for entry in entries if entry[0] not in skipped_codes]

    def read_texts(self, code: int) -> list[bytes]:
        """Return every value that the first page has for the text tag `code`."""
        entries, _ = self._read_entries(self._first_offset)
        tags = (self._read_tag(*entry) for entry in entries if entry[0] == code)
        return [tag.value.rstrip(b"\0") for tag in tags if tag.value]

    def _read_bytes(self, offset: int, size: int) -> bytes:
        if offset < 8 or offset + size > self.file_size:
            raise make_corruption_error("the list of pages runs past the end of the file")
        self._file.seek(offset)
        return self._file.read(size)

    def _read_entries(self, offset: int) -> tuple[list[_Entry], int]:
        """Return the entries of the IFD at `offset`, and the offset of the next IFD."""
        (tag_count,) = self._count_struct.unpack(self._read_bytes(offset, self._count_struct.size))
        if not 0 < tag_count <= _MAX_TAG_COUNT:
            raise make_corruption_error(f"a page declares {tag_count} tags")
        size = tag_count * self._entry_struct.size
        block = self._read_bytes(offset + self._count_struct.size, size + self._offset_struct.size)
        entries = list(self._entry_struct.iter_unpack(block[:size]))
        if max(entry[2] for entry in entries) > _SHORT_TAG_VALUES:  # a fast path: this runs for every page
            _check_limits(entries)
        return entries, self._offset_struct.unpack_from(block, size)[0]

    def _check_value_offsets(self, entries: list[_Entry], page_number: int) -> None:
        for code, data_type, count, field in entries:
            size = TYPE_SIZES.get(data_type, 0) * count if code in _ESSENTIAL_TAGS else 0
            if size > len(field) and self._offset_struct.unpack(field)[0] + size > self.file_size:
                raise make_corruption_error(f"tag {code} of page {page_number} lies past the end of the file")

    def _read_tag(self, code: int, data_type: int, count: int, field: bytes) -> Tag:
        if data_type not in TYPE_SIZES:
            return Tag(code, data_type, None)
        size = TYPE_SIZES[data_type] * count
        if size <= len(field):
            return Tag(code, data_type, field[:size])
        (offset,) = self._offset_struct.unpack(field)
        is_in_file = 8 <= offset <= self.file_size - size
        return Tag(code, data_type, self._read_bytes(offset, size) if is_in_file else None)


def _check_limits(entries: list[_Entry]) -> None:
    sizes = [(TYPE_SIZES.get(data_type, 0), count) for _, data_type, count, _ in entries]
    byte_count = sum(type_size * count for type_size, count in sizes)
    limits.check_limit(byte_count, limits.MAX_METADATA_BYTES, "bytes of metadata on one page")
    value_count = max(count if type_size > 1 else 0 for type_size, count in sizes)
    limits.check_limit(value_count, _MAX_TAG_VALUES, "numbers in one tag")


def _check_structure(entries: list[_Entry], page_number: int) -> None:
    """Raise DataError for a page that tifffile would skip, or decode with a default for a corrupt tag."""
    present_codes = set()
    for code, data_type, count, field in entries:
        if code in _STRUCTURAL_TAGS:
            if data_type not in _INTEGER_TYPES or not count or (count > 1 and code in _SIZE_TAGS):
                raise make_corruption_error(f"tag {code} of page {page_number} has an invalid type or count")
            if any(field) or code in tag_codes.DATA_OFFSET_TAGS:  # a sparse page may have the offset 0
                present_codes.add(code)
    has_width, has_height = tag_codes.IMAGE_WIDTH in present_codes, tag_codes.IMAGE_LENGTH in present_codes
    has_offsets = not present_codes.isdisjoint(tag_codes.DATA_OFFSET_TAGS)
    # An IFD with neither width nor height holds only metadata.
    if (has_width or has_height) and not (has_width and has_height and has_offsets):
        raise make_corruption_error(f"page {page_number} lacks its width, height or data offsets")
