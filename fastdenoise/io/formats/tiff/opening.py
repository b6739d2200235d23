"""Opening a file with tifffile, with the flags that keep it from misreading the pages."""

import json
import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tifffile import TiffFile

from fastdenoise.io import limits
from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.dataset import Header
from fastdenoise.io.formats.tiff.ifd import IfdReader
from fastdenoise.io.reader import make_corruption_error

_MAX_PADDING_BYTES = 32  # writers align the end of a page


class IfdChain(NamedTuple):
    """The validated IFDs of one file."""

    offsets: list[int]  # empty if only tifffile can follow the chain
    is_uniform: bool  # whether all pages have one size, dtype and encoding


class OpenedTiff(NamedTuple):
    """An open file, and what is wrong with the page count in its description."""

    tiff: TiffFile
    stale_count: int = 0  # the count in an ImageJ description that is ignored
    ambiguity: str | None = None  # see `ImageDataset`


def read_ifd_chain(path: Path) -> IfdChain:
    """Validate every IFD of `path`, and raise DataError for a corrupt one."""
    with IfdReader(path) as ifds:
        # NDPI and old ScanImage files overflow their 32-bit offsets, in ways that only tifffile follows.
        if ifds.file_size >= 2**31 and (
            path.suffix.lower() == ".ndpi"
            or any(
                text.startswith((b"state.", b"scanimage.")) for text in ifds.read_texts(tag_codes.DESCRIPTION)
            )
        ):
            return IfdChain([], is_uniform=True)
        return IfdChain(list(ifds.iterate_offsets()), is_uniform=len(ifds.page_formats) == 1)


def open_tiff(path: Path, ome_root: ElementTree.Element | None, chain: IfdChain) -> OpenedTiff:
    """Open a file, after checking the sizes that its header declares.

    Parameters
    ----------
    path : Path
        The first TIFF file of a dataset.
    ome_root : Element, optional
        The OME-XML of the dataset, which replaces that of the file.
    chain : IfdChain
        The IFDs of `path`.
    """
    if ome_root is not None:
        _check_ome_limits(ome_root)
        xml = ElementTree.tostring(ome_root, encoding="unicode")
        return OpenedTiff(TiffFile(path, omexml=xml, is_shaped=False, is_mmstack=False, is_scanimage=False))
    page_count = len(chain.offsets)
    with TiffFile(path) as tiff:
        page = tiff.pages.first
        limits.check_limit(page.size, limits.MAX_PLANE_VALUES, "values in one plane")
        declared_count = _count_declared_pages(tiff)
        limits.check_limit(declared_count, limits.MAX_PLANE_COUNT, "planes")
        is_contiguous = (
            page.is_final and page.dataoffsets[0] + declared_count * page.nbytes <= tiff.filehandle.size
        )
        stale_count, ambiguity = 0, None
        if declared_count > max(page_count, 1) and not (is_contiguous and page_count == 1):
            stale_count, ambiguity = declared_count, _check_stale_count(tiff, chain, declared_count)
        # Programs that append page by page repeat the first page's description, or give each page its own.
        if tiff.is_imagej:
            is_appended = 1 < declared_count < page_count
        else:
            is_appended = declared_count == 1 and page_count > 2 and _has_identical_pages(tiff)
    flags: Header = {"is_imagej": False, "is_shaped": False} if is_appended or stale_count else {}
    if page_count:  # otherwise tifffile derives ScanImage's pages from the file size, and may miss the last
        flags["is_scanimage"] = False
    if not chain.is_uniform:  # tifffile samples a few pages, and would assume that the others match
        flags |= {"is_uniform": False} | ({"is_imagej": False} if declared_count == 1 else {})
    return OpenedTiff(TiffFile(path, **flags), stale_count, ambiguity)


def _check_stale_count(tiff: TiffFile, chain: IfdChain, declared_count: int) -> str | None:
    """Judge a file with fewer pages than it declares, as tools that split an ImageJ stack leave it.

    Return None if it is intact, or the reason why that is uncertain. Raise DataError if it is truncated.
    """
    cause = f"it has fewer than the {declared_count} planes that its header lists"
    if not (tiff.is_imagej and chain.offsets):
        raise make_corruption_error(cause)
    last_page, header = tiff.pages[-1].aspage(), tiff.imagej_metadata or {}
    ends = [
        offset + size for offset, size in zip(last_page.dataoffsets, last_page.databytecounts, strict=True)
    ]
    ends += [tag.valueoffset + tag.valuebytecount for tag in last_page.tags]
    ends.append(
        last_page.offset
        + tiff.tiff.tagnosize
        + len(last_page.tags) * tiff.tiff.tagsize
        + tiff.tiff.offsetsize
    )
    trailing_bytes = tiff.filehandle.size - max(ends)
    if trailing_bytes >= last_page.nbytes:
        raise make_corruption_error(cause)
    if trailing_bytes > _MAX_PADDING_BYTES:
        return f"may be truncated, since {cause} and {trailing_bytes} bytes follow the last"
    axis_count = sum(int(header.get(name, 1)) > 1 for name in ("frames", "slices", "channels"))
    return f"its axes are unknown, since {cause}" if axis_count > 1 and len(chain.offsets) > 1 else None


def _check_ome_limits(root: ElementTree.Element) -> None:
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        counts = [math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT")]
        counts += [int(child.get(name, 0)) for child in pixels for name in ("PlaneCount", "NumPlanes")]
        limits.check_limit(max(counts), limits.MAX_PLANE_COUNT, "planes")


def _count_declared_pages(tiff: TiffFile) -> int:
    """Return the page count in the first page's description, or 0 if it has none."""
    page = tiff.pages.first
    if tiff.is_imagej:
        header = tiff.imagej_metadata or {}
        plane_count = math.prod(int(header.get(name, 1)) for name in ("frames", "slices", "channels"))
        if page.samplesperpixel > 1 and header.get("channels") == page.samplesperpixel:
            return (
                plane_count
                if header.get("images") == plane_count
                and plane_count != len(tiff.pages) * page.samplesperpixel
                else max(plane_count // page.samplesperpixel, 1)
            )
        return max(plane_count, int(header.get("images", 1)))
    if tiff.is_shaped and page.description.startswith("{"):
        shape: tuple[int, ...] = tuple(json.loads(page.description)["shape"])
        # A program that crops a file may copy the description unchanged.
        if page.size and shape[-page.ndim :] == page.shape:
            return math.prod(shape) // page.size
    return 0


def _has_identical_pages(tiff: TiffFile) -> bool:
    first = tiff.pages.first
    return all(
        page.hash == first.hash and page.aspage().description == first.description for page in tiff.pages
    )
