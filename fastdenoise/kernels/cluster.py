"""The public local clustering statistic."""

from fastdenoise.backends.cpu import cluster_statistic as cpu
from fastdenoise.backends.images import KernelArray
from fastdenoise.checks import validate_number
from fastdenoise.kernels.dispatch import select_device


def cluster_statistic(
    image: KernelArray, radius: int = 3, *, device: str = "auto"
) -> tuple[KernelArray, KernelArray]:
    """Find the best split of the disc around each pixel into a darker and a brighter group [1]_.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
        Any real dtype. A colour image is reduced to its luminance.
    radius : int
        The disc holds the pixels with dy² + dx² ≤ radius². 3 suits fine detail, 6 large flat regions.
    device : "auto", "cpu" or "cuda"
        "auto" selects the device that holds `image`.

    Returns
    -------
    statistic, cut : arrays, (H, W)
        The largest ratio of the between-group to the within-group sum of squares, and the lower group's
        maximum at that split, in the image's units. The ratio is 0 on a constant disc, near 1.75 in
        Gaussian noise and infinite for two constant groups. Both are NaN where the disc holds a NaN or an
        infinity, and both are float32 unless the image's dtype needs float64.

    References
    ----------
    .. [1] P. S. Mukherjee and P. Qiu, "Image Denoising by a Local Clustering Framework", Journal of
       Computational and Graphical Statistics, 2015.

    Examples
    --------
    >>> statistic, cut = cluster_statistic(np.repeat([[2, 2, 7, 7]], 4, axis=0), radius=1)
    >>> statistic[0].tolist(), cut[0].tolist()
    ([0.0, inf, inf, 0.0], [2.0, 2.0, 2.0, 7.0])
    """
    radius = validate_number("radius", radius, int, 1, cpu.MAX_RADIUS)
    if select_device(image, device) == "cuda":
        from fastdenoise.backends.cuda import cluster_statistic as cuda

        return cuda.compute_statistic(image, radius)
    return cpu.compute_statistic(image, radius)
