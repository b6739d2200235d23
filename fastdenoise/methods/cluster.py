"""Local clustering [1]_, a method for piecewise-smooth images.

Settings that are not given are chosen by cross-validation on recorrupted pairs [2]_. With n a new sample of
the image's noise, y + αn and y − n/α have independent noise, so the error of denoising the first against the
second is the true error plus a constant. That needs no derivative, which a hard threshold does not have.

This module implements `Method`.

References
----------
.. [1] P. S. Mukherjee and P. Qiu, "Image Denoising by a Local Clustering Framework", Journal of
   Computational and Graphical Statistics, 2015.
.. [2] T. Pang, H. Zheng, Y. Quan and H. Ji, "Recorrupted-to-Recorrupted: Unsupervised Deep Learning for
   Image Denoising", CVPR 2021.
"""

import functools
import itertools
import logging
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.cluster_mean import PATCH_RADIUS, ClusteredImage
from fastdenoise.backends.protocol import Backend
from fastdenoise.methods.blocks import Block, Halo
from fastdenoise.methods.config import Cluster, MethodConfig
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.network.serialisation import StoredState
from fastdenoise.noise import NoiseModel, Stabiliser
from fastdenoise.noise.synthesis import NormalField
from fastdenoise.runtime.threads import parallel_map

_log = logging.getLogger(__name__)

_SEARCH_GRIDS: dict[str, tuple[float, ...]] = {
    "radius": (1, 2, 3, 4, 6, 8),
    "kappa": (3.0, 5.0, 10.0, 100.0),  # lower values split flat noise too often, especially uniform noise
    "bandwidth": (0.25, 0.4, 0.6, 0.8, 1.1, 1.7, 3.0, 10.0),
}
# In grid indices, cheapest first. A larger radius suits a smaller bandwidth, so two moves change both.
_SEARCH_MOVES = ((0, 0, 1), (0, 0, -1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0), (-1, 0, 1), (1, 0, -1))
_FAST_RADII = (2, 3, 4)  # the time grows faster than a disc's area
_WINDOW_SIZE = 64  # in pixels
_WINDOW_COUNTS = {"fast": 4, "balanced": 12, "best": 32}  # each window is evaluated with n and with −n
_ALPHA = 0.35  # a larger α tunes for more noise than the image has; a smaller one makes the error noisy


@dataclass(frozen=True)
class ClusterDenoiser:
    """A `Denoiser` with the fields of `Cluster`, all set."""

    radius: int
    kappa: float
    bandwidth: float

    def get_halo(self, has_context: bool) -> Halo:
        return Halo(self.radius + PATCH_RADIUS)

    def denoise_block(self, block: Block) -> Floats:
        planes = block.planes
        out = np.empty_like(planes)
        for plane, target in zip(planes, out, strict=True):
            target[...] = ClusteredImage(plane, self.radius).compute_mean(self.kappa, self.bandwidth)
        return out

    def get_state(self) -> StoredState:
        return {"radius": self.radius, "kappa": self.kappa, "bandwidth": self.bandwidth}


def _compute_window_starts(size: int) -> np.ndarray:
    return np.linspace(0, max(size - _WINDOW_SIZE, 0), math.ceil(size / _WINDOW_SIZE)).astype(int)


def _sample_windows(sample: list[Floats], count: int, rng: np.random.Generator) -> list[Floats]:
    """Return `count` windows, stratified over `sample`. A small sample's windows repeat."""
    windows = [
        plane[y : y + _WINDOW_SIZE, x : x + _WINDOW_SIZE]
        for plane in sample
        for y, x in itertools.product(*(_compute_window_starts(size) for size in plane.shape[:2]))
    ]
    return [windows[int((index + rng.random()) * len(windows) / count)] for index in range(count)]


class _CrossValidation:
    """The held-out error on (window, noise sample) pairs. The disc statistics are cached by radius."""

    def __init__(self, pairs: list[tuple[Floats, Floats]]) -> None:
        scale = 1 / math.hypot(1, _ALPHA)  # restores unit noise variance in the input
        inputs = [(window + _ALPHA * noise) * scale for window, noise in pairs]
        self._targets = [(window - noise / _ALPHA) * scale for window, noise in pairs]
        self._get_clustered_inputs = functools.cache(
            lambda radius: parallel_map(lambda window: ClusteredImage(window, radius), inputs)
        )

    def compute_error(self, radius: int, kappa: float, bandwidth: float) -> float:
        def sum_squared_errors(pair: tuple[ClusteredImage, np.ndarray]) -> float:
            return float(np.square(pair[0].compute_mean(kappa, bandwidth) - pair[1]).sum(dtype=np.float64))

        pairs = zip(self._get_clustered_inputs(radius), self._targets, strict=True)
        return sum(parallel_map(sum_squared_errors, pairs))


def _find_local_minimum(compute_error: Callable[..., float], grids: list[tuple[float, ...]]) -> list[float]:
    """Return one value from each grid, by descent from the grids' midpoints along `_SEARCH_MOVES`."""

    def get_values(indices: tuple[int, ...]) -> list[float]:
        return [grid[index] for grid, index in zip(grids, indices, strict=True)]

    @functools.cache
    def evaluate_point(indices: tuple[int, ...]) -> float:
        in_bounds = all(0 <= index < len(grid) for grid, index in zip(grids, indices, strict=True))
        return compute_error(*get_values(indices)) if in_bounds else math.inf

    current, previous = tuple((len(grid) - 1) // 2 for grid in grids), None
    while current != previous:
        previous = current
        for move in _SEARCH_MOVES:
            while evaluate_point(candidate := tuple(map(operator.add, current, move))) < evaluate_point(
                current
            ):
                current = candidate
    return get_values(current)


def _create_denoiser(settings: dict[str, float]) -> ClusterDenoiser:
    return ClusterDenoiser(int(settings["radius"]), settings["kappa"], settings["bandwidth"])


def create_stabiliser(noise: NoiseModel) -> Stabiliser:
    """Return the noise model's variance-stabilising transform.

    Parameters
    ----------
    noise : NoiseModel
    """
    return Stabiliser(noise)


def estimate_network_pixel_count(config: MethodConfig, effort: str, pixel_count: int) -> None:
    """Return None: there is no network, and the weighted mean has no CUDA implementation.

    Parameters
    ----------
    config, effort, pixel_count
        As in `FitJob`.
    """


def fit(job: FitJob) -> ClusterDenoiser:
    """Choose the settings that `job.config` leaves at None, by cross-validation on `job.sample`.

    Parameters
    ----------
    job : FitJob
    """
    given = job.config.to_dict()
    if given.keys() == _SEARCH_GRIDS.keys():
        job.report_progress(1.0)
        return _create_denoiser(given)
    rng = np.random.default_rng(job.seed)
    field = NormalField(job.noise, _WINDOW_SIZE, _WINDOW_SIZE, job.sample_count)
    pairs = []
    for window in _sample_windows(job.sample, _WINDOW_COUNTS[job.effort], rng):
        noise = field.draw_planes(1, rng)[0, : window.shape[0], : window.shape[1]]
        pairs += [(window, noise), (window, -noise)]  # antithetic pairs cancel most of the error's variance

    grids = _SEARCH_GRIDS | {"radius": _FAST_RADII} if job.effort == "fast" else _SEARCH_GRIDS
    free_grids = [(given[name],) if name in given else grid for name, grid in grids.items()]
    values = _find_local_minimum(_CrossValidation(pairs).compute_error, free_grids)
    job.report_progress(1.0)
    _log.info("cluster chose radius %d, kappa %g and bandwidth %g", *values)
    return _create_denoiser(dict(zip(grids, values, strict=True)))


def restore(state: StoredState, noise: NoiseModel, backend: Backend) -> ClusterDenoiser:
    """Validate stored settings, and return the denoiser. The kernels do not check the radius.

    Parameters
    ----------
    state, noise, backend
        As in `Method.restore`.
    """
    config = Cluster(radius=state["radius"], kappa=state["kappa"], bandwidth=state["bandwidth"])
    return _create_denoiser(config.to_dict())
