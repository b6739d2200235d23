"""Fits each channel's denoiser, from the plan of `planning`."""

import functools
import logging
from collections.abc import Callable

from fastdenoise.backends.protocol import Backend
from fastdenoise.backends.selection import select_backend
from fastdenoise.config import DenoiseConfig
from fastdenoise.methods.interfaces import FitJob, StackJob
from fastdenoise.methods.registry import get_method
from fastdenoise.noise import Stabiliser
from fastdenoise.noise.estimation.variogram import estimate_row_sigma
from fastdenoise.noise.stack import StackNoise
from fastdenoise.pipeline.axes import PlaneStack
from fastdenoise.pipeline.channel import ChannelModel
from fastdenoise.pipeline.masks import stabilise_planes
from fastdenoise.pipeline.planning import ChannelPlan, plan_channel
from fastdenoise.pipeline.sampling import sample_clips, sample_fit_windows
from fastdenoise.runtime.threads import limit_threads

_log = logging.getLogger("fastdenoise")

_MAX_ROW_NOISE_PIXEL_COUNT = 1 << 20


def select_job_backend(config: DenoiseConfig, channel_pixel_count: int, channel_count: int) -> Backend:
    """Return the backend for a job of `channel_pixel_count` pixels in each channel.

    Parameters
    ----------
    config : DenoiseConfig
    channel_pixel_count : int
        In all the planes of one channel.
    channel_count : int
        The length of the C axis, or 1.
    """
    method = get_method(config.method.name)
    pixel_count = method.estimate_network_pixel_count(config.method, config.effort, channel_pixel_count)
    with limit_threads(config.threads):
        return select_backend(config.backend, config.device, pixel_count and pixel_count * channel_count)


def _create_stack_job(
    stack: PlaneStack, channel_index: int, plan: ChannelPlan, stabiliser: Stabiliser
) -> StackJob | None:
    if plan.context is None:
        return None
    (runs, positions), correlation = plan.sample.runs, plan.sample.correlation
    step = 1 + len(runs) * runs[0].size // _MAX_ROW_NOISE_PIXEL_COUNT
    stabilised = [
        stabilise_planes(runs[index], stabiliser, positions[index]) for index in range(0, len(runs), step)
    ]
    noise = StackNoise(
        (correlation.get_correlation(1), correlation.get_correlation(3)), estimate_row_sigma(stabilised)
    )
    _log.debug("channel %d: %s", channel_index, noise)
    return StackJob(functools.partial(sample_clips, stack, channel_index, stabiliser, plan.context), noise)


def fit_channel(
    stack: PlaneStack,
    channel_index: int,
    config: DenoiseConfig,
    backend: Backend,
    report_progress: Callable[[float], None],
) -> ChannelModel:
    """Measure a channel's noise and fit its denoiser.

    Parameters
    ----------
    stack : PlaneStack
        With the neighbour axes that it will be denoised along.
    channel_index : int
    config : DenoiseConfig
    backend : Backend
    report_progress : callable
        Takes the completed fraction of this channel's fit.
    """
    plan = plan_channel(stack, channel_index, config)
    _log.debug("channel %d: %s", channel_index, plan.noise)
    if plan.noise.is_silent:
        return ChannelModel(plan.noise)
    method = get_method(config.method.name)
    stabiliser = method.create_stabiliser(plan.noise)
    job = FitJob(
        load_sample=functools.partial(sample_fit_windows, plan.sample.runs, stabiliser),
        sample_count=stack.plane_shape[2],
        stabiliser=stabiliser,
        config=config.method,
        effort=config.effort,
        seed=config.seed,
        pixel_count=stack.channel_pixel_count,
        backend=backend,
        report_progress=report_progress,
        stack=_create_stack_job(stack, channel_index, plan, stabiliser),
    )
    return ChannelModel(plan.noise, stabiliser, method.fit(job), backend, plan.allows_neighbours)
