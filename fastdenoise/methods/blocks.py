"""The unit of work that the pipeline passes to a denoiser."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Floats


class Halo(NamedTuple):
    """How far beyond a block, on each side, lie the values that its result depends on.

    Attributes
    ----------
    pixels : int
        Along Y and X.
    primary, secondary : int
        In planes, along the two neighbour axes.
    """

    pixels: int
    primary: int = 0
    secondary: int = 0


class PlaneContext(NamedTuple):
    """The neighbours of N planes, as weighted means over a shared pool of planes.

    `fastdenoise.network.multiplane` defines the K = `CONTEXT_COUNT` means.

    Attributes
    ----------
    pool : ndarray, (M, H, W, S)
        Whole stabilised planes and means of such, with NaN where there is no measurement.
    indices, weights : ndarray, (N, K, J)
        Each mean's members in `pool`, and the number of recorded planes that each stands for. An unused
        entry has weight 0.
    shifts : ndarray, (N, K, J, 2)
        The (dy, dx) from a pixel to its match in each member.
    centre_indices : ndarray, (N,)
        The N planes themselves in `pool`.
    axis : str
        The letter of the primary axis.
    """

    pool: Floats
    indices: NDArray[np.intp]
    weights: Floats
    shifts: NDArray[np.intp]
    centre_indices: NDArray[np.intp]
    axis: str

    @property
    def plane_counts(self) -> Floats:
        """The (N, K) number of recorded planes in each mean."""
        return np.asarray(self.weights.sum(axis=2))

    def select_planes(self, index: slice | NDArray[np.intp]) -> "PlaneContext":
        """Return the context of some of the N planes. The pool is shared.

        Parameters
        ----------
        index : slice or ndarray of int
            Into the N planes.
        """
        return self._replace(
            indices=self.indices[index],
            weights=self.weights[index],
            shifts=self.shifts[index],
            centre_indices=self.centre_indices[index],
        )


class Block(NamedTuple):
    """The same window of N planes.

    Attributes
    ----------
    planes : ndarray, (N, h, w, S)
        Stabilised, finite and contiguous, of any size.
    origin : (int, int)
        The window's first row and column in the whole plane. The scheduler's are multiples of 16.
    context : PlaneContext, optional
        Absent if each plane is to be denoised alone.
    """

    planes: Floats
    origin: tuple[int, int] = (0, 0)
    context: PlaneContext | None = None
