"""The dead leaves model [1]_: opaque shapes that occlude each other, with the statistics of photographs.

References
----------
.. [1] A. B. Lee, D. Mumford and J. Huang, "Occlusion Models for Natural Images: A Statistical Study of a
   Scale-Invariant Dead Leaves Model", International Journal of Computer Vision, 2001.
"""

import math

import numba
import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from training.textures import IMAGE_SIZE, sample_log_uniform

CANVAS_SIZE = 2 * IMAGE_SIZE  # supersampled, so that edges have subpixel positions


@numba.njit(fastmath=True)
def _interpolate_texture(texture: np.ndarray, y: float, x: float) -> float:
    """Return the bilinear interpolation of a periodic texture at (y, x), in pixels."""
    top, left = math.floor(y), math.floor(x)
    y_fraction, x_fraction = y - top, x - left
    rows, columns = (top % IMAGE_SIZE, (top + 1) % IMAGE_SIZE), (left % IMAGE_SIZE, (left + 1) % IMAGE_SIZE)
    upper = texture[rows[0], columns[0]] * (1 - x_fraction) + texture[rows[0], columns[1]] * x_fraction
    lower = texture[rows[1], columns[0]] * (1 - x_fraction) + texture[rows[1], columns[1]] * x_fraction
    return upper * (1 - y_fraction) + lower * y_fraction


@numba.njit(fastmath=True)
def _paint_leaf(
    canvas: np.ndarray,
    rng: Generator,
    textures: np.ndarray,
    warp_fields: np.ndarray,
    centre: np.ndarray,
    radius: float,
    angle: float,
    colour: np.ndarray,
    style: tuple[float, float, float],
) -> None:
    """Paint one warped, shaded and textured ellipse, polygon, bar or arc, with an optional shadow or rim.

    Parameters
    ----------
    canvas : ndarray, (CANVAS_SIZE, CANVAS_SIZE, 3)
    rng, textures, warp_fields
        As in `generate_dead_leaves`.
    centre, radius : ndarray of shape (2,), and float
        In canvas pixels.
    angle : float
        In radians.
    colour : ndarray, (3,)
    style : (float, float, float)
        The probabilities of a texture and of straight edges, and the texture's colour saturation.
    """
    texture_probability, straight_probability, saturation = style
    is_straight = rng.random() < straight_probability
    side_count = (4 if rng.random() < 0.7 else rng.integers(3, 7)) if is_straight or rng.random() < 0.2 else 0
    normals = [
        (math.cos(2 * math.pi * k / side_count), math.sin(2 * math.pi * k / side_count))
        for k in range(side_count)
    ]
    width = radius * (rng.uniform(0.4, 1) if rng.random() < 0.65 else math.exp(rng.uniform(-4, -1)))
    width, inner_radius = max(width, 0.7), 1 - math.exp(rng.uniform(-4, -1)) if rng.random() < 0.08 else -1.0
    curvature = 0.0 if is_straight else rng.normal(0, 0.3) / radius
    edge_roughness = 0.0 if is_straight or rng.random() < 0.4 else min(radius * rng.uniform(0, 0.15), 10)
    warp_field, warp_scale = (
        warp_fields[rng.integers(0, len(warp_fields))],
        min(1.0, rng.uniform(10, 60) / radius),
    )
    texture, zoom = textures[rng.integers(0, len(textures))], math.exp(rng.uniform(-1.3, 0.1))
    grain = math.exp(rng.uniform(-4.3, -1.8)) if rng.random() < texture_probability else 0.0
    grain_colour = grain * (1 + saturation * 4 * rng.standard_normal(3))
    warp, tilt = (0.0 if is_straight else rng.exponential(4)), rng.normal(0, 0.1) / max(radius, 30)
    shade, dome = rng.normal(0, 0.08, 2), rng.normal(0, 0.1)
    folds, fold_scale = (rng.exponential(0.1) if rng.random() < 0.5 else 0.0), math.exp(rng.uniform(-2, 0))
    rim = rng.normal(0, 0.25) if rng.random() < 0.2 else 0.0
    shadow = rng.uniform(0.1, 0.6) if rng.random() < 0.25 else 0.0
    opacity = rng.uniform(0.1, 0.7) if rng.random() < 0.12 else 1.0
    edge_sharpness = 1 / rng.uniform(2, 10) if rng.random() < 0.15 else 1.0
    origin, rim_width = rng.uniform(0, IMAGE_SIZE, 2), rng.uniform(1, 6)
    cos, sin, bounding_radius = math.cos(angle), math.sin(angle), 1.5 * radius + 6
    for y in range(
        max(0, int(centre[0] - bounding_radius)), min(CANVAS_SIZE, int(centre[0] + bounding_radius))
    ):
        for x in range(
            max(0, int(centre[1] - bounding_radius)), min(CANVAS_SIZE, int(centre[1] + bounding_radius))
        ):
            along = (x - centre[1]) * cos + (y - centre[0]) * sin
            across = (y - centre[0]) * cos - (x - centre[1]) * sin + curvature * along * along
            if abs(across) > 2 * width + 3 * edge_roughness + 8:
                continue
            edge_offset = (
                _interpolate_texture(warp_field, origin[0] + y * warp_scale, origin[1] + x * warp_scale)
                if edge_roughness
                else 0.0
            )
            u, v = along / radius, (across + edge_roughness * edge_offset) / width
            extent = 0.0 if side_count else math.sqrt(u * u + v * v)
            for normal in normals:
                extent = max(extent, u * normal[0] + v * normal[1])
            depth = min(1 - extent, extent - inner_radius) * width
            if depth < -0.5:
                if shadow and across > 0 and depth > -8:
                    for c in range(3):
                        canvas[y, x, c] *= 1 - shadow * min(v, 1) * (1 + depth / 8) ** 2
                continue
            coverage = opacity * min(1.0, (depth + 0.5) * edge_sharpness)
            light = 1 + 2 * (shade[0] * u + shade[1] * v + dome * extent * extent)
            light += 2 * rim * max(0.0, 1 - depth / rim_width)
            if folds:
                light += folds * _interpolate_texture(
                    warp_field, origin[1] + along * fold_scale / 3, origin[0] + across * fold_scale
                )
            pattern = 0.0
            if grain:
                texture_offset = warp * _interpolate_texture(
                    warp_fields[0], origin[1] + y * 0.2, origin[0] + x * 0.2
                )
                scale = zoom * (1 + tilt * along)
                pattern = _interpolate_texture(
                    texture, origin[0] + along * scale, origin[1] + across * scale + texture_offset
                )
            for c in range(3):
                canvas[y, x, c] += coverage * (
                    colour[c] * light + grain_colour[c] * pattern - canvas[y, x, c]
                )


def _sample_colours(rng: Generator, count: int, saturation: float) -> np.ndarray:
    """Return (count, 3) colours: up to six hues, each at many brightnesses."""
    hues = 1 + 3 * saturation * rng.standard_normal((rng.integers(1, 7), 2)) @ [[1, 0, -1], [-0.3, 0.5, -0.3]]
    shades = np.clip(rng.normal(rng.uniform(0.3, 0.6), rng.uniform(0.04, 0.25), (count, 1)), 0.02, 1)
    return shades * hues[rng.integers(len(hues), size=count)] + rng.normal(0, saturation / 6, (count, 3))


def _downsample_canvas(rng: Generator, canvas: np.ndarray) -> np.ndarray:
    """Halve the size, with a random low-pass filter that models a lens or a resampler."""
    if rng.random() < 0.55:
        taps = signal.firwin(12, rng.uniform(0.35, 0.6), window=("kaiser", rng.uniform(1, 5)))
    else:
        taps = signal.windows.gaussian(12, sample_log_uniform(rng, 0.6, 2))
    rows = ndimage.correlate1d(canvas, taps / taps.sum(), axis=0)[::2]
    return ndimage.correlate1d(rows, taps / taps.sum(), axis=1)[:, ::2]


def generate_dead_leaves(rng: Generator, textures: np.ndarray, warp_fields: np.ndarray) -> np.ndarray:
    """Return an (IMAGE_SIZE, IMAGE_SIZE, 3) image, with most values from 0 to 1.

    Parameters
    ----------
    rng : numpy.random.Generator
    textures : ndarray, (count, IMAGE_SIZE, IMAGE_SIZE)
    warp_fields : ndarray, (count, IMAGE_SIZE, IMAGE_SIZE)
        Smooth random fields that displace edges and textures.
    """
    saturation = sample_log_uniform(rng, 0.015, 0.2)
    style = (rng.uniform(0.3, 1), rng.choice([0.05, 0.3, 0.9]), saturation * rng.uniform(0.2, 1))
    heading, angle_spread = rng.choice([0, rng.uniform(0, np.pi)]), rng.choice([0.02, 0.3, 3, 3])
    canvas = np.full((CANVAS_SIZE, CANVAS_SIZE, 3), 0.5, np.float32)
    colours = iter(_sample_colours(rng, 8000, saturation))

    def paint_random_leaf(centre: np.ndarray, radius: float) -> None:
        angle = heading + angle_spread * rng.normal() + np.pi / 2 * (rng.random() < 0.3)
        _paint_leaf(canvas, rng, textures, warp_fields, centre, radius, angle, next(colours), style)

    for _ in range(3):
        paint_random_leaf(rng.uniform(0, CANVAS_SIZE, 2), CANVAS_SIZE)
    for layer in range(3):
        smallest = sample_log_uniform(rng, 3, 50)
        # Small shapes are clustered, so that some regions stay smooth.
        middle, spread = rng.uniform(0, CANVAS_SIZE, 2), sample_log_uniform(rng, 50, 400)
        count = min(2500, 1 + int(rng.uniform(0.03, 0.4) * (spread / smallest) ** 2))
        for radius in np.minimum(smallest * rng.random(count) ** -rng.uniform(0.4, 0.6), 250):
            paint_random_leaf(middle + rng.normal(0, spread, 2), radius)
        for _ in range(rng.poisson(1.5)):
            paint_random_leaf(rng.uniform(0, CANVAS_SIZE, 2), rng.uniform(60, 220))
        if layer < 2 and rng.random() < 0.25:  # defocus the background layers
            canvas[:] = ndimage.gaussian_filter(
                canvas, sample_log_uniform(rng, 1, 6), axes=(0, 1), truncate=3
            )
    scene = _downsample_canvas(rng, canvas)
    if rng.random() < 0.5:  # chroma has less bandwidth than luma in cameras and codecs
        grey = scene.mean(axis=2, keepdims=True)
        scene = grey + ndimage.gaussian_filter(scene - grey, rng.uniform(0.5, 1.5), axes=(0, 1))
    return scene
