"""Noise that varies with position, as in a mosaic or after flat-field correction."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles


class BlockPosition(NamedTuple):
    """The location of a block: its plane's (height, width), and its first row and column in that plane."""

    plane_shape: tuple[int, int]
    top: int = 0
    left: int = 0

    def shift(self, rows: int, columns: int) -> "BlockPosition":
        """Return the position of a block that starts `rows` lower and `columns` farther right."""
        return BlockPosition(self.plane_shape, self.top + rows, self.left + columns)


def compute_knot_weights(knots: tuple[float, ...], coordinates: Doubles) -> Doubles:
    """Return the (len(coordinates), len(knots)) matrix of linear interpolation, constant beyond the ends."""
    return np.stack([np.interp(coordinates, knots, basis) for basis in np.eye(len(knots))], axis=1)


@dataclasses.dataclass(frozen=True)
class SigmaMap:
    """A factor on the noise's standard deviation, bilinear between the knots of a rectilinear grid.

    Two knots one pixel apart make a step, such as the seam of a mosaic.

    Parameters
    ----------
    plane_shape : (height, width)
        The map applies only to planes of this shape.
    rows, columns : tuple of float
        The knots' coordinates in pixels, strictly increasing.
    factors : tuple of tuple of float, shape (len(rows), len(columns))
        The positive factor at each knot.
    """

    plane_shape: tuple[int, int]
    rows: tuple[float, ...]
    columns: tuple[float, ...]
    factors: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        factors = np.array(self.factors, dtype=np.float64)
        if factors.shape != (len(self.rows), len(self.columns)) or not factors.size:
            raise ValueError(f"factors must have shape (len(rows), len(columns)), not {factors.shape}")
        if not (np.isfinite(factors) & (factors > 0)).all():
            raise ValueError("factors must be positive and finite")
        height, width = self.plane_shape
        object.__setattr__(self, "plane_shape", (int(height), int(width)))
        object.__setattr__(self, "factors", tuple(map(tuple, factors.tolist())))
        for name, knots in (("rows", self.rows), ("columns", self.columns)):
            if not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
                raise ValueError(f"{name} must be finite and strictly increasing")
            object.__setattr__(self, name, tuple(map(float, knots)))

    def evaluate_block(self, position: BlockPosition, height: int, width: int) -> Doubles:
        """Return the (height, width) factors of the block at `position`."""
        down = compute_knot_weights(self.rows, position.top + np.arange(height, dtype=np.float64))
        across = compute_knot_weights(self.columns, position.left + np.arange(width, dtype=np.float64))
        return np.asarray(down @ np.array(self.factors) @ across.T)

    def evaluate_points(self, centres: Doubles) -> Doubles:
        """Return the (P,) factors at (P, 2) coordinates, which are (row, column) in pixels."""
        down = compute_knot_weights(self.rows, centres[:, 0])
        across = compute_knot_weights(self.columns, centres[:, 1])
        return np.asarray(np.vecdot(down @ np.array(self.factors), across))

    def to_dict(self) -> dict[str, object]:
        """Return JSON values, which `from_dict` converts to an equal map."""
        return {
            "plane_shape": list(self.plane_shape),
            "rows": list(self.rows),
            "columns": list(self.columns),
            "factors": [list(row) for row in self.factors],
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, object]) -> "SigmaMap":
        """Return the map that `to_dict` described."""
        shape, rows, columns, factors = (
            np.asarray(fields[key], dtype=np.float64).tolist()
            for key in ("plane_shape", "rows", "columns", "factors")
        )
        return cls(shape, rows, columns, factors)
