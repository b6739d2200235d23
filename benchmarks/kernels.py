"""The three public kernels against straightforward SciPy and Numba implementations."""

import tracemalloc
from collections.abc import Callable, Iterator

import numba
import numpy as np
from scipy import ndimage

from benchmarks.timing import measure_best_time, print_table
from fastdenoise import kernels
from fastdenoise.runtime.threads import get_thread_count


def downsample_with_scipy(image: np.ndarray, window: int = 5) -> np.ndarray:
    """Return the baseline of `gradient_downsample`, as (H / 2, W / 2, 4).

    Parameters
    ----------
    image : ndarray, (H, W)
        H and W are even.
    window : int
        In pixels.
    """

    def split_blocks(plane: np.ndarray) -> np.ndarray:
        height, width = plane.shape[0] // 2, plane.shape[1] // 2
        return plane.reshape(height, 2, width, 2).swapaxes(1, 2).reshape(height, width, 4)

    gradient_y, gradient_x = (
        ndimage.uniform_filter(ndimage.sobel(image, axis, mode="mirror"), window, mode="mirror")
        for axis in (0, 1)
    )
    order = np.argsort(split_blocks(np.sqrt(gradient_y**2 + gradient_x**2)), axis=-1, kind="stable")
    return np.take_along_axis(split_blocks(image), order, axis=-1)


@numba.njit(parallel=True)
def build_bank_directly(
    padded: np.ndarray, k: int, candidate_count: int, patch: int, spread: float
) -> np.ndarray:
    """Return the baseline of `pixel_bank`, as (H, W, k), sampling each pixel's candidates separately.

    Parameters
    ----------
    padded : ndarray, (H + patch − 1, W + patch − 1)
    k, candidate_count, patch, spread
        As in `pixel_bank`.
    """
    height, width = padded.shape[0] - patch + 1, padded.shape[1] - patch + 1
    bank = np.empty((height, width, k), padded.dtype)
    for y in numba.prange(height):
        nearest = np.empty(k, np.float32)
        for x in range(width):
            nearest[:] = np.inf
            for _ in range(candidate_count):
                v = min(max(round(np.random.normal(y, spread)), 0), height - 1)  # noqa: NPY002, Numba's own
                u = min(max(round(np.random.normal(x, spread)), 0), width - 1)  # noqa: NPY002
                distance = np.float32(0)
                for dy in range(patch):
                    for dx in range(patch):
                        distance += abs(padded[y + dy, x + dx] - padded[v + dy, u + dx])
                if distance < nearest[k - 1]:
                    slot = k - 1
                    while slot > 0 and nearest[slot - 1] > distance:
                        nearest[slot], bank[y, x, slot] = nearest[slot - 1], bank[y, x, slot - 1]
                        slot -= 1
                    nearest[slot], bank[y, x, slot] = distance, padded[v + patch // 2, u + patch // 2]
    return bank


@numba.njit(parallel=True)
def compute_statistic_directly(padded: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the baseline of `cluster_statistic`: the (H, W) statistic and cut, from a sort of each disc.

    Parameters
    ----------
    padded : ndarray, (H + 2 × radius, W + 2 × radius)
    radius : int
        In pixels.
    """
    height, width = padded.shape[0] - 2 * radius, padded.shape[1] - 2 * radius
    statistic, cut = np.zeros((height, width), padded.dtype), np.zeros((height, width), padded.dtype)
    for y in numba.prange(height):
        disc = np.empty((2 * radius + 1) ** 2)
        for x in range(width):
            count, total, squares = 0, 0.0, 0.0
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    if dy * dy + dx * dx <= radius * radius:
                        disc[count] = value = padded[y + radius + dy, x + radius + dx]
                        count, total, squares = count + 1, total + value, squares + value * value
            disc[:count].sort()
            best = running = 0.0
            for lower_count in range(1, count):
                running += disc[lower_count - 1]
                between = (
                    (running - lower_count * total / count) ** 2
                    * count
                    / (lower_count * (count - lower_count))
                )
                if between > best:
                    best, cut[y, x] = between, disc[lower_count - 1]
            statistic[y, x] = best / max(squares - total * total / count - best, 1e-30)
    return statistic, cut


BASELINES = {
    kernels.gradient_downsample: downsample_with_scipy,
    kernels.pixel_bank: lambda image: build_bank_directly(np.pad(image, 3, "reflect"), 10, 1024, 7, 15.0),
    kernels.cluster_statistic: lambda image: compute_statistic_directly(np.pad(image, 3, "reflect"), 3),
}


def create_test_image(side: int) -> np.ndarray:
    """Return a square float32 image of random two-level regions, with Gaussian noise of σ 25.

    Parameters
    ----------
    side : int
        In pixels.
    """
    rng = np.random.default_rng(side)
    shapes = ndimage.gaussian_filter(rng.standard_normal((side, side)), 6) > 0
    return (64 + 128 * shapes + 25 * rng.standard_normal((side, side))).astype(np.float32)


def _compare_kernel(name: str, side: int, kernel: Callable, repeat_count: int) -> tuple[object, ...]:
    image, peer = create_test_image(side), BASELINES[kernel]
    for function in (kernel, peer):
        function(image[:16, :16].copy())  # compile
    our_time, peer_time = (
        measure_best_time(lambda: kernel(image), 5),
        measure_best_time(lambda: peer(image), repeat_count),
    )
    times = (f"{seconds * 1e3:.1f} ms" for seconds in (our_time, peer_time))
    return f"{name}, {side}²", *times, f"{peer_time / our_time:.0f}×"


def _compare_kernels(quick: bool) -> Iterator[tuple[object, ...]]:
    repeat_count = 1 if quick else 3
    yield _compare_kernel("Down-sampler against SciPy", 2048, kernels.gradient_downsample, repeat_count)
    yield _compare_kernel("Pixel bank against a direct loop", 256 if quick else 512, kernels.pixel_bank, 1)
    yield _compare_kernel(
        "Clustering statistic against a direct loop", 1024, kernels.cluster_statistic, repeat_count
    )


def _measure_bank_memory() -> float:
    """Return the peak memory beyond the bank, relative to the bank. NumPy and Numba report to tracemalloc."""
    image = create_test_image(512)
    tracemalloc.start()
    size = kernels.pixel_bank(image).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / size - 1


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    previous_count = numba.get_num_threads()
    numba.set_num_threads(min(get_thread_count(), previous_count))  # the same thread count for the baselines
    print_table(["Kernel", "fastdenoise", "Baseline", "Ratio"], _compare_kernels(quick))
    numba.set_num_threads(previous_count)
    print(f"\nThe pixel bank's extra memory at 512² is {_measure_bank_memory():.2f}× the bank.")
