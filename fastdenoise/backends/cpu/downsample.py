"""The gradient-guided downsampler of ZS-HPD [1]_ (Algorithm 1).

References
----------
.. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.
"""

import math

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from fastdenoise.backends.cpu.pixels import reflect_index
from fastdenoise.backends.images import convert_to_float_values, convert_to_host_image, convert_to_raw_words
from fastdenoise.runtime.jit import ParallelKernel, compile_exact_kernel, compile_inline

MAX_WINDOW = 31

# The gradients of a tile of this size fit in the L2 cache.
_TILE_HEIGHT, _TILE_WIDTH = 32, 256


@compile_inline
def compute_sobel(a: float, b: float, c: float, d: float, e: float, f: float) -> float:
    """Return one Sobel response.

    Parameters
    ----------
    a, b, c, d, e, f : float
        The three pixels on the negative side, then the three on the positive side.
    """
    return (d - a) + 2.0 * (e - b) + (f - c)


@compile_inline
def compute_gradient_key(gradient_x: float, gradient_y: float) -> float:
    """Return a sort key for the gradient's magnitude, with NaN mapped to infinity.

    Parameters
    ----------
    gradient_x, gradient_y : float
    """
    square = gradient_x * gradient_x + gradient_y * gradient_y
    return square if square < math.inf else math.inf


@compile_inline
def rank_block(a: float, b: float, c: float, d: float) -> tuple[int, int, int, int]:
    """Return each value's index after a stable sort. It has no branch, as noise defeats branch prediction.

    Parameters
    ----------
    a, b, c, d : float
        The keys of a 2×2 block, in raster order.
    """
    ab, ac, ad, bc, bd, cd = int(a > b), int(a > c), int(a > d), int(b > c), int(b > d), int(c > d)
    return ab + ac + ad, 1 - ab + bc + bd, 2 - ac - bc + cd, 3 - ad - bd - cd


@compile_exact_kernel
def _compute_tile_gradients(
    values: np.ndarray, top: int, left: int, row_count: int, column_count: int, radius: int
) -> np.ndarray:
    """Step 2: return the Sobel responses of the channel sum over a tile and its halo.

    Parameters
    ----------
    values : ndarray, (H, W, C)
    top, left, row_count, column_count, radius : int
        The tile and its halo, in pixels.

    Returns
    -------
    ndarray, (2, row_count + 2 × radius, column_count + 2 × radius)
        The horizontal and the vertical response.
    """
    height, width, channel_count = values.shape
    padded_width = column_count + 2 * radius
    first, last = max(left - radius - 1, 0), min(left + column_count + radius + 1, width)
    start = first - (left - radius - 1)
    flat = values.reshape(height, width * channel_count)
    plane = np.zeros((row_count + 2 * radius + 2, padded_width + 2))
    for y in range(row_count + 2 * radius + 2):
        source, target = (
            flat[reflect_index(top - radius - 1 + y, height), first * channel_count :],
            plane[y, start:],
        )
        if channel_count == 1:
            for x in range(last - first):
                target[x] = source[x]
        else:
            for channel in range(channel_count):
                samples = source[channel::channel_count]
                for x in range(last - first):
                    target[x] += samples[x]
        for x in range(start):
            plane[y, x] = target[reflect_index(left - radius - 1 + x, width) - first]
        for x in range(start + last - first, padded_width + 2):
            plane[y, x] = target[reflect_index(left - radius - 1 + x, width) - first]

    # The box filter reflects the responses, not the image. The reflected image's response across a border
    # has the opposite sign, so responses outside the image are copied from inside.
    gradients = np.empty((2, row_count + 2 * radius, padded_width))
    for y in range(row_count + 2 * radius):
        row = reflect_index(top - radius + y, height) - (top - radius)
        above, centre, below = plane[row], plane[row + 1], plane[row + 2]
        gradient_x, gradient_y = gradients[0, y], gradients[1, y]
        for x in range(padded_width):
            gradient_x[x] = compute_sobel(
                above[x], centre[x], below[x], above[x + 2], centre[x + 2], below[x + 2]
            )
        for x in range(padded_width):
            gradient_y[x] = compute_sobel(
                above[x], above[x + 1], above[x + 2], below[x], below[x + 1], below[x + 2]
            )
        for x in range(radius - left):
            gradient_x[x] = gradient_x[reflect_index(left - radius + x, width) - (left - radius)]
        for x in range(width - left + radius, padded_width):
            gradient_x[x] = gradient_x[reflect_index(left - radius + x, width) - (left - radius)]
    return gradients


@compile_inline
def _sum_windows(
    responses: np.ndarray, y: int, window: int, column_sums: np.ndarray, sums: np.ndarray
) -> None:
    """Step 3: box-filter one row. A running sum would propagate a NaN, or a hot pixel's rounding error."""
    for x in range(column_sums.size):
        column_sums[x] = responses[y, x]
    for step in range(1, window, 2):
        one, other = responses[y + step], responses[y + step + 1]
        for x in range(column_sums.size):
            column_sums[x] += one[x] + other[x]
    for x in range(sums.size):
        sums[x] = column_sums[x]
    for step in range(1, window, 2):
        one = column_sums[step:]
        for x in range(sums.size):
            sums[x] += one[x] + one[x + 1]


@compile_exact_kernel
def _downsample_tile(
    values: np.ndarray, words: np.ndarray, window: int, top: int, left: int, out: np.ndarray
) -> None:
    """Downsample one tile.

    Parameters
    ----------
    values, words, window, out
        As in `fill_downsampled`.
    top, left : int
        The tile's origin, in pixels.
    """
    row_count, column_count = (
        min(_TILE_HEIGHT, 2 * out.shape[1] - top),
        min(_TILE_WIDTH, 2 * out.shape[2] - left),
    )
    gradients = _compute_tile_gradients(values, top, left, row_count, column_count, window // 2)
    column_sums, sums, keys = (
        np.empty(column_count + window - 1),
        np.empty((2, column_count)),
        np.empty((2, column_count)),
    )
    ranks = np.empty((4, column_count // 2), np.uint8)
    for y in range(0, row_count, 2):
        for block_row in range(2):
            for axis in range(2):
                _sum_windows(gradients[axis], y + block_row, window, column_sums, sums[axis])
            for x in range(column_count):
                keys[block_row, x] = compute_gradient_key(sums[0, x], sums[1, x])
        for x in range(column_count // 2):
            ranks[0, x], ranks[1, x], ranks[2, x], ranks[3, x] = rank_block(
                keys[0, 2 * x], keys[0, 2 * x + 1], keys[1, 2 * x], keys[1, 2 * x + 1]
            )
        for channel in range(words.shape[2]):
            upper, lower = words[top + y, left:, channel], words[top + y + 1, left:, channel]
            target = out[:, (top + y) // 2, left // 2 :, channel]
            for x in range(column_count // 2):
                target[ranks[0, x], x], target[ranks[1, x], x] = upper[2 * x], upper[2 * x + 1]
                target[ranks[2, x], x], target[ranks[3, x], x] = lower[2 * x], lower[2 * x + 1]


@ParallelKernel
def fill_downsampled(values: np.ndarray, words: np.ndarray, window: int, out: np.ndarray) -> None:
    """Distribute the pixels of each 2×2 block over four images, in order of gradient magnitude.

    Parameters
    ----------
    values, words : ndarray, (H, W, C)
        The image as the numbers whose gradient is taken, and as the words that are copied.
    window : int
        The odd side of the box filter, in pixels.
    out : ndarray, (4, H // 2, W // 2, C)
    """
    tiles_per_row = -(-2 * out.shape[2] // _TILE_WIDTH)
    for index in prange(-(-2 * out.shape[1] // _TILE_HEIGHT) * tiles_per_row):
        tile = int(np.int64(index))
        _downsample_tile(
            values,
            words,
            window,
            tile // tiles_per_row * _TILE_HEIGHT,
            tile % tiles_per_row * _TILE_WIDTH,
            out,
        )


def downsample_image(image: ArrayLike, window: int) -> np.ndarray:
    """Return the four half-size images along a new first axis, in order of increasing gradient.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
    window : int
        Validated by `fastdenoise.kernels.gradient_downsample`.
    """
    array = convert_to_host_image(image)
    words = convert_to_raw_words(array)
    out = np.empty((4, array.shape[0] // 2, array.shape[1] // 2, words.shape[2]), words.dtype)
    fill_downsampled(convert_to_float_values(array), words, window, out)
    return out.view(array.dtype).reshape(out.shape[:3] + array.shape[2:])
