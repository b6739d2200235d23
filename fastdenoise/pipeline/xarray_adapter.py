"""xarray input and output: axes from dimension names, and labels copied to the result."""

import re
import sys
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from fastdenoise.exceptions import SettingError

if TYPE_CHECKING:
    import xarray

    LabelledArray = xarray.DataArray | xarray.Variable[tuple[int, ...], np.dtype]

_DIMENSION_NAMES = {
    "Y": ("y", "row", "height", "lat", "latitude"),
    "X": ("x", "col", "column", "width", "lon", "longitude"),
    "Z": ("z", "depth", "slice", "plane"),
    "T": ("t", "time", "timepoint", "frame"),
    "C": ("c", "ch", "chan", "channel", "band"),
    "S": ("s", "rgb", "rgba", "color", "colour"),
}
_AXIS_BY_NAME = {
    spelling: axis
    for axis, names in _DIMENSION_NAMES.items()
    for name in names
    for spelling in (name, f"{name}s")
}
_DEFAULT_NAME = re.compile(r"dim_\d+")
_INDEPENDENT_AXIS = "P"


def is_labelled_array(image: object) -> TypeGuard["LabelledArray"]:
    """Return True if `image` is an xarray DataArray or Variable. xarray is not imported.

    Parameters
    ----------
    image : array-like
    """
    module = sys.modules.get("xarray")
    return module is not None and isinstance(image, module.DataArray | module.Variable)


def unwrap_array(image: object) -> object:
    """Return the sliceable data of an xarray object, without loading it. Other objects pass through.

    Parameters
    ----------
    image : array-like
    """
    if not is_labelled_array(image):
        return image
    # Without chunks, `data` would load a file-backed array whole.
    return image.data if image.chunks is not None else getattr(image, "variable", image)


def copy_labels(image: "LabelledArray", result: np.ndarray) -> "LabelledArray":
    """Return `result`, a NumPy or Dask array, with the dims, coords, attrs and name of `image`.

    Parameters
    ----------
    image : xarray.DataArray or xarray.Variable
    result : array
        Of the shape of `image`.
    """
    labelled = image.copy(deep=False, data=result)
    labelled.encoding = {}  # the input's storage dtype would round the result when it is saved
    return labelled


def infer_axes_from_dims(image: object, default_axes: str | None = None) -> str | None:
    """Derive axis letters from the dimension names of an xarray object.

    Parameters
    ----------
    image : array-like
        An object whose `axes` attribute is a string, such as a series of `open_image`, gives that. For
        anything else but an xarray object with named dimensions, the result is `default_axes`.
    default_axes : str, optional
        One letter for each dimension. It is used unless a recognised name contradicts it.

    Returns
    -------
    str or None
        Where no names identify Y and X, they are the last unrecognised dimensions. Planes along any other
        unrecognised dimension are independent.

    Raises
    ------
    SettingError
        If the names identify no plane, or one axis twice.
    """
    if not is_labelled_array(image):
        own_axes = getattr(image, "axes", None)
        return own_axes if isinstance(own_axes, str) else default_axes
    names = [str(name).lower() for name in image.dims]
    if len(names) < 2 or all(map(_DEFAULT_NAME.fullmatch, names)):
        return default_axes
    axes = [_AXIS_BY_NAME.get(name, "") for name in names]
    if default_axes and all(axis in ("", own) for axis, own in zip(axes, default_axes.upper(), strict=True)):
        return default_axes
    if len(names) == 2 and not {"C", "S"} & set(axes):  # an XZ section or a kymograph is a plane too
        return "XY" if axes == ["X", "Y"] else "YX"
    unknown_indices = [index for index, axis in enumerate(axes) if not axis]
    for axis in "XY":
        if axis not in axes and unknown_indices:
            axes[unknown_indices.pop()] = axis
    for index in unknown_indices:
        axes[index] = _choose_unknown_axis(names[index], index, image.shape)
    if not {"Y", "X"} <= set(axes) or any(axes.count(axis) > 1 for axis in _DIMENSION_NAMES):
        raise SettingError(f"cannot infer the axes from dims {image.dims}: pass axes, as in axes='TCYX'")
    return "".join(axes)


def _choose_unknown_axis(name: str, index: int, shape: tuple[int, ...]) -> str:
    if len(name) == 1 and name.isascii() and name.isalpha():
        return name.upper()
    if _DEFAULT_NAME.fullmatch(name) and len(shape) == 3:  # as for a 3-D array without names
        return "S" if index == 2 and shape[2] in (3, 4) else "I"
    return _INDEPENDENT_AXIS
