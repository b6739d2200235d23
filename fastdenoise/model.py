"""A fitted model: applying it to arrays, and its stored form."""

import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from fastdenoise.checks import validate_number
from fastdenoise.config import DenoiseConfig, create_config
from fastdenoise.exceptions import DataError
from fastdenoise.io.model_file import FORMAT_VERSION, write_model_file
from fastdenoise.methods.config import Adaptive
from fastdenoise.methods.registry import get_method, resolve_method_config
from fastdenoise.network.serialisation import StoredState
from fastdenoise.noise import NoiseModel
from fastdenoise.pipeline.axes import MAX_SAMPLE_COUNT, NeighbourAxes, PlaneSeries, PlaneStack
from fastdenoise.pipeline.casting import cast_to_dtype
from fastdenoise.pipeline.channel import ChannelModel
from fastdenoise.pipeline.fitting import select_job_backend
from fastdenoise.pipeline.planning import sample_noise
from fastdenoise.pipeline.scheduler import iterate_results, plan_channel_context
from fastdenoise.pipeline.sinks import validate_output_array
from fastdenoise.pipeline.sources import Index, validate_source
from fastdenoise.pipeline.validation import find_model_mismatch
from fastdenoise.pipeline.xarray_adapter import (
    copy_labels,
    infer_axes_from_dims,
    is_labelled_array,
    unwrap_array,
)
from fastdenoise.runtime.threads import get_thread_count, limit_threads
from fastdenoise.version import VERSION


class Model:
    """A denoiser fitted to one instrument's noise, from `fit` or `load_model`. It is thread-safe."""

    def __init__(
        self,
        config: DenoiseConfig,
        channels: Sequence[ChannelModel],
        neighbour_axes: NeighbourAxes,
        sample_count: int,
        pixel_count: int,
    ) -> None:
        self.config, self._channels, self._neighbour_axes = config, list(channels), neighbour_axes
        self._sample_count, self._pixel_count = sample_count, pixel_count  # of one channel of the fit

    @property
    def noises(self) -> list[NoiseModel]:
        """The noise model of each channel."""
        return [channel.noise for channel in self._channels]

    @property
    def uses_neighbours(self) -> bool:
        """Whether a stack's planes help to denoise each other."""
        return self.config.uses_neighbours

    def apply(self, image: object, axes: str | None = None, out: Any = None, *, check: bool = True) -> Any:
        """Denoise an image or a stack.

        Parameters
        ----------
        image : array-like
            Anything with `shape`, `dtype` and slicing: NumPy, a memory map, h5py, Zarr, Dask or xarray.
        axes : str, optional
            As in `denoise`. By default an xarray's dims, else those of the fit, if the number of dimensions
            is the same.
        out : array-like, optional
            Takes the result. Into an integer type it is rounded and clipped.
        check : bool
            Refuse data whose noise clearly differs from what the fit measured.

        Returns
        -------
        array
            `out`, or a new array of float32, or of float64 where that would lose digits. A new array has the
            dims, coords, attrs and name of an xarray input.
        """
        stack = self._open_stack(image, axes, self.config.threads, check)
        if out is not None:
            validate_output_array(out, stack)
            return self._write_results(stack, out)
        result: Any
        if stack.is_lazy:
            from fastdenoise.pipeline.dask_adapter import apply_lazily

            plans = [plan_channel_context(stack, each, self.config.neighbours) for each in self._channels]
            # Dask runs a task on each core.
            result = apply_lazily(
                stack, plans, functools.partial(self._denoise_range, self.config.threads or 1, None)
            )
        elif stack.plane_count == 1:  # a huge plane is not held twice
            _, plane = next(self._iterate_planes(stack, 0, self.config.threads))
            result = np.ascontiguousarray(plane).reshape(stack.shape)
        else:
            result = self._write_results(stack, np.empty(stack.shape, stack.result_dtype))
        return copy_labels(image, result) if is_labelled_array(image) else result

    def stream(
        self,
        image: object,
        axes: str | None = None,
        start: int = 0,
        threads: int | None = None,
        *,
        check: bool = True,
    ) -> Generator[tuple[Index, np.ndarray]]:
        """Yield `(index, result)` for each plane, where `image[index]` is the plane.

        For one model the order is always the same: a whole series along the primary axis at a time.

        Parameters
        ----------
        image, axes, check
            As in `apply`.
        start : int
            The number of planes to skip. It changes no pixel of the others.
        threads : int, optional
            By default that of the fit.
        """
        start = validate_number("start", start, int, 0)
        threads = self.config.threads if threads is None else validate_number("threads", threads, int, 1)
        return self._iterate_planes(self._open_stack(image, axes, threads, check), start, threads)

    def _write_results(self, stack: PlaneStack, out: Any) -> Any:
        results = self._iterate_planes(stack, 0, self.config.threads)
        for index, plane in tqdm(
            results, "denoising", stack.plane_count, unit="plane", disable=not self.config.progress
        ):
            out[index] = cast_to_dtype(plane, out.dtype)
        return out

    def _iterate_planes(
        self, stack: PlaneStack, start: int, thread_count: int | None
    ) -> Generator[tuple[Index, np.ndarray]]:
        with limit_threads(thread_count):
            reads_ahead = get_thread_count() > 1 and not isinstance(stack.source, np.ndarray)
        with ThreadPoolExecutor(1, "fastdenoise-reader") as executor:
            for position, series in enumerate(stack.iterate_series()):
                if indices := range(max(start - position * len(series), 0), len(series)):
                    results = self._denoise_range(
                        thread_count, executor if reads_ahead else None, series, indices
                    )
                    for index, result in zip(indices, results, strict=True):
                        yield series.get_source_index(index), stack.to_stored_order(result)

    def _denoise_range(
        self, thread_count: int | None, read_executor: Executor | None, series: PlaneSeries, indices: range
    ) -> Iterator[np.ndarray]:
        channel = self._move_to_job_backend(series.stack, self._channels[series.channel_index])
        return iterate_results(series, indices, channel, self.config.neighbours, thread_count, read_executor)

    def _move_to_job_backend(self, stack: PlaneStack, channel: ChannelModel) -> ChannelModel:
        """Return the channel on the GPU if it was fitted on a little data and `stack` is large."""
        pixel_count = stack.channel_pixel_count
        if channel.denoiser is None or channel.backend.device == "cuda" or pixel_count <= self._pixel_count:
            return channel
        if (backend := select_job_backend(self.config, pixel_count, stack.channel_count)) == channel.backend:
            return channel
        denoiser = get_method(self.config.method.name).restore(
            channel.denoiser.get_state(), channel.noise, backend
        )
        return dataclasses.replace(channel, denoiser=denoiser, backend=backend)

    def _open_stack(
        self, image: object, axes: str | None, thread_count: int | None, check: bool
    ) -> PlaneStack:
        """Return `image` as a stack, after checking that the model applies to it."""
        source, fitted_axes = validate_source(unwrap_array(image)), self.config.axes
        if axes is None:
            axes = infer_axes_from_dims(
                image, fitted_axes if len(fitted_axes or "") == len(source.shape) else None
            )
        stack = PlaneStack(source, axes)
        if not self.config.along or self.config.along.upper() in stack.axes:
            stack = stack.select_neighbour_axes(self._neighbour_axes)
        for name, expected, actual in (
            ("channels", len(self._channels), stack.channel_count),
            ("samples per pixel", self._sample_count, stack.plane_shape[2]),
        ):
            if actual != expected:
                raise DataError(
                    f"image has {actual} {name}, but the model was fitted on {expected}; "
                    "fit a model on this data"
                )
        if check and self.config.noise is None and self.config.strength:
            with limit_threads(thread_count):
                for index, noise in enumerate(self.noises):
                    if mismatch := find_model_mismatch(noise, *sample_noise(stack, index).runs):
                        prefix = f"channel {index}: " if stack.channel_count > 1 else ""
                        raise DataError(f"{prefix}{mismatch}: fit a model on this data")
        return stack

    def record(self) -> StoredState:
        """Return how the model was made, as JSON values."""
        config = self.config
        return {
            "version": VERSION,
            "method": config.method.name,
            "settings": config.method.to_dict(),
            "effort": config.effort,
            "strength": config.strength,
            "neighbours": config.neighbours,
            "along": config.along,
            "seed": config.seed,
            "noise_given": config.noise is not None,
            "noise": [noise.to_dict() for noise in self.noises],
        }

    def _encode_contents(self) -> StoredState:
        return {
            **self.record(),
            "format_version": FORMAT_VERSION,
            "axes": self.config.axes,
            "samples": self._sample_count,
            "pixels": self._pixel_count,
            "neighbour_axis_order": self._neighbour_axes.order,
            "allows_secondary_axis": self._neighbour_axes.allows_secondary,
            "allows_neighbours": [channel.allows_neighbours for channel in self._channels],
            "denoisers": [channel.denoiser and channel.denoiser.get_state() for channel in self._channels],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for `load_model`. The file appears whole or not at all.

        Parameters
        ----------
        path : path-like
            Usually ends in `.npz`.
        """
        write_model_file(path, self._encode_contents())

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[object, ...]]:
        config = self.config
        return restore_model, (self._encode_contents(), config.device, config.backend, config.threads)

    def __repr__(self) -> str:
        return f"<fastdenoise.Model: {self.config.method.name}, {' | '.join(map(str, self.noises))}>"


def _migrate_format_1(contents: StoredState) -> StoredState:
    """Return format 2 contents. Stacks get the pretrained multi-plane network."""
    along, states = contents["along"], contents["denoisers"]
    if contents["method"] == Adaptive.name:
        from fastdenoise.methods.adaptive.method import add_multi_plane_state

        states = [
            state and add_multi_plane_state(state, contents["effort"], contents["pixels"]) for state in states
        ]
    return contents | {
        "neighbour_axis_order": along.upper() if along else NeighbourAxes().order,
        "allows_secondary_axis": not along,
        "allows_neighbours": [True] * len(states),
        "denoisers": states,
    }


def restore_model(contents: StoredState, device: str, backend: str, threads: int | None) -> Model:
    """Validate the contents of a model file of any format, and return its model.

    Parameters
    ----------
    contents : dict
        From `read_model_file`.
    device, backend, threads
        As in `fastdenoise.denoise`.
    """
    if contents["format_version"] == 1:
        contents = _migrate_format_1(contents)
    noises = [NoiseModel.from_dict(fields) for fields in contents["noise"]]
    if not noises:
        raise ValueError("noise must have an entry for each channel, but is empty")
    sample_count = validate_number("samples", contents["samples"], int, 1, MAX_SAMPLE_COUNT)
    pixel_count = validate_number("pixels", contents["pixels"], int, 1)
    if not all(
        isinstance(flag, bool) for flag in (*contents["allows_neighbours"], contents["allows_secondary_axis"])
    ):
        raise ValueError("allows_neighbours and allows_secondary_axis must be Boolean")
    config = create_config(
        type(resolve_method_config(contents["method"]))(**contents["settings"]),
        axes=contents["axes"],
        noise=noises if contents["noise_given"] else None,
        device=device,
        backend=backend,
        threads=threads,
        effort=contents["effort"],
        strength=contents["strength"],
        neighbours=contents["neighbours"],
        along=contents["along"],
        seed=contents["seed"],
    )
    method, job_backend = (
        get_method(config.method.name),
        select_job_backend(config, pixel_count, len(noises)),
    )

    def restore_channel(noise: NoiseModel, state: StoredState, allows_neighbours: bool) -> ChannelModel:
        noise.check_samples(sample_count)
        if noise.is_silent:
            return ChannelModel(noise)
        denoiser = method.restore(state, noise, job_backend)
        return ChannelModel(noise, method.create_stabiliser(noise), denoiser, job_backend, allows_neighbours)

    entries = zip(noises, contents["denoisers"], contents["allows_neighbours"], strict=True)
    neighbour_axes = NeighbourAxes(contents["neighbour_axis_order"], contents["allows_secondary_axis"])
    return Model(
        config, [restore_channel(*entry) for entry in entries], neighbour_axes, sample_count, pixel_count
    )
