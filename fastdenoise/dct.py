"""The discrete cosine transform as a matrix, for patches and for colour samples."""

import numpy as np

from fastdenoise.arrays import Doubles


def create_dct_basis(size: int) -> Doubles:
    """Return the orthonormal DCT-II matrix, with one frequency in each row. Row 0 is constant.

    Parameters
    ----------
    size : int
        The length of the transform. The result is (size, size).
    """
    basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))
