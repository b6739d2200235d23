"""The pixels of one tifffile series, one page at a time. No file stays open between reads."""

import bisect
import functools
import math
import threading
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TiffFrame, TiffPage, TiffPageSeries

from fastdenoise.exceptions import DataError
from fastdenoise.io import limits
from fastdenoise.io.formats.tiff.decoding import decode_page
from fastdenoise.io.formats.tiff.ifd import IfdReader
from fastdenoise.io.reader import make_corruption_error, translate_read_errors

_BLOCK_BYTES = 1 << 16  # for much smaller pages, the cost of a read call dominates
_MIN_PAGES_PER_BLOCK = 4
_SPARSE_KINDS = ("ome", "ndtiff")  # these list their planes, which need not fill the declared shape


class PageReader:
    """Reads the pages of a series. The constructor raises DataError if one is damaged.

    Parameters
    ----------
    series : tifffile.TiffPageSeries
        The series, with its file open.
    ifd_offsets : list of int
        The offset of every IFD of the file.
    lock : threading.Lock
        Guards the file handle that all series of the file share.
    """

    def __init__(self, series: TiffPageSeries, ifd_offsets: list[int], lock: threading.Lock) -> None:
        self.keyframe = keyframe = series.keyframe
        if keyframe.dtype is None:
            raise DataError(f"its {keyframe.bitspersample}-bit samples are of an unsupported kind")
        if not keyframe.size:
            raise DataError("holds an empty image")
        self.dtype: np.dtype = keyframe.dtype
        limits.check_limit(keyframe.size, limits.MAX_PLANE_VALUES, "values in one plane")
        self.page_count = max(math.prod(series.shape) // keyframe.size, 1)
        limits.check_limit(self.page_count, limits.MAX_PLANE_COUNT, "planes")
        self._lock = lock
        self._cache: tuple[int, np.ndarray] | None = None  # a page index, and the values from that page on
        self._pages_per_block = _BLOCK_BYTES // keyframe.nbytes
        # Set for contiguous pixels, as in ImageJ and MetaMorph files, whose later pages may have no IFD.
        self._data_offset = series.dataoffset if keyframe.is_final and not series.is_multifile else None
        self._frames: list[TiffPage | TiffFrame] = []
        self.missing_pages: list[int] = []
        if self._data_offset is None or series.kind in _SPARSE_KINDS:
            frames = _load_frames(series, self.page_count)
            self.missing_pages = [index for index, frame in enumerate(frames) if frame is None]
            self._data_offset = None if self.missing_pages else self._data_offset
            self._frames = [keyframe if frame is None else frame for frame in frames]
            self._ifd_offsets = (
                _find_ndtiff_ifds(self._frames)
                if series.kind == "ndtiff"
                else [frame.offset for frame in self._frames]
            )
        elif self._data_offset + self.page_count * keyframe.nbytes > keyframe.parent.filehandle.size:
            raise make_corruption_error("its pixels run past the end of the file")
        elif series.is_truncated:
            self._ifd_offsets = [keyframe.offset]
        elif series.kind in ("imagej", "shaped") and isinstance(keyframe.index, int):
            # This avoids loading each page.
            self._ifd_offsets = ifd_offsets[keyframe.index : keyframe.index + self.page_count]
        else:
            self._ifd_offsets = [page.offset if page else 0 for page in series]

    def locate_ifd(self, page_index: int | None) -> tuple[Path, int] | None:
        """Return the file and IFD offset of the page at `page_index`, or of the keyframe, if it has one."""
        if page_index is None:
            return Path(self.keyframe.parent.filehandle.path), self.keyframe.offset
        offset = self._ifd_offsets[page_index] if page_index < len(self._ifd_offsets) else None
        return (Path(self._get_frame(page_index).parent.filehandle.path), offset) if offset else None

    def read_values(self, page_index: int, start: int, count: int) -> np.ndarray:
        """Read consecutive values of one page.

        Parameters
        ----------
        page_index : int
            The index of the page in the series.
        start, count : int
            The range within the flattened page.

        Returns
        -------
        ndarray
            Shape (count,), in native byte order. It may be a read-only view of a cache.
        """
        if self._data_offset is not None and self._pages_per_block >= _MIN_PAGES_PER_BLOCK:
            index_in_block = page_index % self._pages_per_block
            start += index_in_block * self.keyframe.size
            return self._read_block(self._data_offset, page_index - index_in_block)[start : start + count]
        if self._data_offset is not None:
            offset = self._data_offset + page_index * self.keyframe.nbytes
        elif _get_keyframe(frame := self._frames[page_index]).is_final and len(frame.dataoffsets) == 1:
            offset = frame.dataoffsets[0]
        else:
            return self._decode_cached(page_index)[start : start + count]
        return self._read_uncompressed(page_index, offset + start * self.dtype.itemsize, count)

    def clear_cache(self) -> None:
        """Free the cached page or block."""
        self._cache = None

    def _get_frame(self, page_index: int) -> TiffPage | TiffFrame:
        return self._frames[page_index] if self._frames else self.keyframe

    def _read_block(self, data_offset: int, first_index: int) -> np.ndarray:
        """Read a block of small contiguous pages, and cache it."""
        cache = self._cache
        if cache is None or cache[0] != first_index:
            count = min(self._pages_per_block, self.page_count - first_index) * self.keyframe.size
            values = self._read_uncompressed(
                first_index, data_offset + first_index * self.keyframe.nbytes, count
            )
            values.flags.writeable = False
            self._cache = cache = first_index, values
        return cache[1]

    def _read_uncompressed(self, page_index: int, offset: int, count: int) -> np.ndarray:
        tiff = self._get_frame(page_index).parent
        values = np.empty(count, self.dtype.newbyteorder(tiff.byteorder))
        with Path(tiff.filehandle.path).open("rb") as file:
            file.seek(offset)
            if file.readinto(values.view("u1").data) < values.nbytes:
                raise make_corruption_error("its pixels run past the end of the file")
        return values.astype(self.dtype, copy=False)

    def _decode_cached(self, page_index: int) -> np.ndarray:
        """Decode a page, and cache it: its windows and channels are read one after another."""
        with self._lock, translate_read_errors():
            cache = self._cache
            if cache is None or cache[0] != page_index:
                frame = self._frames[page_index]
                try:
                    frame.parent.filehandle.open()
                    values = decode_page(frame, _get_keyframe(frame)).reshape(self.keyframe.size)
                finally:
                    frame.parent.filehandle.close()
                values.flags.writeable = False
                self._cache = cache = page_index, values
            return cache[1]


def _get_keyframe(frame: TiffPage | TiffFrame) -> TiffPage:
    if frame.keyframe is None:
        raise make_corruption_error("a page has no tags that describe its pixels")
    return frame.keyframe


def _load_frames(series: TiffPageSeries, page_count: int) -> list[TiffPage | TiffFrame | None]:
    """Return each page, or None for one that was never acquired."""
    all_frames = [*series, *[None] * (page_count - len(series))]
    frames = [frame for frame in all_frames if frame is not None]
    # Micro-Manager stops within its last time point. An earlier gap is a missing file.
    is_stopped_early = series.kind == "mmstack" and None not in all_frames[: len(frames)]
    if len(frames) < page_count and not (frames and (series.kind in _SPARSE_KINDS or is_stopped_early)):
        raise make_corruption_error(f"it has {len(frames)} of the {page_count} planes that its header lists")
    for frame in frames:
        _check_frame_complete(frame)
    if series.kind == "ome" and len({(id(frame.parent), frame.index) for frame in frames}) < len(frames):
        raise make_corruption_error("its OME metadata assigns one page to several planes")
    return all_frames


def _find_ndtiff_ifds(frames: list[TiffPage | TiffFrame]) -> list[int]:
    """Return the offset of each frame's IFD, which precedes its pixels: NDTiff's index lists only those."""

    @functools.cache
    def read_offsets(path: str) -> list[int]:
        with IfdReader(Path(path)) as ifds:
            return sorted(ifds.iterate_offsets())

    return [
        offsets[bisect.bisect(offsets, frame.dataoffsets[0]) - 1]
        for frame in frames
        for offsets in [read_offsets(frame.parent.filehandle.path)]
    ]


def _check_frame_complete(frame: TiffPage | TiffFrame) -> None:
    keyframe, offsets, sizes = _get_keyframe(frame), frame.dataoffsets, frame.databytecounts
    file_size = frame.parent.filehandle.size
    if not offsets or len(offsets) != len(sizes):
        raise make_corruption_error("a page has no valid data offsets")
    if any(offset + size > file_size for offset, size in zip(offsets, sizes, strict=True)):
        raise make_corruption_error(f"the pixels in {frame.parent.filename} run past its end")
    if keyframe.compression != COMPRESSION.NONE and keyframe.predictor not in PREDICTOR:
        raise make_corruption_error(f"a page has the unknown predictor {keyframe.predictor}")
    has_all_segments = len(offsets) >= math.prod(keyframe.chunked)
    if keyframe.is_final and len(offsets) == 1:
        is_complete = offsets[0] > 0 and offsets[0] + keyframe.nbytes <= file_size
    elif 0 in sizes or 0 in offsets:
        is_sparse = all(size or not offset for offset, size in zip(offsets, sizes, strict=True))
        is_complete = is_sparse and (keyframe.is_tiled or keyframe.is_geotiff) and has_all_segments
    elif keyframe.compression == COMPRESSION.NONE and not keyframe.is_subsampled:
        is_complete = sum(sizes) >= keyframe.size * int(np.min(keyframe.bitspersample)) // 8
    else:
        is_complete = has_all_segments
    if not is_complete:
        raise make_corruption_error("a page has fewer pixels than its header declares")
