"""Random tensors and Fourier filters, on torch's default device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def compute_squared_frequency(shape: Sequence[int], scales: Sequence[float]) -> Tensor:
    """Return the squared frequency of each `rfftn` bin, in cycles per sample times each axis's scale.

    Parameters
    ----------
    shape : sequence of int
        Of the real tensor.
    scales : sequence of float
        One per axis.
    """
    total = torch.zeros(())
    for axis, (length, scale) in enumerate(zip(shape, scales, strict=True)):
        trailing_count = len(shape) - 1 - axis
        frequency = torch.fft.fftfreq(length) if trailing_count else torch.fft.rfftfreq(length)
        total = total + (scale * frequency).square().reshape(-1, *[1] * trailing_count)
    return total


def apply_transfer_function(values: Tensor, transfer: Tensor, axis_count: int) -> Tensor:
    """Filter the last `axis_count` axes of `values` periodically.

    Parameters
    ----------
    values : Tensor
    transfer : Tensor
        Broadcasts against the `rfftn` of those axes.
    axis_count : int
    """
    axes = tuple(range(-axis_count, 0))
    spectrum = torch.fft.rfftn(values, dim=axes) * transfer
    return torch.fft.irfftn(spectrum, values.shape[-axis_count:], dim=axes)


def blur_gaussian(values: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Blur the last `len(sigmas)` axes periodically.

    Parameters
    ----------
    values : Tensor
    sigmas : sequence of float
        Standard deviations, in samples.
    """
    squared_frequency = compute_squared_frequency(values.shape[-len(sigmas) :], sigmas)
    return apply_transfer_function(values, torch.exp(-2 * math.pi**2 * squared_frequency), len(sigmas))


def generate_field(shape: Sequence[int], exponent: float, cutoff: float, axis_count: int) -> Tensor:
    """Return unit-variance noise whose amplitude falls as 1/f^exponent and fades above `cutoff`.

    Parameters
    ----------
    shape : sequence of int
    exponent : float
    cutoff : float
        In cycles per sample.
    axis_count : int
        The number of trailing axes that are filtered.
    """
    frequency = compute_squared_frequency(shape[-axis_count:], [1] * axis_count).sqrt()
    transfer = (frequency + 0.015) ** -exponent * torch.exp(-(frequency / cutoff).square())
    field = apply_transfer_function(torch.randn(tuple(shape)), transfer, axis_count)
    return (field - field.mean()) / (field.std() + 1e-9)


def sample_log_normal(sigma: float, *shape: int) -> Tensor:
    """Return log-normal values with median 1.

    Parameters
    ----------
    sigma : float
        The standard deviation of their logarithm.
    *shape : int
    """
    return (sigma * torch.randn(shape)).exp()
