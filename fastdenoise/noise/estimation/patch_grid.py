"""Extracts a bounded number of evenly spaced patches from runs of planes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles
from fastdenoise.noise.sigma_map import BlockPosition

Run = NDArray[np.generic]  # (N, H, W, S) consecutive planes of any real dtype

PATCH_SIDE = 16
_MIN_PATCH_SIDE = 6
_MAX_PATCH_COUNT = 1200
_MAX_SAMPLE_PATCH_COUNT = 2000  # patches times samples
_MAX_RUN_COUNT = 100


class PatchGrid(NamedTuple):
    """P patches of S samples, in the data's units."""

    first: Doubles  # (P, S, pixels)
    later: Doubles | None  # the same locations in a later plane: NaN where there is none, None for images
    centres: Doubles  # (P, 2): (row, column) in the plane
    shape: tuple[int, int]  # of a patch: a square, or one row of an unrolled plane
    overlap: float  # the number of patches that share a pixel


def extract_patches(runs: Sequence[Run], positions: Sequence[BlockPosition] = ()) -> PatchGrid | None:
    """Return patches from across `runs`, or None if the planes are too small for one.

    Parameters
    ----------
    runs : sequence of ndarray, shape (N, H, W, S)
    positions : sequence of BlockPosition, optional
        The location of each run. By default each starts at (0, 0).
    """
    origins = [(position.top, position.left) for position in positions] or [(0, 0)] * len(runs)
    located = [(run, origin) for run, origin in zip(runs, origins, strict=True) if run.size]
    if len(located) > _MAX_RUN_COUNT:
        indices = np.linspace(0, len(located) - 1, _MAX_RUN_COUNT).round().astype(int)
        located = [located[index] for index in indices]
    widest = max((min(run.shape[1:3]) for run, _ in located), default=0)
    if widest >= _MIN_PATCH_SIDE:
        side = PATCH_SIDE if widest >= 1.5 * PATCH_SIDE else min(widest, PATCH_SIDE // 2)
        shape = (side, side)
    else:
        located, shape = [(_unroll_planes(run), origin) for run, origin in located], (1, _MIN_PATCH_SIDE**2)
    located = [
        (run, origin) for run, origin in located if run.shape[1] >= shape[0] and run.shape[2] >= shape[1]
    ]
    return _gather_patches(located, shape) if located else None


def _unroll_planes(run: Run) -> Run:
    """Return each plane as one row, in boustrophedon order so that neighbours stay adjacent."""
    rows = np.array(run if run.shape[2] >= run.shape[1] else run.swapaxes(1, 2), order="C")
    rows[:, 1::2] = rows[:, 1::2, ::-1]
    return rows.reshape(len(run), 1, -1, run.shape[-1])


def _gather_patches(located: list[tuple[Run, tuple[int, int]]], shape: tuple[int, int]) -> PatchGrid:
    sample_count, size = located[0][0].shape[-1], math.prod(shape)
    area = sum(max(1, len(run) // 2) * run.shape[1] * run.shape[2] for run, _ in located)
    spacing = area / size / max(16, min(_MAX_PATCH_COUNT, _MAX_SAMPLE_PATCH_COUNT // sample_count))
    spacing = max(0.5, spacing if shape[0] == 1 else math.sqrt(spacing))
    firsts: list[Run] = []
    laters: list[Run] = []
    centres = []
    for run, origin in located:
        rows, columns = (_space_patches(*pair, spacing) for pair in zip(run.shape[1:3], shape, strict=True))
        windows = sliding_window_view(run, shape, axis=(1, 2))
        # The farther apart two planes are, the less a running average hides the noise in their difference.
        pair_count = max(1, len(run) // 2)
        firsts.append(windows[:pair_count, rows[:, None], columns].reshape(-1, sample_count, size))
        if len(run) > 1:
            laters.append(windows[-pair_count:, rows[:, None], columns].reshape(-1, sample_count, size))
        else:
            laters.append(np.broadcast_to(np.nan, firsts[-1].shape))
        corners = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)
        centres += [corners + origin + (np.array(shape) - 1) / 2] * pair_count
    first = _concatenate_patches(firsts)
    later = _concatenate_patches(laters) if any(len(run) > 1 for run, _ in located) else None
    return PatchGrid(first, later, np.concatenate(centres), shape, max(1.0, len(first) * size / area))


def _concatenate_patches(parts: list[Run]) -> Doubles:
    """Return float64 in C order, which `np.concatenate` alone does not give for colour patches."""
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]))
    np.concatenate(parts, out=joined)
    return joined


def _space_patches(length: int, side: int, spacing: float) -> NDArray[np.intp]:
    """Return the first pixel of each patch along an axis, about `spacing` patch sides apart."""
    count = max(1, round((length / side - 1) / spacing + min(1, 1 / spacing)))
    border = max(0.0, (length / count - side) / 2)
    return (border + np.arange(count) * (length - side - 2 * border) / max(1, count - 1)).astype(np.intp)
