"""GPU timings: the three public kernels against torch, a fit of `hpd`, and `adaptive` on a long stack."""

import functools
from collections.abc import Iterator

import numpy as np

import fastdenoise as fd
from benchmarks.data import add_gaussian_noise
from benchmarks.kernels import create_test_image
from benchmarks.timing import measure_best_time, print_table
from fastdenoise import kernels
from fastdenoise.backends.selection import diagnose_network_gpu


def _measure_kernels(side: int) -> Iterator[list[str]]:
    import torch

    from benchmarks import torch_kernels

    image = torch.from_numpy(create_test_image(side)).cuda()
    for name, *functions in (
        ("Down-sampler", kernels.gradient_downsample, torch_kernels.downsample_with_torch),
        ("Pixel bank", kernels.pixel_bank, torch_kernels.build_bank_with_torch),
        ("Clustering statistic", kernels.cluster_statistic, torch_kernels.compute_statistic_with_torch),
    ):
        ours, peer = (
            measure_best_time(lambda f=f: (f(image), torch.cuda.synchronize()), 4) for f in functions
        )
        measured = f"{peer / ours:.1f}× torch ({ours * 1e3:.2f} ms and {peer * 1e3:.2f} ms)"
        yield [f"{name}, {side}², data on the device", measured]


def _measure_methods(plane_count: int, side: int) -> Iterator[list[str]]:
    """Time the faster of two runs, which excludes compilation and CUDA's start-up."""
    denoise = functools.partial(fd.denoise, device="cuda")
    colour = add_gaussian_noise(np.dstack([create_test_image(256)] * 3), 25)
    seconds = measure_best_time(lambda: denoise(colour, "hpd", effort="best"), 2)
    yield ["`hpd`, `best`, 256² colour", f"{seconds:.1f} s"]

    scene = 1000 + create_test_image(side)
    stack = np.stack([add_gaussian_noise(scene, 25, seed).astype(np.uint16) for seed in range(plane_count)])
    for neighbours in ("auto", 0):
        seconds = measure_best_time(functools.partial(denoise, stack, neighbours=neighbours), 2)
        name = f"`adaptive`, `balanced`, {plane_count} × {side}² in host memory, neighbours {neighbours}"
        yield [name, f"{stack.size / seconds / 1e6:.0f} MP/s"]
    seconds = measure_best_time(functools.partial(fd.denoise, stack, device="cpu"), 1)
    yield ["The same with neighbours, on the CPU", f"{stack.size / seconds / 1e6:.0f} MP/s"]


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    if problem := diagnose_network_gpu():
        print(f"Skipped: {problem}")
        return
    import torch

    rows = (
        row
        for part in (_measure_kernels(2048), _measure_methods(256 if quick else 2048, 512))
        for row in part
    )
    print_table([f"On {torch.cuda.get_device_name()}", "Measured"], rows)
