"""The public pixel bank."""

import numbers

from fastdenoise.backends.cpu import pixel_bank as cpu
from fastdenoise.backends.images import KernelArray
from fastdenoise.checks import validate_number
from fastdenoise.exceptions import SettingError
from fastdenoise.kernels.dispatch import select_device


def _validate_search(
    candidates: int, patch: int, spread: float, seed: int, own_pixel: str
) -> cpu.SearchParameters:
    if not (isinstance(spread, numbers.Real) and 0 < float(spread) <= cpu.MAX_SPREAD):
        raise SettingError(f"spread must be a number above 0 and up to {cpu.MAX_SPREAD:.0f}, not {spread!r}")
    if own_pixel not in cpu.OWN_PIXEL_RULES:
        raise SettingError(f"own_pixel must be 'always', 'never' or 'drawn', not {own_pixel!r}")
    seed = validate_number("seed", seed, int, 0, cpu.MAX_SEED)
    return (
        validate_number("candidates", candidates, int, 1, cpu.MAX_CANDIDATES),
        validate_number("patch", patch, int, 1, cpu.MAX_PATCH, odd=True),
        float(spread),
        seed - (seed >> 63 << 64),  # the same 64 bits, as a signed integer
        cpu.OWN_PIXEL_RULES.index(own_pixel),
    )


def pixel_bank(
    image: KernelArray,
    k: int = 10,
    candidates: int = 1024,
    patch: int = 7,
    spread: float = 15,
    seed: int = 0,
    *,
    return_indices: bool = False,
    own_pixel: str = cpu.DEFAULT_OWN_PIXEL,
    device: str = "auto",
) -> KernelArray:
    """For each pixel, find the `k` pixels with the most similar patches among random nearby candidates.

    This is Algorithm 2 of ZS-HPD [1]_.

    Parameters
    ----------
    image : array, (H, W) or (H, W, C)
        Any real dtype. Patches are compared by the L1 distance of their luminance.
    k, candidates : int
        How many pixels are kept, and how many are sampled, with replacement. A candidate outside the image
        is skipped; where fewer than `k` remain, the last one repeats.
    patch : int
        The odd side of the patches, in pixels. 7 suits strong noise, 5 weak.
    spread : float
        The standard deviation of the candidates' offsets, in pixels.
    seed : int
        Selects the same candidates on any device and any number of threads.
    return_indices : bool
        Also return each entry's row and column, as int32 of shape (H, W, K, 2).
    own_pixel : "always", "never" or "drawn"
        Whether a pixel is one of its own candidates.
    device : "auto", "cpu" or "cuda"
        "auto" selects the device that holds `image`.

    Returns
    -------
    bank : array, (H, W, C, K)
        In the image's dtype, nearest first. Distances with a relative difference under
        `candidates` × 2⁻²² may come in either order.

    References
    ----------
    .. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.

    Examples
    --------
    >>> pixel_bank(np.zeros((64, 48), np.uint16), k=4).shape
    (64, 48, 1, 4)
    """
    search = _validate_search(candidates, patch, spread, seed, own_pixel)
    k = validate_number("k", k, int, 1, min(cpu.MAX_K, search[0]))
    if select_device(image, device) == "cuda":
        from fastdenoise.backends.cuda import pixel_bank as cuda

        bank, indices = cuda.build_bank(image, k, search, return_indices)
    else:
        bank, indices = cpu.build_bank(image, k, search, return_indices)
    return (bank, indices) if return_indices else bank
