"""The public functions. They validate their arguments, then delegate."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fastdenoise.config import NoiseOption, create_config
from fastdenoise.exceptions import DataError, UnavailableError
from fastdenoise.io.arrangement import apply_axes
from fastdenoise.io.model_file import read_model_file
from fastdenoise.io.opened_image import OpenedImage
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.methods.config import MethodConfig
from fastdenoise.model import Model, restore_model
from fastdenoise.noise import NoiseModel
from fastdenoise.pipeline.channel import ChannelModel
from fastdenoise.pipeline.fitting import fit_channel, select_job_backend
from fastdenoise.pipeline.planning import plan_channel, plan_stack
from fastdenoise.pipeline.xarray_adapter import is_labelled_array
from fastdenoise.runtime.threads import limit_threads

_log = logging.getLogger("fastdenoise")


def denoise(
    image: object,
    method: str | MethodConfig = "adaptive",
    *,
    axes: str | None = None,
    effort: str = "balanced",
    noise: NoiseOption = None,
    strength: float = 1.0,
    neighbours: int | str = "auto",
    along: str | None = None,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Denoise an image or a stack. This is `fit`, then `Model.apply`.

    Parameters
    ----------
    image : array-like
        Integer or floating point. NaN and infinite pixels come back as they are.
    method : "adaptive", "hpd", "cluster", HPD or Cluster
        The default suits nearly everything. A settings object chooses its method.
    axes : str, optional
        A letter for each dimension, as in "TZCYX". Each C has its own noise model, and S samples (colours)
        are denoised together. By default they come from an xarray's dims. Otherwise 2-D is YX, 3-D with a
        last axis of 3 or 4 is YXS, and other 3-D is IYX.
    effort : "fast", "balanced" or "best"
        Trades time for quality.
    noise : float, NoiseModel or a list of them, optional
        Measured from the data by default. A number is a Gaussian standard deviation. A list has an entry
        for each C channel.
    strength : float
        Multiplies the noise level. Try 0.8 to keep more grain.
    neighbours : "auto" or int
        The most planes used on each side, up to 64. 0 denoises each plane alone.
    along : str, optional
        The only axis that supplies neighbours. By default T and Z, else an unnamed one (I, Q).
    seed : int
        The same seed gives the same result, on any number of threads.
    device : "auto", "cpu" or "cuda"
        Where the work runs.
    backend : "auto", "numpy" or "torch"
        What runs the network.
    threads : int, optional
        By default, all the cores that the process may use.
    progress : bool
        Show progress bars on standard error.

    Returns
    -------
    array
        In the input's shape and units: float32, or float64 for float64 and for 32- and 64-bit integers.
        An xarray input gives an xarray with the same dims, coords, attrs and name.

    Examples
    --------
    >>> import numpy as np, fastdenoise as fd
    >>> noisy = np.random.default_rng(0).normal(100, 10, (128, 128))
    >>> bool(fd.denoise(noisy).std() < 1)
    True
    """
    return fit(**locals()).apply(image, axes, check=False)


def fit(
    image: object,
    method: str | MethodConfig = "adaptive",
    *,
    axes: str | None = None,
    effort: str = "balanced",
    noise: NoiseOption = None,
    strength: float = 1.0,
    neighbours: int | str = "auto",
    along: str | None = None,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a model on a bounded sample from across `image`, to apply to it or to data like it.

    Parameters
    ----------
    image, method, axes, effort, noise, strength, neighbours, along, seed, device, backend, threads, progress
        As in `denoise`.

    Returns
    -------
    Model
    """
    config = create_config(**{name: value for name, value in locals().items() if name != "image"})
    if config.neighbours not in (0, "auto") and not config.uses_neighbours:
        _log.warning(
            "%s denoises each plane alone: neighbours=%s has no effect", config.method.name, neighbours
        )
    with limit_threads(config.threads):
        stack = plan_stack(image, config)
        job_backend = select_job_backend(config, stack.channel_pixel_count, stack.channel_count)
        channels: list[ChannelModel] = []
        with tqdm(
            desc="fitting",
            total=stack.channel_count,
            bar_format="{l_bar}{bar}| {elapsed}",
            leave=False,
            disable=not progress,
        ) as bar:

            def report_progress(fraction: float) -> None:
                bar.update(len(channels) + fraction - bar.n)

            for index in range(stack.channel_count):
                channels.append(fit_channel(stack, index, config, job_backend, report_progress))
    if is_labelled_array(image):  # the default for arrays without dims in `Model.apply`
        config = dataclasses.replace(config, axes=stack.axes)
    single_plane_indices = [index for index, channel in enumerate(channels) if not channel.allows_neighbours]
    if config.uses_neighbours and single_plane_indices:
        message = "the planes are copies, or share their noise over many planes: each is denoised alone"
        if any(channel.denoiser and channel.allows_neighbours for channel in channels):
            for index in single_plane_indices:
                _log.warning("channel %d: %s", index, message)
        else:
            _log.warning(message)
            config = dataclasses.replace(config, neighbours=0)
    return Model(config, channels, stack.neighbour_axes, stack.plane_shape[2], stack.channel_pixel_count)


def load_model(
    path: str | os.PathLike[str], *, device: str = "auto", backend: str = "auto", threads: int | None = None
) -> Model:
    """Read a model that `Model.save` or `fastdenoise fit` wrote.

    Parameters
    ----------
    path : path-like
    device, backend, threads
        As in `denoise`.

    Returns
    -------
    Model
    """
    create_config(device=device, backend=backend, threads=threads)
    contents = read_model_file(path)
    try:
        return restore_model(contents, device, backend, threads)
    except UnavailableError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise DataError(f"{path} is a damaged model: {error!r}") from error


def estimate_noise(image: object, axes: str | None = None) -> NoiseModel | list[NoiseModel]:
    """Measure the noise from the data alone.

    Parameters
    ----------
    image, axes
        As in `denoise`.

    Returns
    -------
    NoiseModel or list of NoiseModel
        A list, with a model for each channel, if there is a C axis.

    Examples
    --------
    >>> import numpy as np, fastdenoise as fd
    >>> noise = fd.estimate_noise(np.random.default_rng(0).normal(100, 10, (256, 256)))
    >>> round(noise.sigma(100))
    10
    """
    config = create_config(axes=axes)
    with limit_threads(None):
        stack = plan_stack(image, config)
        noises = [plan_channel(stack, index, config).noise for index in range(stack.channel_count)]
    return noises if "C" in stack.axes else noises[0]


def open_image(
    path: str | os.PathLike[str], *, axes: str | None = None, dataset: str | None = None
) -> OpenedImage:
    """Open an image file of any supported format, without reading its pixels.

    Parameters
    ----------
    path : str or path-like
        A file, any file of a multi-file dataset, or a Zarr store. Its suffix gives the format.
    axes : str, optional
        Names or splits the axes, as in "TYX" or "T,Z=5,C=2,Y,X". By default, the file's own.
    dataset : str, optional
        The path of one array in an HDF5 file. By default, every image in it.

    Returns
    -------
    OpenedImage
        A context manager, and a sequence with a lazy array for each scene, position or series. Each has
        `shape`, `dtype`, `axes`, `name`, `metadata` and slicing, and can be passed to `denoise` or `fit`.

    Raises
    ------
    DataError
        If the file is truncated or corrupt, or holds no image.
    UnavailableError
        If the extra for its format is not installed.
    """
    try:
        stored = ReadOptions(axes, dataset_path=dataset).open_dataset(Path(path))
        return OpenedImage(apply_axes(stored, axes))
    except DataError as error:
        raise DataError(f"{os.fspath(path)}: {error}") from error
