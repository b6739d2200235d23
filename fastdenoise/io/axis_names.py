"""Assigning axis letters to a file's dimensions, and mapping them to the five that OME has."""

import math
from collections.abc import Iterable

import numpy as np

from fastdenoise.exceptions import DataError

_INDEPENDENT_LETTERS = "PRMABDEFGHJKLNOUVW"  # the pipeline takes no neighbours along these
_LETTERS_BY_NAME = {"time": "T", "channel": "C", "channels": "C", "frame": "T", "frames": "T"}


def assign_letters(names: Iterable[str]) -> str:
    """Return a distinct letter for each of `names`. An unknown or repeated axis gets one that never mixes."""
    letters = [_LETTERS_BY_NAME.get(name.lower(), name.upper()) for name in names]
    spare_letters = (letter for letter in _INDEPENDENT_LETTERS if letter not in letters)
    valid_letters = set("TZCYXS" + _INDEPENDENT_LETTERS)
    return "".join(
        letter if letter in valid_letters and letter not in letters[:index] else next(spare_letters)
        for index, letter in enumerate(letters)
    )


def infer_array_axes(shape: tuple[int, ...]) -> str:
    """Return the axes of an unlabelled array of `shape`. Several stack axes never mix: one may be C."""
    if len(shape) < 2:
        raise DataError(f"holds an array of shape {shape}, and an image has at least 2 dimensions")
    last_axis = {1: "C", 2: "C", 3: "S", 4: "S"}.get(shape[-1], "") if len(shape) > 2 else ""
    stack_shape = shape[: -2 - len(last_axis)]
    stack_axes = list(assign_letters([""] * len(stack_shape)))
    long_dimensions = [index for index, size in enumerate(stack_shape) if size > 1]
    if len(long_dimensions) == 1:
        stack_axes[long_dimensions[0]] = "I"
    return "".join(stack_axes) + "YX" + last_axis


def name_ome_axes(stack_axes: str) -> str:
    """Return `stack_axes` with the unnamed axes I and Q as T or Z, where those are free."""
    free_letters = (letter for letter in "TZ" if letter not in stack_axes)
    return "".join(next(free_letters, letter) if letter in "IQ" else letter for letter in stack_axes)


def index_ome_planes(stack_axes: str, stack_shape: tuple[int, ...], order: str) -> np.ndarray:
    """Arrange the planes of a series as OME images: each index along an axis that OME lacks is an image.

    Parameters
    ----------
    stack_axes : str
        The axes that index planes.
    stack_shape : tuple of int
        Their sizes.
    order : str
        A permutation of "TZC".

    Returns
    -------
    ndarray
        The flat index of each plane, with the image as the first dimension and then those of `order`.
    """
    axes = name_ome_axes(stack_axes)
    inner = [axes.index(axis) for axis in order if axis in axes]
    outer = [dimension for dimension in range(len(axes)) if dimension not in inner]
    sizes = (stack_shape[axes.index(axis)] if axis in axes else 1 for axis in order)
    indices = np.arange(math.prod(stack_shape)).reshape(stack_shape)
    return indices.transpose(outer + inner).reshape(-1, *sizes)
