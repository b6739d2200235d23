"""The pages and tags of one series of a result."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tifffile import TiffPage

from fastdenoise.io.formats.tiff.dataset import TiffDataset
from fastdenoise.io.formats.tiff.descriptions import remove_layout_descriptions
from fastdenoise.io.formats.tiff.exif import SubIfds
from fastdenoise.io.formats.tiff.ifd import Tag, make_text_tag
from fastdenoise.io.formats.tiff.storage import find_keyframe
from fastdenoise.io.formats.tiff.tag_codes import IMAGE_HISTORY
from fastdenoise.io.formats.tiff.tags import TagSummary, iterate_page_tags
from fastdenoise.io.series import ImageSeries


@dataclass
class SeriesLayout:
    """How one series is written."""

    dataset: TiffDataset
    series: ImageSeries
    dtype: np.dtype
    planes_per_page: int
    tag_summary: TagSummary  # of the input
    first_tags: list[Tag]  # of the result's first page
    sub_ifds: SubIfds
    keeps_layout_descriptions: bool  # whether those of the input's later pages are still true
    has_samples_as_channels: bool = False
    resolution: tuple[float, float, int] | None = None  # X, Y and unit, in place of the input's tags
    is_compressed: bool = False
    is_tiled: bool = False

    @property
    def keyframe(self) -> TiffPage | None:
        """The first page of the input, or None if that is not a TIFF."""
        return find_keyframe(self.series)

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.series.plane_shape) * self.dtype.itemsize

    @property
    def pixel_bytes(self) -> int:
        return self.series.plane_count * self.plane_bytes

    @property
    def page_count(self) -> int:
        pages_per_plane = self.series.get_size("S") if self.has_samples_as_channels else 1
        return self.series.plane_count // self.planes_per_page * pages_per_plane

    @property
    def page_shape(self) -> tuple[int, ...]:
        if self.has_samples_as_channels:
            return self.series.get_size("Y"), self.series.get_size("X")
        if self.planes_per_page > 1 and self.keyframe is not None:
            return self.keyframe.shape
        return self.series.plane_shape

    def iterate_later_tags(self) -> Iterator[list[Tag]]:
        """Yield the tags of each page after the first."""
        pages = iterate_page_tags(self.series, self.planes_per_page, self.dataset.byteorder, set())
        next(pages)
        if self.dataset.format_name == "scanimage" and self.series.plane_count > 1:
            # tifffile derives evenly spaced ScanImage pages from the file size, and loses the last one.
            # An extra tag on the second page makes the spacing uneven.
            extra_tag = make_text_tag(IMAGE_HISTORY, "See the first page for how this file was made.")
            second_tags = [tag for tag in next(pages) if tag.code != IMAGE_HISTORY]
            pages = itertools.chain([[*second_tags, extra_tag]], pages)
        return pages if self.keeps_layout_descriptions else map(remove_layout_descriptions, pages)
