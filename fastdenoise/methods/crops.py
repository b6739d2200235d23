"""Random crops of a fit's sample, for training batches."""

from collections.abc import Sequence

import numpy as np

from fastdenoise.network.inference import orient_planes


def sample_random_crops(
    images: Sequence[np.ndarray], side: int, count: int, rng: np.random.Generator, *, augment: bool
) -> np.ndarray:
    """Return (N, h, w, ...) crops with about `count` × `side`² pixels, or as many as `images` have.

    Parameters
    ----------
    images : sequence of ndarray, (H, W, ...)
        Each is chosen with a probability proportional to its area.
    side : int
        The maximum height and width of a crop, in pixels.
    count : int
        The number of crops of full size.
    rng : numpy.random.Generator
    augment : bool
        Flip each crop at random, and transpose it at random if it is square.
    """
    areas = np.array([image.shape[0] * image.shape[1] for image in images])
    reference = images[rng.choice(len(images), p=areas / areas.sum())]
    height, width = (min(side, size) for size in reference.shape[:2])
    count = max(1, min(count * side**2, int(areas.sum())) // (height * width))
    areas *= [image.shape[0] >= height and image.shape[1] >= width for image in images]
    indices = rng.choice(len(images), count, p=areas / areas.sum())
    crops = []
    for index, (y_fraction, x_fraction) in zip(indices, rng.random((count, 2)), strict=True):
        image = images[index]
        top = int(y_fraction * (image.shape[0] - height + 1))
        left = int(x_fraction * (image.shape[1] - width + 1))
        crop = image[None, top : top + height, left : left + width]
        crops.append(orient_planes(crop, int(rng.integers(8 if height == width else 4))) if augment else crop)
    return np.ascontiguousarray(np.concatenate(crops))
