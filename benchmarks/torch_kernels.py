"""The three public kernels written in torch, as baselines for their CUDA implementations."""

import math

import numpy as np
import torch
from torch.nn import functional


def _pad_reflect(planes: torch.Tensor, padding: int) -> torch.Tensor:
    return functional.pad(planes, (padding,) * 4, mode="reflect")


def downsample_with_torch(image: torch.Tensor, window: int = 5) -> torch.Tensor:
    """Return the baseline of `gradient_downsample`, as (4, H / 2, W / 2).

    Parameters
    ----------
    image : Tensor, (H, W)
    window : int
        In pixels.
    """
    sobel = torch.outer(image.new_tensor([1, 2, 1]), image.new_tensor([-1, 0, 1]))
    responses = functional.conv2d(_pad_reflect(image[None], 1), torch.stack([sobel, sobel.T])[:, None])
    squared_gradient = (
        functional.avg_pool2d(_pad_reflect(responses, window // 2), window, 1).square().sum(0, True)
    )
    order = functional.pixel_unshuffle(squared_gradient, 2).argsort(dim=0, stable=True)
    return functional.pixel_unshuffle(image[None], 2).gather(0, order)


def build_bank_with_torch(
    image: torch.Tensor, k: int = 10, candidate_count: int = 1024, patch: int = 7
) -> torch.Tensor:
    """Return the baseline of `pixel_bank`, as (k, H, W). All pixels share their offsets, which suits torch.

    Parameters
    ----------
    image : Tensor, (H, W)
    k, candidate_count, patch
        As in `pixel_bank`.
    """
    offsets = np.random.default_rng(0).normal(0, 15, (candidate_count, 2)).round().astype(int)
    max_offset, patch_radius = int(np.abs(offsets).max()), patch // 2
    padded, reference = (
        _pad_reflect(image[None], max_offset + patch_radius)[0],
        _pad_reflect(image[None], patch_radius),
    )
    nearest, bank = image.new_full((k, *image.shape), math.inf), image.expand(k, -1, -1)
    for batch in np.array_split(offsets + max_offset, -(-candidate_count // 64)):
        others = torch.stack(
            [padded[y : y + reference.shape[1], x : x + reference.shape[2]] for y, x in batch]
        )
        distances = functional.avg_pool2d((others - reference).abs(), (patch, 1), 1)
        distances = functional.avg_pool2d(distances, (1, patch), 1)
        nearest, order = torch.cat([nearest, distances]).topk(k, dim=0, largest=False)
        bank = torch.cat([bank, others[:, patch_radius:-patch_radius, patch_radius:-patch_radius]]).gather(
            0, order
        )
    return bank


def compute_statistic_with_torch(image: torch.Tensor, radius: int = 3) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the baseline of `cluster_statistic`: the (H, W) statistic and cut.

    Parameters
    ----------
    image : Tensor, (H, W)
    radius : int
        In pixels.
    """
    padded, (height, width) = _pad_reflect(image[None], radius)[0], image.shape
    offsets = [
        p for p in np.ndindex(2 * radius + 1, 2 * radius + 1) if math.dist(p, (radius, radius)) <= radius
    ]
    values = torch.stack([padded[y : y + height, x : x + width] for y, x in offsets], -1).sort().values
    centred, count = values - values.mean(-1, True), len(offsets)
    lower_counts = torch.arange(1, count, device=image.device)
    between, best = (
        centred.cumsum(-1)[..., :-1].square() * (count / (lower_counts * (count - lower_counts)))
    ).max(-1, True)
    return (between / (centred.square().sum(-1, True) - between))[..., 0], values.gather(-1, best)[..., 0]
