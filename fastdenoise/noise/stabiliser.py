"""The variance-stabilising transform of a noise model, for all samples of a pixel."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastdenoise.arrays import Floats
from fastdenoise.exceptions import SettingError
from fastdenoise.noise.model import NoiseModel
from fastdenoise.noise.sigma_map import BlockPosition
from fastdenoise.noise.synthesis import NormalField
from fastdenoise.noise.transform import Transform


class Stabiliser:
    """Converts between the data's units and noise units, in which the noise has unit variance.

    It depends only on the model, and is thread-safe. Arrays have their samples on the last axis.

    Parameters
    ----------
    noise : NoiseModel
        Must not be silent.
    """

    def __init__(self, noise: NoiseModel) -> None:
        if noise.is_silent:
            raise SettingError("a noise model without noise has no stabiliser: give it a gain or read noise")
        self.noise = noise
        self._transforms = [
            Transform(dataclasses.replace(noise, gain=noise.gain * scale**2, read=noise.read * scale))
            for scale in noise.sample_scales or (1.0,)
        ]
        self._get_normal_field = functools.cache(functools.partial(NormalField, noise))

    def forward(self, tile: NDArray[np.generic], position: BlockPosition | None = None) -> Floats:
        """Convert levels to noise units. Non-finite values stay non-finite.

        Parameters
        ----------
        tile : ndarray of any real dtype, shape (..., S)
            Levels in the data's units.
        position : BlockPosition, optional
            The location of a `tile` of shape (..., H, W, S). The model's `sigma_map` applies only with it.

        Returns
        -------
        ndarray of float32, in the shape of `tile`
        """
        parts = [transform.forward(tile[index]) for transform, index in self._iterate_samples(tile.shape)]
        stabilised = _join_samples(parts)
        if (factors := self.noise.evaluate_sigma_map(position, tile.shape)) is not None:
            stabilised /= factors.astype(np.float32)
        return stabilised

    def inverse(
        self,
        stabilised: NDArray[np.floating],
        dtype: DTypeLike = np.float32,
        position: BlockPosition | None = None,
    ) -> NDArray[np.floating]:
        """Return the true levels whose noisy values have the mean `stabilised` after `forward`.

        Parameters
        ----------
        stabilised : ndarray, shape (..., S)
            Denoised values in noise units.
        dtype : floating-point dtype
            Of the result, which is in the data's units.
        position : BlockPosition, optional
            As in `forward`.
        """
        if (factors := self.noise.evaluate_sigma_map(position, stabilised.shape)) is not None:
            stabilised = stabilised * factors.astype(np.float32)
        parts = [
            transform.inverse(stabilised[index])
            for transform, index in self._iterate_samples(stabilised.shape)
        ]
        return _join_samples(parts).astype(dtype, copy=False)

    def add_noise(self, clean: Floats, rng: np.random.Generator) -> Floats:
        """Return `clean` plus synthetic noise with the model's photon statistics, clipping and correlation.

        Parameters
        ----------
        clean : ndarray of float32, shape (N, H, W, S)
            In noise units. It is the expected value of the result.
        rng : numpy.random.Generator
        """
        normal = self._get_normal_field(*clean.shape[1:]).draw_planes(len(clean), rng)
        samples = self._iterate_samples(clean.shape)
        return _join_samples(
            [transform.add_noise(clean[index], normal[index]) for transform, index in samples]
        )

    def _iterate_samples(self, shape: tuple[int, ...]) -> Iterator[tuple[Transform, tuple[slice, ...]]]:
        """Yield each transform with the index of the samples that it applies to."""
        if len(self._transforms) == 1:
            yield self._transforms[0], ()
            return
        self.noise.check_samples(shape[-1])
        for sample, transform in enumerate(self._transforms):
            yield transform, (*[slice(None)] * (len(shape) - 1), slice(sample, sample + 1))


def _join_samples[Scalar: np.floating](parts: list[NDArray[Scalar]]) -> NDArray[Scalar]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
