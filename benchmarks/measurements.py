"""What users measure from a stack, before and after denoising, on simulations with a known truth."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

import fastdenoise as fd
from benchmarks.timing import print_table

type Denoiser = Callable[[np.ndarray, str], np.ndarray]
type Measurements = Iterator[tuple[str, float]]

_CELL_PITCH, _CELL_RADIUS, _CELLS_PER_SIDE = 12, 5, 6


def _label_cells() -> np.ndarray:
    """Return a label image of discs on a square lattice, numbered from 1 by rows, with 0 between them."""
    cell_indices, offsets = np.divmod(np.indices((_CELLS_PER_SIDE * _CELL_PITCH,) * 2), _CELL_PITCH)
    is_inside = np.hypot(*(offsets - (_CELL_PITCH - 1) / 2)) < _CELL_RADIUS
    return (cell_indices[0] * _CELLS_PER_SIDE + cell_indices[1] + 1) * is_inside


def _record_traces(denoise: Denoiser, rates: np.ndarray, background: float, rng: Generator) -> np.ndarray:
    """Image cells that emit (T, cells) `rates` photons a pixel, and return their denoised mean traces."""
    labels = _label_cells()
    movie = denoise(rng.poisson(np.pad(rates, ((0, 0), (1, 0)))[:, labels] + background), "TYX")
    return np.array([ndimage.mean(frame, labels, range(1, labels.max() + 1)) for frame in movie]) - background


def measure_calcium_transients(denoise: Denoiser, rng: Generator) -> Measurements:
    for photon_count in (0.25, 2):
        spikes = rng.random((320, _CELLS_PER_SIDE**2)) < 0.015
        rates = photon_count * (0.7 + signal.lfilter([1], [1, -0.9], spikes, axis=0))
        traces = _record_traces(denoise, rates, 0.3 * photon_count, rng)
        rises = [(each[3:] - each[:-3])[spikes[3:]].mean() for each in (traces, rates)]
        error_correlations = np.corrcoef((traces - rates).T)
        prefix = f"Calcium transients of {photon_count} photons"
        yield f"{prefix}: correlation with the truth", np.corrcoef(traces.ravel(), rates.ravel())[0, 1]
        yield f"{prefix}: rise retained", rises[0] / rises[1]
        yield (
            f"{prefix}: correlation of adjacent cells' errors",
            error_correlations.diagonal(_CELLS_PER_SIDE).mean(),
        )


def measure_voltage_spikes(denoise: Denoiser, rng: Generator) -> Measurements:
    is_spike = rng.random((160, _CELLS_PER_SIDE**2)) < 0.025
    traces = _record_traces(denoise, 40 - 5.0 * is_spike, 10, rng)
    amplitude = traces[~is_spike].mean() - traces[is_spike].mean()
    yield "One-frame spikes of 12%: amplitude retained", amplitude / 5
    yield "One-frame spikes of 12%: z-score", amplitude / traces[~is_spike].std()


def measure_beads(denoise: Denoiser, rng: Generator) -> Measurements:
    lattice = np.indices((1, 5, 5)).reshape(3, -1).T * 20 + (14, 10, 10)
    centres = tuple((lattice + rng.integers(-4, 5, lattice.shape)).T)
    points = np.zeros((28, 100, 100))
    points[centres] = 1
    beads = ndimage.gaussian_filter(points, (2.2, 1.4, 1.4))
    volume = denoise(rng.poisson(3 + 8 * beads / beads.max()), "ZYX") - 3
    is_maximum = (volume == ndimage.maximum_filter(volume, 3)) & (volume > 4)
    yield "Beads of 8 photons: peak retained", volume[centres].mean() / 8
    yield "Beads of 8 photons: maxima above half height, per bead", is_maximum.sum() / len(lattice)


def measure_segmentation(denoise: Denoiser, rng: Generator) -> Measurements:
    field = ndimage.gaussian_filter(rng.standard_normal((5, 24, 64, 64)), (0.6, 3, 4, 4))
    is_object = field > 1.2 * field.std()
    mask = denoise(rng.poisson(2 + 2 * ndimage.gaussian_filter(1.0 * is_object, (0, 1, 1, 1))), "TZYX") > 3
    yield (
        "TZYX objects of 2 photons: intersection over union",
        (mask & is_object).sum() / (mask | is_object).sum(),
    )


def _collect_means(denoise: Denoiser, seed_count: int) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for measure in (measure_calcium_transients, measure_voltage_spikes, measure_beads, measure_segmentation):
        for seed in range(seed_count):
            for name, value in measure(denoise, np.random.default_rng(seed)):
                values.setdefault(name, []).append(value)
    return {name: float(np.mean(each)) for name, each in values.items()}


def _denoise(effort: str, stack: np.ndarray, axes: str) -> np.ndarray:
    return fd.denoise(stack, axes=axes, effort=effort)


def run_benchmark(quick: bool) -> None:
    """Print this part's table.

    Parameters
    ----------
    quick : bool
        Use one seed in place of three.
    """
    denoisers = [
        lambda stack, axes: 1.0 * stack,
        *(functools.partial(_denoise, each) for each in ("fast", "balanced")),
    ]
    columns = [_collect_means(denoise, 1 if quick else 3) for denoise in denoisers]
    rows = ([name, *(f"{column[name]:.2f}" for column in columns)] for name in columns[0])
    print_table(["Measurement", "Input", "`fast`", "`balanced`"], rows)
