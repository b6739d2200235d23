"""What a fit decides before it trains: the neighbour axes and each channel's noise. `inspect` shows it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from fastdenoise.config import DenoiseConfig
from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.methods.blocks import Halo
from fastdenoise.network.multiplane import MAX_PLANE_HALO, NEAR_HALO
from fastdenoise.noise import NoiseModel
from fastdenoise.noise.estimation.variogram import (
    PlaneCorrelation,
    estimate_neighbour_count,
    estimate_plane_correlation,
)
from fastdenoise.pipeline.axes import NeighbourAxes, PlaneStack
from fastdenoise.pipeline.context.plan import ContextPlan, plan_context
from fastdenoise.pipeline.sampling import RUN_LENGTH, RunSample, sample_runs
from fastdenoise.pipeline.validation import select_noise_model

_MAX_NOISE_MAGNITUDE = 1e150  # its square, and that of its reciprocal, fit in float64
_MAX_LEVEL = 1e17  # times the noise, which float64 cannot resolve beyond it: such values are no-data markers
_VARIOGRAM_RUN_LENGTH, _VARIOGRAM_RUN_COUNT = 24, 6
_AXIS_RUN_LENGTH, _MAX_AXIS_CHANNEL_COUNT = 8, 4
# Events keep their amplitude only along the primary axis, so Z must offer this many times T's neighbours.
_MIN_Z_ADVANTAGE = 1.25
_MAX_COPY_DIFFERENCE = 0.03  # noise standard deviations; planes that differ by less are copies


@dataclass(frozen=True)
class NoiseSample:
    """Runs whose planes have independent noise, and the correlation that had to be stepped over."""

    runs: RunSample
    correlation: PlaneCorrelation


@dataclass(frozen=True)
class ChannelPlan:
    """One channel's noise.

    Attributes
    ----------
    sample : NoiseSample
    noise : NoiseModel
        Given or measured, times `strength`.
    allows_neighbours : bool
        False if `neighbours` is "auto" and the planes are copies, or share their noise over a long distance.
    context : ContextPlan or None
        The neighbours that the planes of this stack get.
    """

    sample: NoiseSample
    noise: NoiseModel
    allows_neighbours: bool
    context: ContextPlan | None


def sample_noise(stack: PlaneStack, channel_index: int) -> NoiseSample:
    """Return the sample from which a channel's noise is measured.

    Parameters
    ----------
    stack : PlaneStack
    channel_index : int
        On the C axis, from 0.
    """
    runs = sample_runs(stack, channel_index)
    correlation = estimate_plane_correlation(runs.runs)
    if correlation.independent_distance != 1:  # longer runs are read only now
        long_runs = sample_runs(stack, channel_index, _VARIOGRAM_RUN_LENGTH, max_count=_VARIOGRAM_RUN_COUNT)
        correlation = estimate_plane_correlation(long_runs.runs)
    if (distance := correlation.independent_distance) != 1:
        runs = sample_runs(stack, channel_index, *((RUN_LENGTH, distance) if distance else (1, 1)))
    return NoiseSample(runs, correlation)


def _validate_along(stack: PlaneStack, along: str) -> None:
    """Raise `SettingError` unless `along` names an axis of `stack` that can supply neighbours."""
    if along.upper() not in set(stack.axes) - set("YXSC"):
        raise SettingError(
            f"along={along!r} must be one of the axes {stack.axes} other than Y, X, S and C: "
            "`axes` renames them"
        )


def plan_stack(image: object, config: DenoiseConfig) -> PlaneStack:
    """Return `image` as a stack with the neighbour axes that a fit would use.

    Parameters
    ----------
    image : array-like
    config : DenoiseConfig
    """
    stack = PlaneStack(image, config.axes)
    return stack.select_neighbour_axes(_select_neighbour_axes(stack, config))


def _select_neighbour_axes(stack: PlaneStack, config: DenoiseConfig) -> NeighbourAxes:
    """With both T and Z, the primary axis is the one that offers more similar planes."""
    if config.along:
        _validate_along(stack, config.along)
        return NeighbourAxes(config.along.upper(), allows_secondary=False)
    if stack.secondary_dimension is None or not config.uses_neighbours:
        return NeighbourAxes("ZTIQ" if stack.primary_axis == "Z" else "TZIQ")
    neighbour_counts, has_independent_noise = {"T": 0.0, "Z": 0.0}, {"T": True, "Z": True}
    for axis in "TZ":
        view = stack.select_neighbour_axes(NeighbourAxes(axis))
        for channel_index in range(min(stack.channel_count, _MAX_AXIS_CHANNEL_COUNT)):
            runs = sample_runs(view, channel_index, _AXIS_RUN_LENGTH, max_count=_VARIOGRAM_RUN_COUNT).runs
            neighbour_counts[axis] += estimate_neighbour_count(runs, view.series_length, NEAR_HALO)
            has_independent_noise[axis] &= estimate_plane_correlation(runs).independent_distance == 1
    order = "ZT" if neighbour_counts["Z"] > _MIN_Z_ADVANTAGE * neighbour_counts["T"] else "TZ"
    return NeighbourAxes(order + "IQ", allows_secondary=has_independent_noise[order[1]])


def center_noise_model(noise: NoiseModel, runs: list[np.ndarray]) -> NoiseModel:
    """Return `noise` anchored at the data's median, since float32 would lose a signal on a large offset.

    Parameters
    ----------
    noise : NoiseModel
        In the data's units.
    runs : list of ndarray, (N, H, W, S)
        In the data's units.
    """
    values = np.concatenate([run[0, ::7, ::7].ravel() for run in runs])
    valid = values[np.abs(values, dtype=np.longdouble) < _MAX_LEVEL * max(noise.read, noise.gain)]
    return dataclasses.replace(noise, anchor=float(np.median(valid))) if valid.size else noise


def _are_planes_copies(runs: list[np.ndarray], noise: NoiseModel) -> bool:
    """Return True if the first and last plane of every run differ by far less than the noise.

    Invalid pixels, and runs that start or end with a blank plane, are no evidence.
    """
    if len(runs[0]) < 2:
        return False
    max_difference, has_evidence = _MAX_COPY_DIFFERENCE * noise.sigma(noise.anchor), False
    for run in runs:
        is_valid = np.isfinite(run[0]) & np.isfinite(run[-1])
        first, last = (plane[is_valid].astype(np.float64) for plane in (run[0], run[-1]))
        if (first != first[:1]).any() and (last != last[:1]).any():
            with np.errstate(all="ignore"):
                if not np.std(last - first) < max_difference:
                    return False
            has_evidence = True
    return has_evidence


def plan_channel(stack: PlaneStack, channel_index: int, config: DenoiseConfig) -> ChannelPlan:
    """Sample a channel, and return the noise that its denoiser is to be fitted for.

    Parameters
    ----------
    stack : PlaneStack
    channel_index : int
        On the C axis, from 0.
    config : DenoiseConfig
    """
    sample = sample_noise(stack, channel_index)
    given = config.get_given_noise(channel_index, stack.channel_count)
    noise = center_noise_model(given, sample.runs.runs) if given else select_noise_model(*sample.runs)
    are_copies = _are_planes_copies(sample.runs.runs, noise)
    noise = noise.scaled(config.strength)
    noise.check_samples(stack.plane_shape[2])
    if not (noise.is_silent or 1 / _MAX_NOISE_MAGNITUDE < max(noise.read, noise.gain) < _MAX_NOISE_MAGNITUDE):
        raise DataError(f"the noise ({noise.read or noise.gain:.3g}) is beyond 1e±150: rescale the data")
    allows_neighbours = config.neighbours != "auto" or not (
        sample.correlation.by_distance is None or are_copies
    )
    context = None
    if config.uses_neighbours and allows_neighbours and not noise.is_silent:
        context = plan_context(stack, Halo(0, MAX_PLANE_HALO, 1), config.neighbours)
    return ChannelPlan(sample, noise, allows_neighbours, context)
