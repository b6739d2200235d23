"""The demo: a synthetic recording with a known ground truth, denoised blind."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastdenoise.api import fit
from fastdenoise.exceptions import DataError
from fastdenoise.io import registry
from fastdenoise.io.atomic import check_writable, translate_write_errors
from fastdenoise.io.guard import check_replaceable
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.storage import ArrayStorage
from fastdenoise.noise import NoiseModel

CAMERA_NOISE = NoiseModel(gain=4.0, offset=100.0, read=3.0)
DEMO_FILE_NAMES = ("noisy.tif", "denoised.tif", "truth.tif")
_FRAME_COUNT, _SIDE = 32, 192
_SPIKE_DECAY_FRAMES = 4.0


@dataclass(frozen=True)
class SyntheticRecording:
    """A simulated calcium recording."""

    clean: np.ndarray  # (T, Y, X), in camera counts
    noisy: np.ndarray
    cell_masks: np.ndarray  # (cell, Y, X)
    spike_frames: np.ndarray  # the frame in which each cell fires


@dataclass(frozen=True)
class DemoResult:
    """The demo's stacks and figures. The two sigmas are at the mean level, and the PSNRs in dB."""

    recording: SyntheticRecording
    denoised: np.ndarray
    elapsed_seconds: float
    true_sigma: float
    measured_sigma: float
    noisy_psnr: float
    denoised_psnr: float
    mean_ratio: float  # the mean above the offset, as a fraction of the ground truth's
    peak_ratio: float  # the same for the cells, in the frames where they fire


def synthesise_recording(
    frame_count: int = _FRAME_COUNT, side: int = _SIDE, seed: int = 0
) -> SyntheticRecording:
    """Simulate neurons with thin fibres that each fire once, at a few photons a pixel.

    Parameters
    ----------
    frame_count : int
        The number of frames.
    side : int
        The width and height, in pixels.
    seed : int
        The seed of the scene and the noise.
    """
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side].astype(np.float32)
    grid_size = max(side // 48, 1)
    grid = np.argwhere(np.ones((grid_size, grid_size)))
    centres = (grid + rng.uniform(0.25, 0.75, grid.shape)) * side / grid_size
    spike_frames = rng.integers(frame_count, size=len(centres))
    photons = np.tile(2 + np.sin(x / 41 + 1) * np.cos(y / 33), (frame_count, 1, 1))
    cell_masks = []
    for (row, column), spike_frame in zip(centres, spike_frames, strict=True):
        radius, angle = np.hypot(y - row, x - column), np.arctan2(y - row, x - column)
        edge_radius = rng.uniform(6, 9) * (1 + 0.15 * np.cos(2 * angle + rng.uniform(0, 6)))
        body = (1 + np.tanh(edge_radius - radius)) / 2
        footprint = np.maximum(body * (1 - 0.6 * np.exp(-((2 * radius / edge_radius) ** 4))), 0)
        for direction in rng.uniform(0, 2 * np.pi, 3):
            axial, lateral = radius * np.cos(angle - direction), radius * np.sin(angle - direction)
            lateral -= axial / 6 * np.sin(axial / rng.uniform(8, 16))
            footprint += 0.6 * (1 - body) * (axial > 0) * np.exp(-(lateral**2) / 2 - radius / 45)
        delay = np.arange(frame_count) - spike_frame
        trace = rng.uniform(6, 12) * (1 + 1.5 * (delay >= 0) * np.exp(-np.abs(delay) / _SPIKE_DECAY_FRAMES))
        photons += trace[:, None, None] * footprint
        cell_masks.append(body > 0.5)
    gain, offset = CAMERA_NOISE.gain, CAMERA_NOISE.offset
    noisy = rng.normal(offset + gain * rng.poisson(photons), CAMERA_NOISE.read).round().astype(np.uint16)
    return SyntheticRecording(
        (offset + gain * photons).astype(np.float32), noisy, np.array(cell_masks), spike_frames
    )


def run_demo() -> DemoResult:
    """Denoise the synthetic recording with the default settings, and compare it with the ground truth."""
    recording = synthesise_recording()
    clean, mean_level, offset = recording.clean, float(recording.clean.mean()), CAMERA_NOISE.offset
    start_time = time.monotonic()
    model = fit(recording.noisy, axes="TYX")
    denoised = model.apply(recording.noisy, check=False)
    elapsed_seconds = time.monotonic() - start_time

    def compute_psnr(stack: np.ndarray) -> float:
        return float(10 * np.log10(np.ptp(clean) ** 2 / np.mean((stack - clean) ** 2)))

    def measure_peaks(stack: np.ndarray) -> float:
        return float(stack[recording.spike_frames][recording.cell_masks].mean() - offset)

    return DemoResult(
        recording,
        denoised,
        elapsed_seconds,
        true_sigma=float(CAMERA_NOISE.sigma(mean_level)),
        measured_sigma=float(model.noises[0].sigma(mean_level)),
        noisy_psnr=compute_psnr(recording.noisy),
        denoised_psnr=compute_psnr(denoised),
        mean_ratio=float((denoised.mean() - offset) / (mean_level - offset)),
        peak_ratio=measure_peaks(denoised) / measure_peaks(clean),
    )


def check_demo_directory(directory: Path, overwrite: bool) -> None:
    """Raise DataError unless the stacks can be saved in `directory`. `overwrite` replaces only a demo's."""
    check_writable(directory)
    for name in DEMO_FILE_NAMES:
        check_replaceable(directory / name, overwrite, _is_demo_file)


def save_demo(result: DemoResult, directory: Path, overwrite: bool) -> None:
    """Save the stacks of `result` in `directory`. `overwrite` is as for `check_demo_directory`."""
    stacks = (result.recording.noisy, result.denoised, result.recording.clean)
    for name, stack in zip(DEMO_FILE_NAMES, stacks, strict=True):
        path, series = directory / name, ImageSeries("", "TYX", stack.shape, ArrayStorage(stack, "TYX"))
        writer = registry.get_writer(path)(path, ImageDataset((), "array", (series,)), [stack.dtype], None)
        with contextlib.ExitStack() as cleanup, translate_write_errors(path):
            cleanup.callback(writer.discard)
            writer.start()
            for plane_index, plane in enumerate(stack):
                writer.write_plane(0, plane_index, plane)
            writer.finalise()
            cleanup.pop_all()  # a failed rename keeps the file
            writer.publish(lambda path: check_replaceable(path, overwrite, _is_demo_file))


def _is_demo_file(path: Path) -> bool:
    """Return True if `path` has the axes and shape of a stack that the demo saves."""
    with contextlib.suppress(DataError, OSError):
        stacks = [(series.axes, series.shape) for series in registry.open_dataset(path).series]
        return stacks == [("TYX", (_FRAME_COUNT, _SIDE, _SIDE))]
    return False
