"""Synthetic 3-D specimens, imaged through a random point-spread function."""

import math

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from training.stacks.fields import (
    apply_transfer_function,
    blur_gaussian,
    compute_squared_frequency,
    generate_field,
    sample_log_normal,
)
from training.textures import sample_log_uniform

VOLUME_SHAPE = (160, 128, 128)


def _get_extent() -> Tensor:
    return torch.tensor(VOLUME_SHAPE)


def _generate_coordinates(spacing: float = 1.0) -> Tensor:
    """Return the (D, H, W, 3) voxel coordinates of a cubic lattice that fills the volume."""
    axes = [torch.arange(0, length, spacing) for length in VOLUME_SHAPE]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).float()


def _rasterise_points(points: Tensor, amplitudes: Tensor) -> Tensor:
    """Deposit (N, 3) points with trilinear weights, so that they lie between voxels."""
    corners = points.floor()[:, None] + torch.cartesian_prod(*[torch.arange(2.0)] * 3)
    weights = (1 - (corners - points[:, None]).abs()).prod(-1) * amplitudes[:, None]
    indices = (corners.long() % _get_extent()).unbind(-1)
    return torch.zeros(VOLUME_SHAPE).index_put_(indices, weights, accumulate=True)


def _generate_texture(rng: Generator, strength: float) -> Tensor:
    return (
        strength * generate_field(VOLUME_SHAPE, rng.uniform(0.5, 2), sample_log_uniform(rng, 0.08, 0.6), 3)
    ).exp()


def _generate_spots(rng: Generator) -> Tensor:
    count = int(sample_log_uniform(rng, 40, 20000))
    amplitudes = sample_log_normal(rng.uniform(0, 0.8), count)
    points = _rasterise_points(torch.rand(count, 3) * _get_extent(), amplitudes)
    return blur_gaussian(points, [sample_log_uniform(rng, 0.3, 2.5)] * 3)


def _generate_filaments(rng: Generator) -> Tensor:
    count, length = int(sample_log_uniform(rng, 6, 600)), int(sample_log_uniform(rng, 40, 600))
    heading = torch.randn(count, 1, 3) + rng.choice([0, 0, 3]) * torch.randn(3)
    direction = heading + sample_log_uniform(rng, 0.01, 0.2) * torch.randn(count, length, 3).cumsum(1)
    direction[..., 0] *= rng.choice([1, 1, 0.3])
    paths = torch.rand(count, 1, 3) * _get_extent() + 0.5 * functional.normalize(direction, dim=-1).cumsum(1)
    amplitudes = sample_log_normal(0.6, count, 1).expand(count, length)
    lines = _rasterise_points(paths.reshape(-1, 3), amplitudes.reshape(-1))
    return blur_gaussian(
        lines * _generate_texture(rng, rng.uniform(0, 0.5)), [sample_log_uniform(rng, 0.3, 2)] * 3
    )


def _generate_spheres(rng: Generator) -> Tensor:
    """Balls or shells of one size, from sparse to densely packed."""
    radius = sample_log_uniform(rng, 1.5, 9)
    spacing = radius * sample_log_uniform(rng, 2, 6)
    lattice = _generate_coordinates(spacing).reshape(-1, 3)
    points = lattice + rng.uniform(0.1, 0.6) * spacing * torch.randn_like(lattice)
    centres = _rasterise_points(points, sample_log_normal(rng.uniform(0, 0.4), len(points)))
    offsets = (_generate_coordinates() + _get_extent() // 2) % _get_extent() - _get_extent() // 2
    distance = offsets.norm(dim=-1)
    ball = (radius - distance + 0.5).clamp(0, 1)
    kernel = ball - rng.choice([0, 0, 1]) * (radius - distance - 1).clamp(0, 1)
    return apply_transfer_function(centres, torch.fft.rfftn(kernel), 3)


def _generate_membranes(rng: Generator) -> Tensor:
    field = generate_field(VOLUME_SHAPE, rng.uniform(0.5, 2), sample_log_uniform(rng, 0.015, 0.15), 3)
    depth = (field - rng.uniform(0, 1.8)) / sample_log_uniform(rng, 0.04, 0.4)
    body = rng.choice([0, 1]) * torch.sigmoid(2 * depth) + rng.choice([0.1, 1]) * torch.exp(-depth.square())
    return body * _generate_texture(rng, rng.uniform(0, 0.5))


def _generate_cells(rng: Generator) -> Tensor:
    """Deformed Voronoi cells, cut to a radius, with textured interiors and optional membranes."""
    count = int(sample_log_uniform(rng, 8, 300))
    deformation = generate_field((3, *VOLUME_SHAPE), 1, sample_log_uniform(rng, 0.02, 0.08), 3).movedim(0, -1)
    coordinates = (_generate_coordinates() + rng.uniform(0, 3) * deformation).reshape(-1, 3)
    scales = sample_log_normal(0.25, 3)
    distances = torch.cdist(coordinates * scales, torch.rand(count, 3) * _get_extent() * scales)
    nearest, index = distances.min(1)
    second_nearest = distances.scatter_(1, index[:, None], math.inf).amin(1)
    spacing = (math.prod(VOLUME_SHAPE) / count) ** (1 / 3)
    radii = spacing * sample_log_uniform(rng, 0.15, 1.2) * sample_log_normal(0.2, count)
    depth = torch.minimum(radii[index] - nearest, (second_nearest - nearest) / 2 - rng.choice([0, 0.7]))
    membrane = rng.choice([0, 0, 1, 3, -0.8]) * torch.exp(-depth.square() / rng.uniform(0.5, 5))
    body = (rng.choice([0.1, 1, 1]) * (depth + 0.5).clamp(0, 1) + membrane).clamp(min=0)
    brightness = sample_log_normal(rng.uniform(0, 0.6), count)[index]
    return (body * brightness).reshape(VOLUME_SHAPE) * _generate_texture(rng, rng.uniform(0, 0.5))


def _generate_tissue(rng: Generator) -> Tensor:
    return _generate_texture(rng, rng.uniform(0.2, 1))


_COMPONENTS = (
    *[_generate_spots] * 2,
    *[_generate_filaments] * 2,
    *[_generate_cells] * 4,
    *[_generate_membranes] * 2,
    _generate_spheres,
    _generate_tissue,
)


def _apply_optics(rng: Generator, volume: Tensor) -> Tensor:
    """Blur with a sectioning PSF, plus a wide-field cone or the signed fringes of transmitted light."""
    sigma = sample_log_uniform(rng, 0.25, 2)
    focused = blur_gaussian(volume, [sigma * sample_log_uniform(rng, 1, 4), sigma, sigma])
    modality = rng.choice(["sectioning", "wide-field", "transmitted"], p=[0.55, 0.33, 0.12])
    if modality == "sectioning":
        return focused
    defocus = (torch.fft.fftfreq(VOLUME_SHAPE[0]) * VOLUME_SHAPE[0])[:, None, None]
    squared_frequency = compute_squared_frequency(VOLUME_SHAPE[1:], (1, 1))
    cone = -2 * math.pi**2 * squared_frequency * (sample_log_uniform(rng, 0.1, 0.8) * defocus).square()
    transfer = torch.exp(cone - (defocus / sample_log_uniform(rng, 4, 30)).square())
    if modality == "transmitted":
        transfer = transfer * torch.sin(
            sample_log_uniform(rng, 2, 20) * defocus * squared_frequency + rng.normal()
        )
    blurred = apply_transfer_function(focused, torch.fft.fft(transfer, dim=0), 3)
    image = blurred / blurred.std() + rng.choice([0, 0.5, 2]) * focused / focused.std()
    return image - image.min()


def generate_volume(rng: Generator) -> Tensor:
    """Return a non-negative volume of `VOLUME_SHAPE` with maximum 1.

    Parameters
    ----------
    rng : Generator
        Draws the scalar parameters. Tensors are drawn from torch's global generator.
    """
    volume = torch.zeros(VOLUME_SHAPE)
    for _ in range(rng.integers(1, 4)):
        component = _COMPONENTS[rng.integers(len(_COMPONENTS))](rng)
        if rng.random() < 0.25:
            component = component * torch.sigmoid(
                rng.uniform(2, 10) * generate_field(VOLUME_SHAPE, 2, 0.02, 3)
            )
        volume += rng.uniform(0.2, 1) * component / (component.max() + 1e-9)
    image = _apply_optics(rng, volume).clamp(min=0)
    return image / (image.max() + 1e-9)
