"""Denoises each plane of a stack with a network that also sees means of the neighbouring planes."""

import functools
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.multiplane import compute_features
from fastdenoise.backends.cpu.scratch import allocate_aligned
from fastdenoise.backends.protocol import Backend
from fastdenoise.checks import validate_number
from fastdenoise.dct import create_dct_basis
from fastdenoise.methods.blocks import Block, Halo, PlaneContext
from fastdenoise.network.architecture import Architecture, Layer
from fastdenoise.network.inference import AUGMENTATIONS, MAX_AUGMENTATION_COUNT, orient_planes
from fastdenoise.network.interfaces import Network
from fastdenoise.network.multiplane import (
    CONDITION_COUNT,
    FEATURE_COUNT,
    MAX_PLANE_HALO,
    encode_conditions,
)
from fastdenoise.network.pretrained import compute_noise_conditions
from fastdenoise.network.serialisation import StoredState, decode_denoising_network, encode_network
from fastdenoise.noise import NoiseModel
from fastdenoise.noise.stack import StackNoise
from fastdenoise.runtime.threads import parallel_map

# How much more an error in an event's amplitude or timing counts than any other. It was a condition from
# 0 to 40 in pretraining. Higher values keep more of weak, brief events, and leave more noise in their traces.
EVENT_WEIGHT = 40.0
# Of a colour component, over a sample's. Under it the samples are copies, as in a grey image saved as RGB.
_MIN_COMPONENT_VARIANCE = 0.02


@dataclass
class MultiPlaneDenoiser:
    """A multi-plane network, and the noise that it is conditioned on.

    Colour samples are mixed into a mean and differences, each scaled to unit noise variance, which go
    through the network separately.
    """

    architecture: Architecture
    weights: Floats
    noise: NoiseModel
    stack_noise: StackNoise
    backend: Backend
    augmentation_count: int

    @functools.cached_property
    def network(self) -> Network:
        """The weights, bound on the backend."""
        return self.backend.create_network(self.architecture, self.weights)

    @property
    def halo(self) -> Halo:
        """The network works at half resolution, on features that reach one pixel farther."""
        return Halo(2 * self.architecture.halo + 1, MAX_PLANE_HALO, 1)

    def compute_basis(self, sample_count: int) -> Floats:
        """Return the (C, S) matrix from samples to the components that have noise, each of unit variance.

        Parameters
        ----------
        sample_count : int
            Colour samples per pixel, S.
        """
        basis = create_dct_basis(sample_count)
        variances = np.einsum("cs,st,ct->c", basis, self.noise.sample_correlation(sample_count), basis)
        has_noise = variances > _MIN_COMPONENT_VARIANCE
        return np.asarray(basis[has_noise] / np.sqrt(variances[has_noise, None]), np.float32)

    def compute_conditions(self, context: PlaneContext, component_count: int, event_weight: float) -> Floats:
        """Return the conditions of each plane's components, (N × C, CONDITION_COUNT).

        Parameters
        ----------
        context : PlaneContext
            Of N planes.
        component_count : int
            C, the number of rows of `compute_basis`.
        event_weight : float
            As `EVENT_WEIGHT`; 0 asks for the least squared error.
        """
        noise, plane_count = self.noise, len(context.indices)
        autocorrelations = [noise.autocorrelation] + [noise.chroma_autocorrelation] * (component_count - 1)
        lags = [
            [*compute_noise_conditions(each, 0)[:-1], *self.stack_noise.plane_correlations]
            for each in autocorrelations
        ]
        image_count = plane_count * component_count
        conditions = encode_conditions(
            np.tile(lags, (plane_count, 1)),
            np.tile([context.axis == "Z", context.axis == "T"], (image_count, 1)),
            np.full((image_count, 1), event_weight),
            np.full((image_count, 1), self.stack_noise.row_sigma),
            context.plane_counts.repeat(component_count, axis=0),
        )
        return np.asarray(conditions, np.float32)

    def compute_features(self, block: Block, basis: Floats, augmentation_index: int = 0) -> Floats:
        """Return the network's input, (N × C, h' / 2, w' / 2, 64), for one augmentation of a block.

        Parameters
        ----------
        block : Block
            (N, h, w, S) planes in noise standard deviations.
        basis : ndarray, (C, S)
            From `compute_basis`.
        augmentation_index : int
            Into `AUGMENTATIONS`.
        """
        assert block.context is not None
        *offsets, orientation = AUGMENTATIONS[augmentation_index]
        multiple = 2 * self.architecture.size_multiple
        rows, columns = (
            np.pad(np.arange(size), (offset, -(size + offset) % multiple), "reflect")[
                :: -1 if is_flipped else 1
            ].copy()
            for size, offset, is_flipped in zip(
                block.planes.shape[1:3], offsets, (orientation & 1, orientation & 2), strict=True
            )
        )
        shape = (len(block.planes), len(basis), len(rows) // 2, len(columns) // 2, 4 * FEATURE_COUNT)
        features, context = allocate_aligned(*shape), block.context
        compute_features(
            block.planes,
            context.pool,
            context.indices,
            context.weights,
            context.shifts,
            block.origin,
            rows,
            columns,
            basis,
            features,
        )
        return features.reshape(-1, *shape[2:])

    def denoise_block(self, block: Block) -> Floats:
        """Return the denoised planes of a block that has a context.

        Parameters
        ----------
        block : Block
            (N, h, w, S) planes in noise standard deviations.
        """
        assert block.context is not None
        plane_count, height, width, sample_count = block.planes.shape
        basis = self.compute_basis(sample_count)
        conditions = self.compute_conditions(
            block.context, len(basis), EVENT_WEIGHT * (block.context.axis != "Z")
        )

        def compute_changes(augmentation_index: int) -> Floats:
            top, left, orientation = AUGMENTATIONS[augmentation_index]
            features = self.compute_features(block, basis, augmentation_index)
            changes = self.network.forward_blended(features, conditions)
            return orient_planes(changes, orientation & 3)[:, top : top + height, left : left + width]

        total, *others = parallel_map(compute_changes, range(self.augmentation_count))
        for other in others:
            total += other
        components = np.moveaxis(total.reshape(plane_count, len(basis), height, width), 1, 3)
        # The rows of the basis are orthogonal, so this is its pseudo-inverse.
        unmixing = basis / (np.square(basis).sum(axis=1, keepdims=True) * np.float32(self.augmentation_count))
        return block.planes + (components * unmixing[0] if len(basis) == 1 else components @ unmixing)

    def get_state(self) -> StoredState:
        """Return the `multi_plane` entry of a model file."""
        settings = {"augmentation_count": self.augmentation_count, "stack_noise": self.stack_noise.to_dict()}
        return encode_network(self.architecture, self.weights) | settings

    @classmethod
    def restore(cls, state: StoredState, noise: NoiseModel, backend: Backend) -> "MultiPlaneDenoiser":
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
        architecture, weights = decode_denoising_network(state, CONDITION_COUNT)
        last = architecture.layers[-1]
        if last != Layer("conv", last.input_channel_count, 4 * FEATURE_COUNT, kernel_size=1):
            raise ValueError(
                f"the last layer must be a linear 1×1 convolution to {4 * FEATURE_COUNT} channels"
            )
        count = validate_number(
            "augmentation_count", state["augmentation_count"], int, 1, MAX_AUGMENTATION_COUNT
        )
        return cls(architecture, weights, noise, StackNoise.from_dict(state["stack_noise"]), backend, count)
