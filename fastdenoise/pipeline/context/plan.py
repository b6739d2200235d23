"""Which neighbours the planes of a stack get."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fastdenoise.arrays import Floats
from fastdenoise.methods.blocks import Halo
from fastdenoise.network.multiplane import NEAR_HALO
from fastdenoise.pipeline.axes import PlaneStack

GROUP_LENGTH = 16  # planes in each of the aligned groups that the long means are built from
_MAX_WINDOW_VALUE_COUNT = 1 << 28  # 1 GiB of float32; larger planes get fewer neighbours
_LONG_MEAN_PLANE_COUNT = 24  # what the long means add to the window, in planes

# Writes the stabilised planes of the chunk with the given index, with NaN where they are invalid.
type ChunkLoader = Callable[[int, Floats], None]


@dataclass(frozen=True)
class ContextPlan:
    """Which neighbours each plane of a stack gets.

    Attributes
    ----------
    axis : str
        The letter of the primary axis.
    near_halo : int
        Planes on each side for the near means, at least 1.
    group_halo : int
        The long means reach this many groups from a knot; they are absent if it is under 2.
    uses_secondary : bool
    """

    axis: str
    near_halo: int
    group_halo: int
    uses_secondary: bool

    @property
    def halo(self) -> int:
        """The number of planes on each side, along the primary axis, that a result depends on."""
        return (self.group_halo + 1) * GROUP_LENGTH - 1 if self.group_halo else self.near_halo


def plan_context(stack: PlaneStack, halo: Halo, neighbours: int | str) -> ContextPlan | None:
    """Return the context of `stack`, or None if each plane is to be denoised alone.

    Parameters
    ----------
    stack : PlaneStack
    halo : Halo
        The most that the denoiser can use.
    neighbours : int or "auto"
        The user's limit on the planes on each side.
    """
    plane_budget = _MAX_WINDOW_VALUE_COUNT // math.prod(stack.plane_shape)
    max_halo = min(halo.primary, neighbours) if isinstance(neighbours, int) else halo.primary
    near_halo = min(max_halo, NEAR_HALO, (plane_budget - 1) // 2)
    if stack.primary_axis is None or near_halo < 1:
        return None
    group_halo = (max_halo + 1) // GROUP_LENGTH - 1
    has_long_means = (
        stack.primary_axis != "Z"  # planes so far apart in depth show other objects
        and group_halo >= 2
        and stack.series_length > 2 * GROUP_LENGTH
        and plane_budget > 2 * NEAR_HALO + _LONG_MEAN_PLANE_COUNT
    )
    uses_secondary = halo.secondary > 0 and stack.secondary_dimension is not None
    return ContextPlan(stack.primary_axis, near_halo, group_halo * has_long_means, uses_secondary)
