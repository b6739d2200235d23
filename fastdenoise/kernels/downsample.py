"""The public gradient-guided downsampler."""

from fastdenoise.backends.cpu import downsample as cpu
from fastdenoise.backends.images import KernelArray
from fastdenoise.checks import validate_number
from fastdenoise.kernels.dispatch import select_device


def gradient_downsample(
    image: KernelArray, window: int = 5, *, device: str = "auto"
) -> tuple[tuple[KernelArray, KernelArray], tuple[KernelArray, KernelArray]]:
    """Split an image into two half-size pairs: each 2×2 block's low- and high-gradient pixels.

    This is Algorithm 1 of ZS-HPD [1]_.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
        Any real dtype. An odd last row or column is dropped.
    window : int
        The odd side, in pixels, of the square over which the signed Sobel responses are averaged. 5 suits
        most noise.
    device : "auto", "cpu" or "cuda"
        "auto" selects the device that holds `image`.

    Returns
    -------
    (x_low, y_low), (x_high, y_high)
        The blocks' pixels in order of increasing gradient, ties in raster order. Each is H//2 by W//2,
        with the image's dtype and channels.

    References
    ----------
    .. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.

    Examples
    --------
    >>> (x_low, y_low), (x_high, y_high) = gradient_downsample(np.zeros((64, 48, 3), np.uint8))
    >>> x_low.shape
    (32, 24, 3)
    """
    window = validate_number("window", window, int, 1, cpu.MAX_WINDOW, odd=True)
    if select_device(image, device) == "cuda":
        from fastdenoise.backends.cuda import downsample as cuda

        out = cuda.downsample_image(image, window)
    else:
        out = cpu.downsample_image(image, window)
    return (out[0], out[1]), (out[2], out[3])
