"""Reading the tags that are copied from each page of the input to the same page of the result."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tifffile import TIFF

from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.ifd import RATIONAL, SIGNED_RATIONAL, TYPE_SIZES, ByteOrder, IfdReader, Tag
from fastdenoise.io.formats.tiff.storage import locate_ifd
from fastdenoise.io.series import ImageSeries

# These describe how the input was stored. The writer generates its own.
_STORAGE_TAGS = frozenset(
    [
        *(254, 255, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 288, 289, 292, 293, 317),
        *(322, 323, 324, 325, 330, 338, 339, 347, 400, 32997, 32998, 50674, 65426, 65432),
        *range(512, 533),  # JPEG and YCbCr
    ]
)
_POINTER_TAGS = {
    tag_codes.EXIF_IFD,
    tag_codes.GPS_IFD,
    tag_codes.INTEROPERABILITY_IFD,
    *tag_codes.VENDOR_POINTER_TAGS,
}
_SKIPPED_TAGS = _STORAGE_TAGS | _POINTER_TAGS
_LAST_CLASSIC_TYPE = 12  # higher data types are offsets, or need BigTIFF


def get_tag_name(code: int) -> str:
    """Return the name of the tag `code`, or its number if it has none."""
    return TIFF.TAGS.get(code, str(code))


def count_tag_bytes(tags: list[Tag]) -> int:
    """Return the total size of the values of `tags`."""
    return sum(len(tag.value or b"") for tag in tags)


def iterate_page_tags(
    series: ImageSeries, plane_step: int, byteorder: ByteOrder, dropped_codes: set[int]
) -> Iterator[list[Tag]]:
    """Yield the tags to copy for each page of the result.

    Parameters
    ----------
    series : ImageSeries
        The input. A plane without an IFD yields an empty list.
    plane_step : int
        The number of planes in each page of the result.
    byteorder : "<" or ">"
        The byte order of the result, to which values are converted.
    dropped_codes : set of int
        Receives the codes of the tags that cannot be copied.
    """
    locations = (locate_ifd(series, index) or (None, 0) for index in range(0, series.plane_count, plane_step))
    for path, group in itertools.groupby(locations, key=lambda location: location[0]):
        if path is None:
            yield from ([] for _ in group)
            continue
        with IfdReader(path) as ifds:
            for _, offset in group:
                tags = ifds.read_tags(offset, _SKIPPED_TAGS)
                dropped_codes.update(
                    tag.code for tag in tags if tag.value is None or tag.data_type > _LAST_CLASSIC_TYPE
                )
                tags = [tag for tag in tags if tag.value and tag.data_type <= _LAST_CLASSIC_TYPE]
                yield tags if ifds.byteorder == byteorder else [_swap_byte_order(tag) for tag in tags]


def _swap_byte_order(tag: Tag) -> Tag:
    # A rational is two 4-byte integers.
    item_size = 4 if tag.data_type in (RATIONAL, SIGNED_RATIONAL) else TYPE_SIZES[tag.data_type]
    return tag._replace(value=np.frombuffer(tag.value or b"", f"u{item_size}").byteswap().tobytes())


@dataclass
class TagSummary:
    """How the tags vary between the pages of a series."""

    first_tags: list[Tag]
    common_tags: list[Tag]  # those of the first page that every page has
    varying_codes: set[int]  # of the tags that differ from the first page's on a later page
    byte_count: int


def summarise_tags(pages: Iterator[list[Tag]]) -> TagSummary:
    """Summarise `pages`, the tags of each page, in one pass."""
    first_tags = next(pages)
    summary = TagSummary(first_tags, first_tags, set(), count_tag_bytes(first_tags))
    previous_tags, byte_count = None, 0
    for tags in pages:
        if tags != previous_tags:
            previous_tags, byte_count = tags, count_tag_bytes(tags)
            summary.common_tags = [tag for tag in summary.common_tags if tag in tags]
            summary.varying_codes.update(tag.code for tag in tags if tag not in first_tags)
        summary.byte_count += byte_count
    return summary
