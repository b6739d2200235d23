"""The interface between the methods and a compute device."""

from typing import Protocol

from fastdenoise.arrays import Floats
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig
from fastdenoise.network.interfaces import NetworkBackend


class Backend(NetworkBackend, Protocol):
    """An array library on one device. Two backends that compare equal are interchangeable.

    `NetworkBackend` declares the transfers and the network operations. Device arrays pass between them
    without a copy to the host.
    """

    @property
    def name(self) -> str:
        """The value of the `backend` option that selects it."""

    @property
    def device(self) -> str:
        """The value of the `device` option that selects it."""

    @property
    def batch_pixel_count(self) -> int:
        """How many pixels of small planes to denoise in one batch."""

    def apply_nl_ridge(self, noisy: Floats, guide: Floats, config: NLRidgeConfig) -> Floats:
        """Denoise one plane with the second pass of NL-Ridge.

        Parameters
        ----------
        noisy, guide : ndarray, (H, W, S)
            The image and a first estimate of it, in noise standard deviations.
        config : NLRidgeConfig

        Returns
        -------
        ndarray of float32, (H, W, S)
        """

    def __hash__(self) -> int:
        """Self-test results are cached by backend."""
        return hash((self.name, self.device))
