"""The format-independent records through which metadata is converted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImageMetadata:
    """The calibration and channels of one series. A value that the file lacks is None or empty.

    Parameters
    ----------
    pixel_width, pixel_height, z_step : float, optional
        In µm.
    frame_interval : float, optional
        Seconds between time points.
    channel_names : tuple of str
        One for each channel.
    channel_colours : tuple of (int, int, int)
        Red, green and blue from 0 to 255, for each channel.
    timestamps : tuple of float
        Seconds since the first, for each time point or for each plane.
    plane_labels : tuple of str
        One for each plane.
    stage_positions : tuple of (float, float, float)
        X, Y and Z in µm, for each index along the axes other than T, Z, C and the plane's.
    """

    pixel_width: float | None = None
    pixel_height: float | None = None
    z_step: float | None = None
    frame_interval: float | None = None
    channel_names: tuple[str, ...] = ()
    channel_colours: tuple[tuple[int, int, int], ...] = ()
    timestamps: tuple[float, ...] = ()
    plane_labels: tuple[str, ...] = ()
    stage_positions: tuple[tuple[float, float, float], ...] = ()


@dataclass(frozen=True)
class PixelFormat:
    """How to interpret stored values. By default, every value is a measurement.

    Parameters
    ----------
    bit_depth : int, optional
        Significant bits of an unsigned sample.
    alpha_indices : tuple of int
        The samples that hold alpha. They are copied, not denoised.
    is_transparent_invalid : bool
        Whether a pixel with zero alpha holds no measurement.
    has_signed_chroma : bool
        Whether samples 1 and 2 are signed values in an unsigned dtype, as in L*a*b*.
    no_data_values, annotation_values : tuple of float
        Values that mark a missing pixel, or a pixel of an overlay.
    data_bar_height : int
        The number of bottom rows that hold an instrument's caption.
    """

    bit_depth: int | None = None
    alpha_indices: tuple[int, ...] = ()
    is_transparent_invalid: bool = False
    has_signed_chroma: bool = False
    no_data_values: tuple[float, ...] = ()
    annotation_values: tuple[float, ...] = ()
    data_bar_height: int = 0


def parse_hex_colour(text: str) -> tuple[int, int, int]:
    """Return the red, green and blue of `text`, which has the form RRGGBB."""
    red, green, blue = bytes.fromhex(text)
    return red, green, blue
