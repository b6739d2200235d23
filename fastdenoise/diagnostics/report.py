"""The report: a figure that compares a result with its input, as both are on disk."""

import io
import itertools
import threading

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from fastdenoise.batch.job import Job
from fastdenoise.batch.report_file import (
    REPORT_ROW_HEIGHT,
    REPORT_TITLE_HEIGHT,
    REPORT_WIDTH,
    check_report_replaceable,
)
from fastdenoise.diagnostics.report_samples import ChannelSample, iterate_channel_samples
from fastdenoise.diagnostics.residual import BLOCK_SIDE, Residual
from fastdenoise.exceptions import DataError
from fastdenoise.io.atomic import translate_write_errors, write_atomically
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.io.registry import get_writer

_MAX_ROW_COUNT = 6
_DPI = 100
_MATPLOTLIB_LOCK = threading.Lock()  # Matplotlib is not thread-safe


def write_report(job: Job, options: ReadOptions) -> str:
    """Write the PNG `job.report_path`.

    Parameters
    ----------
    job : Job
        A finished job.
    options : ReadOptions
        Those that it ran with.

    Returns
    -------
    str
        The worst verdict of any row.
    """
    output_path = job.output_paths[0]
    if (record := get_writer(output_path).read_record(output_path)) is None:
        raise DataError(f"{output_path} has no run record, which the report needs")
    rows = list(itertools.islice(iterate_channel_samples(job, options, record), _MAX_ROW_COUNT + 1))
    residuals = [Residual(row.noisy, row.result, row.noise, row.position) for row in rows[:_MAX_ROW_COUNT]]
    name = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in job.input_path.name)
    settings = record.model_records[0]
    title = f"{name}: {settings['method']}, effort {settings['effort']}, strength {settings['strength']:g}"
    if len(rows) > _MAX_ROW_COUNT:
        title += f" (the first {_MAX_ROW_COUNT} channels and images)"
    png = io.BytesIO()
    # The user's settings must not change the size, by which a report is recognised.
    with _MATPLOTLIB_LOCK, matplotlib.rc_context({"savefig.bbox": "standard"}):
        height = REPORT_TITLE_HEIGHT + REPORT_ROW_HEIGHT * len(residuals)
        figure = Figure(figsize=(REPORT_WIDTH / _DPI, height / _DPI), dpi=_DPI, layout="constrained")
        figure.suptitle(title, parse_math=False, fontsize=15)
        panels = figure.subfigures(len(residuals), squeeze=False)[:, 0]
        for panel, row, residual in zip(panels, rows, residuals, strict=False):
            _draw_row(panel, row, residual)
        figure.savefig(png, format="png", dpi=_DPI)
    check_report_replaceable(job.report_path)
    with translate_write_errors(job.report_path):
        write_atomically(job.report_path, png.getvalue())
    # A row that was denoised speaks for the result before one that was left unchanged.
    denoised_first = sorted(zip(rows, residuals, strict=False), key=lambda pair: pair[0].noise.is_silent)
    return min((residual.evaluate_verdict() for _, residual in denoised_first), key=lambda each: each[0])[1]


def _draw_row(panel: SubFigure, row: ChannelSample, residual: Residual) -> None:
    is_acceptable, verdict = residual.evaluate_verdict()
    heading = ": ".join(filter(None, [row.title, verdict]))
    panel.suptitle(
        heading[0].upper() + heading[1:], color="darkgreen" if is_acceptable else "firebrick", fontsize=14
    )
    input_axes, result_axes, residual_axes, block_axes, curve_axes = panel.subplots(1, 5)
    valid_mask = residual.valid_mask[0]
    low, high = np.percentile(residual.levels[0][valid_mask], [0.1, 99.9]) if valid_mask.any() else (0, 1)
    padding = float(residual.sigmas.mean()) or 0.5 * (high == low)
    low, high = low - padding, high + padding
    _draw_plane(input_axes, row.noisy[0], low, high, f"Input, displayed from {low:.5g} to {high:.5g}")
    _draw_plane(result_axes, row.result[0], low, high, "Result, the same range")
    _draw_plane(
        residual_axes, residual.values[0], (low - high) / 2, (high - low) / 2, "Residual, the same contrast"
    )
    if not residual.has_enough_pixels:
        block_axes.remove()
        curve_axes.remove()
        return
    _draw_plane(
        block_axes,
        residual.block_means[0],
        -4,
        4,
        f"Residual over the noise, {BLOCK_SIDE} × {BLOCK_SIDE} means",
    )
    residual_axes.set_xlabel(
        f"{residual.sigma_ratio:.2f} of the noise; the mean moved by {residual.mean_shift:+.3f} σ"
    )
    block_axes.set_xlabel(
        f"spread {residual.block_sigma_ratio:.2f}; pure noise gives 1 or less, and no shapes"
    )
    levels, sigmas = residual.compute_noise_curve()
    model_levels = np.linspace(residual.levels[residual.valid_mask].min(), levels.max(), 200)
    curve_axes.plot(model_levels, residual.noise.sigma(model_levels), label="noise model")
    curve_axes.plot(levels, sigmas, "o", label="residual")
    curve_axes.set(title="Noise curve", xlabel="level", ylabel="standard deviation")
    curve_axes.set_ylim(0, 1.15 * curve_axes.get_ylim()[1])
    curve_axes.legend(loc="lower right")


def _draw_plane(axes: Axes, plane: np.ndarray, low: float, high: float, title: str) -> None:
    normalised = np.nan_to_num((plane.astype(np.float64) - low) / (high - low)).clip(0, 1)
    axes.imshow(
        normalised if normalised.shape[2] == 3 else normalised[..., 0],
        "gray",
        vmin=0,
        vmax=1,
        interpolation="nearest",
    )
    axes.set(title=title, xticks=[], yticks=[])
