"""Detects plane differences that are no measurement of the noise, as when a fine texture drifts slowly."""

from collections.abc import Sequence

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.noise.estimation.patch_grid import Run
from fastdenoise.noise.model import NoiseModel

_CELL_SIDE = 8  # pixels
_WINDOW_SIDE = 129  # 16 cells after one difference
_MAX_RUN_COUNT = 32
_MIN_CELL_COUNT = 40
_MAX_GROWTH = 1.35  # of the difference's power, from planes one apart to planes three apart
_COPY_FRACTION = 1e-3  # of the noise variance: planes that differ by less are copies


def has_dependent_differences(runs: Sequence[Run], noise: NoiseModel) -> bool:
    """Return True if adjacent planes differ less than distant ones, or not at all.

    Independent noise has the same power at every distance, whereas drift and shared noise grow with it. Only
    the quietest tenth of the cells is used, so that a static region still proves the noise.

    Parameters
    ----------
    runs : sequence of ndarray, shape (N, H, W, S)
        Consecutive planes. Runs of fewer than 4 planes are ignored.
    noise : NoiseModel
        Of one plane.
    """
    with np.errstate(all="ignore"):
        parts = [
            _measure_cell_powers(run) for run in runs[:: 1 + len(runs) // _MAX_RUN_COUNT] if len(run) >= 4
        ]
    powers = np.hstack([np.empty((2, 0)), *parts])
    # A frame that repeats exactly, as after a dropped one, is not evidence about the others.
    powers = powers[:, (np.isfinite(powers) & (powers > 0)).all(axis=0)]
    if powers.shape[1] < 2 * _MIN_CELL_COUNT:
        return False
    quietest = np.argsort(powers.sum(axis=0))[: max(powers.shape[1] // 10, _MIN_CELL_COUNT)]
    adjacent, distant = powers[:, quietest].mean(axis=1)
    darkest = noise.anchor if noise.span is None else noise.span[0]
    return bool(distant > _MAX_GROWTH * adjacent or distant < _COPY_FRACTION * noise.sigma(darkest) ** 2)


def _measure_cell_powers(run: Run) -> Doubles:
    """Return the (2, cells) power of the finest detail in differences of planes one and three apart."""
    top, left = (max(size - _WINDOW_SIDE, 0) // 2 for size in run.shape[1:3])
    planes = run[:, top : top + _WINDOW_SIDE, left : left + _WINDOW_SIDE].astype(np.float64)
    detail = np.diff(np.diff(planes[[2, 3]] - planes[[1, 0]], axis=1), axis=2)
    rows, columns = (size // _CELL_SIDE for size in detail.shape[1:3])
    cropped = detail[:, : rows * _CELL_SIDE, : columns * _CELL_SIDE]
    cells = cropped.reshape(2, rows, _CELL_SIDE, columns, _CELL_SIDE, run.shape[3])
    return np.asarray(
        np.square(cells).mean(axis=(2, 4, 5)).reshape(2, -1) / 8
    )  # three differences double it each
