"""Converts between planes and coarse maps, which have one value for each square cell of pixels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastdenoise.arrays import Floats
from fastdenoise.runtime.jit import compile_kernel


@compile_kernel
def compute_cell_means(planes: Floats, cell_size: int) -> Floats:
    """Return the mean over each cell and all samples, as (N, ⌈H / cell_size⌉, ⌈W / cell_size⌉).

    Parameters
    ----------
    planes : ndarray, (N, H, W, S)
    cell_size : int
        In pixels.
    """
    count, height, width, sample_count = planes.shape
    means = np.empty((count, -(-height // cell_size), -(-width // cell_size)), np.float32)
    row_length, cell_length = width * sample_count, cell_size * sample_count
    rows, column_sums = planes.reshape(count, height, row_length), np.empty(row_length, np.float32)
    for plane_index in range(count):
        for cell_row in range(means.shape[1]):
            top, bottom = cell_row * cell_size, min(cell_row * cell_size + cell_size, height)
            column_sums.fill(0)
            for y in range(top, bottom):
                row = rows[plane_index, y]
                for i in range(row_length):
                    column_sums[i] += row[i]
            for cell in range(means.shape[2]):
                first, stop, total = (
                    cell * cell_length,
                    min(cell * cell_length + cell_length, row_length),
                    np.float32(0),
                )
                for i in range(first, stop):
                    total += column_sums[np.uintp(i)]
                means[plane_index, cell_row, cell] = total / np.float32((stop - first) * (bottom - top))
    return means


@compile_kernel
def upsample_maps(maps: Floats, cell_size: int, height: int, width: int) -> Floats:
    """Interpolate maps bilinearly between their cells' centres, and return (N, height, width, 1) planes.

    Parameters
    ----------
    maps : ndarray, (N, h, w)
    cell_size, height, width : int
        In pixels.
    """
    count, row_count, column_count = maps.shape
    planes = np.empty((count, height, width), np.float32)
    wide_rows = np.empty((row_count, width), np.float32)
    for plane_index in range(count):
        for x in range(width):
            position = min(max((x + 0.5) / cell_size - 0.5, 0.0), column_count - 1.0)
            left, right, fraction = (
                int(position),
                min(int(position) + 1, column_count - 1),
                np.float32(position - int(position)),
            )
            for row in range(row_count):
                wide_rows[row, x] = maps[plane_index, row, left] + fraction * (
                    maps[plane_index, row, right] - maps[plane_index, row, left]
                )
        for y in range(height):
            position = min(max((y + 0.5) / cell_size - 0.5, 0.0), row_count - 1.0)
            above, below, fraction = (
                wide_rows[int(position)],
                wide_rows[min(int(position) + 1, row_count - 1)],
                np.float32(position - int(position)),
            )
            for x in range(width):
                planes[plane_index, y, x] = above[x] + fraction * (below[x] - above[x])
    return planes.reshape(count, height, width, 1)


def blur_maps(maps: Floats, sigma: float) -> Floats:
    """Return a Gaussian blur of each map, truncated at three standard deviations.

    Parameters
    ----------
    maps : ndarray, (N, h, w)
    sigma : float
        The standard deviation, in cells.
    """
    radius = round(3 * sigma)  # SciPy's filter would cost a stack's command a quarter second to import
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
    blurred = np.pad(maps, ((0, 0), (radius, radius), (radius, radius)), "symmetric")
    for axis in (1, 2):
        blurred = np.einsum(
            "nyxk,k->nyx", sliding_window_view(blurred, len(kernel), axis), kernel / kernel.sum()
        )
    return np.ascontiguousarray(blurred)
