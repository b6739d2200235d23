"""The `Method` protocol for `adaptive`: what each effort spends, and which network a block gets."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.nl_ridge_plan import DEFAULT_SEARCH_SIZE, MAX_SEARCH_SIZE
from fastdenoise.backends.protocol import Backend
from fastdenoise.methods.adaptive.multi_plane import MultiPlaneDenoiser
from fastdenoise.methods.adaptive.single_plane import SinglePlaneDenoiser, select_network_name
from fastdenoise.methods.blocks import Block, Halo
from fastdenoise.methods.config import MethodConfig
from fastdenoise.methods.interfaces import FitJob
from fastdenoise.network.pretrained import load_pretrained_network
from fastdenoise.network.serialisation import StoredState
from fastdenoise.noise import NoiseModel, Stabiliser
from fastdenoise.noise.stack import StackNoise


class _EffortPlan(NamedTuple):
    max_pixel_count: float  # of the largest job that gets this plan
    augmentation_count: int
    single_plane_step_count: int = 0  # of fine-tuning
    multi_plane_step_count: int = 0
    nl_ridge_weight: float = 0  # in the result of a single plane
    nl_ridge_search_size: int = DEFAULT_SEARCH_SIZE


PLANS = {
    "fast": [_EffortPlan(math.inf, 1)],
    "balanced": [
        _EffortPlan(1.1e6, 4, 14, 80, 0.35),
        _EffortPlan(4.5e6, 2, 14, 80, 0.35),
        _EffortPlan(math.inf, 1, 0, 60),
    ],
    "best": [
        _EffortPlan(4.5e6, 8, 160, 400, 0.35, MAX_SEARCH_SIZE),
        _EffortPlan(math.inf, 4, 160, 400, 0.35),
    ],
}


class AdaptiveDenoiser:
    """Passes each plane to the multi-plane network if it has neighbours, else to the single-plane one.

    Parameters
    ----------
    single_plane : SinglePlaneDenoiser
    create_multi_plane : callable
        Called on first use, so that a single image does not load the second network.
    """

    def __init__(
        self, single_plane: SinglePlaneDenoiser, create_multi_plane: Callable[[], MultiPlaneDenoiser]
    ) -> None:
        self._single_plane, self._get_multi_plane = single_plane, functools.cache(create_multi_plane)

    def get_halo(self, has_context: bool) -> Halo:
        """Return the pixels and planes on each side that a result depends on.

        Parameters
        ----------
        has_context : bool
            Whether the blocks will have neighbouring planes.
        """
        if not has_context:
            return self._single_plane.halo
        halo = self._get_multi_plane().halo
        return halo._replace(pixels=max(halo.pixels, self._single_plane.halo.pixels))

    def denoise_block(self, block: Block) -> Floats:
        """Return the denoised (N, h, w, S) planes of a block.

        Parameters
        ----------
        block : Block
            (N, h, w, S) planes in noise standard deviations.
        """
        if block.context is None:
            return self._single_plane.denoise_planes(block.planes)
        has_neighbours = block.context.weights.any(axis=(1, 2))
        if has_neighbours.all():
            return self._get_multi_plane().denoise_block(block)
        result = np.empty_like(block.planes)
        result[~has_neighbours] = self._single_plane.denoise_planes(block.planes[~has_neighbours])
        if len(indices := np.flatnonzero(has_neighbours)):
            part = Block(block.planes[indices], block.origin, block.context.select_planes(indices))
            result[indices] = self._get_multi_plane().denoise_block(part)
        return result

    def get_state(self) -> StoredState:
        return self._single_plane.get_state() | {"multi_plane": self._get_multi_plane().get_state()}


def _create_multi_plane(
    noise: NoiseModel, stack_noise: StackNoise, backend: Backend, effort: str, pixel_count: int
) -> MultiPlaneDenoiser:
    architecture, weights = load_pretrained_network("stack_fast" if effort == "fast" else "stack")
    augmentation_count = _select_plan(effort, pixel_count).augmentation_count
    return MultiPlaneDenoiser(architecture, weights, noise, stack_noise, backend, augmentation_count)


def _select_plan(effort: str, pixel_count: int) -> _EffortPlan:
    return next(plan for plan in PLANS[effort] if pixel_count <= plan.max_pixel_count)


def create_stabiliser(noise: NoiseModel) -> Stabiliser:
    """Return the noise model's variance-stabilising transform.

    Parameters
    ----------
    noise : NoiseModel
        In the data's units.
    """
    return Stabiliser(noise)


def estimate_network_pixel_count(config: MethodConfig, effort: str, pixel_count: int) -> int:
    """Return `pixel_count`: only small jobs get more than a few passes.

    Parameters
    ----------
    config : MethodConfig
    effort : "fast", "balanced" or "best"
    pixel_count : int
        In all the planes of one channel.
    """
    return pixel_count


def fit(job: FitJob) -> AdaptiveDenoiser:
    """Select the networks and the plan, and fine-tune the network that the job's data will use.

    Parameters
    ----------
    job : FitJob
    """
    plan = _select_plan(job.effort, job.pixel_count)
    single_plane = SinglePlaneDenoiser(
        *load_pretrained_network(select_network_name(job.noise, job.sample_count, job.effort)),
        job.noise,
        job.backend,
        plan.augmentation_count,
        plan.nl_ridge_weight,
        plan.nl_ridge_search_size,
    )
    stack_noise = job.stack.noise if job.stack else StackNoise()
    create_multi_plane = functools.partial(
        _create_multi_plane, job.noise, stack_noise, job.backend, job.effort, job.pixel_count
    )
    if job.stack and plan.multi_plane_step_count:
        from fastdenoise.methods.adaptive.multi_plane_fine_tuning import fine_tune_multi_plane

        multi_plane = fine_tune_multi_plane(job, create_multi_plane(), plan.multi_plane_step_count)
        return AdaptiveDenoiser(single_plane, lambda: multi_plane)
    if not job.stack and plan.single_plane_step_count:  # imported late, since SciPy is slow to import
        from fastdenoise.methods.adaptive.single_plane_fine_tuning import fine_tune_single_plane

        single_plane = fine_tune_single_plane(job, single_plane, plan.single_plane_step_count)
    return AdaptiveDenoiser(single_plane, create_multi_plane)


def restore(state: StoredState, noise: NoiseModel, backend: Backend) -> AdaptiveDenoiser:
    """Validate a model file's entry, and return its denoiser.

    Parameters
    ----------
    state : dict
        An entry of a model file.
    noise : NoiseModel
        In the data's units.
    backend : Backend
        Runs the network.
    """
    multi_plane = MultiPlaneDenoiser.restore(state["multi_plane"], noise, backend)
    return AdaptiveDenoiser(SinglePlaneDenoiser.restore(state, noise, backend), lambda: multi_plane)


def add_multi_plane_state(state: StoredState, effort: str, pixel_count: int) -> StoredState:
    """Return a format 1 entry with the pretrained multi-plane network, which that format lacks.

    Parameters
    ----------
    state : dict
        An entry of a model file.
    effort : "fast", "balanced" or "best"
    pixel_count : int
        In all the planes of one channel.
    """
    multi_plane = _create_multi_plane(NoiseModel(), StackNoise(), NumpyBackend(), effort, pixel_count)
    return state | {"multi_plane": multi_plane.get_state()}
