"""Denoises each plane alone, with a pretrained network and optionally NL-Ridge guided by it."""

from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.nl_ridge_plan import (
    DEFAULT_PATCH_SIZE,
    DEFAULT_SEARCH_SIZE,
    MAX_SEARCH_SIZE,
    NLRidgeConfig,
)
from fastdenoise.backends.protocol import Backend
from fastdenoise.checks import validate_number
from fastdenoise.exceptions import DataError
from fastdenoise.methods.blocks import Halo
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.inference import MAX_AUGMENTATION_COUNT, apply_network
from fastdenoise.network.pretrained import CONDITION_COUNT, compute_noise_conditions, load_pretrained_network
from fastdenoise.network.serialisation import StoredState, decode_denoising_network, encode_network
from fastdenoise.noise import NoiseModel
from fastdenoise.runtime.threads import parallel_map

_GUIDE_HALO = 25  # pixels; farther from a tile's edge, its effect on the guide is too small to move NL-Ridge
_MIN_GREY_CORRELATION = 0.98  # between the noise of colour samples


def _compute_mean_sample_correlation(noise: NoiseModel, sample_count: int) -> float:
    if sample_count == 1:
        return 0.0
    return float(noise.sample_correlation(sample_count)[np.triu_indices(sample_count, 1)].mean())


def _is_grey_as_colour(noise: NoiseModel, sample_count: int) -> bool:
    """Return True for a grey image saved as RGB. A camera may be as correlated, but has chroma noise."""
    is_correlated = _compute_mean_sample_correlation(noise, sample_count) > _MIN_GREY_CORRELATION
    return is_correlated and noise.chroma_correlation is None


def select_network_name(noise: NoiseModel, sample_count: int, effort: str) -> str:
    """Return the name of the pretrained single-plane network for a channel.

    Parameters
    ----------
    noise : NoiseModel
        In the data's units.
    sample_count : int
        Colour samples per pixel, S.
    effort : "fast", "balanced" or "best"
    """
    if sample_count == 3 and not _is_grey_as_colour(noise, sample_count):
        return "colour"
    return "fast" if effort == "fast" else "grey"


@dataclass
class SinglePlaneDenoiser:
    """The mean of a network's test-time augmentations, blended with NL-Ridge by `nl_ridge_weight`."""

    architecture: Architecture
    weights: Floats
    noise: NoiseModel
    backend: Backend
    augmentation_count: int = 1
    nl_ridge_weight: float = 0
    nl_ridge_search_size: int = DEFAULT_SEARCH_SIZE

    def __post_init__(self) -> None:
        self._network = self.backend.create_network(self.architecture, self.weights)
        lags, network_sample_count = self.noise.autocorrelation, self.architecture.input_channel_count
        self._allow_transpose = np.allclose(lags, lags.T, atol=0.05)  # a scanner's noise is anisotropic
        sample_correlation = _compute_mean_sample_correlation(self.noise, network_sample_count)
        self.conditions = compute_noise_conditions(lags, sample_correlation)

    @property
    def halo(self) -> Halo:
        """The receptive field of the network, or of NL-Ridge and its guide."""
        filter_halo = (
            self.nl_ridge_search_size + DEFAULT_PATCH_SIZE + _GUIDE_HALO if self.nl_ridge_weight else 0
        )
        return Halo(max(self.architecture.halo, filter_halo))

    def _apply_network(self, planes: Floats) -> Floats:
        sample_count = planes.shape[3]
        if sample_count == self.architecture.input_channel_count:
            return apply_network(
                self._network, planes, self.conditions, self.augmentation_count, self._allow_transpose
            )
        if (channel_count := self.architecture.input_channel_count) != 1:
            raise DataError(
                f"the model is damaged: its network takes {channel_count} samples, not {sample_count}"
            )
        if _is_grey_as_colour(self.noise, sample_count):
            grey: Floats = planes.mean(axis=3, keepdims=True)
            return planes - grey + self._apply_network(grey)
        return np.concatenate(
            [self._apply_network(planes[..., index, None]) for index in range(sample_count)], axis=3
        )

    def denoise_planes(self, planes: Floats) -> Floats:
        """Return a new array with each of the finite, stabilised (N, H, W, S) planes denoised.

        Parameters
        ----------
        planes : ndarray, (N, H, W, S)
            In noise standard deviations.
        """
        guides, sample_count = self._apply_network(planes), planes.shape[3]
        if not self.nl_ridge_weight or _is_grey_as_colour(self.noise, sample_count):
            return guides
        correlations = self.noise.autocorrelation, self.noise.sample_correlation(sample_count)
        config = NLRidgeConfig(*correlations, search_size=self.nl_ridge_search_size)

        def filter_plane(index: int) -> Floats:
            return self.backend.apply_nl_ridge(planes[index], guides[index], config)

        filtered = np.stack(parallel_map(filter_plane, range(len(planes))))
        return guides + np.float32(self.nl_ridge_weight) * (filtered - guides)

    def get_state(self) -> StoredState:
        """Return the single-plane keys of a model file's entry."""
        return encode_network(self.architecture, self.weights) | {
            "views": self.augmentation_count,
            "filter_share": self.nl_ridge_weight,
            "filter_search": self.nl_ridge_search_size,
        }

    @classmethod
    def restore(cls, state: StoredState, noise: NoiseModel, backend: Backend) -> "SinglePlaneDenoiser":
        """Validate the result of `get_state`, and return its denoiser.

        Parameters
        ----------
        state : dict
            An entry of a model file.
        noise : NoiseModel
            In the data's units.
        backend : Backend
            Runs the network.
        """
        return cls(
            *decode_denoising_network(state, CONDITION_COUNT),
            noise,
            backend,
            validate_number("views", state["views"], int, 1, MAX_AUGMENTATION_COUNT),
            validate_number("filter_share", state["filter_share"], float, 0, 1),
            validate_number("filter_search", state["filter_search"], int, 15, MAX_SEARCH_SIZE, odd=True),
        )


def build_probe_denoiser(noise: NoiseModel, sample_count: int) -> SinglePlaneDenoiser:
    """Return the cheapest denoiser, with which validation tries a noise model: one pass on the CPU.

    Parameters
    ----------
    noise : NoiseModel
        In the data's units.
    sample_count : int
        Colour samples per pixel, S.
    """
    name = select_network_name(noise, sample_count, "fast")
    return SinglePlaneDenoiser(*load_pretrained_network(name), noise, NumpyBackend())
