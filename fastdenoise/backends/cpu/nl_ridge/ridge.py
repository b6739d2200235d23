"""The second pass of NL-Ridge on `LANES` groups at once, one per lane, so that the linear algebra vectorises.

With a group's guide patches as the columns of X, its noisy patches as those of Y, and D the ridge matrix, the
estimate is Y − Y P D. P is the inverse of Q = XᵀX + D, projected so that each patch's weights sum to 1. The
result is therefore invariant to subtracting one patch from all columns, and subtracting the reference
preserves float32 precision. In the kernels, `q`, `p` and `d` are the indices of Q, P and D in `scratch`, in
vectors, and `k` is the group size.
"""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.nl_ridge.lanes import (
    BLOCK_SIZE,
    RUN_LENGTH,
    gather_runs,
    scatter_runs,
    store_products,
    subtract_products,
)
from fastdenoise.backends.cpu.scratch import allocate_aligned_zeros
from fastdenoise.backends.cpu.simd import LANES, Vector, load, splat, sqrt, store
from fastdenoise.backends.nl_ridge_plan import DIAGONAL_LOADING, NLRidgePlan
from fastdenoise.runtime.jit import compile_inline, compile_kernel
from fastdenoise.runtime.threads import parallel_map, split_range


@compile_inline
def _load_entry(scratch: Floats, index: int) -> Vector:
    return load(scratch, index * LANES)


@compile_inline
def _store_entry(scratch: Floats, index: int, value: Vector) -> None:
    store(scratch, index * LANES, value)


@compile_inline
def _gather_patches(
    image: Floats,
    starts: np.ndarray,
    width: int,
    patch_size: int,
    scratch: Floats,
    target_index: int,
    pitch: int,
) -> None:
    """Write each patch minus the reference to one row. The two rows before hold zeros and the reference."""
    for member in range(-1, len(starts)):
        reference_index = target_index - pitch * (1 if member >= 0 else 2)
        for y in range(patch_size):
            for x in range(0, patch_size, RUN_LENGTH):
                position = y * patch_size + x
                gather_runs(
                    image,
                    starts,
                    max(member, 0),
                    y * width + x,
                    scratch,
                    target_index + member * pitch + position,
                    reference_index + position,
                )


@compile_inline
def _invert_matrix(scratch: Floats, k: int, q: int, p: int) -> None:
    """Write Q⁻¹'s lower triangle at `p`. Cholesky's steps turn an identity stacked under Q into L⁻ᵀ."""
    pitch = k + 1
    for j in range(0, k, BLOCK_SIZE):
        for i in range(k, k + j + BLOCK_SIZE):
            for column in range(j, j + BLOCK_SIZE):
                _store_entry(scratch, q + i * pitch + column, splat(i - k == column))
        for i in range(j, k + j, BLOCK_SIZE):
            t = max(i - k, 0)  # L⁻ᵀ is zero left of its diagonal
            row, pivots = (q + i * pitch + t, pitch, 1), (q + j * pitch + t, pitch, 1)
            subtract_products(scratch, q + i * pitch + j, pitch, row, pivots, j - t)
        r0 = q + j * pitch + j
        r1, r2, r3 = r0 + pitch, r0 + 2 * pitch, r0 + 3 * pitch
        d0 = 1.0 / sqrt(_load_entry(scratch, r0))
        l10, l20, l30 = (
            _load_entry(scratch, r1) * d0,
            _load_entry(scratch, r2) * d0,
            _load_entry(scratch, r3) * d0,
        )
        d1 = 1.0 / sqrt(_load_entry(scratch, r1 + 1) - l10 * l10)
        l21, l31 = (
            (_load_entry(scratch, r2 + 1) - l20 * l10) * d1,
            (_load_entry(scratch, r3 + 1) - l30 * l10) * d1,
        )
        d2 = 1.0 / sqrt(_load_entry(scratch, r2 + 2) - l20 * l20 - l21 * l21)
        l32 = (_load_entry(scratch, r3 + 2) - l30 * l20 - l31 * l21) * d2
        d3 = 1.0 / sqrt(_load_entry(scratch, r3 + 3) - l30 * l30 - l31 * l31 - l32 * l32)
        for i in range(k):
            position = r0 + (BLOCK_SIZE + i) * pitch
            a = _load_entry(scratch, position) * d0
            b = (_load_entry(scratch, position + 1) - a * l10) * d1
            c = (_load_entry(scratch, position + 2) - a * l20 - b * l21) * d2
            _store_entry(
                scratch, position + 3, (_load_entry(scratch, position + 3) - a * l30 - b * l31 - c * l32) * d3
            )
            _store_entry(scratch, position + 2, c)
            _store_entry(scratch, position + 1, b)
            _store_entry(scratch, position, a)
    for i in range(0, k, BLOCK_SIZE):
        for j in range(0, i + BLOCK_SIZE, BLOCK_SIZE):
            one, other = (q + (k + i) * pitch + i, pitch, 1), (q + (k + j) * pitch + i, pitch, 1)
            store_products(scratch, p + i * pitch + j, pitch, one, other, k - i)


@compile_inline
def _apply_affine_constraint(scratch: Floats, k: int, p: int, sums: int) -> None:
    """Turn Q⁻¹'s lower triangle into the whole of P = Q⁻¹ − u uᵀ / Σu, where u holds Q⁻¹'s row sums."""
    pitch, total = k + 1, splat(0.0)
    for i in range(k):
        row = _load_entry(scratch, p + i * pitch + i)
        for j in range(i):
            value = _load_entry(scratch, p + i * pitch + j)
            row += value
            _store_entry(scratch, sums + j, _load_entry(scratch, sums + j) + value)
        _store_entry(scratch, sums + i, row)
    for i in range(k):
        total += _load_entry(scratch, sums + i)
    for i in range(k):
        fraction = _load_entry(scratch, sums + i) / total
        for j in range(i + 1):
            value = _load_entry(scratch, p + i * pitch + j) - fraction * _load_entry(scratch, sums + j)
            _store_entry(scratch, p + i * pitch + j, value)
            _store_entry(scratch, p + j * pitch + i, value)


@compile_kernel
def _filter_groups(
    planes: Floats,
    sums: Floats,
    starts: np.ndarray,
    codes: np.ndarray,
    is_valid: Floats,
    table: Floats,
    taper: Floats,
    width: int,
    scratch: Floats,
) -> None:
    """Accumulate the weighted noise estimates of some batches of groups.

    Parameters
    ----------
    planes : ndarray, (2, S, height × width + RUN_LENGTH)
        The noisy image and the guide, in opponent channels.
    sums : ndarray, of the same shape
        `sums[0]` accumulates the estimates, and `sums[1]` their weights at each patch's top left pixel.
    starts, codes : ndarray, (batch count, k, LANES)
        Each patch's top left pixel, and its offset in `table`. `codes` is empty for white noise.
    is_valid : ndarray, (batch count, 1, LANES)
        1 for a group, and 0 for a padding lane.
    table : ndarray
        The plan's flat ridge table.
    taper : ndarray, (patch size, patch size + RUN_LENGTH)
        The 2-D window, padded with zeros.
    width : int
        In pixels.
    scratch : ndarray
        Zeroed.
    """
    k, patch_size, is_white = starts.shape[1], len(taper), codes.size == 0
    patch_area, pitch = patch_size * patch_size, k + 1
    patch_pitch = (patch_area + RUN_LENGTH) | 1  # an odd pitch avoids cache set conflicts
    patches = 2 * patch_pitch
    estimates = patches + k * patch_pitch
    q = estimates + BLOCK_SIZE * patch_pitch
    p, d, temporary = q + 2 * k * pitch, q + 3 * k * pitch, q + 4 * k * pitch
    centre = len(table) // 2
    ridge = table[centre]
    for batch in range(len(starts)):
        members = starts[batch]
        if not is_white:
            for i in range(k):
                for j in range(i + 1):
                    one, other, target = (
                        codes[batch, i],
                        codes[batch, j],
                        scratch[(d + i * pitch + j) * LANES :],
                    )
                    for lane in range(LANES):
                        target[lane] = table[np.uint32(centre + one[lane] - other[lane])]
            for i in range(k):
                for j in range(i):
                    _store_entry(scratch, d + j * pitch + i, _load_entry(scratch, d + i * pitch + j))
        for channel in range(planes.shape[1]):
            _gather_patches(planes[1, channel], members, width, patch_size, scratch, patches, patch_pitch)
            for i in range(0, k, BLOCK_SIZE):
                for j in range(0, i + BLOCK_SIZE, BLOCK_SIZE):
                    rows, columns = (
                        (patches + i * patch_pitch, patch_pitch, 1),
                        (patches + j * patch_pitch, patch_pitch, 1),
                    )
                    store_products(scratch, q + i * pitch + j, pitch, rows, columns, patch_area)
            for i in range(k):
                row = q + i * pitch
                _store_entry(
                    scratch, row + i, _load_entry(scratch, row + i) * (1.0 + DIAGONAL_LOADING) + ridge
                )
                for j in range(0 if is_white else i):
                    _store_entry(
                        scratch,
                        row + j,
                        _load_entry(scratch, row + j) + _load_entry(scratch, d + i * pitch + j),
                    )
            _invert_matrix(scratch, k, q, p)
            _apply_affine_constraint(scratch, k, p, temporary)

            _gather_patches(planes[0, channel], members, width, patch_size, scratch, patches, patch_pitch)
            noise, weights = sums[0, channel], sums[1, channel]
            for j in range(0, k, BLOCK_SIZE):
                # Four rows of D P overwrite Q. For white noise they are a multiple of P's rows.
                for i in range(0, 0 if is_white else k, BLOCK_SIZE):
                    store_products(
                        scratch, q + i, pitch, (d + j * pitch, pitch, 1), (p + i * pitch, pitch, 1), k
                    )
                source, factor = (p + j * pitch, ridge) if is_white else (q, np.float32(1.0))
                for member in range(BLOCK_SIZE):
                    row, squares = source + member * pitch, splat(0.0)
                    for i in range(k):
                        squares += _load_entry(scratch, row + i) * _load_entry(scratch, row + i)
                    # An estimate's weight is the inverse of its residual noise variance.
                    noise_gain = 1.0 + factor * (
                        factor * squares - 2.0 * _load_entry(scratch, row + j + member)
                    )
                    weight = _load_entry(is_valid, batch) / noise_gain
                    _store_entry(scratch, temporary, weight)
                    for lane in range(LANES):
                        weights[np.uint32(members[j + member, lane])] += scratch[temporary * LANES + lane]
                    for i in range(k):
                        _store_entry(
                            scratch, q + member * pitch + i, _load_entry(scratch, row + i) * (weight * factor)
                        )
                for t in range(0, patch_area, BLOCK_SIZE):
                    store_products(
                        scratch, estimates + t, patch_pitch, (q, pitch, 1), (patches + t, 1, patch_pitch), k
                    )
                for member in range(BLOCK_SIZE):
                    for y in range(patch_size):
                        for x in range(0, patch_size, RUN_LENGTH):
                            position, taper_index = (
                                estimates + member * patch_pitch + y * patch_size + x,
                                y * taper.shape[1] + x,
                            )
                            scatter_runs(
                                noise,
                                members,
                                j + member,
                                y * width + x,
                                scratch,
                                position,
                                taper,
                                taper_index,
                            )


def _convolve_weights(weights: Floats, taper: Floats, width: int) -> Floats:
    """Convolve weights at patch corners with the taper. No corner is close enough to a row's end to wrap."""
    for step in (1, width):
        source, weights = weights, weights * taper[0]
        for tap in range(1, len(taper)):
            weights[:, tap * step :] += taper[tap] * source[:, : -tap * step]
    return weights


def estimate_noise_planes(planes: Floats, corners: Floats, tags: np.ndarray, plan: NLRidgePlan) -> Floats:
    """Return the estimate of the noise in `planes[0]`, as (S, height × width + RUN_LENGTH).

    Parameters
    ----------
    planes : ndarray, (2, S, height × width + RUN_LENGTH)
        The noisy image and the guide, in opponent channels.
    corners, tags : ndarray
        From `match_patches`.
    plan : NLRidgePlan
    """
    k, patch_size, width = plan.group_size, plan.patch_size, plan.width
    rows, columns = corners.astype(np.int32).reshape(2, -1, 1, LANES)
    is_valid = ((rows <= plan.height - patch_size) & (columns <= width - patch_size)).astype(np.float32)
    offsets = plan.offsets.astype(np.int32)
    starts = (offsets[:, 0] * width + offsets[:, 1]).take(tags)
    starts += rows * width + columns
    np.clip(
        starts, 0, (plan.height - patch_size + 1) * width - patch_size, out=starts
    )  # padding lanes, NaN groups
    table, is_white = plan.ridge_table, plan.has_white_noise
    codes = (offsets[:, 0] * len(table) + offsets[:, 1]).take(tags[:0] if is_white else tags)

    taper_1d = plan.taper
    taper = np.zeros((patch_size, patch_size + RUN_LENGTH), np.float32)
    taper[:, :patch_size] = np.outer(taper_1d, taper_1d)
    sums = np.zeros_like(planes)

    def filter_band(band: slice) -> None:
        scratch = allocate_aligned_zeros(
            ((k + BLOCK_SIZE + 2) * (patch_size**2 + RUN_LENGTH + 1) + (4 * k + 1) * (k + 1)) * LANES
        )
        _filter_groups(
            planes, sums, starts[band], codes[band], is_valid[band], table.ravel(), taper, width, scratch
        )

    # Alternate bands write to disjoint rows, so the sums need no lock and have a fixed order.
    band_row_count = -(-(plan.search_size + patch_size + RUN_LENGTH) // plan.stride) + 1
    bands = split_range(len(starts), -(-band_row_count * -(-width // plan.stride) // LANES))
    for independent_bands in (bands[::2], bands[1::2]):
        parallel_map(filter_band, independent_bands)
    with np.errstate(all="ignore"):
        noise: Floats = sums[0] / _convolve_weights(sums[1], taper_1d, width)
    noise[~np.isfinite(noise)] = 0  # a group that contains a NaN removes no noise
    return noise
