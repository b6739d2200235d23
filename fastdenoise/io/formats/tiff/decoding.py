"""Decoding one TIFF page, with detection of strips and tiles that hold too few values.

tifffile pads such a segment with the fill value and only logs it. A padded page is therefore one whose
pixels depend on the fill value.
"""

import numpy as np
from tifffile import PREDICTOR, TiffFrame, TiffPage

from fastdenoise.io.reader import make_corruption_error


def decode_page(frame: TiffPage | TiffFrame, keyframe: TiffPage) -> np.ndarray:
    """Decode one page.

    Parameters
    ----------
    frame : tifffile.TiffPage or tifffile.TiffFrame
        The page, with its file open.
    keyframe : tifffile.TiffPage
        The page whose tags describe it.

    Returns
    -------
    ndarray
        The flattened values.

    Raises
    ------
    DataError
        If a strip or tile decodes to fewer values than its shape requires.
    """

    def decode_with_fill(fill_value: int) -> np.ndarray:
        values = frame.asarray(maxworkers=1, fillvalue=fill_value).reshape(keyframe.shaped)
        _fill_empty_segments(values, frame, keyframe)
        return values

    sentinel = _choose_sentinel(keyframe.dtype)
    values = decode_with_fill(sentinel)
    if _may_be_padded(values, keyframe, sentinel) and decode_with_fill(0).tobytes() != values.tobytes():
        raise make_corruption_error("a strip or tile decodes to fewer pixels than its header declares")
    return values.reshape(-1)


def _choose_sentinel(dtype: np.dtype | None) -> int:
    """Return a nonzero fill value that is rare in data, so that few pages are decoded twice."""
    if dtype is None or dtype.kind == "b":
        return 1
    if dtype.kind in "iu":
        return min(np.iinfo(dtype).max, 2**15 - 1) - 14
    return 241


def _fill_empty_segments(values: np.ndarray, frame: TiffPage | TiffFrame, keyframe: TiffPage) -> None:
    """Set the tiles that a sparse file omits to its no-data value."""
    for index, (offset, size) in enumerate(zip(frame.dataoffsets, frame.databytecounts, strict=True)):
        if not (offset and size):
            _, (sample, z, y, x, _), (depth, height, width, _) = keyframe.decode(None, index)
            values[sample, z : z + depth, y : y + height, x : x + width] = keyframe.nodata


def _may_be_padded(values: np.ndarray, keyframe: TiffPage, sentinel: int) -> bool:
    """Return True if any segment of `values`, of shape (S, Z, Y, X, S), could end in padding."""
    has_predictor = keyframe.predictor != PREDICTOR.NONE
    if has_predictor and (keyframe.predictor != PREDICTOR.HORIZONTAL or values.dtype.kind not in "iu"):
        return True  # these predictors transform the padding into arbitrary values
    height, width = values.shape[2:4]
    segment_height = keyframe.tilelength or keyframe.rowsperstrip or height
    segment_width = keyframe.tilewidth or width
    rows = np.r_[segment_height - 1 : height : segment_height, height - 1]
    columns = np.r_[segment_width - 1 : width : segment_width, width - 1]
    last_values = values[:, :, rows[:, None], columns, -1]
    if has_predictor:  # the padding is the difference between adjacent pixels
        last_values = np.stack([last_values, last_values - values[:, :, rows[:, None], columns - 1, -1]])
    return bool((last_values == sentinel).any())
