"""Straightforward float64 implementations of the image kernels, for testing the CPU and CUDA kernels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage


def add_channel_axis(image):
    return image.reshape(*image.shape[:2], -1)


def compute_luminance(image):
    image = add_channel_axis(image).astype(np.float64)
    return image @ [0.299, 0.587, 0.114] if image.shape[2] == 3 else image.mean(axis=2)


def get_windows(plane, side):
    """The square about each pixel, as (H, W, side, side)."""
    return sliding_window_view(np.pad(plane, side // 2, "reflect"), (side, side))


def split_blocks(image):
    """The pixels of each 2×2 block in raster order, along a new first axis."""
    height, width = image.shape[0] // 2 * 2, image.shape[1] // 2 * 2
    return np.stack([image[y:height:2, x:width:2] for y in (0, 1) for x in (0, 1)])


def compute_gradient_magnitude(image, window):
    """Algorithm 1, steps 2 to 4, up to a constant factor: sums stay exact on whole numbers."""
    plane = add_channel_axis(image).astype(np.float64).sum(axis=2)
    gradient_y, gradient_x = (
        get_windows(ndimage.sobel(plane, a, mode="mirror"), window).sum(axis=(2, 3)) for a in (0, 1)
    )
    return np.sqrt(gradient_y**2 + gradient_x**2)


def downsample_image(image, window):
    order = np.argsort(split_blocks(compute_gradient_magnitude(image, window)), axis=0, kind="stable")
    out = np.take_along_axis(split_blocks(image), order if image.ndim == 2 else order[..., None], axis=0)
    return (out[0], out[1]), (out[2], out[3])


def compute_patch_distances(image, patch, rows, columns):
    """L1 distance from each pixel's patch to those at `rows`, `columns`, which are (H, W, N)."""
    patches = get_windows(compute_luminance(image), patch)
    return np.stack(
        [
            np.abs(patches[rows[..., n], columns[..., n]] - patches).sum(axis=(2, 3))
            for n in range(rows.shape[2])
        ],
        axis=2,
    )


def compute_bank_indices(image, k, patch, offsets):
    """Algorithm 2, steps 6 to 11, given each pixel's candidates as offsets of shape (H, W, M, 2)."""
    height, width = image.shape[:2]
    patches = get_windows(compute_luminance(image), patch)
    indices = np.empty((height, width, k, 2), int)
    for y, x in np.ndindex(height, width):
        positions = offsets[y, x] + (y, x)
        positions = positions[((positions >= 0) & (positions < (height, width))).all(axis=1)]
        if len(positions) == 0:
            positions = np.array([(y, x)])
        distances = np.abs(patches[positions[:, 0], positions[:, 1]] - patches[y, x]).sum(axis=(1, 2))
        indices[y, x] = positions[
            np.argsort(distances, kind="stable")[np.minimum(range(k), len(positions) - 1)]
        ]
    return indices


def create_disc_mask(radius):
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return dy**2 + dx**2 <= radius**2


def gather_discs(image, radius):
    """The luminance in the disc about each pixel, as (H, W, N)."""
    return get_windows(compute_luminance(image), 2 * radius + 1)[:, :, create_disc_mask(radius)]


def compute_explained_fraction(values, cut):
    """T / (1 + T) when each disc of `values` is split at its `cut`: between-group over total squares."""
    values, cut = values - values[..., :1], cut - values[..., 0]
    mean = values.mean(axis=-1)
    between = np.zeros_like(mean)
    for group in (values <= cut[..., None], values > cut[..., None]):
        size = group.sum(axis=-1)
        between += size * ((values * group).sum(axis=-1) / np.maximum(size, 1) - mean) ** 2
    total = ((values - mean[..., None]) ** 2).sum(axis=-1)
    return between / np.where(total > 0, total, 1)


def compute_best_fraction(image, radius):
    """The largest T / (1 + T) over every cut, which unlike T is finite."""
    values = gather_discs(image, radius)
    return np.max([compute_explained_fraction(values, cut) for cut in np.moveaxis(values, -1, 0)], axis=0)


def apply_nl_ridge(noisy, guide, autocorrelation, patch_size, group_size, stride, search_size):
    """NL-Ridge's second pass with affine weights, on channels that are already opponent channels.

    The image must end with a whole reference patch, and each window must hold a whole group.
    """
    height, width, channels = noisy.shape
    noisy_patches, guide_patches = (
        sliding_window_view(i, (patch_size, patch_size), (0, 1)) for i in (noisy, guide)
    )
    corners = np.argwhere(np.ones((height - patch_size + 1, width - patch_size + 1)))
    correlation = np.pad(np.ones((1, 1)) if autocorrelation is None else autocorrelation, search_size)
    taper = np.outer(np.kaiser(patch_size, 2), np.kaiser(patch_size, 2))
    total, weight = np.zeros(noisy.shape), np.zeros(noisy.shape)
    for y, x in corners[(corners % stride == 0).all(axis=1)]:
        neighbours = corners[np.abs(corners - (y, x)).max(axis=1) <= search_size // 2]
        distances = (
            (guide_patches[neighbours[:, 0], neighbours[:, 1], 0] - guide_patches[y, x, 0]) ** 2
        ).sum(axis=(1, 2))
        members = neighbours[np.argsort(distances)[:group_size]]
        lags = members[:, None] - members + len(correlation) // 2
        ridge = patch_size**2 * correlation[lags[..., 0], lags[..., 1]]
        for channel in range(channels):
            guides, values = (
                p[members[:, 0], members[:, 1], channel].reshape(group_size, -1).T.astype(np.float64)
                for p in (guide_patches, noisy_patches)
            )
            # Minimise |X θ - x|² + θᵀ D θ subject to Σθ = 1, by Lagrange's multiplier.
            gram, ones = guides.T @ guides, np.ones((group_size, 1))
            system = np.block([[gram + ridge, ones], [ones.T, np.zeros((1, 1))]])
            theta = np.linalg.solve(system, np.vstack([gram, ones.T]))[:group_size]
            for (v, u), estimate, noise_gain in zip(
                members, (values @ theta).T, (theta**2).sum(axis=0), strict=True
            ):
                total[v : v + patch_size, u : u + patch_size, channel] += (
                    taper * estimate.reshape(patch_size, patch_size) / noise_gain
                )
                weight[v : v + patch_size, u : u + patch_size, channel] += taper / noise_gain
    return total / weight


def compute_cluster_mean(image, radius, kappa, bandwidth):
    """Local clustering of an (H, W, S) image whose noise has unit variance."""
    values = gather_discs(image, radius)
    fractions = np.stack(
        [compute_explained_fraction(values, cut) for cut in np.moveaxis(values, -1, 0)], axis=-1
    )
    padded = np.pad(image.astype(np.float64), ((radius + 1,) * 2, (radius + 1,) * 2, (0, 0)), "reflect")
    patches = sliding_window_view(padded, (3, 3), (0, 1))
    out = np.empty(image.shape)
    for y, x in np.ndindex(image.shape[:2]):
        neighbours = patches[y : y + 2 * radius + 1, x : x + 2 * radius + 1][create_disc_mask(radius)]
        centre = len(neighbours) // 2
        weights = np.exp(-((neighbours - neighbours[centre]) ** 2).mean(axis=(1, 2, 3)) / (2 * bandwidth))
        fraction, upper = fractions[y, x].max(), values[y, x] > values[y, x, fractions[y, x].argmax()]
        if fraction > kappa * (2 / np.pi) / (1 - 2 / np.pi) * (1 - fraction):
            weights *= upper == upper[centre]
        out[y, x] = weights @ neighbours[:, :, 1, 1] / weights.sum()
    return out
