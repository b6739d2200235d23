"""The fitted state of one channel."""

from dataclasses import dataclass, field

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.protocol import Backend
from fastdenoise.methods.interfaces import Denoiser
from fastdenoise.noise import NoiseModel, Stabiliser


@dataclass(frozen=True)
class ChannelModel:
    """If `noise` is silent there is no stabiliser or denoiser, and planes pass through unchanged."""

    noise: NoiseModel
    stabiliser: Stabiliser | None = None
    denoiser: Denoiser | None = None
    backend: Backend = field(default_factory=NumpyBackend)
    allows_neighbours: bool = True  # False if the planes of the fit were copies, or shared too much noise
