"""Splits planes into tiles that fit in cache and memory: small planes in batches, large ones in parts."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from fastdenoise.runtime.threads import get_thread_count, parallel_map, split_range

MAX_TILE_SIDE = 704  # pixels, without the halo
_BATCH_PIXEL_COUNT = 1 << 16  # fits in cache, and repays a call's overhead
_ALIGNMENT = 16  # pixels; keeps a tile's phase among the Winograd cells of a network's coarsest grid


class Tile(NamedTuple):
    """Indices into (N, H, W) planes."""

    padded: tuple[slice, slice, slice]  # the tile with its halo
    interior: tuple[slice, slice, slice]
    interior_in_padded: tuple[slice, slice, slice]

    @property
    def origin(self) -> tuple[int, int]:
        """The first row and column of `padded`."""
        return self.padded[1].start, self.padded[2].start


def _align_up(value: int) -> int:
    return -(-value // _ALIGNMENT) * _ALIGNMENT


def _split_axis(length: int, step: int, halo: int) -> list[tuple[slice, slice, slice]]:
    """Return the three slices of a `Tile` for each part of one axis."""
    parts = []
    for start in range(0, length, step):
        first, stop = max(start - halo, 0), min(start + step, length)
        parts.append((slice(first, stop + halo), slice(start, stop), slice(start - first, stop - first)))
    return parts


def split_into_batches(shape: tuple[int, ...], pixel_count: int = _BATCH_PIXEL_COUNT) -> list[slice]:
    """Return slices of whole (N, H, W, ...) planes: one plane each, or as many as fit in `pixel_count`.

    Parameters
    ----------
    shape : (N, H, W, ...)
    pixel_count : int
        In one batch.
    """
    return split_range(shape[0], max(1, pixel_count // (shape[1] * shape[2])))


def split_into_tiles(shape: tuple[int, ...], halo: int, batch_pixel_count: int) -> list[Tile]:
    """Return tiles whose interiors partition (N, H, W, ...) planes.

    Parameters
    ----------
    shape : tuple of int
    halo : int
        In pixels, on each side along Y and X.
    batch_pixel_count : int
        Smaller planes are batched up to this size.
    """
    height, width = shape[1:3]
    axis_parts = [[(batch, batch, slice(None)) for batch in split_into_batches(shape, batch_pixel_count)]]
    max_side = max(
        MAX_TILE_SIDE, MAX_TILE_SIDE**2 // max(min(height, width), 16)
    )  # long, if the plane is thin
    for length in (height, width):
        part_count = -(-length // max_side)
        axis_parts.append(_split_axis(length, _align_up(-(-length // part_count)), _align_up(halo)))
    return [Tile(*zip(*parts, strict=True)) for parts in itertools.product(*axis_parts)]


def process_tiles(process_tile: Callable[[Tile], None], tiles: list[Tile]) -> None:
    """Call `process_tile` for each tile, on the allowed threads.

    Parameters
    ----------
    process_tile : callable
        It must be thread-safe.
    tiles : list of Tile
    """
    if len(tiles) % get_thread_count() == 1:  # run the remainder first, with row-level parallelism
        process_tile(tiles[-1])
        tiles = tiles[:-1]
    parallel_map(process_tile, tiles)
