"""The denoisers that fastdenoise is compared with. Each is given the true noise level."""

import functools
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.data import Cell, is_stack
from fastdenoise.dct import create_dct_basis
from fastdenoise.runtime.threads import count_available_threads


def _denoise_counts(
    denoise: Callable[[np.ndarray, float], np.ndarray], noisy: np.ndarray, cell: Cell
) -> np.ndarray:
    """Run a Gaussian denoiser between the Anscombe transform and its unbiased inverse."""
    photons, counts = np.linspace(0, 1.5 * cell.photons, 500), np.arange(4 * cell.photons + 30)
    mean_roots = stats.poisson.pmf(counts, photons[:, None]) @ (2 * np.sqrt(counts + 3 / 8))
    roots = 2 * np.sqrt(noisy / 255 * cell.photons + 3 / 8)
    return np.interp(denoise(roots, 1), mean_roots, photons) / cell.photons * 255


def denoise_bm3d(noisy: np.ndarray, cell: Cell) -> np.ndarray:
    """Run BM3D [1]_, with the Anscombe transform for Poisson noise, and with the clipping bias removed.

    Parameters
    ----------
    noisy : ndarray, (H, W) or (H, W, 3)
        In grey levels of 255.
    cell : Cell
        Gives the noise.

    References
    ----------
    .. [1] K. Dabov, A. Foi, V. Katkovnik and K. Egiazarian, "Image Denoising by Sparse 3-D
       Transform-Domain Collaborative Filtering", IEEE Transactions on Image Processing, 2007.
    """
    import bm3d as package

    denoise = package.bm3d_rgb if noisy.ndim == 3 else package.bm3d
    if cell.photons:
        return _denoise_counts(denoise, noisy, cell)
    result = denoise(noisy / 255, cell.sigma / 255) * 255
    if noisy.ndim == 2:
        return result
    levels = np.linspace(0, 255, 256)
    clip_distances = np.array([levels, 255 - levels]) / cell.sigma
    lower_bias, upper_bias = cell.sigma * (
        stats.norm.pdf(clip_distances) - clip_distances * stats.norm.sf(clip_distances)
    )
    return np.interp(result, levels + lower_bias - upper_bias, levels)


def denoise_bm4d(noisy: np.ndarray, cell: Cell) -> np.ndarray:
    """Denoise a volume with BM4D [1]_, given the true noise.

    Parameters
    ----------
    noisy : ndarray, (N, H, W)
        On a scale of 0 to 255.
    cell : Cell
        Gaussian or Poisson noise. Photon counts go through the Anscombe transform and its unbiased inverse.

    References
    ----------
    .. [1] M. Maggioni, V. Katkovnik, K. Egiazarian and A. Foi, "Nonlocal Transform-Domain Filter for
       Volumetric Data Denoising and Reconstruction", IEEE Transactions on Image Processing, 2013.
    """
    import bm4d

    return _denoise_counts(bm4d.bm4d, noisy, cell) if cell.photons else bm4d.bm4d(noisy, cell.sigma)


def _cast_to_uint8(noisy: np.ndarray) -> np.ndarray:
    return np.rint(noisy).clip(0, 255).astype(np.uint8)


def denoise_opencv(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Run OpenCV's non-local means.

    Parameters
    ----------
    noisy : ndarray, (H, W) or (H, W, 3)
    sigma : float
        Both are in grey levels of 255.
    """
    import cv2

    return cv2.fastNlMeansDenoising(_cast_to_uint8(noisy), None, sigma, 7, 21)


def denoise_opencv_stack(stack: np.ndarray, sigma: float) -> list[np.ndarray]:
    """Run OpenCV's non-local means over three planes, for all planes but the first and the last.

    Parameters
    ----------
    stack : ndarray, (N, H, W)
    sigma : float
        Both are in grey levels of 255.
    """
    import cv2

    planes = list(_cast_to_uint8(stack))
    return [
        cv2.fastNlMeansDenoisingMulti(planes, t, 3, None, sigma, 7, 21) for t in range(1, len(planes) - 1)
    ]


def denoise_bm3dcpu(noisy: np.ndarray, sigma: float, step: int) -> np.ndarray:
    """Run both passes of VapourSynth's BM3DCPU. It is parallel over frames, so an image is cut into strips.

    Parameters
    ----------
    noisy : ndarray, (H, W), (H, W, 3) or (N, H, W)
    sigma : float
        Both are in grey levels of 255.
    step : int
        The spacing of the reference blocks, in pixels.
    """
    import vapoursynth as vs

    vs.core.num_threads = thread_count = count_available_threads()
    is_colour = noisy.ndim == 3 and not is_stack(noisy)
    opponent = create_dct_basis(3).astype(np.float32)
    values = np.divide(noisy, 255, dtype=np.float32)
    values = values @ opponent.T if is_colour else values[..., None]
    if not is_stack(noisy):
        values = np.pad(values, ((0, -len(values) % thread_count), (0, 0), (0, 0)), "reflect")
        values = values.reshape(thread_count, -1, *values.shape[1:])
    length, height, width, sample_count = values.shape
    blank = vs.core.std.BlankClip(
        width=width, height=height, format=vs.YUV444PS if is_colour else vs.GRAYS, length=length
    )

    def fill_frame(n: int, f: "vs.VideoFrame") -> "vs.VideoFrame":
        frame = f.copy()
        for sample in range(sample_count):
            np.asarray(frame[sample])[:] = values[n, ..., sample]
        return frame

    clip = blank.std.ModifyFrame(blank, fill_frame)
    # Its PSNR is highest with a sigma 1.32 times the true one.
    settings = {"sigma": sigma * 33 / 25, "block_step": step, "bm_range": 16, "chroma": is_colour}
    clip = vs.core.bm3dcpu.BM3D(clip, ref=vs.core.bm3dcpu.BM3D(clip, **settings), **settings)
    frames = [clip.get_frame_async(n) for n in range(length)]  # `frames()` would run the garbage collector
    result = np.stack([np.dstack([frame.result()[s] for s in range(sample_count)]) for frame in frames]) * 255
    result = result @ opponent if is_colour else result[..., 0]
    return result if is_stack(noisy) else np.concatenate(result)[: len(noisy)]


class Peer(NamedTuple):
    name: str
    package: str
    denoise: Callable[[np.ndarray], np.ndarray]  # an image or a stack


def _denoise_each_plane(denoise: Callable[[np.ndarray], np.ndarray], noisy: np.ndarray) -> np.ndarray:
    return np.stack([denoise(plane) for plane in noisy]) if is_stack(noisy) else denoise(noisy)


def list_installed_peers(sigma: float) -> list[Peer]:
    """Return `denoise_bm3d`, OpenCV and, if VapourSynth is installed, BM3DCPU at four steps.

    Parameters
    ----------
    sigma : float
        The standard deviation of the Gaussian noise, in grey levels of 255.
    """
    single_plane_peers = (
        ("bm3d", "bm3d", functools.partial(denoise_bm3d, cell=Cell("", sigma))),
        ("OpenCV", "cv2", functools.partial(denoise_opencv, sigma=sigma)),
    )
    peers = [
        Peer(name, package, functools.partial(_denoise_each_plane, denoise))
        for name, package, denoise in single_plane_peers
    ]
    for step in (2, 3, 4, 8) if importlib.util.find_spec("vapoursynth") else ():
        peers.append(
            Peer(
                f"BM3DCPU, step {step}",
                "vapoursynth",
                functools.partial(denoise_bm3dcpu, sigma=sigma, step=step),
            )
        )
    return peers
