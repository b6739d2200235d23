"""The statistic of local clustering [1]_: how well the disc around each pixel splits into two groups.

A run of pixels is processed together, with one row of values for each position in the disc. A sorting
network's comparisons do not depend on the values, so every inner loop runs over the pixels and vectorises.

References
----------
.. [1] P. S. Mukherjee and P. Qiu, "Image Denoising by a Local Clustering Framework", Journal of
   Computational and Graphical Statistics, 2015.
"""

import math

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from fastdenoise.backends.cpu.pixels import fill_padded_luminance
from fastdenoise.backends.images import convert_to_float_values, convert_to_host_image
from fastdenoise.runtime.jit import ParallelKernel, compile_exact_kernel, compile_inline

MAX_RADIUS = 16
_RUN_LENGTH = 128  # pixels that are processed together
_ROWS_PER_TASK = 8


@compile_exact_kernel
def create_disc_offsets(radius: int) -> np.ndarray:
    """Return the (count, 2) offsets (dy, dx) with dy² + dx² ≤ radius², in raster order.

    Parameters
    ----------
    radius : int
        In pixels.
    """
    offsets = np.empty(((2 * radius + 1) ** 2, 2), np.int64)
    count = 0
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            offsets[count, 0], offsets[count, 1] = dy, dx
            count += dy * dy + dx * dx <= radius * radius
    return offsets[:count]


@compile_exact_kernel
def create_sorting_network(count: int) -> np.ndarray:
    """Return the (comparator count, 2) index pairs of Batcher's merge exchange sort [1]_.

    Parameters
    ----------
    count : int
        The number of values to sort.

    References
    ----------
    .. [1] D. E. Knuth, The Art of Computer Programming, volume 3, Algorithm 5.2.2M.
    """
    level_count = 1
    while 1 << level_count < count:
        level_count += 1
    pairs = np.empty((count * level_count * level_count, 2), np.int64)
    pair_count = 0
    for level in range(level_count - 1, -1, -1):
        bit = 1 << level
        limit, expected_bit, gap = 1 << (level_count - 1), 0, bit
        while gap > 0:
            for index in range(count - gap):
                pairs[pair_count, 0], pairs[pair_count, 1] = index, index + gap
                pair_count += index & bit == expected_bit
            limit, expected_bit, gap = limit >> 1, bit, limit - bit
    return pairs[:pair_count]


@compile_inline
def sort_pair(a: float, b: float) -> tuple[float, float]:
    """Return two values in ascending order. Unlike `min` and `max`, this never drops a NaN.

    Parameters
    ----------
    a, b : float
    """
    return (b if b < a else a), (a if b < a else b)


@compile_inline
def compute_unit_scale(lowest: float, highest: float) -> float:
    """Return the factor that scales a disc's range to 1, so that no square overflows; 0 if it is constant.

    Parameters
    ----------
    lowest, highest : float
        The disc's extreme values.
    """
    return 1.0 / (highest - lowest) if highest > lowest else 0.0


@compile_inline
def compute_cut_weight(lower_count: int, count: int) -> float:
    """Return the factor from the lower group's summed deviation to √(between-group sum of squares).

    Parameters
    ----------
    lower_count, count : int
        The sizes of the lower group and of the disc.
    """
    return math.sqrt(count / (lower_count * (count - lower_count)))


@compile_inline
def compute_split_ratio(
    root_between: float, squares: float, low_sum: float, high_sum: float, lower_count: float, count: int
) -> float:
    """Return T, the ratio of the between-group to the within-group sum of squares.

    Parameters
    ----------
    root_between : float
        The square root of the between-group sum of squares.
    squares, low_sum, high_sum : float
        The squared deviations of both groups, and the deviations of each, summed. Each deviation is from
        the group's extreme value, so that the sums are exactly zero for a constant group.
    lower_count, count : float and int
        The sizes of the lower group and of the disc.
    """
    within = squares - low_sum * low_sum / lower_count - high_sum * high_sum / (count - lower_count)
    if within <= 0.0:
        return math.inf if root_between > 0.0 else 0.0
    return root_between * root_between / within


@compile_exact_kernel
def _split_run(disc: np.ndarray, size: int, sums: np.ndarray, statistic: np.ndarray, cut: np.ndarray) -> None:
    """Find the best cut of each sorted disc in a run. The best cut never separates equal values.

    Parameters
    ----------
    disc : ndarray, (disc size, _RUN_LENGTH)
        Each column is sorted.
    size : int
        The number of valid columns.
    sums : ndarray, (8, _RUN_LENGTH)
        Scratch space.
    statistic, cut : ndarray, (at least size,)
        Outputs.
    """
    count = len(disc)
    lowest, highest = disc[0], disc[count - 1]
    scale, mean, deviation_sum, best = sums[0], sums[1], sums[2], sums[3]
    lower_count, squares, low_sum, high_sum = sums[4], sums[5], sums[6], sums[7]
    for x in range(size):
        scale[x] = compute_unit_scale(np.float64(lowest[x]), np.float64(highest[x]))
    for row in range(1, 8):
        for x in range(size):
            sums[row, x] = 0.0
    for index in range(count):
        for x in range(size):
            mean[x] += (np.float64(disc[index, x]) - lowest[x]) * (1.0 / count)
    for index in range(1, count):
        weight, values = compute_cut_weight(index, count), disc[index - 1]
        for x in range(size):
            deviation_sum[x] += mean[x] - (np.float64(values[x]) - lowest[x])
            score = deviation_sum[x] * weight
            lower_count[x] = max(lower_count[x], index * (score > best[x]))
            best[x] = max(best[x], score)
    for x in range(size):
        lower_count[x] = max(lower_count[x], 1.0)
    for index in range(count):
        for x in range(size):
            value, low, high = np.float64(disc[index, x]), lowest[x], highest[x]
            is_low = index < lower_count[x]
            distance = (value - (low if is_low else high)) * scale[x]
            squares[x] += distance * distance
            low_sum[x] += distance if is_low else 0.0
            high_sum[x] += 0.0 if is_low else distance
    for x in range(size):
        ratio = compute_split_ratio(
            best[x] * scale[x], squares[x], low_sum[x], high_sum[x], lower_count[x], count
        )
        statistic[x] = ratio
        cut[x] = disc[np.uint64(lower_count[x]) - np.uint64(1), x] if ratio == ratio else ratio


@compile_exact_kernel
def _split_rows(
    plane: np.ndarray,
    offsets: np.ndarray,
    pairs: np.ndarray,
    top: int,
    statistic: np.ndarray,
    cut: np.ndarray,
) -> None:
    """Fill `_ROWS_PER_TASK` rows of the outputs.

    Parameters
    ----------
    plane, statistic, cut
        As in `split_discs`.
    offsets, pairs : ndarray, (count, 2)
        From `create_disc_offsets` and `create_sorting_network`.
    top : int
        The first row.
    """
    height, width = statistic.shape
    radius = (plane.shape[0] - height) // 2
    disc, sums = np.zeros((len(offsets), _RUN_LENGTH), plane.dtype), np.empty((8, _RUN_LENGTH))
    for y in range(top, min(top + _ROWS_PER_TASK, height)):
        for left in range(0, width, _RUN_LENGTH):
            size = min(_RUN_LENGTH, width - left)
            for index in range(len(offsets)):
                source = plane[y + radius + offsets[index, 0], left + radius + offsets[index, 1] :]
                for x in range(size):
                    disc[index, x] = source[x]
            for step in range(len(pairs)):
                one, other = disc[pairs[step, 0]], disc[pairs[step, 1]]
                for x in range(_RUN_LENGTH):
                    one[x], other[x] = sort_pair(one[x], other[x])
            _split_run(disc, size, sums, statistic[y, left:], cut[y, left:])


@ParallelKernel
def split_discs(plane: np.ndarray, radius: int, statistic: np.ndarray, cut: np.ndarray) -> None:
    """Find the best split of each pixel's disc.

    Parameters
    ----------
    plane : ndarray, (H + 2 × radius, W + 2 × radius)
        The padded luminance.
    radius : int
        In pixels.
    statistic, cut : ndarray, (H, W)
        Receive T, and the lower group's maximum in the units of `plane`.
    """
    offsets = create_disc_offsets(radius)
    pairs = create_sorting_network(len(offsets))
    for task_index in prange(-(-len(statistic) // _ROWS_PER_TASK)):
        _split_rows(plane, offsets, pairs, int(np.int64(task_index)) * _ROWS_PER_TASK, statistic, cut)


def compute_statistic(image: ArrayLike, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) statistic and cut.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
    radius : int
        Validated by `fastdenoise.kernels.cluster_statistic`.
    """
    values = convert_to_float_values(convert_to_host_image(image))
    height, width = values.shape[:2]
    plane = np.empty((height + 2 * radius, width + 2 * radius), values.dtype)
    fill_padded_luminance(values, radius, plane)
    statistic, cut = np.empty((height, width), values.dtype), np.empty((height, width), values.dtype)
    split_discs(plane, radius, statistic, cut)
    return statistic, cut
