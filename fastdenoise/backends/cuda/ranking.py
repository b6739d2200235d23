"""The keys of `fastdenoise.backends.cpu.ranking`, one per thread."""

import numpy as np

from fastdenoise.backends.cuda.runtime import (
    compile_device_function,
)


@compile_device_function
def make_key(distance: np.float32, mask: int, tag: int) -> np.uint32:
    """Return the bits of a distance, with a tag in the lowest ones.

    Parameters
    ----------
    distance : float32
    mask : int
        From `compute_tag_mask`.
    tag : int
    """
    # With the sign bit cleared, every NaN sorts after the numbers and before NO_KEY.
    bits = np.float32(distance).view(np.uint32) & np.uint32(0x7FFFFFFF)
    return np.uint32(bits & ~np.uint32(mask) | np.uint32(tag))
