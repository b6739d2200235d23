"""Real z-stacks and time-lapses with added noise: `adaptive`, blind, beside BM4D that is given the noise."""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile

import fastdenoise as fd
from benchmarks.data import DATA_DIRECTORY, Cell, compute_psnr, list_image_names, load_pair
from benchmarks.peers import denoise_bm4d
from benchmarks.timing import print_table
from fastdenoise.methods.adaptive import method

CELLS = (Cell("volumes", sigma=25), Cell("volumes", photons=10))
COLUMNS = ("`bm4d`", "`fast`", "`balanced`", "`best`", "`balanced`, long stack's plan", "`neighbours=0`")


def _denoise_as_long_stack(noisy: np.ndarray, axes: str) -> np.ndarray:
    with mock.patch.dict(method.PLANS, balanced=method.PLANS["balanced"][-1:]):
        return fd.denoise(noisy, axes=axes)


def _list_denoisers(cell: Cell, axes: str) -> list[Callable[[np.ndarray], np.ndarray]]:
    return [
        functools.partial(denoise_bm4d, cell=cell),
        *(functools.partial(fd.denoise, axes=axes, effort=effort) for effort in ("fast", "balanced", "best")),
        functools.partial(_denoise_as_long_stack, axes=axes),
        functools.partial(fd.denoise, axes=axes, neighbours=0),
    ]


def _measure_cell(cell: Cell, stride: int) -> Iterator[list[str]]:
    """Yield each volume's PSNR in dB, with the speed over BM4D's, and then the mean PSNR."""
    all_scores = []
    for number, name in list(enumerate(list_image_names(cell), 1))[::stride]:
        noisy, clean = load_pair(cell, number)
        with tifffile.TiffFile(DATA_DIRECTORY / name) as file:
            axes = file.series[0].axes
        scores, seconds = [], []
        for denoise in _list_denoisers(cell, axes):
            start = time.perf_counter()
            scores.append(compute_psnr(denoise(noisy), clean))
            seconds.append(time.perf_counter() - start)
        all_scores.append(scores)
        ours = (
            f"{score:.2f} ({seconds[0] / each:.0f}×)"
            for score, each in zip(scores[1:], seconds[1:], strict=True)
        )
        yield [f"`{Path(name).stem}`", f"{scores[0]:.2f} ({seconds[0]:.0f} s)", *ours]
    yield ["Mean", *(f"{score:.2f}" for score in np.mean(all_scores, axis=0))]


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use one volume.
    """
    for cell in CELLS:  # compile the kernels
        for neighbours in ("auto", 0):
            fd.denoise(load_pair(cell, 2)[0][:8], neighbours=neighbours)
    for cell in CELLS:
        print_table([str(cell), *COLUMNS], _measure_cell(cell, 6 if quick else 1))
