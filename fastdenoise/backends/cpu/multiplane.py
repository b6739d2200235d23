"""The kernels before and after a multi-plane network. `fastdenoise.network.multiplane` has the layout."""

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.matmul import multiply_strided
from fastdenoise.backends.cpu.scratch import allocate_aligned_zeros
from fastdenoise.network.multiplane import (
    CONTEXT_COUNT,
    FEATURE_COUNT,
    FEATURE_LIMIT,
    OPPOSITE_CONTEXT,
    WEIGHT_SCALE,
)
from fastdenoise.runtime.jit import compile_inline, compile_kernel

type Indices = NDArray[np.intp]


@compile_inline
def _clamp_feature(value: np.float32) -> np.float32:
    return min(max(value, np.float32(-FEATURE_LIMIT)), np.float32(FEATURE_LIMIT))


@compile_kernel
def _average_rows(
    pool: Floats,
    indices: Indices,
    weights: Floats,
    shifts: Indices,
    start: tuple[int, int],
    centre: Floats,
    differences: Floats,
    weight_sums: Floats,
) -> None:
    """Write each of the K context means minus `centre`, for L values of one row.

    Members that are NaN or shifted out of the plane are omitted. A mean with no member left takes the value
    of the opposite one: zero would tell the network that the pixel has no noise.

    Parameters
    ----------
    pool : ndarray, (P, H, W, S)
        The planes that the means are taken over, in noise standard deviations.
    indices, weights, shifts : ndarray, (K, J), (K, J) and (K, J, 2)
        Each member's index in `pool`, weight, and shift in rows and columns.
    start : (int, int)
        The row and first column in `pool`.
    centre : ndarray, (L,)
    differences, weight_sums : ndarray, (K, L)
        The output, and scratch space.
    """
    pool_length, height, width, sample_count = pool.shape
    pool_rows, length = pool.reshape(pool_length, height, width * sample_count), len(centre)
    for k in range(CONTEXT_COUNT):
        total, weight_sum = differences[k], weight_sums[k]
        total.fill(0)
        weight_sum.fill(0)
        for j in range(weights.shape[1]):
            weight, y = weights[k, j], start[0] + shifts[k, j, 0]
            offset = (start[1] + shifts[k, j, 1]) * sample_count
            first, stop = max(0, -offset), min(length, width * sample_count - offset)
            if weight > 0 and 0 <= y < height and first < stop:
                member = pool_rows[indices[k, j], y, first + offset : stop + offset]
                own, part_total, part_weight_sum = (
                    centre[first:stop],
                    total[first:stop],
                    weight_sum[first:stop],
                )
                for i in range(stop - first):
                    difference = member[i] - own[i]
                    is_valid = difference == difference
                    part_total[i] += weight * difference if is_valid else np.float32(0)
                    part_weight_sum[i] += weight if is_valid else np.float32(0)
        for i in range(length):
            total[i] = total[i] / weight_sum[i] if weight_sum[i] > 0 else np.float32(0)
    for k in range(CONTEXT_COUNT):
        if weights[k, 0] + weights[k, 1] > 0:
            total, opposite, weight_sum = differences[k], differences[OPPOSITE_CONTEXT[k]], weight_sums[k]
            for i in range(length):
                total[i] = total[i] if weight_sum[i] > 0 else opposite[i]


@compile_kernel
def _mix_samples(values: Floats, coefficients: Floats, out: Floats) -> None:
    """Write a linear combination of the samples of each pixel in a row.

    Parameters
    ----------
    values : ndarray, (w × S,)
    coefficients : ndarray, (S,)
    out : ndarray, (w,)
    """
    sample_count = len(coefficients)
    out.fill(0)
    for sample in range(sample_count):
        for x in range(len(out)):
            out[x] += coefficients[sample] * values[np.uintp(x * sample_count + sample)]


@compile_kernel
def compute_features(
    planes: Floats,
    pool: Floats,
    indices: Indices,
    weights: Floats,
    shifts: Indices,
    origin: tuple[int, int],
    rows: Indices,
    columns: Indices,
    basis: Floats,
    features: Floats,
) -> None:
    """Write the input of a multi-plane network.

    The context is averaged a row at a time, so that each pool row is read once and the means stay in cache.

    Parameters
    ----------
    planes : ndarray, (N, h, w, S)
        A finite window of N planes, in noise standard deviations.
    pool, indices, weights, shifts : ndarray
        The fields of their `PlaneContext`.
    origin : (int, int)
        The window's first row and column in `pool`.
    rows, columns : ndarray, (h',) and (w',)
        The window's row and column for each of the output's, which pads and flips it. h' and w' are even.
    basis : ndarray, (C, S)
        Each row mixes the samples into one image for the network.
    features : ndarray, (N, C, h' / 2, w' / 2, 4 × FEATURE_COUNT)
        The output.
    """
    plane_count, height, width, sample_count = planes.shape
    length, is_mixed = width * sample_count, sample_count > 1
    plane_rows = planes.reshape(plane_count, height, length)
    differences = np.empty((CONTEXT_COUNT, length), np.float32)
    weight_sums = np.empty((CONTEXT_COUNT, length), np.float32)
    mixed = np.empty((CONTEXT_COUNT + 2, width), np.float32)
    for n in range(plane_count):
        for output_y in range(len(rows)):
            centre, below = (
                plane_rows[n, rows[output_y]],
                plane_rows[n, rows[min(output_y + 1, len(rows) - 1)]],
            )
            start = (origin[0] + rows[output_y], origin[1])
            _average_rows(pool, indices[n], weights[n], shifts[n], start, centre, differences, weight_sums)
            for component in range(len(basis)):
                context, row, next_row = differences, centre, below
                if is_mixed:
                    for k in range(CONTEXT_COUNT):
                        _mix_samples(differences[k], basis[component], mixed[k])
                    context, row, next_row = mixed, mixed[-2], mixed[-1]
                    _mix_samples(centre, basis[component], row)
                    _mix_samples(below, basis[component], next_row)
                cells = features[n, component, output_y // 2].reshape(-1)
                for output_x in range(len(columns)):
                    x, next_x = (
                        np.uintp(columns[output_x]),
                        np.uintp(columns[min(output_x + 1, len(columns) - 1)]),
                    )
                    first = (output_x // 2 * 4 + output_y % 2 * 2 + output_x % 2) * FEATURE_COUNT
                    cells[np.uintp(first)] = row[next_x] - row[x]
                    cells[np.uintp(first + 1)] = next_row[x] - row[x]
                    for k in range(CONTEXT_COUNT):
                        cells[np.uintp(first + 2 + k)] = context[np.uintp(k), x]
                if output_y % 2:  # a separate pass over whole cells vectorises
                    for i in range(len(cells)):
                        cells[i] = _clamp_feature(cells[i])


@compile_kernel
def blend_rows(
    hidden: Floats, kernel: Floats, biases: Floats, features: Floats, span: tuple[int, int], changes: Floats
) -> None:
    """Apply the last layer, and multiply each pixel's outputs by its `compute_blend_factors`.

    A row's outputs are used while they are in cache: whole, they are 16 times the size of the image.

    Parameters
    ----------
    hidden : ndarray, (N, h, w, C)
        The last layer's input.
    kernel : ndarray, (C, 4 × FEATURE_COUNT)
    biases : ndarray, (N, 4 × FEATURE_COUNT)
    features : ndarray, (N, h, w, 4 × FEATURE_COUNT)
        The network's input.
    span : (int, int)
        The rows of cells to compute, counted through all N images.
    changes : ndarray, (N, 2 h, 2 w)
        The output.
    """
    _, height, width, channel_count = hidden.shape
    outputs = allocate_aligned_zeros(width * 4 * FEATURE_COUNT)
    shape = (width, 4 * FEATURE_COUNT, channel_count, 1)
    for row in range(span[0], span[1]):
        n, y = row // height, row % height
        multiply_strided(
            hidden[n, y].reshape(-1),
            kernel.reshape(-1),
            outputs,
            (0, 0, 0),
            (channel_count, 1, 0),
            shape,
            np.intp(0),
        )
        cells, bias = features[n, y].reshape(-1), biases[n]
        for pixel in range(4 * width):
            total = np.float32(0)
            for k in range(FEATURE_COUNT):
                index = np.uintp(pixel * FEATURE_COUNT + k)
                factor = np.float32(WEIGHT_SCALE) * cells[index] if k else np.float32(1)
                total += (outputs[index] + bias[np.uintp(pixel % 4 * FEATURE_COUNT + k)]) * factor
            changes[n, 2 * y + pixel // 2 % 2, pixel // 4 * 2 + pixel % 2] = total
