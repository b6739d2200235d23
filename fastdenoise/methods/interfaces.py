"""The protocols that a method implements, and the job that it is given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fastdenoise.arrays import Floats
from fastdenoise.backends.protocol import Backend
from fastdenoise.methods.blocks import Block, Halo, PlaneContext
from fastdenoise.methods.config import MethodConfig
from fastdenoise.network.serialisation import StoredState
from fastdenoise.noise import NoiseModel, Stabiliser
from fastdenoise.noise.stack import StackNoise


@dataclass(frozen=True)
class StackJob:
    """The inputs for fitting the use of neighbouring planes.

    Attributes
    ----------
    load_clips : callable
        Returns contexts of consecutive planes from across the data, cropped to a bounded size.
    noise : StackNoise
    """

    load_clips: Callable[[], list[PlaneContext]]
    noise: StackNoise

    @functools.cached_property
    def clips(self) -> list[PlaneContext]:
        """The result of `load_clips`, which the method may modify. All have one shape."""
        return self.load_clips()


@dataclass(frozen=True)
class FitJob:
    """The inputs for fitting one channel.

    Attributes
    ----------
    load_sample : callable
        Returns `sample`. It is called at most once, and only if the method needs data.
    sample_count : int
        Colour samples per pixel, S.
    stabiliser : Stabiliser
        From the method's `create_stabiliser`.
    config : MethodConfig
        An instance of the method's own subclass.
    effort : "fast", "balanced" or "best"
    seed : int
    pixel_count : int
        Over all of the channel's planes. It bounds the affordable cost per pixel.
    backend : Backend
    report_progress : callable
        Takes the completed fraction of the fit, from 0 to 1.
    stack : StackJob, optional
        Present if the planes will be denoised with their neighbours.
    """

    load_sample: Callable[[], list[Floats]]
    sample_count: int
    stabiliser: Stabiliser
    config: MethodConfig
    effort: str
    seed: int
    pixel_count: int
    backend: Backend
    report_progress: Callable[[float], None]
    stack: StackJob | None = None

    @functools.cached_property
    def sample(self) -> list[Floats]:
        """Finite, stabilised (H, W, S) windows from across the data, of at most a megapixel in total."""
        return self.load_sample()

    @property
    def noise(self) -> NoiseModel:
        """The stabiliser's noise model."""
        return self.stabiliser.noise


class Denoiser(Protocol):
    """A fitted method. It is thread-safe."""

    def get_halo(self, has_context: bool) -> Halo:
        """Return what a block needs on each side for its result to equal that of the whole array.

        Parameters
        ----------
        has_context : bool
            Whether the block may have neighbouring planes.
        """

    def denoise_block(self, block: Block) -> Floats:
        """Return a new array of the shape of `block.planes`.

        Parameters
        ----------
        block : Block
            It has a context only if the halo's `primary` is positive.
        """

    def get_state(self) -> StoredState:
        """Return the model file's entry, which `Method.restore` accepts."""


class Method(Protocol):
    """A denoising method. A module that defines these four functions implements the protocol."""

    def create_stabiliser(self, noise: NoiseModel) -> Stabiliser:
        """Return the transform into the units in which the method works.

        Parameters
        ----------
        noise : NoiseModel
        """

    def estimate_network_pixel_count(self, config: MethodConfig, effort: str, pixel_count: int) -> int | None:
        """Return the cost of fitting and applying, in pixels through a network; None if there is none.

        Parameters
        ----------
        config, effort, pixel_count
            As in `FitJob`.
        """

    def fit(self, job: FitJob) -> Denoiser:
        """Fit a denoiser to one channel.

        Parameters
        ----------
        job : FitJob
        """

    def restore(self, state: StoredState, noise: NoiseModel, backend: Backend) -> Denoiser:
        """Validate a stored state, and return its denoiser.

        Parameters
        ----------
        state : dict
            From `Denoiser.get_state`, possibly through a damaged file.
        noise : NoiseModel
            The channel's noise model.
        backend : Backend
        """
