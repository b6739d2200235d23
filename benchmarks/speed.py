"""The end-to-end time of `adaptive`, noise estimation and fit included, against its peers."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile

import fastdenoise as fd
from benchmarks import peers
from benchmarks.data import Cell, add_gaussian_noise, compute_psnr, create_mosaic, load_pair, load_pairs
from benchmarks.timing import measure_best_time, measure_call, measure_process, print_table

CELL = Cell("set12", sigma=25)
Denoise = Callable[[np.ndarray], np.ndarray]


def measure_denoiser(denoise: Denoise, noisy: np.ndarray, clean: np.ndarray) -> tuple[float, float]:
    """Return the time in seconds and the PSNR in dB, after a warm-up call on a crop.

    Parameters
    ----------
    denoise : callable
    noisy, clean : ndarray, (H, W) or (H, W, 3)
    """
    denoise(noisy[:160, :160])
    result, measured = measure_call(lambda: denoise(noisy))
    return measured.seconds, compute_psnr(result, clean)


def _compare_methods(
    name: str, images: list[tuple[np.ndarray, np.ndarray]], methods: dict[str, Denoise]
) -> Iterator[list[object]]:
    """Yield a row for each method, with its speed relative to the first."""
    baseline_seconds = 0.0
    for method, denoise in methods.items():
        seconds, score = np.mean([measure_denoiser(denoise, *image) for image in images], axis=0)
        baseline_seconds = baseline_seconds or seconds
        yield [name, method, f"{score:.2f}", f"{seconds:.3g}", f"{baseline_seconds / seconds:.3g}×"]


def _measure_images(quick: bool) -> Iterator[list[object]]:
    peer_methods = {peer.name: peer.denoise for peer in peers.list_installed_peers(25)}
    adaptive_methods = {
        effort: functools.partial(fd.denoise, effort=effort) for effort in ("fast", "balanced", "best")
    }
    paper_methods = {
        f"{name}, fast": functools.partial(fd.denoise, method=name, effort="fast")
        for name in ("cluster", "hpd")
    }
    yield from _compare_methods(
        "Set12, mean",
        list(load_pairs(CELL, 6 if quick else 1)),
        peer_methods | adaptive_methods | paper_methods,
    )
    yield from _compare_methods(
        "256² colour", [load_pair(Cell("kodak256", 25), 5)], {"bm3d": peer_methods["bm3d"]} | adaptive_methods
    )
    yield from _compare_methods(
        "512²", [load_pair(CELL, 8)], {"bm3d": peer_methods["bm3d"]} | adaptive_methods
    )
    large = create_mosaic(1024 if quick else 2048)
    yield from _compare_methods(
        f"{len(large)}²", [(add_gaussian_noise(large, 25), large)], peer_methods | adaptive_methods
    )


def _measure_stacks(quick: bool) -> Iterator[list[object]]:
    clean = create_mosaic(512)
    stack = np.stack(
        [add_gaussian_noise(clean + 200, 25, seed).astype(np.uint16) for seed in range(100 if quick else 600)]
    )
    baseline_seconds = measure_denoiser(
        lambda image: peers.denoise_bm3d(image, CELL), add_gaussian_noise(clean, 25), clean
    )[0]
    opencv_seconds = measure_best_time(lambda: peers.denoise_opencv_stack(stack[:6] - 200.0, 25), 2) / 4
    yield ["bm3d", f"{baseline_seconds * 1e3:.0f}", "1×", ""]
    yield [
        "OpenCV over 3 planes",
        f"{opencv_seconds * 1e3:.0f}",
        f"{baseline_seconds / opencv_seconds:.0f}×",
        "",
    ]
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "in.tif")
        for effort, plane_count in (
            ("fast", len(stack) // 10),
            ("fast", len(stack)),
            ("balanced", len(stack)),
        ):
            tifffile.imwrite(source, stack[:plane_count], imagej=True, metadata={"axes": "TYX"})
            command = (
                "denoise",
                source,
                "-o",
                Path(directory, "out.tif"),
                "--effort",
                effort,
                "--overwrite",
                "--quiet",
            )
            seconds, peak = measure_process("-m", "fastdenoise_cli", *command)
            yield [
                f"{effort}, {plane_count} planes",
                f"{seconds / plane_count * 1e3:.0f}",
                f"{baseline_seconds * plane_count / seconds:.0f}×",
                f"{peak:.0f}",
            ]


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    print_table(["Image, σ 25", "Method", "PSNR", "Seconds", "Against bm3d"], _measure_images(quick))
    print_table(["512² stack, file to file", "ms a plane", "Against bm3d", "Peak MB"], _measure_stacks(quick))
    side = 4096 if quick else 16384
    image_expression = (
        f"np.tile(np.random.default_rng(0).poisson(50, (1024, 1024)).astype('u2'), ({side // 1024},) * 2)"
    )
    seconds, peak = measure_process(
        "-c", f"import numpy as np, fastdenoise as fd; fd.denoise({image_expression})"
    )
    print(f"\nA {side}² uint16 plane: {seconds:.0f} s, and {peak - 6 * side**2 / 2**20:.0f} MB extra.")
