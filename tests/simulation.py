"""Seeded synthetic scenes and detectors. A scene is a nonnegative (H, W) array of relative brightness."""

import math

import numpy as np
from scipy import ndimage, special


def draw_spots(side, rng, density=0.03, psf_sigma=1.0):
    """Return dense diffraction-limited spots, integrated over each pixel."""
    spot_count = round(density * side**2)
    edges = np.arange(side + 1)
    rows, columns = (
        np.diff(special.ndtr((edges - centres[:, None]) / psf_sigma))
        for centres in rng.uniform(0, side, (2, spot_count))
    )
    return 0.02 + (rows * rng.lognormal(0, 0.3, (spot_count, 1))).T @ columns


def draw_speckle(side, rng, cutoff=0.2):
    """Return fully developed speckle. `cutoff` is the pupil's radius in cycles per pixel."""
    pupil = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)) < cutoff
    return np.abs(np.fft.ifft2(pupil * np.exp(2j * np.pi * rng.random((side, side))))) ** 2


def draw_filaments(side, rng, width=0.6):
    """Return a mesh of straight filaments whose profile has a standard deviation of `width` pixels."""
    y, x = np.mgrid[:side, :side].astype(np.float32)
    image = np.full((side, side), 0.1)
    for row, column, angle in rng.uniform(0, [side, side, np.pi], (side // 3, 3)):
        distances = (y - row) * np.cos(angle) + (x - column) * np.sin(angle)
        image += np.exp(-np.minimum(distances**2 / (2 * width**2), 30))
    return image


def draw_lattice(side, rng):
    """Return a hexagonal lattice with a period of 4 to 7 pixels and a random orientation."""
    y, x = np.mgrid[:side, :side] * 2 * np.pi / rng.uniform(4, 7)
    angles = rng.uniform(0, np.pi) + np.arange(3) * 2 * np.pi / 3
    return 2 + sum(np.cos(y * np.cos(angle) + x * np.sin(angle)) for angle in angles)


def draw_texture(side, rng, exponent=1.2):
    """Return a texture whose amplitude spectrum falls as a power of frequency, up to the Nyquist limit."""
    radii = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    field = np.fft.ifft2(np.fft.fft2(rng.standard_normal((side, side))) / (radii + 0.05) ** exponent).real
    return np.exp(0.35 * field / field.std())


def draw_shapes(side, rng):
    """Return a drawing: rectangles and one-pixel lines of constant brightness, with sharp edges."""
    image = np.full((side, side), 0.5)
    for index in range(side // 4):
        top, left = rng.integers(0, side, 2)
        height, width = rng.permutation([rng.integers(6, 40), 1 if index % 3 == 0 else rng.integers(6, 40)])
        image[top : top + height, left : left + width] = rng.uniform(0.1, 2)
    return image


def draw_cells(side, rng):
    """Return soft discs that are four times as bright as their background."""
    centres = rng.random((side, side)) < 1 / 600
    return 1 + 3 * ndimage.gaussian_filter((ndimage.distance_transform_edt(~centres) < 5).astype(float), 1)


SCENES = {
    "spots": draw_spots,
    "speckle": draw_speckle,
    "filaments": draw_filaments,
    "lattice": draw_lattice,
    "texture": draw_texture,
    "drawing": draw_shapes,
    "cells": draw_cells,
}


def record_ccd(photons, rng):
    return 100 + 2 * photons, 100 + 2 * rng.poisson(photons) + rng.normal(0, 6, photons.shape)


def record_scmos(photons, rng):
    read_noise = 2.5 * rng.lognormal(0, 0.25, photons.shape[-2:])  # each pixel has its own amplifier
    return 100 + 2.2 * photons, 100 + 2.2 * rng.poisson(photons) + rng.normal(0, read_noise, photons.shape)


def record_emccd(photons, rng):
    return 500 + 60 * photons, 500 + rng.gamma(rng.poisson(photons), 60) + rng.normal(0, 8, photons.shape)


def record_pmt(photons, rng):
    return 400 * photons, rng.gamma(2 * rng.poisson(photons), 200) + rng.normal(0, 6, photons.shape)


def record_counts(photons, rng):
    return photons, rng.poisson(photons)


def record_clipped(photons, rng):
    """The offset is zero, so the read noise is clipped in darkness. The brightest 1% saturates."""
    limit = np.ceil(4 * np.quantile(photons, 0.99) + 30)
    values = 4 * rng.poisson(photons) + rng.normal(0, 4, photons.shape)
    return np.minimum(4 * photons, limit), values.clip(0, limit)


# Each maps expected photon counts to (truth, recorded values), both in the detector's units.
DETECTORS = {
    "ccd": record_ccd,
    "scmos": record_scmos,
    "emccd": record_emccd,
    "pmt": record_pmt,
    "counter": record_counts,
    "clipped": record_clipped,
}


def compute_error_ratio(result, noisy, truth):
    """Return the RMSE of `result` over that of `noisy`."""
    return float(np.linalg.norm(np.subtract(result, truth)) / np.linalg.norm(np.subtract(noisy, truth)))


def simulate_recording(scene, detector, mean_photons, shape, seed=0, drift=0):
    """Return the truth and an integer-valued recording of `shape`, which is (H, H) or (T, H, H).

    The scene of a stack moves by `drift` pixels a frame along both axes.
    """
    rng = np.random.default_rng(seed)
    side, frame_count = shape[-1], shape[0] if len(shape) == 3 else 1
    image = SCENES[scene](side + math.ceil(drift * (frame_count - 1)), rng)
    shifted = (ndimage.shift(image, -drift * index, mode="mirror") for index in range(frame_count))
    frames = np.reshape([frame[:side, :side] for frame in shifted], shape).clip(0)
    truth, values = DETECTORS[detector](frames * mean_photons / frames.mean(), rng)
    return truth, np.rint(values).astype(np.float32)
