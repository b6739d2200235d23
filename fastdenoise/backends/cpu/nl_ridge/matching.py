"""The block matching of NL-Ridge: the most similar patches in the window around each reference patch.

The guide is split into stride × stride polyphase planes. The same pixel of `LANES` consecutive references is
then one contiguous vector at any offset, and no lane is idle at the end of a row.
"""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.ranking import KEY_BATCH_SIZE, clear_keys, compute_tag_mask, insert_keys
from fastdenoise.backends.cpu.scratch import allocate_aligned_zeros
from fastdenoise.backends.cpu.simd import LANES, absolute, load, make_key, maximum, splat, store
from fastdenoise.backends.nl_ridge_plan import NLRidgePlan
from fastdenoise.runtime.jit import compile_inline, compile_kernel, get_python_function
from fastdenoise.runtime.threads import Span, parallel_map, split_range

_OFFSETS_PER_PASS = 8  # vertically adjacent offsets that share each load
_BATCHES_PER_TASK = 16


@compile_inline
def _compute_distances(
    phases: Floats,
    row_offsets: np.ndarray,
    column_offsets: np.ndarray,
    start: int,
    v: int,
    u: int,
    patch_size: int,
    out: Floats,
) -> None:
    """Compute squared distances at window position (v, u) and the seven below it, with a sliding window."""
    radius = (len(column_offsets) - patch_size) // 2
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    own_rows, other_rows = row_offsets[radius:], row_offsets[v:]
    for x in range(patch_size):
        own, other = start + column_offsets[radius + x], start + column_offsets[u + x]
        c0, c1 = load(phases, other + other_rows[0]), load(phases, other + other_rows[1])
        c2, c3 = load(phases, other + other_rows[2]), load(phases, other + other_rows[3])
        c4, c5 = load(phases, other + other_rows[4]), load(phases, other + other_rows[5])
        c6 = load(phases, other + other_rows[6])
        for y in range(patch_size):
            pixel, c7 = load(phases, own + own_rows[y]), load(phases, other + other_rows[y + 7])
            d0, d1, d2, d3 = c0 - pixel, c1 - pixel, c2 - pixel, c3 - pixel
            d4, d5, d6, d7 = c4 - pixel, c5 - pixel, c6 - pixel, c7 - pixel
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            s4, s5, s6, s7 = s4 + d4 * d4, s5 + d5 * d5, s6 + d6 * d6, s7 + d7 * d7
            c0, c1, c2, c3, c4, c5, c6 = c1, c2, c3, c4, c5, c6, c7
    for index, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(out, index * LANES, total)


@compile_kernel
def _search_windows(
    phases: Floats,
    row_offsets: np.ndarray,
    column_offsets: np.ndarray,
    corners: Floats,
    limits: tuple[float, float],
    patch_size: int,
    best: Floats,
    span: Span,
) -> None:
    """Find the smallest keys for a range of batches of references.

    Parameters
    ----------
    phases : ndarray, flat
        The polyphase planes, padded at both ends.
    row_offsets, column_offsets : ndarray
        The offset in `phases` of each row and each column of the window.
    corners : ndarray, (2, batch count × LANES)
        The references' top left pixels.
    limits : (float, float)
        Half of the largest valid corner row and column.
    patch_size : int
    best : ndarray, (batch count, group size, LANES)
        Receives the sorted keys.
    span : (int, int)
        The range of batches.
    """
    search_size, group_size = len(column_offsets) - patch_size + 1, best.shape[1]
    radius, mask = search_size // 2, compute_tag_mask(search_size * search_size)
    half_height, half_width = limits
    keys = allocate_aligned_zeros(_OFFSETS_PER_PASS * LANES)
    clear_keys(best, span[0] * group_size * LANES, span[1] * group_size * LANES)
    for batch in range(span[0], span[1]):
        start = batch * LANES
        centred_y, centred_x = (
            load(corners, start) - half_height,
            load(corners, corners.shape[1] + start) - half_width,
        )
        for v in range(0, search_size, _OFFSETS_PER_PASS):
            for u in range(search_size):
                _compute_distances(phases, row_offsets, column_offsets, start, v, u, patch_size, keys)
                x_excess = absolute(centred_x + (u - radius)) - half_width
                for step in range(_OFFSETS_PER_PASS):
                    # A patch that crosses the border read wrapped pixels, so it gets a huge distance.
                    penalty = (
                        maximum(x_excess, absolute(centred_y + (v + step - radius)) - half_height) * 3e38
                    )
                    tag = (v + step - radius) * search_size + u - radius
                    tag += search_size * search_size * (tag < 0)
                    store(keys, step * LANES, make_key(maximum(penalty, load(keys, step * LANES)), mask, tag))
                clear_keys(keys, (search_size - v) * LANES, _OFFSETS_PER_PASS * LANES)
                for step in range(0, min(_OFFSETS_PER_PASS, search_size - v), KEY_BATCH_SIZE):
                    insert_keys(keys, step * LANES, LANES, best, start * group_size, group_size)


def match_patches(luminance: Floats, plan: NLRidgePlan) -> tuple[Floats, np.ndarray]:
    """Find each reference patch's group.

    Parameters
    ----------
    luminance : ndarray, (plan.height, plan.width)
        The guide's first opponent channel.
    plan : NLRidgePlan

    Returns
    -------
    corners : ndarray, (2, batch count × LANES)
        The references' top left pixels. Those whose patch is not inside the image only pad a row or the
        last batch, and their tags are undefined.
    tags : ndarray, (batch count, group size, LANES)
        Indices into `plan.offsets`.
    """
    patch_size, stride, radius = plan.patch_size, plan.stride, plan.search_size // 2
    phase_height, pitch = -(-plan.height // stride), -(-plan.width // stride)
    padding = (radius + patch_size + _OFFSETS_PER_PASS + stride) * (pitch + 1) + LANES
    phases = np.zeros(stride * stride * phase_height * pitch + 2 * padding, np.float32)
    planes = phases[padding:-padding].reshape(stride, stride, phase_height, pitch)
    for y, x in np.ndindex(stride, stride):
        part = luminance[y::stride, x::stride]
        planes[y, x, : part.shape[0], : part.shape[1]] = part
    dy, dx = (
        np.arange(-radius, radius + patch_size + _OFFSETS_PER_PASS),
        np.arange(-radius, radius + patch_size),
    )
    row_offsets = padding + dy % stride * planes[0].size + dy // stride * pitch
    column_offsets = dx % stride * planes[0, 0].size + dx // stride

    batch_count = -(-plan.grid_shape[0] * pitch // LANES)
    corners = np.stack(np.divmod(np.arange(batch_count * LANES), pitch)).astype(np.float32) * stride
    limits = ((plan.height - patch_size) / 2, (plan.width - patch_size) / 2)
    best = allocate_aligned_zeros(batch_count * plan.group_size * LANES).reshape(
        batch_count, plan.group_size, LANES
    )
    parallel_map(
        lambda span: _search_windows(
            phases, row_offsets, column_offsets, corners, limits, patch_size, best, (span.start, span.stop)
        ),
        split_range(batch_count, _BATCHES_PER_TASK),
    )
    tags = best.view(np.int32)
    tags &= get_python_function(compute_tag_mask)(plan.search_size**2)
    return corners, tags
