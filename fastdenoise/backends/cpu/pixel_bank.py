"""The Gaussian-sampled pixel bank of ZS-HPD [1]_ (Algorithm 2).

The pixels of a tile share one sample of offsets. Each pixel's candidates are still Gaussian, and the whole
tile's distances at one offset are a box filter of one difference image.

References
----------
.. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.
"""

import math

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.pixels import fill_padded_luminance
from fastdenoise.backends.cpu.ranking import KEY_BATCH_SIZE, NO_KEY, clear_keys, compute_tag_mask, insert_keys
from fastdenoise.backends.cpu.scratch import allocate_aligned_zeros
from fastdenoise.backends.cpu.simd import LANES, absolute, load, make_key, max_key, splat, store
from fastdenoise.backends.images import convert_to_float_values, convert_to_host_image, convert_to_raw_words
from fastdenoise.runtime.jit import ParallelKernel, compile_exact_kernel, compile_inline

# The offsets for a seed depend on the tile size, so it is the same on every machine and device.
TILE_HEIGHT, TILE_WIDTH = 32, 64
MAX_PATCH, MAX_K, MAX_CANDIDATES, MAX_SPREAD, MAX_SEED = 31, 256, 16384, 1e6, 2**64 - 1

# Whether a pixel is its own candidate: once, not at all, or as often as its tile draws offset (0, 0).
OWN_PIXEL_RULES = ("always", "never", "drawn")
DEFAULT_OWN_PIXEL = "always"
_ALWAYS, _NEVER, _DRAWN = range(3)
DEFAULT_RULE = OWN_PIXEL_RULES.index(DEFAULT_OWN_PIXEL)

# (candidate count, patch side, spread, signed 64-bit seed, index into OWN_PIXEL_RULES)
type SearchParameters = tuple[int, int, float, int, int]

_INVALID_OFFSET = 1 << 30  # outside every image
_TILE_AREA = TILE_HEIGHT * TILE_WIDTH
_SCRATCH_PITCH = TILE_WIDTH + MAX_PATCH + 1  # a row of differences, in whole vectors
_PLANE_PADDING = 2 * TILE_WIDTH  # a vector may start before the plane or end after it; those lanes are masked


@compile_inline
def sample_offset(
    seed: int, row: int, column: int, candidate_index: int, spread: float, rule: int
) -> tuple[int, int]:
    """Step 5: return a candidate's (dy, dx), from a counter-based hash and the Box-Muller transform.

    Parameters
    ----------
    seed : int
    row, column : int
        The tile's position, in tiles.
    candidate_index : int
    spread : float
        The offsets' standard deviation, in pixels.
    rule : int
        An index into `OWN_PIXEL_RULES`.
    """
    state = previous = 0x3C6EF372
    for word in (seed & 0xFFFFFFFF, (seed >> 32) & 0xFFFFFFFF, row, column, candidate_index, candidate_index):
        previous = state
        state = (state + word + 0x1B873593) & 0xFFFFFFFF
        state = ((state ^ (state >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
        state = ((state ^ (state >> 15)) * 0x735A2D97) & 0xFFFFFFFF
        state ^= state >> 15
    distance = spread * math.sqrt(-2.0 * math.log((previous + 0.5) / 4294967296.0))
    angle = state * (2.0 * math.pi / 4294967296.0)
    dy, dx = math.floor(distance * math.sin(angle) + 0.5), math.floor(distance * math.cos(angle) + 0.5)
    if rule == _ALWAYS and candidate_index == 0:
        return 0, 0
    if rule != _DRAWN and dy == 0 and dx == 0:
        return _INVALID_OFFSET, 0
    return int(dy), int(dx)


@compile_inline
def compute_float32_scale(largest: float) -> float:
    """Return a power of two that scales `largest` to about 2¹⁰⁰, where a patch's sum still fits float32.

    Parameters
    ----------
    largest : float
        The largest finite magnitude in the image.
    """
    return math.ldexp(1.0, min(100 - math.frexp(largest)[1], 1000))


@compile_exact_kernel
def create_matching_plane(values: np.ndarray, patch: int) -> Floats:
    """Step 1: return the padded luminance as float32, shifted and scaled to preserve float64 differences.

    Parameters
    ----------
    values : ndarray, (H, W, C)
    patch : int
        The side of the patches, in pixels.

    Returns
    -------
    ndarray, flat (H + patch − 1, W + patch − 1)
        With `_PLANE_PADDING` zeros before and after.
    """
    plane = np.empty((values.shape[0] + patch - 1, values.shape[1] + patch - 1))
    fill_padded_luminance(values, patch // 2, plane)
    levels = plane.reshape(plane.size)
    base, largest = math.inf, 0.0  # subtracting the level nearest zero loses no precision
    for level in levels:
        if abs(level) < abs(base):
            base = level
        if largest < abs(level) < math.inf:
            largest = abs(level)
    scale = compute_float32_scale(largest)
    flat = np.zeros(levels.size + 2 * _PLANE_PADDING, np.float32)
    for index in range(levels.size):
        flat[_PLANE_PADDING + index] = (levels[index] - base) * scale
    return flat


@compile_inline
def _sum_columns(
    plane: Floats,
    reference_index: int,
    shifted_index: int,
    pitch: int,
    row_count: int,
    patch: int,
    scratch: Floats,
) -> None:
    """Sum absolute differences over `patch` rows, in place. Two adjacent sums share all but one term."""
    for x in range(0, TILE_WIDTH + patch - 1, LANES):
        for y in range(row_count + patch - 1):
            index = y * pitch + x
            store(
                scratch,
                y * _SCRATCH_PITCH + x,
                absolute(load(plane, reference_index + index) - load(plane, shifted_index + index)),
            )
        for y in range(0, row_count, 2):
            index = y * _SCRATCH_PITCH + x
            shared = splat(0.0)
            for step in range(1, patch, 2):
                shared += load(scratch, index + step * _SCRATCH_PITCH) + load(
                    scratch, index + (step + 1) * _SCRATCH_PITCH
                )
            store(scratch, index, shared + load(scratch, index))
            store(scratch, index + _SCRATCH_PITCH, shared + load(scratch, index + patch * _SCRATCH_PITCH))


@compile_inline
def _compute_row_keys(
    scratch: Floats, index: int, patch: int, mask: int, tag: int, keys: Floats, key_index: int
) -> None:
    """Sum along a row, four vectors at a time to hide the latency of the additions."""
    for x in range(0, TILE_WIDTH, 4 * LANES):
        a = b = c = d = splat(0.0)
        for step in range(index + x, index + x + patch):
            a += load(scratch, step)
            b += load(scratch, step + LANES)
            c += load(scratch, step + 2 * LANES)
            d += load(scratch, step + 3 * LANES)
        store(keys, key_index + x, make_key(a, mask, tag))
        store(keys, key_index + x + LANES, make_key(b, mask, tag))
        store(keys, key_index + x + 2 * LANES, make_key(c, mask, tag))
        store(keys, key_index + x + 3 * LANES, make_key(d, mask, tag))


@compile_exact_kernel
def _search_tile(
    plane: Floats, height: int, width: int, top: int, left: int, offsets: np.ndarray, patch: int, k: int
) -> np.ndarray:
    """Steps 6 to 11: return one tile's `k` smallest keys for each pixel, as flat (vector, k, lane) uint32.

    Parameters
    ----------
    plane : ndarray
        From `create_matching_plane`.
    height, width, top, left : int
        The image's size and the tile's origin, in pixels.
    offsets : ndarray, (candidate count, 2)
    patch, k : int
    """
    row_count, pitch = min(TILE_HEIGHT, height - top), width + patch - 1
    mask = compute_tag_mask(len(offsets))
    best, keys = allocate_aligned_zeros(_TILE_AREA * k), allocate_aligned_zeros(KEY_BATCH_SIZE * _TILE_AREA)
    scratch = allocate_aligned_zeros((TILE_HEIGHT + patch) * _SCRATCH_PITCH)
    clear_keys(best, 0, best.size)
    # Read at an offset, this invalidates the columns whose candidate is beyond the left or right border.
    border_mask = np.zeros(3 * TILE_WIDTH, np.float32)
    clear_keys(border_mask, 0, TILE_WIDTH)
    clear_keys(border_mask, 2 * TILE_WIDTH, 3 * TILE_WIDTH)

    pending_count = 0
    for candidate_index in range(len(offsets)):
        dy, dx = offsets[candidate_index, 0], offsets[candidate_index, 1]
        y0, y1 = max(0, -top - dy), min(row_count, height - top - dy)
        x0, x1 = max(0, -left - dx), min(TILE_WIDTH, width - left - dx)
        if y0 >= y1 or x0 >= x1:
            continue
        reference_index, key_index = _PLANE_PADDING + (top + y0) * pitch + left, pending_count * _TILE_AREA
        _sum_columns(
            plane, reference_index, reference_index + dy * pitch + dx, pitch, y1 - y0, patch, scratch
        )
        for y in range(y0, y1):
            _compute_row_keys(
                scratch,
                (y - y0) * _SCRATCH_PITCH,
                patch,
                mask,
                candidate_index,
                keys,
                key_index + y * TILE_WIDTH,
            )
        clear_keys(keys, key_index, key_index + y0 * TILE_WIDTH)
        clear_keys(keys, key_index + y1 * TILE_WIDTH, key_index + row_count * TILE_WIDTH)
        if x1 - x0 < TILE_WIDTH:
            for x in range(0, TILE_WIDTH, LANES):
                invalid_keys = max_key(
                    load(border_mask, TILE_WIDTH - x0 + x), load(border_mask, 2 * TILE_WIDTH - x1 + x)
                )
                for index in range(key_index + x, key_index + row_count * TILE_WIDTH, TILE_WIDTH):
                    store(keys, index, max_key(load(keys, index), invalid_keys))
        pending_count = (pending_count + 1) % KEY_BATCH_SIZE
        if pending_count == 0:
            for index in range(0, row_count * TILE_WIDTH, LANES):
                insert_keys(keys, index, _TILE_AREA, best, index * k, k)
    clear_keys(keys, pending_count * _TILE_AREA, keys.size)
    for index in range(0, row_count * TILE_WIDTH, LANES):
        insert_keys(keys, index, _TILE_AREA, best, index * k, k)
    return best.view(np.uint32)


@compile_exact_kernel
def _fill_tile(
    plane: Floats,
    words: np.ndarray,
    search: SearchParameters,
    row: int,
    column: int,
    bank: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill one tile of the bank.

    Parameters
    ----------
    plane, words, search, bank, indices
        As in `fill_bank`.
    row, column : int
        The tile's position, in tiles.
    """
    candidate_count, patch, spread, seed, rule = search
    height, width, channel_count, k = bank.shape
    top, left = row * TILE_HEIGHT, column * TILE_WIDTH
    offsets = np.empty((candidate_count, 2), np.int64)
    for candidate_index in range(candidate_count):
        offsets[candidate_index, 0], offsets[candidate_index, 1] = sample_offset(
            seed, row, column, candidate_index, spread, rule
        )
    best = _search_tile(plane, height, width, top, left, offsets, patch, k)
    mask = compute_tag_mask(candidate_count)
    for y in range(top, min(top + TILE_HEIGHT, height)):
        for x in range(left, min(left + TILE_WIDTH, width)):
            index = (y - top) * TILE_WIDTH + x - left
            found_y, found_x = y, x
            for slot in range(k):
                key = best[(index // LANES * k + slot) * LANES + index % LANES]
                if key != NO_KEY:  # otherwise too few candidates are valid, and the last repeats
                    found_y, found_x = y + offsets[key & mask, 0], x + offsets[key & mask, 1]
                for channel in range(channel_count):
                    bank[y, x, channel, slot] = words[found_y, found_x, channel]
                if indices.size:
                    indices[y, x, slot, 0], indices[y, x, slot, 1] = found_y, found_x


@ParallelKernel
def fill_bank(
    plane: Floats, words: np.ndarray, search: SearchParameters, bank: np.ndarray, indices: np.ndarray
) -> None:
    """Fill the bank with each pixel's K nearest candidates.

    Parameters
    ----------
    plane : ndarray
        From `create_matching_plane`.
    words : ndarray, (H, W, C)
        The pixels to copy.
    search : SearchParameters
    bank : ndarray, (H, W, C, K)
    indices : ndarray, (H, W, K, 2)
        Receives each entry's row and column, unless it is empty.
    """
    tiles_per_row = -(-bank.shape[1] // TILE_WIDTH)
    for index in prange(-(-bank.shape[0] // TILE_HEIGHT) * tiles_per_row):
        tile = int(np.int64(index))
        _fill_tile(plane, words, search, tile // tiles_per_row, tile % tiles_per_row, bank, indices)


def build_bank(
    image: ArrayLike, k: int, search: SearchParameters, return_indices: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, C, k) bank and its (H, W, k, 2) indices, which are empty unless requested.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
    k, search, return_indices
        Validated by `fastdenoise.kernels.pixel_bank`.
    """
    array = convert_to_host_image(image)
    plane, words = (
        create_matching_plane(convert_to_float_values(array), search[1]),
        convert_to_raw_words(array),
    )
    bank = np.empty((*words.shape, k), words.dtype)
    indices = np.empty((*words.shape[:2], k if return_indices else 0, 2), np.int32)
    fill_bank(plane, words, search, bank, indices)
    return bank.view(array.dtype), indices
