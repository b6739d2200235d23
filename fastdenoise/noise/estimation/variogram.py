"""Statistics of the differences between planes: shared noise, row noise, and how fast the scene changes.

A still scene cancels in a difference. Independent noise then has the same power at every plane distance
and in every frequency band, which neither shared noise nor a changing scene has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles, Floats

_CELL_SIDE, _WINDOW_SIDE, _MAX_RUN_COUNT = 16, 130, 32
_QUIET_FRACTION, _MIN_QUIET_PIXEL_COUNT = 0.1, 2500  # of the cells, and the pixel differences in them
# Of the difference's power, from distance 1 to the longest. Less is a correlation too weak to matter.
_MIN_GROWTH = 1.3
# Shared noise adds the same power in both bands. Optics leave a scene's changes far more in the lower one.
_MAX_BAND_RATIO = 1.6
_MAX_PLATEAU_GROWTH = 1.12  # between the last two quarters of the distances; more means a longer correlation
_MIN_CORRELATION = 0.1  # under which two planes count as independent
_MIN_ROW_SIGMA = 0.05  # of the pixel noise; the network is indifferent to less
_MAD_TO_SIGMA = 1.4826
_BIN_SIDE = 4  # pixels; the scale at which planes are compared for `estimate_neighbour_count`


class PlaneCorrelation(NamedTuple):
    """The correlation of a pixel's noise at plane distances 1, 2, ..., or None if it outlasts the runs."""

    by_distance: Doubles | None

    @property
    def independent_distance(self) -> int | None:
        """The least distance from which planes have independent noise."""
        if self.by_distance is None:
            return None
        return 1 + int(np.flatnonzero(np.append(1, self.by_distance) > _MIN_CORRELATION)[-1])

    def get_correlation(self, distance: int) -> float:
        """Return the correlation at a distance in planes.

        Parameters
        ----------
        distance : int
            In planes, at least 1.
        """
        known = np.zeros(0) if self.by_distance is None else self.by_distance
        return float(known[distance - 1]) if distance <= len(known) else 0.0


def _crop_runs(runs: Sequence[np.ndarray]) -> list[Doubles]:
    """Return the central windows of some of the runs, with NaN in blank planes."""
    crops = []
    for run in runs[:: 1 + len(runs) // _MAX_RUN_COUNT]:
        top, left = (max(size - _WINDOW_SIDE, 0) // 2 for size in run.shape[1:3])
        crop = run[:, top : top + _WINDOW_SIDE, left : left + _WINDOW_SIDE].astype(np.float64)
        crop[(crop == crop[:, :1, :1]).all(axis=(1, 2, 3))] = np.nan
        crops.append(crop)
    return crops


def _bin_pixels(planes: Doubles, side: int) -> Doubles:
    """Return the means of `side` × `side` cells of (N, H, W, S) planes."""
    row_count, column_count = (size // side for size in planes.shape[1:3])
    cropped = planes[:, : row_count * side, : column_count * side]
    rows = cropped.reshape(len(planes), row_count, side, column_count * side, planes.shape[3]).mean(axis=2)
    return np.asarray(rows.reshape(len(planes), row_count, column_count, side, planes.shape[3]).mean(axis=3))


def _extract_detail(planes: Doubles) -> Doubles:
    """Return the diagonal Haar coefficients of (N, H, W, S) planes. White noise keeps its variance."""
    even = planes[:, : planes.shape[1] // 2 * 2, : planes.shape[2] // 2 * 2]
    rows = even[:, ::2] - even[:, 1::2]
    return (rows[:, :, ::2] - rows[:, :, 1::2]) / 2


def _compute_cell_variograms(coefficients: Doubles, cell_side: int) -> Doubles:
    """Return (N - 1, cells): half the mean squared difference at each distance, over unequal plane pairs."""
    variograms = []
    for distance in range(1, len(coefficients)):
        powers = _bin_pixels(np.square(coefficients[distance:] - coefficients[:-distance]), cell_side).mean(
            axis=3
        )
        # A frame that is blank, or repeats exactly as after a dropped one, says nothing of the others.
        powers = powers[(powers > 0).any(axis=(1, 2))]
        variograms.append(powers.sum(axis=0).ravel() / (2 * len(powers)))
    return np.array(variograms)


def _measure_quiet_variograms(runs: Sequence[np.ndarray], max_distance: int) -> Doubles | None:
    """Return (2, distances) for the top and the next octave, over the cells that change least."""
    with np.errstate(all="ignore"):
        parts = [
            [
                _compute_cell_variograms(_extract_detail(planes), side)[:max_distance]
                for planes, side in ((run, _CELL_SIDE // 2), (2 * _bin_pixels(run, 2), _CELL_SIDE // 4))
            ]
            for run in _crop_runs(runs)
        ]
    cells = np.concatenate(parts, axis=2)
    cells = cells[..., (np.isfinite(cells) & (cells > 0)).all(axis=(0, 1))]
    min_count = -(-_MIN_QUIET_PIXEL_COUNT // ((_CELL_SIDE // 2) ** 2 * (len(runs[0]) // 2)))
    if cells.shape[2] < min_count:
        return None
    quiet = np.argsort(cells.sum(axis=(0, 1)))[: max(int(_QUIET_FRACTION * cells.shape[2]), min_count)]
    return np.asarray(cells[..., quiet].mean(axis=2))


def estimate_plane_correlation(runs: Sequence[np.ndarray]) -> PlaneCorrelation:
    """Return the correlation of the noise between planes. It is empty if the runs show none.

    Parameters
    ----------
    runs : sequence of ndarray, (N, H, W, S)
        Consecutive planes, in any units. Distances up to N / 2 are measured, and at least 3.
    """
    max_distance = min(len(runs[0]) - 1, max(3, len(runs[0]) // 2))
    if max_distance < 3 or (variograms := _measure_quiet_variograms(runs, max_distance)) is None:
        return PlaneCorrelation(np.zeros(0))
    top_increase, lower_increase = variograms[:, -1] - variograms[:, 0]
    if variograms[0, -1] < _MIN_GROWTH * variograms[0, 0] or lower_increase > _MAX_BAND_RATIO * top_increase:
        return PlaneCorrelation(np.zeros(0))
    quarter = max(1, max_distance // 4)
    plateau = variograms[0, -quarter:].mean()
    if plateau > _MAX_PLATEAU_GROWTH * variograms[0, -2 * quarter : -quarter].mean():
        return PlaneCorrelation(None)
    return PlaneCorrelation(np.clip(1 - variograms[0] / plateau, 0, 1))


def _compute_finite_mean(values: Doubles, axis: int | None = None) -> Doubles:
    """Return the mean of the finite values, or NaN where there are none."""
    is_finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(is_finite, values, 0).sum(axis=axis) / is_finite.sum(axis=axis))


def estimate_neighbour_count(runs: Sequence[np.ndarray], series_length: int, halo: int) -> float:
    """Return roughly how many planes on one side are similar enough to a plane to be averaged with it.

    Parameters
    ----------
    runs : sequence of ndarray, (N, H, W, S)
        Consecutive planes, in any units.
    series_length, halo : int
        The planes along the axis, and the most that count on one side.
    """
    with np.errstate(all="ignore"):
        noise_powers, change_powers = [], []
        for run in _crop_runs(runs):
            binned = _BIN_SIDE * _bin_pixels(run, _BIN_SIDE)  # white noise keeps its variance
            noise_powers.append(_compute_finite_mean(np.square(np.diff(_extract_detail(run), axis=0))))
            changes = (np.square(binned[distance:] - binned[:-distance]) for distance in range(1, len(run)))
            change_powers.append([_compute_finite_mean(change) for change in changes])
        similarities = np.nan_to_num(np.array(noise_powers)[:, None] / change_powers).clip(0, 1).mean(axis=0)
    distances = np.arange(1, min(halo + 1, series_length))
    # Beyond the runs, the squared change is taken to grow as in a diffusion.
    excess = (1 / np.maximum(similarities, 1e-6) - 1)[np.minimum(distances, len(similarities)) - 1]
    excess = excess * np.maximum(distances / len(similarities), 1)
    return float(np.sum((1 - distances / series_length) / (1 + excess)))


def estimate_row_sigma(runs: Sequence[Floats]) -> float:
    """Return the standard deviation of row offsets that are new in each plane, or 0 if there are none.

    It is the covariance between the left and right halves of a row, in which pixel noise has no part. The
    differences along time and Y remove the scene. Invalid pixels and repeated planes are omitted.

    Parameters
    ----------
    runs : sequence of ndarray, (N, H, W, S)
        Consecutive planes in noise standard deviations, with NaN where they are invalid.
    """
    halves = []
    for run in runs:
        if (half_width := run.shape[2] // 2) and len(run) > 1 and run.shape[1] > 2:
            differences = np.diff(np.diff(run[:, :, : 2 * half_width].astype(np.float64), axis=0), 2, axis=1)
            means = _compute_finite_mean(differences.reshape(*differences.shape[:2], 2, -1), axis=3)
            halves.append(means[(np.abs(means) > 0).any(axis=(1, 2))].reshape(-1, 2) / np.sqrt(12))
    left, right = np.concatenate([np.empty((0, 2)), *halves]).T
    is_valid = np.isfinite(left + right)
    if not is_valid.any():
        return 0.0
    common, differential = (
        (_MAD_TO_SIGMA * np.median(np.abs(left + sign * right)[is_valid]) / 2) ** 2 for sign in (1, -1)
    )
    # About 3 standard errors of a difference between two median-based variances of correlated samples.
    threshold = max(_MIN_ROW_SIGMA**2, 16 * differential / np.sqrt(is_valid.sum()))
    return float(min(np.sqrt(common - differential), 1)) if common - differential > threshold else 0.0
