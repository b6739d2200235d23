"""Applies a network to planes of any size, with optional test-time augmentation."""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.interfaces import Network
from fastdenoise.runtime.threads import parallel_map

# (top padding, left padding, orientation). The padding shifts the image on the network's coarse grid.
AUGMENTATIONS = ((0, 0, 0), (1, 1, 7), (2, 3, 1), (3, 2, 6), (2, 2, 3), (3, 3, 4), (0, 1, 2), (1, 0, 5))
MAX_AUGMENTATION_COUNT = len(AUGMENTATIONS)


def orient_planes(planes: np.ndarray, orientation: int) -> np.ndarray:
    """Return a flipped or transposed view of `planes`.

    Parameters
    ----------
    planes : ndarray, (N, H, W, ...)
    orientation : int
        Bit 0 reverses the rows, bit 1 reverses the columns, and bit 2 then transposes.
    """
    flipped = planes[:, :: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
    return flipped.swapaxes(1, 2) if orientation & 4 else flipped


def apply_network(
    network: Network,
    planes: Floats,
    conditions: Floats | None = None,
    augmentation_count: int = 1,
    allow_transpose: bool = False,
) -> Floats:
    """Return the network's output, averaged over shifted and flipped copies of the input.

    Parameters
    ----------
    network : Network
    planes : ndarray, (N, H, W, input channels)
        Of any height and width; they are padded by reflection.
    conditions : ndarray, (condition count,) or (N, condition count), optional
    augmentation_count : int
        From 1 to `MAX_AUGMENTATION_COUNT`. The first augmentation is the identity.
    allow_transpose : bool
        Whether augmentations may swap rows and columns, which is wrong for anisotropic noise.

    Returns
    -------
    ndarray, (N, H, W, output channels)
    """
    height, width = planes.shape[1:3]
    multiple = network.architecture.size_multiple

    def apply_augmented(index: int) -> Floats:
        top, left, orientation = AUGMENTATIONS[index]
        flip_bits, transpose_bit = orientation & 3, orientation & 4 * allow_transpose
        padding = ((0, 0), (top, -(height + top) % multiple), (left, -(width + left) % multiple), (0, 0))
        padded = np.pad(planes, padding, "reflect") if np.any(padding) else planes
        output = network.forward(orient_planes(padded, flip_bits | transpose_bit), conditions)
        restored = orient_planes(orient_planes(output, transpose_bit), flip_bits)
        return restored[:, top : top + height, left : left + width]

    total, *others = parallel_map(apply_augmented, range(augmentation_count))
    for other in others:
        total += other
    return total / np.float32(augmentation_count) if others else total
