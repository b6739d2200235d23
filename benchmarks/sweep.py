"""Every method and effort through each interface, beside the fastest peer of equal or better PSNR."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import tifffile

import fastdenoise as fd
from benchmarks import peers
from benchmarks.kernels import BASELINES
from benchmarks.timing import (
    Measurement,
    limit_cores,
    measure_best_time,
    measure_call,
    measure_process,
    print_table,
)
from benchmarks.variations import SIGMA, Case, generate_cases
from fastdenoise.runtime.threads import count_available_threads

METHODS_AND_EFFORTS = list(itertools.product(("adaptive", "cluster", "hpd"), ("fast", "balanced", "best")))
MAX_PEER_SECONDS = 120  # seconds
_TIMED_STEP_COUNT, _PAPER_STEP_COUNT = 10, 1500
_COPY_SCRIPT = (
    "import {}, sys, tifffile as t; t.imwrite(sys.argv[2], t.imread(sys.argv[1]), compression={!r})"
)
LEGEND = """
Cells: megapixels a second; speed over the peer's; peak MB, in the library beyond what was in use.
Peers: torch for hpd, the user's own code for a kernel, else b (bm3d), o (OpenCV) or BM3DCPU's step.
† No peer is as good. * Extrapolated."""


class PeerTiming(NamedTuple):
    label: str
    package: str
    seconds: float


class Timing(NamedTuple):
    ours: Measurement
    peer_timing: PeerTiming

    def format_cell(self, case: Case) -> str:
        speed, ratio = (
            case.pixel_count / self.ours.seconds / 1e6,
            self.peer_timing.seconds / self.ours.seconds,
        )
        return f"{speed:.3g}; {ratio:.3g}× {self.peer_timing.label}; {self.ours.megabytes:.0f}".replace(
            " ;", ";"
        )


def _create_peer_selector(case: Case) -> Callable[[float], PeerTiming]:
    """Return a function from a PSNR to the fastest peer that reaches it. Whole-input timings are cached."""
    crop = case.noisy[case.scored_region]
    crop_runs = {
        peer: measure_call(functools.partial(peer.denoise, crop))
        for peer in peers.list_installed_peers(SIGMA)
    }

    @functools.cache
    def time_peer(peer: peers.Peer) -> PeerTiming:
        label = peer.name[-1] if "step" in peer.name else peer.name[0].lower()
        seconds = crop_runs[peer][1].seconds * case.noisy.size / crop.size
        if seconds > MAX_PEER_SECONDS:
            label += "*"
        elif crop.size < case.noisy.size:
            seconds = measure_call(lambda: peer.denoise(case.noisy))[1].seconds
        return PeerTiming(label, peer.package, seconds)

    def find_fastest_peer(score: float) -> PeerTiming:
        if qualified := [
            peer for peer, (result, _) in crop_runs.items() if case.compute_score(result) >= score
        ]:
            return time_peer(min(qualified, key=lambda peer: crop_runs[peer][1].seconds))
        fallback = time_peer(next(iter(crop_runs)))
        return fallback._replace(label=fallback.label + "†")

    return find_fastest_peer


@functools.cache
def _estimate_remaining_seconds(shape: tuple[int, ...], threads: int | None, backend: str) -> float:
    """Extrapolate the time of the paper's schedule beyond `_TIMED_STEP_COUNT` steps, for data of `shape`."""
    image = np.random.default_rng(0).standard_normal(shape)

    def time_fit(steps: int) -> float:
        return measure_best_time(
            lambda: fd.fit(image, fd.HPD(steps=steps), effort="best", backend=backend), 2
        )

    return (
        (time_fit(4 * _TIMED_STEP_COUNT) - time_fit(_TIMED_STEP_COUNT))
        * (_PAPER_STEP_COUNT / _TIMED_STEP_COUNT - 1)
        / 3
    )


def _extrapolate_paper_schedule(case: Case, short_fit: Measurement, backend: str = "numpy") -> Measurement:
    """Add the untimed steps. A step uses one crop of at most 256², whatever the input's size."""
    plane = case.noisy[0] if case.is_stack else case.noisy
    remaining_seconds = _estimate_remaining_seconds(plane[:256, :256].shape, case.threads, backend)
    return short_fit._replace(seconds=short_fit.seconds + remaining_seconds)


def _measure_library(case: Case) -> Iterator[Timing]:
    find_fastest_peer = _create_peer_selector(case)
    for method, effort in METHODS_AND_EFFORTS:
        denoise = functools.partial(fd.denoise, case.noisy, method, effort=effort)
        if (method, effort) == ("hpd", "best"):
            short_fit = functools.partial(
                fd.denoise, case.noisy, fd.HPD(steps=_TIMED_STEP_COUNT), effort=effort
            )
            ours, torch = (
                _extrapolate_paper_schedule(
                    case, measure_call(functools.partial(short_fit, backend=backend))[1], backend
                )
                for backend in ("numpy", "torch")
            )
            yield Timing(ours, PeerTiming("*", "torch", torch.seconds))
            continue
        result, ours = measure_call(denoise)
        if method == "hpd":
            yield Timing(
                ours,
                PeerTiming("", "torch", measure_best_time(functools.partial(denoise, backend="torch"), 1)),
            )
        else:
            yield Timing(ours, find_fastest_peer(case.compute_score(result[case.scored_region])))


def _measure_command_line(case: Case, library_timings: list[Timing]) -> Iterator[Timing]:
    """Time the command. A peer's time is its library time, plus its import and a copy of the file."""
    with tempfile.TemporaryDirectory() as directory:
        source, result = Path(directory, "in.tif"), Path(directory, "out.tif")
        photometric = "minisblack" if case.is_stack else None
        tifffile.imwrite(source, case.noisy, compression=case.compression, photometric=photometric)
        command = ("-m", "fastdenoise_cli", "denoise", source, "-o", result, "--overwrite", "--quiet")

        @functools.cache
        def time_copy_script(package: str) -> float:
            return measure_process(
                "-c", _COPY_SCRIPT.format(package, case.compression), source, result
            ).seconds

        for (method, effort), (_, peer_timing) in zip(METHODS_AND_EFFORTS, library_timings, strict=True):
            options = ("--method", method, "--effort", effort)
            if (method, effort) == ("hpd", "best"):
                ours = _extrapolate_paper_schedule(
                    case, measure_process(*command, *options, "--set", f"steps={_TIMED_STEP_COUNT}")
                )
            else:
                ours = measure_process(*command, *options)
            yield Timing(
                ours,
                peer_timing._replace(seconds=peer_timing.seconds + time_copy_script(peer_timing.package)),
            )


def _measure_kernels(case: Case) -> Iterator[Timing]:
    """Time the kernels. The baselines need even-sized grey float32, and are extrapolated from a crop."""
    corner = np.atleast_3d(case.noisy)[:128, :128, 0].astype(np.float32)
    previous_count = numba.get_num_threads()
    numba.set_num_threads(min(count_available_threads(), previous_count))
    for kernel, baseline in BASELINES.items():
        kernel(case.noisy[:16, :16])
        seconds = measure_best_time(functools.partial(baseline, corner), 2) * case.pixel_count / corner.size
        yield Timing(measure_call(functools.partial(kernel, case.noisy))[1], PeerTiming("*", "", seconds))
    numba.set_num_threads(previous_count)


def _warm_up_methods() -> None:
    image = next(generate_cases(True)).noisy[:128, :128]
    for peer in peers.list_installed_peers(SIGMA):
        peer.denoise(image)
    for method in ("adaptive", "cluster", fd.HPD(steps=2)):
        for effort in ("fast", "balanced"):
            fd.denoise(np.stack([image] * 8), method, effort=effort)
    fd.denoise(image, fd.HPD(steps=2), backend="torch")


def _generate_kernel_rows(quick: bool) -> Iterator[list[str]]:
    for case in generate_cases(quick):
        if "kernel" in case.interfaces:
            with limit_cores(case.threads):
                cells = [timing.format_cell(case) for timing in _measure_kernels(case)]
            yield [case.name, *cells]


def _generate_method_rows(quick: bool) -> Iterator[list[str]]:
    seconds = {}
    for case in generate_cases(quick):
        with limit_cores(case.threads):
            if "denoise" in case.interfaces:  # otherwise, the previous case has the same image
                timings = list(_measure_library(case))
                seconds[case.name] = [timing.ours.seconds for timing in timings]
                yield [f"{case.name}, denoise", *(timing.format_cell(case) for timing in timings)]
            if "command" in case.interfaces:
                yield [
                    f"{case.name}, command",
                    *(each.format_cell(case) for each in _measure_command_line(case, timings)),
                ]
    if "8192²" in seconds:
        growth = np.divide(seconds["8192²"], seconds["4096²"]) ** math.log(10, 4)
        yield ["Time for ten times the pixels, from 4096² to 8192²", *(f"{each:.1f}×" for each in growth)]


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    _warm_up_methods()
    print(LEGEND, "Installed:", "; ".join(peer.name for peer in peers.list_installed_peers(SIGMA)))
    print_table(["Kernel", *(kernel.__name__ for kernel in BASELINES)], _generate_kernel_rows(quick))
    print_table(["Input, interface", *map(" ".join, METHODS_AND_EFFORTS)], _generate_method_rows(quick))
