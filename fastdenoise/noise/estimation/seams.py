"""Finds the seams of a mosaic: rows or columns at which the noise variance steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles
from fastdenoise.noise.estimation.patch_grid import Run
from fastdenoise.noise.sigma_map import BlockPosition

_BAND_COUNT = 4  # strips across a seam, each with its own step, so that a checkerboard does not cancel
_MAX_SEAM_COUNT = 16  # per axis
MIN_TILE_PATCHES = 6
_MIN_TILE_SIDE = 24  # pixels: closer seams are one seam, found on both sides of the patches that straddle it
_MAX_LINE_COUNT = 256  # of each run, across a seam


def find_seams(centres: Doubles, log_ratios: Doubles, axis: int, penalty: float) -> list[tuple[float, float]]:
    """Return intervals along `axis` that each contain a step of `log_ratios`, by binary segmentation.

    Parameters
    ----------
    centres : ndarray, shape (P, 2)
        The patches' (row, column) in pixels.
    log_ratios : ndarray, shape (P,)
        Each patch's log variance, relative to the variance function.
    axis : 0 or 1
    penalty : float
        The fall in the sum of squares that one parameter must achieve.

    Returns
    -------
    list of (float, float)
        The centres of the last patch before each step and of the first one after it, in increasing order.
    """
    order = np.argsort(centres[:, axis], kind="stable")
    along, across = centres[order, axis], centres[order, 1 - axis]
    members = np.eye(_BAND_COUNT)[((across - across.min()) / (np.ptp(across) + 1) * _BAND_COUNT).astype(int)]
    counts, sums = members, members * log_ratios[order, None]
    is_boundary = np.diff(along) > 0
    seams: list[tuple[float, float]] = []
    intervals = [(0, len(along))]
    while intervals and len(seams) < _MAX_SEAM_COUNT:
        start, stop = intervals.pop(0)
        gains = _compute_split_gains(counts[start:stop], sums[start:stop]) * is_boundary[start : stop - 1]
        gains[: MIN_TILE_PATCHES - 1] = gains[1 - MIN_TILE_PATCHES :] = 0
        if gains.size and gains.max() > _BAND_COUNT * penalty:
            cut = start + 1 + int(gains.argmax())
            seams.append((float(along[cut - 1]), float(along[cut])))
            intervals += [(start, cut), (cut, stop)]
    return sorted(seams)


def locate_seams(
    runs: Sequence[Run], positions: Sequence[BlockPosition], axis: int, intervals: list[tuple[float, float]]
) -> list[int]:
    """Return the first row (`axis` 0) or column (`axis` 1) after each seam that `find_seams` bracketed."""
    length = positions[0].plane_shape[axis]
    splits = []
    for first, last in intervals:
        margin = max(_MIN_TILE_SIDE, last - first)
        start, stop = max(int(first - margin), 0), min(int(last + margin), length)
        gains = _compute_split_gains(*_sum_log_detail(runs, positions, axis, start, stop))
        # Where the sample has no pixels the gains tie, and the middle of the gap is the best guess.
        seam = start + 1 + int(np.median(np.flatnonzero(gains == gains.max())))
        splits.append((float(gains.max()), seam))
    # Of two splits that are too close, the weaker one is an edge in the scene or the same seam.
    borders = [0, length]
    for _, seam in sorted(splits, reverse=True):
        if min(abs(seam - border) for border in borders) >= _MIN_TILE_SIDE:
            borders.append(seam)
    return sorted(borders[2:])


def _compute_split_gains(counts: Doubles, sums: Doubles) -> Doubles:
    """Return the fall in the sum of squares for a split after each of the first L - 1 of (L, bands) rows."""
    counts, sums = counts.cumsum(axis=0), sums.cumsum(axis=0)
    before = sums[:-1] ** 2 / np.maximum(counts[:-1], 1)
    after = (sums[-1] - sums[:-1]) ** 2 / np.maximum(counts[-1] - counts[:-1], 1)
    return np.asarray((before + after - sums[-1] ** 2 / np.maximum(counts[-1], 1)).sum(axis=1))


def _sum_log_detail(
    runs: Sequence[Run], positions: Sequence[BlockPosition], axis: int, start: int, stop: int
) -> tuple[Doubles, Doubles]:
    """Return (stop - start, bands) counts and sums of the log magnitude of the second difference.

    The difference runs parallel to the seam, so that it never mixes the two sides.
    """
    counts, sums = np.zeros((2, stop - start, _BAND_COUNT))
    for run, position in zip(runs, positions, strict=True):
        origins = (position.top, position.left)
        first = max(start - origins[axis], 0)
        strip = np.moveaxis(run[0, ..., 0], axis, 0)[first : max(stop - origins[axis], 0)]
        lines: NDArray[np.intp] = np.arange(1, strip.shape[1] - 1, 1 + strip.shape[1] // _MAX_LINE_COUNT)
        before, centre, after = (strip[:, lines + shift].astype(np.float64) for shift in (-1, 0, 1))
        with np.errstate(all="ignore"):
            logs = np.log(np.abs(before - 2 * centre + after))
        is_valid = np.isfinite(logs)
        bands = (origins[1 - axis] + lines) * _BAND_COUNT // position.plane_shape[1 - axis]
        members, offset = np.eye(_BAND_COUNT)[bands], origins[axis] + first - start
        counts[offset : offset + len(strip)] += is_valid @ members
        sums[offset : offset + len(strip)] += np.where(is_valid, logs, 0) @ members
    return counts, sums
