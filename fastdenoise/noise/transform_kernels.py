"""The per-pixel loops of the stabilising transform. Each works in place on a flat array."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Floats
from fastdenoise.runtime.jit import compile_inline, compile_kernel

# A standard normal draw within ±QUANTILE_LIMIT is rounded to one of QUANTILE_COUNT equal intervals.
QUANTILE_COUNT = 256
QUANTILE_LIMIT = 4.0


class AnscombeParameters(NamedTuple):
    """The generalised Anscombe transform, in the data's units and relative to the model's anchor."""

    gain: float
    offset: float
    offset_sigma: float  # at the offset, including Anscombe's 3/8 photon
    anchor_sigma: float  # the same at the anchor


class TableGrid(NamedTuple):
    """Evenly spaced table cells from `start`, which skip `skip_length` units after `skip_start`."""

    start: float
    cells_per_unit: float
    skip_start: float = 0.0
    skip_length: float = 0.0


@compile_inline
def _compute_table_position(grid: TableGrid, value: float) -> float:
    skipped = min(max(value - grid.skip_start, 0.0), grid.skip_length)
    return (value - skipped - grid.start) * grid.cells_per_unit


@compile_inline
def _clamp_index(position: float, last: int) -> np.uint32:
    # An unsigned index needs no wrap-around check. NaN gives 0.
    return np.uint32(min(position, last) if position > 0 else 0.0)


@compile_inline
def _interpolate_table(table: Doubles, grid: TableGrid, value: float) -> float:
    position = _compute_table_position(grid, value)
    index = _clamp_index(position, table.size - 2)
    return float(table[index] + (position - index) * (table[index + np.uint32(1)] - table[index]))


@compile_kernel
def apply_forward(values: Doubles, anscombe: AnscombeParameters, table: Doubles, grid: TableGrid) -> None:
    """Apply the generalised Anscombe transform, linear below the offset, and then add a table.

    Parameters
    ----------
    values : ndarray, shape (K,)
        Levels minus the anchor on entry, and noise units on return.
    anscombe : AnscombeParameters
    table, grid : ndarray of shape (C,), TableGrid
        The tone curve's warp in noise units. An empty table adds nothing.
    """
    for index in range(values.size):
        level = max(values[index], anscombe.offset)
        sigma = math.sqrt(anscombe.offset_sigma**2 + anscombe.gain * max(level - anscombe.offset, 0.0))
        # 2 (sigma - anchor_sigma) / gain, in a form that is stable as the gain tends to zero.
        root = 2 * level / (sigma + anscombe.anchor_sigma)
        values[index] = root + (values[index] - level) / anscombe.offset_sigma
    # The table's gather has its own loop, so that the first one vectorises.
    if table.size:
        for index in range(values.size):
            values[index] += _interpolate_table(table, grid, values[index])


@compile_kernel
def apply_inverse(
    values: Doubles,
    anscombe: AnscombeParameters,
    table: Doubles,
    grid: TableGrid,
    anchor: float,
    limits: tuple[float, float],
) -> None:
    """Add a table, and then apply the asymptotically unbiased inverse of the generalised Anscombe transform.

    Parameters
    ----------
    values : ndarray, shape (K,)
        Noise units on entry, and true levels in the data's units on return.
    anscombe : AnscombeParameters
    table, grid : ndarray of shape (C,), TableGrid
        The correction for the warp and the remaining bias, in noise units. An empty table adds nothing.
    anchor : float
    limits : (low, high)
        The result is clamped to them. NaN stays NaN.
    """
    if table.size:
        for index in range(values.size):
            values[index] += _interpolate_table(table, grid, values[index])
    offset_root = 2 * anscombe.offset / (anscombe.offset_sigma + anscombe.anchor_sigma)
    for index in range(values.size):
        root = max(values[index], offset_root)
        level = root * (anscombe.anchor_sigma + anscombe.gain * root / 4)
        level += (values[index] - root) * anscombe.offset_sigma
        level += anchor + anscombe.gain / 4
        values[index] = limits[0] if level < limits[0] else limits[1] if level > limits[1] else level


@compile_kernel
def map_quantiles(
    clean: Floats, draws: Floats, strength: float, grid: TableGrid, rows: NDArray[np.uint32], errors: Floats
) -> None:
    """Convert standard normal draws to noisy values, by the quantile function of each pixel's level.

    Parameters
    ----------
    clean : ndarray, shape (K,)
        Expected values in noise units.
    draws : ndarray, shape (K,)
        Standard normal draws on entry, and noisy values in noise units on return.
    strength : float
        The model's, which converts `clean` to the units of `grid`.
    grid, rows : TableGrid, ndarray of shape (C,)
        The row of `errors` for each cell.
    errors : ndarray, shape (L, QUANTILE_COUNT)
        The mean error over each quantile interval, for each tabulated level.
    """
    for index in range(clean.size):
        cell = _clamp_index(_compute_table_position(grid, clean[index] * strength) + 0.5, rows.size - 1)
        position = (draws[index] + QUANTILE_LIMIT) * (QUANTILE_COUNT / (2 * QUANTILE_LIMIT))
        draws[index] = clean[index] + errors[rows[cell], _clamp_index(position, QUANTILE_COUNT - 1)]
